"""Detects a uniform, saturated or blurred image."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from gazed.eyes.features import EyeRegion
from gazed.head.pose import Head
from gazed.imaging.patches import SATURATION_LEVEL, Patch
from gazed.numeric.arrays import FloatArray, GreyImage, Pixels
from gazed.pipeline.integrity.evidence import EvidenceAccumulator

FAULT_AFTER_S = 2.0
RECOVERY_RATE = 4.0  # a good image outweighs a bad one by this factor
EYE_CHECK_INTERVAL_S = 1.0
MIN_SATURATED_FRACTION = 0.7

BLOCK_SIDE_SAMPLES = 4
MIN_CONTRAST_LEVELS = 0.5
MIN_CONTRAST_FRACTION = 0.03  # of the mean level

EYE_PATCH_SIDE_MM = 48.0
EYE_PATCH_SIZE_PX = 32
FINE_SIGMA_PX, COARSE_SIGMA_PX = 1.0, 2.0
MAX_BLUR_SIGMA_MM = 1.5  # as estimated; a face is not made of step edges, so the true sigma is then about 4 mm


@dataclass(slots=True)
class ImageFaultDetector:
    blocked: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(FAULT_AFTER_S))
    saturated: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(FAULT_AFTER_S))
    blurred: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(FAULT_AFTER_S))
    since_eye_check_s: float = 0.0

    def check_empty_scene(self, thumbnail: GreyImage, elapsed_s: float) -> None:
        """Check the `thumbnail` of a frame without a face.

        Call for every such frame, because idle LEDs illuminate only a few frames.
        """
        is_saturated = _is_saturated(thumbnail)
        _add_observation(self.saturated, is_saturated, elapsed_s)
        _add_observation(self.blurred, False, elapsed_s)
        self.blocked.add_evidence(elapsed_s if not is_saturated and _is_uniform(thumbnail) else -math.inf)

    def check_eyes(self, pixels: Pixels, head: Head, elapsed_s: float) -> None:
        """Check the eye regions of `head`; a fault must affect both eyes.

        The background is ignored, because it may be overexposed or out of focus.
        """
        self.since_eye_check_s += elapsed_s
        self.blocked.add_evidence(-math.inf)
        if self.since_eye_check_s < EYE_CHECK_INTERVAL_S:
            return
        is_saturated = is_blurred = True
        for region in (head.left, head.right):
            if is_saturated or is_blurred:
                patch = _extract_eye_patch(pixels, region)
                is_saturated = is_saturated and _is_saturated(patch)
                is_blurred = is_blurred and estimate_blur_sigma_mm(patch) > MAX_BLUR_SIGMA_MM
        _add_observation(self.saturated, is_saturated, self.since_eye_check_s)
        _add_observation(self.blurred, is_blurred and not is_saturated, self.since_eye_check_s)
        self.since_eye_check_s = 0.0


def estimate_blur_sigma_mm(patch: GreyImage) -> float:
    """Return the Gaussian blur of step edges that would have the same loss of gradient energy under smoothing.

    The energy of an edge with blur s, smoothed by sigma, is proportional to 1 / hypot(s, sigma). The ratio of two such
    energies depends on neither contrast nor brightness.
    """
    image = patch.astype(np.float32)
    fine_energy, coarse_energy = (
        _compute_gradient_energy(image, sigma_px) for sigma_px in (FINE_SIGMA_PX, COARSE_SIGMA_PX)
    )
    if fine_energy <= coarse_energy:
        return math.inf
    variance_px2 = ((COARSE_SIGMA_PX * coarse_energy) ** 2 - (FINE_SIGMA_PX * fine_energy) ** 2) / (
        fine_energy**2 - coarse_energy**2
    )
    return math.sqrt(max(variance_px2, 0.0)) * EYE_PATCH_SIDE_MM / EYE_PATCH_SIZE_PX


def _compute_gradient_energy(image: FloatArray, sigma_px: float) -> float:
    smoothed_image = cv2.GaussianBlur(image, (0, 0), sigma_px)
    horizontal_energy = cv2.norm(smoothed_image[:, 1:], smoothed_image[:, :-1], cv2.NORM_L2SQR)
    return horizontal_energy + cv2.norm(smoothed_image[1:], smoothed_image[:-1], cv2.NORM_L2SQR)


def _extract_eye_patch(pixels: Pixels, region: EyeRegion) -> GreyImage:
    return Patch(region.x, region.y, EYE_PATCH_SIDE_MM * region.px_per_mm, EYE_PATCH_SIZE_PX).extract_image(pixels)


def _add_observation(accumulator: EvidenceAccumulator, is_faulty: bool, duration_s: float) -> None:
    accumulator.add_evidence(duration_s if is_faulty else -RECOVERY_RATE * duration_s)


def _is_saturated(image: GreyImage) -> bool:
    return int(np.count_nonzero(image >= SATURATION_LEVEL)) > MIN_SATURATED_FRACTION * image.size


def _is_uniform(thumbnail: GreyImage) -> bool:
    """Return whether the contrast of the block means of `thumbnail`, less the noise, is below the minimum.

    That is the larger of `MIN_CONTRAST_LEVELS` and `MIN_CONTRAST_FRACTION` times the mean.
    """
    image = thumbnail.astype(np.float32)
    grid_size = image.shape[1] // BLOCK_SIDE_SAMPLES, image.shape[0] // BLOCK_SIDE_SAMPLES
    mean, sigma = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    block_sigma = float(cv2.meanStdDev(cv2.resize(image, grid_size, interpolation=cv2.INTER_AREA))[1][0, 0])
    noise_variance = (sigma**2 - block_sigma**2) / (BLOCK_SIDE_SAMPLES**2 - 1)
    min_contrast = max(MIN_CONTRAST_LEVELS, MIN_CONTRAST_FRACTION * mean)
    return block_sigma**2 - 2 * noise_variance < min_contrast**2  # the factor covers the estimate's own scatter
