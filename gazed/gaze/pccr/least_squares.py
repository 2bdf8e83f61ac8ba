"""The linear least-squares problem of one Gauss-Newton iteration for one eye.

Both eyes share the distance filter, so the log distance is kept separate from the other four pose variables: the
image position of the eyeball and the angles of the optical axis.
"""

from typing import Annotated

from gazed.gaze.pccr.forward_model import EyeLinearization
from gazed.gaze.pccr.observation import FEATURE_COUNT, LOG_DISTANCE, POSE_SIZE, EyeObservation
from gazed.gaze.pccr.records import TypedRecord
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.linalg import invert_in_place

FREE_POSE_SIZE = LOG_DISTANCE  # the variables that precede the log distance in a pose vector


class PoseLeastSquares(TypedRecord):
    """The normal equations and their solution, for the sigmas that the extractor reports."""

    normal_matrix: Annotated[FloatArray, (POSE_SIZE, POSE_SIZE)]
    normal_vector: Annotated[FloatArray, POSE_SIZE]
    covariance: Annotated[FloatArray, (FREE_POSE_SIZE, FREE_POSE_SIZE)]  # at a fixed distance
    step: Annotated[FloatArray, FREE_POSE_SIZE]  # at a fixed distance
    distance_gain: Annotated[FloatArray, FREE_POSE_SIZE]  # decrease of `step` per unit increase of the log distance
    distance_information: float  # inverse variance of `distance_step`: the Schur complement of the normal matrix
    distance_step: float  # of the log distance; undefined with fewer than two glints


@jit_compile
def solve_least_squares(
    observation: EyeObservation, linearization: EyeLinearization, problem: PoseLeastSquares
) -> None:
    """Fill `problem` from the weighted feature residuals of `observation`."""
    _build_normal_equations(observation, linearization, problem)
    for row in range(FREE_POSE_SIZE):
        for column in range(FREE_POSE_SIZE):
            problem.covariance[row, column] = problem.normal_matrix[row, column]
    invert_in_place(problem.covariance)

    distance_information = problem.normal_matrix[LOG_DISTANCE, LOG_DISTANCE]
    reduced_residual = problem.normal_vector[LOG_DISTANCE]
    for row in range(FREE_POSE_SIZE):
        step = gain = 0.0
        for column in range(FREE_POSE_SIZE):
            step += problem.covariance[row, column] * problem.normal_vector[column]
            gain += problem.covariance[row, column] * problem.normal_matrix[column, LOG_DISTANCE]
        problem.step[row] = step
        problem.distance_gain[row] = gain
        distance_information -= gain * problem.normal_matrix[row, LOG_DISTANCE]
        reduced_residual -= gain * problem.normal_vector[row]
    problem.distance_information = distance_information
    problem.distance_step = reduced_residual / distance_information


@jit_compile
def _build_normal_equations(
    observation: EyeObservation, linearization: EyeLinearization, problem: PoseLeastSquares
) -> None:
    for row in range(POSE_SIZE):
        problem.normal_vector[row] = 0.0
        for column in range(POSE_SIZE):
            problem.normal_matrix[row, column] = 0.0
    jacobian = linearization.feature_jacobian
    for feature_index in range(FEATURE_COUNT):
        weight = observation.feature_weights[feature_index]
        if weight > 0.0:
            for axis in range(2):
                residual = (
                    observation.features[feature_index, axis] - linearization.projection.features[feature_index, axis]
                )
                for row in range(POSE_SIZE):
                    weighted_derivative = weight * weight * jacobian[row, feature_index, axis]
                    problem.normal_vector[row] += weighted_derivative * residual
                    for column in range(POSE_SIZE):
                        problem.normal_matrix[row, column] += (
                            weighted_derivative * jacobian[column, feature_index, axis]
                        )
