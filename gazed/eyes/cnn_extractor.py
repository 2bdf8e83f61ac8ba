"""The default extractor: a coarse network localizes the eye, a fine network detects its features, and a subpixel fit
refines them."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.eyes.cnn_model import COARSE_FIELD_MM, FINE_FIELD_MM, EyeNetwork, EyeNetworkOutput
from gazed.eyes.detection import ExtractionResult, EyeDetection, detect_eyes
from gazed.eyes.extractor_state import ExtractorState, EyeTrackState
from gazed.eyes.eye_state import DETECTION_THRESHOLD, build_eye_features, is_conclusive, is_pupil_candidate
from gazed.eyes.features import EyeFeatures, EyeRegion, Glint
from gazed.eyes.inference_cache import InferenceCache, is_cacheable
from gazed.eyes.subpixel.refine import refine_features
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import GreyImage, Pixels

MAX_PUPIL_OFFSET_MM = 4.0  # from the centre of the fine patch; beyond it, glints may lie outside the patch
MIN_SEARCH_INTERVAL_S = 0.1  # rate limit of coarse inference while an eye stays inconclusive, as behind sunglasses


class _EyeResult(NamedTuple):
    features: EyeFeatures
    detection: EyeDetection


class CnnEyeExtractor:
    """Implements `EyeFeatureExtractor` with the networks `coarse.onnx` and `fine.onnx` in `weights_directory`."""

    def __init__(self, weights_directory: Path, providers: Sequence[str]) -> None:
        fine_path = weights_directory / "fine.onnx"
        self._coarse_network = EyeNetwork(weights_directory / "coarse.onnx", providers)
        self._fine_network = EyeNetwork(fine_path, providers)
        if not self._fine_network.has_glint_map:
            raise GazedError(f"{fine_path}: the model has no glint map output; check that it is not the coarse network")
        self._state = ExtractorState()

    def extract_features(self, frame: Frame, regions: Sequence[EyeRegion]) -> ExtractionResult:
        if len(self._state.tracks) != len(regions):
            self._state.tracks = [EyeTrackState() for _ in regions]
        eyes = list(zip(regions, self._state.tracks, strict=True))
        cached_results = [_extract_from_cache(frame, region, track_state) for region, track_state in eyes]
        # The eyes that miss the cache share one batch of the fine network.
        patches = [
            self._predict_fine_patch(*eye)
            for eye, cached_result in zip(eyes, cached_results, strict=True)
            if not cached_result
        ]
        detections = iter(detect_eyes(self._fine_network, frame.pixels, patches) if patches else ())
        eye_results = [
            cached_result or self._track_eye(frame, *eye, next(detections))
            for eye, cached_result in zip(eyes, cached_results, strict=True)
        ]
        return ExtractionResult(*zip(*eye_results, strict=True)) if eye_results else ExtractionResult(())

    def extract_still_features(self, image: GreyImage) -> EyeFeatures:
        whole_image = Patch.from_whole_image(image, self._coarse_network.size_px)
        (coarse_detection,) = detect_eyes(self._coarse_network, image, [whole_image])
        if not is_conclusive(coarse_detection.output):
            coarse_detection = self._detect_coarse(image, coarse_detection.region)
        return self._refine_coarse_detection(image, coarse_detection, coarse_detection.region).features

    def warm_up(self) -> None:
        frame = Frame(np.zeros((64, 64), np.uint8), 0.0, 0)
        region = EyeRegion(32.0, 32.0, 2.0)
        fine_detection = self._run_fine_detection(frame.pixels, self._detect_coarse(frame.pixels, region), region)
        refine_features(frame.pixels, fine_detection.pupil, fine_detection.glints_px, region.px_per_mm)
        features = EyeFeatures(pupil=fine_detection.pupil, glints=(Glint(32.0, 32.0, 1.0),))
        InferenceCache.from_detection(frame, region, fine_detection, features).extract_features(frame, region)

    def reset(self) -> None:
        self._state = ExtractorState()

    def snapshot_state(self) -> ExtractorState:
        return copy.deepcopy(self._state)

    def restore_state(self, state: ExtractorState) -> None:
        self._state = copy.deepcopy(state)

    def _track_eye(
        self, frame: Frame, region: EyeRegion, track: EyeTrackState, fine_detection: EyeDetection
    ) -> _EyeResult:
        """Extract one eye's features from the fine detection at its predicted position, and update `track`."""
        is_pupil_visible = fine_detection.output.pupil_visible_probability > DETECTION_THRESHOLD
        if is_pupil_visible and _compute_pupil_offset_mm(fine_detection) > MAX_PUPIL_OFFSET_MM:
            fine_detection = self._run_fine_detection(frame.pixels, fine_detection, region)
        if is_conclusive(fine_detection.output) or 0 <= frame.time_s - track.last_search_s < MIN_SEARCH_INTERVAL_S:
            features = _fit_features(frame.pixels, fine_detection.output, fine_detection, region)
        else:
            coarse_detection = self._detect_coarse(frame.pixels, region)
            features, fine_detection = self._refine_coarse_detection(frame.pixels, coarse_detection, region)
            track.last_search_s = frame.time_s
        features = track.blink_filter.filter_features(frame.time_s, region, features, fine_detection)

        can_cache = is_cacheable(fine_detection, features)
        track.cache = InferenceCache.from_detection(frame, region, fine_detection, features) if can_cache else None
        centre = features.pupil or region
        track.pupil_offset_mm = (centre.x - region.x) / region.px_per_mm, (centre.y - region.y) / region.px_per_mm
        return _EyeResult(features, fine_detection)

    def _refine_coarse_detection(self, pixels: Pixels, coarse_detection: EyeDetection, region: EyeRegion) -> _EyeResult:
        """Locate the features with the fine network.

        The eye state is taken from `coarse_detection`, whose patch has a larger field of view.
        """
        fine_detection = (
            self._run_fine_detection(pixels, coarse_detection, region)
            if is_pupil_candidate(coarse_detection.output)
            else coarse_detection
        )
        return _EyeResult(_fit_features(pixels, coarse_detection.output, fine_detection, region), fine_detection)

    def _detect_coarse(self, pixels: Pixels, region: EyeRegion) -> EyeDetection:
        side_px = COARSE_FIELD_MM * region.px_per_mm
        patch = Patch(region.x, region.y, side_px, self._coarse_network.size_px, region.angle_deg)
        return detect_eyes(self._coarse_network, pixels, [patch])[0]

    def _run_fine_detection(self, pixels: Pixels, previous_detection: EyeDetection, region: EyeRegion) -> EyeDetection:
        """Run the fine network on a patch centred on the pupil of `previous_detection`."""
        pupil = previous_detection.pupil
        return detect_eyes(self._fine_network, pixels, [self._make_fine_patch(pupil.x, pupil.y, region)])[0]

    def _predict_fine_patch(self, region: EyeRegion, track: EyeTrackState) -> Patch:
        dx_mm, dy_mm = track.pupil_offset_mm
        return self._make_fine_patch(region.x + dx_mm * region.px_per_mm, region.y + dy_mm * region.px_per_mm, region)

    def _make_fine_patch(self, x: float, y: float, region: EyeRegion) -> Patch:
        return Patch(x, y, FINE_FIELD_MM * region.px_per_mm, self._fine_network.size_px, region.angle_deg)


def _extract_from_cache(frame: Frame, region: EyeRegion, track: EyeTrackState) -> _EyeResult | None:
    if not (track.cache and (features := track.cache.extract_features(frame, region))):
        return None
    detection = track.cache.detection
    return _EyeResult(track.blink_filter.filter_features(frame.time_s, region, features, detection), detection)


def _fit_features(
    pixels: Pixels, state_output: EyeNetworkOutput, fine_detection: EyeDetection, region: EyeRegion
) -> EyeFeatures:
    """Refine the pupil and glints of `fine_detection`, and classify the eye from `state_output`."""
    if not is_pupil_candidate(state_output):
        return build_eye_features(state_output, None, ())
    return build_eye_features(
        state_output, *refine_features(pixels, fine_detection.pupil, fine_detection.glints_px, region.px_per_mm)
    )


def _compute_pupil_offset_mm(fine_detection: EyeDetection) -> float:
    """Return the distance of the detected pupil from the centre of its patch."""
    centre_px = (fine_detection.patch.size_px - 1) / 2
    offset_px = math.hypot(fine_detection.output.pupil_x - centre_px, fine_detection.output.pupil_y - centre_px)
    return offset_px * FINE_FIELD_MM / fine_detection.patch.size_px
