"""Hit-test gaze against the declared areas of interest."""

import math
from collections.abc import Sequence

import numpy as np

from gazed.errors import GazedError
from gazed.messages import Hit
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.protocol.commands import Area
from gazed.rig import Rig

HYSTERESIS_MARGIN_DEG = 1.0  # gaze leaves the active area only when it is this far outside
CORE_FRACTION = 0.5  # of an area's width and height; this central part overrides a neighbour's hysteresis margin
BOX_COLUMN_COUNT = 5  # surface index, left, top, right, bottom


@jit_compile
def _find_topmost_box(boxes: FloatArray, surface_index: int, x: float, y: float) -> int:
    """Return the index of the last row of `boxes` that contains the point, or -1."""
    for row in range(len(boxes) - 1, -1, -1):
        if boxes[row, 0] == surface_index and boxes[row, 1] <= x < boxes[row, 3] and boxes[row, 2] <= y < boxes[row, 4]:
            return row
    return -1


def warm_up_hit_test() -> None:
    _find_topmost_box(np.zeros((1, BOX_COLUMN_COUNT)), 0, 0.0, 0.0)


class AoiLayout:
    """An immutable set of areas. The constructor raises GazedError if an area's surface is not in the rig."""

    def __init__(self, rig: Rig, areas: Sequence[Area]) -> None:
        self.areas = tuple(areas)
        self.areas_by_name = {area.name: area for area in areas}
        self._surface_indices = {surface.name: index for index, surface in enumerate(rig.surfaces)}
        self._surface_sizes_mm = [np.linalg.norm(surface.edges_mm, axis=1).tolist() for surface in rig.surfaces]
        self._surface_indices_by_area = {area.name: self._resolve_surface_index(area) for area in areas}
        boxes = [
            (
                self._surface_indices_by_area[area.name],
                area.left,
                area.top,
                area.left + area.width,
                area.top + area.height,
            )
            for area in areas
        ]
        self._boxes = np.array(boxes, float).reshape(-1, BOX_COLUMN_COUNT)

    def find_area(self, hit: Hit, distance_mm: float, active_name: str | None) -> str | None:
        """Return the name of the topmost area at `hit`, with hysteresis.

        Return `active_name` if `hit` is within `HYSTERESIS_MARGIN_DEG` outside that area, and not within the central
        `CORE_FRACTION` of the topmost area.
        """
        surface_index = self._surface_indices.get(hit.surface, -1)
        x, y = hit.fraction
        area_index = _find_topmost_box(self._boxes, surface_index, x, y)
        hit_area = self.areas[area_index] if area_index >= 0 else None
        hit_name = hit_area.name if hit_area else None
        if (
            active_name is None
            or hit_name == active_name
            or self._surface_indices_by_area[active_name] != surface_index
        ):
            return hit_name
        active_area = self.areas_by_name[active_name]
        width_mm, height_mm = self._surface_sizes_mm[surface_index]
        x_offset, y_offset = _compute_normalized_offsets(active_area, x, y)
        outside_distance_mm = (
            max((x_offset - 1) * active_area.width * width_mm, (y_offset - 1) * active_area.height * height_mm) / 2
        )
        is_in_margin = 0 <= outside_distance_mm < distance_mm * math.radians(HYSTERESIS_MARGIN_DEG)
        is_in_core = hit_area is not None and max(_compute_normalized_offsets(hit_area, x, y)) < CORE_FRACTION
        return active_name if is_in_margin and not is_in_core else hit_name

    def compute_shorter_side_mm(self, area: Area) -> float:
        width_mm, height_mm = self._surface_sizes_mm[self._surface_indices_by_area[area.name]]
        return min(area.width * width_mm, area.height * height_mm)

    def _resolve_surface_index(self, area: Area) -> int:
        surface_indices = self._surface_indices
        if not surface_indices:
            raise GazedError(f"cannot declare area {area.name!r}: the rig has no surfaces")
        if area.surface is None and len(surface_indices) == 1:
            return 0
        if area.surface is None or area.surface not in surface_indices:
            raise GazedError(f"the surface of area {area.name!r} must be one of: {', '.join(surface_indices)}")
        return surface_indices[area.surface]


def _compute_normalized_offsets(area: Area, x: float, y: float) -> tuple[float, float]:
    """Return the absolute offsets of the point from the centre of `area`, scaled to 1 at its edges."""
    return abs(2 * (x - area.left) / area.width - 1), abs(2 * (y - area.top) / area.height - 1)
