import cv2
import numpy as np
import pytest

from gazed.examples import KIOSK_RIG
from gazed.rig import load_rig

MATRIX = np.array([[2300.5, 0, 641.25], [0, 2301.5, 398.75], [0, 0, 1]])
ROS_TEXT = """\
image_width: 1280
image_height: 800
camera_name: narrow_stereo/left
camera_matrix:
  rows: 3
  cols: 3
  data: [2300.5    ,    0.     ,  641.25   ,
            0.     , 2301.5    ,  398.75   ,
            0.     ,    0.     ,    1.     ]
distortion_model: equidistant
distortion_coefficients:
  rows: 1
  cols: 4
  data: [-0.03, 1e-02, -0.005, 0.001]
"""
ROS_2_TOPIC_TEXT = (
    "header:\n  frame_id: camera\nheight: 800\nwidth: 1280\ndistortion_model: equidistant\n"
    "d:\n- -0.03\n- 0.01\n- -0.005\n- 0.001\nk:\n" + "".join(f"- {value}\n" for value in MATRIX.flat) + "---\n"
)


@pytest.fixture
def run_import(tmp_path, run_in_process):
    def run_measure(path, *options):
        arguments = ("--rig", KIOSK_RIG, "--lens-calibration", path, "-o", tmp_path / "rig.toml", *options)
        return run_in_process("gazed-tools", "measure", "rig", *arguments)

    return run_measure


@pytest.mark.parametrize("suffix", ["yaml", "xml", "json"])
def test_import_reads_file_that_opencv_writes(tmp_path, run_import, suffix):
    file_storage = cv2.FileStorage(str(tmp_path / f"lens.{suffix}"), cv2.FILE_STORAGE_WRITE)
    file_storage.write("camera_matrix", MATRIX)
    file_storage.write("distortion_coefficients", np.array([[-0.2], [0.1], [0.001], [0.002], [0.03]]))
    file_storage.release()
    assert run_import(tmp_path / f"lens.{suffix}").returncode == 0
    rig = load_rig(tmp_path / "rig.toml")
    np.testing.assert_allclose(rig.camera.matrix, MATRIX)
    assert rig.camera.distortion == pytest.approx((-0.2, 0.1, 0.001, 0.002, 0.03)) and not rig.camera.is_fisheye
    assert rig.leds == load_rig(KIOSK_RIG).leds


@pytest.mark.parametrize("text", [ROS_TEXT, ROS_2_TOPIC_TEXT], ids=["camera_info file", "topic echo"])
def test_import_reads_ros_fisheye_calibration(tmp_path, run_import, text):
    (tmp_path / "lens.yaml").write_text(text)
    assert run_import(tmp_path / "lens.yaml").stderr == ""
    camera = load_rig(tmp_path / "rig.toml").camera
    np.testing.assert_allclose(camera.matrix, MATRIX)
    assert camera.is_fisheye and camera.distortion == pytest.approx((-0.03, 0.01, -0.005, 0.001))


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("distortion_model: equidistant\n", "", "specify --distortion-model"),
        ("equidistant", "double_sphere", "'double_sphere' is not one of"),
        ("equidistant", "rational_polynomial", "must have 8, 12 or 14 coefficients"),
        ("1280", "1920", "is for 1920x800, but camera.size_px is 1280x800"),
        ("2300.5    ,    0.", "2300.5, 50", "no skew"),
        ("2300.5", "abc", "camera_matrix: expected finite numbers"),
        ("camera_matrix", "intrinsics", "expected 9 numbers"),
        ("1.     ]", "1.", "not a calibration file"),
        ("narrow_stereo/left", "[" * 5000, "over 1000 lists"),
        (ROS_TEXT, "", "expected 9 numbers"),
    ],
    ids=lambda text: text[:16],
)
def test_import_reports_cause_for_invalid_file(tmp_path, run_import, old, new, expected_message):
    (tmp_path / "lens.yaml").write_text(ROS_TEXT.replace(old, new))
    result = run_import(tmp_path / "lens.yaml")
    assert result.returncode == 1 and expected_message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "rig.toml").exists()
