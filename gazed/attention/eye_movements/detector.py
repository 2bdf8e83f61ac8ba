"""Segment gaze with an adaptive velocity threshold, and classify each burst above it as a saccade or as noise."""

import math
from collections import deque

from gazed.attention.eye_movements.fixations import FixationDetector
from gazed.attention.eye_movements.gaze_history import SIGNIFICANCE_SIGMAS, GazeHistory, GazePoint
from gazed.attention.eye_movements.saccades import is_plausible_saccade, is_significant_shift, measure_saccade
from gazed.attention.settings import AttentionSettings
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import Sample
from gazed.protocol.events import Event, EyeMovementType

# The velocity is a finite difference. Its time span grows with the noise, but stays shorter than a saccade.
MIN_VELOCITY_SPAN_S = 0.007
MAX_VELOCITY_SPAN_S = 0.03
RECENT_WINDOW_S = 0.04
MIN_RECENT_POINT_COUNT = 3
BURST_END_DELAY_S = 0.015  # a burst ends after this long below the velocity threshold
MAX_BURST_S = 0.3  # longer than any saccade
MAX_GAP_S = 0.11  # tolerates one dropped frame at 20 Hz
MIN_BLINK_GAP_S = 0.02  # a longer loss of gaze may have been caused by the eyelids
SETTLING_TIME_S = 0.04  # after a loss of gaze or a saccade, movement is an eyelid artefact or post-saccadic oscillation


class EyeMovementDetector:
    def __init__(self, intersector: SurfaceIntersector, settings: AttentionSettings) -> None:
        self._threshold_deg_per_s = settings.saccade_deg_per_s
        self._history = GazeHistory()
        self._fixation_detector = FixationDetector(intersector, settings)
        self._recent_points: deque[GazePoint] = deque()
        self._pre_burst_points: list[GazePoint] = []
        self._burst_points: list[GazePoint] = []
        self._post_burst_points: list[GazePoint] = []
        self._suppress_saccades_until_s = -math.inf
        self._ignore_samples_until_s = -math.inf

    @property
    def movement_type(self) -> EyeMovementType:
        return "saccade" if self._burst_points else self._fixation_detector.movement_type

    def process_sample(self, sample: Sample, is_closed: bool) -> list[Event]:
        """Return the fixation and saccade events that `sample` causes. `is_closed` is true during an eye closure."""
        time_s = sample.time_s
        recent_points = self._recent_points
        events: list[Event] = []
        if is_closed:
            self._ignore_samples_until_s = time_s + SETTLING_TIME_S
        if recent_points and (is_closed or time_s - recent_points[-1].time_s > MAX_GAP_S):
            events += self.end_movement(time_s)
        if (
            not (sample.origin_mm and sample.direction)
            or sample.source == "head"
            or time_s < self._ignore_samples_until_s
        ):
            if not recent_points or time_s - recent_points[-1].time_s > MIN_BLINK_GAP_S:
                self._suppress_saccades_until_s = time_s + SETTLING_TIME_S
            return events

        gaze_point = self._history.add_sample(sample, sample.origin_mm, sample.direction)
        if self._exceeds_velocity_threshold(gaze_point):
            self._pre_burst_points = self._pre_burst_points or list(recent_points)
            self._burst_points += [*self._post_burst_points, gaze_point]
            self._post_burst_points = []
            if time_s - self._burst_points[0].time_s > MAX_BURST_S:
                events += self.end_movement(time_s)
        elif self._burst_points:
            self._post_burst_points.append(gaze_point)
            if time_s - self._burst_points[-1].time_s >= BURST_END_DELAY_S:
                events += self._classify_burst(time_s)
        else:
            events += self._fixation_detector.add_point(gaze_point, time_s)
        recent_points.append(gaze_point)
        while len(recent_points) > MIN_RECENT_POINT_COUNT and time_s - recent_points[0].time_s > RECENT_WINDOW_S:
            recent_points.popleft()
        return events

    def end_movement(self, time_s: float) -> list[Event]:
        """Handle a loss of gaze: discard any burst, and return the end event of the current fixation."""
        events: list[Event] = []
        if self._recent_points:
            end_s = (self._pre_burst_points or self._recent_points)[-1].time_s
            events = self._fixation_detector.end_candidate(time_s, end_s)
        self._history.mark_gap()
        self._recent_points.clear()
        self._clear_burst()
        return events

    def _clear_burst(self) -> None:
        self._pre_burst_points = []
        self._burst_points = []
        self._post_burst_points = []

    def _exceeds_velocity_threshold(self, gaze_point: GazePoint) -> bool:
        """Return whether the step to `gaze_point` exceeds the velocity and noise thresholds.

        These are `_threshold_deg_per_s` and `SIGNIFICANCE_SIGMAS * gaze_point.noise_deg`. The step must exceed them
        both before and after the pursuit velocity is subtracted.
        """
        if not self._recent_points:
            return False
        noise_threshold_deg = SIGNIFICANCE_SIGMAS * gaze_point.noise_deg
        span_s = min(max(noise_threshold_deg / self._threshold_deg_per_s, MIN_VELOCITY_SPAN_S), MAX_VELOCITY_SPAN_S)
        for earlier_point in reversed(self._recent_points):
            if gaze_point.time_s - earlier_point.time_s >= span_s:
                break
        span_s = min(max(gaze_point.time_s - earlier_point.time_s, span_s), MAX_VELOCITY_SPAN_S)
        min_step_deg = max(noise_threshold_deg, self._threshold_deg_per_s * span_s)
        pursuit_deg_per_s = self._fixation_detector.velocity_deg_per_s
        # Without the previous point, the return from a single outlier would be missed.
        for reference_point in (earlier_point, self._recent_points[-1]):
            step_deg = gaze_point.position_deg - reference_point.position_deg
            if (
                abs(step_deg) > min_step_deg
                and abs(step_deg - pursuit_deg_per_s * (gaze_point.time_s - reference_point.time_s)) > min_step_deg
            ):
                return True
        return False

    def _classify_burst(self, time_s: float) -> list[Event]:
        """Return the events of the burst that has just ended, and pass the points after it to the fixation detector."""
        pre_burst_points = self._pre_burst_points
        burst_points = self._burst_points[:-1]
        # The last fast point is already at the target.
        post_burst_points = self._burst_points[-1:] + self._post_burst_points
        self._clear_burst()
        events: list[Event] = []
        candidate_start_s = post_burst_points[0].time_s
        if is_significant_shift(pre_burst_points, post_burst_points, self._fixation_detector.velocity_deg_per_s):
            saccade = measure_saccade(pre_burst_points, burst_points, post_burst_points, self._threshold_deg_per_s)
            saccade_end_s = saccade.start_s + saccade.duration_s
            events += self._fixation_detector.end_candidate(time_s, saccade.start_s)
            sample_period_s = time_s - post_burst_points[-2].time_s
            if saccade.start_s > self._suppress_saccades_until_s and is_plausible_saccade(saccade, sample_period_s):
                events.append(saccade)
                self._suppress_saccades_until_s = saccade_end_s + SETTLING_TIME_S
            candidate_start_s = max(saccade_end_s, (burst_points or pre_burst_points)[-1].time_s)
            # Restart the history at the saccade's target, in place: the caller appends the last point.
            self._recent_points.clear()
            self._recent_points.extend(post_burst_points[:-1])
        for gaze_point in post_burst_points:
            events += self._fixation_detector.add_point(gaze_point, candidate_start_s)
        return events
