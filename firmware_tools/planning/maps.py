"""Heat maps of the predicted error and of glint visibility."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from firmware_tools.planning import coverage
from firmware_tools.planning.accuracy import ERROR_LABELS, AccuracyPredictor, PredictedErrors, get_reference_target_mm
from gazed.analysis.reports.markup import Content
from gazed.analysis.reports.page import format_number, render_columns, render_figure
from gazed.analysis.reports.plot import AxisRange, ColourScale, Plot, compute_axis_ranges, render_legend
from gazed.analysis.reports.rig_maps import (
    CORNER_FRACTIONS,
    compute_surface_size_mm,
    create_direction_plot,
    create_surface_plot,
    draw_surface_outlines,
)
from gazed.numeric.arrays import FloatArray
from gazed.rig import Surface

ERROR_COLOUR_SCALE = ColourScale((0.2, 0.3, 0.5, 1.0, 2.0, 4.0), "°")
GLINT_COLOUR_SCALE = ColourScale((1, 2, 3, 4))  # of the number of eyes with too few glints
HALF_WIDTH_PX = 430
THIRD_WIDTH_PX = 280

# Cell counts along the longer side of a map.
SLICE_CELL_COUNT = 55
SURFACE_CELL_COUNT = 15
MIN_CELL_COUNT_FOR_THREE_LABELS = 7

DEFAULT_MAX_DISTANCE_FACTOR = 1.7  # the extent of a slice without a head box, relative to the distance of the seat
YAW_EDGES_DEG = np.linspace(-90, 90, 61)
PITCH_EDGES_DEG = np.linspace(-72, 48, 41)
X, Y, Z = range(3)


def render_head_box_maps(predictor: AccuracyPredictor) -> Content:
    figures = (
        render_figure("Top view", _plot_head_box_slice(predictor, X).render_svg()),
        render_figure("Side view", _plot_head_box_slice(predictor, Y).render_svg()),
    )
    legend_entries = [("red", "camera"), ("orange", "LED"), ("grey", "surface")]
    if predictor.rig.head_box:
        legend_entries.append(("ink dashed", "the rig file's head box"))
    return render_columns(figures), ERROR_COLOUR_SCALE.render_legend(), render_legend(legend_entries)


def render_glint_map(predictor: AccuracyPredictor) -> Content:
    required_count = min(len(predictor.rig.leds), 2)

    def count_deficient_eyes(yaw_deg: float, pitch_deg: float) -> float:
        glint_counts = coverage.predict_glint_visibility(predictor, yaw_deg, pitch_deg).sum(1)
        return float((glint_counts < required_count).sum()) if glint_counts.any() else math.nan

    plot = create_direction_plot((YAW_EDGES_DEG[0], YAW_EDGES_DEG[-1]), (PITCH_EDGES_DEG[0], PITCH_EDGES_DEG[-1]))
    deficient_eye_counts = _evaluate_at_cell_centres(count_deficient_eyes, YAW_EDGES_DEG, PITCH_EDGES_DEG)
    plot.draw_cells(YAW_EDGES_DEG, PITCH_EDGES_DEG, deficient_eye_counts, GLINT_COLOUR_SCALE)
    draw_surface_outlines(plot, predictor.rig.surfaces, predictor.seat_mm, "ink")
    plot.draw_points(coverage.compute_camera_angles_deg(predictor), "red large")
    if required_count == 2:
        labels = ["two glints in each eye", "two glints in one eye", "at most one glint per eye"]
    else:
        labels = ["the glint in each eye", "the glint in one eye"]
    legend_entries = [(GLINT_COLOUR_SCALE.get_style(value), label) for value, label in enumerate(labels)]
    return plot.render_svg(), render_legend([*legend_entries, ("red", "camera")])


def predict_surface_errors(predictor: AccuracyPredictor, surface: Surface) -> FloatArray:
    """Return the errors on a grid over `surface`, of shape (row count, column count, fields of PredictedErrors)."""
    width_mm, height_mm = compute_surface_size_mm(surface)

    def predict_errors(x_mm: float, y_mm: float) -> PredictedErrors:
        return predictor.predict_errors(surface.point_mm(x_mm / width_mm, y_mm / height_mm))

    return _evaluate_at_cell_centres(
        predict_errors, *_make_cell_edges((0, width_mm), (0, height_mm), SURFACE_CELL_COUNT)
    )


def render_surface_maps(surface: Surface, errors_deg: FloatArray) -> Content:
    """Render one map for each error in the output of `predict_surface_errors`."""
    width_mm, height_mm = compute_surface_size_mm(surface)
    row_count, column_count, _ = errors_deg.shape
    x_edges_mm = np.linspace(0, width_mm, column_count + 1)
    y_edges_mm = np.linspace(0, height_mm, row_count + 1)
    figures = []
    for label, cell_errors_deg in zip(ERROR_LABELS, np.moveaxis(errors_deg, -1, 0), strict=True):
        plot = create_surface_plot(surface, width_px=THIRD_WIDTH_PX)
        plot.draw_cells(x_edges_mm, y_edges_mm, cell_errors_deg, ERROR_COLOUR_SCALE)
        for row, column in itertools.product(_select_labelled_cells(row_count), _select_labelled_cells(column_count)):
            centre_mm = (column + 0.5) * width_mm / column_count, (row + 0.5) * height_mm / row_count
            cell_error_deg = cell_errors_deg[row, column]
            plot.draw_text(centre_mm, format_number(cell_error_deg, decimals=2 if cell_error_deg < 1 else 1))
        figures.append(render_figure(f"{surface.name}: {label.lower()}", plot.render_svg()))
    return render_columns(figures)


def _plot_head_box_slice(predictor: AccuracyPredictor, axis: int) -> Plot:
    """Plot the calibrated error over z and `axis`.

    The third coordinate is on the line from the camera to `predictor.seat_mm`.
    """
    rig = predictor.rig
    target_mm = get_reference_target_mm(rig)

    def predict_error_deg(z_mm: float, lateral_coordinate_mm: float) -> float:
        """Return NaN if the face is out of view, and infinity if no glint is visible."""
        head_position_mm = coverage.compute_point_on_camera_line_mm(predictor, z_mm)
        head_position_mm[axis] = lateral_coordinate_mm
        if not coverage.is_face_in_view(rig.camera, head_position_mm):
            return math.nan
        error_deg = predictor.predict_errors(target_mm, head_position_mm).calibrated_deg
        return math.inf if math.isnan(error_deg) else error_deg

    plane_axes = [Z, axis]
    z_range, lateral_range = compute_axis_ranges(_collect_extent_points_mm(predictor)[:, plane_axes])
    # In the top view z increases to the right, so x increases downwards.
    vertical_range = lateral_range[::-1] if axis == X else lateral_range
    plot = Plot(z_range, vertical_range, "z, mm", f"{'xy'[axis]}, mm", HALF_WIDTH_PX)
    edges_mm = _make_cell_edges(z_range, lateral_range, SLICE_CELL_COUNT)
    plot.draw_cells(*edges_mm, _evaluate_at_cell_centres(predict_error_deg, *edges_mm), ERROR_COLOUR_SCALE)
    for surface in rig.surfaces:
        plot.draw_line((surface.top_left_mm + CORNER_FRACTIONS @ surface.edges_mm)[:, plane_axes], "grey")
    if head_box := rig.head_box:
        plot.draw_rectangle(
            (head_box.min_mm[Z], head_box.max_mm[Z]), (head_box.min_mm[axis], head_box.max_mm[axis]), "ink dashed"
        )
    plot.draw_points(rig.led_positions_mm[:, plane_axes], "orange large")
    plot.draw_points(np.array(rig.camera.position_mm)[plane_axes], "red large")
    plot.draw_crosses(predictor.seat_mm[plane_axes])
    plot.draw_text(predictor.seat_mm[plane_axes], "seat", up_px=14)
    return plot


def _collect_extent_points_mm(predictor: AccuracyPredictor) -> FloatArray:
    """Return the points that a slice must contain: the camera, the LEDs, the head box and a margin around
    `predictor.seat_mm`.
    """
    rig = predictor.rig
    camera_position_mm = np.array(rig.camera.position_mm)
    if rig.head_box:
        box_points_mm = rig.head_box.corners_mm
    else:
        box_points_mm = camera_position_mm + DEFAULT_MAX_DISTANCE_FACTOR * (predictor.seat_mm - camera_position_mm)
    margin_mm = math.dist(predictor.seat_mm, camera_position_mm) / 2 * np.array([1, 1, 0])
    return np.vstack(
        [
            camera_position_mm,
            rig.led_positions_mm,
            box_points_mm,
            predictor.seat_mm - margin_mm,
            predictor.seat_mm + margin_mm,
        ]
    )


def _select_labelled_cells(cell_count: int) -> list[int]:
    """Return the indices, along one axis, of the cells that display their value."""
    middle_index = cell_count // 2
    return [1, middle_index, cell_count - 2] if cell_count >= MIN_CELL_COUNT_FOR_THREE_LABELS else [middle_index]


def _make_cell_edges(x_range: AxisRange, y_range: AxisRange, cell_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the edges of nearly square cells. Their number on each axis is odd, so that one cell is centred."""
    cell_size = max(x_range[1] - x_range[0], y_range[1] - y_range[0]) / cell_count
    x_edges, y_edges = (
        np.linspace(lower_bound, upper_bound, (round((upper_bound - lower_bound) / cell_size) | 1) + 1)
        for lower_bound, upper_bound in (x_range, y_range)
    )
    return x_edges, y_edges


def _evaluate_at_cell_centres(
    function: Callable[[float, float], float | PredictedErrors], x_edges: FloatArray, y_edges: FloatArray
) -> FloatArray:
    x_centres, y_centres = ((cell_edges[1:] + cell_edges[:-1]) / 2 for cell_edges in (x_edges, y_edges))
    return np.array([[function(x, y) for x in x_centres] for y in y_centres], float)
