"""Selection of the driver by seat, and the mouth and hand measurements."""

import shutil

import numpy as np
import pytest

from gazed.head.face import EYE_CENTRES_MM, Face
from gazed.head.hand_detector import classify_hand
from gazed.head.models import DETECTION_MODEL, LANDMARK_MODEL, get_default_model_directory
from gazed.head.seat import (
    SeatEstimate,
    SeatPosition,
    compute_seat_position,
    is_in_driver_region,
    matches_seat_estimate,
)
from gazed.head.tracker import HeadSettings, HeadTracker, HeadTrackerState
from gazed.numeric.serialization import decode_state, encode_state
from gazed.rig import Camera
from gazed.simulator.story import Posture, Story
from tests.support.scenes import SEATED_POSTURE, make_simulator, make_small_rig

RATE_HZ = 10
# For left-hand drive, with the origin on the steering column: the camera's position and aim.
MOUNTS_MM = {
    "column": ((0, 0, 0), (0, 220, 600)),
    "pillar": ((-350, 200, 100), (0, 220, 600)),
    "mirror": ((370, 400, 100), (370, 220, 600)),
}


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1)])
@pytest.mark.parametrize("mount", MOUNTS_MM)
def test_driver_region_excludes_front_and_rear_passengers(mount, side, sign):
    def mirror(point_mm):
        return sign * point_mm[0], *point_mm[1:]

    camera = Camera((640, 400), (400, 400), (320, 200), *map(mirror, MOUNTS_MM[mount]))
    head_positions_mm = [(0, 220, 600), (740, 220, 600), (0, 250, 1400), (370, 250, 1400)]
    seat_positions = [
        compute_seat_position(camera, side, mirror(head_position_mm)) for head_position_mm in head_positions_mm
    ]
    assert [is_in_driver_region(seat_position) for seat_position in seat_positions] == [True, False, False, False]


def test_seat_estimate_rejects_leaning_passenger_until_it_expires():
    estimate = SeatEstimate(SeatPosition(-350, 650), time_s=0)
    assert matches_seat_estimate(SeatPosition(-420, 550), estimate, 5)
    assert not matches_seat_estimate(SeatPosition(100, 600), estimate, 5)
    assert matches_seat_estimate(SeatPosition(100, 600), estimate, 100)


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1)])
def test_nearer_passenger_is_not_tracked_while_driver_is_hidden(side, sign):
    driver = Story(Posture((-230 * sign, 30, 650)))
    driver.leave(0.45)
    driver.arrive(2.45)
    simulator = make_simulator(make_small_rig(focal_px=450.0), driver, Posture((190 * sign, 30, 520)))
    tracker = HeadTracker(simulator.rig, HeadSettings(gesture_rate_hz=0))
    tracker.driver_side = side
    heads = [tracker.step(simulator.render(index / RATE_HZ)) for index in range(40)]
    assert heads[4] and heads[-1] and not any(heads[6:24])
    assert all(sign * head.position_mm[0] < -100 for head in heads if head)


def track_gestures(tracker, frames):
    tracker.driver_side = "left"
    gestures = []
    for frame in frames:
        gestures.append(tracker.poll_gesture(frame.time_s))
        tracker.step(frame)
    return gestures


def test_gestures_are_delayed_by_one_interval_and_identical_after_restore():
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    frames = [simulator.render(index / RATE_HZ) for index in range(9)]
    tracker, restored_tracker = HeadTracker(simulator.rig), HeadTracker(simulator.rig)
    gestures = track_gestures(tracker, frames[:3])
    assert gestures[:2] == [(None, None)] * 2
    assert gestures[2].hand == "none" and gestures[2].mouth_opening_mm < 6
    restored_tracker.restore_state(decode_state(encode_state(tracker.snapshot_state()), HeadTrackerState))
    assert track_gestures(restored_tracker, frames[3:]) == track_gestures(tracker, frames[3:])


def test_missing_hand_model_is_logged_and_mouth_is_still_measured(tmp_path, caplog):
    for model_file in (DETECTION_MODEL, LANDMARK_MODEL):
        shutil.copy(get_default_model_directory() / model_file.name, tmp_path)
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    tracker = HeadTracker(simulator.rig, HeadSettings(models=str(tmp_path)))
    gesture = track_gestures(tracker, [simulator.render(index / RATE_HZ) for index in range(3)])[-1]
    assert gesture.hand is None and gesture.mouth_opening_mm is not None
    assert "gazed models fetch" in caplog.text


@pytest.mark.parametrize(
    ("centre_mm", "scale", "expected_position"),
    [(90 + 60j, 1, "ear"), (80j, 1, "mouth"), (165j, 1, "face"), (260j, 1, "none"), (90 + 60j, 2.5, "none")],
)
def test_hand_is_classified_by_position_and_size(centre_mm, scale, expected_position):
    face = Face(np.array([[-2.0, 0, 0, 300], [0, -2, 0, 200], [0, 0, 2, 0]]), EYE_CENTRES_MM, np.eye(3))
    outline_points_mm = np.array([-35 - 70j, 35 - 70j, 35 + 70j, -35 + 70j])
    assert classify_hand(300 + 200j + 2 * (centre_mm + scale * outline_points_mm), face) == expected_position
