"""Compares the rig planner's prediction with the tracker's measured errors on simulated images.

The prediction takes the measured noise of the tracker's features, in pixels, as its input.
"""

import argparse
import dataclasses
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.tracking import finish_calibration
from benchmarks.common.options import add_count_option, add_gain_option
from benchmarks.common.simulation import apply_sensor_gain
from benchmarks.common.tables import print_table_header, print_table_row
from firmware_tools.planning.accuracy import AccuracyPredictor, get_calibration_targets_mm
from firmware_tools.planning.coverage import compute_head_range_mm
from gazed.analysis.validation.trial import ValidationTrial
from gazed.cli.progress import show_progress
from gazed.examples import KIOSK_RIG
from gazed.messages import Sample
from gazed.numeric.arrays import FloatArray
from gazed.pipeline.tracker import Tracker
from gazed.protocol import commands
from gazed.rig import Rig, load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator
from gazed.simulator.stories import compute_nominal_head_position_mm, seated

RATE_HZ = 30
FRAMES_PER_TARGET = 10
TEST_FRACTIONS = (0.2, 0.45, 0.8)
HEAD_STEP_MM = 4.0
FRAMES_PER_HEAD_STEP = 2
RAYLEIGH_MEDIAN_SIGMAS = math.sqrt(2 * math.log(2))  # the median norm of isotropic 2D Gaussian noise


class ErrorNorms(NamedTuple):
    """The per-frame norms of 2D errors."""

    noise_deg: FloatArray
    calibrated_deg: FloatArray
    uncalibrated_deg: FloatArray
    feature_noise_px: FloatArray


class TrackedSimulation:
    """A simulated subject with a mutable `pose`, and a tracker that processes the rendered frames."""

    def __init__(self, rig: Rig, seed: int, gain: float) -> None:
        self.rig = rig
        self.tracker = Tracker(rig)
        self.pose = seated(rig)
        self._simulator = Simulator(rig, seed, [Actor(random_person(seed), lambda _: self.pose)])
        apply_sensor_gain(self._simulator, gain)
        self._frame_times_s = itertools.count(0, 1 / RATE_HZ)

    def track_frames(self, frame_count: int = FRAMES_PER_TARGET) -> list[Sample]:
        return [self.tracker.track_frame(self._simulator.render(next(self._frame_times_s))) for _ in range(frame_count)]

    def track_fixation(self, target_mm: FloatArray) -> tuple[list[Sample], FloatArray]:
        """Return the samples of a fixation on `target_mm`, and their 2D errors in degrees."""
        self.pose = dataclasses.replace(self.pose, target_mm=tuple(target_mm.tolist()))
        samples = self.track_frames()
        trial = ValidationTrial(self.rig, self.pose.target_mm, samples)
        return samples, trial.compute_errors_deg(trial.get_directions("raw"))


def estimate_feature_noise_px(samples: list[Sample], led_count: int) -> FloatArray:
    """Return the frame-to-frame differences of the left eye's pupil-to-glint vector in `samples`.

    They are divided by sqrt(2 + 2 / `led_count`), which scales them to the noise of one feature.
    """
    eyes = [sample.left for sample in samples if sample.left.direction and all(sample.left.glints_px)]
    pupil_glint_vectors_px = np.reshape([np.array(eye.glints_px).mean(0) - eye.pupil_px for eye in eyes], (-1, 2))
    return np.diff(pupil_glint_vectors_px, axis=0) / math.sqrt(2 + 2 / led_count)


def measure_error_norms(simulation: TrackedSimulation, test_targets_mm: list[FloatArray]) -> ErrorNorms:
    uncalibrated_errors_deg = []
    simulation.tracker.apply_command(commands.StartCalibration())
    for target_mm in get_calibration_targets_mm(simulation.rig):
        simulation.tracker.apply_command(commands.ShowTarget(point_mm=tuple(target_mm.tolist())))
        _, errors_deg = simulation.track_fixation(target_mm)
        uncalibrated_errors_deg.append(errors_deg)
    finish_calibration(simulation.tracker)

    calibrated_errors_deg = []
    feature_noise_px = []
    for target_mm in test_targets_mm:
        samples, errors_deg = simulation.track_fixation(target_mm)
        calibrated_errors_deg.append(errors_deg)
        feature_noise_px.append(estimate_feature_noise_px(samples, len(simulation.rig.leds)))
    noise_deg = [np.diff(errors_deg, axis=0) / math.sqrt(2) for errors_deg in calibrated_errors_deg]
    error_groups = (noise_deg, calibrated_errors_deg, uncalibrated_errors_deg, feature_noise_px)
    return ErrorNorms(*(np.linalg.norm(np.vstack(error_group), axis=1) for error_group in error_groups))


def measure_head_range_mm(simulation: TrackedSimulation, direction: FloatArray) -> float:
    """Return the largest head displacement from the nominal position along `direction` at which both eyes have gaze."""
    nominal_position_mm = compute_nominal_head_position_mm(simulation.rig)
    simulation.track_frames()
    range_mm = 0.0
    while True:
        position_mm = nominal_position_mm + (range_mm + HEAD_STEP_MM) * direction
        simulation.pose = dataclasses.replace(simulation.pose, position_mm=tuple(position_mm.tolist()))
        samples = simulation.track_frames(FRAMES_PER_HEAD_STEP)
        if not any(sample.left.direction and sample.right.direction for sample in samples):
            return range_mm
        range_mm += HEAD_STEP_MM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "rig", metavar="RIG", type=Path, nargs="?", default=KIOSK_RIG, help="a rig whose first surface is a screen"
    )
    add_count_option(parser, "--people", 8, "the number of subjects")
    add_gain_option(parser)


def run(options: argparse.Namespace) -> None:
    rig = load_rig(options.rig)
    nominal_position_mm = compute_nominal_head_position_mm(rig)
    targets_mm = [
        rig.surfaces[0].point_mm(*screen_fraction) for screen_fraction in itertools.product(TEST_FRACTIONS, repeat=2)
    ]
    norms_by_subject = [
        measure_error_norms(TrackedSimulation(rig, seed, options.gain), targets_mm)
        for seed in show_progress(range(options.people), "Simulating subjects")
    ]
    error_norms = ErrorNorms(*map(np.hstack, zip(*norms_by_subject, strict=True)))
    noise_sigma_px = float(np.median(error_norms.feature_noise_px)) / RAYLEIGH_MEDIAN_SIGMAS
    predictor = AccuracyPredictor(rig, nominal_position_mm, noise_sigma_px)
    predicted_radii_deg = np.nanmedian([predictor.predict_errors(target_mm) for target_mm in targets_mm], axis=0)

    print(f"Feature noise: {noise_sigma_px:.3f} px per axis.\n")
    print_table_header("", "Predicted", "Measured")
    measured_norms_deg = {
        "Noise": error_norms.noise_deg,
        "Calibrated": error_norms.calibrated_deg,
        "Uncalibrated": error_norms.uncalibrated_deg,
    }
    for (label, norms_deg), predicted_radius_deg in zip(measured_norms_deg.items(), predicted_radii_deg, strict=True):
        print_table_row(f"{label}, 68% radius", f"{predicted_radius_deg:.2f}°", f"{np.percentile(norms_deg, 68):.2f}°")
    predicted_sizes_mm = compute_head_range_mm(rig.camera, nominal_position_mm)
    for label, predicted_size_mm, axis in zip(("Width", "Height"), predicted_sizes_mm, np.eye(2, 3), strict=True):
        measured_size_mm = sum(
            measure_head_range_mm(TrackedSimulation(rig, 0, options.gain), sign * axis) for sign in (-1, 1)
        )
        print_table_row(
            f"{label} of the head box, one subject", f"{predicted_size_mm:.0f} mm", f"{measured_size_mm:.0f} mm"
        )
