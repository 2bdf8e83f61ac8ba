"""Compare eye network architectures by error and inference time."""

import argparse
from pathlib import Path

from firmware_tools.cli.options import add_training_options, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="output directory for the networks, the scores and the plot"
    )
    add_training_options(parser)


def run(options: argparse.Namespace) -> None:
    require_extra("train", "torch", "onnx", "matplotlib")
    from firmware_tools.training.eyes.search import search_architectures

    options.output.mkdir(parents=True, exist_ok=True)
    for score in search_architectures(options.output, options.minutes, options.seed):
        print(
            f"{score.name:32} {score.cpu_ms:5.2f} ms  pupil {score.pupil_error_px:.3f} px"
            f"  state {score.state_right_percent:.1f}% correct"
        )
