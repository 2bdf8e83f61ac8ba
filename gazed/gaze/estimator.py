"""The gaze stage for one subject: glint solver, source selection, fusion, temporal filter and surface intersection."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from gazed.eyes.features import EyeFeatures
from gazed.gaze.appearance_correction import (
    AppearanceCalibration,
    AppearanceCorrector,
    AppearanceCorrectorState,
    AppearanceFrame,
    AppearanceRay,
    make_appearance_frame,
)
from gazed.gaze.eye_selection import EyeSelection, EyeSelector, EyeSelectorState
from gazed.gaze.filters import FilterState
from gazed.gaze.fusion import FusedGaze, GazeEstimate
from gazed.gaze.inputs import FrameInputs, FrameObservations
from gazed.gaze.learned_state import unpack_learned_array
from gazed.gaze.pccr.options import EyeModel, get_model_options
from gazed.gaze.pccr.sensitivity import estimate_gaze_bias
from gazed.gaze.pccr.solver import GlintSolution, GlintSolver, GlintSolverState
from gazed.gaze.residual_correction import ResidualCorrection, offset_direction
from gazed.gaze.settings import GazeSettings
from gazed.gaze.source_selection import GazeSourceSelector, GlintEstimates, SourceSelection, SourceSelectorState
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.head.pose import Head
from gazed.messages import EyeSample, Hit
from gazed.numeric.angles import Vector, project_azimuthal_deg
from gazed.numeric.arrays import FloatArray, pack_floats
from gazed.rig import Rig

BIAS_UPDATE_INTERVAL_S = 0.25
MIN_ERROR_FLOOR_RAD = math.radians(0.01)
FOCUS_KEY = "focus_mm"  # stored in recordings


class SubjectEyeModel(NamedTuple):
    """A subject's eye model, from a calibration or from the population prior."""

    model: EyeModel
    parameters: FloatArray  # of the left eye, then of the right eye
    covariance: FloatArray  # of `parameters`
    eye_spacing_mm: float | None
    error_floor_rad: float  # the gaze error per axis that `covariance` does not explain
    is_fitted: bool = False  # to calibration targets
    glint_correction: ResidualCorrection | None = None
    appearance: AppearanceCalibration | None = None


class GazeResult(NamedTuple):
    eye_samples: Sequence[EyeSample]  # left and right, without rejected glint solutions
    gaze: FusedGaze | None
    filtered_direction: Vector | None
    hit: Hit | None
    solution: GlintSolution
    observations: FrameObservations | None  # None if only the glints were evaluated
    validated_estimates: Sequence[GazeEstimate]  # training targets for the appearance model
    appearance_ray: AppearanceRay | None = None  # None if that source was not evaluated
    excluded_side: int | None = None  # the eye that does not contribute to `gaze`


@dataclass(slots=True)
class BiasState:
    """The gaze bias that the uncertainty of the eye parameters causes at the current pose."""

    parameter_covariance: FloatArray
    variances: tuple[float | None, ...] = (None, None)  # per eye; None if it was unsolved
    correlation: float = 0.0
    next_update_s: float = -math.inf


@dataclass(frozen=True, slots=True)
class GazeEstimatorState:
    solver: GlintSolverState
    selector: SourceSelectorState
    filter: FilterState
    bias: BiasState
    corrector: AppearanceCorrectorState
    eye_selector: EyeSelectorState
    excluded_side: int | None


class GazeEstimator:
    def __init__(
        self, rig: Rig, surfaces: SurfaceIntersector, settings: GazeSettings, eye_model: SubjectEyeModel
    ) -> None:
        options = get_model_options(eye_model.model)
        self.solver = GlintSolver(rig, options, eye_model.parameters, eye_model.eye_spacing_mm)
        self._selector = GazeSourceSelector(rig, settings.appearance)
        self._filter = settings.make_filter()
        self._is_filtered = settings.filter != "none"
        self._bias = BiasState(eye_model.covariance)
        self._surfaces = surfaces
        self._uses_fallback_sources = options.uses_fallback_sources
        self._glint_correction = eye_model.glint_correction
        # A correction has its own variance, which depends on the direction.
        self._error_floor_rad = MIN_ERROR_FLOOR_RAD if self._glint_correction else eye_model.error_floor_rad
        self.corrector = AppearanceCorrector(eye_model.appearance)
        self.eye_selector = EyeSelector(eye_model.is_fitted)
        self._selects_fixating_eye = options.selects_fixating_eye
        self._fixed_selection: EyeSelection | None = None
        self._excluded_side: int | None = None

    @property
    def excluded_side(self) -> int | None:
        """The eye that currently does not contribute to gaze."""
        return self._fixed_selection.excluded_side if self._fixed_selection else self._excluded_side

    def set_eye_selection(self, eye_selection: EyeSelection | None) -> None:
        """Use `eye_selection` in every frame or, if it is None, select the fixating eye during strabismus."""
        self._fixed_selection = eye_selection

    def estimate_gaze(
        self,
        time_s: float,
        eyes: Sequence[EyeFeatures],
        head: Head | None,
        glints_ordered: bool,
        inputs: FrameInputs | None,
    ) -> GazeResult:
        """Estimate the gaze in one frame. Without `head` and `inputs`, or with a thesis model, only glints are used."""
        solution = self.solver.solve(time_s, eyes, head, glints_ordered)
        eye_samples = list(solution.samples)
        glints = self._make_glint_estimates(time_s, solution)
        if self._glint_correction and glints.estimates:
            glints = _correct_glint_estimates(glints, self._glint_correction)
            for estimate in glints.estimates:
                eye_index = estimate.side or 0
                eye_samples[eye_index] = msgspec.structs.replace(eye_samples[eye_index], direction=estimate.direction)
        excluded_side, selection_variance = self._select_eyes(time_s, eyes, head, glints)
        if excluded_side is not None:
            glints = _exclude_glint_estimate(glints, excluded_side)
        observations = None
        if head and inputs and self._uses_fallback_sources:
            observations = FrameObservations(time_s, head, inputs.face, tuple(eyes))
            selection = self._selector.select_gaze(inputs, observations, glints, self.corrector, excluded_side)
        elif glints.estimates:
            selection = SourceSelection(self._selector.fuse_glint_estimates(time_s, glints, glints.estimates))
        else:
            selection = SourceSelection(None)

        for estimate in selection.rejected:
            eye_index = estimate.side or 0
            eye_samples[eye_index] = _remove_glint_solution(eye_samples[eye_index])

        filtered_direction = hit = None
        if gaze := selection.gaze:
            if selection_variance:
                gaze = gaze._replace(bias_variance=gaze.bias_variance + selection_variance)
            direction = gaze.continuous_direction if self._is_filtered else gaze.direction
            filtered_direction = self._filter.filter_direction(time_s, direction, gaze.noise_variance)
            hit = self._surfaces.intersect_ray(gaze.origin_mm, filtered_direction)
            if hit and hit.inside:
                self._selector.glint_fusion.focus_mm = math.dist(hit.point_mm, gaze.origin_mm)
        return GazeResult(
            eye_samples,
            gaze,
            filtered_direction,
            hit,
            solution,
            observations,
            selection.validated,
            selection.appearance_ray,
            excluded_side,
        )

    def train_appearance_model(self, result: GazeResult, inputs: FrameInputs | None) -> None:
        """Train on the frame of `result` and `inputs`, if its glints were validated. Only later frames are affected."""
        if not (inputs and result.observations and result.validated_estimates):
            return
        if targets := self.corrector.make_training_targets(result.validated_estimates, result.observations):
            self._selector.appearance.train_regressor(inputs, result.observations, targets)

    def estimate_untrained_appearance(self, result: GazeResult, inputs: FrameInputs | None) -> AppearanceFrame | None:
        """Return the appearance model's output without training or corrections, which is what a profile corrects."""
        if not (inputs and result.observations and result.gaze):
            return None
        untrained_estimator = copy.copy(self._selector.appearance)  # shares the model; `reset` replaces all state
        untrained_estimator.reset()
        estimates = untrained_estimator.estimate_gaze(inputs, result.observations, result.gaze.origin_mm)
        return make_appearance_frame(estimates, result.observations, result.gaze.origin_mm)

    def set_eye_parameters(self, parameters: FloatArray, covariance: FloatArray) -> None:
        self.solver.set_parameters(parameters)
        self._bias.parameter_covariance = covariance
        self._bias.next_update_s = -math.inf

    def clear_eye_offsets(self) -> None:
        """Discard the learned offsets of the eyes from the fused ray, which a parameter change invalidates."""
        self._selector.glint_fusion.offsets.clear()

    def export_learned_state(self) -> dict[str, bytes]:
        """Return the slowly converging state, as packed arrays under the keys that recordings store."""
        return {
            FOCUS_KEY: pack_floats(self._selector.glint_fusion.focus_mm),
            **self.solver.export_learned_state(),
            **self._selector.appearance.export_learned_state(),
        }

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        self._selector.glint_fusion.focus_mm = float(unpack_learned_array(learned_state, FOCUS_KEY))
        self.solver.import_learned_state(learned_state)
        self._selector.appearance.import_learned_state(learned_state)

    def reset(self) -> None:
        """Discard the state accumulated from frames. The eye parameters and the gravity direction are kept."""
        self.solver.reset()
        self._selector.reset()
        self._filter.reset()
        self.corrector.reset()
        self.eye_selector.reset()
        self._excluded_side = None
        self._bias = BiasState(self._bias.parameter_covariance)

    def snapshot_state(self) -> GazeEstimatorState:
        return GazeEstimatorState(
            self.solver.snapshot_state(),
            self._selector.snapshot_state(),
            self._filter.snapshot_state(),
            copy.copy(self._bias),
            self.corrector.snapshot_state(),
            self.eye_selector.snapshot_state(),
            self._excluded_side,
        )

    def restore_state(self, state: GazeEstimatorState) -> None:
        self.solver.restore_state(state.solver)
        self._selector.restore_state(state.selector)
        self._filter.restore_state(state.filter)
        self._bias = copy.copy(state.bias)
        self.corrector.restore_state(state.corrector)
        self.eye_selector.restore_state(state.eye_selector)
        self._excluded_side = state.excluded_side

    def _select_eyes(
        self, time_s: float, eyes: Sequence[EyeFeatures], head: Head | None, glints: GlintEstimates
    ) -> EyeSelection:
        eye_selection = self._fixed_selection
        if eye_selection is None:
            # A single glint may be matched to the wrong LED, which looks like a deviation.
            if self._selects_fixating_eye and len(glints.estimates) == 2 and min(glints.glint_counts) > 1:
                focus_distance_mm = self._selector.glint_fusion.focus_mm
                self.eye_selector.update_alignment(
                    time_s, glints.estimates, glints.bias_correlation, focus_distance_mm, head
                )
            eye_selection = self.eye_selector.select_eyes(eyes)
        if eye_selection.excluded_side != self._excluded_side:
            self._excluded_side = eye_selection.excluded_side
            self.clear_eye_offsets()  # they contain the deviation
        return eye_selection

    def _make_glint_estimates(self, time_s: float, solution: GlintSolution) -> GlintEstimates:
        bias = self._bias
        estimates, glint_counts = [], []
        for eye_index, eye in enumerate(solution.samples):
            if not (eye.origin_mm and eye.direction):
                continue
            if time_s >= bias.next_update_s or bias.variances[eye_index] is None:
                self._update_bias(time_s, solution)
            variances = solution.noise_variances[eye_index], bias.variances[eye_index] or 0.0
            estimates.append(GazeEstimate("glints", eye_index, eye.origin_mm, eye.direction, *variances))
            glint_counts.append(len(eye.glints_px) - eye.glints_px.count(None))
        return GlintEstimates(estimates, glint_counts, solution.left_to_right_mm, bias.correlation)

    def _update_bias(self, time_s: float, solution: GlintSolution) -> None:
        bias = self._bias
        focus_distance_mm = self._selector.glint_fusion.focus_mm
        estimate = estimate_gaze_bias(
            self.solver.geometry,
            solution.observations,
            bias.parameter_covariance,
            focus_distance_mm,
            self._error_floor_rad,
        )
        bias.variances = tuple(estimate.variances)
        bias.correlation = estimate.correlation
        bias.next_update_s = time_s + BIAS_UPDATE_INTERVAL_S


def _correct_glint_estimates(glints: GlintEstimates, correction: ResidualCorrection) -> GlintEstimates:
    """Apply one offset to both eyes. Its variance replaces a smaller bias variance, since both cover the same error."""
    estimates = glints.estimates
    offset_deg, variance = correction.evaluate(
        sum(project_azimuthal_deg(estimate.direction) for estimate in estimates) / len(estimates)
    )
    common_variance = glints.bias_correlation * math.sqrt(estimates[0].bias_variance * estimates[-1].bias_variance)
    added_variance = max(variance - common_variance, 0.0)
    corrected_estimates = [
        estimate._replace(
            direction=offset_direction(estimate.direction, offset_deg),
            bias_variance=estimate.bias_variance + added_variance,
        )
        for estimate in estimates
    ]
    correlation = (common_variance + added_variance) / math.sqrt(
        corrected_estimates[0].bias_variance * corrected_estimates[-1].bias_variance
    )
    return glints._replace(estimates=corrected_estimates, bias_correlation=correlation)


def _exclude_glint_estimate(glints: GlintEstimates, side: int) -> GlintEstimates:
    indices = [index for index, estimate in enumerate(glints.estimates) if estimate.side != side]
    return glints._replace(
        estimates=[glints.estimates[index] for index in indices],
        glint_counts=[glints.glint_counts[index] for index in indices],
    )


def _remove_glint_solution(eye: EyeSample) -> EyeSample:
    return msgspec.structs.replace(
        eye, origin_mm=None, direction=None, pupil_diameter_mm=None, glints_px=[None] * len(eye.glints_px)
    )
