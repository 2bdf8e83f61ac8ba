"""The validation metrics, for the report, the command's output and the console. Field names are the JSON keys."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

import msgspec
import numpy as np

from gazed.analysis.validation.trial import GazeSignal, ValidationTrial
from gazed.messages import Source
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray

PERCENTILES = (50, 75, 90, 95, 99)
MIN_BUTTON_SAMPLE_COUNT = 5  # per target; fewer samples give no usable standard deviation
BUTTON_COVERAGE_FRACTIONS = (1.0, 0.75)  # a button size is computed for each of these fractions of the targets

WidthAndHeight = tuple[float, float]


class TargetMetrics(msgspec.Struct, kw_only=True):
    """The metrics of the raw gaze on one target."""

    target: int  # index, in order of presentation
    point_mm: Vector
    surface: str | None
    samples: int
    loss: float  # the fraction of samples without gaze, or with gaze from head pose only
    accuracy_deg: float | None = None  # the angle between the target and the mean gaze
    offset_deg: tuple[float, float] | None = None  # the right and up components of that angle
    precision_deg: float | None = None  # RMS of the sample-to-sample angle
    spread_deg: float | None = None  # RMS of the angle from the mean gaze


class ErrorPercentile(msgspec.Struct, kw_only=True):
    percent: int
    accuracy_deg: float  # over targets
    raw_deg: float  # over samples
    filtered_deg: float


class MinimumButton(msgspec.Struct, kw_only=True):
    """The smallest button that gaze can select: 2 × (offset + 2 standard deviations) on each axis."""

    surface: str | None
    gaze: GazeSignal
    targets_served: int  # the number of targets for which this size suffices
    targets: int  # the number of targets on the surface, including those without gaze
    size_deg: WidthAndHeight
    size_mm: WidthAndHeight
    size_px: WidthAndHeight | None
    hit_share: float  # the fraction of the valid samples on those targets that lie inside the button


class ValidationMetrics(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    accuracy_deg: float | None  # mean over targets
    precision_deg: float | None  # RMS over targets
    loss: float
    samples: int
    sources: dict[Source, int]
    calibrated_share: float | None  # the fraction of valid samples that are calibrated
    within_uncertainty: float | None  # the fraction of valid samples whose error is at most their `uncertainty_deg`
    targets: list[TargetMetrics]
    percentiles: list[ErrorPercentile]
    buttons: list[MinimumButton]


def compute_validation_metrics(trials: Sequence[ValidationTrial]) -> ValidationMetrics:
    targets = [_compute_target_metrics(index, trial) for index, trial in enumerate(trials)]
    accuracies_deg = [target.accuracy_deg for target in targets if target.accuracy_deg is not None]
    precisions_deg = [target.precision_deg for target in targets if target.precision_deg is not None]
    raw_errors_deg = np.linalg.norm(concatenate_errors_deg(trials, "raw"), axis=1)
    filtered_errors_deg = np.linalg.norm(concatenate_errors_deg(trials, "filtered"), axis=1)
    uncertainties_deg = np.concatenate([trial.uncertainties_deg for trial in trials])
    sample_count = sum(trial.sample_count for trial in trials)
    valid_count = len(raw_errors_deg)
    percentiles = [
        ErrorPercentile(
            percent=percentile_rank,
            accuracy_deg=float(np.percentile(accuracies_deg, percentile_rank)),
            raw_deg=float(np.percentile(raw_errors_deg, percentile_rank)),
            filtered_deg=float(np.percentile(filtered_errors_deg, percentile_rank)),
        )
        for percentile_rank in PERCENTILES
        if valid_count
    ]
    return ValidationMetrics(
        accuracy_deg=sum(accuracies_deg) / len(accuracies_deg) if valid_count else None,
        precision_deg=math.hypot(*precisions_deg) / math.sqrt(len(precisions_deg)) if precisions_deg else None,
        loss=1 - valid_count / max(sample_count, 1),
        samples=sample_count,
        sources=dict(sum((trial.source_counts for trial in trials), Counter[Source]()).most_common()),
        calibrated_share=sum(trial.calibrated_count for trial in trials) / valid_count if valid_count else None,
        within_uncertainty=float((raw_errors_deg <= uncertainties_deg).mean()) if valid_count else None,
        targets=targets,
        percentiles=percentiles,
        buttons=_compute_minimum_buttons(trials),
    )


def concatenate_errors_deg(trials: Sequence[ValidationTrial], gaze_signal: GazeSignal) -> FloatArray:
    """Return the right and up errors of the valid samples of all `trials`, shape (n, 2)."""
    return np.vstack([trial.compute_errors_deg(trial.get_directions(gaze_signal)) for trial in trials])


def _compute_target_metrics(index: int, trial: ValidationTrial) -> TargetMetrics:
    errors_deg = trial.compute_errors_deg(trial.raw_directions)
    metrics = TargetMetrics(
        target=index,
        point_mm=trial.point_mm,
        surface=trial.surface.name if trial.surface else None,
        samples=trial.sample_count,
        loss=1 - len(errors_deg) / max(trial.sample_count, 1),
    )
    if len(errors_deg):
        right_offset_deg, up_offset_deg = errors_deg.mean(0).tolist()
        metrics.accuracy_deg = math.hypot(right_offset_deg, up_offset_deg)
        metrics.offset_deg = (right_offset_deg, up_offset_deg)
    if len(errors_deg) > 1:
        metrics.spread_deg = math.sqrt(errors_deg.var(0).sum())
    steps_deg = np.diff(errors_deg, axis=0)[np.diff(trial.valid_indices) == 1]  # excludes steps across lost samples
    if len(steps_deg):
        metrics.precision_deg = math.sqrt((steps_deg**2).sum(1).mean())
    return metrics


def _compute_minimum_buttons(trials: Sequence[ValidationTrial]) -> list[MinimumButton]:
    """Return the minimum buttons of each surface. The first covers the most targets and uses the filtered gaze."""
    minimum_buttons = []
    for surface in dict.fromkeys(trial.surface for trial in trials):
        surface_trials = [trial for trial in trials if trial.surface == surface]
        usable_trials = [trial for trial in surface_trials if len(trial.valid_indices) >= MIN_BUTTON_SAMPLE_COUNT]
        covered_counts = dict.fromkeys(
            min(math.ceil(coverage_fraction * len(surface_trials)), len(usable_trials))
            for coverage_fraction in BUTTON_COVERAGE_FRACTIONS
        )
        for covered_count in filter(None, covered_counts):
            for gaze_signal in get_args(GazeSignal):
                minimum_buttons.append(
                    _compute_minimum_button(usable_trials, gaze_signal, covered_count, len(surface_trials))
                )
    return minimum_buttons


def _compute_minimum_button(
    trials: Sequence[ValidationTrial], gaze_signal: GazeSignal, covered_count: int, target_count: int
) -> MinimumButton:
    """Return the minimum button that covers the `covered_count` trials with the smallest button sizes.

    All `trials` must be on one surface.
    """
    errors_mm = [trial.compute_errors_mm(trial.get_directions(gaze_signal)) for trial in trials]
    errors_deg = [trial.compute_errors_deg(trial.get_directions(gaze_signal)) for trial in trials]
    sizes_mm = np.array([_compute_button_size(trial_errors_mm) for trial_errors_mm in errors_mm])
    sizes_deg = np.array([_compute_button_size(trial_errors_mm) for trial_errors_mm in errors_deg])
    covered_indices = np.argsort(np.linalg.norm(sizes_mm, axis=1))[:covered_count]
    size_mm = sizes_mm[covered_indices].max(0)
    surface = trials[0].surface
    size_px = None
    if surface and surface.size_px:
        size_px = tuple((size_mm * surface.size_px / np.linalg.norm(surface.edges_mm, axis=1)).tolist())
    return MinimumButton(
        surface=surface.name if surface else None,
        gaze=gaze_signal,
        targets_served=covered_count,
        targets=target_count,
        size_deg=tuple(sizes_deg[covered_indices].max(0).tolist()),
        size_mm=tuple(size_mm.tolist()),
        size_px=size_px,
        hit_share=float((np.abs(np.vstack(errors_mm)) <= size_mm / 2).all(1).mean()),
    )


def _compute_button_size(errors: FloatArray) -> FloatArray:
    return np.asarray(2 * (np.abs(errors.mean(0)) + 2 * errors.std(0)))
