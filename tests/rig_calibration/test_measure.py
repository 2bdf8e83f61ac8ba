"""`gazed-tools measure` on ray-traced images of a known rig."""

import itertools
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from firmware_tools.rig_calibration.boards import SHEET_SQUARE_MM, make_boards
from firmware_tools.rig_calibration.calibrate import RigCalibration
from firmware_tools.rig_calibration.capture import capture_board_images
from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.rig import Led, load_rig
from tests.rig_calibration.scene import GLASS_THICKNESS_MM, TRUE_RIG, render_calibration_images

INITIAL_RIG = load_rig(KIOSK_RIG)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    render_calibration_images(TRUE_RIG, directory, seed=0)
    return directory


def compute_max_led_error_mm(rig):
    return np.linalg.norm(rig.led_positions_mm - TRUE_RIG.led_positions_mm, axis=1).max()


def test_measure_rig_recovers_true_rig_from_images(run_in_process, image_directory, tmp_path):
    output_path = tmp_path / "rig.toml"
    input_arguments = ["--rig", KIOSK_RIG, "--lens", image_directory / "lens", "--mirror", image_directory / "mirror"]
    result = run_in_process(
        "gazed-tools", "measure", "rig", *input_arguments, "--glass-mm", GLASS_THICKNESS_MM, "-o", output_path
    )
    assert result.returncode == 0, result.stderr
    rig = load_rig(output_path)
    assert rig.camera.focal_px == pytest.approx(TRUE_RIG.camera.focal_px, rel=0.005)
    assert compute_max_led_error_mm(rig) < 2
    assert rig.camera.position_mm == pytest.approx(TRUE_RIG.camera.position_mm, abs=2)
    assert rig.camera.axes == pytest.approx(TRUE_RIG.camera.axes, abs=0.003)
    assert (rig.surfaces, rig.head_box) == (INITIAL_RIG.surfaces, INITIAL_RIG.head_box)
    assert output_path.read_text().count("  # +- ") == 7


@pytest.fixture
def led_image_directory(image_directory, tmp_path):
    """Mirror images that show the LEDs but not the sheet."""
    for index in range(12):
        shutil.copy(image_directory / f"mirror/{index}.pgm", tmp_path)
    return tmp_path


def test_mirror_calibration_without_sheet_fits_leds_and_keeps_camera(led_image_directory):
    calibration = RigCalibration(replace(INITIAL_RIG, camera=TRUE_RIG.camera), SHEET_SQUARE_MM)
    calibration.calibrate_with_mirror(led_image_directory, GLASS_THICKNESS_MM, None)
    assert calibration.rig.camera == TRUE_RIG.camera
    assert compute_max_led_error_mm(calibration.rig) < 2


def test_mirror_calibration_rejects_led_that_is_never_visible(led_image_directory):
    calibration = RigCalibration(replace(TRUE_RIG, leds=(TRUE_RIG.leds[0], Led((0, 300, 0)))), SHEET_SQUARE_MM)
    with pytest.raises(GazedError, match="LED 1 is visible in 0 images"):
        calibration.calibrate_with_mirror(led_image_directory, GLASS_THICKNESS_MM, None)


def test_lens_calibration_rejects_blank_or_identical_images(image_directory, tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), np.zeros((800, 1280), np.uint8))
    with pytest.raises(GazedError, match="usable in 0 images"):
        RigCalibration(INITIAL_RIG, SHEET_SQUARE_MM).calibrate_lens(tmp_path)
    for index in range(1, 10):
        shutil.copy(image_directory / "lens/0.pgm", tmp_path / f"{index}.pgm")
    with pytest.raises(GazedError, match="tilt the sheet"):
        RigCalibration(INITIAL_RIG, SHEET_SQUARE_MM).calibrate_lens(tmp_path)


def test_capture_yields_each_stationary_pose_once_and_then_times_out(image_directory):
    first_image, second_image, transient_image = (
        cv2.imread(str(image_directory / f"lens/{index}.pgm"), cv2.IMREAD_GRAYSCALE) for index in range(3)
    )
    images = itertools.chain(
        [first_image] * 4,
        [transient_image, np.zeros_like(first_image), second_image, second_image],
        itertools.repeat(first_image),
    )
    frames = (Frame(image, 10.0 * index, index) for index, image in enumerate(images))
    session = SimpleNamespace(read_frame=frames.__next__, wait_until_settled=lambda: None, adjust_exposure=lambda: None)
    captured_images = []
    with pytest.raises(GazedError, match="waiting for a new board pose"):
        captured_images.extend(capture_board_images(session, make_boards()))
    np.testing.assert_array_equal(captured_images, [first_image, second_image])
