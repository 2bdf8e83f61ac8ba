"""Automatic exposure: one control loop sets LED power, exposure time and gain, so that they cannot counteract each
other. The manipulated variable is their product, the total exposure. Image brightness is at most proportional to it, so
a step by the factor setpoint / brightness never overshoots, provided that the previous step has taken effect.
"""

import math

import cv2

from gazed.camera.frame import ExposureControl
from gazed.eyes.features import EyeRegion
from gazed.head.pose import Head
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import GreyImage, Pixels

METERING_RADIUS_MM = 14.0
METERING_SIDE_SAMPLES = 16

MIN_POWER = 0.05
LOG_DEADBAND = math.log(1.15)
SATURATED_BRIGHTNESS = 225.0  # above this mean, clipping hides the amount of overexposure
MAX_STEP_FACTOR = 4.0
MAX_POWER_COMPENSATION = 2.0  # limits the open-loop rise of exposure time and gain when the power is reduced
MIN_SETTLING_TIME_S = 0.15
SETTLING_FRAMES = 8  # cameras apply a setting up to this many frames late
AVERAGING_TIME_S = 0.08  # the brightness is averaged for at least this time and this many frames before each step
AVERAGING_FRAMES = 4
DAMPING_GROWTH_FACTOR = 1.5
MAX_DAMPING = 4.0
STEADY_STATE_TIME_S = 2.0


def measure_eye_brightness(pixels: Pixels, head: Head) -> float:
    """Return the mean grey level around both eyes. Metering only these regions excludes bright clothing and windows."""
    left_mean = cv2.mean(crop_metering_region(pixels, head.left))[0]
    right_mean = cv2.mean(crop_metering_region(pixels, head.right))[0]
    return (left_mean + right_mean) / 2


def crop_metering_region(pixels: Pixels, eye: EyeRegion) -> GreyImage:
    """Return the square of `METERING_RADIUS_MM` around `eye`, subsampled to about `METERING_SIDE_SAMPLES` samples per
    side.
    """
    radius_px = METERING_RADIUS_MM * eye.px_per_mm
    return crop_window(pixels, eye.x, eye.y, radius_px, max(1, int(2 * radius_px / METERING_SIDE_SAMPLES)))[0]


def compute_settling_time_s(period_s: float) -> float:
    """Return the maximum delay from a change of power or exposure to the first frame that shows it."""
    return max(MIN_SETTLING_TIME_S, SETTLING_FRAMES * period_s)


class AutoExposureController:
    """Writes exposure time and gain to `exposure_control`, and computes the LED `power` for the caller to apply."""

    def __init__(self, exposure_control: ExposureControl | None) -> None:
        self._camera = exposure_control
        self.power = 1.0
        self.manual_exposure_s: float | None = None  # fixed by a client
        self.manual_gain: float | None = None
        self._last_change_s = -math.inf
        self._measurements: list[float] = []
        self._averaging_start_s = 0.0
        self._power_range = (1.0, 1.0)
        self._preferred_power = 1.0
        self._previous_log_step = 0.0
        self._damping = (
            1.0  # grows when steps change sign: the camera is slower or more coarsely quantized than assumed
        )

    @property
    def total_exposure(self) -> float:
        """The product of LED power, exposure time and gain."""
        return self.power * (self._camera.exposure_s * self._camera.gain if self._camera else 1.0)

    def restart_settling(self, now_s: float) -> None:
        """Record a change of the illumination at `now_s`, and discard the measurements before it."""
        self._last_change_s = now_s
        self._measurements.clear()

    def is_settled(self, now_s: float, period_s: float) -> bool:
        """Return whether the settling time of the last change of power or exposure has elapsed at `now_s`."""
        return now_s - self._last_change_s >= self._damping * compute_settling_time_s(period_s)

    def is_steady(self, now_s: float) -> bool:
        """Return whether the outputs have been constant for `STEADY_STATE_TIME_S`, scaled by the damping."""
        return now_s - self._last_change_s >= STEADY_STATE_TIME_S * self._damping

    def set_power_range(self, min_power: float, max_power: float, now_s: float) -> None:
        """Limit `power` to the range `min_power` to `max_power`.

        A reduction is initially compensated only partly, because more exposure also amplifies daylight.
        """
        self._power_range = min_power, max_power
        self.set_total_exposure(self.total_exposure * min(1.0, MAX_POWER_COMPENSATION * max_power / self.power), now_s)

    def update_exposure(self, brightness: float, setpoint: float, preferred_power: float, now_s: float) -> None:
        """Add the `brightness` of a settled frame to the averaging window.

        Run a control step once the window has `AVERAGING_FRAMES` frames and spans `AVERAGING_TIME_S`.
        """
        if not self._measurements:
            self._averaging_start_s = now_s
        self._measurements.append(brightness)
        if len(self._measurements) >= AVERAGING_FRAMES and now_s - self._averaging_start_s >= AVERAGING_TIME_S:
            # No step can reduce the error of a brightness that flickers around the setpoint.
            spans_setpoint = min(self._measurements) < setpoint < max(self._measurements)
            mean_brightness = setpoint if spans_setpoint else sum(self._measurements) / len(self._measurements)
            self._measurements.clear()
            self._run_control_step(mean_brightness, setpoint, preferred_power, now_s)

    def set_total_exposure(self, total_exposure: float, now_s: float) -> None:
        """Allocate `total_exposure` first to exposure time, then to power, and last to gain, which adds noise."""
        camera = self._camera
        exposure_range_s = camera.exposure_range_s if camera else (1.0, 1.0)
        gain_range = camera.gain_range if camera else (1.0, 1.0)
        if self.manual_exposure_s:
            exposure_range_s = (self.manual_exposure_s, self.manual_exposure_s)
        if self.manual_gain:
            gain_range = (self.manual_gain, self.manual_gain)
        preferred_power = _clamp_value(self._preferred_power, self._power_range)
        exposure_s = _clamp_value(total_exposure / gain_range[0] / preferred_power, exposure_range_s)
        led_power = _clamp_value(total_exposure / gain_range[0] / exposure_s, self._power_range)
        gain = _clamp_value(total_exposure / exposure_s / led_power, gain_range)
        previous_settings = (self.power, camera.exposure_s, camera.gain) if camera else (self.power, 1, 1)
        if not all(map(math.isclose, (led_power, exposure_s, gain), previous_settings)):
            self.power = led_power
            self.restart_settling(now_s)
            if camera:
                camera.set_exposure(exposure_s, gain)

    def _run_control_step(self, brightness: float, setpoint: float, preferred_power: float, now_s: float) -> None:
        """Change the outputs only if the error of `brightness` or the change of `preferred_power` requires it.

        Each has a deadband that is a multiple of `LOG_DEADBAND`.
        """
        is_saturated = brightness > SATURATED_BRIGHTNESS
        exposure_factor = 1 / MAX_STEP_FACTOR if is_saturated else min(setpoint / max(brightness, 1.0), MAX_STEP_FACTOR)
        log_step = math.log(exposure_factor)
        is_steady = self.is_steady(now_s)
        has_power_changed = abs(math.log(preferred_power / self._preferred_power)) > 2 * LOG_DEADBAND
        if abs(log_step) < LOG_DEADBAND and is_steady:
            self._damping = 1.0
        if abs(log_step) < LOG_DEADBAND * self._damping:
            if not has_power_changed:
                return
            log_step = 0.0
        if not is_steady and log_step * self._previous_log_step < 0 and not is_saturated:
            self._damping = min(self._damping * DAMPING_GROWTH_FACTOR, MAX_DAMPING)
        # A step out of saturation is open-loop and may overshoot, so its reversal does not indicate oscillation.
        self._previous_log_step = 0.0 if is_saturated else log_step
        if has_power_changed:
            self._preferred_power = preferred_power
        self.set_total_exposure(self.total_exposure * math.exp(log_step / self._damping), now_s)


def _clamp_value(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])
