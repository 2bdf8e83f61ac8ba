"""Plots in a rig's coordinates: positions on one surface, or directions from a viewpoint."""

from collections.abc import Iterable

import numpy as np

from gazed.analysis.reports.plot import PAGE_WIDTH_PX, AxisRange, Plot
from gazed.numeric.arrays import FloatArray
from gazed.numeric.rotation import directions_to_angles_deg
from gazed.rig import Surface

CORNER_FRACTIONS = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
POINTS_PER_EDGE = 8  # a straight edge is curved in yaw and pitch


def compute_surface_size_mm(surface: Surface) -> FloatArray:
    return np.asarray(np.linalg.norm(surface.edges_mm, axis=1))


def create_surface_plot(surface: Surface, margin: float = 0.0, width_px: float = PAGE_WIDTH_PX) -> Plot:
    """Return a plot in millimetres from the top left of `surface`. `margin` is a fraction of the longer side."""
    width_mm, height_mm = compute_surface_size_mm(surface)
    padding_mm = margin * max(width_mm, height_mm)
    x_range = (-padding_mm, width_mm + padding_mm)
    y_range = (height_mm + padding_mm, -padding_mm)
    return Plot(x_range, y_range, "From left edge, mm", "From top edge, mm", width_px)


def create_direction_plot(yaw_range_deg: AxisRange, pitch_range_deg: AxisRange) -> Plot:
    return Plot(yaw_range_deg, pitch_range_deg, "Yaw, degrees right", "Pitch, degrees up")


def compute_outline_deg(surface: Surface, viewpoint_mm: FloatArray) -> FloatArray:
    """Return the yaw and pitch, shape (n, 2), of points on the border of `surface` as seen from `viewpoint_mm`."""
    surface_fractions = np.linspace(CORNER_FRACTIONS[:-1], CORNER_FRACTIONS[1:], POINTS_PER_EDGE, axis=1).reshape(-1, 2)
    return directions_to_angles_deg(surface.top_left_mm + surface_fractions @ surface.edges_mm - viewpoint_mm)


def draw_surface_outlines(plot: Plot, surfaces: Iterable[Surface], viewpoint_mm: FloatArray, style: str) -> None:
    """Draw and label the outline of each surface on a plot from `create_direction_plot`."""
    for surface in surfaces:
        outline_deg = compute_outline_deg(surface, viewpoint_mm)
        plot.draw_line(outline_deg, style, closed=True)
        plot.draw_text((outline_deg[:, 0].mean(), outline_deg[:, 1].max()), surface.name, style, up_px=9)
