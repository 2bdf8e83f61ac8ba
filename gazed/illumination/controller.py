"""Compute the LED powers and the camera exposure on each tick."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from gazed.camera.frame import ExposureControl, Frame, FrameSource, sample_thumbnail
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures
from gazed.head.pose import Head
from gazed.illumination.auto_exposure import (
    MIN_POWER,
    SATURATED_BRIGHTNESS,
    AutoExposureController,
    measure_eye_brightness,
)
from gazed.illumination.driver.interface import ExposureTiming, LedDriver
from gazed.illumination.fault_detection import FAULT_MESSAGES, IlluminationFaultDetector, IlluminationHealth
from gazed.illumination.glare import LedSubsetSelector, has_glare
from gazed.illumination.settings import LedSettings, SetExposure, SetLeds
from gazed.rig import Rig

MIN_FRAME_TIMEOUT_S = 0.5  # without frames, the LEDs turn off after this time and this many periods
FRAME_TIMEOUT_PERIODS = 3
SEARCH_DELAY_S = 2.0  # after the face is lost, its exposure is retained for this time
# Then each search step applies another factor to that exposure, since the brightness of an undetected face is unknown.
SEARCH_EXPOSURE_FACTORS = (1.0, 1 / 4, 1.0, 4.0, 1.0, 1 / 16, 1.0, 16.0)
MIN_SEARCH_STEP_S = 0.75
SEARCH_STEP_FRAMES = 20
IDLE_DUTY = 0.2  # when idle, the LEDs are on only at the end of each search step, after its exposure has settled
# In steady state with glints in both eyes, only a burst of each cycle is metered. A burst still reveals flicker.
METERING_BURST_FRAMES = 5
METERING_CYCLE_FRAMES = 19
RANGE_TOLERANCE = 1e-6  # relative; accepts a range limit that a client has rounded

ControlMode = Literal["auto", "manual"]
IlluminationState = Literal["tracking", "searching", "idle", "off"]


class LightsStatus(msgspec.Struct, kw_only=True):
    mode: ControlMode
    state: IlluminationState
    power: float  # the maximum over the LEDs of the power requested by a client or by the automatic control
    powers: list[float]  # the current power of each LED
    simulated: bool  # true if there is no LED driver
    exposure_mode: ControlMode
    exposure_s: float | None
    exposure_range_s: tuple[float, float] | None
    gain_mode: ControlMode
    gain: float | None
    gain_range: tuple[float, float] | None
    eye_brightness: float | None
    light: IlluminationHealth
    problem: str | None


class IlluminationController:
    """Controls the LEDs and the exposure. If `driver` is None, the powers are only stored and reported."""

    def __init__(
        self,
        rig: Rig,
        settings: LedSettings,
        source: FrameSource,
        driver: LedDriver | None = None,
        exposure: ExposureControl | None = None,
    ) -> None:
        self._rig = rig
        self._settings = settings
        self._source = source
        self._driver = driver
        self._exposure_control = exposure
        self._auto_exposure = AutoExposureController(exposure)
        self._subset_selector = LedSubsetSelector(rig)
        self._fault_detector = IlluminationFaultDetector()
        self._led_count = len(rig.leds)
        self._powers = self._zero_powers = (0.0,) * self._led_count
        self._manual_powers: tuple[float, ...] | None = None
        self._state: IlluminationState = "off"
        self._timing: ExposureTiming | None = None
        self._last_frame_s = -math.inf
        self._last_head: Head | None = None
        self._last_head_s: float | None = None
        self._eye_brightness: float | None = None
        self._face_total_exposure: float | None = None  # the last total exposure that was metered on a face
        self._search_step_index = -1
        self._steady_frame_count = 0
        self.set_leds(SetLeds(settings.power))

    @property
    def fault(self) -> str | None:
        """The error message of the driver or of the fault detector, or None."""
        return (self._driver.fault or FAULT_MESSAGES.get(self._fault_detector.health)) if self._driver else None

    def update_illumination(
        self, now_s: float, frame: Frame | None, head: Head | None, eyes: Sequence[EyeFeatures] | None
    ) -> None:
        """Run one control step.

        Call this method on every tick, even if `frame` is None, because it renews the LEDs' lease. `eyes` holds the
        features of the left and the right eye in `frame`.
        """
        period_s = 1 / self._source.rate_hz
        if frame is not None:
            self._last_frame_s = now_s
            if self._driver:
                exposure_s = self._exposure_control.exposure_s if self._exposure_control else period_s
                self._timing = ExposureTiming(frame.time_s, exposure_s, period_s)
            if self._fault_detector.is_probing and self._last_head is not None:
                eye_brightness = measure_eye_brightness(frame.pixels, head or self._last_head)
                self._fault_detector.observe_probe_frame(eye_brightness, now_s)
                self._update_powers(enabled=not self._fault_detector.is_probing, now_s=now_s)
            elif head is not None:
                self._update_tracking(frame, head, eyes or (), now_s, period_s)
            else:
                self._update_search(frame, now_s, period_s)
        elif now_s - self._last_frame_s > max(MIN_FRAME_TIMEOUT_S, FRAME_TIMEOUT_PERIODS * period_s):
            self._state = "off"
            self._powers = self._zero_powers
            self._timing = self._last_head_s = self._eye_brightness = None
            self._fault_detector.cancel_comparison()
        if self._driver:
            self._driver.set_powers(self._powers, self._timing)

    def set_leds(self, command: SetLeds) -> LightsStatus:
        """Handle `leds.set`. A manual LED power does not disable the automatic control of exposure time and gain."""
        is_dimmable = self._driver is None or self._driver.dimmable
        if command.led is not None and command.led >= self._led_count:
            raise GazedError(f"led: {command.led} is out of range; the rig has {self._led_count} LEDs, numbered from 0")
        if command.power == "auto":
            if command.led is not None:
                raise GazedError('power "auto" applies to all LEDs; omit led')
            self._manual_powers = None
            min_power = MIN_POWER if self._driver and is_dimmable else 1.0
            max_power = 1.0
        elif is_dimmable or command.power in (0, 1):
            led_powers = list(self._get_requested_powers())
            for led_index in range(len(led_powers)) if command.led is None else [command.led]:
                led_powers[led_index] = float(command.power)
            self._manual_powers = tuple(led_powers)
            min_power = max_power = max(*led_powers, MIN_POWER) if self._driver else 1.0
        else:
            raise GazedError("power: these LEDs are not dimmable; use 0 or 1, or connect them to hardware PWM")
        self._auto_exposure.set_power_range(min_power, max_power, self._last_frame_s)
        self._fault_detector.cancel_comparison()
        self._update_powers(enabled=self._state != "off", now_s=self._last_frame_s)
        return self.get_status()

    def set_exposure(self, command: SetExposure) -> LightsStatus:
        """Handle `exposure.set`. The outputs under automatic control compensate for a manual `exposure_s` or `gain`."""
        control = self._exposure_control
        if control is None:
            raise GazedError("the exposure of a file source cannot be set")
        auto_exposure = self._auto_exposure
        # Both values are validated before either is assigned.
        exposure_s = _resolve_manual_value(
            "exposure_s", command.exposure_s, auto_exposure.manual_exposure_s, control.exposure_range_s
        )
        gain = _resolve_manual_value("gain", command.gain, auto_exposure.manual_gain, control.gain_range)
        auto_exposure.manual_exposure_s = exposure_s
        auto_exposure.manual_gain = gain
        auto_exposure.set_total_exposure(auto_exposure.total_exposure, self._last_frame_s)
        return self.get_status()

    def get_status(self) -> LightsStatus:
        control = self._exposure_control
        return LightsStatus(
            mode="auto" if self._manual_powers is None else "manual",
            state=self._state,
            power=max(self._get_requested_powers()),
            powers=list(self._powers),
            simulated=self._driver is None,
            exposure_mode="manual" if self._auto_exposure.manual_exposure_s else "auto",
            exposure_s=control.exposure_s if control else None,
            exposure_range_s=control.exposure_range_s if control else None,
            gain_mode="manual" if self._auto_exposure.manual_gain else "auto",
            gain=control.gain if control else None,
            gain_range=control.gain_range if control else None,
            eye_brightness=self._eye_brightness,
            light=self._fault_detector.health,
            problem=self.fault,
        )

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    def _get_requested_powers(self) -> tuple[float, ...]:
        """Return the power of each LED.

        There is at least one element, so that a rig without LEDs also reports a power.
        """
        return self._manual_powers or (self._auto_exposure.power,) * max(1, self._led_count)

    def _update_powers(self, enabled: bool, now_s: float) -> None:
        if not enabled:
            led_powers = self._zero_powers
        elif self._manual_powers is not None:
            led_powers = self._manual_powers[: self._led_count]
        else:
            active_indices = self._subset_selector.active_indices
            led_power = self._auto_exposure.power
            led_powers = tuple([led_power if index in active_indices else 0.0 for index in range(self._led_count)])
        if led_powers != self._powers:
            self._powers = led_powers
            self._auto_exposure.restart_settling(now_s)

    def _update_tracking(
        self, frame: Frame, head: Head, eyes: Sequence[EyeFeatures], now_s: float, period_s: float
    ) -> None:
        if self._last_head is not None and head.visit != self._last_head.visit:
            self._subset_selector.reset()
        self._state = "tracking"
        self._last_head = head
        self._last_head_s = now_s
        self._search_step_index = -1

        is_steady = (
            self._auto_exposure.is_steady(now_s) and bool(eyes) and all(eye.pupil and eye.glints for eye in eyes)
        )
        self._steady_frame_count = self._steady_frame_count + 1 if is_steady else 0
        is_settled = is_steady or self._auto_exposure.is_settled(now_s, period_s)
        is_metered = self._steady_frame_count % METERING_CYCLE_FRAMES < METERING_BURST_FRAMES
        if is_metered:
            self._eye_brightness = eye_brightness = measure_eye_brightness(frame.pixels, head)
        if is_metered and is_settled:
            self._process_brightness(head, eyes, eye_brightness, now_s, period_s)
        else:
            self._fault_detector.cancel_comparison()

        is_probing = self._fault_detector.is_probing
        can_select_leds = self._driver and self._subset_selector.has_alternatives and self._manual_powers is None
        if is_settled and can_select_leds and not is_probing:
            eyes_and_regions = zip(eyes, (head.left, head.right), strict=False)
            glare_count = sum(eye.pupil is None and has_glare(frame.pixels, region) for eye, region in eyes_and_regions)
            self._subset_selector.observe_glare(glare_count / 2, now_s)
        self._update_powers(enabled=not is_probing, now_s=now_s)

    def _process_brightness(
        self, head: Head, eyes: Sequence[EyeFeatures], brightness: float, now_s: float, period_s: float
    ) -> None:
        if self._driver and any(self._powers):
            self._fault_detector.observe_face_frame(brightness, any(eye.glints for eye in eyes), now_s, period_s)
        if not self._fault_detector.is_probing:
            distance_mm = max(math.dist(head.position_mm, self._rig.camera.position_mm), 1.0)
            preferred_power = min((distance_mm / self._settings.full_power_mm) ** 2, 1.0)
            self._auto_exposure.update_exposure(brightness, self._settings.brightness, preferred_power, now_s)
            self._face_total_exposure = self._auto_exposure.total_exposure

    def _update_search(self, frame: Frame, now_s: float, period_s: float) -> None:
        if self._last_head_s is None:
            self._last_head = None
            self._last_head_s = now_s
        self._face_total_exposure = self._face_total_exposure or self._auto_exposure.total_exposure
        self._eye_brightness = None
        self._steady_frame_count = 0
        self._fault_detector.cancel_comparison()
        if self._driver and any(self._powers):
            self._fault_detector.observe_empty_frame(int(sample_thumbnail(frame.pixels).max()), now_s)

        absence_duration_s = now_s - self._last_head_s
        step_duration_s = max(MIN_SEARCH_STEP_S, SEARCH_STEP_FRAMES * period_s)
        step_index, step_phase = divmod((absence_duration_s - SEARCH_DELAY_S) / step_duration_s, 1)
        if step_index < 0:
            self._reduce_exposure_if_saturated(frame, now_s, period_s)
        elif step_index != self._search_step_index:
            self._search_step_index = int(step_index)
            exposure_factor = SEARCH_EXPOSURE_FACTORS[self._search_step_index % len(SEARCH_EXPOSURE_FACTORS)]
            self._auto_exposure.set_total_exposure(self._face_total_exposure * exposure_factor, now_s)
        is_idle = self._manual_powers is None and absence_duration_s >= self._settings.idle_after_s
        self._state = "idle" if is_idle else "searching"
        self._update_powers(enabled=not is_idle or step_phase >= 1 - IDLE_DUTY, now_s=now_s)

    def _reduce_exposure_if_saturated(self, frame: Frame, now_s: float, period_s: float) -> None:
        """Reduce the exposure if `frame` exceeds `SATURATED_BRIGHTNESS` at the eyes of `_last_head`.

        Sudden sunlight causes a tracking loss even if the face has not moved.
        """
        if self._last_head is not None and self._auto_exposure.is_settled(now_s, period_s):
            eye_brightness = measure_eye_brightness(frame.pixels, self._last_head)
            if eye_brightness > SATURATED_BRIGHTNESS:
                led_power = self._auto_exposure.power
                self._auto_exposure.update_exposure(eye_brightness, self._settings.brightness, led_power, now_s)
                self._face_total_exposure = self._auto_exposure.total_exposure


def _resolve_manual_value(
    name: str, requested_value: float | str | None, current_value: float | None, bounds: tuple[float, float]
) -> float | None:
    """Return `current_value` if `requested_value` is None, None if it is "auto", and otherwise `requested_value` after
    a range check.
    """
    if requested_value is None or isinstance(requested_value, str):
        return current_value if requested_value is None else None
    min_value, max_value = bounds
    if not min_value * (1 - RANGE_TOLERANCE) <= requested_value <= max_value * (1 + RANGE_TOLERANCE):
        raise GazedError(f"{name}: must be from {min_value:g} to {max_value:g}, got {requested_value:g}")
    return requested_value
