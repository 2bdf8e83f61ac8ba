"""Prediction of the image features and of the gaze accuracy of a rig from its geometry alone."""

import math
from typing import NamedTuple

import numpy as np

from gazed.gaze.fusion import RADIUS_68_PERCENT_SIGMAS
from gazed.gaze.pccr.cornea import find_reflection_point, make_corneal_ellipsoid
from gazed.gaze.pccr.eye_model import NOMINAL_PUPIL_DIAMETER_MM, PARAMETER_COUNT, get_uncalibrated_prior
from gazed.gaze.pccr.forward_model import EyeProjection, project_eye, transform_to_eye_frame
from gazed.gaze.pccr.geometry import RigGeometry, make_rig_geometry
from gazed.gaze.pccr.observation import (
    EYE_OBSERVATION_DTYPE,
    FIRST_GLINT_ROW,
    LOG_DISTANCE,
    PITCH,
    PUPIL_ROW,
    YAW,
    EyeObservation,
    EyeObservations,
    U,
    V,
)
from gazed.gaze.pccr.orientation import compute_eye_frame, set_orbit_axes
from gazed.gaze.pccr.records import RecordArray, make_record_dtype
from gazed.gaze.pccr.sensitivity import combine_eye_jacobians, linearize_observations
from gazed.numeric.angles import Vector, compute_direction
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import directions_to_angles_deg
from gazed.numeric.vector3 import get_row
from gazed.rig import Camera, Rig

CORNEA_SEMI_DIAMETER_MM = 5.8
AIMING_ITERATION_COUNT = 5

_EYE_PROJECTION_DTYPE = make_record_dtype(EyeProjection)
_PRIOR_MEAN, _PRIOR_COVARIANCE = get_uncalibrated_prior("full")


class GazePrediction(NamedTuple):
    """Arrays have the left eye first. Each error is the radius that contains 68% of samples, or NaN with no glint."""

    pupils_px: FloatArray  # (2, 2)
    glints_px: FloatArray  # (2, LED count, 2); NaN for a glint outside the cornea
    glints_off_axis_mm: FloatArray  # (2, LED count)
    noise_deg: float  # of one unfiltered binocular sample
    uncalibrated_deg: float  # due to the unknown parameters of the subject's eyes
    parameter_jacobian: FloatArray  # (2, 2 * PARAMETER_COUNT): of binocular gaze in radians


def predict(
    rig: Rig, centres_mm: FloatArray, target_mm: Vector, sigma_px: float = 0.05, parameters: FloatArray | None = None
) -> GazePrediction:
    """Predict the features and errors for eyeballs at `centres_mm`, shape (2, 3), that fixate `target_mm`.

    `sigma_px` is the feature noise, and `parameters` defaults to the population mean. The head faces along -z.
    Occlusion by the eyelids and the image borders are ignored.
    """
    rig_geometry = make_rig_geometry(rig)
    observations = _make_observations(rig.camera, centres_mm, target_mm)
    observations["parameters"] = (_PRIOR_MEAN if parameters is None else parameters).reshape(2, PARAMETER_COUNT)
    projections = np.zeros(2, _EYE_PROJECTION_DTYPE)
    off_axis_mm = np.zeros((2, len(rig.leds)))
    _project_fixating_eyes(
        rig_geometry, compute_direction(*centres_mm.tolist()), observations, projections, off_axis_mm
    )
    visible_mask = off_axis_mm < CORNEA_SEMI_DIAMETER_MM

    feature_count = FIRST_GLINT_ROW + len(rig.leds)
    rays = projections["features"][:, :feature_count].reshape(-1, 2) @ rig.camera.axes[:2] + rig.camera.axes[2]
    features_px = rig.camera.project_points(rig.camera.position_mm + rays).reshape(2, -1, 2)
    glints_px = np.where(visible_mask[..., None], features_px[:, FIRST_GLINT_ROW:], math.nan)

    sigma = sigma_px / rig.camera.focal_px[0]
    observations["valid"] = visible_mask.any(1)
    observations["feature_weights"][:, :feature_count] = np.column_stack([observations["valid"], visible_mask]) / sigma
    predicted_errors = _predict_errors(rig_geometry, observations, sigma)
    return GazePrediction(features_px[:, PUPIL_ROW], glints_px, off_axis_mm, *predicted_errors)


def _make_observations(camera: Camera, centres_mm: FloatArray, target_mm: Vector) -> EyeObservations:
    """Return observations of eyeballs at `centres_mm` whose optical axes point at `target_mm`."""
    observations = np.zeros(2, EYE_OBSERVATION_DTYPE)
    in_camera_frame_mm = (centres_mm - camera.position_mm) @ camera.axes.T
    poses = observations["pose"]
    poses[:, [U, V]] = in_camera_frame_mm[:, :2] / in_camera_frame_mm[:, 2:]
    poses[:, [YAW, PITCH]] = np.radians(directions_to_angles_deg(target_mm - centres_mm))
    poses[:, LOG_DISTANCE] = np.log(np.linalg.norm(in_camera_frame_mm, axis=1))
    observations["pupil_diameter_mm"] = NOMINAL_PUPIL_DIAMETER_MM
    observations["uses_listing_law"] = True
    observations["target_mm"] = target_mm
    return observations


@jit_compile
def _project_fixating_eyes(
    rig_geometry: RigGeometry,
    interocular_axis: Vector,
    observations: RecordArray[EyeObservation],
    projections: RecordArray[EyeProjection],
    off_axis_mm: FloatArray,
) -> None:
    """Rotate each eye until its visual axis meets its target, then fill `projections` and `off_axis_mm`."""
    for eye_index in range(2):
        observation = observations[eye_index]
        projection = projections[eye_index]
        set_orbit_axes(observation, eye_index, interocular_axis, (0.0, 0.0, -1.0), (0.0, 0.0, 0.0))
        project_eye(rig_geometry, observation, projection)
        for _ in range(AIMING_ITERATION_COUNT):
            observation.pose[YAW] -= projection.gaze_error_rad[0] / math.cos(observation.pose[PITCH])
            observation.pose[PITCH] -= projection.gaze_error_rad[1]
            project_eye(rig_geometry, observation, projection)

        eye_frame = compute_eye_frame(rig_geometry, observation)
        cornea = make_corneal_ellipsoid(observation.parameters)
        camera_position_mm = transform_to_eye_frame(eye_frame, rig_geometry.camera_position_mm)
        for led in range(len(rig_geometry.led_positions_mm)):
            led_position_mm = transform_to_eye_frame(eye_frame, get_row(rig_geometry.led_positions_mm, led))
            x, y, z = find_reflection_point(cornea, led_position_mm, camera_position_mm)
            off_axis_mm[eye_index, led] = math.hypot(x, y) if z > cornea.centre_z else math.inf


def _predict_errors(
    rig_geometry: RigGeometry, observations: EyeObservations, sigma: float
) -> tuple[float, float, FloatArray]:
    """Return the noise and the uncalibrated error in degrees, and the parameter Jacobian, for feature noise `sigma`."""
    valid_mask = observations["valid"]
    if not valid_mask.any():
        return math.nan, math.nan, np.zeros((2, 2 * PARAMETER_COUNT))
    eye_weights = valid_mask / valid_mask.sum()
    linearized_observations = linearize_observations(rig_geometry, observations)
    noise_variance = eye_weights**2 @ (linearized_observations.feature_gains**2).sum((1, 2)) / 2 * sigma**2
    jacobian = combine_eye_jacobians(linearized_observations.solver_error_jacobian, eye_weights)
    bias_variance = np.trace(jacobian @ _PRIOR_COVARIANCE @ jacobian.T) / 2
    return variance_to_radius_deg(noise_variance), variance_to_radius_deg(bias_variance), jacobian


def variance_to_radius_deg(variance: float) -> float:
    """Convert a variance in rad² per axis to the radius that contains 68% of samples."""
    return math.degrees(RADIUS_68_PERCENT_SIGMAS * math.sqrt(variance))


def radius_deg_to_variance(radius_deg: float) -> float:
    return (math.radians(radius_deg) / RADIUS_68_PERCENT_SIGMAS) ** 2
