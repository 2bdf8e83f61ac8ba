"""Selects and fuses gaze estimates.

If the glint estimates pass validation, only they are used, and they train the appearance model. Otherwise all sources
are fused by inverse variance, and the head pose is the last fallback.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gazed.eyes.features import EyeFeatures, EyeRegion, Pupil
from gazed.eyes.region_network import RegionNetwork
from gazed.gaze.appearance.estimator import AppearanceEstimator, AppearanceEstimatorState
from gazed.gaze.appearance_correction import AppearanceCorrector, AppearanceRay
from gazed.gaze.eye_selection import exclude_estimates
from gazed.gaze.fallback import ObservedGaze, estimate_gaze_from_head
from gazed.gaze.fusion import INTER_EYE_BIAS_CORRELATION, EstimateKey, FusedGaze, GazeEstimate, GazeFusion
from gazed.gaze.inputs import FrameInputs, FrameObservations
from gazed.gaze.ray_origin import RayOriginEstimator
from gazed.gaze.settings import AppearanceModelName
from gazed.gaze.source_transition import SourceTransitionFilter, is_pupil_stationary
from gazed.head.face import Face
from gazed.head.pose import Head
from gazed.numeric.angles import Vector
from gazed.numeric.vector3 import add_scaled, scale_vector, subtract_vectors
from gazed.rig import Rig

SHARED_ERROR_FACTOR = 1.25  # the sources are fused as if independent, but all of them depend on the head tracker
MAX_INTER_EYE_ANGLE_RAD = math.radians(6)  # for one eye to validate the other's single glint
MAX_GLINT_NOISE_VARIANCE = math.radians(2) ** 2  # above this, glints are no better than the other sources

# A single glint may be matched to the wrong LED, or be a spurious reflection.
MISMATCH_PRIOR_ODDS = 1.0
MISMATCH_SIGMA_RAD = math.radians(15)
VALIDATION_PROBABILITY = 0.98
REJECTION_PROBABILITY = 0.5

BLINK_TRANSITION_S = 0.2  # half-closed eyes are often classified as unknown, which must not trigger the head fallback
BLINK_MIN_CLOSED_PROBABILITY = 0.05  # for an open eye, the network's value is usually below 0.01
BLINK_MAX_UNKNOWN_PROBABILITY = 0.02

VALIDATED_GLINTS: tuple[EstimateKey, ...] = ()  # one key for the transition filter, whichever eyes contribute


class GlintEstimates(NamedTuple):
    """The solver's output for one frame."""

    estimates: Sequence[GazeEstimate]  # one per solved eye
    glint_counts: Sequence[int]  # the number of matched glints of each estimate
    left_to_right_mm: Vector
    bias_correlation: float


class SourceSelection(NamedTuple):
    gaze: FusedGaze | None
    validated: Sequence[GazeEstimate] = ()  # the glint estimates that may train the appearance model
    rejected: Sequence[GazeEstimate] = ()  # the glint estimates that are probably mismatched
    appearance_ray: AppearanceRay | None = None  # for hints


@dataclass(slots=True)
class SelectionState:
    origin: RayOriginEstimator
    glint_fusion: GazeFusion = field(default_factory=GazeFusion)
    transition: SourceTransitionFilter = field(default_factory=SourceTransitionFilter)
    glint_bias_variance: float = 0.0  # the other sources are trained on the glints, so they inherit this bias
    last_closed_s: float = -math.inf
    last_eye_gaze: ObservedGaze | None = None  # from any source except the head


@dataclass(frozen=True, slots=True)
class SourceSelectorState:
    selection: SelectionState
    appearance: AppearanceEstimatorState


class GazeSourceSelector:
    def __init__(self, rig: Rig, appearance_model: AppearanceModelName) -> None:
        self.appearance = AppearanceEstimator(rig.camera, appearance_model)
        self._camera_mm = rig.camera.position_mm
        self._min_glint_count = min(len(rig.leds), 2)
        self._state = SelectionState(RayOriginEstimator(self._camera_mm))

    @property
    def glint_fusion(self) -> GazeFusion:
        return self._state.glint_fusion

    def select_gaze(
        self,
        inputs: FrameInputs,
        observations: FrameObservations,
        glints: GlintEstimates,
        corrector: AppearanceCorrector,
        excluded_side: int | None,
    ) -> SourceSelection:
        if self._validate_glint_estimates(glints):
            gaze = self.fuse_glint_estimates(observations.time_s, glints, glints.estimates)
            return SourceSelection(self._use_validated_glints(observations, glints.estimates, gaze), glints.estimates)

        state = self._state
        self.appearance.track_eyeballs(observations, ())
        origin_mm = state.origin.estimate_origin_mm(observations)
        if any(eye.state == "closed" for eye in observations.eyes):
            state.last_closed_s = observations.time_s
        if self._is_probable_blink(inputs, observations):
            return SourceSelection(None)
        estimates = self.appearance.estimate_gaze(inputs, observations, origin_mm)
        estimates = exclude_estimates(estimates, excluded_side)
        estimates, ray = corrector.correct_estimates(estimates, observations, origin_mm, self.glint_fusion.focus_mm)
        return self._fuse_all_sources(estimates, observations, glints, origin_mm)._replace(appearance_ray=ray)

    def fuse_glint_estimates(
        self, time_s: float, glints: GlintEstimates, estimates: Sequence[GazeEstimate]
    ) -> FusedGaze:
        """Fuse `estimates`, a non-empty subset of `glints`, without validating them."""
        return self.glint_fusion.fuse_estimates(time_s, estimates, glints.left_to_right_mm, glints.bias_correlation)

    def reset(self) -> None:
        self._state = SelectionState(RayOriginEstimator(self._camera_mm))
        self.appearance.reset()

    def snapshot_state(self) -> SourceSelectorState:
        return SourceSelectorState(copy.deepcopy(self._state), self.appearance.snapshot_state())

    def restore_state(self, state: SourceSelectorState) -> None:
        self._state = copy.deepcopy(state.selection)
        self.appearance.restore_state(state.appearance)

    def _validate_glint_estimates(self, glints: GlintEstimates) -> bool:
        """Return whether the glint estimates are reliable without confirmation by another source."""
        estimates, glint_counts = glints.estimates, glints.glint_counts
        if not estimates or max(glint_counts) < self._min_glint_count:
            return False
        if min(estimate.noise_variance for estimate in estimates) > MAX_GLINT_NOISE_VARIANCE:
            return False
        if min(glint_counts) > 1:
            return True
        if len(estimates) == 1:
            return False
        return _compute_separation_rad(estimates[0], estimates[1], self.glint_fusion.focus_mm) < MAX_INTER_EYE_ANGLE_RAD

    def _fuse_all_sources(
        self, estimates: list[GazeEstimate], observations: FrameObservations, glints: GlintEstimates, origin_mm: Vector
    ) -> SourceSelection:
        """Test each glint estimate against the pupil and appearance estimates, and fuse the accepted ones with them."""
        focus_distance_mm = self.glint_fusion.focus_mm
        gaze = _fuse_without_offsets(estimates, origin_mm, focus_distance_mm) if estimates else None

        accepted_estimates, rejected_estimates = [], []
        min_probability = 1.0
        for estimate, glint_count in zip(glints.estimates, glints.glint_counts, strict=True):
            match_probability = _compute_match_probability(estimate, glint_count, gaze, focus_distance_mm)
            if match_probability > REJECTION_PROBABILITY:
                accepted_estimates.append(estimate)
                min_probability = min(min_probability, match_probability)
            else:
                rejected_estimates.append(estimate)

        if accepted_estimates:
            glint_gaze = self.fuse_glint_estimates(observations.time_s, glints, accepted_estimates)
            if min_probability > VALIDATION_PROBABILITY and glint_gaze.noise_variance <= MAX_GLINT_NOISE_VARIANCE:
                gaze = self._use_validated_glints(observations, accepted_estimates, glint_gaze)
                return SourceSelection(gaze, accepted_estimates, rejected_estimates)
            glint_origin_mm, direction, noise_variance = glint_gaze[1:4]
            mismatch_variance = (1 - min_probability) * MISMATCH_SIGMA_RAD**2
            estimates.append(
                GazeEstimate("glints", None, glint_origin_mm, direction, noise_variance, mismatch_variance)
            )
            gaze = _fuse_without_offsets(estimates, origin_mm, focus_distance_mm)
        if gaze is None:
            return SourceSelection(self._use_head_fallback(observations, origin_mm), (), rejected_estimates)
        gaze = gaze._replace(bias_variance=SHARED_ERROR_FACTOR * gaze.bias_variance + self._state.glint_bias_variance)
        sources = tuple((estimate.source, estimate.side) for estimate in estimates)
        return SourceSelection(self._smooth_transition(observations, sources, gaze), (), rejected_estimates)

    def _use_validated_glints(
        self, observations: FrameObservations, estimates: Sequence[GazeEstimate], gaze: FusedGaze
    ) -> FusedGaze:
        self.appearance.track_eyeballs(observations, estimates)
        self._state.origin.set_reference(observations, gaze.origin_mm)
        self._state.glint_bias_variance = gaze.bias_variance
        return self._smooth_transition(observations, VALIDATED_GLINTS, gaze)

    def _use_head_fallback(self, observations: FrameObservations, origin_mm: Vector) -> FusedGaze | None:
        if 0 <= observations.time_s - self._state.last_closed_s < BLINK_TRANSITION_S:
            return None
        return estimate_gaze_from_head(observations, origin_mm, self._state.last_eye_gaze)

    def _smooth_transition(
        self, observations: FrameObservations, sources: tuple[EstimateKey, ...], gaze: FusedGaze
    ) -> FusedGaze:
        state = self._state
        if sources != state.transition.sources:
            previous_gaze = state.last_eye_gaze
            previous_direction = None
            if previous_gaze and is_pupil_stationary(previous_gaze.observations, observations):
                previous_direction = previous_gaze.gaze.continuous_direction
            state.transition.start_transition(observations.time_s, sources, gaze, previous_direction)
        gaze = state.transition.apply_offset(observations.time_s, gaze)
        state.last_eye_gaze = ObservedGaze(gaze, observations)
        return gaze

    def _is_probable_blink(self, inputs: FrameInputs, observations: FrameObservations) -> bool:
        """Return whether both eyes may be closed, within `BLINK_TRANSITION_S` of a glint loss or an eye closure.

        Eyelashes can be misclassified as a narrow open eye, so a low `closed_probability` suffices in that interval.
        """
        onset_s = self._state.last_closed_s
        if (previous_gaze := self._state.last_eye_gaze) and previous_gaze.gaze.source == "glints":
            onset_s = max(onset_s, previous_gaze.observations.time_s)
        if not 0 <= observations.time_s - onset_s < BLINK_TRANSITION_S:
            return False
        if not inputs.detections or any(eye.glints for eye in observations.eyes):
            return False
        return all(
            detection.output.closed_probability > BLINK_MIN_CLOSED_PROBABILITY
            and detection.output.unknown_probability < BLINK_MAX_UNKNOWN_PROBABILITY
            for detection in inputs.detections
        )


def warm_up_sources(rig: Rig, appearance_model: AppearanceModelName, region_network: RegionNetwork) -> None:
    """Load the appearance model and compile the kernels of all sources, by running them on a synthetic frame."""
    region = EyeRegion(32.0, 32.0, 2.0)
    head = Head((0.0, 0.0, 600.0), 0.0, 0.0, 0.0, region, region, 0)
    face = Face(np.eye(3, 4), np.eye(3), np.eye(3))
    eye = EyeFeatures("open", 9.0, Pupil(32.0, 32.0, 8.0, 8.0, 0.0, 0.1))
    observations = FrameObservations(0.0, head, face, (eye, eye))
    frame_inputs = FrameInputs(np.zeros((64, 64), np.uint8), face, region_network)
    glint_estimate = GazeEstimate("glints", 0, head.position_mm, (0.0, 0.0, -1.0), 1.0, 1.0)

    appearance_estimator = AppearanceEstimator(rig.camera, appearance_model)
    appearance_estimator.track_eyeballs(observations, [glint_estimate])
    appearance_estimator.train_regressor(frame_inputs, observations, [glint_estimate])
    appearance_estimator.track_eyeballs(observations, [])
    estimates = [glint_estimate, *appearance_estimator.estimate_gaze(frame_inputs, observations, head.position_mm)]
    gaze = _fuse_without_offsets(estimates, head.position_mm, 600.0)
    transition_filter = SourceTransitionFilter()
    transition_filter.start_transition(0.0, VALIDATED_GLINTS, gaze, glint_estimate.direction)
    transition_filter.apply_offset(0.0, gaze)


def _fuse_without_offsets(estimates: Sequence[GazeEstimate], origin_mm: Vector, focus_distance_mm: float) -> FusedGaze:
    """Fuse `estimates` by inverse variance only.

    The biases of these sources change with each saccade, so learned offsets would be invalid.
    """
    first_estimate = estimates[0]
    left_to_right_mm = scale_vector(
        subtract_vectors(first_estimate.origin_mm, origin_mm), 2.0 if first_estimate.side else -2.0
    )
    return GazeFusion(focus_distance_mm).fuse_estimates(0.0, estimates, left_to_right_mm, INTER_EYE_BIAS_CORRELATION)


def _compute_separation_rad(
    first_estimate: GazeEstimate, second_estimate: GazeEstimate | FusedGaze, focus_distance_mm: float
) -> float:
    """Return the angle subtended by the points at the distance `focus_distance_mm` on the rays `first_estimate` and
    `second_estimate`.
    """
    first_point_mm = add_scaled(first_estimate.origin_mm, first_estimate.direction, focus_distance_mm)
    second_point_mm = add_scaled(second_estimate.origin_mm, second_estimate.direction, focus_distance_mm)
    return math.dist(first_point_mm, second_point_mm) / focus_distance_mm


def _compute_match_probability(
    estimate: GazeEstimate, glint_count: int, reference_gaze: FusedGaze | None, focus_distance_mm: float
) -> float:
    """Return the posterior probability that an eye's glints are matched to the correct LEDs, given `reference_gaze`."""
    if glint_count > 1:
        return 1.0
    if not reference_gaze:
        return VALIDATION_PROBABILITY  # accepted, but not validated
    squared_angle = _compute_separation_rad(estimate, reference_gaze, focus_distance_mm) ** 2
    match_variance = reference_gaze.noise_variance + reference_gaze.bias_variance + estimate.noise_variance
    mismatch_variance = match_variance + MISMATCH_SIGMA_RAD**2
    exponent = squared_angle / 2 * (1 / mismatch_variance - 1 / match_variance)
    likelihood_ratio = mismatch_variance / match_variance * math.exp(exponent)
    return likelihood_ratio / (likelihood_ratio + MISMATCH_PRIOR_ODDS)
