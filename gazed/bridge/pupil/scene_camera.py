"""A virtual scene camera, which Pupil clients expect but a remote tracker does not have.

It is located at the gaze origin, and its axes are the rig's, converted to the OpenCV convention. Its image coincides
with one of the rig's surfaces.
"""

import numpy as np

from gazed.errors import GazedError
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig, Surface

DEFAULT_IMAGE_SURFACE = Surface("", (-500, 500, 0), (500, 500, 0), (-500, -500, 0))  # for a rig without surfaces
DEFAULT_IMAGE_SIZE_PX = (1000, 1000)
MAX_NORMALIZED_COORDINATE = 100.0  # a finite substitute for a ray that does not intersect a surface's plane


def convert_to_scene_axes(vector: Vector | FloatArray) -> Vector:
    """Convert `vector` from the rig axes (y up, z towards the subject) to the scene camera axes (y down, z forward)."""
    x, y, z = map(float, vector)
    return x, -y, -z


class VirtualSceneCamera:
    """A camera whose image coincides with `image_surface`: the surface named `surface_name`, by default the rig's first
    surface.
    """

    def __init__(self, rig: Rig, surface_name: str | None) -> None:
        surfaces_by_name = {surface.name: surface for surface in rig.surfaces}
        if surface_name is not None and surface_name not in surfaces_by_name:
            valid_names = ", ".join(surfaces_by_name) or "none"
            raise GazedError(f"--surface: unknown surface {surface_name!r}; the rig's surfaces are: {valid_names}")
        self.rig = rig
        default_surface = next(iter(rig.surfaces), DEFAULT_IMAGE_SURFACE)
        self.image_surface = surfaces_by_name[surface_name] if surface_name else default_surface
        width_px, height_px = self.image_surface.size_px or DEFAULT_IMAGE_SIZE_PX
        self._normalized_to_pixels = np.array([(width_px, 0, 0), (0, -height_px, height_px), (0, 0, 1)], float)
        # Each matrix maps homogeneous normalized coordinates (x, y, 1) on a surface to a point in the rig frame.
        self._surface_to_rig_matrices = {
            surface.name: np.column_stack([surface.edges_mm[0], -surface.edges_mm[1], surface.bottom_left_mm])
            for surface in (*rig.surfaces, self.image_surface)
        }

    def compute_norm_pos(self, surface_name: str, origin_mm: Vector, direction: Vector) -> tuple[float, float]:
        """Return the intersection of a ray with a surface's plane, normalized with (0, 0) at the bottom left."""
        ray_to_surface = _invert_matrix(self._compute_surface_to_ray_matrix(surface_name, origin_mm))
        x, y, w = (ray_to_surface @ direction).tolist()
        w = max(w, abs(x) / MAX_NORMALIZED_COORDINATE, abs(y) / MAX_NORMALIZED_COORDINATE)
        return (x / w, y / w) if w else (MAX_NORMALIZED_COORDINATE, MAX_NORMALIZED_COORDINATE)

    def compute_homographies(self, surface_name: str, origin_mm: Vector) -> dict[str, list[list[float]]]:
        """Return Pupil's transforms between a surface and the image. The virtual camera has no lens distortion."""
        ray_to_image = self._normalized_to_pixels @ _invert_matrix(
            self._compute_surface_to_ray_matrix(self.image_surface.name, origin_mm)
        )
        homography = ray_to_image @ self._compute_surface_to_ray_matrix(surface_name, origin_mm)
        surface_to_image = homography.tolist()
        image_to_surface = _invert_matrix(homography).tolist()
        return {
            "surf_to_img_trans": surface_to_image,
            "img_to_surf_trans": image_to_surface,
            "surf_to_dist_img_trans": surface_to_image,
            "dist_img_to_surf_trans": image_to_surface,
        }

    def _compute_surface_to_ray_matrix(self, surface_name: str, origin_mm: Vector) -> FloatArray:
        """Return the matrix that maps (x, y, 1) on a surface to the vector from `origin_mm` to that point."""
        matrix = self._surface_to_rig_matrices[surface_name].astype(float)
        matrix[:, 2] -= origin_mm
        return matrix


def _invert_matrix(matrix: FloatArray) -> FloatArray:
    """Return the inverse of `matrix`, or zeros if it is singular, which occurs when the gaze origin lies in the
    surface's plane.
    """
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.zeros((3, 3))
