"""Renders single eyes with ground truth, for the tests of the CNN extractor and the subpixel fit."""

import dataclasses
import math

import numpy as np

from gazed.eyes.features import EyeRegion
from gazed.rig import Camera
from gazed.simulator.eye.eyeball import SimulatedEyePose, compute_eye_rotation, sample_eyeballs
from gazed.simulator.eye.glasses import render_glasses, sample_glasses
from gazed.simulator.eye.region import sample_eye_region
from gazed.simulator.eye.tracer import SimulatedEye, render_eye
from gazed.simulator.eye.view import RenderWindow, SceneLighting, add_gaussian_spot

EYE_CENTRE_MM = np.array([0.0, 0.0, 600.0])
BLUR_SIGMA_PX = 0.7


def make_led_ring(led_count):
    angles_rad = 0.4 + 2 * np.pi * np.arange(led_count) / led_count
    return 300 * np.column_stack([np.cos(angles_rad), 0.7 * np.sin(angles_rad), np.zeros(led_count)])


def render_eye_image(
    seed, target_mm=(60, 40, 0), px_per_mm=4.0, led_count=2, openness=1.0, pupil_radius_mm=2.0, occlusion=None
):
    """Return the image, ground truth and region of a high-contrast eye. `occlusion` is "sunglasses" or "glare"."""
    rng = np.random.default_rng(seed)
    side_px = round(44 * px_per_mm)
    camera = Camera((side_px, side_px), (590 * px_per_mm,) * 2, (side_px / 2,) * 2, (0, 0, 0), (0, 0, 1))
    region_model = sample_eye_region(rng)
    materials = region_model.materials._replace(iris_albedo=0.3, pupil_albedo=0.03, sclera_albedo=0.55)
    eye = SimulatedEye("left", sample_eyeballs(rng)[0], dataclasses.replace(region_model, materials=materials))
    rotation = compute_eye_rotation(eye.eyeball, EYE_CENTRE_MM, np.eye(3), np.array(target_mm, float))
    pose = SimulatedEyePose(EYE_CENTRE_MM, np.eye(3), rotation, pupil_radius_mm, openness)
    window = RenderWindow(0, 0, side_px, side_px)
    lighting = SceneLighting(
        make_led_ring(led_count), np.full(led_count, 0.8 / led_count), 0.1, glint_gain=led_count / 2
    )
    ground_truth = render_eye(eye, pose, lighting, camera, window, BLUR_SIGMA_PX)
    if occlusion == "sunglasses":
        sunglasses = sample_glasses(rng)._replace(transmittance=0.0, half_height_mm=22.0)
        render_glasses(ground_truth.brightness, sunglasses, "left", pose, lighting, camera, window, BLUR_SIGMA_PX)
    elif occlusion == "glare":
        add_gaussian_spot(ground_truth.brightness, *ground_truth.centre_px, 3000 * px_per_mm**2, 6 * px_per_mm)
    image = np.clip(255 * ground_truth.brightness + rng.normal(0, 2, (side_px, side_px)), 0, 255).astype(np.uint8)
    return image, ground_truth, EyeRegion(*ground_truth.centre_px, px_per_mm)


def compute_pupil_error_px(features, ground_truth):
    expected = ground_truth.features.pupil
    return math.hypot(features.pupil.x - expected.x, features.pupil.y - expected.y)


def compute_glint_errors_px(features, ground_truth):
    """Return the distance from each visible LED glint in `ground_truth` to the nearest one in `features`."""
    # The last glint is the sun's.
    expected_positions_px = ground_truth.features.glints_px[:-1][ground_truth.glint_visibility[:-1] > 0]
    return [min(math.hypot(glint.x - x, glint.y - y) for glint in features.glints) for x, y in expected_positions_px]
