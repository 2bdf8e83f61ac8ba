"""Repeats the ablations of Rabba's thesis on simulated subjects: subsets of the views, and linear or kernel DMCCA."""

import argparse

import cv2

from benchmarks.accuracy.appearance_metrics import print_ablations
from benchmarks.common.options import add_count_option
from firmware_tools.training.appearance.dataset import build_dataset
from firmware_tools.training.appearance.fit import AppearanceHyperparameters
from firmware_tools.training.appearance.synthetic_samples import generate_subject_samples
from gazed.cli.progress import show_progress
from gazed.gaze.appearance.views import VIEW_SLICES

TEST_SUBJECT_STRIDE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--people", 300, "the number of subjects; every fifth is held out", minimum=2)


def run(options: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    eyes = build_dataset(map(generate_subject_samples, show_progress(range(options.people), "Simulating subjects")))
    is_test = eyes.subject_indices % TEST_SUBJECT_STRIDE == 0
    print_ablations(
        eyes.select_rows(~is_test), eyes.select_rows(is_test), AppearanceHyperparameters(), list(VIEW_SLICES)
    )
