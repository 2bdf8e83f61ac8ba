"""The validation report: accuracy, precision, data loss and the minimum button size."""

import math
from collections.abc import Iterator, Sequence

from gazed.analysis.reports.markup import Content, Markup, render_element
from gazed.analysis.reports.page import (
    MISSING_VALUE_TEXT,
    format_number,
    format_percent,
    render_columns,
    render_key_metrics,
    render_note,
    render_page,
    render_section,
    render_table,
    render_warning,
)
from gazed.analysis.reports.validation_plots import render_error_distribution, render_error_scatter, render_gaze_scatter
from gazed.analysis.validation.metrics import MIN_BUTTON_SAMPLE_COUNT, MinimumButton, TargetMetrics, ValidationMetrics
from gazed.analysis.validation.trial import ValidationTrial
from gazed.rig import Rig

MAX_LOSS_FRACTION = 0.2  # the report warns about targets with more data loss


def render_validation_report(
    rig: Rig, trials: Sequence[ValidationTrial], metrics: ValidationMetrics, input_name: str
) -> Markup:
    page_content: list[Content] = [
        render_key_metrics(format_key_metrics(metrics)),
        map(render_warning, generate_warnings(metrics)),
    ]
    if metrics.percentiles:
        error_plots = render_columns(render_error_scatter(trials), render_error_distribution(trials))
        page_content += [
            render_section("Gaze and targets", render_gaze_scatter(rig, trials, metrics)),
            render_section("Angular error", error_plots, _render_percentiles(metrics)),
        ]
    if metrics.buttons:
        page_content.append(render_section("Minimum button size", _render_buttons(metrics.buttons)))
    page_content.append(render_section("Metrics per target", _render_targets(metrics.targets)))
    return render_page("Validation", f"{input_name} · {len(trials)} targets · {metrics.samples} samples", page_content)


def format_key_metrics(metrics: ValidationMetrics) -> list[tuple[str, str]]:
    """Return the main metrics as (value, label) pairs."""
    buttons = [button for button in metrics.buttons if button.gaze == "filtered"]
    if len({button.surface for button in buttons}) > 1:  # millimetres are not comparable between surfaces
        size_text = _format_size([max(button.size_deg[axis] for button in buttons) for axis in (0, 1)], "°", 1)
    else:
        size_text = _format_size([math.ceil(side_mm) for side_mm in buttons[0].size_mm] if buttons else None, " mm", 0)
    return [
        (format_number(metrics.accuracy_deg, "°"), "accuracy"),
        (format_number(metrics.precision_deg, "°"), "precision"),
        (format_percent(metrics.loss, 1), "data loss"),
        (size_text, "minimum button"),
    ]


def generate_warnings(metrics: ValidationMetrics) -> Iterator[str]:
    """Yield a message for each data quality fault that the key metrics do not show."""
    if metrics.calibrated_share is None:
        yield (
            "No sample contains gaze measured from the eyes. Check that the eyes are in view and illuminated, "
            "and that the rig file matches the hardware."
        )
        return
    if metrics.calibrated_share < 1:
        yield f"{format_percent(1 - metrics.calibrated_share)} of the gaze samples are uncalibrated."
    if undersampled_targets := list(filter(_is_undersampled, metrics.targets)):
        yield (
            f"Fewer than {MIN_BUTTON_SAMPLE_COUNT} samples are valid at "
            f"{_format_target_indices(undersampled_targets)}. The minimum button size may not apply there."
        )
    high_loss_targets = [
        target for target in metrics.targets if target.loss > MAX_LOSS_FRACTION and not _is_undersampled(target)
    ]
    if high_loss_targets:
        yield f"Data loss exceeds {format_percent(MAX_LOSS_FRACTION)} at {_format_target_indices(high_loss_targets)}."


def _render_percentiles(metrics: ValidationMetrics) -> Content:
    percentiles = metrics.percentiles
    rows = [
        ["Accuracy per target", *(format_number(percentile.accuracy_deg, "°") for percentile in percentiles)],
        ["Error per raw sample", *(format_number(percentile.raw_deg, "°") for percentile in percentiles)],
        ["Error per filtered sample", *(format_number(percentile.filtered_deg, "°") for percentile in percentiles)],
    ]
    sources_text = ", ".join(
        f"{source} {format_percent(sample_count / metrics.samples, 1)}"
        for source, sample_count in metrics.sources.items()
    )
    return (
        render_table(["Percentile", *(f"{percentile.percent}th" for percentile in percentiles)], rows),
        render_note(
            f"{format_percent(metrics.within_uncertainty)} of the raw samples have an error within their reported "
            f"uncertainty; the expected value over many subjects is 68%. Sources: {sources_text}."
        ),
    )


def _render_buttons(buttons: Sequence[MinimumButton]) -> Content:
    rows = [
        [
            button.surface or "(none)",
            button.gaze,
            f"{button.targets_served} of {button.targets}",
            _format_size(button.size_mm, "", 1),
            _format_size(button.size_px, "", 0),
            _format_size(button.size_deg, "", 1),
            format_percent(button.hit_share, 1),
        ]
        for button in buttons
    ]
    return (
        render_table(["Surface", "Gaze", "Targets covered", "Millimetres", "Pixels", "Degrees", "Hit rate"], rows),
        render_note(
            "Width and height are each 2 × (offset + 2 standard deviations) at the worst covered target. These values "
            "are for one subject in one session. They vary severalfold between subjects, so derive a kiosk's button "
            "size from many reports."
        ),
    )


def _render_targets(targets: Sequence[TargetMetrics]) -> Content:
    rows = [
        [
            str(target.target),
            target.surface or MISSING_VALUE_TEXT,
            ", ".join(format_number(coordinate_mm, decimals=0) for coordinate_mm in target.point_mm),
            render_element("strong", format_number(target.accuracy_deg, "°")),
            *(format_number(offset_deg, "°") for offset_deg in target.offset_deg or (None, None)),
            format_number(target.precision_deg, "°"),
            format_number(target.spread_deg, "°"),
            format_percent(target.loss),
            str(target.samples),
        ]
        for target in targets
    ]
    columns = ["Target", "Surface", "Position, mm", "Accuracy", "Right", "Up", "Precision", "SD", "Loss", "Samples"]
    return (
        render_table(columns, rows),
        render_note(
            "All metrics use the raw gaze, without outlier removal. Accuracy is the angle between the target and the "
            "mean gaze; right and up are its components. Precision is the RMS of the sample-to-sample angle, and SD "
            "is the RMS of the angle from the mean gaze. Loss counts samples without gaze or with head pose only."
        ),
    )


def _format_size(dimensions: Sequence[float] | None, unit: str, decimals: int) -> str:
    return (
        " × ".join(format_number(side_length, decimals=decimals) for side_length in dimensions) + unit
        if dimensions
        else MISSING_VALUE_TEXT
    )


def _is_undersampled(target: TargetMetrics) -> bool:
    return round(target.samples * (1 - target.loss)) < MIN_BUTTON_SAMPLE_COUNT


def _format_target_indices(targets: Sequence[TargetMetrics]) -> str:
    indices_text = ", ".join(str(target.target) for target in targets)
    return f"targets {indices_text}" if len(targets) > 1 else f"target {indices_text}"
