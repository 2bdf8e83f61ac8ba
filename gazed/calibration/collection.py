"""Collection of the observed frames of each calibration target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from gazed.calibration.appearance_frames import average_fixation
from gazed.calibration.fixation_selection import MIN_FIXATION_FRAMES, find_frames_near_median, select_frames_for_target
from gazed.calibration.frames import PackedFrame, compute_eye_angles_deg, compute_gaze_errors_deg, exclude_side
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures
from gazed.gaze.appearance_correction import AppearanceFrame, combine_eyes
from gazed.gaze.fusion import DEFAULT_FOCUS_MM
from gazed.gaze.pccr.observation import EyeObservations
from gazed.messages import EyeSample
from gazed.numeric.angles import Vector

MAX_TARGET_COUNT = 100
MAX_STATIC_TARGET_FRAMES = 600  # later frames of the same target are ignored
MAX_TOTAL_FRAMES = 20_000
MAX_PATH_POINTS = 20_000

REACTION_TIME_S = 0.3
STEADY_WINDOW_S = 0.5
MIN_STEADY_FRACTION = 0.8
MAX_STEADY_ERROR_DEG = 7.0
MAX_STEADY_APPEARANCE_ERROR_DEG = 20.0

# Reasons why an eye is not solved in a frame, as they appear in the calibration report.
FAULT_NO_FACE = "no face was detected"
FAULT_SUBJECT_LEFT = "the subject left"
FAULT_EYE_CLOSED = "the eye was closed"
FAULT_NO_PUPIL = "no pupil was detected"
FAULT_NO_GLINTS = "no glints were detected"
FAULT_GLINT_MISMATCH = "the glints did not match the rig's LEDs"

PathPoint = tuple[float, float, float, float]  # time_s, then x, y and z in mm
FaultCounts = dict[str, int]  # number of frames by reason
TimedFrame = TypeVar("TimedFrame", PackedFrame, AppearanceFrame)


@dataclass
class CalibrationTarget:
    moving: bool
    path: list[PathPoint]  # a static target has one point
    frames: list[PackedFrame] = field(default_factory=list)
    fault_counts: tuple[FaultCounts, FaultCounts] = field(default_factory=lambda: ({}, {}))  # left and right eye
    appearance_frames: list[AppearanceFrame] = field(default_factory=list)  # `frames` has those of the glints

    @property
    def frame_count(self) -> int:
        """The larger of the lengths of `frames` and `appearance_frames`."""
        return max(len(self.frames), len(self.appearance_frames))

    @property
    def point_mm(self) -> Vector:
        """The first position in `path`."""
        return self.path[0][1:]

    def copy(self) -> "CalibrationTarget":
        left_counts, right_counts = self.fault_counts
        fault_counts = dict(left_counts), dict(right_counts)
        return CalibrationTarget(
            self.moving, list(self.path), list(self.frames), fault_counts, list(self.appearance_frames)
        )

    def exclude_eye(self, side: int) -> "CalibrationTarget":
        """Return a copy without the data of the eye `side`."""
        appearance_frames = [
            frame._replace(estimates=estimates)
            for frame in self.appearance_frames
            if (estimates := tuple(estimate for estimate in frame.estimates if estimate.side != side))
        ]
        return replace(self, frames=exclude_side(self.frames, side), appearance_frames=appearance_frames)


@dataclass
class CalibrationCollector:
    targets: list[CalibrationTarget] = field(default_factory=list)
    active_index: int | None = None  # of the target that is displayed
    frame_count: int = 0  # of all targets

    @property
    def active_target(self) -> CalibrationTarget | None:
        return None if self.active_index is None else self.targets[self.active_index]

    def copy(self) -> "CalibrationCollector":
        """Return a copy that another thread may read while collection continues."""
        return CalibrationCollector([target.copy() for target in self.targets], self.active_index, self.frame_count)

    def show_target(self, time_s: float, point_mm: Vector, moving: bool) -> None:
        """Start a new target or, if `moving` is true and the active target is also moving, extend the active target's
        path.
        """
        target = self.active_target
        if moving and target is not None and target.moving:
            if len(target.path) >= MAX_PATH_POINTS:
                raise GazedError(
                    f"the moving target has reached the limit of {MAX_PATH_POINTS} points; call calibration.finish"
                )
            if target.path[-1][0] >= time_s:
                target.path.pop()
            target.path.append((time_s, *point_mm))
            return
        if len(self.targets) >= MAX_TARGET_COUNT:
            raise GazedError(
                f"the calibration has reached the limit of {MAX_TARGET_COUNT} targets; for a path, set moving to true"
            )
        self.active_index = len(self.targets)
        self.targets.append(CalibrationTarget(moving, [(time_s, *point_mm)]))

    def redo_target(self, time_s: float, index: int) -> None:
        """Discard the frames of the static target `index`, and make it the active target."""
        if index >= len(self.targets):
            raise GazedError(f"target: index {index} is out of range for {len(self.targets)} targets, numbered from 0")
        target = self.targets[index]
        if target.moving:
            raise GazedError(f"target: {index} is a moving target, which cannot be repeated; call calibration.start")
        self.frame_count -= target.frame_count
        self.targets[index] = CalibrationTarget(False, [(time_s, *target.point_mm)])
        self.active_index = index

    def add_frame(
        self,
        time_s: float,
        eyes: Sequence[EyeFeatures],
        samples: Sequence[EyeSample],
        observations: EyeObservations | None,
        appearance: AppearanceFrame | None = None,
    ) -> None:
        """Add a frame to the active target. Without a face, `eyes` and `samples` are empty."""
        target = self.active_target
        if target is None:
            return
        for eye_index, fault_counts in enumerate(target.fault_counts):
            if not samples or samples[eye_index].direction is None:
                fault = _classify_fault(eyes[eye_index]) if eyes else FAULT_NO_FACE
                fault_counts[fault] = fault_counts.get(fault, 0) + 1
        previous_count = target.frame_count
        max_count = math.inf if target.moving else MAX_STATIC_TARGET_FRAMES
        if self.frame_count >= MAX_TOTAL_FRAMES:
            return
        if observations is not None and any(sample.direction for sample in samples) and len(target.frames) < max_count:
            target.frames.append(PackedFrame(time_s, observations.tobytes()))
        if appearance and len(target.appearance_frames) < max_count:
            target.appearance_frames.append(appearance)
        self.frame_count += target.frame_count - previous_count

    def discard_frames(self) -> None:
        """Discard all frames after the subject has left, since later frames may be of a different subject."""
        for target in self.targets:
            if target.frame_count:
                target.fault_counts = ({FAULT_SUBJECT_LEFT: 1}, {FAULT_SUBJECT_LEFT: 1})
            target.frames = []
            target.appearance_frames = []
        self.frame_count = 0

    def is_gaze_steady(self) -> bool:
        """Return whether the active target is static, and gaze has fixated within `MAX_STEADY_ERROR_DEG` of it for the
        last `STEADY_WINDOW_S`.
        """
        target = self.active_target
        if target is None or target.moving:
            return False
        if 2 * len(target.frames) >= len(target.appearance_frames):
            window_frames = _get_steady_window(target, target.frames)
            return bool(window_frames) and _are_glints_steady(window_frames, target.point_mm)
        appearance_window = _get_steady_window(target, target.appearance_frames)
        return bool(appearance_window) and _is_appearance_steady(appearance_window, target.point_mm)


def _get_steady_window(target: CalibrationTarget, frames: Sequence[TimedFrame]) -> list[TimedFrame]:
    """Return the `frames` of the last `STEADY_WINDOW_S`, and at least `MIN_FIXATION_FRAMES` of them.

    Return an empty list if that window starts before the first frame, or earlier than `REACTION_TIME_S` after the onset
    of `target`.
    """
    if len(frames) < MIN_FIXATION_FRAMES:
        return []
    start_s = min(frames[-1].time_s - STEADY_WINDOW_S, frames[-MIN_FIXATION_FRAMES].time_s)
    if start_s < max(target.path[0][0] + REACTION_TIME_S, frames[0].time_s):
        return []
    return [frame for frame in frames if frame.time_s >= start_s]


def _are_glints_steady(window: Sequence[PackedFrame], point_mm: Vector) -> bool:
    """Return whether `window` is a fixation within `MAX_STEADY_ERROR_DEG` of `point_mm`.

    One eye within that limit suffices, because the other may deviate.
    """
    frames = select_frames_for_target(window, point_mm)
    is_fixating = find_frames_near_median(compute_gaze_errors_deg(frames)).mean() >= MIN_STEADY_FRACTION
    eye_errors_deg = np.median(np.subtract(*compute_eye_angles_deg(frames)), axis=0)[frames["valid"][0]]
    return bool(is_fixating and np.linalg.norm(eye_errors_deg, axis=1).min() < MAX_STEADY_ERROR_DEG)


def _is_appearance_steady(window: Sequence[AppearanceFrame], point_mm: Vector) -> bool:
    rays = [combine_eyes(frame, DEFAULT_FOCUS_MM, 0j) for frame in window]
    fixation = average_fixation(rays, [point_mm] * len(rays))
    if fixation is None or fixation.frame_count < MIN_STEADY_FRACTION * len(rays):
        return False
    return abs(fixation.error_deg) < MAX_STEADY_APPEARANCE_ERROR_DEG


def _classify_fault(eye: EyeFeatures) -> str:
    if eye.state == "closed":
        return FAULT_EYE_CLOSED
    if eye.pupil is None:
        return FAULT_NO_PUPIL
    return FAULT_GLINT_MISMATCH if any(glint.sigma_px > 0 for glint in eye.glints) else FAULT_NO_GLINTS
