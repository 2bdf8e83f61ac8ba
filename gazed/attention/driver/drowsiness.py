"""Grade drowsiness by adding points for PERCLOS, blink duration, blink rate, yawns and nods.

The thresholds are engineering choices. They are not validated against sleepiness ratings of real drivers.
"""

import bisect
from collections import deque

from gazed.attention.driver.state_estimator import DriverObservation
from gazed.attention.settings import DriverProfile

BASELINE_S = 300.0  # the driver's first time with a known eye state, which defines the usual blinks
BLINK_WINDOW_S = 120.0  # of time with a known eye state
MIN_BLINK_COUNT = 8  # in the baseline and in the window; fewer give no reliable ratio
MIN_BLINK_S = 0.05
EVENT_WINDOW_S = 300.0  # for yawns and nods
NOD_DOWN_DEG = 12.0  # a nod: the head drops this far below its forward pitch during one eye closure
MIN_NOD_CLOSURE_S = 0.5

# Each indicator scores one point for each of its thresholds that it reaches.
PERCLOS_RATIO_THRESHOLDS = (0.5, 0.75, 1.0)  # relative to the profile's `perclos`
BLINK_DURATION_RATIO_THRESHOLDS = (1.3, 1.7)  # relative to the baseline
BLINK_RATE_RATIO_THRESHOLDS = (1.5,)
YAWN_COUNT_THRESHOLDS = (2, 4)
NOD_COUNT_THRESHOLDS = (1, 2, 3)
LEVEL_THRESHOLDS = (1, 3, 5)  # the total points of the levels 1, 2 and 3


class DrowsinessEstimator:
    def __init__(self) -> None:
        self.level: int | None = None
        self._observed_s = 0.0  # time with a known eye state
        self._baseline_blink_count = 0
        self._baseline_blink_s = 0.0  # total duration
        self._blinks: deque[tuple[float, float]] = deque()  # `_observed_s` at the end, and the duration
        self._blink_points = 0
        self._yawn_times_s: deque[float] = deque()
        self._nod_times_s: deque[float] = deque()
        self._closure_s = 0.0
        self._has_head_dropped = False
        self._was_head_up = False  # when the current closure began

    def add_yawn(self, time_s: float) -> None:
        self._yawn_times_s.append(time_s)

    def add_observation(
        self,
        observation: DriverObservation,
        perclos: float | None,
        time_s: float,
        elapsed_s: float,
        profile: DriverProfile,
    ) -> None:
        self._update_closure(observation, time_s, elapsed_s)
        for times_s in (self._yawn_times_s, self._nod_times_s):
            while times_s and times_s[0] < time_s - EVENT_WINDOW_S:
                times_s.popleft()
        if self._blinks and self._blinks[0][0] < self._observed_s - BLINK_WINDOW_S:
            self._blinks.popleft()
            self._blink_points = self._score_blinks()
        if perclos is None:
            self.level = None
            return
        points = (
            bisect.bisect_right(PERCLOS_RATIO_THRESHOLDS, perclos / profile.perclos)
            + self._blink_points
            + bisect.bisect_right(YAWN_COUNT_THRESHOLDS, len(self._yawn_times_s))
            + bisect.bisect_right(NOD_COUNT_THRESHOLDS, len(self._nod_times_s))
        )
        self.level = bisect.bisect_right(LEVEL_THRESHOLDS, points)

    def _update_closure(self, observation: DriverObservation, time_s: float, elapsed_s: float) -> None:
        if observation.eye_state == "unknown":
            return
        self._observed_s += elapsed_s
        is_head_down = observation.head_up_deg <= -NOD_DOWN_DEG
        if observation.eye_state == "closed":
            self._closure_s += elapsed_s
            self._has_head_dropped |= self._was_head_up and is_head_down
            return
        if self._closure_s >= MIN_NOD_CLOSURE_S and self._has_head_dropped:
            self._nod_times_s.append(time_s)
        if self._closure_s >= MIN_BLINK_S:
            self._add_blink(min(self._closure_s, 1.0))  # the limit keeps one long closure from dominating the mean
        self._closure_s = 0.0
        self._has_head_dropped = False
        self._was_head_up = not is_head_down

    def _add_blink(self, duration_s: float) -> None:
        if self._observed_s <= BASELINE_S:
            self._baseline_blink_count += 1
            self._baseline_blink_s += duration_s
        self._blinks.append((self._observed_s, duration_s))
        self._blink_points = self._score_blinks()

    def _score_blinks(self) -> int:
        blink_count, baseline_count = len(self._blinks), self._baseline_blink_count
        if self._observed_s <= BASELINE_S or min(blink_count, baseline_count) < MIN_BLINK_COUNT:
            return 0
        mean_duration_s = sum(duration_s for _, duration_s in self._blinks) / blink_count
        duration_ratio = mean_duration_s / (self._baseline_blink_s / baseline_count)
        rate_ratio = (blink_count / BLINK_WINDOW_S) / (baseline_count / BASELINE_S)
        duration_points = bisect.bisect_right(BLINK_DURATION_RATIO_THRESHOLDS, duration_ratio)
        return duration_points + bisect.bisect_right(BLINK_RATE_RATIO_THRESHOLDS, rate_ratio)
