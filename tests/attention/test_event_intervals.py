import tracemalloc

import pytest

from gazed.attention.event_intervals import EventIntervalBuilder, EventIntervalStore
from gazed.protocol.events import AreaEvent, Blink, Glance, Presence
from tests.support.sample_builder import CABIN, ScriptedSubject


def make_blink_end(start_s):
    return Blink(time_s=start_s + 0.3, start_s=start_s, duration_s=0.25, phase="end")


def test_builder_returns_interval_only_for_end_and_select_events():
    builder = EventIntervalBuilder()
    intervals = [
        builder.add_event(AreaEvent(time_s=time_s, start_s=1.0, duration_s=time_s - 1, phase=phase, area="yes"))
        for time_s, phase in [(1.1, "enter"), (2.0, "select"), (3.0, "leave")]
    ]
    assert intervals[0] is None
    assert [interval[:5] for interval in intervals[1:]] == [
        (2, 0, "select", "yes", False),
        (1, 2, "area", "yes", False),
    ]
    assert builder.get_open_intervals(4.0) == []


def test_store_returns_intervals_sorted_and_clipped_on_every_iteration():
    glance = Glance(time_s=9.1, start_s=1.0, duration_s=8.0, phase="end", zone="road")
    arrival_event = Presence(time_s=2.6, start_s=2.5, duration_s=0.1, phase="arrive")
    with EventIntervalStore() as interval_store:
        for event in (make_blink_end(0.5), arrival_event, make_blink_end(3.0), glance):
            interval_store.add_event(event)
        for range_end_s in (5.0, 6.0):
            assert list(interval_store.iterate_intervals(2.0, range_end_s)) == [
                (2.0, range_end_s - 2.0, "glance", "road", True, glance),
                (2.5, range_end_s - 2.5, "presence", "", True, arrival_event),
                (3.0, 0.25, "blink", "", False, make_blink_end(3.0)),
            ]


def test_store_opens_intervals_from_first_state_when_start_events_are_missing():
    subject = ScriptedSubject(CABIN, profile="standard")
    subject.look_at("centre_screen", 4)
    with EventIntervalStore() as interval_store:
        interval_store.add_event(subject.attention.get_state())
        intervals = list(interval_store.iterate_intervals(1004.0, 1005.0))
    assert [(interval.kind, interval.name) for interval in intervals] == [
        ("alert", "long_distraction"),
        ("presence", ""),
        ("glance", "centre_screen"),
    ]
    assert {(interval.start_s, interval.duration_s, interval.truncated) for interval in intervals} == {(1004, 1, True)}


def test_store_holds_no_python_object_per_interval():
    interval_count = 5000
    tracemalloc.start()
    try:
        with EventIntervalStore() as interval_store:
            for index in range(interval_count):
                interval_store.add_event(make_blink_end(float(index)))
            total_duration_s = sum(
                interval.duration_s for interval in interval_store.iterate_intervals(0.0, interval_count)
            )
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total_duration_s == pytest.approx(0.25 * interval_count)
    assert peak_bytes < 200_000
