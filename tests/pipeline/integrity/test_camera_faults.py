"""Faults of the camera, through the whole pipeline on simulated frames, and through the detectors on textures."""

import cv2
import numpy as np
import pytest

from gazed.analysis.offline import process_input
from gazed.camera.frame import Frame, sample_thumbnail
from gazed.pipeline.integrity.camera_motion import CameraMotionDetector
from gazed.pipeline.integrity.freeze import FreezeDetector
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import Tracker
from gazed.protocol.commands import FinishCalibration, ShowTarget, StartCalibration, UseDriverProfile
from tests.support.scenes import SEATED_POSTURE, make_simulator, make_small_rig
from tests.support.subjects import KIOSK

RATE_HZ = 5
RIG = make_small_rig()
SHAPE = RIG.camera.size_px[::-1]


@pytest.fixture(scope="module")
def face_images():
    simulator = make_simulator(RIG, SEATED_POSTURE)
    return [simulator.render(index / RATE_HZ).pixels for index in range(6 * RATE_HZ)]


def track_images(images):
    tracker = Tracker(RIG)
    return [
        tracker.track_frame(Frame(np.ascontiguousarray(image), index / RATE_HZ, index))
        for index, image in enumerate(images)
    ]


def add_noise(image, seed, sigma=1.5):
    return (image + np.random.default_rng(seed).normal(0, sigma, image.shape)).round().clip(0, 255).astype(np.uint8)


def make_texture(seed=0):
    coarse_texture = np.random.default_rng(seed).uniform(30, 160, (SHAPE[0] // 16, SHAPE[1] // 16))
    return cv2.resize(coarse_texture, SHAPE[::-1], interpolation=cv2.INTER_CUBIC).astype(np.uint8)


def detect_freeze(images, has_face):
    detector = FreezeDetector()
    for image in images:
        detector.check_frame(image, has_face, 1 / RATE_HZ)
    return detector.is_frozen


def measure_rotations_deg(images):
    detector = CameraMotionDetector.create_empty()
    rotations_deg = []
    for seed, image in enumerate(images):
        detector.check_frame(add_noise(image, seed), None, RIG.camera.focal_px, 1.0)
        rotations_deg.append(detector.rotation_deg)
    return rotations_deg


def test_motionless_face_with_sensor_noise_has_no_cause(face_images):
    assert all(sample.direction and not sample.integrity for sample in track_images(face_images))


@pytest.mark.parametrize("buffer_count", [1, 3])
def test_frozen_face_is_withheld_until_the_image_changes(face_images, buffer_count):
    frozen_images = [face_images[index % buffer_count] for index in range(5 * RATE_HZ)]
    *_, frozen_sample, recovered_sample = track_images([*frozen_images, face_images[-1]])
    assert (frozen_sample.integrity, frozen_sample.source, frozen_sample.head, frozen_sample.left.state) == (
        ["camera_frozen"],
        "none",
        None,
        "unknown",
    )
    assert recovered_sample.direction and not recovered_sample.integrity


def test_frozen_camera_raises_degraded_within_10_seconds(face_images):
    pipeline = Pipeline(RIG)
    pipeline.apply_command(UseDriverProfile("standard"))
    frames = (Frame(face_images[0], index / RATE_HZ, index) for index in range(10 * RATE_HZ))
    alerts = [event for frame in frames for event in process_input(pipeline, frame)[1] if event.topic == "alert"]
    assert [(alert.phase, alert.cause) for alert in alerts if alert.rule == "degraded"] == [("start", "camera_frozen")]


def test_suspended_pipeline_continues_track_and_keeps_calibration():
    simulator = make_simulator(KIOSK, SEATED_POSTURE)  # the small rig's glints are too small
    face_images = [simulator.render(index / 30).pixels for index in range(20)]
    pipeline = Pipeline(KIOSK)
    pipeline.apply_command(StartCalibration())
    pipeline.apply_command(ShowTarget(point_mm=tuple(map(float, SEATED_POSTURE.target_mm))))
    for index, image in enumerate(face_images):
        result_before, _ = process_input(pipeline, Frame(image, index / 30, index))
    assert pipeline.apply_command(pipeline.apply_command(FinishCalibration()).run()).accepted
    pipeline.update_models(idle_result := pipeline.process_idle_tick(3.0))
    events = pipeline.detect_events(idle_result)
    for index, image in enumerate(face_images, 1):
        result_after, new_events = process_input(pipeline, Frame(image, 3.0 + index / RATE_HZ, 100 + index))
        events += new_events
    assert (result_after.sample.calibrated, result_after.head.visit) == (True, result_before.head.visit)
    assert "presence" not in {event.topic for event in events}


def test_repeated_empty_scene_is_frozen_only_after_sensor_noise():
    texture = make_texture()
    noisy_images = [add_noise(texture, seed) for seed in range(10 * RATE_HZ)]
    assert detect_freeze(noisy_images + [texture] * 5 * RATE_HZ, has_face=False)
    assert not detect_freeze(noisy_images[:3] + [texture] * 20 * RATE_HZ, has_face=False)  # a codec's static scene


def test_noise_free_video_is_not_frozen_if_a_few_pixels_change():
    static_image, blink_image = make_texture(), make_texture()
    blink_image[0, :3] += 1
    assert np.array_equal(sample_thumbnail(static_image), sample_thumbnail(blink_image))
    assert not detect_freeze(([static_image] * 3 * RATE_HZ + [blink_image] * 2) * 4, has_face=True)


@pytest.mark.parametrize(
    ("level", "noise_sigma", "expected"),
    [(0, 0, "camera_blocked"), (12, 4, "camera_blocked"), (120, 2, "camera_blocked"), (255, 1, "image_saturated")],
)
def test_uniform_image_has_cause(level, noise_sigma, expected):
    samples = track_images(add_noise(np.full(SHAPE, level), seed, noise_sigma) for seed in range(3 * RATE_HZ))
    assert (samples[RATE_HZ].integrity, samples[-1].integrity) == ([], [expected])


def test_empty_seat_has_no_cause():
    simulator = make_simulator(RIG)
    assert not any(
        sample.integrity for sample in track_images(simulator.render(time_s).pixels for time_s in range(3 * RATE_HZ))
    )


def test_blurred_face_has_cause_and_wider_uncertainty(face_images):
    sample = track_images(cv2.GaussianBlur(image, (0, 0), 6.5) for image in face_images[: 4 * RATE_HZ])[-1]
    assert sample.integrity == ["image_blurred"]
    assert sample.uncertainty_deg > 3


@pytest.mark.parametrize("flip_code", [-1, 0], ids=["inverted", "flipped vertically"])
def test_upside_down_face_never_has_gaze(face_images, flip_code):
    samples = track_images(cv2.flip(image, flip_code) for image in face_images[: 2 * RATE_HZ])
    assert not any(sample.direction or sample.left.direction for sample in samples)
    assert samples[-1].integrity == ["camera_rotated"]


def test_shifted_background_gives_rotation_until_camera_returns():
    texture = make_texture()
    rotations_deg = measure_rotations_deg([texture] * 8 + [np.roll(texture, 56, axis=1)] * 40 + [texture])
    assert rotations_deg[:10] == [0.0] * 10
    assert rotations_deg[10:-1] == pytest.approx([4.0] * 38, abs=0.5)
    assert rotations_deg[-1] == 0.0


def test_vibration_lighting_and_moved_object_give_no_rotation():
    texture = make_texture()
    with_moved_object = texture.copy()
    with_moved_object[:, 200:440] = texture[:, 160:400]
    vibrating_images = [np.roll(texture, shift_px, axis=0) for shift_px in (14, -14) * 3]
    images = [texture] * 8 + vibrating_images + [texture // 3] * 5 + [with_moved_object] * 5 + [make_texture(1)] * 5
    assert not any(measure_rotations_deg(images))
