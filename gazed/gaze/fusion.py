"""Fuses gaze estimates into one ray by inverse variance. The ray depends only on the current frame's estimates.

The discontinuity that the loss of an estimate causes is cancelled by a separate offset, which only the filtered
direction includes. The vector arithmetic is scalar Python because, for two to five estimates, that is faster than NumPy
or Numba calls.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gazed.gaze.filters import normalize_components
from gazed.messages import Source
from gazed.numeric.angles import Vector

# Estimates differ by their biases. Each one's offset from the fused ray is learned while all are available, and
# decays slowly while one is missing.
OFFSET_LEARNING_TIME_CONSTANT_S = 0.3
OFFSET_DECAY_TIME_CONSTANT_S = 20.0
OUTLIER_THRESHOLD_SIGMAS = 2.5
INTER_EYE_BIAS_CORRELATION = 0.5  # within one of the sources other than the glints
MIN_FOCUS_MM = 100.0
DEFAULT_FOCUS_MM = 700.0
RADIUS_68_PERCENT_SIGMAS = math.sqrt(-2 * math.log(1 - 0.68))  # of an isotropic two-dimensional normal distribution
ZERO_VECTOR = (0.0, 0.0, 0.0)

EstimateKey = tuple[Source, int | None]  # source and side


class GazeEstimate(NamedTuple):
    """One source's gaze for one eye. Variances are per axis, in square radians."""

    source: Source
    side: int | None  # None if it combines both eyes
    origin_mm: Vector
    direction: Vector
    noise_variance: float  # of the error that is independent between frames
    bias_variance: float  # of the systematic error


class FusedGaze(NamedTuple):
    source: Source  # the source with the largest weight
    origin_mm: Vector  # midway between the eyes
    direction: Vector
    noise_variance: float
    bias_variance: float
    continuity_offset: Vector = ZERO_VECTOR  # cancels the steps of `direction` that changes of source cause

    @property
    def continuous_direction(self) -> Vector:
        """The normalized sum of `direction` and `continuity_offset`, which is the input of the temporal filter."""
        (x, y, z), (offset_x, offset_y, offset_z) = self.direction, self.continuity_offset
        return normalize_components(x + offset_x, y + offset_y, z + offset_z)

    @property
    def uncertainty_deg(self) -> float:
        return math.degrees(RADIUS_68_PERCENT_SIGMAS * math.sqrt(self.noise_variance + self.bias_variance))


@dataclass(slots=True)
class GazeFusion:
    focus_mm: float = DEFAULT_FOCUS_MM  # the vergence distance
    offsets: dict[EstimateKey, Vector] = field(default_factory=dict)
    time_s: float = -math.inf

    def fuse_estimates(
        self, time_s: float, estimates: Sequence[GazeEstimate], left_to_right_mm: Vector, bias_correlation: float
    ) -> FusedGaze:
        """Fuse `estimates` and update the offsets.

        `bias_correlation` is the correlation of the two eyes' biases within one source.
        """
        elapsed_s = max(time_s - self.time_s, 0.0)
        self.time_s = time_s
        if elapsed_s == math.inf and len(estimates) == 2:
            self.focus_mm = _estimate_vergence_distance_mm(*estimates)
        origin_mm = _compute_cyclopean_origin_mm(estimates, left_to_right_mm)
        total_precision = 0.0
        for estimate in estimates:
            total_precision += 1.0 / (estimate.noise_variance + estimate.bias_variance)
        source, noise_variance, bias_variance = combine_variances(estimates, total_precision, bias_correlation)

        weighted_terms = []
        x = y = z = mean_x = mean_y = mean_z = 0.0  # the weighted means of the rays and of their offsets
        for estimate in estimates:
            key = estimate.source, estimate.side
            weight = 1.0 / (estimate.noise_variance + estimate.bias_variance) / total_precision
            ray = transfer_ray(estimate, origin_mm, self.focus_mm)
            offset = self.offsets.get(key, ZERO_VECTOR)
            x, y, z = x + weight * ray[0], y + weight * ray[1], z + weight * ray[2]
            mean_x += weight * offset[0]
            mean_y += weight * offset[1]
            mean_z += weight * offset[2]
            weighted_terms.append((key, weight, ray, offset))

        is_estimate_missing = len(estimates) < len(self.offsets)
        learning_decay = math.exp(-elapsed_s / OFFSET_LEARNING_TIME_CONSTANT_S)
        decay_factor = math.exp(-elapsed_s / OFFSET_DECAY_TIME_CONSTANT_S) if is_estimate_missing else learning_decay
        direction = normalize_components(x, y, z)
        continuity_offset = -decay_factor * mean_x, -decay_factor * mean_y, -decay_factor * mean_z
        x, y, z = x - decay_factor * mean_x, y - decay_factor * mean_y, z - decay_factor * mean_z
        for key, weight, ray, offset in weighted_terms:
            expected_x = offset[0] - (1 - decay_factor) * mean_x
            expected_y = offset[1] - (1 - decay_factor) * mean_y
            expected_z = offset[2] - (1 - decay_factor) * mean_z
            actual_x, actual_y, actual_z = ray[0] - x, ray[1] - y, ray[2] - z
            # A large residual shows that one estimate is wrong but not which one, so it inflates the variance.
            squared_residual = (
                (actual_x - expected_x) ** 2 + (actual_y - expected_y) ** 2 + (actual_z - expected_z) ** 2
            )
            bias_variance += max(weight * squared_residual - OUTLIER_THRESHOLD_SIGMAS**2 / total_precision, 0.0) / 2
            self.offsets[key] = (
                actual_x + learning_decay * (expected_x - actual_x),
                actual_y + learning_decay * (expected_y - actual_y),
                actual_z + learning_decay * (expected_z - actual_z),
            )
        return FusedGaze(source, origin_mm, direction, noise_variance, bias_variance, continuity_offset)


def transfer_ray(estimate: GazeEstimate, origin_mm: Vector, focus_distance_mm: float) -> Vector:
    """Return the unit direction from `origin_mm` to the point of the estimate's ray that is `focus_distance_mm` from
    it.
    """
    eye_x, eye_y, eye_z = estimate.origin_mm
    x, y, z = (
        (eye_x - origin_mm[0]) / focus_distance_mm,
        (eye_y - origin_mm[1]) / focus_distance_mm,
        (eye_z - origin_mm[2]) / focus_distance_mm,
    )
    direction_x, direction_y, direction_z = estimate.direction
    projection = x * direction_x + y * direction_y + z * direction_z
    distance = math.sqrt(max(1 + projection * projection - x * x - y * y - z * z, 0.0)) - projection
    return x + distance * direction_x, y + distance * direction_y, z + distance * direction_z


def combine_variances(
    estimates: Sequence[GazeEstimate], total_precision: float, bias_correlation: float
) -> tuple[Source, float, float]:
    """Return the dominant source, and the noise and bias variances of the weighted mean. Sources are independent."""
    noise_variance = bias_variance = 0.0
    source_weights: dict[Source, float] = {}
    other_eye_sigmas: dict[Source, float] = {}
    for source, _, _, _, estimate_noise_variance, estimate_bias_variance in estimates:
        weight = 1.0 / (estimate_noise_variance + estimate_bias_variance) / total_precision
        weighted_sigma = weight * math.sqrt(estimate_bias_variance)
        noise_variance += weight * weight * estimate_noise_variance
        bias_variance += weighted_sigma * (weighted_sigma + 2 * bias_correlation * other_eye_sigmas.get(source, 0.0))
        other_eye_sigmas[source] = weighted_sigma
        source_weights[source] = source_weights.get(source, 0.0) + weight
    return max(source_weights, key=source_weights.__getitem__), noise_variance, bias_variance


def _estimate_vergence_distance_mm(first_estimate: GazeEstimate, second_estimate: GazeEstimate) -> float:
    """Return the vergence distance of `first_estimate` and `second_estimate`.

    Return `DEFAULT_FOCUS_MM` if it is not between `MIN_FOCUS_MM` and `DEFAULT_FOCUS_MM`. The result is used as
    `focus_mm` until the gaze intersects a surface.
    """
    baseline_mm = math.dist(first_estimate.origin_mm, second_estimate.origin_mm)
    vergence_rad = math.dist(first_estimate.direction, second_estimate.direction)
    is_plausible = MIN_FOCUS_MM * vergence_rad < baseline_mm < DEFAULT_FOCUS_MM * vergence_rad
    return baseline_mm / vergence_rad if is_plausible else DEFAULT_FOCUS_MM


def _compute_cyclopean_origin_mm(estimates: Sequence[GazeEstimate], left_to_right_mm: Vector) -> Vector:
    """Return the midpoint between the eyes, from the `estimates` that have the same source as `estimates[0]`."""
    x = y = z = 0.0
    estimate_count = 0
    for estimate in estimates:
        if estimate.source == estimates[0].source:
            baseline_fraction = 0.0 if estimate.side is None else 0.5 - estimate.side
            x += estimate.origin_mm[0] + baseline_fraction * left_to_right_mm[0]
            y += estimate.origin_mm[1] + baseline_fraction * left_to_right_mm[1]
            z += estimate.origin_mm[2] + baseline_fraction * left_to_right_mm[2]
            estimate_count += 1
    return x / estimate_count, y / estimate_count, z / estimate_count
