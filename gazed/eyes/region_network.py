"""Inference of the eye region network, which estimates gaze and eyelid state at low resolution and without glints.

The network sees a whole eye region as an upright right eye: x is towards the nose and y is downwards. Angles are
measured from the line to the camera.
"""

import cmath
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazed.errors import GazedError
from gazed.eyes.cnn_model import CORRUPT_WEIGHTS_MESSAGE, DEFAULT_WEIGHTS_DIRECTORY, load_onnx_session
from gazed.eyes.features import EyeFeatures, EyeRegion, EyeState, Pupil
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import GreyImage, Pixels

WEIGHTS_FILE_NAME = "region.onnx"
REGION_WEIGHTS_FORMAT = "region-1"
INPUT_NAMES = ("patches", "head_angles")
OUTPUT_NAME = "estimates"
PATCH_SIZE_PX = (48, 64)  # height and width
PATCH_PX_PER_MM = 4 / 3

MAX_PUPIL_SIGMA_MM = 1.0  # a less certain pupil is not reported
# An extractor's pupil that is further than this from the network's is usually on a spectacle frame or an eyelash.
MAX_PUPIL_DISTANCE_MM = 1.5
MAX_PUPIL_DISTANCE_SIGMAS = 3.0
MIN_EXTRACTOR_PX_PER_MM = 1.5  # below this resolution, the extractor's pupil is the less accurate


class RegionView(NamedTuple):
    """The network's input for one eye, apart from the pixels."""

    region: EyeRegion
    flipped: bool  # whether the image must be mirrored to show a right eye
    head_angles_deg: complex | None = None  # of the head's forward direction; None if it is unknown


class RegionEstimate(NamedTuple):
    """One row of the network's output. A Gaussian with the given sigma has the same 68% radius as the errors."""

    gaze_x_deg: float
    gaze_y_deg: float
    gaze_sigma_deg: float
    pupil_x_mm: float  # from the centre of the region
    pupil_y_mm: float
    pupil_sigma_mm: float
    opening_mm: float
    opening_sigma_mm: float
    closure: float  # 0 for eyelids that only follow the gaze, 1 for eyelids that touch
    closed_probability: float
    hidden_probability: float  # by a hand, hair, glare, a dark lens or the nose
    pupil_diameter_mm: float


class RegionNetwork:
    def __init__(self, path: Path | None = None, providers: Sequence[str] = ("CPUExecutionProvider",)) -> None:
        path = path or DEFAULT_WEIGHTS_DIRECTORY / WEIGHTS_FILE_NAME
        fix_hint = "specify a model from `gazed-tools train-region`"
        self._session = load_onnx_session(path, providers, REGION_WEIGHTS_FORMAT, fix_hint)
        test_image = 255 * np.tri(PATCH_SIZE_PX[1], dtype=np.uint8)
        if not np.isfinite(self.estimate_regions(test_image, [RegionView(EyeRegion(32.0, 32.0, 1.0), False)])).all():
            raise GazedError(f"{path}: {CORRUPT_WEIGHTS_MESSAGE}")

    def estimate_regions(self, pixels: Pixels, views: Sequence[RegionView]) -> list[RegionEstimate]:
        patches = np.array([extract_region_patch(pixels, view) for view in views])
        head_angles = [
            (0, 0, 0) if angles_deg is None else (angles_deg.real, angles_deg.imag, 1) for _, _, angles_deg in views
        ]
        return self.run_inference(patches, np.array(head_angles, np.float32))

    def run_inference(self, patches: np.ndarray, head_angles: np.ndarray) -> list[RegionEstimate]:
        """Run the network on `patches`.

        Each row of `head_angles` is two angles in degrees and 1, or three zeros if the angles are unknown.
        """
        (rows,) = self._session.run((OUTPUT_NAME,), dict(zip(INPUT_NAMES, (patches, head_angles), strict=True)))
        return [RegionEstimate(*row) for row in rows.tolist()]


def extract_region_patch(pixels: Pixels, view: RegionView) -> GreyImage:
    height, width = PATCH_SIZE_PX
    region = view.region
    square_patch = Patch(region.x, region.y, width / PATCH_PX_PER_MM * region.px_per_mm, width, region.angle_deg)
    top_row = (width - height) // 2
    return square_patch.extract_image(pixels)[top_row : top_row + height, :: -1 if view.flipped else 1]


def merge_features(
    features: EyeFeatures, view: RegionView, estimate: RegionEstimate, eye_state: EyeState
) -> EyeFeatures:
    """Combine an extractor's `features` with the network's `estimate` for an eye in the given `eye_state`.

    The extractor's pupil and glints are kept if the network confirms the pupil's position.
    """
    if eye_state != "open":
        return EyeFeatures(eye_state, 0.0 if eye_state == "closed" else None)
    region = view.region
    offset_mm = complex(-estimate.pupil_x_mm if view.flipped else estimate.pupil_x_mm, estimate.pupil_y_mm)
    centre = complex(region.x, region.y) + offset_mm * cmath.rect(region.px_per_mm, math.radians(region.angle_deg))
    eyelid_opening_mm = max(estimate.opening_mm, 0.0)
    if features.pupil and (features.glints or region.px_per_mm >= MIN_EXTRACTOR_PX_PER_MM):
        distance_mm = abs(complex(features.pupil.x, features.pupil.y) - centre) / region.px_per_mm
        if distance_mm < max(MAX_PUPIL_DISTANCE_MM, MAX_PUPIL_DISTANCE_SIGMAS * estimate.pupil_sigma_mm):
            return EyeFeatures(eye_state, eyelid_opening_mm, features.pupil, features.glints)
    if estimate.pupil_sigma_mm > MAX_PUPIL_SIGMA_MM:
        return EyeFeatures(eye_state, eyelid_opening_mm)
    major_axis_px = max(estimate.pupil_diameter_mm, 1.0) * region.px_per_mm
    gaze_angles_deg = complex(-estimate.gaze_x_deg if view.flipped else estimate.gaze_x_deg, estimate.gaze_y_deg)
    # Foreshortened along the gaze.
    minor_axis_px = major_axis_px * max(math.cos(math.radians(abs(gaze_angles_deg))), 0.3)
    angle_deg = (math.degrees(cmath.phase(gaze_angles_deg)) + region.angle_deg + 90) % 180
    sigma_px = estimate.pupil_sigma_mm * region.px_per_mm
    return EyeFeatures(
        eye_state, eyelid_opening_mm, Pupil(centre.real, centre.imag, major_axis_px, minor_axis_px, angle_deg, sigma_px)
    )
