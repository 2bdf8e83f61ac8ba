"""The appearance model: training on synthetic views, the model file, and online adaptation."""

import dataclasses

import numpy as np
import pytest

from firmware_tools.training.appearance.fit import AppearanceHyperparameters, fit_model, solve_dmcca
from gazed.errors import GazedError
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY
from gazed.gaze.appearance.model import DEFAULT_MODEL_PATH, load_model
from gazed.gaze.appearance.online_adaptation import BayesianResidualRegressor
from gazed.gaze.appearance.views import DESCRIPTOR_LENGTH
from gazed.gaze.fusion import RADIUS_68_PERCENT_SIGMAS

HYPERPARAMETERS = AppearanceHyperparameters(anchor_count=32, fused_dimension_count=4, rbf_centre_count=60)


def generate_samples(sample_count, seed, noise_sigma=0.05):
    """Return two noisy views that are different nonlinear functions of the same angles, and those angles."""
    rng = np.random.default_rng(seed)
    angles_deg = rng.uniform(-30, 30, (sample_count, 2))
    views = [np.sin(angles_deg / 25), np.hstack([angles_deg / 30, (angles_deg / 30) ** 2]) @ np.tri(4)]
    return [view + rng.normal(0, noise_sigma, view.shape) for view in views], angles_deg


def train_model(sample_count):
    views, angles_deg = generate_samples(sample_count, 0)
    return fit_model(views, angles_deg, np.round(angles_deg / 10), HYPERPARAMETERS)


def predict_samples(model, views):
    return [model.predict(descriptor) for descriptor in np.hstack(views).astype(np.float32)]


@pytest.fixture(scope="module")
def model():
    return train_model(1500)


def test_dmcca_ignores_shared_component_that_is_independent_of_class():
    rng = np.random.default_rng(0)
    class_labels = rng.integers(5, size=3000)
    lighting_component = 5 * rng.standard_normal(3000)
    views = [
        np.column_stack([class_labels - class_labels.mean(), lighting_component]) + rng.normal(0, 0.3, (3000, 2))
        for _ in range(3)
    ]
    for projection in solve_dmcca(views, class_labels, 1e-6, 1):
        assert abs(projection[1, 0]) < 0.02 * abs(projection[0, 0])


def test_model_predicts_held_out_samples_with_calibrated_sigma(model):
    views, angles_deg = generate_samples(600, 1)
    predictions = predict_samples(model, views)
    errors_deg = np.abs([prediction.angles_deg for prediction in predictions] - angles_deg @ (1, 1j))
    radii_deg = [RADIUS_68_PERCENT_SIGMAS * prediction.sigma_deg for prediction in predictions]
    assert errors_deg.mean() < 1.5
    assert 0.58 < np.mean(errors_deg < radii_deg) < 0.78
    assert np.mean([prediction.outlier_score < 3 for prediction in predictions]) > 0.98


def test_outlier_score_exceeds_three_sigma_for_inconsistent_views(model):
    (first_view, second_view), _ = generate_samples(200, 2)
    predictions = predict_samples(model, [first_view, 8 - second_view])
    assert np.mean([prediction.outlier_score > 3 for prediction in predictions]) > 0.9


def test_kernel_dmcca_recovers_radius_that_linear_dmcca_cannot():
    rng = np.random.default_rng(0)
    radii = rng.uniform(0.3, 2, 2000)
    directions = rng.standard_normal((2, 2000, 4))
    views = list(radii[:, None] * directions / np.linalg.norm(directions, axis=2, keepdims=True))

    def compute_correlation(anchor_count):
        hyperparameters = dataclasses.replace(HYPERPARAMETERS, anchor_count=anchor_count, fused_dimension_count=1)
        model = fit_model(views, np.column_stack([radii, radii]), np.round(4 * radii), hyperparameters)
        features = [prediction.fused_features[0] for prediction in predict_samples(model, views)]
        return abs(np.corrcoef(features, radii)[0, 1])

    assert compute_correlation(anchor_count=0) < 0.2
    assert compute_correlation(anchor_count=32) > 0.9


def test_model_size_is_independent_of_training_set_size(model):
    def list_shapes(model):
        return [array.shape for array in (*model.fusion, *model.regressor)]

    assert list_shapes(train_model(4000)) == list_shapes(model)


def test_saved_model_has_released_keys_and_gives_identical_predictions(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    views, _ = generate_samples(20, 3)
    expected = [prediction[:3] for prediction in predict_samples(model, views)]
    assert [prediction[:3] for prediction in predict_samples(load_model(path), views)] == expected
    with np.load(path) as saved_archive, np.load(DEFAULT_MODEL_PATH) as released_archive:
        assert set(saved_archive) == set(released_archive)


@pytest.mark.parametrize("size_bytes", [0, 10, 5000])
def test_load_model_names_truncated_file(tmp_path, size_bytes):
    path = tmp_path / "truncated.npz"
    path.write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:size_bytes])
    with pytest.raises(GazedError, match=r"truncated\.npz: not an appearance model"):
        load_model(path)


def test_load_model_names_missing_key(tmp_path):
    with np.load(DEFAULT_MODEL_PATH) as released_archive:
        np.savez(
            tmp_path / "model.npz", **{key: array for key, array in released_archive.items() if key != "usual_distance"}
        )
    with pytest.raises(GazedError, match="usual_distance"):
        load_model(tmp_path / "model.npz")


def test_default_model_matches_descriptor_and_totals_under_3_mb_with_feature_networks():
    assert len(load_model().fusion.mean) == DESCRIPTOR_LENGTH
    paths = [DEFAULT_MODEL_PATH, DEFAULT_WEIGHTS_DIRECTORY / "coarse.onnx", DEFAULT_WEIGHTS_DIRECTORY / "fine.onnx"]
    assert sum(path.stat().st_size for path in paths) < 3_000_000


def test_residual_regressor_removes_subject_bias_despite_outliers(model):
    views, angles_deg = generate_samples(300, 4)
    predictions = predict_samples(model, views)
    target_angles_deg = 1.1 * angles_deg @ (1, 1j) + (4 - 3j)
    regressor = BayesianResidualRegressor(len(model.fusion.offset))
    assert regressor.correct_prediction(predictions[0]) == pytest.approx(predictions[0][:2])
    for index in range(100):
        regressor.update_posterior(predictions[index], target_angles_deg[index] + (15 if index % 10 == 9 else 0))
    held_out = predictions[100:]
    corrected_angles_deg, sigmas_deg = zip(*map(regressor.correct_prediction, held_out), strict=True)
    assert np.abs(corrected_angles_deg - target_angles_deg[100:]).mean() < 1.7
    assert all(sigma_deg < prediction.sigma_deg for sigma_deg, prediction in zip(sigmas_deg, held_out, strict=True))


@pytest.mark.timeout(100)
def test_train_appearance_rejects_missing_output_directory_before_training(run_in_process, tmp_path):
    process = run_in_process("gazed-tools", "train-appearance", "-o", tmp_path / "missing/model.npz")
    assert process.returncode == 1
    assert "missing/model.npz" in process.stderr
