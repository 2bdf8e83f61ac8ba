"""The trip section of a session report: driver metrics, and drowsiness over time."""

import math
from collections.abc import Sequence

from gazed.analysis.reports.markup import Content
from gazed.analysis.reports.page import (
    format_percent,
    render_columns,
    render_figure,
    render_key_metrics,
    render_note,
)
from gazed.analysis.reports.plot import PAGE_WIDTH_PX, Plot
from gazed.analysis.reports.timeline import format_time
from gazed.attention.driver.trip import TripSummary

MAX_DROWSINESS_LEVEL = 3
MIN_PERCLOS_AXIS_PERCENT = 20.0
PLOT_HEIGHT_PX = 120


def render_trip(trip: TripSummary) -> Content:
    key_metrics = [
        (format_time(trip.driving_s), "driving"),
        (format_percent(trip.monitored_fraction), "monitored"),
        (format_percent(trip.eyes_off_road_fraction, 1), "eyes off road"),
        (format_percent(trip.mean_perclos, 1), "mean PERCLOS"),
        (str(trip.yawn_count), "yawns"),
        (str(sum(trip.alert_counts.values())), "alerts"),
    ]
    return render_key_metrics(key_metrics), _render_drowsiness(trip)


def _render_drowsiness(trip: TripSummary) -> Content:
    if trip.max_perclos is None:
        return render_note("The eyes were not observed for long enough to estimate PERCLOS and drowsiness.")
    drowsiness_levels = [point.drowsiness for point in trip.timeline]
    perclos_percentages = [point.perclos and 100 * point.perclos for point in trip.timeline]
    max_percent = max(100 * trip.max_perclos, MIN_PERCLOS_AXIS_PERCENT)
    return (
        render_columns(
            render_figure("Drowsiness", _render_step_plot(trip, drowsiness_levels, MAX_DROWSINESS_LEVEL, "Level")),
            render_figure("PERCLOS", _render_step_plot(trip, perclos_percentages, max_percent, "%")),
        ),
        render_note("The drowsiness level, from 0 (alert) to 3 (very drowsy), is not validated on real drivers."),
    )


def _render_step_plot(trip: TripSummary, values: Sequence[float | None], max_value: float, label: str) -> Content:
    y_range = (-0.05 * max_value, 1.05 * max_value)
    plot = Plot((0, trip.duration_s / 60), y_range, "Minutes", label, PAGE_WIDTH_PX / 2, PLOT_HEIGHT_PX)
    edges_s = [*(point.start_s for point in trip.timeline), trip.duration_s]
    plot.draw_line(
        [
            (time_s / 60, math.nan if value is None else value)
            for index, value in enumerate(values)
            for time_s in edges_s[index : index + 2]
        ]
    )
    return plot.render_svg()
