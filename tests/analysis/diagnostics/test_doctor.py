import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from gazed.analysis.diagnostics import image_quality, support_report
from gazed.analysis.diagnostics.buffer_timing import check_buffer_reads
from gazed.analysis.diagnostics.checks import run_checks
from gazed.analysis.diagnostics.image_quality import measure_edge_blur_px
from gazed.camera.frame import Frame
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels
from gazed.examples import KIOSK_RIG
from gazed.eyes.features import Pupil
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.camera.driver_models import SENSOR_SPECS, Rp1CfeModel, install_kernel_model


def check_rendered_clip(directory, extra_config="", is_upside_down=False, **simulator_attributes):
    """Run the checks on a rendered image sequence, and return the results by component."""
    rig = load_rig(KIOSK_RIG)
    simulator = Simulator(rig, actors=[Actor(random_person(1), Story(seated(rig)))])
    vars(simulator).update(simulator_attributes)
    (directory / "clip").mkdir()
    for index in range(8):
        image = simulator.render(index / 60).pixels
        cv2.imwrite(str(directory / f"clip/{index}.png"), image[::-1, ::-1] if is_upside_down else image)
    (directory / "gazed.toml").write_text(f'rig = "{KIOSK_RIG}"\nsource = "clip"\nfps = 10\n{extra_config}')
    return {result.component: result for result in run_checks(directory / "gazed.toml", 120)}


@pytest.mark.parametrize(
    ("simulator_attributes", "expected_component"),
    [({}, None), ({"blur_px": 2.5}, "focus"), ({"glint_gain": 0.0}, "glints"), ({"actors": []}, "face")],
)
def test_first_failed_check_identifies_simulated_fault(tmp_path, simulator_attributes, expected_component):
    check_results = check_rendered_clip(tmp_path, **simulator_attributes)
    assert check_results["models"].status == "ok"
    assert "ms of CPU time per frame" in check_results.pop("speed").message
    assert next((name for name, result in check_results.items() if result.status == "FAIL"), None) == expected_component


def test_face_check_passes_with_moments_tracker_and_no_face_models(tmp_path):
    check_results = check_rendered_clip(tmp_path, '[head]\ntracker = "moments"\nmodels = "none"')
    assert check_results["models"].status == check_results["face"].status == "ok"


@pytest.mark.parametrize("extra_config", ["", '[head]\ntracker = "moments"'], ids=["default tracker", "moments"])
def test_orientation_check_fails_for_upside_down_image(tmp_path, extra_config):
    result = check_rendered_clip(tmp_path, extra_config, is_upside_down=True)["orientation"]
    assert result.status == "FAIL" and "vertical_flip" in result.message


def test_models_check_fails_for_missing_eye_weights(tmp_path):
    result = check_rendered_clip(tmp_path, '[eyes]\nweights = "none"')["models"]
    assert result.status == "FAIL" and "coarse.onnx" in result.message


def test_config_check_suggests_config_option_for_missing_file(tmp_path):
    (result,) = run_checks(tmp_path / "gazed.toml", 1)
    assert result.status == "FAIL" and "--config" in result.message


def test_doctor_reports_missing_models_and_missing_camera_with_fixes(tmp_path, run_in_process, monkeypatch):
    monkeypatch.setattr(image_quality, "FIRST_FRAME_TIMEOUT_S", 1.0)
    config_path = tmp_path / "gazed.toml"
    config_path.write_text(f'rig = "{KIOSK_RIG}"\n[head]\nmodels = "none"\n[camera]\ndevice = "{tmp_path}/camera"')
    result = run_in_process("gazed", "doctor", "--config", config_path)
    models_line, camera_line = (line for line in result.stdout.splitlines() if line.startswith("FAIL"))
    assert result.returncode == 1
    assert "gazed models fetch" in models_line and "connect the camera" in camera_line


@pytest.mark.parametrize("blur_px", [1.0, 2.0])
def test_measure_edge_blur_returns_gaussian_sigma(blur_px):
    y, x = np.mgrid[:480, :480] / 8
    supersampled_image = np.where(np.hypot(x - 30, y - 30) < 9, 20.0, 90.0)
    image = cv2.GaussianBlur(supersampled_image, (0, 0), 8 * blur_px)[::8, ::8].round().astype(np.uint8)
    assert measure_edge_blur_px(image, Pupil(30, 30, 18, 18, 40, 0.05)) == pytest.approx(blur_px, rel=0.15)


@pytest.mark.parametrize(("rate_hz", "expected_status"), [(1, "ok"), (1e6, "warn")])
def test_buffer_check_compares_read_time_with_frame_period(rate_hz, expected_status):
    pixels = RawPixels(np.zeros(800 * 400, np.uint8), PIXEL_LAYOUTS["pRAA"], (640, 400), 800)
    source = SimpleNamespace(fault=None, rate_hz=rate_hz, read_latest_frame=lambda _: Frame(pixels, 0.0, 0))
    (result,) = check_buffer_reads(source)
    assert result.status == expected_status and "ms from a capture buffer" in result.message


def test_report_describes_devices_despite_failed_check_and_contains_no_key(tmp_path, run_in_process, monkeypatch):
    node = Rp1CfeModel(install_kernel_model(tmp_path, monkeypatch), SENSOR_SPECS["imx708"])
    (tmp_path / "v4l-subdev0").symlink_to(node.sensor.path)
    monkeypatch.setattr(support_report, "DEVICE_DIRECTORY", tmp_path)
    (tmp_path / "server.key_secret").write_text("KEY MATERIAL")
    config_text = (
        'rig = "missing.toml"  # KEY MATERIAL\n[control]\nsecret_key = "server.key_secret"\nallowed_keys = "."'
    )
    (tmp_path / "gazed.toml").write_text(config_text)
    result = run_in_process(
        "gazed", "doctor", "--config", tmp_path / "gazed.toml", "--report", tmp_path / "report.json"
    )
    report_text = (tmp_path / "report.json").read_text()
    report = json.loads(report_text)
    assert result.returncode == 1 and "KEY MATERIAL" not in report_text
    assert report["checks"][0]["status"] == "FAIL" and report["rig"].startswith("error: ")
    assert report["versions"]["numpy"] == np.__version__ and report["config"]["camera"]["rate_hz"] == 60
    assert "imx708_noir:1 -> csi2:1 enabled, immutable" in report["media_graphs"][str(tmp_path / "media0")]
    assert report["devices"][str(tmp_path / "v4l-subdev0")]["controls"]["exposure"] == "642 (1 to 2000, default 642)"
