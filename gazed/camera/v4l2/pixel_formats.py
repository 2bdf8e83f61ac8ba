"""Read a capture buffer as 8-bit greyscale, converting only the requested pixels."""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from gazed.camera.frame import compute_thumbnail_slices
from gazed.numeric.arrays import GreyImage


@dataclass(frozen=True, slots=True)
class PixelLayout:
    """The position of each pixel's eight most significant bits within a row."""

    bytes_per_pixel: int = 1
    luma_offset_bytes: int = 0
    pixels_per_group: int = 0  # in packed formats, each group is followed by one byte of its low-order bits
    bit_depth: int = 8  # above 8, a pixel is a little-endian 16-bit word
    is_bayer: bool = False

    def compute_row_bytes(self, width_px: int) -> int:
        group_size = self.pixels_per_group
        return math.ceil(width_px / group_size) * (group_size + 1) if group_size else width_px * self.bytes_per_pixel


# By FourCC, in order of preference: monochrome before colour, then by increasing size.
PIXEL_LAYOUTS = {
    "GREY": PixelLayout(),
    "Y10P": PixelLayout(pixels_per_group=4),
    "Y12P": PixelLayout(pixels_per_group=2),
    "Y10": PixelLayout(2, bit_depth=10),
    "Y12": PixelLayout(2, bit_depth=12),
    "Y16": PixelLayout(2, bit_depth=16),
    **dict.fromkeys(("YUYV", "YVYU"), PixelLayout(2)),
    **dict.fromkeys(("UYVY", "VYUY"), PixelLayout(2, luma_offset_bytes=1)),
    **dict.fromkeys(("pBAA", "pGAA", "pgAA", "pRAA"), PixelLayout(pixels_per_group=4, is_bayer=True)),
    **dict.fromkeys(("BA81", "GBRG", "GRBG", "RGGB"), PixelLayout(is_bayer=True)),
    **dict.fromkeys(("pBCC", "pGCC", "pgCC", "pRCC"), PixelLayout(pixels_per_group=2, is_bayer=True)),
    **dict.fromkeys(("BG10", "GB10", "BA10", "RG10"), PixelLayout(2, bit_depth=10, is_bayer=True)),
    **dict.fromkeys(("BG12", "GB12", "BA12", "RG12"), PixelLayout(2, bit_depth=12, is_bayer=True)),
    **dict.fromkeys(("BYR2", "GB16", "GR16", "RG16"), PixelLayout(2, bit_depth=16, is_bayer=True)),
}
SUPPORTED_FOURCCS = (*PIXEL_LAYOUTS, "MJPG", "JPEG")


class RawPixels:
    """Implements `Pixels` on a capture buffer without copying all of it. Each slice is a converted copy.

    A Raspberry Pi's buffers are uncached, so every load is a bus transaction. The buffer is therefore read only in
    contiguous spans of rows, with wide loads, and the pixels are selected from the copy.
    """

    def __init__(self, buffer: GreyImage, layout: PixelLayout, size_px: tuple[int, int], stride_bytes: int) -> None:
        width, height = size_px
        self.shape: tuple[int, ...] = (height, width)
        self.word_bits = layout.bit_depth
        self.is_bayer = layout.is_bayer
        self._layout = layout
        self._rows = buffer[: height * stride_bytes].reshape(height, stride_bytes)

    def __getitem__(self, rows_and_columns: tuple[slice, slice], /) -> GreyImage:
        return self._demosaic_region(*rows_and_columns) if self.is_bayer else self._read_region(*rows_and_columns)

    def detach_buffer(self) -> None:
        """Copy the data out of the mapped buffer, so that the device can close while this frame is referenced."""
        self._rows = self._rows.copy()

    def is_msb_aligned(self) -> bool:
        """Return whether a sampled word reaches `2**bit_depth`, which shows that the data is MSB-aligned."""
        bit_depth = self._layout.bit_depth
        if not 8 < bit_depth < 16:
            return False
        rows, _ = compute_thumbnail_slices(self.shape)
        return bool(self._copy_words(rows, 0, self.shape[1]).max() >= 2**bit_depth)

    def _read_region(self, rows: slice, columns: slice) -> GreyImage:
        left_px, right_px, column_step = columns.indices(self.shape[1])
        return self._convert_to_8_bit(self._copy_words(rows, left_px, max(right_px, left_px))[:, ::column_step])

    def _copy_words(self, rows: slice | np.ndarray, left: int, right: int) -> np.ndarray:
        """Return one word for each pixel of `rows` from column `left` to `right`. Packed pixels lose their low bits."""
        layout = self._layout
        group_size = layout.pixels_per_group
        offset_px = left % group_size if group_size else 0
        spans = self._rows[rows, layout.compute_row_bytes(left - offset_px) : layout.compute_row_bytes(right)]
        if isinstance(rows, slice):  # an index array has already made a copy
            spans = spans.copy()
        if not spans.size:
            return np.empty((len(spans), right - left), np.uint8)
        if not group_size:
            return spans.view(f"<u{layout.bytes_per_pixel}")
        # View the high-order bytes of each group as one word, which copies much faster than separate bytes.
        words = spans.reshape(len(spans), -1, group_size + 1)[:, :, :group_size].view(f"<u{group_size}")[:, :, 0]
        return words.copy().view(np.uint8)[:, offset_px : offset_px + right - left]

    def _demosaic_region(self, rows: slice, columns: slice) -> GreyImage:
        """Average the four Bayer channels, which under infrared light record the same image with different gains."""
        height, width = self.shape
        top_px, bottom_px, row_step = rows.indices(height)
        left_px, right_px, column_step = columns.indices(width)
        if top_px >= bottom_px or left_px >= right_px:
            return self._read_region(rows, columns)
        if min(row_step, column_step) > 2:
            row_indices = _compute_index_pairs(top_px, bottom_px, row_step, height)
            column_indices = _compute_index_pairs(left_px, right_px, column_step, width)
            words = self._copy_words(row_indices, column_indices[0], column_indices[-1] + 1)
            blocks = self._convert_to_8_bit(words.take(column_indices - column_indices[0], axis=1))
            output_size = (len(column_indices) // 2, len(row_indices) // 2)
            return np.asarray(cv2.resize(blocks, output_size, interpolation=cv2.INTER_AREA))
        top_margin = min(top_px, 1)
        left_margin = min(left_px, 1)
        region = self._read_region(
            slice(top_px - top_margin, bottom_px + 1), slice(left_px - left_margin, right_px + 1)
        )
        # The 1-2-1 kernel weights the channels equally, with no shift.
        blurred_region = cv2.GaussianBlur(region, (3, 3), 0)
        output_rows = slice(top_margin, top_margin + bottom_px - top_px, row_step)
        output_columns = slice(left_margin, left_margin + right_px - left_px, column_step)
        return np.ascontiguousarray(blurred_region[output_rows, output_columns])

    def _convert_to_8_bit(self, words: np.ndarray) -> GreyImage:
        if self._layout.bit_depth > 8 and words.size:
            scale = 2.0 ** (8 - self.word_bits)
            return np.asarray(cv2.convertScaleAbs(words, alpha=scale, beta=scale / 2 - 0.5))  # beta rounds it down
        return (words >> 8 if self._layout.luma_offset_bytes else words).astype(np.uint8, order="C", copy=False)


@functools.lru_cache(maxsize=256)
def _compute_index_pairs(start: int, stop: int, step: int, axis_length: int) -> np.ndarray:
    """Return each index i in `range(start, stop, step)` followed by i + 1, with i clamped so that both are below
    `axis_length`.
    """
    return (np.minimum(np.arange(start, stop, step), axis_length - 2)[:, None] + (0, 1)).ravel()


def decode_jpeg(jpeg_buffer: GreyImage, size_px: tuple[int, int]) -> GreyImage | None:
    """Decode the luma of a whole MJPEG frame. Return None if `jpeg_buffer` is corrupt or its size is not `size_px`."""
    image = cv2.imdecode(jpeg_buffer, cv2.IMREAD_GRAYSCALE) if jpeg_buffer.size else None
    return np.asarray(image) if image is not None and image.shape == size_px[::-1] else None
