"""The cabin demo: compare a simulated driver's estimated gaze and zone with the ground truth, by gaze source."""

import math
import statistics
from collections import Counter, defaultdict
from typing import get_args

from rich.console import Group
from rich.live import Live
from rich.text import Text

from gazed.attention.zones.surfaces import SurfaceZoneLocator
from gazed.client import Client
from gazed.client.formatting import format_sample
from gazed.demo import display
from gazed.demo.comparison import GazeComparison, GazeErrorStatistics, GroundTruthGaze, iterate_comparisons
from gazed.demo.display import CellIndex, CharacterGrid
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import Source
from gazed.numeric.angles import Vector, compute_direction, direction_to_angles_deg
from gazed.rig import Rig

MIN_YAW_DEG = -65.0
YAW_SPAN_DEG = 145.0
MAX_PITCH_DEG = 22.0
PITCH_SPAN_DEG = 88.0
RESERVED_ROW_COUNT = 12  # for the text and the border around the map
SOURCE_COLOURS = {"glints": "cyan", "pupil": "green", "appearance": "magenta", "head": "red"}
LEGEND = "[yellow]+[/] truth  " + "  ".join(f"[{colour}]●[/] {source}" for source, colour in SOURCE_COLOURS.items())
HEADING = "An uncalibrated driver with glasses glances around the cabin. Sunlight starts at 12 s"


class CabinStatistics:
    """Gaze availability, zone accuracy and error by source, over all frames except blinks."""

    def __init__(self, rig: Rig) -> None:
        self.zone_locator = SurfaceZoneLocator(rig)
        self._intersector = SurfaceIntersector(rig)
        self._errors_by_source: defaultdict[str, GazeErrorStatistics] = defaultdict(GazeErrorStatistics)
        self._frame_counts_by_source: Counter[str] = Counter()
        self._labelled_frame_count = 0  # frames that have a true zone
        self._correct_zone_count = 0

    @property
    def frame_count(self) -> int:
        return self._frame_counts_by_source.total()

    @property
    def gaze_fraction(self) -> float:
        return 1 - self._frame_counts_by_source["none"] / max(self.frame_count, 1)

    @property
    def zone_accuracy(self) -> float:
        """The fraction of the frames with a true zone in which the estimated zone is correct."""
        return self._correct_zone_count / max(self._labelled_frame_count, 1)

    def get_true_zone(self, ground_truth: GroundTruthGaze) -> str | None:
        """Return the name of the surface that the gaze of `ground_truth` hits, or None during a saccade or if it hits
        no surface.
        """
        hit = self._intersector.intersect_ray(
            ground_truth.origin_mm, compute_direction(ground_truth.origin_mm, ground_truth.target_mm)
        )
        return hit.surface if hit and hit.inside and ground_truth.movement != "saccade" else None

    def add_comparison(self, comparison: GazeComparison) -> None:
        if comparison.truth.movement == "blink":
            return
        sample = comparison.sample
        self._errors_by_source[sample.source].add_comparison(comparison)
        self._frame_counts_by_source[sample.source] += 1
        if true_zone := self.get_true_zone(comparison.truth):
            self._labelled_frame_count += 1
            self._correct_zone_count += self.zone_locator.find_zone(sample) == true_zone

    def __str__(self) -> str:
        lines = [
            f"{source:10} {self._frame_counts_by_source[source] / self.frame_count:4.0%} of frames, "
            f"median error {statistics.median(errors_deg):.1f}°"
            for source in get_args(Source)
            if (errors_deg := self._errors_by_source[source].valid_errors_deg)
        ]
        lines.append(
            f"Gaze in {self.gaze_fraction:.1%} of {self.frame_count} open-eye frames, "
            f"zone accuracy {self.zone_accuracy:.1%}"
        )
        return "\n".join(lines)


class CabinDemo:
    """Draws a map on `live_display` or, if that is None, prints plain lines of text."""

    def __init__(self, client: Client, rig: Rig, live_display: Live | None) -> None:
        self._client = client
        self._rig = rig
        self._live_display = live_display
        self._statistics = CabinStatistics(rig)

    def run(self, duration_s: float) -> None:
        if not self._live_display:
            print(HEADING, flush=True)
        end_s = None
        next_output_s = 0.0
        for comparison in iterate_comparisons(self._client):
            time_s = comparison.sample.time_s
            end_s = end_s or time_s + duration_s
            if time_s >= end_s:
                return
            self._statistics.add_comparison(comparison)
            if time_s < next_output_s:
                continue
            if self._live_display:
                next_output_s = time_s + 1 / display.REDRAW_RATE_HZ
                self._live_display.update(self.render_page(comparison, *self._live_display.console.size))
            else:
                next_output_s = time_s + display.PRINT_INTERVAL_S
                print(format_sample(comparison.sample), self._format_zones(comparison), sep="  ", flush=True)

    def format_summary(self) -> str:
        return str(self._statistics)

    def render_page(self, comparison: GazeComparison, terminal_width: int, terminal_height: int) -> Group:
        aspect_ratio = YAW_SPAN_DEG / PITCH_SPAN_DEG
        row_count = display.compute_row_count(aspect_ratio, terminal_width, terminal_height - RESERVED_ROW_COUNT)
        column_count = display.compute_max_column_count(terminal_width)
        grid = self._draw_map(comparison, row_count, column_count)
        return Group(
            Text(HEADING, "bold", no_wrap=True),
            display.render_map_panel(grid, row_count, column_count, "cabin", LEGEND),
            Text(self._format_zones(comparison), no_wrap=True),
            Text(self.format_summary(), no_wrap=True),
            display.EXIT_HINT,
        )

    def _format_zones(self, comparison: GazeComparison) -> str:
        estimated_zone = self._statistics.zone_locator.find_zone(comparison.sample)
        true_zone = self._statistics.get_true_zone(comparison.truth)
        return f"zone {estimated_zone or 'none'}, ground truth {true_zone or 'none'}"

    def _draw_map(self, comparison: GazeComparison, row_count: int, column_count: int) -> CharacterGrid:
        """Draw the surfaces and the gaze by their yaw and pitch from the driver's true eye position."""
        sample = comparison.sample
        origin_mm = comparison.truth.origin_mm

        def get_cell_index(direction: Vector) -> CellIndex:
            yaw_deg, pitch_deg = direction_to_angles_deg(direction)
            row = math.floor((MAX_PITCH_DEG - pitch_deg) / PITCH_SPAN_DEG * row_count)
            column = math.floor((yaw_deg - MIN_YAW_DEG) / YAW_SPAN_DEG * column_count)
            return row, column

        grid: CharacterGrid = {}
        estimated_zone = self._statistics.zone_locator.find_zone(sample)
        for surface in self._rig.surfaces:
            style = "on grey35" if surface.name == estimated_zone else "on grey15"
            top_row, left_column = get_cell_index(compute_direction(origin_mm, surface.top_left_mm))
            bottom_row, right_column = get_cell_index(compute_direction(origin_mm, tuple(surface.point_mm(1, 1))))
            grid |= {
                (row, column): (" ", style)
                for row in range(top_row, bottom_row + 1)
                for column in range(left_column, right_column + 1)
            }
            label_column = (left_column + right_column + 1 - len(surface.name)) // 2
            grid |= {
                (top_row, column): (character, style) for column, character in enumerate(surface.name, label_column)
            }
        grid[get_cell_index(compute_direction(origin_mm, comparison.truth.target_mm))] = display.TRUTH_MARKER
        if sample.filtered_direction:
            colour = SOURCE_COLOURS.get(sample.source, "white")
            grid[get_cell_index(sample.filtered_direction)] = ("●", f"bold {colour}")
        return grid
