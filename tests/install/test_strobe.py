"""The strobe check with a camera model that integrates the pin levels of the timed strobe."""

import numpy as np
import pytest

from firmware_tools.install.strobe import check_strobe
from gazed.camera.frame import Frame
from gazed.illumination.driver.strobe import LedCommand, compute_pin_levels
from gazed.illumination.eye_safety import EyeSafetySettings
from gazed.illumination.manual_control import ManualCaptureSession
from gazed.illumination.settings import LedOutput, LedSettings

LED_SETTINGS = LedSettings(
    driver="gpiozero", strobe="timed", outputs=(LedOutput(23),), safety=EyeSafetySettings(850, 10, 10, 100)
)


class StrobedCameraModel:
    """Implements the frame source, exposure control and LED driver."""

    rate_hz = 60.0
    fault = None
    exposure_s = 0.002
    gain = 1.0
    exposure_range_s = (0.002, 0.002)
    gain_range = (1.0, 1.0)

    def __init__(self, timestamp_delay_s=0.0, timestamp_jitter_s=0.0, readout_s=0.0, led_brightness=120):
        self._timestamp_delay_s = timestamp_delay_s
        self._timestamp_jitter_s = timestamp_jitter_s
        self._readout_s = readout_s
        self._led_brightness = led_brightness
        self._frame_index = 0
        self._command = LedCommand((0.0,), None, 0)
        self._rng = np.random.default_rng(0)

    def set_powers(self, powers, timing):
        self._command = LedCommand(powers, timing, np.inf)

    def read_latest_frame(self, timeout_s):
        self._frame_index += 1
        midpoint_time_s = self._frame_index / self.rate_hz
        upper_and_lower = [
            self._integrate_pulse(midpoint_time_s + readout_fraction * self._readout_s) for readout_fraction in (0, 0.5)
        ]
        image = (30 + self._led_brightness * np.repeat(upper_and_lower, 4)[:, None] * np.ones(8)).astype(np.uint8)
        timestamp_s = midpoint_time_s + self._timestamp_delay_s + self._rng.normal(0, self._timestamp_jitter_s)
        return Frame(image, timestamp_s, self._frame_index)

    def _integrate_pulse(self, midpoint_time_s):
        """Return the fraction of the exposure around `midpoint_time_s` during which the LED is on."""
        times_s = midpoint_time_s + np.linspace(-0.45, 0.45, 10) * self.exposure_s
        return np.mean([compute_pin_levels(LED_SETTINGS, self._command, time_s)[0] for time_s in times_s])


def run_strobe_check(**camera_parameters):
    camera = StrobedCameraModel(**camera_parameters)
    return check_strobe(ManualCaptureSession(camera, camera, camera, 1), LED_SETTINGS, 0.0)


def test_strobe_check_passes_for_synchronized_strobe():
    report = run_strobe_check()
    assert (report.faults, report.led_brightness, report.flicker) == ([], 120, 0)


@pytest.mark.parametrize("delay_s", [-0.001, 0.0023, 0.007])
def test_strobe_check_measures_timestamp_delay(delay_s):
    [fault] = run_strobe_check(timestamp_delay_s=delay_s).faults
    assert float(fault.partition("stamp_delay_s = ")[2]) == pytest.approx(delay_s, abs=1e-4)


@pytest.mark.parametrize(
    ("camera_parameters", "expected_message"),
    [
        ({"led_brightness": 0}, "does not change the image"),
        ({"timestamp_jitter_s": 0.001}, "increase leds.margin_s"),
        ({"readout_s": 0.008}, "rolling shutter"),
    ],
)
def test_strobe_check_reports_missing_light_jitter_and_rolling_shutter(camera_parameters, expected_message):
    assert expected_message in " ".join(run_strobe_check(**camera_parameters).faults)
