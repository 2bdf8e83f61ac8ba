"""The steps of a solve that concern one eye: the initial pose, feature selection, and the update of its state."""

import math

from gazed.gaze.pccr.context import EyeContext
from gazed.gaze.pccr.eye_model import APPARENT_PUPIL_OFFSET_MM, ROTATION_CENTRE_OFFSET_MM
from gazed.gaze.pccr.forward_model import project_eye
from gazed.gaze.pccr.geometry import RigGeometry, compute_camera_ray
from gazed.gaze.pccr.glint_matching import match_glints
from gazed.gaze.pccr.observation import (
    FIRST_GLINT_ROW,
    LOG_DISTANCE,
    PITCH,
    PUPIL_ROW,
    UNMATCHED,
    YAW,
    U,
    V,
    invalidate_observation,
)
from gazed.gaze.pccr.orientation import compute_optical_axis
from gazed.numeric.angles import Vector
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import direction_to_angles_rad
from gazed.numeric.vector3 import add_scaled, dot, scale_vector

PUPIL_ROTATION_RADIUS_MM = ROTATION_CENTRE_OFFSET_MM + APPARENT_PUPIL_OFFSET_MM

MAX_PRIOR_AGE_S = 1.0  # an older solution is not used as a prior
# Uncertainty of the eyeball's position within the head tracker's eye region, and its growth with time.
EYEBALL_OFFSET_SIGMA_MM = 0.6
EYEBALL_OFFSET_DRIFT_MM_PER_S = 2.5
MIN_SACCADE_RAD = math.radians(6)
MAX_CAMERA_ANGLE_SINE = 0.9  # of the angle between the optical axis and the direction to the camera

RESIDUAL_LEARNING_TIME_CONSTANT_S = 0.1
RESIDUAL_DECAY_TIME_CONSTANT_S = 5.0

MIN_NOISE_SCALE = 0.1
MAX_NOISE_SCALE = 30.0
MIN_NOISE_LEARNING_RATE = 0.03
MAX_NOISE_LOG_STEP = 0.5
CHI_SQUARED_2_MEDIAN = 2 * math.log(2)
SECOND_DIFFERENCE_VARIANCE_FACTOR = 6.0  # for white noise: 1 + 2² + 1


@jit_compile
def compute_pupil_ray(rig_geometry: RigGeometry, eye: EyeContext) -> Vector:
    return compute_camera_ray(rig_geometry, eye.measurement.pupil_centre[0], eye.measurement.pupil_centre[1])


@jit_compile
def initialize_optical_axis(rig_geometry: RigGeometry, eye: EyeContext) -> None:
    """Initialize the optical axis to that of the previous frame or, if that frame was not solved, to the direction to
    the camera.
    """
    if eye.state.was_solved:
        eye.observation.pose[YAW] = eye.state.axis_history_rad[0, 0]
        eye.observation.pose[PITCH] = eye.state.axis_history_rad[0, 1]
    else:
        aim_at_camera(rig_geometry, eye)


@jit_compile
def aim_at_camera(rig_geometry: RigGeometry, eye: EyeContext) -> None:
    pose = eye.observation.pose
    pose[YAW], pose[PITCH] = direction_to_angles_rad(scale_vector(compute_pupil_ray(rig_geometry, eye), -1.0))


@jit_compile
def compensate_saccade(rig_geometry: RigGeometry, eye: EyeContext, log_distance: float) -> None:
    """Estimate the optical axis from the pupil's position in the eye region, in which the eyeball is stationary.

    The estimate is coarse, so it replaces the previous frame's axis only if they differ by at least MIN_SACCADE_RAD.
    """
    measurement, monocular_state, _, observation = eye
    scale = math.exp(log_distance) / PUPIL_ROTATION_RADIUS_MM
    x = (measurement.pupil_centre[0] - measurement.region_centre[0] - monocular_state.eyeball_offset[0]) * scale
    y = (measurement.pupil_centre[1] - measurement.region_centre[1] - monocular_state.eyeball_offset[1]) * scale
    if monocular_state.time_since_solved_s <= MAX_PRIOR_AGE_S and x * x + y * y < MAX_CAMERA_ANGLE_SINE**2:
        ray = compute_pupil_ray(rig_geometry, eye)
        lateral_vector = add_scaled(scale_vector(rig_geometry.image_right, x), rig_geometry.image_down, y)
        lateral_vector = add_scaled(lateral_vector, ray, -dot(lateral_vector, ray))
        optical_axis = add_scaled(lateral_vector, ray, -math.sqrt(1.0 - dot(lateral_vector, lateral_vector)))
        if not monocular_state.was_solved or dot(optical_axis, compute_optical_axis(observation)) <= math.cos(
            MIN_SACCADE_RAD
        ):
            observation.pose[YAW], observation.pose[PITCH] = direction_to_angles_rad(optical_axis)


@jit_compile
def initialize_eyeball_position(rig_geometry: RigGeometry, eye: EyeContext, log_distance: float) -> None:
    """Set the centre of rotation behind the measured pupil, along the current optical axis."""
    pose = eye.observation.pose
    pupil = eye.measurement.pupil_centre
    optical_axis = compute_optical_axis(eye.observation)
    radius = PUPIL_ROTATION_RADIUS_MM / math.exp(log_distance)
    depth_component = dot(optical_axis, rig_geometry.camera_forward)
    pose[U] = pupil[0] - radius * (dot(optical_axis, rig_geometry.image_right) - depth_component * pupil[0])
    pose[V] = pupil[1] - radius * (dot(optical_axis, rig_geometry.image_down) - depth_component * pupil[1])
    pose[LOG_DISTANCE] = log_distance


@jit_compile
def assign_ordered_glints(eye: EyeContext, led_count: int) -> None:
    for led in range(min(led_count, eye.measurement.glint_count)):
        if eye.measurement.glint_sigmas[led] > 0.0:
            eye.observation.glint_indices[led] = led


@jit_compile
def assign_unordered_glints(rig_geometry: RigGeometry, eye: EyeContext, gaze_sigma_rad: float) -> bool:
    """Match glints to LEDs, given an initial pose with an error of `gaze_sigma_rad`. Return whether any matched."""
    measurement, monocular_state, workspace, observation = eye
    project_eye(rig_geometry, observation, workspace.linearization.projection)
    workspace.has_initial_projection = True
    predicted_features = workspace.linearization.projection.features
    distance_mm = math.exp(observation.pose[LOG_DISTANCE])

    problem = workspace.matching_problem
    problem.glint_count = measurement.glint_count
    problem.led_count = len(rig_geometry.led_positions_mm)
    problem.gaze_sigma_rad = gaze_sigma_rad
    problem.has_eyeball_prior = monocular_state.time_since_solved_s <= MAX_PRIOR_AGE_S
    problem.eyeball_sigma_mm = (
        EYEBALL_OFFSET_SIGMA_MM + EYEBALL_OFFSET_DRIFT_MM_PER_S * monocular_state.time_since_solved_s
    )
    for glint in range(problem.glint_count):
        problem.glint_sigmas_mm[glint] = measurement.glint_sigmas[glint] * monocular_state.noise_scale * distance_mm
    for axis in range(2):
        pupil = measurement.pupil_centre[axis]
        predicted_pupil = predicted_features[PUPIL_ROW, axis]
        for glint in range(problem.glint_count):
            problem.glints_mm[glint, axis] = (measurement.glints[glint, axis] - pupil) * distance_mm
        for led in range(problem.led_count):
            problem.pattern_mm[led, axis] = (
                predicted_features[FIRST_GLINT_ROW + led, axis] - predicted_pupil
            ) * distance_mm
        expected_centre = measurement.region_centre[axis] + monocular_state.eyeball_offset[axis]
        initial_centre = observation.pose[U + axis] + pupil - predicted_pupil
        problem.eyeball_offset_mm[axis] = (expected_centre - initial_centre) * distance_mm
    return match_glints(problem, observation.glint_indices)


@jit_compile
def select_features(eye: EyeContext, led_count: int) -> None:
    """Copy the pupil and the assigned glints to the observation, which is valid if it has the pupil and one glint.

    The model never fits all glints exactly, so the loss of one glint would shift the solution. To prevent this, the
    weighted mean of the remaining glints' average residuals is subtracted from their positions. That mean is 0 if all
    glints are visible.
    """
    measurement, monocular_state, _, observation = eye
    total_weight = residual_x = residual_y = 0.0
    for led in range(led_count):
        glint = observation.glint_indices[led]
        weight = 0.0 if glint == UNMATCHED else 1.0 / measurement.glint_sigmas[glint]
        observation.feature_weights[FIRST_GLINT_ROW + led] = weight
        total_weight += weight**2
        residual_x += weight**2 * monocular_state.mean_glint_residuals[led, 0]
        residual_y += weight**2 * monocular_state.mean_glint_residuals[led, 1]
    if not (total_weight > 0.0 and measurement.pupil_sigma < math.inf):
        invalidate_observation(observation)
        return
    observation.valid = True
    observation.feature_weights[PUPIL_ROW] = 1.0 / measurement.pupil_sigma
    observation.features[PUPIL_ROW, 0] = measurement.pupil_centre[0]
    observation.features[PUPIL_ROW, 1] = measurement.pupil_centre[1]
    for led in range(led_count):
        glint = observation.glint_indices[led]
        if glint != UNMATCHED:
            observation.features[FIRST_GLINT_ROW + led, 0] = measurement.glints[glint, 0] - residual_x / total_weight
            observation.features[FIRST_GLINT_ROW + led, 1] = measurement.glints[glint, 1] - residual_y / total_weight


@jit_compile
def update_monocular_state(eye: EyeContext, led_count: int, elapsed_s: float) -> None:
    """Update `eye.state` from a solved observation."""
    measurement, monocular_state, _, observation = eye
    _update_mean_residuals(eye, led_count, elapsed_s)
    if monocular_state.time_since_solved_s > elapsed_s:  # at least one frame was not solved
        monocular_state.axis_history_length = 0
    if monocular_state.axis_history_length == len(monocular_state.axis_history_rad):
        _update_noise_scale(eye)
    for axis in range(2):
        monocular_state.axis_history_rad[1, axis] = monocular_state.axis_history_rad[0, axis]
        monocular_state.axis_history_rad[0, axis] = observation.pose[YAW + axis]
        monocular_state.eyeball_offset[axis] = observation.pose[U + axis] - measurement.region_centre[axis]
    monocular_state.axis_history_length = min(
        monocular_state.axis_history_length + 1, len(monocular_state.axis_history_rad)
    )
    monocular_state.time_since_solved_s = 0.0


@jit_compile
def _update_mean_residuals(eye: EyeContext, led_count: int, elapsed_s: float) -> None:
    """Average the glint residuals of frames in which all glints are visible, and decay the averages in every frame."""
    all_visible = True
    for led in range(led_count):
        all_visible &= eye.observation.glint_indices[led] != UNMATCHED
    learning_rate = 1.0 - math.exp(-elapsed_s / RESIDUAL_LEARNING_TIME_CONSTANT_S)
    decay_factor = math.exp(-elapsed_s / RESIDUAL_DECAY_TIME_CONSTANT_S)
    mean_residuals = eye.state.mean_glint_residuals
    fitted_features = eye.workspace.linearization.projection.features
    for led in range(led_count):
        for axis in range(2):
            if all_visible:
                residual = (
                    eye.observation.features[FIRST_GLINT_ROW + led, axis] - fitted_features[FIRST_GLINT_ROW + led, axis]
                )
                mean_residuals[led, axis] += learning_rate * (residual - mean_residuals[led, axis])
            mean_residuals[led, axis] *= decay_factor


@jit_compile
def _update_noise_scale(eye: EyeContext) -> None:
    """Update `eye.state.noise_scale` from the running median of the optical axis's second differences, which is robust
    to saccades and smooth pursuit.
    """
    _, monocular_state, workspace, observation = eye
    chi_squared = 0.0
    for axis in range(2):
        axis_history_rad = monocular_state.axis_history_rad
        second_difference = observation.pose[YAW + axis] - 2.0 * axis_history_rad[0, axis] + axis_history_rad[1, axis]
        variance = workspace.least_squares.covariance[YAW + axis, YAW + axis] * monocular_state.noise_scale**2
        chi_squared += second_difference**2 / (SECOND_DIFFERENCE_VARIANCE_FACTOR * variance)
    if chi_squared >= 0.0:  # False for a degenerate covariance
        monocular_state.noise_sample_count += 1.0
        log_step = min(max(math.log(chi_squared / CHI_SQUARED_2_MEDIAN), -MAX_NOISE_LOG_STEP), MAX_NOISE_LOG_STEP)
        learning_rate = max(MIN_NOISE_LEARNING_RATE, 2.0 / (monocular_state.noise_sample_count + 2.0))
        noise_scale = monocular_state.noise_scale * math.exp(learning_rate * log_step)
        monocular_state.noise_scale = min(max(noise_scale, MIN_NOISE_SCALE), MAX_NOISE_SCALE)


@jit_compile
def restore_measured_glints(eye: EyeContext, led_count: int) -> None:
    """Undo the correction of `select_features`, so that calibration receives the glints as they were measured."""
    for led in range(led_count):
        glint = eye.observation.glint_indices[led]
        if glint != UNMATCHED:
            for axis in range(2):
                eye.observation.features[FIRST_GLINT_ROW + led, axis] = eye.measurement.glints[glint, axis]


@jit_compile
def compute_gaze_noise_variance(eye: EyeContext, log_distance_variance: float) -> float:
    """Return the variance of gaze, in rad² per axis, due to feature noise and to the noise of the distance."""
    solution = eye.workspace.least_squares
    variance_scale = eye.state.noise_scale**2
    yaw_variance = solution.covariance[YAW, YAW] * variance_scale
    yaw_variance += solution.distance_gain[YAW] ** 2 * log_distance_variance
    pitch_variance = solution.covariance[PITCH, PITCH] * variance_scale
    pitch_variance += solution.distance_gain[PITCH] ** 2 * log_distance_variance
    return 0.5 * (yaw_variance * math.cos(eye.observation.pose[PITCH]) ** 2 + pitch_variance)
