"""Fit kernel DMCCA (discriminative multiple canonical correlation analysis) and an RBF regressor to eye descriptors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from gazed.gaze.appearance.model import (
    AppearanceModel,
    RbfRegressor,
    ViewFusion,
    compute_log_distance,
    evaluate_rbf_kernel,
    fuse_views,
)
from gazed.numeric.arrays import FloatArray

REWEIGHTING_ITERATIONS = 3
HUBER_THRESHOLD_DEG = 2.0  # the regression loss is quadratic below this error and linear above it
LOG_SIGMA_RIDGE = 1e-3
MEAN_LOG_RADIUS = (math.log(2) - np.euler_gamma) / 2  # of a two-dimensional standard normal distribution
# A view with more columns than this is an image descriptor, whose low-variance columns must not be amplified.
MAX_HETEROGENEOUS_VIEW_SIZE = 60


@dataclass(frozen=True)
class AppearanceHyperparameters:
    anchor_count: int = 48  # of the Nyström kernel approximation; 0 gives linear DMCCA
    fused_dimension_count: int = 20
    rbf_centre_count: int = 1000
    view_scale: float = 0.7  # total standard deviation of each view, in kernel widths
    fused_scale: float = 0.7  # total standard deviation of the fused features, in kernel widths
    view_ridge: float = 1e-4
    regressor_ridge: float = 3e-6
    descriptor_weight: float = 0.3  # of the standardized descriptor as a regressor input, next to the fused features


def fit_model(
    views: Sequence[FloatArray],
    angles_deg: FloatArray,
    class_labels: FloatArray,
    hyperparameters: AppearanceHyperparameters,
) -> AppearanceModel:
    """Fit the model to arrays with one row per eye. Eyes with equal rows in `class_labels` belong to the same class."""
    rng = np.random.default_rng(0)
    descriptors = np.hstack(views).astype(np.float32)
    fusion = _fit_fusion(views, class_labels, hyperparameters, rng)
    standardized_descriptors, fused_features = map(
        np.array, zip(*(fuse_views(*fusion, row) for row in descriptors), strict=True)
    )
    return AppearanceModel(
        fusion, _fit_regressor(standardized_descriptors, fused_features, angles_deg, hyperparameters, rng)
    )


def solve_dmcca(
    views: Sequence[FloatArray], class_labels: FloatArray, ridge_penalty: float, dimension_count: int
) -> list[FloatArray]:
    """Return the projection of each centred view, from the generalized eigenproblem (C - D) w = rho D w.

    D is block diagonal, with the covariance of each view. The off-diagonal blocks of C - D are the within-class
    cross-covariances of the views. The between-class cross-covariance is their negative, so the thesis's delta only
    scales rho.
    """
    _, class_indices, class_sizes = np.unique(class_labels, axis=0, return_inverse=True, return_counts=True)
    class_sums = np.zeros((len(class_sizes), sum(view.shape[1] for view in views)))
    np.add.at(class_sums, class_indices.ravel(), np.hstack(views))
    cross_covariance = class_sums.T @ (class_sums / class_sizes[:, None]) / len(class_indices)
    view_covariance = scipy.linalg.block_diag(*(view.T @ view / len(view) for view in views))
    view_covariance = view_covariance + ridge_penalty * np.eye(len(cross_covariance))
    view_boundaries = np.cumsum([0, *(view.shape[1] for view in views)])
    if len(views) > 1:  # a single view keeps its diagonal block, which gives linear discriminant analysis
        for start_column, stop_column in itertools.pairwise(view_boundaries):
            cross_covariance[start_column:stop_column, start_column:stop_column] = 0
    view_size = len(view_covariance)
    eigenvalues, eigenvectors = scipy.linalg.eigh(
        cross_covariance, view_covariance, subset_by_index=(max(view_size - dimension_count, 0), view_size - 1)
    )
    return np.split(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)), view_boundaries[1:-1])


def _fit_fusion(
    views: Sequence[FloatArray],
    class_labels: FloatArray,
    hyperparameters: AppearanceHyperparameters,
    rng: np.random.Generator,
) -> ViewFusion:
    view_boundaries = np.cumsum([0, *(view.shape[1] for view in views)])
    mean = np.hstack(views).mean(0)
    gain = np.hstack([_compute_standardizing_gain(view) for view in views]) * hyperparameters.view_scale
    standardized_descriptors = ((np.hstack(views) - mean) * gain).astype(np.float32)
    anchors = _sample_rows(standardized_descriptors, hyperparameters.anchor_count, rng)
    expanded_views = []
    whitening_matrices = []
    for start_column, stop_column in itertools.pairwise(view_boundaries):
        kernel_features, whitening_matrix = _compute_kernel_features(
            standardized_descriptors[:, start_column:stop_column], anchors[:, start_column:stop_column]
        )
        expanded_views.append(np.hstack([standardized_descriptors[:, start_column:stop_column], kernel_features]))
        whitening_matrices.append(whitening_matrix)
    view_means = [view.mean(0) for view in expanded_views]
    centred_views = [view - view_mean for view, view_mean in zip(expanded_views, view_means, strict=True)]
    projections = solve_dmcca(
        centred_views, class_labels, hyperparameters.view_ridge, hyperparameters.fused_dimension_count
    )

    fused_sigma = math.sqrt(
        sum((view @ projection).var(0).sum() for view, projection in zip(centred_views, projections, strict=True))
    )
    linear_weights, kernel_weights, offsets = [], [], []
    for projection, view_size, whitening_matrix, view_mean in zip(
        projections, np.diff(view_boundaries), whitening_matrices, view_means, strict=True
    ):
        scaled_projection = projection * hyperparameters.fused_scale / fused_sigma
        linear_weights.append(scaled_projection[:view_size].T)
        kernel_weights.append((whitening_matrix @ scaled_projection[view_size:]).T)
        offsets.append(-view_mean @ scaled_projection)
    fusion_arrays = mean, gain, anchors, np.hstack(linear_weights), np.array(kernel_weights), np.hstack(offsets)
    return ViewFusion(view_boundaries, *map(_convert_to_float32, fusion_arrays))


def _fit_regressor(
    standardized_descriptors: FloatArray,
    fused_features: FloatArray,
    angles_deg: FloatArray,
    hyperparameters: AppearanceHyperparameters,
    rng: np.random.Generator,
) -> RbfRegressor:
    """Fit the gaze by iteratively reweighted ridge regression, and then the log sigma of its residuals."""
    rbf_centres = _sample_rows(fused_features, hyperparameters.rbf_centre_count, rng)
    kernel_features, whitening_matrix = _compute_kernel_features(fused_features, rbf_centres)
    descriptor_weight = hyperparameters.descriptor_weight
    design_matrix = np.hstack(
        [
            np.ones((len(fused_features), 1)),
            descriptor_weight * standardized_descriptors,
            fused_features,
            kernel_features,
        ]
    )
    errors_deg = np.ones(len(design_matrix))
    for _ in range(REWEIGHTING_ITERATIONS):
        sample_weights = 1 / np.maximum(errors_deg, HUBER_THRESHOLD_DEG)
        gaze_weights = _solve_ridge(design_matrix, angles_deg, sample_weights, hyperparameters.regressor_ridge)
        errors_deg = np.linalg.norm(design_matrix @ gaze_weights - angles_deg, axis=1)
    log_sigma_targets = np.log(errors_deg[:, None]) - MEAN_LOG_RADIUS
    log_sigma_weights = _solve_ridge(design_matrix, log_sigma_targets, np.ones(len(design_matrix)), LOG_SIGMA_RIDGE)
    input_transform = scipy.linalg.block_diag(
        1,
        descriptor_weight * np.eye(standardized_descriptors.shape[1]),
        np.eye(fused_features.shape[1]),
        whitening_matrix,
    )
    weights = (input_transform @ np.hstack([gaze_weights, log_sigma_weights])).T
    log_distances = np.array(
        [compute_log_distance(evaluate_rbf_kernel(point, rbf_centres, 0)) for point in fused_features]
    )
    log_distances = np.sort(log_distances)[len(rbf_centres) :]  # excludes the rows that are centres
    distance_statistics = np.array([log_distances.mean(), log_distances.std()])
    gaze_statistics_deg = np.array([angles_deg.mean(0), angles_deg.std(0)])
    return RbfRegressor(*map(_convert_to_float32, (rbf_centres, weights, distance_statistics, gaze_statistics_deg)))


def _compute_standardizing_gain(view: FloatArray) -> FloatArray:
    """Return the factor for each column that gives `view` a total variance of 1."""
    sigmas = view.std(0)
    regularization = 0.3 if view.shape[1] > MAX_HETEROGENEOUS_VIEW_SIZE else 1e-4
    gain = 1 / (sigmas + regularization * sigmas.mean())
    return gain / np.linalg.norm(gain * sigmas)


def _sample_rows(points: FloatArray, row_count: int, rng: np.random.Generator) -> FloatArray:
    """Sample `row_count` rows of `points`, but at most half of its rows, and round them to float16."""
    row_indices = rng.choice(len(points), min(row_count, len(points) // 2), replace=False)
    return points[row_indices].astype(np.float16).astype(np.float32)


def _compute_kernel_features(points: FloatArray, anchors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the Nyström features of `points`, and the matrix that maps kernel values at `anchors` to them."""
    points, anchors = _convert_to_float32(points), _convert_to_float32(anchors)
    if not len(anchors):
        return np.zeros((len(points), 0)), np.zeros((0, 0))
    gram_matrix = np.array([evaluate_rbf_kernel(anchor, anchors, 0) for anchor in anchors], float)
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    whitening_matrix = eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-4))
    return np.array([evaluate_rbf_kernel(point, anchors, 0) for point in points]) @ whitening_matrix, whitening_matrix


def _solve_ridge(
    design_matrix: FloatArray, targets: FloatArray, sample_weights: FloatArray, ridge_penalty: float
) -> FloatArray:
    """Solve a weighted ridge regression.

    The first column of `design_matrix` is the intercept, which is not penalized.
    """
    sqrt_weights = np.sqrt(sample_weights / sample_weights.sum())[:, None]
    weighted_inputs = sqrt_weights * design_matrix
    normal_matrix = weighted_inputs.T @ weighted_inputs + np.diag(
        [0.0] + [ridge_penalty] * (design_matrix.shape[1] - 1)
    )
    return np.asarray(scipy.linalg.solve(normal_matrix, weighted_inputs.T @ (sqrt_weights * targets), assume_a="pos"))


def _convert_to_float32(array: FloatArray) -> FloatArray:
    return np.ascontiguousarray(array, np.float32)
