"""Convert samples to 2D gaze points, each with an estimate of its noise and of its source's instability."""

import math
from dataclasses import dataclass

from gazed.messages import Sample, Source
from gazed.numeric.angles import Vector, project_azimuthal_deg

SIGNIFICANCE_SIGMAS = 5.0  # noise exceeds this many standard deviations in fewer than 1 in 1000 samples
NOISE_TIME_CONSTANT_S = 1.0
MIN_NOISE_DEG = 0.005
MEAN_STEP_PER_SIGMA = math.sqrt(math.pi)  # mean distance between two samples of 2D Gaussian noise with unit sigma
MAX_STEP_RATIO = 2.0  # steps are clipped to this multiple of the mean step, so saccades do not inflate the estimate
SOURCE_TRANSITION_S = 0.1  # the tolerance is raised for this long after the source or the set of valid eyes changes


@dataclass(slots=True)
class GazePoint:
    time_s: float
    position_deg: complex  # azimuthal projection, compensated for head translation while the gaze is on a screen
    direction: Vector
    origin_mm: Vector
    noise_deg: float  # standard deviation on each axis
    tolerance_deg: float  # the source's bias may jump or drift by this much without any eye movement


class GazeNoiseEstimator:
    """Estimate the noise from sample-to-sample steps.

    `Sample.uncertainty_deg` is unsuitable as a noise level: it includes the bias, which does not mask movements.
    """

    def __init__(self, uncertainty_deg: float) -> None:
        self._mean_step_deg = uncertainty_deg  # initially, all of the uncertainty is assumed to be noise
        self._mean_uncertainty_deg = uncertainty_deg
        self._sample_count = 1

    def add_step(self, step_deg: float, uncertainty_deg: float, elapsed_s: float) -> None:
        self._sample_count += 1
        weight = max(1 / self._sample_count, elapsed_s / NOISE_TIME_CONSTANT_S)
        clipped_step_deg = min(step_deg, MAX_STEP_RATIO * self._mean_step_deg + MIN_NOISE_DEG)
        self._mean_step_deg += weight * (clipped_step_deg - self._mean_step_deg)
        self._mean_uncertainty_deg += weight * (uncertainty_deg - self._mean_uncertainty_deg)

    def estimate_noise_deg(self, uncertainty_deg: float) -> float:
        """Return the standard deviation per axis, scaled by the ratio of `uncertainty_deg` to its mean if that ratio
        exceeds 1.
        """
        return self._mean_step_deg / MEAN_STEP_PER_SIGMA * max(uncertainty_deg / self._mean_uncertainty_deg, 1.0)


class GazeHistory:
    """The state that the conversion carries between samples: noise per source, parallax and source transitions."""

    def __init__(self) -> None:
        self._noise_estimators: dict[Source, GazeNoiseEstimator] = {}
        self._previous_point: GazePoint | None = None
        self._previous_source: Source = "none"
        self._previous_missing_eyes = (True, True)
        self._previous_uncertainty_deg = 0.0
        self._transition_tolerance_deg = 0.0
        self._transition_end_s = -math.inf
        self._parallax_deg = 0j

    def mark_gap(self) -> None:
        """Discard the previous point, so that the next point is independent of it."""
        self._previous_point = None

    def add_sample(self, sample: Sample, origin_mm: Vector, direction: Vector) -> GazePoint:
        time_s = sample.time_s
        source = sample.source
        previous_point = self._previous_point
        uncertainty_deg = sample.uncertainty_deg or MIN_NOISE_DEG
        noise_estimator = self._noise_estimators.get(source)
        if noise_estimator is None:
            noise_estimator = self._noise_estimators[source] = GazeNoiseEstimator(uncertainty_deg)

        hit = sample.hit
        if previous_point and hit and hit.inside and hit.position_px:  # the fixation distance is known only on a screen
            distance_mm = math.dist(hit.point_mm, origin_mm)
            self._parallax_deg += _compute_parallax_deg(previous_point.origin_mm, origin_mm, direction, distance_mm)
        position_deg = project_azimuthal_deg(direction) + self._parallax_deg

        missing_eyes = (sample.left.direction is None, sample.right.direction is None)
        if previous_point and (source != self._previous_source or missing_eyes != self._previous_missing_eyes):
            self._transition_tolerance_deg = 2 * max(uncertainty_deg, self._previous_uncertainty_deg)
            self._transition_end_s = time_s + SOURCE_TRANSITION_S
        if previous_point and source == self._previous_source:
            step_deg = abs(position_deg - previous_point.position_deg)
            noise_estimator.add_step(step_deg, uncertainty_deg, time_s - previous_point.time_s)
        tolerance_deg = 0.0 if source == "glints" else uncertainty_deg
        if time_s <= self._transition_end_s:
            tolerance_deg = max(tolerance_deg, self._transition_tolerance_deg)

        noise_deg = noise_estimator.estimate_noise_deg(uncertainty_deg)
        gaze_point = GazePoint(time_s, position_deg, direction, origin_mm, noise_deg, tolerance_deg)
        self._previous_point = gaze_point
        self._previous_source = source
        self._previous_missing_eyes = missing_eyes
        self._previous_uncertainty_deg = uncertainty_deg
        return gaze_point


def _compute_parallax_deg(
    previous_origin_mm: Vector, origin_mm: Vector, direction: Vector, distance_mm: float
) -> complex:
    """Return the angle subtended at `distance_mm` by the origin's displacement perpendicular to `direction`."""
    x, y, z = direction
    dx_mm = origin_mm[0] - previous_origin_mm[0]
    dy_mm = origin_mm[1] - previous_origin_mm[1]
    axial_shift_mm = dx_mm * x + dy_mm * y + (origin_mm[2] - previous_origin_mm[2]) * z
    return complex(dx_mm - axial_shift_mm * x, dy_mm - axial_shift_mm * y) * math.degrees(1 / distance_mm)
