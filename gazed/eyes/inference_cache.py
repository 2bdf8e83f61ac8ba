"""Skips network inference for a stationary eye: the cached detection is the prior of each frame's subpixel fit."""

import math
from dataclasses import dataclass

import numpy as np

from gazed.camera.frame import Frame
from gazed.eyes.detection import EyeDetection
from gazed.eyes.eye_state import HIGH_CONFIDENCE_THRESHOLD, MIN_CORNEAL_GLINT_COUNT
from gazed.eyes.features import EyeFeatures, EyeRegion, Pupil
from gazed.eyes.subpixel.joint_fit import create_fit_state
from gazed.eyes.subpixel.refine import refine_features
from gazed.imaging.interpolation import sample_bilinear
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import FloatArray, GreyImage, Pixels
from gazed.numeric.jit import jit_compile

CACHE_LIFETIME_S = 0.1  # bounds the delay in detecting a faint new glint or a slowly closing eyelid
# Change detection compares the intensities of a grid of blocks around the pupil.
GRID_SIDE_MM = 16.0
BLOCKS_PER_SIDE = 5
SAMPLES_PER_BLOCK_SIDE = 4
MAX_RELATIVE_CHANGE = 0.06  # of a block's intensity, relative to the mean; an eyelid movement of 0.3 mm exceeds it
MAX_PUPIL_SHIFT_MM = 0.1
MAX_SIGMA_RATIO = 0.3  # of the fit's sigma to the network's; the stale prior then has a weight below 0.1


def is_cacheable(detection: EyeDetection, features: EyeFeatures) -> bool:
    """Return whether `detection` can be cached.

    Its `pupil_visible_probability` must exceed `HIGH_CONFIDENCE_THRESHOLD`, and `features` must have at least
    `MIN_CORNEAL_GLINT_COUNT` glints and a pupil that satisfies `_is_fit_dominant`.
    """
    return (
        detection.output.pupil_visible_probability > HIGH_CONFIDENCE_THRESHOLD
        and len(features.glints) >= MIN_CORNEAL_GLINT_COUNT
        and features.pupil is not None
        and _is_fit_dominant(detection.pupil, features.pupil)
    )


@dataclass(slots=True)
class InferenceCache:
    """One eye's last detection and fit, with the block intensities for change detection. It holds no image."""

    time_s: float
    region: EyeRegion
    detection: EyeDetection
    prior_pupil: Pupil
    prior_glints_px: FloatArray
    fitted_pupil: Pupil
    opening_mm: float | None
    block_intensities: FloatArray
    fit_state: FloatArray  # updated by each fit, as the warm start of the next

    @classmethod
    def from_detection(
        cls, frame: Frame, region: EyeRegion, detection: EyeDetection, features: EyeFeatures
    ) -> "InferenceCache":
        pupil = features.pupil
        assert pupil
        return cls(
            time_s=frame.time_s,
            region=region,
            detection=detection,
            prior_pupil=detection.pupil,
            prior_glints_px=np.array([(glint.x, glint.y, detection.glint_sigma_px, 0.0) for glint in features.glints]),
            fitted_pupil=pupil,
            opening_mm=features.opening_mm,
            block_intensities=_sample_blocks(*_crop_grid(frame.pixels, pupil.x, pupil.y, region.px_per_mm)),
            fit_state=create_fit_state(),
        )

    def extract_features(self, frame: Frame, region: EyeRegion) -> EyeFeatures | None:
        """Fit the features in a later `frame`.

        Return None (a cache miss) if anything other than the head position has changed.
        """
        if not 0 <= frame.time_s - self.time_s < CACHE_LIFETIME_S:
            return None
        dx, dy = region.x - self.region.x, region.y - self.region.y
        grid_crop = _crop_grid(frame.pixels, self.fitted_pupil.x + dx, self.fitted_pupil.y + dy, self.region.px_per_mm)
        if not _compute_relative_change(*grid_crop, self.block_intensities) < MAX_RELATIVE_CHANGE:
            return None

        cached_pupil = self.prior_pupil
        shifted_prior = Pupil(
            cached_pupil.x + dx,
            cached_pupil.y + dy,
            cached_pupil.major_px,
            cached_pupil.minor_px,
            cached_pupil.angle_deg,
            cached_pupil.sigma_px,
        )
        glints_px = self.prior_glints_px + (dx, dy, 0.0, 0.0)  # noqa: RUF005
        pupil, glints = refine_features(frame.pixels, shifted_prior, glints_px, region.px_per_mm, self.fit_state)
        shift_px = math.hypot(pupil.x - dx - self.fitted_pupil.x, pupil.y - dy - self.fitted_pupil.y)
        has_moved = shift_px > MAX_PUPIL_SHIFT_MM * region.px_per_mm
        if has_moved or len(glints) < len(glints_px) or not _is_fit_dominant(shifted_prior, pupil):
            return None
        return EyeFeatures("open", self.opening_mm, pupil, glints)


def _is_fit_dominant(prior_pupil: Pupil, fitted_pupil: Pupil) -> bool:
    return fitted_pupil.sigma_px < MAX_SIGMA_RATIO * prior_pupil.sigma_px


def _crop_grid(pixels: Pixels, x: float, y: float, px_per_mm: float) -> tuple[GreyImage, float, float, float]:
    """Return a contiguous crop around (x, y), that point in the crop's coordinates, and the grid's side length."""
    side_px = GRID_SIDE_MM * px_per_mm
    image, left_px, top_px = crop_window(pixels, x, y, side_px / 2)
    return image.copy(), x - left_px, y - top_px, side_px


@jit_compile
def _sample_blocks(image: GreyImage, x: float, y: float, side_px: float) -> FloatArray:
    """Return the summed intensity of each block of the grid centred on (x, y), in row-major order."""
    samples_per_side = BLOCKS_PER_SIDE * SAMPLES_PER_BLOCK_SIDE
    block_intensities = np.zeros(BLOCKS_PER_SIDE * BLOCKS_PER_SIDE)
    for row in range(samples_per_side):
        for column in range(samples_per_side):
            u, v = (column + 0.5) / samples_per_side - 0.5, (row + 0.5) / samples_per_side - 0.5
            index = row // SAMPLES_PER_BLOCK_SIDE * BLOCKS_PER_SIDE + column // SAMPLES_PER_BLOCK_SIDE
            block_intensities[index] += sample_bilinear(image, x + u * side_px, y + v * side_px)
    return block_intensities


@jit_compile
def _compute_relative_change(
    image: GreyImage, x: float, y: float, side_px: float, reference_intensities: FloatArray
) -> float:
    """Return the largest difference of a block from `reference_intensities`, as a fraction of the mean reference
    intensity.
    """
    block_intensities = _sample_blocks(image, x, y, side_px)
    max_change = reference_sum = 0.0
    for index in range(len(block_intensities)):
        max_change = max(max_change, abs(block_intensities[index] - reference_intensities[index]))
        reference_sum += reference_intensities[index]
    return max_change * len(block_intensities) / reference_sum
