"""Train the moments head tracker's patterns on simulated subjects."""

import argparse
from pathlib import Path

import cv2

from firmware_tools.training.faces.fit import fit_patterns
from firmware_tools.training.faces.synthetic_faces import generate_face_samples
from gazed.cli.progress import show_progress
from gazed.fileio.atomic_write import write_atomically

SUBJECT_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="output file; gazed loads gazed/head/moments/patterns.npz"
    )


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    # Open the output before training, so that an unwritable path fails immediately.
    with write_atomically(options.output) as temporary_path:
        samples = [
            sample
            for subject_index in show_progress(range(SUBJECT_COUNT), "Rendering subjects", SUBJECT_COUNT)
            for sample in generate_face_samples(subject_index)
        ]
        fit_patterns(samples).save(temporary_path)
    print(f"{options.output}: trained on {len(samples)} images of {SUBJECT_COUNT} simulated subjects")
