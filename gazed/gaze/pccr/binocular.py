"""The steps of a solve that concern both eyes: the prediction of their distance, and the interocular axis."""

import math

from gazed.gaze.pccr.context import SolveContext
from gazed.gaze.pccr.distance_filter import (
    HEAD_TRACKER_DISTANCE_SIGMA,
    HEAD_TURN,
    MEAN_LOG_DISTANCE,
    UNKNOWN_DISTANCE_SIGMA,
    compute_eye_log_distance,
    copy_filter_state,
    predict_distance,
    predict_turn_and_spacing,
    reinitialize_distance,
)
from gazed.gaze.pccr.eye_model import LEFT, RIGHT
from gazed.gaze.pccr.geometry import array_to_vector
from gazed.gaze.pccr.measurement import FrameMeasurement
from gazed.gaze.pccr.monocular import compute_pupil_ray
from gazed.gaze.pccr.orientation import compute_eyeball_ray, set_orbit_axes
from gazed.numeric.angles import Vector
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import angles_rad_to_direction, compute_level_axes, rotate_axes
from gazed.numeric.vector3 import add_vectors, dot, norm, normalize_vector, scale_vector, subtract_vectors

MAX_PUPIL_MOTION_MM = 1000.0


@jit_compile
def predict_distance_filter(context: SolveContext) -> None:
    """Run the prediction step of the distance filter, and store a copy of the result in the workspace."""
    frame = context.frame
    filter_state = context.state.distance
    left_eye, right_eye = context.eyes
    has_pupil = left_eye.measurement.has_pupil or right_eye.measurement.has_pupil
    pupil_displacement_mm = _measure_pupil_motion_mm(context) if has_pupil else 0.0
    expected_turn = _compute_head_turn(context) if has_pupil else filter_state.mean[HEAD_TURN]
    predict_turn_and_spacing(filter_state, frame.elapsed_s, pupil_displacement_mm, expected_turn)

    chord = norm(
        subtract_vectors(compute_pupil_ray(context.geometry, left_eye), compute_pupil_ray(context.geometry, right_eye))
    )
    if left_eye.measurement.has_pupil and right_eye.measurement.has_pupil and chord > 0.0:
        reinitialize_distance(filter_state, chord)  # this frame measures the distance without the previous ones
    elif has_pupil and frame.has_head:
        head_distance_mm = norm(subtract_vectors(frame.head_position_mm, context.geometry.camera_position_mm))
        predict_distance(
            filter_state,
            frame.elapsed_s,
            pupil_displacement_mm,
            math.log(head_distance_mm),
            HEAD_TRACKER_DISTANCE_SIGMA,
        )
    else:
        predict_distance(
            filter_state,
            frame.elapsed_s,
            pupil_displacement_mm,
            filter_state.mean[MEAN_LOG_DISTANCE],
            UNKNOWN_DISTANCE_SIGMA,
        )
    copy_filter_state(filter_state, context.workspace.predicted_distance)


@jit_compile
def _measure_pupil_motion_mm(context: SolveContext) -> float:
    """Return the minimum, over the detected pupils, of the displacement since that pupil's previous detection."""
    distance_mm = math.exp(context.state.distance.mean[MEAN_LOG_DISTANCE])
    pupil_displacement_mm = MAX_PUPIL_MOTION_MM
    for eye in context.eyes:
        if eye.measurement.has_pupil:
            dx = eye.measurement.pupil_centre[0] - eye.state.last_pupil_centre[0]
            dy = eye.measurement.pupil_centre[1] - eye.state.last_pupil_centre[1]
            pupil_displacement_mm = min(pupil_displacement_mm, math.hypot(dx, dy) * distance_mm)
    return pupil_displacement_mm


@jit_compile
def _compute_head_turn(context: SolveContext) -> float:
    """Return the head tracker's value for the state variable HEAD_TURN. At least one pupil must be detected."""
    ray_sum = (0.0, 0.0, 0.0)
    for eye in context.eyes:
        if eye.measurement.has_pupil:
            ray_sum = add_vectors(ray_sum, compute_pupil_ray(context.geometry, eye))
    return -dot(_compute_head_right_axis(context.frame, context.state.roll_offset_rad), normalize_vector(ray_sum))


@jit_compile
def _compute_head_right_axis(frame: FrameMeasurement, roll_offset_rad: float) -> Vector:
    right_axis, up_axis = compute_level_axes(angles_rad_to_direction(frame.head_yaw_rad, frame.head_pitch_rad))
    return rotate_axes(right_axis, up_axis, frame.head_roll_rad + roll_offset_rad)[0]


@jit_compile
def update_orbit_axes(context: SolveContext) -> None:
    """Set the orbit axes of both observations.

    The roll is taken from the interocular axis, which is more accurate than the head tracker. While an eye is invalid,
    the head tracker's roll is used instead, corrected by `roll_offset_rad`, its last offset from that axis.
    """
    frame = context.frame
    head_forward = angles_rad_to_direction(frame.head_yaw_rad, frame.head_pitch_rad)
    level_right, level_up = compute_level_axes(head_forward)
    if context.eyes[LEFT].observation.valid and context.eyes[RIGHT].observation.valid:
        interocular_axis = _compute_interocular_axis(context)
        if not math.isnan(interocular_axis[0]):  # NaN if the eyes coincide or the fit diverged
            roll_rad = math.atan2(dot(interocular_axis, level_up), dot(interocular_axis, level_right))
            context.state.roll_offset_rad = roll_rad - frame.head_roll_rad
    else:
        interocular_axis = _compute_head_right_axis(frame, context.state.roll_offset_rad)
    if not context.config.uses_head_roll:
        interocular_axis = level_right
    gravity = array_to_vector(context.config.gravity)
    for eye_index in range(2):
        set_orbit_axes(context.eyes[eye_index].observation, eye_index, interocular_axis, head_forward, gravity)


@jit_compile
def _compute_interocular_axis(context: SolveContext) -> Vector:
    """Return the unit vector from the left to the right centre of rotation."""
    left_ray = compute_eyeball_ray(context.geometry, context.eyes[LEFT].observation)
    right_ray = compute_eyeball_ray(context.geometry, context.eyes[RIGHT].observation)
    left_position_mm = scale_vector(left_ray, math.exp(compute_eye_log_distance(context.state.distance, LEFT)))
    right_position_mm = scale_vector(right_ray, math.exp(compute_eye_log_distance(context.state.distance, RIGHT)))
    return normalize_vector(subtract_vectors(right_position_mm, left_position_mm))
