"""Runs the integrity checks, and applies their results to each sample."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gazed.calibration.profile import Profile
from gazed.camera.frame import Frame, sample_thumbnail
from gazed.eyes.features import EyeFeatures
from gazed.gaze.estimator import GazeResult
from gazed.gaze.pccr.eye_model import get_uncalibrated_prior
from gazed.gaze.pccr.options import get_model_options
from gazed.gaze.pccr.solver import GlintSolver
from gazed.head.pose import Head
from gazed.messages import IntegrityCause, Sample
from gazed.numeric.angles import Vector
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.integrity.calibration_fit import CalibrationFitTest, can_test_profile
from gazed.pipeline.integrity.camera_motion import CameraMotionDetector
from gazed.pipeline.integrity.causes import WITHHOLDING_CAUSES, widen_uncertainty, withhold_measurements
from gazed.pipeline.integrity.freeze import FreezeDetector
from gazed.pipeline.integrity.image_faults import ImageFaultDetector
from gazed.pipeline.integrity.rig_consistency import RigConsistencyCheck
from gazed.rig import Rig

MAX_FRAME_DURATION_S = 0.5  # a frame after a longer gap counts as evidence for only this long
FOREIGN_PROFILE_UNCERTAINTY_DEG = 2.5  # about 1.4 times that of an uncalibrated subject, since two anatomies differ
DISCARD_NOTICE_S = 3.0  # how long the cause stays listed after a calibration was discarded
VERIFICATION_TIMEOUT_S = 3.0
MAX_HINT_RAY_AGE_S = 0.3


@dataclass(slots=True)
class SubjectIntegrityState:
    fit: CalibrationFitTest = field(default_factory=CalibrationFitTest)
    verification_deadline_s: float = math.inf
    last_ray: tuple[float, Vector, Vector] | None = None  # time, origin and direction


@dataclass(slots=True)
class IntegrityState:
    freeze: FreezeDetector = field(default_factory=FreezeDetector)
    image: ImageFaultDetector = field(default_factory=ImageFaultDetector)
    motion: CameraMotionDetector = field(default_factory=CameraMotionDetector.create_empty)
    rig: RigConsistencyCheck = field(default_factory=RigConsistencyCheck)
    subject: SubjectIntegrityState = field(default_factory=SubjectIntegrityState)
    time_s: float = math.inf  # of the previous sample; infinite at first, so that the first frame has no duration
    elapsed_s: float = 0.0  # the duration of that sample
    discard_notice_end_s: float = -math.inf


class IntegrityMonitor:
    """A tick calls `detect_freeze` if it has a frame, then `qualify_sample`, and later `run_deferred_checks`."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._free_solver = self._create_free_solver()
        self._state = IntegrityState()

    def detect_freeze(self, frame: Frame, has_face: bool) -> bool:
        freeze_detector = self._state.freeze
        freeze_detector.check_frame(frame.pixels, has_face, self._get_elapsed_s(frame.time_s))
        return freeze_detector.is_frozen

    def qualify_sample(
        self, sample: Sample, head: Head | None, eyes: Sequence[EyeFeatures], gaze: GazeResult | None, is_pinned: bool
    ) -> Sample:
        """Return `sample`, or a copy with the active causes and either a wider uncertainty or no measurements."""
        state = self._state
        state.elapsed_s = self._get_elapsed_s(sample.time_s)
        state.time_s = sample.time_s
        is_inverted = False
        if gaze:
            is_inverted = state.rig.check_solution(self._rig, head, eyes, gaze.solution, state.elapsed_s)
        if sample.origin_mm and sample.direction:
            state.subject.last_ray = sample.time_s, sample.origin_mm, sample.direction

        causes = self._list_causes()
        fit_test = state.subject.fit
        # Pinning asserts that the profile applies to whoever appears, so it is trusted until it is contradicted.
        is_profile_doubtful = sample.calibrated and (
            fit_test.is_mismatched or (fit_test.is_verifying and not is_pinned)
        )
        if not (causes or is_inverted or is_profile_doubtful):
            return sample
        if is_inverted or not WITHHOLDING_CAUSES.isdisjoint(causes):
            return withhold_measurements(sample, causes)
        profile_uncertainty_deg = FOREIGN_PROFILE_UNCERTAINTY_DEG if is_profile_doubtful else 0.0
        return widen_uncertainty(sample, causes, state.motion.rotation_deg, profile_uncertainty_deg)

    def run_deferred_checks(self, result: FrameResult, profile: Profile | None) -> bool:
        """Run the checks that affect only later samples. Return whether the subject's model must be discarded."""
        state = self._state
        if frame := result.frame:
            if result.head:
                state.image.check_eyes(frame.pixels, result.head, state.elapsed_s)
            else:
                state.image.check_empty_scene(np.ascontiguousarray(sample_thumbnail(frame.pixels)), state.elapsed_s)
            if not state.freeze.is_frozen:
                state.motion.check_frame(frame.pixels, result.head, self._rig.camera.focal_px, state.elapsed_s)

        subject = state.subject
        inputs = result.update_inputs
        if inputs and can_test_profile(profile):
            was_verifying = subject.fit.is_verifying
            has_changed = subject.fit.check_solution(result, inputs.gaze.solution, self._free_solver, profile)
            if was_verifying and not subject.fit.is_verifying:
                subject.verification_deadline_s = math.inf
            if has_changed:
                return True
        is_overdue = result.time_s > subject.verification_deadline_s
        if is_overdue:
            subject.verification_deadline_s = math.inf
        return is_overdue

    def start_verification(self, time_s: float, profile: Profile | None, is_required: bool) -> None:
        """Start testing the fit of `profile` after a tracking gap.

        If `is_required`, a model that cannot be tested within `VERIFICATION_TIMEOUT_S` counts as mismatched.
        """
        subject = self._state.subject
        is_testable = len(self._rig.leds) >= 2 and can_test_profile(profile)
        if is_testable:
            subject.fit.start_verification()
        if is_required:
            deadline_s = time_s + VERIFICATION_TIMEOUT_S if is_testable else -math.inf
            subject.verification_deadline_s = min(subject.verification_deadline_s, deadline_s)

    def check_hint(self, point_mm: Vector) -> None:
        state = self._state
        if (ray := state.subject.last_ray) and state.time_s - ray[0] <= MAX_HINT_RAY_AGE_S:
            state.rig.check_hint(self._rig.camera, ray[1], ray[2], point_mm)

    def reset_subject(self) -> None:
        """Discard all measurements of the subject. This also clears the notice of a discarded calibration."""
        self._state.subject = SubjectIntegrityState()
        self._free_solver = self._create_free_solver()
        self._state.discard_notice_end_s = -math.inf

    def report_discarded_profile(self) -> None:
        self._state.discard_notice_end_s = self._state.time_s + DISCARD_NOTICE_S

    def accept_camera_view(self) -> None:
        """Reset `RigConsistencyCheck`, and reset `CameraMotionDetector` so that it relearns the background."""
        self._state.motion = CameraMotionDetector.create_empty()
        self._state.rig = RigConsistencyCheck()

    def reset(self) -> None:
        self._state = IntegrityState()

    def snapshot_state(self) -> IntegrityState:
        return copy.deepcopy(self._state)

    def restore_state(self, state: IntegrityState) -> None:
        self._state = copy.deepcopy(state)

    def _create_free_solver(self) -> GlintSolver:
        """Create the solver that runs without priors. It is reset before each use, so it is not part of the state."""
        return GlintSolver(self._rig, get_model_options("full"), get_uncalibrated_prior("full")[0])

    def _get_elapsed_s(self, time_s: float) -> float:
        return min(max(time_s - self._state.time_s, 0.0), MAX_FRAME_DURATION_S)

    def _list_causes(self) -> list[IntegrityCause]:
        state = self._state
        image, rig = state.image, state.rig
        causes: list[IntegrityCause] = []
        if image.blocked.is_active:
            causes.append("camera_blocked")
        elif image.saturated.is_active:
            causes.append("image_saturated")
        elif state.freeze.is_frozen:  # a black or a white image is constant too
            causes.append("camera_frozen")
        if image.blurred.is_active:
            causes.append("image_blurred")
        if rig.rotated.is_active:
            causes.append("camera_rotated")
        elif rig.mismatched.is_active:
            causes.append("rig_mismatch")
        if rig.mirrored.is_active:
            causes.append("camera_mirrored")
        if state.motion.rotation_deg:
            causes.append("camera_moved")
        if state.subject.fit.is_mismatched or state.time_s < state.discard_notice_end_s:
            causes.append("calibration_mismatch")
        return causes
