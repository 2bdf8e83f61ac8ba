"""Detection and rejection of incorrectly assigned glints and of physically impossible poses."""

import math
from typing import NamedTuple

from gazed.gaze.pccr.context import EyeContext, SolveContext
from gazed.gaze.pccr.distance_filter import LOG_SPACING, MAX_DISTANCE_MM, MEAN_LOG_DISTANCE, MIN_DISTANCE_MM
from gazed.gaze.pccr.eye_model import LEFT
from gazed.gaze.pccr.monocular import select_features
from gazed.gaze.pccr.observation import FIRST_GLINT_ROW, LOG_DISTANCE, UNMATCHED, count_glints, invalidate_observation
from gazed.gaze.pccr.orientation import compute_eyeball_ray, compute_optical_axis
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import dot

# The range of the eye spacing is wide, so that calibration can still diagnose a wrong rig file.
MIN_EYE_SPACING_MM = 25.0
MAX_EYE_SPACING_MM = 130.0
MAX_CAMERA_ANGLE_RAD = math.radians(70)  # between the optical axis and the direction to the camera

# The tolerance of a glint's residual is the sum of a term for model error and a term for noise.
RESIDUAL_TOLERANCE_MM = 0.15
RESIDUAL_TOLERANCE_SIGMAS = 4.0

OUTLIER_THRESHOLD = 1.0
IMPOSSIBLE_POSE_SCORE = 1e6
DISTANCE_INNOVATION_SCALE = 0.05  # a relative distance innovation of this size doubles an outlier's score


class OutlierCandidate(NamedTuple):
    score: float  # an outlier if above OUTLIER_THRESHOLD; 0 if no candidate was found
    side: int
    is_whole_eye: bool
    led: int  # unused if `is_whole_eye`


@jit_compile
def find_worst_candidate(context: SolveContext) -> OutlierCandidate:
    """Return the impossible pose or the glint with the highest outlier score among the valid eyes."""
    worst_candidate = OutlierCandidate(0.0, LEFT, True, 0)
    for eye_index in range(2):
        eye = context.eyes[eye_index]
        if not eye.observation.valid:
            continue
        penalty = _compute_distance_penalty(context, eye)
        if not _is_pose_possible(context, eye) and IMPOSSIBLE_POSE_SCORE * penalty > worst_candidate.score:
            worst_candidate = OutlierCandidate(IMPOSSIBLE_POSE_SCORE * penalty, eye_index, True, 0)
        for led in range(len(context.geometry.led_positions_mm)):
            if eye.observation.feature_weights[FIRST_GLINT_ROW + led] > 0.0:
                score = _compute_normalized_residual(eye, FIRST_GLINT_ROW + led)
                if score > OUTLIER_THRESHOLD:
                    score *= penalty
                if score > worst_candidate.score:
                    worst_candidate = OutlierCandidate(score, eye_index, False, led)
    return worst_candidate


@jit_compile
def reject_outlier(context: SolveContext, outlier: OutlierCandidate) -> None:
    """Remove `outlier` from the observations.

    If `outlier.score` is 0 (no outlier was identified), invalidate both eyes.
    """
    if outlier.score == 0.0:
        for eye in context.eyes:
            invalidate_observation(eye.observation)
        return
    eye = context.eyes[outlier.side]
    # Any two glints are consistent with some pose, so a majority of the initial glints must remain.
    remaining_count = count_glints(eye.observation) - 1
    if outlier.is_whole_eye or remaining_count < 2 or 2 * remaining_count <= eye.workspace.initial_glint_count:
        invalidate_observation(eye.observation)
    else:
        eye.observation.glint_indices[outlier.led] = UNMATCHED
        select_features(eye, len(context.geometry.led_positions_mm))


@jit_compile
def _compute_distance_penalty(context: SolveContext, eye: EyeContext) -> float:
    """Return a factor of at least 1 that increases with the difference between the measured and the predicted distance.

    Mismatched glints in one eye also bias the distance of the other eye. This factor attributes the error to the eye
    whose distance has the larger innovation.
    """
    predicted_log_distance = context.workspace.predicted_distance.mean[MEAN_LOG_DISTANCE]
    innovation = eye.workspace.glint_distance.log_distance - predicted_log_distance
    return math.inf if math.isnan(innovation) else 1.0 + abs(innovation) / DISTANCE_INNOVATION_SCALE


@jit_compile
def _is_pose_possible(context: SolveContext, eye: EyeContext) -> bool:
    distance_mm = math.exp(eye.observation.pose[LOG_DISTANCE])
    spacing_mm = math.exp(context.state.distance.mean[LOG_SPACING])
    camera_cosine = -dot(compute_optical_axis(eye.observation), compute_eyeball_ray(context.geometry, eye.observation))
    return (
        MIN_DISTANCE_MM < distance_mm < MAX_DISTANCE_MM
        and MIN_EYE_SPACING_MM < spacing_mm < MAX_EYE_SPACING_MM
        and camera_cosine > math.cos(MAX_CAMERA_ANGLE_RAD)
    )


@jit_compile
def _compute_normalized_residual(eye: EyeContext, row: int) -> float:
    """Return the residual of the feature in `row`, divided by its tolerance."""
    observation = eye.observation
    fitted_features = eye.workspace.linearization.projection.features
    residual = math.hypot(
        observation.features[row, 0] - fitted_features[row, 0], observation.features[row, 1] - fitted_features[row, 1]
    )
    model_tolerance = RESIDUAL_TOLERANCE_MM / math.exp(observation.pose[LOG_DISTANCE])
    noise_tolerance = RESIDUAL_TOLERANCE_SIGMAS * eye.state.noise_scale / observation.feature_weights[row]
    return residual / (model_tolerance + noise_tolerance)
