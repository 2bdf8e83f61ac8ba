"""The state that an eye feature extractor carries from frame to frame."""

import math
from dataclasses import dataclass, field

from gazed.eyes.eye_state import BlinkArtefactFilter
from gazed.eyes.inference_cache import InferenceCache


@dataclass(slots=True)
class EyeTrackState:
    """The CNN extractor's state for one eye."""

    pupil_offset_mm: tuple[float, float] = (0.0, 0.0)  # of the last pupil from the region's centre, in image axes
    last_search_s: float = -math.inf  # time of the last coarse inference
    blink_filter: BlinkArtefactFilter = field(default_factory=BlinkArtefactFilter)
    cache: InferenceCache | None = None


@dataclass(slots=True)
class ExtractorState:
    """The snapshot type of every extractor. The classic extractors are stateless, so their snapshots have no tracks."""

    tracks: list[EyeTrackState] = field(default_factory=list)  # in the order of the regions
