import numpy as np
import pytest

from gazed.daemon.config import load_config
from gazed.errors import GazedError
from gazed.examples import EXAMPLES_DIRECTORY
from gazed.fileio.config_loader import convert_to_struct
from gazed.illumination.eye_safety import (
    EyeSafetySettings,
    PulseLimiterSettings,
    compute_limit_fraction,
    compute_max_duty,
)
from gazed.illumination.hardware import validate_hardware_settings
from gazed.illumination.settings import LedSettings
from gazed.rig import load_rig

SAFETY_TABLE = {"wavelength_nm": 850, "intensity_mw_sr": 100, "emitter_mm": 3, "nearest_eye_mm": 200}
PWM_TABLE = {"chip": "pwmchip0", "channel": 0}


def omit_key(table, omitted_key):
    return {key: value for key, value in table.items() if key != omitted_key}


@pytest.mark.parametrize(("total_intensity_mw_sr", "distance_mm"), [(90, 30), (4000, 200), (25_000, 500)])
def test_corneal_limit_is_100_watts_per_square_metre(total_intensity_mw_sr, distance_mm):
    safety_settings = EyeSafetySettings(940, total_intensity_mw_sr / 2, 50, distance_mm)
    assert compute_limit_fraction(safety_settings, 2) == pytest.approx(1)


def test_retinal_limit_is_stricter_for_small_intense_emitter():
    radiance_w_m2_sr = 3 / (np.pi / 4 * 0.0022**2)  # at 200 mm, the minimum angle of 11 mrad is 2.2 mm
    corneal_fraction = 3 / 0.2**2 / 100
    limit_fraction = compute_limit_fraction(EyeSafetySettings(780, 3000, 1, 200), 1)
    assert limit_fraction == pytest.approx(radiance_w_m2_sr * 0.6918 / (6000 / 0.011), rel=1e-3)
    assert limit_fraction > corneal_fraction


def test_max_duty_keeps_stuck_on_leds_below_half_of_each_limit():
    rng = np.random.default_rng(0)
    accepted_count = 0
    for _ in range(2000):
        limiter_settings = (
            PulseLimiterSettings(10 ** rng.uniform(-3, 1), rng.uniform(0.01, 1)) if rng.random() < 0.5 else None
        )
        safety_settings = EyeSafetySettings(
            rng.uniform(780, 1050), *10 ** rng.uniform((0, -1, 1), (6, 2, 3)), limiter_settings
        )
        led_count = int(rng.integers(1, 9))
        pwm_period_s = 2e-5 if rng.random() < 0.5 else None
        try:
            duty_cycle = compute_max_duty(safety_settings, led_count, pwm_period_s)
        except ValueError:
            continue
        accepted_count += 1
        assert pwm_period_s or duty_cycle == 1
        assert (
            compute_limit_fraction(safety_settings, led_count)
            * duty_cycle
            * (limiter_settings.highest_duty if limiter_settings else 1)
            <= 0.5 + 1e-9
        )
        assert (
            not limiter_settings
            or compute_limit_fraction(safety_settings, led_count, limiter_settings.longest_pulse_s) * duty_cycle <= 0.5
        )
    assert 500 < accepted_count < 1800


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"safety": None}, r"add a \[leds.safety\] table"),
        ({"safety": SAFETY_TABLE | {"nearest_eye_mm": 30}}, "stuck on, these LEDs would emit 4.44 times"),
        ({"safety": SAFETY_TABLE | {"nearest_eye_mm": 30}, "strobe": "timed"}, "stuck on"),
        *(({"safety": omit_key(SAFETY_TABLE, key)}, f"safety.*{key}") for key in SAFETY_TABLE),
        ({"outputs": [{"pin": 1}, {"pin": 1}]}, "share a pin"),
        ({"outputs": [{"pin": 1}, {"pwm": PWM_TABLE}]}, "on all outputs or on none"),
        ({"outputs": [{"pwm": PWM_TABLE}], "strobe": "timed"}, "requires a pin"),
        ({"strobe": "trigger"}, "set both or neither"),
        ({"driver": "gpiod"}, "requires chip"),
        ({"driver": "none"}, "require a driver"),
    ],
)
def test_led_settings_reject_unsafe_or_inconsistent_wiring(overrides, expected_message):
    valid_table = {"driver": "gpiozero", "outputs": [{"pin": 1}, {"pin": 2}], "safety": SAFETY_TABLE}
    assert convert_to_struct(valid_table, LedSettings, "leds").compute_full_power_duty() == 1
    with pytest.raises(GazedError, match=expected_message):
        convert_to_struct(valid_table | overrides, LedSettings, "leds")


@pytest.mark.parametrize("file_name", ["pi5-kiosk.toml", "pi4-usb.toml", "jetson-cabin.toml"])
def test_example_config_loads_only_after_safety_table_is_completed(file_name, tmp_path):
    with pytest.raises(GazedError, match=r"leds\.safety.*wavelength_nm"):
        load_config(EXAMPLES_DIRECTORY / file_name)
    prefix, header, commented_table = (EXAMPLES_DIRECTORY / file_name).read_text().partition("[leds.safety]")
    prefix = prefix.replace('rig = "', f'rig = "{EXAMPLES_DIRECTORY}/')
    (tmp_path / file_name).write_text(prefix + header + commented_table.replace("# ", ""))
    config = load_config(tmp_path / file_name)
    validate_hardware_settings(load_rig(tmp_path / config.rig), config.camera, config.leds)
