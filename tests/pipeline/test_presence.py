import pytest

from gazed.pipeline.presence import PROFILE_ARRIVAL_TIMEOUT_S, PresenceChange, PresenceMonitor


@pytest.fixture
def monitor():
    """A monitor whose subject has track ID 1 and was last detected at 100 s."""
    monitor = PresenceMonitor(dropout_s=1.5, forget_after_s=5.0)
    assert monitor.update_presence(100.0, 1) is None
    return monitor


@pytest.mark.parametrize(
    ("absence_s", "track_id", "expected_change"),
    [
        (1.0, 1, None),
        (4.0, None, None),
        (1.0, 2, PresenceChange.DEPARTED),
        (3.0, 2, PresenceChange.RETURNED),
        (6.0, 2, PresenceChange.DEPARTED),
        (6.0, None, PresenceChange.DEPARTED),
    ],
)
def test_monitor_classifies_change_by_absence_and_track_id(monitor, absence_s, track_id, expected_change):
    assert monitor.update_presence(100.0 + absence_s, track_id) is expected_change
    assert monitor.state.present == (track_id is not None)


def test_monitor_keeps_subject_present_in_idle_ticks_until_dropout(monitor):
    monitor.update_presence(101.0, None, is_idle=True)
    assert monitor.state.present
    monitor.update_presence(102.0, None, is_idle=True)
    assert not monitor.state.present


def test_monitor_reports_arrival_timeout_if_nobody_arrives(monitor):
    monitor.update_presence(104.0, None)
    monitor.start_arrival_timeout()
    assert monitor.update_presence(104.0 + PROFILE_ARRIVAL_TIMEOUT_S - 0.1, None) is None
    assert monitor.update_presence(104.0 + PROFILE_ARRIVAL_TIMEOUT_S + 0.1, None) is PresenceChange.ARRIVAL_TIMED_OUT
