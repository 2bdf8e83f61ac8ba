"""The expected gaze errors of an average subject on a rig."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gazed.eyes.subpixel.refine import TEXTURE_BIAS_FRACTION
from gazed.gaze.pccr.eye_model import MEAN_EYEBALL_SPACING_MM, NOMINAL_PUPIL_DIAMETER_MM, get_population_prior
from gazed.gaze.prediction import GazePrediction, predict, radius_deg_to_variance, variance_to_radius_deg
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig

EYEBALL_OFFSETS_MM = np.array([(-MEAN_EYEBALL_SPACING_MM / 2, 0, 0), (MEAN_EYEBALL_SPACING_MM / 2, 0, 0)])
DEFAULT_NOISE_PX = 0.05
FEATURE_BIAS_MM = TEXTURE_BIAS_FRACTION * NOMINAL_PUPIL_DIAMETER_MM  # independent of the magnification
CALIBRATION_GRID_FRACTIONS = (0.1, 0.5, 0.9)


class PredictedErrors(NamedTuple):
    """Each error is the radius that contains 68% of unfiltered samples. All are NaN if no glint is visible."""

    noise_deg: float
    calibrated_deg: float
    uncalibrated_deg: float


ERROR_LABELS = ("Noise", "Calibrated", "Uncalibrated")  # of the fields of PredictedErrors


class AccuracyPredictor:
    """Predicts the errors of a subject who calibrated with the midpoint of their eyes at `seat_mm`."""

    def __init__(self, rig: Rig, seat_position_mm: FloatArray, noise_px: float = DEFAULT_NOISE_PX) -> None:
        self.rig = rig
        self.seat_mm = seat_position_mm
        self.noise_px = noise_px
        self.calibration_target_count = 0  # of the targets at which a glint is visible
        _, self._parameter_covariance = get_population_prior("full")
        for target_mm in get_calibration_targets_mm(rig):
            self._condition_on_target(target_mm)

    def predict_gaze(self, target_mm: FloatArray, head_mm: FloatArray | None = None) -> GazePrediction:
        """Predict the features and errors for `target_mm`.

        `head_mm` is the midpoint of the eyes, and defaults to `seat_mm`.
        """
        x, y, z = target_mm.tolist()
        centres_mm = EYEBALL_OFFSETS_MM + (self.seat_mm if head_mm is None else head_mm)
        return predict(self.rig, centres_mm, (x, y, z), self.noise_px)

    def predict_errors(self, target_mm: FloatArray, head_mm: FloatArray | None = None) -> PredictedErrors:
        head_mm = self.seat_mm if head_mm is None else head_mm
        prediction = self.predict_gaze(target_mm, head_mm)
        feature_error_deg = math.hypot(prediction.noise_deg, self._compute_feature_bias_deg(prediction, head_mm))
        jacobian = prediction.parameter_jacobian
        parameter_variance = np.trace(jacobian @ self._parameter_covariance @ jacobian.T) / 2
        return PredictedErrors(
            noise_deg=prediction.noise_deg,
            calibrated_deg=math.hypot(feature_error_deg, variance_to_radius_deg(abs(parameter_variance))),
            uncalibrated_deg=math.hypot(feature_error_deg, prediction.uncalibrated_deg),
        )

    def _condition_on_target(self, target_mm: FloatArray) -> None:
        """Apply the Kalman update of one calibration target to the covariance of the eye parameters."""
        prediction = self.predict_gaze(target_mm)
        if not math.isfinite(prediction.noise_deg):
            return
        measurement_variance = radius_deg_to_variance(self._compute_feature_bias_deg(prediction, self.seat_mm))
        cross_covariance = self._parameter_covariance @ prediction.parameter_jacobian.T
        innovation_covariance = prediction.parameter_jacobian @ cross_covariance + measurement_variance * np.eye(2)
        self._parameter_covariance -= cross_covariance @ np.linalg.solve(innovation_covariance, cross_covariance.T)
        self.calibration_target_count += 1

    def _compute_feature_bias_deg(self, prediction: GazePrediction, head_mm: FloatArray) -> float:
        """Return the gaze error due to the feature errors that are constant during a fixation.

        These are `FEATURE_BIAS_MM` and the bias of pixel sampling, which is assumed to equal `noise_px`.
        """
        camera = self.rig.camera
        bias_px = FEATURE_BIAS_MM * camera.focal_px[0] / math.dist(head_mm, camera.position_mm)
        return prediction.noise_deg * math.hypot(1, bias_px / self.noise_px)


def get_calibration_targets_mm(rig: Rig) -> list[FloatArray]:
    """Return a 3x3 grid on the first screen or, without a screen, the camera and the centre of each surface."""
    if screen := next((surface for surface in rig.surfaces if surface.size_px), None):
        return [
            screen.point_mm(*screen_fraction)
            for screen_fraction in itertools.product(CALIBRATION_GRID_FRACTIONS, repeat=2)
        ]
    return [np.array(rig.camera.position_mm), *(surface.point_mm(0.5, 0.5) for surface in rig.surfaces)]


def get_reference_target_mm(rig: Rig) -> FloatArray:
    """Return the gaze target for errors by head position: the first surface's centre or, with no surface, the camera
    position.
    """
    return rig.surfaces[0].point_mm(0.5, 0.5) if rig.surfaces else np.array(rig.camera.position_mm)
