"""Train the appearance model on simulated subjects."""

import argparse
from pathlib import Path

import cv2

from firmware_tools.training.appearance.dataset import build_dataset, train_model
from firmware_tools.training.appearance.fit import AppearanceHyperparameters
from firmware_tools.training.appearance.synthetic_samples import generate_subject_samples
from gazed.cli.progress import show_progress
from gazed.fileio.atomic_write import write_atomically

MIN_SUBJECT_COUNT, MAX_SUBJECT_COUNT = 20, 3000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="output file; gazed loads gazed/gaze/appearance/model.npz"
    )
    parser.add_argument(
        "--people", type=_parse_subject_count, default=760, help="number of simulated subjects (default: %(default)s)"
    )


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    # Open the output before training, so that an unwritable path fails immediately.
    with write_atomically(options.output) as temporary_path:
        subject_indices = show_progress(range(options.people), "Rendering subjects", options.people)
        dataset = build_dataset(map(generate_subject_samples, subject_indices))
        train_model(dataset, AppearanceHyperparameters()).save(temporary_path)
    print(f"{options.output}: trained on {len(dataset.descriptors)} eyes of {options.people} simulated subjects")


def _parse_subject_count(argument_text: str) -> int:
    if not MIN_SUBJECT_COUNT <= int(argument_text) <= MAX_SUBJECT_COUNT:
        raise argparse.ArgumentTypeError(
            f"must be from {MIN_SUBJECT_COUNT} to {MAX_SUBJECT_COUNT}, got {argument_text}"
        )
    return int(argument_text)
