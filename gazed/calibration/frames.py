"""Storage of observed frames, and their reduction to mean observations and noise statistics.

A sequence of frames is an `EyeObservations` array of shape (frame count, 2).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.gaze.pccr.observation import (
    EYE_OBSERVATION_DTYPE,
    FIRST_GLINT_ROW,
    LOG_DISTANCE,
    PUPIL_ROW,
    EyeObservations,
)
from gazed.gaze.pccr.records import BoolArray
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import directions_to_angles_deg

MIN_FEATURE_VISIBILITY = 0.3  # a feature that is visible in a smaller fraction of frames is excluded from their mean


class PackedFrame(NamedTuple):
    """The two observations of one frame as bytes, which are immutable and fast to concatenate."""

    time_s: float
    observations: bytes


class FeatureNoise(NamedTuple):
    scale: float  # ratio of the measured sigma to the one that the extractor reports
    sigma_mm: float  # the measured sigma of one feature, at the eye


def unpack_frames(frames: Sequence[PackedFrame]) -> tuple[FloatArray, EyeObservations]:
    """Return the times of `frames`, and a writable copy of their observations."""
    buffer = bytearray().join(frame.observations for frame in frames)
    return np.array([frame.time_s for frame in frames]), np.frombuffer(buffer, EYE_OBSERVATION_DTYPE).reshape(-1, 2)


def restrict_to_eyes(observations: EyeObservations, eye_mask: BoolArray) -> None:
    """Invalidate the elements of `observations` for which `eye_mask` is False."""
    observations["valid"] &= eye_mask
    observations["feature_weights"] *= eye_mask[..., None]


def exclude_side(packed_frames: Sequence[PackedFrame], side: int) -> list[PackedFrame]:
    """Return the frames in which the other eye is valid, with the eye `side` invalidated."""
    _, frames = unpack_frames(packed_frames)
    restrict_to_eyes(frames, np.arange(2) != side)
    return [
        PackedFrame(packed_frame.time_s, frame.tobytes())
        for packed_frame, frame in zip(packed_frames, frames, strict=True)
        if frame["valid"].any()
    ]


def compute_eye_angles_deg(observations: EyeObservations) -> tuple[FloatArray, FloatArray]:
    """Return the yaw and pitch of each eye's gaze, and those of the direction from that eye to its target."""
    to_target_mm = observations["target_mm"] - observations["origin_mm"]
    return directions_to_angles_deg(observations["direction"]), directions_to_angles_deg(to_target_mm)


def compute_binocular_angles_deg(frames: EyeObservations) -> tuple[FloatArray, FloatArray]:
    """Return `compute_eye_angles_deg` averaged over the valid eyes, each of shape (frame count, 2)."""
    eye_weights = (frames["valid"] / frames["valid"].sum(1, keepdims=True))[..., None]
    gaze_angles_deg, target_angles_deg = compute_eye_angles_deg(frames)
    return (eye_weights * gaze_angles_deg).sum(1), (eye_weights * target_angles_deg).sum(1)


def compute_gaze_errors_deg(frames: EyeObservations) -> FloatArray:
    """Return the binocular gaze angles minus the target angles, shape (frame count, 2)."""
    gaze_angles_deg, target_angles_deg = compute_binocular_angles_deg(frames)
    return gaze_angles_deg - target_angles_deg


def average_frames(frames: EyeObservations) -> EyeObservations:
    """Return the mean observations, shape (2,), of `frames` with the same valid eyes.

    Each feature weight is the inverse sigma of the mean feature.
    """
    mean = frames[len(frames) // 2].copy()
    for field_name in ("pose", "parameters", "pupil_diameter_mm", "target_mm", "origin_mm", "direction"):
        mean[field_name] = frames[field_name].mean(0)
    left_singular, _, right_singular = np.linalg.svd(frames["orbit_axes"].mean(0))
    mean["orbit_axes"] = left_singular @ right_singular  # the nearest orthogonal matrix

    # Glints are averaged relative to the pupil, so that head motion does not bias one that is missing in some frames.
    visible_mask = frames["feature_weights"] > 0
    pupil_positions = frames["features"][:, :, PUPIL_ROW, None]
    offset_sums = np.where(visible_mask[..., None], frames["features"] - pupil_positions, 0).sum(0)
    mean["features"] = pupil_positions.mean(0) + offset_sums / np.maximum(visible_mask.sum(0), 1)[..., None]

    included_mask = visible_mask.mean(0) >= MIN_FEATURE_VISIBILITY
    mean["feature_weights"] = np.sqrt((frames["feature_weights"] ** 2).sum(0)) * included_mask
    mean["valid"] = included_mask[:, PUPIL_ROW]
    restrict_to_eyes(mean, included_mask[:, FIRST_GLINT_ROW:].any(1))
    return mean


def estimate_feature_noise(segments: Sequence[EyeObservations]) -> FeatureNoise:
    """Estimate the noise from the frame-to-frame differences of the pupil-to-glint vectors within each segment."""
    variance_ratios = []
    variances_mm2 = []
    for frames in segments:
        weights = frames["feature_weights"]
        feature_variances = np.divide(1, weights**2, out=np.full(weights.shape, np.inf), where=weights > 0)
        vector_variances = feature_variances[..., FIRST_GLINT_ROW:] + feature_variances[..., PUPIL_ROW, None]
        reported_variances = vector_variances[1:] + vector_variances[:-1]
        pupil_glint_vectors = frames["features"][:, :, FIRST_GLINT_ROW:] - frames["features"][:, :, PUPIL_ROW, None]
        squared_differences = (np.diff(pupil_glint_vectors, axis=0) ** 2).mean(-1)
        visible_mask = np.isfinite(reported_variances)
        variance_ratios.append(squared_differences[visible_mask] / reported_variances[visible_mask])
        squared_distances_mm2 = np.exp(2 * frames["pose"][1:, :, LOG_DISTANCE, None])
        # Each difference contains the noise of four features: a pupil and a glint in two frames.
        variances_mm2.append((squared_differences * squared_distances_mm2)[visible_mask] / 4)
    sample_count = max(sum(map(len, variance_ratios)), 1)
    return FeatureNoise(
        scale=math.sqrt(np.concatenate(variance_ratios).sum() / sample_count),
        sigma_mm=math.sqrt(np.concatenate(variances_mm2).sum() / sample_count),
    )
