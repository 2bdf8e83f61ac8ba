"""Pair each sample with the simulator's ground truth for the same frame, and accumulate the gaze error."""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from gazed.client import Client
from gazed.messages import Sample
from gazed.numeric.angles import Vector, compute_angle_deg, compute_direction

ERROR_WINDOW_FRAMES = 3600  # one minute at 60 Hz


class GroundTruthGaze(msgspec.Struct):
    """The fields of the `truth` topic that the demo uses."""

    time_s: float
    origin_mm: Vector
    target_mm: Vector
    movement: str


@dataclass(frozen=True)
class GazeComparison:
    sample: Sample
    truth: GroundTruthGaze

    @property
    def error_deg(self) -> float | None:
        """The angle at the true origin between the true target and the estimated gaze point, or None without gaze.

        The estimated gaze point lies on the estimated ray, at the true viewing distance.
        """
        if self.sample.origin_mm is None or self.sample.direction is None:
            return None
        distance_mm = math.dist(self.truth.origin_mm, self.truth.target_mm)
        x, y, z = (
            coordinate_mm + distance_mm * direction_component
            for coordinate_mm, direction_component in zip(self.sample.origin_mm, self.sample.direction, strict=True)
        )
        return compute_angle_deg(
            compute_direction(self.truth.origin_mm, (x, y, z)),
            compute_direction(self.truth.origin_mm, self.truth.target_mm),
        )


def iterate_comparisons(client: Client) -> Iterator[GazeComparison]:
    """Join the topics `gaze` and `truth` on `time_s`, and skip messages that have no counterpart."""
    samples = client.samples(silence_s=client.timeout_s)
    ground_truths = client.subscribe("truth", GroundTruthGaze, silence_s=client.timeout_s)
    sample = next(samples)
    for ground_truth in ground_truths:
        while sample.time_s < ground_truth.time_s:
            sample = next(samples)
        if sample.time_s == ground_truth.time_s:
            yield GazeComparison(sample, ground_truth)


class GazeErrorStatistics:
    """The gaze errors of the last `ERROR_WINDOW_FRAMES` frames, with None for a frame without gaze.

    Blink frames are excluded.
    """

    def __init__(self) -> None:
        self.errors_deg: deque[float | None] = deque(maxlen=ERROR_WINDOW_FRAMES)

    @property
    def valid_errors_deg(self) -> list[float]:
        return [error_deg for error_deg in self.errors_deg if error_deg is not None]

    def add_comparison(self, comparison: GazeComparison) -> None:
        if comparison.truth.movement != "blink":
            self.errors_deg.append(comparison.error_deg)

    def __str__(self) -> str:
        if not (errors_deg := self.valid_errors_deg):
            return "no gaze"
        frame_count = len(self.errors_deg)
        gaze_fraction = len(errors_deg) / frame_count
        return f"median error {statistics.median(errors_deg):.2f}°, gaze in {gaze_fraction:.0%} of {frame_count} frames"
