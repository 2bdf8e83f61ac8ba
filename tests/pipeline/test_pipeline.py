"""The pipeline's lifecycle: commands, warm-up, reset, reconfiguration and snapshots."""

import dataclasses
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from gazed.analysis.offline import process_input
from gazed.attention.settings import AttentionSettings
from gazed.errors import GazedError
from gazed.eyes.extractor import EyeSettings
from gazed.gaze.settings import GazeSettings
from gazed.head.tracker import HeadSettings
from gazed.pipeline.commands import ResumeHead, ResumeSubject, ResumeTracker, UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.snapshot import decode_snapshot, encode_snapshot
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol import commands
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story
from tests.support.subjects import FIVE_TARGETS_MM, KIOSK, SyntheticSubject

RATE_HZ = 20
AREAS = commands.SetAreas((commands.Area("all", 0, 0, 1, 1),))


@pytest.fixture(scope="module")
def frames():
    """Two seconds with head motion, a saccade, 0.7 s without glints, and a blink."""
    story = Story(seated(KIOSK))
    story.turn(0.6, (8, 3, 0), 1.0)
    story.look_at(0.9, (100, 50, 0))
    story.blink(1.6, 0.15)
    simulator = Simulator(KIOSK, actors=[Actor(random_person(1), story)])
    rendered_frames = []
    for index in range(2 * RATE_HZ):
        simulator.glint_gain = float(not 14 <= index < 28)
        rendered_frames.append(simulator.render(index / RATE_HZ, index))
    return rendered_frames


@pytest.fixture(scope="module")
def reference_outputs(frames):
    return run_frames(Pipeline(KIOSK), frames)


@pytest.fixture(scope="module")
def profile():
    subject = SyntheticSubject()
    subject.calibrate(FIVE_TARGETS_MM)
    return subject.tracker.profile


def run_frames(pipeline, frames):
    """Return the sample and the events that `pipeline` produces for each of `frames`."""
    return [(result.sample, events) for result, events in (process_input(pipeline, frame) for frame in frames)]


def track_frames(pipeline, frames):
    return [sample for sample, _ in run_frames(pipeline, frames)]


def make_resumed_pipeline(resume_commands, settings=None):
    pipeline = Pipeline(KIOSK, settings)
    for command in resume_commands:
        pipeline.apply_command(msgspec.json.decode(msgspec.json.encode(command), type=type(command)))
    return pipeline


def test_frame_result_contains_outputs_of_each_stage(frames):
    result = Pipeline(KIOSK).process_frame(frames[0])
    assert result.frame is frames[0]
    assert result.sample.source == "glints"
    assert result.sample.head.position_mm == result.head.position_mm
    assert result.face.eyes_px[0] == pytest.approx((result.head.left.x, result.head.left.y))
    assert result.sample.left.pupil_px == (result.eyes[0].pupil.x, result.eyes[0].pupil.y)


def test_apply_command_routes_to_tracker_or_attention_stage():
    pipeline = Pipeline(KIOSK)
    assert pipeline.apply_command(commands.StartCalibration()).calibration.state == "collecting"
    pipeline.apply_command(AREAS)
    assert pipeline.attention.get_state().areas == 1


def test_client_commands_import_without_numpy():
    script = "import sys, gazed.protocol.commands; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_warm_up_and_snapshots_between_frames_leave_outputs_unchanged(frames, reference_outputs):
    pipeline = Pipeline(KIOSK)
    frame_outputs = []
    for frame in frames:
        if frame.index % 10 == 6:
            pipeline.warm_up()
        pipeline.get_setup_commands()
        pipeline.get_resume_commands()
        frame_outputs += run_frames(pipeline, [frame])
    assert frame_outputs == reference_outputs


def test_reset_pipeline_gives_outputs_of_new_pipeline(frames, reference_outputs, profile):
    pipeline = Pipeline(KIOSK)
    for command in (UseProfile(profile, pin=True), commands.SetGravity((1, -1, 0)), commands.StartCalibration(), AREAS):
        pipeline.apply_command(command)
    run_frames(pipeline, frames[:20])
    pipeline.reset()
    assert pipeline.get_status() == Pipeline(KIOSK).get_status()
    assert run_frames(pipeline, frames) == reference_outputs


def test_reconfigure_keeps_pinned_profile_and_areas_with_new_tracker(profile):
    pipeline = Pipeline(KIOSK)
    pipeline.apply_command(UseProfile(profile, pin=True))
    pipeline.apply_command(AREAS)
    assert pipeline.prepare_tracker(KIOSK, TrackerSettings()) is pipeline.tracker
    settings = TrackerSettings(gaze=GazeSettings(filter="none"))
    pipeline.reconfigure(pipeline.prepare_tracker(KIOSK, settings), AttentionSettings(leave_after_s=9))
    assert (pipeline.tracker.settings, pipeline.attention.settings.leave_after_s) == (settings, 9)
    assert (pipeline.profile, pipeline.get_status().calibration.pinned) == (profile, True)
    assert pipeline.attention.get_state().areas == 1


@pytest.mark.parametrize(
    "settings",
    [
        TrackerSettings(),
        TrackerSettings(HeadSettings("moments"), EyeSettings("rule"), GazeSettings(filter="average")),
        TrackerSettings(gaze=GazeSettings(model="thesis")),
    ],
    ids=["default", "moments and rule", "thesis"],
)
def test_resume_commands_reproduce_later_samples_exactly(frames, settings):
    pipeline = Pipeline(KIOSK, settings)
    samples = []
    resume_commands = {}
    for frame in frames:
        if frame.index == 12:
            pipeline.apply_command(commands.Hint(fraction=(0.5, 0.5), spread_deg=5))
        if frame.index in (13, 15, 22, 33):  # before, in and after the loss of glints, and in the blink
            resume_commands[frame.index] = pipeline.get_resume_commands()
        samples += track_frames(pipeline, [frame])
    assert "glints" in {sample.source for sample in samples}
    for index, recorded_commands in resume_commands.items():
        assert track_frames(make_resumed_pipeline(recorded_commands, settings), frames[index:]) == samples[index:]


@pytest.mark.parametrize(
    ("changes", "reason"), [({"layout": "9.9.9/0"}, "its layout is '9.9.9/0'"), ({"state": b"\x80"}, "it is invalid")]
)
def test_undecodable_snapshot_falls_back_to_portable_commands_with_warning(frames, caplog, changes, reason):
    pipeline = Pipeline(KIOSK)
    run_frames(pipeline, frames[:8])
    *portable_commands, snapshot = pipeline.get_resume_commands()
    assert [type(command) for command in portable_commands] == [ResumeSubject, ResumeHead]
    resumed_pipeline = make_resumed_pipeline([*portable_commands, msgspec.structs.replace(snapshot, **changes)])
    samples = track_frames(resumed_pipeline, frames[8:12])
    assert samples == track_frames(make_resumed_pipeline(portable_commands), frames[8:12])
    assert {sample.source for sample in samples} == {"glints"}
    assert reason in caplog.text


@pytest.mark.parametrize("field_name", ["points_mm", "pseudoinverse", "stride"])
def test_snapshot_with_inconsistent_face_template_is_skipped(frames, caplog, field_name):
    pipeline = Pipeline(KIOSK)
    run_frames(pipeline, frames[:2])
    tracker_state = decode_snapshot(pipeline.get_resume_commands()[-1], pipeline.tracker.snapshot_state())
    template_tracker = tracker_state.image_stages[0].track.template_tracker
    invalid_value = 0 if field_name == "stride" else np.zeros(100_000, complex)
    template_tracker.fine_template = dataclasses.replace(template_tracker.fine_template, **{field_name: invalid_value})
    assert track_frames(make_resumed_pipeline([encode_snapshot(tracker_state)]), frames[2:3])[0].head
    assert "it is invalid" in caplog.text


def test_snapshot_contains_nothing_of_subject_who_left_during_idle_ticks(frames):
    pipeline = Pipeline(KIOSK)
    run_frames(pipeline, frames[:12])
    for index in range(1, 10):
        pipeline.update_models(pipeline.process_idle_tick(frames[11].time_s + index / 4))
    resume_subject, resume_head, snapshot = pipeline.get_resume_commands()
    empty_subject, _, empty_snapshot = Pipeline(KIOSK).get_resume_commands()
    assert resume_subject.learned_state == empty_subject.learned_state
    assert resume_head.face is None
    head_state, extractor_state = decode_snapshot(snapshot, pipeline.tracker.snapshot_state()).image_stages
    assert head_state.track is None
    assert not extractor_state.tracks
    assert len(snapshot.state) == pytest.approx(len(empty_snapshot.state), abs=32)


def test_setup_commands_contain_no_image_data(frames):
    pipeline = Pipeline(KIOSK)
    run_frames(pipeline, frames[:2])
    assert not any(isinstance(command, ResumeHead | ResumeTracker) for command in pipeline.get_setup_commands())


def test_resume_commands_keep_released_keys():
    resume_subject, resume_head, _ = map(msgspec.to_builtins, Pipeline(KIOSK).get_resume_commands())
    assert set(resume_subject) == {"method", "profile", "pinned", "learned", "present", "visit", "times_s"}
    assert set(resume_head) == {"method", "visits", "face", "seen_s"}
    assert set(resume_subject["learned"]) == {
        *("hints", "agreements", "focus_mm", "distance", "noise", "noise_samples"),
        *("taught_weights_0", "taught_weights_1", "taught_covariance_0", "taught_covariance_1"),
    }


@pytest.mark.parametrize("key", ["hints", "focus_mm", "distance"])
def test_resume_subject_without_required_key_raises_error_that_names_it(key):
    pipeline = Pipeline(KIOSK)
    command = pipeline.tracker.make_resume_subject_command()
    del command.learned_state[key]
    with pytest.raises(GazedError, match=key):
        pipeline.apply_command(command)


def test_resume_subject_of_another_appearance_model_logs_warning_that_names_key(caplog):
    pipeline = Pipeline(KIOSK)
    command = pipeline.tracker.make_resume_subject_command()
    command.learned_state["taught_weights_1"] = bytes(16)
    pipeline.apply_command(command)
    assert "taught_weights_1" in caplog.text
