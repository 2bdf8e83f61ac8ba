"""Temporal filters for the gaze direction."""

import copy
import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field

from gazed.numeric.angles import Vector

# The adaptive filter's memory decreases linearly to zero between these distances from its mean, in standard deviations.
FIXATION_THRESHOLD_SIGMAS = 2.5
SACCADE_THRESHOLD_SIGMAS = 4.5
TIME_TOLERANCE_S = 1e-4  # excludes a sample that is exactly one window old, regardless of timestamp rounding


@dataclass(slots=True)
class FilterState:
    """One state type for all filters, so that a snapshot's type does not depend on the settings."""

    window: deque[tuple[float, float, float, float]] = field(default_factory=deque)  # timestamps and directions
    time_s: float = -math.inf
    mean: Vector = (0.0, 0.0, 0.0)
    effective_sample_count: float = 1.0


class DirectionFilter(ABC):
    def __init__(self) -> None:
        self._state = FilterState()

    @abstractmethod
    def filter_direction(self, time_s: float, direction: Vector, noise_variance: float) -> Vector:
        """Return the filtered unit direction. `noise_variance` is per axis, in square radians."""

    def reset(self) -> None:
        self._state = FilterState()

    def snapshot_state(self) -> FilterState:
        return copy.deepcopy(self._state)

    def restore_state(self, state: FilterState) -> None:
        self._state = copy.deepcopy(state)


class IdentityFilter(DirectionFilter):
    def filter_direction(self, time_s: float, direction: Vector, noise_variance: float) -> Vector:
        return direction


class MovingAverageFilter(DirectionFilter):
    """Brousseau's filter: the mean over `window_s`. Its settling time after a saccade is `window_s`."""

    def __init__(self, window_duration_s: float) -> None:
        super().__init__()
        self._window_s = window_duration_s

    def filter_direction(self, time_s: float, direction: Vector, noise_variance: float) -> Vector:
        window = self._state.window
        while window and not 0 < time_s - window[0][0] < self._window_s - TIME_TOLERANCE_S:
            window.popleft()
        window.append((time_s, *direction))
        _, x, y, z = map(sum, zip(*window, strict=True))
        return normalize_components(x, y, z)


class AdaptiveMeanFilter(DirectionFilter):
    """An exponential moving average that restarts at a deviation of `SACCADE_THRESHOLD_SIGMAS` or more."""

    def __init__(self, time_constant_s: float) -> None:
        super().__init__()
        self._time_constant_s = time_constant_s

    def filter_direction(self, time_s: float, direction: Vector, noise_variance: float) -> Vector:
        state = self._state
        sigma = math.sqrt(noise_variance * (1 + 1 / state.effective_sample_count))
        deviation_sigmas = math.dist(direction, state.mean) / sigma
        fixation_weight = (SACCADE_THRESHOLD_SIGMAS - deviation_sigmas) / (
            SACCADE_THRESHOLD_SIGMAS - FIXATION_THRESHOLD_SIGMAS
        )
        decay_factor = min(max(fixation_weight, 0.0), 1.0) * math.exp(
            -max(time_s - state.time_s, 0.0) / self._time_constant_s
        )
        state.time_s = time_s
        state.effective_sample_count = 1 + decay_factor * state.effective_sample_count
        gain = 1 / state.effective_sample_count
        x, y, z = state.mean
        state.mean = normalize_components(
            x + gain * (direction[0] - x), y + gain * (direction[1] - y), z + gain * (direction[2] - z)
        )
        return state.mean


def normalize_components(x: float, y: float, z: float) -> Vector:
    """Return the unit vector along (x, y, z). From Python, this is faster than calling the compiled equivalent."""
    length = math.hypot(x, y, z)
    return x / length, y / length, z / length
