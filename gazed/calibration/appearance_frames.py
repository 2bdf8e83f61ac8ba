"""Reduction of the frames of the source `appearance` to mean rays on known targets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.calibration.fixation_selection import find_frames_near_median
from gazed.gaze.appearance_correction import AppearanceRay
from gazed.numeric.angles import Vector, compute_direction, project_azimuthal_deg

# The model's jitter changes from frame to frame, so a fixation has at least this radius.
MIN_FIXATION_RADIUS_DEG = 2.0


class AppearanceFixation(NamedTuple):
    """Means over the frames near the median error. Angles are azimuthal projections."""

    target_deg: complex
    input_deg: complex
    head_deg: complex  # meaningful only for uncorrected rays
    error_deg: complex
    bias_sigma_deg: float
    frame_count: int


def average_fixation(rays: Sequence[AppearanceRay], targets_mm: Sequence[Vector]) -> AppearanceFixation | None:
    """Average the inliers of `rays`, each of which has its own target in `targets_mm`.

    Return None if `find_frames_near_median` finds no inlier.
    """
    rows = []
    for ray, target_mm in zip(rays, targets_mm, strict=True):
        target_angles_deg = project_azimuthal_deg(compute_direction(ray.origin_mm, target_mm))
        sigma_deg = math.degrees(math.sqrt(ray.bias_variance))
        rows.append(
            (
                target_angles_deg,
                ray.input_deg,
                ray.gaze_deg - ray.input_deg,
                ray.gaze_deg - target_angles_deg,
                sigma_deg,
            )
        )
    table = np.array(rows)
    errors_deg = table[:, 3]
    inlier_mask = find_frames_near_median(np.column_stack([errors_deg.real, errors_deg.imag]), MIN_FIXATION_RADIUS_DEG)
    if not inlier_mask.any():
        return None
    target_angles_deg, input_angles_deg, head_angles_deg, error_deg, mean_sigma_deg = (
        table[inlier_mask].mean(0).tolist()
    )
    return AppearanceFixation(
        target_angles_deg, input_angles_deg, head_angles_deg, error_deg, mean_sigma_deg.real, int(inlier_mask.sum())
    )
