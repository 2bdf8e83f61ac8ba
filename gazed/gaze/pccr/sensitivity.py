"""First-order propagation of errors in the eye parameters and in the image features to errors of gaze."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from gazed.gaze.pccr.eye_model import LEFT, PARAMETER_COUNT, RIGHT
from gazed.gaze.pccr.forward_model import VARIABLE_COUNT, EyeLinearization, differentiate_projection, project_eye
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.least_squares import FREE_POSE_SIZE, PoseLeastSquares, solve_least_squares
from gazed.gaze.pccr.observation import FEATURE_COUNT, POSE_SIZE, EyeObservation, EyeObservations
from gazed.gaze.pccr.records import (
    RecordArray,
    StructuredArray,
    TypedRecord,
    allocate_records,
    copy_records,
    make_record_dtype,
)
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

FEATURE_COORDINATE_COUNT = 2 * FEATURE_COUNT


class _EyeSensitivity(TypedRecord):
    """The sensitivity of one eye's gaze to errors in its features and parameters.

    See `LinearizedObservations` for the fields.
    """

    linearization: EyeLinearization
    least_squares: PoseLeastSquares
    feature_gains: Annotated[FloatArray, (2, FEATURE_COUNT, 2)]
    solver_error_rad: Annotated[FloatArray, 2]
    solver_error_jacobian: Annotated[FloatArray, (2, PARAMETER_COUNT)]


_EYE_SENSITIVITY_DTYPE = make_record_dtype(_EyeSensitivity)


class LinearizedObservations(NamedTuple):
    """The leading axes are those of the observations. The Jacobians and errors of an invalid eye are 0.

    The last three fields describe gaze after the solver has fitted the pose to the features. That fit holds the
    distance fixed, because during tracking the eye spacing determines it.
    """

    feature_residuals: FloatArray  # (..., FEATURE_COORDINATE_COUNT): measured minus predicted
    feature_pose_jacobian: FloatArray  # (..., FEATURE_COORDINATE_COUNT, POSE_SIZE)
    feature_parameter_jacobian: FloatArray  # (..., FEATURE_COORDINATE_COUNT, PARAMETER_COUNT)
    gaze_error_rad: FloatArray  # (..., 2): to the right of and above the target
    gaze_pose_jacobian: FloatArray  # (..., 2, POSE_SIZE)
    gaze_parameter_jacobian: FloatArray  # (..., 2, PARAMETER_COUNT)
    feature_gains: FloatArray  # (..., 2, FEATURE_COORDINATE_COUNT): Jacobian of gaze with respect to the features
    solver_error_rad: FloatArray  # (..., 2)
    solver_error_jacobian: FloatArray  # (..., 2, PARAMETER_COUNT)


class GazeBias(NamedTuple):
    variances: tuple[float | None, float | None]  # left and right, in rad² per axis; None for an invalid eye
    correlation: float  # between the two eyes


def linearize_observations(rig_geometry: RigGeometry, observations: EyeObservations) -> LinearizedObservations:
    shape = observations.shape
    sensitivities = _compute_sensitivities(rig_geometry, copy_records(observations)).reshape(shape)
    linearizations = sensitivities["linearization"]
    projections = linearizations["projection"]
    feature_jacobian = linearizations["feature_jacobian"].reshape(*shape, VARIABLE_COUNT, -1).swapaxes(-1, -2)
    gaze_jacobian = linearizations["gaze_error_jacobian"].swapaxes(-1, -2)
    return LinearizedObservations(
        feature_residuals=(observations["features"] - projections["features"]).reshape(*shape, -1),
        feature_pose_jacobian=feature_jacobian[..., :POSE_SIZE],
        feature_parameter_jacobian=feature_jacobian[..., POSE_SIZE:],
        gaze_error_rad=projections["gaze_error_rad"],
        gaze_pose_jacobian=gaze_jacobian[..., :POSE_SIZE],
        gaze_parameter_jacobian=gaze_jacobian[..., POSE_SIZE:],
        feature_gains=sensitivities["feature_gains"].reshape(*shape, 2, -1),
        solver_error_rad=sensitivities["solver_error_rad"],
        solver_error_jacobian=sensitivities["solver_error_jacobian"],
    )


def _compute_sensitivities(rig_geometry: RigGeometry, observations: EyeObservations) -> StructuredArray:
    """Return an _EyeSensitivity for each of the one-dimensional `observations`, which no other thread may read."""
    sensitivities = allocate_records(len(observations), _EYE_SENSITIVITY_DTYPE)
    _fill_sensitivities(rig_geometry, observations, sensitivities)
    return sensitivities


@jit_compile
def _fill_sensitivities(
    rig_geometry: RigGeometry, observations: RecordArray[EyeObservation], sensitivities: RecordArray[_EyeSensitivity]
) -> None:
    for index in range(len(observations)):
        observation = observations[index]
        sensitivity = sensitivities[index]
        if observation.valid:
            project_eye(rig_geometry, observation, sensitivity.linearization.projection)
            differentiate_projection(rig_geometry, observation, VARIABLE_COUNT, sensitivity.linearization)
            solve_least_squares(observation, sensitivity.linearization, sensitivity.least_squares)
            for gaze_axis in range(2):
                _propagate_to_gaze_axis(observation, sensitivity, gaze_axis)


@jit_compile
def _propagate_to_gaze_axis(observation: EyeObservation, sensitivity: _EyeSensitivity, gaze_axis: int) -> None:
    """Fill the feature gains, the solver error and its Jacobian, for horizontal (0) or vertical (1) gaze."""
    linearization = sensitivity.linearization
    gaze_jacobian = linearization.gaze_error_jacobian
    feature_jacobian = linearization.feature_jacobian
    solution = sensitivity.least_squares

    error_rad = linearization.projection.gaze_error_rad[gaze_axis]
    for row in range(FREE_POSE_SIZE):
        error_rad += gaze_jacobian[row, gaze_axis] * solution.step[row]
    sensitivity.solver_error_rad[gaze_axis] = error_rad

    for parameter_index in range(PARAMETER_COUNT):
        sensitivity.solver_error_jacobian[gaze_axis, parameter_index] = gaze_jacobian[
            POSE_SIZE + parameter_index, gaze_axis
        ]
    for feature_index in range(FEATURE_COUNT):
        for axis in range(2):
            gain = 0.0
            for row in range(FREE_POSE_SIZE):
                for column in range(FREE_POSE_SIZE):
                    pose_gain = solution.covariance[row, column] * feature_jacobian[column, feature_index, axis]
                    gain += gaze_jacobian[row, gaze_axis] * pose_gain
            gain *= observation.feature_weights[feature_index] ** 2
            sensitivity.feature_gains[gaze_axis, feature_index, axis] = gain
            for parameter_index in range(PARAMETER_COUNT):
                feature_derivative = feature_jacobian[POSE_SIZE + parameter_index, feature_index, axis]
                sensitivity.solver_error_jacobian[gaze_axis, parameter_index] -= gain * feature_derivative


def combine_eye_jacobians(jacobians: FloatArray, eye_weights: FloatArray) -> FloatArray:
    """Return the Jacobian of a weighted sum of both eyes' gaze errors, shape (2, 2 * PARAMETER_COUNT)."""
    return np.hstack(tuple(eye_weights[:, None, None] * jacobians))


def estimate_gaze_bias(
    rig_geometry: RigGeometry,
    observations: EyeObservations,
    parameter_covariance: FloatArray,
    focus_distance_mm: float,
    error_floor_rad: float,
) -> GazeBias:
    """Propagate `parameter_covariance` to the gaze of one frame, for a fixation at a distance of `focus_distance_mm`.

    `error_floor_rad` is the sigma per axis of an additional error that is common to both eyes.
    """
    observations = copy_records(observations)
    observations["target_mm"] = observations["origin_mm"] + focus_distance_mm * observations["direction"]
    jacobians = _compute_sensitivities(rig_geometry, observations)["solver_error_jacobian"]
    covariance_blocks = parameter_covariance.reshape(2, PARAMETER_COUNT, 2, PARAMETER_COUNT)
    gaze_covariance = np.einsum("aip,apbq,biq->ab", jacobians, covariance_blocks, jacobians) / 2 + error_floor_rad**2
    (left_variance, covariance), (_, right_variance) = gaze_covariance.tolist()
    valid_mask = observations["valid"]
    return GazeBias(
        (left_variance if valid_mask[LEFT] else None, right_variance if valid_mask[RIGHT] else None),
        covariance / math.sqrt(left_variance * right_variance),
    )


def compute_covariance_root(covariance: FloatArray) -> FloatArray:
    """Return a matrix L with L L' = `covariance`, which may be singular. Rows of zero variance are exactly 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    covariance_root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))
    return np.where(np.diag(covariance)[:, None] > 0, covariance_root, 0.0)
