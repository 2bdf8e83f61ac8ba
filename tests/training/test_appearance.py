"""Training of the appearance model on a small synthetic dataset."""

import itertools

import numpy as np

from firmware_tools.training.appearance.dataset import build_dataset, train_model
from firmware_tools.training.appearance.fit import AppearanceHyperparameters
from firmware_tools.training.appearance.synthetic_samples import generate_subject_samples
from gazed.gaze.appearance.model import load_model

SMALL_MODEL_HYPERPARAMETERS = AppearanceHyperparameters(
    anchor_count=16, fused_dimension_count=3, rbf_centre_count=20, regressor_ridge=1e-2
)


def compute_mean_error_deg(model, dataset):
    predicted_angles_deg = [model.predict(descriptor).angles_deg for descriptor in dataset.descriptors]
    return np.abs(predicted_angles_deg - dataset.angles_deg @ (1, 1j)).mean()


def test_model_of_six_subjects_beats_constant_baseline_but_not_default_model():
    """If a changed descriptor or eye network degrades the default model, run `gazed-tools train-appearance`."""
    dataset = build_dataset(itertools.islice(generate_subject_samples(index), 18) for index in range(5000, 5008))
    test_set = dataset.select_rows(dataset.subject_indices >= 6)
    small_model = train_model(dataset.select_rows(dataset.subject_indices < 6), SMALL_MODEL_HYPERPARAMETERS)
    default_model = load_model()
    baseline_error_deg = np.linalg.norm(test_set.angles_deg - test_set.angles_deg.mean(0), axis=1).mean()
    small_model_error_deg = compute_mean_error_deg(small_model, test_set)
    assert compute_mean_error_deg(default_model, test_set) < small_model_error_deg < 0.7 * baseline_error_deg
    assert compute_mean_error_deg(default_model, dataset) < 8.5
