"""Compute the GPIO levels and PWM duty cycles of an LED command, for each strobe mode."""

import math

import msgspec

from gazed.illumination.driver.interface import ExposureTiming
from gazed.illumination.settings import LedSettings, PwmChannel


class LedCommand(msgspec.Struct, array_like=True):
    powers: tuple[float, ...]
    timing: ExposureTiming | None
    lease_expiry_s: float  # on CLOCK_MONOTONIC; the LEDs turn off then, unless a newer command has arrived


def compute_duties(
    settings: LedSettings, led_powers: tuple[float, ...], full_power_duty: float
) -> dict[PwmChannel, float]:
    """Return the duty cycle of each channel, at most `full_power_duty`. A shared channel uses the maximum power."""
    duty_cycles: dict[PwmChannel, float] = {}
    for output, led_power in zip(settings.outputs, led_powers, strict=True):
        if output.pwm:
            duty_cycles[output.pwm] = max(duty_cycles.get(output.pwm, 0.0), full_power_duty * min(led_power, 1.0))
    return duty_cycles


def compute_pin_levels(settings: LedSettings, command: LedCommand, now_s: float) -> tuple[list[bool], float]:
    """Return the level of each LED's pin at `now_s`, and the time of the next transition."""
    all_low = [False] * len(command.powers)
    if now_s >= command.lease_expiry_s:
        return all_low, math.inf
    if settings.strobe != "timed":  # any strobing is done in hardware, and the pin is only an enable signal
        return [led_power > 0 for led_power in command.powers], command.lease_expiry_s
    if command.timing is None:
        return all_low, command.lease_expiry_s
    midpoint_s, exposure_s, period_s = command.timing
    pin_levels = []
    next_transition_s = command.lease_expiry_s
    for output, led_power in zip(settings.outputs, command.powers, strict=True):
        # Without PWM, a lower power is a shorter pulse centred on the exposure.
        spans_exposure = led_power > 0 and (output.pwm is not None or led_power >= 1)
        pulse_width_s = min(exposure_s + 2 * settings.margin_s if spans_exposure else exposure_s * led_power, period_s)
        phase_s = (now_s - midpoint_s + pulse_width_s / 2) % period_s  # since the last rising edge
        is_high = phase_s < pulse_width_s
        pin_levels.append(is_high)
        if pulse_width_s > 0:
            next_transition_s = min(next_transition_s, now_s - phase_s + (pulse_width_s if is_high else period_s))
    return pin_levels, next_transition_s
