"""A daemon on a scripted clock records a session.

Recording must not change the daemon's output, and a replay must reproduce that output.
"""

import csv
import json
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pytest

from gazed.analysis.offline import open_input, process_input
from gazed.camera.frame import Frame
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.messages import Sample
from gazed.pipeline.pipeline import Pipeline
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks, replay_tick
from gazed.recording.writer import RecordingWriter
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.daemon_harness import DaemonHarness

RIG = load_rig(KIOSK_RIG)
RATE_HZ = 20
FIRST_FRAME_INDEX = 20_000
TARGETS_MM = ([0, 0, 0], [-150, 80, 0], [150, -80, 0])
OVERRIDES = {"source": "simulator", "recording.allow_frames": True}


class ScriptedSession:
    """Renders frames on its own clock, and passes each tick and each command to all of its daemons."""

    def __init__(self, *harnesses):
        self.scene = Simulator(RIG, actors=[Actor(random_person(1), Story(seated(RIG)))])
        self.samples_by_harness = {harness: [] for harness in harnesses}
        self._frame_index = FIRST_FRAME_INDEX

    def run_ticks(self, tick_count, has_frames=True, frame_step=1):
        for _ in range(tick_count):
            self._frame_index += frame_step
            time_s = self._frame_index / RATE_HZ
            frame = self.scene.render(time_s, self._frame_index) if has_frames else None
            for harness, samples in self.samples_by_harness.items():
                samples.append(clear_stream_fields(harness.process_tick(time_s, frame).sample))

    def call_all(self, method, **params):
        return [harness.call(method, **params) for harness in self.samples_by_harness]


class SessionResult(NamedTuple):
    recorded_daemon_samples: list[Sample]
    reference_daemon_samples: list[Sample]  # of a daemon that gets the same input, but does not record
    path_with_frames: Path
    path_without_frames: Path


def clear_stream_fields(sample):
    return msgspec.structs.replace(sample, run="", sequence=0)


def read_recorded_samples(path):
    return [clear_stream_fields(sample) for _, sample in RecordingReader(path).read_messages({"gaze": Sample})]


def replay_samples(pipeline, ticks, skip_solver=False):
    samples = []
    for tick in ticks:
        result = replay_tick(pipeline, tick, skip_solver)
        pipeline.update_models(result)
        samples.append(clear_stream_fields(result.sample))
    return samples


def record_frames_with_interruptions(session, harness, patch):
    """Record through idle ticks, dropped frames, lost glints, a slow disk and a reset of the subject."""
    patch.setattr(RecordingWriter, "can_accept_frame", lambda *_: True)  # the scripted clock outruns the writer
    status_before = harness.daemon.pipeline.get_status()
    path = harness.call("recording.start", name="frames", frames=True)["path"]
    session.run_ticks(4)
    assert status_before.calibration.hints == 1 and harness.daemon.pipeline.get_status() == status_before
    session.run_ticks(3, has_frames=False)
    session.run_ticks(3, frame_step=3)
    session.scene.glint_gain = 0.0
    session.run_ticks(6)
    with patch.context() as slow_disk:
        slow_disk.setattr(RecordingWriter, "can_accept_frame", lambda *_: False)
        session.run_ticks(4)
        assert "too slow" in harness.faults["recording"]
    session.run_ticks(22)
    session.scene.glint_gain = 1.0
    session.run_ticks(2)
    session.call_all("calibration.forget")
    session.run_ticks(4)
    assert "too slow" not in harness.faults.get("recording", "")
    assert harness.call("recording.stop")["skipped_frames"] >= RATE_HZ
    return Path(path)


def record_calibration_without_frames(session, harness):
    path = harness.call("recording.start", name="features")["path"]
    session.call_all("calibration.start")
    for point_mm in TARGETS_MM:
        session.scene.look_at(point_mm)
        session.call_all("calibration.target", point_mm=point_mm)
        session.run_ticks(25)
    assert all(report["accepted"] for report in session.call_all("calibration.finish"))
    session.scene.glint_gain = 0.0
    session.run_ticks(5)
    harness.call("recording.stop")
    return Path(path)


@pytest.fixture(scope="module")
def session_result():
    with (
        tempfile.TemporaryDirectory() as directory,
        pytest.MonkeyPatch.context() as patch,
        DaemonHarness(Path(directory, "recorded"), overrides=OVERRIDES) as harness,
        DaemonHarness(Path(directory, "reference"), overrides=OVERRIDES) as reference_harness,
    ):
        session = ScriptedSession(harness, reference_harness)
        session.scene.look_at(TARGETS_MM[0])
        session.run_ticks(30)
        session.call_all("hint", point_mm=TARGETS_MM[0])
        session.call_all("gravity.set", direction=[0.1, -1, 0])
        session.call_all("eyes.use", eyes="both")
        session.run_ticks(10)
        path_with_frames = record_frames_with_interruptions(session, harness, patch)
        path_without_frames = record_calibration_without_frames(session, harness)
        yield SessionResult(*session.samples_by_harness.values(), path_with_frames, path_without_frames)


def test_live_samples_are_identical_with_and_without_recording(session_result):
    samples = session_result.recorded_daemon_samples
    assert {"glints", "none"} < {sample.source for sample in samples}
    assert samples == session_result.reference_daemon_samples


@pytest.mark.parametrize("skip_solver", [False, True])
def test_replay_from_frames_reproduces_samples_across_interruptions(session_result, skip_solver):
    recording = RecordingReader(session_result.path_with_frames)
    expected = read_recorded_samples(session_result.path_with_frames)
    ticks = list(read_ticks(recording))
    unsolved_ticks = [tick if tick.pixels is None else tick._replace(sample=None) for tick in ticks]
    pipeline = Pipeline(recording.header.rig, recording.header.tracker)
    assert replay_samples(pipeline, unsolved_ticks, skip_solver) == expected

    # f: with a frame; s: its frame was skipped; i: idle
    tick_types = "".join("f" if tick.pixels is not None else "s" if tick.features else "i" for tick in ticks)
    assert "fiiif" in tick_types and "fs" in tick_types and "sf" in tick_types
    sources = {sample.source for sample, tick in zip(expected, ticks, strict=True) if tick.pixels is not None}
    assert "glints" in sources and sources & {"pupil", "appearance"}


def test_replay_without_frames_returns_recorded_samples_unless_settings_differ(session_result):
    path = session_result.path_without_frames
    header = RecordingReader(path).header
    expected = read_recorded_samples(path)

    def process_recording(tracker_settings):
        pipeline = Pipeline(header.rig, tracker_settings)
        pipeline_inputs, _ = open_input(path, pipeline)
        return [clear_stream_fields(process_input(pipeline, tick)[0].sample) for tick in pipeline_inputs]

    assert process_recording(None) == expected
    unfiltered_gaze = msgspec.structs.replace(header.tracker.gaze, filter="none")
    recomputed_samples = process_recording(msgspec.structs.replace(header.tracker, gaze=unfiltered_gaze))
    assert all(sample.direction == sample.filtered_direction for sample in recomputed_samples)
    assert recomputed_samples[-1].calibrated
    assert expected[-1].direction and not recomputed_samples[-1].direction  # without pixels, only glints give a gaze
    assert math.degrees(math.dist(recomputed_samples[70].direction, expected[70].direction)) < 0.1
    with pytest.raises(GazedError, match="--fps"):
        open_input(path, Pipeline(header.rig), 30)


def test_client_command_overrides_recorded_calibration_during_replay(session_result, harness_factory, monkeypatch):
    monkeypatch.setattr("gazed.daemon.replay.MAX_WAIT_S", math.inf)
    monkeypatch.setattr("time.sleep", lambda _: None)  # replay as fast as possible
    for has_client_command in (False, True):
        with harness_factory(source=str(session_result.path_without_frames)) as harness:
            if has_client_command:
                harness.call("calibration.forget")
            harness.run_until(lambda: harness.daemon.devices.source.ended)
            assert harness.call("status")["calibration"]["calibrated"] != has_client_command


def test_calibrate_and_validate_accept_recording_with_its_exported_targets(session_result, run_in_process, tmp_path):
    path = session_result.path_without_frames
    targets_path = tmp_path / "targets.csv"
    profile_path = tmp_path / "profile.json"
    assert run_in_process("gazed", "export", path, "--table", "targets", "-o", targets_path).returncode == 0
    rows = list(csv.DictReader(targets_path.read_text().splitlines()))
    assert [[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows] == list(TARGETS_MM)
    assert {int(row["last_frame"]) - int(row["first_frame"]) for row in rows} == {24}
    assert run_in_process("gazed", "calibrate", path, "--targets", targets_path, "-o", profile_path).returncode == 0
    options = "--targets", targets_path, "--profile", profile_path, "--json", "-o", tmp_path / "report.html"
    validation_metrics = json.loads(run_in_process("gazed", "validate", path, *options).stdout)
    assert validation_metrics["accuracy_deg"] < 1 and validation_metrics["calibrated_share"] == 1


@pytest.mark.parametrize("fourcc", ["GREY", "RGGB"])
def test_replay_reproduces_samples_although_camera_buffer_is_reused(harness_factory, monkeypatch, fourcc):
    monkeypatch.setattr(RecordingWriter, "can_accept_frame", lambda *_: True)
    harness = harness_factory(**OVERRIDES)
    session = ScriptedSession(harness)
    render_frame = session.scene.render
    size_px = RIG.camera.size_px
    camera_buffer = np.zeros(math.prod(size_px), np.uint8)

    def render_into_buffer(time_s, index):
        camera_buffer[:] = render_frame(time_s, index).pixels.ravel()
        return Frame(RawPixels(camera_buffer, PIXEL_LAYOUTS[fourcc], size_px, size_px[0]), time_s, index)

    session.scene.render = render_into_buffer
    session.run_ticks(1, has_frames=False)  # sets the daemon's clock to the session's
    path = Path(harness.call("recording.start", frames=True)["path"])
    session.run_ticks(6)
    harness.call("recording.stop")
    ticks = list(read_ticks(RecordingReader(path)))
    assert [tick.pixels is not None for tick in ticks] == [True] * 6 and ticks[-1].sample.direction
    assert replay_samples(Pipeline(RIG), ticks) == session.samples_by_harness[harness][1:]
