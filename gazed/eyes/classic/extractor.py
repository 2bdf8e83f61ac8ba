"""The classic extractor: a pupil detector combined with glint detection and eyelid measurement."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from gazed.camera.frame import Frame
from gazed.eyes.classic.eyelids import measure_eyelids
from gazed.eyes.classic.glints import detect_glints, predict_glint_pattern
from gazed.eyes.classic.graph_pupil import detect_pupil_by_graph
from gazed.eyes.classic.preprocessing import PreprocessedEye, preprocess_region, preprocess_still
from gazed.eyes.classic.rule_pupil import detect_pupil_by_rules
from gazed.eyes.detection import ExtractionResult
from gazed.eyes.extractor_state import ExtractorState
from gazed.eyes.features import EyeFeatures, EyeRegion
from gazed.numeric.arrays import GreyImage
from gazed.rig import Rig

PupilMethod = Literal["rule", "graph"]


class ClassicEyeExtractor:
    """A stateless `EyeFeatureExtractor`. With a `rig`, it returns only the glints that match the rig's LED pattern."""

    def __init__(self, method: PupilMethod, rig: Rig | None = None) -> None:
        self._detect_pupil = {"rule": detect_pupil_by_rules, "graph": detect_pupil_by_graph}[method]
        self._rig = rig

    def extract_features(self, frame: Frame, regions: Sequence[EyeRegion]) -> ExtractionResult:
        features = []
        for region in regions:
            glint_pattern_mm = predict_glint_pattern(self._rig, region) if self._rig else []
            features.append(self._extract_eye(preprocess_region(frame.pixels, region), glint_pattern_mm))
        return ExtractionResult(tuple(features))

    def extract_still_features(self, image: GreyImage) -> EyeFeatures:
        return self._extract_eye(preprocess_still(image), ())

    def warm_up(self) -> None:
        """Compile every function by processing a synthetic pupil with a glint."""
        image = np.full((96, 96), 120, np.uint8)
        cv2.circle(image, (48, 48), 8, 20, cv2.FILLED)
        image[47:49, 47:49] = 255
        self.extract_still_features(image)

    def reset(self) -> None:
        """Do nothing, since the extractor is stateless."""

    def snapshot_state(self) -> ExtractorState:
        return ExtractorState()

    def restore_state(self, state: ExtractorState) -> None:
        """Ignore `state`, since the extractor is stateless."""

    def _extract_eye(self, eye: PreprocessedEye | None, glint_pattern_mm: Sequence[complex]) -> EyeFeatures:
        if eye is None:
            return EyeFeatures()
        pupil = self._detect_pupil(eye)
        eye_state, eyelid_opening_mm = measure_eyelids(eye, pupil)
        if pupil is None:
            return EyeFeatures(eye_state, eyelid_opening_mm)
        glints = tuple(eye.transform_to_image(glint) for glint in detect_glints(eye, pupil, glint_pattern_mm))
        return EyeFeatures(eye_state, eyelid_opening_mm, eye.transform_to_image(pupil), glints)
