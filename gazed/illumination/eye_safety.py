"""The infrared exposure budget, based on the corneal and retinal limits of IEC 62471.

The budget assumes the worst-case fault: every LED is stuck on, and all LEDs act as one source at the nearest eye.
"""

import math
from typing import Annotated

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct

BUDGET_FRACTION = 0.5  # of each limit, because LEDs deviate from their datasheet and daylight adds to them
CONTINUOUS_CORNEA_LIMIT_W_M2 = 100.0
MIN_SOURCE_ANGLE_RAD = 0.011  # eye movements spread the image of a smaller source over this angle
MAX_SOURCE_ANGLE_RAD = 0.1
MAX_PULSE_S = 10.0  # the retinal pulse limit is not defined for longer pulses
MIN_PULSE_S = 1e-5  # the limits are constant for shorter pulses


class PulseLimiterSettings(StrictStruct, frozen=True):
    """The limits that a protection circuit enforces regardless of its inputs."""

    longest_pulse_s: Annotated[float, Meta(gt=0, le=MAX_PULSE_S)]  # maximum pulse duration
    highest_duty: Annotated[float, Meta(gt=0, le=1)]  # maximum duty cycle


class EyeSafetySettings(StrictStruct, frozen=True):
    wavelength_nm: Annotated[float, Meta(ge=780, le=1050)]  # peak wavelength of the LEDs
    # On-axis radiant intensity of the strongest LED, fully on at the circuit's current; use the datasheet's maximum.
    intensity_mw_sr: Annotated[float, Meta(ge=1, le=1_000_000)]
    # Apparent diameter of the emitting area; if uncertain, underestimate it.
    emitter_mm: Annotated[float, Meta(ge=0.1, le=100)]
    # The shortest possible distance of any eye, including a child's, from the LEDs.
    nearest_eye_mm: Annotated[float, Meta(ge=10, le=2000)]
    limiter: PulseLimiterSettings | None = None


def compute_limit_fraction(
    safety_settings: EyeSafetySettings, led_count: int, pulse_duration_s: float | None = None
) -> float:
    """Return the full-power exposure as a fraction of the stricter limit: continuous, or for a pulse of
    `pulse_duration_s`.
    """
    irradiance_w_m2 = led_count * safety_settings.intensity_mw_sr / 1000 / (safety_settings.nearest_eye_mm / 1000) ** 2
    subtense_rad = max(safety_settings.emitter_mm / safety_settings.nearest_eye_mm, MIN_SOURCE_ANGLE_RAD)
    spectral_weight = 10 ** ((700 - safety_settings.wavelength_nm) / 500)
    radiance_w_m2_sr = spectral_weight * irradiance_w_m2 / (math.pi / 4 * subtense_rad**2)
    angle_rad = min(subtense_rad, MAX_SOURCE_ANGLE_RAD)
    if pulse_duration_s is None:
        cornea_limit_w_m2 = CONTINUOUS_CORNEA_LIMIT_W_M2
        retina_limit_w_m2_sr = 6000 / angle_rad
    else:
        pulse_duration_s = max(pulse_duration_s, MIN_PULSE_S)
        cornea_limit_w_m2 = 18_000 * pulse_duration_s**-0.75
        retina_limit_w_m2_sr = 50_000 / (angle_rad * pulse_duration_s**0.25)
    return max(irradiance_w_m2 / cornea_limit_w_m2, radiance_w_m2_sr / retina_limit_w_m2_sr)


def compute_stuck_on_budget_ratio(safety_settings: EyeSafetySettings, led_count: int) -> float:
    """Return the exposure from `led_count` LEDs that are stuck on, relative to `BUDGET_FRACTION`.

    It takes `safety_settings.limiter` into account, but not the PWM.
    """
    limiter_duty = safety_settings.limiter.highest_duty if safety_settings.limiter else 1.0
    return compute_limit_fraction(safety_settings, led_count) * limiter_duty / BUDGET_FRACTION


def compute_max_duty(safety_settings: EyeSafetySettings, led_count: int, pwm_period_s: float | None) -> float:
    """Return the maximum PWM duty cycle within the budget. Raise ValueError if the LEDs cannot meet the budget.

    Only the PWM and the limiter are taken into account, because that hardware keeps working if the process fails.
    Strobing is not taken into account.
    """
    limiter = safety_settings.limiter
    budget_ratio = compute_stuck_on_budget_ratio(safety_settings, led_count)
    if budget_ratio > 1 and pwm_period_s is None:
        raise ValueError(
            f"if stuck on, these LEDs would emit {budget_ratio:.3g} times the eye-safety budget; "
            "reduce their current, increase the minimum eye distance, or add a pwm channel to each output"
        )
    duty_cycle = min(1.0, 1 / budget_ratio)
    pulse_widths_s = [limiter.longest_pulse_s] if limiter else []
    if pwm_period_s is not None and duty_cycle < 1:
        pulse_widths_s.append(pwm_period_s * duty_cycle)
    if pulse_widths_s:
        budget_ratio = compute_limit_fraction(safety_settings, led_count, min(pulse_widths_s)) / BUDGET_FRACTION
        if budget_ratio > 1:
            raise ValueError(
                f"one pulse of these LEDs is {budget_ratio:.3g} times the eye-safety budget; reduce their current"
            )
    if limiter:
        # A long pulse that the PWM modulates is equivalent to one pulse of its mean intensity.
        budget_ratio = (
            duty_cycle * compute_limit_fraction(safety_settings, led_count, limiter.longest_pulse_s) / BUDGET_FRACTION
        )
        if budget_ratio > 1:
            raise ValueError(
                f"a pulse of limiter.longest_pulse_s is {budget_ratio:.3g} times the eye-safety budget; reduce it"
            )
    return duty_cycle
