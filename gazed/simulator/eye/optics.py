"""Refraction and reflection at the cornea, and the ground-truth image positions of the pupil and the glints."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gazed.eyes.features import Pupil
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import (
    add_scaled,
    add_vectors,
    dot,
    get_row,
    normalize_vector,
    scale_vector,
    subtract_vectors,
)
from gazed.rig import Camera
from gazed.simulator.eye.eyeball import FLIP_Z_MATRIX, REFERENCE_PUPIL_RADIUS_MM, Eyeball, SimulatedEyePose

REFRACTIVE_INDEX = 1.336  # of the aqueous humour; the cornea is modelled as a single surface
CONTOUR_POINT_COUNT = 16
MAX_REFRACTION_ITERATIONS = 60
REFRACTION_TOLERANCE_MM = 1e-7
REFRACTION_STEP_SIZE = 0.8
REFLECTION_ITERATIONS = 6


class EyeballGeometry(NamedTuple):
    """The surfaces of an eyeball in the meridian frame, which is the eyeball frame with x along the flat meridian."""

    cornea_semi_axes_mm: Vector  # of the ellipsoid whose tip is the cornea
    cornea_centre_z_mm: float  # centre of that ellipsoid
    limbus_radius_mm: float
    sclera_radius_mm: float  # of a sphere about the centre of rotation
    iris_z_mm: float
    pupil_x_mm: float
    pupil_y_mm: float
    pupil_radius_mm: float


@dataclass(frozen=True)
class GroundTruthFeatures:
    """The positions of the pupil and the glints, ignoring occlusion by the eyelids."""

    pupil: Pupil | None  # None if the eye is rotated too far from the camera
    glints_px: FloatArray  # one row per LED; NaN if the reflection is outside the cornea
    pupil_contour_mm: FloatArray  # the points at which the rays from the pupil contour leave the cornea
    glints_mm: FloatArray  # the points of reflection, on the cornea or on the sclera


def compute_eyeball_geometry(eyeball: Eyeball, pose: SimulatedEyePose) -> tuple[EyeballGeometry, FloatArray]:
    """Return the geometry, and the matrix that transforms directions from the rig frame to the meridian frame."""
    meridian_angle_rad = math.radians(eyeball.flat_meridian_deg)
    cosine, sine = math.cos(meridian_angle_rad), math.sin(meridian_angle_rad)
    eyeball_to_meridian = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
    z_semi_axis_mm = eyeball.radius_mm / (1 + eyeball.asphericity)
    x_semi_axis_mm, y_semi_axis_mm = (
        math.sqrt((eyeball.radius_mm + sign * eyeball.toricity_mm / 2) * z_semi_axis_mm) for sign in (1, -1)
    )
    centre_z_mm = eyeball.apex_mm - z_semi_axis_mm
    limbus_z_mm = centre_z_mm + z_semi_axis_mm * math.sqrt(
        1 - eyeball.limbus_radius_mm**2 / (x_semi_axis_mm * y_semi_axis_mm)
    )
    dilation_mm = pose.pupil_radius_mm - REFERENCE_PUPIL_RADIUS_MM
    pupil_x_mm, pupil_y_mm = eyeball_to_meridian[:2, :2] @ (
        eyeball.pupil_x_mm + eyeball.pupil_shift_x * dilation_mm,
        eyeball.pupil_y_mm + eyeball.pupil_shift_y * dilation_mm,
    )
    geometry = EyeballGeometry(
        cornea_semi_axes_mm=(x_semi_axis_mm, y_semi_axis_mm, z_semi_axis_mm),
        cornea_centre_z_mm=centre_z_mm,
        limbus_radius_mm=eyeball.limbus_radius_mm,
        sclera_radius_mm=math.hypot(eyeball.limbus_radius_mm, limbus_z_mm),
        iris_z_mm=eyeball.apex_mm - eyeball.pupil_depth_mm,
        pupil_x_mm=float(pupil_x_mm),
        pupil_y_mm=float(pupil_y_mm),
        pupil_radius_mm=float(pose.pupil_radius_mm),
    )
    return geometry, eyeball_to_meridian @ FLIP_Z_MATRIX @ pose.eye_rotation.T


def project_eye_features(
    eyeball: Eyeball, pose: SimulatedEyePose, camera: Camera, led_positions_mm: FloatArray
) -> GroundTruthFeatures:
    """Compute the pupil ellipse and the glint of each LED in the image of `camera`, without rendering."""
    geometry, rig_to_meridian = compute_eyeball_geometry(eyeball, pose)
    local_camera_mm = tuple(rig_to_meridian @ (camera.position_mm - pose.centre_mm))
    local_contour_mm = _trace_pupil_contour(geometry, local_camera_mm)
    local_glints_mm = _find_reflection_points(
        geometry, local_camera_mm, (led_positions_mm - pose.centre_mm) @ rig_to_meridian.T
    )
    contour_points_mm = local_contour_mm @ rig_to_meridian + pose.centre_mm
    glint_positions_mm = local_glints_mm @ rig_to_meridian + pose.centre_mm
    points_px = camera.project_points(np.nan_to_num(np.vstack([contour_points_mm, glint_positions_mm])))
    contour_points_px, glint_positions_px = points_px[:CONTOUR_POINT_COUNT], points_px[CONTOUR_POINT_COUNT:]
    x_mm, y_mm, z_mm = local_glints_mm.T
    glint_positions_px[(np.hypot(x_mm, y_mm) > geometry.limbus_radius_mm) | (z_mm < 0)] = np.nan
    pupil = None if np.isnan(local_contour_mm).any() else _fit_pupil_ellipse(contour_points_px)
    return GroundTruthFeatures(pupil, glint_positions_px, contour_points_mm, glint_positions_mm)


def _fit_pupil_ellipse(contour_points_px: FloatArray) -> Pupil:
    centroid_px = contour_points_px.mean(0)  # subtracted because OpenCV fits in single precision
    (x, y), (width, height), angle_deg = cv2.fitEllipseDirect((contour_points_px - centroid_px).astype(np.float32))
    angle_deg = (angle_deg + 90 * (height > width)) % 180
    return Pupil(
        float(x + centroid_px[0]), float(y + centroid_px[1]), max(width, height), min(width, height), angle_deg, 0.0
    )


@jit_compile
def intersect_ellipsoid(semi_axes: Vector, centre_z: float, origin: Vector, direction: Vector) -> float:
    """Return the distance along a ray to its first intersection with an ellipsoid on the z axis, or NaN."""
    scaled_origin = origin[0] / semi_axes[0], origin[1] / semi_axes[1], (origin[2] - centre_z) / semi_axes[2]
    scaled_direction = direction[0] / semi_axes[0], direction[1] / semi_axes[1], direction[2] / semi_axes[2]
    a = dot(scaled_direction, scaled_direction)
    half_b = dot(scaled_origin, scaled_direction)
    c = dot(scaled_origin, scaled_origin) - 1
    return (-half_b - math.sqrt(half_b * half_b - a * c)) / a


@jit_compile
def compute_cornea_normal(geometry: EyeballGeometry, point: Vector) -> Vector:
    a, b, c = geometry.cornea_semi_axes_mm
    return normalize_vector(
        (point[0] / (a * a), point[1] / (b * b), (point[2] - geometry.cornea_centre_z_mm) / (c * c))
    )


@jit_compile
def refract_to_iris(geometry: EyeballGeometry, entry_point: Vector, direction: Vector) -> Vector:
    """Refract a ray at `entry_point` on the cornea by Snell's law, and return its intersection with the iris plane."""
    normal = compute_cornea_normal(geometry, entry_point)
    index_ratio = 1 / REFRACTIVE_INDEX
    incidence_cosine = -dot(normal, direction)
    refraction_cosine = math.sqrt(1 - index_ratio**2 * (1 - incidence_cosine**2))
    refracted_direction = add_scaled(
        scale_vector(direction, index_ratio), normal, index_ratio * incidence_cosine - refraction_cosine
    )
    return add_scaled(entry_point, refracted_direction, (geometry.iris_z_mm - entry_point[2]) / refracted_direction[2])


@jit_compile
def _compute_cornea_point(geometry: EyeballGeometry, x: float, y: float) -> Vector:
    a, b, c = geometry.cornea_semi_axes_mm
    return x, y, geometry.cornea_centre_z_mm + c * math.sqrt(1 - (x / a) ** 2 - (y / b) ** 2)


@jit_compile
def _trace_pupil_contour(geometry: EyeballGeometry, camera_position_mm: Vector) -> FloatArray:
    """Find by fixed-point iteration where the camera rays to the pupil contour enter the cornea.

    A row is NaN if the iteration does not converge, or if its point faces away from the camera.
    """
    entry_points = np.empty((CONTOUR_POINT_COUNT, 3))
    for index in range(CONTOUR_POINT_COUNT):
        angle_rad = 2 * math.pi * index / CONTOUR_POINT_COUNT
        target_x = geometry.pupil_x_mm + geometry.pupil_radius_mm * math.cos(angle_rad)
        target_y = geometry.pupil_y_mm + geometry.pupil_radius_mm * math.sin(angle_rad)
        point = _compute_cornea_point(geometry, target_x, target_y)
        has_converged = False
        for _ in range(MAX_REFRACTION_ITERATIONS):
            iris_point = refract_to_iris(geometry, point, normalize_vector(subtract_vectors(point, camera_position_mm)))
            residual_x, residual_y = target_x - iris_point[0], target_y - iris_point[1]
            has_converged = abs(residual_x) + abs(residual_y) < REFRACTION_TOLERANCE_MM
            if has_converged:
                break
            point = _compute_cornea_point(
                geometry, point[0] + REFRACTION_STEP_SIZE * residual_x, point[1] + REFRACTION_STEP_SIZE * residual_y
            )
        is_visible = (
            has_converged
            and dot(compute_cornea_normal(geometry, point), subtract_vectors(camera_position_mm, point)) > 0
        )
        for axis in range(3):
            entry_points[index, axis] = point[axis] if is_visible else math.nan
    return entry_points


@jit_compile
def _find_reflection_points(
    geometry: EyeballGeometry, camera_position_mm: Vector, led_positions_mm: FloatArray
) -> FloatArray:
    """Return for each LED the surface point whose normal bisects the directions to the LED and to the camera."""
    points = np.empty((len(led_positions_mm), 3))
    a, b, c = geometry.cornea_semi_axes_mm
    for index in range(len(led_positions_mm)):
        point = half_vector = (0.0, 0.0, geometry.iris_z_mm)
        for _ in range(REFLECTION_ITERATIONS):
            camera_direction = normalize_vector(subtract_vectors(camera_position_mm, point))
            led_direction = normalize_vector(subtract_vectors(get_row(led_positions_mm, index), point))
            half_vector = normalize_vector(add_vectors(camera_direction, led_direction))
            x, y, z = normalize_vector((a * half_vector[0], b * half_vector[1], c * half_vector[2]))
            point = a * x, b * y, geometry.cornea_centre_z_mm + c * z
        if math.hypot(point[0], point[1]) > geometry.limbus_radius_mm:
            point = scale_vector(half_vector, geometry.sclera_radius_mm)
        for axis in range(3):
            points[index, axis] = point[axis]
    return points
