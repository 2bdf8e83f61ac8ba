"""The head pose in rig coordinates, and its estimation from a face in image coordinates."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gazed.eyes.features import EyeRegion
from gazed.head.face import Face
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import direction_to_angles_rad
from gazed.numeric.vector3 import (
    add_scaled,
    cross,
    dot,
    get_row,
    multiply_matrix_vector,
    norm,
    normalize_vector,
    scale_vector,
)
from gazed.rig import Camera

CELL_SIZE_PX = 16  # lens distortion is linearized within each cell of this size
CELL_CACHE_SIZE = 256


@dataclass(frozen=True, slots=True)
class Head:
    """The head pose and eye regions of one frame. Recordings store it, so its field names are part of the format."""

    position_mm: Vector  # midpoint of the eyes, in rig coordinates
    yaw_deg: float  # positive towards +x; all three angles are 0 when the head is upright and faces (0, 0, -1)
    pitch_deg: float  # positive towards +y
    roll_deg: float  # positive from +x towards +y
    left: EyeRegion  # the subject's left eye
    right: EyeRegion
    visit: int  # track ID; changes whenever the subject may have changed


class TrackedHead(NamedTuple):
    """A head and the face from which it was estimated."""

    head: Head
    face: Face


class HeadPoseEstimator:
    """Converts faces to rig coordinates, correcting for perspective, distortion and a rolled or mirrored camera."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        x, y, z = map(float, camera.position_mm)
        self._camera_position_mm = x, y, z
        self._get_unprojection_matrix = functools.lru_cache(CELL_CACHE_SIZE)(self._compute_unprojection_matrix)

    def estimate_head(self, face: Face, track_id: int) -> Head:
        width, height = self._camera.size_px
        x, y = face.pose[:2, 3].tolist()
        column, row = min(max(x, 0), width) // CELL_SIZE_PX, min(max(y, 0), height) // CELL_SIZE_PX
        position_mm, angles_deg, left_region_fields, right_region_fields = _estimate_pose(
            face.pose, face.eyes_mm, self._get_unprojection_matrix(column, row), self._camera_position_mm
        )
        angle_deg = face.angle_deg
        return Head(
            position_mm,
            *angles_deg,
            EyeRegion(*left_region_fields, angle_deg),
            EyeRegion(*right_region_fields, angle_deg),
            track_id,
        )

    def _compute_unprojection_matrix(self, column: float, row: float) -> FloatArray:
        """Return the matrix that maps a pixel (x, y, 1) in the given cell to a direction in rig coordinates."""
        centre_px = (np.array([column, row]) + 0.5) * CELL_SIZE_PX
        offsets_px = np.array([(0, 0), (CELL_SIZE_PX, 0), (0, CELL_SIZE_PX)])
        centre, shifted_x, shifted_y = self._camera.undistort_points(centre_px + offsets_px)
        jacobian = np.column_stack([shifted_x - centre, shifted_y - centre]) / CELL_SIZE_PX
        return self._camera.axes.T @ np.vstack([np.column_stack([jacobian, centre - jacobian @ centre_px]), (0, 0, 1)])


@jit_compile
def _estimate_pose(
    pose: FloatArray, eye_positions_mm: FloatArray, unprojection_matrix: FloatArray, camera_position_mm: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the head position, its yaw, pitch and roll, and (x, y, px_per_mm) of the left and the right eye.

    The detector's pose is relative to the ray through the face, not to the optical axis, so its axes are expressed
    in a basis that is aligned with that ray.
    """
    ray = multiply_matrix_vector(unprojection_matrix, (pose[0, 3], pose[1, 3], 1.0))
    direction = normalize_vector(ray)
    x_axis = _compute_angular_step(multiply_matrix_vector(unprojection_matrix, (1.0, 0.0, 0.0)), ray)
    y_axis = _compute_angular_step(multiply_matrix_vector(unprojection_matrix, (0.0, 1.0, 0.0)), ray)
    rad_per_px = math.sqrt(norm(cross(x_axis, y_axis)))
    z_axis = scale_vector(direction, rad_per_px)
    right_axis = add_scaled(add_scaled(scale_vector(x_axis, pose[0, 0]), y_axis, pose[1, 0]), z_axis, pose[2, 0])
    up_axis = add_scaled(add_scaled(scale_vector(x_axis, pose[0, 1]), y_axis, pose[1, 1]), z_axis, pose[2, 1])
    distance_mm = 1 / math.sqrt(norm(right_axis) * norm(up_axis))

    back_axis = normalize_vector(cross(right_axis, up_axis))
    right_axis = normalize_vector(right_axis)
    up_axis = cross(back_axis, right_axis)
    yaw_rad, pitch_rad = direction_to_angles_rad(scale_vector(back_axis, -1.0))
    roll_rad = math.atan2(right_axis[1], up_axis[1])
    return (
        add_scaled(camera_position_mm, direction, distance_mm),
        (math.degrees(yaw_rad), math.degrees(pitch_rad), math.degrees(roll_rad)),
        _project_eye(pose, get_row(eye_positions_mm, 0), rad_per_px, distance_mm),
        _project_eye(pose, get_row(eye_positions_mm, 1), rad_per_px, distance_mm),
    )


@jit_compile
def _compute_angular_step(increment: Vector, ray: Vector) -> Vector:
    """Return the angle by which a small `increment` rotates `ray`, as a vector perpendicular to `ray`."""
    return scale_vector(add_scaled(increment, ray, -dot(increment, ray) / dot(ray, ray)), 1 / norm(ray))


@jit_compile
def _project_eye(pose: FloatArray, eye_position_mm: Vector, rad_per_px: float, distance_mm: float) -> Vector:
    """Return the eye's image position and the pixels per millimetre at its depth."""
    x, y, depth_px = multiply_matrix_vector(pose, eye_position_mm)
    return x + pose[0, 3], y + pose[1, 3], 1 / (rad_per_px * distance_mm * (1 + depth_px * rad_per_px))
