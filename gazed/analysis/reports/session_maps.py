"""The heat map and the scan path of the session report."""

import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from gazed.analysis.reports.markup import Content
from gazed.analysis.reports.page import render_note
from gazed.analysis.reports.plot import Plot, compute_axis_ranges, render_legend
from gazed.analysis.reports.rig_maps import (
    compute_outline_deg,
    compute_surface_size_mm,
    create_direction_plot,
    create_surface_plot,
    draw_surface_outlines,
)
from gazed.analysis.reports.session_summary import SessionSummary, compute_point_of_regard_mm
from gazed.analysis.reports.timeline import format_time
from gazed.attention.event_intervals import EventInterval
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import directions_to_angles_deg
from gazed.protocol.events import Fixation
from gazed.rig import Surface

SURFACE_MARGIN_FRACTION = 0.04  # of the surface's longer side
MIN_EXTENT_DEG = ((-15, -10), (15, 10))  # two corners that a direction map always includes
MAX_LABELLED_AREA_COUNT = 30

GRID_CELL_COUNT = 260  # along the map's longer side
CONTOUR_UPSAMPLING_FACTOR = 4
CONTOUR_TOLERANCE_PX = 0.8  # of the polygon approximation, on the upsampled grid
BLUR_SIGMA_DEG = 1.0  # approximately the radius of the fovea
CONTOUR_TIME_FRACTIONS = (0.99, 0.95, 0.85, 0.7, 0.5, 0.3, 0.1)  # the fraction of the gaze time inside each contour

MAX_UNSCALED_FIXATION_COUNT = 50  # with more fixations, the circles are scaled down
MAX_CONNECTED_GAP_S = 1.0  # consecutive fixations with a longer gap are not connected by a line
MIN_LABEL_SPACING_FRACTION = 0.035  # of the map's longer side
UNIT_RADIUS_FRACTION = 0.022  # the radius of a fixation of 1 s, as a fraction of the map's longer side
MIN_DRAWN_DURATION_S = 0.05
MAX_DRAWN_DURATION_S = 4.0


class GazeMapRenderer:
    """Render gaze in millimetres on `surface` or, if that is None, as yaw and pitch from the mean eye position."""

    def __init__(self, summary: SessionSummary, surface: Surface | None) -> None:
        self._summary = summary
        self._surface = surface
        self._viewpoint_mm = np.array(summary.mean_eye_position_mm)
        plot_positions = self._project_points(summary.gaze_points.points_mm)
        is_finite = np.isfinite(plot_positions).all(1)
        self._gaze_positions = plot_positions[is_finite]
        self._gaze_weights_s = summary.gaze_points.weights_s[is_finite]
        if surface:
            width_mm, height_mm = compute_surface_size_mm(surface)
            padding_mm = SURFACE_MARGIN_FRACTION * max(width_mm, height_mm)
            self._axis_ranges = (-padding_mm, width_mm + padding_mm), (-padding_mm, height_mm + padding_mm)
            distance_mm = math.dist(self._viewpoint_mm, surface.point_mm(0.5, 0.5))
            self._blur_sigma = math.radians(BLUR_SIGMA_DEG) * distance_mm
        else:
            included_points_deg = [
                compute_outline_deg(rig_surface, self._viewpoint_mm) for rig_surface in summary.rig.surfaces
            ]
            if is_finite.any():
                included_points_deg.append(np.percentile(self._gaze_positions, [1, 99], axis=0))
            self._axis_ranges = compute_axis_ranges(np.vstack([*included_points_deg, MIN_EXTENT_DEG]))
            self._blur_sigma = BLUR_SIGMA_DEG
        self._longer_side = max(upper_bound - lower_bound for lower_bound, upper_bound in self._axis_ranges)

    def render_heat_map(self) -> Content:
        cell_size = self._longer_side / GRID_CELL_COUNT
        bin_edges = [
            np.arange(lower_bound, upper_bound + cell_size, cell_size) for lower_bound, upper_bound in self._axis_ranges
        ]
        histogram_s, _ = np.histogramdd(self._gaze_positions, bin_edges, weights=self._gaze_weights_s)
        total_duration_s = histogram_s.sum()
        if not total_duration_s:
            return render_note("No gaze sample lies within this map.")
        density = cv2.GaussianBlur(histogram_s.T, (0, 0), self._blur_sigma / cell_size)
        plot = self._create_plot()
        grid_origin = np.array([bin_edges[0][0], bin_edges[1][0]])
        for shade_index, contour_cells in enumerate(_trace_contours(np.asarray(density, float))):
            plot.draw_line(grid_origin + contour_cells * cell_size, f"solid shade{shade_index}")
        self._draw_outlines(plot)
        legend_entries = [
            (f"shade{shade_index}", f"{time_fraction:.0%}")
            for shade_index, time_fraction in enumerate(CONTOUR_TIME_FRACTIONS)
        ]
        caption = (
            "Each contour encloses the stated percentage of the gaze time on this map "
            f"({format_time(total_duration_s)}). "
            f"The filtered gaze is smoothed with a Gaussian kernel of {BLUR_SIGMA_DEG:g}°."
        )
        return plot.render_svg(), render_legend(reversed(legend_entries)), render_note(caption)

    def render_scan_path(self, truncation_hint: str = "") -> Content:
        """Render the scan path of the first fixations.

        If later fixations are omitted, append `truncation_hint` to the caption.
        """
        intervals = self._summary.first_intervals["fixation"]
        if not intervals:
            return render_note("No fixations were detected.")
        points_mm = [
            compute_point_of_regard_mm(fixation.origin_mm, fixation.direction, fixation.hit)
            for interval in intervals
            if isinstance(fixation := interval.event, Fixation)
        ]
        plot_positions = self._project_points(np.array(points_mm))
        plot = self._create_plot()
        self._draw_outlines(plot)
        gaps_s = np.array(
            [
                next_interval.start_s - previous_interval.end_s
                for previous_interval, next_interval in itertools.pairwise(intervals)
            ]
        )
        break_indices = np.flatnonzero(gaps_s > MAX_CONNECTED_GAP_S) + 1
        plot.draw_line(np.insert(plot_positions, break_indices, np.nan, axis=0), "grey faint")
        self._draw_fixation_circles(plot, plot_positions, intervals)
        self._draw_fixation_numbers(plot, plot_positions)

        total_count = self._summary.count_intervals("fixation")
        is_truncated = len(intervals) < total_count
        count_text = f"The first {len(intervals)} of {total_count}" if is_truncated else f"All {total_count}"
        caption = (
            f"{count_text} fixations, from {format_time(intervals[0].start_s)} (light) to "
            f"{format_time(intervals[-1].end_s)} (dark). The area of a circle is proportional to the duration. "
        )
        return plot.render_svg(), render_note(caption, truncation_hint if is_truncated else None)

    def _draw_fixation_circles(
        self, plot: Plot, plot_positions: FloatArray, intervals: Sequence[EventInterval]
    ) -> None:
        density_scale = min(math.sqrt(MAX_UNSCALED_FIXATION_COUNT / len(intervals)), 1.0)
        unit_radius = UNIT_RADIUS_FRACTION * self._longer_side * density_scale
        for index, (position, interval) in enumerate(zip(plot_positions, intervals, strict=True)):
            if np.isfinite(position).all():
                duration_s = min(max(interval.duration_s, MIN_DRAWN_DURATION_S), MAX_DRAWN_DURATION_S)
                radius = unit_radius * math.sqrt(duration_s)
                style = f"shade{2 + 5 * index // len(intervals)}"  # shades 0 and 1 are too light for an outline
                plot.draw_circle(position, radius, f"{style} solid faint")
                plot.draw_circle(position, radius, style)

    def _draw_fixation_numbers(self, plot: Plot, plot_positions: FloatArray) -> None:
        """Number the fixations at `plot_positions` from 1.

        To prevent overlap, a label is skipped if its distance from an earlier one is at most
        `MIN_LABEL_SPACING_FRACTION` of the map's longer side.
        """
        min_spacing = MIN_LABEL_SPACING_FRACTION * self._longer_side
        offset_px = 0 if len(plot_positions) <= MAX_UNSCALED_FIXATION_COUNT else 13
        label_positions: list[FloatArray] = []
        for fixation_number, position in enumerate(plot_positions, 1):
            if np.isfinite(position).all() and all(
                math.dist(position, label_position) > min_spacing for label_position in label_positions
            ):
                label_positions.append(position)
                plot.draw_text(position, str(fixation_number), up_px=offset_px)

    def _project_points(self, points_mm: FloatArray) -> FloatArray:
        """Return the map coordinates of `points_mm`, shape (n, 2), or NaN where the ray misses the surface's plane."""
        surface = self._surface
        ray_vectors_mm = points_mm - self._viewpoint_mm
        if not surface:
            return directions_to_angles_deg(ray_vectors_mm)
        normal = np.cross(*surface.edges_mm)
        with np.errstate(divide="ignore", invalid="ignore"):
            ray_scales = (surface.top_left_mm - self._viewpoint_mm) @ normal / (ray_vectors_mm @ normal)
            intersections_mm = (
                self._viewpoint_mm + np.where(ray_scales > 0, ray_scales, np.nan)[:, None] * ray_vectors_mm
            )
            offsets_mm = intersections_mm - surface.top_left_mm
            return np.asarray(offsets_mm @ surface.edges_mm.T / compute_surface_size_mm(surface))

    def _create_plot(self) -> Plot:
        if self._surface:
            return create_surface_plot(self._surface, SURFACE_MARGIN_FRACTION)
        return create_direction_plot(*self._axis_ranges)

    def _draw_outlines(self, plot: Plot) -> None:
        """Draw the map's surface and its areas of interest or, on a direction map, all surfaces."""
        surface = self._surface
        if not surface:
            draw_surface_outlines(plot, self._summary.rig.surfaces, self._viewpoint_mm, "ink")
            return
        width_mm, height_mm = compute_surface_size_mm(surface)
        plot.draw_rectangle((0, width_mm), (0, height_mm), "ink")
        areas = [area for area in self._summary.areas if area.surface in (None, surface.name)]
        for area in areas:
            x_range_mm = (width_mm * area.left, width_mm * (area.left + area.width))
            y_range_mm = (height_mm * area.top, height_mm * (area.top + area.height))
            plot.draw_rectangle(x_range_mm, y_range_mm, "orange dashed", area.name)
            if len(areas) <= MAX_LABELLED_AREA_COUNT:
                plot.draw_text((sum(x_range_mm) / 2, y_range_mm[0]), area.name, "orange")


def _trace_contours(density: FloatArray) -> list[FloatArray]:
    """Return the contours for each of `CONTOUR_TIME_FRACTIONS`, in grid cells, with a NaN point after each polygon."""
    descending_density = np.sort(density, axis=None)[::-1]
    level_indices = np.searchsorted(np.cumsum(descending_density), np.multiply(CONTOUR_TIME_FRACTIONS, density.sum()))
    upsampling_factor = CONTOUR_UPSAMPLING_FACTOR
    upsampled_density = cv2.resize(
        density, None, fx=upsampling_factor, fy=upsampling_factor, interpolation=cv2.INTER_LINEAR
    )
    contours_by_level = []
    for contour_level in descending_density[level_indices]:
        contours, _ = cv2.findContours(
            (upsampled_density >= contour_level).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        polygons = [cv2.approxPolyDP(contour, CONTOUR_TOLERANCE_PX, closed=True).reshape(-1, 2) for contour in contours]
        points = [point for polygon in polygons for point in (*polygon, (math.nan, math.nan))]
        contours_by_level.append((np.reshape(points, (-1, 2)) + 0.5) / upsampling_factor)
    return contours_by_level
