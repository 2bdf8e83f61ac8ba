"""Open a V4L2 camera together with the LED driver process."""

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.camera import V4l2Camera
from gazed.errors import GazedError
from gazed.illumination.controller import IlluminationController
from gazed.illumination.driver.client import LedDriverClient
from gazed.illumination.driver.process import LedDriverConfig
from gazed.illumination.settings import LedSettings
from gazed.rig import Rig


def validate_hardware_settings(rig: Rig, camera: CameraSettings, leds: LedSettings) -> None:
    """Raise GazedError for settings that are individually valid but inconsistent with each other."""
    if leds.driver == "none":
        return
    if len(leds.outputs) != len(rig.leds):
        raise GazedError(
            f"leds.outputs: expected one for each of the rig's {len(rig.leds)} LEDs, got {len(leds.outputs)}"
        )
    if leds.power not in ("auto", 0, 1) and not leds.is_dimmable:
        raise GazedError("leds.power: these LEDs are not dimmable; use 0 or 1, or connect them to hardware PWM")
    if leds.strobe == "trigger" and camera.exposure_range_s[1] >= 1 / camera.rate_hz:
        raise GazedError(
            f"camera.exposure_range_s: with a trigger pulse, the maximum of {camera.exposure_range_s[1]:g} s "
            f"must be shorter than the frame period of {1 / camera.rate_hz:.3g} s"
        )


def open_camera_and_driver(
    rig: Rig, camera: CameraSettings, leds: LedSettings
) -> tuple[V4l2Camera, LedDriverClient | None]:
    """Open the camera and the LED driver without waiting for the devices.

    Each reports an unavailable device in its `fault`, and retries.
    """
    validate_hardware_settings(rig, camera, leds)
    if leds.driver == "none":
        return V4l2Camera(camera, rig.camera.size_px), None
    source = V4l2Camera(camera, rig.camera.size_px, leds.strobe)
    return source, LedDriverClient(LedDriverConfig(leds, 1 / camera.rate_hz, source.exposure_s))


def open_hardware(rig: Rig, camera: CameraSettings, leds: LedSettings) -> tuple[V4l2Camera, IlluminationController]:
    source, driver = open_camera_and_driver(rig, camera, leds)
    return source, IlluminationController(rig, leds, source, driver, source)
