"""The closure estimator, on scripted network outputs."""

import pytest

from gazed.eyes.closure_estimator import MAX_BLINK_S, MAX_HOLD_S, ClosureEstimator, EyelidHistory
from gazed.eyes.region_network import RegionEstimate
from gazed.numeric.serialization import decode_state, encode_state

RATE_HZ = 60


def make_estimate(closure, closed_probability, hidden_probability=0.0):
    return RegionEstimate(0, 0, 3, 0, 0, 0.3, 9 * (1 - closure), 1, closure, closed_probability, hidden_probability, 4)


OPEN = make_estimate(0.03, 0.002)
HALF_CLOSED = make_estimate(0.45, 0.1)
CLOSED = make_estimate(0.97, 0.98)
HIDDEN = make_estimate(0.3, 0.27, 0.95)


class EstimatorHarness:
    def __init__(self):
        self.estimator = ClosureEstimator()
        self.time_s = 0.0
        self.head_pitch_deg = 0.0
        self.run_frames(2.0, OPEN)

    def run_frames(self, duration_s, left, right=None):
        """Feed the estimates `left` and `right` for `duration_s`, and return both eye states of each frame."""
        eye_states = []
        for _ in range(round(duration_s * RATE_HZ)):
            self.time_s += 1 / RATE_HZ
            estimates = left, right or left
            eye_states.append(tuple(self.estimator.estimate_states(self.time_s, estimates, self.head_pitch_deg)))
        return eye_states


@pytest.fixture
def harness():
    return EstimatorHarness()


def test_single_closed_frame_starts_no_closure(harness):
    states = harness.run_frames(1 / RATE_HZ, CLOSED) + harness.run_frames(0.2, OPEN)
    assert states[0] == ("unknown", "unknown")
    assert set(states[1:]) == {("open", "open")}


def test_closure_starts_in_second_frame_and_ends_when_eyes_open(harness):
    assert set(harness.run_frames(4.0, CLOSED)[1:]) == {("closed", "closed")}
    assert set(harness.run_frames(0.5, OPEN)[1:]) == {("open", "open")}


def test_long_closure_survives_hidden_frames_until_timeout(harness):
    harness.run_frames(2.0, CLOSED)
    assert set(harness.run_frames(0.9 * MAX_HOLD_S, HIDDEN)) == {("closed", "closed")}
    assert harness.run_frames(0.3 * MAX_HOLD_S, HIDDEN)[-1] == ("unknown", "unknown")


def test_long_closure_survives_single_open_frame(harness):
    harness.run_frames(2.0, CLOSED)
    assert set(harness.run_frames(1 / RATE_HZ, OPEN) + harness.run_frames(0.2, CLOSED)) == {("closed", "closed")}


def test_blink_before_occlusion_is_not_prolonged(harness):
    states = harness.run_frames(0.15, CLOSED) + harness.run_frames(2.0, HIDDEN)
    assert states.count(("closed", "closed")) / RATE_HZ < 0.35


def test_hidden_eyes_are_unknown(harness):
    assert set(harness.run_frames(2.0, HIDDEN)) == {("unknown", "unknown")}


def test_incomplete_blink_is_closure(harness):
    assert harness.run_frames(0.1, HALF_CLOSED)[-1] == ("closed", "closed")
    assert harness.run_frames(0.1, OPEN)[-1] == ("open", "open")


def test_lowered_eyelids_are_closed_no_longer_than_blink(harness):
    states = harness.run_frames(3.0, HALF_CLOSED)
    assert states.count(("closed", "closed")) / RATE_HZ < MAX_BLINK_S + 0.05
    assert "closed" not in states[-1]


@pytest.mark.parametrize(("head_delay_s", "expected"), [(0.0, "unknown"), (0.6, "closed")])
def test_ambiguous_eyelids_are_closed_only_if_they_drop_before_head(harness, head_delay_s, expected):
    ambiguous_estimate = make_estimate(0.75, 0.8)
    harness.run_frames(head_delay_s, ambiguous_estimate)
    harness.head_pitch_deg = 15.0
    assert harness.run_frames(1.2, ambiguous_estimate)[-1] == (expected, expected)


def test_wink_leaves_other_eye_open(harness):
    assert harness.run_frames(1.0, CLOSED, OPEN)[-1] == ("closed", "open")


def test_restored_snapshot_gives_identical_states(harness):
    harness.run_frames(0.7, CLOSED)
    restored_harness = EstimatorHarness()
    restored_harness.time_s = harness.time_s
    restored_harness.estimator.restore_state(
        decode_state(encode_state(harness.estimator.snapshot_state()), EyelidHistory)
    )
    assert restored_harness.run_frames(1.0, HIDDEN) == harness.run_frames(1.0, HIDDEN)


def test_reset_ends_closure(harness):
    harness.run_frames(1.0, CLOSED)
    harness.estimator.reset()
    assert harness.run_frames(1 / RATE_HZ, HIDDEN) == [("unknown", "unknown")]
