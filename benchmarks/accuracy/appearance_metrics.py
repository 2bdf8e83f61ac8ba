"""Error metrics and the ablation table of `appearance-ablations` and `appearance-daylight`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from benchmarks.common.tables import print_table_header, print_table_row
from firmware_tools.training.appearance.dataset import AppearanceDataset, train_model
from firmware_tools.training.appearance.fit import AppearanceHyperparameters
from gazed.gaze.appearance.model import AppearanceModel, AppearancePrediction
from gazed.gaze.appearance.views import VIEW_SLICES

THESIS_VIEW_NAMES = ("landmarks", "vector", "iris", "15d")


def predict_eyes(
    model: AppearanceModel, eyes: AppearanceDataset, view_slices: Sequence[slice]
) -> list[AppearancePrediction]:
    return list(map(model.predict, np.hstack([eyes.descriptors[:, view_slice] for view_slice in view_slices])))


def compute_binocular_error_deg(eyes: AppearanceDataset, estimates: Sequence[tuple[complex, float]]) -> float:
    """Return the mean error per image, given the angles and sigma of each eye in degrees.

    As in the tracker, the eyes of an image are fused by inverse variance.
    """
    errors_deg = np.array([angles_deg for angles_deg, _ in estimates]) - eyes.angles_deg @ (1, 1j)
    weights = np.array([sigma_deg**-2 for _, sigma_deg in estimates])
    _, image_indices = np.unique(eyes.sample_indices, return_inverse=True)
    yaw_errors_deg = np.where(eyes.flipped, -errors_deg.real, errors_deg.real)
    weighted_sums_deg = [
        np.bincount(image_indices, weights * axis_errors_deg) for axis_errors_deg in (yaw_errors_deg, errors_deg.imag)
    ]
    return float(np.mean(np.hypot(*weighted_sums_deg) / np.bincount(image_indices, weights)))


def measure_model_error_deg(model: AppearanceModel, eyes: AppearanceDataset, view_slices: Sequence[slice]) -> float:
    predictions = predict_eyes(model, eyes, view_slices)
    return compute_binocular_error_deg(
        eyes, [(prediction.angles_deg, prediction.sigma_deg) for prediction in predictions]
    )


def print_ablations(
    training_set: AppearanceDataset,
    test_set: AppearanceDataset,
    hyperparameters: AppearanceHyperparameters,
    view_names: Sequence[str],
) -> None:
    thesis_names = [name for name in THESIS_VIEW_NAMES if name in view_names]
    single_views = [[name] for name in view_names]
    linear_hyperparameters = dataclasses.replace(hyperparameters, anchor_count=0)
    print_table_header("Views", "DMCCA", "Kernel DMCCA")
    for names in (*single_views, ["iris", "15d"], thesis_names, [*thesis_names, "network"], view_names):
        view_slices = [VIEW_SLICES[name] for name in names]
        errors_deg = [
            measure_model_error_deg(
                train_model(training_set, variant_hyperparameters, view_slices), test_set, view_slices
            )
            for variant_hyperparameters in (linear_hyperparameters, hyperparameters)
        ]
        print_table_row(", ".join(names), *(f"{error_deg:.2f}" for error_deg in errors_deg))
