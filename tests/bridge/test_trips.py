"""The division of the event stream into trips."""

import msgspec

from gazed.bridge.mqtt.trips import TripTracker
from tests.support.fake_daemon import ATTENTIVE_DRIVER, make_attention_state

STOPPED_DRIVER = msgspec.structs.replace(ATTENTIVE_DRIVER, speed_kmh=0.0, active=False)


def feed_states(tracker, times_s, driver=ATTENTIVE_DRIVER, is_present=True, run_id="a"):
    for time_s in times_s:
        state = make_attention_state(time_s, driver, is_present)
        state.run = run_id
        tracker.add_event(state, time_s)
        tracker.check_timers(time_s)


def test_trip_includes_short_stop_and_excludes_final_stop(tmp_path):
    reports = []
    tracker = TripTracker(tmp_path / "trip.json", reports.append)
    feed_states(tracker, range(50), STOPPED_DRIVER)
    feed_states(tracker, range(50, 100))
    feed_states(tracker, range(100, 160), STOPPED_DRIVER)
    feed_states(tracker, range(160, 200))
    feed_states(tracker, range(200, 600), STOPPED_DRIVER)
    assert [(report.complete, report.summary.start_s, report.summary.duration_s) for report in reports] == [
        (True, 50, 150)
    ]
    assert list(tmp_path.iterdir()) == []


def test_trip_is_recovered_once_after_power_loss(tmp_path):
    reports = []
    feed_states(TripTracker(tmp_path / "trip.json", reports.append), range(70))
    for _ in range(2):
        TripTracker(tmp_path / "trip.json", reports.append)
    assert [(report.complete, report.summary.duration_s) for report in reports] == [(False, 60)]


def test_daemon_restart_ends_trip_and_empty_cab_starts_none(tmp_path):
    reports = []
    tracker = TripTracker(tmp_path / "trip.json", reports.append)
    feed_states(tracker, range(10))
    feed_states(tracker, range(10, 20), msgspec.structs.replace(ATTENTIVE_DRIVER, speed_kmh=None), False, "b")
    tracker.close()
    assert [(report.run, report.summary.duration_s) for report in reports] == [("a", 9)]
