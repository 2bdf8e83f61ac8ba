"""Conversions between unit directions and angles in the rig frame. Yaw is positive towards +x, and pitch towards +y.

This module is plain Python: clients import it without NumPy, and one conversion costs less than a call into compiled
code. `gazed.numeric.rotation` compiles the same functions for use in compiled code and on arrays.
"""

import math

Vector = tuple[float, float, float]


def compute_angle_deg(first_direction: Vector, second_direction: Vector) -> float:
    """Return the angle between two unit vectors. The chord formula stays accurate for small angles."""
    return math.degrees(2 * math.asin(min(math.dist(first_direction, second_direction) / 2, 1.0)))


def compute_direction(origin_mm: Vector, point_mm: Vector) -> Vector:
    """Return the unit vector from `origin_mm` to `point_mm`, or the zero vector if they coincide."""
    distance_mm = math.dist(origin_mm, point_mm) or 1.0
    return (
        (point_mm[0] - origin_mm[0]) / distance_mm,
        (point_mm[1] - origin_mm[1]) / distance_mm,
        (point_mm[2] - origin_mm[2]) / distance_mm,
    )


def direction_to_angles_rad(direction: Vector) -> tuple[float, float]:
    """Return the yaw and pitch of `direction`, which may have any length. Both are 0 for -z."""
    x, y, z = direction
    return math.atan2(x, -z), math.atan2(y, math.hypot(x, z))


def angles_rad_to_direction(yaw_rad: float, pitch_rad: float) -> Vector:
    return math.sin(yaw_rad) * math.cos(pitch_rad), math.sin(pitch_rad), -math.cos(yaw_rad) * math.cos(pitch_rad)


def direction_to_angles_deg(direction: Vector) -> tuple[float, float]:
    yaw_rad, pitch_rad = direction_to_angles_rad(direction)
    return math.degrees(yaw_rad), math.degrees(pitch_rad)


def angles_deg_to_direction(yaw_deg: float, pitch_deg: float) -> Vector:
    return angles_rad_to_direction(math.radians(yaw_deg), math.radians(pitch_deg))


def project_azimuthal_deg(direction: Vector) -> complex:
    """Return the azimuthal equidistant projection of `direction` about -z: degrees to the right + 1j * degrees up."""
    x, y, z = direction
    sine = math.hypot(x, y)
    return complex(x, y) * (math.degrees(math.atan2(sine, -z)) / sine) if sine else 0j


def unproject_azimuthal_deg(position_deg: complex) -> Vector:
    """Return the unit direction at `position_deg`. This is the inverse of `project_azimuthal_deg`."""
    angle_rad = math.radians(abs(position_deg))
    lateral_component = position_deg * (math.sin(angle_rad) / abs(position_deg)) if abs(position_deg) else 0j
    return lateral_component.real, lateral_component.imag, -math.cos(angle_rad)
