"""Pair the start and end events of a stream into intervals, for exports and reports."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gazed.errors import GazedError
from gazed.protocol.events import TOPICS, Alert, AreaEvent, AttentionState, Event, Fixation, Glance, IntervalEvent

START_PHASES = ("start", "arrive", "enter")


class EventInterval(NamedTuple):
    start_s: float
    duration_s: float
    kind: str  # an event topic, "pursuit" or "select"
    name: str  # of the zone, area or alert rule; empty for the other kinds
    truncated: bool  # the event extends beyond the available time range
    event: IntervalEvent | None  # the latest message about the interval, if there was one

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s

    def clip_to_range(self, first_time_s: float, last_time_s: float) -> "EventInterval | None":
        """Return the part of the interval between `first_time_s` and `last_time_s`, or None if they do not overlap."""
        if first_time_s <= self.start_s and self.end_s <= last_time_s:
            return self
        start_s = max(self.start_s, first_time_s)
        end_s = min(self.end_s, last_time_s)
        return self._replace(start_s=start_s, duration_s=end_s - start_s, truncated=True) if start_s < end_s else None


class EventIntervalBuilder:
    """Convert events to intervals incrementally. Only the open intervals are held in memory."""

    def __init__(self) -> None:
        self._open_intervals: dict[tuple[str, str], EventInterval] = {}  # by kind and name
        self._has_initial_state = False

    def add_event(self, event: Event) -> EventInterval | None:
        """Return the interval that `event` completes, if any. A selection is an interval of zero duration."""
        if isinstance(event, AttentionState) and not self._has_initial_state:
            self._open_initial_intervals(event)
        if not isinstance(event, IntervalEvent):
            return None
        name = _get_interval_name(event)
        interval = EventInterval(event.start_s, event.duration_s, event.topic, name, False, event)
        phase = getattr(event, "phase", "end")  # a saccade is reported once, when it has ended
        if phase in START_PHASES:
            self._open_intervals[event.topic, name] = interval
            return None
        if phase == "select":
            return interval._replace(start_s=event.time_s, duration_s=0.0, kind="select")
        self._open_intervals.pop((event.topic, name), None)
        return interval._replace(kind="pursuit") if isinstance(event, Fixation) and event.pursuit else interval

    def get_open_intervals(self, last_time_s: float) -> list[EventInterval]:
        """Return the intervals that have no end event yet, truncated at `last_time_s`."""
        return [
            interval._replace(duration_s=last_time_s - interval.start_s, truncated=True)
            for interval in self._open_intervals.values()
        ]

    def _open_initial_intervals(self, state: AttentionState) -> None:
        """Open the intervals that started before the stream. Only `state`, the first state message, reports them."""
        self._has_initial_state = True
        interval_keys = [("alert", str(rule)) for rule in state.driver.alerts] if state.driver else []
        if state.present:
            interval_keys.append(("presence", ""))
        if state.zone:
            interval_keys.append(("glance", state.zone))
        if state.area:
            interval_keys.append(("area", state.area.name))
        for event_kind, name in interval_keys:
            self._open_intervals.setdefault((event_kind, name), EventInterval(0.0, 0.0, event_kind, name, True, None))


class EventIntervalStore:
    """Collect the intervals of a stream of any length and return them sorted by start time, in constant memory.

    A presence interval may complete hours after it starts, so the sort needs the whole stream. The intervals are held
    in a temporary SQLite database, which spills to an unlinked file when it outgrows its page cache.
    """

    def __init__(self) -> None:
        self._builder = EventIntervalBuilder()
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE intervals (start_s REAL, is_open INTEGER, topic TEXT, content BLOB)")

    def __enter__(self) -> "EventIntervalStore":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._database.close()

    def add_event(self, event: Event) -> None:
        if interval := self._builder.add_event(event):
            self._insert_interval(interval, is_open=False)

    def iterate_intervals(self, first_time_s: float, last_time_s: float) -> Iterator[EventInterval]:
        """Yield the complete and the open intervals, clipped to `first_time_s` and `last_time_s`, in order of start
        time.
        """
        self._execute_statement("DELETE FROM intervals WHERE is_open")
        for interval in self._builder.get_open_intervals(last_time_s):
            self._insert_interval(interval, is_open=True)
        rows = self._execute_statement(
            "SELECT topic, content FROM intervals ORDER BY max(start_s, ?), rowid", first_time_s
        )
        for topic, encoded_interval in rows:
            *interval_fields, event_fields = msgspec.msgpack.decode(encoded_interval)
            event = msgspec.convert(event_fields, TOPICS[topic]) if topic else None
            if clipped_interval := EventInterval._make((*interval_fields, event)).clip_to_range(
                first_time_s, last_time_s
            ):
                yield clipped_interval

    def _insert_interval(self, interval: EventInterval, is_open: bool) -> None:
        topic = interval.event.topic if interval.event else None
        encoded_interval = msgspec.msgpack.encode(interval)
        self._execute_statement(
            "INSERT INTO intervals VALUES (?, ?, ?, ?)", interval.start_s, is_open, topic, encoded_interval
        )

    def _execute_statement(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            raise GazedError(
                f"cannot write the temporary event database: {error}; set TMPDIR to a directory with free space"
            ) from error


def _get_interval_name(event: IntervalEvent) -> str:
    match event:
        case Glance(zone=name) | AreaEvent(area=name) | Alert(rule=name):
            return name
    return ""
