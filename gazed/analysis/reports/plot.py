"""Plots as inline SVG. A `style` is one or more CSS classes of report.css, such as "blue faint" or "ink dashed"."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gazed.analysis.reports.markup import Markup, render_element
from gazed.numeric.arrays import FloatArray

AxisRange = tuple[float, float]

PAGE_WIDTH_PX = 880  # the body's max-width in report.css
LEFT_MARGIN_PX = 56
RIGHT_MARGIN_PX = 16
TOP_MARGIN_PX = 10
BOTTOM_MARGIN_PX = 42
TICK_SPACING_PX = 60
MAX_ASPECT_RATIO = 1.0  # height divided by width, for plots whose axes have the same scale
MAX_POINT_COUNT = 4000  # per call of `draw_points`; larger inputs are subsampled
SHADE_COUNT = 7  # the classes shade0 to shade6 of report.css


@dataclass(frozen=True)
class ColourScale:
    """A sequential colour scale from light to dark, with at most `SHADE_COUNT - 1` ascending thresholds."""

    thresholds: Sequence[float]
    unit: str = ""

    def get_style(self, value: float) -> str:
        bin_index = int(np.searchsorted(self.thresholds, value, "right"))
        return f"shade{round(bin_index * (SHADE_COUNT - 1) / len(self.thresholds))}"

    def render_legend(self) -> Markup:
        labels = [
            f"under {self.thresholds[0]:g}",
            *(
                f"{lower_bound:g} to {upper_bound:g}"
                for lower_bound, upper_bound in itertools.pairwise(self.thresholds)
            ),
            f"over {self.thresholds[-1]:g}",
        ]
        styles = map(self.get_style, (-math.inf, *self.thresholds))
        return render_legend((style, label + self.unit) for style, label in zip(styles, labels, strict=True))


class Plot:
    """A 2D plot. `x_range` runs from left to right and `y_range` from bottom to top; either may be descending.

    If `height_px` is None, it is chosen so that both axes have the same scale.
    """

    def __init__(
        self,
        x_range: AxisRange,
        y_range: AxisRange,
        x_label: str,
        y_label: str,
        width_px: float = PAGE_WIDTH_PX,
        height_px: float | None = None,
    ) -> None:
        axis_extents = np.array([x_range[1] - x_range[0] or 1.0, y_range[1] - y_range[0] or 1.0])
        inner_width_px = width_px - LEFT_MARGIN_PX - RIGHT_MARGIN_PX
        if height_px is None:
            self._size_px = (
                np.abs(axis_extents)
                * inner_width_px
                / max(abs(axis_extents[0]), abs(axis_extents[1]) / MAX_ASPECT_RATIO)
            )
        else:
            self._size_px = np.array([inner_width_px, height_px])
        self._x_range = x_range
        self._y_range = y_range
        self._x_label = x_label
        self._y_label = y_label
        self._origin = np.array([x_range[0], y_range[1]])
        self._px_per_unit = self._size_px / axis_extents * (1, -1)
        self._elements: list[Markup] = []

    def draw_line(self, points: ArrayLike, style: str = "blue", closed: bool = False) -> None:
        """Draw a polyline through `points` of shape (n, 2). A NaN point starts a new segment."""
        segments = itertools.groupby(
            self._convert_to_pixels(points).tolist(), lambda point_px: math.isfinite(sum(point_px))
        )
        path = "".join(
            "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in segment) for is_finite, segment in segments if is_finite
        )
        if closed and path:
            path += "Z"
        self._elements.append(render_element("path", d=path, class_=f"line {style}"))

    def draw_points(self, points: ArrayLike, style: str = "blue") -> None:
        points_px = self._convert_to_pixels(points)
        points_px = points_px[np.isfinite(points_px).all(1)]
        stride = 1 + len(points_px) // MAX_POINT_COUNT
        path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points_px[::stride].tolist())
        self._elements.append(render_element("path", d=path, class_=f"dots {style}"))

    def draw_crosses(self, points: ArrayLike, style: str = "ink") -> None:
        path = "".join(f"M{x - 5:.1f} {y:.1f}h10m-5 -5v10" for x, y in self._convert_to_pixels(points).tolist())
        self._elements.append(render_element("path", d=path, class_=f"line {style}"))

    def draw_rectangle(
        self, x_range: AxisRange, y_range: AxisRange, style: str = "blue solid", tooltip: str | None = None
    ) -> None:
        """Draw an axis-aligned rectangle, which is filled if `style` includes "solid"."""
        corners_px = self._convert_to_pixels(list(zip(x_range, y_range, strict=True)))
        left_px, top_px = corners_px.min(0).tolist()
        width, height = np.ptp(corners_px, axis=0).tolist()
        title = tooltip and render_element("title", tooltip)
        self._elements.append(
            render_element("rect", title, x=left_px, y=top_px, width=width, height=height, class_=f"line {style}")
        )

    def draw_circle(self, centre: ArrayLike, radius: float, style: str = "grey dashed") -> None:
        """Draw a circle whose `radius` is in the unit of the x axis."""
        [[x, y]] = self._convert_to_pixels(centre).tolist()
        radius_px = radius * abs(float(self._px_per_unit[0]))
        self._elements.append(render_element("circle", cx=x, cy=y, r=radius_px, class_=f"line {style}"))

    def draw_text(self, point: ArrayLike, text: str, style: str = "ink", up_px: float = 0) -> None:
        """Draw `text` `up_px` above `point`. It is centred unless `style` includes "start" or "end"."""
        [[x, y]] = self._convert_to_pixels(point).tolist()
        self._elements.append(render_element("text", text, x=x, y=y - up_px, class_=f"label {style}"))

    def draw_cells(self, x_edges: FloatArray, y_edges: FloatArray, cell_values: FloatArray, scale: ColourScale) -> None:
        """Draw `cell_values` of shape (len(y_edges) - 1, len(x_edges) - 1) as a heat map. NaN cells stay empty."""
        x_px = self._convert_axis_to_pixels(x_edges, 0)
        y_px = self._convert_axis_to_pixels(y_edges, 1)
        paths_by_style: dict[str, str] = {}
        for row, column in np.argwhere(~np.isnan(cell_values)).tolist():
            style = scale.get_style(cell_values[row, column])
            left_px, right_px = x_px[column : column + 2]
            cell_path = f"M{left_px:.1f} {y_px[row]:.1f}H{right_px:.1f}V{y_px[row + 1]:.1f}H{left_px:.1f}Z"
            paths_by_style[style] = paths_by_style.get(style, "") + cell_path
        self._elements += (
            render_element("path", d=path, class_=f"cells {style}") for style, path in paths_by_style.items()
        )

    def render_svg(self) -> Markup:
        width, height = self._size_px.tolist()
        x_ticks = _compute_ticks(self._x_range, width)
        y_ticks = _compute_ticks(self._y_range, height)
        x_px = self._convert_axis_to_pixels(x_ticks, 0)
        y_px = self._convert_axis_to_pixels(y_ticks, 1)
        grid_lines = [f"M{x:.1f} 0V{height:.1f}" for x in x_px] + [f"M0 {y:.1f}H{width:.1f}" for y in y_px]
        outer_width = width + LEFT_MARGIN_PX + RIGHT_MARGIN_PX
        outer_height = height + TOP_MARGIN_PX + BOTTOM_MARGIN_PX
        return render_element(
            "svg",
            render_element("path", d="".join(grid_lines), class_="grid"),
            render_element("svg", self._elements, width=width, height=height),  # a nested svg clips its content
            render_element("rect", width=width, height=height, class_="grid"),
            (render_element("text", f"{tick:g}", x=x, y=height + 13) for tick, x in zip(x_ticks, x_px, strict=True)),
            (
                render_element("text", f"{tick:g}", x=-6, y=y, class_="end")
                for tick, y in zip(y_ticks, y_px, strict=True)
            ),
            render_element("text", self._x_label, x=width / 2, y=height + 32),
            render_element("text", self._y_label, x=-height / 2, y=9 - LEFT_MARGIN_PX, transform="rotate(-90)"),
            viewBox=f"{-LEFT_MARGIN_PX} {-TOP_MARGIN_PX} {outer_width:.0f} {outer_height:.0f}",
            width=outer_width,
            role="img",
            aria_label=f"{self._y_label} against {self._x_label}",
        )

    def _convert_to_pixels(self, points: ArrayLike) -> FloatArray:
        return (np.asarray(points, float).reshape(-1, 2) - self._origin) * self._px_per_unit

    def _convert_axis_to_pixels(self, coordinates: FloatArray, axis: int) -> list[float]:
        return ((coordinates - self._origin[axis]) * self._px_per_unit[axis]).tolist()


def render_legend(legend_entries: Iterable[tuple[str, str]]) -> Markup:
    """Render (style, label) pairs as a legend."""
    legend_elements = (
        render_element("span", render_element("i", class_=style), label) for style, label in legend_entries
    )
    return render_element("div", legend_elements, class_="legend")


def compute_axis_ranges(points: ArrayLike, margin: float = 0.06) -> tuple[AxisRange, AxisRange]:
    """Return the x and y ranges of `points` of shape (n, 2), padded by the fraction `margin` of the longer range."""
    lower_bounds = np.nanmin(points, 0)
    upper_bounds = np.nanmax(points, 0)
    padding = margin * float(np.max(upper_bounds - lower_bounds)) or 1.0
    return (lower_bounds[0] - padding, upper_bounds[0] + padding), (
        lower_bounds[1] - padding,
        upper_bounds[1] + padding,
    )


def _compute_ticks(axis_range: AxisRange, length_px: float) -> FloatArray:
    """Return the tick values, at a step of 1, 2 or 5 times a power of ten."""
    lower_bound, upper_bound = sorted(axis_range)
    min_step = (upper_bound - lower_bound or 1.0) / max(length_px / TICK_SPACING_PX, 2) / 1.5
    candidate_steps = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(min_step))
    tick_step = next(tick_step for tick_step in candidate_steps if tick_step >= min_step)
    return np.asarray(
        np.arange(math.ceil(lower_bound / tick_step), math.floor(upper_bound / tick_step + 1e-9) + 1) * tick_step
    )
