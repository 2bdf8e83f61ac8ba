"""Computation of a profile and a calibration report from the collected targets."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gazed.calibration.appearance_fit import AppearanceFit, fit_appearance, measure_appearance_errors_deg
from gazed.calibration.collection import CalibrationTarget
from gazed.calibration.diagnostics import check_glint_matches
from gazed.calibration.glint_fit import GlintFit, GlintModel, fit_glints, measure_glint_errors_deg
from gazed.calibration.profile import MEAN_ERROR_PER_SIGMA, Profile, get_excluded_side
from gazed.calibration.report import (
    fill_appearance_report,
    fill_target_report,
    find_rejection_reason,
    set_eye_problem,
)
from gazed.calibration.strabismus import (
    APPEARANCE_DISPARITY_LIMITS,
    GLINT_DISPARITY_LIMITS,
    find_deviating_side,
    find_inconsistent_side,
)
from gazed.gaze.pccr.eye_model import SIDES, EyeParameters, get_uncalibrated_prior
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.options import EyeModel, get_model_options
from gazed.messages import CalibrationReport, EyeChoice, TargetReport


class CalibrationOptions(NamedTuple):
    model: EyeModel
    eyes: EyeChoice
    appearance_model_id: str


class _RejectedEye(NamedTuple):
    side: int
    reason: str  # the predicate of a sentence about the eye


def calibrate_subject(
    rig_geometry: RigGeometry, targets: Sequence[CalibrationTarget], options: CalibrationOptions
) -> tuple[CalibrationReport, Profile | None]:
    """Calibrate each source that has frames in `targets`. The profile is None unless the report is accepted."""
    report = CalibrationReport(accepted=False, warnings=check_glint_matches(targets, rig_geometry))
    report.targets = [
        TargetReport(target=index, point_mm=target.point_mm, moving=target.moving)
        for index, target in enumerate(targets)
    ]
    try:
        with np.errstate(all="ignore"):  # a diverging fit produces NaN, which the validation of Profile rejects
            profile = _fit_sources(rig_geometry, targets, options, report)
    except (np.linalg.LinAlgError, msgspec.ValidationError):
        report.problem = "the fit gave no valid eye parameters; check the target positions and the rig file"
        return report, None
    report.accepted = profile is not None
    return report, profile


def _fit_sources(
    geometry: RigGeometry, targets: Sequence[CalibrationTarget], options: CalibrationOptions, report: CalibrationReport
) -> Profile | None:
    """Complete `report`, and return the profile unless `report` has a problem."""
    has_mismatched_glints = bool(report.warnings)
    rejected_eye = _find_rejected_eye(targets, options)
    if rejected_eye:
        targets = [target.exclude_eye(rejected_eye.side) for target in targets]
    glints = fit_glints(geometry, targets, options.model)
    report.warnings += glints.warnings
    for target, target_report in zip(targets, report.targets, strict=True):
        fill_target_report(
            target_report, target, glints.errors.select(np.equal(glints.target_indices, target_report.target))
        )
        if rejected_eye:
            set_eye_problem(target_report, rejected_eye.side, rejected_eye.reason)
    if not rejected_eye and (rejected_eye := _find_unusable_eye(glints, options.model)):
        targets = [target.exclude_eye(rejected_eye.side) for target in targets]

    # Accepting a calibration of the other source would hide a wrong rig file.
    fixated_targets = {} if has_mismatched_glints else _select_fixated_targets(targets, report, glints)
    appearance_fit = fit_appearance(fixated_targets, options.appearance_model_id)
    for index, error_deg in appearance_fit.errors_deg.items():
        if not report.targets[index].used:
            fill_appearance_report(report.targets[index], error_deg, index in appearance_fit.used_indices)
            if rejected_eye:
                set_eye_problem(report.targets[index], rejected_eye.side, rejected_eye.reason)

    target_errors_deg = [
        target_report.error_deg
        for target_report in report.targets
        if target_report.used and target_report.error_deg is not None
    ]
    report.error_deg = float(np.mean(target_errors_deg)) if target_errors_deg else None
    report.held_out_error_deg = (glints.model or appearance_fit).held_out_error_deg
    report.problem = find_rejection_reason(report)
    if report.problem or not (glints.model or appearance_fit.calibration):
        return None
    if rejected_eye and get_excluded_side(options.eyes) is None:
        report.warnings.append(f"the {SIDES[rejected_eye.side]} eye {rejected_eye.reason}; gaze follows the other eye")
    if len(geometry.led_positions_mm) and not glints.model:
        report.warnings.append("no target had usable glints, so only the source appearance is calibrated")
    return _make_profile(glints.model, appearance_fit, options, rejected_eye)


def _find_rejected_eye(targets: Sequence[CalibrationTarget], options: CalibrationOptions) -> _RejectedEye | None:
    """Return the eye that `options.eyes` excludes, or whose uncalibrated gaze does not follow `targets`."""
    if (side := get_excluded_side(options.eyes)) is not None:
        return _RejectedEye(side, "was not selected")
    if not get_model_options(options.model).selects_fixating_eye:
        return None
    if any(target.frames for target in targets):
        errors_deg, disparity_limits = measure_glint_errors_deg(targets), GLINT_DISPARITY_LIMITS
    else:
        errors_deg, disparity_limits = measure_appearance_errors_deg(targets), APPEARANCE_DISPARITY_LIMITS
    if (side := find_deviating_side(errors_deg, disparity_limits)) is None:
        return None
    deviation_deg = np.median(np.abs(errors_deg[:, 0] - errors_deg[:, 1]))
    return _RejectedEye(side, f"deviated from the other eye by {deviation_deg:.0f} degrees")


def _find_unusable_eye(glints: GlintFit, eye_model: EyeModel) -> _RejectedEye | None:
    if not glints.model:
        return None
    for side in np.flatnonzero(~glints.errors.inliers.any(0)).tolist():
        return _RejectedEye(side, "was never usable")
    if not get_model_options(eye_model).selects_fixating_eye:
        return None
    reliable_indices = np.compress(glints.reliable, glints.target_indices).tolist()
    inconsistent_side = find_inconsistent_side(glints.errors.select(glints.reliable), reliable_indices)
    return None if inconsistent_side is None else _RejectedEye(inconsistent_side, "deviated on several targets")


def _select_fixated_targets(
    targets: Sequence[CalibrationTarget], report: CalibrationReport, glints: GlintFit
) -> dict[int, CalibrationTarget]:
    """Return `targets` by index, except those that reliable `glints` show were not fixated."""
    reliable_indices = set(np.compress(glints.reliable, glints.target_indices).tolist())
    return {
        index: target
        for index, target in enumerate(targets)
        if report.targets[index].used or index not in reliable_indices
    }


def _make_profile(
    glints: GlintModel | None,
    appearance_fit: AppearanceFit,
    options: CalibrationOptions,
    rejected_eye: _RejectedEye | None,
) -> Profile:
    """Convert the fits `glints` and `appearance_fit` to a `Profile`.

    Raise msgspec.ValidationError if a fitted value is out of range.
    """
    profile_fields: dict[str, Any] = {
        "model": options.model,
        "has_eye_fit": glints is not None,
        "appearance": appearance_fit.calibration,
        "eyes": options.eyes,
        "rejected_eye": SIDES[rejected_eye.side] if rejected_eye else None,
    }
    if glints:
        parameters, covariance = glints.fit.parameters, glints.covariance_scale * glints.fit.covariance
        profile_fields["eye_distance_mm"] = glints.fit.eye_spacing_mm
        profile_fields["error_floor_deg"] = math.degrees(glints.error_floor_rad)
        profile_fields["error_deg"] = (
            glints.held_out_error_deg or MEAN_ERROR_PER_SIGMA * profile_fields["error_floor_deg"]
        )
        profile_fields["glint_correction"] = glints.correction
    else:
        assert appearance_fit.calibration
        parameters, covariance = get_uncalibrated_prior(options.model)
        profile_fields["eye_distance_mm"] = None
        profile_fields["error_deg"] = MEAN_ERROR_PER_SIGMA * appearance_fit.calibration.correction.held_out_sigma_deg
    for side, parameter_values in zip(SIDES, parameters.reshape(2, -1).tolist(), strict=True):
        profile_fields[side] = dict(zip(EyeParameters.__struct_fields__, parameter_values, strict=True))
    profile_fields["covariance"] = covariance.tolist()
    return msgspec.convert(msgspec.to_builtins(profile_fields), Profile)
