"""Fit and cross-validation of a residual correction.

The correction is the posterior mean of a Gaussian process with a constant, a linear and a squared-exponential term.
It is averaged over a grid of hyperparameters by their marginal likelihood, separately for each axis. Angles are complex
azimuthal projections, and errors are gaze minus target.
"""

import itertools
import math
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gazed.gaze.residual_correction import MAX_ANCHOR_COUNT, CorrectionAnchor, ResidualCorrection
from gazed.numeric.arrays import FloatArray

ComplexArray = NDArray[np.complex128]
GroupIndices = NDArray[np.intp]

MIN_GROUP_SEPARATION_DEG = 3.0  # nearer targets are held out together
CROSS_AXIS_GAIN_RATIO = 0.5  # of the prior sigma of the shear to that of the gain
MIN_SIGMA_DEG = 0.01


class CorrectionPrior(NamedTuple):
    offset_sigma_deg: float
    gain_sigma_probabilities: dict[float, float]
    amplitudes_deg: tuple[float, ...]  # of the squared-exponential term
    noise_sigmas_deg: tuple[float, ...]  # of the error that is independent between targets
    length_scale_deg: float


# The eye model leaves gain errors of a few percent. Larger ones are rare, and harmful if wrongly extrapolated.
GLINT_PRIOR = CorrectionPrior(
    2.0, {0.04: 0.995, 0.25: 0.005}, (0.06, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0), (0.05, 0.15, 0.3, 0.6, 1.2), 10.0
)
APPEARANCE_PRIOR = CorrectionPrior(8.0, {0.15: 0.5, 0.4: 0.5}, (0.5, 1.0, 2.0), (0.5, 1.0, 2.0), 15.0)


def group_targets(target_angles_deg: ComplexArray) -> GroupIndices:
    """Return a group index for each target, by farthest-point clustering into at most MAX_ANCHOR_COUNT groups."""
    distances_deg = [np.abs(target_angles_deg - target_angles_deg[0])]
    while len(distances_deg) < MAX_ANCHOR_COUNT:
        nearest_distances_deg = np.min(distances_deg, axis=0)
        if nearest_distances_deg.max() < MIN_GROUP_SEPARATION_DEG:
            break
        distances_deg.append(np.abs(target_angles_deg - target_angles_deg[nearest_distances_deg.argmax()]))
    return np.asarray(np.argmin(distances_deg, axis=0))


def average_groups(values: ComplexArray, group_indices: GroupIndices) -> ComplexArray:
    """Average the last axis of `values` within each group."""
    membership_mask = group_indices[:, None] == np.arange(group_indices.max() + 1)
    return np.asarray(values @ (membership_mask / membership_mask.sum(0)))


def cross_validate_correction(
    positions_deg: ComplexArray, fold_errors_deg: ComplexArray, prior: CorrectionPrior
) -> ComplexArray:
    """Return each target's error under a correction that is fitted to the other targets.

    Row i of `fold_errors_deg` has the errors of all targets under a gaze model that was fitted without target i.
    """
    held_out_errors_deg = np.diagonal(fold_errors_deg).copy()
    for index, errors_deg in enumerate(fold_errors_deg if len(positions_deg) > 1 else ()):
        correction = _fit_mean(np.delete(positions_deg, index), np.delete(errors_deg, index), prior)
        held_out_errors_deg[index] += correction.evaluate(complex(positions_deg[index]))[0]
    return held_out_errors_deg


def fit_correction(
    positions_deg: ComplexArray, errors_deg: ComplexArray, prior: CorrectionPrior, held_out_sigma_deg: float
) -> ResidualCorrection:
    """Fit the correction that cancels `errors_deg` at the uncorrected `positions_deg`."""
    distances_deg = np.abs(positions_deg[:, None] - positions_deg)
    np.fill_diagonal(distances_deg, np.inf)
    spacing_deg = math.sqrt(np.mean(distances_deg.min(1) ** 2)) if len(positions_deg) > 1 else prior.length_scale_deg
    return msgspec.structs.replace(
        _fit_mean(positions_deg, errors_deg, prior),
        held_out_sigma_deg=max(held_out_sigma_deg, MIN_SIGMA_DEG),
        held_out_distance_deg=max(spacing_deg, MIN_GROUP_SEPARATION_DEG),
    )


def compute_axis_sigma(errors: ComplexArray) -> float:
    """Return the root mean square of `errors` per axis."""
    return math.sqrt(np.mean(np.abs(errors) ** 2) / 2)


def _fit_mean(positions_deg: ComplexArray, errors_deg: ComplexArray, prior: CorrectionPrior) -> ResidualCorrection:
    """Fit the posterior mean of the correction. The held-out statistics of the result are placeholders."""
    points_deg = np.column_stack([positions_deg.real, positions_deg.imag])
    centre_deg = points_deg.mean(0)
    basis = np.exp(-0.5 * (np.abs(positions_deg[:, None] - positions_deg) / prior.length_scale_deg) ** 2)
    coefficients = np.column_stack(
        [
            _fit_axis(points_deg - centre_deg, basis, -axis_errors_deg, axis, prior)
            for axis, axis_errors_deg in enumerate((errors_deg.real, errors_deg.imag))
        ]
    )
    coefficients[0] -= centre_deg @ coefficients[1:3]
    offset_deg, horizontal_gain, vertical_gain, *weights_deg = map(tuple, coefficients.tolist())
    anchors = tuple(map(CorrectionAnchor, map(tuple, points_deg.tolist()), weights_deg))
    return ResidualCorrection(offset_deg, horizontal_gain, vertical_gain, anchors, prior.length_scale_deg, 1.0, 1.0)


def _fit_axis(
    centred_points_deg: FloatArray, basis: FloatArray, axis_errors_deg: FloatArray, axis: int, prior: CorrectionPrior
) -> FloatArray:
    """Return the offset, the two gains and the weights of the basis functions."""
    hyperparameter_grid = itertools.product(
        prior.gain_sigma_probabilities.items(), prior.amplitudes_deg, prior.noise_sigmas_deg
    )
    gain_sigmas, probabilities, amplitudes_deg, noise_sigmas_deg = np.array(
        [(*gain, *other_hyperparameters) for gain, *other_hyperparameters in hyperparameter_grid]
    ).T
    gain_variances = np.outer(gain_sigmas, np.where(np.arange(2) == axis, 1.0, CROSS_AXIS_GAIN_RATIO)) ** 2
    affine_variances = np.column_stack([np.full(len(gain_sigmas), prior.offset_sigma_deg**2), gain_variances])
    design_matrix = np.column_stack([np.ones(len(centred_points_deg)), centred_points_deg])

    kernels = (design_matrix * affine_variances[:, None]) @ design_matrix.T
    kernels += amplitudes_deg[:, None, None] ** 2 * basis + noise_sigmas_deg[:, None, None] ** 2 * np.eye(len(basis))
    dual_coefficients = np.linalg.inv(kernels) @ axis_errors_deg
    log_posteriors = np.log(probabilities) - 0.5 * (dual_coefficients @ axis_errors_deg + np.linalg.slogdet(kernels)[1])
    weights = np.exp(log_posteriors - log_posteriors.max())
    coefficients = np.hstack(
        [affine_variances * (dual_coefficients @ design_matrix), amplitudes_deg[:, None] ** 2 * dual_coefficients]
    )
    return np.asarray(weights @ coefficients / weights.sum())
