"""Arguments and setup shared by the commands that run the pipeline over a file."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from gazed.analysis.offline import PipelineInput, open_input
from gazed.calibration.profile import load_profile
from gazed.camera.file_source import IMAGE_SUFFIXES
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.eyes.extractor import ExtractorName
from gazed.fileio.config_loader import convert_to_struct
from gazed.gaze.pccr.options import EyeModel
from gazed.gaze.settings import FilterName
from gazed.head.detectors import FaceDetectorName
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import TrackerSettings
from gazed.recording.format import is_recording
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import get_recorded_settings, load_rig_from_file_or_recording

DECODER_THREAD_COUNT = 4  # the core count of a Pi; decoding a frame takes several times as long as tracking it
VIDEO_SUFFIXES = (".avi", ".gif", ".h264", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm", ".wmv")

# The configuration table and key that each option overrides.
_OPTION_KEYS = {
    "head_tracker": ("head", "tracker"),
    "extractor": ("eyes", "extractor"),
    "weights": ("eyes", "weights"),
    "model": ("gaze", "model"),
    "filter": ("gaze", "filter"),
    "average_s": ("gaze", "average_s"),
}


def add_input_arguments(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "input",
        type=Path,
        nargs="?" if optional else None,
        help="a video, a directory of images, a recording or a feature table",
    )
    parser.add_argument("--rig", type=Path, help="the rig file (a recording contains its own)")
    parser.add_argument("--fps", type=float, help="the frame rate (default: the input's timestamps, or 60 for images)")
    parser.add_argument("--head-tracker", choices=get_args(FaceDetectorName), help="the face detector (default: mesh)")
    parser.add_argument(
        "--extractor", choices=get_args(ExtractorName), help="the pupil and glint extractor (default: network)"
    )
    parser.add_argument("--weights", help="a directory of eye network weights that replace the shipped ones")
    parser.add_argument("--model", choices=get_args(EyeModel), help="the eye model (default: full)")


def add_gaze_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", type=Path, help="a calibration profile, applied to every subject")
    parser.add_argument("--filter", choices=get_args(FilterName), help="the gaze filter (default: adaptive)")
    parser.add_argument("--average-s", type=float, help="the filter's window, in seconds")


def make_pipeline(options: argparse.Namespace) -> Pipeline:
    attention_settings = None
    settings_tables: dict[str, dict[str, Any]] = {}
    if options.input and is_recording(options.input):
        header = open_recording(options.input).header
        attention_settings = header.attention
        settings_tables = get_recorded_settings(header)
    elif not options.rig:
        raise GazedError("--rig is required, unless the input is a recording; `gazed analyze` needs no rig")
    rig = load_rig_from_file_or_recording(options.rig or options.input)
    pipeline = Pipeline(rig, apply_tracker_options(settings_tables, options), attention_settings)
    apply_profile_option(pipeline, options)
    return pipeline


def apply_tracker_options(settings_tables: dict[str, dict[str, Any]], options: argparse.Namespace) -> TrackerSettings:
    """Return the tracker settings of the configuration `settings_tables`, overridden by the command-line options."""
    lacks_frames = options.input and is_recording(options.input) and not RecordingReader(options.input).header.frames
    for option_name, (table_name, key) in _OPTION_KEYS.items():
        if (value := getattr(options, option_name, None)) is None:
            continue
        if lacks_frames and table_name != "gaze":
            raise GazedError(f"{options.input}: was recorded without frames; omit --{option_name.replace('_', '-')}")
        settings_tables = settings_tables | {table_name: settings_tables.get(table_name, {}) | {key: value}}
    return convert_to_struct(settings_tables, TrackerSettings, "options")


def apply_profile_option(pipeline: Pipeline, options: argparse.Namespace) -> None:
    if path := getattr(options, "profile", None):
        profile = load_profile(path)
        if options.model not in (None, profile.model):
            raise GazedError(f"{path}: was fitted with --model {profile.model}; omit --model")
        pipeline.apply_command(UseProfile(profile, pin=True))


def open_recording(path: Path) -> RecordingReader:
    recording = RecordingReader(path)
    if not recording.is_closed:
        print(f"{path}: is still being written, or is truncated; reading its complete chunks", file=sys.stderr)
    return recording


def read_input(
    options: argparse.Namespace, pipeline: Pipeline, description: str, prefetch: bool = True
) -> Iterable[PipelineInput]:
    """Return the inputs of `options.input` with a progress bar.

    `prefetch` decodes on worker threads, which would bias a benchmark.
    """
    pipeline_inputs, input_count = open_input(
        options.input, pipeline, options.fps, DECODER_THREAD_COUNT if prefetch else 1
    )
    return show_progress(pipeline_inputs, description, input_count)


def check_output_file(options: argparse.Namespace) -> None:
    """Validate `options.output` before processing starts, for a command that writes it only after processing."""
    check_output_is_not_input(options)
    if options.output.is_dir() or not options.output.parent.is_dir():
        raise GazedError(f"{options.output}: expected a file path in an existing directory")


def check_output_is_not_input(options: argparse.Namespace) -> None:
    """Raise GazedError if `options.output` is an input or has the suffix of a media file, which these commands never
    write.
    """
    check_path_is_not_input(options.output, options)
    suffix = options.output.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES or is_recording(options.output):
        media_type = (
            "an image" if suffix in IMAGE_SUFFIXES else "a video" if suffix in VIDEO_SUFFIXES else "a recording"
        )
        remediation = "`gazed analyze --video` writes one" if suffix in VIDEO_SUFFIXES else "choose another output path"
        raise GazedError(
            f"{options.output}: has the suffix of {media_type}, which this command does not write; {remediation}"
        )


def check_path_is_not_input(output_path: Path, options: argparse.Namespace) -> None:
    for option_name, path in vars(options).items():
        if option_name != "output" and isinstance(path, Path) and path.resolve() == output_path.resolve():
            raise GazedError(f"{output_path}: is also the {option_name} path; specify a different output path")
