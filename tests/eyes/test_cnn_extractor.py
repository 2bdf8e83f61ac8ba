import dataclasses
import math

import numpy as np
import pytest

from gazed.camera.frame import Frame
from gazed.eyes.cnn_model import EyeNetwork
from gazed.eyes.extractor import EyeSettings, create_extractor
from gazed.eyes.features import EyeFeatures
from tests.support.eye_images import compute_glint_errors_px, compute_pupil_error_px, render_eye_image


@pytest.fixture(scope="module")
def shared_extractor():
    return create_extractor(EyeSettings())


@pytest.fixture
def extractor(shared_extractor):
    shared_extractor.reset()
    return shared_extractor


@pytest.fixture
def inference_calls(monkeypatch):
    """A list that receives one element per network inference."""
    recorded_calls = []
    run_inference = EyeNetwork.run_inference

    def record_inference(network, patches):
        recorded_calls.append(len(patches))
        return run_inference(network, patches)

    monkeypatch.setattr(EyeNetwork, "run_inference", record_inference)
    return recorded_calls


def extract_frame(extractor, image, region, index, rate_hz=60):
    (features,) = extractor.extract_features(Frame(image, index / rate_hz, index), [region]).features
    return features


def extract_sequence(extractor, inference_calls, rendered_eyes):
    """Return the features of each frame, and whether a network ran in each frame."""
    features, ran_inference = [], []
    for index, (image, _, region) in enumerate(rendered_eyes):
        inference_calls.clear()
        features.append(extract_frame(extractor, image, region, index))
        ran_inference.append(bool(inference_calls))
    return features, ran_inference


def test_extractor_locates_pupil_and_glints_with_subpixel_accuracy(extractor):
    pupil_errors_px, glint_errors_px = [], []
    for seed in range(12):
        image, ground_truth, _ = render_eye_image(seed, np.random.default_rng(seed).uniform(-150, 150, 3))
        features = extractor.extract_still_features(image)
        assert features.state == "open"
        assert features.pupil.major_px == pytest.approx(ground_truth.features.pupil.major_px, rel=0.06)
        pupil_errors_px.append(compute_pupil_error_px(features, ground_truth))
        glint_errors_px += compute_glint_errors_px(features, ground_truth)
    assert np.mean(pupil_errors_px) < 0.12
    assert np.mean(glint_errors_px) < 0.06


@pytest.mark.parametrize(("px_per_mm", "pupil_radius_mm"), [(1.8, 1.0), (4, 3.5), (9, 3.4)])
def test_extractor_locates_pupil_with_radius_from_2_to_35_px(extractor, px_per_mm, pupil_radius_mm):
    image, ground_truth, _ = render_eye_image(1, px_per_mm=px_per_mm, pupil_radius_mm=pupil_radius_mm)
    assert compute_pupil_error_px(extractor.extract_still_features(image), ground_truth) < 0.5


@pytest.mark.parametrize("led_count", range(1, 9))
def test_extractor_returns_one_glint_per_led(extractor, led_count):
    image, ground_truth, _ = render_eye_image(2, (0, 0, 0), led_count=led_count)
    features = extractor.extract_still_features(image)
    assert len(features.glints) == led_count
    assert max(compute_glint_errors_px(features, ground_truth)) < 0.3


def test_pupil_and_glint_errors_stay_constant_when_glint_crosses_pupil_contour(extractor):
    errors_px, contour_distances_px = [], []
    for target_x_mm in range(-40, 200, 20):
        image, ground_truth, _ = render_eye_image(4, (target_x_mm, 0, 0), led_count=1, pupil_radius_mm=1.6)
        features = extractor.extract_still_features(image)
        pupil = ground_truth.features.pupil
        glint_x, glint_y = ground_truth.features.glints_px[0]
        errors_px.append((features.pupil.x - pupil.x, features.pupil.y - pupil.y, features.glints[0].x - glint_x))
        contour_distances_px.append(math.hypot(glint_x - pupil.x, glint_y - pupil.y) - pupil.major_px / 2)
    assert min(contour_distances_px) < -1 < 1 < max(contour_distances_px)
    assert np.abs(errors_px - np.mean(errors_px, axis=0)).max() < 0.12


def test_pupil_has_low_vertical_bias_when_partially_occluded_by_eyelid(extractor):
    errors_y_px = []
    for seed in range(40):
        image, ground_truth, _ = render_eye_image(seed, (0, 0, 0), openness=0.7, pupil_radius_mm=2.6)
        if 0.55 < ground_truth.pupil_visible_fraction < 0.85:
            errors_y_px.append(extractor.extract_still_features(image).pupil.y - ground_truth.features.pupil.y)
    assert len(errors_y_px) >= 8
    assert abs(np.median(errors_y_px)) < 0.5  # the centroid of the visible part is 1 to 3 px lower


@pytest.mark.parametrize(("openness", "expected_state"), [(0.0, "closed"), (0.6, "open"), (1.0, "open")])
def test_extractor_measures_opening_and_returns_pupil_only_for_open_eye(extractor, openness, expected_state):
    image, ground_truth, _ = render_eye_image(5, openness=openness)
    features = extractor.extract_still_features(image)
    assert features.opening_mm == pytest.approx(ground_truth.opening_mm, abs=1.5)
    assert features.state == expected_state
    assert (features.pupil is None) == (expected_state == "closed")


@pytest.mark.parametrize("seed", range(6))
def test_state_is_open_for_downward_gaze(extractor, seed):
    image, _, _ = render_eye_image(seed, (0, -500, 0))
    assert extractor.extract_still_features(image).state == "open"


@pytest.mark.parametrize("occlusion", ["sunglasses", "glare"])
@pytest.mark.parametrize("seed", range(4))
def test_state_is_unknown_for_occluded_eye(extractor, occlusion, seed):
    image, _, _ = render_eye_image(seed, occlusion=occlusion)
    assert extractor.extract_still_features(image) == EyeFeatures("unknown", None, None, ())


@pytest.mark.parametrize("shape", [(1, 1), (3, 400), (90, 90), (1500, 2000)])
@pytest.mark.parametrize("intensity_range", [(0, 1), (255, 256), (0, 256), (100, 110)])
def test_state_is_unknown_for_uniform_or_noise_image(extractor, shape, intensity_range):
    features = extractor.extract_still_features(np.random.default_rng(0).integers(*intensity_range, shape, np.uint8))
    assert features.state == "unknown"
    assert features.pupil is None


def test_extractor_reacquires_pupil_after_saccade_during_blink(extractor):
    eye_states = []
    for index, (target_x_mm, openness) in enumerate([(-300, 1), (-300, 1), (0, 0), (0, 0), (300, 1), (-300, 1)]):
        image, ground_truth, region = render_eye_image(6, (target_x_mm, 0, 0), openness=openness)
        features = extract_frame(extractor, image, region, index)
        eye_states.append(features.state)
        assert compute_pupil_error_px(features, ground_truth) < 0.4 if openness else features.pupil is None
    assert eye_states == ["open", "open", "closed", "closed", "open", "open"]


def test_result_has_one_detection_per_region(extractor):
    image, ground_truth, region = render_eye_image(6)
    frame = Frame(image, 0.0, 0)
    result = extractor.extract_features(frame, [region, region])
    assert len(result.features) == len(result.detections) == 2
    assert all(compute_pupil_error_px(detection, ground_truth) < 1 for detection in result.detections)
    assert extractor.extract_features(frame, []) == ((), ())


def test_inference_cache_skips_most_inference_and_keeps_precision_during_slow_pursuit(extractor, inference_calls):
    rendered_eyes = [render_eye_image(6, (2.0 * index, 0, 0)) for index in range(18)]  # 3 degrees in total
    features, ran_inference = extract_sequence(extractor, inference_calls, rendered_eyes)
    assert 3 <= sum(ran_inference) <= 9
    expected_x_px = [ground_truth.features.pupil.x for _, ground_truth, _ in rendered_eyes]
    assert np.ptp(np.subtract([eye.pupil.x for eye in features], expected_x_px)) < 0.1


def test_inference_cache_hits_when_only_head_position_changes(extractor, inference_calls):
    stationary_input = image, ground_truth, region = render_eye_image(6)
    shifted_input = (
        np.roll(image, (3, 5), (0, 1)),
        ground_truth,
        dataclasses.replace(region, x=region.x + 5, y=region.y + 3),
    )
    (_, stationary_features, shifted_features), ran_inference = extract_sequence(
        extractor, inference_calls, [stationary_input, stationary_input, shifted_input]
    )
    assert not ran_inference[-1]
    assert (
        shifted_features.pupil.x - stationary_features.pupil.x,
        shifted_features.pupil.y - stationary_features.pupil.y,
    ) == pytest.approx((5, 3), abs=0.02)


@pytest.mark.parametrize(
    "change", [{"openness": 0.85}, {"target_mm": (90, 40, 0)}, {"led_count": 1}, {"occlusion": "glare"}], ids=str
)
def test_inference_cache_misses_in_first_frame_after_change(extractor, inference_calls, change):
    original_input, changed_input = render_eye_image(6), render_eye_image(6, **change)
    _, ran_inference = extract_sequence(extractor, inference_calls, [original_input, original_input, changed_input])
    assert ran_inference == [True, False, True]


@pytest.mark.parametrize("rate_hz", [15, 60])
@pytest.mark.parametrize("seed", range(8))
def test_blink_filter_rejects_inaccurate_pupil_of_nearly_closed_eye(extractor, seed, rate_hz):
    rendered_eyes = {openness: render_eye_image(seed, (0, 0, 0), openness=openness) for openness in (1, 0.3, 0)}
    for index, openness in enumerate([1, 1, 0.3, 0, 0, 0.3, 1]):
        image, ground_truth, region = rendered_eyes[openness]
        features = extract_frame(extractor, image, region, index, rate_hz)
        assert features.pupil or openness < 1
        assert not features.pupil or compute_pupil_error_px(features, ground_truth) < 1.5
