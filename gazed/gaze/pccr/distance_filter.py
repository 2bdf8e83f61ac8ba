"""An iterated extended Kalman filter for the distance from the camera to the eyes.

Glints that are a few pixels apart give the distance to about 1%, and that error propagates to gaze. The baseline
between the eyes is forty times as long, so the filter estimates the eye spacing from the glints and then measures the
distance with it. The apparent spacing shrinks when the head turns, so the state includes the turn. Gaze itself is not
filtered here.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from gazed.gaze.pccr.eye_model import EYEBALL_SPACING_RELATIVE_SIGMA, LEFT, MEAN_EYEBALL_SPACING_MM, RIGHT
from gazed.gaze.pccr.geometry import array_to_vector
from gazed.gaze.pccr.records import TypedRecord
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import dot, multiply_matrix_vector

# Indices into the state vector. Lengths are in mm, so the sigma of a logarithm is a relative sigma.
STATE_SIZE = 3
MEAN_LOG_DISTANCE = 0  # mean of the two eyes' log distances
HEAD_TURN = 1  # distance of the left eye minus that of the right, divided by the eye spacing
LOG_SPACING = 2

NOMINAL_DISTANCE_MM = 600.0
MIN_DISTANCE_MM = 60.0
MAX_DISTANCE_MM = 5000.0
MAX_HEAD_TURN = 0.95

UNKNOWN_DISTANCE_SIGMA = 0.3
HEAD_TRACKER_DISTANCE_SIGMA = 0.08
HEAD_TRACKER_TURN_SIGMA = 0.2
CALIBRATED_SPACING_SIGMA = 0.001
SPACING_MEASUREMENT_SIGMA = 0.001
GLINT_DISTANCE_SIGMA_FLOOR = 0.003  # the error of the eye model

# Process noise, as the sigma after 1 s. Pupil motion in the image adds to that of the distance and of the turn.
DISTANCE_PROCESS_SIGMA = 0.025
TURN_PROCESS_SIGMA = 0.08
SPACING_PROCESS_SIGMA = 0.0001
DEPTH_TO_LATERAL_MOTION_RATIO = 4.0
HEAD_ROTATION_RADIUS_MM = 80.0  # from the axis of the neck to the eyes


class DistanceFilterState(TypedRecord):
    mean: Annotated[FloatArray, STATE_SIZE]
    covariance: Annotated[FloatArray, (STATE_SIZE, STATE_SIZE)]


class GlintDistance(TypedRecord):
    """The distance of one eye according to its glints alone."""

    log_distance: float
    variance: float  # infinite if the glints carry no information on the distance


class DistanceMeasurements(NamedTuple):
    left: GlintDistance
    right: GlintDistance
    has_chord: bool  # whether both eyes are valid
    chord: float  # distance between the unit rays to the two centres of rotation


def make_initial_estimate(eye_spacing_mm: float | None) -> tuple[FloatArray, FloatArray]:
    """Return the initial mean and covariance. `eye_spacing_mm` is the calibrated value, or None if it is unknown."""
    spacing_sigma = EYEBALL_SPACING_RELATIVE_SIGMA if eye_spacing_mm is None else CALIBRATED_SPACING_SIGMA
    mean = np.array([math.log(NOMINAL_DISTANCE_MM), 0.0, math.log(eye_spacing_mm or MEAN_EYEBALL_SPACING_MM)])
    return mean, np.diag([UNKNOWN_DISTANCE_SIGMA, HEAD_TRACKER_TURN_SIGMA, spacing_sigma]) ** 2


@jit_compile
def copy_filter_state(source: DistanceFilterState, destination: DistanceFilterState) -> None:
    for row in range(STATE_SIZE):
        destination.mean[row] = source.mean[row]
        for column in range(STATE_SIZE):
            destination.covariance[row, column] = source.covariance[row, column]


@jit_compile
def predict_turn_and_spacing(
    filter_state: DistanceFilterState, elapsed_s: float, pupil_motion_mm: float, expected_turn: float
) -> None:
    turn_variance = TURN_PROCESS_SIGMA**2 * elapsed_s + (pupil_motion_mm / HEAD_ROTATION_RADIUS_MM) ** 2
    _apply_mean_reversion(filter_state, HEAD_TURN, expected_turn, HEAD_TRACKER_TURN_SIGMA, turn_variance)
    filter_state.covariance[LOG_SPACING, LOG_SPACING] += SPACING_PROCESS_SIGMA**2 * min(elapsed_s, 1.0)


@jit_compile
def predict_distance(
    filter_state: DistanceFilterState,
    elapsed_s: float,
    pupil_motion_mm: float,
    expected_log_distance: float,
    sigma: float,
) -> None:
    """Add process noise to the distance, whose stationary distribution is `expected_log_distance` ± `sigma`."""
    relative_motion = DEPTH_TO_LATERAL_MOTION_RATIO * pupil_motion_mm / math.exp(filter_state.mean[MEAN_LOG_DISTANCE])
    process_variance = DISTANCE_PROCESS_SIGMA**2 * elapsed_s + relative_motion**2
    _apply_mean_reversion(filter_state, MEAN_LOG_DISTANCE, expected_log_distance, sigma, process_variance)


@jit_compile
def reinitialize_distance(filter_state: DistanceFilterState, pupil_chord: float) -> None:
    """Reset the log distance in `filter_state` to a prior with a sigma of `UNKNOWN_DISTANCE_SIGMA`.

    Its mean is computed from `pupil_chord`, the chord between the unit pupil rays.
    """
    log_distance = _compute_log_distance_from_chord(filter_state, pupil_chord)
    log_distance = min(max(log_distance, math.log(MIN_DISTANCE_MM)), math.log(MAX_DISTANCE_MM))
    _apply_mean_reversion(filter_state, MEAN_LOG_DISTANCE, log_distance, UNKNOWN_DISTANCE_SIGMA, math.inf)


@jit_compile
def _apply_mean_reversion(
    filter_state: DistanceFilterState,
    index: int,
    stationary_mean: float,
    stationary_sigma: float,
    process_variance: float,
) -> None:
    """Propagate the state variable `index` as an Ornstein-Uhlenbeck process."""
    decay_factor = math.exp(-0.5 * process_variance / stationary_sigma**2)
    filter_state.mean[index] = stationary_mean + decay_factor * (filter_state.mean[index] - stationary_mean)
    for other_index in range(STATE_SIZE):
        filter_state.covariance[index, other_index] *= decay_factor
        filter_state.covariance[other_index, index] *= decay_factor
    filter_state.covariance[index, index] += stationary_sigma**2 * (1.0 - decay_factor**2)


@jit_compile
def compute_eye_log_distance(filter_state: DistanceFilterState, eye_index: int) -> float:
    return (
        filter_state.mean[MEAN_LOG_DISTANCE]
        + _compute_turn_derivative(filter_state, eye_index) * filter_state.mean[HEAD_TURN]
    )


@jit_compile
def compute_distance_noise_variance(filter_state: DistanceFilterState) -> float:
    """Return the variance of the log distance given the spacing, which is the part that varies between frames."""
    covariance = filter_state.covariance
    explained_variance = covariance[MEAN_LOG_DISTANCE, LOG_SPACING] ** 2 / covariance[LOG_SPACING, LOG_SPACING]
    return covariance[MEAN_LOG_DISTANCE, MEAN_LOG_DISTANCE] - explained_variance


@jit_compile
def _compute_turn_derivative(filter_state: DistanceFilterState, eye_index: int) -> float:
    """Return the derivative of one eye's log distance with respect to the head turn."""
    return (0.5 if eye_index == LEFT else -0.5) * math.exp(
        filter_state.mean[LOG_SPACING] - filter_state.mean[MEAN_LOG_DISTANCE]
    )


@jit_compile
def _compute_log_distance_from_chord(filter_state: DistanceFilterState, chord: float) -> float:
    return filter_state.mean[LOG_SPACING] + 0.5 * math.log(1.0 - filter_state.mean[HEAD_TURN] ** 2) - math.log(chord)


class _LinearizedMeasurement(NamedTuple):
    residual: float  # at the linearization point
    jacobian: Vector
    variance: float


@jit_compile
def update_filter(
    predicted_state: DistanceFilterState, filter_state: DistanceFilterState, measurements: DistanceMeasurements
) -> None:
    """Run one iteration: linearize about the mean of `filter_state`, then set `filter_state` to the update of
    `predicted_state`.
    """
    linearization_point = array_to_vector(filter_state.mean)
    left_measurement = _linearize_glint_distance(filter_state, LEFT, measurements.left)
    right_measurement = _linearize_glint_distance(filter_state, RIGHT, measurements.right)
    chord_measurement = _linearize_chord(predicted_state, filter_state, measurements.chord)
    copy_filter_state(predicted_state, filter_state)
    _apply_measurement(filter_state, linearization_point, left_measurement)
    _apply_measurement(filter_state, linearization_point, right_measurement)
    if measurements.has_chord:
        _apply_measurement(filter_state, linearization_point, chord_measurement)
    filter_state.mean[HEAD_TURN] = min(max(filter_state.mean[HEAD_TURN], -MAX_HEAD_TURN), MAX_HEAD_TURN)


@jit_compile
def _linearize_glint_distance(
    filter_state: DistanceFilterState, eye_index: int, glint_distance: GlintDistance
) -> _LinearizedMeasurement:
    return _LinearizedMeasurement(
        glint_distance.log_distance - compute_eye_log_distance(filter_state, eye_index),
        (1.0, _compute_turn_derivative(filter_state, eye_index), 0.0),
        glint_distance.variance + GLINT_DISTANCE_SIGMA_FLOOR**2,
    )


@jit_compile
def _linearize_chord(
    predicted_state: DistanceFilterState, filter_state: DistanceFilterState, chord: float
) -> _LinearizedMeasurement:
    head_turn = filter_state.mean[HEAD_TURN]
    # The apparent spacing is quadratic in the turn, so the turn's variance contributes even where the derivative is 0.
    turn_variance = min(filter_state.covariance[HEAD_TURN, HEAD_TURN], predicted_state.covariance[HEAD_TURN, HEAD_TURN])
    return _LinearizedMeasurement(
        _compute_log_distance_from_chord(filter_state, chord) - filter_state.mean[MEAN_LOG_DISTANCE],
        (1.0, head_turn / (1.0 - head_turn**2), -1.0),
        SPACING_MEASUREMENT_SIGMA**2 + 0.5 * turn_variance**2,
    )


@jit_compile
def _apply_measurement(
    filter_state: DistanceFilterState, linearization_point: Vector, measurement: _LinearizedMeasurement
) -> None:
    """Apply a scalar Kalman update, unless `measurement` has a non-finite variance or a NaN residual."""
    residual, jacobian, variance = measurement
    if not variance < math.inf or math.isnan(residual):
        return
    innovation = residual - (dot(jacobian, array_to_vector(filter_state.mean)) - dot(jacobian, linearization_point))
    cross_covariance = multiply_matrix_vector(filter_state.covariance, jacobian)
    innovation_variance = dot(cross_covariance, jacobian) + variance
    for row in range(STATE_SIZE):
        filter_state.mean[row] += cross_covariance[row] * innovation / innovation_variance
        for column in range(STATE_SIZE):
            filter_state.covariance[row, column] -= (
                cross_covariance[row] * cross_covariance[column] / innovation_variance
            )
