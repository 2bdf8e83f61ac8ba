"""Infer phone use from posture: a hand held at the ear or before the face, or repeated glances at the lap."""

import math
from collections import deque

from gazed.attention.driver.metrics import ConditionTimer
from gazed.attention.driver.state_estimator import DriverObservation
from gazed.attention.settings import DriverProfile
from gazed.messages import HandPosition
from gazed.protocol.events import PhonePosition

HAND_GAP_S = 1.0  # a phone hides much of the hand, so detections are intermittent
MIN_LAP_GLANCE_S = 0.7
MIN_LAP_GLANCE_COUNT = 3


class PhoneUseDetector:
    def __init__(self) -> None:
        self.position: PhonePosition | None = None  # set while the rule's condition is true
        self.absent_s = math.inf  # time since the last evidence of a phone
        self._hand_timer = ConditionTimer()
        self._lap_glances: deque[tuple[float, float]] = deque()  # the end time and duration of completed glances
        self._lap_s = 0.0  # duration of the current glance
        self._lap_timer = ConditionTimer()

    def add_observation(
        self,
        observation: DriverObservation,
        hand: HandPosition | None,
        time_s: float,
        elapsed_s: float,
        profile: DriverProfile,
    ) -> None:
        is_hand_raised = hand in ("ear", "face")
        hand_raised_duration_s = self._hand_timer.update_condition(
            is_hand_raised, elapsed_s, HAND_GAP_S, HAND_GAP_S, HAND_GAP_S
        )
        is_lap_use = self._update_lap_glances(observation.is_in_addw_area, time_s, elapsed_s, profile)
        if hand_raised_duration_s >= profile.phone_hand_s:
            self.position = "ear" if hand == "ear" else "face"
        elif is_lap_use:
            self.position = "lap"
        elif self._hand_timer.duration_s < profile.phone_hand_s:
            self.position = None
        self.absent_s = 0.0 if self.position else self.absent_s + elapsed_s

    def _update_lap_glances(self, is_at_lap: bool, time_s: float, elapsed_s: float, profile: DriverProfile) -> bool:
        glances = self._lap_glances
        lap_glance_duration_s = self._lap_timer.update_condition(
            is_at_lap, elapsed_s, profile.tolerance_s, 0.0, math.inf
        )
        if self._lap_s >= MIN_LAP_GLANCE_S and not self._lap_timer.duration_s:
            glances.append((time_s, self._lap_s))
        self._lap_s = self._lap_timer.duration_s
        while glances and glances[0][0] < time_s - profile.accumulated_window_s:
            glances.popleft()
        return (
            lap_glance_duration_s >= MIN_LAP_GLANCE_S
            and len(glances) + 1 >= MIN_LAP_GLANCE_COUNT
            and lap_glance_duration_s + sum(duration_s for _, duration_s in glances) >= profile.phone_lap_s
        )
