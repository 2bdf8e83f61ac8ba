"""Output of the kiosk demo: a live map of the screen on a terminal, and plain lines of text otherwise."""

import math
from collections import deque
from typing import Protocol

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from gazed.client.formatting import format_sample
from gazed.demo import display
from gazed.demo.comparison import GazeComparison, GazeErrorStatistics
from gazed.demo.display import CellIndex, CharacterGrid
from gazed.numeric.angles import Vector
from gazed.rig import Surface

GAZE_HISTORY_S = 0.6
RESERVED_ROW_COUNT = 10  # for the text and the border around the map
SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
SPARKLINE_MAX_ERROR_DEG = 2.0
SPARKLINE_LABEL = f"error, 0 to {SPARKLINE_MAX_ERROR_DEG:g}°  "
LEGEND = "[yellow]+[/] ground truth  [cyan]●[/] estimate  [green]◉[/] both"


class KioskView(Protocol):
    def show_status(self, text: str) -> None: ...

    def show_comparison(self, comparison: GazeComparison, statistics: GazeErrorStatistics | None) -> None:
        """Display one frame. `statistics` is None during calibration."""


class PlainTextView:
    def __init__(self) -> None:
        self._next_print_s = 0.0

    def show_status(self, text: str) -> None:
        print(text, flush=True)

    def show_comparison(self, comparison: GazeComparison, statistics: GazeErrorStatistics | None) -> None:
        if statistics and comparison.sample.time_s >= self._next_print_s:
            self._next_print_s = comparison.sample.time_s + display.PRINT_INTERVAL_S
            error_text = "" if comparison.error_deg is None else f"  error {comparison.error_deg:.2f}°"
            print(format_sample(comparison.sample) + error_text, flush=True)


class TerminalView:
    def __init__(self, live_display: Live, screen: Surface) -> None:
        self._live_display = live_display
        self._screen = screen
        self._status_text = ""
        self._gaze_history: deque[tuple[float, tuple[float, float]]] = deque()  # pairs of time and screen fraction
        self._errors_deg: deque[float | None] = deque(maxlen=display.MAX_COLUMN_COUNT)
        self._next_redraw_s: float | None = None  # None until the first frame

    def show_status(self, text: str) -> None:
        self._status_text = text
        if self._next_redraw_s is None:
            self._live_display.update(Spinner("dots", Text(text)))

    def show_comparison(self, comparison: GazeComparison, statistics: GazeErrorStatistics | None) -> None:
        sample = comparison.sample
        if sample.hit:
            self._gaze_history.append((sample.time_s, sample.hit.fraction))
        while self._gaze_history and self._gaze_history[0][0] < sample.time_s - GAZE_HISTORY_S:
            self._gaze_history.popleft()
        if self._next_redraw_s is None or sample.time_s >= self._next_redraw_s:
            self._next_redraw_s = sample.time_s + 1 / display.REDRAW_RATE_HZ
            self._errors_deg.append(comparison.error_deg)
            self._live_display.update(self._render_page(comparison, statistics))

    def _render_page(self, comparison: GazeComparison, statistics: GazeErrorStatistics | None) -> Group:
        width_mm, height_mm = np.linalg.norm(self._screen.edges_mm, axis=1)
        aspect_ratio = width_mm / height_mm
        terminal_width, terminal_height = self._live_display.console.size
        row_count = display.compute_row_count(aspect_ratio, terminal_width, terminal_height - RESERVED_ROW_COUNT)
        column_count = int(row_count * display.CELL_ASPECT_RATIO * aspect_ratio)
        grid = self._draw_markers(comparison, row_count, column_count)
        sparkline_length = max(column_count + display.BORDER_COLUMN_COUNT - len(SPARKLINE_LABEL), 1)
        return Group(
            Text(self._status_text, "bold"),
            display.render_map_panel(grid, row_count, column_count, "screen", LEGEND),
            Text(format_sample(comparison.sample), no_wrap=True),
            Text(SPARKLINE_LABEL) + self._render_sparkline(sparkline_length),
            Text(str(statistics or "")),
            display.EXIT_HINT,
        )

    def _draw_markers(self, comparison: GazeComparison, row_count: int, column_count: int) -> CharacterGrid:
        def get_cell_index(fraction: tuple[float, float]) -> CellIndex:
            return math.floor(fraction[1] * row_count), math.floor(fraction[0] * column_count)

        grid = {get_cell_index(fraction): ("·", "cyan") for _, fraction in self._gaze_history}
        target_cell = get_cell_index(self._compute_screen_fraction(comparison.truth.target_mm))
        grid[target_cell] = display.TRUTH_MARKER
        if comparison.sample.hit:
            gaze_cell = get_cell_index(comparison.sample.hit.fraction)
            grid[gaze_cell] = ("◉", "bold green") if gaze_cell == target_cell else ("●", "bold cyan")
        return grid

    def _compute_screen_fraction(self, point_mm: Vector) -> tuple[float, float]:
        edges_mm = self._screen.edges_mm
        x, y = edges_mm @ np.subtract(point_mm, self._screen.top_left_mm) / (edges_mm**2).sum(axis=1)
        return x, y

    def _render_sparkline(self, column_count: int) -> Text:
        return Text("".join(map(_get_sparkline_character, list(self._errors_deg)[-column_count:])), "cyan")


def _get_sparkline_character(error_deg: float | None) -> str:
    if error_deg is None:
        return " "
    level_count = len(SPARKLINE_CHARACTERS)
    return SPARKLINE_CHARACTERS[min(int(level_count * error_deg / SPARKLINE_MAX_ERROR_DEG), level_count - 1)]
