"""The generative model of the fit: a pupil with a blurred contour, a piecewise constant iris, and Gaussian glints."""

import math

import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

# Indices into a pupil parameter vector. The radius at angle t is (CONIC_MEAN + CONIC_COS cos 2t + CONIC_SIN sin 2t)
# to the power -0.5, which is exactly an ellipse.
X, Y, CONIC_MEAN, CONIC_COS, CONIC_SIN, BLUR_SIGMA, PUPIL_INTENSITY = range(7)
PUPIL_PARAMETER_COUNT = 7
# Indices into a glint row, which starts with X and Y. BACKGROUND_OFFSET is the pupil model's error under the glint.
# POSITION_SIGMA is an output of the fit, not a parameter.
AMPLITUDE, PROFILE_SIGMA, BACKGROUND_OFFSET, POSITION_SIGMA = range(2, 6)
GLINT_PARAMETER_COUNT = 5
# Rows of a pixel buffer, which starts with X and Y. It has one column per pixel, so that loops can be vectorized.
INTENSITY, SECTOR_INDEX, CONTOUR_DISTANCE, IRIS_FRACTION, EDGE_GRADIENT, ADDED_INTENSITY = range(2, 8)

SECTOR_COUNT = 12  # each has its own iris intensity, so an eyelid affects only the sectors that it covers
EDGE_WIDTH_IN_SIGMAS = math.sqrt(28)  # of the quintic smoothstep that approximates the Gaussian CDF
TAN_15_DEG, TAN_75_DEG = math.tan(math.radians(15)), math.tan(math.radians(75))
NO_GLINT = -1


@jit_compile
def allocate_pixel_buffer(capacity: int) -> FloatArray:
    return np.empty((ADDED_INTENSITY + 1, capacity))


@jit_compile
def compute_index_range(centre: float, radius: float, axis_length: int) -> tuple[int, int]:
    """Return the half-open range of the indices within `radius` of `centre`, clipped to `axis_length`."""
    return max(math.ceil(centre - radius), 0), min(math.floor(centre + radius) + 1, axis_length)


@jit_compile
def compute_sector_index(dx: float, dy: float) -> int:
    """Return the sector that contains the offset (dx, dy). Sector 0 is centred on the positive x axis."""
    index = int(abs(dy) > TAN_15_DEG * abs(dx)) + (abs(dy) > abs(dx)) + (abs(dy) > TAN_75_DEG * abs(dx))
    index = index if dx >= 0 else SECTOR_COUNT // 2 - index
    return index if dy >= 0 or index == 0 else SECTOR_COUNT - index


@jit_compile
def evaluate_conic(conic_mean: float, conic_cos: float, conic_sin: float, dx: float, dy: float) -> float:
    """Return the squared normalized radius of the offset (dx, dy): 1 on the contour, 4 at twice its distance."""
    return (conic_mean + conic_cos) * dx * dx + (conic_mean - conic_cos) * dy * dy + 2 * conic_sin * dx * dy


@jit_compile
def render_pupil_edge(pixels: FloatArray, pixel_count: int, pupil: FloatArray) -> None:
    """Write each pixel's signed CONTOUR_DISTANCE, its IRIS_FRACTION, and that fraction's radial EDGE_GRADIENT."""
    centre_x, centre_y = pupil[X], pupil[Y]
    conic_mean, conic_cos, conic_sin = pupil[CONIC_MEAN], pupil[CONIC_COS], pupil[CONIC_SIN]
    inverse_width = 1 / (EDGE_WIDTH_IN_SIGMAS * pupil[BLUR_SIGMA])
    columns, rows = pixels[X], pixels[Y]
    contour_distances, iris_fractions, edge_gradients = (
        pixels[CONTOUR_DISTANCE],
        pixels[IRIS_FRACTION],
        pixels[EDGE_GRADIENT],
    )
    for index in range(pixel_count):
        dx, dy = columns[index] - centre_x + 1e-9, rows[index] - centre_y
        normalized_radius = math.sqrt(evaluate_conic(conic_mean, conic_cos, conic_sin, dx, dy))
        contour_distances[index] = math.sqrt(dx * dx + dy * dy) * (1 - 1 / normalized_radius)
    for index in range(pixel_count):
        t = contour_distances[index] * inverse_width + 0.5
        t = t if t > 0.0 else 0.0
        t = t if t < 1.0 else 1.0
        iris_fractions[index] = t * t * t * (10 + t * (6 * t - 15))
        edge_gradients[index] = 30 * (t * (1 - t)) ** 2 * inverse_width


@jit_compile
def render_glints(pixels: FloatArray, pixel_count: int, glints: FloatArray, excluded_index: int) -> None:
    """Write the ADDED_INTENSITY of all glints except `excluded_index`, which may be `NO_GLINT`."""
    columns, rows, intensities = pixels[X], pixels[Y], pixels[ADDED_INTENSITY]
    for index in range(pixel_count):
        intensities[index] = 0.0
    for glint_index in range(len(glints)):
        x, y = glints[glint_index, X], glints[glint_index, Y]
        amplitude = glints[glint_index, AMPLITUDE]
        falloff = 0.5 / glints[glint_index, PROFILE_SIGMA] ** 2
        for index in range(pixel_count if glint_index != excluded_index else 0):
            dx, dy = columns[index] - x, rows[index] - y
            intensities[index] += amplitude * approximate_negative_exp((dx * dx + dy * dy) * falloff)


@jit_compile
def approximate_negative_exp(value: float) -> float:
    """Return exp(-value) to within 0.00003, in a form that can be vectorized."""
    t = value / 8
    eighth_root = 1 / (1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t / 24))))
    eighth_root *= eighth_root
    eighth_root *= eighth_root
    return eighth_root * eighth_root
