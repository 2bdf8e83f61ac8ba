"""Intersects gaze rays with the rig's surfaces."""

import math

import numpy as np

from gazed.errors import GazedError
from gazed.messages import Hit
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, cross, dot, get_row, normalize_vector, subtract_vectors
from gazed.protocol.commands import PointCommand
from gazed.rig import Rig


@jit_compile
def _intersect_rectangles(rectangles: FloatArray, origin: Vector, direction: Vector) -> tuple[int, float, float, float]:
    """Return the index, distance and x and y fractions of the selected intersection; the index is -1 if there is none.

    Each rectangle is its top-left corner, top edge and left edge. The nearest rectangle that the ray hits is selected.
    If the ray hits none, the plane of the rectangle with the smallest angular distance is used.
    """
    best_intersection = (-1, 0.0, 0.0, 0.0)
    best_cost = math.inf
    for index in range(len(rectangles)):
        corner_mm = get_row(rectangles[index], 0)
        top_edge, left_edge = get_row(rectangles[index], 1), get_row(rectangles[index], 2)
        normal = cross(top_edge, left_edge)
        distance_mm = dot(subtract_vectors(corner_mm, origin), normal) / dot(direction, normal)
        if not 0.0 < distance_mm < math.inf:
            continue
        offset_mm = subtract_vectors(add_scaled(origin, direction, distance_mm), corner_mm)
        x = dot(cross(offset_mm, left_edge), normal) / dot(normal, normal)
        y = dot(cross(top_edge, offset_mm), normal) / dot(normal, normal)
        cost = -1.0 - 1.0 / distance_mm  # below -1, so every hit ranks before every miss
        if not (0.0 <= x <= 1.0 and 0.0 <= y <= 1.0):
            nearest_point = add_scaled(corner_mm, top_edge, min(max(x, 0.0), 1.0))
            nearest_point = add_scaled(nearest_point, left_edge, min(max(y, 0.0), 1.0))
            cost = -dot(normalize_vector(subtract_vectors(nearest_point, origin)), direction)
        if cost < best_cost:
            best_intersection = (index, distance_mm, x, y)
            best_cost = cost
    return best_intersection


class SurfaceIntersector:
    def __init__(self, rig: Rig) -> None:
        self.surfaces_by_name = {surface.name: surface for surface in rig.surfaces}
        self._surfaces = rig.surfaces
        rectangles = [(surface.top_left_mm, *surface.edges_mm) for surface in rig.surfaces]
        self._rectangles = np.array(rectangles, float).reshape(-1, 3, 3)
        self._sizes_mm = np.linalg.norm(self._rectangles[:, 1:], axis=2).tolist()

    def intersect_ray(self, origin_mm: Vector, direction: Vector) -> Hit | None:
        """Return the hit on the nearest intersected surface or, if there is none, on the plane of the angularly nearest
        surface. Return None if the ray points away from all surface planes.
        """
        index, distance_mm, x, y = _intersect_rectangles(self._rectangles, origin_mm, direction)
        if index < 0:
            return None
        surface = self._surfaces[index]
        width_mm, height_mm = self._sizes_mm[index]
        return Hit(
            surface=surface.name,
            inside=0 <= x <= 1 and 0 <= y <= 1,
            point_mm=(
                origin_mm[0] + distance_mm * direction[0],
                origin_mm[1] + distance_mm * direction[1],
                origin_mm[2] + distance_mm * direction[2],
            ),
            position_mm=(x * width_mm, y * height_mm),
            fraction=(x, y),
            position_px=surface.size_px and (x * surface.size_px[0], y * surface.size_px[1]),
        )

    def compute_point_mm(self, name: str | None, fraction: tuple[float, float]) -> Vector:
        """Return the point at `fraction` of the surface `name`. `name` may be None if the rig has only one surface."""
        if not self._surfaces:
            raise GazedError("the rig has no surfaces; specify point_mm")
        if name is None and len(self._surfaces) == 1:
            name = self._surfaces[0].name
        if name not in self.surfaces_by_name:
            raise GazedError(f"surface: must be one of: {', '.join(self.surfaces_by_name)}")
        x, y, z = self.surfaces_by_name[name].point_mm(*fraction).tolist()
        return x, y, z

    def resolve_point_mm(self, command: PointCommand) -> Vector:
        """Return the point that `command` specifies, in the rig frame."""
        x, y, z = command.point_mm or self.compute_point_mm(command.surface, command.fraction or (0.0, 0.0))
        return float(x), float(y), float(z)
