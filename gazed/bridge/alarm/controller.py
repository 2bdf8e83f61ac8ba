"""Selects the beep pattern from the periodic driver state, so that a missed event cannot leave the alarm on or off."""

import threading
import time
from typing import NamedTuple

from gazed.bridge.alarm.outputs import AlarmOutput
from gazed.bridge.fault_log import FaultLog
from gazed.bridge.stream import DaemonStream
from gazed.client import Client
from gazed.errors import GazedError
from gazed.protocol.events import SEVERITIES, AlertSeverity, AttentionState

POLL_INTERVAL_S = 0.02


class BeepPattern(NamedTuple):
    duration_s: float
    period_s: float
    frequency_hz: float


ALERT_PATTERNS: dict[AlertSeverity, BeepPattern] = {
    "notice": BeepPattern(0.1, 3.0, 1000),
    "warning": BeepPattern(0.2, 0.7, 1500),
    "critical": BeepPattern(0.12, 0.2, 2500),
}
FAULT_PATTERN = BeepPattern(0.6, 5.0, 500)
SELF_TEST_DURATION_S = 0.05


class AlarmController:
    """Controls the alarm. A daemon that has not published yet is tolerated for `startup_timeout_s`."""

    def __init__(
        self, client: Client, output: AlarmOutput, min_severity: AlertSeverity, startup_timeout_s: float
    ) -> None:
        self._output = output
        self._audible_severities = SEVERITIES[SEVERITIES.index(min_severity) :]
        self._stream = DaemonStream(client, {AttentionState.topic: AttentionState})
        self._startup_deadline_s = time.monotonic() + startup_timeout_s
        self._state: AttentionState | None = None
        self._output_fault_log = FaultLog("the alarm output works again")
        self._stream_fault_log = FaultLog("the stream is readable again")
        self._profile_fault_log = FaultLog("driver monitoring is enabled")

    def run(self, stop_event: threading.Event) -> None:
        # A wrong device is an error at startup. Later failures are retried.
        self._output.play_beep(SELF_TEST_DURATION_S, ALERT_PATTERNS["notice"].frequency_hz)
        previous_pattern = None
        next_beep_s = 0.0
        while not stop_event.is_set():
            pattern = self._poll_pattern()
            now_s = time.monotonic()
            if pattern and (pattern != previous_pattern or now_s >= next_beep_s):
                next_beep_s = now_s + pattern.period_s
                self._play_beep(pattern)
            previous_pattern = pattern

    def close(self) -> None:
        self._output.close()
        self._stream.close()

    def _poll_pattern(self) -> BeepPattern | None:
        try:
            if attention_states := self._stream.receive_messages(POLL_INTERVAL_S):
                self._state = attention_states[-1]
                self._stream_fault_log.set_fault(None)
        except GazedError as error:  # exiting would silence the alarm
            self._stream_fault_log.set_fault(str(error))
            time.sleep(POLL_INTERVAL_S)
        if self._state is None:
            return FAULT_PATTERN if time.monotonic() >= self._startup_deadline_s else None
        if not self._stream.is_live:
            return FAULT_PATTERN
        driver = self._state.driver
        self._profile_fault_log.set_fault(
            None if driver else "gazed has no driver profile; set attention.driver.profile"
        )
        if not driver:
            return FAULT_PATTERN
        return ALERT_PATTERNS[driver.severity] if driver.severity in self._audible_severities else None

    def _play_beep(self, pattern: BeepPattern) -> None:
        try:
            self._output.play_beep(pattern.duration_s, pattern.frequency_hz)
        except GazedError as error:
            self._output_fault_log.set_fault(str(error))
        else:
            self._output_fault_log.set_fault(None)
