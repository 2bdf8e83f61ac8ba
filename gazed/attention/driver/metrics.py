"""The distraction and drowsiness metrics that the alert rules compare with their thresholds."""

from collections import deque

from gazed.attention.driver.state_estimator import DriverObservation
from gazed.attention.settings import DriverProfile

TIME_EPSILON_S = 1e-6  # times that differ by less are considered equal
MIN_REOPENING_S = 0.1  # a shorter opening of the eyes does not end a closure
MAX_TRANSITION_S = 0.2  # a movement into ADDW area 3 that is as short as a saccade counts as time in that area
_IS_OFF_ROAD = {"away": True, "road": False, "unknown": None}
_IS_CLOSED = {"closed": True, "open": False, "unknown": None}


class ConditionTimer:
    """Measure how long a condition has been true, tolerating short interruptions."""

    def __init__(self) -> None:
        self.duration_s = 0.0  # retained during an interruption
        self._gap_s = 0.0  # time since the condition was last true
        self._false_s = 0.0  # net time for which the condition was false

    def update_condition(
        self, is_condition_met: bool | None, elapsed_s: float, tolerance_s: float, max_gap_s: float, timeout_s: float
    ) -> float:
        """Return how long `is_condition_met` has been true, or 0 if it is not true.

        A `is_condition_met` of None means unknown. The timer resets after a net false time of `tolerance_s`, or after a
        gap longer than `timeout_s`. A gap of up to `max_gap_s` or `tolerance_s` is added to the duration once
        `is_condition_met` is true again.
        """
        if is_condition_met:
            if not self.duration_s:
                self.duration_s = elapsed_s + TIME_EPSILON_S
                self._false_s = 0.0
            else:
                self.duration_s += elapsed_s + (self._gap_s if self._gap_s <= max(max_gap_s, tolerance_s) else 0.0)
                if self._false_s:
                    self._false_s = max(self._false_s - elapsed_s, 0.0)
            self._gap_s = 0.0
            return self.duration_s
        if self.duration_s:
            self._gap_s += elapsed_s
            if is_condition_met is not None:
                self._false_s += elapsed_s
            if self._false_s >= tolerance_s or self._gap_s > timeout_s:
                self.duration_s = 0.0
        return 0.0


class SlidingIntervalWindow:
    """The union of time intervals that are added in chronological order, within a sliding window."""

    def __init__(self) -> None:
        self._intervals: deque[list[float]] = deque()  # [start_s, end_s]
        self._total_s = 0.0

    def add_interval(self, start_s: float, end_s: float) -> None:
        intervals = self._intervals
        if intervals and start_s <= intervals[-1][1] + TIME_EPSILON_S:
            self._total_s += end_s - intervals[-1][1]
            intervals[-1][1] = end_s
        else:
            self._total_s += end_s - start_s
            intervals.append([start_s, end_s])

    def advance_window(self, window_start_s: float) -> float:
        """Discard the intervals that ended before `window_start_s`, and return the covered time since then."""
        intervals = self._intervals
        while intervals and intervals[0][1] <= window_start_s:
            start_s, end_s = intervals.popleft()
            self._total_s -= end_s - start_s
        return self._total_s - max(window_start_s - intervals[0][0], 0.0) if intervals else 0.0

    def clear(self) -> None:
        self._intervals.clear()
        self._total_s = 0.0


class DistractionMetrics:
    def __init__(self) -> None:
        # Each of these three durations is 0 unless its condition is true in the latest sample.
        self.off_road_s = 0.0
        self.on_road_s = 0.0
        self.addw_area_s = 0.0
        self.inferred_s = 0.0  # the part of the current off-road glance with the face turned out of view
        self.accumulated_s = 0.0  # the off-road time within `off_road_window`
        self.attend_deficit_s = 0.0  # the capacity of the AttenD buffer minus its level
        self.off_road_window = SlidingIntervalWindow()
        self._off_road_timer = ConditionTimer()
        self._on_road_timer = ConditionTimer()
        self._addw_timer = ConditionTimer()
        self._ambiguous_s = 0.0
        self._was_off_road = False
        self._same_state_s = 0.0  # time since `_was_off_road` last changed

    def add_observation(
        self, observation: DriverObservation, time_s: float, elapsed_s: float, profile: DriverProfile
    ) -> None:
        is_off_road = _IS_OFF_ROAD[observation.gaze_state]
        is_on_road = None if is_off_road is None else not is_off_road
        tolerance_s = profile.tolerance_s
        max_gap_s = profile.dropout_s
        timeout_s = profile.degraded_s

        # A short ambiguous period just before an off-road glance is counted as part of the glance.
        lead_in_s = self._ambiguous_s if self._ambiguous_s <= max_gap_s else 0.0
        self._ambiguous_s = self._ambiguous_s + elapsed_s if observation.is_ambiguous else 0.0
        increment_s = elapsed_s if self._off_road_timer.duration_s else elapsed_s + lead_in_s
        self.off_road_s = self._off_road_timer.update_condition(
            is_off_road, increment_s, tolerance_s, max_gap_s, timeout_s
        )
        self.inferred_s = (
            self.inferred_s + elapsed_s * observation.is_inferred if self._off_road_timer.duration_s else 0.0
        )
        self.on_road_s = self._on_road_timer.update_condition(is_on_road, elapsed_s, tolerance_s, 0.0, timeout_s)

        is_in_addw_area = is_off_road and observation.is_in_addw_area
        self.addw_area_s = self._addw_timer.update_condition(
            is_in_addw_area, elapsed_s, tolerance_s, max_gap_s, timeout_s
        )
        if self.addw_area_s and self.off_road_s <= MAX_TRANSITION_S + lead_in_s:
            self.addw_area_s = self._addw_timer.duration_s = self.off_road_s

        if is_off_road:
            self.off_road_window.add_interval(time_s - elapsed_s - lead_in_s, time_s)
        elif self.on_road_s >= profile.accumulated_reset_s:
            self.off_road_window.clear()
        self.accumulated_s = self.off_road_window.advance_window(time_s - profile.accumulated_window_s)
        if is_off_road is not None:
            self._update_attend_buffer(is_off_road, observation.is_driving_related, elapsed_s, profile)

    def _update_attend_buffer(
        self, is_off_road: bool, is_driving_related: bool, elapsed_s: float, profile: DriverProfile
    ) -> None:
        self._same_state_s = elapsed_s + (self._same_state_s if is_off_road == self._was_off_road else 0.0)
        self._was_off_road = is_off_road
        if is_off_road or self.attend_deficit_s:
            delay_s = profile.attend_free_s if is_driving_related else 0.0 if is_off_road else profile.attend_latency_s
            deficit_change_s = min(max(self._same_state_s - delay_s, 0.0), elapsed_s)
            deficit_s = self.attend_deficit_s + (deficit_change_s if is_off_road else -deficit_change_s)
            self.attend_deficit_s = min(max(deficit_s, 0.0), profile.attend_buffer_s)


class DrowsinessMetrics:
    def __init__(self) -> None:
        self.closed_s = 0.0
        self.open_s = 0.0
        self.perclos: float | None = None
        self.valid_fraction = 0.0  # of the PERCLOS window, with a known eye state
        self._closed_timer = ConditionTimer()
        self._open_timer = ConditionTimer()
        self._valid_window = SlidingIntervalWindow()
        self._long_closure_window = SlidingIntervalWindow()

    def add_observation(
        self, observation: DriverObservation, time_s: float, elapsed_s: float, profile: DriverProfile
    ) -> None:
        is_closed = _IS_CLOSED[observation.eye_state]
        is_open = None if is_closed is None else not is_closed
        # Under glare, only the blinks may be detected. A short timeout keeps them from adding up to one long closure.
        closure_timeout_s = max(2 * profile.dropout_s, MIN_REOPENING_S)
        self.closed_s = self._closed_timer.update_condition(
            is_closed, elapsed_s, MIN_REOPENING_S, profile.dropout_s, closure_timeout_s
        )
        self.open_s = self._open_timer.update_condition(
            is_open, elapsed_s, profile.tolerance_s, 0.0, profile.degraded_s
        )

        if is_closed is not None:
            self._valid_window.add_interval(time_s - elapsed_s, time_s)
        if self.closed_s > profile.perclos_blink_s:
            self._long_closure_window.add_interval(time_s - self.closed_s, time_s)
        window_start_s = time_s - profile.perclos_window_s
        valid_duration_s = self._valid_window.advance_window(window_start_s)
        long_closure_s = self._long_closure_window.advance_window(window_start_s)
        self.valid_fraction = valid_duration_s / profile.perclos_window_s
        self.perclos = (
            min(long_closure_s / valid_duration_s, 1.0) if self.valid_fraction >= profile.perclos_min_valid else None
        )
