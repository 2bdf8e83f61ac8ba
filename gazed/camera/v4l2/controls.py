"""Access V4L2 controls by name, put them in a defined state, and set a sensor's frame rate."""

import difflib
import errno
import re
from dataclasses import dataclass
from typing import BinaryIO

from linuxpy.video import device as v4l2

from gazed.errors import GazedError

MICRO = 1e-6  # the unit of `strobe_duration` and of the Jetson's 64-bit `exposure` (s) and `frame_rate` (Hz)
EXPOSURE_CONTROL_NAMES = ("exposure_time_absolute", "exposure_absolute", "exposure")
# The values that disable a camera's automatic exposure. Linux 5.17 renamed some controls, so both names are listed.
# A USB camera with exposure priority enabled lowers its frame rate in low light.
MANUAL_EXPOSURE_VALUES = {
    "auto_exposure": 1,
    "exposure_auto": 1,
    "exposure_dynamic_framerate": 0,
    "exposure_auto_priority": 0,
    "gain_automatic": 0,
}
REQUIRED_VALUES = {
    # Autofocus would change the calibrated focal length.
    "focus_automatic_continuous": 0,
    "focus_auto": 0,
    # On a Jetson: capture through V4L2 and not Argus, and apply the controls that were written before streaming.
    "bypass_mode": 0,
    "override_enable": 1,
}
FLIP_CONTROL_NAMES = ("horizontal_flip", "vertical_flip")
# Controls of a CSI sensor that libcamera or its user may have changed, and that persist until the next boot.
RESET_SENSOR_CONTROL_NAMES = ("wide_dynamic_range", "digital_gain", "test_pattern")


@dataclass(frozen=True)
class ControlRange:
    minimum: int
    maximum: int
    default: int = 0
    is_64_bit: bool = False


class DeviceControls:
    """The controls of one video node or sub-device, by the names that `v4l2-ctl -l` lists."""

    def __init__(self, device: BinaryIO) -> None:
        self._device = device
        self.query_ranges()

    def query_ranges(self) -> None:
        """Update `ranges`, which depend on the current format and frame rate."""
        self._descriptors = {
            re.sub(r"[^a-z0-9]+", "_", descriptor.name.decode(errors="replace").lower()).strip("_"): descriptor
            for descriptor in v4l2.iter_read_controls(self._device)
            if descriptor.type != v4l2.ControlType.CTRL_CLASS
            and not descriptor.flags & (v4l2.ControlFlag.HAS_PAYLOAD | v4l2.ControlFlag.DISABLED)
        }
        self.ranges = {
            name: ControlRange(
                descriptor.minimum,
                descriptor.maximum,
                descriptor.default_value,
                is_64_bit=descriptor.type == v4l2.ControlType.INTEGER64,
            )
            for name, descriptor in self._descriptors.items()
        }

    @property
    def is_jetson(self) -> bool:
        return "bypass_mode" in self.ranges

    def read_value(self, name: str) -> int:
        return int(v4l2.get_controls_values(self._device, [self._descriptors[name]])[0])

    def write_value(self, name: str, value: int) -> int:
        """Write `value`, clamped to the control's range. Return the value read back, which a driver may adjust."""
        control_range = self.ranges[name]
        clamped_value = min(max(value, control_range.minimum), control_range.maximum)
        v4l2.set_controls_values(self._device, [(self._descriptors[name], clamped_value)])
        return self.read_value(name)


def initialize_controls(sensor_controls: DeviceControls, configured_values: dict[str, int]) -> None:
    """Reset the controls that other programs may have modified, except those in `configured_values`.

    Call this before setting the format, which depends on some of these controls. The flip controls compensate for the
    mounting rotation that the device tree declares, as in libcamera.
    """
    is_csi_sensor = "pixel_rate" in sensor_controls.ranges
    reset_names = FLIP_CONTROL_NAMES + (RESET_SENSOR_CONTROL_NAMES if is_csi_sensor else ())
    control_values = {
        name: sensor_controls.ranges[name].default for name in reset_names if name in sensor_controls.ranges
    } | REQUIRED_VALUES
    if "camera_sensor_rotation" in sensor_controls.ranges:
        control_values |= dict.fromkeys(
            FLIP_CONTROL_NAMES, int(sensor_controls.read_value("camera_sensor_rotation") == 180)
        )
    for name, value in control_values.items():
        if (
            name in sensor_controls.ranges
            and name not in configured_values
            and sensor_controls.read_value(name) != value
        ):
            sensor_controls.write_value(name, value)


def is_auto_exposure_configured(configured_values: dict[str, int]) -> bool:
    return any(configured_values.get(name, value) != value for name, value in MANUAL_EXPOSURE_VALUES.items())


def disable_auto_exposure(controls: DeviceControls) -> None:
    """Select manual exposure if there is an exposure control.

    In automatic mode, a USB camera rejects writes to that control.
    """
    if not any(name in controls.ranges for name in EXPOSURE_CONTROL_NAMES):
        return
    for name, value in MANUAL_EXPOSURE_VALUES.items():
        if name not in controls.ranges:
            continue
        try:
            controls.write_value(name, value)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ERANGE):
                raise
            raise GazedError(
                f"the camera has no manual exposure mode ({name} = {value}); to use its automatic exposure, "
                f"set camera.controls.{name} = {controls.read_value(name)}"
            ) from error


def apply_configured_controls(device_controls: list[DeviceControls], control_values: dict[str, int]) -> None:
    """Write each of `control_values` to the first of `device_controls` that has that control, and verify it by reading
    it back.
    """
    for name, value in control_values.items():
        controls = next((controls for controls in device_controls if name in controls.ranges), None)
        if controls is None:
            known_names = [known_name for controls in device_controls for known_name in controls.ranges]
            similar_names = difflib.get_close_matches(name.lower(), known_names, 1)
            suggestion = similar_names[0] if similar_names else f"one of: {', '.join(known_names)}"
            raise GazedError(f"unknown control {name}; use {suggestion}")
        try:
            actual = controls.write_value(name, value)
        except OSError as error:
            raise GazedError(f"the driver rejected controls.{name} = {value}: {error.strerror}") from error
        if actual != value:
            control_range = controls.ranges[name]
            raise GazedError(
                f"controls.{name} = {value} reads back as {actual}; "
                f"its range is {control_range.minimum} to {control_range.maximum}"
            )


def reset_line_length(sensor_controls: DeviceControls, configured_values: dict[str, int]) -> None:
    """Set `horizontal_blanking` to its configured or default value. libcamera increases it for long exposures."""
    name = "horizontal_blanking"
    if name in sensor_controls.ranges and sensor_controls.read_value(name) != (
        value := configured_values.get(name, sensor_controls.ranges[name].default)
    ):
        sensor_controls.write_value(name, value)


def set_sensor_frame_rate(controls: DeviceControls, size_px: tuple[int, int], rate_hz: float) -> float | None:
    """Set a CSI sensor's frame rate and return the actual rate. Return None if the device has no control for it."""
    width_px, height_px = size_px
    if (line_time_s := read_line_time_s(controls, width_px)) and "vertical_blanking" in controls.ranges:
        blanking_lines = controls.write_value("vertical_blanking", round(1 / rate_hz / line_time_s) - height_px)
        return 1 / ((height_px + blanking_lines) * line_time_s)
    if "frame_rate" in controls.ranges and controls.ranges["frame_rate"].is_64_bit:
        return controls.write_value("frame_rate", round(rate_hz / MICRO)) * MICRO
    return None


def read_line_time_s(controls: DeviceControls, width_px: int) -> float | None:
    """Return the duration of one sensor line, or None if the device does not report its timing."""
    if not {"pixel_rate", "horizontal_blanking"} <= controls.ranges.keys():
        return None
    pixel_rate_hz = controls.read_value("pixel_rate")
    return (width_px + controls.read_value("horizontal_blanking")) / pixel_rate_hz if pixel_rate_hz else None
