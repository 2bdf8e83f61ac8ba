"""Adapts the appearance model to one eye of one subject.

The correction is a Bayesian linear regression of the model's residual on the fused features, updated recursively. It
stores no images or training samples, uses constant memory, and is deterministic.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gazed.gaze.appearance.model import AppearancePrediction
from gazed.numeric.arrays import FloatArray

INTERCEPT_SIGMA_DEG = 2.0  # prior on a subject's constant offset from the model
COEFFICIENT_SIGMA_DEG = 6.0  # prior on the change over one kernel width in the fused space
IRREDUCIBLE_ERROR_FRACTION = 0.4  # of the model's sigma that is noise, and not specific to the subject
INNOVATION_THRESHOLD_SIGMAS = 2.5  # larger innovations are down-weighted
FORGETTING_TIME_CONSTANT_S = 1200.0  # of training time; glasses slip and eyelids droop


@dataclass(slots=True)
class RegressorPosterior:
    weights: NDArray[np.complex128]  # the real and imaginary parts belong to the two angles
    covariance: FloatArray  # shared by both angles


class BayesianResidualRegressor:
    def __init__(self, feature_count: int) -> None:
        self._prior_variances = np.array([INTERCEPT_SIGMA_DEG] + [COEFFICIENT_SIGMA_DEG] * feature_count) ** 2
        self.posterior = RegressorPosterior(np.zeros(feature_count + 1, complex), np.diag(self._prior_variances))

    def update_posterior(
        self, prediction: AppearancePrediction, target_angles_deg: complex, elapsed_s: float = 0.0
    ) -> None:
        """Add a training sample, then relax the covariance towards the prior by `elapsed_s`."""
        posterior = self.posterior
        features = np.append(1.0, prediction.fused_features)
        cross_covariance = posterior.covariance @ features
        innovation_deg = target_angles_deg - prediction.angles_deg - posterior.weights @ features
        innovation_variance = features @ cross_covariance + (IRREDUCIBLE_ERROR_FRACTION * prediction.sigma_deg) ** 2
        gain = cross_covariance / max(innovation_variance, (abs(innovation_deg) / INNOVATION_THRESHOLD_SIGMAS) ** 2)
        posterior.weights += gain * innovation_deg
        posterior.covariance -= np.outer(gain, cross_covariance)
        posterior.covariance *= 1 - elapsed_s / FORGETTING_TIME_CONSTANT_S
        diagonal_slice = slice(None, None, len(features) + 1)
        posterior.covariance.flat[diagonal_slice] += self._prior_variances * elapsed_s / FORGETTING_TIME_CONSTANT_S

    def correct_prediction(self, prediction: AppearancePrediction) -> tuple[complex, float]:
        """Return the corrected angles and their sigma, which is smaller if `prediction` has features similar to those
        of the training samples.
        """
        posterior = self.posterior
        features = np.append(1.0, prediction.fused_features)
        variance_ratio = float(features @ posterior.covariance @ features / (features**2 @ self._prior_variances))
        reducible_fraction = (1 - IRREDUCIBLE_ERROR_FRACTION) * math.sqrt(max(variance_ratio, 0.0))
        sigma_deg = (IRREDUCIBLE_ERROR_FRACTION + reducible_fraction) * prediction.sigma_deg
        return prediction.angles_deg + complex(posterior.weights @ features), sigma_deg
