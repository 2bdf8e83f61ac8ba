"""Rotations and orthonormal axes in the rig frame, and the conversions of `angles` for compiled code and arrays."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gazed.numeric import angles
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, cross, get_row, normalize_vector, scale_vector

direction_to_angles_rad = jit_compile(angles.direction_to_angles_rad)
angles_rad_to_direction = jit_compile(angles.angles_rad_to_direction)
project_azimuthal_deg = jit_compile(angles.project_azimuthal_deg)
unproject_azimuthal_deg = jit_compile(angles.unproject_azimuthal_deg)


def directions_to_angles_deg(directions: ArrayLike) -> FloatArray:
    """Convert `directions` of shape (..., 3) to yaw and pitch of shape (..., 2)."""
    direction_array = np.array(directions, float, order="C")  # one array type, so that the loop is compiled only once
    return np.degrees(_directions_to_angles_rad(direction_array.reshape(-1, 3))).reshape(*direction_array.shape[:-1], 2)


@jit_compile
def _directions_to_angles_rad(directions: FloatArray) -> FloatArray:
    angles_rad = np.empty((len(directions), 2))
    for index in range(len(directions)):
        angles_rad[index, 0], angles_rad[index, 1] = direction_to_angles_rad(get_row(directions, index))
    return angles_rad


@jit_compile
def compute_level_axes(direction: Vector) -> tuple[Vector, Vector]:
    """Return the right and up axes that are perpendicular to `direction`. The right axis is horizontal."""
    right_axis = normalize_vector((-direction[2], 0.0, direction[0]))
    return right_axis, cross(right_axis, direction)


@jit_compile
def rotate_axes(first_axis: Vector, second_axis: Vector, angle_rad: float) -> tuple[Vector, Vector]:
    """Rotate two orthonormal axes in their plane, from `first_axis` towards `second_axis`."""
    cosine, sine = math.cos(angle_rad), math.sin(angle_rad)
    return add_scaled(scale_vector(first_axis, cosine), second_axis, sine), add_scaled(
        scale_vector(second_axis, cosine), first_axis, -sine
    )


def compute_head_rotation(yaw_deg: float, pitch_deg: float, roll_deg: float) -> FloatArray:
    """Return the matrix whose columns are the head's right, up and back axes. Roll is about the forward axis."""
    yaw, pitch, roll = math.radians(yaw_deg), math.radians(pitch_deg), math.radians(roll_deg)
    yaw_matrix = np.array([[math.cos(yaw), 0, -math.sin(yaw)], [0, 1, 0], [math.sin(yaw), 0, math.cos(yaw)]])
    pitch_matrix = np.array([[1, 0, 0], [0, math.cos(pitch), -math.sin(pitch)], [0, math.sin(pitch), math.cos(pitch)]])
    roll_matrix = np.array([[math.cos(roll), -math.sin(roll), 0], [math.sin(roll), math.cos(roll), 0], [0, 0, 1]])
    return yaw_matrix @ pitch_matrix @ roll_matrix
