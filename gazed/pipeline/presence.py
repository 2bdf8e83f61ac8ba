"""Decides when the tracked subject has left, so that their state must be discarded."""

import copy
import math
from dataclasses import dataclass
from enum import Enum, auto

from gazed.attention.debouncer import STALL_RANGE_S

MIN_GAP_S = 0.2  # a shorter loss of the face is too brief for a change of person
PROFILE_ARRIVAL_TIMEOUT_S = 10.0  # for the subject of a profile that is activated while nobody is present


class PresenceChange(Enum):
    DEPARTED = auto()  # absent for longer than `forget_after_s`, or replaced by another person
    RETURNED = auto()  # a new track within `forget_after_s`, which is assumed to be the same subject
    ARRIVAL_TIMED_OUT = auto()  # no subject has arrived within the timeout; repeated in each tick until one does


@dataclass(slots=True)
class PresenceState:
    present: bool = False
    track_id: int | None = None  # of the current subject; None until one is detected
    time_s: float = -math.inf  # of the last tick
    last_seen_s: float = -math.inf  # of the last detection, or of the start of the arrival timeout


class PresenceMonitor:
    def __init__(self, dropout_s: float, forget_after_s: float) -> None:
        self.state = PresenceState()
        self._dropout_s = dropout_s
        self._forget_after_s = forget_after_s

    def update_presence(self, time_s: float, track_id: int | None, is_idle: bool = False) -> PresenceChange | None:
        """Advance to the tick at `time_s`. `track_id` is None if no face is detected.

        An idle tick has no frame, so the last frame's subject counts as present for up to `dropout_s`.
        """
        state = self.state
        if state.time_s == -math.inf:
            state.last_seen_s = time_s
        absence_duration_s = time_s - state.last_seen_s
        state.time_s = time_s
        state.present = (state.present and absence_duration_s <= self._dropout_s) if is_idle else track_id is not None

        presence_change = None
        if state.track_id is None:
            if absence_duration_s > max(self._forget_after_s, PROFILE_ARRIVAL_TIMEOUT_S):
                presence_change = PresenceChange.ARRIVAL_TIMED_OUT
        elif absence_duration_s > self._forget_after_s or track_id not in (None, state.track_id):
            has_returned = self._dropout_s < absence_duration_s <= self._forget_after_s
            presence_change = PresenceChange.RETURNED if has_returned else PresenceChange.DEPARTED
            state.track_id = None
        if track_id is not None:
            state.track_id = track_id
            state.last_seen_s = time_s
        return presence_change

    def skip_stall(self, time_s: float) -> float:
        """If `time_s` ends a stall within `STALL_RANGE_S`, exclude it from the absence duration.

        Return the duration of that stall, or 0 if there is none or no subject is present.
        """
        state = self.state
        stall_duration_s = time_s - state.time_s
        if not (STALL_RANGE_S[0] < stall_duration_s <= STALL_RANGE_S[1] and state.present):
            return 0.0
        state.last_seen_s += stall_duration_s
        state.time_s = time_s
        return stall_duration_s

    def follows_gap(self, time_s: float) -> bool:
        """Return whether a face at `time_s` would end an absence longer than `MIN_GAP_S`.

        The subject may have changed during such an absence.
        """
        state = self.state
        return state.last_seen_s < state.time_s and time_s - state.last_seen_s > MIN_GAP_S

    def start_arrival_timeout(self) -> None:
        """If no subject is present, restart the absence timeout and treat the next track as the current subject."""
        if not self.state.present:
            self.state.track_id = None
            self.state.last_seen_s = self.state.time_s

    def reset(self) -> None:
        self.state = PresenceState()

    def snapshot_state(self) -> PresenceState:
        return copy.copy(self.state)

    def restore_state(self, state: PresenceState) -> None:
        self.state = copy.copy(state)
