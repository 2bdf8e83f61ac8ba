"""Assembles the daemon's status, which is both the `status` topic and the result of the `status` method."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gazed import __version__
from gazed.daemon.devices import DeviceManager
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.frame_scheduler import TickCounts
from gazed.daemon.handlers.preview import PreviewHandler
from gazed.daemon.handlers.profiles import ProfileHandler
from gazed.daemon.recorder import Recorder
from gazed.pipeline.pipeline import Pipeline

STATUS_INTERVAL_S = 1.0
TIMING_TIME_CONSTANT_S = 1.0


@dataclass(slots=True)
class LoopTimings:
    """Exponential moving averages over the ticks that have a frame."""

    tick_duration_s: float = 0.0
    latency_s: float = 0.0  # from exposure to publication of the sample
    measurement_count: int = 0

    def add_measurement(self, tick_duration_s: float, latency_s: float, rate_hz: float) -> None:
        self.measurement_count += 1
        # A cumulative mean at first, so that the initial zeros do not bias the averages.
        weight = 1 / min(self.measurement_count, max(TIMING_TIME_CONSTANT_S * rate_hz, 1))
        self.tick_duration_s += weight * (tick_duration_s - self.tick_duration_s)
        self.latency_s += weight * (latency_s - self.latency_s)


@dataclass(kw_only=True)
class StatusReporter:
    run_id: str
    source_name: str
    pipeline: Pipeline
    devices: DeviceManager
    faults: FaultRegistry
    tick_counts: TickCounts
    timings: LoopTimings
    recorder: Recorder
    profiles: ProfileHandler
    previews: PreviewHandler
    _start_s: float = field(init=False)
    _next_report_s: float = field(init=False, default=0.0)
    _reported_fault_change_count: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self._start_s = time.monotonic()

    def poll_status(self) -> dict[str, Any] | None:
        """Return the status if it is due for publication: every STATUS_INTERVAL_S, and when a fault has changed."""
        now_s = time.monotonic()
        if now_s < self._next_report_s and self.faults.change_count == self._reported_fault_change_count:
            return None
        self._next_report_s = now_s + STATUS_INTERVAL_S
        self._reported_fault_change_count = self.faults.change_count
        return self.get_status()

    def get_status(self) -> dict[str, Any]:
        now_s = time.monotonic()
        return {
            "time_s": now_s,
            "version": __version__,
            "run": self.run_id,
            "pid": os.getpid(),
            "uptime_s": round(now_s - self._start_s, 3),
            "problems": self.faults.messages,
            "source": self.source_name,
            "loop": {
                "rate_hz": self.devices.source.rate_hz,
                "frames": self.tick_counts.frames,
                "dropped_frames": self.tick_counts.dropped_frames,
                "idle_ticks": self.tick_counts.idle_ticks,
                "tick_ms": round(1000 * self.timings.tick_duration_s, 3),
                "latency_ms": round(1000 * self.timings.latency_s, 3),
            },
            "leds": self.devices.illumination.get_status(),
            **msgspec.structs.asdict(self.pipeline.get_status()),
            "zones": self.pipeline.attention.zones.get_status(),
            "driver": self.pipeline.attention.get_driver_status(),
            "profile": self.profiles.active_name,
            "watched": self.previews.has_recent_request(),
            "frames_allowed": self.recorder.allows_frames,
            "recording": self.recorder.get_status(),
        }
