"""Records a live pipeline, and checks that a replay of the file reproduces its samples."""

import zlib
from pathlib import Path

import msgspec
import pytest

from gazed.analysis.offline import open_input, process_input
from gazed.eyes.extractor import EyeSettings
from gazed.gaze.settings import GazeSettings
from gazed.numeric.angles import compute_angle_deg
from gazed.pipeline.commands import ResumeHead, ResumeTracker
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol import commands
from gazed.recording.format import RecordedFeatures, encode_features
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.daemon_process import wait_until
from tests.support.recording_builder import close_writer, enqueue_command, open_writer
from tests.support.subjects import KIOSK

RATE_HZ = 20
TARGET_MM = (0, 0, 0)
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


class RecordingHarness:
    """Runs a pipeline on a simulated subject, and records its ticks as the daemon does."""

    def __init__(self):
        self.pipeline = Pipeline(KIOSK)
        self.simulator = Simulator(KIOSK, actors=[Actor(random_person(1), Story(seated(KIOSK)))])
        self.frame_index = 20_000
        self.writer = None
        self.samples = []  # of the current recording

    @property
    def time_s(self):
        return self.frame_index / RATE_HZ

    def start_recording(self, directory):
        self.writer = open_writer(directory, KIOSK, self.time_s, frames=True)
        self.record_commands(self.pipeline.get_setup_commands())

    def record_commands(self, recorded_commands):
        for command in recorded_commands if self.writer else ():
            enqueue_command(self.writer, command, self.frame_index, self.time_s)

    def apply_command(self, command):
        reply = self.pipeline.apply_command(command)
        self.record_commands([command])
        return reply

    def run_frames(self, frame_count, record_pixels=False, stride=1):
        for _ in range(frame_count):
            self.frame_index += stride
            self._record_tick(
                self.pipeline.process_frame(self.simulator.render(self.time_s, self.frame_index)), record_pixels
            )

    def run_idle_ticks(self, tick_count, stride=1):
        for _ in range(tick_count):
            self.frame_index += stride
            self._record_tick(self.pipeline.process_idle_tick(self.time_s), record_pixels=False)

    def _record_tick(self, result, record_pixels):
        self.pipeline.update_models(result)
        if not self.writer:
            return
        if record_pixels:
            wait_until(lambda: self.writer.can_accept_frame(self.time_s))
            self.writer.enqueue_message("frame", self.time_s, result.frame.pixels)
        if result.frame:
            self.writer.enqueue_message("features", self.time_s, encode_features(result.head, result.eyes))
        self.writer.enqueue_message("gaze", self.time_s, msgspec.json.encode(result.sample))
        self.samples.append(result.sample)


@pytest.fixture(scope="module")
def frame_recording(tmp_path_factory):
    """The path and live samples of a recording that starts mid-track, with idle ticks, drops and a frame gap."""
    harness = RecordingHarness()
    harness.simulator.look_at(TARGET_MM)
    harness.run_frames(15)
    assert harness.apply_command(commands.Hint(point_mm=TARGET_MM)).calibration.hints == 1
    harness.apply_command(commands.SetGravity((0.1, -1, 0)))
    harness.run_frames(3)
    harness.start_recording(tmp_path_factory.mktemp("frames"))
    harness.record_commands(harness.pipeline.get_resume_commands())
    harness.run_frames(4, record_pixels=True)
    harness.run_idle_ticks(3)
    harness.run_frames(3, record_pixels=True, stride=3)
    harness.simulator.glint_gain = 0.0
    harness.run_frames(4, record_pixels=True)
    harness.run_frames(8)
    harness.record_commands(harness.pipeline.get_resume_commands())
    harness.run_frames(4, record_pixels=True)
    harness.simulator.glint_gain = 1.0
    harness.apply_command(commands.Forget())
    harness.run_frames(3, record_pixels=True)
    harness.run_idle_ticks(2, stride=RATE_HZ)  # longer than the head tracker's dropout
    harness.run_frames(3, record_pixels=True)
    return close_writer(harness.writer), harness.samples


def replay_file(path, settings=None, skip_solver=True):
    pipeline = Pipeline(KIOSK, settings)
    return [process_input(pipeline, tick, skip_solver)[0].sample for tick in open_input(path, pipeline)[0]]


@pytest.mark.parametrize("skip_solver", [False, True])
def test_replay_of_frames_reproduces_live_samples_exactly(frame_recording, skip_solver):
    path, live_samples = frame_recording
    assert replay_file(path, skip_solver=skip_solver) == live_samples
    ticks = list(read_ticks(RecordingReader(path)))
    tick_kinds = "".join("p" if tick.pixels is not None else "f" if tick.features else "i" for tick in ticks)
    assert all(kind_sequence in tick_kinds for kind_sequence in ("piiip", "pf", "fp"))
    assert {"glints", "pupil"} <= {tick.sample.source for tick in ticks if tick.pixels is not None}


@pytest.mark.parametrize(
    "settings", [TrackerSettings(eyes=EyeSettings("rule")), TrackerSettings(gaze=GazeSettings(filter="average"))]
)
def test_replay_with_other_settings_resumes_without_snapshot(frame_recording, settings):
    path, live_samples = frame_recording
    ticks, _ = open_input(path, Pipeline(KIOSK, settings))
    command_types = {type(command) for tick in ticks for command in tick.commands}
    assert ResumeHead in command_types
    assert ResumeTracker not in command_types
    assert compute_angle_deg(replay_file(path, settings)[0].direction, live_samples[0].direction) < 1


def test_features_round_trip_to_bytes_of_released_recording():
    messages = list(RecordingReader(FIXTURE_DIRECTORY / "recording-2.mcap").read_messages({"features": bytes}))
    assert messages
    for _, encoded_message in messages:
        features = msgspec.msgpack.decode(encoded_message, type=RecordedFeatures)
        assert encode_features(features.to_head(), features.to_eye_features()) == encoded_message


@pytest.mark.parametrize(
    ("file_name", "frame_checksums"),
    [("recording-1.mcap", [None] * 4), ("recording-1-frames.mcap", [947034831, 295129362])],
)
def test_recording_of_format_1_replays_every_tick(file_name, frame_checksums):
    """`frame_checksums` holds the CRC-32 of each simulated frame as recorded, or None for a tick without pixels."""
    recording = RecordingReader(FIXTURE_DIRECTORY / file_name)
    ticks = list(read_ticks(recording))
    assert recording.header.format == 1
    assert ticks[0].commands
    assert all(tick.features for tick in ticks)
    assert [None if tick.pixels is None else zlib.crc32(tick.pixels) for tick in ticks] == frame_checksums
    pipeline = Pipeline(recording.header.rig, recording.header.tracker)
    samples = [process_input(pipeline, tick, skip_solver=False)[0].sample for tick in ticks]
    assert [sample.frame for sample in samples] == [tick.sample.frame for tick in ticks]
