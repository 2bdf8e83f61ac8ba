import csv
import math

import cv2
import numpy as np
import pytest

from firmware_tools.training.faces.fit import fit_patterns
from firmware_tools.training.faces.synthetic_faces import generate_clutter, generate_face_samples
from gazed.camera.frame import Frame
from gazed.examples import KIOSK_RIG
from gazed.head.detectors import detect_head
from gazed.head.moments.detector import MomentsFaceDetector
from gazed.head.moments.landmarks import HeadAnglePrior, fit_landmarks
from gazed.head.moments.patterns import FacePatterns, describe_face
from gazed.head.moments.tiles import compute_moments, select_dense_tiles
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.rig import load_rig
from gazed.simulator.scene import Simulator
from gazed.simulator.story import Story
from tests.support.head_tracking import (
    FRAME_RATE_HZ,
    CountingPixels,
    compute_eye_error_mm,
    get_angles_deg,
    track_heads,
)
from tests.support.scenes import SEATED_POSTURE, make_rotated_posture, make_simulator, make_small_rig

MOMENTS_SETTINGS = HeadSettings(tracker="moments", models="nonexistent directory")


def make_images_without_face():
    rng = np.random.default_rng(0)
    noise_image = rng.normal(0, 1, (200, 256))
    return {
        "black": np.zeros((200, 256)),
        "white": np.full((200, 256), 255),
        "single pixel": np.zeros((1, 1)),
        "uniform noise": rng.integers(0, 256, (200, 256)),
        "dark noise": 8 + 3 * noise_image,
        "fine texture": 128 + 200 * cv2.GaussianBlur(noise_image, (0, 0), 2),
        "coarse texture": 128 + 600 * cv2.GaussianBlur(noise_image, (0, 0), 6),
        "clutter": generate_clutter(256, rng),
    }


IMAGES_WITHOUT_FACE = make_images_without_face()


def test_quadtree_keeps_dense_feature_and_discards_isolated_pixels():
    response = np.zeros((32, 32), np.float32)
    response[9:13, 17:23] = response[3, 3] = response[26, 8:10] = 2
    mask = select_dense_tiles(response) > 0
    assert mask[10:12, 18:22].all()
    assert mask.sum() == mask[9:13, 17:23].sum()


@pytest.mark.parametrize("angle_deg", [0, 30, -60])
def test_moments_recover_centroid_variance_and_orientation_of_ellipse(angle_deg):
    y, x = np.mgrid[:200, :200]
    offsets_px = (x + 1j * y - (103.3 + 98.6j)) * np.exp(-1j * math.radians(angle_deg))
    mass_map = np.exp(-((offsets_px.real / 4) ** 2 + (offsets_px.imag / 2) ** 2) / 2).astype(np.float32)
    moments = compute_moments(mass_map, np.array([100 + 100j]), 80, 80)
    assert moments.centroid[0] == pytest.approx(103.3 + 98.6j, abs=0.05)
    assert moments.variance[0] == pytest.approx(4**2 + 2**2, abs=0.5)
    assert moments.elongation[0] == pytest.approx(0.6 * np.exp(2j * math.radians(angle_deg)), abs=0.02)
    assert abs(moments.skew_offset_px[0]) < 0.05


def test_skew_offset_has_sign_of_distribution_tail():
    mass_map = np.zeros((41, 41), np.float32)
    mass_map[20, 20] = 10
    mass_map[21:28, 20] = 0.5
    assert compute_moments(mass_map, np.array([20 + 20j]), 15, 15).skew_offset_px[0] > 0.5
    assert compute_moments(mass_map[::-1].copy(), np.array([20 + 20j]), 15, 15).skew_offset_px[0] < -0.5


@pytest.mark.parametrize("yaw_deg", [-24, 0, 24])
def test_landmark_fit_corrects_biased_yaw_prior(yaw_deg):
    simulator = make_simulator(make_small_rig(), make_rotated_posture(yaw_deg, -12))
    (head,) = track_heads(simulator, 1 / FRAME_RATE_HZ, HeadTracker(simulator.rig, MOMENTS_SETTINGS))
    eye_positions_px = np.array([complex(eye.x, eye.y) for eye in (head.right, head.left)])
    prior = HeadAnglePrior(np.array([yaw_deg - 14, 0]), np.array([20, 10]))
    assert fit_landmarks(simulator.render(0).pixels, eye_positions_px, prior).yaw_deg == pytest.approx(yaw_deg, abs=6)


@pytest.mark.parametrize(
    "camera_options", [{}, {"roll_deg": 180}, {"mirrored": True}, {"roll_deg": -45, "mirrored": True}], ids=str
)
@pytest.mark.parametrize("angles_deg", [(20, -10, 10), (-30, 10, -25)], ids=str)
def test_head_pose_is_invariant_to_camera_roll_and_mirroring(camera_options, angles_deg):
    posture = make_rotated_posture(*angles_deg, (60, 50, 600))
    simulator = make_simulator(make_small_rig(**camera_options), posture)
    tracker = HeadTracker(simulator.rig, HeadSettings(tracker="moments", measure_every_s=0))
    for head in track_heads(simulator, 3 / FRAME_RATE_HZ, tracker):
        assert get_angles_deg(head) == pytest.approx(angles_deg, abs=9)
        assert head.position_mm == pytest.approx(posture.position_mm, abs=70)
        assert max(compute_eye_error_mm(simulator, posture, head, eye_name) for eye_name in ("left", "right")) < 4


@pytest.mark.parametrize("glasses", [False, True])
def test_track_persists_through_rotation_and_blink_and_ends_when_subject_leaves(glasses):
    story = Story(make_rotated_posture(0, -10))
    story.turn(0.1, (40, -10, 0), 0.5)
    story.blink(0.8)
    story.turn(1.0, (-15, 5, 15), 0.6)
    story.leave(2.0)
    simulator = make_simulator(make_small_rig(), story, glasses=glasses)
    heads = track_heads(simulator, 2.2, HeadTracker(simulator.rig, MOMENTS_SETTINGS))
    assert {head and head.visit for head in heads[:60]} == {1}
    expected_angles_deg = [get_angles_deg(story(index / FRAME_RATE_HZ)) for index in range(60)]
    errors_deg = np.subtract([get_angles_deg(head) for head in heads[:60]], expected_angles_deg)
    assert np.abs(errors_deg).mean(0).max() < 7
    assert heads[61:] == [None] * 5


@pytest.mark.parametrize("image_name", IMAGES_WITHOUT_FACE)
def test_detector_returns_no_face_for_background_image(image_name):
    image = np.clip(IMAGES_WITHOUT_FACE[image_name], 0, 255).astype(np.uint8)
    assert detect_head(MomentsFaceDetector(), image) is None


@pytest.mark.parametrize("roll_deg", [-80, 80])
def test_detector_does_not_invert_face_at_large_roll(roll_deg):
    simulator = make_simulator(make_small_rig(), make_rotated_posture(0, -12, roll_deg))
    head = track_heads(simulator, 3 / FRAME_RATE_HZ, HeadTracker(simulator.rig, MOMENTS_SETTINGS))[-1]
    assert head.roll_deg == pytest.approx(roll_deg, abs=5)


def test_tracker_accepts_pixels_that_support_only_slicing():
    simulator = make_simulator(make_small_rig(), SEATED_POSTURE)
    assert HeadTracker(simulator.rig, MOMENTS_SETTINGS).step(Frame(CountingPixels(simulator.render(0).pixels), 0.0, 0))


def test_patterns_trained_on_three_subjects_generalize_to_fourth(tmp_path):
    fit_patterns([sample for seed in range(3) for sample in generate_face_samples(seed)]).save(tmp_path / "patterns")
    face_patterns = FacePatterns.load(tmp_path / "patterns")
    held_out = list(generate_face_samples(3))
    upright_scores = [face_patterns.compute_face_scores(describe_face(image, eyes)) for image, eyes, _ in held_out]
    inverted_scores = [
        face_patterns.compute_face_scores(describe_face(image, eyes[::-1])) for image, eyes, _ in held_out
    ]
    assert np.median(upright_scores) > np.max(inverted_scores)


@pytest.mark.parametrize(("glint_gain", "expected_sources"), [(1.0, {"glints"}), (0.0, {"pupil", "appearance"})])
def test_gaze_tracker_with_moments_detector_estimates_gaze_with_and_without_glints(glint_gain, expected_sources):
    rig = load_rig(KIOSK_RIG)
    simulator = Simulator(rig, 3)
    simulator.glint_gain = glint_gain
    tracker = Tracker(rig, TrackerSettings(head=MOMENTS_SETTINGS))
    sample = [tracker.track_frame(simulator.render(index / FRAME_RATE_HZ, index)) for index in range(10)][-1]
    assert sample.source in expected_sources
    assert np.dot(sample.direction, simulator.truth(sample.time_s).direction) > math.cos(math.radians(8))


@pytest.mark.parametrize("command", [["inspect", "faces"], ["track", "--rig", KIOSK_RIG]], ids=["inspect", "track"])
def test_command_with_moments_detector_needs_no_downloaded_model(run_in_process, monkeypatch, tmp_path, command):
    monkeypatch.setenv("GAZED_MODELS", str(tmp_path / "nonexistent"))
    (tmp_path / "frames").mkdir()
    cv2.imwrite(tmp_path / "frames/1.png", Simulator(load_rig(KIOSK_RIG), 3).render(0).pixels)
    result = run_in_process(
        "gazed", *command, tmp_path / "frames", "-o", tmp_path / "out.csv", "--head-tracker", "moments"
    )
    assert result.returncode == 0
    with (tmp_path / "out.csv").open() as file:
        assert abs(float(next(csv.DictReader(file))["head_yaw_deg"])) < 8
