"""The rig planner, compared with pinhole geometry and with the simulator's optics, and its command line."""

import math
import re

import msgspec
import numpy as np
import pytest

from firmware_tools.planning import coverage, maps
from firmware_tools.planning.accuracy import AccuracyPredictor
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.numeric.angles import angles_deg_to_direction
from gazed.rig import Camera, load_rig
from gazed.simulator.eye.eyeball import Eyeball, SimulatedEyePose, compute_eye_rotation
from gazed.simulator.eye.optics import project_eye_features

KIOSK = load_rig(KIOSK_RIG)
KIOSK_TOML = KIOSK_RIG.read_text()
SEAT_MM = np.array([0.0, 30.0, 600.0])
SCREEN_CENTRE_MM = np.zeros(3)
PINHOLE_CAMERA = Camera((1000, 600), (1000.0, 1000.0), (499.5, 299.5), (0.0, 0.0, 0.0), (0.0, 0.0, 600.0))
ON_AXIS_HEAD_MM = np.array([0, 0, 600.0])


def test_head_range_is_field_of_view_minus_face_size():
    expected_range_mm = (600 - 110, 360 - 105)
    assert coverage.compute_head_range_mm(PINHOLE_CAMERA, ON_AXIS_HEAD_MM) == pytest.approx(expected_range_mm, abs=3)
    assert coverage.compute_field_of_view_deg(PINHOLE_CAMERA)[0] == pytest.approx(math.degrees(2 * math.atan(0.5)))
    assert not coverage.is_face_in_view(PINHOLE_CAMERA, -ON_AXIS_HEAD_MM)


def test_head_range_excludes_points_that_barrel_distortion_maps_back_into_image():
    camera = msgspec.structs.replace(PINHOLE_CAMERA, distortion=(-0.2, 0, 0, 0))
    assert 490 < coverage.compute_head_range_mm(camera, ON_AXIS_HEAD_MM)[0] < 560


def test_predicted_noise_halves_when_focal_length_doubles():
    long_lens_camera = msgspec.structs.replace(KIOSK.camera, focal_px=(4660.0, 4660.0))
    long_lens_rig = msgspec.structs.replace(KIOSK, camera=long_lens_camera)
    predicted_errors = AccuracyPredictor(KIOSK, SEAT_MM).predict_errors(SCREEN_CENTRE_MM)
    long_lens_errors = AccuracyPredictor(long_lens_rig, SEAT_MM).predict_errors(SCREEN_CENTRE_MM)
    assert long_lens_errors.noise_deg == pytest.approx(predicted_errors.noise_deg / 2, rel=0.01)
    assert predicted_errors.noise_deg < predicted_errors.calibrated_deg < predicted_errors.uncalibrated_deg / 4


def is_first_glint_visible_in_simulator(yaw_deg, pitch_deg):
    target_mm = SEAT_MM + 600 * np.array(angles_deg_to_direction(yaw_deg, pitch_deg))
    for side_sign in (-1, 1):
        eyeball = Eyeball(asphericity=-0.22, alpha_deg=-5 * side_sign, beta_deg=1.5)
        centre_mm = SEAT_MM + np.array([31.5 * side_sign, 0, 0])
        pose = SimulatedEyePose(centre_mm, np.eye(3), compute_eye_rotation(eyeball, centre_mm, np.eye(3), target_mm))
        if np.isnan(project_eye_features(eyeball, pose, KIOSK.camera, KIOSK.led_positions_mm).glints_px[0]).any():
            return False
    return True


@pytest.mark.parametrize("rotation_signs", coverage.GAZE_ROTATIONS.values(), ids=coverage.GAZE_ROTATIONS)
def test_predicted_glint_limit_matches_simulator_within_four_degrees(rotation_signs):
    predictor = AccuracyPredictor(KIOSK, SEAT_MM)
    limit_angle_deg = coverage.find_glint_limit_deg(predictor, 0, rotation_signs)
    camera_angles_deg = coverage.compute_camera_angles_deg(predictor)
    assert is_first_glint_visible_in_simulator(*(camera_angles_deg + (limit_angle_deg - 4) * np.array(rotation_signs)))
    assert not is_first_glint_visible_in_simulator(
        *(camera_angles_deg + (limit_angle_deg + 4) * np.array(rotation_signs))
    )


@pytest.fixture
def plan_runner(run_in_process, monkeypatch, tmp_path):
    """A function that runs `gazed-tools plan` with coarse maps, and returns its exit status, stderr and report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(maps, "SLICE_CELL_COUNT", 8)
    monkeypatch.setattr(maps, "SURFACE_CELL_COUNT", 3)
    monkeypatch.setattr(maps, "YAW_EDGES_DEG", maps.YAW_EDGES_DEG[::6])

    def run_plan(rig_toml, *options):
        (tmp_path / "rig.toml").write_text(rig_toml)
        result = run_in_process("gazed-tools", "plan", "rig.toml", *options)
        report_path = tmp_path / "rig-plan.html"
        return result.returncode, result.stderr, report_path.read_text("utf-8") if report_path.exists() else None

    return run_plan


def test_plan_warns_about_surface_without_glints_and_escapes_its_name(plan_runner):
    exit_status, stderr, html = plan_runner(CABIN_RIG.read_text().replace("right_mirror", "<i>far</i>"))
    assert exit_status == 0
    assert "<i>far</i>" in stderr and "cluster" not in stderr
    assert "&lt;i&gt;far" in html and "<i>far" not in html


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rig_toml", "options", "expected_warning"),
    [
        (KIOSK_TOML.partition("[[leds]]")[0], (), "no LED"),
        ("[[leds]]".join(KIOSK_TOML.split("[[leds]]")[:2]), (), "second LED"),
        (KIOSK_TOML, ("--focal-px", "9000"), "shorter lens"),
        (KIOSK_TOML, ("--focal-px", "500"), "longer lens"),
    ],
    ids=["no LED", "one LED", "long lens", "short lens"],
)
def test_plan_writes_report_with_warning_for_inadequate_rig(plan_runner, rig_toml, options, expected_warning):
    exit_status, stderr, html = plan_runner(rig_toml, *options)
    assert exit_status == 0
    assert expected_warning in stderr and expected_warning in html
    assert not re.search(r"(?<![a-z])(nan|inf)\b", html)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--seat-mm 0 0 -600", "z points at"),
        ("--seat-mm 0 nan 600", "finite"),
        ("--focal-px 7", "focal_px"),
        ("-o rig.toml", "would overwrite the rig file"),
    ],
)
def test_plan_rejects_invalid_option_without_writing_report(plan_runner, options, expected_message):
    exit_status, stderr, html = plan_runner(KIOSK_TOML, *options.split())
    assert (exit_status, html) == (1, None)
    assert expected_message in stderr
