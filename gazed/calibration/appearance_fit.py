"""Calibration of the source `appearance`: a residual correction of its output rays."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gazed.calibration.appearance_frames import AppearanceFixation, average_fixation
from gazed.calibration.collection import REACTION_TIME_S, CalibrationTarget
from gazed.calibration.correction_fit import (
    APPEARANCE_PRIOR,
    ComplexArray,
    average_groups,
    compute_axis_sigma,
    cross_validate_correction,
    fit_correction,
    group_targets,
)
from gazed.calibration.fixation_selection import MIN_FIXATION_FRAMES
from gazed.calibration.strabismus import compute_complex_median
from gazed.gaze.appearance_correction import AppearanceCalibration, AppearanceFrame, combine_eyes
from gazed.gaze.pccr.records import BoolArray
from gazed.numeric.angles import Vector

PURSUIT_LAG_S = 0.1  # the source is too noisy to estimate the lag
PURSUIT_SEGMENT_FRAME_COUNT = 10
MAX_OFFSET_DEG = 25.0
MIN_OUTLIER_ERROR_DEG = 10.0  # from the median error
OUTLIER_TO_MEDIAN_RATIO = 3.0
MAX_GAIN_ERROR = 0.5  # a deviation is also tolerated up to this fraction of the angle from the mean target
MIN_GAIN_TEST_SIGMA_DEG = 4.0  # of the targets, per axis
MIN_GAIN = 0.3  # of gaze with respect to the target
MIN_VALIDATED_GROUP_COUNT = 5  # with fewer, cross-validation is too noisy to reject the correction
MODEL_SIGMA_WEIGHT = 1.0  # in targets, of the model's own sigma in the estimate of the held-out sigma


class AppearanceFit(NamedTuple):
    calibration: AppearanceCalibration | None  # None if gaze followed no target
    errors_deg: dict[int, float]  # by index of each target with a fixation; corrected if the target is used
    used_indices: set[int]
    held_out_error_deg: float | None  # the mean; None with a single target position


class _Segment(NamedTuple):
    target_index: int
    frames: Sequence[AppearanceFrame]
    targets_mm: Sequence[Vector]  # one per frame


def fit_appearance(targets: Mapping[int, CalibrationTarget], model_id: str) -> AppearanceFit:
    """Fit the correction to `targets`, whose keys are their indices in the report."""
    segments = _make_segments(targets)
    eye_errors_deg = _measure_eye_errors_deg(segments)
    disparity_deg = compute_complex_median(eye_errors_deg[:, 0] - eye_errors_deg[:, 1]) if len(eye_errors_deg) else 0j
    indexed_fixations = [(segment.target_index, _average_segment(segment, disparity_deg)) for segment in segments]
    fixations = [fixation for _, fixation in indexed_fixations if fixation]
    if not fixations:
        return AppearanceFit(None, {}, set(), None)
    target_indices = np.array([index for index, fixation in indexed_fixations if fixation])
    target_angles_deg, input_angles_deg, head_angles_deg, errors_deg, sigmas_deg, _ = np.array(fixations, complex).T

    inlier_mask = _find_inliers(target_angles_deg, errors_deg)
    calibration = held_out_error_deg = None
    if inlier_mask.any():
        group_indices = group_targets(target_angles_deg[inlier_mask])
        positions_deg = average_groups(input_angles_deg[inlier_mask], group_indices)
        group_errors_deg = average_groups(errors_deg[inlier_mask], group_indices)
        group_count = len(positions_deg)
        held_out_errors_deg = cross_validate_correction(
            positions_deg, np.tile(group_errors_deg, (group_count, 1)), APPEARANCE_PRIOR
        )
        if group_count >= MIN_VALIDATED_GROUP_COUNT and np.linalg.norm(held_out_errors_deg) > np.linalg.norm(
            group_errors_deg
        ):
            # Only the sigma is calibrated.
            held_out_errors_deg, group_errors_deg = group_errors_deg, np.zeros(group_count, complex)
        model_sigma_deg = float(sigmas_deg[inlier_mask].real.mean())
        sum_of_squares = (
            group_count * compute_axis_sigma(held_out_errors_deg) ** 2 + MODEL_SIGMA_WEIGHT * model_sigma_deg**2
        )
        sigma_deg = math.sqrt(sum_of_squares / (group_count + MODEL_SIGMA_WEIGHT))
        correction = fit_correction(positions_deg, group_errors_deg, APPEARANCE_PRIOR, sigma_deg)
        mean_head_angles_deg = complex(head_angles_deg[inlier_mask].mean())
        calibration = AppearanceCalibration(
            model_id, correction, _to_pair(disparity_deg), _to_pair(mean_head_angles_deg), model_sigma_deg
        )
        held_out_error_deg = float(np.abs(held_out_errors_deg).mean()) if group_count > 1 else None
        errors_deg += [correction.evaluate(input_position_deg)[0] for input_position_deg in input_angles_deg.tolist()]

    target_errors_deg, used_indices = {}, set()
    for index in np.unique(target_indices).tolist():
        target_mask = target_indices == index
        if inlier_mask[target_mask].mean() > 0.5:
            used_indices.add(index)
            target_mask &= inlier_mask
        target_errors_deg[index] = float(np.abs(errors_deg[target_mask]).mean())
    return AppearanceFit(calibration, target_errors_deg, used_indices, held_out_error_deg)


def measure_appearance_errors_deg(targets: Sequence[CalibrationTarget]) -> ComplexArray:
    """Return the uncorrected error of each eye (columns) in each binocular fixation (rows)."""
    return _measure_eye_errors_deg(_make_segments(dict(enumerate(targets))))


def _make_segments(targets: Mapping[int, CalibrationTarget]) -> list[_Segment]:
    segments = []
    for index, target in targets.items():
        frames = target.appearance_frames
        if len(frames) < MIN_FIXATION_FRAMES:
            continue
        if not target.moving:
            early_count = sum(frame.time_s < target.path[0][0] + REACTION_TIME_S for frame in frames)
            frames = frames[min(early_count, len(frames) // 2, len(frames) - MIN_FIXATION_FRAMES) :]
            segments.append(_Segment(index, frames, [target.point_mm] * len(frames)))
            continue
        path = np.array(target.path)
        frames = [frame for frame in frames if frame.time_s <= path[-1, 0]]
        times_s = [frame.time_s - PURSUIT_LAG_S for frame in frames]
        x, y, z = (np.interp(times_s, path[:, 0], path[:, column]).tolist() for column in (1, 2, 3))
        points_mm = list(zip(x, y, z, strict=True))
        for start_index in range(0, len(frames) - MIN_FIXATION_FRAMES + 1, PURSUIT_SEGMENT_FRAME_COUNT):
            frame_slice = slice(start_index, start_index + PURSUIT_SEGMENT_FRAME_COUNT)
            segments.append(_Segment(index, frames[frame_slice], points_mm[frame_slice]))
    return segments


def _average_segment(
    segment: _Segment, disparity_deg: complex, eye_index: int | None = None
) -> AppearanceFixation | None:
    """Average `segment` over both eyes, or only over the eye with index `eye_index` if it is not None."""
    rays, targets_mm = [], []
    for frame, target_mm in zip(segment.frames, segment.targets_mm, strict=True):
        estimates = tuple(estimate for estimate in frame.estimates if eye_index in (None, estimate.side))
        if estimates and (focus_distance_mm := math.dist(frame.origin_mm, target_mm)):
            rays.append(combine_eyes(frame._replace(estimates=estimates), focus_distance_mm, disparity_deg))
            targets_mm.append(target_mm)
    return average_fixation(rays, targets_mm) if len(rays) >= MIN_FIXATION_FRAMES else None


def _measure_eye_errors_deg(segments: Sequence[_Segment]) -> ComplexArray:
    fixation_pairs = [(_average_segment(segment, 0j, 0), _average_segment(segment, 0j, 1)) for segment in segments]
    rows = [
        (left_fixation.error_deg, right_fixation.error_deg)
        for left_fixation, right_fixation in fixation_pairs
        if left_fixation and right_fixation
    ]
    return np.array(rows, complex).reshape(-1, 2)


def _find_inliers(target_angles_deg: ComplexArray, errors_deg: ComplexArray) -> BoolArray:
    """Return the inlier mask of the fixations, by the deviation of `errors_deg` from their median.

    It is all false if that median reaches `MAX_OFFSET_DEG`, or if the gain of gaze over `target_angles_deg` is
    measurable and at most `MIN_GAIN`.
    """
    median_error_deg = compute_complex_median(errors_deg)
    deviations_deg = np.abs(errors_deg - median_error_deg)
    threshold_deg = max(MIN_OUTLIER_ERROR_DEG, OUTLIER_TO_MEDIAN_RATIO * float(np.median(deviations_deg)))
    gain_tolerances_deg = MAX_GAIN_ERROR * np.abs(target_angles_deg - target_angles_deg.mean())
    inlier_mask = np.asarray(deviations_deg <= np.maximum(threshold_deg, gain_tolerances_deg))
    centred_angles_deg = target_angles_deg[inlier_mask] - target_angles_deg[inlier_mask].mean()
    follows_targets = abs(median_error_deg) < MAX_OFFSET_DEG
    if compute_axis_sigma(centred_angles_deg) > MIN_GAIN_TEST_SIGMA_DEG:
        gain = (
            1
            + np.vdot(centred_angles_deg, errors_deg[inlier_mask]).real
            / np.vdot(centred_angles_deg, centred_angles_deg).real
        )
        follows_targets &= gain > MIN_GAIN
    return inlier_mask & follows_targets


def _to_pair(angle_deg: complex) -> tuple[float, float]:
    return angle_deg.real, angle_deg.imag
