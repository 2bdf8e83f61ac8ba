"""Procedural noise, texture sampling and the smooth interpolation functions of the shaders."""

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile


def generate_noise_field(
    rng: np.random.Generator, cell_counts: tuple[int, int], output_size: tuple[int, int]
) -> FloatArray:
    """Return standard normal noise on a grid of `cell_counts`, upsampled bicubically to `output_size`.

    Both arguments are (x, y) pairs.
    """
    noise_grid = rng.standard_normal(cell_counts[::-1], dtype=np.float32)
    return np.asarray(cv2.resize(noise_grid, output_size, interpolation=cv2.INTER_CUBIC), np.float32)


def compute_sigmoid(values: FloatArray) -> FloatArray:
    """Map `values` to the range 0 to 1 with a hyperbolic tangent."""
    return 0.5 + 0.5 * np.tanh(values)


@jit_compile
def compute_smoothstep(distance: float, half_width: float) -> float:
    """Return 0 below `-half_width`, 1 above `half_width`, and a cubic in between. This antialiases an edge."""
    fraction = min(max(distance / (2 * half_width) + 0.5, 0.0), 1.0)
    return fraction * fraction * (3 - 2 * fraction)


@jit_compile
def compute_bump(distance: float, width: float) -> float:
    """Evaluate a triweight kernel that is 1 at a `distance` of 0, and 0 beyond `2 * width`."""
    parabola = max(1 - (distance / (2 * width)) ** 2, 0.0)
    return parabola * parabola * parabola


@jit_compile
def interpolate_linear(start_value: float, end_value: float, fraction: float) -> float:
    return start_value + fraction * (end_value - start_value)


@jit_compile
def sample_texture(texture: FloatArray, channel_index: int, x: float, y: float) -> float:
    """Sample `texture[channel_index]` bilinearly at (`x`, `y`), clamped to the border."""
    # These comparisons also map NaN, which results from a ray with no intersection, to 0.
    x = min(x, texture.shape[2] - 1.001) if x > 0 else 0.0
    y = min(y, texture.shape[1] - 1.001) if y > 0 else 0.0
    left_column, top_row = int(x), int(y)
    top_value = interpolate_linear(
        texture[channel_index, top_row, left_column], texture[channel_index, top_row, left_column + 1], x - left_column
    )
    bottom_value = interpolate_linear(
        texture[channel_index, top_row + 1, left_column],
        texture[channel_index, top_row + 1, left_column + 1],
        x - left_column,
    )
    return interpolate_linear(top_value, bottom_value, y - top_row)
