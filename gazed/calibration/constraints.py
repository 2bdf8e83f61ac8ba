"""Robust Bayesian regression on linear constraints, some of which are outliers.

The variables are whitened: their prior is the standard normal distribution. Every solve classifies all constraints
again, by how well the others predict each one. Hints may share a bias, which the posterior is marginalized over.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gazed.gaze.learned_state import unpack_learned_array
from gazed.gaze.pccr.eye_model import PARAMETER_COUNT
from gazed.gaze.pccr.records import BoolArray
from gazed.numeric.arrays import FloatArray, pack_floats

WHITENED_SIZE = 2 * PARAMETER_COUNT  # of the eye parameters
OUTLIER_SIGMA_RAD = math.radians(12)  # of gaze about the point of an incorrect hint
MAX_REJECTION_ROUNDS = 8
BATCH_REJECTION_FRACTION = 0.7  # of the worst log odds; constraints beyond it are rejected in the same round
# Among many incorrect hints a few fit by chance, so all are rejected if too few of the expected inliers remain.
MIN_INLIER_HINT_FRACTION = 0.25
# All hints share a bias with one of these sigmas. It is large if, for example, people look above what they touch.
SHARED_BIAS_SIGMAS_RAD = np.radians([0.2, 4.0])
# The probabilities of those sigmas. A large bias is indistinguishable from an unusual eye, so the mean favours the
# hints, and the covariance about that mean does not.
MEAN_BIAS_PROBABILITIES = (0.8, 0.2)
COVARIANCE_BIAS_PROBABILITIES = (0.4, 0.6)

# The columns of one constraint in a recording.
_ERROR_COLUMNS = slice(0, 2)
_SIGMA_COLUMNS = slice(2, 4)
_PROBABILITY_COLUMN = 4
_JACOBIAN_COLUMNS = slice(5, None)


class LinearConstraint(NamedTuple):
    """For an inlier, `error_rad + jacobian @ whitened_parameters` is zero-mean noise with `sigmas_rad`."""

    error_rad: FloatArray  # (2,), at the prior mean
    jacobian: FloatArray  # (2, variable count)
    sigmas_rad: FloatArray  # (2,)
    probability: float  # prior probability of being an inlier


class ConstraintSolution(NamedTuple):
    whitened_mean: FloatArray
    whitened_covariance: FloatArray
    hint_inliers: BoolArray


def solve_constraints(
    hints: Sequence[LinearConstraint], vergence_constraints: Sequence[LinearConstraint]
) -> ConstraintSolution:
    """Return the posterior given the inliers. There must be at least one constraint."""
    errors_rad, jacobians, sigmas_rad, probabilities = map(np.array, zip(*hints, *vergence_constraints, strict=True))
    # Adding an inlier log-likelihood to these gives the posterior log odds of being an inlier.
    outlier_sigmas_rad = np.hypot(sigmas_rad, OUTLIER_SIGMA_RAD)
    base_log_odds = np.log(probabilities / (1 - probabilities)) + np.log(outlier_sigmas_rad / sigmas_rad).sum(1)
    base_log_odds += 0.5 * ((errors_rad / outlier_sigmas_rad) ** 2).sum(1)
    normalized_errors = errors_rad / sigmas_rad
    jacobians = jacobians / sigmas_rad[..., None]

    inlier_mask = (
        _compute_log_likelihoods(normalized_errors, jacobians, np.zeros(len(normalized_errors), bool)) + base_log_odds
        > 0
    )
    for _ in range(MAX_REJECTION_ROUNDS):
        log_odds = np.where(
            inlier_mask, _compute_log_likelihoods(normalized_errors, jacobians, inlier_mask) + base_log_odds, np.inf
        )
        worst_log_odds = log_odds.min()
        if worst_log_odds > 0:
            break
        # An outlier also lowers the odds of the inliers, so each round rejects only the worst constraints.
        inlier_mask &= log_odds > (BATCH_REJECTION_FRACTION if (log_odds < 0).sum() > 2 else 1.0) * worst_log_odds
    is_hint = np.arange(len(normalized_errors)) < len(hints)
    if inlier_mask[is_hint].sum() < MIN_INLIER_HINT_FRACTION * probabilities[is_hint].sum():
        inlier_mask[is_hint] = False
    bias_jacobians = is_hint[:, None, None] * np.eye(2) / sigmas_rad[..., None]
    mean, covariance = _marginalize_shared_bias(
        normalized_errors[inlier_mask], jacobians[inlier_mask], bias_jacobians[inlier_mask]
    )
    return ConstraintSolution(mean, covariance, inlier_mask[is_hint])


def _marginalize_shared_bias(
    errors: FloatArray, jacobians: FloatArray, bias_jacobians: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of the posterior, a mixture with one component per sigma of the shared bias."""
    variable_count = jacobians.shape[-1]
    log_likelihoods, means, covariances = [], [], []
    for sigma_rad in SHARED_BIAS_SIGMAS_RAD:
        design_matrix = np.concatenate([jacobians, sigma_rad * bias_jacobians], axis=-1).reshape(-1, variable_count + 2)
        covariance = np.linalg.inv(design_matrix.T @ design_matrix + np.eye(variable_count + 2))
        gradient = design_matrix.T @ errors.ravel()
        mean = -covariance @ gradient
        log_likelihoods.append(0.5 * (np.linalg.slogdet(covariance)[1] - gradient @ mean))
        means.append(mean[:variable_count])
        covariances.append(covariance[:variable_count, :variable_count])
    likelihoods = np.exp(np.subtract(log_likelihoods, max(log_likelihoods)))
    mean = np.average(means, axis=0, weights=likelihoods * MEAN_BIAS_PROBABILITIES)
    weights = likelihoods * COVARIANCE_BIAS_PROBABILITIES / (likelihoods @ COVARIANCE_BIAS_PROBABILITIES)
    deviations = means - mean
    return mean, np.tensordot(weights, covariances, 1) + deviations.T * weights @ deviations


def _compute_log_likelihoods(errors: FloatArray, jacobians: FloatArray, inlier_mask: BoolArray) -> FloatArray:
    """Return the log-likelihood of each constraint, given all other inliers. The arguments are divided by sigma."""
    variable_count = jacobians.shape[-1]
    design_matrix = jacobians[inlier_mask].reshape(-1, variable_count)
    covariance = np.linalg.inv(design_matrix.T @ design_matrix + np.eye(variable_count))
    mean = -covariance @ (design_matrix.T @ errors[inlier_mask].ravel())
    residuals = (errors + jacobians @ mean)[..., None]
    # Leaving a constraint out is equivalent to adding it with a negative weight.
    signs = np.where(inlier_mask, -1.0, 1.0)
    residual_covariances = np.eye(2) + signs[:, None, None] * (jacobians @ covariance @ jacobians.swapaxes(1, 2))
    chi_squared = (residuals * np.linalg.solve(residual_covariances, residuals)).sum((1, 2))
    return np.asarray(-0.5 * (chi_squared + signs * np.log(np.linalg.det(residual_covariances))))


def pack_constraints(constraints: Sequence[LinearConstraint]) -> bytes:
    """Encode `constraints` in the layout of the recording format, one row each."""
    rows = [
        np.hstack([error, sigmas, probability, jacobian.ravel()])
        for error, jacobian, sigmas, probability in constraints
    ]
    return pack_floats(np.array(rows))


def unpack_constraints(
    learned_state: Mapping[str, bytes], key: str, variable_count: int = WHITENED_SIZE
) -> list[LinearConstraint]:
    """Decode the output of `pack_constraints` from `learned_state[key]`, for `variable_count` variables."""
    return [
        LinearConstraint(
            error_rad=row[_ERROR_COLUMNS],
            jacobian=row[_JACOBIAN_COLUMNS].reshape(2, variable_count),
            sigmas_rad=row[_SIGMA_COLUMNS],
            probability=float(row[_PROBABILITY_COLUMN]),
        )
        for row in unpack_learned_array(learned_state, key, -1, _JACOBIAN_COLUMNS.start + 2 * variable_count)
    ]
