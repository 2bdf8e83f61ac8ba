"""All state that belongs to one subject. The tracker discards this object when the subject leaves."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from gazed.calibration.appearance_refinement import AppearanceRefinement, AppearanceRefinementState
from gazed.calibration.hints import HINT_NO_FIXATION, HINT_NO_GAZE
from gazed.calibration.online_refinement import OnlineRefinement, OnlineRefinementState
from gazed.calibration.profile import Profile, get_error_floor_rad, get_excluded_side
from gazed.eyes.closure_estimator import ClosureEstimator, EyelidHistory
from gazed.fileio.config_loader import convert_to_struct
from gazed.gaze.estimator import GazeEstimator, GazeEstimatorState, SubjectEyeModel
from gazed.gaze.eye_selection import EyeSelection
from gazed.gaze.settings import GazeSettings
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import EyeChoice, EyesInUse
from gazed.numeric.angles import Vector
from gazed.pipeline.frame_result import ModelUpdateInputs
from gazed.protocol.commands import SelectEyes
from gazed.rig import Rig

STALE_APPEARANCE_WARNING = (
    "the profile's correction of the source appearance was fitted with other models and is not applied; calibrate again"
)
EYES_KEY = "eyes"  # stored in recordings
_EYES_BY_EXCLUDED_SIDE: dict[int | None, EyesInUse] = {None: "both", 0: "right", 1: "left"}


@dataclass(frozen=True, slots=True)
class SubjectState:
    profile: Profile | None
    estimator: GazeEstimatorState
    refinement: OnlineRefinementState
    appearance_refinement: AppearanceRefinementState
    eyes: EyeChoice
    hint_problem: str | None
    eyelids: EyelidHistory


class Subject:
    """The subject's profile, eyelid history and gaze estimator, and the online refinement of each source."""

    def __init__(
        self,
        rig: Rig,
        surfaces: SurfaceIntersector,
        settings: GazeSettings,
        profile: Profile | None,
        appearance_model_id: str,
    ) -> None:
        model_name = profile.model if profile else settings.model
        glint_profile = profile if profile and profile.has_eye_fit else None
        appearance_calibration = profile.appearance if profile else None
        is_appearance_stale = (
            appearance_calibration is not None and appearance_calibration.model_id != appearance_model_id
        )
        appearance_calibration = None if is_appearance_stale else appearance_calibration
        self.profile = profile
        self.warnings = [STALE_APPEARANCE_WARNING] if is_appearance_stale else []
        self.is_calibrated = bool(glint_profile or appearance_calibration)
        self.hint_problem: str | None = None  # why the last hint is unused
        self.refinement = OnlineRefinement(rig, model_name, glint_profile)
        self._appearance_refinement = AppearanceRefinement(appearance_model_id, appearance_calibration is not None)
        self.closure = ClosureEstimator()
        eye_model = SubjectEyeModel(
            model=model_name,
            parameters=self.refinement.parameters,
            covariance=self.refinement.covariance,
            eye_spacing_mm=profile.eye_distance_mm if profile else None,
            error_floor_rad=get_error_floor_rad(glint_profile),
            is_fitted=glint_profile is not None,
            glint_correction=glint_profile.glint_correction if glint_profile else None,
            appearance=appearance_calibration,
        )
        self.estimator = GazeEstimator(rig, surfaces, settings, eye_model)
        self.eyes: EyeChoice = "auto"
        self.select_eyes(profile.eyes if profile else "auto")

    @property
    def inlier_hint_count(self) -> int:
        return self.refinement.inlier_hint_count + self._appearance_refinement.inlier_hint_count

    @property
    def eyes_in_use(self) -> EyesInUse:
        return _EYES_BY_EXCLUDED_SIDE[self.estimator.excluded_side]

    def select_eyes(self, eyes: EyeChoice) -> None:
        """Apply the eye selection `eyes`. An active profile is replaced by a copy that stores `eyes`."""
        self.eyes = eyes
        if self.profile and self.profile.eyes != eyes:
            self.profile = msgspec.structs.replace(self.profile, eyes=eyes, format=2)
        excluded_side = get_excluded_side(eyes, self.profile.rejected_eye if self.profile else None)
        is_automatic = eyes == "auto" and excluded_side is None
        self.estimator.set_eye_selection(None if is_automatic else EyeSelection(excluded_side))

    def update_models(self, inputs: ModelUpdateInputs) -> None:
        """Train the appearance model and refine the eye parameters with one frame."""
        gaze = inputs.gaze
        self.estimator.train_appearance_model(gaze, inputs.frame_inputs)
        if gaze.appearance_ray:
            self._appearance_refinement.add_ray(gaze.appearance_ray)
        if self.refinement.update(inputs.sample, gaze.solution, gaze.excluded_side):
            self._apply_refined_parameters()

    def add_hint(self, time_s: float, point_mm: Vector, spread_deg: float, probability: float) -> None:
        """Pass the hint to each source, and set `hint_problem` if neither uses it."""
        self.estimator.eye_selector.add_hint(time_s, point_mm)
        previous_parameters = self.refinement.parameters
        glint_problem = self.refinement.add_hint(time_s, point_mm, spread_deg, probability)
        if self.refinement.parameters is not previous_parameters:
            self._apply_refined_parameters()
            self.estimator.clear_eye_offsets()
        self.hint_problem = glint_problem
        if glint_problem in (HINT_NO_GAZE, HINT_NO_FIXATION):
            appearance_problem = self._appearance_refinement.add_hint(time_s, point_mm, spread_deg, probability)
            self.estimator.corrector.set_hint_correction(self._appearance_refinement.correction)
            self.hint_problem = glint_problem if appearance_problem == HINT_NO_GAZE else appearance_problem

    def export_learned_state(self) -> dict[str, bytes]:
        """Return the slowly converging state, as packed arrays under the keys that recordings store."""
        return (
            self.refinement.export_learned_state()
            | self._appearance_refinement.export_learned_state()
            | self.estimator.export_learned_state()
            | ({} if self.eyes == "auto" else {EYES_KEY: self.eyes.encode()})
        )

    def import_learned_state(self, learned_state: Mapping[str, bytes]) -> None:
        if encoded_eyes := learned_state.get(EYES_KEY):
            self.select_eyes(
                convert_to_struct(
                    {"eyes": encoded_eyes.decode(errors="replace")}, SelectEyes, "resume.person.learned"
                ).eyes
            )
        self.estimator.import_learned_state(learned_state)
        self.refinement.import_learned_state(learned_state)
        self._apply_refined_parameters()
        self._appearance_refinement.import_learned_state(learned_state)
        self.estimator.corrector.set_hint_correction(self._appearance_refinement.correction)

    def snapshot_state(self) -> SubjectState:
        return SubjectState(
            self.profile,
            self.estimator.snapshot_state(),
            self.refinement.snapshot_state(),
            self._appearance_refinement.snapshot_state(),
            self.eyes,
            self.hint_problem,
            self.closure.snapshot_state(),
        )

    def restore_state(self, state: SubjectState) -> None:
        """Restore `state`. This subject must have been constructed with `state.profile`."""
        self.estimator.restore_state(state.estimator)
        self.refinement.restore_state(state.refinement)
        self._appearance_refinement.restore_state(state.appearance_refinement)
        self.select_eyes(state.eyes)
        self.hint_problem = state.hint_problem
        self.closure.restore_state(state.eyelids)

    def _apply_refined_parameters(self) -> None:
        self.estimator.set_eye_parameters(self.refinement.parameters, self.refinement.covariance)
