"""The interface, settings and factory of the eye feature extractors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol

from msgspec import Meta

from gazed.camera.frame import Frame
from gazed.eyes.cnn_extractor import CnnEyeExtractor
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY
from gazed.eyes.detection import ExtractionResult
from gazed.eyes.extractor_state import ExtractorState
from gazed.eyes.features import EyeFeatures, EyeRegion
from gazed.fileio.config_loader import StrictStruct
from gazed.numeric.arrays import GreyImage
from gazed.rig import Rig

ExtractorName = Literal["network", "rule", "graph"]


class EyeFeatureExtractor(Protocol):
    def extract_features(self, frame: Frame, regions: Sequence[EyeRegion]) -> ExtractionResult:
        """Extract the features of each region.

        `regions` must have the same order in every frame. A change in their number discards the per-eye state.
        """

    def extract_still_features(self, image: GreyImage) -> EyeFeatures:
        """Extract the features from an image of one eye, of any size, without using or changing the state."""

    def warm_up(self) -> None:
        """Compile the functions and allocate the buffers that `extract_features` uses, without changing the state."""

    def reset(self) -> None:
        """Reset the extractor to its initial state."""

    def snapshot_state(self) -> ExtractorState:
        """Return an independent copy of all state that affects later frames."""

    def restore_state(self, state: ExtractorState) -> None:
        """Restore `state`, a result of `snapshot_state`. With the same settings, later results are bit-identical."""


class EyeSettings(StrictStruct, frozen=True):
    extractor: ExtractorName = "network"  # the method that finds pupils, glints and eyelids
    weights: str | None = None  # output directory of `gazed-tools train` or `adapt`; replaces the bundled networks
    region_weights: str | None = None  # region.onnx from `gazed-tools train-region`; replaces the bundled one
    # The execution providers of ONNX Runtime.
    providers: Annotated[tuple[str, ...], Meta(min_length=1)] = ("CPUExecutionProvider",)


def create_extractor(settings: EyeSettings, rig: Rig | None = None) -> EyeFeatureExtractor:
    if settings.extractor == "network":
        return CnnEyeExtractor(Path(settings.weights or DEFAULT_WEIGHTS_DIRECTORY), settings.providers)
    from gazed.eyes.classic.extractor import ClassicEyeExtractor  # imported lazily, to shorten the default start-up

    return ClassicEyeExtractor(settings.extractor, rig)
