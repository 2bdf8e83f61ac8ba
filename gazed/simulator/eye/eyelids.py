"""The geometry of the eyelid margins, and the orbit frame in which it is defined.

The orbit frame is fixed to the head. Its origin is the eyeball's centre of rotation, with x towards the temple, y up
and z forward, in millimetres. It is mirrored for the left eye, so that both eyes can share one model.
"""

from typing import NamedTuple

import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.simulator.eye.eyeball import FLIP_Z_MATRIX, SimulatedEyePose


class EyelidShape(NamedTuple):
    """The eyelid margins, as two arcs over the line between the eye corners."""

    middle_x_mm: float  # midpoint between the eye corners
    middle_y_mm: float
    half_width_mm: float
    slope: float  # of the line between the corners, positive if the outer corner is higher
    upper_height_mm: float
    lower_depth_mm: float
    upper_skew: float
    lower_skew: float
    quartic_coefficient: float  # 0 gives parabolic arcs; larger values make them steeper at the corners
    crease_height_mm: float  # height of the arc of the upper eyelid crease


def compute_orbit_transform(pose: SimulatedEyePose, eye_name: str) -> FloatArray:
    """Return the matrix that transforms directions from the rig frame to the orbit frame."""
    return np.diag([1.0 if eye_name == "right" else -1.0, 1, 1]) @ FLIP_Z_MATRIX @ pose.head_rotation.T


def sample_eyelids(rng: np.random.Generator) -> EyelidShape:
    """Sample the neutral shape of the eyelids, which applies when the eye is in its primary position."""
    upper_height_mm = rng.triangular(3.4, 5.4, 7.5)
    return EyelidShape(
        middle_x_mm=rng.uniform(-2.0, 0.3),
        middle_y_mm=rng.uniform(-1.8, -0.4),
        half_width_mm=rng.uniform(11.5, 14.5),
        slope=rng.uniform(-0.06, 0.16),
        upper_height_mm=upper_height_mm,
        lower_depth_mm=rng.triangular(2.6, 4.0, 5.6),
        upper_skew=rng.uniform(-0.35, 0.15),
        lower_skew=rng.uniform(-0.05, 0.4),
        quartic_coefficient=rng.uniform(-0.15, 0.7),
        crease_height_mm=upper_height_mm + rng.uniform(0.8, 5.0),
    )


def deform_eyelids(neutral_shape: EyelidShape, pose: SimulatedEyePose) -> EyelidShape:
    """Apply the vertical gaze and the openness of `pose`. Both move the upper eyelid more than the lower eyelid."""
    pitch_sine = float(-pose.eye_rotation[:, 2] @ pose.head_rotation[:, 1])
    lower_depth_mm = neutral_shape.lower_depth_mm - 3.0 * pitch_sine
    min_opening_mm = 0.5 * (neutral_shape.upper_height_mm + neutral_shape.lower_depth_mm)
    eyelid_opening_mm = max(neutral_shape.upper_height_mm + 9.5 * pitch_sine + lower_depth_mm, min_opening_mm)
    closure_fraction = 1 - min(pose.openness, 1.0)
    lower_depth_mm *= 1 - 0.2 * closure_fraction
    return neutral_shape._replace(
        upper_height_mm=float(eyelid_opening_mm * pose.openness - lower_depth_mm),
        lower_depth_mm=float(lower_depth_mm),
        upper_skew=float(
            neutral_shape.upper_skew + closure_fraction * (neutral_shape.lower_skew - neutral_shape.upper_skew)
        ),
        crease_height_mm=float(neutral_shape.crease_height_mm + 3.0 * pitch_sine - 1.0 * closure_fraction),
    )


@jit_compile
def compute_arc_y_mm(eyelids: EyelidShape, x_mm: float, height_mm: float, skew: float) -> float:
    """Evaluate at `x_mm` the arc between the eye corners that has `height_mm` and `skew`."""
    normalized_x = (x_mm - eyelids.middle_x_mm) / eyelids.half_width_mm
    clamped_x = min(max(normalized_x, -1.0), 1.0)
    profile = (1 - clamped_x * clamped_x) * (1 + skew * clamped_x + eyelids.quartic_coefficient * clamped_x * clamped_x)
    return eyelids.middle_y_mm + eyelids.slope * eyelids.half_width_mm * normalized_x + height_mm * profile


@jit_compile
def compute_eyelid_distances_mm(eyelids: EyelidShape, x_mm: float, y_mm: float) -> tuple[float, float]:
    """Return the signed distances of (`x_mm`, `y_mm`) from the upper and lower eyelid margins.

    Both are positive between the eyelids.
    """
    corner_penalty_mm = 0.4 * max(abs(x_mm - eyelids.middle_x_mm) - eyelids.half_width_mm, 0.0)
    return (
        compute_arc_y_mm(eyelids, x_mm, eyelids.upper_height_mm, eyelids.upper_skew) - y_mm - corner_penalty_mm,
        y_mm - compute_arc_y_mm(eyelids, x_mm, -eyelids.lower_depth_mm, eyelids.lower_skew) - corner_penalty_mm,
    )
