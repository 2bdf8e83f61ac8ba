"""Selects the driver by seat, for a rig without a head box.

Seen from the steering column, the driver's pillar or the rear-view mirror, the driver is near the optical axis or on
the driver's side of it, the front passenger is far on the other side, and the rear passengers are more distant.
"""

import math
from typing import Literal, NamedTuple

from gazed.numeric.angles import Vector
from gazed.rig import Camera

DriverSide = Literal["left", "right"]

MAX_PASSENGER_SIDE_OFFSET_MM = 260.0  # front seats are about 370 mm from the vehicle's centre line
MAX_SEAT_DISTANCE_MM = 1200.0
# Limits of a new track relative to the driver's mean position. They reject a passenger who leans over or forward.
MAX_SEAT_SHIFT_MM = 220.0
MAX_SEAT_DISTANCE_RATIO = 1.4
SEAT_TIME_CONSTANT_S = 10.0
SEAT_TIMEOUT_S = 60.0  # without a driver; the camera or the seat may have moved since


class SeatPosition(NamedTuple):
    offset_mm: float  # horizontal distance from the optical axis, positive towards the passenger side
    distance_mm: float  # from the camera


class SeatEstimate(NamedTuple):
    position: SeatPosition  # exponential moving average of the driver's position
    time_s: float


def compute_seat_position(camera: Camera, driver_side: DriverSide, position_mm: Vector) -> SeatPosition:
    axis_x, _, axis_z = camera.axes[2].tolist()
    x, z = position_mm[0] - camera.position_mm[0], position_mm[2] - camera.position_mm[2]
    lateral_offset_mm = (x * axis_z - z * axis_x) / (math.hypot(axis_x, axis_z) or 1.0)
    return SeatPosition(
        lateral_offset_mm if driver_side == "left" else -lateral_offset_mm, math.dist(position_mm, camera.position_mm)
    )


def is_in_driver_region(seat_position: SeatPosition, margin_mm: float = 0.0) -> bool:
    return (
        seat_position.offset_mm <= MAX_PASSENGER_SIDE_OFFSET_MM + margin_mm
        and seat_position.distance_mm <= MAX_SEAT_DISTANCE_MM + margin_mm
    )


def matches_seat_estimate(seat_position: SeatPosition, estimate: SeatEstimate | None, time_s: float) -> bool:
    """Return whether a new track may start at `seat_position`.

    A position nearer than `estimate`, or further to the driver's side, is always valid.
    """
    if estimate is None or abs(time_s - estimate.time_s) > SEAT_TIMEOUT_S:
        return True
    return (
        seat_position.offset_mm <= estimate.position.offset_mm + MAX_SEAT_SHIFT_MM
        and seat_position.distance_mm <= estimate.position.distance_mm * MAX_SEAT_DISTANCE_RATIO
    )


def update_seat_estimate(estimate: SeatEstimate | None, seat_position: SeatPosition, time_s: float) -> SeatEstimate:
    if estimate is None:
        return SeatEstimate(seat_position, time_s)
    weight = min(abs(time_s - estimate.time_s) / SEAT_TIME_CONSTANT_S, 1.0)
    mean = SeatPosition(
        *(
            old_coordinate + weight * (new_coordinate - old_coordinate)
            for old_coordinate, new_coordinate in zip(estimate.position, seat_position, strict=True)
        )
    )
    return SeatEstimate(mean, time_s)
