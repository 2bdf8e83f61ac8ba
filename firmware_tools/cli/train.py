"""Train the coarse and fine eye networks on simulated eyes."""

import argparse
from pathlib import Path

from firmware_tools.cli.options import add_training_options, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="output directory for coarse.onnx and fine.onnx"
    )
    add_training_options(parser)


def run(options: argparse.Namespace) -> None:
    require_extra("train", "torch", "onnx")
    import torch

    from firmware_tools.training.eyes.model import DEFAULT_ARCHITECTURES, TorchEyeNetwork
    from firmware_tools.training.eyes.trainer import train_networks

    torch.manual_seed(options.seed)
    options.output.mkdir(parents=True, exist_ok=True)
    paths = [options.output / f"{network_role}.onnx" for network_role in DEFAULT_ARCHITECTURES]
    networks = [TorchEyeNetwork(architecture) for architecture in DEFAULT_ARCHITECTURES.values()]
    train_networks(networks, paths, options.minutes, options.seed)
