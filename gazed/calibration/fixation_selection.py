"""Selection of the frames in which the subject fixated or pursued a target.

`errors_deg` are gaze angles minus target angles, of shape (frame count, 2).
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gazed.calibration.frames import PackedFrame, compute_binocular_angles_deg, restrict_to_eyes, unpack_frames
from gazed.gaze.pccr.observation import LOG_DISTANCE, EyeObservations
from gazed.gaze.pccr.records import BoolArray
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray

MIN_FIXATION_FRAMES = 5
MIN_BINOCULAR_FRACTION = 1 / 3  # of the frames of the more often valid eye; below this, only that eye is used

MIN_FIXATION_RADIUS_DEG = 0.7  # contains the drift and microsaccades of a fixation
FIXATION_RADIUS_SIGMAS = 3.0
MEDIAN_STEP_PER_SIGMA = math.sqrt(4 * math.log(2))  # between consecutive samples of isotropic Gaussian noise
MEMBERSHIP_RADIUS_FACTOR = 1.5
MAX_CLUSTER_COUNT = 4
MAX_CLUSTER_SEED_COUNT = 50

COMMON_ERROR_SIGMA_DEG = 3.0  # of uncalibrated gaze errors about their common offset
MIN_TARGET_SCORE = -1.0  # limits the influence of a target that was never fixated
ZERO_OFFSET_PRIOR_WEIGHT = 0.25

PURSUIT_LAGS_S = np.arange(0.0, 0.31, 0.02)  # candidates for the display latency plus the lag of smooth pursuit
PURSUIT_FIT_ITERATION_COUNT = 3

# The forward model is non-linear, so a mean over more head or target motion than this would be biased.
MAX_SEGMENT_HEAD_MOTION_MM = 20.0
MAX_SEGMENT_TARGET_MOTION_DEG = 2.0


class FixationCluster(NamedTuple):
    frames: EyeObservations
    mean_error_deg: FloatArray


def select_consistent_frames(packed_frames: Sequence[PackedFrame]) -> tuple[FloatArray, EyeObservations]:
    """Return the times and observations of the binocular frames in `packed_frames`.

    If they number fewer than `MIN_FIXATION_FRAMES`, or than `MIN_BINOCULAR_FRACTION` of the frames of the eye with more
    valid frames, return that eye's frames instead.
    """
    times_s, frames = unpack_frames(packed_frames)
    valid_counts = frames["valid"].sum(0)
    best_count = valid_counts.max()
    binocular_mask = frames["valid"].all(1)
    if binocular_mask.sum() >= min(max(MIN_FIXATION_FRAMES, MIN_BINOCULAR_FRACTION * best_count), best_count):
        return times_s[binocular_mask], frames[binocular_mask]
    best_side = valid_counts.argmax()
    restrict_to_eyes(frames, np.arange(2) == best_side)
    selected_mask = frames["valid"][:, best_side]
    return times_s[selected_mask], frames[selected_mask]


def select_frames_for_target(packed_frames: Sequence[PackedFrame], target_mm: Vector) -> EyeObservations:
    """Return the observations of `select_consistent_frames`, with their target set to `target_mm`."""
    _, frames = select_consistent_frames(packed_frames)
    frames["target_mm"] = target_mm
    return frames


def estimate_fixation_radius_deg(angles_deg: FloatArray) -> float:
    """Return the radius that contains a fixation, from the noise of consecutive `angles_deg`."""
    steps_deg = np.linalg.norm(np.diff(angles_deg, axis=0), axis=1)
    sigma_deg = float(np.median(steps_deg)) / MEDIAN_STEP_PER_SIGMA if len(steps_deg) else 0.0
    return max(MIN_FIXATION_RADIUS_DEG, FIXATION_RADIUS_SIGMAS * sigma_deg)


def find_frames_near_median(errors_deg: FloatArray, min_radius_deg: float = 0.0) -> BoolArray:
    distances_deg = np.linalg.norm(errors_deg - np.median(errors_deg, axis=0), axis=1)
    radius_deg = max(estimate_fixation_radius_deg(errors_deg), min_radius_deg)
    return np.asarray(distances_deg < MEMBERSHIP_RADIUS_FACTOR * radius_deg)


def find_frames_within_two_sigma(errors_deg: FloatArray) -> BoolArray:
    """Return the mask of `errors_deg` within two standard deviations of their mean (Brousseau's outlier rule)."""
    squared_distances = ((errors_deg - errors_deg.mean(0)) ** 2).sum(1)
    return np.asarray(squared_distances <= 2**2 * squared_distances.mean())


def cluster_fixations(errors_deg: FloatArray) -> list[BoolArray]:
    """Return a frame mask for each fixated position, the largest cluster first."""
    radius_deg = estimate_fixation_radius_deg(errors_deg)
    seed_points_deg = errors_deg[:: 1 + len(errors_deg) // MAX_CLUSTER_SEED_COUNT]
    neighbour_mask = np.linalg.norm(seed_points_deg[:, None] - errors_deg, axis=2) < radius_deg
    unassigned_mask = np.ones(len(errors_deg), bool)
    cluster_masks: list[BoolArray] = []
    while (
        len(cluster_masks) < MAX_CLUSTER_COUNT and (neighbour_counts := (neighbour_mask & unassigned_mask).sum(1)).any()
    ):
        centre_deg = errors_deg[neighbour_mask[neighbour_counts.argmax()] & unassigned_mask].mean(0)
        member_mask = unassigned_mask & (
            np.linalg.norm(errors_deg - centre_deg, axis=1) < MEMBERSHIP_RADIUS_FACTOR * radius_deg
        )
        if member_mask.sum() < MIN_FIXATION_FRAMES:
            break
        cluster_masks.append(member_mask)
        unassigned_mask &= ~member_mask
    return cluster_masks


def select_target_fixations(clusters_by_target: Mapping[int, Sequence[FixationCluster]]) -> dict[int, EyeObservations]:
    """Select one cluster for each target, preferring clusters with many frames and an error near the offset that most
    targets share. The candidates for that offset are zero and the mean error of each cluster.
    """
    all_errors_deg = [cluster.mean_error_deg for clusters in clusters_by_target.values() for cluster in clusters]
    offsets_deg = np.array([(0.0, 0.0), *all_errors_deg])

    def compute_log_likelihoods(error_deg: FloatArray) -> FloatArray:
        return np.asarray(-0.5 * ((offsets_deg - error_deg) ** 2).sum(1) / COMMON_ERROR_SIGMA_DEG**2)

    scores_by_target = {  # shape (cluster, offset)
        target: np.array([math.log(len(frames)) + compute_log_likelihoods(error_deg) for frames, error_deg in clusters])
        for target, clusters in clusters_by_target.items()
    }
    offset_scores = sum(target_scores.max(0).clip(MIN_TARGET_SCORE) for target_scores in scores_by_target.values())
    best_offset = np.argmax(offset_scores + ZERO_OFFSET_PRIOR_WEIGHT * compute_log_likelihoods(np.zeros(2)))
    return {
        target: clusters_by_target[target][int(target_scores[:, best_offset].argmax())].frames
        for target, target_scores in scores_by_target.items()
    }


def select_pursuit_frames(times_s: FloatArray, frames: EyeObservations, path: FloatArray) -> EyeObservations:
    """Return the frames in which gaze followed `path`, whose rows are (time_s, x, y, z).

    The target of each frame is set to the position on the path, delayed by the estimated lag.
    """

    def compute_lag_cost(lag_s: float) -> float:
        # On a straight path a lag is equivalent to an offset, so a longer lag must reduce the residuals clearly.
        set_path_targets(frames, times_s - lag_s, path)
        return float(np.median(_compute_pursuit_residuals_deg(frames))) * (1 + lag_s)

    set_path_targets(frames, times_s - min(PURSUIT_LAGS_S, key=compute_lag_cost), path)
    residuals_deg = _compute_pursuit_residuals_deg(frames)
    threshold_deg = max(MIN_FIXATION_RADIUS_DEG, FIXATION_RADIUS_SIGMAS * float(np.median(residuals_deg)))
    return frames[residuals_deg <= threshold_deg]


def set_path_targets(frames: EyeObservations, times_s: FloatArray, path: FloatArray) -> None:
    coordinates_mm = [np.interp(times_s, path[:, 0], path[:, column]) for column in (1, 2, 3)]
    frames["target_mm"] = np.stack(coordinates_mm, 1)[:, None]


def _compute_pursuit_residuals_deg(frames: EyeObservations) -> FloatArray:
    """Return the residuals of a robust affine fit of gaze to target, which absorbs the uncalibrated offset and gain."""
    gaze_angles_deg, target_angles_deg = compute_binocular_angles_deg(frames)
    design_matrix = np.column_stack([np.ones(len(target_angles_deg)), target_angles_deg])
    inlier_mask = np.ones(len(target_angles_deg), bool)
    for _ in range(PURSUIT_FIT_ITERATION_COUNT):
        coefficients = np.linalg.lstsq(design_matrix[inlier_mask], gaze_angles_deg[inlier_mask])[0]
        residuals_deg = np.linalg.norm(gaze_angles_deg - design_matrix @ coefficients, axis=1)
        inlier_mask = residuals_deg <= 2 * np.median(residuals_deg)
    return np.asarray(residuals_deg)


def split_into_segments(frames: EyeObservations) -> list[EyeObservations]:
    """Split `frames` into segments of at least `MIN_FIXATION_FRAMES`.

    A segment ends when the motion exceeds the combined limit of `MAX_SEGMENT_HEAD_MOTION_MM` and
    `MAX_SEGMENT_TARGET_MOTION_DEG`.
    """
    eye = frames[:, frames["valid"][0].argmax()]
    max_target_motion_mm = np.exp(eye["pose"][:, LOG_DISTANCE].mean()) * np.radians(MAX_SEGMENT_TARGET_MOTION_DEG)
    scaled_positions = np.hstack(
        [eye["origin_mm"] / MAX_SEGMENT_HEAD_MOTION_MM, eye["target_mm"] / max_target_motion_mm]
    )
    segments = []
    start_index = 0
    while start_index < len(frames):
        exceeds_limit = (
            np.linalg.norm(
                scaled_positions[start_index + MIN_FIXATION_FRAMES :] - scaled_positions[start_index], axis=1
            )
            > 1
        )
        can_split = exceeds_limit[: 1 - MIN_FIXATION_FRAMES].any()  # the remainder must also be long enough
        stop_index = start_index + MIN_FIXATION_FRAMES + int(exceeds_limit.argmax()) if can_split else len(frames)
        segments.append(frames[start_index:stop_index])
        start_index = stop_index
    return segments
