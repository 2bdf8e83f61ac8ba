"""The appearance model: kernel DMCCA fuses the views, and a radial basis function (RBF) regressor predicts gaze.

Kernels are evaluated against a fixed number of anchors and centres (the Nystrom approximation), so the inference cost
does not depend on the size of the training set.
"""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

DEFAULT_MODEL_PATH = Path(__file__).with_name("model.npz")
MODEL_FORMAT_VERSION = 1
OUTLIER_THRESHOLD_SIGMAS = 3.0  # Rabba's three-sigma rule
MAX_SHRINKAGE_CORRECTION = 0.2  # a more strongly shrunk prediction is too uninformative to rescale further

# The keys of the model file, in the field order of ViewFusion and RbfRegressor.
FUSION_KEYS = ("edges", "mean", "gain", "anchors", "linear", "kernel", "offset")
REGRESSOR_KEYS = ("centres", "weights", "usual_distance", "usual_gaze_deg")
HALF_PRECISION_KEYS = ("anchors", "centres")  # training rounds them before fitting the rest, so this is lossless

_INTERCEPT = np.ones(1, np.float32)


class ViewFusion(NamedTuple):
    """Projects each view of a descriptor into the common space."""

    view_boundaries: NDArray[np.int64]  # indices into the descriptor
    mean: FloatArray
    gain: FloatArray
    anchors: FloatArray  # standardized descriptors; empty for linear DMCCA
    linear_weights: FloatArray  # shape (common dimensions, descriptor length)
    kernel_weights: FloatArray  # shape (views, common dimensions, anchors)
    offset: FloatArray


class RbfRegressor(NamedTuple):
    centres: FloatArray  # in the fused space
    # Rows: both angles and the log of sigma. Columns: intercept, descriptor, fused features, RBF activations.
    weights: FloatArray
    log_distance_statistics: FloatArray  # mean and sigma of the training samples' log distance to the nearest centre
    gaze_statistics_deg: FloatArray  # rows: mean and sigma of the training samples' angles


class AppearancePrediction(NamedTuple):
    angles_deg: complex
    sigma_deg: float  # per angle, for a subject who is not in the training set
    outlier_score: float  # the distance from the training samples, in standard deviations
    fused_features: FloatArray


class AppearanceModel(NamedTuple):
    fusion: ViewFusion
    regressor: RbfRegressor

    def predict(self, descriptor: FloatArray) -> AppearancePrediction:
        standardized_descriptor, fused_features = fuse_views(*self.fusion, descriptor)
        rbf_centres, weights, (distance_mean, distance_sigma), _ = self.regressor
        activations = evaluate_rbf_kernel(fused_features, rbf_centres, 0)
        x, y, log_sigma = (
            weights @ np.concatenate((_INTERCEPT, standardized_descriptor, fused_features, activations))
        ).tolist()
        outlier_score = float((compute_log_distance(activations) - distance_mean) / distance_sigma)
        return AppearancePrediction(complex(x, y), math.exp(log_sigma), outlier_score, fused_features)

    def correct_shrinkage(self, prediction: AppearancePrediction) -> AppearancePrediction:
        """Undo the regression's shrinkage towards the mean training gaze, which would underestimate large angles."""
        gaze_means_deg, gaze_sigmas_deg = self.regressor.gaze_statistics_deg.tolist()
        angles_deg = prediction.angles_deg.real, prediction.angles_deg.imag
        x, y = (
            angle_deg + (angle_deg - mean) * min((prediction.sigma_deg / sigma) ** 2, MAX_SHRINKAGE_CORRECTION)
            for angle_deg, mean, sigma in zip(angles_deg, gaze_means_deg, gaze_sigmas_deg, strict=True)
        )
        return prediction._replace(angles_deg=complex(x, y))

    def save(self, path: Path) -> None:
        arrays_by_key: dict[str, Any] = dict(
            zip(FUSION_KEYS + REGRESSOR_KEYS, (*self.fusion, *self.regressor), strict=True)
        )
        arrays_by_key |= {key: arrays_by_key[key].astype(np.float16) for key in HALF_PRECISION_KEYS}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, format=MODEL_FORMAT_VERSION, **arrays_by_key)


def load_model(path: Path = DEFAULT_MODEL_PATH) -> AppearanceModel:
    message = f"{path}: not an appearance model of format {MODEL_FORMAT_VERSION}"
    try:
        with np.load(path) as file:
            if file["format"] != MODEL_FORMAT_VERSION:
                raise ValueError(f"its format is {file['format']}")
            arrays_by_key = {key: file[key] for key in FUSION_KEYS + REGRESSOR_KEYS}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise GazedError(f"{message} ({error}); reinstall gazed") from error
    arrays_by_key |= {key: arrays_by_key[key].astype(np.float32) for key in HALF_PRECISION_KEYS}
    fusion = ViewFusion(*(arrays_by_key[key] for key in FUSION_KEYS))
    return AppearanceModel(fusion, RbfRegressor(*(arrays_by_key[key] for key in REGRESSOR_KEYS)))


def compute_log_distance(activations: FloatArray) -> float:
    """Return the log of the distance to the nearest centre, from the RBF activations of all centres."""
    return math.log(1e-9 - math.log(max(float(activations.max()), 1e-30))) / 2


@jit_compile
def _compute_dot_product(vector: FloatArray, weights: FloatArray) -> np.float32:
    """Return the dot product of `vector` and the leading elements of `weights`, without requiring BLAS."""
    product_sum = np.float32(0)
    for index in range(len(vector)):
        product_sum += vector[index] * weights[index]
    return product_sum


@jit_compile
def evaluate_rbf_kernel(point: FloatArray, centres: FloatArray, start_column: int) -> FloatArray:
    """Return the Gaussian kernel between `point` and each row of `centres`, from `start_column` onwards."""
    activations = np.empty(len(centres), np.float32)
    for row in range(len(centres)):
        centre = centres[row, start_column:]
        squared_distance = np.float32(0)
        for index in range(len(point)):
            squared_distance += (point[index] - centre[index]) * (point[index] - centre[index])
        activations[row] = math.exp(-squared_distance)
    return activations


@jit_compile
def fuse_views(
    view_boundaries: NDArray[np.int64],
    mean: FloatArray,
    gain: FloatArray,
    anchors: FloatArray,
    linear_weights: FloatArray,
    kernel_weights: FloatArray,
    offset: FloatArray,
    descriptor: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the standardized `descriptor`, and the concatenated projections of its views."""
    standardized_descriptor = np.empty(len(mean), np.float32)
    for index in range(len(mean)):
        standardized_descriptor[index] = (descriptor[index] - mean[index]) * gain[index]
    fused_features = np.empty(len(offset), np.float32)
    for view_index in range(len(view_boundaries) - 1):
        start_column = view_boundaries[view_index]
        view = standardized_descriptor[start_column : view_boundaries[view_index + 1]]
        activations = evaluate_rbf_kernel(view, anchors, start_column)
        for dimension_index in range(len(linear_weights)):
            index = view_index * len(linear_weights) + dimension_index
            fused_features[index] = (
                offset[index]
                + _compute_dot_product(view, linear_weights[dimension_index, start_column:])
                + _compute_dot_product(activations, kernel_weights[view_index, dimension_index])
            )
    return standardized_descriptor, fused_features
