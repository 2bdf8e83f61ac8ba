"""Smooths the step in the filtered direction that a change of sources causes during a fixation."""

import math
from dataclasses import dataclass

from gazed.gaze.fusion import EstimateKey, FusedGaze
from gazed.gaze.inputs import FrameObservations
from gazed.numeric.angles import Vector
from gazed.numeric.vector3 import add_scaled, subtract_vectors

OFFSET_TIME_CONSTANT_S = 0.1
MIN_SOURCE_DURATION_S = 0.08  # the direction from sources that were active for less time is not preserved
MIN_OFFSET_RAD = 1e-5
MAX_STATIONARY_SHIFT_MM = 0.3  # of the pupil between consecutive frames
MAX_FRAME_GAP_S = 0.15


@dataclass(slots=True)
class SourceTransitionFilter:
    """Cancels the step at a change of sources with an offset that then decays exponentially."""

    sources: tuple[EstimateKey, ...] | None = None
    start_s: float = -math.inf
    offset: Vector | None = None

    def start_transition(
        self, time_s: float, sources: tuple[EstimateKey, ...], gaze: FusedGaze, previous_direction: Vector | None
    ) -> None:
        """Switch to `sources`. `previous_direction` is the last continuous direction, or None if the eyes moved."""
        was_stable = time_s - self.start_s > MIN_SOURCE_DURATION_S
        self.offset = None
        if previous_direction and was_stable:
            self.offset = subtract_vectors(previous_direction, gaze.continuous_direction)
        self.sources = sources
        self.start_s = time_s

    def apply_offset(self, time_s: float, gaze: FusedGaze) -> FusedGaze:
        """Return `gaze` with the decayed offset added to its `continuity_offset`. `gaze.direction` is unchanged."""
        if self.offset is None:
            return gaze
        decay_factor = math.exp(-abs(time_s - self.start_s) / OFFSET_TIME_CONSTANT_S)
        continuity_offset = add_scaled(gaze.continuity_offset, self.offset, decay_factor)
        if decay_factor * math.hypot(*self.offset) < MIN_OFFSET_RAD:
            self.offset = None
        return gaze._replace(continuity_offset=continuity_offset)


def is_pupil_stationary(previous_observations: FrameObservations, current_observations: FrameObservations) -> bool:
    """Return whether either pupil is stationary in the image or relative to the head.

    The head-relative test alone would misclassify the head shift of a landmark measurement as a saccade.
    """
    if not 0 <= current_observations.time_s - previous_observations.time_s < MAX_FRAME_GAP_S:
        return False
    regions = zip(
        (previous_observations.head.left, previous_observations.head.right),
        (current_observations.head.left, current_observations.head.right),
        strict=True,
    )
    for (previous_region, region), previous_eye, eye in zip(
        regions, previous_observations.eyes, current_observations.eyes, strict=True
    ):
        if previous_eye.pupil and eye.pupil:
            pupil_shift_px = complex(eye.pupil.x - previous_eye.pupil.x, eye.pupil.y - previous_eye.pupil.y)
            head_shift_px = complex(region.x - previous_region.x, region.y - previous_region.y)
            shift_px = min(abs(pupil_shift_px), abs(pupil_shift_px - head_shift_px))
            if shift_px < MAX_STATIONARY_SHIFT_MM * region.px_per_mm:
                return True
    return False
