import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console
from rich.live import Live

from gazed.demo.cabin import CabinDemo
from gazed.demo.comparison import GazeComparison, GroundTruthGaze
from gazed.demo.kiosk_view import TerminalView
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.messages import Hit, Sample
from gazed.rig import load_rig
from tests.support.daemon_process import GAZED_COMMAND

REPOSITORY_ROOT = Path(__file__).parents[2]
TERMINAL_SIZES = [(80, 24), (200, 60), (40, 16)]


def run_demo(program, runtime_directory, *arguments, **environment):
    """Return the demo's stdout. Assert that it succeeded and that its daemon removed its sockets."""
    result = subprocess.run(
        [*program, "demo", *arguments],
        cwd=runtime_directory,
        env=os.environ | {"XDG_RUNTIME_DIR": str(runtime_directory), **environment},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert not list(runtime_directory.glob("gazed/*"))
    return result.stdout


def assert_calibration_reduces_error(output):
    uncalibrated_error_deg, calibrated_error_deg = map(float, re.findall(r"median error ([\d.]+)°", output))
    assert calibrated_error_deg < min(uncalibrated_error_deg, 1.0)


def render_map_rows(console, renderable):
    """Return the rows inside the map's border. Assert that the page fits the terminal."""
    with console.capture() as capture:
        console.print(renderable)
    lines = capture.get().splitlines()
    assert len(lines) < console.height
    return [line for line in lines if line.startswith("│")]


def test_kiosk_demo_calibrates_subject_and_exits(short_tmp_path):
    assert_calibration_reduces_error(run_demo(GAZED_COMMAND, short_tmp_path, "--seconds=2"))


def test_cabin_demo_reports_zone_and_gaze_availability(short_tmp_path):
    output = run_demo(GAZED_COMMAND, short_tmp_path, "--scene=cabin", "--seconds=2")
    assert "zone road, ground truth road" in output
    assert float(re.search(r"Gaze in ([\d.]+)%", output)[1]) > 50


def test_demo_with_moments_tracker_downloads_no_models(short_tmp_path):
    model_directory = short_tmp_path / "models"
    arguments = ("--scene=cabin", "--head-tracker=moments", "--seconds=0.1")
    run_demo(GAZED_COMMAND, short_tmp_path, *arguments, GAZED_MODELS=str(model_directory), PIP_NO_INDEX="1")
    assert not model_directory.exists()


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("package_source", ["wheel", "git"])
def test_demo_runs_after_installation_in_new_environment(package_source, tmp_path, short_tmp_path, pytestconfig):
    if not pytestconfig.getoption("--installs"):
        pytest.skip("takes several minutes and requires a package index; enable with --installs")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip_command = [tmp_path / "venv/bin/pip", "--quiet"]
    package_url = f"git+{REPOSITORY_ROOT.as_uri()}"
    if package_source == "wheel":
        subprocess.run([*pip_command, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY_ROOT], check=True)
        [package_url] = tmp_path.glob("*.whl")
    subprocess.run([*pip_command, "install", package_url], check=True)
    environment = {"GAZED_MODELS": str(tmp_path / "models"), "PYTHONPATH": ""}
    assert_calibration_reduces_error(
        run_demo([tmp_path / "venv/bin/gazed"], short_tmp_path, "--seconds=2", **environment)
    )


@pytest.mark.parametrize(("width", "height"), TERMINAL_SIZES)
def test_kiosk_view_draws_truth_and_gaze_in_opposite_corners(width, height):
    screen = load_rig(KIOSK_RIG).surfaces[0]
    hit = Hit(
        surface="screen", inside=True, point_mm=(0, 0, 0), position_mm=(0, 0), fraction=(0.99, 0.99), position_px=None
    )
    ground_truth = GroundTruthGaze(1.0, (0, 0, 600), tuple(screen.point_mm(0.01, 0.01)), "fixation")
    live_display = Live(console=Console(width=width, height=height))
    TerminalView(live_display, screen).show_comparison(GazeComparison(Sample(time_s=1.0, hit=hit), ground_truth), None)
    rows = render_map_rows(live_display.console, live_display.renderable)
    assert rows[0].startswith("│+")
    assert rows[-1].endswith("●│")


@pytest.mark.parametrize(("width", "height"), TERMINAL_SIZES)
def test_cabin_view_draws_downward_gaze_below_level_truth(width, height):
    sample = Sample(time_s=0.0, source="pupil", filtered_direction=(0.0, -0.77, -0.64))
    comparison = GazeComparison(sample, GroundTruthGaze(0.0, (0, 220, 600), (0, 220, -200), "fixation"))
    page = CabinDemo(None, load_rig(CABIN_RIG), None).render_page(comparison, width, height)
    rows = render_map_rows(Console(width=width, height=height), page)
    assert [marker for row in rows for marker in "+●" if marker in row] == ["+", "●"]


def test_comparison_error_is_angle_at_true_origin_or_none_without_gaze():
    ground_truth = GroundTruthGaze(0.0, (0, 0, 600), (0, 0, 0), "fixation")
    sample = Sample(time_s=0.0, origin_mm=(0, 0, 600), direction=(0.6, 0, -0.8))
    assert GazeComparison(sample, ground_truth).error_deg == pytest.approx(36.87, abs=0.01)
    assert GazeComparison(Sample(time_s=0.0), ground_truth).error_deg is None
