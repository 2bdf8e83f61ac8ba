"""Exports and reports escape untrusted names, and leave an existing output unchanged when they fail."""

import csv
import html.parser
import os
import re
import subprocess

import msgspec
import pytest

from gazed.analysis.reports.recording_summary import summarize_recording
from gazed.analysis.reports.session import render_session_report
from gazed.fileio.csv_table import write_table
from gazed.protocol.commands import Area, SetAreas
from gazed.recording.export_csv import TABLE_READERS
from gazed.recording.reader import RecordingReader
from tests.support.daemon_process import GAZED_COMMAND
from tests.support.recording_builder import build_kiosk_scenario, export_to_bids, write_recording
from tests.support.sample_builder import KIOSK, ScriptedSubject
from tests.support.small_disk import fill_disk, mount_small_disk

AREA_NAMES = [
    *("=1+1", "@SUM(1)", " +1", "a\r=1", "a\n=1", "a;=1", "a\t=1", 'a","=1'),
    *("a\0b", "</svg><script>", '"><img>', "😀"),
]
SURFACE_NAME = "=cmd|'<img src=x>/../\""
FORMULA_PATTERN = re.compile(r"\s*[=@+]")
# Without these capabilities, root is subject to file permissions.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def record_injection_names(directory, surfaces):
    subject = ScriptedSubject(msgspec.structs.replace(KIOSK, surfaces=surfaces))
    for name in AREA_NAMES:
        subject.apply_command(SetAreas((Area(name, 0, 0, 1, 1, dwell_s=0.2, surface=SURFACE_NAME),)))
        subject.look_at(SURFACE_NAME, 0.5)
    return write_recording(subject, directory)


@pytest.fixture(scope="module")
def injection_recording(tmp_path_factory):
    """The path of a recording whose surface and area names are formulas, markup and control characters."""
    surface = msgspec.structs.replace(KIOSK.surfaces[0], name=SURFACE_NAME)
    return record_injection_names(tmp_path_factory.mktemp("injection"), (surface,))


@pytest.fixture(scope="module")
def kiosk_recording(tmp_path_factory):
    return write_recording(build_kiosk_scenario(), tmp_path_factory.mktemp("kiosk"))


def find_formulas(path):
    """Return the cells in `path` that match `FORMULA_PATTERN`, with comma, semicolon or tab as separator."""
    formulas = []
    for separator in ",;\t":
        with path.open(newline="", encoding="utf-8") as file:
            rows = csv.reader(file, delimiter=separator)
            formulas += [cell for row in rows for cell in row if FORMULA_PATTERN.match(cell)]
    return formulas


@pytest.mark.parametrize("table", ["samples", "events", "commands"])
def test_csv_export_prevents_formula_and_row_injection(injection_recording, tmp_path, table):
    columns, row_iterator = TABLE_READERS[table](RecordingReader(injection_recording))
    rows = list(row_iterator)
    path = tmp_path / "table.csv"
    write_table(path, columns, rows)
    with path.open(newline="", encoding="utf-8") as file:
        assert [len(row) for row in csv.reader(file)] == [len(columns)] * (len(rows) + 1)
    assert len(rows) >= len(AREA_NAMES)
    assert not find_formulas(path)


def test_bids_export_prevents_formula_row_and_path_injection(injection_recording, tmp_path):
    export_to_bids(injection_recording, tmp_path)
    [events_path] = tmp_path.rglob("*_events.tsv")
    rows = [line.split("\t") for line in events_path.read_text("utf-8").splitlines()]
    assert {len(row) for row in rows} == {4}
    assert sum(row[2] == "area" for row in rows) == len(AREA_NAMES)
    assert not find_formulas(events_path)
    assert b"\0" not in events_path.read_bytes()
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("surface_count", [1, 2], ids=["surface map", "direction map"])
def test_session_report_prevents_markup_injection(tmp_path, surface_count):
    surfaces = [msgspec.structs.replace(KIOSK.surfaces[0], name=name) for name in (SURFACE_NAME, "other")]
    recording = RecordingReader(record_injection_names(tmp_path, tuple(surfaces[:surface_count])))
    tag_names, text_nodes = set(), set()
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda name, _: tag_names.add(name)
    parser.handle_data = text_nodes.add
    parser.feed(render_session_report(summarize_recording(recording), "<img>.mcap"))
    assert "table" in tag_names
    assert not tag_names & {"script", "img"}
    assert text_nodes >= {SURFACE_NAME, *AREA_NAMES}


@pytest.mark.parametrize(
    ("command", "output_name", "expected_message"),
    [
        ("export", "locked/new.csv", "Permission denied"),
        ("report", "protected", "write-protected"),
        ("export --format bids", "locked/dataset", "Permission denied"),
    ],
)
def test_command_rejects_unwritable_output(kiosk_recording, tmp_path, command, output_name, expected_message):
    (tmp_path / "locked").mkdir(0o555)
    (tmp_path / "protected").touch(0o444)
    arguments = [*UNPRIVILEGED_PREFIX, *GAZED_COMMAND, *command.split(), kiosk_recording, "-o", tmp_path / output_name]
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert expected_message in process.stderr
    assert output_name in process.stderr
    assert len(list(tmp_path.rglob("*"))) == 2
    assert not (tmp_path / "protected").read_bytes()


@pytest.mark.parametrize(("command", "output_name"), [("export", "old.csv"), ("export --format bids", "dataset")])
def test_export_to_full_disk_keeps_old_file_and_leaves_no_partial_output(
    kiosk_recording, run_in_process, tmp_path, command, output_name
):
    with mount_small_disk(tmp_path / "disk", 1) as mount_point:
        (mount_point / "old.csv").write_text("old")
        fill_disk(mount_point, spare_bytes=36 << 10)  # enough for a run's sidecars, but not for its tables
        paths_before = set(mount_point.iterdir())
        process = run_in_process("gazed", *command.split(), kiosk_recording, "-o", mount_point / output_name)
        assert (process.returncode, process.stderr.count("\n")) == (1, 1)
        assert "No space left" in process.stderr
        assert set(mount_point.iterdir()) == paths_before
        assert (mount_point / "old.csv").read_text() == "old"


def test_export_names_damaged_recording_and_keeps_old_output(kiosk_recording, run_in_process, tmp_path):
    recording_bytes = bytearray(kiosk_recording.read_bytes())
    recording_bytes[len(recording_bytes) // 2] ^= 0xFF
    (tmp_path / "damaged.mcap").write_bytes(recording_bytes)
    output_path = tmp_path / "old.csv"
    output_path.write_text("old")
    process = run_in_process("gazed", "export", tmp_path / "damaged.mcap", "-o", output_path)
    assert process.returncode == 1
    assert "damaged.mcap: damaged" in process.stderr
    assert output_path.read_text() == "old"
