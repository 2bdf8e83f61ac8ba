"""The state directory under SIGKILL, a failing disk, corrupt files, unusual names and wall-clock steps."""

import itertools
import json
import os
import shutil
import time
from pathlib import Path

import msgspec
import pytest

from benchmarks.reliability import crash_recovery
from gazed.daemon import state_store
from gazed.daemon.handlers.profiles import ActiveProfile, load_active_profile, save_active_profile
from gazed.daemon.handlers.recording import MAX_RECORDINGS
from gazed.errors import GazedError
from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY
from gazed.fileio.named_store import MAX_FILES
from gazed.head.models import LANDMARK_MODEL, get_default_model_directory
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks
from tests.support.benchmark_process import run_benchmark
from tests.support.small_disk import fill_disk, mount_small_disk, remount_disk

VALID_NAMES = [
    *("../../up", "/etc/x", "..", ".", ".hidden", "a.json", "a.", "a\\b", "~root", "-rf", "*", "a%2Fb", "%", "/" * 60),
    *("=1+1", "<b>Zoë</b>", "Zoe\u0308", "'; drop", "$(id)", " a ", "😀" * 60, "山田\u3000太郎", "می\u200cروم"),
]
INVALID_NAMES = ["", " ", "\u200d", "a\0b", "a\nb", "a\u2028b", "\x1b[2J", "\u202egnp.exe", "x" * 61, "x" * 60_000]


@pytest.fixture(autouse=True)
def short_retry_interval(monkeypatch):
    monkeypatch.setattr(state_store, "RETRY_INTERVAL_S", 0.05)


@pytest.fixture
def config_path(short_tmp_path):
    return crash_recovery.write_test_configuration(short_tmp_path)


@pytest.fixture
def small_state_directory(short_tmp_path):
    with mount_small_disk(short_tmp_path / "state", 2) as directory:
        yield directory


def read_files(*directories):
    return {path: path.read_bytes() for directory in directories for path in directory.rglob("*") if path.is_file()}


def read_recorded_ticks(path):
    return list(read_ticks(RecordingReader(Path(path))))


def test_acknowledged_changes_survive_sigkill():
    process = run_benchmark("crash-recovery", "--kills", 6)
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr


def test_full_or_read_only_disk_is_reported_loses_no_data_and_is_retried(
    small_state_directory, config_path, harness_factory
):
    active_profile_path = small_state_directory / "in-use.json"
    named_directories = small_state_directory / "profiles", small_state_directory / "zones"
    harness = harness_factory(config_path)
    harness.call("profile.load", name="1", pin=True)
    harness.call("zones.load", name="1")
    recording_path = harness.call("recording.start")["path"]
    harness.run_until(lambda: read_recorded_ticks(recording_path))
    named_files = read_files(*named_directories)

    filler_path = fill_disk(small_state_directory)
    assert "No space left" in harness.run_until(lambda: harness.faults.get("recording"))
    assert "No space left" in harness.get_error_message("recording.stop")
    assert read_recorded_ticks(recording_path)
    for method in ("profile.save", "zones.save", "recording.start"):
        assert "No space left" in harness.get_error_message(method, name="2")
    harness.call("profile.load", name="2", pin=True)
    assert "No space left" in harness.faults["state"]
    assert not active_profile_path.exists()  # it contained the previous subject's profile
    filler_path.unlink()
    harness.run_until(lambda: not harness.faults)
    assert load_active_profile(active_profile_path, 1.0).name == "2"

    remount_disk(small_state_directory, "ro")
    for method in ("profile.save", "profile.delete", "zones.save", "zones.delete", "recording.start"):
        assert "Read-only" in harness.get_error_message(method, name="1")
    harness.call("calibration.forget")
    harness.call("zones.load", name="3")
    harness.run_frames(3)
    assert {component for component, message in harness.faults.items() if "Read-only" in message} == {"state", "zones"}
    remount_disk(small_state_directory, "rw")
    harness.run_until(lambda: not harness.faults)
    assert not active_profile_path.exists()
    assert json.loads((small_state_directory / "zones-in-use.json").read_text())["width_deg"] == 3
    assert read_files(*named_directories) == named_files
    assert [recording_info["path"] for recording_info in harness.call("recording.list")["recordings"]] == [
        recording_path
    ]
    harness.call("recording.start")
    assert not list(small_state_directory.rglob(".*"))


def test_corrupt_files_are_reported_not_modified_and_loaded_after_repair(config_path, harness_factory, short_tmp_path):
    state_directory = short_tmp_path / "state"
    save_active_profile(
        ActiveProfile(crash_recovery.make_profile(3), "3", pinned=True), state_directory / "in-use.json"
    )
    shutil.copy(state_directory / "zones/3.json", state_directory / "zones-in-use.json")
    valid_files = read_files(state_directory)
    for path, file_content in valid_files.items():
        path.write_bytes(file_content[:100] + bytes(len(file_content) - 100))  # zero-filled, as by a failing SD card
    corrupt_files = read_files(state_directory)

    harness = harness_factory(config_path)
    assert "in-use.json: corrupt" in harness.faults["state"]
    assert "zones-in-use.json" in harness.faults["zones"]
    for method in ("profile.load", "zones.load"):
        assert "1.json" in harness.get_error_message(method, name="1")
    harness.run_frames(20)
    assert read_files(state_directory) == corrupt_files

    for path, file_content in valid_files.items():
        path.write_bytes(file_content)
    harness.run_until(lambda: not harness.faults)
    status = harness.call("status")
    assert (status["profile"], status["calibration"]["pinned"], status["zones"]["zones"][0]) == ("3", True, "3")


@pytest.mark.parametrize(("key", "file_name"), [("head.models", LANDMARK_MODEL.name), ("eyes.weights", "fine.onnx")])
def test_corrupt_model_fails_startup_but_only_reports_fault_on_reload(
    config_path, harness_factory, short_tmp_path, key, file_name
):
    source_directory = get_default_model_directory() if key == "head.models" else DEFAULT_WEIGHTS_DIRECTORY
    model_path = shutil.copytree(source_directory, short_tmp_path / "models") / file_name
    valid_content = model_path.read_bytes()
    with harness_factory(config_path) as harness:
        harness.call("profile.load", name="1", pin=True)
        model_path.write_bytes(valid_content[: len(valid_content) // 2])
        config_path.write_text(f'{key} = "models"\n{config_path.read_text()}')
        harness.reload()
        assert file_name in harness.faults["config"]
        harness.run_frames(3)
        model_path.write_bytes(valid_content)
        harness.reload()
        harness.run_frames(3)
        assert not harness.faults
        assert harness.call("status")["profile"] == "1"

    model_path.write_bytes(b"")
    with pytest.raises(GazedError, match=rf"^[^\n]*{file_name}[^\n]*$"):
        harness_factory(config_path)


@pytest.mark.parametrize(
    ("group", "directory_name", "list_key", "load_params"),
    [("profile", "profiles", "profiles", {"pin": True}), ("zones", "zones", "names", {})],
)
def test_named_items_stay_in_their_directory_and_are_limited_in_count(
    config_path, harness_factory, short_tmp_path, group, directory_name, list_key, load_params
):
    harness = harness_factory(config_path)
    directory = harness.state_directory / directory_name
    harness.call(f"{group}.load", name="1", **load_params)
    paths_before = set(short_tmp_path.rglob("*"))
    for name in VALID_NAMES:
        harness.call(f"{group}.save", name=name)
        harness.call(f"{group}.load", name=name, **load_params)
    assert [path.parent for path in set(short_tmp_path.rglob("*")) - paths_before] == [directory] * len(VALID_NAMES)

    shutil.copy(directory / "1.json", directory / "100% unencoded.json")
    os.mkfifo(directory / "pipe.json")
    names = harness.call(f"{group}.list")[list_key]
    assert set(names) == {*VALID_NAMES, *map(str, crash_recovery.VERSIONS), "100% unencoded"}

    for index in range(MAX_FILES - len(names)):
        (directory / f"filler {index}.json").touch()
    assert f"limit of {MAX_FILES} " in harness.get_error_message(f"{group}.save", name="new")
    harness.call(f"{group}.save", name="1")
    harness.call(f"{group}.delete", name="100% unencoded")
    harness.call(f"{group}.save", name="new")


def test_recordings_stay_in_their_directory_and_are_limited_in_count(config_path, harness_factory):
    harness = harness_factory(config_path)
    directory = harness.state_directory / "recordings"
    for name in VALID_NAMES:
        assert harness.call("recording.start", name=name)["name"] == name
        assert Path(harness.call("recording.stop")["path"]).parent == directory
    assert {recording_info["name"] for recording_info in harness.call("recording.list")["recordings"]} == set(
        VALID_NAMES
    )
    for index in range(MAX_RECORDINGS - len(VALID_NAMES)):
        (directory / f"{index}.mcap").touch()
    assert f"{MAX_RECORDINGS} recordings" in harness.get_error_message("recording.start")


def test_invalid_names_are_rejected(config_path, harness_factory):
    harness = harness_factory(config_path)
    method_names = ("profile.save", "profile.load", "profile.delete", "zones.save", "zones.delete", "recording.start")
    for method, name in itertools.product(method_names, INVALID_NAMES):
        assert f"{method}: name" in harness.get_error_message(method, name=name)


def test_wall_clock_step_does_not_affect_sample_times_or_recordings(config_path, harness_factory, monkeypatch):
    get_real_time = time.time
    original_strftime = time.strftime
    monkeypatch.setattr(
        time,
        "strftime",
        lambda time_format, time_tuple=None: original_strftime(time_format, time_tuple or time.localtime(time.time())),
    )
    harness = harness_factory(config_path)
    statuses = []
    for offset_s in (10**8, -(10**9), 0, 0):
        harness.call("recording.start")
        monkeypatch.setattr(time, "time", lambda offset_s=offset_s: get_real_time() + offset_s)
        assert harness.call("clock")["wall_s"] == pytest.approx(get_real_time() + offset_s, abs=1000)
        harness.run_frames(20)
        statuses.append(harness.call("recording.stop"))
    assert len(harness.call("recording.list")["recordings"]) == len(statuses)
    assert not harness.faults
    times_s = [tick.time_s for status in statuses for tick in read_recorded_ticks(status["path"])]
    assert len(times_s) == sum(status["samples"] for status in statuses)
    assert times_s == sorted(set(times_s))
    assert 0 < time.monotonic() - times_s[0] < 1000


def test_unpinned_profile_expires_by_uptime_and_boot_id_only(tmp_path, monkeypatch):
    path = tmp_path / "in-use.json"
    save_active_profile(ActiveProfile(crash_recovery.make_profile(1), None, pinned=False), path)
    assert json.loads(path.read_text()).keys() == {"profile", "name", "pinned", "boot", "format"}
    for wall_s in (0.0, 4e9):
        monkeypatch.setattr(time, "time", lambda wall_s=wall_s: wall_s)
        assert load_active_profile(path, 600)
    assert not load_active_profile(path, 1e-9)

    active_profile = load_active_profile(path, 600)
    last_seen_s = path.stat().st_mtime
    path.write_bytes(msgspec.json.encode(msgspec.structs.replace(active_profile, boot_id="a previous boot")))
    os.utime(path, (last_seen_s, last_seen_s))
    assert not load_active_profile(path, 600)
