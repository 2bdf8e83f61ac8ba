"""Measures gaze and zone accuracy in the cabin scene, for uncalibrated drivers under automatic exposure.

Drivers with an even seed wear glasses.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.tracking import compare_with_ground_truth
from benchmarks.common.options import add_subject_options
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.cli.progress import show_progress
from gazed.demo.cabin import CabinStatistics
from gazed.demo.comparison import GazeComparison
from gazed.examples import CABIN_RIG
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings
from gazed.pipeline.tracker import Tracker
from gazed.rig import Rig, load_rig
from gazed.simulator.cabin import CabinSimulator
from gazed.simulator.live import LiveSimulator

MAX_CLOSED_OPENNESS = 0.1  # relative to the nominal eyelid opening


class CabinFrameResult(NamedTuple):
    glance_category: str
    are_eyes_closed: bool
    comparison: GazeComparison


def get_glance_category(simulator: CabinSimulator, time_s: float) -> str:
    for glance in simulator.glances:
        if glance.start_s <= time_s < glance.end_s:
            return "Head-led glances" if glance.head_led else "Eye-only glances"
    return "On the road"


def track_driver(rig: Rig, seed: int, rate_hz: float) -> Iterator[CabinFrameResult]:
    """Track one period of the driving scenario."""
    simulator = CabinSimulator(rig, seed, glasses=seed % 2 == 0)
    tracker = Tracker(rig)
    device = LiveSimulator(simulator, rate_hz)
    controller = IlluminationController(rig, LedSettings(), device, driver=device, exposure=device)
    for index in range(round(simulator.period_s * rate_hz)):
        frame = simulator.render(index / rate_hz, index)
        result = tracker.process_frame(frame)
        tracker.update_models(result)
        ground_truth = simulator.truth(frame.time_s)
        assert ground_truth, f"the driver is absent at {frame.time_s} s"
        controller.update_illumination(frame.time_s, frame, result.head, result.eyes)
        yield CabinFrameResult(
            get_glance_category(simulator, frame.time_s),
            ground_truth.openness < MAX_CLOSED_OPENNESS,
            compare_with_ground_truth(result.sample, ground_truth),
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_subject_options(parser)


def run(options: argparse.Namespace) -> None:
    rig = load_rig(CABIN_RIG)
    statistics_by_category: defaultdict[str, CabinStatistics] = defaultdict(lambda: CabinStatistics(rig))
    errors_by_source = defaultdict(list)
    closed_frame_count = 0
    closed_gaze_count = 0
    for seed in show_progress(options.seeds, "Simulating drivers"):
        for category, are_eyes_closed, comparison in track_driver(rig, seed, options.rate):
            sample = comparison.sample
            statistics_by_category[category].add_comparison(comparison)
            if are_eyes_closed:
                closed_frame_count += 1
                closed_gaze_count += sample.direction is not None
            elif comparison.truth.movement != "blink" and sample.direction:
                errors_by_source[sample.source].append((comparison.error_deg, sample.uncertainty_deg))

    print_table_header("Open-eyed frames", "Count", "With gaze", "In the correct zone")
    for category, category_statistics in statistics_by_category.items():
        print_table_row(
            category,
            category_statistics.frame_count,
            f"{category_statistics.gaze_fraction:.1%}",
            f"{category_statistics.zone_accuracy:.1%}",
        )
    print()
    print_table_header("Source", "Frames", "Mean error, degrees", "Errors within `uncertainty_deg`")
    for source, rows in errors_by_source.items():
        errors_deg, uncertainties_deg = np.array(rows).T
        coverage_fraction = np.mean(errors_deg <= uncertainties_deg)
        print_table_row(source, len(rows), f"{errors_deg.mean():.1f}", f"{coverage_fraction:.0%}")
    print(f"\nGaze was reported in {closed_gaze_count} of {closed_frame_count} frames with closed eyes.")
