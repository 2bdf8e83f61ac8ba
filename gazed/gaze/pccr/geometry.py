"""The camera pose and LED positions of a rig, in the form that compiled code uses.

Image positions in this package are normalized: they lie on the plane at unit depth of a distortion-free camera.
"""

from typing import NamedTuple

import numpy as np

from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, normalize_vector
from gazed.rig import Rig


class RigGeometry(NamedTuple):
    """All vectors are in the rig frame."""

    camera_position_mm: Vector
    image_right: Vector
    image_down: Vector
    camera_forward: Vector
    led_positions_mm: FloatArray  # (LED count, 3)


def make_rig_geometry(rig: Rig) -> RigGeometry:
    position_mm, right_axis, down_axis, forward_axis = map(
        tuple, np.vstack([rig.camera.position_mm, rig.camera.axes]).tolist()
    )
    return RigGeometry(position_mm, right_axis, down_axis, forward_axis, rig.led_positions_mm)


@jit_compile
def compute_camera_ray(rig_geometry: RigGeometry, u: float, v: float) -> Vector:
    """Return the unit ray from the camera through the normalized image position (`u`, `v`)."""
    horizontal_ray = add_scaled(rig_geometry.camera_forward, rig_geometry.image_right, u)
    return normalize_vector(add_scaled(horizontal_ray, rig_geometry.image_down, v))


@jit_compile
def array_to_vector(array: FloatArray) -> Vector:
    return array[0], array[1], array[2]
