"""Eye detections: network outputs transformed from patch coordinates to image coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.eyes.cnn_model import FINE_FIELD_MM, EyeNetwork, EyeNetworkOutput
from gazed.eyes.features import MAX_GLINTS, EyeFeatures, EyeRegion, Pupil
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, Pixels
from gazed.numeric.jit import jit_compile

CONFIDENT_GLINT_LOGIT = -1.4  # a true glint centred between four pixels peaks at a probability of about 0.4
MIN_GLINT_LOGIT = -4.5  # a one-pixel glint may score no higher, so the subpixel fit makes the final decision
MAX_GLINT_DISTANCE_MM = 7.0  # from the pupil to the far limbus, plus a margin for scale error
MAX_WEAK_GLINT_DISTANCE_MM = 4.0  # further from the pupil, a low-confidence glint is probably on the tear film
GLINT_SIGMA_PX = 0.4  # in patch pixels


class EyeDetection(NamedTuple):
    """A network's output for one patch. The properties are in image coordinates."""

    patch: Patch
    output: EyeNetworkOutput
    glint_map: FloatArray

    @property
    def pupil(self) -> Pupil:
        output = self.output
        scale = self.patch.scale
        stretch = math.hypot(output.stretch_cos, output.stretch_sin)
        angle_deg = self.patch.angle_deg + math.degrees(math.atan2(output.stretch_sin, output.stretch_cos)) / 2
        return Pupil(
            *self.patch.transform_to_image(output.pupil_x, output.pupil_y),
            major_px=2 * scale * math.exp(output.log_radius + stretch),
            minor_px=2 * scale * math.exp(output.log_radius - stretch),
            angle_deg=angle_deg % 180,
            sigma_px=scale * math.exp(output.log_sigma),
        )

    @property
    def region(self) -> EyeRegion:
        x, y = self.patch.transform_to_image(self.output.centre_x, self.output.centre_y)
        return EyeRegion(x, y, self.patch.scale * math.exp(self.output.log_px_per_mm), self.patch.angle_deg)

    @property
    def glints_px(self) -> FloatArray:
        """Rows of x, y, sigma and a low-confidence flag (0 or 1), by descending confidence."""
        pupil_centre_px = self.output.pupil_x, self.output.pupil_y
        return _find_glint_peaks(
            self.glint_map, pupil_centre_px, self.patch.compute_affine_matrix(), self.glint_sigma_px
        )

    @property
    def glint_sigma_px(self) -> float:
        return GLINT_SIGMA_PX * self.patch.scale


class ExtractionResult(NamedTuple):
    """An extractor's result for one frame, in the order of the input regions."""

    features: tuple[EyeFeatures, ...]
    detections: tuple[EyeDetection, ...] = ()  # empty if the extractor uses no network


def detect_eyes(network: EyeNetwork, pixels: Pixels, patches: Sequence[Patch]) -> list[EyeDetection]:
    """Run `network` on all `patches` as one batch."""
    images = [patch.extract_image(pixels, preserve_glints=network.has_glint_map) for patch in patches]
    return list(map(EyeDetection, patches, *network.run_inference(images)))


@jit_compile
def _find_glint_peaks(
    logits: FloatArray, pupil_centre_px: tuple[float, float], to_image: FloatArray, sigma_px: float
) -> FloatArray:
    """Return the 3x3 centroids of the `MAX_GLINTS` highest peaks of `logits`, as rows of `glints_px`.

    Only peaks above `MIN_GLINT_LOGIT` and within `MAX_GLINT_DISTANCE_MM` of `pupil_centre_px` are used; for a
    low-confidence peak, the limit is `MAX_WEAK_GLINT_DISTANCE_MM`.
    """
    peaks = np.empty((MAX_GLINTS + 1, 4))  # the extra row receives the peak that the insertion sort evicts
    peak_logits = np.empty(MAX_GLINTS + 1)
    peak_count = 0
    for row in range(1, logits.shape[0] - 1):
        for column in range(1, logits.shape[1] - 1):
            logit = logits[row, column]
            if not logit > MIN_GLINT_LOGIT:
                continue
            max_distance_mm = MAX_GLINT_DISTANCE_MM if logit > CONFIDENT_GLINT_LOGIT else MAX_WEAK_GLINT_DISTANCE_MM
            if (
                math.hypot(column - pupil_centre_px[0], row - pupil_centre_px[1])
                > max_distance_mm * len(logits) / FINE_FIELD_MM
            ):
                continue
            total_weight = sum_x = sum_y = 0.0
            is_local_maximum = True
            for y in range(row - 1, row + 2):
                for x in range(column - 1, column + 2):
                    weight = math.exp(logits[y, x] - logit)
                    total_weight += weight
                    sum_x += weight * x
                    sum_y += weight * y
                    is_local_maximum = is_local_maximum and weight <= 1
            if not is_local_maximum:
                continue
            rank = peak_count
            while rank and peak_logits[rank - 1] < logit:
                peak_logits[rank] = peak_logits[rank - 1]
                peaks[rank, 0], peaks[rank, 1] = peaks[rank - 1, 0], peaks[rank - 1, 1]
                rank -= 1
            for axis in range(2):
                offset_px = (to_image[axis, 0] * sum_x + to_image[axis, 1] * sum_y) / total_weight
                peaks[rank, axis] = offset_px + to_image[axis, 2]
            peak_logits[rank] = logit
            peak_count = min(peak_count + 1, MAX_GLINTS)
    for rank in range(peak_count):
        peaks[rank, 2] = sigma_px
        peaks[rank, 3] = peak_logits[rank] < CONFIDENT_GLINT_LOGIT
    return peaks[:peak_count]
