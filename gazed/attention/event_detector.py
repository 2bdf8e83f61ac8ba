"""Detect the events that need neither areas nor a driver profile: presence, blinks, glances and eye movements."""

import math

from gazed.attention.debouncer import MAX_BLINK_S, STALL_RANGE_S, StateDebouncer, StateTransition
from gazed.attention.eye_movements.detector import EyeMovementDetector
from gazed.attention.settings import AttentionSettings
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import Sample
from gazed.protocol.events import Blink, Event, EyeClosureState, Glance, Presence
from gazed.rig import Rig

MIN_PRESENCE_S = 0.1  # rejects a face that is detected in a single frame
EYE_CLOSURE_DEBOUNCE_S = 0.03  # eyelids need longer than this to close or to open


def combine_eye_states(sample: Sample) -> EyeClosureState:
    """Return "open" if either eye is open (as in a wink), else "closed" if either is closed, else "unknown"."""
    eye_states = (sample.left.state, sample.right.state)
    return "open" if "open" in eye_states else "closed" if "closed" in eye_states else "unknown"


class GazeEventDetector:
    def __init__(self, rig: Rig, settings: AttentionSettings) -> None:
        self.presence_debouncer = StateDebouncer(MIN_PRESENCE_S, 0.0, settings.leave_after_s)
        self.glance_debouncer = StateDebouncer(settings.min_glance_s, settings.min_glance_s, MAX_BLINK_S)
        self.movement_detector = EyeMovementDetector(SurfaceIntersector(rig), settings)
        self._closure_debouncer = StateDebouncer(EYE_CLOSURE_DEBOUNCE_S, EYE_CLOSURE_DEBOUNCE_S, MAX_BLINK_S)
        self._last_face_s = -math.inf  # of the previous sample, if it had a face

    def process_sample(
        self, sample: Sample, has_gaze: bool, zone: str | None, eye_state: EyeClosureState, elapsed_s: float
    ) -> list[Event]:
        time_s = sample.time_s
        is_closed = eye_state == "closed"
        has_face = has_gaze or sample.head is not None
        if STALL_RANGE_S[0] < time_s - self._last_face_s <= STALL_RANGE_S[1]:
            self.presence_debouncer.extend_dropout(time_s - self._last_face_s)
        self._last_face_s = time_s if has_face else -math.inf
        events: list[Event] = []
        for transition in self.presence_debouncer.update_value(time_s, elapsed_s, "present", has_face):
            events.append(_make_presence_event(transition, time_s))
        events += self.movement_detector.process_sample(sample, is_closed)
        closure_state = "closed" if is_closed else None
        for transition in self._closure_debouncer.update_value(
            time_s, elapsed_s, closure_state, eye_state != "unknown"
        ):
            events.append(_make_blink_event(transition, time_s))
        for transition in self.glance_debouncer.update_value(time_s, elapsed_s, zone, has_gaze):
            events.append(_make_glance_event(transition, time_s))
        return events

    def reconfigure(self, rig: Rig, settings: AttentionSettings, time_s: float) -> list[Event]:
        """Apply `rig` and `settings`, and return the end event of the current fixation.

        The presence and glance states are preserved.
        """
        events = self.movement_detector.end_movement(time_s)
        self.movement_detector = EyeMovementDetector(SurfaceIntersector(rig), settings)
        self.presence_debouncer.dropout_s = settings.leave_after_s
        self.glance_debouncer.enter_s = self.glance_debouncer.leave_s = settings.min_glance_s
        return events

    def end_open_intervals(self, time_s: float) -> list[Event]:
        events = self.movement_detector.end_movement(time_s)
        for debouncer, make_event in (
            (self._closure_debouncer, _make_blink_event),
            (self.glance_debouncer, _make_glance_event),
            (self.presence_debouncer, _make_presence_event),
        ):
            events += [make_event(transition, time_s) for transition in debouncer.end_active_value(lost=True)]
        return events


def _make_presence_event(transition: StateTransition, time_s: float) -> Event:
    return Presence(
        time_s=time_s,
        start_s=transition.start_s,
        duration_s=transition.duration_s,
        phase="arrive" if transition.is_start else "leave",
    )


def _make_blink_event(transition: StateTransition, time_s: float) -> Event:
    return Blink(
        time_s=time_s,
        start_s=transition.start_s,
        duration_s=transition.duration_s,
        phase="start" if transition.is_start else "end",
        lost=transition.lost,
    )


def _make_glance_event(transition: StateTransition, time_s: float) -> Event:
    return Glance(
        time_s=time_s,
        start_s=transition.start_s,
        duration_s=transition.duration_s,
        phase="start" if transition.is_start else "end",
        zone=transition.value,
    )
