"""Counts false integrity warnings in ordinary simulated use of both example rigs, and times the monitor.

Each subject is calibrated at the start of the session, and the calibration is not pinned, so a false mismatch would
discard it. Every second subject wears glasses. Exposure is automatic. The exit status is 1 if there is a warning.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.common.options import add_count_option, add_duration_option, parse_positive_float
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.camera.frame import Frame
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.illumination.controller import IlluminationController
from gazed.illumination.settings import LedSettings
from gazed.messages import Sample
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol import commands
from gazed.rig import load_rig
from gazed.simulator.cabin import CabinSimulator
from gazed.simulator.live import LiveSimulator
from gazed.simulator.scene import Simulator

SCENES = {"kiosk": (KIOSK_RIG, Simulator), "cabin": (CABIN_RIG, CabinSimulator)}
TARGET_FRACTIONS = ((0.5, 0.5), (0.2, 0.3), (0.8, 0.3), (0.2, 0.9), (0.8, 0.9))
TARGET_DURATION_S = 0.8
FIRST_SEED = 100
MONITOR_METHODS = ("detect_freeze", "qualify_sample", "run_deferred_checks")


class SimulatedSession:
    """A session of one subject on one rig.

    `pipeline_s` and `monitor_s` are this thread's CPU time in seconds, excluding rendering.
    """

    def __init__(self, scene_name: str, seed: int, rate_hz: float) -> None:
        rig_path, simulator_type = SCENES[scene_name]
        rig = load_rig(rig_path)
        self.pipeline = Pipeline(rig)
        self.pipeline.warm_up()
        self.frame_count = 0
        self.pipeline_s = self.monitor_s = 0.0
        self._rate_hz = rate_hz
        self._simulator = simulator_type(rig, seed, glasses=seed % 2 == 1)
        device = LiveSimulator(self._simulator, rate_hz)
        self._illumination = IlluminationController(rig, LedSettings(), device, driver=device, exposure=device)
        monitor = self.pipeline.tracker._integrity
        for name in MONITOR_METHODS:
            setattr(monitor, name, self._time_method(getattr(monitor, name)))

    def calibrate_subject(self) -> bool:
        self.pipeline.apply_command(commands.StartCalibration())
        for target_fraction in TARGET_FRACTIONS:
            x, y, z = self.pipeline.rig.surfaces[0].point_mm(*target_fraction).tolist()
            self._simulator.look_at((x, y, z))
            self.pipeline.apply_command(commands.ShowTarget(point_mm=(x, y, z)))
            list(self.generate_samples(TARGET_DURATION_S))
        self._simulator.look_at(None)
        job = self.pipeline.apply_command(commands.FinishCalibration())
        assert isinstance(job, commands.Job)
        self.pipeline.apply_command(job.run())
        return self.pipeline.profile is not None

    def generate_samples(self, duration_s: float) -> Iterator[Sample]:
        for _ in range(round(duration_s * self._rate_hz)):
            yield self._process_frame(self._simulator.render(self.frame_count / self._rate_hz, self.frame_count))

    def _process_frame(self, frame: Frame) -> Sample:
        start_s = time.thread_time()
        result = self.pipeline.process_frame(frame)
        self.pipeline.update_models(result)
        self.pipeline.detect_events(result)
        self.pipeline_s += time.thread_time() - start_s
        self.frame_count += 1
        self._illumination.update_illumination(frame.time_s, frame, result.head, result.eyes)
        return result.sample

    def _time_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call_timed(*arguments: object) -> Any:
            start_s = time.thread_time()
            result = method(*arguments)
            self.monitor_s += time.thread_time() - start_s
            return result

        return call_timed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--subjects", 20, "the number of subjects at each rig")
    add_duration_option(parser, "--duration", 180.0, "the simulated time of each subject, after the calibration")
    parser.add_argument("--rate", type=parse_positive_float, default=60.0, help="the frame rate in Hz (default: 60)")


def run(options: argparse.Namespace) -> None:
    print_table_header("Rig", "Simulated s", "Calibrated subjects", "Samples by cause", "Frame, ms", "Monitor's share")
    has_warning = False
    for scene_name in SCENES:
        cause_counts: Counter[str] = Counter()
        calibrated_count = frame_count = 0
        pipeline_time_s = monitor_time_s = 0.0
        for seed in range(FIRST_SEED, FIRST_SEED + options.subjects):
            session = SimulatedSession(scene_name, seed, options.rate)
            calibrated_count += session.calibrate_subject()
            for sample in session.generate_samples(options.duration):
                cause_counts.update(sample.integrity)
            frame_count += session.frame_count
            pipeline_time_s += session.pipeline_s
            monitor_time_s += session.monitor_s
        has_warning |= bool(cause_counts)
        print_table_row(
            scene_name,
            f"{options.subjects * options.duration:g}",
            calibrated_count,
            dict(cause_counts) or "none",
            f"{1000 * pipeline_time_s / frame_count:.2f}",
            f"{monitor_time_s / pipeline_time_s:.1%}",
        )
    if has_warning:
        raise SystemExit(1)
