import numpy as np
import pytest

from gazed.head.face import Face
from gazed.head.face_search import compute_search_area, compute_tile_pyramid
from gazed.head.pose import HeadPoseEstimator
from gazed.numeric.rotation import compute_head_rotation
from gazed.rig import HeadBox
from tests.support.scenes import make_small_rig

EYES_MM = np.array([(-31.0, 0, 0), (31.0, 0, 0)])


def project_face(camera, position_mm, rotation):
    """Return the output of an error-free face detector for a head at `position_mm` with `rotation`."""
    step_mm = 0.01
    origin_px, *axis_points_px = camera.project_points(position_mm + np.vstack([np.zeros(3), step_mm * rotation.T]))
    ray = (position_mm - camera.position_mm) / np.linalg.norm(position_mm - camera.position_mm)
    jacobian = (np.array(axis_points_px) - origin_px).T / step_mm
    px_per_mm = np.linalg.det(jacobian @ jacobian.T) ** 0.25
    axes = np.vstack([jacobian, px_per_mm * ray @ rotation])
    return Face(np.column_stack([axes, (*origin_px, 0)]), EYES_MM, EYES_MM)


def test_head_rotation_has_documented_sign_conventions():
    assert -compute_head_rotation(30, 0, 0)[:, 2] == pytest.approx((0.5, 0, -(0.75**0.5)))
    assert -compute_head_rotation(0, 30, 0)[:, 2] == pytest.approx((0, 0.5, -(0.75**0.5)))
    assert compute_head_rotation(0, 0, 90)[:, 0] == pytest.approx((0, 1, 0))


@pytest.mark.parametrize("seed", range(30))
def test_pose_estimator_recovers_pose_for_rolled_mirrored_and_distorted_camera(seed):
    rng = np.random.default_rng(seed)
    roll_deg = rng.uniform(-180, 180)
    distortion_coefficients = rng.uniform(-0.2, 0.1), 0.05, 0, 0
    camera = make_small_rig(
        (1280, 800), 900.0, distortion=distortion_coefficients, roll_deg=roll_deg, mirrored=seed % 2 == 0
    ).camera
    ray = camera.unproject_points(rng.uniform((100, 100), (1180, 700))[None])[0]
    position_mm = camera.position_mm + rng.uniform(400, 1000) * ray
    angles_deg = rng.uniform(-1, 1, 3) * (40, 30, 90)
    rotation = compute_head_rotation(*angles_deg)
    head = HeadPoseEstimator(camera).estimate_head(project_face(camera, position_mm, rotation), track_id=1)
    assert head.position_mm == pytest.approx(position_mm, abs=6)
    assert (head.yaw_deg, head.pitch_deg, head.roll_deg) == pytest.approx(angles_deg, abs=0.7)
    eye_positions_px = camera.project_points(position_mm + EYES_MM @ rotation.T)
    assert [(head.left.x, head.left.y), (head.right.x, head.right.y)] == pytest.approx(eye_positions_px, abs=4)


@pytest.mark.parametrize("angle_deg", [0, 30, 90, -135])
def test_tile_pyramid_fully_contains_small_face_at_any_position(angle_deg):
    pyramid = compute_tile_pyramid(np.zeros(2), np.array([1280, 800]), 400, angle_deg)
    tiles = [tile for tile in pyramid if tile.side_px <= 400]
    face_size_px = 0.3 * tiles[0].side_px
    for x, y in np.random.default_rng(0).uniform(face_size_px, (1280 - face_size_px, 800 - face_size_px), (200, 2)):
        offsets_px = np.array([complex(x - tile.x, y - tile.y) for tile in tiles]) / np.exp(1j * np.radians(angle_deg))
        assert np.maximum(abs(offsets_px.real), abs(offsets_px.imag)).min() <= (tiles[0].side_px - face_size_px) / 2


def test_search_area_has_fewer_tiles_with_head_box():
    head_box = HeadBox((-150, -100, 450), (150, 150, 700))
    with_box = compute_search_area(make_small_rig((1280, 800), 700.0, head_box))
    without_box = compute_search_area(make_small_rig((1280, 800), 700.0))
    assert len(with_box.tiles) < len(without_box.tiles)
