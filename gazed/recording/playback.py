"""Plays a recording in real time. No tick is dropped or inserted, because that would change the later samples."""

import time
from collections.abc import Callable, Iterator

from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import RecordedTick

ScheduledTick = tuple[float, RecordedTick]  # the time on the monotonic clock at which the tick is due
TickReader = Callable[[RecordingReader], Iterator[RecordedTick]]


class RecordingSource:
    """Implements FrameSource for the illumination and the status. The daemon reads ticks through `wait_for_tick`."""

    def __init__(self, recording: RecordingReader, loop: bool) -> None:
        self.recording = recording
        self.rate_hz = recording.header.rate_hz
        self.fault: str | None = None
        self.ended = False
        self._loop = loop
        self._schedule: Iterator[ScheduledTick] | None = None
        self._pending: ScheduledTick | None = None

    def wait_for_tick(self, read_ticks: TickReader, timeout_s: float) -> ScheduledTick | None:
        """Return the next tick if it is due within `timeout_s`. `read_ticks` is called for each pass over the file."""
        self._schedule = self._schedule or self._schedule_ticks(read_ticks)
        try:
            self._pending = self._pending or next(self._schedule)
        except (StopIteration, GazedError) as error:
            self.ended = True
            self.fault = str(error) or None
            return None
        due_time_s, tick = self._pending
        delay_s = due_time_s - time.monotonic()
        time.sleep(min(max(delay_s, 0), timeout_s))
        if delay_s > timeout_s:
            return None
        self._pending = None
        return due_time_s, tick

    def read_latest_frame(self, timeout_s: float) -> Frame | None:
        raise GazedError(f"{self.recording.path}: this command needs a live source, not a recording")

    def close(self) -> None:
        self._schedule = None

    def _schedule_ticks(self, read_ticks: TickReader) -> Iterator[ScheduledTick]:
        pass_start_s = time.monotonic()
        while True:
            first_time_s = None
            for tick in read_ticks(self.recording):
                if first_time_s is None:
                    first_time_s = tick.time_s
                due_time_s = pass_start_s + (tick.time_s - first_time_s)
                yield due_time_s, tick
            if first_time_s is None:
                raise GazedError(f"{self.recording.path}: contains no samples")
            if not self._loop:
                return
            pass_start_s = due_time_s + 1 / self.rate_hz
