"""Use the rig's surfaces as zones."""

from gazed.messages import Sample
from gazed.numeric.angles import compute_angle_deg, compute_direction
from gazed.rig import Rig

MIN_MARGIN_DEG = 2.0  # a target within this angle is still in foveal vision
MAX_MARGIN_DEG = 12.0  # at any uncertainty, gaze through the side window must not be assigned to the road


class SurfaceZoneLocator:
    def __init__(self, rig: Rig) -> None:
        # The top left corner, the horizontal edge and the vertical edge of each surface.
        self._rectangles_mm = {
            surface.name: (surface.top_left_mm, *surface.edges_mm.tolist()) for surface in rig.surfaces
        }
        self.names = list(self._rectangles_mm)

    def find_zone(self, sample: Sample) -> str | None:
        """Return the name of the surface that the gaze hits, or misses by at most twice `sample.uncertainty_deg`.

        That margin is clamped to between `MIN_MARGIN_DEG` and `MAX_MARGIN_DEG`.
        """
        hit = sample.hit
        origin_mm = sample.origin_mm
        if hit is None or origin_mm is None or hit.inside:
            return hit.surface if hit else None
        if hit.surface not in self._rectangles_mm:
            return None
        corner_mm, x_edge_mm, y_edge_mm = self._rectangles_mm[hit.surface]
        x_fraction = min(max(hit.fraction[0], 0.0), 1.0)
        y_fraction = min(max(hit.fraction[1], 0.0), 1.0)
        nearest_point_mm = (
            corner_mm[0] + x_fraction * x_edge_mm[0] + y_fraction * y_edge_mm[0],
            corner_mm[1] + x_fraction * x_edge_mm[1] + y_fraction * y_edge_mm[1],
            corner_mm[2] + x_fraction * x_edge_mm[2] + y_fraction * y_edge_mm[2],
        )
        error_deg = compute_angle_deg(
            compute_direction(origin_mm, nearest_point_mm), compute_direction(origin_mm, hit.point_mm)
        )
        margin_deg = min(max(2 * (sample.uncertainty_deg or 0.0), MIN_MARGIN_DEG), MAX_MARGIN_DEG)
        return hit.surface if error_deg <= margin_deg else None
