"""The normalized frame of an eye: upright, aligned with the line of sight, and mirrored so that it is a right eye.

A direction in this frame is two angles in degrees from the line to the camera: nasal and downward. They do not depend
on the rig, so one model serves every rig and both eyes.
"""

import cmath
import math
from typing import NamedTuple

from gazed.eyes.features import EyeRegion
from gazed.eyes.region_network import RegionView
from gazed.gaze.pccr.eye_model import LEFT, MEAN_EYEBALL_SPACING_MM
from gazed.head.pose import Head
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import (
    angles_rad_to_direction,
    compute_level_axes,
    project_azimuthal_deg,
    rotate_axes,
    unproject_azimuthal_deg,
)
from gazed.numeric.vector3 import add_scaled, dot, get_row, normalize_vector, scale_vector, subtract_vectors
from gazed.rig import Camera

EyeAxes = tuple[Vector, Vector, Vector]  # nasal, down and towards the camera, in the rig frame


class AngleEstimate(NamedTuple):
    """One source's gaze for one eye, in its normalized frame. Variances are per angle, in square degrees."""

    angles_deg: complex
    noise_variance: float
    bias_variance: float  # in addition to that of the glints


class NormalizedEyeFrame(NamedTuple):
    """Image points and pairs of angles are represented as complex numbers."""

    region: EyeRegion
    flipped: bool
    axes: EyeAxes
    head_angles_deg: complex  # of the head's forward direction
    eye_offset_mm: Vector  # from the midpoint between the eyes

    @property
    def region_view(self) -> RegionView:
        return RegionView(self.region, self.flipped, self.head_angles_deg)

    def mirror_point(self, point: complex) -> complex:
        """Negate the x component of `point` if the frame is flipped."""
        return -point.conjugate() if self.flipped else point

    def to_mm(self, x: float, y: float) -> complex:
        """Convert image coordinates to a normalized position relative to the centre of the eye region."""
        region = self.region
        inverse_transform = cmath.rect(1 / region.px_per_mm, -math.radians(region.angle_deg))
        return self.mirror_point(complex(x - region.x, y - region.y) * inverse_transform)

    def to_px(self, point_mm: complex) -> complex:
        region = self.region
        transform = cmath.rect(region.px_per_mm, math.radians(region.angle_deg))
        return complex(region.x, region.y) + self.mirror_point(point_mm) * transform

    def to_angles_deg(self, direction: Vector) -> complex:
        return _project_direction(self.axes, direction)

    def to_direction(self, angles_deg: complex) -> Vector:
        return _unproject_angles(self.axes, angles_deg)


def compute_eye_frame(camera: Camera, head: Head, side: int) -> NormalizedEyeFrame:
    region = head.left if side == LEFT else head.right
    is_flipped = (side == LEFT) != camera.mirrored
    camera_x, camera_y, camera_z = camera.position_mm
    head_x, head_y, head_z = head.position_mm
    head_to_camera_mm = camera_x - head_x, camera_y - head_y, camera_z - head_z
    head_pose_deg = head.yaw_deg, head.pitch_deg, head.roll_deg
    eye_geometry = _compute_eye_geometry(
        camera.axes, head_to_camera_mm, head_pose_deg, side, region.angle_deg, is_flipped
    )
    return NormalizedEyeFrame(region, is_flipped, *eye_geometry)


@jit_compile
def _compute_eye_geometry(
    camera_axes: FloatArray,
    head_to_camera_mm: Vector,
    head_pose_deg: tuple[float, float, float],
    eye_index: int,
    region_angle_deg: float,
    is_flipped: bool,
) -> tuple[EyeAxes, complex, Vector]:
    """Return the `axes`, `head_angles_deg` and `eye_offset_mm` of a NormalizedEyeFrame."""
    yaw_deg, pitch_deg, roll_deg = head_pose_deg
    head_forward = angles_rad_to_direction(math.radians(yaw_deg), math.radians(pitch_deg))
    level_right, level_up = compute_level_axes(head_forward)
    head_right, _ = rotate_axes(level_right, level_up, math.radians(roll_deg))
    eye_offset_mm = scale_vector(head_right, (eye_index - 0.5) * MEAN_EYEBALL_SPACING_MM)

    # Gram-Schmidt orthonormalization of the region's image axes against the line of sight.
    to_camera = normalize_vector(subtract_vectors(head_to_camera_mm, eye_offset_mm))
    right_axis, down_axis = rotate_axes(
        get_row(camera_axes, 0), get_row(camera_axes, 1), math.radians(region_angle_deg)
    )
    right_axis = normalize_vector(add_scaled(right_axis, to_camera, -dot(right_axis, to_camera)))
    down_axis = normalize_vector(
        add_scaled(
            add_scaled(down_axis, to_camera, -dot(down_axis, to_camera)), right_axis, -dot(down_axis, right_axis)
        )
    )
    axes = scale_vector(right_axis, -1.0 if is_flipped else 1.0), down_axis, to_camera
    return axes, _project_direction(axes, head_forward), eye_offset_mm


@jit_compile
def _project_direction(axes: EyeAxes, direction: Vector) -> complex:
    """Return the azimuthal equidistant projection of `direction` about the line to the camera."""
    return project_azimuthal_deg((dot(axes[0], direction), dot(axes[1], direction), -dot(axes[2], direction)))


@jit_compile
def _unproject_angles(axes: EyeAxes, angles_deg: complex) -> Vector:
    x, y, z = unproject_azimuthal_deg(angles_deg)
    return add_scaled(add_scaled(scale_vector(axes[2], -z), axes[0], x), axes[1], y)
