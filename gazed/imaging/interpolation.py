"""Subpixel image sampling for compiled code."""

import numpy as np

from gazed.numeric.arrays import GreyImage
from gazed.numeric.jit import jit_compile


@jit_compile
def sample_bilinear(image: GreyImage, x: float, y: float) -> float:
    """Interpolate `image` at (x, y). Coordinates outside the image are clamped to its border."""
    height, width = image.shape
    x = min(x, width - 1.0) if x > 0 else 0.0  # this form also maps NaN to 0
    y = min(y, height - 1.0) if y > 0 else 0.0
    left_column, top_row = np.uint64(x), np.uint64(y)  # unsigned indices avoid Numba's negative-index check
    right_column, bottom_row = np.uint64(min(x + 1, width - 1.0)), np.uint64(min(y + 1, height - 1.0))
    fraction_x, fraction_y = x - left_column, y - top_row
    top_value = image[top_row, left_column] * (1 - fraction_x) + image[top_row, right_column] * fraction_x
    bottom_value = image[bottom_row, left_column] * (1 - fraction_x) + image[bottom_row, right_column] * fraction_x
    return float(top_value + fraction_y * (bottom_value - top_value))
