"""The anatomical parameters of an eyeball, and its rotation towards a gaze target.

The eyeball frame has its origin at the centre of rotation, x right, y up and z forward along the optical axis.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gazed.numeric.angles import angles_deg_to_direction
from gazed.numeric.arrays import FloatArray
from gazed.numeric.vector3 import cross

FLIP_Z_MATRIX = np.diag([1.0, 1.0, -1.0])  # z points backwards in the head frame and forwards in the eye's frames
REFERENCE_PUPIL_RADIUS_MM = 2.0
NODAL_POINT_ITERATIONS = 4  # the visual axis starts at the nodal point, which moves as the eye rotates


class Eyeball(NamedTuple):
    """Anatomical parameters. The defaults describe a spherical cornea with a centred pupil."""

    radius_mm: float = 7.8  # apical radius of curvature of the cornea, averaged over both meridians
    toricity_mm: float = 0.0  # radius of the flat meridian minus that of the steep meridian
    flat_meridian_deg: float = 0.0
    asphericity: float = 0.0  # conic constant, greater than -1
    apex_mm: float = 13.0  # distance from the centre of rotation to the corneal apex
    pupil_depth_mm: float = 3.6  # distance from the corneal apex to the pupil plane
    limbus_radius_mm: float = 5.9
    pupil_x_mm: float = 0.0  # offset from the optical axis at REFERENCE_PUPIL_RADIUS_MM
    pupil_y_mm: float = 0.0
    pupil_shift_x: float = 0.0  # change of the offset per unit of pupil radius
    pupil_shift_y: float = 0.0
    alpha_deg: float = 0.0  # horizontal angle from the optical axis to the visual axis, positive to the right
    beta_deg: float = 0.0  # vertical angle, positive upwards


# For a left eye: the mean, the standard deviation between subjects, and that between the eyes of one subject.
POPULATION_STATISTICS = {
    "radius_mm": (7.8, 0.25, 0.04),
    "toricity_mm": (0.14, 0.1, 0.04),
    "flat_meridian_deg": (0.0, 15.0, 8.0),
    "asphericity": (-0.24, 0.1, 0.03),
    "apex_mm": (13.0, 0.3, 0.05),
    "pupil_depth_mm": (3.6, 0.25, 0.04),
    "limbus_radius_mm": (5.9, 0.2, 0.03),
    "pupil_x_mm": (0.2, 0.12, 0.05),
    "pupil_y_mm": (0.05, 0.1, 0.05),
    "pupil_shift_x": (-0.05, 0.04, 0.02),
    "pupil_shift_y": (0.0, 0.04, 0.02),
    "alpha_deg": (4.5, 1.3, 0.6),
    "beta_deg": (1.5, 1.2, 0.5),
}
MIRRORED_PARAMETERS = ("flat_meridian_deg", "pupil_x_mm", "pupil_shift_x", "alpha_deg")  # negated for a right eye


@dataclass(frozen=True)
class SimulatedEyePose:
    centre_mm: FloatArray  # centre of rotation in the rig frame
    head_rotation: FloatArray  # the columns are the head's right, up and back axes in the rig frame
    eye_rotation: FloatArray  # the columns are the eyeball's right, up and back axes in the rig frame
    pupil_radius_mm: float = REFERENCE_PUPIL_RADIUS_MM
    openness: float = 1.0  # 0 is closed and 1 is the neutral opening


def sample_eyeballs(rng: np.random.Generator) -> tuple[Eyeball, Eyeball]:
    """Sample the left and right eyeballs of one subject from the adult population. They are nearly mirror images."""
    mean, subject_sigma, eye_sigma = np.array([POPULATION_STATISTICS[name] for name in Eyeball._fields]).T
    subject_mean = mean + subject_sigma * rng.standard_normal(len(mean)).clip(-2.5, 2.5)
    left_eyeball, right_eyeball = (
        Eyeball(*(subject_mean + eye_sigma * rng.standard_normal(len(mean))).tolist()) for _ in range(2)
    )
    return left_eyeball, right_eyeball._replace(**{name: -getattr(right_eyeball, name) for name in MIRRORED_PARAMETERS})


def compute_eye_rotation(
    eyeball: Eyeball, centre_mm: FloatArray, head_rotation: FloatArray, target_mm: FloatArray, torsion_deg: float = 0.0
) -> FloatArray:
    """Return the rotation that aims the visual axis at `target_mm`, according to Listing's law.

    `torsion_deg` has the same sign convention as head roll.
    """
    primary_rotation = head_rotation @ compute_rotation_matrix(np.array([0.0, 0.0, math.radians(torsion_deg)]))
    primary_direction = primary_rotation @ angles_deg_to_direction(eyeball.alpha_deg, eyeball.beta_deg)
    rotation = primary_rotation
    for _ in range(NODAL_POINT_ITERATIONS):
        target_offset_mm = target_mm - _compute_nodal_point_mm(eyeball, centre_mm, rotation)
        axis = np.array(cross(primary_direction, target_offset_mm))
        axis_norm = math.hypot(*axis) + 1e-12
        angle_rad = math.atan2(axis_norm, primary_direction @ target_offset_mm)
        rotation = compute_rotation_matrix(axis * (angle_rad / axis_norm)) @ primary_rotation
    return rotation


def compute_visual_axis(eyeball: Eyeball, pose: SimulatedEyePose) -> tuple[FloatArray, FloatArray]:
    """Return the origin (the centre of corneal curvature) and the direction of the visual axis in the rig frame."""
    origin_mm = _compute_nodal_point_mm(eyeball, pose.centre_mm, pose.eye_rotation)
    return origin_mm, pose.eye_rotation @ angles_deg_to_direction(eyeball.alpha_deg, eyeball.beta_deg)


def compute_rotation_matrix(rotation_vector_rad: FloatArray) -> FloatArray:
    """Convert an axis-angle vector to a rotation matrix."""
    return np.asarray(cv2.Rodrigues(rotation_vector_rad)[0], float)


def _compute_nodal_point_mm(eyeball: Eyeball, centre_mm: FloatArray, rotation: FloatArray) -> FloatArray:
    return centre_mm - rotation[:, 2] * (eyeball.apex_mm - eyeball.radius_mm)
