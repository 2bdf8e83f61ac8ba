"""`gazed-tools setup` on models of the camera drivers. tests/guest runs it on an installed service."""

import io
import shlex
from contextlib import closing

import numpy as np
import pytest

from firmware_tools.setup.camera import select_default_mode
from gazed.camera.v4l2 import discovery
from gazed.camera.v4l2.discovery import CameraMode
from gazed.camera.v4l2.stream import V4l2Stream
from gazed.daemon.config import load_config
from gazed.daemon.preflight import check_screen_shapes
from gazed.examples import CABIN_RIG, EXAMPLES_DIRECTORY
from gazed.rig import load_rig
from tests.camera.driver_models import (
    SENSOR_SPECS,
    Rp1CfeModel,
    TegraViModel,
    UnicamModel,
    UvcCameraModel,
    install_kernel_model,
)

KIOSK_OPTIONS = "--use kiosk --screen-mm 476x268 --screen-px 1920x1080 --camera-mm 0 -160 15 --eyes-mm 0 30 600"
LED_OPTIONS = "--leds-mm -170 0 0 170 0 0"
STROBED_OPTIONS = f"{KIOSK_OPTIONS} {LED_OPTIONS} --level strobed --focal-mm 7 --wiring pi5-kiosk.toml"
SAFETY_OPTIONS = "--wavelength-nm 850 --intensity-mw-sr 600 --emitter-mm 2 --nearest-eye-mm 100"


class SetupHarness:
    def __init__(self, directory, monkeypatch, run_in_process):
        self.kernel = install_kernel_model(directory, monkeypatch)
        self.output_directory = directory / "etc"
        self.link_directory = directory / "gazed"
        self.link_directory.mkdir()
        self._in_process = run_in_process
        monkeypatch.setattr(discovery, "CAMERA_LINK_DIRECTORY", self.link_directory)

    def connect_camera(self, node_class, sensor_name=None):
        node = node_class(self.kernel, *([SENSOR_SPECS[sensor_name]] if sensor_name else []))
        (self.link_directory / "camera").symlink_to(node.path)
        return node

    def run_setup(self, options):
        return self._in_process("gazed-tools", "setup", "-o", self.output_directory, *shlex.split(options))

    def configure(self, options):
        """Run the setup, and return the configuration and the rig that it wrote."""
        result = self.run_setup(options)
        assert result.returncode == 0, result.stderr
        config = load_config(self.output_directory / "gazed.toml")
        return config, config.load_rig()


@pytest.fixture
def harness(tmp_path, monkeypatch, run_in_process):
    return SetupHarness(tmp_path, monkeypatch, run_in_process)


def assert_delivers_frame(config, rig):
    with closing(V4l2Stream(config.camera, rig.camera.size_px, None)) as stream:
        (buffer,) = stream.dequeue_buffers(0)
        assert stream.get_pixels(buffer).shape == rig.camera.size_px[::-1]
        assert stream.rate_hz == pytest.approx(config.camera.rate_hz, rel=0.001)


def test_first_boot_of_pi_5_with_ov9281_after_libcamera(harness):
    harness.connect_camera(Rp1CfeModel, "ov9281").apply_libcamera_state()
    config, rig = harness.configure(f"{STROBED_OPTIONS} {SAFETY_OPTIONS}")
    assert rig.camera.focal_px == pytest.approx((7 / 0.003,) * 2, abs=0.1)
    assert rig.led_positions_mm.tolist() == [[-170, -160, 15], [170, -160, 15]]
    assert config.leds.strobe == "timed" and 0 < config.leds.compute_full_power_duty() < 1
    assert_delivers_frame(config, rig)


@pytest.mark.parametrize(("level", "led_options"), [("illuminators", LED_OPTIONS), ("camera", "")])
def test_first_boot_of_pi_4_with_camera_module_3_equals_example(harness, level, led_options):
    node = harness.connect_camera(UnicamModel, "imx708")
    node.apply_libcamera_state()
    config, rig = harness.configure(f"{KIOSK_OPTIONS} --level {level} {led_options}")
    example_config = load_config(EXAMPLES_DIRECTORY / ("illuminators.toml" if led_options else "camera-only.toml"))
    assert rig == example_config.load_rig() and config.leds == example_config.leds and config.leds.driver == "none"
    assert_delivers_frame(config, rig)
    assert 480 < node.sensor.lens.get_value("focus_absolute") < 512  # the codes for 0.9 m and 0.5 m


def test_first_boot_of_orin_nano_with_imx219_in_cabin(harness):
    harness.connect_camera(TegraViModel)
    result = harness.run_setup("--use cabin --level camera --driver-side left --eyes-mm 0 220 600")
    assert "3280x2464 RG10, up to 21 Hz" in result.stdout and "1280x720 RG10, up to 60 Hz" in result.stdout
    config = load_config(harness.output_directory / "gazed.toml")
    rig = config.load_rig()
    assert (rig.camera.size_px, config.attention.driver.profile) == ((1920, 1080), "standard")
    assert rig.camera.focal_px[0] == pytest.approx(3.04 / 0.00112, abs=0.1)
    assert [surface.name for surface in rig.surfaces] == [surface.name for surface in load_rig(CABIN_RIG).surfaces]
    assert_delivers_frame(config, rig)


def test_right_hand_drive_mirrors_surfaces(harness):
    harness.connect_camera(UvcCameraModel)
    options = "--use cabin --level camera --fov-deg 60 --eyes-mm 0 220 600 --driver-side"
    left_hand_drive, right_hand_drive = (
        {surface.name: surface for surface in harness.configure(f"{options} {driver_side}")[1].surfaces}
        for driver_side in ("left", "right")
    )
    for left_name, right_name in (("left_mirror", "right_mirror"), ("centre_screen", "centre_screen")):
        expected_point_mm = left_hand_drive[left_name].point_mm(0.2, 0.3) * (-1, 1, 1)
        np.testing.assert_allclose(right_hand_drive[right_name].point_mm(0.8, 0.3), expected_point_mm, atol=0.1)


def test_interactive_setup_repeats_invalid_answer_and_prints_equivalent_options(harness, monkeypatch):
    harness.connect_camera(UvcCameraModel)
    terminal_input = io.StringIO("kiosk\nnone\ncamera\n\n70\n47.6 x 26.8\n476 x 268\n1920x1080\n0, 150, 0\n0 0 600\n")
    terminal_input.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal_input)
    output = harness.run_setup("").stdout
    assert "expected one of camera, illuminators, strobed" in output and "expected 2 numbers from 40" in output
    harness.configure(output.rpartition("gazed-tools setup ")[2])
    assert {path.name for path in harness.output_directory.iterdir()} == {"gazed.toml", "rig.toml"}  # no backup


def test_setup_replaces_led_driver_keeps_other_tables_and_makes_backup(harness):
    harness.connect_camera(Rp1CfeModel, "ov9281")
    harness.configure(f"{STROBED_OPTIONS} {SAFETY_OPTIONS}")
    path = harness.output_directory / "gazed.toml"
    path.write_text(old_text := path.read_text() + "[recording]\nkeep_free_mb = 7\n")
    config, _ = harness.configure(f"{KIOSK_OPTIONS} --level camera --focal-mm 7")
    assert (config.recording.keep_free_mb, config.leds.driver) == (7, "none")
    assert path.with_name("gazed.toml.~1~").read_text() == old_text


def test_setup_takes_mode_and_intrinsics_from_calibration_file(harness, tmp_path):
    harness.connect_camera(TegraViModel)
    calibration_yaml = "width: 1280\nheight: 720\nK: [700, 0, 640, 0, 701, 360, 0, 0, 1]\nD: [-0.03, 0.01, 0, 0]\n"
    (tmp_path / "lens.yaml").write_text(calibration_yaml)
    options = f"{KIOSK_OPTIONS} --level camera --lens-calibration {tmp_path}/lens.yaml --distortion-model equidistant"
    camera = harness.configure(options)[1].camera
    assert (camera.size_px, camera.focal_px, camera.is_fisheye) == ((1280, 720), (700, 701), True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (STROBED_OPTIONS, "--wavelength-nm is required"),
        (f"{STROBED_OPTIONS} {SAFETY_OPTIONS} --wiring jetson-cabin.toml", "times the eye-safety budget"),
        (f"{STROBED_OPTIONS} {SAFETY_OPTIONS} --leds-mm 1 2 3", "expected one for each of the rig's 1 LEDs"),
        (f"{STROBED_OPTIONS} --leds-mm 1 2", "three numbers for each position"),
        (f"{KIOSK_OPTIONS} --level camera", "--focal-mm is required"),
        (f"{KIOSK_OPTIONS} --level camera --mode 640x480", "--mode: expected one of 1280x800"),
        (f"{KIOSK_OPTIONS} --level camera --rate-hz 400", "--rate-hz: expected a number from 1 to 156"),
        (f"{KIOSK_OPTIONS} --level camera --focal-mm nan", "--focal-mm: expected a number"),
        (f"{KIOSK_OPTIONS} --level camera --focal-mm 7 --eyes-mm 0 3 60", "at least 200 mm beyond the lens"),
        (f"{KIOSK_OPTIONS} --level camera --focal-mm 7 --screen-px 1080x1920", "contradicts"),
        (f"{KIOSK_OPTIONS} --level camera --focal-mm 7 {LED_OPTIONS}", "--leds-mm does not apply"),
    ],
    ids=lambda text: text[-24:],
)
def test_setup_writes_nothing_and_reports_cause_for_invalid_answer(harness, options, expected_message):
    harness.connect_camera(Rp1CfeModel, "ov9281")
    result = harness.run_setup(options)
    assert result.returncode == 1 and expected_message in result.stderr and result.stderr.count("\n") == 1
    assert not harness.output_directory.exists()


def test_setup_reports_missing_camera(harness):
    assert "no usable camera found" in harness.run_setup("--use kiosk --level camera").stderr


def test_camera_paths_are_specific_only_if_there_are_several_cameras(harness, tmp_path):
    for link_name, node_name in (("camera", "video0"), ("usb-X-00", "video0"), ("usb-X-02", "video2")):
        (harness.link_directory / link_name).symlink_to(tmp_path / node_name)
    for node_name, expected_names in (("video0", ["camera"]), ("video2", ["usb-X-00", "usb-X-02"])):
        (tmp_path / node_name).touch()
        assert [path.name for path in discovery.list_camera_paths()] == expected_names


def test_default_mode_avoids_slow_and_large_compressed_modes():
    modes = [CameraMode((640, 480), 30, "YUYV"), CameraMode((1280, 720), 30, "MJPG")]
    modes += [CameraMode((1920, 1080), 30, "MJPG"), CameraMode((1600, 1200), 5, "YUYV")]
    assert select_default_mode(modes).size_px == (1280, 720)


@pytest.mark.parametrize("path", sorted(EXAMPLES_DIRECTORY.glob("*-rig.toml")), ids=lambda path: path.name)
def test_example_rig_has_square_screen_pixels(path):
    check_screen_shapes(load_rig(path), path.name)
