"""Decides which eyes contribute to gaze, and follows the fixating eye while the two eyes are misaligned.

The eyes are misaligned if their rays meet at no plausible distance. The fixating eye is the one that stayed still at
the onset, that is nearer to hints, and that is on average nearer to the head's forward direction.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gazed.eyes.features import EyeFeatures
from gazed.gaze.fallback import GAZE_SIGMA_RAD
from gazed.gaze.fusion import GazeEstimate
from gazed.gaze.pccr.eye_model import LEFT, RIGHT
from gazed.head.pose import Head
from gazed.numeric.angles import Vector, angles_deg_to_direction, compute_direction

NEAR_FOCUS_MM = 300.0  # a subject may look at something this near instead of at a surface
# The disparity beyond the range of vergence at which the eyes are misaligned, without noise.
CALIBRATED_THRESHOLD_RAD = math.radians(2.5)
UNCALIBRATED_THRESHOLD_RAD = math.radians(8)
DEVIATION_THRESHOLD_SIGMAS = 2.5
RELEASE_FRACTION = 0.5  # of the threshold; below it the eyes are aligned again
TRANSITION_FRAME_COUNT = 3  # rejects single frames with a wrong feature

BASELINE_TIME_CONSTANT_S = 5.0
BASELINE_TOLERANCE_RAD = math.radians(1)
MAX_ONSET_DURATION_S = 3.0
DECISIVE_ANGLE_RATIO = 1 / 3
NEW_FIXATION_ANGLE_RAD = math.radians(3)

# Contributions to the log odds that the right eye fixates.
ONSET_LOG_ODDS = 5.0
HINT_LOG_ODDS = 3.0
MAX_LOG_ODDS = 8.0
MAX_HINT_AGE_S = 0.25


class EyeSelection(NamedTuple):
    excluded_side: int | None = None
    variance: float = 0.0  # in rad² per axis, for the probability that the excluded eye is the fixating one


class _BinocularFrame(NamedTuple):
    time_s: float
    left: GazeEstimate
    right: GazeEstimate


@dataclass(slots=True)
class EyeSelectorState:
    is_misaligned: bool = False
    contradicting_frame_count: int = 0  # consecutive frames that contradict `is_misaligned`
    deviation_rad: float = 0.0  # between the eyes' points of gaze, in the last misaligned frame
    right_log_odds: float = 0.0
    baseline_disparity_rad: complex | None = None  # a slow mean over aligned frames
    last_frame: _BinocularFrame | None = None
    last_baseline_frame: _BinocularFrame | None = None  # the last one before the disparity changed
    last_fixation_frame: _BinocularFrame | None = None


class EyeSelector:
    def __init__(self, is_calibrated: bool) -> None:
        self._is_calibrated = is_calibrated
        self._state = EyeSelectorState()

    def update_alignment(
        self,
        time_s: float,
        estimates: Sequence[GazeEstimate],
        bias_correlation: float,
        focus_distance_mm: float,
        head: Head | None,
    ) -> None:
        """Process a frame in which both eyes have a reliable estimate."""
        state = self._state
        left_estimate, right_estimate = estimates
        frame = _BinocularFrame(time_s, left_estimate, right_estimate)
        spacing_mm = math.dist(left_estimate.origin_mm, right_estimate.origin_mm)
        if not spacing_mm:
            return
        disparity_rad = _compute_disparity_rad(left_estimate, right_estimate, spacing_mm)
        vergence_rad = disparity_rad.real
        max_vergence_rad = spacing_mm / min(focus_distance_mm, NEAR_FOCUS_MM)
        excess_disparity_rad = math.hypot(max(-vergence_rad, vergence_rad - max_vergence_rad, 0.0), disparity_rad.imag)

        noise_variance = left_estimate.noise_variance + right_estimate.noise_variance
        base_threshold_rad, variance = UNCALIBRATED_THRESHOLD_RAD, noise_variance
        if (
            self._is_calibrated
        ):  # otherwise the bias variance shrinks on the assumption that the eyes converge on a surface
            base_threshold_rad = CALIBRATED_THRESHOLD_RAD
            bias_covariance = bias_correlation * math.sqrt(left_estimate.bias_variance * right_estimate.bias_variance)
            variance += max(left_estimate.bias_variance + right_estimate.bias_variance - 2 * bias_covariance, 0.0)
        threshold_rad = base_threshold_rad + DEVIATION_THRESHOLD_SIGMAS * math.sqrt(variance)
        is_misaligned = excess_disparity_rad > (RELEASE_FRACTION if state.is_misaligned else 1.0) * threshold_rad

        state.contradicting_frame_count += 1
        if is_misaligned == state.is_misaligned:
            state.contradicting_frame_count = 0
        elif state.contradicting_frame_count >= TRANSITION_FRAME_COUNT:
            state.is_misaligned = is_misaligned
            state.contradicting_frame_count = 0
            if is_misaligned:
                self._add_onset_evidence(frame)
        if not is_misaligned:
            self._update_baseline(frame, disparity_rad, noise_variance)
        elif state.is_misaligned:
            state.deviation_rad = abs(disparity_rad - spacing_mm / focus_distance_mm)
            self._add_fixation_evidence(frame, head)
        state.last_frame = frame

    def select_eyes(self, eyes: Sequence[EyeFeatures]) -> EyeSelection:
        state = self._state
        if not state.is_misaligned:
            return EyeSelection()
        fixating_side, deviating_side = (RIGHT, LEFT) if state.right_log_odds >= 0 else (LEFT, RIGHT)
        if eyes[fixating_side].state == "closed" and eyes[deviating_side].state == "open":
            return EyeSelection(None, state.deviation_rad**2 / 2)  # the open eye may or may not take over the fixation
        return EyeSelection(deviating_side, state.deviation_rad**2 / (1 + math.exp(abs(state.right_log_odds))))

    def add_hint(self, time_s: float, point_mm: Vector) -> None:
        """Add `HINT_LOG_ODDS` of evidence that the eye with the smaller gaze error to `point_mm` is fixating.

        The ratio of the two errors must be below `DECISIVE_ANGLE_RATIO`.
        """
        frame = self._state.last_frame
        if self._state.is_misaligned and frame and abs(time_s - frame.time_s) <= MAX_HINT_AGE_S:
            left_error, right_error = (
                math.dist(eye.direction, compute_direction(eye.origin_mm, point_mm)) for eye in frame[1:]
            )
            self._add_evidence(HINT_LOG_ODDS * _compare_angles(left_error, right_error))

    def reset(self) -> None:
        self._state = EyeSelectorState()

    def snapshot_state(self) -> EyeSelectorState:
        return copy.copy(self._state)

    def restore_state(self, state: EyeSelectorState) -> None:
        self._state = copy.copy(state)

    def _update_baseline(self, frame: _BinocularFrame, disparity_rad: complex, noise_variance: float) -> None:
        state = self._state
        if state.baseline_disparity_rad is None or state.last_frame is None:
            state.baseline_disparity_rad = disparity_rad
            return
        disparity_change_rad = disparity_rad - state.baseline_disparity_rad
        weight = min(abs(frame.time_s - state.last_frame.time_s) / BASELINE_TIME_CONSTANT_S, 1.0)
        state.baseline_disparity_rad += weight * disparity_change_rad
        if abs(disparity_change_rad) < BASELINE_TOLERANCE_RAD + DEVIATION_THRESHOLD_SIGMAS * math.sqrt(noise_variance):
            state.last_baseline_frame = frame

    def _add_onset_evidence(self, frame: _BinocularFrame) -> None:
        baseline_frame = self._state.last_baseline_frame
        if baseline_frame and abs(frame.time_s - baseline_frame.time_s) <= MAX_ONSET_DURATION_S:
            evidence = ONSET_LOG_ODDS * _compare_angles(*_measure_motions_rad(baseline_frame, frame))
            if evidence * self._state.right_log_odds < 0:  # in alternating strabismus, earlier onsets do not apply
                self._state.right_log_odds = 0.0
            self._add_evidence(evidence)

    def _add_fixation_evidence(self, frame: _BinocularFrame, head: Head | None) -> None:
        """Add the likelihood ratio of one fixation. Further frames of the same fixation are not independent."""
        previous_frame = self._state.last_fixation_frame
        if previous_frame and max(_measure_motions_rad(previous_frame, frame)) < NEW_FIXATION_ANGLE_RAD:
            return
        self._state.last_fixation_frame = frame
        forward_direction = angles_deg_to_direction(head.yaw_deg, head.pitch_deg) if head else (0.0, 0.0, -1.0)
        left_angle, right_angle = (math.dist(eye.direction, forward_direction) for eye in frame[1:])
        self._add_evidence((left_angle**2 - right_angle**2) / (2 * GAZE_SIGMA_RAD**2))

    def _add_evidence(self, log_odds: float) -> None:
        self._state.right_log_odds = min(max(self._state.right_log_odds + log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)


def exclude_estimates(estimates: list[GazeEstimate], eye_index: int | None) -> list[GazeEstimate]:
    return estimates if eye_index is None else [estimate for estimate in estimates if estimate.side != eye_index]


def _compute_disparity_rad(left_estimate: GazeEstimate, right_estimate: GazeEstimate, spacing_mm: float) -> complex:
    """Return the vergence angle + 1j * the absolute vertical disparity of the two rays."""
    (left_x, left_y, left_z), (right_x, right_y, right_z) = left_estimate.direction, right_estimate.direction
    axis_x = (right_estimate.origin_mm[0] - left_estimate.origin_mm[0]) / spacing_mm
    axis_y = (right_estimate.origin_mm[1] - left_estimate.origin_mm[1]) / spacing_mm
    axis_z = (right_estimate.origin_mm[2] - left_estimate.origin_mm[2]) / spacing_mm
    vergence = (left_x - right_x) * axis_x + (left_y - right_y) * axis_y + (left_z - right_z) * axis_z
    triple_product = (
        axis_x * (left_y * right_z - left_z * right_y)
        + axis_y * (left_z * right_x - left_x * right_z)
        + axis_z * (left_x * right_y - left_y * right_x)
    )
    return complex(vergence, abs(triple_product))


def _measure_motions_rad(previous_frame: _BinocularFrame, current_frame: _BinocularFrame) -> tuple[float, float]:
    return (
        math.dist(previous_frame.left.direction, current_frame.left.direction),
        math.dist(previous_frame.right.direction, current_frame.right.direction),
    )


def _compare_angles(left_angle_rad: float, right_angle_rad: float) -> int:
    """Return 1 if `right_angle_rad` < `DECISIVE_ANGLE_RATIO` * `left_angle_rad`, -1 in the opposite case, else 0."""
    return (right_angle_rad < DECISIVE_ANGLE_RATIO * left_angle_rad) - (
        left_angle_rad < DECISIVE_ANGLE_RATIO * right_angle_rad
    )
