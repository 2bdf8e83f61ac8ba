"""Brousseau's preprocessing of an eye image (5.2.1), whose result is the input of every classic detector."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from gazed.eyes.features import EyeRegion, Glint, Pupil
from gazed.imaging.patches import bin_pixels, crop_window
from gazed.numeric.arrays import GreyImage, Pixels

CROP_HALF_SIDE_MM = 18.0  # includes both eye corners
PUPIL_SEARCH_AXES_MM = (23.0, 18.0)  # the ellipse that contains the pupil, allowing for the head tracker's error
STILL_WIDTH_MM = 38.0  # a still image has no scale, so it is assumed to span one eye and a margin of skin
MAX_PX_PER_MM = 10.0  # the highest resolution in the thesis; finer images are binned, which bounds the cost
MAX_GLINT_DIAMETER_MM = 1.4
MIN_CROP_SIDE_PX = 12
MIN_PUPIL_RADIUS_MM, MAX_PUPIL_RADIUS_MM = 0.6, 4.6  # including corneal magnification
MAX_IRIS_RADIUS_MM = 7.5  # if the pupil has no visible edge, the iris is reported instead
QUANTIZATION_NOISE_SIGMA = 0.3  # of an 8-bit image
SIGMA_PER_MEAN_DEVIATION = 1.25  # for Gaussian noise

_SHARPENING_KERNEL = np.array([[0, -1, 0], [-1, 6, -1], [0, -1, 0]], np.float32) / 2  # identity minus half a Laplacian
_NOISE_KERNEL = (
    np.array([[1, -2, 1], [-2, 4, -2], [1, -2, 1]], np.float32) / 6
)  # no response to ramps or straight edges

Feature = TypeVar("Feature", Pupil, Glint)


@dataclass(frozen=True, slots=True)
class PreprocessedEye:
    """A binned crop of one eye and its filtered versions. Positions and sizes are in the crop's pixels."""

    raw: GreyImage
    sharpened: GreyImage  # smoothed, then sharpened
    opened: GreyImage  # `sharpened` after a morphological opening, which removes the glints
    noise_sigma: float  # of a pixel of `raw`
    region: EyeRegion
    search_mask: GreyImage  # 255 where the pupil may be
    left: int  # of the crop in the source image
    top: int
    binning: int

    @property
    def pupil_radius_range_px(self) -> tuple[float, float]:
        px_per_mm = self.region.px_per_mm
        return max(1.5, MIN_PUPIL_RADIUS_MM * px_per_mm), max(4.0, MAX_PUPIL_RADIUS_MM * px_per_mm)

    def transform_to_image(self, feature: Feature) -> Feature:
        scale = self.binning
        first_bin_centre_px = (self.binning - 1) / 2
        x, y = self.left + first_bin_centre_px + scale * feature.x, self.top + first_bin_centre_px + scale * feature.y
        if isinstance(feature, Pupil):
            feature = replace(feature, major_px=scale * feature.major_px, minor_px=scale * feature.minor_px)
        return replace(feature, x=x, y=y, sigma_px=scale * feature.sigma_px)


def preprocess_region(pixels: Pixels, region: EyeRegion) -> PreprocessedEye | None:
    """Preprocess `region` of `pixels`. Return None if a side of the binned crop is below `MIN_CROP_SIDE_PX`."""
    crop, left_px, top_px = crop_window(pixels, region.x, region.y, CROP_HALF_SIDE_MM * region.px_per_mm)
    return _preprocess_crop(crop, left_px, top_px, region, PUPIL_SEARCH_AXES_MM)


def preprocess_still(image: GreyImage) -> PreprocessedEye | None:
    """Preprocess `image` of one eye. Return None if a side is below `MIN_CROP_SIDE_PX` after binning."""
    height, width = image.shape
    region = EyeRegion((width - 1) / 2, (height - 1) / 2, width / STILL_WIDTH_MM)
    return _preprocess_crop(image, 0, 0, region, None)


def _preprocess_crop(
    crop: GreyImage, left_px: int, top_px: int, region: EyeRegion, search_axes_mm: tuple[float, float] | None
) -> PreprocessedEye | None:
    binning_factor = math.ceil(region.px_per_mm / MAX_PX_PER_MM)
    if min(crop.shape) // binning_factor < MIN_CROP_SIDE_PX:
        return None
    raw_image = bin_pixels(crop, binning_factor)
    x, y = (region.x - left_px + 0.5) / binning_factor - 0.5, (region.y - top_px + 0.5) / binning_factor - 0.5
    region = EyeRegion(x, y, region.px_per_mm / binning_factor, region.angle_deg)
    sharpened_image = np.asarray(cv2.filter2D(cv2.GaussianBlur(raw_image, (3, 3), 0), -1, _SHARPENING_KERNEL), np.uint8)
    kernel_side_px = max(5, round(MAX_GLINT_DIAMETER_MM * region.px_per_mm) | 1)
    kernel = np.ones((kernel_side_px, kernel_side_px), np.uint8)
    opened_image = np.asarray(cv2.morphologyEx(sharpened_image, cv2.MORPH_OPEN, kernel), np.uint8)
    noise_sum = cv2.norm(cv2.filter2D(raw_image, cv2.CV_32F, _NOISE_KERNEL), cv2.NORM_L1)
    noise_sigma = max(SIGMA_PER_MEAN_DEVIATION * noise_sum / raw_image.size, QUANTIZATION_NOISE_SIGMA)
    search_mask = (
        make_ellipse_mask(raw_image.shape, region, search_axes_mm) if search_axes_mm else np.full_like(raw_image, 255)
    )
    return PreprocessedEye(
        raw_image, sharpened_image, opened_image, noise_sigma, region, search_mask, left_px, top_px, binning_factor
    )


def make_ellipse_mask(shape: tuple[int, ...], region: EyeRegion, axes_mm: tuple[float, float]) -> GreyImage:
    """Return a mask that is 255 inside the ellipse with full axes `axes_mm`, centred on and aligned with `region`."""
    mask = np.zeros(shape, np.uint8)
    axes_px = [axis_mm * region.px_per_mm for axis_mm in axes_mm]
    cv2.ellipse(mask, ((region.x, region.y), axes_px, region.angle_deg), 255, cv2.FILLED)
    return mask
