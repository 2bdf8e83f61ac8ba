"""A small monochrome image sensor, with shot noise, read noise and 8-bit quantization."""

import math

import numpy as np
from numpy.typing import NDArray

from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

FULL_WELL_ELECTRONS = 12_000
READ_NOISE_ELECTRONS = 12
# Generating noise would take longer than a frame period, so each row reads a precomputed table at a random offset.
NOISE_TABLE_SIZE = 1 << 16


class SimulatedImageSensor:
    """The noise of a frame depends only on `seed` and the frame's time."""

    def __init__(self, size_px: tuple[int, int], seed: int) -> None:
        self._width, self._height = size_px
        self._seed = seed
        self._noise_table = np.random.default_rng(seed).standard_normal(NOISE_TABLE_SIZE + self._width, np.float32)

    def capture_image(self, brightness: FloatArray, gain: float, time_s: float) -> GreyImage:
        """Digitize `brightness`, in which 1 is the full-well capacity.

        Rows and columns beyond the sensor's size are ignored.
        """
        rng = np.random.default_rng([self._seed, round(time_s * 1e6) % 2**63])
        row_offsets = rng.integers(NOISE_TABLE_SIZE, size=self._height)
        image = np.empty((self._height, self._width), np.uint8)
        _digitize_image(image, brightness, np.float32(255 * gain), self._noise_table, row_offsets)
        return image


@jit_compile
def _digitize_image(
    image: GreyImage,
    brightness_map: FloatArray,
    full_well_level: np.float32,
    noise_table: FloatArray,
    row_offsets: NDArray[np.int64],
) -> None:
    # All arithmetic is in single precision, so that the compiler vectorizes the inner loop.
    shot_variance = np.float32(1 / FULL_WELL_ELECTRONS)  # at a brightness of 1
    read_variance = np.float32((READ_NOISE_ELECTRONS / FULL_WELL_ELECTRONS) ** 2)
    for y in range(image.shape[0]):
        output_row = image[y]
        signal_row = brightness_map[y]
        noise_row = noise_table[row_offsets[y] :]
        for x in range(len(output_row)):
            sigma = math.sqrt(abs(signal_row[x]) * shot_variance + read_variance)
            grey_level = full_well_level * (signal_row[x] + noise_row[x] * sigma) + np.float32(0.5)
            grey_level = grey_level if grey_level > np.float32(0) else np.float32(0)
            output_row[x] = np.int32(grey_level if grey_level < np.float32(255) else np.float32(255))
