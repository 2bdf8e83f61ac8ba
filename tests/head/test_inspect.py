import csv
import functools
import math

import cv2
import numpy as np
import pytest

from gazed.simulator.eye.optics import project_eye_features
from tests.support.scenes import make_rotated_posture, make_simulator, make_small_rig

RIG = make_small_rig((1000, 900), 2400.0)
POSTURE = make_rotated_posture(15, -12, 10)


@pytest.fixture
def inspect_command(run_in_process):
    return functools.partial(run_in_process, "gazed", "inspect")


@pytest.fixture(scope="module")
def rendered_face():
    """An image of a face, and the ground-truth features of its left and right eye."""
    simulator = make_simulator(RIG, POSTURE)
    person = simulator.actors[0].person
    eyes = zip(person.eyes, person.compute_eye_poses(POSTURE, None), strict=True)
    ground_truths = [project_eye_features(eye.eyeball, pose, RIG.camera, RIG.led_positions_mm) for eye, pose in eyes]
    return simulator.render(0).pixels, ground_truths


def read_rows_by_filename(path):
    with path.open() as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def parse_point(row, prefix):
    return float(row[f"{prefix}_x"]), float(row[f"{prefix}_y"])


def test_inspect_faces_writes_angles_and_pupils_or_empty_row_without_face(inspect_command, rendered_face, tmp_path):
    image, (left_ground_truth, right_ground_truth) = rendered_face
    cv2.imwrite(tmp_path / "1.png", image)
    cv2.imwrite(tmp_path / "2.png", np.zeros((1, 1), np.uint8))
    (tmp_path / "3.png").write_text("not an image")
    cv2.imwrite(tmp_path / "4.png", image)
    cv2.imwrite(tmp_path / "5.png", np.rot90(image, -1))
    result = inspect_command("faces", tmp_path, "-o", tmp_path / "out.csv", "--draw", tmp_path / "overlays")
    assert result.returncode == 0
    assert len(result.stderr.splitlines()) == 1 and "3.png" in result.stderr
    face_row, blank_row, corrupt_row, duplicate_row, rotated_row = read_rows_by_filename(tmp_path / "out.csv").values()
    angles_deg = [float(face_row[f"head_{angle_name}_deg"]) for angle_name in ("yaw", "pitch", "roll")]
    assert angles_deg == pytest.approx((15, 0, 10), abs=6)  # the camera is pitched up by 12 degrees
    assert parse_point(face_row, "left_pupil") == pytest.approx(
        (left_ground_truth.pupil.x, left_ground_truth.pupil.y), abs=1
    )
    assert parse_point(face_row, "right_pupil") == pytest.approx(
        (right_ground_truth.pupil.x, right_ground_truth.pupil.y), abs=1
    )
    assert duplicate_row == face_row | {"file": "4.png"}
    assert float(rotated_row["head_roll_deg"]) == pytest.approx(100, abs=6)
    assert not any(list(blank_row.values())[1:] + list(corrupt_row.values())[1:])
    assert np.ptp(cv2.imread(tmp_path / "overlays/1.png.png"), axis=2).any()


@pytest.mark.parametrize("extractor_name", ["network", "rule"])
def test_inspect_eyes_writes_pupil_and_glints(inspect_command, rendered_face, tmp_path, extractor_name):
    image, (ground_truth, _) = rendered_face
    left_px, top_px = int(ground_truth.pupil.x) - 75, int(ground_truth.pupil.y) - 65
    cv2.imwrite(tmp_path / "=eye.png", image[top_px : top_px + 120, left_px : left_px + 160])
    assert inspect_command("eyes", tmp_path, "-o", tmp_path / "out.csv", "--extractor", extractor_name).returncode == 0
    row = read_rows_by_filename(tmp_path / "out.csv")["'=eye.png"]
    assert row["state"] == "open"
    assert parse_point(row, "pupil") == pytest.approx(
        (ground_truth.pupil.x - left_px, ground_truth.pupil.y - top_px), abs=1
    )
    assert (
        min(
            math.dist(parse_point(row, "glint0"), glint_position_px - (left_px, top_px))
            for glint_position_px in ground_truth.glints_px
        )
        < 0.5
    )


def test_inspect_rejects_output_paths_that_overwrite_input(inspect_command, tmp_path):
    (tmp_path / "1.png").write_text("original")
    assert "one of the input images" in inspect_command("eyes", tmp_path, "-o", tmp_path / "1.png").stderr
    assert "--draw" in inspect_command("eyes", tmp_path, "-o", tmp_path / "out.csv", "--draw", tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
