"""The eye stage: a feature extractor, and the region network at low resolution or without LEDs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gazed.camera.frame import Frame
from gazed.eyes.closure_estimator import ClosureEstimator
from gazed.eyes.detection import EyeDetection
from gazed.eyes.extractor import EyeSettings, create_extractor
from gazed.eyes.features import EyeFeatures
from gazed.eyes.region_network import MIN_EXTRACTOR_PX_PER_MM, RegionEstimate, RegionNetwork, merge_features
from gazed.gaze.appearance.normalization import compute_eye_frame
from gazed.gaze.pccr.eye_model import LEFT, RIGHT
from gazed.gaze.settings import GazeSettings
from gazed.head.pose import Head
from gazed.rig import Rig


class EyeStageResult(NamedTuple):
    """The eye stage's output. Each sequence has entries for the left and the right eye, or is empty."""

    features: Sequence[EyeFeatures] = ()
    detections: Sequence[EyeDetection] = ()
    region_estimates: Sequence[RegionEstimate] = ()  # empty if the extractor was sufficient


class EyeStage:
    """Measures both eyes. The stage's only state is that of `extractor`; the eyelid history belongs to the subject."""

    def __init__(self, rig: Rig, settings: EyeSettings, gaze_settings: GazeSettings) -> None:
        self.extractor = create_extractor(settings, rig)
        weights_path = Path(settings.region_weights) if settings.region_weights else None
        self.region_network = RegionNetwork(weights_path, settings.providers)
        self._camera = rig.camera
        self._min_glint_count = min(len(rig.leds), 2)
        # Without LEDs there are no glints to find, and only K-DMCCA uses the default extractor's other outputs.
        is_default = settings.extractor == "network" and not settings.weights
        self._uses_extractor = bool(rig.leds) or gaze_settings.appearance == "kdmcca" or not is_default

    def measure_eyes(self, frame: Frame, head: Head | None, closure: ClosureEstimator) -> EyeStageResult:
        """Measure both eyes of `head`, and update the subject's `closure` estimator."""
        if head is None:
            return EyeStageResult(*self.extractor.extract_features(frame, ()))
        features: Sequence[EyeFeatures] = EyeFeatures(), EyeFeatures()
        detections: Sequence[EyeDetection] = ()
        if self._uses_extractor:
            features, detections = self.extractor.extract_features(frame, (head.left, head.right))
        has_glints = [self._has_corneal_glints(eye) for eye in features]
        # Reflections on spectacles can imitate glints, so one eye's glints do not end a closure.
        is_open = all(has_glints) or (any(has_glints) and self._min_glint_count > 1 and not closure.is_closed)
        # The extractor distinguishes glare from eyelids more reliably in the sharp infrared images of its training.
        suits_extractor = self._min_glint_count > 0 and head.left.px_per_mm >= MIN_EXTRACTOR_PX_PER_MM
        if is_open or suits_extractor:
            closure.skip_frame(frame.time_s)
            return EyeStageResult(features, detections)
        views = [compute_eye_frame(self._camera, head, eye_index).region_view for eye_index in (LEFT, RIGHT)]
        estimates = self.region_network.estimate_regions(frame.pixels, views)
        eye_states = closure.estimate_states(frame.time_s, estimates, -head.pitch_deg)
        return EyeStageResult(tuple(map(merge_features, features, views, estimates, eye_states)), detections, estimates)

    def _has_corneal_glints(self, eye: EyeFeatures) -> bool:
        return eye.pupil is not None and 0 < self._min_glint_count <= len(eye.glints)
