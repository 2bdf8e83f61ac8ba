"""Measures the tracker on simulated subjects without glints, before and after online adaptation from glint estimates.

Subjects whose seed is a multiple of 3 wear glasses. Only the glints are removed; the LEDs still illuminate the face.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.accuracy.tracking import compare_with_ground_truth
from benchmarks.common.options import add_subject_options
from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.common.timing import measure_cpu_ms
from gazed.analysis.offline import run_calibration
from gazed.calibration.profile import Profile
from gazed.calibration.targets import TargetInterval
from gazed.camera.frame import Frame
from gazed.cli.progress import show_progress
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import Tracker
from gazed.rig import load_rig
from gazed.simulator.cabin import CabinSimulator
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import seated
from gazed.simulator.story import Story

ADAPTATION_DURATION_S = 30.0
TEST_DURATIONS_S = {"kiosk": 10.0, "cabin": 32.0}
FRAMES_PER_TARGET = 10
CALIBRATION_RATE_HZ = 30.0


class ScoredFrame(NamedTuple):
    error_deg: float | None
    uncertainty_deg: float | None
    cpu_ms: float


def calibrate_subject(scene_simulator: Simulator) -> Profile | None:
    """Calibrate the subject of `scene_simulator` on nine targets of the first surface, with a stationary head."""
    rig = scene_simulator.rig
    simulator = Simulator(rig, actors=[Actor(scene_simulator.actors[0].person, Story(seated(rig)))])
    targets = []
    for index, screen_fraction in enumerate(itertools.product((0.1, 0.5, 0.9), repeat=2)):
        first_frame = FRAMES_PER_TARGET * index
        point_mm = tuple(rig.surfaces[0].point_mm(*screen_fraction).tolist())
        targets.append(TargetInterval(first_frame, first_frame + FRAMES_PER_TARGET - 1, point_mm, line_number=index))

    def render_frame(index: int) -> Frame:
        simulator.look_at(targets[index // FRAMES_PER_TARGET].point_mm)
        return simulator.render(index / CALIBRATION_RATE_HZ, index)

    pipeline = Pipeline(rig)
    run_calibration(pipeline, map(render_frame, range(FRAMES_PER_TARGET * len(targets))), targets)
    return pipeline.profile


def create_adapting_trackers(simulator: Simulator) -> dict[str, Tracker]:
    trackers_by_condition = {"uncalibrated": Tracker(simulator.rig)}
    if profile := calibrate_subject(simulator):
        trackers_by_condition["calibrated"] = Tracker(simulator.rig)
        trackers_by_condition["calibrated"].apply_command(UseProfile(profile, pin=True))
    return trackers_by_condition


def measure_subject(
    simulator: Simulator, test_duration_s: float, rate_hz: float, with_adaptation: bool
) -> Iterator[tuple[str, ScoredFrame]]:
    """Yield the condition name and the `ScoredFrame` of each tracker, for each frame outside a blink."""
    adapting_trackers = create_adapting_trackers(simulator) if with_adaptation else {}
    adaptation_phase_trackers = {f"With glints, {name}": tracker for name, tracker in adapting_trackers.items()}
    test_phase_trackers = {f"After adaptation, {name}": tracker for name, tracker in adapting_trackers.items()}
    test_phase_trackers["Without adaptation"] = Tracker(simulator.rig)
    for tracker in test_phase_trackers.values():
        tracker.warm_up()
    first_index = 0 if with_adaptation else round(ADAPTATION_DURATION_S * rate_hz)
    for index in range(first_index, round((ADAPTATION_DURATION_S + test_duration_s) * rate_hz)):
        time_s = index / rate_hz
        has_glints = time_s < ADAPTATION_DURATION_S
        simulator.glint_gain = float(has_glints)
        frame = simulator.render(time_s, index)
        ground_truth = simulator.truth(time_s)
        assert ground_truth, f"the subject is absent at {time_s} s"
        for condition_name, tracker in (adaptation_phase_trackers if has_glints else test_phase_trackers).items():
            sample, cpu_time_ms = measure_cpu_ms(tracker.track_frame, frame)
            if ground_truth.movement != "blink":
                error_deg = compare_with_ground_truth(sample, ground_truth).error_deg
                yield condition_name, ScoredFrame(error_deg, sample.uncertainty_deg, cpu_time_ms)


def print_results(measurements_by_condition: dict[str, list[ScoredFrame]]) -> None:
    print_table_header(
        "Open-eyed frames", "Count", "With gaze", "Mean error, degrees", "Within `uncertainty_deg`", "CPU, ms"
    )
    for condition_name, measurements in measurements_by_condition.items():
        errors_deg, uncertainties_deg, cpu_times_ms = np.array(measurements, float).T
        has_gaze = np.isfinite(errors_deg)
        print_table_row(
            condition_name,
            len(measurements),
            f"{has_gaze.mean():.1%}",
            f"{errors_deg[has_gaze].mean():.2f}",
            f"{np.mean((errors_deg <= uncertainties_deg)[has_gaze]):.0%}",
            f"{cpu_times_ms.mean():.2f}",
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("--scene", choices=list(TEST_DURATIONS_S), default="kiosk")
    parser.add_argument("--leds", type=int, choices=range(3), default=2, help="the number of the rig's LEDs to use")
    add_subject_options(parser)
    parser.add_argument("--untaught", action="store_true", help="skip the adaptation phase, which takes most time")


def run(options: argparse.Namespace) -> None:
    rig = load_rig(CABIN_RIG if options.scene == "cabin" else KIOSK_RIG)
    rig = msgspec.structs.replace(rig, leds=rig.leds[: options.leds])
    simulator_class = CabinSimulator if options.scene == "cabin" else Simulator
    test_duration_s = TEST_DURATIONS_S[options.scene]
    with_adaptation = options.leds > 0 and not options.untaught
    measurements_by_condition = defaultdict(list)
    for seed in show_progress(options.seeds, "Simulating subjects"):
        simulator = simulator_class(rig, seed, glasses=seed % 3 == 0)
        for condition_name, measurement in measure_subject(simulator, test_duration_s, options.rate, with_adaptation):
            measurements_by_condition[condition_name].append(measurement)
    print_results(measurements_by_condition)
