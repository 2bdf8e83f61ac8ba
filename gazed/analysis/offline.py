"""Runs a pipeline over a file: a video, an image directory, a recording or a feature table."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from gazed.analysis.feature_table import FeatureFrame, check_glint_order, read_feature_table
from gazed.analysis.integrity_warnings import IntegrityWarnings
from gazed.calibration.targets import TargetInterval
from gazed.camera.file_source import open_frames
from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.messages import CalibrationReport, EyeChoice
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol import commands
from gazed.protocol.events import Event
from gazed.recording.format import is_recording
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import RecordedTick, apply_attention_commands, read_applicable_ticks, replay_tick

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

PipelineInput = Frame | FeatureFrame | RecordedTick

logger = logging.getLogger(__name__)


def is_feature_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def open_input(
    path: Path, pipeline: Pipeline, rate_hz: float | None = None, thread_count: int = 1
) -> tuple[Iterable[PipelineInput], int | None]:
    """Return the inputs in `path`, and their count if it is known. `pipeline.profile` overrides a recorded profile."""
    rig = pipeline.rig
    if is_recording(path):
        if rate_hz is not None:
            raise GazedError(f"{path}: a recording contains its own timestamps; omit --fps")
        ticks = read_applicable_ticks(RecordingReader(path), pipeline.tracker)
        return map(RecordedTick.drop_calibration, ticks) if pipeline.profile else ticks, None
    if is_feature_table(path):
        if rate_hz is not None:
            raise GazedError(f"{path}: a feature table contains its own timestamps; omit --fps")
        return check_glint_order(read_feature_table(path, len(rig.leds)), rig, path), None
    frames = open_frames(path, rate_hz, rig.camera.size_px, thread_count)
    return frames, frames.frame_count


def process_input(
    pipeline: Pipeline, pipeline_input: PipelineInput, skip_solver: bool = True
) -> tuple[FrameResult, list[Event]]:
    """Run one complete tick, and return its result and events. `skip_solver` is passed to `replay_tick`."""
    if isinstance(pipeline_input, Frame):
        result = pipeline.process_frame(pipeline_input)
    elif isinstance(pipeline_input, FeatureFrame):
        result = pipeline.process_features(pipeline_input.time_s, pipeline_input.frame, pipeline_input.eyes)
    else:
        for error_message in apply_attention_commands(pipeline, pipeline_input):
            logger.warning("%s", error_message)
        result = replay_tick(pipeline, pipeline_input, skip_solver)
    pipeline.update_models(result)
    return result, pipeline.detect_events(result)


def run_calibration(
    pipeline: Pipeline,
    pipeline_inputs: Iterable[PipelineInput],
    targets: Sequence[TargetInterval],
    eyes: EyeChoice = "auto",
) -> CalibrationReport:
    """Calibrate on `targets`, which are sorted by frame. An accepted profile is activated and pinned."""
    integrity_warnings = IntegrityWarnings()
    pipeline.apply_command(commands.StartCalibration())
    pending_targets = list(reversed(targets))  # a stack with the current target on top
    is_shown = False
    for pipeline_input in pipeline_inputs:
        frame_index = pipeline_input.index if isinstance(pipeline_input, Frame) else pipeline_input.frame
        while pending_targets and frame_index > pending_targets[-1].last_frame:
            ended_target = pending_targets.pop()
            if not is_shown:
                _show_target(pipeline, ended_target)
            is_shown = False
            if not (pending_targets and _continues_path(ended_target, pending_targets[-1])):
                pipeline.apply_command(commands.HideTarget())
        if not pending_targets:
            break
        if not is_shown and frame_index >= pending_targets[-1].first_frame:
            _show_target(pipeline, pending_targets[-1])
            is_shown = True
        result, _ = process_input(
            pipeline, pipeline_input.drop_calibration() if isinstance(pipeline_input, RecordedTick) else pipeline_input
        )
        integrity_warnings.check_sample(result.sample)
    if is_shown:
        pending_targets.pop()
    for target in reversed(pending_targets):  # the input ended early; the report must still list these targets
        _show_target(pipeline, target)
    pipeline.apply_command(commands.SelectEyes(eyes))
    fit_job = pipeline.apply_command(commands.FinishCalibration(pin=True))
    assert isinstance(fit_job, commands.Job)
    report = pipeline.apply_command(fit_job.run())
    assert isinstance(report, CalibrationReport)
    return report


def _show_target(pipeline: Pipeline, target: TargetInterval) -> None:
    pipeline.apply_command(commands.ShowTarget(point_mm=target.point_mm, moving=target.moving))


def _continues_path(previous_target: TargetInterval, current_target: TargetInterval) -> bool:
    return current_target.moving and current_target.first_frame == previous_target.last_frame + 1
