"""Exports of a recording as CSV tables and as a BIDS dataset."""

import csv
import gzip
import json
import subprocess

import pytest

from benchmarks.peers.environments import get_peer_python
from gazed.errors import GazedError
from gazed.recording.export_csv import read_event_table
from gazed.recording.reader import RecordingReader
from tests.support.recording_builder import (
    INJECTION_NAME,
    build_driver_scenario,
    build_kiosk_scenario,
    export_to_bids,
    write_recording,
)

PYMOVEMENTS_PROGRAM = """
import json, sys
import pymovements
options = {"separator": "\\t", "has_header": False, "null_values": "n/a", "new_columns": ["t", "x", "y", "pupil"]}
experiment = pymovements.Experiment(1920, 1080, 47.6, 26.8, 60, "upper left", 60)
gaze = pymovements.gaze.from_csv(
    sys.argv[1], experiment, time_column="t", time_unit="ms", pixel_columns=["x", "y"], read_csv_kwargs=options
)
gaze.pix2deg()
gaze.pos2vel()
gaze.detect("ivt")
print(json.dumps(gaze.events.frame["duration"].to_list()))
"""


def get_run_path(dataset_directory, suffix, subject="01"):
    return dataset_directory / f"sub-{subject}/beh/sub-{subject}_task-gaze_{suffix}"


def read_physio_rows(dataset_directory, subject="01"):
    path = get_run_path(dataset_directory, "recording-eye3_physio.tsv.gz", subject)
    return [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]


@pytest.fixture(scope="module")
def kiosk_recording(tmp_path_factory):
    """The path of a recording of the kiosk scenario, with three dropped frames."""
    directory = tmp_path_factory.mktemp("kiosk")
    return write_recording(build_kiosk_scenario(), directory, lambda time_s: not 1000.5 < time_s < 1000.55)


@pytest.fixture(scope="module")
def dataset_directory(kiosk_recording, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bids")
    export_to_bids(kiosk_recording, directory)
    export_to_bids(write_recording(build_driver_scenario(), tmp_path_factory.mktemp("driver")), directory, "driver")
    return directory


@pytest.fixture
def peer_installer(request):
    if not request.config.getoption("--installs"):
        pytest.skip("installs third-party programs; run with --installs")
    return get_peer_python


def test_event_table_has_one_row_per_interval_with_escaped_names(kiosk_recording, run_in_process, tmp_path):
    output_path = tmp_path / "events.csv"
    assert run_in_process("gazed", "export", kiosk_recording, "--table", "events", "-o", output_path).returncode == 0
    with output_path.open() as file:
        rows = list(csv.DictReader(file))
    areas = [(row["name"], float(row["duration_s"])) for row in rows if row["event"] == "area"]
    assert areas == [(f"'{INJECTION_NAME}", pytest.approx(3, abs=0.3)), ("right", pytest.approx(1.8, abs=0.3))]
    assert [row["cut"] for row in rows if row["event"] == "presence"] == ["0", "1"]
    fixation_row = next(row for row in rows if row["event"] == "fixation")
    assert float(fixation_row["hit_x_fraction"]) == pytest.approx(0.25, abs=0.01)


def test_event_table_includes_intervals_that_span_whole_recording(tmp_path):
    path = write_recording(build_driver_scenario(), tmp_path, lambda time_s: 1001 < time_s < 1003)
    _, rows = read_event_table(RecordingReader(path))
    cells_by_kind = {row[2]: row[1:5] for row in rows}
    assert cells_by_kind["glance"] == [pytest.approx(2, abs=0.05), "glance", "road", True]
    assert "presence" in cells_by_kind


def test_bids_export_has_one_row_per_frame_in_screen_pixels(dataset_directory):
    rows = read_physio_rows(dataset_directory)
    assert [float(row[0]) for row in rows] == pytest.approx([1000 * index / 60 for index in range(480)], abs=0.001)
    assert rows[31][1:] == ["n/a"] * 3
    assert [float(value) for value in rows[60][1:3]] == pytest.approx([480, 270], abs=20)
    presentation_metadata = json.loads(get_run_path(dataset_directory, "events.json").read_text())[
        "StimulusPresentation"
    ]
    assert (presentation_metadata["ScreenDistance"], presentation_metadata["ScreenSize"]) == (0.6, [0.476, 0.268])
    event_lines = get_run_path(dataset_directory, "events.tsv").read_text().splitlines()
    assert {line.count("\t") for line in event_lines} == {3}
    assert not any("\t=" in line for line in event_lines)


def test_bids_export_uses_angles_for_rig_with_several_surfaces(dataset_directory):
    sidecar = json.loads(get_run_path(dataset_directory, "recording-eye3_physio.json", "driver").read_text())
    assert sidecar["x_coordinate"]["Units"] == "degree"
    assert float(read_physio_rows(dataset_directory, "driver")[270][1]) < -35  # the left mirror


def test_export_never_overwrites_dataset_or_recording(kiosk_recording, dataset_directory, run_in_process):
    def read_all_files():
        return {path: path.read_bytes() for path in (kiosk_recording, *dataset_directory.rglob("*.*"))}

    contents_before = read_all_files()
    for subject, expected_message in (("01", "already contains"), ("../x", "letters and digits")):
        with pytest.raises(GazedError, match=expected_message):
            export_to_bids(kiosk_recording, dataset_directory, subject)
    process = run_in_process("gazed", "export", kiosk_recording, "-o", kiosk_recording.with_name("other.mcap"))
    assert process.returncode == 1
    assert "a recording" in process.stderr
    assert read_all_files() == contents_before


@pytest.mark.timeout(900)
def test_bids_validator_accepts_export_and_rejects_corrupted_copy(
    peer_installer, dataset_directory, kiosk_recording, tmp_path
):
    def find_errors(directory):
        validator_path = peer_installer("bids-validator").with_name("bids-validator-deno")
        process = subprocess.run([validator_path, "--json", directory], capture_output=True, text=True)
        return [issue for issue in json.loads(process.stdout)["issues"]["issues"] if issue["severity"] == "error"]

    assert find_errors(dataset_directory) == []
    export_to_bids(kiosk_recording, tmp_path)
    get_run_path(tmp_path, "recording-eye3_physio.json").write_text("{}")
    assert find_errors(tmp_path)


@pytest.mark.timeout(900)
def test_pymovements_detects_fixations_in_bids_export(peer_installer, dataset_directory):
    physio_path = get_run_path(dataset_directory, "recording-eye3_physio.tsv.gz")
    command = [peer_installer("pymovements"), "-c", PYMOVEMENTS_PROGRAM, physio_path]
    process = subprocess.run(command, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    assert sum(json.loads(process.stdout)) == pytest.approx(5800, rel=0.15)
