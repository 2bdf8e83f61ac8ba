"""Scripts, which give the head pose, the gaze target and the eye state of a simulated subject as functions of time."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gazed.messages import BoundedVector
from gazed.numeric.arrays import FloatArray

BLINK_DURATION_S = 0.2
EYELID_CLOSING_S = 0.05
EYELID_OPENING_S = 0.1
# The main sequence: the duration of a human saccade is linear in its amplitude.
SACCADE_BASE_DURATION_S = 0.021
SACCADE_DURATION_S_PER_DEG = 0.0022

EyeMovementKind = Literal["fixation", "saccade", "pursuit", "blink"]


@dataclass(frozen=True)
class Posture:
    """The state of a subject at one time, in the rig frame."""

    position_mm: BoundedVector  # midpoint between the eyes
    target_mm: BoundedVector = (0.0, 0.0, 0.0)  # gaze target
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0
    openness: float = 1.0  # 0 is closed
    pupil_radius_mm: float = 2.0
    movement: EyeMovementKind = "fixation"

    def __post_init__(self) -> None:
        # Convert arrays to tuples of floats, which support equality tests and serialization.
        for name in ("position_mm", "target_mm"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))


Script = Callable[[float], Posture | None]  # returns None while the subject is absent


class Story:
    """A script that is built from timed transitions, and repeats every `period_s`.

    Each method adds a transition that starts at `time_s` and interrupts the previous transition of the same quantity.
    The transitions of one quantity must be added in chronological order.
    """

    def __init__(self, start: Posture, period_s: float = math.inf) -> None:
        self._period_s = period_s
        self._position_mm = _AnimationTrack(start.position_mm)
        self._target_mm = _AnimationTrack(start.target_mm)
        self._angles_deg = _AnimationTrack((start.yaw_deg, start.pitch_deg, start.roll_deg))
        self._openness = _AnimationTrack(start.openness)
        self._pupil_radius_mm = _AnimationTrack(start.pupil_radius_mm)
        self._presence = _AnimationTrack(1)

    def __call__(self, time_s: float) -> Posture | None:
        time_s = time_s % self._period_s if time_s > 0 else 0.0
        if not self._presence.compute_value(time_s):
            return None
        yaw_deg, pitch_deg, roll_deg = self._angles_deg.compute_value(time_s).tolist()
        eyelid_openness = float(self._openness.compute_value(time_s))
        return Posture(
            position_mm=tuple(self._position_mm.compute_value(time_s).tolist()),
            target_mm=tuple(self._target_mm.compute_value(time_s).tolist()),
            yaw_deg=yaw_deg,
            pitch_deg=pitch_deg,
            roll_deg=roll_deg,
            openness=eyelid_openness,
            pupil_radius_mm=float(self._pupil_radius_mm.compute_value(time_s)),
            movement="blink" if eyelid_openness < 0.5 else self._classify_movement(time_s),
        )

    def look_at(self, time_s: float, target_mm: ArrayLike) -> None:
        """Add a saccade to `target_mm`, whose duration follows from its amplitude."""
        head_position_mm = self._position_mm.compute_value(time_s)
        start_ray = self._target_mm.compute_value(time_s) - head_position_mm
        end_ray = np.asarray(target_mm) - head_position_mm
        amplitude_deg = math.degrees(math.atan2(np.linalg.norm(np.cross(start_ray, end_ray)), start_ray @ end_ray))
        duration_s = SACCADE_BASE_DURATION_S + SACCADE_DURATION_S_PER_DEG * amplitude_deg
        self._target_mm.add_transition(time_s, duration_s, target_mm)

    def pursue(self, time_s: float, target_mm: ArrayLike, duration_s: float) -> None:
        """Add a smooth pursuit, in which the gaze target moves to `target_mm` at constant velocity."""
        self._target_mm.add_transition(time_s, duration_s, target_mm, eased=False)

    def move(self, time_s: float, position_mm: ArrayLike, duration_s: float) -> None:
        self._position_mm.add_transition(time_s, duration_s, position_mm)

    def turn(self, time_s: float, yaw_pitch_roll_deg: ArrayLike, duration_s: float) -> None:
        self._angles_deg.add_transition(time_s, duration_s, yaw_pitch_roll_deg)

    def blink(self, time_s: float, duration_s: float = BLINK_DURATION_S) -> None:
        """Close and reopen the eyelids. A long `duration_s` simulates sleep."""
        reopening_time_s = time_s + max(duration_s - EYELID_OPENING_S, EYELID_CLOSING_S)
        self._openness.add_transition(time_s, EYELID_CLOSING_S, 0)
        self._openness.add_transition(reopening_time_s, EYELID_OPENING_S, 1)

    def dilate(self, time_s: float, pupil_radius_mm: float, duration_s: float) -> None:
        self._pupil_radius_mm.add_transition(time_s, duration_s, pupil_radius_mm)

    def leave(self, time_s: float) -> None:
        """Remove the subject from the scene at `time_s`.

        To move the subject out of the field of view before that, call `move` first.
        """
        self._presence.add_transition(time_s, 0, 0)

    def arrive(self, time_s: float) -> None:
        self._presence.add_transition(time_s, 0, 1)

    def _classify_movement(self, time_s: float) -> EyeMovementKind:
        transition = self._target_mm.find_transition(time_s)
        if time_s >= transition.end_s:
            return "fixation"
        return "saccade" if transition.eased else "pursuit"


@dataclass(frozen=True)
class _AnimationTransition:
    start_s: float
    end_s: float
    start_value: FloatArray
    end_value: FloatArray
    eased: bool  # interpolate with a smoothstep instead of linearly


class _AnimationTrack:
    """One animated quantity, as a chronological list of transitions."""

    def __init__(self, initial_value: ArrayLike) -> None:
        value = np.array(initial_value, float)
        self._transitions = [_AnimationTransition(-math.inf, -math.inf, value, value, eased=False)]

    def add_transition(self, time_s: float, duration_s: float, end_value: ArrayLike, eased: bool = True) -> None:
        previous_start_s = self._transitions[-1].start_s
        if time_s < previous_start_s:
            raise ValueError(
                f"time_s={time_s:g} precedes the previous transition of this quantity at {previous_start_s:g} s; "
                "add transitions in chronological order"
            )
        start_value = self.compute_value(time_s)
        self._transitions.append(
            _AnimationTransition(time_s, time_s + duration_s, start_value, np.array(end_value, float), eased)
        )

    def find_transition(self, time_s: float) -> _AnimationTransition:
        """Return the last transition that starts at or before `time_s`."""
        index = bisect.bisect_right(self._transitions, time_s, key=lambda transition: transition.start_s)
        return self._transitions[index - 1]

    def compute_value(self, time_s: float) -> FloatArray:
        transition = self.find_transition(time_s)
        if time_s >= transition.end_s:
            return transition.end_value
        progress_fraction = (time_s - transition.start_s) / (transition.end_s - transition.start_s)
        if transition.eased:
            progress_fraction = progress_fraction * progress_fraction * (3 - 2 * progress_fraction)
        return transition.start_value + progress_fraction * (transition.end_value - transition.start_value)
