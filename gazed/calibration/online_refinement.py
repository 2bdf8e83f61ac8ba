"""Refinement of the eye parameters during tracking, from hints and from binocular vergence.

A hint is an implicit calibration point: a position that the subject has probably just fixated. A vergence constraint
states that the visual axes of both eyes meet the surface at the same point.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gazed.calibration import hints
from gazed.calibration.constraints import (
    WHITENED_SIZE,
    LinearConstraint,
    pack_constraints,
    solve_constraints,
    unpack_constraints,
)
from gazed.calibration.fixation_selection import MIN_FIXATION_FRAMES, find_frames_near_median, select_frames_for_target
from gazed.calibration.frames import PackedFrame, average_frames, compute_gaze_errors_deg, exclude_side
from gazed.calibration.hints import MIN_WINDOW_FIXATION_FRAMES, WINDOW_S
from gazed.calibration.profile import Profile
from gazed.gaze.pccr.eye_model import (
    ALPHA,
    BETA,
    LEFT,
    PARAMETER_COUNT,
    PUPIL_DISTANCE,
    PUPIL_NASAL,
    PUPIL_UP,
    RIGHT,
    get_uncalibrated_prior,
    pack_parameters,
)
from gazed.gaze.pccr.geometry import make_rig_geometry
from gazed.gaze.pccr.observation import EyeObservations
from gazed.gaze.pccr.options import EyeModel, get_model_options
from gazed.gaze.pccr.orientation import NASAL_AXIS
from gazed.gaze.pccr.records import BoolArray
from gazed.gaze.pccr.sensitivity import combine_eye_jacobians, compute_covariance_root, linearize_observations
from gazed.gaze.pccr.solver import GlintSolution
from gazed.messages import Hit, Sample
from gazed.numeric.angles import Vector, project_azimuthal_deg
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig

VERGENCE_INTERVAL_S = 1.0
MAX_VERGENCE_CONSTRAINT_COUNT = 30
VERGENCE_INLIER_PROBABILITY = 0.8
# Sigmas along and perpendicular to the interocular axis. Behind a windscreen, the vergence distance is unknown.
SCREEN_VERGENCE_SIGMAS_RAD = np.radians([0.7, 0.5])
NON_SCREEN_VERGENCE_SIGMAS_RAD = np.radians([90.0, 0.5])


@dataclass
class OnlineRefinementState:
    parameters: FloatArray
    covariance: FloatArray
    whitened_mean: FloatArray = field(default_factory=lambda: np.zeros(WHITENED_SIZE))
    hints: list[LinearConstraint] = field(default_factory=list)
    vergence_constraints: list[LinearConstraint] = field(default_factory=list)
    inlier_hint_count: int = 0
    window: deque[PackedFrame] = field(default_factory=deque)
    next_hint_time_s: float = -math.inf
    next_vergence_time_s: float = -math.inf

    def copy(self) -> "OnlineRefinementState":
        """Return a copy that shares the arrays, which are never modified in place."""
        return replace(
            self,
            hints=list(self.hints),
            vergence_constraints=list(self.vergence_constraints),
            window=deque(self.window),
        )


class OnlineRefinement:
    """The posterior of one subject's eye parameters.

    The prior is `profile`, or the population prior if `profile` is None.
    """

    def __init__(self, rig: Rig, model: EyeModel, profile: Profile | None) -> None:
        self._geometry = make_rig_geometry(rig)
        self._screen_names = {surface.name for surface in rig.surfaces if surface.size_px}
        self._uses_vergence = profile is None and get_model_options(model).refines_from_vergence
        self._correction = profile.glint_correction if profile else None
        if profile is None:
            self._prior_mean, self._prior_covariance = get_uncalibrated_prior(model)
        else:
            self._prior_mean = pack_parameters(profile.left, profile.right)
            self._prior_covariance = np.array(profile.covariance)
        self._prior_root = compute_covariance_root(self._prior_covariance)
        self.reset()

    @property
    def parameters(self) -> FloatArray:
        """The left eye's parameter vector followed by the right eye's."""
        return self._state.parameters

    @property
    def covariance(self) -> FloatArray:
        return self._state.covariance

    @property
    def inlier_hint_count(self) -> int:
        return self._state.inlier_hint_count

    def reset(self) -> None:
        self._state = OnlineRefinementState(self._prior_mean, self._prior_covariance)

    def update(self, sample: Sample, solution: GlintSolution, excluded_side: int | None = None) -> bool:
        """Store the observations of `solution`, and return whether `parameters` changed.

        A vergence constraint is added at most once per `VERGENCE_INTERVAL_S`.
        """
        time_s = sample.time_s
        state = self._state
        valid_mask = solution.observations["valid"]
        if valid_mask[LEFT] or valid_mask[RIGHT]:
            frames = [PackedFrame(time_s, solution.observations.tobytes())]
            state.window += frames if excluded_side is None else exclude_side(frames, excluded_side)
            while state.window and not 0 <= time_s - state.window[0].time_s <= WINDOW_S:
                state.window.popleft()
        hit = sample.hit
        is_binocular = excluded_side is None and sample.left.direction and sample.right.direction
        if self._is_vergence_due(time_s) and hit and hit.inside and is_binocular:
            state.next_vergence_time_s = time_s + VERGENCE_INTERVAL_S
            return self._add_vergence_constraint(time_s, hit)
        return False

    def add_hint(self, time_s: float, point_mm: Vector, spread_deg: float, probability: float) -> str | None:
        """Add a hint that the subject fixated `point_mm` in the `WINDOW_S` before `time_s`.

        Return the reason if it is unused, or None.
        """
        state = self._state
        if time_s < state.next_hint_time_s:
            return hints.HINT_TOO_SOON
        if sum(time_s - frame.time_s <= WINDOW_S for frame in state.window) < MIN_WINDOW_FIXATION_FRAMES:
            return hints.HINT_NO_GAZE
        fixation = self._average_window(time_s, point_mm)
        if fixation is None or not (valid_mask := fixation["valid"]).any():
            return hints.HINT_NO_FIXATION
        state.next_hint_time_s = time_s + WINDOW_S
        forward_distances_mm = ((fixation["target_mm"] - fixation["origin_mm"]) * fixation["direction"]).sum(1)
        if not (forward_distances_mm[valid_mask] > 0).all():
            return hints.HINT_BEHIND_EYES
        errors_rad, jacobians = self._linearize_gaze_errors(fixation)
        eye_weights = valid_mask / valid_mask.sum()
        jacobian = combine_eye_jacobians(jacobians, eye_weights)
        error_rad = eye_weights @ errors_rad
        if self._correction:
            offset_deg, _ = self._correction.evaluate(
                project_azimuthal_deg(tuple(fixation["direction"][valid_mask].mean(0)))
            )
            error_rad += np.radians([offset_deg.real, offset_deg.imag])
        sigmas_rad = np.full(2, math.radians(spread_deg))
        hints.append_hint(state.hints, self._make_constraint(error_rad, jacobian, sigmas_rad, probability))
        return None if self._update_posterior()[-1] else hints.HINT_OUTLIER

    def snapshot_state(self) -> OnlineRefinementState:
        return self._state.copy()

    def restore_state(self, state: OnlineRefinementState) -> None:
        self._state = state.copy()

    def export_learned_state(self) -> dict[str, bytes]:
        """Return the constraints. The keys and layouts are part of the recording format."""
        state = self._state
        return {"hints": pack_constraints(state.hints), "agreements": pack_constraints(state.vergence_constraints)}

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        """Reset, and load the output of `export_learned_state`. Raise GazedError for a missing or malformed key."""
        hint_constraints = unpack_constraints(learned_state, "hints")
        vergence_constraints = unpack_constraints(learned_state, "agreements")
        self.reset()
        self._state.hints = hint_constraints
        self._state.vergence_constraints = vergence_constraints
        if hint_constraints or vergence_constraints:
            self._update_posterior()

    def _is_vergence_due(self, time_s: float) -> bool:
        state = self._state
        return (
            self._uses_vergence
            and time_s >= state.next_vergence_time_s
            and len(state.vergence_constraints) < MAX_VERGENCE_CONSTRAINT_COUNT
            and len(state.window) >= MIN_FIXATION_FRAMES
        )

    def _add_vergence_constraint(self, time_s: float, hit: Hit) -> bool:
        fixation = self._average_window(time_s, hit.point_mm)
        if fixation is None or not fixation["valid"].all():
            return False
        errors_rad, _ = self._linearize_gaze_errors(fixation)
        x, y, _ = fixation["orbit_axes"][LEFT, NASAL_AXIS]
        inverse_head_roll = np.array([[x, y], [-y, x]]) / math.hypot(x, y)
        disparity_rad = inverse_head_roll @ (errors_rad[LEFT] - errors_rad[RIGHT])
        sigmas_rad = SCREEN_VERGENCE_SIGMAS_RAD if hit.surface in self._screen_names else NON_SCREEN_VERGENCE_SIGMAS_RAD
        jacobian = _make_disparity_jacobian(self._prior_mean[PUPIL_DISTANCE])
        constraint = self._make_constraint(disparity_rad, jacobian, sigmas_rad, VERGENCE_INLIER_PROBABILITY)
        self._state.vergence_constraints.append(constraint)
        self._update_posterior()
        return True

    def _average_window(self, time_s: float, target_mm: Vector) -> EyeObservations | None:
        """Return the mean observations of the fixation in the `WINDOW_S` before `time_s`.

        Return None if it has fewer than `MIN_WINDOW_FIXATION_FRAMES` frames, or fewer than half of the window's frames.
        """
        packed_frames = [frame for frame in self._state.window if time_s - frame.time_s <= WINDOW_S]
        if not packed_frames:
            return None
        frames = select_frames_for_target(packed_frames, target_mm)
        fixation_mask = find_frames_near_median(compute_gaze_errors_deg(frames))
        if fixation_mask.sum() < max(MIN_WINDOW_FIXATION_FRAMES, len(frames) / 2):
            return None
        return average_frames(frames[fixation_mask])

    def _linearize_gaze_errors(self, fixation: EyeObservations) -> tuple[FloatArray, FloatArray]:
        """Return each eye's gaze error in radians for the current parameters, and its parameter Jacobian."""
        fixation["parameters"] = self.parameters.reshape(2, -1)
        linearized_observations = linearize_observations(self._geometry, fixation)
        return linearized_observations.solver_error_rad, linearized_observations.solver_error_jacobian

    def _make_constraint(
        self, error_rad: FloatArray, jacobian: FloatArray, sigmas_rad: FloatArray, probability: float
    ) -> LinearConstraint:
        """Convert an error and a Jacobian at the current parameters to whitened variables about the prior mean."""
        whitened_jacobian = jacobian @ self._prior_root
        prior_error_rad = error_rad - whitened_jacobian @ self._state.whitened_mean
        return LinearConstraint(prior_error_rad, whitened_jacobian, sigmas_rad, probability)

    def _update_posterior(self) -> BoolArray:
        """Recompute the posterior from the constraints, and return the inlier mask of the hints."""
        state = self._state
        solution = solve_constraints(state.hints, state.vergence_constraints)
        state.whitened_mean = solution.whitened_mean
        state.inlier_hint_count = int(solution.hint_inliers.sum())
        state.parameters = self._prior_mean + self._prior_root @ solution.whitened_mean
        state.covariance = self._prior_root @ solution.whitened_covariance @ self._prior_root.T
        return solution.hint_inliers


def _make_disparity_jacobian(pupil_distance_mm: float) -> FloatArray:
    """Return an approximate Jacobian of the left minus the right gaze error, in the head frame.

    It attributes the disparity equally to the axis and pupil offsets of the two eyes, which leaves their mean ray
    unchanged. With the exact Jacobian, a constant model error or a vergence error could move that ray by degrees.
    """
    left_jacobian = np.zeros((2, PARAMETER_COUNT))
    left_jacobian[0, ALPHA] = left_jacobian[1, BETA] = math.radians(1)
    left_jacobian[0, PUPIL_NASAL] = left_jacobian[1, PUPIL_UP] = -1 / pupil_distance_mm
    right_jacobian = left_jacobian * [[-1], [1]]  # the nasal direction is mirrored in the right eye
    return np.hstack([left_jacobian, -right_jacobian])
