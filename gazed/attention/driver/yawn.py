"""Detect yawns from the mouth opening and the hand position."""

import math

from gazed.attention.driver.metrics import ConditionTimer
from gazed.messages import Sample
from gazed.protocol.events import EventPhase, Yawn

# The face mesh underestimates the opening. Speech can reach these values, but closes the lips several times per second.
PARTED_LIPS_MM = 6.0
OPEN_MOUTH_MM = 10.0
WIDE_MOUTH_MM = 15.0  # an uncovered yawn reaches this opening
MIN_YAWN_S = 1.5
MAX_COVER_DELAY_S = 1.0  # a hand covers a yawn if it arrives within this time after the lips were seen parted
CLOSING_TOLERANCE_S = 0.1  # less than the measurement interval, so one measurement of closed lips resets the timer
END_DELAY_S = 0.6
MAX_GAP_S = 1.0  # without a measurement


class YawnDetector:
    def __init__(self) -> None:
        self.is_yawning = False
        self._timer = ConditionTimer()
        self._start_s = 0.0
        self._end_s = 0.0
        self._last_open_s = -math.inf
        self._is_wide = False
        self._is_covered = False

    def process_sample(self, sample: Sample, elapsed_s: float) -> list[Yawn]:
        time_s, opening_mm = sample.time_s, sample.mouth_opening_mm
        if not self._timer.duration_s and not self.is_yawning:
            self._is_wide = self._is_covered = False
        is_open = None if opening_mm is None else opening_mm >= OPEN_MOUTH_MM
        if sample.hand == "mouth":  # the lips are not measurable behind it
            is_open = self._is_covered or time_s - self._last_open_s <= MAX_COVER_DELAY_S
            self._is_covered = is_open
        elif opening_mm is not None and opening_mm >= PARTED_LIPS_MM and (is_open or not self._is_covered):
            self._last_open_s = time_s
            self._is_wide |= opening_mm >= WIDE_MOUTH_MM
        elif self._is_covered and time_s - self._end_s <= END_DELAY_S:  # the hand detector misses single frames
            is_open = None
        open_duration_s = self._timer.update_condition(is_open, elapsed_s, CLOSING_TOLERANCE_S, MAX_GAP_S, MAX_GAP_S)
        if open_duration_s:
            self._end_s = time_s
        if not self.is_yawning and open_duration_s >= MIN_YAWN_S and (self._is_wide or self._is_covered):
            self.is_yawning = True
            self._start_s = time_s - open_duration_s
            return [self._make_event("start", time_s)]
        return self.end_yawn(time_s) if time_s - self._end_s > END_DELAY_S and not self._timer.duration_s else []

    def end_yawn(self, time_s: float) -> list[Yawn]:
        if not self.is_yawning:
            return []
        self.is_yawning = False
        return [self._make_event("end", time_s)]

    def _make_event(self, phase: EventPhase, time_s: float) -> Yawn:
        duration_s = self._end_s - self._start_s
        return Yawn(time_s=time_s, start_s=self._start_s, duration_s=duration_s, phase=phase, covered=self._is_covered)
