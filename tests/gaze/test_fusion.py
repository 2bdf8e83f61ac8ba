"""The raw ray depends only on the current estimates; `continuous_direction` also depends on the learned offsets."""

import math

import pytest

from gazed.gaze.fusion import GazeEstimate, GazeFusion
from gazed.numeric.angles import angles_rad_to_direction, direction_to_angles_rad

ORIGIN_MM = (0.0, 0.0, 600.0)


def make_estimate(eye_index, yaw_deg):
    return GazeEstimate("glints", eye_index, ORIGIN_MM, angles_rad_to_direction(math.radians(yaw_deg), 0.0), 1e-5, 1e-4)


def get_yaw_deg(direction):
    return math.degrees(direction_to_angles_rad(direction)[0])


def test_direction_equals_remaining_eye_while_continuous_direction_keeps_binocular_mean():
    fusion = GazeFusion()
    for index in range(120):
        fusion.fuse_estimates(index / 60, [make_estimate(0, 1.0), make_estimate(1, -1.0)], (0.0, 0.0, 0.0), 0.0)
    gaze = fusion.fuse_estimates(2.0, [make_estimate(0, 1.0)], (0.0, 0.0, 0.0), 0.0)
    assert get_yaw_deg(gaze.direction) == pytest.approx(1.0)
    assert get_yaw_deg(gaze.continuous_direction) == pytest.approx(0.0, abs=0.01)
