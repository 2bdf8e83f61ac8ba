"""The descriptors of an eye patch, and the normalized eye frame."""

import cmath

import cv2
import msgspec
import numpy as np
import pytest

from gazed.examples import CABIN_RIG
from gazed.eyes.features import EyeRegion
from gazed.gaze.appearance import descriptors
from gazed.gaze.appearance.descriptors import PATCH_CENTRE_PX, PATCH_SIZE_PX, PX_PER_MM
from gazed.gaze.appearance.normalization import compute_eye_frame
from gazed.head.pose import Head
from gazed.rig import load_rig

CAMERA = load_rig(CABIN_RIG).camera


def render_iris(x_mm, y_mm, radius_mm=5.5):
    y, x = (np.mgrid[:PATCH_SIZE_PX, :PATCH_SIZE_PX] - PATCH_CENTRE_PX) / PX_PER_MM
    iris_mask = np.hypot(x - x_mm, y - y_mm) < radius_mm
    return cv2.GaussianBlur(np.where(iris_mask, 50, 120).astype(np.uint8), (0, 0), 0.6)


@pytest.mark.parametrize(("x_mm", "y_mm", "radius_mm"), [(0, 0, 5.5), (4, -2, 6.3), (-5, 3, 5.0)])
def test_iris_outline_recovers_circle_from_initial_error_of_1_mm(x_mm, y_mm, radius_mm):
    log_image = descriptors.compute_log_image(render_iris(x_mm, y_mm, radius_mm))
    initial_centre_px = PATCH_CENTRE_PX + PX_PER_MM * np.array([x_mm + 0.8, y_mm - 0.6])
    outline = np.empty(descriptors.OUTLINE_LENGTH, np.float32)
    descriptors.compute_iris_outline(log_image, *initial_centre_px.tolist(), outline)
    assert outline[-3:] == pytest.approx([x_mm, y_mm, radius_mm], abs=0.6)


def test_block_intensities_locate_iris_and_are_invariant_to_gain():
    low_gain_intensities, high_gain_intensities = (
        descriptors.compute_block_intensities(gain * render_iris(5.3, 0)) for gain in (1, 2)
    )
    assert np.unravel_index(low_gain_intensities.argmin(), (3, 5)) == (1, 3)
    assert high_gain_intensities == pytest.approx(low_gain_intensities, abs=1e-3)


@pytest.mark.parametrize("intensity", [0, 255])
def test_descriptors_are_finite_for_uniform_patch_and_out_of_range_centre(intensity):
    patch = np.full((PATCH_SIZE_PX, PATCH_SIZE_PX), intensity, np.uint8)
    log_image = descriptors.compute_log_image(patch)
    histograms = np.zeros(descriptors.GRADIENT_LENGTH, np.float32)
    outline = np.zeros(descriptors.OUTLINE_LENGTH, np.float32)
    descriptors.compute_gradient_histograms(log_image, histograms)
    descriptors.compute_iris_outline(log_image, -500.0, 900.0, outline)
    assert np.isfinite([*descriptors.compute_block_intensities(patch), *histograms, *outline]).all()


@pytest.mark.parametrize("seed", range(20))
def test_eye_frame_conversions_round_trip_for_random_poses(seed):
    rng = np.random.default_rng(seed)
    camera = msgspec.structs.replace(CAMERA, mirrored=bool(seed % 2), roll_deg=rng.uniform(-180, 180))
    region = EyeRegion(*rng.uniform(100, 700, 2), rng.uniform(1, 4), rng.uniform(-180, 180))
    position_mm = tuple(rng.uniform(-150, 150, 3) + np.array([0, 200, 600]))
    head = Head(position_mm, *rng.uniform(-50, 50, 3), region, region, 1)
    eye_frame = compute_eye_frame(camera, head, side=seed // 2 % 2)
    angles_deg = cmath.rect(rng.uniform(0, 85), rng.uniform(-3, 3))
    assert eye_frame.to_angles_deg(eye_frame.to_direction(angles_deg)) == pytest.approx(angles_deg)
    assert eye_frame.to_px(eye_frame.to_mm(30.0, 40.0)) == pytest.approx(30 + 40j)


def test_rightward_gaze_is_nasal_for_left_eye_and_temporal_for_right_eye():
    region = EyeRegion(640, 400, 2.5)
    head = Head((0.0, 220.0, 600.0), 0.0, 0.0, 0.0, region, region, 1)
    left_angles_deg, right_angles_deg = (
        compute_eye_frame(CAMERA, head, eye_index).to_angles_deg((0.5, 0.0, -0.866)) for eye_index in (0, 1)
    )
    assert left_angles_deg.real > 25
    assert right_angles_deg.real < -25
    # The camera is below the eyes, so horizontal gaze is above it.
    assert max(left_angles_deg.imag, right_angles_deg.imag) < -15
