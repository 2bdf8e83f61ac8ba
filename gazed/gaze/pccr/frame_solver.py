"""The solve of one frame: predict, initialize, match glints, fit with outlier rejection, and update the state."""

import math

from gazed.gaze.pccr.binocular import predict_distance_filter, update_orbit_axes
from gazed.gaze.pccr.context import (
    BinocularState,
    BinocularWorkspace,
    EyeContext,
    MonocularState,
    MonocularWorkspace,
    SolveContext,
    SolverConfig,
)
from gazed.gaze.pccr.distance_filter import (
    MEAN_LOG_DISTANCE,
    compute_distance_noise_variance,
    compute_eye_log_distance,
    copy_filter_state,
)
from gazed.gaze.pccr.eye_model import LEFT, PARAMETER_COUNT, RIGHT
from gazed.gaze.pccr.gauss_newton import run_gauss_newton
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.measurement import EyeMeasurement, FrameMeasurement
from gazed.gaze.pccr.monocular import (
    aim_at_camera,
    assign_ordered_glints,
    assign_unordered_glints,
    compensate_saccade,
    compute_gaze_noise_variance,
    initialize_eyeball_position,
    initialize_optical_axis,
    restore_measured_glints,
    select_features,
    update_monocular_state,
)
from gazed.gaze.pccr.observation import PITCH, YAW, EyeObservation, count_glints, invalidate_observation
from gazed.gaze.pccr.orientation import compute_eye_frame
from gazed.gaze.pccr.outliers import OUTLIER_THRESHOLD, find_worst_candidate, reject_outlier
from gazed.gaze.pccr.records import RecordArray
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

# Uncertainty of the initial optical axis, for glint matching.
INITIAL_GAZE_SIGMA_RAD = math.radians(30)
OTHER_EYE_GAZE_SIGMA_RAD = math.radians(8)

# Numba dispatches on a plain tuple three times as fast as on a named one, so the entry point takes these.
RigGeometryFields = tuple[Vector, Vector, Vector, Vector, FloatArray]
FrameMeasurementFields = tuple[float, bool, bool, Vector, float, float, float]


@jit_compile
def solve_frame(
    geometry_fields: RigGeometryFields,
    config: RecordArray[SolverConfig],
    frame_fields: FrameMeasurementFields,
    measurements: RecordArray[EyeMeasurement],
    binocular_state: RecordArray[BinocularState],
    monocular_states: RecordArray[MonocularState],
    binocular_workspace: RecordArray[BinocularWorkspace],
    monocular_workspaces: RecordArray[MonocularWorkspace],
    observations: RecordArray[EyeObservation],
) -> None:
    """Fill the zero-initialized `observations` and update the states. Each array has one element, or one per eye."""
    rig_geometry = RigGeometry(*geometry_fields)
    frame = FrameMeasurement(*frame_fields)
    left_eye = EyeContext(measurements[LEFT], monocular_states[LEFT], monocular_workspaces[LEFT], observations[LEFT])
    right_eye = EyeContext(
        measurements[RIGHT], monocular_states[RIGHT], monocular_workspaces[RIGHT], observations[RIGHT]
    )
    context = SolveContext(
        rig_geometry, config[0], frame, binocular_state[0], binocular_workspace[0], (left_eye, right_eye)
    )

    predict_distance_filter(context)
    for eye_index in range(2):
        _initialize_eye(context, eye_index)
    update_orbit_axes(context)
    for eye in context.eyes:
        _assign_glints(context, eye)
    _fit_poses(context)
    if not frame.glints_ordered and _assign_glints_from_other_eye(context):
        _fit_poses(context)
    for eye in context.eyes:
        _finalize_eye(context, eye)


@jit_compile
def _initialize_eye(context: SolveContext, eye_index: int) -> None:
    """Set the initial pose of the eye `eye_index`. Its observation is provisionally valid if a pupil was detected."""
    eye = context.eyes[eye_index]
    eye.state.time_since_solved_s += context.frame.elapsed_s
    eye.workspace.has_initial_projection = False
    observation = eye.observation
    invalidate_observation(observation)
    observation.uses_listing_law = context.config.uses_listing_law
    observation.pupil_diameter_mm = eye.state.pupil_diameter_mm
    for index in range(PARAMETER_COUNT):
        observation.parameters[index] = context.config.parameters[eye_index, index]
    if eye.measurement.has_pupil:
        observation.valid = True
        log_distance = compute_eye_log_distance(context.state.distance, eye_index)
        initialize_optical_axis(context.geometry, eye)
        if not context.frame.glints_ordered:
            compensate_saccade(context.geometry, eye, log_distance)
        initialize_eyeball_position(context.geometry, eye, log_distance)


@jit_compile
def _assign_glints(context: SolveContext, eye: EyeContext) -> None:
    led_count = len(context.geometry.led_positions_mm)
    if eye.measurement.has_pupil:
        if context.frame.glints_ordered:
            assign_ordered_glints(eye, led_count)
        else:
            assign_unordered_glints(context.geometry, eye, INITIAL_GAZE_SIGMA_RAD)
        select_features(eye, led_count)
    eye.workspace.initial_glint_count = count_glints(eye.observation)


@jit_compile
def _assign_glints_from_other_eye(context: SolveContext) -> bool:
    """If exactly one eye is solved, match the other eye's glints using the solved eye's optical axis.

    Return whether any glint matched.
    """
    if context.eyes[LEFT].observation.valid == context.eyes[RIGHT].observation.valid:
        return False
    eye_index = RIGHT if context.eyes[LEFT].observation.valid else LEFT
    eye = context.eyes[eye_index]
    if not eye.measurement.has_pupil:
        return False
    solved_pose = context.eyes[1 - eye_index].observation.pose
    eye.observation.pose[YAW] = solved_pose[YAW]
    eye.observation.pose[PITCH] = solved_pose[PITCH]
    initialize_eyeball_position(context.geometry, eye, compute_eye_log_distance(context.state.distance, eye_index))
    if not assign_unordered_glints(context.geometry, eye, OTHER_EYE_GAZE_SIGMA_RAD):
        return False
    select_features(eye, len(context.geometry.led_positions_mm))
    return True


@jit_compile
def _fit_poses(context: SolveContext) -> None:
    """Fit the valid eyes until the fit converges with no outlier score above `OUTLIER_THRESHOLD`.

    After each failed fit, reject the outlier with the highest score and restart. Stop if no eye is valid.
    """
    while context.eyes[LEFT].observation.valid or context.eyes[RIGHT].observation.valid:
        has_converged = run_gauss_newton(context)
        worst_candidate = find_worst_candidate(context)
        if has_converged and worst_candidate.score <= OUTLIER_THRESHOLD:
            return
        reject_outlier(context, worst_candidate)
        _restart_fit(context)


@jit_compile
def _restart_fit(context: SolveContext) -> None:
    """Discard the poses and the filter update of a failed fit."""
    copy_filter_state(context.workspace.predicted_distance, context.state.distance)
    for eye in context.eyes:
        if eye.observation.valid:
            aim_at_camera(context.geometry, eye)
            initialize_eyeball_position(context.geometry, eye, context.state.distance.mean[MEAN_LOG_DISTANCE])
    update_orbit_axes(context)


@jit_compile
def _finalize_eye(context: SolveContext, eye: EyeContext) -> None:
    """Update the eye's state and, if it is solved, complete its observation."""
    measurement, monocular_state, workspace, observation = eye
    monocular_state.was_solved = observation.valid
    monocular_state.pupil_diameter_mm = observation.pupil_diameter_mm
    if measurement.has_pupil:
        for axis in range(2):
            monocular_state.last_pupil_centre[axis] = measurement.pupil_centre[axis]
    if not observation.valid:
        return

    led_count = len(context.geometry.led_positions_mm)
    update_monocular_state(eye, led_count, context.frame.elapsed_s)
    restore_measured_glints(eye, led_count)
    eye_frame = compute_eye_frame(context.geometry, observation)
    for axis in range(3):
        observation.origin_mm[axis] = eye_frame.origin_mm[axis]
        observation.direction[axis] = eye_frame.visual_axis[axis]
    log_distance_variance = compute_distance_noise_variance(context.state.distance)
    if not context.config.uses_eye_spacing and workspace.glint_distance.variance < math.inf:
        log_distance_variance = workspace.glint_distance.variance
    observation.noise_variance = compute_gaze_noise_variance(eye, log_distance_variance)
