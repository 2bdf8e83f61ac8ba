import math

import pytest

from gazed.head.tracker import HeadSettings, HeadTracker, HeadTrackerState
from gazed.numeric.serialization import decode_state, encode_state
from gazed.simulator.story import Story
from tests.support.scenes import make_rotated_posture, make_simulator, make_small_rig

RIG = make_small_rig()
FRAME_PERIOD_S = 0.1
TRACKED_FRAME_COUNT = 5  # the subject is tracked in the last of this many frames

pytestmark = pytest.mark.parametrize("detector_name", ["mesh", "moments"])


@pytest.fixture(scope="module")
def frames():
    """Frames with an empty scene, a head rotation, a position step, a short absence, an absence with an idle search,
    and a second track.
    """
    story = Story(make_rotated_posture(0, -10))
    story.leave(0)
    story.arrive(0.15)
    story.turn(0.2, (20, -10, 5), 0.4)
    story.move(0.75, (50, 40, 620), 0)
    story.leave(0.95)
    story.arrive(1.15)
    story.leave(1.45)
    story.arrive(3.55)
    simulator = make_simulator(RIG, story)
    return [simulator.render(index * FRAME_PERIOD_S, index) for index in range(39)]


@pytest.fixture
def settings(detector_name):
    return HeadSettings(tracker=detector_name, dropout_s=0.5)


@pytest.fixture
def tracker(settings):
    return HeadTracker(RIG, settings)


def encode_results(tracker, frames):
    """Return the head, face and subsequent state of `tracker` for each of `frames`, losslessly encoded.

    The encoding allows exact comparison.
    """
    encoded_results = []
    for frame in frames:
        tracked_head = tracker.track_head(frame)
        tracker.refresh_landmarks(frame)
        encoded_results.append(encode_state((tracked_head, tracker.snapshot_state())))
    return encoded_results


def test_restored_snapshot_gives_identical_results_from_every_frame(settings, tracker, frames):
    snapshots, expected = [], []
    for frame in frames:
        snapshots.append(tracker.snapshot_state())
        expected += encode_results(tracker, [frame])
    assert any(snapshot.track and snapshot.track.recovery_search for snapshot in snapshots)
    assert any(snapshot.search.idle_search_count for snapshot in snapshots)
    assert snapshots[-1].track_count == 2

    restored_tracker = HeadTracker(RIG, settings)
    for index, snapshot in reversed(list(enumerate(snapshots))):
        restored_tracker.restore_state(decode_state(encode_state(snapshot), HeadTrackerState))
        assert encode_results(restored_tracker, frames[index : index + 3]) == expected[index : index + 3]


def test_restore_state_does_not_share_mutable_state_with_snapshot(tracker, frames):
    encode_results(tracker, frames[:TRACKED_FRAME_COUNT])
    snapshot = tracker.snapshot_state()
    expected = encode_state(snapshot)
    tracker.restore_state(snapshot)
    encode_results(tracker, frames[TRACKED_FRAME_COUNT:10])
    assert encode_state(snapshot) == expected


def test_reset_gives_results_of_new_tracker(tracker, frames):
    expected = encode_results(tracker, frames[:TRACKED_FRAME_COUNT])
    tracker.reset()
    assert tracker.face is None
    assert encode_results(tracker, frames[:TRACKED_FRAME_COUNT]) == expected


def test_warm_up_does_not_change_state(tracker, frames):
    encode_results(tracker, frames[:TRACKED_FRAME_COUNT])
    expected = encode_state(tracker.snapshot_state())
    tracker.warm_up()
    assert encode_state(tracker.snapshot_state()) == expected


def test_resume_track_continues_track_id_from_resume_point(settings, tracker, frames):
    encode_results(tracker, frames[:TRACKED_FRAME_COUNT])
    _, packed_face, last_visible_s = tracker.get_resume_point()
    resumed_tracker = HeadTracker(RIG, settings)
    resumed_tracker.resume_track(7, packed_face, last_visible_s)
    resumed_tracker.restore_state(decode_state(encode_state(resumed_tracker.snapshot_state()), HeadTrackerState))
    assert resumed_tracker.get_resume_point() == (7, packed_face, last_visible_s)
    head = resumed_tracker.step(frames[TRACKED_FRAME_COUNT])
    assert head.visit == 7
    assert math.dist(head.position_mm, tracker.step(frames[TRACKED_FRAME_COUNT]).position_mm) < 30


def test_resume_track_raises_and_keeps_state_for_truncated_face(tracker, frames):
    encode_results(tracker, frames[:TRACKED_FRAME_COUNT])
    expected = encode_state(tracker.snapshot_state())
    track_count, (pose, eyes, landmarks), last_visible_s = tracker.get_resume_point()
    with pytest.raises(ValueError, match="reshape"):
        tracker.resume_track(track_count, (pose[:-8], eyes, landmarks), last_visible_s)
    assert encode_state(tracker.snapshot_state()) == expected
