"""The alarm's patterns, on gpiozero's mock pins and on ALSA's file device."""

from contextlib import closing

import gpiozero
import numpy as np
import pytest
from gpiozero.pins.mock import MockFactory

from gazed.bridge.alarm.controller import ALERT_PATTERNS, FAULT_PATTERN, AlarmController
from gazed.bridge.alarm.outputs import SAMPLE_RATE_HZ, AlsaSpeaker, GpioBuzzer
from gazed.errors import GazedError
from tests.support.daemon_process import wait_until
from tests.support.fake_daemon import find_program, run_in_thread


class RecordingOutput:
    def __init__(self):
        self.frequencies_hz = []

    def play_beep(self, duration_s, frequency_hz):
        self.frequencies_hz.append(frequency_hz)

    def wait_for_pattern(self, pattern):
        beep_count = len(self.frequencies_hz)
        wait_until(lambda: pattern.frequency_hz in self.frequencies_hz[max(beep_count - 1, 1) :])

    def close(self):
        pass


def test_alarm_follows_severity_and_sounds_when_daemon_is_silent(fake_daemon, short_stream_timeout):
    output = RecordingOutput()
    with run_in_thread(AlarmController(fake_daemon.open_client(), output, "notice", 60)):
        for severity, pattern in ALERT_PATTERNS.items():
            fake_daemon.set_driver(alerts=["sleep"], severity=severity)
            output.wait_for_pattern(pattern)
        fake_daemon.is_paused = True
        output.wait_for_pattern(FAULT_PATTERN)


def test_alarm_ignores_low_severity_and_sounds_without_driver_profile(fake_daemon, caplog):
    output = RecordingOutput()
    fake_daemon.driver = None
    with run_in_thread(AlarmController(fake_daemon.open_client(), output, "critical", 60)):
        output.wait_for_pattern(FAULT_PATTERN)
        fake_daemon.set_driver(alerts=["long_distraction"], severity="warning")
        wait_until(lambda: "driver monitoring is enabled" in caplog.text)
    assert output.frequencies_hz[1:] == [FAULT_PATTERN.frequency_hz]


def test_alarm_sounds_if_daemon_never_starts(fake_daemon):
    output = RecordingOutput()
    fake_daemon.is_paused = True
    with run_in_thread(AlarmController(fake_daemon.open_client(), output, "notice", 0.1)):
        output.wait_for_pattern(FAULT_PATTERN)


def test_buzzer_pin_is_high_only_during_beep(monkeypatch):
    monkeypatch.setattr(gpiozero.Device, "pin_factory", MockFactory())
    pin = gpiozero.Device.pin_factory.pin(23)
    with closing(GpioBuzzer(23, None)) as buzzer:
        buzzer.play_beep(0.05, 1000)
        assert [pin_state.state for pin_state in pin.states] == [False, True, False]
    assert pin.states[2].timestamp >= 0.05


def test_speaker_plays_tone_and_names_unknown_device(tmp_path):
    find_program("aplay")
    path = tmp_path / "sound.raw"
    AlsaSpeaker(f"file:FILE={path},FORMAT=raw").play_beep(0.2, 1500)
    samples = np.fromfile(path, "<i2")
    assert np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE_HZ / len(samples) == pytest.approx(1500, abs=5)
    with pytest.raises(GazedError, match="sound device 'missing'"):
        AlsaSpeaker("missing").play_beep(0.1, 1500)
