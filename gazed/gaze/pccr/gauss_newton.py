"""Weighted Gauss-Newton estimation of both eyes' poses, which are coupled through the distance filter."""

import math

from gazed.gaze.pccr.binocular import update_orbit_axes
from gazed.gaze.pccr.context import EyeContext, SolveContext
from gazed.gaze.pccr.distance_filter import DistanceMeasurements, compute_eye_log_distance, update_filter
from gazed.gaze.pccr.forward_model import differentiate_projection, project_eye
from gazed.gaze.pccr.geometry import RigGeometry, compute_camera_ray
from gazed.gaze.pccr.least_squares import solve_least_squares
from gazed.gaze.pccr.observation import FEATURE_COUNT, LOG_DISTANCE, POSE_SIZE, U, V, count_glints
from gazed.numeric.angles import Vector
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import norm, subtract_vectors

MAX_ITERATION_COUNT = 12
CONVERGED_STEP_SIZE = 0.012  # the error that remains after a step is about the square of its size
MAX_STEP_SIZE = 0.3  # in radians, or as a fraction of the distance
MIN_PUPIL_DIAMETER_MM = 1.0
MAX_PUPIL_DIAMETER_MM = 9.0
PUPIL_STEP_WEIGHT = 0.1  # a relative change of the diameter affects gaze far less than a change of angle


@jit_compile
def run_gauss_newton(context: SolveContext) -> bool:
    """Refine the poses of the valid eyes, and return whether they converged.

    Convergence is a step below `CONVERGED_STEP_SIZE` within `MAX_ITERATION_COUNT` iterations.
    """
    for _ in range(MAX_ITERATION_COUNT):
        for eye in context.eyes:
            if eye.observation.valid:
                _solve_linearized_problem(context.geometry, eye)
            _measure_glint_distance(eye)
        _update_distance_filter(context)
        step_size = 0.0
        for eye_index in range(2):
            if context.eyes[eye_index].observation.valid:
                step_size = max(step_size, _update_eye(context, eye_index))
        update_orbit_axes(context)
        if step_size < CONVERGED_STEP_SIZE:
            return True
    return False


@jit_compile
def _solve_linearized_problem(rig_geometry: RigGeometry, eye: EyeContext) -> None:
    _, _, workspace, observation = eye
    if not workspace.has_initial_projection:
        project_eye(rig_geometry, observation, workspace.linearization.projection)
    workspace.has_initial_projection = False
    differentiate_projection(rig_geometry, observation, POSE_SIZE, workspace.linearization)
    solve_least_squares(observation, workspace.linearization, workspace.least_squares)


@jit_compile
def _clip_step(step: float) -> float:
    return min(max(step, -MAX_STEP_SIZE), MAX_STEP_SIZE)


@jit_compile
def _measure_glint_distance(eye: EyeContext) -> None:
    solution = eye.workspace.least_squares
    glint_distance = eye.workspace.glint_distance
    glint_distance.log_distance = eye.observation.pose[LOG_DISTANCE]
    glint_distance.variance = math.inf
    if count_glints(eye.observation) > 1:
        glint_distance.log_distance += _clip_step(solution.distance_step)
        glint_distance.variance = eye.state.noise_scale**2 / solution.distance_information


@jit_compile
def _update_distance_filter(context: SolveContext) -> None:
    left_eye, right_eye = context.eyes
    has_chord = left_eye.observation.valid and right_eye.observation.valid
    left_ray = _compute_updated_eyeball_ray(context.geometry, left_eye)
    right_ray = _compute_updated_eyeball_ray(context.geometry, right_eye)
    chord = norm(subtract_vectors(left_ray, right_ray))
    measurements = DistanceMeasurements(
        left_eye.workspace.glint_distance, right_eye.workspace.glint_distance, has_chord, chord
    )
    update_filter(context.workspace.predicted_distance, context.state.distance, measurements)


@jit_compile
def _compute_updated_eyeball_ray(rig_geometry: RigGeometry, eye: EyeContext) -> Vector:
    """Return the ray to the centre of rotation after a step at a fixed distance."""
    pose = eye.observation.pose
    pose_step = eye.workspace.least_squares.step
    return compute_camera_ray(rig_geometry, pose[U] + pose_step[U], pose[V] + pose_step[V])


@jit_compile
def _update_eye(context: SolveContext, eye_index: int) -> float:
    """Apply one step to the pose and the pupil diameter of an eye, and return the size of the step."""
    eye = context.eyes[eye_index]
    if context.config.uses_eye_spacing:
        log_distance = compute_eye_log_distance(context.state.distance, eye_index)
    else:
        log_distance = eye.workspace.glint_distance.log_distance
    distance_step = log_distance - eye.observation.pose[LOG_DISTANCE]
    step_size = _update_pose(eye, distance_step)
    if context.config.estimates_pupil_diameter:
        step_size = max(step_size, PUPIL_STEP_WEIGHT * _update_pupil_diameter(eye, distance_step))
    return step_size


@jit_compile
def _update_pose(eye: EyeContext, distance_step: float) -> float:
    """Apply the least-squares step for a given `distance_step`, and return its largest absolute component.

    The predicted features are updated to first order, so that the final residuals need no further projection.
    """
    solution = eye.workspace.least_squares
    linearization = eye.workspace.linearization
    predicted_features = linearization.projection.features
    step_size = 0.0
    for variable_index in range(POSE_SIZE):
        if variable_index == LOG_DISTANCE:
            clipped_step = _clip_step(distance_step)
        else:
            clipped_step = _clip_step(
                solution.step[variable_index] - solution.distance_gain[variable_index] * distance_step
            )
        eye.observation.pose[variable_index] += clipped_step
        step_size = max(step_size, abs(clipped_step))
        for feature_index in range(FEATURE_COUNT):
            for axis in range(2):
                predicted_features[feature_index, axis] += (
                    linearization.feature_jacobian[variable_index, feature_index, axis] * clipped_step
                )
    return step_size


@jit_compile
def _update_pupil_diameter(eye: EyeContext, distance_step: float) -> float:
    """Scale the pupil diameter to match the measured major axis, and return its absolute relative change."""
    predicted_major_axis = eye.workspace.linearization.projection.pupil_major_axis
    diameter_ratio = eye.measurement.pupil_major_axis / predicted_major_axis * math.exp(distance_step)
    if not diameter_ratio > 0.0:
        return 0.0
    previous_diameter_mm = eye.observation.pupil_diameter_mm
    eye.observation.pupil_diameter_mm = min(
        max(previous_diameter_mm * diameter_ratio, MIN_PUPIL_DIAMETER_MM), MAX_PUPIL_DIAMETER_MM
    )
    return abs(eye.observation.pupil_diameter_mm / previous_diameter_mm - 1.0)
