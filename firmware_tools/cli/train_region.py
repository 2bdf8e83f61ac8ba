"""`gazed-tools train-region`: train the eye region network. The defaults take about 20 minutes on one core."""

import argparse
from pathlib import Path

from firmware_tools.cli.options import require_extra
from gazed.errors import GazedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="directory for region.onnx and the checkpoint")
    parser.add_argument("--seed", type=int, choices=range(100), metavar="0..99", default=0)
    parser.add_argument("--steps", type=int, default=6000, help="optimizer steps (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=64, help="a multiple of 16 (default: %(default)s)")
    parser.add_argument(
        "--renders", type=int, default=14000, help="eye regions to render, of 26 kB each (default: %(default)s)"
    )


def run(options: argparse.Namespace) -> None:
    require_extra("train", "torch", "onnx")
    from firmware_tools.training.eye_region.dataset import BATCH_SIZE_MULTIPLE
    from firmware_tools.training.eye_region.trainer import RegionTrainingConfig, train_region_network

    if min(options.steps, options.renders, options.batch_size) < 1:
        raise GazedError("--steps, --renders and --batch-size must be positive")
    if options.batch_size % BATCH_SIZE_MULTIPLE:
        raise GazedError(f"--batch-size must be a multiple of {BATCH_SIZE_MULTIPLE}, not {options.batch_size}")
    config = RegionTrainingConfig(options.seed, options.steps, options.batch_size, options.renders)
    train_region_network(config, options.output)
