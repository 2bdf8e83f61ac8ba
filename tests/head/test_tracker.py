import math

import cv2
import numpy as np
import pytest

from gazed.camera.frame import Frame
from gazed.head.mediapipe_detector import LEFT_EYE_CORNER_INDICES, MediaPipeFaceDetector
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.rig import HeadBox
from gazed.simulator.story import Posture, Story
from tests.support.head_tracking import (
    FRAME_RATE_HZ,
    CountingPixels,
    compute_eye_error_mm,
    get_angles_deg,
    track_heads,
)
from tests.support.scenes import SEATED_POSTURE, make_rotated_posture, make_simulator, make_small_rig

FRAME_PERIOD_S = 1 / FRAME_RATE_HZ
BARREL_DISTORTION = {"distortion": (-0.3, 0.1, 0, 0)}
WIDE_ANGLE_RIG = make_small_rig(focal_px=500.0)


class CountingFaceDetector(MediaPipeFaceDetector):
    search_count = measurement_count = 0

    def search(self, *arguments):
        self.search_count += 1
        return super().search(*arguments)

    def measure(self, pixels, initial_face, doubted):
        self.measurement_count += 1
        return super().measure(pixels, initial_face, doubted)


class FailingMeasurementDetector(CountingFaceDetector):
    def measure(self, pixels, initial_face, doubted):
        self.measurement_count += 1
        return None


@pytest.mark.parametrize(
    "camera_options",
    [
        {},
        {"roll_deg": 90},
        {"roll_deg": 180},
        {"mirrored": True},
        {"roll_deg": -45, "mirrored": True},
        BARREL_DISTORTION,
    ],
    ids=str,
)
def test_head_pose_is_invariant_to_camera_roll_mirroring_and_distortion(camera_options):
    posture = make_rotated_posture(20, -10, 10, (80, 50, 600))
    simulator = make_simulator(make_small_rig(**camera_options), posture)
    (head,) = track_heads(simulator, FRAME_PERIOD_S)
    assert get_angles_deg(head) == pytest.approx(get_angles_deg(posture), abs=5)
    assert math.dist(head.position_mm, posture.position_mm) < 50
    assert max(compute_eye_error_mm(simulator, posture, head, eye_name) for eye_name in ("left", "right")) < 3
    assert head.left.px_per_mm == pytest.approx(800 / 620, rel=0.15)


@pytest.mark.parametrize("angles_deg", [(60, 0, 0), (-60, -10, 0), (0, 30, 0), (0, -30, 0), (0, 0, 90), (0, 0, -90)])
@pytest.mark.parametrize("glasses", [False, True])
def test_tracker_detects_rotated_head_within_three_frames(angles_deg, glasses):
    simulator = make_simulator(make_small_rig(), make_rotated_posture(*angles_deg), glasses=glasses)
    head = track_heads(simulator, 3 * FRAME_PERIOD_S)[-1]
    assert get_angles_deg(head) == pytest.approx(angles_deg, abs=12)


@pytest.mark.parametrize(
    ("camera_options", "expected_deg"), [({}, 20), ({"mirrored": True}, -20), ({"roll_deg": 90}, -70)], ids=str
)
def test_eye_region_angle_equals_face_rotation_in_image(camera_options, expected_deg):
    simulator = make_simulator(make_small_rig(**camera_options), make_rotated_posture(0, -12, 20))
    (head,) = track_heads(simulator, FRAME_PERIOD_S)
    assert head.left.angle_deg == pytest.approx(expected_deg, abs=3)


def test_tracker_corrects_perspective_for_small_face_at_edge_of_wide_image():
    posture = make_rotated_posture(-20, -10, 0, (500, 30, 800))
    (head,) = track_heads(make_simulator(make_small_rig((1280, 800), 600.0), posture), FRAME_PERIOD_S)
    assert get_angles_deg(head) == pytest.approx(get_angles_deg(posture), abs=7)


def test_tracker_tracks_moving_head_with_at_most_five_measurements():
    story = Story(SEATED_POSTURE)
    story.move(0, (60, 10, 650), 1.5)
    story.turn(0, (25, -10, 15), 1.5)
    story.blink(0.7)
    simulator = make_simulator(make_small_rig(), story)
    detector = CountingFaceDetector()
    heads = track_heads(simulator, 1.5, HeadTracker(simulator.rig, finder=detector))
    for index, head in enumerate(heads):
        posture = story(index / FRAME_RATE_HZ)
        assert get_angles_deg(head) == pytest.approx(get_angles_deg(posture), abs=7)
        assert compute_eye_error_mm(simulator, posture, head, "left") < 3
    assert {head.visit for head in heads} == {1}
    assert detector.search_count == 1
    assert detector.measurement_count <= 5


def test_tracker_rate_limits_retries_when_measurement_of_rotated_face_fails():
    story = Story(SEATED_POSTURE)
    story.turn(0, (17, 0, 0), 0.2)
    simulator = make_simulator(make_small_rig(), story)
    detector = FailingMeasurementDetector()
    assert all(track_heads(simulator, 0.8, HeadTracker(simulator.rig, finder=detector)))
    assert 3 <= detector.measurement_count <= 8


def test_tracker_needs_no_measurement_after_step_in_position_and_gain():
    story = Story(SEATED_POSTURE)
    story.move(0.09, (50, 60, 700), 0)
    simulator = make_simulator(make_small_rig(), story)
    detector = CountingFaceDetector()
    tracker = HeadTracker(simulator.rig, finder=detector)
    track_heads(simulator, 0.1, tracker)
    simulator.gain = 0.4
    (head,) = track_heads(simulator, FRAME_PERIOD_S, tracker, start_s=0.1)
    assert head.visit == 1
    assert detector.measurement_count == 0
    assert compute_eye_error_mm(simulator, story(0.1), head, "right") < 3


@pytest.mark.parametrize(("absence_s", "expected_track_id"), [(0.5, 1), (2.0, 2)])
def test_tracker_reacquires_face_within_three_frames_and_changes_id_only_after_dropout(absence_s, expected_track_id):
    story = Story(SEATED_POSTURE)
    story.leave(0.09)
    story.move(0.1, (-70, 50, 640), 0)
    story.turn(0.1, (-35, 0, 30), 0)
    story.arrive(0.09 + absence_s)
    heads = track_heads(make_simulator(make_small_rig(), story), absence_s + 0.2)
    assert heads[2].visit == 1
    assert not any(heads[3:-3])
    assert heads[-1].visit == expected_track_id


def test_track_id_changes_after_frame_gap_longer_than_dropout():
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    tracker = HeadTracker(simulator.rig, HeadSettings(dropout_s=3))
    assert [tracker.step(simulator.render(time_s)).visit for time_s in (0, 2, 6)] == [1, 1, 2]


def test_tracker_selects_nearest_face_in_head_box():
    postures = Posture((-230, 30, 480)), Posture((0, 30, 650)), Posture((280, 30, 850))
    assert track_heads(make_simulator(WIDE_ANGLE_RIG, *postures), 0.1)[-1].position_mm[0] < -150
    rig_with_box = make_small_rig(focal_px=500.0, head_box=HeadBox((-100, -100, 300), (400, 200, 1000)))
    assert abs(track_heads(make_simulator(rig_with_box, *postures), 0.1)[-1].position_mm[0]) < 30
    assert not any(track_heads(make_simulator(rig_with_box, postures[0]), 0.1))


def test_tracker_returns_no_head_after_subject_leaves_head_box():
    story = Story(SEATED_POSTURE)
    story.move(0, (200, 30, 600), 0.5)
    rig = make_small_rig(focal_px=500.0, head_box=HeadBox((-100, -100, 300), (100, 200, 900)))
    heads = track_heads(make_simulator(rig, story), 0.6)
    assert heads[0] and not heads[-1]


def test_tracker_switches_to_nearer_passenger_with_new_id_only_after_driver_dropout():
    driver = Story(SEATED_POSTURE)
    driver.leave(0.99)
    driver.arrive(1.49)
    driver.leave(1.99)
    passenger_scenario = Story(Posture((-230, 30, 500)))
    passenger_scenario.leave(0)
    passenger_scenario.arrive(0.2)
    heads = track_heads(make_simulator(WIDE_ANGLE_RIG, driver, passenger_scenario), 3.7)
    assert all(head.visit == 1 and head.position_mm[0] >= -100 for head in heads[:100] if head)
    assert all(heads[:30] + heads[47:60])
    assert heads[-1].visit == 2
    assert heads[-1].position_mm[0] < -100


@pytest.mark.parametrize("z_mm", [350, 900])
def test_track_stays_on_subject_when_another_face_crosses(z_mm):
    bystander_scenario = Story(Posture((-300, -20, z_mm)))
    bystander_scenario.leave(0)
    bystander_scenario.arrive(0.1)
    bystander_scenario.move(0.1, (300, -20, z_mm), 1.0)
    heads = track_heads(make_simulator(WIDE_ANGLE_RIG, SEATED_POSTURE, bystander_scenario), 1.2)
    for head in filter(None, heads):
        assert head.visit == 1
        assert math.dist(head.position_mm, SEATED_POSTURE.position_mm) < 120
    assert all(heads[-5:])


@pytest.mark.parametrize("intensity_range", [(0, 1), (255, 256), (0, 256), (0, 12)])
def test_uniform_or_noise_frames_give_no_head_and_do_not_delay_reacquisition(intensity_range):
    rng = np.random.default_rng(0)
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    tracker = HeadTracker(simulator.rig)
    assert tracker.step(simulator.render(0))
    for index in range(1, 90):
        pixels = rng.integers(*intensity_range, (400, 640), np.uint8)
        assert not tracker.step(Frame(pixels, index / FRAME_RATE_HZ, index))
        assert tracker.face is None
    assert track_heads(simulator, 3 * FRAME_PERIOD_S, tracker, start_s=90 / FRAME_RATE_HZ)[-1]


def test_tracker_returns_no_head_when_random_texture_replaces_face():
    rng = np.random.default_rng(0)
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    tracker = HeadTracker(simulator.rig)
    for start_time_s in range(0, 300, 10):
        assert tracker.step(simulator.render(start_time_s))
        texture = rng.integers(0, 256, rng.integers(10, 60) * np.array([1, 2]), np.uint8)
        pixels = cv2.resize(texture, (640, 400), interpolation=cv2.INTER_CUBIC)
        assert not any(tracker.step(Frame(pixels, start_time_s + delay_s, 0)) for delay_s in (0.1, 2))


def test_tracker_searches_empty_scene_once_per_second_while_leds_flash():
    simulator = make_simulator(make_small_rig())
    detector = CountingFaceDetector()
    tracker = HeadTracker(simulator.rig, finder=detector)
    for index in range(5 * FRAME_RATE_HZ):
        simulator.led_powers = [float(index % 20 < 5)] * 2
        assert not tracker.step(simulator.render(index / FRAME_RATE_HZ))
    assert detector.search_count <= 2 * 3 + 5  # LEDs on and off at each of three rolls, then one search per second


def test_pixel_read_count_is_nearly_independent_of_frame_size():
    def count_pixel_reads(size_px):
        simulator = make_simulator(make_small_rig(size_px, 1.8 * size_px[0]), SEATED_POSTURE)
        tracker = HeadTracker(simulator.rig)
        pixels = CountingPixels(simulator.render(0).pixels)
        tracker.step(Frame(pixels, 0, 0))
        pixels.read_count = 0
        assert all(tracker.step(Frame(pixels, index / 60, index)) for index in range(1, 61))
        return pixels.read_count

    assert count_pixel_reads((3840, 2160)) < 1.5 * count_pixel_reads((640, 400))


def test_landmarks_move_with_face_between_measurements():
    story = Story(SEATED_POSTURE)
    story.move(0.01, (40, 30, 600), 0)
    simulator = make_simulator(make_small_rig(), story)
    tracker = HeadTracker(simulator.rig)
    tracker.warm_up()
    for time_s in 0, 0.02:
        head = tracker.step(simulator.render(time_s))
        corners_px = tracker.face.landmarks_px[LEFT_EYE_CORNER_INDICES, :2]
        assert corners_px.mean(0) == pytest.approx((head.left.x, head.left.y))


def test_due_measurement_is_deferred_to_refresh_landmarks_and_registered_to_previous_one():
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    detector = CountingFaceDetector()
    tracker = HeadTracker(simulator.rig, finder=detector)
    tracker.step(simulator.render(0))
    first_index = tracker.face.measurement_index
    frame = simulator.render(0.6)
    _, tracked_face = tracker.track_head(frame)
    assert detector.measurement_count == 0
    assert tracked_face.measurement_index == first_index
    tracker.refresh_landmarks(frame)
    assert detector.measurement_count == 1

    _, face = tracker.track_head(Frame(frame.pixels, 0.7, 2))
    assert face.measurement_index == first_index + 1
    nose_position_mm = np.array([0, -35, -30])
    registered_position_mm = face.from_previous_measurement @ (*nose_position_mm, 1)
    assert registered_position_mm == pytest.approx(nose_position_mm, abs=2)
    expected_position_px = tracked_face.transform_to_image(nose_position_mm)[:2]
    assert face.transform_to_image(registered_position_mm)[:2] == pytest.approx(expected_position_px, abs=0.05)
