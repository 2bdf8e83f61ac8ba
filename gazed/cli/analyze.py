"""`gazed analyze`: run the whole pipeline over a file, with or without a rig."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gazed.analysis.approximate_camera import DEFAULT_FOV_DEG, ApproximateCameraPipeline
from gazed.analysis.file_analysis import OUTPUT_NAMES, VIDEO_NAME, AnalysisSummary, analyze_input
from gazed.analysis.offline import PipelineInput, is_feature_table, open_input
from gazed.attention.settings import AttentionSettings
from gazed.camera.file_source import DEFAULT_RATE_HZ, FrameSequence, open_frames
from gazed.cli import tracking
from gazed.cli.progress import show_progress
from gazed.daemon.config import load_config
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct, read_toml
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol.commands import UseDriverProfile
from gazed.recording.format import is_recording
from gazed.recording.replay import RecordedTick, load_rig_from_file_or_recording

MAX_PRINTED_ALERTS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tracking.add_input_arguments(parser)
    tracking.add_gaze_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the output directory; created if missing")
    parser.add_argument(
        "--config", type=Path, help="a daemon configuration whose rig, tracker and attention keys apply"
    )
    parser.add_argument(
        "--fov-deg",
        type=float,
        help=f"the camera's horizontal field of view, if there is no rig file (default: {DEFAULT_FOV_DEG:g})",
    )
    parser.add_argument("--driver-profile", metavar="NAME", help="enable driver monitoring, such as with `standard`")
    parser.add_argument("--video", action="store_true", help=f"also write {VIDEO_NAME}, which shows the subject's face")


def run(options: argparse.Namespace) -> int:
    for name in OUTPUT_NAMES:
        tracking.check_path_is_not_input(options.output / name, options)
    if options.output.exists() and not options.output.is_dir():
        raise GazedError(f"{options.output}: is not a directory")
    header = tracking.open_recording(options.input).header if is_recording(options.input) else None
    if options.video and (is_feature_table(options.input) or (header and not header.frames)):
        raise GazedError(f"{options.input}: contains no frames; omit --video")
    pipeline, pipeline_inputs, input_count = _open_pipeline_and_input(options)
    rate_hz = (
        pipeline_inputs.rate_hz
        if isinstance(pipeline_inputs, FrameSequence)
        else header.rate_hz
        if header
        else DEFAULT_RATE_HZ
    )
    if header and (
        options.driver_profile or pipeline.attention.settings.driver.profile != header.attention.driver.profile
    ):
        pipeline_inputs = (
            pipeline_input.drop_commands((UseDriverProfile,))
            for pipeline_input in pipeline_inputs
            if isinstance(pipeline_input, RecordedTick)
        )
    options.output.mkdir(parents=True, exist_ok=True)
    pipeline_inputs = show_progress(pipeline_inputs, "Analyzing", input_count)
    summary = analyze_input(pipeline, pipeline_inputs, options.input, rate_hz, options.output, options.video)
    for notice in summary.notices:
        print(f"gazed: {notice}", file=sys.stderr)
    print(_format_summary(summary, options.output))
    return 1 if summary.input_error else 0


def _open_pipeline_and_input(options: argparse.Namespace) -> tuple[Pipeline, Iterable[PipelineInput], int | None]:
    rig_path, tracker_settings, attention_settings = _load_settings(options)
    if rig_path:
        if options.fov_deg is not None:
            raise GazedError(f"{rig_path} defines the camera; omit --fov-deg")
        pipeline = Pipeline(load_rig_from_file_or_recording(rig_path), tracker_settings, attention_settings)
        tracking.apply_profile_option(pipeline, options)
        return pipeline, *open_input(options.input, pipeline, options.fps, tracking.DECODER_THREAD_COUNT)
    if is_feature_table(options.input):
        raise GazedError(f"{options.input}: a feature table requires --rig")
    if options.profile:
        raise GazedError("--profile requires --rig, because a profile applies only to gaze from the rig's LEDs")
    frames = open_frames(options.input, options.fps, thread_count=tracking.DECODER_THREAD_COUNT)
    pipeline = ApproximateCameraPipeline(frames.size_px, options.fov_deg, tracker_settings, attention_settings)
    return pipeline, frames, frames.frame_count


def _load_settings(options: argparse.Namespace) -> tuple[Path | None, TrackerSettings, AttentionSettings]:
    """Return the rig path and the settings.

    `options` override the configuration file, which overrides the recorded settings.
    """
    has_rig = options.rig or is_recording(options.input) or (options.config and "rig" in read_toml(options.config))
    config_overrides = {"source": str(options.input.absolute()), "fps": None}
    if options.rig or not has_rig:
        config_overrides["rig"] = str(options.rig or options.input)  # the key is required, but unused without a rig
    config = load_config(options.config, config_overrides)
    attention_values = msgspec.to_builtins(config.attention)
    if options.driver_profile is not None:
        attention_values["driver"]["profile"] = options.driver_profile
    return (
        Path(config.rig) if has_rig else None,
        tracking.apply_tracker_options(msgspec.to_builtins(config.tracker_settings), options),
        convert_to_struct(attention_values, AttentionSettings, "--driver-profile"),
    )


def _format_summary(summary: AnalysisSummary, output_directory: Path) -> str:
    event_counts = summary.event_counts
    lines = [
        f"{summary.sample_count} frames in {summary.duration_s:.1f} s: a subject for {summary.present_s:.1f} s, "
        f"gaze from the eyes for {summary.tracked_s:.1f} s",
        f"Fixations: {event_counts['fixation']}, saccades: {event_counts['saccade']}, blinks: {event_counts['blink']}, "
        + (f"alerts: {event_counts['alert']}" if summary.driver_profile else "alerts: disabled (see --driver-profile)"),
    ]
    for alert in summary.alerts[:MAX_PRINTED_ALERTS]:
        lines.append(f"  {alert.start_s:8.2f} s  {alert.name} for {alert.duration_s:.2f} s")
    if len(summary.alerts) > MAX_PRINTED_ALERTS:
        lines.append(f"  and {len(summary.alerts) - MAX_PRINTED_ALERTS} more")
    lines.append(f"Results: {str(output_directory).encode(errors='replace').decode()}")
    return "\n".join(lines)
