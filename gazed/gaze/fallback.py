"""Gaze from the head pose alone, for a face whose eyes are not visible."""

import math
from typing import NamedTuple

from gazed.gaze.fusion import FusedGaze
from gazed.gaze.inputs import FrameObservations
from gazed.numeric.angles import Vector, angles_rad_to_direction, direction_to_angles_rad

GAZE_SIGMA_RAD = math.radians(13)  # of gaze around the head's forward direction, per axis
NOISE_SIGMA_RAD = math.radians(0.5)
OFFSET_TIME_CONSTANT_S = 0.5  # of the decay of the last observed eye-in-head angles
# During a shorter occlusion the fixation most likely continues, so the offset is held and only the variance grows.
OFFSET_HOLD_S = 0.3


class ObservedGaze(NamedTuple):
    """A gaze that was estimated from the eyes, with the observations of its frame."""

    gaze: FusedGaze
    observations: FrameObservations


def estimate_gaze_from_head(
    observations: FrameObservations, origin_mm: Vector, previous_gaze: ObservedGaze | None
) -> FusedGaze:
    """Return the head's forward direction, plus the decaying eye-in-head angles of `previous_gaze`."""
    head = observations.head
    yaw_rad, pitch_rad = math.radians(head.yaw_deg), math.radians(head.pitch_deg)
    bias_variance = GAZE_SIGMA_RAD**2
    if previous_gaze:
        previous_head = previous_gaze.observations.head
        elapsed_s = abs(observations.time_s - previous_gaze.observations.time_s)
        decay_factor = math.exp(-max(elapsed_s - OFFSET_HOLD_S, 0.0) / OFFSET_TIME_CONSTANT_S)
        previous_yaw_rad, previous_pitch_rad = direction_to_angles_rad(previous_gaze.gaze.continuous_direction)
        yaw_rad += decay_factor * (previous_yaw_rad - math.radians(previous_head.yaw_deg))
        pitch_rad += decay_factor * (previous_pitch_rad - math.radians(previous_head.pitch_deg))
        variance_decay = math.exp(-2 * elapsed_s / OFFSET_TIME_CONSTANT_S)
        bias_variance += variance_decay * (previous_gaze.gaze.bias_variance - bias_variance)
    return FusedGaze("head", origin_mm, angles_rad_to_direction(yaw_rad, pitch_rad), NOISE_SIGMA_RAD**2, bias_variance)
