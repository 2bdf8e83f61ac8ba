"""Splits the event stream into trips, and checkpoints the current one, because the ignition often cuts the power."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gazed.attention.driver.trip import TripAccumulator, TripSummary
from gazed.bridge.fault_log import FaultLog
from gazed.errors import GazedError
from gazed.fileio.atomic_write import remove_file, write_atomically
from gazed.protocol.events import AttentionState, Event

TRIP_END_TIMEOUT_S = 300.0
CHECKPOINT_INTERVAL_S = 30.0


class TripReport(msgspec.Struct, kw_only=True):
    run: str
    start_wall_s: float
    complete: bool  # false if it was recovered from a checkpoint
    summary: TripSummary


@dataclass
class OpenTrip:
    run_id: str
    start_wall_s: float
    accumulator: TripAccumulator
    last_driving_s: float  # on the bridge's monotonic clock, which continues while the daemon is down
    next_checkpoint_s: float
    summary_at_stop: TripSummary | None = None  # set while the vehicle is stopped, to exclude the final stop

    def build_report(self, complete: bool) -> TripReport:
        summary = self.summary_at_stop or self.accumulator.build_summary()
        assert summary  # a trip starts with a driver state
        return TripReport(run=self.run_id, start_wall_s=self.start_wall_s, complete=complete, summary=summary)


class TripTracker:
    """A trip ends after TRIP_END_TIMEOUT_S without driving, or when the daemon restarts or the tracker is closed.

    `enqueue_report` stores a report. It is called before the checkpoint is deleted, so a crash cannot lose both.
    """

    def __init__(self, checkpoint_path: Path, enqueue_report: Callable[[TripReport], None]) -> None:
        self._checkpoint_path = checkpoint_path
        self._enqueue_report = enqueue_report
        self._trip: OpenTrip | None = None
        self._fault_log = FaultLog("the trip checkpoint is written again")
        if checkpoint_path.exists():
            try:
                enqueue_report(msgspec.json.decode(checkpoint_path.read_bytes(), type=TripReport))
            except (OSError, ValueError) as error:
                self._fault_log.set_fault(f"{checkpoint_path}: skipped, because it is damaged: {error}")
            self._store_checkpoint(None)

    def add_event(self, event: Event, now_s: float) -> None:
        if self._trip and event.run != self._trip.run_id:
            self._finish_trip()
        is_driving = isinstance(event, AttentionState) and _is_driving(event)
        if is_driving and not self._trip:
            self._trip = OpenTrip(
                event.run, round(time.time(), 3), TripAccumulator(), now_s, now_s + CHECKPOINT_INTERVAL_S
            )
        if not (trip := self._trip):
            return
        trip.accumulator.add_event(event)
        if is_driving:
            trip.last_driving_s = now_s
            trip.summary_at_stop = None
        elif isinstance(event, AttentionState) and not trip.summary_at_stop:
            trip.summary_at_stop = trip.accumulator.build_summary()

    def check_timers(self, now_s: float) -> None:
        if not (trip := self._trip):
            return
        if now_s - trip.last_driving_s > TRIP_END_TIMEOUT_S:
            self._finish_trip()
        elif now_s >= trip.next_checkpoint_s:
            trip.next_checkpoint_s = now_s + CHECKPOINT_INTERVAL_S
            self._store_checkpoint(trip.build_report(complete=False))

    def close(self) -> None:
        self._finish_trip()

    def _finish_trip(self) -> None:
        if self._trip:
            self._enqueue_report(self._trip.build_report(complete=True))
            self._trip = None
            self._store_checkpoint(None)

    def _store_checkpoint(self, report: TripReport | None) -> None:
        try:
            if report is None:
                remove_file(self._checkpoint_path)
                return
            with write_atomically(self._checkpoint_path, 0o600) as temporary_path:
                temporary_path.write_bytes(msgspec.json.encode(report))
        except GazedError as error:
            self._fault_log.set_fault(str(error))
        else:
            self._fault_log.set_fault(None)


def _is_driving(state: AttentionState) -> bool:
    """Return whether `state` indicates driving.

    Without a speed the rules are always active, so only a driver's presence indicates a trip.
    """
    driver = state.driver
    return bool(driver and driver.active and (state.present or driver.speed_kmh is not None))
