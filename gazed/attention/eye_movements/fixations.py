"""Classify the gaze points between saccades as fixation or smooth pursuit."""

import math
from collections import deque

from gazed.attention.eye_movements.gaze_history import SIGNIFICANCE_SIGMAS, GazePoint
from gazed.attention.settings import AttentionSettings
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.numeric.angles import Vector, project_azimuthal_deg, unproject_azimuthal_deg
from gazed.protocol.events import Event, EventPhase, EyeMovementType, Fixation

REGRESSION_WINDOW_S = 0.5
MIN_REGRESSION_SPAN_S = 0.08  # a shorter window is dominated by post-saccadic oscillation
PURSUIT_HYSTERESIS_RATIO = 0.5  # smooth pursuit ends below this fraction of `pursuit_deg`


class FixationCandidate:
    """A saccade-free segment of gaze, with its mean, its dispersion and a sliding linear regression over time."""

    def __init__(self, start_s: float, first_point: GazePoint) -> None:
        self.start_s = start_s
        self.latest_point = first_point
        self._reference_deg = first_point.position_deg  # offsets are relative to this position
        self._point_count = 0
        self._offset_sum = 0j
        self._squared_offset_sum = 0.0
        self._window: deque[tuple[float, complex]] = deque()  # (time since start_s, offset)
        self._window_time_sum = 0.0
        self._window_squared_time_sum = 0.0
        self._window_offset_sum = 0j
        self._window_product_sum = 0j  # of time * offset
        self._max_tolerance_point = first_point  # within the window

    @property
    def mean_direction(self) -> Vector:
        """The mean gaze direction from the latest eye position, which removes the parallax compensation."""
        latest_point = self.latest_point
        mean_position_deg = self._reference_deg + self._offset_sum / self._point_count
        return unproject_azimuthal_deg(
            project_azimuthal_deg(latest_point.direction) + mean_position_deg - latest_point.position_deg
        )

    @property
    def dispersion_deg(self) -> float:
        variance = self._squared_offset_sum / self._point_count - abs(self._offset_sum / self._point_count) ** 2
        return math.sqrt(max(variance, 0.0))

    def add_point(self, gaze_point: GazePoint) -> None:
        self.latest_point = gaze_point
        max_point = self._max_tolerance_point
        if (
            gaze_point.tolerance_deg >= max_point.tolerance_deg
            or gaze_point.time_s - max_point.time_s > REGRESSION_WINDOW_S
        ):
            self._max_tolerance_point = gaze_point
        age_s = gaze_point.time_s - self.start_s
        offset_deg = gaze_point.position_deg - self._reference_deg
        self._point_count += 1
        self._offset_sum += offset_deg
        self._squared_offset_sum += abs(offset_deg) ** 2

        window = self._window
        window.append((age_s, offset_deg))
        self._window_time_sum += age_s
        self._window_squared_time_sum += age_s * age_s
        self._window_offset_sum += offset_deg
        self._window_product_sum += age_s * offset_deg
        while age_s - window[0][0] > REGRESSION_WINDOW_S:
            expired_age_s, expired_offset_deg = window.popleft()
            self._window_time_sum -= expired_age_s
            self._window_squared_time_sum -= expired_age_s * expired_age_s
            self._window_offset_sum -= expired_offset_deg
            self._window_product_sum -= expired_age_s * expired_offset_deg

    def estimate_velocity(self) -> tuple[complex, float]:
        """Return the regression slope in degrees per second, and the time span of the window.

        The slope is shrunk by the part that noise and the source's tolerance could explain.
        """
        point_count = len(self._window)
        span_s = self._window[-1][0] - self._window[0][0]
        time_sum = self._window_time_sum
        time_sum_of_squares = self._window_squared_time_sum - time_sum * time_sum / point_count
        if span_s < MIN_REGRESSION_SPAN_S or time_sum_of_squares <= 0:
            return 0j, span_s
        velocity_deg_per_s = (
            self._window_product_sum - time_sum * self._window_offset_sum / point_count
        ) / time_sum_of_squares
        squared_speed = abs(velocity_deg_per_s) ** 2
        squared_error = (SIGNIFICANCE_SIGMAS * self.latest_point.noise_deg) ** 2 / time_sum_of_squares
        squared_error += (self._max_tolerance_point.tolerance_deg / span_s) ** 2
        if squared_speed <= squared_error:
            return 0j, span_s
        return velocity_deg_per_s * math.sqrt(1 - squared_error / squared_speed), span_s


class FixationDetector:
    """Emit a start and an end event for each fixation. Smooth pursuit ends a fixation and has no events itself."""

    def __init__(self, intersector: SurfaceIntersector, settings: AttentionSettings) -> None:
        self.movement_type: EyeMovementType = "unknown"
        self.velocity_deg_per_s = 0j  # of the current candidate
        self._intersector = intersector
        self._settings = settings
        self._candidate: FixationCandidate | None = None
        self._fixation_id = -1

    def add_point(self, gaze_point: GazePoint, candidate_start_s: float) -> list[Event]:
        """Return the events that `gaze_point` causes.

        If there is no candidate, one is started at `candidate_start_s`.
        """
        candidate = self._candidate = self._candidate or FixationCandidate(candidate_start_s, gaze_point)
        candidate.add_point(gaze_point)
        self.velocity_deg_per_s, span_s = candidate.estimate_velocity()
        drift_deg = abs(self.velocity_deg_per_s) * span_s
        time_s = gaze_point.time_s
        age_s = time_s - candidate.start_s
        events: list[Event] = []
        if self.movement_type == "pursuit":
            if age_s > REGRESSION_WINDOW_S and drift_deg < PURSUIT_HYSTERESIS_RATIO * self._settings.pursuit_deg:
                events += self.end_candidate(time_s, time_s)
                events += self.add_point(gaze_point, time_s - REGRESSION_WINDOW_S / 2)
        elif drift_deg > self._settings.pursuit_deg:
            if self.movement_type == "fixation":
                # A short fixation was the onset of the pursuit. A longer one ended one regression delay ago.
                is_pursuit_onset = age_s < 2 * REGRESSION_WINDOW_S
                end_s = time_s if is_pursuit_onset else time_s - REGRESSION_WINDOW_S / 2
                events.append(self._make_event(candidate, "end", time_s, end_s, is_pursuit_onset))
            self.movement_type = "pursuit"
        elif self.movement_type == "unknown" and age_s >= self._settings.min_fixation_s:
            self.movement_type = "fixation"
            self._fixation_id += 1
            events.append(self._make_event(candidate, "start", time_s, time_s))
        return events

    def end_candidate(self, time_s: float, end_s: float) -> list[Event]:
        """Discard the candidate. If it was a fixation, return its end event, with the end time `end_s`."""
        events: list[Event] = []
        if self._candidate and self.movement_type == "fixation":
            events.append(self._make_event(self._candidate, "end", time_s, end_s))
        self._candidate = None
        self.movement_type = "unknown"
        self.velocity_deg_per_s = 0j
        return events

    def _make_event(
        self, candidate: FixationCandidate, phase: EventPhase, time_s: float, end_s: float, is_pursuit: bool = False
    ) -> Fixation:
        origin_mm = candidate.latest_point.origin_mm
        direction = candidate.mean_direction
        return Fixation(
            time_s=time_s,
            start_s=candidate.start_s,
            duration_s=max(end_s - candidate.start_s, 0.0),
            phase=phase,
            id=self._fixation_id,
            origin_mm=origin_mm,
            direction=direction,
            hit=self._intersector.intersect_ray(origin_mm, direction),
            dispersion_deg=candidate.dispersion_deg,
            pursuit=is_pursuit,
        )
