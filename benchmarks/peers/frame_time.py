"""Compares the CPU time per frame on one core: `gazed bench`, MediaPipe's FaceMesh with iris, and Brousseau's networks.

Requires the onnx package.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common.options import add_count_option
from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.common.timing import pin_to_one_core
from benchmarks.peers.environments import RUNNER_DIRECTORY, capture_output, get_peer_python
from benchmarks.peers.thesis_networks import measure_thesis_networks_ms
from gazed.camera.file_source import open_frames
from gazed.cli.progress import show_progress


class FrameTimeComparison(NamedTuple):
    gazed_ms: float
    mediapipe_ms: float
    thesis_ms: float
    mediapipe_detection_rate: float


def compare_frame_times(
    input_path: Path, rig_path: Path, mediapipe_python: Path, repeat_count: int
) -> FrameTimeComparison:
    """Return each method's minimum CPU time per frame in `repeat_count` runs.

    The runs are interleaved, so that a transient system load biases no method.
    """
    gazed_command: list[str | Path] = [sys.executable, "-m", "gazed", "bench", input_path, "--rig", rig_path, "--json"]
    times_ms = []
    with tempfile.NamedTemporaryFile(suffix=".npy") as frames_file:
        np.save(frames_file.name, [frame.pixels[:, :] for frame in open_frames(input_path)])
        for _ in show_progress(range(repeat_count), input_path.name):
            gazed_report = json.loads(capture_output(gazed_command))
            mediapipe_report = json.loads(
                capture_output([mediapipe_python, RUNNER_DIRECTORY / "face_mesh.py", frames_file.name])
            )
            thesis_time_ms = measure_thesis_networks_ms()
            times_ms.append((gazed_report["cpu_ms_per_frame"], mediapipe_report["cpu_ms_per_frame"], thesis_time_ms))
    gazed_time_ms, mediapipe_time_ms, thesis_time_ms = np.min(times_ms, axis=0).tolist()
    return FrameTimeComparison(gazed_time_ms, mediapipe_time_ms, thesis_time_ms, mediapipe_report["detection_rate"])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="videos or image directories")
    parser.add_argument("--rig", type=Path, required=True)
    parser.add_argument(
        "--mediapipe", type=Path, metavar="VENV", help="a virtual environment with mediapipe (default: create one)"
    )
    add_count_option(parser, "--repeats", 3, "report the minimum of N measurements")


def run(options: argparse.Namespace) -> None:
    mediapipe_python = get_peer_python("mediapipe", options.mediapipe)
    pin_to_one_core()
    print_table_header(
        "Input", "gazed, ms", "MediaPipe, ms", "Ratio", "Thesis, ms", "Ratio", "MediaPipe's detection rate"
    )
    for input_path in options.inputs:
        result = compare_frame_times(input_path, options.rig, mediapipe_python, options.repeats)
        cells = [f"{result.gazed_ms:.3f}"]
        for peer_time_ms in (result.mediapipe_ms, result.thesis_ms):
            cells += [f"{peer_time_ms:.3f}", f"{result.gazed_ms / peer_time_ms:.3f}"]
        print_table_row(input_path, *cells, f"{result.mediapipe_detection_rate:.0%}")
