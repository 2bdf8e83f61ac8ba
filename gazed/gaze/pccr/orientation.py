"""The orientation of an eye in its orbit: counter-roll, torsion and the visual axis."""

import math
from typing import NamedTuple

from gazed.gaze.pccr.eye_model import ALPHA, BETA, LEFT, PRIMARY_PITCH, ROTATION_CENTRE_OFFSET_MM
from gazed.gaze.pccr.geometry import RigGeometry, compute_camera_ray
from gazed.gaze.pccr.observation import LOG_DISTANCE, PITCH, YAW, EyeObservation, U, V
from gazed.numeric.angles import Vector
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import angles_rad_to_direction, compute_level_axes, rotate_axes
from gazed.numeric.vector3 import add_scaled, cross, dot, get_row, normalize_vector, scale_vector

COUNTER_ROLL_GAIN = 0.1  # radians of torsion per g along the interocular axis
NASAL_AXIS, UP_AXIS, FORWARD_AXIS = range(3)  # rows of EyeObservation.orbit_axes


class EyeCoordinateFrame(NamedTuple):
    """The axes and origin of the eye frame, and the visual axis, in the rig frame."""

    nasal: Vector
    up: Vector
    optical_axis: Vector
    origin_mm: Vector
    visual_axis: Vector


@jit_compile
def set_orbit_axes(
    observation: EyeObservation, eye_index: int, interocular_axis: Vector, head_forward: Vector, gravity: Vector
) -> None:
    """Set `observation.orbit_axes`. `head_forward` may be approximate, and a zero `gravity` disables counter-roll."""
    up_axis = normalize_vector(cross(interocular_axis, head_forward))
    forward_axis = cross(up_axis, interocular_axis)
    right_axis, up_axis = rotate_axes(interocular_axis, up_axis, COUNTER_ROLL_GAIN * dot(gravity, interocular_axis))
    nasal_sign = 1.0 if eye_index == LEFT else -1.0
    for axis in range(3):
        observation.orbit_axes[NASAL_AXIS, axis] = nasal_sign * right_axis[axis]
        observation.orbit_axes[UP_AXIS, axis] = up_axis[axis]
        observation.orbit_axes[FORWARD_AXIS, axis] = forward_axis[axis]


@jit_compile
def compute_optical_axis(observation: EyeObservation) -> Vector:
    return angles_rad_to_direction(observation.pose[YAW], observation.pose[PITCH])


@jit_compile
def compute_eyeball_ray(rig_geometry: RigGeometry, observation: EyeObservation) -> Vector:
    """Return the unit ray from the camera to the centre of rotation."""
    return compute_camera_ray(rig_geometry, observation.pose[U], observation.pose[V])


@jit_compile
def compute_eye_frame(rig_geometry: RigGeometry, observation: EyeObservation) -> EyeCoordinateFrame:
    optical_axis = compute_optical_axis(observation)
    if observation.uses_listing_law:
        nasal_axis, up_axis = _apply_listing_law(observation, optical_axis)
    else:
        nasal_axis, up_axis = _apply_head_roll(observation, optical_axis)
    parameters = observation.parameters
    x, y, z = angles_rad_to_direction(math.radians(parameters[ALPHA]), math.radians(parameters[BETA]))
    visual_axis = add_scaled(add_scaled(scale_vector(nasal_axis, x), up_axis, y), optical_axis, -z)
    distance_mm = math.exp(observation.pose[LOG_DISTANCE])
    centre_mm = add_scaled(rig_geometry.camera_position_mm, compute_eyeball_ray(rig_geometry, observation), distance_mm)
    origin_mm = add_scaled(centre_mm, optical_axis, ROTATION_CENTRE_OFFSET_MM)
    return EyeCoordinateFrame(nasal_axis, up_axis, optical_axis, origin_mm, visual_axis)


@jit_compile
def _apply_listing_law(observation: EyeObservation, optical_axis: Vector) -> tuple[Vector, Vector]:
    """Return the nasal and up axes after the shortest rotation from the primary direction to `optical_axis`."""
    orbit_axes = observation.orbit_axes
    nasal_axis = get_row(orbit_axes, NASAL_AXIS)
    primary_pitch_rad = math.radians(observation.parameters[PRIMARY_PITCH])
    primary_direction, up_axis = rotate_axes(
        get_row(orbit_axes, FORWARD_AXIS), get_row(orbit_axes, UP_AXIS), primary_pitch_rad
    )
    bisector = add_scaled(primary_direction, optical_axis, 1.0)
    scale_factor = -1.0 / (1.0 + dot(primary_direction, optical_axis))
    return (
        add_scaled(nasal_axis, bisector, scale_factor * dot(nasal_axis, optical_axis)),
        add_scaled(up_axis, bisector, scale_factor * dot(up_axis, optical_axis)),
    )


@jit_compile
def _apply_head_roll(observation: EyeObservation, optical_axis: Vector) -> tuple[Vector, Vector]:
    """Return the nasal and up axes for a torsion equal to the head's roll (Brousseau's equations 4.7 to 4.11)."""
    orbit_axes = observation.orbit_axes
    nasal_axis = get_row(orbit_axes, NASAL_AXIS)
    nasal_sign = math.copysign(
        1.0, dot(nasal_axis, cross(get_row(orbit_axes, FORWARD_AXIS), get_row(orbit_axes, UP_AXIS)))
    )
    right_axis, up_axis = compute_level_axes(optical_axis)
    right_axis, up_axis = rotate_axes(
        right_axis, up_axis, math.atan2(nasal_sign * nasal_axis[1], nasal_sign * nasal_axis[0])
    )
    return scale_vector(right_axis, nasal_sign), up_axis
