"""Feature maps, the quadtree that selects the tiles with features, and the geometric moments of those tiles."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from gazed.head.template_tracker import ComplexPoints
from gazed.numeric.arrays import FloatArray, GreyImage

QUADTREE_TILE_SIDES_PX = (8, 4, 2)
FOREGROUND_THRESHOLD = 0.3  # binarization threshold of a contrast-normalized response
MIN_LOCAL_CONTRAST = 0.02  # prevents normalization from amplifying the noise of a uniform background
PIXEL_VARIANCE = 1 / 12  # of a uniform distribution over one pixel

_LOG_LOOKUP_TABLE = np.log(np.arange(256, dtype=np.float32) + 20)  # the offset attenuates noise in dark regions


class WindowMoments(NamedTuple):
    """Image moments, with one element per window. A point is x + iy, with y downwards."""

    mass: FloatArray
    centroid: ComplexPoints
    variance: FloatArray  # the squared radius of gyration
    elongation: ComplexPoints  # modulus from 0 (disc) to 1 (line); argument twice the angle of the major axis
    skew_offset_px: FloatArray  # vertical distance of the centroid below the mode, estimated from the third moment

    def compute_directional_variance(self, direction: ComplexPoints) -> FloatArray:
        return self.variance * (1 + (self.elongation * direction.conj() ** 2).real) / 2


def compute_log_image(image: GreyImage) -> FloatArray:
    """Return log intensities, whose differences are invariant to exposure."""
    return np.asarray(cv2.LUT(image, _LOG_LOOKUP_TABLE))


def compute_darkness(log_image: FloatArray, sigma_px: float, surround_size_px: int) -> FloatArray:
    """Return the contrast-normalized centre-surround response, which is positive at dark blobs."""
    surround_mean = cv2.blur(
        cv2.blur(log_image, (surround_size_px, surround_size_px)), (surround_size_px, surround_size_px)
    )
    return normalize_local_contrast(surround_mean - cv2.GaussianBlur(log_image, (0, 0), sigma_px), 3 * surround_size_px)


def compute_valley_response(log_image: FloatArray, height_px: int) -> FloatArray:
    """Return the contrast-normalized vertical black-hat, which responds to dark lines but not to a dark background."""
    smoothed_image = cv2.GaussianBlur(log_image, (5, 5), 0)
    black_hat = cv2.morphologyEx(smoothed_image, cv2.MORPH_BLACKHAT, np.ones((height_px, 1), np.uint8))
    return normalize_local_contrast(np.asarray(black_hat), 3 * height_px) - FOREGROUND_THRESHOLD


def compute_gradients(log_image: FloatArray) -> tuple[FloatArray, FloatArray]:
    gradient_x = np.asarray(cv2.Sobel(log_image, -1, 1, 0, scale=0.25), np.float32)
    gradient_y = np.asarray(cv2.Sobel(log_image, -1, 0, 1, scale=0.25), np.float32)
    return gradient_x, gradient_y


def compute_magnitude(gradient_x: FloatArray, gradient_y: FloatArray) -> FloatArray:
    """Return the gradient magnitude.

    `cv2.magnitude` is not used, because its rounding varies with the buffer alignment.
    """
    return np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y)


def compute_edge_response(log_image: FloatArray, surround_size_px: int) -> FloatArray:
    """Return the contrast-normalized gradient magnitude of `log_image`.

    It is offset so that a typical gradient is near `FOREGROUND_THRESHOLD`.
    """
    gradient_magnitude = compute_magnitude(*compute_gradients(log_image))
    return normalize_local_contrast(gradient_magnitude, 3 * surround_size_px) - 2 * FOREGROUND_THRESHOLD


def normalize_local_contrast(response: FloatArray, window_size_px: int) -> FloatArray:
    """Divide `response` by its mean absolute value in a square window of side `window_size_px`."""
    return np.asarray(response / (cv2.blur(np.abs(response), (window_size_px, window_size_px)) + MIN_LOCAL_CONTRAST))


def select_dense_tiles(response: FloatArray) -> FloatArray:
    """Return the response above the threshold in the quadtree's leaves, and 0 elsewhere.

    A tile is subdivided if it has more foreground pixels than half its side length, and is discarded otherwise.
    """
    foreground_mask = (response > FOREGROUND_THRESHOLD).view(np.uint8)
    integral_image = cv2.integral(foreground_mask)
    tile_mask = np.ones((1, 1), np.uint8)
    for side_px in QUADTREE_TILE_SIDES_PX:
        corner_sums = integral_image[::side_px, ::side_px]
        foreground_counts = corner_sums[1:, 1:] - corner_sums[1:, :-1] - corner_sums[:-1, 1:] + corner_sums[:-1, :-1]
        tile_mask = _upsample_mask(tile_mask, foreground_counts.shape) & (foreground_counts > side_px // 2)
    return (response - FOREGROUND_THRESHOLD) * (foreground_mask & _upsample_mask(tile_mask, foreground_mask.shape))


def _upsample_mask(mask: GreyImage, shape: tuple[int, ...]) -> GreyImage:
    return np.asarray(cv2.resize(mask, shape[::-1], interpolation=cv2.INTER_NEAREST))


def compute_moments(
    mass_map: FloatArray, centres: ComplexPoints, half_width_px: int, half_height_px: int
) -> WindowMoments:
    """Return the moments up to third order in a parabolically tapered window around each of `centres`."""
    offsets, basis = _build_window_basis(half_width_px, half_height_px)
    m00, *raw_moments = (sample_points(mass_map, centres[:, None] + offsets) @ basis).T
    x, y, xx, xy, yy, yyy = np.array(raw_moments) / (m00 + 1e-6)
    mu20 = xx - x * x + PIXEL_VARIANCE
    mu11 = xy - x * y
    mu02 = yy - y * y + PIXEL_VARIANCE
    mu03 = yyy - 3 * y * yy + 2 * y**3
    elongation = (mu20 - mu02 + 2j * mu11) / (mu20 + mu02)
    return WindowMoments(m00, centres + x + 1j * y, mu20 + mu02, elongation, mu03 / mu02 / 2)


@functools.cache
def _build_window_basis(half_width_px: int, half_height_px: int) -> tuple[ComplexPoints, FloatArray]:
    """Return the window's pixel offsets and their weighted monomials 1, x, y, x^2, xy, y^2 and y^3."""
    y, x = np.mgrid[-half_height_px : half_height_px + 1, -half_width_px : half_width_px + 1].reshape(2, -1)
    weights = (1 - (x / (half_width_px + 1)) ** 2) * (1 - (y / (half_height_px + 1)) ** 2)
    return x + 1j * y, (weights * np.array([x**0, x, y, x * x, x * y, y * y, y**3])).T


def sample_points(image: FloatArray, points: ComplexPoints) -> FloatArray:
    """Interpolate `image` at a 2D array of points. Values outside the image are 0."""
    coordinates = np.ascontiguousarray(points, np.complex64).view(np.float32).reshape(*points.shape, 2)
    return np.asarray(cv2.remap(image, coordinates, None, cv2.INTER_LINEAR))
