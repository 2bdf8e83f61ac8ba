"""Maximum a posteriori fit of both eyes' parameters to fixations on known targets.

The local variables of each fixation (two poses and a fixation error) are eliminated by the Schur complement. The
variances of the feature and gaze residuals are estimated from the data, so precise data determines all parameters, and
noisy data only the well-observed ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazed.calibration.frames import FeatureNoise
from gazed.gaze.pccr.eye_model import (
    ALPHA,
    BETA,
    EYEBALL_SPACING_RELATIVE_SIGMA,
    LEFT,
    MEAN_EYEBALL_SPACING_MM,
    PARAMETER_COUNT,
    PUPIL_NASAL,
    PUPIL_UP,
    RIGHT,
    get_population_prior,
)
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.observation import FIRST_GLINT_ROW, LOG_DISTANCE, POSE_SIZE, EyeObservations, U, V
from gazed.gaze.pccr.options import EyeModel, get_model_options
from gazed.gaze.pccr.sensitivity import FEATURE_COORDINATE_COUNT, compute_covariance_root, linearize_observations
from gazed.numeric.arrays import FloatArray


def _make_slices(*lengths: int) -> list[slice]:
    stop_indices = np.cumsum(lengths).tolist()
    return [slice(stop_index - length, stop_index) for length, stop_index in zip(lengths, stop_indices, strict=True)]


# The equations of one fixation: the features and the gaze error of each eye, the eye spacing, the head turn, and the
# prior of the fixation error, which is common to both eyes.
_EYE_ROWS = _make_slices(FEATURE_COORDINATE_COUNT, 2, FEATURE_COORDINATE_COUNT, 2)
FEATURE_ROWS = _EYE_ROWS[0::2]  # by side
GAZE_ROWS = _EYE_ROWS[1::2]
SPACING_ROW = _EYE_ROWS[-1].stop
TURN_ROW = SPACING_ROW + 1
FIXATION_ROWS = slice(TURN_ROW + 1, TURN_ROW + 3)
ROW_COUNT = FIXATION_ROWS.stop

# The local variables of one fixation.
*POSE_COLUMNS, FIXATION_COLUMNS = _make_slices(POSE_SIZE, POSE_SIZE, 2)
BOTH_POSES_COLUMNS = slice(0, 2 * POSE_SIZE)
LOCAL_SIZE = FIXATION_COLUMNS.stop

# The global variables.
PARAMETER_COLUMNS = _make_slices(PARAMETER_COUNT, PARAMETER_COUNT)
BOTH_PARAMETERS_COLUMNS = slice(0, 2 * PARAMETER_COUNT)
LOG_SPACING_COLUMN = 2 * PARAMETER_COUNT
GLOBAL_SIZE = LOG_SPACING_COLUMN + 1

OFFSET_PARAMETERS = (ALPHA, BETA, PUPIL_NASAL, PUPIL_UP)

FEATURE_FLOOR_MM = 0.001  # systematic feature error, which averaging does not reduce
# An extractor with this much noise is assumed to have an equal bias. The bias grows with the cube of the noise.
REFERENCE_NOISE_MM = 0.035
MAX_BIAS_TO_NOISE_RATIO = 2.0

SPACING_RELATIVE_SIGMA = 0.001
HEAD_TURN_SIGMA = 0.1
GAZE_SIGMA_RAD = math.radians(0.03)  # nominal model error of one eye
FIXATION_SIGMA_RAD = math.radians(0.1)  # nominal error of the subject's fixation
PRIOR_DEGREES_OF_FREEDOM = 0.5  # the weight of the nominal sigmas in the variance estimates
INITIAL_SIGMA_SCALE = 4.0  # variance estimates converge from above, but one that starts too low remains low

ANNEALING_SIGMAS_RAD = np.radians([3.0, 2.0, 1.2, 0.7, 0.4, 0.3])  # decreasing, to converge on the largest consensus
ROBUST_LOSS_SCALE_SIGMAS = 3.0
ITERATION_COUNT = 8
MAX_GLOBAL_STEP_SIGMAS = 3.0
MAX_POSE_STEP = 0.2
MIN_DIVISOR = 1e-12
RIDGE_REGULARIZATION = 1e-9  # keeps the normal equations of an invalid eye non-singular


class _SigmaScales(NamedTuple):
    """The estimated sigma of each group of equations, divided by its nominal value."""

    feature: float = 1.0
    gaze: float = 1.0
    fixation: float = 1.0


class _FixationEquations(NamedTuple):
    """Linearized equations. The first axis is the fixation."""

    residuals: FloatArray  # (n, ROW_COUNT)
    local_jacobian: FloatArray  # (n, ROW_COUNT, LOCAL_SIZE)
    global_jacobian: FloatArray  # (n, ROW_COUNT, GLOBAL_SIZE)
    weights: FloatArray  # (n, ROW_COUNT): 1 / sigma, or 0 for an unused equation


class EyeParameterFit:
    """Fits the eye parameters to `fixations`, which is modified in place.

    It holds mean observations, shape (n, 2), with at least one valid eye per row.
    """

    def __init__(
        self,
        rig_geometry: RigGeometry,
        fixations: EyeObservations,
        model: EyeModel,
        feature_noise: FeatureNoise,
        shape_sigma_scale: float = 1.0,
    ) -> None:
        """`shape_sigma_scale` scales the prior sigmas of all eye parameters except those that only offset gaze."""
        self._geometry = rig_geometry
        self._fixations = fixations
        self._options = get_model_options(model)
        self._sigma_scales = _SigmaScales()

        mean, covariance = get_population_prior(model)
        self._prior_mean = np.append(mean, math.log(MEAN_EYEBALL_SPACING_MM))
        self._prior_root = np.zeros((GLOBAL_SIZE, GLOBAL_SIZE))
        self._prior_root[BOTH_PARAMETERS_COLUMNS, BOTH_PARAMETERS_COLUMNS] = compute_covariance_root(covariance)
        self._prior_root[LOG_SPACING_COLUMN, LOG_SPACING_COLUMN] = EYEBALL_SPACING_RELATIVE_SIGMA
        self._prior_root *= self._options.prior_sigma_scale
        is_offset = np.isin(np.arange(PARAMETER_COUNT), OFFSET_PARAMETERS)
        self._prior_root[BOTH_PARAMETERS_COLUMNS] *= np.tile(np.where(is_offset, 1.0, shape_sigma_scale), 2)[:, None]
        # The global variables are whitened, so that their prior is the standard normal distribution.
        self._whitened_mean = np.zeros(GLOBAL_SIZE)
        self._whitened_covariance: FloatArray = np.eye(GLOBAL_SIZE)
        # The weighted equations of the last iteration, without the local variables. The first axis is the fixation.
        self._reduced_jacobian = np.zeros((len(fixations), ROW_COUNT, GLOBAL_SIZE))
        self._reduced_residuals = np.zeros((len(fixations), ROW_COUNT))

        invalid_mask = ~fixations["valid"]
        fixations["pose"][invalid_mask] = fixations["pose"][:, ::-1][invalid_mask]  # an invalid eye's pose may be NaN
        self._tracked_distance_differences = _compute_log_distance_differences(fixations["pose"])
        self._uses_spacing = fixations["valid"].all(1) & self._options.uses_eye_spacing
        self._rescale_feature_weights(feature_noise)
        self._relinearize()

    @property
    def parameters(self) -> FloatArray:
        """The left eye's parameter vector followed by the right eye's."""
        return self._get_global_variables()[BOTH_PARAMETERS_COLUMNS]

    @property
    def eye_spacing_mm(self) -> float | None:
        """The fitted eye spacing, or None if no fixation constrains it."""
        return math.exp(self._get_global_variables()[LOG_SPACING_COLUMN]) if self._uses_spacing.any() else None

    @property
    def covariance(self) -> FloatArray:
        """The covariance of `parameters` conditioned on the eye spacing, which fixes the solver's scale."""
        joint_covariance = self._prior_root @ self._whitened_covariance @ self._prior_root.T
        with_spacing = joint_covariance[LOG_SPACING_COLUMN]
        conditional_covariance = (
            joint_covariance - np.outer(with_spacing, with_spacing) / with_spacing[LOG_SPACING_COLUMN]
        )
        return np.asarray(conditional_covariance[BOTH_PARAMETERS_COLUMNS, BOTH_PARAMETERS_COLUMNS])

    @property
    def residual_sigma_rad(self) -> float:
        """The sigma per axis of the binocular gaze error that remains at the targets."""
        sigma_scales = self._sigma_scales
        return math.hypot(sigma_scales.fixation * FIXATION_SIGMA_RAD, sigma_scales.gaze * GAZE_SIGMA_RAD / math.sqrt(2))

    @property
    def gaze_errors_rad(self) -> FloatArray:
        """The horizontal and vertical gaze error of each fixation and eye, shape (n, 2, 2)."""
        return self._linearized.solver_error_rad

    def compute_glint_residuals_mm(self) -> FloatArray:
        """Return the residual at the eye of each glint, about the mean of its eye, for eyes with several glints.

        A residual that an eye's glints share is due to the pupil or the target, not to the layout of the LEDs.
        """
        residuals = self._linearized.feature_residuals.reshape(*self._fixations.shape, -1, 2)[..., FIRST_GLINT_ROW:, :]
        visible_mask = self._fixations["feature_weights"][..., FIRST_GLINT_ROW:] > 0
        visible_counts = visible_mask.sum(-1, keepdims=True)
        mean_residuals = np.where(visible_mask[..., None], residuals, 0.0).sum(-2) / visible_counts.clip(1)
        distances = np.linalg.norm(residuals - mean_residuals[..., None, :], axis=-1)
        return np.asarray(
            (distances * np.exp(self._fixations["pose"][..., LOG_DISTANCE, None]))[visible_mask & (visible_counts > 1)]
        )

    def cross_validate(self, groups: NDArray[np.intp]) -> tuple[FloatArray, FloatArray]:
        """Remove each of the fixations' `groups` from the finished fit in turn, to first order.

        Return `gaze_errors_rad` for each fold, and the variance per axis that each fold's parameter covariance predicts
        for the binocular errors of its held-out fixations.
        """
        valid_mask = self._fixations["valid"]
        # The solver's errors are for given distances, so the eye spacing, which sets their scale, is held constant.
        columns = BOTH_PARAMETERS_COLUMNS
        variable_count = columns.stop
        reduced_jacobian = self._reduced_jacobian[..., columns]
        error_jacobians = self._linearized.solver_error_jacobian @ self._prior_root[columns, columns].reshape(
            2, -1, variable_count
        )
        binocular_jacobians = np.einsum("ne,neag->nag", valid_mask / valid_mask.sum(1, keepdims=True), error_jacobians)
        fold_errors_rad, variances = [], []
        for group_index in range(groups.max() + 1):
            held_out = groups == group_index
            training_jacobian = reduced_jacobian[~held_out].reshape(-1, variable_count)
            covariance = np.linalg.inv(training_jacobian.T @ training_jacobian + np.eye(variable_count))
            gradient = np.einsum("nrg,nr->g", reduced_jacobian[held_out], self._reduced_residuals[held_out])
            fold_errors_rad.append(self.gaze_errors_rad - error_jacobians @ (covariance @ gradient))
            jacobians = binocular_jacobians[held_out]
            variances.append((jacobians @ covariance * jacobians).sum(-1).mean())
        return np.array(fold_errors_rad), np.array(variances)

    def run_robust_fit(self) -> None:
        """Fit with an annealed redescending loss, after which the outliers are the fixations with large gaze errors."""
        for annealing_sigma_rad in ANNEALING_SIGMAS_RAD:
            errors_rad = np.linalg.norm(self.gaze_errors_rad, axis=-1)
            sigma_rad = max(annealing_sigma_rad, float(np.median(errors_rad[self._fixations["valid"]])))
            self._run_iteration(sigma_rad * (1 + (errors_rad / (ROBUST_LOSS_SCALE_SIGMAS * sigma_rad)) ** 2))

    def run_fit(self) -> None:
        """Fit by weighted least squares, re-estimating the sigmas in each iteration unless the model fixes them."""
        self._sigma_scales = _SigmaScales(gaze=INITIAL_SIGMA_SCALE, fixation=INITIAL_SIGMA_SCALE)
        for _ in range(ITERATION_COUNT):
            if fixed_noise := self._options.fixed_fit_noise:
                self._run_iteration(fixed_noise.gaze_error_sigma_rad)
            else:
                self._sigma_scales = self._run_iteration(GAZE_SIGMA_RAD * self._sigma_scales.gaze)

    def _get_global_variables(self) -> FloatArray:
        return np.asarray(self._prior_mean + self._prior_root @ self._whitened_mean)

    def _rescale_feature_weights(self, feature_noise: FeatureNoise) -> None:
        """Replace the reported sigmas with the measured noise, combined with a floor for systematic error."""
        if fixed_noise := self._options.fixed_fit_noise:
            feature_floor_mm = fixed_noise.feature_floor_mm
        else:
            bias_to_noise_ratio = min((feature_noise.sigma_mm / REFERENCE_NOISE_MM) ** 2, MAX_BIAS_TO_NOISE_RATIO)
            feature_floor_mm = FEATURE_FLOOR_MM + feature_noise.sigma_mm * bias_to_noise_ratio
        noise_floor = feature_floor_mm * np.exp(-self._fixations["pose"][..., LOG_DISTANCE, None])
        weights = self._fixations["feature_weights"]
        weights /= np.hypot(feature_noise.scale, noise_floor * weights).clip(MIN_DIVISOR)

    def _relinearize(self) -> None:
        self._fixations["parameters"] = self.parameters.reshape(2, -1)
        self._linearized = linearize_observations(self._geometry, self._fixations)

    def _run_iteration(self, gaze_sigma_rad: FloatArray | float) -> _SigmaScales:
        """Apply one Gauss-Newton step, and return the sigma scales that its residuals imply."""
        equations = self._build_equations(gaze_sigma_rad)
        residuals = equations.residuals * equations.weights
        local_jacobian = equations.local_jacobian * equations.weights[..., None]
        global_jacobian = equations.global_jacobian @ self._prior_root * equations.weights[..., None]

        # Eliminate the local variables: project onto the orthogonal complement of their Jacobian's columns.
        transposed_jacobian = local_jacobian.swapaxes(1, 2)
        local_normal_matrix = transposed_jacobian @ local_jacobian + RIDGE_REGULARIZATION * np.eye(LOCAL_SIZE)
        local_pseudoinverse = np.linalg.solve(local_normal_matrix, transposed_jacobian)
        projection_matrix = np.eye(ROW_COUNT) - local_jacobian @ local_pseudoinverse
        design_matrix = (projection_matrix @ global_jacobian).reshape(-1, GLOBAL_SIZE)

        self._whitened_covariance = np.linalg.inv(design_matrix.T @ design_matrix + np.eye(GLOBAL_SIZE))
        global_step = self._whitened_covariance @ (design_matrix.T @ residuals.ravel() - self._whitened_mean)
        global_step *= min(1.0, MAX_GLOBAL_STEP_SIGMAS / np.abs(global_step).max().clip(MIN_DIVISOR))
        residuals = (residuals - global_jacobian @ global_step)[..., None]
        pose_steps = (local_pseudoinverse @ residuals)[:, BOTH_POSES_COLUMNS].reshape(-1, 2, POSE_SIZE)
        self._whitened_mean += global_step
        self._fixations["pose"] += np.clip(pose_steps, -MAX_POSE_STEP, MAX_POSE_STEP)
        self._relinearize()

        self._reduced_jacobian = design_matrix.reshape(-1, ROW_COUNT, GLOBAL_SIZE)
        self._reduced_residuals = (projection_matrix @ residuals)[..., 0]
        sums_of_squares = (self._reduced_residuals**2).sum(0)
        leverages = (design_matrix @ self._whitened_covariance * design_matrix).sum(1).reshape(-1, ROW_COUNT)
        degrees_of_freedom = ((np.diagonal(projection_matrix, 0, 1, 2) - leverages) * (equations.weights > 0)).sum(0)
        return self._estimate_sigma_scales(sums_of_squares, degrees_of_freedom)

    def _estimate_sigma_scales(self, sums_of_squares: FloatArray, degrees_of_freedom: FloatArray) -> _SigmaScales:
        """Estimate the variance components.

        `sums_of_squares` and `degrees_of_freedom` have one value per equation row, summed over the fixations.
        """

        def estimate_scale(current_scale: float, *row_groups: slice | int) -> float:
            sum_of_squares = sum(sums_of_squares[rows].sum() for rows in row_groups) * current_scale**2
            redundancy = sum(degrees_of_freedom[rows].sum() for rows in row_groups)
            return float(np.sqrt((sum_of_squares + PRIOR_DEGREES_OF_FREEDOM) / (redundancy + PRIOR_DEGREES_OF_FREEDOM)))

        sigma_scales = self._sigma_scales
        return _SigmaScales(
            feature=max(estimate_scale(sigma_scales.feature, *FEATURE_ROWS, SPACING_ROW), 1.0),
            gaze=estimate_scale(sigma_scales.gaze, *GAZE_ROWS),
            fixation=estimate_scale(sigma_scales.fixation, FIXATION_ROWS),
        )

    def _build_equations(self, gaze_sigma_rad: FloatArray | float) -> _FixationEquations:
        shape = (len(self._fixations), ROW_COUNT)
        equations = _FixationEquations(
            np.zeros(shape), np.zeros((*shape, LOCAL_SIZE)), np.zeros((*shape, GLOBAL_SIZE)), np.zeros(shape)
        )
        gaze_weights = self._fixations["valid"] / gaze_sigma_rad
        for eye_index in (LEFT, RIGHT):
            self._add_feature_equations(equations, eye_index)
            self._add_gaze_equations(equations, eye_index, gaze_weights[:, eye_index])
        self._add_binocular_equations(equations)
        equations.local_jacobian[:, FIXATION_ROWS, FIXATION_COLUMNS] = np.eye(2)
        equations.weights[:, FIXATION_ROWS] = 1 / (FIXATION_SIGMA_RAD * self._sigma_scales.fixation)
        return equations

    def _add_feature_equations(self, equations: _FixationEquations, side: int) -> None:
        rows = FEATURE_ROWS[side]
        linearized_observations = self._linearized
        equations.residuals[:, rows] = linearized_observations.feature_residuals[:, side]
        equations.local_jacobian[:, rows, POSE_COLUMNS[side]] = linearized_observations.feature_pose_jacobian[:, side]
        equations.global_jacobian[:, rows, PARAMETER_COLUMNS[side]] = (
            linearized_observations.feature_parameter_jacobian[:, side]
        )
        feature_weights = self._fixations["feature_weights"][:, side] / self._sigma_scales.feature
        equations.weights[:, rows] = np.repeat(feature_weights, 2, axis=1)

    def _add_gaze_equations(self, equations: _FixationEquations, side: int, weights: FloatArray) -> None:
        rows = GAZE_ROWS[side]
        linearized_observations = self._linearized
        equations.residuals[:, rows] = -linearized_observations.gaze_error_rad[:, side]
        equations.local_jacobian[:, rows, POSE_COLUMNS[side]] = linearized_observations.gaze_pose_jacobian[:, side]
        equations.local_jacobian[:, rows, FIXATION_COLUMNS] = np.eye(2)
        equations.global_jacobian[:, rows, PARAMETER_COLUMNS[side]] = linearized_observations.gaze_parameter_jacobian[
            :, side
        ]
        equations.weights[:, rows] = weights[:, None]

    def _add_binocular_equations(self, equations: _FixationEquations) -> None:
        """Add the equations that constrain the eye spacing to be constant, and the head turn to be near its tracked
        value.
        """
        spacing_mask = self._uses_spacing
        poses = self._fixations["pose"][spacing_mask]
        spacings_mm, spacing_jacobian = _compute_eye_spacings(poses)
        log_spacing = self._get_global_variables()[LOG_SPACING_COLUMN]
        equations.residuals[spacing_mask, SPACING_ROW] = log_spacing - np.log(spacings_mm)
        equations.local_jacobian[spacing_mask, SPACING_ROW, BOTH_POSES_COLUMNS] = spacing_jacobian.reshape(
            -1, 2 * POSE_SIZE
        )
        equations.global_jacobian[spacing_mask, SPACING_ROW, LOG_SPACING_COLUMN] = -1
        equations.weights[spacing_mask, SPACING_ROW] = 1 / (SPACING_RELATIVE_SIGMA * self._sigma_scales.feature)

        tracked_differences = self._tracked_distance_differences[spacing_mask]
        equations.residuals[spacing_mask, TURN_ROW] = tracked_differences - _compute_log_distance_differences(poses)
        equations.local_jacobian[spacing_mask, TURN_ROW, POSE_COLUMNS[LEFT].start + LOG_DISTANCE] = 1
        equations.local_jacobian[spacing_mask, TURN_ROW, POSE_COLUMNS[RIGHT].start + LOG_DISTANCE] = -1
        equations.weights[spacing_mask, TURN_ROW] = np.exp(poses[:, LEFT, LOG_DISTANCE]) / (
            HEAD_TURN_SIGMA * spacings_mm
        )


def _compute_log_distance_differences(poses: FloatArray) -> FloatArray:
    return poses[:, LEFT, LOG_DISTANCE] - poses[:, RIGHT, LOG_DISTANCE]


def _compute_eye_spacings(poses: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the eye spacing in mm of each pair of `poses`, and the Jacobian of its logarithm for both poses."""
    image_points = np.stack([poses[..., U], poses[..., V], np.ones(poses.shape[:2])], -1)
    point_norms = np.linalg.norm(image_points, axis=-1, keepdims=True)
    rays = image_points / point_norms
    distances_mm = np.exp(poses[..., LOG_DISTANCE, None])
    centres_mm = rays * distances_mm
    baselines_mm = centres_mm - centres_mm[:, ::-1]
    squared_spacings = (baselines_mm**2).sum(-1, keepdims=True)
    radial_components_mm = (baselines_mm * rays).sum(-1, keepdims=True)
    lateral_components_mm = baselines_mm - radial_components_mm * rays
    jacobian = np.zeros((*poses.shape[:2], POSE_SIZE))
    jacobian[..., [U, V]] = (lateral_components_mm * distances_mm / point_norms / squared_spacings)[..., :2]
    jacobian[..., LOG_DISTANCE] = (radial_components_mm * distances_mm / squared_spacings)[..., 0]
    return np.sqrt(squared_spacings[:, LEFT, 0]), jacobian
