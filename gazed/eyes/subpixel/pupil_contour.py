"""Robust Gauss-Newton fit of the pupil contour. Sectors are weighted by their residuals, which rejects eyelids."""

import math

import numpy as np

from gazed.eyes.subpixel.image_model import (
    ADDED_INTENSITY,
    BLUR_SIGMA,
    CONIC_COS,
    CONIC_MEAN,
    CONIC_SIN,
    CONTOUR_DISTANCE,
    EDGE_GRADIENT,
    INTENSITY,
    IRIS_FRACTION,
    PUPIL_INTENSITY,
    PUPIL_PARAMETER_COUNT,
    SECTOR_COUNT,
    SECTOR_INDEX,
    X,
    Y,
    allocate_pixel_buffer,
    compute_index_range,
    compute_sector_index,
    evaluate_conic,
    render_pupil_edge,
)
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile
from gazed.numeric.linalg import accumulate_product, invert_in_place

MAX_BAND_PIXELS = 500  # a larger pupil is subsampled, which bounds the cost
# Indices into a sector's Gram matrix: the residual, and the model's derivatives with respect to the sector's radius,
# the blur, the pupil intensity and the sector's iris intensity.
D_RADIUS, D_BLUR, D_PUPIL, RESIDUAL, D_IRIS = range(5)
GRAM_SIZE = 5
PRIOR_MEAN, PRIOR_SIGMA = range(2)  # rows of the prior
ELLIPSE_PARAMETER_COUNT = 5
MIN_NOISE_VARIANCE = 0.3  # in squared grey levels; the floor that quantization sets
MAX_PRIOR_GAIN = 8.0
MAX_IRIS_DEVIATION_FRACTION = 0.3  # of the contrast; a sector further from the typical iris is an eyelid or its shadow
OUTLIER_VARIANCE_RATIO = 1.6  # above this multiple of the typical variance, a sector's weight decreases rapidly
IRIS_REGULARIZATION = 0.1  # draws the iris intensity of a sector that a glint covers towards the mean
ROBUST_QUANTILE = 0.4  # below the median, since an eyelid may cover half of the sectors
SECTOR_DIRECTIONS = np.exp(2j * np.pi * np.arange(SECTOR_COUNT) / SECTOR_COUNT)


@jit_compile
def collect_contour_band(image: GreyImage, pupil: FloatArray) -> tuple[FloatArray, int]:
    """Return the pixels in an annulus around the contour, and their count."""
    conic_mean, conic_cos, conic_sin = pupil[CONIC_MEAN], pupil[CONIC_COS], pupil[CONIC_SIN]
    half_width = max(3.0 * math.sqrt(conic_mean), 0.3)  # in pupil radii
    inner_squared, outer_squared = max(1 - half_width, 0.0) ** 2, (1 + half_width) ** 2
    radius_px = (1 + half_width) / math.sqrt(conic_mean - math.hypot(conic_cos, conic_sin))
    stride = math.ceil(math.sqrt(math.pi * (outer_squared - inner_squared) / conic_mean / MAX_BAND_PIXELS))
    left_px, right_px = compute_index_range(pupil[X], radius_px, image.shape[1])
    top_px, bottom_px = compute_index_range(pupil[Y], radius_px, image.shape[0])
    band_pixels = allocate_pixel_buffer(2 * MAX_BAND_PIXELS)
    pixel_count = 0
    for y in range(top_px, bottom_px, stride):
        for x in range(left_px, right_px, stride):
            dx, dy = x - pupil[X], y - pupil[Y]
            radius_squared = evaluate_conic(conic_mean, conic_cos, conic_sin, dx, dy)
            if inner_squared <= radius_squared < outer_squared and pixel_count < band_pixels.shape[1]:
                band_pixels[X, pixel_count], band_pixels[Y, pixel_count] = x, y
                band_pixels[INTENSITY, pixel_count] = image[y, x]
                band_pixels[SECTOR_INDEX, pixel_count] = compute_sector_index(dx, dy)
                pixel_count += 1
    return band_pixels, pixel_count


@jit_compile
def initialize_intensities(
    band_pixels: FloatArray, pixel_count: int, pupil: FloatArray, iris_intensities: FloatArray
) -> None:
    """Set the pupil and iris intensities to weighted means of the pixels inside and outside the contour."""
    render_pupil_edge(band_pixels, pixel_count, pupil)
    weighted_sums = np.full((2, 2), 1e-9)  # rows: inside and outside; columns: weighted intensity and weight
    for index in range(pixel_count):
        distance_px = band_pixels[CONTOUR_DISTANCE, index]
        weight = abs(distance_px) / (1 + band_pixels[ADDED_INTENSITY, index] ** 2)
        weighted_sums[int(distance_px > 0), 0] += weight * band_pixels[INTENSITY, index]
        weighted_sums[int(distance_px > 0), 1] += weight
    pupil[PUPIL_INTENSITY] = weighted_sums[0, 0] / weighted_sums[0, 1]
    iris_intensities.fill(weighted_sums[1, 0] / weighted_sums[1, 1])


@jit_compile
def update_contour(
    band_pixels: FloatArray,
    pixel_count: int,
    pupil: FloatArray,
    iris_intensities: FloatArray,
    pupil_prior: FloatArray,
    glint_noise_ratio: float,
    tolerance_px: float,
) -> tuple[float, float, float]:
    """Apply one Gauss-Newton step to `pupil` and `iris_intensities` in place.

    A pixel's glint intensity times `glint_noise_ratio` is its additional noise, in multiples of the sensor noise. A
    sector within `tolerance_px` of the contour keeps its full weight. Return the sigma of the centre, the sigma of the
    pixel noise, and the largest displacement of the contour.
    """
    gram_matrices, variances, degrees_of_freedom = _accumulate_sector_grams(
        band_pixels, pixel_count, pupil, iris_intensities, glint_noise_ratio
    )
    noise_variance = max(_compute_robust_quantile(variances), MIN_NOISE_VARIANCE)
    typical_iris = _compute_robust_quantile(iris_intensities)
    iris_tolerance = MAX_IRIS_DEVIATION_FRACTION * (typical_iris - pupil[PUPIL_INTENSITY]) + 1e-9
    jacobian = _compute_sector_jacobian(pupil)
    hessian = np.zeros((PUPIL_PARAMETER_COUNT, PUPIL_PARAMETER_COUNT))
    gradient = np.zeros(PUPIL_PARAMETER_COUNT)
    total_radial_cost = total_weight = 0.0
    for sector_index in range(SECTOR_COUNT):
        radial_information = gram_matrices[sector_index, D_RADIUS, D_RADIUS]
        radial_cost = gram_matrices[sector_index, D_RADIUS, RESIDUAL] ** 2 / radial_information
        radial_ratio = radial_cost / (noise_variance + tolerance_px**2 * radial_information)
        variance_ratio = variances[sector_index] / noise_variance + radial_ratio / min(
            degrees_of_freedom[sector_index], 5.0
        )
        iris_deviation = (iris_intensities[sector_index] - typical_iris) / iris_tolerance
        weight = 1 / (1 + max(variance_ratio - OUTLIER_VARIANCE_RATIO, 0.0) ** 2) / (1 + (iris_deviation**2) ** 3)
        total_radial_cost += weight * radial_cost
        total_weight += weight
        for row in range(PUPIL_PARAMETER_COUNT):
            weighted_derivative = weight * jacobian[sector_index, row]
            gradient[row] += weighted_derivative * gram_matrices[sector_index, _get_gram_index(row), RESIDUAL]
            for column in range(PUPIL_PARAMETER_COUNT):
                gram_element = gram_matrices[sector_index, _get_gram_index(row), _get_gram_index(column)]
                hessian[row, column] += weighted_derivative * jacobian[sector_index, column] * gram_element

    # Radial disagreement between sectors measures spatially correlated error, which averaging does not reduce.
    variance = max(total_radial_cost / max(total_weight - ELLIPSE_PARAMETER_COUNT, 1.0), noise_variance)
    # Without this cap, the residuals of a wrong prior would increase the weight of that prior.
    prior_weight = min(variance, MAX_PRIOR_GAIN * noise_variance)
    for row in range(PUPIL_PARAMETER_COUNT):
        gradient[row] += prior_weight * (pupil_prior[PRIOR_MEAN, row] - pupil[row]) / pupil_prior[PRIOR_SIGMA, row] ** 2
        hessian[row, row] += prior_weight / pupil_prior[PRIOR_SIGMA, row] ** 2
    invert_in_place(hessian)
    parameter_step = np.zeros(PUPIL_PARAMETER_COUNT)
    accumulate_product(parameter_step, hessian, gradient)
    displacement_px = _apply_step(parameter_step, jacobian, gram_matrices, pupil, iris_intensities)
    return math.sqrt(variance * (hessian[X, X] + hessian[Y, Y]) / 2), math.sqrt(noise_variance), displacement_px


@jit_compile
def _apply_step(
    parameter_step: FloatArray,
    jacobian: FloatArray,
    gram_matrices: FloatArray,
    pupil: FloatArray,
    iris_intensities: FloatArray,
) -> float:
    """Add `parameter_step` to `pupil` and back-substitute the iris intensities.

    Return the largest contour displacement.
    """
    blur_sigma_px = pupil[BLUR_SIGMA]
    parameter_step[BLUR_SIGMA] = min(
        max(parameter_step[BLUR_SIGMA], -0.4 * blur_sigma_px, 0.4 - blur_sigma_px), 0.7 * blur_sigma_px
    )
    for row in range(PUPIL_PARAMETER_COUNT):
        pupil[row] += parameter_step[row]
    max_displacement_px = 0.0
    for sector_index in range(SECTOR_COUNT):
        iris_gradient = gram_matrices[sector_index, RESIDUAL, D_IRIS]
        displacement_px = 0.0
        for row in range(PUPIL_PARAMETER_COUNT):
            iris_gradient -= (
                gram_matrices[sector_index, _get_gram_index(row), D_IRIS]
                * jacobian[sector_index, row]
                * parameter_step[row]
            )
            displacement_px += jacobian[sector_index, row] * parameter_step[row] * (row < ELLIPSE_PARAMETER_COUNT)
        iris_intensities[sector_index] += iris_gradient / gram_matrices[sector_index, D_IRIS, D_IRIS]
        max_displacement_px = max(max_displacement_px, abs(displacement_px))
    return max_displacement_px


@jit_compile
def _get_gram_index(parameter_index: int) -> int:
    """Map a pupil parameter to the sector variable that it affects. All ellipse parameters act through the radius."""
    return D_BLUR if parameter_index == BLUR_SIGMA else D_PUPIL if parameter_index == PUPIL_INTENSITY else D_RADIUS


@jit_compile
def _compute_sector_jacobian(pupil: FloatArray) -> FloatArray:
    """Return the derivative of each sector's radius by each ellipse parameter. The other columns are 1."""
    jacobian = np.ones((SECTOR_COUNT, PUPIL_PARAMETER_COUNT))
    for sector_index in range(SECTOR_COUNT):
        direction = SECTOR_DIRECTIONS[sector_index]
        double_angle = direction * direction
        cos_2t, sin_2t = double_angle.real, double_angle.imag
        radius_squared = 1 / (pupil[CONIC_MEAN] + pupil[CONIC_COS] * cos_2t + pupil[CONIC_SIN] * sin_2t)
        conic_derivative = -radius_squared * math.sqrt(radius_squared) / 2
        normal_tangent = radius_squared * (pupil[CONIC_SIN] * cos_2t - pupil[CONIC_COS] * sin_2t)
        jacobian[sector_index, X] = direction.real - normal_tangent * direction.imag
        jacobian[sector_index, Y] = direction.imag + normal_tangent * direction.real
        jacobian[sector_index, CONIC_MEAN] = conic_derivative
        jacobian[sector_index, CONIC_COS], jacobian[sector_index, CONIC_SIN] = (
            conic_derivative * cos_2t,
            conic_derivative * sin_2t,
        )
    return jacobian


@jit_compile
def _accumulate_sector_grams(
    band_pixels: FloatArray, pixel_count: int, pupil: FloatArray, iris_intensities: FloatArray, glint_noise_ratio: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each sector's Gram matrix, with its iris intensity eliminated by the Schur complement.

    Also return each sector's residual variance with its radius unconstrained, and that variance's degrees of freedom.
    """
    render_pupil_edge(band_pixels, pixel_count, pupil)
    gram_matrices = np.zeros((SECTOR_COUNT, GRAM_SIZE, GRAM_SIZE))
    degrees_of_freedom = np.zeros(SECTOR_COUNT)
    pupil_intensity = pupil[PUPIL_INTENSITY]
    inverse_blur = 1 / pupil[BLUR_SIGMA]
    for index in range(pixel_count):
        pixel_sector = np.uint64(band_pixels[SECTOR_INDEX, index])
        iris_fraction = band_pixels[IRIS_FRACTION, index]
        glint_intensity = band_pixels[ADDED_INTENSITY, index]
        contrast = iris_intensities[pixel_sector] - pupil_intensity
        d_radius = -contrast * band_pixels[EDGE_GRADIENT, index]
        residual = band_pixels[INTENSITY, index] - pupil_intensity - contrast * iris_fraction - glint_intensity
        gram_terms = (
            d_radius,
            d_radius * band_pixels[CONTOUR_DISTANCE, index] * inverse_blur,
            1 - iris_fraction,
            residual,
            iris_fraction,
        )
        weight = 1 / (1 + (glint_noise_ratio * glint_intensity) ** 2)
        degrees_of_freedom[pixel_sector] += weight
        for row in range(GRAM_SIZE):
            for column in range(GRAM_SIZE):
                if column >= row:
                    gram_matrices[pixel_sector, row, column] += weight * gram_terms[row] * gram_terms[column]

    mean_iris = 0.0
    for sector_index in range(SECTOR_COUNT):
        mean_iris += iris_intensities[sector_index] / SECTOR_COUNT
    variances = np.empty(SECTOR_COUNT)
    for sector_index in range(SECTOR_COUNT):
        gram_matrices[sector_index, D_IRIS, D_IRIS] += IRIS_REGULARIZATION
        gram_matrices[sector_index, RESIDUAL, D_IRIS] += IRIS_REGULARIZATION * (
            mean_iris - iris_intensities[sector_index]
        )
        for row in range(D_IRIS):
            for column in range(row, D_IRIS):
                coupling = (
                    gram_matrices[sector_index, row, D_IRIS]
                    * gram_matrices[sector_index, column, D_IRIS]
                    / gram_matrices[sector_index, D_IRIS, D_IRIS]
                )
                gram_matrices[sector_index, row, column] = gram_matrices[sector_index, column, row] = (
                    gram_matrices[sector_index, row, column] - coupling
                )
        gram_matrices[sector_index, D_RADIUS, D_RADIUS] += 1e-6
        radial_cost = (
            gram_matrices[sector_index, D_RADIUS, RESIDUAL] ** 2 / gram_matrices[sector_index, D_RADIUS, D_RADIUS]
        )
        residual_cost = gram_matrices[sector_index, RESIDUAL, RESIDUAL] - radial_cost
        degrees_of_freedom[sector_index] = max(degrees_of_freedom[sector_index] - 2, 1.0)
        variances[sector_index] = (
            residual_cost / degrees_of_freedom[sector_index] if degrees_of_freedom[sector_index] > 1 else np.inf
        )
    return gram_matrices, variances, degrees_of_freedom


@jit_compile
def _compute_robust_quantile(samples: FloatArray) -> float:
    """Return the `ROBUST_QUANTILE` of the finite `samples`."""
    finite_count = 0
    for value in samples:
        finite_count += value < np.inf
    quantile = np.inf
    for value in samples:
        rank = 0
        for other_value in samples:
            rank += other_value <= value
        if rank > int(ROBUST_QUANTILE * finite_count):
            quantile = min(quantile, value)
    return quantile
