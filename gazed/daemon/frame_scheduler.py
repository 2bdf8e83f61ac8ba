"""Schedules the ticks of a live source: one per frame, or an idle tick for each frame that does not arrive in time."""

import time
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gazed.camera.frame import Frame
from gazed.daemon.devices import DeviceManager
from gazed.recording.replay import RecordedTick

LATE_FRAME_TOLERANCE_PERIODS = 0.75  # if a frame is later than this, an idle tick replaces it
MAX_WAIT_S = 0.05  # per call, so that a slow source does not block the control socket or the watchdog
MAX_FRAME_AGE_S = 0.5  # frames older than this plus one period are dropped


class Tick(NamedTuple):
    time_s: float  # on CLOCK_MONOTONIC; strictly increasing
    frame: Frame | None  # None in an idle tick, and in a replayed tick without pixels
    recorded: RecordedTick | None = None  # the pipeline's input during a replay


@dataclass(slots=True)
class TickCounts:
    frames: int = 0
    dropped_frames: int = 0
    idle_ticks: int = 0


class TickSource(Protocol):
    counts: TickCounts

    def wait_for_tick(self) -> Tick | None:
        """Return the next tick, or None if none is due within `MAX_WAIT_S`."""


class FrameScheduler:
    def __init__(self, devices: DeviceManager) -> None:
        self.counts = TickCounts()
        self._devices = devices
        self._last_tick_s = time.monotonic()
        self._last_tick_had_frame = False
        self._last_frame_index: int | None = None
        self._capture_latency_s = 0.0  # from exposure to arrival, of the last frame

    def wait_for_tick(self) -> Tick | None:
        source = self._devices.source
        period_s = 1 / source.rate_hz
        deadline_s = self._last_tick_s + self._capture_latency_s + (1 + LATE_FRAME_TOLERANCE_PERIODS) * period_s
        frame = source.read_latest_frame(min(max(deadline_s - time.monotonic(), 0), MAX_WAIT_S))
        now_s = time.monotonic()
        if frame:
            return self._make_frame_tick(frame, now_s, period_s)
        if now_s < deadline_s:
            return None
        # Use the timestamp that the missing frame would have had. Periods that have already passed get no tick.
        self._last_tick_s += period_s * (1 + (now_s - deadline_s) // period_s)
        self._last_tick_had_frame = False
        self.counts.idle_ticks += 1
        return Tick(self._last_tick_s, None)

    def _make_frame_tick(self, frame: Frame, now_s: float, period_s: float) -> Tick | None:
        """Return the tick for `frame`.

        If `frame` is stale or an earlier tick covers its period, count it as dropped and return None.
        """
        if self._last_frame_index is not None:
            self.counts.dropped_frames += max(frame.index - self._last_frame_index - 1, 0)
        self._last_frame_index = frame.index
        age_s = now_s - frame.time_s
        self._capture_latency_s = min(max(age_s, 0), MAX_FRAME_AGE_S)
        min_interval_s = 0 if self._last_tick_had_frame else period_s / 2  # an idle tick's timestamp is an estimate
        if frame.time_s <= self._last_tick_s + min_interval_s or age_s > MAX_FRAME_AGE_S + period_s:
            self.counts.dropped_frames += 1
            return None
        self._last_tick_s = frame.time_s
        self._last_tick_had_frame = True
        self.counts.frames += 1
        return Tick(frame.time_s, frame)
