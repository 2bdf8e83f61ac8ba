"""Applies a subject's calibration and hints to the output of the source `appearance`, whichever model computed it.

The corrections are functions of the gaze relative to the head, so that they remain valid when the head turns. Angles
are azimuthal projections, as in `residual_correction`.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.gaze.fusion import INTER_EYE_BIAS_CORRELATION, GazeEstimate, combine_variances, transfer_ray
from gazed.gaze.inputs import FrameObservations
from gazed.gaze.residual_correction import AnglePair, PositiveAngleDeg, ResidualCorrection, offset_direction
from gazed.head.pose import Head
from gazed.numeric.angles import Vector, angles_deg_to_direction, project_azimuthal_deg, unproject_azimuthal_deg

HEAD_POSE_SIGMA_DEG = 20.0  # over this change from the calibrated head pose, the variance returns to the model's
NON_AFFINE_ERROR_FRACTION = 0.7  # of the source's sigma, which hints do not remove
INVERSION_ITERATION_COUNT = 5
MIN_TRAINING_INTERVAL_S = 0.1  # the model trains less often than this, so other frames need no inversion

_DISPARITY_SIGNS = {0: 0.5, 1: -0.5, None: 0.0}  # by side


class AppearanceCalibration(StrictStruct, frozen=True):
    model_id: Annotated[str, Meta(max_length=64)]  # of the models whose output was calibrated
    correction: ResidualCorrection
    disparity_deg: AnglePair  # the left eye's mean error minus the right eye's
    head_deg: AnglePair  # the mean forward direction of the head
    model_sigma_deg: PositiveAngleDeg  # the mean sigma that the model reported


class AppearanceFrame(NamedTuple):
    """The uncorrected estimates of the source `appearance` in one frame. There is at least one."""

    time_s: float
    origin_mm: Vector  # midway between the eyes
    head_deg: complex
    estimates: tuple[GazeEstimate, ...]


class AppearanceRay(NamedTuple):
    """The combined gaze of an `AppearanceFrame`. Variances are per axis, in rad²."""

    time_s: float
    origin_mm: Vector
    gaze_deg: complex
    input_deg: complex  # the uncorrected gaze relative to the head, which is the argument of the corrections
    noise_variance: float
    bias_variance: float


class HintCorrection(NamedTuple):
    """An affine correction. Each tuple has the terms for 1, x and y, where `input_deg` is x + 1j * y."""

    coefficients: tuple[complex, complex, complex]
    covariance: tuple[tuple[float, ...], ...]  # of the coefficients per axis, scaled to give rad²

    def get_offset_deg(self, relative_gaze_deg: complex) -> complex:
        constant_term, horizontal_gain, vertical_gain = self.coefficients
        return constant_term + horizontal_gain * relative_gaze_deg.real + vertical_gain * relative_gaze_deg.imag

    def compute_variance(self, relative_gaze_deg: complex) -> float:
        """Return the variance of the offset per axis, in rad²."""
        terms = _, x, y = 1.0, relative_gaze_deg.real, relative_gaze_deg.imag
        return sum(term * (row[0] + row[1] * x + row[2] * y) for term, row in zip(terms, self.covariance, strict=True))


@dataclass(slots=True)
class AppearanceCorrectorState:
    hints: HintCorrection | None = None
    last_training_s: float = -math.inf


class AppearanceCorrector:
    def __init__(self, calibration: AppearanceCalibration | None = None) -> None:
        self._calibration = calibration
        self._disparity_deg = complex(*calibration.disparity_deg) if calibration else 0j
        self._state = AppearanceCorrectorState()

    def set_hint_correction(self, hints: HintCorrection | None) -> None:
        self._state.hints = hints

    def correct_estimates(
        self,
        estimates: list[GazeEstimate],
        observations: FrameObservations,
        origin_mm: Vector,
        focus_distance_mm: float,
    ) -> tuple[list[GazeEstimate], AppearanceRay | None]:
        """Replace the appearance estimates by one corrected estimate. Also return their ray, without the hints."""
        frame = make_appearance_frame(estimates, observations, origin_mm)
        if frame is None:
            return estimates, None
        ray = self._apply_calibration(combine_eyes(frame, focus_distance_mm, self._disparity_deg), frame.head_deg)
        hint_correction = self._state.hints
        if not (self._calibration or hint_correction):
            return estimates, ray
        gaze_angles_deg, bias_variance = ray.gaze_deg, ray.bias_variance
        if hint_correction:
            gaze_angles_deg += hint_correction.get_offset_deg(ray.input_deg)
            bias_variance = NON_AFFINE_ERROR_FRACTION**2 * bias_variance + hint_correction.compute_variance(
                ray.input_deg
            )
        direction = unproject_azimuthal_deg(gaze_angles_deg)
        corrected_estimate = GazeEstimate("appearance", None, origin_mm, direction, ray.noise_variance, bias_variance)
        return [corrected_estimate, *(estimate for estimate in estimates if estimate.source != "appearance")], ray

    def make_training_targets(
        self, validated_estimates: Sequence[GazeEstimate], observations: FrameObservations
    ) -> Sequence[GazeEstimate]:
        """Return the outputs that the corrections would map to `validated_estimates`, or none if no training is due.

        A model that was trained on `validated_estimates` itself would learn the same correction, which would then apply
        twice.
        """
        state = self._state
        if not (self._calibration or state.hints):
            return validated_estimates
        if abs(observations.time_s - state.last_training_s) < MIN_TRAINING_INTERVAL_S:
            return ()
        state.last_training_s = observations.time_s
        gaze_angles_deg = sum(project_azimuthal_deg(estimate.direction) for estimate in validated_estimates) / len(
            validated_estimates
        )
        relative_gaze_deg = gaze_angles_deg - project_head_direction_deg(observations.head)
        offset_deg = 0j
        for _ in range(INVERSION_ITERATION_COUNT):
            offset_deg = self._get_offset_deg(relative_gaze_deg - offset_deg)
        return [
            estimate._replace(
                direction=offset_direction(
                    estimate.direction, _DISPARITY_SIGNS[estimate.side] * self._disparity_deg - offset_deg
                )
            )
            for estimate in validated_estimates
        ]

    def reset(self) -> None:
        """Reset the state, except for the hint correction, which is retained like the eye parameters."""
        self._state.last_training_s = -math.inf

    def snapshot_state(self) -> AppearanceCorrectorState:
        return copy.copy(self._state)

    def restore_state(self, state: AppearanceCorrectorState) -> None:
        self._state = copy.copy(state)

    def _get_offset_deg(self, relative_gaze_deg: complex) -> complex:
        offset_deg = self._calibration.correction.evaluate(relative_gaze_deg)[0] if self._calibration else 0j
        return offset_deg + (self._state.hints.get_offset_deg(relative_gaze_deg) if self._state.hints else 0j)

    def _apply_calibration(self, ray: AppearanceRay, head_angles_deg: complex) -> AppearanceRay:
        calibration = self._calibration
        if calibration is None:
            return ray
        offset_deg, variance = calibration.correction.evaluate(ray.input_deg)
        # The model's variance rises in poor frames, and falls when glints train it. Training and the calibration
        # remove the same errors, so together they do not reduce the variance below that of the better one.
        scaled_variance = variance * ray.bias_variance / math.radians(calibration.model_sigma_deg) ** 2
        head_turn = abs(head_angles_deg - complex(*calibration.head_deg)) / HEAD_POSE_SIGMA_DEG
        head_turn_variance = (1 - math.exp(-0.5 * head_turn * head_turn)) * ray.bias_variance
        variance = max(scaled_variance, min(variance, ray.bias_variance), head_turn_variance)
        return ray._replace(gaze_deg=ray.gaze_deg + offset_deg, bias_variance=variance)


def project_head_direction_deg(head: Head) -> complex:
    return project_azimuthal_deg(angles_deg_to_direction(head.yaw_deg, head.pitch_deg))


def make_appearance_frame(
    estimates: Sequence[GazeEstimate], observations: FrameObservations, origin_mm: Vector
) -> AppearanceFrame | None:
    """Return an `AppearanceFrame`, or None if none of `estimates` is from the source `appearance`."""
    appearance_estimates = tuple(estimate for estimate in estimates if estimate.source == "appearance")
    if not appearance_estimates:
        return None
    return AppearanceFrame(
        observations.time_s, origin_mm, project_head_direction_deg(observations.head), appearance_estimates
    )


def combine_eyes(frame: AppearanceFrame, focus_distance_mm: float, disparity_deg: complex) -> AppearanceRay:
    """Return the inverse-variance mean of the eyes, after removing each one's half of `disparity_deg`."""
    total_precision = 0.0
    weighted_sum_deg = 0j
    for estimate in frame.estimates:
        precision = 1 / (estimate.noise_variance + estimate.bias_variance)
        gaze_angles_deg = project_azimuthal_deg(transfer_ray(estimate, frame.origin_mm, focus_distance_mm))
        weighted_sum_deg += precision * (gaze_angles_deg - _DISPARITY_SIGNS[estimate.side] * disparity_deg)
        total_precision += precision
    gaze_angles_deg = weighted_sum_deg / total_precision
    _, noise_variance, bias_variance = combine_variances(frame.estimates, total_precision, INTER_EYE_BIAS_CORRELATION)
    relative_gaze_deg = gaze_angles_deg - frame.head_deg
    return AppearanceRay(
        frame.time_s, frame.origin_mm, gaze_angles_deg, relative_gaze_deg, noise_variance, bias_variance
    )
