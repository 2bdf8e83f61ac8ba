"""Summarize a trip from the event stream, in bounded memory. Clients import this module, so it avoids NumPy."""

from collections import Counter

import msgspec

from gazed.protocol.events import (
    Alert,
    AlertRule,
    AlertSeverity,
    AttentionState,
    DegradedCause,
    DriverState,
    Event,
    Yawn,
)

MAX_STATE_GAP_S = 1.0  # the rest of a longer gap between state messages counts as not monitored
MAX_LISTED_ALERT_COUNT = 1000
MAX_TIMELINE_POINT_COUNT = 512  # at this count, adjacent points are merged
INITIAL_TIMELINE_INTERVAL_S = 10.0


class TripAlert(msgspec.Struct, kw_only=True):
    rule: AlertRule
    start_s: float  # from the start of the trip
    duration_s: float
    severity: AlertSeverity  # the highest reached; the initial one if the alert has not ended
    cause: DegradedCause | None
    speed_kmh: float | None  # at the start


class TripPoint(msgspec.Struct):
    """The maxima within one interval of the timeline; null if there was no value."""

    start_s: float
    drowsiness: int | None = None
    perclos: float | None = None


class TripSummary(msgspec.Struct, kw_only=True):
    start_s: float  # on the clock of the events
    duration_s: float
    driving_s: float  # time in which the rules were active: at or above `min_speed_kmh`, or without a speed
    monitored_fraction: float | None  # of `driving_s`, with the face, eyes and gaze tracked
    eyes_off_road_fraction: float | None  # of the driving time with a known gaze state
    mean_perclos: float | None
    max_perclos: float | None
    max_drowsiness: int | None
    yawn_count: int
    alert_counts: dict[AlertRule, int]
    alerts: list[TripAlert]  # the first MAX_LISTED_ALERT_COUNT
    timeline: list[TripPoint]


class TripAccumulator:
    def __init__(self) -> None:
        self._start_s: float | None = None
        self._time_s = 0.0  # of the last state, from `_start_s`
        self._driving_s = 0.0
        self._monitored_s = 0.0
        self._gaze_state_s = {"road": 0.0, "away": 0.0, "unknown": 0.0}
        self._perclos_integral_s = 0.0
        self._perclos_valid_s = 0.0
        self._yawn_count = 0
        self._alert_counts: Counter[AlertRule] = Counter()
        self._alerts: list[TripAlert] = []
        self._open_alerts: dict[AlertRule, TripAlert] = {}
        self._timeline: list[TripPoint] = []
        self._timeline_interval_s = INITIAL_TIMELINE_INTERVAL_S

    def add_event(self, event: Event) -> None:
        """Add the next message of the stream. Only the topics `attention`, `alert` and `yawn` have an effect."""
        if isinstance(event, AttentionState) and event.driver:
            self._add_state(event.driver, self._convert_to_trip_time_s(event.time_s))
        elif isinstance(event, Alert):
            self._add_alert(event)
        elif isinstance(event, Yawn) and event.phase == "start":
            self._yawn_count += 1

    def build_summary(self) -> TripSummary | None:
        """Return the summary of the events added so far, or None if there was no driver state."""
        if self._start_s is None or not self._timeline:
            return None
        for alert in self._open_alerts.values():
            alert.duration_s = round(max(self._time_s - alert.start_s, 0.0), 3)
        away_duration_s = self._gaze_state_s["away"]
        maxima = _merge_points(self._timeline)
        return TripSummary(
            start_s=self._start_s,
            duration_s=round(self._time_s, 3),
            driving_s=round(self._driving_s, 3),
            monitored_fraction=_compute_fraction(self._monitored_s, self._driving_s),
            eyes_off_road_fraction=_compute_fraction(away_duration_s, away_duration_s + self._gaze_state_s["road"]),
            mean_perclos=_compute_fraction(self._perclos_integral_s, self._perclos_valid_s),
            max_perclos=maxima.perclos,
            max_drowsiness=maxima.drowsiness,
            yawn_count=self._yawn_count,
            alert_counts=dict(self._alert_counts),
            alerts=[msgspec.structs.replace(alert) for alert in self._alerts],
            timeline=list(self._timeline),
        )

    def _convert_to_trip_time_s(self, time_s: float) -> float:
        if self._start_s is None:
            self._start_s = time_s
        return time_s - self._start_s

    def _add_state(self, state: DriverState, time_s: float) -> None:
        elapsed_s = max(time_s - self._time_s, 0.0)
        weight_s = min(elapsed_s, MAX_STATE_GAP_S)
        self._time_s += elapsed_s
        if state.active:
            self._driving_s += elapsed_s
            self._monitored_s += 0.0 if state.lost else weight_s
            self._gaze_state_s[state.look] += weight_s
        if state.perclos is not None:
            self._perclos_integral_s += state.perclos * weight_s
            self._perclos_valid_s += weight_s
        timeline = self._timeline
        point = TripPoint(round(self._time_s, 3), state.drowsiness, state.perclos and round(state.perclos, 4))
        if timeline and self._time_s < timeline[-1].start_s + self._timeline_interval_s:
            timeline[-1] = _merge_points([timeline[-1], point])
            return
        if len(timeline) == MAX_TIMELINE_POINT_COUNT:
            timeline[:] = [_merge_points(timeline[index : index + 2]) for index in range(0, len(timeline), 2)]
            self._timeline_interval_s *= 2
        timeline.append(point)

    def _add_alert(self, event: Alert) -> None:
        if event.phase == "end":
            if alert := self._open_alerts.pop(event.rule, None):
                alert.duration_s = round(event.duration_s, 3)
                alert.severity = event.severity
            return
        self._alert_counts[event.rule] += 1
        if len(self._alerts) < MAX_LISTED_ALERT_COUNT:
            self._open_alerts[event.rule] = alert = TripAlert(
                rule=event.rule,
                start_s=round(self._convert_to_trip_time_s(event.start_s), 3),
                duration_s=0.0,
                severity=event.severity,
                cause=event.cause,
                speed_kmh=event.speed_kmh,
            )
            self._alerts.append(alert)


def _merge_points(points: list[TripPoint]) -> TripPoint:
    return TripPoint(
        points[0].start_s,
        max((point.drowsiness for point in points if point.drowsiness is not None), default=None),
        max((point.perclos for point in points if point.perclos is not None), default=None),
    )


def _compute_fraction(numerator: float, denominator: float) -> float | None:
    return round(numerator / denominator, 4) if denominator else None
