"""Calibration of the source `glints`: the eye parameters and, if cross-validation favours it, a correction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.calibration.collection import CalibrationTarget
from gazed.calibration.correction_fit import (
    GLINT_PRIOR,
    ComplexArray,
    average_groups,
    compute_axis_sigma,
    cross_validate_correction,
    fit_correction,
    group_targets,
)
from gazed.calibration.diagnostics import check_fitted_anatomy, check_uncalibrated_gaze, find_central_eyes
from gazed.calibration.fit import REFERENCE_NOISE_MM, EyeParameterFit
from gazed.calibration.fixation_selection import (
    MIN_FIXATION_FRAMES,
    FixationCluster,
    cluster_fixations,
    find_frames_within_two_sigma,
    select_consistent_frames,
    select_frames_for_target,
    select_pursuit_frames,
    select_target_fixations,
    set_path_targets,
    split_into_segments,
)
from gazed.calibration.frames import (
    FeatureNoise,
    average_frames,
    compute_eye_angles_deg,
    compute_gaze_errors_deg,
    estimate_feature_noise,
    restrict_to_eyes,
)
from gazed.calibration.report import FixationErrors
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.observation import FIRST_GLINT_ROW, EyeObservations
from gazed.gaze.pccr.options import EyeModel, EyeModelOptions, get_model_options
from gazed.gaze.pccr.records import BoolArray
from gazed.gaze.residual_correction import ResidualCorrection
from gazed.numeric.angles import project_azimuthal_deg
from gazed.numeric.arrays import FloatArray

MAX_SEGMENT_COUNT = 120  # more segments are subsampled, to bound the time of the fit
MAX_UNCALIBRATED_ERROR_DEG = 15.0
MIN_OUTLIER_ERROR_DEG = 1.5
OUTLIER_TO_MEDIAN_RATIO = 4.0

MIN_CORRECTION_GROUP_COUNT = 5
SIGNIFICANT_ERROR_RATIO = 0.8  # between the held-out errors of two models; a smaller difference may be chance
MIN_COVARIANCE_SCALE = 0.25
MIN_CORRECTION_BENEFIT_DEG = 0.02
# Noisy features are biased too. The eye's shape would absorb that bias, and extrapolate it beyond the targets, which
# cross-validation among the targets does not reveal. A correction of a nearly fixed shape is then the default.
NOISY_SHAPE_SIGMA_SCALE = 0.1


class GlintModel(NamedTuple):
    fit: EyeParameterFit
    correction: ResidualCorrection | None
    errors_deg: FloatArray  # of each fixation and eye of the fit, after the correction
    error_floor_rad: float  # the sigma per axis that the covariance of the parameters does not explain
    held_out_error_deg: float | None  # the mean; None with a single target position
    covariance_scale: float = 1.0  # below 1 if the held-out errors are smaller than the covariance predicts


class GlintFit(NamedTuple):
    model: GlintModel | None  # None if no fixation is an inlier
    errors: FixationErrors
    target_indices: Sequence[int]  # of each fixation
    reliable: BoolArray  # whether each fixation has two or more glints, all central, on every valid eye
    warnings: list[str]


class _CrossValidation(NamedTuple):
    """Binocular means of each group of targets, as complex angles."""

    positions_deg: ComplexArray  # of gaze
    errors_deg: ComplexArray
    fold_errors_deg: ComplexArray  # row i is for the parameters that are fitted without group i
    parameter_variance: float  # per axis in deg², of the held-out errors, as the folds' covariances predict it


def fit_glints(geometry: RigGeometry, targets: Sequence[CalibrationTarget], eye_model: EyeModel) -> GlintFit:
    """Fit the eye parameters of `eye_model` to `targets`. Raise LinAlgError if the fit diverges."""
    options = get_model_options(eye_model)
    segments, target_indices = _select_segments(targets, options)
    if not segments:
        no_fixations = np.zeros((0, 2), bool)
        return GlintFit(
            None, FixationErrors(np.zeros((0, 2, 2)), no_fixations, no_fixations), [], np.zeros(0, bool), []
        )
    fixations = np.array([average_frames(segment) for segment in segments])
    noise = estimate_feature_noise(segments)
    warnings = check_uncalibrated_gaze(fixations, geometry)
    glint_counts = (fixations["feature_weights"][..., FIRST_GLINT_ROW:] > 0).sum(-1)
    is_central = find_central_eyes(fixations, geometry)
    is_reliable = fixations["valid"].any(1) & ((is_central & (glint_counts > 1)) == fixations["valid"]).all(1)
    fixation_errors = _reject_outliers(geometry, fixations, eye_model, noise)
    inlier_mask = fixation_errors.inliers
    if not inlier_mask.any():
        return GlintFit(None, fixation_errors, target_indices, is_reliable, warnings)
    parameter_fit = EyeParameterFit(geometry, _copy_inliers(fixations, inlier_mask), eye_model, noise)
    parameter_fit.run_fit()
    if options.checks_fitted_anatomy and (central_inliers := inlier_mask & is_central).any():
        central_fit = parameter_fit
        if (central_inliers != inlier_mask).any():  # peripheral glints would distort the fit of the others too
            central_fit = EyeParameterFit(geometry, _copy_inliers(fixations, central_inliers), eye_model, noise)
            central_fit.run_fit()
        warnings += check_fitted_anatomy(central_fit, noise)
    glint_model = _select_model(geometry, _copy_inliers(fixations, inlier_mask), eye_model, noise, parameter_fit)
    fixation_errors.errors_deg[inlier_mask] = glint_model.errors_deg[inlier_mask[inlier_mask.any(1)]]
    return GlintFit(glint_model, fixation_errors, target_indices, is_reliable, warnings)


def measure_glint_errors_deg(targets: Sequence[CalibrationTarget]) -> ComplexArray:
    """Return the median uncalibrated error of each eye (columns) on each target with binocular frames (rows)."""
    rows = []
    for target in targets:
        if len(target.frames) < MIN_FIXATION_FRAMES:
            continue
        times_s, frames = select_consistent_frames(target.frames)
        if frames["valid"].all():
            set_path_targets(frames, times_s, np.array(target.path))
            rows.append(np.median(np.subtract(*compute_eye_angles_deg(frames)), axis=0) @ (1, 1j))
    return np.array(rows, complex).reshape(-1, 2)


def _select_model(
    geometry: RigGeometry,
    fixations: EyeObservations,
    eye_model: EyeModel,
    noise: FeatureNoise,
    parameter_fit: EyeParameterFit,
) -> GlintModel:
    """Return `parameter_fit` alone or a fit with a correction, whichever has the smaller held-out error."""
    eye_weights = fixations["valid"] / fixations["valid"].sum(1, keepdims=True)
    to_targets_mm = np.where(fixations["valid"][..., None], fixations["target_mm"] - fixations["origin_mm"], 0.0)
    mean_directions = np.einsum("ne,nei->ni", eye_weights, to_targets_mm)
    target_angles_deg = np.array([project_azimuthal_deg(tuple(direction)) for direction in mean_directions.tolist()])
    group_indices = group_targets(target_angles_deg)

    def cross_validate(candidate_fit: EyeParameterFit) -> _CrossValidation:
        fold_errors_rad, variances = candidate_fit.cross_validate(group_indices)
        errors_deg = average_groups(_average_eyes_deg(candidate_fit.gaze_errors_rad, eye_weights), group_indices)
        fold_errors_deg = average_groups(_average_eyes_deg(fold_errors_rad, eye_weights), group_indices)
        positions_deg = average_groups(target_angles_deg, group_indices) + errors_deg
        return _CrossValidation(
            positions_deg, errors_deg, fold_errors_deg, math.degrees(1) ** 2 * float(variances.mean())
        )

    uncorrected_model = GlintModel(
        parameter_fit, None, np.degrees(parameter_fit.gaze_errors_rad), parameter_fit.residual_sigma_rad, None
    )
    group_count = group_indices.max() + 1
    if group_count == 1:
        return uncorrected_model
    validation = cross_validate(parameter_fit)
    held_out_errors_deg = np.diagonal(validation.fold_errors_deg)
    unexplained_variance = max(compute_axis_sigma(held_out_errors_deg) ** 2 - validation.parameter_variance, 0.0)
    min_floor_rad = 0.0 if group_count >= MIN_CORRECTION_GROUP_COUNT else parameter_fit.residual_sigma_rad
    uncorrected_model = uncorrected_model._replace(
        error_floor_rad=max(math.radians(math.sqrt(unexplained_variance)), min_floor_rad),
        held_out_error_deg=float(np.abs(held_out_errors_deg).mean()),
    )
    if group_count < MIN_CORRECTION_GROUP_COUNT or not get_model_options(eye_model).corrects_residuals:
        return uncorrected_model
    variance_ratio = compute_axis_sigma(held_out_errors_deg) ** 2 / validation.parameter_variance
    uncorrected_model = uncorrected_model._replace(covariance_scale=min(max(variance_ratio, MIN_COVARIANCE_SCALE), 1.0))

    uncorrected_sigma_deg = compute_axis_sigma(held_out_errors_deg)
    max_sigma_deg = min(
        SIGNIFICANT_ERROR_RATIO * uncorrected_sigma_deg, uncorrected_sigma_deg - MIN_CORRECTION_BENEFIT_DEG
    )
    if noise.sigma_mm > REFERENCE_NOISE_MM:
        max_sigma_deg = uncorrected_sigma_deg / SIGNIFICANT_ERROR_RATIO
        parameter_fit = EyeParameterFit(geometry, fixations, eye_model, noise, NOISY_SHAPE_SIGMA_SCALE)
        parameter_fit.run_fit()
        validation = cross_validate(parameter_fit)
    corrected_errors_deg = cross_validate_correction(validation.positions_deg, validation.fold_errors_deg, GLINT_PRIOR)
    sigma_deg = compute_axis_sigma(corrected_errors_deg)
    if not sigma_deg < max_sigma_deg:
        return uncorrected_model
    correction = fit_correction(validation.positions_deg, validation.errors_deg, GLINT_PRIOR, sigma_deg)
    positions_deg = target_angles_deg + _average_eyes_deg(parameter_fit.gaze_errors_rad, eye_weights)
    offsets_deg = np.array([correction.evaluate(position_deg)[0] for position_deg in positions_deg.tolist()])
    errors_deg = (
        np.degrees(parameter_fit.gaze_errors_rad) + np.column_stack([offsets_deg.real, offsets_deg.imag])[:, None]
    )
    return GlintModel(
        parameter_fit, correction, errors_deg, math.radians(sigma_deg), float(np.abs(corrected_errors_deg).mean())
    )


def _average_eyes_deg(errors_rad: FloatArray, eye_weights: FloatArray) -> ComplexArray:
    """Reduce the last two axes of `errors_rad`, the eye and the direction, to one complex angle."""
    return np.asarray((eye_weights * (np.degrees(errors_rad) @ (1, 1j))).sum(-1))


def _select_segments(
    targets: Sequence[CalibrationTarget], options: EyeModelOptions
) -> tuple[list[EyeObservations], list[int]]:
    """Return the segments of frames in which gaze was on a target, and the index of each segment's target."""
    frames_by_target: dict[int, EyeObservations] = {}
    clusters_by_target: dict[int, list[FixationCluster]] = {}
    for index, target in enumerate(targets):
        if len(target.frames) < MIN_FIXATION_FRAMES:
            continue
        if target.moving:
            times_s, frames = select_consistent_frames(target.frames)
            on_path = times_s <= target.path[-1][0]
            if on_path.sum() >= MIN_FIXATION_FRAMES:
                frames_by_target[index] = select_pursuit_frames(
                    times_s[on_path], frames[on_path], np.array(target.path)
                )
        elif clusters := _find_fixation_clusters(target, options):
            clusters_by_target[index] = clusters
    frames_by_target |= select_target_fixations(clusters_by_target)

    segments_by_target = {index: split_into_segments(frames) for index, frames in frames_by_target.items()}
    stride = 1 + sum(map(len, segments_by_target.values())) // MAX_SEGMENT_COUNT
    indexed_segments = [
        (segment, index) for index, segments in segments_by_target.items() for segment in segments[::stride]
    ]
    return [segment for segment, _ in indexed_segments], [index for _, index in indexed_segments]


def _find_fixation_clusters(target: CalibrationTarget, options: EyeModelOptions) -> list[FixationCluster]:
    frames = select_frames_for_target(target.frames, target.point_mm)
    errors_deg = compute_gaze_errors_deg(frames)
    cluster_masks = (
        cluster_fixations(errors_deg) if options.clusters_fixations else [find_frames_within_two_sigma(errors_deg)]
    )
    return [FixationCluster(frames[mask], errors_deg[mask].mean(0)) for mask in cluster_masks]


def _reject_outliers(
    geometry: RigGeometry, fixations: EyeObservations, eye_model: EyeModel, noise: FeatureNoise
) -> FixationErrors:
    gaze_angles_deg, target_angles_deg = compute_eye_angles_deg(fixations)
    errors_deg = gaze_angles_deg - target_angles_deg
    inlier_mask = fixations["valid"] & (np.linalg.norm(errors_deg, axis=-1) < MAX_UNCALIBRATED_ERROR_DEG)
    if inlier_mask.any() and get_model_options(eye_model).rejects_outlier_targets:
        parameter_fit = EyeParameterFit(geometry, _copy_inliers(fixations, inlier_mask), eye_model, noise)
        parameter_fit.run_robust_fit()
        errors_deg[inlier_mask] = np.degrees(parameter_fit.gaze_errors_rad[inlier_mask[inlier_mask.any(1)]])
        inlier_mask &= ~_find_outliers(errors_deg, inlier_mask)
    return FixationErrors(errors_deg, fixations["valid"], inlier_mask)


def _copy_inliers(fixations: EyeObservations, inlier_mask: BoolArray) -> EyeObservations:
    """Copy the `fixations` that have an eye in `inlier_mask`, and invalidate each eye that is not an inlier."""
    has_inlier = inlier_mask.any(1)
    inlier_fixations = fixations[has_inlier]
    restrict_to_eyes(inlier_fixations, inlier_mask[has_inlier])
    return inlier_fixations


def _find_outliers(errors_deg: FloatArray, inlier_mask: BoolArray) -> BoolArray:
    magnitudes_deg = np.linalg.norm(errors_deg, axis=-1)
    threshold_deg = max(MIN_OUTLIER_ERROR_DEG, OUTLIER_TO_MEDIAN_RATIO * float(np.median(magnitudes_deg[inlier_mask])))
    # If one eye is an outlier and the other is close to being one, the subject did not fixate the target.
    off_target = (
        inlier_mask.all(1) & (magnitudes_deg.max(1) > threshold_deg) & (magnitudes_deg.min(1) > threshold_deg / 2)
    )
    return np.asarray((magnitudes_deg > threshold_deg) | off_target[:, None])
