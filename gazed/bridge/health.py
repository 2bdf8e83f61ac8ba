"""The health of the daemon and the board, which the Prometheus and MQTT bridges report."""

import contextlib
import shutil
import time
from collections import Counter, deque
from pathlib import Path
from typing import get_args

import msgspec

from gazed.messages import Source
from gazed.protocol.events import Alert, AlertRule, AttentionState, DriverState

THERMAL_DIRECTORY = Path("/sys/class/thermal")
SAMPLE_WINDOW_S = 10.0
EYE_SOURCES = ("glints", "pupil", "appearance")


class SampleSource(msgspec.Struct):
    """The fields of a sample that are decoded."""

    time_s: float
    source: Source


class LoopStatistics(msgspec.Struct):
    rate_hz: float
    frames: int
    dropped_frames: int
    idle_ticks: int
    tick_ms: float
    latency_ms: float


class DaemonStatus(msgspec.Struct):
    """The fields of the `status` topic that are decoded."""

    version: str
    run: str
    uptime_s: float
    problems: dict[str, str]
    loop: LoopStatistics


class HealthReport(msgspec.Struct, kw_only=True):
    """The health of the daemon and the board. The daemon's fields are null while it is unavailable."""

    up: bool
    daemon: DaemonStatus | None = None
    sample_rate_hz: float | None = None  # over SAMPLE_WINDOW_S
    tracked_fraction: float | None = None  # of the samples in SAMPLE_WINDOW_S, those with gaze from the eyes
    driver: DriverState | None = None
    sample_counts: dict[str, int]  # by source, since the bridge started
    alert_counts: dict[str, int]  # by rule, since the bridge started
    temperatures_c: dict[str, float]  # by thermal zone
    disk_free_bytes: int | None = None
    disk_size_bytes: int | None = None


HEALTH_TOPICS = {"gaze": SampleSource, "status": DaemonStatus, Alert.topic: Alert, AttentionState.topic: AttentionState}


class HealthMonitor:
    """Accumulates the messages of HEALTH_TOPICS. `disk_path` is on the file system whose usage is reported."""

    def __init__(self, disk_path: Path) -> None:
        shutil.disk_usage(disk_path)  # rejects an invalid path at startup
        self._disk_path = disk_path
        self._status: DaemonStatus | None = None
        self._driver: DriverState | None = None
        self._recent_samples: deque[tuple[float, SampleSource]] = deque()  # with the time of reception
        self._sample_counts: Counter[str] = Counter(dict.fromkeys(get_args(Source), 0))
        self._alert_counts: Counter[str] = Counter(dict.fromkeys(get_args(AlertRule), 0))

    def add_message(self, message: object) -> None:
        if isinstance(message, SampleSource):
            self._sample_counts[message.source] += 1
            now_s = time.monotonic()
            self._recent_samples.append((now_s, message))
            while now_s - self._recent_samples[0][0] > SAMPLE_WINDOW_S:
                self._recent_samples.popleft()
        elif isinstance(message, DaemonStatus):
            self._status = message
        elif isinstance(message, AttentionState):
            self._driver = message.driver
        elif isinstance(message, Alert) and message.phase == "start":
            self._alert_counts[message.rule] += 1

    def build_report(self, is_up: bool) -> HealthReport:
        report = HealthReport(
            up=is_up,
            sample_counts=dict(self._sample_counts),
            alert_counts=dict(self._alert_counts),
            temperatures_c=read_temperatures_c(),
        )
        with contextlib.suppress(OSError):  # the path was removed
            report.disk_size_bytes, _, report.disk_free_bytes = shutil.disk_usage(self._disk_path)
        if is_up:
            report.daemon = self._status
            report.driver = self._driver
            samples = [sample for _, sample in self._recent_samples]
            if samples and (span_s := samples[-1].time_s - samples[0].time_s) > 0:
                report.sample_rate_hz = (len(samples) - 1) / span_s
                report.tracked_fraction = sum(sample.source in EYE_SOURCES for sample in samples) / len(samples)
        return report


def read_temperatures_c() -> dict[str, float]:
    """Return the highest temperature of each type of thermal zone."""
    temperatures_c: dict[str, float] = {}
    for zone_directory in sorted(THERMAL_DIRECTORY.glob("thermal_zone*")):
        # The zone of a powered-down unit fails with EAGAIN, for which an unbuffered read returns None.
        with contextlib.suppress(OSError, ValueError), (zone_directory / "temp").open("rb", buffering=0) as file:
            temperature_c = int(file.read() or b"") / 1000
            name = (zone_directory / "type").read_text().strip()
            temperatures_c[name] = max(temperature_c, temperatures_c.get(name, temperature_c))
    return temperatures_c
