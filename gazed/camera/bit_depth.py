"""Conversion of 16-bit samples to 8 bits. Files store 10- and 12-bit sensor data in 16-bit samples without scaling."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gazed.numeric.arrays import GreyImage

MAX_BIT_DEPTH = 16


def detect_bit_depth(images: Iterable[NDArray[np.integer]]) -> int:
    """Return the smallest of 8, 10, 12, 14 and 16 bits that represents every sample in `images`.

    All images are scanned, because a dark first frame alone would give too low a bit depth.
    """
    bit_depth = 8
    for image in images:
        bit_count = int(image.max()).bit_length()
        bit_depth = max(bit_depth, bit_count + bit_count % 2)
        if bit_depth == MAX_BIT_DEPTH:
            break
    return bit_depth


def convert_to_8_bit(image: NDArray[np.integer], bit_depth: int) -> GreyImage:
    """Keep the 8 most significant of `bit_depth` bits. An 8-bit image is returned unchanged."""
    return np.asarray(image if image.dtype == np.uint8 else image >> (bit_depth - 8), np.uint8)
