"""Measures the CPU time of rendering a simulated frame, with and without glasses."""

import argparse
import math
import time

from benchmarks.common.options import add_duration_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.examples import KIOSK_RIG
from gazed.rig import load_rig
from gazed.simulator.scene import Simulator

RATE_HZ = 60
HEAD_MOVEMENT_S = 1.0  # the default scenario starts with a head movement of at least this duration


def measure_render_ms(simulator: Simulator, duration_s: float) -> float:
    """Return the mean CPU time per frame over the first `duration_s` of the scenario."""
    frame_count = math.ceil(duration_s * RATE_HZ)
    simulator.warm_up()
    start_s = time.process_time()
    for index in range(frame_count):
        simulator.render(index / RATE_HZ)
    return 1000 * (time.process_time() - start_s) / frame_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_duration_option(parser, "--seconds", 5, "the simulated duration")


def run(options: argparse.Namespace) -> None:
    print_table_header("Subject", "Mean, ms", "During a head movement, ms")
    for label, has_glasses in (("Without glasses", False), ("With glasses", True)):
        simulator = Simulator(load_rig(KIOSK_RIG), glasses=has_glasses)
        mean_render_time_ms = measure_render_ms(simulator, options.seconds)
        moving_render_time_ms = measure_render_ms(simulator, min(options.seconds, HEAD_MOVEMENT_S))
        print_table_row(label, f"{mean_render_time_ms:.1f}", f"{moving_render_time_ms:.1f}")
