"""Validation of a pupil candidate from either detector: it must be darker than its surroundings on most sides."""

import math
from dataclasses import replace

import cv2
import numpy as np

from gazed.eyes.classic.preprocessing import MAX_IRIS_RADIUS_MM, PreprocessedEye
from gazed.eyes.features import Pupil
from gazed.imaging.interpolation import sample_bilinear
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

DIRECTION_COUNT = 16
MIN_CONTRAST_UNIFORMITY = 0.4  # ratio of the lowest contrast to the mean contrast
MIN_AXIS_RATIO = 0.45  # minor to major; a pupil viewed 60 degrees off its axis has 0.5
MIN_RELATIVE_CONTRAST = 0.08  # relative to the pupil's intensity
MIN_CONTRAST_TO_NOISE = 4.0
# Ratio of the interior's standard deviation to the mean contrast. The corner of a closed eye is dark only in streaks.
MAX_INTERIOR_VARIATION = 0.25
MAX_EYELASH_THICKNESS_MM = 7.0
MIN_SIGMA_PX = 0.1  # the error that preprocessing causes even in a noise-free image
LOW_CONTRAST_EDGE_WIDTH_PX = 4
MIN_NEIGHBOUR_DIFFERENCE = 0.75


def validate_pupil(eye: PreprocessedEye, pupil: Pupil) -> Pupil | None:
    """Return `pupil` with the error due to noise added to its sigma, or None if its geometry or contrast is invalid."""
    if not _has_valid_geometry(eye, pupil):
        return None
    inner_intensities, outer_intensities = _sample_rings(
        eye.opened,
        pupil.x,
        pupil.y,
        pupil.major_px / 2,
        pupil.minor_px / 2,
        math.radians(pupil.angle_deg),
        math.radians(eye.region.angle_deg),
    )
    pupil_intensity = float(inner_intensities.mean())
    # An eyelid may occlude the top or the bottom of a pupil, so each axis uses its brighter side.
    # A region that stays dark both above and below, or on either horizontal side, is eyelashes.
    opposite_offset = DIRECTION_COUNT // 2
    contrasts = np.maximum(outer_intensities[:opposite_offset], outer_intensities[opposite_offset:]) - pupil_intensity
    if pupil.minor_px < MAX_EYELASH_THICKNESS_MM * eye.region.px_per_mm:
        contrasts[0] = min(outer_intensities[0], outer_intensities[opposite_offset]) - pupil_intensity
    else:  # an iris may extend into the dark eye corner, so its lowest contrast is ignored
        contrasts = np.sort(contrasts)[1:]
    min_contrast = float(contrasts.min())
    required_contrast = max(
        MIN_RELATIVE_CONTRAST * pupil_intensity,
        MIN_CONTRAST_TO_NOISE * _compute_median_neighbour_difference(eye.raw),
        MIN_CONTRAST_UNIFORMITY * contrasts.mean(),
    )
    if min_contrast < required_contrast or inner_intensities.std() > MAX_INTERIOR_VARIATION * contrasts.mean():
        return None
    # The position error of each contour pixel is its noise divided by the edge gradient.
    contour_sigma_px = LOW_CONTRAST_EDGE_WIDTH_PX * eye.noise_sigma / min_contrast
    centre_sigma_px = contour_sigma_px / math.sqrt(math.pi * pupil.minor_px / 2)
    return replace(pupil, sigma_px=math.hypot(MIN_SIGMA_PX, centre_sigma_px, pupil.sigma_px))


def _has_valid_geometry(eye: PreprocessedEye, pupil: Pupil) -> bool:
    """Return whether `pupil` has a valid geometry and is inside the crop and `eye.search_mask`.

    Its semi-major axis must be from `eye.pupil_radius_range_px[0]` to `MAX_IRIS_RADIUS_MM`, and its axis ratio at least
    `MIN_AXIS_RATIO`.
    """
    min_radius_px, max_radius_px = eye.pupil_radius_range_px[0], MAX_IRIS_RADIUS_MM * eye.region.px_per_mm
    if not min_radius_px <= pupil.major_px / 2 <= max_radius_px or pupil.minor_px < MIN_AXIS_RATIO * pupil.major_px:
        return False
    height, width = eye.raw.shape
    if min(pupil.x, pupil.y, width - 1 - pupil.x, height - 1 - pupil.y) < pupil.minor_px / 2 + 1:
        return False
    return bool(eye.search_mask[round(pupil.y), round(pupil.x)])


def _compute_median_neighbour_difference(image: GreyImage) -> float:
    """Return the median difference of horizontal neighbours. Unlike `noise_sigma`, it includes correlated noise."""
    differences = cv2.absdiff(image[::4, 1:], image[::4, :-1]).ravel()
    median_index = len(differences) // 2
    return max(float(np.partition(differences, median_index)[median_index]), MIN_NEIGHBOUR_DIFFERENCE)


@jit_compile
def _sample_rings(
    image: GreyImage,
    x: float,
    y: float,
    semi_major_px: float,
    semi_minor_px: float,
    ellipse_angle_rad: float,
    start_angle_rad: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the intensities at half the ellipse's radius and just outside it, clockwise from `start_angle_rad`."""
    inner_intensities, outer_intensities = np.empty(DIRECTION_COUNT), np.empty(DIRECTION_COUNT)
    for index in range(DIRECTION_COUNT):
        angle_rad = start_angle_rad + 2 * math.pi * index / DIRECTION_COUNT
        relative_rad = angle_rad - ellipse_angle_rad
        radius_px = 1 / math.hypot(math.cos(relative_rad) / semi_major_px, math.sin(relative_rad) / semi_minor_px)
        outer_radius_px = 1.25 * radius_px + 1.5
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        inner_intensities[index] = sample_bilinear(image, x + cos * radius_px / 2, y + sin * radius_px / 2)
        outer_intensities[index] = sample_bilinear(image, x + cos * outer_radius_px, y + sin * outer_radius_px)
    return inner_intensities, outer_intensities
