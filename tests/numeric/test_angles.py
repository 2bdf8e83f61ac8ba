import math

import numpy as np
import pytest

from gazed.numeric import angles, rotation

ANGLES_DEG = np.random.default_rng(0).uniform((-179, -89), (179, 89), (50, 2))


def test_yaw_is_positive_towards_x_and_pitch_towards_y():
    assert angles.angles_deg_to_direction(0, 0) == (0, 0, -1)
    assert angles.angles_deg_to_direction(90, 0) == pytest.approx((1, 0, 0))
    assert angles.angles_deg_to_direction(0, 90) == pytest.approx((0, 1, 0))


def test_direction_to_angles_inverts_angles_to_direction_for_scalars_and_arrays():
    directions = [angles.angles_deg_to_direction(*angle_pair_deg) for angle_pair_deg in ANGLES_DEG]
    np.testing.assert_allclose(list(map(angles.direction_to_angles_deg, directions)), ANGLES_DEG)
    scaled_directions = 3 * np.reshape(directions, (5, 10, 3))
    np.testing.assert_allclose(rotation.directions_to_angles_deg(scaled_directions), ANGLES_DEG.reshape(5, 10, 2))


def test_azimuthal_projection_is_invertible_and_preserves_angle_from_forward():
    for angle_pair_deg in [(0, 0), *ANGLES_DEG]:
        direction = angles.angles_deg_to_direction(*angle_pair_deg)
        position_deg = angles.project_azimuthal_deg(direction)
        assert abs(position_deg) == pytest.approx(angles.compute_angle_deg(direction, (0, 0, -1)))
        assert angles.unproject_azimuthal_deg(position_deg) == pytest.approx(direction)


def test_head_rotation_agrees_with_level_axes_rotated_by_roll():
    for (yaw_deg, pitch_deg), roll_deg in zip(ANGLES_DEG, range(-100, 100, 4), strict=True):
        forward_axis = angles.angles_deg_to_direction(yaw_deg, pitch_deg)
        right_axis, up_axis = rotation.rotate_axes(*rotation.compute_level_axes(forward_axis), math.radians(roll_deg))
        expected = np.column_stack([right_axis, up_axis, np.negative(forward_axis)])
        np.testing.assert_allclose(rotation.compute_head_rotation(yaw_deg, pitch_deg, roll_deg), expected, atol=1e-12)
