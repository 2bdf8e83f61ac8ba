"""The two models of the source `appearance`: the eye region network, and Rabba's K-DMCCA."""

import functools
from typing import Protocol

import numpy as np

from gazed.eyes.features import Pupil
from gazed.gaze.appearance.model import AppearancePrediction, load_model
from gazed.gaze.appearance.normalization import NormalizedEyeFrame
from gazed.gaze.appearance.views import DescriptorInputs, compute_descriptor
from gazed.gaze.inputs import FrameInputs
from gazed.gaze.settings import AppearanceModelName

# The network's errors are adapted as a linear function of the gaze and head angles, in units of this angle.
ADAPTATION_SCALE_DEG = 30.0

_get_default_model = functools.cache(load_model)


class AppearancePredictor(Protocol):
    feature_count: int  # the length of a prediction's `fused_features`

    def predict_angles(
        self, inputs: FrameInputs, side: int, eye_frame: NormalizedEyeFrame, pupil: Pupil | None
    ) -> AppearancePrediction: ...


class KdmccaPredictor:
    def __init__(self) -> None:
        self._model = _get_default_model()
        self.feature_count = len(self._model.fusion.offset)

    def predict_angles(
        self, inputs: FrameInputs, side: int, eye_frame: NormalizedEyeFrame, pupil: Pupil | None
    ) -> AppearancePrediction:
        eye = DescriptorInputs(side, eye_frame, pupil, inputs.detections[side] if inputs.detections else None)
        return self._model.correct_shrinkage(self._model.predict(compute_descriptor(inputs.pixels, inputs.face, eye)))


class RegionNetworkPredictor:
    feature_count = 4

    def predict_angles(
        self, inputs: FrameInputs, side: int, eye_frame: NormalizedEyeFrame, pupil: Pupil | None
    ) -> AppearancePrediction:
        """Use the eye stage's estimate, or run the network if the eye stage did not run it."""
        if inputs.region_estimates:
            estimate = inputs.region_estimates[side]
        else:
            (estimate,) = inputs.region_network.estimate_regions(inputs.pixels, [eye_frame.region_view])
        angles_deg = complex(estimate.gaze_x_deg, estimate.gaze_y_deg)
        features = np.array([angles_deg, eye_frame.head_angles_deg]).view(float) / ADAPTATION_SCALE_DEG
        return AppearancePrediction(angles_deg, estimate.gaze_sigma_deg, 0.0, features)


def create_predictor(name: AppearanceModelName) -> AppearancePredictor:
    return RegionNetworkPredictor() if name == "network" else KdmccaPredictor()
