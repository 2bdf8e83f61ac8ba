"""The per-target entries of a calibration report, and the criteria for accepting a calibration."""

from typing import NamedTuple

import numpy as np

from gazed.calibration.collection import CalibrationTarget, FaultCounts
from gazed.calibration.fixation_selection import MIN_FIXATION_FRAMES
from gazed.gaze.pccr.eye_model import SIDES
from gazed.gaze.pccr.records import BoolArray
from gazed.messages import CalibrationReport, TargetReport
from gazed.numeric.arrays import FloatArray

MAX_ACCEPTED_ERRORS_DEG = {"glints": 3.0, "appearance": 6.0}  # of the mean over the targets of each source


class FixationErrors(NamedTuple):
    """The gaze errors of a calibration's fixations. The first two axes of each array are the fixation and the eye."""

    errors_deg: FloatArray  # (n, 2, 2): calibrated for inliers, and from an earlier stage of the fit for outliers
    valid: BoolArray
    inliers: BoolArray

    def select(self, mask: BoolArray) -> "FixationErrors":
        return FixationErrors(self.errors_deg[mask], self.valid[mask], self.inliers[mask])


def fill_target_report(target_report: TargetReport, target: CalibrationTarget, fixation_errors: FixationErrors) -> None:
    """Set the errors and problems of `target_report` from the `fixation_errors` on `target`."""
    errors_deg, valid_mask, inlier_mask = fixation_errors
    is_eye_used = inlier_mask.sum(0) > valid_mask.sum(0) / 2
    target_report.used = bool(is_eye_used.any())
    target_report.source = "glints" if valid_mask.any() else "none"
    eye_errors_deg: list[float | None] = [None, None]
    problems: list[str | None] = [None, None]
    for eye_index, fault_counts in enumerate(target.fault_counts):
        if not valid_mask[:, eye_index].any():
            problems[eye_index] = _explain_missing_fixation(fault_counts, target.frame_count)
        elif is_eye_used[eye_index]:
            eye_errors_deg[eye_index] = _compute_mean_magnitude(errors_deg[inlier_mask[:, eye_index], eye_index])
        else:
            eye_errors_deg[eye_index] = _compute_mean_magnitude(errors_deg[valid_mask[:, eye_index], eye_index])
            failure_reason = "inconsistent with the other eye" if target_report.used else "looked elsewhere"
            problems[eye_index] = f"{failure_reason}, {eye_errors_deg[eye_index]:.1f} degrees from the target"
    target_report.left_error_deg, target_report.right_error_deg = eye_errors_deg
    target_report.left_problem, target_report.right_problem = problems
    target_report.error_deg = _compute_binocular_error_deg(
        errors_deg, inlier_mask if target_report.used else valid_mask
    )


def fill_appearance_report(target_report: TargetReport, error_deg: float, is_used: bool) -> None:
    """Replace the results in `target_report` with those of the source `appearance`, which has no errors per eye."""
    target_report.source = "appearance"
    target_report.used = is_used
    target_report.error_deg = error_deg
    target_report.left_error_deg = target_report.right_error_deg = None
    problem = None if is_used else f"looked elsewhere, {error_deg:.1f} degrees from the target"
    target_report.left_problem = target_report.right_problem = problem


def set_eye_problem(target_report: TargetReport, side: int, problem: str) -> None:
    setattr(target_report, f"{SIDES[side]}_problem", problem)


def _explain_missing_fixation(fault_counts: FaultCounts, frame_count: int) -> str:
    has_too_few_frames = frame_count < MIN_FIXATION_FRAMES
    if sum(fault_counts.values()) > frame_count / 2 or (fault_counts and has_too_few_frames):
        return max(fault_counts, key=fault_counts.__getitem__)
    if has_too_few_frames:
        return f"shown for {frame_count} frames; at least {MIN_FIXATION_FRAMES} are required"
    return "no fixation was detected"


def _compute_binocular_error_deg(errors_deg: FloatArray, included_mask: BoolArray) -> float | None:
    """Return the mean magnitude of `errors_deg` averaged over the `included_mask` eyes, or None if there are none."""
    has_eye = included_mask.any(1)
    if not has_eye.any():
        return None
    error_sums_deg = np.where(included_mask[..., None], errors_deg, 0).sum(1)
    return _compute_mean_magnitude(error_sums_deg[has_eye] / included_mask.sum(1, keepdims=True)[has_eye])


def _compute_mean_magnitude(vectors: FloatArray) -> float:
    return float(np.linalg.norm(vectors, axis=-1).mean())


def find_rejection_reason(report: CalibrationReport) -> str | None:
    failed_targets = [target_report for target_report in report.targets if not target_report.used]
    if 2 * len(failed_targets) >= len(report.targets):
        first_failure = f"target {failed_targets[0].target}: {format_target_problems(failed_targets[0])}"
        return f"{len(failed_targets)} of {len(report.targets)} targets failed; {first_failure}"
    for source, max_error_deg in MAX_ACCEPTED_ERRORS_DEG.items():
        errors_deg = [
            target_report.error_deg or 0.0
            for target_report in report.targets
            if target_report.used and target_report.source == source
        ]
        is_main_source = source == "glints" or 2 * len(errors_deg) > len(report.targets)
        if errors_deg and is_main_source and (mean_error_deg := np.mean(errors_deg)) > max_error_deg:
            return (
                f"the mean error of {mean_error_deg:.1f} degrees exceeds the limit of {max_error_deg:g}; "
                "check the target positions and the rig file"
            )
    return None


def format_target_problems(target_report: TargetReport) -> str:
    """Return the reasons why eyes were excluded from the target of `target_report`, or an empty string if no eye was
    excluded.
    """
    if target_report.left_problem and target_report.left_problem == target_report.right_problem:
        return f"both eyes: {target_report.left_problem}"
    problems = (target_report.left_problem, target_report.right_problem)
    return "; ".join(f"{eye_name} eye: {problem}" for eye_name, problem in zip(SIDES, problems, strict=True) if problem)
