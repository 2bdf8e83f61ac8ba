"""A timeline with one lane per series of intervals. Its memory and SVG size do not grow with the session."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.analysis.reports.markup import Content, Markup, render_element
from gazed.analysis.reports.plot import PAGE_WIDTH_PX
from gazed.numeric.arrays import FloatArray

LABEL_WIDTH_PX = 160
RIGHT_PADDING_PX = 24
LANE_WIDTH_PX = PAGE_WIDTH_PX - LABEL_WIDTH_PX - RIGHT_PADDING_PX
LANE_HEIGHT_PX = 21
BAR_HEIGHT_PX = 13
BAR_TOP_PX = (LANE_HEIGHT_PX - BAR_HEIGHT_PX) / 2
MIN_BAR_WIDTH_PX = 1.2
AXIS_HEIGHT_PX = 24
COLUMN_WIDTH_PX = 2
MIN_COLUMN_HEIGHT_PX = 1.5  # keeps intervals of zero duration visible
MAX_LABEL_LENGTH = 24
MAX_BAR_COUNT = 250  # a lane with more intervals is drawn as a histogram of the covered time
HISTOGRAM_BIN_COUNT = 2048  # at least half are in use, which gives about three bins per column
INITIAL_BIN_WIDTH_S = 0.001
TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
MAX_TICK_COUNT = 10


class CoverageHistogram:
    """The covered time and the number of interval starts per time bin. The bins widen to fit the latest interval."""

    def __init__(self, origin_s: float) -> None:
        self._origin_s = origin_s
        self._bin_width_s = INITIAL_BIN_WIDTH_S
        self._covered_s = np.zeros(HISTOGRAM_BIN_COUNT)
        self._start_counts = np.zeros(HISTOGRAM_BIN_COUNT)

    def add_interval(self, start_s: float, end_s: float) -> None:
        while (end_position := (end_s - self._origin_s) / self._bin_width_s) >= HISTOGRAM_BIN_COUNT:
            self._double_bin_width()
        start_position = (start_s - self._origin_s) / self._bin_width_s
        first_bin = int(start_position)
        last_bin = int(end_position)
        self._start_counts[first_bin] += 1
        self._covered_s[first_bin:last_bin] += self._bin_width_s
        self._covered_s[first_bin] -= (start_position - first_bin) * self._bin_width_s
        self._covered_s[last_bin] += (end_position - last_bin) * self._bin_width_s

    def resample_bins(self, edges_s: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the covered fraction and the number of interval starts between consecutive `edges_s`."""
        bin_edges_s = self._origin_s + self._bin_width_s * np.arange(HISTOGRAM_BIN_COUNT + 1)
        cumulative_durations_s = np.interp(edges_s, bin_edges_s, np.append(0.0, np.cumsum(self._covered_s)))
        start_counts, _ = np.histogram(bin_edges_s[:-1], edges_s, weights=self._start_counts)
        return np.diff(cumulative_durations_s) / np.diff(edges_s), start_counts

    def _double_bin_width(self) -> None:
        self._bin_width_s *= 2
        for bin_values in (self._covered_s, self._start_counts):
            bin_values[: HISTOGRAM_BIN_COUNT // 2] = bin_values.reshape(-1, 2).sum(1)
            bin_values[HISTOGRAM_BIN_COUNT // 2 :] = 0


class IntervalSeries:
    """The intervals of one lane: a list of up to `MAX_BAR_COUNT` intervals, or a histogram above that count.

    No interval may start before `origin_s`.
    """

    def __init__(self, origin_s: float) -> None:
        self.count = 0
        self.intervals_s: list[tuple[float, float]] = []  # (start, end); empty once `histogram` exists
        self.histogram: CoverageHistogram | None = None
        self._origin_s = origin_s

    def add_interval(self, start_s: float, end_s: float) -> None:
        self.count += 1
        self.intervals_s.append((start_s, end_s))
        if self.count > MAX_BAR_COUNT:
            self.histogram = self.histogram or CoverageHistogram(self._origin_s)
            while self.intervals_s:
                self.histogram.add_interval(*self.intervals_s.pop())


class TimelineLane(NamedTuple):
    label: str
    style: str
    series: IntervalSeries


def format_time(time_s: float, decimals: int = 0) -> str:
    """Format `time_s` as m:ss or, from one hour, as h:mm:ss."""
    total_minutes, seconds = divmod(round(time_s, decimals), 60)
    hours, minutes = divmod(int(total_minutes), 60)
    seconds_text = f"{seconds:0{2 + decimals + (decimals > 0)}.{decimals}f}"
    return f"{hours}:{minutes:02}:{seconds_text}" if hours else f"{minutes}:{seconds_text}"


def render_timeline(lanes: Sequence[TimelineLane], first_time_s: float, last_time_s: float) -> Markup:
    height_px = LANE_HEIGHT_PX * len(lanes)
    duration_s = last_time_s - first_time_s or 1.0  # a session may consist of a single sample
    px_per_s = LANE_WIDTH_PX / duration_s
    ticks = [
        (px_per_s * (tick_time_s - first_time_s), label)
        for tick_time_s, label in _compute_time_ticks(first_time_s, duration_s)
    ]
    grid_lines = [f"M{x:.1f} 0V{height_px}" for x, _ in ticks]
    grid_lines += [f"M0 {LANE_HEIGHT_PX * row}H{LANE_WIDTH_PX}" for row in range(len(lanes) + 1)]
    lane_groups = [
        render_element(
            "g",
            _render_lane_label(lane.label),
            _render_lane_content(lane, first_time_s, px_per_s),
            transform=f"translate(0 {LANE_HEIGHT_PX * row})",
        )
        for row, lane in enumerate(lanes)
    ]
    return render_element(
        "svg",
        render_element("path", d="".join(grid_lines), class_="grid"),
        lane_groups,
        (render_element("text", label, x=x, y=height_px + 13) for x, label in ticks),
        viewBox=f"{-LABEL_WIDTH_PX} -1 {PAGE_WIDTH_PX} {height_px + AXIS_HEIGHT_PX}",
        width=PAGE_WIDTH_PX,
        role="img",
        aria_label="Events against time",
    )


def _compute_time_ticks(first_time_s: float, duration_s: float) -> list[tuple[float, str]]:
    """Return the time and the label of each tick from `first_time_s` to `first_s + duration_s`."""
    min_step_s = duration_s / MAX_TICK_COUNT
    step_s = next((step_s for step_s in TICK_STEPS_S if step_s >= min_step_s), min_step_s)
    tick_indices = range(math.ceil(first_time_s / step_s), math.floor((first_time_s + duration_s) / step_s) + 1)
    return [(index * step_s, format_time(index * step_s, decimals=int(step_s < 1))) for index in tick_indices]


def _render_lane_label(label: str) -> Markup:
    truncated_label = label if len(label) <= MAX_LABEL_LENGTH else label[: MAX_LABEL_LENGTH - 1] + "…"
    return render_element(
        "text", truncated_label, render_element("title", label), x=-8, y=LANE_HEIGHT_PX / 2, class_="end"
    )


def _render_lane_content(lane: TimelineLane, first_time_s: float, px_per_s: float) -> Content:
    style = f"solid {lane.style}"
    if lane.series.histogram:
        return _render_histogram(lane.series.histogram, style, first_time_s, px_per_s)
    return [
        render_element(
            "rect",
            _render_tooltip(start_s, end_s),
            x=(start_s - first_time_s) * px_per_s,
            y=BAR_TOP_PX,
            width=max((end_s - start_s) * px_per_s, MIN_BAR_WIDTH_PX),
            height=BAR_HEIGHT_PX,
            class_=style,
        )
        for start_s, end_s in lane.series.intervals_s
    ]


def _render_histogram(histogram: CoverageHistogram, style: str, first_time_s: float, px_per_s: float) -> Markup:
    edges_px = np.arange(0, LANE_WIDTH_PX + 1, COLUMN_WIDTH_PX)
    covered_fractions, start_counts = histogram.resample_bins(first_time_s + edges_px / px_per_s)
    heights_px = np.clip(BAR_HEIGHT_PX * covered_fractions, MIN_COLUMN_HEIGHT_PX * (start_counts > 0), BAR_HEIGHT_PX)
    columns = (
        f"M{x} {BAR_TOP_PX + BAR_HEIGHT_PX:g}h{COLUMN_WIDTH_PX}v-{height_px:.1f}h-{COLUMN_WIDTH_PX}z"
        for x, height_px in zip(edges_px[:-1], heights_px.round(1), strict=True)
        if height_px
    )
    return render_element("path", d="".join(columns), class_=style)


def _render_tooltip(start_s: float, end_s: float) -> Markup:
    duration_text = f", duration {end_s - start_s:.2f} s" if end_s > start_s else ""
    return render_element("title", format_time(start_s, 1) + duration_text)
