"""`gazed calibrate`, `track` and `bench`, and the files that they read and write."""

import csv
import json

import cv2
import numpy as np
import pytest

from gazed.examples import KIOSK_RIG
from gazed.fileio.csv_table import read_table, write_table
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.feature_files import write_features
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, compute_angle_deg

FRAMES_PER_TARGET = 8
FRAME_COUNT = len(FIVE_TARGETS_MM) * FRAMES_PER_TARGET
CALIBRATE_COMMAND = "calibrate features.csv --targets targets.csv -o profile.json"


@pytest.fixture
def cli(run_in_process, monkeypatch, tmp_path):
    """A function that runs a `gazed` command line with the kiosk rig, in a directory with a feature table."""
    monkeypatch.chdir(tmp_path)
    write_features(tmp_path, FIVE_TARGETS_MM, FRAMES_PER_TARGET)
    return lambda command_line: run_in_process("gazed", *command_line.split(), "--rig", KIOSK_RIG)


def read_errors_deg(path):
    errors_deg = []
    for row in csv.DictReader(path.read_text().splitlines()):
        origin_mm = np.array([float(row[f"origin_{axis}_mm"]) for axis in "xyz"])
        direction = [float(row[f"direction_{axis}"]) for axis in "xyz"]
        target_mm = FIVE_TARGETS_MM[int(row["frame"]) // FRAMES_PER_TARGET]
        errors_deg.append(compute_angle_deg(direction, target_mm - origin_mm))
    return errors_deg


def test_calibrate_and_track_give_accurate_gaze_for_feature_table(cli, tmp_path):
    assert "on 5 of 5 targets" in cli(CALIBRATE_COMMAND).stdout
    assert cli("track features.csv --profile profile.json -o gaze.csv").returncode == 0
    errors_deg = read_errors_deg(tmp_path / "gaze.csv")
    assert len(errors_deg) == FRAME_COUNT
    assert max(errors_deg) < 0.2


def test_calibrate_track_and_bench_accept_image_directory(cli, tmp_path):
    simulator = Simulator(KIOSK, actors=[Actor(random_person(1), Story(seated(KIOSK)))])
    (tmp_path / "images").mkdir()
    for index in range(FRAME_COUNT):
        if index % FRAMES_PER_TARGET == 0:
            simulator.look_at(FIVE_TARGETS_MM[index // FRAMES_PER_TARGET])
        cv2.imwrite(f"images/{index}.pgm", simulator.render(index / 30).pixels)
    assert cli("calibrate images --fps 30 --targets targets.csv -o profile.json").returncode == 0
    assert cli("track images --fps 30 --profile profile.json -o gaze.csv").returncode == 0
    assert np.median(read_errors_deg(tmp_path / "gaze.csv")) < 0.4
    timing_report = json.loads(cli("bench images --json").stdout)
    assert timing_report["frames_with_gaze"] == FRAME_COUNT
    assert timing_report["cpu_ms_per_frame"] > 0
    assert timing_report["holds_hz"] > 0
    assert list(timing_report["stages_ms"]) == ["head", "eyes", "gaze", "learning", "events", "encoding"]
    assert min(timing_report["stages_ms"].values()) > 0


@pytest.mark.parametrize(
    "convert_dialect",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "\ufeffSession 3\n\n" + text.replace("\n", "\r\n,,\r\n").replace(",", ", "),
    ],
    ids=["decimal comma", "tabs and upper case", "title and blank rows"],
)
def test_calibrate_gives_same_report_for_each_csv_dialect(cli, tmp_path, convert_dialect):
    expected = cli(f"{CALIBRATE_COMMAND} --json")
    for name in ("features.csv", "targets.csv"):
        (tmp_path / name).write_bytes(convert_dialect((tmp_path / name).read_text()).encode())
    actual = cli(f"{CALIBRATE_COMMAND} --json")
    assert (actual.returncode, actual.stdout, actual.stderr) == (0, expected.stdout, expected.stderr)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_message"),
    [
        ("features.csv", "glint1_y", "other", "has no column glint1_y"),
        ("features.csv", "\n3,0.05,left", "\n3,0.05,third", "line 8: eye is 'third'"),
        ("features.csv", "\n3,0.05", "\n1,0.05", "does not increase"),
        ("features.csv", "\n3,0.05", "\n3,soon", "time_s is 'soon'"),
        ("targets.csv", "\n8,15", "\n7,15", "lines 2 and 3 overlap at frame 7"),
        ("targets.csv", "\n8,15", "\n8,1.000", "expected an integer"),
        ("targets.csv", ",0\n", ",0,0,0\n", "check the delimiters"),
        (
            "targets.csv",
            "\n16,23,0,0,0\n24,31,-200,-110,0\n32,39",
            "\n96,97,0,0,0\n98,199,0,0,0\n200,239",
            "3 of 5 targets",
        ),
    ],
)
def test_calibrate_names_invalid_input_and_keeps_existing_output(
    cli, tmp_path, file_name, old_text, new_text, expected_message
):
    (tmp_path / "profile.json").write_text("existing")
    (tmp_path / file_name).write_text((tmp_path / file_name).read_text().replace(old_text, new_text))
    process = cli(CALIBRATE_COMMAND)
    assert (process.returncode, (tmp_path / "profile.json").read_text()) == (1, "existing")
    assert expected_message in process.stderr


@pytest.mark.parametrize("row_count", [2, 2 * FRAME_COUNT], ids=["one frame", "whole table"])
def test_track_names_led_order_if_glint_columns_are_swapped(cli, tmp_path, row_count):
    header, *rows = (tmp_path / "features.csv").read_text().splitlines()
    swapped_header = header.replace("glint0_x,glint0_y,glint1_x,glint1_y", "glint1_x,glint1_y,glint0_x,glint0_y")
    (tmp_path / "features.csv").write_text("\n".join([swapped_header, *rows[:row_count]]))
    process = cli("track features.csv -o gaze.csv")
    assert process.returncode == 1
    assert "glint0 matches leds[1], glint1 matches leds[0]" in process.stderr
    assert not (tmp_path / "gaze.csv").exists()


def test_track_rejects_truncated_profile(cli, tmp_path):
    (tmp_path / "profile.json").write_text('{"format": 1')
    assert "expected a profile" in cli("track features.csv --profile profile.json -o gaze.csv").stderr


def test_track_rejects_output_path_equal_to_input(cli):
    assert "is also the input" in cli("track features.csv -o features.csv").stderr


def test_calibrate_rejects_missing_output_directory_before_reading_input(cli):
    assert "existing directory" in cli("calibrate missing.mkv --targets targets.csv -o missing/profile.json").stderr


def test_track_does_not_overwrite_image_of_input_directory(cli, tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite("images/0.png", np.zeros(KIOSK.camera.size_px[::-1], np.uint8))
    assert "suffix of an image" in cli("track images -o images/0.png").stderr
    assert cv2.imread("images/0.png") is not None


def test_bench_needs_no_face_models_for_feature_table(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GAZED_MODELS", str(tmp_path))
    assert json.loads(cli("bench features.csv --json").stdout)["frames_with_gaze"] == FRAME_COUNT


def test_track_rejects_fps_for_feature_table(cli):
    assert "omit --fps" in cli("track features.csv --fps 30 -o gaze.csv").stderr


def test_write_table_escapes_formulas_and_leaves_nan_empty(tmp_path):
    path = tmp_path / "table.csv"
    write_table(path, ["name", "value"], [("=1+1", -2.5), ("a,b", float("nan"))])
    rows = [(row.get_text("name"), row.parse_optional_float("value")) for row in read_table(path, ["name"])]
    assert rows == [("'=1+1", -2.5), ("a,b", None)]


@pytest.mark.parametrize("rate", ["nan", "0", "-5"])
def test_simulated_bench_rejects_out_of_range_fps(cli, rate):
    assert "(--fps) must be from 1 to 1000" in cli(f"bench --fps={rate}").stderr
