"""Gauss-Newton fit of one glint. The pupil model is its background, so the pupil's edge does not bias its position."""

import math

import numpy as np

from gazed.eyes.subpixel.image_model import (
    ADDED_INTENSITY,
    AMPLITUDE,
    BACKGROUND_OFFSET,
    GLINT_PARAMETER_COUNT,
    INTENSITY,
    IRIS_FRACTION,
    POSITION_SIGMA,
    PROFILE_SIGMA,
    PUPIL_INTENSITY,
    X,
    Y,
    allocate_pixel_buffer,
    approximate_negative_exp,
    compute_index_range,
    compute_sector_index,
    render_glints,
    render_pupil_edge,
)
from gazed.imaging.patches import SATURATION_LEVEL
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile
from gazed.numeric.linalg import accumulate_product, invert_in_place

PROFILE_ERROR_FRACTION = 0.04  # of a pixel's intensity; the deviation of a real glint from a Gaussian
MIN_PROFILE_SIGMA_PX = 0.45
MAX_SAMPLES_PER_SIDE = 15
MAX_ITERATIONS = 6
CONVERGENCE_TOLERANCE_PX = 0.03
# Grey levels by which a peak must exceed its surroundings in all four directions.
MIN_PROMINENCE = 18.0
MIN_LOW_CONFIDENCE_PROMINENCE = 60.0
MIN_SEPARATION_PX = 1.0
CANDIDATE_SIGMA = 2  # index into a row of `glints_px`, after X and Y


@jit_compile
def initialize_glints(image: GreyImage, left_px: float, top_px: float, glints_px: FloatArray) -> FloatArray:
    """Return the initial parameters of the candidates that are prominent, distinct peaks in `image`.

    Those candidates are moved to the first rows of `glints_px`. The sigma of the remaining rows is set to 0.
    """
    glints = np.empty((len(glints_px), POSITION_SIGMA + 1))
    glint_count = 0
    for index in range(len(glints)):
        x, y, sigma_px, is_low_confidence = glints_px[index]
        glints_px[index, CANDIDATE_SIGMA] = 0.0
        glints[glint_count, X], glints[glint_count, Y] = x - left_px, y - top_px
        min_prominence = MIN_LOW_CONFIDENCE_PROMINENCE if is_low_confidence else MIN_PROMINENCE
        is_valid = _initialize_glint(image, glints[glint_count], 1.0 + sigma_px) > min_prominence
        for other_index in range(glint_count):
            distance_px = math.hypot(
                glints[other_index, X] - glints[glint_count, X], glints[other_index, Y] - glints[glint_count, Y]
            )
            is_valid &= distance_px > MIN_SEPARATION_PX
        if is_valid:
            glints_px[glint_count, X], glints_px[glint_count, Y] = (
                glints[glint_count, X] + left_px,
                glints[glint_count, Y] + top_px,
            )
            glints_px[glint_count, CANDIDATE_SIGMA] = sigma_px
            glint_count += 1
    return glints[:glint_count]


@jit_compile
def _initialize_glint(image: GreyImage, glint: FloatArray, search_radius_px: float) -> float:
    """Move `glint` to the maximum within `search_radius_px`, and estimate its amplitude and width from four radial
    profiles. Return the smallest intensity decrease along those profiles, which is small on an edge or a streak.
    """
    height, width = image.shape
    left_px, right_px = compute_index_range(glint[X], search_radius_px, width)
    top_px, bottom_px = compute_index_range(glint[Y], search_radius_px, height)
    peak_intensity = -1.0
    sum_x, sum_y = glint[X], glint[Y]
    peak_pixel_count = 1
    for y in range(top_px, bottom_px):
        for x in range(left_px, right_px):
            if image[y, x] > peak_intensity:
                peak_intensity = float(image[y, x])
                sum_x = sum_y = 0.0
                peak_pixel_count = 0
            if image[y, x] == peak_intensity:
                sum_x += x
                sum_y += y
                peak_pixel_count += 1
    glint[X], glint[Y] = sum_x / peak_pixel_count, sum_y / peak_pixel_count

    min_drop = peak_intensity
    max_drop = half_width_sum_px = 0.0
    for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        distance_px = 0
        previous_intensity = peak_intensity
        first_moment = 0.0
        while distance_px < 8 * search_radius_px:
            distance_px += 1
            x, y = round(glint[X]) + distance_px * dx, round(glint[Y]) + distance_px * dy
            if not (0 <= x < width and 0 <= y < height):
                break
            intensity = float(image[y, x])
            # The profile has reached the background.
            if intensity < 0.85 * peak_intensity and intensity > previous_intensity - 0.04 * peak_intensity:
                break
            first_moment += (previous_intensity - intensity) * (distance_px - 0.5)
            previous_intensity = intensity
        half_width_sum_px += first_moment / max(peak_intensity - previous_intensity, 1.0)
        min_drop, max_drop = (
            min(min_drop, peak_intensity - previous_intensity),
            max(max_drop, peak_intensity - previous_intensity),
        )
    glint[AMPLITUDE] = (max_drop + 1) * (1.5 if peak_intensity >= SATURATION_LEVEL else 1.0)
    glint[PROFILE_SIGMA] = max(half_width_sum_px / 4 / 1.35, 0.6)
    glint[BACKGROUND_OFFSET] = 0.0
    return min_drop


@jit_compile
def fit_glint(
    image: GreyImage,
    pupil: FloatArray,
    iris_intensities: FloatArray,
    glints: FloatArray,
    glint_index: int,
    noise_sigma: float,
) -> None:
    """Optimize row `glint_index` of `glints` in place, with the pupil and the other glints fixed."""
    glint = glints[glint_index]
    if not math.isfinite(glint[X] + glint[Y] + glint[AMPLITUDE] + glint[PROFILE_SIGMA]):  # after a failed pupil fit
        return
    pixels, pixel_count = _collect_glint_pixels(image, pupil, iris_intensities, glints, glint_index)
    hessian = np.empty((GLINT_PARAMETER_COUNT, GLINT_PARAMETER_COUNT))
    gradient = np.empty(GLINT_PARAMETER_COUNT)
    parameter_step = np.empty(GLINT_PARAMETER_COUNT)
    for _ in range(MAX_ITERATIONS):
        reduced_chi_squared = _build_normal_equations(pixels, pixel_count, glint, noise_sigma, hessian, gradient)
        width_px = glint[PROFILE_SIGMA]
        for index, scale in enumerate((width_px, width_px, 1.0, width_px, 100.0)):
            hessian[index, index] += 4 * reduced_chi_squared / scale**2  # damps the poorly constrained parameters
            parameter_step[index] = 0.0
        invert_in_place(hessian)
        accumulate_product(parameter_step, hessian, gradient)
        step_scale = min(1.0, 0.7 / abs(parameter_step[AMPLITUDE]), 0.3 * width_px / abs(parameter_step[PROFILE_SIGMA]))
        glint[X] += step_scale * parameter_step[X]
        glint[Y] += step_scale * parameter_step[Y]
        glint[AMPLITUDE] *= math.exp(step_scale * parameter_step[AMPLITUDE])
        glint[PROFILE_SIGMA] = max(width_px + step_scale * parameter_step[PROFILE_SIGMA], MIN_PROFILE_SIGMA_PX)
        glint[BACKGROUND_OFFSET] += step_scale * parameter_step[BACKGROUND_OFFSET]
        glint[POSITION_SIGMA] = math.sqrt(reduced_chi_squared * (hessian[X, X] + hessian[Y, Y]) / 2)
        if (
            max(abs(parameter_step[X]), abs(parameter_step[Y]), abs(parameter_step[PROFILE_SIGMA]))
            < CONVERGENCE_TOLERANCE_PX
        ):
            break


@jit_compile
def _collect_glint_pixels(
    image: GreyImage, pupil: FloatArray, iris_intensities: FloatArray, glints: FloatArray, glint_index: int
) -> tuple[FloatArray, int]:
    """Return the pixels around a glint and their count. ADDED_INTENSITY holds the model without that glint."""
    glint = glints[glint_index]
    x, y = glint[X], glint[Y]
    radius_px = 0.8 + glint[PROFILE_SIGMA] * math.sqrt(2 * math.log(max(glint[AMPLITUDE], 100.0) / 8))
    stride = math.ceil((2 * radius_px + 1) / MAX_SAMPLES_PER_SIDE)
    left_px, right_px = compute_index_range(x, radius_px, image.shape[1])
    top_px, bottom_px = compute_index_range(y, radius_px, image.shape[0])
    pixels = allocate_pixel_buffer(MAX_SAMPLES_PER_SIDE**2)
    pixel_count = 0
    for row in range(top_px, bottom_px, stride):
        for column in range(left_px, right_px, stride):
            if (column - x) ** 2 + (row - y) ** 2 < radius_px * radius_px:
                pixels[X, pixel_count], pixels[Y, pixel_count] = column, row
                pixels[INTENSITY, pixel_count] = image[row, column]
                pixel_count += 1
    render_pupil_edge(pixels, pixel_count, pupil)
    render_glints(pixels, pixel_count, glints, glint_index)
    for index in range(pixel_count):
        sector_index = compute_sector_index(pixels[X, index] - pupil[X], pixels[Y, index] - pupil[Y])
        contrast = iris_intensities[sector_index] - pupil[PUPIL_INTENSITY]
        pixels[ADDED_INTENSITY, index] += pupil[PUPIL_INTENSITY] + contrast * pixels[IRIS_FRACTION, index]
    return pixels, pixel_count


@jit_compile
def _build_normal_equations(
    pixels: FloatArray,
    pixel_count: int,
    glint: FloatArray,
    noise_sigma: float,
    hessian: FloatArray,
    gradient: FloatArray,
) -> float:
    """Fill `hessian` and `gradient`, with the amplitude in log space. Return the reduced chi-squared, at least 1."""
    hessian.fill(0.0)
    gradient.fill(0.0)
    x, y = glint[X], glint[Y]
    amplitude = glint[AMPLITUDE]
    background_offset = glint[BACKGROUND_OFFSET]
    inverse_sigma = 1 / glint[PROFILE_SIGMA]
    chi_squared = 0.0
    for index in range(pixel_count):
        u, v = (pixels[X, index] - x) * inverse_sigma, (pixels[Y, index] - y) * inverse_sigma
        radius_squared = u * u + v * v
        measured_intensity = pixels[INTENSITY, index]
        predicted_intensity = amplitude * approximate_negative_exp(radius_squared / 2)
        residual = measured_intensity - pixels[ADDED_INTENSITY, index] - background_offset - predicted_intensity
        if measured_intensity < SATURATION_LEVEL or residual > 0:  # a saturated pixel is only a lower bound
            derivative = predicted_intensity * inverse_sigma
            jacobian = derivative * u, derivative * v, predicted_intensity, derivative * radius_squared, 1.0
            weight = 1 / (noise_sigma * noise_sigma + (PROFILE_ERROR_FRACTION * measured_intensity) ** 2)
            chi_squared += weight * residual * residual
            for row in range(GLINT_PARAMETER_COUNT):
                gradient[row] += weight * jacobian[row] * residual
                for column in range(GLINT_PARAMETER_COUNT):
                    hessian[row, column] += weight * jacobian[row] * jacobian[column]
    return max(chi_squared / max(pixel_count - GLINT_PARAMETER_COUNT, 1), 1.0)
