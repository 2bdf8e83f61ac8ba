"""Measure from the images of a static scene whether the LED pulses coincide with the exposures."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gazed.illumination.fault_detection import FAULT_MESSAGES, MIN_BRIGHTNESS_CHANGE, MIN_LED_BRIGHTNESS_FRACTION
from gazed.illumination.manual_control import ManualCaptureSession
from gazed.illumination.settings import LedSettings
from gazed.numeric.arrays import FloatArray

FLICKER_TEST_FRAMES = 60
SWEEP_STEPS = 24
FRAMES_PER_STEP = 4
MAX_FLICKER = 0.05
MIN_TIMING_TOLERANCE_S = 1e-4
MAX_ROW_SKEW_S = 0.001  # between the upper and the lower half of the image
MIN_AMPLITUDE_RATIO = (
    0.2  # the phase of an image half with a weaker response than this, relative to the other, is noise
)

ProgressWrapper = Callable[[range], Iterable[int]]


@dataclass
class StrobeReport:
    led_brightness: float = 0.0  # the grey levels that the LEDs add
    flicker: float = 0.0  # the standard deviation of `led_brightness` between frames, divided by its mean
    pulse_lead_s: float | None = None  # the time by which a timed pulse precedes the exposure
    faults: list[str] = field(default_factory=list)


def check_strobe(
    session: ManualCaptureSession, leds: LedSettings, stamp_delay_s: float, show_progress: ProgressWrapper = iter
) -> StrobeReport:
    report = StrobeReport()
    session.adjust_exposure()
    session.power = 0.0
    ambient_image = session.capture_thumbnails(FRAMES_PER_STEP).mean(axis=0)
    session.power = 1.0
    if leds.strobe == "timed":
        lead_time_s, row_skew_s = _measure_pulse_timing(session, ambient_image, show_progress)
        if row_skew_s > MAX_ROW_SKEW_S:
            report.faults.append('the rows are exposed at different times (rolling shutter); use strobe = "continuous"')
        if lead_time_s is not None and abs(lead_time_s) > max(leds.margin_s / 2, MIN_TIMING_TOLERANCE_S):
            corrected_delay_s = round(stamp_delay_s - lead_time_s, 5)
            report.faults.append(
                f"the pulse is not centred on the exposure; set camera.stamp_delay_s = {corrected_delay_s}"
            )
        report.pulse_lead_s = lead_time_s
        session.pulse_offset_s = lead_time_s or 0.0

    led_brightnesses = (session.capture_thumbnails(FLICKER_TEST_FRAMES) - ambient_image).mean(axis=(1, 2))
    report.led_brightness = float(led_brightnesses.mean())
    if report.led_brightness < max(MIN_BRIGHTNESS_CHANGE, MIN_LED_BRIGHTNESS_FRACTION * float(ambient_image.mean())):
        return StrobeReport(report.led_brightness, faults=[FAULT_MESSAGES["missing"]])
    report.flicker = float(led_brightnesses.std()) / report.led_brightness
    if report.flicker > MAX_FLICKER:
        is_timed = leds.strobe == "timed"
        remediation = "increase leds.margin_s" if is_timed else "check the strobe wiring and increase leds.pwm_hz"
        report.faults.append(
            f"the brightness varies by {report.flicker:.0%} between frames; keep the scene static, or {remediation}"
        )
    return report


def _measure_pulse_timing(
    session: ManualCaptureSession, ambient_image: FloatArray, show_progress: ProgressWrapper
) -> tuple[float | None, float]:
    """Sweep the pulse through one period, and locate the exposure from the phase of the response's fundamental.

    Return the pulse's lead time, or None if there is no response, and the skew between the halves of the image.
    """
    period_s = 1 / session.source.rate_hz
    brightness_responses = []
    for step_index in show_progress(range(SWEEP_STEPS)):
        session.pulse_offset_s = period_s * step_index / SWEEP_STEPS
        led_image = session.capture_thumbnails(FRAMES_PER_STEP).mean(axis=0) - ambient_image
        brightness_responses.append([image_half.mean() for image_half in np.array_split(led_image, 2)])
    upper_phasor, lower_phasor = (
        np.exp(2j * np.pi * np.arange(SWEEP_STEPS) / SWEEP_STEPS) @ np.array(brightness_responses) / SWEEP_STEPS
    )
    if abs(upper_phasor + lower_phasor) < MIN_BRIGHTNESS_CHANGE / 2:  # no LED light, or a pulse as long as the period
        return None, 0.0
    lead_time_s = float(np.angle(upper_phasor + lower_phasor)) * period_s / math.tau
    if min(abs(upper_phasor), abs(lower_phasor)) <= MIN_AMPLITUDE_RATIO * max(abs(upper_phasor), abs(lower_phasor)):
        return lead_time_s, 0.0
    return lead_time_s, float(abs(np.angle(lower_phasor / upper_phasor))) * period_s / math.tau
