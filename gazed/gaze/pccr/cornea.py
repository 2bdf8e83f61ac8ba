"""Reflection and refraction at the corneal surface.

Points are in the eye frame: x is nasal, y is up, z is the optical axis, and the origin is the centre of curvature of
the apex. Each search has a fixed iteration count, so that its result is smooth enough for finite differences.
"""

import math
from typing import NamedTuple

from gazed.gaze.pccr.eye_model import ASPHERICITY, CORNEA_RADIUS, OBLIQUE_TORICITY, REFRACTIVE_INDEX, TORICITY
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, add_vectors, dot, norm, normalize_vector, scale_vector, subtract_vectors

ITERATION_COUNT = 3


class CornealEllipsoid(NamedTuple):
    """The surface `xx x² + 2 xy x y + yy y² + zz (z - centre_z)² = 1 / zz`. The coefficients are curvatures in 1/mm."""

    xx: float
    xy: float
    yy: float
    zz: float
    centre_z: float


@jit_compile
def make_corneal_ellipsoid(parameters: FloatArray) -> CornealEllipsoid:
    curvature = 1.0 / parameters[CORNEA_RADIUS]
    xx = curvature * (1.0 - parameters[TORICITY])
    xy = curvature * parameters[OBLIQUE_TORICITY]
    yy = curvature * (1.0 + parameters[TORICITY])
    zz = curvature * (1.0 + parameters[ASPHERICITY])
    return CornealEllipsoid(xx, xy, yy, zz, parameters[CORNEA_RADIUS] - 1.0 / zz)


@jit_compile
def find_reflection_point(cornea: CornealEllipsoid, led_position_mm: Vector, camera_position_mm: Vector) -> Vector:
    """Return the surface point whose normal bisects the directions to `led_position_mm` and `camera_position_mm`."""
    xx, xy, yy, zz, centre_z = cornea
    inverse_determinant = 1.0 / (xx * yy - xy * xy)
    reflection_point = (0.0, 0.0, 0.0)
    for _ in range(ITERATION_COUNT):  # each iteration divides the error by the camera distance in corneal radii
        to_led = normalize_vector(subtract_vectors(led_position_mm, reflection_point))
        to_camera = normalize_vector(subtract_vectors(camera_position_mm, reflection_point))
        normal = add_vectors(to_led, to_camera)
        x, y, z = normal
        radial_vector = ((yy * x - xy * y) * inverse_determinant, (xx * y - xy * x) * inverse_determinant, z / zz)
        reflection_point = add_scaled(
            (0.0, 0.0, centre_z), radial_vector, 1.0 / math.sqrt(zz * dot(radial_vector, normal))
        )
    return reflection_point


@jit_compile
def find_refraction_point(cornea: CornealEllipsoid, source_position_mm: Vector, camera_position_mm: Vector) -> Vector:
    """Return the surface point at which light from `source_position_mm`, inside the eye, is refracted towards
    `camera_position_mm`.

    It minimizes the optical path length by Newton's method.
    """
    xx, xy, yy, zz, centre_z = cornea
    centre = (0.0, 0.0, centre_z)
    depth_mm = centre_z + 1.0 / zz - source_position_mm[2]
    axial_component = (0.0, 0.0, 1.0 - 1.0 / REFRACTIVE_INDEX)
    paraxial_ray = add_scaled(axial_component, normalize_vector(camera_position_mm), 1.0 / REFRACTIVE_INDEX)
    refraction_point = add_scaled(source_position_mm, paraxial_ray, depth_mm)
    for _ in range(ITERATION_COUNT):
        x, y, z = subtract_vectors(refraction_point, centre)
        surface_gradient = (xx * x + xy * y, xy * x + yy * y, zz * z)
        refraction_point = add_scaled(centre, (x, y, z), 1.0 / math.sqrt(zz * dot(surface_gradient, (x, y, z))))
        normal = normalize_vector(surface_gradient)
        length_mm = norm(subtract_vectors(refraction_point, source_position_mm))
        ray = scale_vector(subtract_vectors(refraction_point, source_position_mm), 1.0 / length_mm)
        to_camera = normalize_vector(subtract_vectors(camera_position_mm, refraction_point))
        gradient = subtract_vectors(scale_vector(ray, REFRACTIVE_INDEX), to_camera)
        normal_gradient = dot(gradient, normal)
        gradient = add_scaled(gradient, normal, -normal_gradient)
        tangent = add_scaled(ray, normal, -dot(ray, normal))
        # On the surface the Hessian is `diagonal * I - ray_curvature * tangent tangent'`: invert by Sherman-Morrison.
        ray_curvature = REFRACTIVE_INDEX / length_mm
        diagonal_term = ray_curvature - normal_gradient * 0.5 * (xx + yy)
        correction = ray_curvature * dot(tangent, gradient) / (diagonal_term - ray_curvature * dot(tangent, tangent))
        refraction_point = add_scaled(refraction_point, add_scaled(gradient, tangent, correction), -1.0 / diagonal_term)
    return refraction_point
