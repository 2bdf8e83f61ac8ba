"""The LED driver in subprocesses, with regular files in place of the sysfs PWM attributes."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import gpiozero
import msgspec
import numpy as np
import pytest
from gpiozero.pins.mock import MockFactory

from gazed.illumination.driver.client import LedDriverClient
from gazed.illumination.driver.interface import ExposureTiming
from gazed.illumination.driver.process import READY_MESSAGE, LedDriverConfig, run_driver_loop
from gazed.illumination.driver.strobe import LedCommand, compute_pin_levels
from gazed.illumination.eye_safety import EyeSafetySettings
from gazed.illumination.settings import LedOutput, LedSettings, PwmChannel
from tests.support.daemon_process import wait_until

PROJECT_DIRECTORY = Path(__file__).parents[2]
SAFETY_AT_TWICE_BUDGET = EyeSafetySettings(850, 500, 10, 100)  # so that power 1 is a duty cycle of 0.5
SAFETY_WITHIN_BUDGET = EyeSafetySettings(850, 10, 10, 100)
PWM_PERIOD_NS = 20_000
# Hangs on SIGUSR1 and raises an exception on SIGUSR2.
FAKE_DAEMON_SCRIPT = """
import signal, sys, time, msgspec
from gazed.illumination.driver.client import LedDriverClient
from gazed.illumination.driver.process import LedDriverConfig
signal.signal(signal.SIGUSR1, lambda *_: time.sleep(600))
signal.signal(signal.SIGUSR2, lambda *_: 1 / 0)
driver = LedDriverClient(msgspec.json.decode(sys.argv[1], type=LedDriverConfig))
while True:
    driver.set_powers((1.0, 0.5), None)
    time.sleep(0.01)
"""


@pytest.fixture
def pwm_chip(tmp_path):
    for channel_index in range(3):
        (tmp_path / f"pwm{channel_index}").mkdir()
        for name, value in {"period": 0, "duty_cycle": 0, "enable": 0, "polarity": "inversed"}.items():
            (tmp_path / f"pwm{channel_index}" / name).write_text(f"{value}\n")
    return tmp_path


def make_driver_config(pwm_chip, **overrides):
    led_outputs = tuple(LedOutput(pwm=PwmChannel(str(pwm_chip), channel_index)) for channel_index in range(2))
    settings = LedSettings(driver="gpiozero", outputs=led_outputs, safety=SAFETY_AT_TWICE_BUDGET, **overrides)
    return LedDriverConfig(settings, period_s=0.02, exposure_s=0.002)


def has_duty_cycles(pwm_chip, *expected_ns):
    """Return whether the duty cycles of the first channels equal `expected_ns`, or are 1 ns lower due to rounding."""
    duty_cycle_texts = [
        (pwm_chip / f"pwm{channel_index}/duty_cycle").read_text() for channel_index in range(len(expected_ns))
    ]
    return all(
        duty_cycle_text and expected - 1 <= int(duty_cycle_text) <= expected
        for duty_cycle_text, expected in zip(duty_cycle_texts, expected_ns, strict=True)
    )


def start_fake_daemon(pwm_chip, **environment):
    command = [sys.executable, "-c", FAKE_DAEMON_SCRIPT, msgspec.json.encode(make_driver_config(pwm_chip))]
    daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | environment)
    wait_until(lambda: has_duty_cycles(pwm_chip, PWM_PERIOD_NS / 2, PWM_PERIOD_NS / 4))
    return daemon


def run_unit_stop_command(runtime_directory):
    """Run the unit's ExecStopPost command in systemd's default working directory, with this interpreter."""
    (command,) = re.findall(r"^ExecStopPost=(.*)", (PROJECT_DIRECTORY / "systemd/gazed.service").read_text(), re.M)
    executable, *arguments = shlex.split(command)
    assert executable == "/opt/gazed/current/bin/python"
    environment = os.environ | {"RUNTIME_DIRECTORY": str(runtime_directory), "PYTHONPATH": str(PROJECT_DIRECTORY)}
    return subprocess.run([sys.executable, *arguments], env=environment, cwd="/", capture_output=True, text=True)


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL", "SIGSTOP", "SIGUSR1", "SIGUSR2"])
def test_leds_turn_off_when_daemon_exits_is_suspended_hangs_or_raises(pwm_chip, signal_name):
    daemon = start_fake_daemon(pwm_chip)
    try:
        assert (pwm_chip / "pwm0/polarity").read_text() == "normal"
        daemon.send_signal(signal.Signals[signal_name])
        wait_until(lambda: has_duty_cycles(pwm_chip, 0, 0))
    finally:
        daemon.kill()
        daemon.wait()


def test_unit_stop_command_turns_leds_off_after_both_processes_are_killed(pwm_chip):
    daemon = start_fake_daemon(pwm_chip, RUNTIME_DIRECTORY=str(pwm_chip))
    driver_pid = int(subprocess.check_output(["pgrep", "-P", str(daemon.pid)]))
    os.kill(driver_pid, signal.SIGSTOP)
    daemon.kill()
    daemon.wait()
    os.kill(driver_pid, signal.SIGKILL)
    (pwm_chip / "pwm0/duty_cycle").write_text("9000")
    wait_until(lambda: run_unit_stop_command(pwm_chip).returncode == 0)  # fails until the kernel releases the locks
    assert has_duty_cycles(pwm_chip, 0, 0)


def test_unit_stop_command_reads_config_saved_by_previous_release(pwm_chip):
    leds = {
        "driver": "gpiozero",
        "strobe": "trigger",
        "outputs": [
            {"pin": None, "pwm": {"chip": str(pwm_chip), "channel": channel_index}} for channel_index in range(2)
        ],
        "trigger": {"chip": str(pwm_chip), "channel": 2},
        "safety": {"wavelength_nm": 850, "intensity_mw_sr": 10, "emitter_mm": 10, "nearest_eye_mm": 100},
    }
    (pwm_chip / "leds.json").write_text(json.dumps({"leds": leds, "period_s": 0.02, "exposure_s": 0.002}))
    for channel_index in range(3):
        (pwm_chip / f"pwm{channel_index}/duty_cycle").write_text("9000")
    result = run_unit_stop_command(pwm_chip)
    assert result.returncode == 0, result.stderr
    assert has_duty_cycles(pwm_chip, 0, 0, 0)


def test_trigger_channel_pulses_for_exposure_time_independently_of_leds(pwm_chip):
    config = make_driver_config(pwm_chip, strobe="trigger", trigger=PwmChannel(str(pwm_chip), 2))
    exposure_timing = ExposureTiming(0, 0.001, 0.02)
    with closing(LedDriverClient(config)) as driver:
        wait_until(lambda: has_duty_cycles(pwm_chip, 0, 0, 2_000_000))
        # A power above 1 is clamped to the budget.
        wait_until(
            lambda: (
                driver.set_powers((7.0, 0.0), exposure_timing)
                or has_duty_cycles(pwm_chip, PWM_PERIOD_NS / 2, 0, 1_000_000)
            )
        )
    assert has_duty_cycles(pwm_chip, 0, 0, 0)


def test_second_driver_reports_channel_in_use_and_starts_after_first_closes(pwm_chip, monkeypatch):
    monkeypatch.setattr("gazed.illumination.driver.client.RESTART_INTERVAL_S", 0.3)
    with closing(LedDriverClient(make_driver_config(pwm_chip))) as first_driver:
        wait_until(lambda: first_driver.set_powers((0, 0), None) or first_driver.is_ready)
        with closing(LedDriverClient(make_driver_config(pwm_chip))) as second_driver:
            wait_until(
                lambda: (
                    second_driver.set_powers((1, 1), None) or "in use by another gazed" in (second_driver.fault or "")
                )
            )
            first_driver.close()
            wait_until(
                lambda: second_driver.set_powers((1, 1), None) or (second_driver.is_ready and not second_driver.fault)
            )


def test_driver_process_does_not_import_numpy():
    script = "import sys, gazed.illumination.driver.shutdown; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=PROJECT_DIRECTORY)


def test_gpiozero_pins_strobe_and_are_low_after_close(monkeypatch):
    pin_factory = MockFactory()
    monkeypatch.setattr(gpiozero.Device, "pin_factory", pin_factory)
    led_outputs = (LedOutput(23), LedOutput(24))
    settings = LedSettings(driver="gpiozero", strobe="timed", outputs=led_outputs, safety=SAFETY_WITHIN_BUDGET)
    client_socket, driver_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    thread = threading.Thread(target=run_driver_loop, args=(LedDriverConfig(settings, 0.02, 0.002), driver_socket))
    thread.start()
    with client_socket:
        assert client_socket.recv(100) == READY_MESSAGE
        command = LedCommand((1.0, 0.0), ExposureTiming(0, 0.008, 0.02), time.monotonic() + 600)
        client_socket.send(msgspec.json.encode(command))
        wait_until(lambda: len(pin_factory.pin(23).states) > 10)
    thread.join()
    driver_socket.close()
    assert not pin_factory.pin(23).states[-1].state
    assert not any(transition.state for transition in pin_factory.pin(24).states)


@pytest.mark.parametrize(("power", "width_s"), [(1.0, 0.003), (0.25, 0.0005), (0.0, 0.0)])
def test_timed_pulse_is_centred_on_each_exposure_until_lease_expires(power, width_s):
    settings = LedSettings(driver="gpiozero", strobe="timed", outputs=(LedOutput(23),), safety=SAFETY_WITHIN_BUDGET)
    command = LedCommand((power,), ExposureTiming(100.0, 0.002, 0.01), lease_expiry_s=100.035)
    now_s = 100.004
    previous_level = False
    edge_times_s = []
    while now_s < np.inf:
        [pin_level], next_transition_s = compute_pin_levels(settings, command, now_s)
        if pin_level != previous_level:
            edge_times_s.append(now_s)
        previous_level = pin_level
        now_s = next_transition_s + 1e-7
    midpoint_times_s = (100.01, 100.02, 100.03) if power else ()
    expected_edge_times_s = [
        midpoint_time_s + sign * width_s / 2 for midpoint_time_s in midpoint_times_s for sign in (-1, 1)
    ]
    assert edge_times_s == pytest.approx(expected_edge_times_s, abs=1e-6)
