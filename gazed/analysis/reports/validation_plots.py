"""The plots of the validation report. They require at least one valid sample."""

import math
from collections.abc import Sequence

import numpy as np

from gazed.analysis.reports.markup import Content
from gazed.analysis.reports.page import format_number, render_figure
from gazed.analysis.reports.plot import Plot, compute_axis_ranges, render_legend
from gazed.analysis.reports.rig_maps import (
    compute_outline_deg,
    compute_surface_size_mm,
    create_direction_plot,
    create_surface_plot,
    draw_surface_outlines,
)
from gazed.analysis.validation.metrics import TargetMetrics, ValidationMetrics, concatenate_errors_deg
from gazed.analysis.validation.trial import GazeSignal, ValidationTrial
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import directions_to_angles_deg
from gazed.rig import Rig

MAX_LABELLED_TARGET_COUNT = 16  # with more targets, only the least accurate ones are labelled
WORST_TARGET_COUNT = 3
HALF_WIDTH_PX = 430
HALF_WIDTH_PLOT_HEIGHT_PX = 358  # equals the height of the square plot in the other column
SIGNAL_STYLES: list[tuple[str, GazeSignal]] = [("blue", "raw"), ("orange", "filtered")]


def render_gaze_scatter(rig: Rig, trials: Sequence[ValidationTrial], metrics: ValidationMetrics) -> Content:
    """Plot the samples and targets on the surface that contains all targets, or else in yaw and pitch."""
    legend_entries: list[tuple[str, str]] = [*SIGNAL_STYLES, ("ink", "target (index: accuracy)")]
    targets_mm = np.array([trial.point_mm for trial in trials])
    common_surface = trials[0].surface if all(trial.surface == trials[0].surface for trial in trials) else None
    if common_surface:
        size_mm = compute_surface_size_mm(common_surface)
        target_positions = (targets_mm - common_surface.top_left_mm) @ common_surface.edges_mm.T / size_mm
        compute_errors = ValidationTrial.compute_errors_mm
        plot = create_surface_plot(common_surface, margin=0.05)
        plot.draw_rectangle((0, size_mm[0]), (0, size_mm[1]), "grey")
        if metrics.buttons:
            half_size_mm = np.divide(metrics.buttons[0].size_mm, 2)
            for lower_corner_mm, upper_corner_mm in zip(
                target_positions - half_size_mm, target_positions + half_size_mm, strict=True
            ):
                plot.draw_rectangle(
                    (lower_corner_mm[0], upper_corner_mm[0]), (lower_corner_mm[1], upper_corner_mm[1]), "green dashed"
                )
            legend_entries.append(("green dashed", "minimum button size"))
    else:
        viewpoint_mm = np.vstack([trial.origins_mm for trial in trials]).mean(0)
        target_positions = directions_to_angles_deg(targets_mm - viewpoint_mm)
        compute_errors = ValidationTrial.compute_errors_deg
        outlines_deg = [compute_outline_deg(surface, viewpoint_mm) for surface in rig.surfaces]
        plot = create_direction_plot(*compute_axis_ranges(np.vstack([target_positions, *outlines_deg]), margin=0.1))
        draw_surface_outlines(plot, rig.surfaces, viewpoint_mm, "grey")
    plot.draw_crosses(target_positions)
    for style, gaze_signal in SIGNAL_STYLES:
        gaze_positions = [
            target_position + compute_errors(trial, trial.get_directions(gaze_signal))
            for target_position, trial in zip(target_positions, trials, strict=True)
        ]
        plot.draw_points(np.vstack(gaze_positions), f"{style} faint")
    _draw_target_labels(plot, metrics.targets, target_positions, is_surface_plot=common_surface is not None)
    return plot.render_svg(), render_legend(legend_entries)


def render_error_scatter(trials: Sequence[ValidationTrial]) -> Content:
    raw_errors_deg = np.linalg.norm(concatenate_errors_deg(trials, "raw"), axis=1)
    axis_limit_deg = _compute_axis_limit_deg(raw_errors_deg)
    axis_range = (-axis_limit_deg, axis_limit_deg)
    plot = Plot(axis_range, axis_range, "Error, degrees right", "Error, degrees up", HALF_WIDTH_PX)
    for style, gaze_signal in SIGNAL_STYLES:
        plot.draw_points(concatenate_errors_deg(trials, gaze_signal), f"{style} faint")
    for percentile_rank in (50, 95):
        radius_deg = float(np.percentile(raw_errors_deg, percentile_rank))
        plot.draw_circle((0, 0), radius_deg, "ink dashed")
        plot.draw_text((0, radius_deg), f"{percentile_rank}%")
    plot.draw_crosses((0, 0))
    legend = render_legend([*SIGNAL_STYLES, ("ink dashed", "percentile of the raw error")])
    return render_figure("Samples relative to their target", plot.render_svg(), legend)


def render_error_distribution(trials: Sequence[ValidationTrial]) -> Content:
    errors_deg = {
        gaze_signal: np.linalg.norm(concatenate_errors_deg(trials, gaze_signal), axis=1)
        for _, gaze_signal in SIGNAL_STYLES
    }
    x_range = (0, _compute_axis_limit_deg(errors_deg["raw"]))
    plot = Plot(x_range, (0, 100), "Error, degrees", "% of valid samples", HALF_WIDTH_PX, HALF_WIDTH_PLOT_HEIGHT_PX)
    percentile_ranks = np.linspace(0, 100, 201)
    for style, gaze_signal in SIGNAL_STYLES:
        plot.draw_line(
            np.column_stack([np.percentile(errors_deg[gaze_signal], percentile_ranks), percentile_ranks]), style
        )
    return render_figure("Cumulative distribution of the error", plot.render_svg(), render_legend(SIGNAL_STYLES))


def _draw_target_labels(
    plot: Plot, targets: Sequence[TargetMetrics], target_positions: FloatArray, is_surface_plot: bool
) -> None:
    ranked_targets = sorted(
        targets, key=lambda target: math.inf if target.accuracy_deg is None else target.accuracy_deg
    )
    if len(ranked_targets) > MAX_LABELLED_TARGET_COUNT:
        ranked_targets = ranked_targets[-WORST_TARGET_COUNT:]
    for target in ranked_targets:
        accuracy_text = "no gaze" if target.accuracy_deg is None else format_number(target.accuracy_deg, "°")
        style = "red" if target.accuracy_deg is None else "ink"
        if is_surface_plot:
            up_offset_px = -28 if target.offset_deg and target.offset_deg[1] > 0 else 20  # opposite to the samples
        else:
            up_offset_px = -14 if target.surface else -28  # avoids the labels of the surfaces
        plot.draw_text(target_positions[target.target], f"{target.target}: {accuracy_text}", style, up_offset_px)


def _compute_axis_limit_deg(errors_deg: FloatArray) -> float:
    """Return an axis limit based on the 95th percentile of `errors_deg`, so that outliers do not compress the plot."""
    return max(1.4 * float(np.percentile(errors_deg, 95)), 0.1)
