"""Accumulate the statistics of a session report from a message stream, in memory that does not grow with time."""

import bisect
import itertools
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from gazed.analysis.reports.timeline import IntervalSeries
from gazed.attention.driver.trip import TripAccumulator, TripSummary
from gazed.attention.event_intervals import EventInterval, EventIntervalBuilder
from gazed.attention.settings import AttentionSettings
from gazed.attention.stage import MAX_SAMPLE_PERIOD_S
from gazed.errors import GazedError
from gazed.messages import Hit, Sample, Source
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.protocol.commands import Area, Command, SetAreas
from gazed.protocol.events import Event
from gazed.rig import Rig

DEFAULT_GAZE_DISTANCE_MM = 1000.0  # assumed distance of the point of regard if the ray hits no surface
LONG_GLANCE_S = 2.0
MAX_TRANSITION_GAP_S = 0.5  # two glances with a longer gap between them are not a transition
MAX_GAZE_POINT_COUNT = 1 << 17  # 36 minutes at 60 Hz; longer sessions are decimated
MAX_LISTED_INTERVAL_COUNT = 100
LISTED_KINDS = ("fixation", "alert")  # the report shows the first intervals of these kinds individually
EYE_EVENT_KINDS = ("fixation", "saccade", "blink")
# These calls are too frequent for the timeline.
UNMARKED_METHOD_PREFIXES = ("resume.", "driver.speed", "driver.turn_signal", "areas.totals", "gravity.set")
FALLBACK_LABELS: dict[Source, str] = {
    "pupil": "no glints",
    "appearance": "no glints",
    "head": "head only",
    "none": "no gaze",
}


class PartialHit(msgspec.Struct):
    inside: bool
    point_mm: Vector


class PartialSample(msgspec.Struct):
    """The fields of `Sample` that the summary uses. Decoding only these is faster."""

    time_s: float
    source: Source
    calibrated: bool
    origin_mm: Vector | None
    filtered_direction: Vector | None
    hit: PartialHit | None


@dataclass
class IntervalStatistics:
    """The ISO 15007 glance metrics of the intervals that have one kind and one name."""

    name: str
    count: int = 0
    total_s: float = 0.0
    longest_s: float = 0.0
    long_count: int = 0  # intervals longer than LONG_GLANCE_S

    def add_duration(self, duration_s: float) -> None:
        self.count += 1
        self.total_s += duration_s
        self.longest_s = max(self.longest_s, duration_s)
        self.long_count += duration_s > LONG_GLANCE_S


class WeightedGazePoints:
    """Points of regard, weighted by time.

    At `MAX_GAZE_POINT_COUNT`, they are decimated by 2, preserving the total weight.
    """

    def __init__(self) -> None:
        self._coordinates_mm = array("f")
        self._weights_s = array("d")
        self._input_count = 0
        self._stride = 1

    @property
    def points_mm(self) -> FloatArray:
        return np.array(self._coordinates_mm).reshape(-1, 3)

    @property
    def weights_s(self) -> FloatArray:
        return np.array(self._weights_s)

    def add_point(self, point_mm: Sequence[float], weight_s: float) -> None:
        if self._input_count % self._stride:
            self._weights_s[-1] += weight_s
        else:
            if len(self._weights_s) == MAX_GAZE_POINT_COUNT:
                self._coordinates_mm = array("f", self.points_mm[::2].tobytes())
                self._weights_s = array("d", self.weights_s.reshape(-1, 2).sum(1).tobytes())
                self._stride *= 2
            self._coordinates_mm.extend(point_mm)
            self._weights_s.append(weight_s)
        self._input_count += 1


@dataclass
class SessionSummary:
    """The result of a `SessionAccumulator`. Times are relative to the accumulator's `time_origin_s`."""

    rig: Rig
    road_zones: Sequence[str]
    first_time_s: float = 0.0
    last_time_s: float = 0.0
    sample_count: int = 0
    source_counts: Counter[Source] = field(default_factory=Counter)
    tracked_s: float = 0.0  # time with gaze from the eyes, which excludes the source "head"
    calibrated_fraction: float | None = None  # of the samples with gaze from the eyes
    mean_eye_position_mm: Vector = (0.0, 0.0, 0.0)
    gaze_points: WeightedGazePoints = field(default_factory=WeightedGazePoints)  # of the filtered gaze
    areas: Sequence[Area] = ()  # the most recently declared ones
    trip: TripSummary | None = None  # None without driver monitoring
    transition_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by previous and next zone
    statistics_by_kind: dict[str, dict[str, IntervalStatistics]] = field(default_factory=lambda: defaultdict(dict))
    duration_ms_counts: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))  # by kind
    first_intervals: dict[str, list[EventInterval]] = field(default_factory=lambda: defaultdict(list))  # by kind
    # By kind and name. Besides the interval kinds there are "command" (by method) and "fallback" (by label).
    series_by_kind: dict[str, dict[str, IntervalSeries]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def present_s(self) -> float:
        return sum(statistics.total_s for statistics in self.get_statistics("presence"))

    @property
    def tracked_fraction(self) -> float | None:
        """The fraction of `present_s` with gaze from the eyes, or None if no subject was present."""
        return min(self.tracked_s / self.present_s, 1.0) if self.present_s else None

    def get_statistics(self, kind: str) -> list[IntervalStatistics]:
        """Return the statistics of each name of `kind`, in descending order of total duration."""
        return sorted(self.statistics_by_kind[kind].values(), key=lambda statistics: -statistics.total_s)

    def count_intervals(self, kind: str) -> int:
        return sum(statistics.count for statistics in self.statistics_by_kind[kind].values())

    def get_median_duration_s(self, kind: str) -> float | None:
        """Return the median duration of one of `EYE_EVENT_KINDS` to within 1 ms, or None if it did not occur."""
        duration_counts = self.duration_ms_counts[kind]
        if not duration_counts:
            return None
        durations_ms = sorted(duration_counts)
        cumulative_counts = list(itertools.accumulate(duration_counts[duration_ms] for duration_ms in durations_ms))
        middle_ranks = ((cumulative_counts[-1] - 1) // 2, cumulative_counts[-1] // 2)
        return sum(durations_ms[bisect.bisect_right(cumulative_counts, rank)] for rank in middle_ranks) / 2 / 1000


class SessionAccumulator:
    """Build a `SessionSummary` from samples, events and commands, which are added one at a time in stream order.

    `time_origin_s` is subtracted from all times; it defaults to the time of the first sample. Intervals are clipped to
    the time range of the samples, so events may also be added from before the first sample.
    """

    def __init__(
        self, rig: Rig, attention_settings: AttentionSettings, rate_hz: float, time_origin_s: float | None = None
    ) -> None:
        self._summary = SessionSummary(rig, attention_settings.driver.road)
        self._time_origin_s = time_origin_s
        self._max_sample_weight_s = max(MAX_SAMPLE_PERIOD_S, 1 / rate_hz)
        self._interval_builder = EventIntervalBuilder()
        self._trip_accumulator = TripAccumulator()
        self._pending_intervals: list[EventInterval] = []  # complete, but not yet known to end before the last sample
        self._previous_glance: EventInterval | None = None
        self._fallback_label: str | None = None
        self._fallback_start_s = 0.0
        self._tracked_count = 0
        self._calibrated_count = 0
        self._origin_sum_mm = [0.0, 0.0, 0.0]

    def add_sample(self, sample: Sample | PartialSample) -> None:
        summary = self._summary
        if self._time_origin_s is None:
            self._time_origin_s = sample.time_s
        time_s = sample.time_s - self._time_origin_s
        if not summary.sample_count:
            summary.first_time_s = summary.last_time_s = time_s
        weight_s = min(max(time_s - summary.last_time_s, 0.0), self._max_sample_weight_s)
        summary.last_time_s = max(summary.last_time_s, time_s)
        summary.sample_count += 1
        summary.source_counts[sample.source] += 1
        self._set_fallback_label(FALLBACK_LABELS.get(sample.source))

        if sample.origin_mm and sample.filtered_direction and sample.source != "head":
            point_mm = compute_point_of_regard_mm(sample.origin_mm, sample.filtered_direction, sample.hit)
            summary.gaze_points.add_point(point_mm, weight_s)
            summary.tracked_s += weight_s
            self._tracked_count += 1
            self._calibrated_count += sample.calibrated
            for axis, coordinate_mm in enumerate(sample.origin_mm):
                self._origin_sum_mm[axis] += coordinate_mm

        if pending_intervals := self._pending_intervals:
            self._pending_intervals = []
            for interval in pending_intervals:
                if interval.end_s <= sample.time_s:
                    self._accumulate_interval(interval)
                else:
                    self._pending_intervals.append(interval)

    def add_event(self, event: Event) -> None:
        if self._summary.sample_count:
            self._trip_accumulator.add_event(event)
        interval = self._interval_builder.add_event(event)
        if interval and (self._summary.sample_count or interval.end_s > event.time_s):
            self._pending_intervals.append(interval)

    def add_command(self, command: Command) -> None:
        if isinstance(command, SetAreas):
            self._summary.areas = command.areas
        self.add_command_marker(str(command.__struct_config__.tag))

    def add_command_marker(self, method: str) -> None:
        """Mark a call of the control method `method` on the timeline, at the time of the latest sample."""
        summary = self._summary
        if summary.sample_count and not method.startswith(UNMARKED_METHOD_PREFIXES):
            self._add_to_series("command", method, summary.last_time_s, summary.last_time_s)

    def build_summary(self) -> SessionSummary:
        """Truncate the open intervals at the last sample and return the summary. Call it only once."""
        summary = self._summary
        if self._time_origin_s is None or not summary.sample_count:
            raise GazedError("cannot summarize a session that contains no samples")
        open_intervals = self._interval_builder.get_open_intervals(self._time_origin_s + summary.last_time_s)
        for interval in self._pending_intervals + open_intervals:
            self._accumulate_interval(interval)
        self._set_fallback_label(None)
        summary.trip = self._trip_accumulator.build_summary()
        if self._tracked_count:
            x_mm, y_mm, z_mm = (coordinate_sum_mm / self._tracked_count for coordinate_sum_mm in self._origin_sum_mm)
            summary.mean_eye_position_mm = (x_mm, y_mm, z_mm)
            summary.calibrated_fraction = self._calibrated_count / self._tracked_count
        else:
            summary.mean_eye_position_mm = summary.rig.camera.aim_mm
        return summary

    def _accumulate_interval(self, unclipped_interval: EventInterval) -> None:
        summary = self._summary
        relative_interval = unclipped_interval._replace(
            start_s=unclipped_interval.start_s - (self._time_origin_s or 0.0)
        )
        interval = relative_interval.clip_to_range(summary.first_time_s, summary.last_time_s)
        if interval is None:
            return
        event_kind = interval.kind
        statistics = summary.statistics_by_kind[event_kind].setdefault(interval.name, IntervalStatistics(interval.name))
        statistics.add_duration(interval.duration_s)
        series_name = "" if event_kind == "select" else interval.name  # all selections are drawn in one lane
        self._add_to_series(event_kind, series_name, interval.start_s, interval.end_s)
        if event_kind in EYE_EVENT_KINDS:
            summary.duration_ms_counts[event_kind][round(1000 * interval.duration_s)] += 1
        if event_kind in LISTED_KINDS:
            bisect.insort(
                summary.first_intervals[event_kind], interval, key=lambda stored_interval: stored_interval.start_s
            )
            del summary.first_intervals[event_kind][MAX_LISTED_INTERVAL_COUNT:]
        if event_kind == "glance":
            previous_glance = self._previous_glance
            if (
                previous_glance
                and previous_glance.name != interval.name
                and interval.start_s - previous_glance.end_s < MAX_TRANSITION_GAP_S
            ):
                summary.transition_counts[previous_glance.name, interval.name] += 1
            self._previous_glance = interval

    def _set_fallback_label(self, label: str | None) -> None:
        """Run-length encode the fallback labels: end the current run if `label` differs from that run's label."""
        if label == self._fallback_label:
            return
        if self._fallback_label is not None:
            self._add_to_series("fallback", self._fallback_label, self._fallback_start_s, self._summary.last_time_s)
        self._fallback_label = label
        self._fallback_start_s = self._summary.last_time_s

    def _add_to_series(self, kind: str, name: str, start_s: float, end_s: float) -> None:
        series_by_name = self._summary.series_by_kind[kind]
        if name not in series_by_name:
            series_by_name[name] = IntervalSeries(self._summary.first_time_s)
        series_by_name[name].add_interval(start_s, end_s)


def compute_point_of_regard_mm(origin_mm: Vector, direction: Vector, hit: Hit | PartialHit | None) -> Sequence[float]:
    """Return the hit point, or else the point at `DEFAULT_GAZE_DISTANCE_MM` along the ray.

    A hit outside its surface is used only within that distance, which excludes rays at a grazing angle to the plane.
    """
    if hit and (hit.inside or math.dist(hit.point_mm, origin_mm) < DEFAULT_GAZE_DISTANCE_MM):
        return hit.point_mm
    return [
        origin_component_mm + DEFAULT_GAZE_DISTANCE_MM * direction_component
        for origin_component_mm, direction_component in zip(origin_mm, direction, strict=True)
    ]
