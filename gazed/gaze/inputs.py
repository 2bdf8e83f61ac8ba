"""The per-frame inputs of the gaze sources that do not use glints."""

from collections.abc import Sequence
from typing import NamedTuple

from gazed.eyes.detection import EyeDetection
from gazed.eyes.features import EyeFeatures
from gazed.eyes.region_network import RegionEstimate, RegionNetwork
from gazed.head.face import Face
from gazed.head.pose import Head
from gazed.numeric.arrays import Pixels


class FrameInputs(NamedTuple):
    """The image data of one frame. It must not be retained, because the camera reuses the pixel buffer."""

    pixels: Pixels
    face: Face
    region_network: RegionNetwork
    detections: Sequence[EyeDetection] = ()  # left and right; empty for the classic extractors
    region_estimates: Sequence[RegionEstimate] = ()  # left and right; empty if the eye stage did not compute them


class FrameObservations(NamedTuple):
    """The outputs of the head and eye stages for one frame. They contain no pixels, so they may be retained."""

    time_s: float
    head: Head
    face: Face
    eyes: tuple[EyeFeatures, ...]
