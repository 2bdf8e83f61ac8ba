"""Recording and replay with a `gazed run` subprocess, in real time."""

import itertools
import resource
import signal
import stat
import time
from pathlib import Path

import pytest

from gazed.messages import Sample
from gazed.protocol.commands import Area, SetAreas
from gazed.recording.format import RecordedCommand
from gazed.recording.reader import RecordingReader
from tests.support.daemon_process import wait_until
from tests.support.recording_builder import write_recording
from tests.support.sample_builder import KIOSK, ScriptedSubject


def write_simulator_config(directory, allow_frames=False):
    path = directory / "gazed.toml"
    path.write_text(f'source = "simulator"\ncamera.rate_hz = 20\nrecording.allow_frames = {str(allow_frames).lower()}')
    return path


def wait_for_recorded_frames(daemon, frame_count):
    target_count = daemon.call("status")["recording"]["frames"] + frame_count
    wait_until(lambda: daemon.call("status")["recording"]["frames"] >= target_count)


def read_topic(path, topic, message_type):
    return [message for _, message in RecordingReader(Path(path)).read_messages({topic: message_type})]


def show_target(daemon, point_mm):
    daemon.call("simulator.look_at", point_mm=point_mm)
    daemon.call("calibration.target", point_mm=point_mm)
    wait_until(lambda: daemon.call("status")["calibration"]["target_steady"])


def remove_stream_fields(message):
    return {key: value for key, value in message.items() if key not in ("run", "sequence", "time_s")}


def test_recording_started_mid_calibration_replays_identically_in_track_and_run(
    start_daemon, run_in_process, short_tmp_path, tmp_path
):
    daemon = start_daemon("--config", write_simulator_config(short_tmp_path, allow_frames=True))
    daemon.call("calibration.start")
    show_target(daemon, [0, 0, 0])
    daemon.call("hint", point_mm=[0, 0, 0])
    path = daemon.call("recording.start", frames=True)["path"]
    wait_for_recorded_frames(daemon, 5)
    assert daemon.call("calibration.finish", pin=True)["accepted"]
    daemon.call("areas.set", areas=[{"name": "all", "left": -1, "top": -1, "width": 3, "height": 3}])
    daemon.call("leds.set", power=0.8)
    wait_for_recorded_frames(daemon, 10)
    daemon.call("recording.stop")
    assert daemon.stop() == 0
    active_profile = (daemon.state_directory / "simulated-in-use.json").read_bytes()
    replay_daemon = start_daemon("--source", path, "--loop")  # starts while the checks below run

    recorded_samples = read_topic(path, "gaze", dict)
    assert not recorded_samples[0]["calibrated"] and recorded_samples[-1]["calibrated"]
    method_names = {command.method for command in read_topic(path, "command", RecordedCommand)}
    assert {"calibration.finish", "calibration.fitted", "areas.set", "leds.set"} <= method_names

    assert run_in_process("gazed", "track", path, "-o", tmp_path / "tracked.csv").returncode == 0
    assert run_in_process("gazed", "export", path, "-o", tmp_path / "recorded.csv").returncode == 0
    assert (tmp_path / "tracked.csv").read_text() == (tmp_path / "recorded.csv").read_text()

    stream = itertools.dropwhile(
        lambda sample: sample["sequence"] % len(recorded_samples), replay_daemon.subscribe("gaze")
    )
    replayed_samples = list(itertools.islice(stream, len(recorded_samples)))
    assert list(map(remove_stream_fields, replayed_samples)) == list(map(remove_stream_fields, recorded_samples))
    recorded_duration_s = recorded_samples[-1]["time_s"] - recorded_samples[0]["time_s"]
    assert replayed_samples[-1]["time_s"] - replayed_samples[0]["time_s"] == pytest.approx(recorded_duration_s)
    assert next(replay_daemon.subscribe("attention"))["areas"] == 1
    assert "already a recording" in replay_daemon.send_request("recording.start")["error"]["message"]
    assert (daemon.state_directory / "simulated-in-use.json").read_bytes() == active_profile


def test_recordings_are_private_uniquely_named_and_have_no_frames_by_default(harness_factory, short_tmp_path):
    harness = harness_factory(write_simulator_config(short_tmp_path))
    assert harness.call("recording.list") == {"recordings": []}
    assert harness.call("status")["recording"] is None
    assert "allow_frames" in harness.get_error_message("recording.start", frames=True)
    assert "no recording is in progress" in harness.get_error_message("recording.stop")

    names = ["../up", "..", "/etc/x", "=1+1", "<b>%2F", "\N{EYES}" * 60, "twice", "twice"]
    for name in names:
        harness.call("recording.start", name=name)
        assert "already in progress" in harness.get_error_message("recording.start")
        harness.run_frames(1)
        last_status = harness.call("recording.stop")
    recording_infos = harness.call("recording.list")["recordings"]
    assert sorted(recording_info["name"] for recording_info in recording_infos) == sorted([*names[:-1], "twice-2"])
    directory = harness.state_directory / "recordings"
    assert {Path(recording_info["path"]) for recording_info in recording_infos} == set(directory.iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert len(read_topic(last_status["path"], "gaze", Sample)) == last_status["samples"] > 0
    assert not read_topic(last_status["path"], "frame", bytes)


def test_write_error_stops_recording_but_not_tracking(start_daemon, short_tmp_path):
    daemon = start_daemon("--config", write_simulator_config(short_tmp_path))
    path = daemon.call("recording.start")["path"]
    wait_until(lambda: read_topic(path, "gaze", Sample))
    file_size_limit = Path(path).stat().st_size + 2000
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (file_size_limit, resource.RLIM_INFINITY))
    wait_until(lambda: daemon.call("status")["recording"] is None)
    assert "File too large" in daemon.call("status")["problems"]["recording"]
    assert next(daemon.subscribe("gaze"))["time_s"] > read_topic(path, "gaze", Sample)[-1].time_s
    assert "File too large" in daemon.send_request("recording.stop")["error"]["message"]
    assert "recording" not in daemon.call("status")["problems"]


def test_reload_rotates_file_without_losing_samples_and_sigkill_leaves_it_readable(start_daemon, short_tmp_path):
    daemon = start_daemon("--config", write_simulator_config(short_tmp_path, allow_frames=True))
    first_path = daemon.call("recording.start", name="drive", frames=True)["path"]
    wait_for_recorded_frames(daemon, 2)
    write_simulator_config(short_tmp_path, allow_frames=False)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.call("status")["recording"]["name"] == "drive-2")
    second_path = daemon.call("status")["recording"]["path"]
    rotation_time_s = time.monotonic()
    wait_until(lambda: any(sample.time_s > rotation_time_s for sample in read_topic(second_path, "gaze", Sample)))
    daemon.process.kill()
    daemon.process.wait()

    sequence_numbers = [
        sample.sequence for path in (first_path, second_path) for sample in read_topic(path, "gaze", Sample)
    ]
    assert sequence_numbers == list(range(sequence_numbers[0], sequence_numbers[-1] + 1))
    assert not RecordingReader(Path(second_path)).is_closed
    assert not read_topic(second_path, "frame", bytes)


def test_reload_without_changes_keeps_recording_file(harness_factory, short_tmp_path):
    harness = harness_factory(write_simulator_config(short_tmp_path))
    path = harness.call("recording.start")["path"]
    harness.reload()
    harness.run_frames(1)
    assert harness.call("recording.stop")["path"] == path


@pytest.fixture
def frameless_recording(tmp_path):
    subject = ScriptedSubject(KIOSK)
    subject.apply_command(SetAreas((Area("all", 0, 0, 1, 1, dwell_s=0.3),)))
    subject.look_at("screen", 0.6)
    subject.close_eyes(0.2)
    subject.hold_gaze(0.2)
    return write_recording(subject, tmp_path)


def test_looped_replay_without_frames_publishes_recorded_samples_and_events(start_daemon, frameless_recording):
    daemon = start_daemon("--source", frameless_recording, "--loop")
    recorded_samples = read_topic(frameless_recording, "gaze", dict)
    blink_subscription = daemon.subscribe("blink")
    for sample in itertools.islice(daemon.subscribe("gaze"), len(recorded_samples)):
        assert remove_stream_fields(sample) == remove_stream_fields(
            recorded_samples[sample["sequence"] % len(recorded_samples)]
        )
    blink = next(event for event in blink_subscription if event["phase"] == "end")
    assert blink["duration_s"] == pytest.approx(0.2, abs=0.02)
    assert daemon.call("areas.totals")["areas"]["all"]["selections"] > 0


def test_replay_without_loop_plays_each_tick_once_and_ends_without_fault(harness_factory, frameless_recording):
    harness = harness_factory(source=str(frameless_recording))
    harness.run_until(lambda: harness.daemon.devices.source.ended)
    loop_counts = harness.call("status")["loop"]
    assert loop_counts["frames"] + loop_counts["idle_ticks"] == len(read_topic(frameless_recording, "gaze", dict))
    assert not harness.faults


def test_delete_removes_only_named_closed_recording(harness_factory, no_camera_config):
    harness = harness_factory(no_camera_config)
    assert harness.call("status")["frames_allowed"] is False
    closed_path = Path(harness.call("recording.start", name="../a")["path"])
    harness.call("recording.stop")
    harness.call("recording.start", name="b")
    assert "is being recorded" in harness.get_error_message("recording.delete", name="b")
    assert "no recording named" in harness.get_error_message("recording.delete", name="../recordings/b")
    harness.call("recording.delete", name="../a")
    assert not closed_path.exists()
    assert [recording["name"] for recording in harness.call("recording.list")["recordings"]] == ["b"]
