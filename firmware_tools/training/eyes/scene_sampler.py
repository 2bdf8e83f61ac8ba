"""Domain randomization of the eye, its pose and its lighting, over much wider ranges than any one rig produces."""

import dataclasses
import math

import numpy as np

from firmware_tools.training.eyes.sensors import sample_log_uniform
from gazed.numeric.arrays import FloatArray
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_rotation_matrix, sample_eyeballs
from gazed.simulator.eye.region import sample_eye_region
from gazed.simulator.eye.tracer import SimulatedEye
from gazed.simulator.eye.view import SceneLighting

LED_COUNT_PROBABILITIES = (0.1, 0.24, 0.3, 0.07, 0.12, 0.04, 0.05, 0.03, 0.05)  # of 0 to 8 LEDs


@dataclasses.dataclass(frozen=True)
class EyeScene:
    """An eye on the optical axis of a camera that is at the origin and points along +z."""

    eye: SimulatedEye
    pose: SimulatedEyePose
    lighting: SceneLighting
    has_distractors: bool = True  # enables random glasses, occluders, shadows and changes of aspect ratio


def sample_eye(rng: np.random.Generator) -> SimulatedEye:
    side_index = int(rng.integers(2))
    eyeball = sample_eyeballs(rng)[side_index]._replace(limbus_radius_mm=rng.uniform(5.3, 6.4))
    return SimulatedEye(("left", "right")[side_index], eyeball, sample_eye_region(rng))


def sample_scene(eye: SimulatedEye, is_close_up: bool, rng: np.random.Generator) -> EyeScene:
    distance_mm = rng.uniform(60, 160) if is_close_up else rng.uniform(250, 900)
    pose = _sample_pose(distance_mm, rng)
    return EyeScene(_perturb_appearance(eye, pose, rng), pose, _sample_lighting(distance_mm, is_close_up, rng))


def sample_sun_direction(rng: np.random.Generator) -> FloatArray:
    """Return a unit vector towards the sun, which is on average above and in front of the subject."""
    direction = rng.normal((0, 0.4, -0.5), (0.7, 0.4, 0.3))
    return direction / np.linalg.norm(direction)


def _perturb_appearance(eye: SimulatedEye, pose: SimulatedEyePose, rng: np.random.Generator) -> SimulatedEye:
    """Randomly add a squint, and change the iris and pupil albedos to model other wavelengths and light sources."""
    eyelid_shape = eye.region.eyelids
    if pose.openness == 0 and rng.random() < 0.4:
        eyelid_shape = eyelid_shape._replace(lower_depth_mm=rng.uniform(-1, 7), lower_skew=rng.uniform(-0.4, 0.5))
    elif rng.random() < 0.15:
        lower_depth_mm = eyelid_shape.lower_depth_mm * rng.uniform(0.2, 0.9)
        eyelid_shape = eyelid_shape._replace(lower_depth_mm=lower_depth_mm, middle_y_mm=rng.uniform(-2.2, -0.6))
    materials = eye.region.materials
    if rng.random() < 0.15:
        materials = materials._replace(pupil_albedo=materials.iris_albedo * rng.uniform(0.3, 0.9))
    if rng.random() < 0.1:
        albedo_factor = rng.uniform(0.2, 0.7)  # the iris is darker in visible light than in infrared
        materials = materials._replace(
            iris_albedo=materials.iris_albedo * albedo_factor, pupil_albedo=materials.pupil_albedo * albedo_factor
        )
    return dataclasses.replace(eye, region=dataclasses.replace(eye.region, eyelids=eyelid_shape, materials=materials))


def _compose_swing_and_roll(pitch_deg: float, yaw_deg: float, roll_deg: float) -> FloatArray:
    """Return the rotation by the axis-angle vector (`pitch_deg`, `yaw_deg`, 0), followed by `roll_deg` about z."""
    swing_rotation = compute_rotation_matrix(np.radians((pitch_deg, yaw_deg, 0.0)))
    return compute_rotation_matrix(np.radians((0.0, 0.0, roll_deg))) @ swing_rotation


def _sample_pose(distance_mm: float, rng: np.random.Generator) -> SimulatedEyePose:
    sigma_scale = 1.7 if rng.random() < 0.25 else 0.8
    head_angles_deg = np.clip(rng.normal(0, sigma_scale, 2) * (14, 17), (-42, -58), (42, 58))  # pitch and yaw
    head_rotation = _compose_swing_and_roll(
        head_angles_deg[0], head_angles_deg[1], rng.normal(0, 24 if rng.random() < 0.25 else 7)
    )
    gaze_angles_deg = rng.normal((-2, 0), (12, 15)) - rng.random() * head_angles_deg  # biased towards the camera
    if rng.random() < 0.12:  # gaze away from the camera, such as a driver's at a mirror or a display
        gaze_angles_deg = rng.normal(0, (16, 24)) + 0.4 * head_angles_deg
    elif rng.random() < 0.05:
        gaze_angles_deg[0] = rng.uniform(-48, -25)
    pitch_deg, yaw_deg = np.clip(gaze_angles_deg, (-48, -42), (30, 42))
    eye_rotation = head_rotation @ _compose_swing_and_roll(pitch_deg, yaw_deg, rng.normal(0, 3))
    eyelid_openness = float(rng.choice([0.0, rng.uniform(0, 0.7), rng.uniform(0.75, 1.3)], p=[0.19, 0.13, 0.68]))
    pupil_radius_mm = rng.triangular(0.7, 1.7, 4.1)
    return SimulatedEyePose(
        np.array([0, 0, distance_mm]), head_rotation, eye_rotation, pupil_radius_mm, eyelid_openness
    )


def _sample_lighting(distance_mm: float, is_close_up: bool, rng: np.random.Generator) -> SceneLighting:
    led_count = rng.choice(len(LED_COUNT_PROBABILITIES), p=LED_COUNT_PROBABILITIES)
    if led_count < 3 and rng.random() < 0.25:  # on-axis LEDs, which produce a bright pupil
        max_off_axis_deg = rng.uniform(0.5, 5)
    else:
        max_off_axis_deg = rng.uniform(25, 55) if is_close_up else rng.uniform(6, 35)
    off_axis_rad = np.radians(max_off_axis_deg * rng.uniform(0.45, 1, led_count))
    divisor = max(led_count, 1)
    phase_rad = rng.uniform(0, 2 * math.pi)
    azimuths_rad = phase_rad + 2 * math.pi * (np.arange(led_count) + rng.normal(0, 0.2, led_count)) / divisor
    radii = np.sin(off_axis_rad)
    led_positions_mm = distance_mm * np.column_stack(
        [radii * np.cos(azimuths_rad), radii * np.sin(azimuths_rad), 1 - np.cos(off_axis_rad)]
    )
    led_intensities = rng.uniform(0.35, 1.65, led_count) / divisor
    sun_direction = sample_sun_direction(rng)
    sun_intensity = sample_log_uniform(rng, 0.3, 5) if rng.random() < (0.2 if led_count else 0.6) else 0.0
    ambient_intensity = sample_log_uniform(rng, 0.01, 2.0) if led_count else rng.uniform(0.4, 1)
    total_intensity = float(led_intensities.sum() + ambient_intensity + sun_intensity / 2)
    return SceneLighting(
        leds_mm=led_positions_mm,
        led_intensities=led_intensities / total_intensity,
        ambient=ambient_intensity / total_intensity,
        sun_intensity=sun_intensity / total_intensity,
        sun_direction=tuple(sun_direction),
        glint_gain=sample_log_uniform(rng, 0.3, 3) * math.sqrt(divisor),
    )
