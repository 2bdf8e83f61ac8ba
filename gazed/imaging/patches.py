"""Extraction of scaled and rotated patches from a frame, reading only the required pixels."""

import cmath
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.numeric.arrays import FloatArray, GreyImage, Pixels

MAX_BINNING = 4  # further downscaling is by subsampling, so the cost does not grow with the frame size
MAX_BINNING_FOR_GLINTS = 8  # higher, since a glint may be two pixels wide at any resolution
SATURATION_LEVEL = 250  # at or above this level, a pixel gives only a lower bound on the intensity
# Intensity that a saturated pixel is assumed to have lost, in full scales. Without it, binning erases a small glint.
SATURATION_COMPENSATION = 4.0


class Patch(NamedTuple):
    """A rotated square of an image, resampled to `size_px` by `size_px` pixels."""

    x: float  # centre, in image coordinates
    y: float
    side_px: float  # side length, in image pixels
    size_px: int
    angle_deg: float = 0.0  # of the patch's x axis, clockwise in the image

    @staticmethod
    def from_whole_image(pixels: Pixels, size_px: int) -> "Patch":
        """Return the smallest axis-aligned patch that covers the image."""
        height, width = pixels.shape
        return Patch((width - 1) / 2, (height - 1) / 2, max(width, height), size_px)

    @staticmethod
    def from_points(points_px: NDArray[np.complexfloating], scale: float, size_px: int, angle_deg: float) -> "Patch":
        """Return the square at `angle_deg` around the points x + 1j * y, enlarged by `scale`."""
        rotation = cmath.rect(1, math.radians(angle_deg))
        upright_points_px = points_px / rotation
        top_left = complex(upright_points_px.real.min(), upright_points_px.imag.min())
        bottom_right = complex(upright_points_px.real.max(), upright_points_px.imag.max())
        centre = rotation * (top_left + bottom_right) / 2
        diagonal = bottom_right - top_left
        return Patch(centre.real, centre.imag, scale * max(diagonal.real, diagonal.imag, 1), size_px, angle_deg)

    @property
    def scale(self) -> float:
        """Image pixels per patch pixel."""
        return self.side_px / self.size_px

    @property
    def _x_axis(self) -> complex:
        """The image displacement for one patch pixel along the patch's x axis."""
        return cmath.rect(self.scale, math.radians(self.angle_deg))

    def compute_affine_matrix(self) -> FloatArray:
        """Return the 2x3 matrix from patch coordinates to image coordinates."""
        x_axis = self._x_axis
        origin_x, origin_y = self.transform_to_image(0.0, 0.0)
        return np.array(((x_axis.real, -x_axis.imag, origin_x), (x_axis.imag, x_axis.real, origin_y)))

    def transform_to_image(self, x: float, y: float) -> tuple[float, float]:
        centre_px = (self.size_px - 1) / 2
        offset_px = self._x_axis * complex(x - centre_px, y - centre_px)
        return self.x + offset_px.real, self.y + offset_px.imag

    def extract_image(self, pixels: Pixels, preserve_glints: bool = False) -> GreyImage:
        """Resample the patch from `pixels`, replicating the image border where the patch extends beyond it."""
        angle_rad = math.radians(self.angle_deg)
        half_side_px = self.side_px / 2 * (abs(math.cos(angle_rad)) + abs(math.sin(angle_rad))) + 2 * self.scale
        stride = math.ceil(self.scale / (MAX_BINNING_FOR_GLINTS if preserve_glints else MAX_BINNING))
        crop, left_px, top_px = crop_window(pixels, self.x, self.y, half_side_px, stride)
        # Interpolation alone would miss a glint between its samples, so bin the pixels first.
        binning_factor = max(1, min(round(self.scale / stride), *crop.shape))
        if binning_factor > 1:
            crop = bin_pixels(crop, binning_factor, compensate_saturation=preserve_glints and binning_factor > 2)
        bin_size_px = stride * binning_factor
        first_bin_centre_px = stride * (binning_factor - 1) / 2
        x, y = (
            (self.x - left_px - first_bin_centre_px) / bin_size_px,
            (self.y - top_px - first_bin_centre_px) / bin_size_px,
        )
        to_crop = Patch(x, y, self.side_px / bin_size_px, self.size_px, self.angle_deg).compute_affine_matrix()
        output_size_px = self.size_px, self.size_px
        warp_flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(crop, to_crop, output_size_px, flags=warp_flags, borderMode=cv2.BORDER_REPLICATE)
        )


def bin_pixels(image: GreyImage, binning_factor: int, compensate_saturation: bool = False) -> GreyImage:
    """Average blocks of `binning_factor` by `binning_factor` pixels, discarding incomplete blocks at the right and
    bottom.
    """
    height, width = image.shape[0] // binning_factor, image.shape[1] // binning_factor
    complete_blocks = image[: height * binning_factor, : width * binning_factor]
    binned_image = cv2.resize(complete_blocks, (width, height), interpolation=cv2.INTER_AREA)
    if compensate_saturation:
        _, saturation_mask = cv2.threshold(complete_blocks, SATURATION_LEVEL - 1, 255, cv2.THRESH_BINARY)
        binned_mask = cv2.resize(saturation_mask, (width, height), interpolation=cv2.INTER_AREA)
        binned_image = cv2.addWeighted(binned_image, 1, binned_mask, SATURATION_COMPENSATION, 0)
    return np.asarray(binned_image)


def crop_window(pixels: Pixels, x: float, y: float, half_side_px: float, stride: int = 1) -> tuple[GreyImage, int, int]:
    """Return the unscaled square around (`x`, `y`), and its left and top coordinates.

    It is clipped to the image but never empty.
    """
    height, width = pixels.shape
    left_px, top_px = min(max(int(x - half_side_px), 0), width - 1), min(max(int(y - half_side_px), 0), height - 1)
    right_px, bottom_px = max(int(x + half_side_px) + 2, left_px + 1), max(int(y + half_side_px) + 2, top_px + 1)
    return pixels[top_px:bottom_px:stride, left_px:right_px:stride], left_px, top_px
