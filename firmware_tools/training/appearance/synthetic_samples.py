"""Render simulated subjects with random cameras and lighting, and run the head tracker on each image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firmware_tools.training.eyes.scene_sampler import sample_sun_direction
from firmware_tools.training.eyes.sensors import SensorParameters, sample_log_uniform
from gazed.camera.frame import Frame
from gazed.head.face import Face
from gazed.head.pose import Head
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Camera, Led, Rig
from gazed.simulator.eye.eyeball import compute_visual_axis
from gazed.simulator.person import random_person
from gazed.simulator.scene import NOMINAL_EXPOSURE_S, Actor, Simulator
from gazed.simulator.story import Posture

FIRST_SEED = 100_000  # lower seeds are reserved for the demo, the tests and the benchmarks
SAMPLES_PER_SUBJECT = 30
FIELD_OF_VIEW_MM = (240, 300)
MAX_HEAD_YAW_DEG = 66.0
MAX_OFF_AXIS_GAZE_DEG = 76.0


@dataclass(frozen=True)
class AppearanceSample:
    camera: Camera
    pixels: GreyImage
    head: Head
    face: Face
    directions: FloatArray  # ground-truth visual axes of the left and right eyes


def generate_subject_samples(subject_index: int) -> Iterator[AppearanceSample]:
    """Yield the samples of one subject, skipping the images in which the head tracker detects no face."""
    rng = np.random.default_rng([FIRST_SEED, subject_index])
    person = random_person(FIRST_SEED + subject_index, glasses=rng.random() < 0.35)
    rig = _sample_rig(rng)
    postures = _sample_postures(rig.camera.aim_mm, subject_index % 4 == 3, rng)
    simulator = Simulator(rig, subject_index, [Actor(person, lambda time_s: postures[int(time_s)])])
    tracker = HeadTracker(rig, HeadSettings(measure_every_s=0))
    for index, posture in enumerate(postures):
        sensor_parameters = _randomize_lighting(simulator, rng)
        frame = simulator.render(index)
        if (head := tracker.step(frame)) and tracker.face:
            eye_pose_pairs = zip(person.eyes, person.compute_eye_poses(posture, None), strict=True)
            gaze_directions = np.array([compute_visual_axis(eye.eyeball, pose)[1] for eye, pose in eye_pose_pairs])
            yield AppearanceSample(
                rig.camera,
                _degrade_eye_region(frame, head, sensor_parameters, rng),
                head,
                tracker.face,
                gaze_directions,
            )


def _sample_rig(rng: np.random.Generator) -> Rig:
    distance_mm = rng.uniform(400, 850)
    px_per_mm = rng.triangular(1.1, 2.3, 3.2)
    width, height = (round(side_mm * px_per_mm) for side_mm in FIELD_OF_VIEW_MM)
    focal_length_px = px_per_mm * distance_mm
    aim_point_mm = (0.0, 0.0, distance_mm)
    camera = Camera(
        (width, height), (focal_length_px, focal_length_px), (width / 2, 0.42 * height), (0.0, 0.0, 0.0), aim_point_mm
    )
    return Rig(camera, tuple(Led((side_sign * rng.uniform(25, 200), rng.normal(0, 25), 0.0)) for side_sign in (-1, 1)))


def _sample_postures(position_mm: Vector, has_extreme_poses: bool, rng: np.random.Generator) -> list[Posture]:
    """Return postures whose yaw sweeps from the centre to both extremes and back, so that tracking is not lost.

    `has_extreme_poses` oversamples the rare and difficult cases: large head rotations and partly closed eyelids.
    """
    yaw_sigmas_deg = rng.choice([30, 45] if has_extreme_poses else [9, 24, 40], SAMPLES_PER_SUBJECT)
    yaws_deg = np.sort(rng.normal(0, yaw_sigmas_deg).clip(-MAX_HEAD_YAW_DEG, MAX_HEAD_YAW_DEG))
    yaws_deg = np.roll(np.concatenate([yaws_deg[::2], yaws_deg[::-2]]), -SAMPLES_PER_SUBJECT // 4)
    mean_pitch_deg = rng.uniform(10 if has_extreme_poses else -4, 24)  # most cameras are mounted below the face
    postures = []
    for yaw_deg in yaws_deg:
        angles_deg = yaw_deg, mean_pitch_deg + rng.triangular(-40, 4, 28 if has_extreme_poses else 20), rng.normal(0, 7)
        head_rotation = compute_head_rotation(*angles_deg)
        gaze_direction: FloatArray = np.zeros(3)
        while -gaze_direction[2] < math.cos(math.radians(MAX_OFF_AXIS_GAZE_DEG)):
            eye_angles_deg = rng.normal((0, -5), (14, 11)) if rng.random() < 0.5 else rng.uniform((-44, -44), (44, 24))
            gaze_direction = -(head_rotation @ compute_head_rotation(eye_angles_deg[0], eye_angles_deg[1], 0))[:, 2]
        target_mm = position_mm + gaze_direction * sample_log_uniform(rng, 450, 2500)
        eyelid_openness = rng.triangular(0.6, 1.0, 1.25)
        pupil_radius_mm = rng.triangular(1.0, 1.9, 3.6)
        if has_extreme_poses and rng.random() < 0.2:
            eyelid_openness = rng.uniform(0.1, 0.6)
        postures.append(Posture(position_mm, tuple(target_mm), *angles_deg, eyelid_openness, pupil_radius_mm))
    return postures


def _randomize_lighting(simulator: Simulator, rng: np.random.Generator) -> SensorParameters:
    """Randomize the lighting, exposure and blur of `simulator`, and return the sensor that has that blur."""
    simulator.led_powers = (rng.uniform(0.5, 1.3, 2) * (rng.random(2) < 0.75)).tolist()
    simulator.glint_gain = float(rng.random() < 0.6)
    simulator.ambient = max(sample_log_uniform(rng, 0.03, 0.5), 0.8 - sum(simulator.led_powers))
    simulator.sunlight = sample_log_uniform(rng, 0.2, 2.0) if rng.random() < 0.25 else 0.0
    simulator.to_sun = tuple(sample_sun_direction(rng))
    irradiance = 0.3 + simulator.ambient + (sum(simulator.led_powers) + simulator.sunlight) / 2
    simulator.exposure_s = NOMINAL_EXPOSURE_S / irradiance
    px_per_mm = simulator.rig.camera.size_px[0] / FIELD_OF_VIEW_MM[0]
    sensor_parameters = (
        SensorParameters.sample_sharp(rng)
        if rng.random() < 0.75
        else SensorParameters.sample_degraded(rng, 0.7 * px_per_mm)
    )
    simulator.blur_px = sensor_parameters.blur_px
    return sensor_parameters


def _degrade_eye_region(
    frame: Frame, head: Head, sensor_parameters: SensorParameters, rng: np.random.Generator
) -> GreyImage:
    """Apply `sensor_parameters` to the pixels of `frame`.

    To save time, only the bounding box of the eyes is processed.
    """
    pixels = frame.pixels[:, :]
    margin_px = 26 * head.left.px_per_mm
    top_px, bottom_px = min(head.left.y, head.right.y) - margin_px, max(head.left.y, head.right.y) + margin_px
    left_px, right_px = min(head.left.x, head.right.x) - margin_px, max(head.left.x, head.right.x) + margin_px
    crop = pixels[max(int(top_px), 0) : max(int(bottom_px), 1), max(int(left_px), 0) : max(int(right_px), 1)]
    crop[:] = sensor_parameters.capture_image(crop.astype(np.float32) / 255, rng)
    return pixels
