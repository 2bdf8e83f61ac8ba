"""The result of one pipeline tick."""

from collections.abc import Sequence
from typing import NamedTuple

from gazed.camera.frame import Frame
from gazed.eyes.features import EyeFeatures
from gazed.gaze.estimator import GazeResult
from gazed.gaze.inputs import FrameInputs
from gazed.head.face import Face
from gazed.head.pose import Head
from gazed.messages import Sample

UNKNOWN_EYES = (EyeFeatures(), EyeFeatures())


class ModelUpdateInputs(NamedTuple):
    """The data that the deferred model updates need from a frame with a subject."""

    sample: Sample  # as computed; a replay publishes a different object
    gaze: GazeResult
    frame_inputs: FrameInputs | None


class FrameResult(NamedTuple):
    sample: Sample
    time_s: float  # on the input's clock; a replay may publish `sample` with another timestamp
    frame: Frame | None = None  # None unless the input had pixels
    head: Head | None = None
    face: Face | None = None
    eyes: Sequence[EyeFeatures] = UNKNOWN_EYES  # left and right
    update_inputs: ModelUpdateInputs | None = None
