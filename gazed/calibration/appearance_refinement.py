"""Refinement of the source `appearance` from hints: an affine correction of its output ray."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gazed.calibration import hints
from gazed.calibration.appearance_frames import average_fixation
from gazed.calibration.constraints import LinearConstraint, pack_constraints, solve_constraints, unpack_constraints
from gazed.gaze.appearance_correction import NON_AFFINE_ERROR_FRACTION, AppearanceRay, HintCorrection
from gazed.gaze.learned_state import unpack_learned_array
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import pack_floats

# Prior sigmas, relative to the source's sigma. That sigma does not cover the offset of an unfamiliar face or rig.
UNCALIBRATED_OFFSET_SIGMA_RATIO = 2.5
CALIBRATED_OFFSET_SIGMA_RATIO = 0.7
GAIN_SIGMA_RATIO_PER_DEG = 0.04
MAX_POINT_ANGLE_DEG = 90.0

_VARIABLE_COUNT = 6  # the terms for 1, x and y of the horizontal correction, then those of the vertical one


@dataclass
class AppearanceRefinementState:
    hints: list[LinearConstraint] = field(default_factory=list)
    prior_sigma_deg: float = 0.0  # the source's sigma at the first hint
    correction: HintCorrection | None = None
    inlier_hint_count: int = 0
    window: deque[AppearanceRay] = field(default_factory=deque)
    next_hint_time_s: float = -math.inf

    def copy(self) -> "AppearanceRefinementState":
        return replace(self, hints=list(self.hints), window=deque(self.window))


class AppearanceRefinement:
    def __init__(self, model_id: str, is_calibrated: bool) -> None:
        offset_ratio = CALIBRATED_OFFSET_SIGMA_RATIO if is_calibrated else UNCALIBRATED_OFFSET_SIGMA_RATIO
        self._sigma_ratios = np.array([offset_ratio, GAIN_SIGMA_RATIO_PER_DEG, GAIN_SIGMA_RATIO_PER_DEG])
        # Stored in recordings. They contain `model_id`, so that a replay with other models ignores the values.
        self._hints_key = f"appearance_hints_{model_id}"
        self._sigma_key = f"appearance_sigma_deg_{model_id}"
        self._state = AppearanceRefinementState()

    @property
    def correction(self) -> HintCorrection | None:
        return self._state.correction

    @property
    def inlier_hint_count(self) -> int:
        return self._state.inlier_hint_count

    def add_ray(self, ray: AppearanceRay) -> None:
        window = self._state.window
        window.append(ray)
        while not 0 <= ray.time_s - window[0].time_s <= hints.WINDOW_S:
            window.popleft()

    def add_hint(self, time_s: float, point_mm: Vector, spread_deg: float, probability: float) -> str | None:
        """Add a hint that the subject fixated `point_mm` just before `time_s`.

        Return the reason if it is unused, or None.
        """
        state = self._state
        rays = [ray for ray in state.window if time_s - ray.time_s <= hints.WINDOW_S]
        if len(rays) < hints.MIN_WINDOW_FIXATION_FRAMES:
            return hints.HINT_NO_GAZE
        if time_s < state.next_hint_time_s:
            return hints.HINT_TOO_SOON
        fixation = average_fixation(rays, [point_mm] * len(rays))
        if fixation is None or fixation.frame_count < max(hints.MIN_WINDOW_FIXATION_FRAMES, len(rays) / 2):
            return hints.HINT_NO_FIXATION
        if abs(fixation.error_deg) > MAX_POINT_ANGLE_DEG:
            return hints.HINT_BEHIND_EYES
        state.next_hint_time_s = time_s + hints.WINDOW_S
        if not state.hints:
            state.prior_sigma_deg = fixation.bias_sigma_deg
        affine_terms = self._sigma_ratios * (1.0, fixation.input_deg.real, fixation.input_deg.imag)
        constraint = LinearConstraint(
            np.radians([fixation.error_deg.real, fixation.error_deg.imag]),
            np.kron(np.eye(2), math.radians(state.prior_sigma_deg) * affine_terms),
            np.full(2, math.radians(math.hypot(spread_deg, NON_AFFINE_ERROR_FRACTION * state.prior_sigma_deg))),
            probability,
        )
        hints.append_hint(state.hints, constraint)
        return None if self._update_correction() else hints.HINT_OUTLIER

    def reset(self) -> None:
        self._state = AppearanceRefinementState()

    def snapshot_state(self) -> AppearanceRefinementState:
        return self._state.copy()

    def restore_state(self, state: AppearanceRefinementState) -> None:
        self._state = state.copy()

    def export_learned_state(self) -> dict[str, bytes]:
        state = self._state
        if not state.hints:
            return {}
        return {self._hints_key: pack_constraints(state.hints), self._sigma_key: pack_floats(state.prior_sigma_deg)}

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        """Reset, and load `learned_state`, the output of `export_learned_state`.

        Raise GazedError for a malformed key.
        """
        self.reset()
        if learned_state.get(self._hints_key):
            self._state.hints = unpack_constraints(learned_state, self._hints_key, _VARIABLE_COUNT)
            self._state.prior_sigma_deg = float(unpack_learned_array(learned_state, self._sigma_key))
            self._update_correction()

    def _update_correction(self) -> bool:
        """Refit the correction to the hints, and return whether the last hint is an inlier."""
        state = self._state
        solution = solve_constraints(state.hints, ())
        state.inlier_hint_count = int(solution.hint_inliers.sum())
        state.correction = None
        if state.inlier_hint_count:
            sigmas_deg = state.prior_sigma_deg * self._sigma_ratios
            horizontal_terms, vertical_terms = sigmas_deg * solution.whitened_mean.reshape(2, -1)
            constant_term, horizontal_gain, vertical_gain = (horizontal_terms + 1j * vertical_terms).tolist()
            covariance = np.einsum("aiaj->ij", solution.whitened_covariance.reshape(2, 3, 2, 3)) / 2
            covariance *= np.outer(np.radians(sigmas_deg), np.radians(sigmas_deg))
            state.correction = HintCorrection(
                (constant_term, horizontal_gain, vertical_gain), tuple(map(tuple, covariance.tolist()))
            )
        return bool(solution.hint_inliers[-1])
