"""The session report: gaze maps, glance metrics, alerts and a timeline."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import get_args

from gazed.analysis.reports.markup import Content, Markup
from gazed.analysis.reports.page import (
    MISSING_VALUE_TEXT,
    format_number,
    format_percent,
    render_figure,
    render_key_metrics,
    render_note,
    render_page,
    render_section,
    render_table,
    render_warning,
)
from gazed.analysis.reports.session_maps import GazeMapRenderer
from gazed.analysis.reports.session_summary import (
    EYE_EVENT_KINDS,
    FALLBACK_LABELS,
    LONG_GLANCE_S,
    IntervalStatistics,
    SessionSummary,
)
from gazed.analysis.reports.timeline import IntervalSeries, TimelineLane, format_time, render_timeline
from gazed.analysis.reports.trip import render_trip
from gazed.attention.event_intervals import EventInterval
from gazed.messages import Source
from gazed.rig import Surface

MAX_LANES_PER_KIND = 16
MAX_TABLE_ROW_COUNT = 100
MAX_TRANSITION_ZONE_COUNT = 8
MIN_TRACKED_FRACTION = 0.8  # the report warns below this value
MIN_CALIBRATED_FRACTION = 0.995  # above this value, the uncalibrated fraction rounds to 0%
NAMED_LANE_STYLES = {"glance": "blue", "area": "orange", "alert": "red"}  # by kind; each name has its own lane
# The kind, label and style of the kinds that have a single lane.
SINGLE_LANES = (
    ("select", "selections", "ink"),
    ("fixation", "fixations", "shade3"),
    ("blink", "eyes closed", "purple"),
    ("yawn", "yawns", "orange"),
)
METRIC_COLUMNS = ("Per minute", "Total", "% of time", "Mean", "Maximum", f"Over {LONG_GLANCE_S:g} s")


def render_session_report(
    summary: SessionSummary,
    name: str,
    surface: Surface | None = None,
    notices: Sequence[str] = (),
    recorded_at: datetime | None = None,
) -> Markup:
    """Render the report on the input called `name`, with `notices` as warnings at the top.

    The maps are drawn on `surface`, which defaults to the rig's only surface, and otherwise in yaw and pitch.
    `recorded_at` is the wall-clock start time if the input is a recording.
    """
    if surface is None and len(summary.rig.surfaces) == 1:
        surface = summary.rig.surfaces[0]
    map_renderer = GazeMapRenderer(summary, surface)
    subtitle_parts = [name, f"{format_time(summary.first_time_s)} to {format_time(summary.last_time_s)}"]
    if recorded_at:
        subtitle_parts.insert(1, f"recorded {recorded_at:%Y-%m-%d %H:%M %Z}")
    range_hint = "Use --start and --end to select another time range." if recorded_at else ""
    return render_page(
        "Session",
        " · ".join(subtitle_parts),
        map(render_warning, notices),
        render_key_metrics(_format_key_metrics(summary)),
        map(render_warning, _generate_warnings(summary)),
        render_section("Trip", render_trip(summary.trip)) if summary.trip else None,
        render_section(f"Heat map of {surface.name}" if surface else "Heat map", map_renderer.render_heat_map()),
        render_section("Scan path", map_renderer.render_scan_path(range_hint)),
        render_section("Glances", _render_glances(summary)),
        render_section("Areas of interest", _render_areas(summary)) if summary.count_intervals("area") else None,
        render_section("Alerts", _render_alerts(summary)) if summary.count_intervals("alert") else None,
        render_section("Timeline", _render_session_timeline(summary)),
        render_section("Eye events and gaze sources", _render_eye_events(summary), _render_sources(summary)),
    )


def _format_key_metrics(summary: SessionSummary) -> Iterator[tuple[str, str]]:
    """Yield (value, label) pairs: driver metrics if the session has glances in `summary.road_zones`, otherwise kiosk
    metrics.
    """
    yield format_time(summary.last_time_s - summary.first_time_s), "duration"
    yield format_percent(summary.tracked_fraction), "tracked while present"
    yield str(summary.count_intervals("fixation")), "fixations"
    zones = summary.get_statistics("glance")
    on_road_s = sum(zone.total_s for zone in zones if zone.name in summary.road_zones)
    if on_road_s and summary.present_s:
        yield format_percent(min(on_road_s / summary.present_s, 1.0)), "eyes on road"
        long_count = sum(zone.long_count for zone in zones if zone.name not in summary.road_zones)
        yield str(long_count), f"off-road glances over {LONG_GLANCE_S:g} s"
    elif summary.rig.surfaces:
        yield str(summary.count_intervals("presence")), "arrivals"
        yield str(summary.count_intervals("select")), "selections"
    else:  # without surfaces there are no areas to select
        yield str(summary.count_intervals("blink")), "blinks"
        yield str(summary.count_intervals("alert")), "alerts"


def _generate_warnings(summary: SessionSummary) -> Iterator[str]:
    if summary.calibrated_fraction is None:
        yield "No sample contains gaze measured from the eyes."
        return
    if summary.calibrated_fraction < MIN_CALIBRATED_FRACTION:
        uncalibrated_text = format_percent(1 - summary.calibrated_fraction)
        yield f"{uncalibrated_text} of the gaze samples are uncalibrated; their error may be several degrees."
    if summary.tracked_fraction is not None and summary.tracked_fraction < MIN_TRACKED_FRACTION:
        lost_text = format_percent(1 - summary.tracked_fraction)
        yield f"Gaze could not be measured from the eyes for {lost_text} of the time that a subject was present."


def _format_rate_per_minute(event_count: int, presence_duration_s: float) -> str:
    return format_number(60 * event_count / presence_duration_s if presence_duration_s else None, decimals=1)


def _format_statistics_row(statistics: IntervalStatistics, presence_duration_s: float) -> list[str]:
    """Return the name, the count and the cells of `METRIC_COLUMNS`."""
    return [
        statistics.name,
        str(statistics.count),
        _format_rate_per_minute(statistics.count, presence_duration_s),
        format_number(statistics.total_s, " s", 1),
        format_percent(statistics.total_s / presence_duration_s if presence_duration_s else None, 1),
        format_number(statistics.total_s / statistics.count, " s"),
        format_number(statistics.longest_s, " s"),
        str(statistics.long_count),
    ]


def _render_glances(summary: SessionSummary) -> Content:
    zones = summary.get_statistics("glance")
    if not zones:
        reason_text = "" if summary.rig.surfaces else " The rig has no surfaces to use as zones."
        return render_note("No glances were detected." + reason_text)
    rows = (_format_statistics_row(zone, summary.present_s) for zone in zones[:MAX_TABLE_ROW_COUNT])
    return (
        render_table(["Zone", "Glances", *METRIC_COLUMNS], rows),
        render_note(
            "The metrics follow ISO 15007. Rates and percentages refer to the time that a subject was present. "
            "A glance includes the transition into its zone, and a blink does not end it. "
            "A glance that extends beyond the time range is truncated."
        ),
        _render_transitions(summary, [zone.name for zone in zones[:MAX_TRANSITION_ZONE_COUNT]]),
    )


def _render_transitions(summary: SessionSummary, zone_names: Sequence[str]) -> Content:
    transition_counts = summary.transition_counts
    rows = [
        [source, *(str(transition_counts[source, target] or "·") for target in zone_names)] for source in zone_names
    ]
    return (
        render_figure("Transition counts", render_table(["From \\ to", *zone_names], rows))
        if transition_counts
        else None
    )


def _render_areas(summary: SessionSummary) -> Content:
    areas = summary.get_statistics("area")
    selection_counts = {selection.name: selection.count for selection in summary.get_statistics("select")}
    rows = [
        [*_format_statistics_row(area, summary.present_s), str(selection_counts.get(area.name, 0))]
        for area in areas[:MAX_TABLE_ROW_COUNT]
    ]
    table = render_table(["Area", "Entries", *METRIC_COLUMNS, "Selections"], rows)
    return table, _render_omission_note(len(areas) - len(rows))


def _render_alerts(summary: SessionSummary) -> Content:
    rows = [_format_alert_row(alert, summary) for alert in summary.first_intervals["alert"]]
    table = render_table(["Rule", "Start", "Duration", "Speed", "Severity", "Cause"], rows)
    return table, _render_omission_note(summary.count_intervals("alert") - len(rows))


def _format_alert_row(interval: EventInterval, summary: SessionSummary) -> list[str]:
    """Return the table cells of the alert `interval`.

    The speed, severity and cause are `MISSING_VALUE_TEXT` for an alert that started before the time range.
    """
    detail_cells = [MISSING_VALUE_TEXT] * 3
    if summary.trip and interval.event:
        start_s = round(interval.event.start_s - summary.trip.start_s, 3)
        for alert in summary.trip.alerts:
            if (alert.rule, alert.start_s) == (interval.name, start_s):
                speed_text = format_number(alert.speed_kmh, " km/h", 0)
                detail_cells = [speed_text, alert.severity, alert.cause or MISSING_VALUE_TEXT]
    return [interval.name, format_time(interval.start_s, 1), format_number(interval.duration_s, " s", 1), *detail_cells]


def _render_omission_note(omitted_count: int) -> Content:
    if not omitted_count:
        return None
    return render_note(
        f"{omitted_count} more rows are omitted. See events.csv of gazed analyze, or gazed export --table events."
    )


def _render_eye_events(summary: SessionSummary) -> Content:
    rows = []
    for event_kind in EYE_EVENT_KINDS:
        event_count = summary.count_intervals(event_kind)
        median_duration_s = summary.get_median_duration_s(event_kind)
        median_text = format_number(None if median_duration_s is None else 1000 * median_duration_s, " ms", 0)
        rows.append(
            [
                f"{event_kind.capitalize()}s",
                str(event_count),
                _format_rate_per_minute(event_count, summary.present_s),
                median_text,
            ]
        )
    return render_table(["Event", "Count", "Per minute", "Median duration"], rows)


def _render_sources(summary: SessionSummary) -> Content:
    rows = [
        [source, str(sample_count), format_percent(sample_count / summary.sample_count, 1)]
        for source in get_args(Source)
        if (sample_count := summary.source_counts[source])
    ]
    return render_table(["Gaze source", "Samples", "% of samples"], rows)


def _render_session_timeline(summary: SessionSummary) -> Content:
    lanes = list(_generate_lanes(summary))
    has_histogram = any(lane.series.histogram for lane in lanes)
    return (
        render_timeline(lanes, summary.first_time_s, summary.last_time_s),
        render_note("In lanes with many intervals, height shows the fraction of time covered.")
        if has_histogram
        else None,
    )


def _generate_lanes(summary: SessionSummary) -> Iterator[TimelineLane]:
    series_by_kind = summary.series_by_kind
    yield TimelineLane("present", "green", series_by_kind["presence"].get("", IntervalSeries(summary.first_time_s)))
    for event_kind, style in NAMED_LANE_STYLES.items():
        for statistics in summary.get_statistics(event_kind)[:MAX_LANES_PER_KIND]:
            yield TimelineLane(statistics.name, style, series_by_kind[event_kind][statistics.name])
    for event_kind, label, style in SINGLE_LANES:
        if series := series_by_kind[event_kind].get(""):
            yield TimelineLane(label, style, series)
    for label in dict.fromkeys(FALLBACK_LABELS.values()):
        if series := series_by_kind["fallback"].get(label):
            yield TimelineLane(label, "grey", series)
    commands_by_frequency = sorted(series_by_kind["command"].items(), key=lambda command_entry: -command_entry[1].count)
    for method, series in commands_by_frequency[:MAX_LANES_PER_KIND]:
        yield TimelineLane(method, "ink", series)
