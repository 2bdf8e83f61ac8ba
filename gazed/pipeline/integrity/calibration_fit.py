"""Tests whether the subject's eye model still fits, from two residuals that need no target.

The glints give the eye spacing in units of the calibrated corneal radius, and the rays of two eyes that fixate one
point are coplanar. Another person, a change of glasses or a mirrored image violates either with high probability.
This identifies nobody: it compares with the active model only, and its state is discarded with the subject.
"""

import math
import statistics
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gazed.calibration.profile import Profile
from gazed.gaze.fusion import DEFAULT_FOCUS_MM
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.observation import LOG_DISTANCE, EyeObservations, U, V
from gazed.gaze.pccr.sensitivity import estimate_gaze_bias, linearize_observations
from gazed.gaze.pccr.solver import GlintSolution, GlintSolver
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.integrity.rig_consistency import has_detected_glint_pair, has_matched_glint_pair

WINDOW_LENGTH = 12
MEASUREMENT_INTERVAL_S = 0.33  # once the window is full; until then, every frame is measured

# Each tolerance is a constant, a multiple of the calibration's error, and a multiple of the window's standard error.
SPACING_TOLERANCE = 0.015
SPACING_TOLERANCE_PER_DEG = 0.04
SPACING_TOLERANCE_PER_TURN = 0.08  # a turn makes the spacing depend on the difference of two imprecise distances
DISPARITY_TOLERANCE_DEG = 0.4
DISPARITY_TOLERANCE_PER_DEG = 3.0
TOLERANCE_SIGMAS = 3.0
UNINTERRUPTED_TOLERANCE_FACTOR = 1.5  # without a gap a change is unlikely, and the test is repeated continually
UNCALIBRATED_ERROR_DEG = 0.5
RECOVERY_FRACTION = 0.6  # of the tolerances

# The standard error of a median, from the median absolute difference of consecutive values; a step has no effect.
STANDARD_ERROR_PER_DIFFERENCE = 1.25 / 0.954 / math.sqrt(WINDOW_LENGTH)
# Outside this range one eye is not fixating, so the rays need not be coplanar.
VERGENCE_RANGE_DEG = (-4.0, 16.0)


class FitResiduals(NamedTuple):
    log_spacing: float  # of the eye spacing in mm
    turn: float  # the sine of the head's turn away from the camera
    disparity_deg: float  # the angle between the two rays, around the line through the eyes


@dataclass(slots=True)
class CalibrationFitTest:
    is_mismatched: bool = False
    has_changed: bool = False
    is_verifying: bool = False  # the subject was not observed for a moment, and the window is not yet full again
    window: list[FitResiduals] = field(default_factory=list)
    next_measurement_s: float = -math.inf
    next_free_solve_s: float = -math.inf
    uncalibrated_log_spacing: float | None = None  # the reference without a profile, which is the first window's median

    def start_verification(self) -> None:
        self.is_verifying = True
        self.window.clear()

    def check_solution(
        self, result: FrameResult, solution: GlintSolution, free_solver: GlintSolver, profile: Profile | None
    ) -> bool:
        """Update `is_mismatched` from `solution`.

        Return whether the eyes have just changed, as opposed to one of them deviating.
        """
        time_s, geometry = result.time_s, free_solver.geometry
        if len(self.window) == WINDOW_LENGTH and (profile is None or time_s < self.next_measurement_s):
            return False
        if not all(map(has_matched_glint_pair, solution.samples)):
            # The subject's solver rejects one eye if the spacing is far from the one that it expects.
            if time_s < self.next_free_solve_s or not all(map(has_detected_glint_pair, result.eyes)):
                return False
            solution = _solve_without_priors(free_solver, result, solution.observations)
            if not all(map(has_matched_glint_pair, solution.samples)):
                self.next_free_solve_s = time_s + MEASUREMENT_INTERVAL_S
                return False
        self.next_measurement_s = time_s + MEASUREMENT_INTERVAL_S
        self.window.append(measure_residuals(geometry, solution.observations))
        del self.window[:-WINDOW_LENGTH]
        if len(self.window) < WINDOW_LENGTH:
            return False

        follows_gap, self.is_verifying = self.is_verifying, False
        score_limit = (
            RECOVERY_FRACTION if self.is_mismatched else 1.0 if follows_gap else UNINTERRUPTED_TOLERANCE_FACTOR
        )
        if profile is None:
            return self._compute_spacing_score(None, UNCALIBRATED_ERROR_DEG) > score_limit
        scores = self._compute_spacing_score(profile, profile.error_deg), self._compute_disparity_score(profile, 0.0)
        if math.hypot(*scores) > score_limit:  # rare, so the cost of the model's uncertainty is seldom paid
            gaze_sigma_deg, disparity_sigma_deg = _estimate_model_sigmas_deg(geometry, solution.observations, profile)
            error_deg = math.hypot(profile.error_deg, gaze_sigma_deg)
            scores = (
                self._compute_spacing_score(profile, error_deg),
                self._compute_disparity_score(profile, disparity_sigma_deg),
            )
        self.is_mismatched = math.hypot(*scores) > score_limit
        had_changed = self.has_changed
        self.has_changed = self.is_mismatched and (had_changed or follows_gap or scores[0] > score_limit)
        return self.has_changed and not had_changed

    def _compute_spacing_score(self, profile: Profile | None, error_deg: float) -> float:
        """Return the deviation of the median `log_spacing` in `window`, divided by its tolerance."""
        median, standard_error = _summarize([residuals.log_spacing for residuals in self.window])
        if profile and profile.eye_distance_mm:
            expected = math.log(profile.eye_distance_mm)
        else:
            if self.uncalibrated_log_spacing is None:
                self.uncalibrated_log_spacing = median
            expected = self.uncalibrated_log_spacing
            standard_error *= math.sqrt(2)
        turn_sine = statistics.median(abs(residuals.turn) for residuals in self.window)
        model_tolerance = (
            SPACING_TOLERANCE + SPACING_TOLERANCE_PER_DEG * error_deg + SPACING_TOLERANCE_PER_TURN * turn_sine
        )
        return abs(median - expected) / (model_tolerance + TOLERANCE_SIGMAS * standard_error)

    def _compute_disparity_score(self, profile: Profile, model_sigma_deg: float) -> float:
        median_disparity_deg, standard_error_deg = _summarize([residuals.disparity_deg for residuals in self.window])
        tolerance_deg = DISPARITY_TOLERANCE_DEG + DISPARITY_TOLERANCE_PER_DEG * profile.error_deg
        return abs(median_disparity_deg) / (
            tolerance_deg + TOLERANCE_SIGMAS * math.hypot(standard_error_deg, model_sigma_deg)
        )


def _solve_without_priors(solver: GlintSolver, result: FrameResult, observations: EyeObservations) -> GlintSolution:
    """Solve the frame with the eye parameters of `observations`, but with no expected spacing and no earlier frames."""
    solver.reset()
    solver.set_parameters(observations["parameters"])
    eyes = [replace(eye, glints=tuple(glint for glint in eye.glints if not math.isnan(glint.x))) for eye in result.eyes]
    return solver.solve(result.time_s, eyes, result.head)


def _estimate_model_sigmas_deg(
    geometry: RigGeometry, observations: EyeObservations, profile: Profile
) -> tuple[float, float]:
    """Return the sigmas of one eye's gaze and of the eyes' difference. They are large after few calibration targets."""
    bias = estimate_gaze_bias(geometry, observations, np.array(profile.covariance), DEFAULT_FOCUS_MM, 1e-6)
    left_variance, right_variance = (variance or 0.0 for variance in bias.variances)
    difference_variance = max(
        left_variance + right_variance - 2 * bias.correlation * math.sqrt(left_variance * right_variance), 0.0
    )
    return math.degrees(math.sqrt(max(left_variance, right_variance))), math.degrees(math.sqrt(difference_variance))


def can_test_profile(profile: Profile | None) -> bool:
    """Return whether `profile` is testable.

    A monocular profile has no eye spacing, and the thesis's models have errors as large as those of another person.
    """
    return profile is None or (profile.model == "full" and profile.eye_distance_mm is not None)


def measure_residuals(geometry: RigGeometry, observations: EyeObservations) -> FitResiduals:
    """Return the `FitResiduals` of `observations`. Both eyes must be solved, each from at least two glints."""
    linearization = linearize_observations(geometry, observations)
    weights = observations["feature_weights"].repeat(2, axis=1)
    jacobians = (linearization.feature_pose_jacobian * weights[..., None]).swapaxes(1, 2)
    residuals = (linearization.feature_residuals * weights)[..., None]
    # The solver's distance is tied to the spacing that it expects. One free step gives that of the glints alone.
    pose_steps = np.linalg.solve(jacobians @ jacobians.swapaxes(1, 2), jacobians @ residuals)
    poses = observations["pose"]
    distances_mm = np.exp(poses[:, LOG_DISTANCE] + pose_steps[:, LOG_DISTANCE, 0]).tolist()
    centres_mm = [
        [distance_mm * value / math.hypot(u, v, 1.0) for value in (u, v, 1.0)]
        for distance_mm, (u, v) in zip(distances_mm, poses[:, [U, V]].tolist(), strict=True)
    ]
    spacing_mm = math.dist(*centres_mm)
    turn_sine = (distances_mm[0] - distances_mm[1]) / spacing_mm

    (left_origin_mm, right_origin_mm), directions = observations["origin_mm"], observations["direction"]
    baseline = (right_origin_mm - left_origin_mm) / math.dist(left_origin_mm, right_origin_mm)
    left_sine, right_sine = (directions @ baseline).tolist()
    is_fixating = VERGENCE_RANGE_DEG[0] < math.degrees(left_sine - right_sine) < VERGENCE_RANGE_DEG[1]
    disparity_rad = float(np.linalg.det(np.vstack([baseline, directions]))) if is_fixating else 0.0
    return FitResiduals(math.log(spacing_mm), turn_sine, math.degrees(disparity_rad))


def _summarize(values: list[float]) -> tuple[float, float]:
    """Return the median of `values` and its standard error."""
    median_difference = statistics.median(
        abs(next_value - previous_value) for previous_value, next_value in pairwise(values)
    )
    return statistics.median(values), STANDARD_ERROR_PER_DIFFERENCE * median_difference
