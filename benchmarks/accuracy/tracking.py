"""Helpers for benchmarks that run a tracker on the simulator, without a daemon."""

from gazed.demo.comparison import GazeComparison, GroundTruthGaze
from gazed.messages import Sample
from gazed.pipeline.tracker import Tracker
from gazed.protocol import commands
from gazed.simulator.scene import Truth


def finish_calibration(tracker: Tracker) -> None:
    """Fit the collected frames synchronously. If the fit is accepted, it becomes `tracker.profile` and is pinned."""
    fit_job = tracker.apply_command(commands.FinishCalibration(pin=True))
    assert isinstance(fit_job, commands.Job)
    tracker.apply_command(fit_job.run())


def compare_with_ground_truth(sample: Sample, ground_truth: Truth) -> GazeComparison:
    return GazeComparison(
        sample,
        GroundTruthGaze(ground_truth.time_s, ground_truth.origin_mm, ground_truth.target_mm, ground_truth.movement),
    )
