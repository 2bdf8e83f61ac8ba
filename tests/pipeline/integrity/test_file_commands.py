import csv

import cv2

from tests.support.scenes import SEATED_POSTURE, make_simulator, make_small_rig


def test_track_of_inverted_video_names_rig_key_once_and_writes_no_gaze(run_in_process, tmp_path, caplog):
    rig = make_small_rig()
    simulator = make_simulator(rig, SEATED_POSTURE)
    (tmp_path / "images").mkdir()
    for index in range(8):
        cv2.imwrite(str(tmp_path / f"images/{index}.pgm"), cv2.flip(simulator.render(index / 5).pixels, -1))
    camera_keys = ("size_px", "focal_px", "principal_px", "position_mm", "aim_mm")
    (tmp_path / "rig.toml").write_text(
        "".join(f"camera.{key} = {list(getattr(rig.camera, key))}\n" for key in camera_keys)
    )
    arguments = ("--rig", tmp_path / "rig.toml", "--fps", "5", "-o", tmp_path / "gaze.csv")
    assert run_in_process("gazed", "track", tmp_path / "images", *arguments).returncode == 0
    assert caplog.text.count("camera.roll_deg") == 1
    with (tmp_path / "gaze.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["direction_x"] for row in rows} == {""}
    assert rows[-1]["integrity"] == "camera_rotated"
