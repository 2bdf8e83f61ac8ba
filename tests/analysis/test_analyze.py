import csv
import json
import math
import os
from pathlib import Path

import av
import numpy as np
import pytest

from gazed.numeric.angles import compute_angle_deg
from gazed.recording.sample_table import SAMPLE_COLUMNS
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.video_files import write_video

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
RIG_TEXT = """
leds = [{position_mm = [-80, 0, 0]}, {position_mm = [80, 0, 0]}]
[camera]
size_px = [641, 401]
focal_px = [1200, 1200]
principal_px = [320, 200]
position_mm = [0, 0, 0]
aim_mm = [0, 0, 600]
"""
FOV_DEG = math.degrees(2 * math.atan(641 / 2 / 1200))
RATE_HZ = 15
FRAME_COUNT = 50
CLOSURE_START_S = 1.0
CLOSURE_DURATION_S = 1.8


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    """A directory with a rig and a video of odd frame size, in which the subject fixates a distant point along -z and
    closes their eyes once.
    """
    directory = tmp_path_factory.mktemp("clip")
    (directory / "rig.toml").write_text(RIG_TEXT)
    rig = load_rig(directory / "rig.toml")
    story = Story(seated(rig))
    story.look_at(0.0, (0, 0, -5000))
    story.blink(CLOSURE_START_S, duration_s=CLOSURE_DURATION_S)
    simulator = Simulator(rig, actors=[Actor(random_person(1), story)])
    images = [simulator.render(index / RATE_HZ, index).pixels for index in range(FRAME_COUNT)]
    write_video(directory / "clip.avi", images, "rawvideo", rate_hz=RATE_HZ)
    return directory


@pytest.fixture
def run_analyze(run_in_process, tmp_path):
    return lambda *arguments: run_in_process("gazed", "analyze", *arguments, "-o", tmp_path / "new/out")


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def read_summary(tmp_path):
    return json.loads((tmp_path / "new/out/summary.json").read_text())


def test_analyze_without_rig_reports_alert_and_approximate_geometry(run_analyze, clip_directory, tmp_path):
    process = run_analyze(clip_directory / "clip.avi", "--fov-deg", FOV_DEG, "--driver-profile", "standard", "--video")
    output_directory = tmp_path / "new/out"
    assert process.returncode == 0 and "geometry is approximate" in process.stderr and "microsleep" in process.stdout
    assert "geometry is approximate" in (output_directory / "report.html").read_text()

    samples = read_rows(output_directory / "samples.csv")
    assert list(samples[0]) == list(SAMPLE_COLUMNS)
    assert [float(row["time_s"]) for row in samples] == pytest.approx(np.arange(FRAME_COUNT) / RATE_HZ, abs=1e-6)
    direction = tuple(float(samples[10][f"direction_{axis}"]) for axis in "xyz")
    assert compute_angle_deg(direction, (0, 0, -1)) < 2 * float(samples[10]["uncertainty_deg"])

    (alert,) = (row for row in read_rows(output_directory / "events.csv") if row["event"] == "alert")
    alert_start_s = float(alert["start_s"])
    assert alert["name"] == "microsleep" and alert_start_s == pytest.approx(CLOSURE_START_S + 1, abs=0.25)
    summary = read_summary(tmp_path)
    assert (summary["approximate_geometry"], summary["sample_count"]) == (True, FRAME_COUNT)
    assert [(alert_summary["name"], alert_summary["start_s"]) for alert_summary in summary["alerts"]] == [
        ("microsleep", alert_start_s)
    ]
    assert summary["event_counts"]["blink"] == 1

    with av.open(output_directory / "annotated.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / RATE_HZ, abs=1e-3)
    panels = [frame.to_ndarray(format="rgb24")[:120, 320:].astype(int) for frame in frames]
    shows_alert = [np.mean(panel[..., 0] - panel[..., 1] > 150) > 0.1 for panel in panels]
    assert shows_alert.index(True) / RATE_HZ == pytest.approx(alert_start_s, abs=1.01 / RATE_HZ)


def test_analyze_without_rig_has_larger_uncertainty_than_with_equal_rig(run_analyze, clip_directory, tmp_path):
    def read_uncertainty_deg(*arguments):
        assert run_analyze(clip_directory / "clip.avi", *arguments).returncode == 0
        return float(read_rows(tmp_path / "new/out/samples.csv")[10]["uncertainty_deg"])

    (tmp_path / "rig.toml").write_text(RIG_TEXT[RIG_TEXT.index("[camera]") :])
    rig_uncertainty_deg = read_uncertainty_deg("--rig", tmp_path / "rig.toml")
    assert not read_summary(tmp_path)["notices"]
    assert read_uncertainty_deg("--fov-deg", FOV_DEG) ** 2 - rig_uncertainty_deg**2 > 0.5**2


def test_analyze_with_config_writes_same_samples_as_track(run_analyze, run_in_process, clip_directory, tmp_path):
    config_path = clip_directory / "gazed.toml"
    config_path.write_text('rig = "rig.toml"\ngaze.filter = "average"\nattention.driver.profile = "standard"')
    assert run_analyze(clip_directory / "clip.avi", "--config", config_path, "--average-s", 0.3).returncode == 0
    options = ("--rig", clip_directory / "rig.toml", "--filter", "average", "--average-s", 0.3)
    run_in_process("gazed", "track", clip_directory / "clip.avi", *options, "-o", tmp_path / "track.csv")
    assert read_rows(tmp_path / "new/out/samples.csv") == read_rows(tmp_path / "track.csv")
    summary = read_summary(tmp_path)
    assert (summary["driver_profile"], summary["approximate_geometry"]) == ("standard", False)
    assert summary["source_counts"]["glints"] > 10
    assert not (tmp_path / "new/out/annotated.mp4").exists()


def test_analyze_of_recording_keeps_its_clock_and_areas_and_overrides_its_driver_profile(run_analyze, tmp_path):
    assert run_analyze(FIXTURE_DIRECTORY / "recording-2.mcap", "--driver-profile", "attend").returncode == 0
    expected_rows = [row | {"integrity": ""} for row in read_rows(FIXTURE_DIRECTORY / "recording-2-samples.csv")]
    assert read_rows(tmp_path / "new/out/samples.csv") == expected_rows
    (selection_row,) = (row for row in read_rows(tmp_path / "new/out/events.csv") if row["event"] == "select")
    assert selection_row["name"] == "centre" and float(selection_row["start_s"]) == pytest.approx(1003.1, abs=0.11)
    assert read_summary(tmp_path)["driver_profile"] == "attend"


def test_analyze_of_truncated_video_writes_results_and_fails(run_analyze, clip_directory, tmp_path):
    video_bytes = (clip_directory / "clip.avi").read_bytes()
    path = tmp_path / os.fsdecode(b"<b>caf\xe9.avi")
    path.write_bytes(video_bytes[: len(video_bytes) // 4])
    process = run_analyze(path)
    assert process.returncode == 1 and "truncated" in process.stderr
    summary = read_summary(tmp_path)
    assert "truncated" in summary["input_error"] and summary["sample_count"] == FRAME_COUNT // 4
    assert "<b>" not in (tmp_path / "new/out/report.html").read_text()


@pytest.mark.parametrize("frame_count", [1, 5])
def test_analyze_of_empty_scene_says_that_no_subject_was_detected(run_analyze, tmp_path, frame_count):
    path = write_video(tmp_path / "a.mkv", np.full((frame_count, 240, 320), 90, np.uint8))
    process = run_analyze(path, "--video")
    assert process.returncode == 0 and "No subject was detected" in process.stderr
    assert read_summary(tmp_path)["source_counts"] == {"none": frame_count}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mp4"], "missing.mp4: No such file"),
        (["clip.avi", "--fov-deg", "1.2"], "--fov-deg must be from 5 to 160, got 1.2"),
        (["clip.avi", "--fov-deg", "nan"], "--fov-deg must be from"),
        (["clip.avi", "--fov-deg", "60", "--rig", "rig.toml"], "omit --fov-deg"),
        (["clip.avi", "--driver-profile", "strict!"], "standard"),
        (["clip.avi", "--profile", "a.json"], "--profile requires --rig"),
        (["table.csv"], "a feature table requires --rig"),
        ([FIXTURE_DIRECTORY / "recording-2.mcap", "--video"], "omit --video"),
    ],
)
def test_analyze_rejects_bad_arguments_without_output(
    run_analyze, clip_directory, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(clip_directory)
    process = run_analyze(*arguments)
    assert process.returncode == 1 and message in process.stderr and process.stderr.count("\n") == 1
    assert not (tmp_path / "new").exists()


def test_analyze_does_not_overwrite_its_input(run_in_process, tmp_path):
    (tmp_path / "annotated.mp4").write_text("original")
    process = run_in_process("gazed", "analyze", tmp_path / "annotated.mp4", "--video", "-o", tmp_path)
    assert "is also the input" in process.stderr and (tmp_path / "annotated.mp4").read_text() == "original"


def test_csv_export_rejects_video_suffix(run_in_process, tmp_path):
    process = run_in_process(
        "gazed", "export", "--format=csv", FIXTURE_DIRECTORY / "recording-2.mcap", "-o", tmp_path / "r.mp4"
    )
    assert process.returncode == 1 and "gazed analyze --video" in process.stderr and not any(tmp_path.iterdir())
