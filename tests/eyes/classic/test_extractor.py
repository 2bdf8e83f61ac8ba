import cmath
import functools
import math

import cv2
import numpy as np
import pytest

from gazed.camera.frame import Frame
from gazed.examples import KIOSK_RIG
from gazed.eyes.classic.extractor import ClassicEyeExtractor
from gazed.eyes.classic.glints import predict_glint_pattern
from gazed.eyes.classic.graph_pupil import locate_eye_ellipse
from gazed.eyes.classic.preprocessing import preprocess_still
from gazed.eyes.features import EyeFeatures, EyeRegion
from gazed.rig import Camera, Led, Rig, load_rig
from gazed.simulator.eye.optics import project_eye_features
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story

IMAGE_SIZE_PX = 160
PX_PER_MM = 4.0
SUPERSAMPLING_FACTOR = 8
CENTRE_REGION = EyeRegion(80.0, 80.0, PX_PER_MM)

parametrize_methods = pytest.mark.parametrize("method", ["rule", "graph"])


@functools.cache
def draw_eye(pupil=(80, 80, 16, 16, 0), glints=(), opening_mm=10.0, iris_level=90, seed=0):
    """Return a cached, read-only image with exactly known features. `pupil` is x, y, major, minor and angle_deg."""
    pupil_x, pupil_y, major_axis_px, minor_axis_px, angle_deg = pupil
    y, x = (np.indices((IMAGE_SIZE_PX * SUPERSAMPLING_FACTOR,) * 2, np.float32) + 0.5) / SUPERSAMPLING_FACTOR - 0.5
    offsets_px = ((x - pupil_x) + 1j * (y - pupil_y)) * cmath.exp(-1j * math.radians(angle_deg))
    eyeball_image = np.where(np.abs(offsets_px) < 6 * PX_PER_MM, iris_level, 170)
    eyeball_image[np.hypot(offsets_px.real / major_axis_px, offsets_px.imag / minor_axis_px) < 0.5] = 15
    for glint_x, glint_y in glints:
        eyeball_image[np.hypot(x - glint_x, y - glint_y) < 1.2] = 400
    parabola = 1 - ((x - 80) / (14 * PX_PER_MM)) ** 2
    lower_eyelid = 80 + 4 * PX_PER_MM * parabola
    upper_eyelid = lower_eyelid - opening_mm * PX_PER_MM * parabola
    image = np.where((upper_eyelid < y) & (y < lower_eyelid), eyeball_image, 135)
    image[(parabola > 0) & (upper_eyelid - 3 < y) & (y <= upper_eyelid)] = 60  # eyelashes
    image = cv2.resize(image.astype(np.float32), (IMAGE_SIZE_PX, IMAGE_SIZE_PX), interpolation=cv2.INTER_AREA)
    image = cv2.GaussianBlur(image, (0, 0), 0.6) + np.random.default_rng(seed).normal(0, 1.5, image.shape)
    image = image.clip(0, 255).round().astype(np.uint8)
    image.flags.writeable = False
    return image


def extract_features(method, image, rig=None, region=CENTRE_REGION):
    return ClassicEyeExtractor(method, rig).extract_features(Frame(image, 0.0, 0), [region]).features[0]


def get_sorted_glints_px(features):
    return np.array(sorted((glint.x, glint.y) for glint in features.glints))


def make_rig(*led_positions_mm):
    """Return a rig in which `CENTRE_REGION` is on the optical axis at a distance of 600 mm."""
    camera = Camera((IMAGE_SIZE_PX, IMAGE_SIZE_PX), (2400.0, 2400.0), (80.0, 80.0), (0, 0, 0), (0, 0, 1))
    return Rig(camera, tuple(Led((x, y, 0.0)) for x, y in led_positions_mm))


def predict_glints_px(rig):
    glint_pattern_mm = predict_glint_pattern(rig, CENTRE_REGION)
    return tuple((80 + PX_PER_MM * offset_mm.real, 80 + PX_PER_MM * offset_mm.imag) for offset_mm in glint_pattern_mm)


@parametrize_methods
@pytest.mark.parametrize("seed", range(6))
def test_extractor_fits_pupil_ellipse_with_subpixel_accuracy(method, seed):
    rng = np.random.default_rng(seed)
    major_axis_px = rng.uniform(12, 24)
    angle_deg = rng.uniform(0, 180)
    expected = (rng.uniform(65, 95), rng.uniform(74, 80), major_axis_px, 0.8 * major_axis_px, angle_deg)
    features = extract_features(method, draw_eye(expected, seed=seed))
    pupil = features.pupil
    assert features.state == "open"
    assert math.dist((pupil.x, pupil.y), expected[:2]) < min(0.35, 3 * pupil.sigma_px)
    assert (pupil.major_px, pupil.minor_px) == pytest.approx(expected[2:4], abs=1.5)
    assert abs((pupil.angle_deg - angle_deg + 90) % 180 - 90) < 12


@parametrize_methods
def test_pupil_sigma_increases_at_low_contrast(method):
    high_contrast, low_contrast = (
        extract_features(method, draw_eye(iris_level=grey_level)).pupil for grey_level in (110, 35)
    )
    assert math.dist((low_contrast.x, low_contrast.y), (80, 80)) < 0.5
    assert low_contrast.sigma_px > high_contrast.sigma_px


def test_graph_method_returns_iris_centre_when_pupil_has_no_edge():
    pupil = extract_features("graph", draw_eye((88, 76, 16, 16, 0), iris_level=15)).pupil
    assert math.dist((pupil.x, pupil.y), (88, 76)) < 4


@parametrize_methods
def test_glints_on_pupil_contour_are_unbiased(method):
    glint_positions_px = ((74.3, 85.6), (85.7, 85.4))
    features = extract_features(method, draw_eye(glints=glint_positions_px))
    assert get_sorted_glints_px(features) == pytest.approx(np.array(glint_positions_px), abs=0.3)
    assert math.dist((features.pupil.x, features.pupil.y), (80, 80)) < 0.75


@pytest.mark.parametrize("led_count", range(1, 9))
def test_extractor_returns_one_glint_per_led(led_count):
    angles_rad = 0.3 + 2 * np.pi * np.arange(led_count) / led_count
    rig = make_rig(*zip(500 * np.cos(angles_rad), 500 * np.sin(angles_rad), strict=True))
    expected_positions_px = predict_glints_px(rig)
    actual_positions_px = get_sorted_glints_px(extract_features("rule", draw_eye(glints=expected_positions_px), rig))
    assert len(actual_positions_px) == led_count
    assert all(
        np.linalg.norm(actual_positions_px - expected_position_px, axis=1).min() < 0.25
        for expected_position_px in expected_positions_px
    )


def test_extractor_rejects_reflections_that_do_not_match_led_pattern():
    rig = make_rig((-200, -100), (200, 50))
    expected_positions_px = predict_glints_px(rig)
    image = draw_eye(glints=(*expected_positions_px, (92, 68)))
    assert len(extract_features("rule", image).glints) == 3
    actual_positions_px = get_sorted_glints_px(extract_features("rule", image, rig))
    assert actual_positions_px == pytest.approx(np.array(sorted(expected_positions_px)), abs=0.25)
    assert extract_features("rule", image, make_rig((-200, 100), (200, -50))).glints == ()


@pytest.mark.parametrize("opening_mm", [8.0, 10.0, 11.5])
def test_extractor_measures_eyelid_opening(opening_mm):
    features = extract_features("rule", draw_eye(opening_mm=opening_mm))
    assert features.opening_mm == pytest.approx(opening_mm, abs=0.8)


@parametrize_methods
def test_state_of_closed_eye_is_closed_without_glare_and_unknown_with_glare(method):
    image = draw_eye(opening_mm=0).copy()
    assert extract_features(method, image) == EyeFeatures("closed", 0.0)
    cv2.circle(image, (80, 75), 14, 255, cv2.FILLED)
    assert extract_features(method, image) == EyeFeatures("unknown")


@parametrize_methods
def test_state_is_not_closed_for_downward_gaze(method):
    assert extract_features(method, draw_eye((80, 98, 14, 14, 0), opening_mm=5, iris_level=60)).state != "closed"


@parametrize_methods
def test_state_is_unknown_for_uniform_or_noise_image(method):
    rng = np.random.default_rng(0)
    extractor = ClassicEyeExtractor(method)
    images = [np.full((90, 120), grey_level) for grey_level in (0, 128, 255)] + [rng.integers(256, size=(100, 100))]
    images += [rng.normal(grey_level, sigma, (100, 130)) for grey_level in (8, 60, 180) for sigma in (1, 4, 25)]
    images += [rng.integers(256, size=shape) for shape in ((1, 1), (2, 500), (500, 2), (12, 12), (13, 300), (300, 13))]
    for image in images:
        assert extractor.extract_still_features(image.clip(0, 255).astype(np.uint8)) == EyeFeatures()


@parametrize_methods
@pytest.mark.parametrize("scale", [0.5, 1, 3, 9])
def test_extractor_locates_pupil_in_still_image_at_any_scale(method, scale):
    image = cv2.resize(draw_eye((71.3, 77.8, 18, 18, 0)), None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    pupil = ClassicEyeExtractor(method).extract_still_features(image).pupil
    assert ((pupil.x + 0.5) / scale - 0.5, (pupil.y + 0.5) / scale - 0.5) == pytest.approx((71.3, 77.8), abs=0.4)
    assert pupil.major_px / scale == pytest.approx(18, abs=2.5)


@parametrize_methods
@pytest.mark.parametrize("x", [-500.0, -50.0, 3.0, 200.0, 700.0])
def test_extractor_returns_no_pupil_for_region_outside_image(method, x):
    assert extract_features(method, draw_eye(), region=EyeRegion(x, 80.0, PX_PER_MM)).pupil is None


def test_locate_eye_ellipse_ignores_brow_corners():
    rng = np.random.default_rng(0)
    eye_corners = rng.normal((70, 105), (22, 7), (40, 2))
    brow_corners = rng.normal((90, 15), (22, 3), (15, 2))
    centre_px = locate_eye_ellipse(preprocess_still(draw_eye()).region, np.vstack([eye_corners, brow_corners]))
    assert centre_px == pytest.approx((70, 105), abs=7)


@parametrize_methods
def test_extractor_locates_features_of_simulated_kiosk_subject(method):
    rig = load_rig(KIOSK_RIG)
    person = random_person(0)
    posture = seated(rig)
    frame = Simulator(rig, actors=[Actor(person, Story(posture))]).render(0.0)
    for eye, pose in zip(person.eyes, person.compute_eye_poses(posture, None), strict=True):
        ground_truth = project_eye_features(eye.eyeball, pose, rig.camera, rig.led_positions_mm)
        px_per_mm = rig.camera.focal_px[0] / math.dist(pose.centre_mm, rig.camera.position_mm)
        region = EyeRegion(ground_truth.pupil.x + 9, ground_truth.pupil.y - 5, px_per_mm)
        features = extract_features(method, frame.pixels, rig, region)
        assert math.dist((features.pupil.x, features.pupil.y), (ground_truth.pupil.x, ground_truth.pupil.y)) < 0.6
        assert get_sorted_glints_px(features) == pytest.approx(
            np.array(sorted(map(tuple, ground_truth.glints_px))), abs=0.25
        )
