"""Repeats the experiments of Brousseau's thesis on simulated images, running the thesis's methods and gazed's method on
the same frames. The thesis used 8 subjects, 50 frames per target and every box of each grid: --people 8 --frames 50
--boxes 48. The exit status is 1 if a bias ratio exceeds `thesis_results.MAX_BIAS_RATIO`.
"""

import argparse
import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.accuracy.phone_simulation import (
    PHONE_SCREEN,
    GazeMethod,
    PhoneSimulation,
    PhoneTrial,
    TrialTracker,
    compute_screen_errors_mm,
    fit_profile,
)
from benchmarks.accuracy.thesis_results import (
    COMPARED_METHODS,
    GAZED_METHOD,
    NO_ROLL_METHOD,
    THESIS_METHOD,
    TOUCH_CALIBRATED_ROW,
    UNCALIBRATED_ROW,
    ThesisResults,
)
from benchmarks.common.options import add_count_option, add_gain_option
from gazed.calibration.profile import Profile
from gazed.cli.progress import show_progress
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.protocol import commands

CALIBRATION_FRACTIONS = ((0.5, 0.5), (0.1, 0.5), (0.5, 0.1), (0.9, 0.5), (0.5, 0.9))
TEST_FRACTIONS = ((0.5, 0.5), (0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.9))
DISTANCES_MM = (200, 250, 300, 350, 400)
NOMINAL_DISTANCE_MM = 300
ROLL_ANGLES_DEG = (0, 45, 90)
# The last two are not in the thesis. They are added because every method saturates on the coarser grids.
GRID_SHAPES = ((3, 2), (4, 3), (6, 4), (8, 6), (16, 12), (32, 24))
GRID_DISTANCE_RANGE_MM = (250, 350)
FRAMES_PER_GRID_BOX = 15
MOVING_AVERAGE_LENGTHS = (1, 2, 4, 6, 8, 10)
TOUCH_SIGMA_MM = 2.5  # per axis, around the point of gaze
OUTLIER_TOUCH_OFFSET_RANGE_MM = (35.0, 60.0)


class TrialSplit(NamedTuple):
    calibration: list[PhoneTrial]
    test: list[PhoneTrial]


class TrialErrors(NamedTuple):
    """The thesis's error metrics, with one value for each trial that has gaze."""

    bias_deg: FloatArray
    rms_deg: FloatArray
    mean_deg: FloatArray


def format_distance(distance_mm: int) -> str:
    return f"{distance_mm // 10} cm"


def compute_moving_average(errors_mm: FloatArray, window_length: int) -> FloatArray:
    return (
        sliding_window_view(errors_mm, window_length, axis=0).mean(2)
        if len(errors_mm) >= window_length
        else errors_mm[:0]
    )


class SubjectExperiments:
    """Runs the experiments on one simulated subject, and adds their measurements to `results`."""

    def __init__(self, seed: int, gain: float, frames_per_target: int, results: ThesisResults) -> None:
        self._simulation = PhoneSimulation(seed, ("rule", "network"), gain)
        self._frames_per_target = frames_per_target
        self._results = results
        self._splits = {distance_mm: self._capture_split(distance_mm) for distance_mm in DISTANCES_MM}
        self._nominal_profiles = {
            method: self._calibrate_method(method, self._splits[NOMINAL_DISTANCE_MM].calibration)
            for method in (NO_ROLL_METHOD, *COMPARED_METHODS)
        }

    def run_depth_experiment(self) -> None:
        """Measure the errors at each distance, after a calibration at that distance (static depth) and after one at
        `NOMINAL_DISTANCE_MM` (dynamic depth).
        """
        results = self._results
        for method in COMPARED_METHODS:
            nominal_profile = self._nominal_profiles[method]
            for distance_mm, split in self._splits.items():
                static_profile = nominal_profile
                if distance_mm != NOMINAL_DISTANCE_MM:
                    static_profile = self._calibrate_method(method, split.calibration)
                for profile, bias_table, rms_table in (
                    (static_profile, results.static_bias, results.static_rms),
                    (nominal_profile, results.dynamic_bias, results.dynamic_rms),
                ):
                    trial_errors = self._measure_calibrated_errors(method, profile, split.test)
                    bias_table.add_values(method.name, format_distance(distance_mm), trial_errors.bias_deg)
                    rms_table.add_values(method.name, format_distance(distance_mm), trial_errors.rms_deg)

    def run_roll_experiment(self) -> None:
        for roll_deg in ROLL_ANGLES_DEG:
            test_trials = self._splits[NOMINAL_DISTANCE_MM].test
            if roll_deg:
                test_trials = self._simulation.capture_trials(
                    TEST_FRACTIONS, NOMINAL_DISTANCE_MM, self._frames_per_target, roll_deg
                )
            for method, profile in self._nominal_profiles.items():
                trial_errors = self._measure_calibrated_errors(method, profile, test_trials)
                self._results.roll_error.add_values(method.name, f"{roll_deg}°", trial_errors.mean_deg)

    def run_grid_experiment(self, box_count: int) -> None:
        """Measure the hit rate on up to `box_count` boxes of each grid.

        The viewing distance is resampled for each grid.
        """
        rng = self._simulation.rng
        for shape in GRID_SHAPES:
            box_indices = rng.permutation(list(np.ndindex(shape)))[:box_count]
            trials = self._simulation.capture_trials(
                (box_indices + 0.5) / shape, rng.uniform(*GRID_DISTANCE_RANGE_MM), FRAMES_PER_GRID_BOX
            )
            for method in (THESIS_METHOD, GAZED_METHOD):
                if profile := self._nominal_profiles[method]:
                    self._score_grid(TrialTracker(method, profile), shape, trials)

    def run_walk_up_experiment(self) -> None:
        """Measure the bias without hints, and with a simulated touch hint on each calibration target.

        Each touch is the outlier in one run.
        """
        for distance_mm, split in self._splits.items():
            for outlier_index in (None, *range(len(split.calibration))):
                trial_tracker = TrialTracker(GAZED_METHOD)
                for index, trial in enumerate(split.calibration):
                    trial_tracker.track_trial(trial)
                    if outlier_index is not None:
                        touch_point_mm = self._sample_touch_mm(trial.target_mm, is_outlier=index == outlier_index)
                        trial_tracker.tracker.apply_command(commands.Hint(point_mm=touch_point_mm))
                trial_errors = self._measure_errors(trial_tracker, split.test)
                row = UNCALIBRATED_ROW if outlier_index is None else TOUCH_CALIBRATED_ROW
                self._results.walk_up_bias.add_values(row, format_distance(distance_mm), trial_errors.bias_deg)

    def _capture_split(self, distance_mm: float) -> TrialSplit:
        screen_fractions = CALIBRATION_FRACTIONS + TEST_FRACTIONS
        trials = self._simulation.capture_trials(screen_fractions, distance_mm, self._frames_per_target)
        return TrialSplit(trials[: len(CALIBRATION_FRACTIONS)], trials[len(CALIBRATION_FRACTIONS) :])

    def _calibrate_method(self, method: GazeMethod, trials: list[PhoneTrial]) -> Profile | None:
        profile = fit_profile(method, trials)
        self._results.calibration_counts[method] += 1
        self._results.rejected_calibration_counts[method] += profile is None
        return profile

    def _measure_calibrated_errors(
        self, method: GazeMethod, profile: Profile | None, trials: list[PhoneTrial]
    ) -> TrialErrors:
        """Return the errors of `method` on `trials`.

        The result is empty if `profile` is None (a rejected calibration).
        """
        return self._measure_errors(TrialTracker(method, profile), trials if profile else [])

    def _measure_errors(self, trial_tracker: TrialTracker, trials: Iterable[PhoneTrial]) -> TrialErrors:
        metrics_deg = []
        for trial in trials:
            errors_mm = compute_screen_errors_mm(trial_tracker.track_trial(trial), trial.target_mm)
            self._results.frame_counts[trial_tracker.method] += len(trial.frames)
            self._results.lost_frame_counts[trial_tracker.method] += len(trial.frames) - len(errors_mm)
            if len(errors_mm):
                norms_mm = np.linalg.norm(errors_mm, axis=1)
                metrics_mm = (math.hypot(*errors_mm.mean(0)), math.sqrt((norms_mm**2).mean()), norms_mm.mean())
                metrics_deg.append(np.degrees(np.arctan2(metrics_mm, trial.distance_mm)))
        return TrialErrors(*np.array(metrics_deg).reshape(-1, 3).T)

    def _score_grid(self, trial_tracker: TrialTracker, shape: tuple[int, int], trials: list[PhoneTrial]) -> None:
        """Add the hit rate of each trial to the results.

        A trial with fewer estimates than the length of a moving average scores 0% for that length.
        """
        half_box_size_mm = np.linalg.norm(PHONE_SCREEN.edges_mm, axis=1) / shape / 2
        row = f"{shape[0]}x{shape[1]}, {trial_tracker.method.name}"
        for trial in trials:
            samples = trial_tracker.track_trial(trial)
            raw_errors_mm = compute_screen_errors_mm(samples, trial.target_mm)
            errors_by_column = {
                str(window_length): compute_moving_average(raw_errors_mm, window_length)
                for window_length in MOVING_AVERAGE_LENGTHS
            }
            if trial_tracker.method == GAZED_METHOD:
                errors_by_column["Default filter"] = compute_screen_errors_mm(samples, trial.target_mm, filtered=True)
            for column, errors_mm in errors_by_column.items():
                hit_fraction = (np.abs(errors_mm) < half_box_size_mm).all(1).mean() if len(errors_mm) else 0.0
                self._results.grid_accuracy.add_values(row, column, [100 * hit_fraction])

    def _sample_touch_mm(self, target_mm: Vector, is_outlier: bool) -> Vector:
        rng = self._simulation.rng
        offset_mm = rng.normal(0, TOUCH_SIGMA_MM, 2)
        if is_outlier:
            angle_rad = rng.uniform(0, math.tau)
            offset_mm = rng.uniform(*OUTLIER_TOUCH_OFFSET_RANGE_MM) * np.array(
                [math.cos(angle_rad), math.sin(angle_rad)]
            )
        return tuple(np.add(target_mm, (*offset_mm, 0)).tolist())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--people", 3, "the number of subjects")
    add_count_option(parser, "--first-seed", 0, "the seed of the first subject", minimum=0)
    add_count_option(parser, "--frames", 6, "frames per target; at least 5", minimum=5)
    add_count_option(parser, "--boxes", 4, "the number of randomly selected boxes per grid")
    add_gain_option(parser)


def run(options: argparse.Namespace) -> int:
    cv2.setNumThreads(1)
    results = ThesisResults()
    for seed in show_progress(range(options.first_seed, options.first_seed + options.people), "Simulating subjects"):
        experiments = SubjectExperiments(seed, options.gain, options.frames, results)
        experiments.run_depth_experiment()
        experiments.run_roll_experiment()
        experiments.run_grid_experiment(options.boxes)
        experiments.run_walk_up_experiment()
    results.print_tables()
    return 0 if results.check_bias_ratios() else 1
