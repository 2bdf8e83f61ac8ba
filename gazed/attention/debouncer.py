"""Debounce a categorical signal: the zone, the area of interest, eye closure or presence."""

import math
from typing import NamedTuple

MAX_BLINK_S = 0.5  # a longer loss of gaze is not attributed to a blink
# An interval without any tick, as while the process is suspended, is not evidence that the subject has left.
STALL_RANGE_S = (0.5, 10.0)


class StateTransition(NamedTuple):
    value: str
    is_start: bool  # otherwise the value has ended
    start_s: float
    duration_s: float
    lost: bool = False  # the value ended while there was no data


class StateDebouncer:
    """A value becomes active after `enter_s`, and inactive after `leave_s` of other values or `dropout_s` without data.

    Each sample counts with its duration, so isolated outliers neither start nor end a value. A transition is
    backdated to the midpoint between the samples before and after it.
    """

    def __init__(self, enter_s: float, leave_s: float, dropout_s: float) -> None:
        self.enter_s = enter_s
        self.leave_s = leave_s
        self.dropout_s = dropout_s
        self.active_value: str | None = None
        self.start_s = 0.0  # of the active value
        self._end_s = -math.inf  # of the active or the previous value, as observed so far
        self._last_valid_s = -math.inf
        self._mismatch_s = 0.0  # net time with values other than the active one
        self._candidate: str | None = None
        self._candidate_support_s = 0.0  # net time with the candidate value
        self._candidate_start_s = 0.0

    def update_value(
        self, time_s: float, elapsed_s: float, value: str | None, is_valid: bool
    ) -> tuple[StateTransition, ...]:
        """Return the transitions that this sample causes.

        `value` is ignored unless `is_valid`; a `value` of None means no category.
        """
        transitions = self.end_active_value(lost=True) if time_s - self._last_valid_s > self.dropout_s else ()
        if not is_valid:
            return transitions
        self._last_valid_s = time_s
        if value == self.active_value:
            if value is not None:
                self._end_s = time_s + elapsed_s / 2
            if self._mismatch_s or self._candidate_support_s:
                self._mismatch_s = max(self._mismatch_s - elapsed_s, 0.0)
                self._candidate_support_s = max(self._candidate_support_s - elapsed_s, 0.0)
            return transitions
        self._mismatch_s += elapsed_s
        self._update_candidate(time_s, elapsed_s, value)
        if value is not None and value == self._candidate and self._candidate_support_s >= self.enter_s:
            transitions += self.end_active_value()
            # A short gap after the previous value is the movement to the new one, and is counted as part of it.
            is_contiguous = self._candidate_start_s - self._end_s <= self.leave_s
            self.active_value = value
            self.start_s = self._end_s if is_contiguous else self._candidate_start_s
            self._end_s = time_s + elapsed_s / 2
            return (*transitions, StateTransition(value, True, self.start_s, time_s - self.start_s))
        if self._mismatch_s >= self.leave_s:
            transitions += self._deactivate_value(lost=False)
        return transitions

    def extend_dropout(self, duration_s: float) -> None:
        """Exclude the last `duration_s` from the time without data."""
        self._last_valid_s += duration_s

    def end_active_value(self, lost: bool = False) -> tuple[StateTransition, ...]:
        """End the active value, if there is one, and reset the candidate's accumulated duration to 0."""
        self._candidate_support_s = 0.0
        return self._deactivate_value(lost)

    def _deactivate_value(self, lost: bool) -> tuple[StateTransition, ...]:
        value = self.active_value
        self.active_value = None
        self._mismatch_s = 0.0
        if value is None:
            return ()
        return (StateTransition(value, False, self.start_s, self._end_s - self.start_s, lost),)

    def _update_candidate(self, time_s: float, elapsed_s: float, value: str | None) -> None:
        """Run one step of a time-weighted Boyer-Moore majority vote among the inactive values."""
        if value == self._candidate and self._candidate_support_s:
            self._candidate_support_s += elapsed_s
        elif self._candidate is not None and self._candidate_support_s > elapsed_s:
            self._candidate_support_s -= elapsed_s
        else:
            self._candidate = value
            self._candidate_support_s = elapsed_s
            self._candidate_start_s = time_s - elapsed_s / 2
