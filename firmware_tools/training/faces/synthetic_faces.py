"""Render faces with known head angles, augment them to resemble real faces, and composite them over clutter."""

import cmath
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from gazed.head.moments.pairs import SEARCH_IMAGE_SIZE_PX
from gazed.head.template_tracker import ComplexPoints
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import Camera, Led, Rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.story import Posture
from gazed.simulator.textures import generate_noise_field

FIRST_SEED = 70_000  # lower seeds are reserved for the tests and the benchmarks
POSES_PER_SUBJECT = 6
VARIANTS_PER_POSE = 3
MAX_ANGLES_DEG = np.array([55.0, 35.0])
SIZE_PX = 300
CENTRE_PX = (SIZE_PX - 1) / 2
HEAD_POSITION_MM = np.array([0.0, 0.0, 600.0])
CAMERA = Camera((SIZE_PX, SIZE_PX), (540.0, 540.0), (CENTRE_PX, CENTRE_PX - 25), (0, 0, 0), (0, 0, 600))
RIG = Rig(CAMERA, (Led((-120, -30, 0)), Led((120, -30, 0))))
Y_GRID_PX, X_GRID_PX = np.mgrid[:SIZE_PX, :SIZE_PX].astype(np.float32)


class FaceSample(NamedTuple):
    image: GreyImage
    eyes_px: ComplexPoints  # sorted by x
    angles_deg: FloatArray  # yaw and pitch


def generate_face_samples(subject_index: int) -> Iterator[FaceSample]:
    seed = FIRST_SEED + subject_index
    rng = np.random.default_rng(seed)
    person = random_person(seed, glasses=subject_index % 3 == 0)
    postures = [_sample_posture(rng) for _ in range(POSES_PER_SUBJECT)]
    simulator = Simulator(RIG, seed, [Actor(person, lambda time_s: postures[round(time_s)])])
    empty_simulator = Simulator(RIG, seed, [])
    for index, posture in enumerate(postures):
        daylight_intensity = rng.uniform(0.3, 1) * (rng.random() < 0.6)
        sun_direction = rng.normal((0, 0.7, -0.7), (0.6, 0.3, 0.2))
        for scene_simulator in simulator, empty_simulator:
            scene_simulator.led_powers = [1 - daylight_intensity] * 2
            scene_simulator.sunlight = 0.8 * daylight_intensity
            scene_simulator.ambient = 0.08 + 0.3 * daylight_intensity
            scene_simulator.to_sun = tuple((sun_direction / np.linalg.norm(sun_direction)).tolist())
        image = simulator.render(index).pixels[:, :]
        difference_mask = (cv2.absdiff(image, empty_simulator.render(index).pixels[:, :]) > 0).astype(np.float32)
        alpha = np.clip(2 * cv2.blur(cv2.dilate(difference_mask, np.ones((3, 3))), (5, 5)) - 1, 0, 1)
        rotation = compute_head_rotation(posture.yaw_deg, posture.pitch_deg, 0)
        half_spacing_mm = person.eye_spacing_mm / 2
        # Both eyes, the upper lip, the chin and the forehead.
        landmarks_mm = np.array(
            [(half_spacing_mm, 0, 0), (-half_spacing_mm, 0, 0), (0, -57, -20), (0, -105, -10), (0, 50, -8)]
        )
        landmarks_px = np.asarray(
            CAMERA.project_points(HEAD_POSITION_MM + landmarks_mm @ rotation.T) @ (1, 1j), complex
        )
        for _ in range(VARIANTS_PER_POSE):
            composite_image = alpha * _augment_albedo(image, landmarks_px, rng) + (1 - alpha) * generate_clutter(
                SIZE_PX, rng
            )
            angles_deg = np.array([posture.yaw_deg, posture.pitch_deg])
            yield _augment_camera(_warp_face(composite_image, landmarks_px[:2], rng), landmarks_px[:2], angles_deg, rng)


def generate_clutter(size_px: int, rng: np.random.Generator) -> FloatArray:
    """Draw overlapping ellipses of all scales (a dead leaves model), which have the statistics of natural images."""
    mean_log_level = rng.uniform(2.5, 5.2)
    log_level_sigma = rng.uniform(0.05, 0.8)
    image = np.full((size_px, size_px), math.exp(mean_log_level), np.float32)
    for radius in np.sort(size_px / 2 * 0.01 ** np.sqrt(rng.random(rng.integers(3, 200))))[::-1]:
        rotated_box = (
            rng.uniform(0, size_px, 2).tolist(),
            (2 * radius, 2 * radius * rng.lognormal(0, 1)),
            rng.uniform(0, 180),
        )
        cv2.ellipse(image, rotated_box, (min(rng.lognormal(mean_log_level, log_level_sigma), 255),), cv2.FILLED)
    return image


def _sample_posture(rng: np.random.Generator) -> Posture:
    angles_deg = rng.uniform(-1, 1, 2) * MAX_ANGLES_DEG
    yaw_deg, pitch_deg = angles_deg.tolist()
    gaze_angles_deg = 0.7 * angles_deg + rng.normal(0, 12, 2)
    backward_axis = compute_head_rotation(gaze_angles_deg[0], gaze_angles_deg[1], 0)[:, 2]
    eyelid_openness = 1.0 if rng.random() < 0.8 else rng.uniform(0, 0.7)
    return Posture(
        tuple(HEAD_POSITION_MM),
        tuple(HEAD_POSITION_MM - 700 * backward_axis),
        yaw_deg,
        pitch_deg,
        openness=eyelid_openness,
    )


def _augment_albedo(image: GreyImage, landmarks_px: ComplexPoints, rng: np.random.Generator) -> FloatArray:
    """Add skin texture, and randomly darken the eyes, the orbits, and the regions of a moustache, beard and fringe."""
    left_eye, right_eye, lip_point_px, chin_point_px, forehead_point_px = landmarks_px.tolist()
    albedo_factor = 1 + rng.uniform(0, 0.12) * generate_noise_field(
        rng, (int(rng.integers(8, 50)),) * 2, (SIZE_PX, SIZE_PX)
    )
    for probability, centres_px, (width_px, height_px) in (
        (0.6, (left_eye, right_eye), (10, 5)),
        (0.5, (left_eye - 4j, right_eye - 4j), (20, 13)),
        (0.2, (lip_point_px,), (22, 6)),
        (0.2, (chin_point_px,), (35, 22)),
        (0.4, (forehead_point_px,), (70, rng.uniform(15, 35))),
    ):
        if rng.random() < probability:
            darkness = rng.uniform(0.2, 0.7)
            for centre_px in centres_px:
                albedo_factor *= 1 - darkness * np.exp(
                    -(((X_GRID_PX - centre_px.real) / width_px) ** 2) - ((Y_GRID_PX - centre_px.imag) / height_px) ** 2
                )
    return np.asarray(albedo_factor * image)


def _warp_face(image: FloatArray, eye_positions_px: ComplexPoints, rng: np.random.Generator) -> FloatArray:
    """Shift and scale the eyebrows, nose and mouth. Randomly truncate the face, as the image border can."""
    centre_px = eye_positions_px.mean()
    knots_px = (-45, -17, 0, 18, 40, 62, 110)
    offset_y_px = Y_GRID_PX - centre_px.imag
    shift_y_px = np.interp(offset_y_px, knots_px, rng.normal(0, (4, 3, 0, 1, 2.5, 3.5, 5)))
    scale_change_x = np.interp(offset_y_px, knots_px, rng.normal(0, (0.06, 0.05, 0, 0.04, 0.1, 0.1, 0.1)))
    last_row = centre_px.imag + rng.uniform(35, 70) if rng.random() < 0.15 else SIZE_PX
    source_coordinates = np.dstack(
        [X_GRID_PX + scale_change_x * (X_GRID_PX - centre_px.real), np.minimum(Y_GRID_PX + shift_y_px, last_row)]
    ).astype(np.float32)
    return np.asarray(cv2.remap(image, source_coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


def _augment_camera(
    image: FloatArray, eye_positions_px: ComplexPoints, angles_deg: FloatArray, rng: np.random.Generator
) -> FaceSample:
    """Apply a random scale, roll, aspect ratio, blur, tone curve and noise, over a new background."""
    similarity_transform = cmath.rect(math.exp(rng.uniform(-0.9, 0.5)), rng.normal(0, 0.2))
    matrix = np.array(
        [
            (similarity_transform.real, -similarity_transform.imag),
            (similarity_transform.imag, similarity_transform.real),
        ]
    ) * (
        1,
        rng.uniform(0.9, 1.12),
    )
    translation_px = SEARCH_IMAGE_SIZE_PX / 2 - matrix @ (CENTRE_PX, CENTRE_PX)
    blurred_image = cv2.GaussianBlur(
        image.astype(np.float32), (0, 0), rng.uniform(0.3, 0.9) / abs(similarity_transform)
    )
    output = generate_clutter(SEARCH_IMAGE_SIZE_PX, rng)
    cv2.warpAffine(
        blurred_image,
        np.column_stack([matrix, translation_px]),
        output.shape,
        output,
        borderMode=cv2.BORDER_TRANSPARENT,
    )
    tone_mapped = 255 * np.clip(output / 255 * rng.uniform(0.7, 1.6), 0, 1) ** rng.uniform(0.5, 1.3)
    noisy_image = np.clip(tone_mapped + rng.normal(0, rng.uniform(0, 4), tone_mapped.shape), 0, 255).astype(np.uint8)
    return FaceSample(
        noisy_image,
        (np.column_stack([eye_positions_px.real, eye_positions_px.imag]) @ matrix.T + translation_px) @ (1, 1j),
        angles_deg,
    )
