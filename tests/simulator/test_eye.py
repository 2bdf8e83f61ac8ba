"""The simulator's eye optics against closed-form results, and its ray tracer against its projected features."""

import dataclasses
import math

import numpy as np
import pytest

from gazed.rig import Camera
from gazed.simulator.eye.eyeball import (
    Eyeball,
    SimulatedEyePose,
    compute_eye_rotation,
    compute_visual_axis,
    sample_eyeballs,
)
from gazed.simulator.eye.optics import REFRACTIVE_INDEX, project_eye_features
from gazed.simulator.eye.region import sample_eye_region
from gazed.simulator.eye.tracer import SimulatedEye, render_eye
from gazed.simulator.eye.view import RenderWindow, SceneLighting

FOCAL_PX = 3000.0
DISTANCE_MM = 600.0
LED_SPACING_MM = 120.0
CAMERA = Camera((200, 200), (FOCAL_PX, FOCAL_PX), (99.5, 99.5), (0, 0, 0), (0, 0, 1))
CENTRE_MM = np.array([0.0, 0.0, DISTANCE_MM])
FRONTAL_POSE = SimulatedEyePose(CENTRE_MM, np.eye(3), np.eye(3))
LEDS_MM = np.array([(-LED_SPACING_MM / 2, 0.0, 0.0), (LED_SPACING_MM / 2, 0.0, 0.0)])


def render_uniform_eye(pose, led_intensities=(0.5, 0.5), leds_mm=LEDS_MM, glint_gain=1.0):
    """Render an eye with an untextured iris and no eyelid shadow."""
    region = sample_eye_region(np.random.default_rng(3))
    materials = region.materials._replace(eyelid_shadow_darkness=0.0, iris_albedo=0.3, pupil_albedo=0.02)
    region = dataclasses.replace(region, materials=materials, iris_texture=np.ones_like(region.iris_texture))
    lighting = SceneLighting(leds_mm, np.array(led_intensities), glint_gain=glint_gain)
    return render_eye(
        SimulatedEye("left", Eyeball(), region), pose, lighting, CAMERA, RenderWindow(0, 0, 200, 200), 0.7
    )


def test_projected_pupil_size_matches_paraxial_magnification():
    eyeball = Eyeball()
    pupil = project_eye_features(eyeball, dataclasses.replace(FRONTAL_POSE, pupil_radius_mm=0.5), CAMERA, LEDS_MM).pupil
    magnification = 1 / (1 - eyeball.pupil_depth_mm * (REFRACTIVE_INDEX - 1) / REFRACTIVE_INDEX / eyeball.radius_mm)
    image_distance_mm = DISTANCE_MM - eyeball.apex_mm + magnification * eyeball.pupil_depth_mm / REFRACTIVE_INDEX
    assert pupil.major_px == pytest.approx(FOCAL_PX * magnification / image_distance_mm, rel=0.002)


def test_projected_glint_spacing_matches_convex_mirror_equation():
    eyeball = Eyeball()
    first_position_px, second_position_px = project_eye_features(eyeball, FRONTAL_POSE, CAMERA, LEDS_MM).glints_px
    focal_length_mm = eyeball.radius_mm / 2
    image_distance_mm = DISTANCE_MM - eyeball.apex_mm + focal_length_mm
    glint_spacing_mm = LED_SPACING_MM * focal_length_mm / image_distance_mm
    assert first_position_px[0] - second_position_px[0] == pytest.approx(
        FOCAL_PX * glint_spacing_mm / image_distance_mm, rel=0.01
    )


@pytest.mark.parametrize("seed", range(20))
def test_eye_rotation_aims_visual_axis_at_target(seed):
    rng = np.random.default_rng(seed)
    eyeball = sample_eyeballs(rng)[seed % 2]
    target_mm = rng.uniform(-300, 300, 3)
    rotation = compute_eye_rotation(eyeball, CENTRE_MM, np.eye(3), target_mm, rng.uniform(-8, 8))
    origin_mm, direction = compute_visual_axis(eyeball, SimulatedEyePose(CENTRE_MM, np.eye(3), rotation))
    assert np.linalg.norm(np.cross(target_mm - origin_mm, direction)) < 1e-3


def test_projected_glints_are_nan_at_large_eye_rotation():
    rotation = compute_eye_rotation(Eyeball(), CENTRE_MM, np.eye(3), np.array([1500.0, 0.0, 0.0]))
    features = project_eye_features(Eyeball(), SimulatedEyePose(CENTRE_MM, np.eye(3), rotation), CAMERA, LEDS_MM)
    assert np.isnan(features.glints_px).all()


def test_rendered_pupil_matches_projected_centre_and_area():
    rotation = compute_eye_rotation(Eyeball(), CENTRE_MM, np.eye(3), np.array([120.0, -40.0, 0.0]))
    eye = render_uniform_eye(SimulatedEyePose(CENTRE_MM, np.eye(3), rotation, 1.5), glint_gain=0.0)
    pupil = eye.features.pupil
    rows, columns = np.mgrid[:200, :200]
    radial_distances_px = np.hypot(columns - pupil.x, rows - pupil.y)
    iris_level = np.median(eye.brightness[abs(radial_distances_px - 0.7 * pupil.major_px) < 1])
    pupil_level = eye.brightness[radial_distances_px < 3].mean()
    coverage_map = (
        (radial_distances_px < 0.7 * pupil.major_px) * (iris_level - eye.brightness) / (iris_level - pupil_level)
    )
    centroid_px = np.average(columns, weights=coverage_map), np.average(rows, weights=coverage_map)
    assert centroid_px == pytest.approx((pupil.x, pupil.y), abs=0.02)
    assert coverage_map.sum() == pytest.approx(math.pi * pupil.major_px * pupil.minor_px / 4, rel=0.03)


def test_rendered_brightness_is_linear_in_led_intensity():
    high_intensity_image, low_intensity_image = (
        render_uniform_eye(FRONTAL_POSE, (led_intensity,) * 2).brightness for led_intensity in (0.5, 0.25)
    )
    assert high_intensity_image == pytest.approx(2 * low_intensity_image, abs=1e-4)


def test_rendered_pupil_is_bright_with_on_axis_leds():
    on_axis = render_uniform_eye(FRONTAL_POSE, leds_mm=np.array([(5.0, 0.0, 0.0), (0.0, 5.0, 0.0)]))
    assert on_axis.brightness[106, 100] > 5 * render_uniform_eye(FRONTAL_POSE).brightness[106, 100]


def test_closed_eyelids_occlude_pupil_and_glints():
    open_eye = render_uniform_eye(FRONTAL_POSE)
    assert open_eye.pupil_visible_fraction == 1
    assert list(open_eye.glint_visibility[:2]) == [1, 1]
    closed_eye = render_uniform_eye(dataclasses.replace(FRONTAL_POSE, openness=0.0))
    assert closed_eye.pupil_visible_fraction == 0
    assert not closed_eye.glint_visibility.any()
    assert closed_eye.eyeball_mask.max() == pytest.approx(0, abs=1e-6)
