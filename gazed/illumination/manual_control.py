"""Direct control of a camera and its LEDs for the rig measurement tools. The eye-safety budget still applies."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gazed.camera.frame import ExposureControl, Frame, FrameSource, sample_thumbnail
from gazed.camera.settings import CameraSettings
from gazed.errors import GazedError
from gazed.illumination.auto_exposure import AutoExposureController, compute_settling_time_s
from gazed.illumination.driver.interface import ExposureTiming, LedDriver
from gazed.illumination.hardware import open_camera_and_driver
from gazed.illumination.settings import LedSettings
from gazed.numeric.arrays import GreyImage
from gazed.rig import Rig

DEVICE_TIMEOUT_S = 8.0
POLL_INTERVAL_S = 0.1
HIGHLIGHT_PERCENTILE = 95
HIGHLIGHT_SETPOINT = 170.0  # grey level; leaves headroom below saturation
MIN_HIGHLIGHT_LEVEL = 20  # limits the size of a step from a black image
EXPOSURE_ITERATIONS = 5


@dataclass
class ManualCaptureSession:
    source: FrameSource
    exposure_control: ExposureControl
    driver: LedDriver | None
    led_count: int
    power: float = 1.0
    pulse_offset_s: float = 0.0  # delays the pulse of a timed strobe

    def read_frame(self) -> Frame:
        """Return the next frame and renew the LEDs' lease. The LEDs turn off when the lease expires."""
        deadline_s = time.monotonic() + DEVICE_TIMEOUT_S
        while (frame := self.source.read_latest_frame(POLL_INTERVAL_S)) is None:
            if time.monotonic() > deadline_s:
                raise GazedError(self.source.fault or f"no frame from the camera within {DEVICE_TIMEOUT_S:g} s")
        if self.driver:
            midpoint_s = frame.time_s + self.pulse_offset_s
            exposure_timing = ExposureTiming(midpoint_s, self.exposure_control.exposure_s, 1 / self.source.rate_hz)
            self.driver.set_powers((self.power,) * self.led_count, exposure_timing)
            if self.driver.fault:
                raise GazedError(self.driver.fault)
        return frame

    def wait_until_settled(self) -> None:
        """Discard frames until the last change of power or exposure has taken effect."""
        settled_time_s = self.read_frame().time_s + compute_settling_time_s(1 / self.source.rate_hz)
        while self.read_frame().time_s < settled_time_s:
            pass

    def capture_thumbnails(self, frame_count: int) -> GreyImage:
        """Call `wait_until_settled`, then return the stacked thumbnails of `frame_count` consecutive frames."""
        self.wait_until_settled()
        return np.array([sample_thumbnail(self.read_frame().pixels) for _ in range(frame_count)])

    def adjust_exposure(self) -> None:
        """Set the exposure so that the image's `HIGHLIGHT_PERCENTILE` is at `HIGHLIGHT_SETPOINT`."""
        controller = AutoExposureController(self.exposure_control)
        for _ in range(EXPOSURE_ITERATIONS):
            highlight_level = max(
                float(np.percentile(self.capture_thumbnails(1), HIGHLIGHT_PERCENTILE)), MIN_HIGHLIGHT_LEVEL
            )
            controller.set_total_exposure(controller.total_exposure * HIGHLIGHT_SETPOINT / highlight_level, now_s=0.0)


@contextlib.contextmanager
def open_manual_capture(rig: Rig, camera: CameraSettings, leds: LedSettings) -> Iterator[ManualCaptureSession]:
    """Open the devices, and wait up to `DEVICE_TIMEOUT_S` for the LED driver process to become ready."""
    source, driver = open_camera_and_driver(rig, camera, leds)
    with contextlib.closing(source), contextlib.closing(driver) if driver else contextlib.nullcontext():
        session = ManualCaptureSession(source, source, driver, len(rig.leds))
        deadline_s = time.monotonic() + DEVICE_TIMEOUT_S
        while driver and not driver.is_ready and time.monotonic() < deadline_s:
            session.read_frame()
        yield session
