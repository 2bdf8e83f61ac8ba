"""Files of every released format must open with all their content. See fixtures/README.md."""

import csv
import json
import math
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from mcap.reader import make_reader

from gazed.calibration.profile import load_profile, save_profile
from gazed.pipeline.pipeline import Pipeline
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks, replay_tick
from gazed.rig import load_rig

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
SCHEMA_DIRECTORY = Path(__file__).parents[1] / "docs/schemas"


def assert_contains(actual, expected, key_path="$"):
    """Assert that `actual` has every key and value of `expected`. Later releases may add keys, choices and methods."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{key_path}.{key} is missing"
            assert_contains(actual[key], value, f"{key_path}.{key}")
    elif key_path.endswith((".required", ".enum")):  # JSON Schema sets
        assert set(actual) >= set(expected), key_path
    elif key_path.endswith(".maxItems"):  # a higher limit accepts every released value
        assert actual >= expected, key_path
    elif key_path == "$.oneOf":  # the control methods
        for expected_method in expected:
            name = expected_method["properties"]["method"]
            (actual_method,) = (method for method in actual if method["properties"]["method"] == name)
            assert_contains(actual_method, expected_method, f"{key_path}[{name}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), key_path
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{key_path}[{index}]")
    else:
        assert actual == expected, key_path


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text())


def test_rig_format_1_keeps_every_value():
    path = FIXTURE_DIRECTORY / "rig-1.toml"
    assert_contains(msgspec.to_builtins(load_rig(path)), msgspec.toml.decode(path.read_text()))


@pytest.mark.parametrize("name", ["state-1/profiles/subject.json", "profile-2.json"])
def test_profile_survives_load_and_save(name, tmp_path):
    path = FIXTURE_DIRECTORY / name
    save_profile(load_profile(path), tmp_path / "copy.json")
    assert_contains(read_json(tmp_path / "copy.json"), read_json(path))


def test_daemon_restores_state_directory_format_1(start_daemon, short_tmp_path):
    expected_directory = FIXTURE_DIRECTORY / "state-1"
    state_directory = Path(shutil.copytree(expected_directory, short_tmp_path / "state"))
    config_path = short_tmp_path / "gazed.toml"
    config_path.write_text(f'camera.device = "{short_tmp_path}/missing"')
    daemon = start_daemon("--config", config_path, "--rig", FIXTURE_DIRECTORY / "rig-1.toml")

    status = daemon.call("status")
    assert set(status["problems"]) <= {"source"}
    assert (status["profile"], status["calibration"]["pinned"]) == ("subject", True)
    assert status["zones"]["zones"] == ["left", "right"]
    daemon.call("profile.save", name="copy")
    daemon.call("zones.save", name="copy")
    for name in ("profiles/subject.json", "zones/sides.json"):
        assert_contains(read_json((state_directory / name).with_stem("copy")), read_json(expected_directory / name))
    assert daemon.call("zones.load", name="sides")["zones"] == ["left", "right"]


@pytest.mark.parametrize("name", ["recording-1.mcap", "recording-2.mcap", "recording-2-frames.mcap"])
def test_recording_header_keeps_every_value(name):
    with (FIXTURE_DIRECTORY / name).open("rb") as file:
        (metadata_record,) = make_reader(file).iter_metadata()
    expected = {key: json.loads(value) for key, value in metadata_record.metadata.items()}
    assert_contains(msgspec.to_builtins(RecordingReader(FIXTURE_DIRECTORY / name).header), expected)


@pytest.mark.parametrize("table", ["samples", "events", "commands", "targets"])
def test_recording_format_2_exports_the_released_table(run_in_process, tmp_path, table):
    process = run_in_process(
        "gazed", "export", FIXTURE_DIRECTORY / "recording-2.mcap", "--table", table, "-o", tmp_path / "a.csv"
    )
    assert process.returncode == 0, process.stderr
    assert_contains(read_rows(tmp_path / "a.csv"), read_rows(FIXTURE_DIRECTORY / f"recording-2-{table}.csv"))


def test_recording_format_2_solves_to_the_released_gaze_from_its_features(run_in_process, tmp_path, monkeypatch):
    """This depends on the stored features, the learned state, the hints and the fitted profile.

    Release 0.2 included the per-eye offsets in `direction`. With a one-sample window, that is `filtered_direction`.
    It also assumed that hints share no bias.
    """
    monkeypatch.setattr("gazed.calibration.constraints.SHARED_BIAS_SIGMAS_RAD", np.zeros(2))
    arguments = ("--filter", "average", "--average-s", "0.001", "-o", tmp_path / "a.csv")
    process = run_in_process("gazed", "track", FIXTURE_DIRECTORY / "recording-2.mcap", *arguments)
    assert process.returncode == 0, process.stderr
    columns = [
        "filtered_direction_x",
        "filtered_direction_y",
        "filtered_direction_z",
        "uncertainty_deg",
        "calibrated",
        "head_yaw_deg",
        "left_glints",
    ]
    actual, expected = (
        np.array([[float(row[column] or "nan") for column in columns] for row in read_rows(path)])
        for path in (tmp_path / "a.csv", FIXTURE_DIRECTORY / "recording-2-resolved.csv")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_recording_format_2_replays_its_frames_to_the_recorded_gaze():
    recording = RecordingReader(FIXTURE_DIRECTORY / "recording-2-frames.mcap")
    pipeline = Pipeline(recording.header.rig, recording.header.tracker)
    errors_deg = []
    for tick in read_ticks(recording):
        result = replay_tick(pipeline, tick)
        pipeline.update_models(result)
        assert result.sample.calibrated
        if tick.pixels is not None:
            errors_deg.append(math.degrees(math.dist(result.sample.direction, tick.sample.direction)))
    assert len(errors_deg) == 6 and max(errors_deg) < 0.01


def test_eye_networks_format_1_load_and_run(run_in_process, tmp_path):
    arguments = ("--weights", FIXTURE_DIRECTORY / "eye-networks-1", "-o", tmp_path / "a.csv")
    process = run_in_process("gazed", "track", FIXTURE_DIRECTORY / "recording-2-frames.mcap", *arguments)
    assert process.returncode == 0, process.stderr
    rows = [row for row in read_rows(tmp_path / "a.csv") if row["head_x_mm"]]
    assert len(rows) == 6 and all(row["source"] != "glints" for row in rows)  # random weights detect no glints


@pytest.mark.parametrize("name", read_json(FIXTURE_DIRECTORY / "schemas-1.json"))
def test_message_schema_keeps_every_released_field(name):
    assert_contains(read_json(SCHEMA_DIRECTORY / f"{name}.json"), read_json(FIXTURE_DIRECTORY / "schemas-1.json")[name])
