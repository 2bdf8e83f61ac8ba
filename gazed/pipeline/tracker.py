"""The tracker, which converts frames and commands to samples. It runs the head, eye and gaze stages in that order."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2

from gazed.calibration.calibrator import CalibrationOptions
from gazed.calibration.profile import Profile
from gazed.calibration.session import CalibrationFitResult, CalibrationSession
from gazed.calibration.settings import CalibrationSettings
from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.eyes.extractor import EyeSettings
from gazed.eyes.features import EyeFeatures
from gazed.fileio.config_loader import StrictStruct
from gazed.gaze.estimator import GazeResult
from gazed.gaze.inputs import FrameInputs
from gazed.gaze.pccr.solver import warm_up_solver
from gazed.gaze.settings import GazeSettings
from gazed.gaze.source_selection import warm_up_sources
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.head.pose import Head
from gazed.head.seat import DriverSide
from gazed.head.tracker import HeadSettings, HeadTracker
from gazed.messages import CalibrationReport, CalibrationStatus, HeadSample, Sample, TrackerStatus
from gazed.pipeline.commands import CalibrationFitted, ResumeHead, ResumeSubject, ResumeTracker, UseProfile
from gazed.pipeline.eye_stage import EyeStage
from gazed.pipeline.frame_result import FrameResult, ModelUpdateInputs
from gazed.pipeline.integrity.monitor import IntegrityMonitor
from gazed.pipeline.model_identity import compute_appearance_model_id
from gazed.pipeline.presence import PresenceChange, PresenceMonitor, PresenceState
from gazed.pipeline.snapshot import TrackerState, decode_snapshot, encode_snapshot, get_snapshot_layout
from gazed.pipeline.stage_timer import StageName, StageTimer
from gazed.pipeline.subject import Subject
from gazed.protocol import commands
from gazed.rig import Rig

DEFAULT_TRACK_ID = 0  # for features without a head, such as those of a feature table

logger = logging.getLogger(__name__)


class TrackerSettings(StrictStruct, frozen=True):
    head: HeadSettings = HeadSettings()
    eyes: EyeSettings = EyeSettings()
    gaze: GazeSettings = GazeSettings()
    calibration: CalibrationSettings = CalibrationSettings()


class ImageStages(NamedTuple):
    head_tracker: HeadTracker
    eye_stage: EyeStage


class Tracker:
    """Converts frames to samples. A tick is one `process_*` call, followed by `update_models` with its result."""

    def __init__(self, rig: Rig, settings: TrackerSettings | None = None) -> None:
        self.rig = rig
        self.settings = settings or TrackerSettings()
        self.stage_timer: StageTimer | None = None
        self._surfaces = SurfaceIntersector(rig)
        self._image_stages: ImageStages | None = None
        self._presence = PresenceMonitor(self.settings.head.dropout_s, self.settings.calibration.forget_after_s)
        self._session = CalibrationSession()
        self._integrity = IntegrityMonitor(rig)
        self._appearance_model_id = compute_appearance_model_id(
            self.settings.head, self.settings.eyes, self.settings.gaze
        )
        self._gravity = rig.gravity
        self._replace_subject(None)

    @property
    def profile(self) -> Profile | None:
        """The active calibration profile."""
        return self._subject.profile

    def warm_up(self, pixels: bool = True) -> None:
        """Load the models and compile the functions that frames, hints and fits use.

        `pixels=False` skips the image stages.
        """
        warm_up_solver(self.rig)
        self._surfaces.intersect_ray((0.0, 0.0, 1.0), (0.0, 0.0, -1.0))
        if pixels:
            head_tracker, eye_stage = self._get_image_stages()
            head_tracker.warm_up()
            eye_stage.extractor.warm_up()
            warm_up_sources(self.rig, self.settings.gaze.appearance, eye_stage.region_network)
            get_snapshot_layout()

    def process_frame(self, frame: Frame, driver_side: DriverSide | None = None) -> FrameResult:
        """With `driver_side`, the subject is selected by seat, and the mouth and hand are measured too."""
        height, width = frame.pixels.shape[:2]
        if (width, height) != self.rig.camera.size_px:
            expected_size = "{}x{}".format(*self.rig.camera.size_px)
            raise GazedError(f"the frames are {width}x{height}, but the rig's camera.size_px is {expected_size}")
        head_tracker, eye_stage = self._get_image_stages()
        head_tracker.driver_side = driver_side
        self._handle_stall(frame.time_s)
        head, face = head_tracker.track_head(frame) or (None, None)
        if self._integrity.detect_freeze(frame, head is not None):
            head = face = None
        self._end_stage("head")
        self._update_presence(frame.time_s, head.visit if head else None)  # may replace the subject
        eyes, detections, region_estimates = eye_stage.measure_eyes(frame, head, self._subject.closure)
        self._end_stage("eyes")
        frame_inputs = None
        if face:
            frame_inputs = FrameInputs(frame.pixels, face, eye_stage.region_network, detections, region_estimates)
        result = self._estimate_gaze(frame.time_s, frame.index, eyes, head, glints_ordered=False, inputs=frame_inputs)
        if "camera_frozen" not in result.sample.integrity:
            result.sample.mouth_opening_mm, result.sample.hand = head_tracker.poll_gesture(frame.time_s)
        return result._replace(frame=frame, face=face)

    def process_features(
        self,
        time_s: float,
        frame_index: int | None,
        eyes: Sequence[EyeFeatures],
        head: Head | None = None,
        glints_ordered: bool = True,
        inputs: FrameInputs | None = None,
    ) -> FrameResult:
        """Process extracted features. `eyes` is the left and the right eye, or empty if no face was detected.

        With `glints_ordered`, each eye has one glint per LED, which is NaN if it was not detected. All sources other
        than the glints need `inputs`.
        """
        track_id = head.visit if head else DEFAULT_TRACK_ID
        self._update_presence(time_s, track_id if eyes else None)
        return self._estimate_gaze(time_s, frame_index, eyes, head, glints_ordered, inputs)

    def process_idle_tick(self, time_s: float) -> FrameResult:
        """Advance to `time_s` without a frame, so that timeouts expire while the camera delivers no frames."""
        self._handle_stall(time_s)
        self._handle_presence_change(self._presence.update_presence(time_s, None, is_idle=True))
        if self._image_stages:
            track_count, face, last_seen_s = self._image_stages.head_tracker.get_resume_point()
            if face and time_s - last_seen_s > self.settings.head.dropout_s:
                # The next frame would end this track too, but a snapshot before it must not contain the old face.
                self._resume_head(ResumeHead(track_count, None, 0.0))
        sample = self._make_sample(time_s, None, None, None)
        sample = self._integrity.qualify_sample(sample, None, (), None, self._pinned)
        self._end_stage("gaze")
        return FrameResult(sample, time_s)

    def update_models(self, result: FrameResult) -> None:
        """Run the deferred work of a tick: calibration data, online learning, integrity checks and landmarks."""
        if update_inputs := result.update_inputs:
            gaze = update_inputs.gaze
            if self._session.is_target_shown:
                appearance_frame = self._subject.estimator.estimate_untrained_appearance(
                    gaze, update_inputs.frame_inputs
                )
                observations = gaze.solution.observations
                self._session.add_frame(result.time_s, result.eyes, gaze.eye_samples, observations, appearance_frame)
            self._subject.update_models(update_inputs)
        else:
            self._session.add_frame(result.time_s, (), (), None)
        if self._integrity.run_deferred_checks(result, self.profile):
            self._handle_changed_eyes()
        self._end_stage("learning")
        if result.frame:
            self._get_image_stages().head_tracker.refresh_landmarks(result.frame)
            self._end_stage("head")

    def track_frame(self, frame: Frame) -> Sample:
        """Run a complete tick on `frame`, for callers that need only the sample."""
        self.update_models(result := self.process_frame(frame))
        return result.sample

    def track_features(
        self,
        time_s: float,
        frame_index: int | None,
        eyes: Sequence[EyeFeatures],
        head: Head | None = None,
        glints_ordered: bool = True,
    ) -> Sample:
        """Run a complete tick on extracted features, for callers that need only the sample."""
        self.update_models(result := self.process_features(time_s, frame_index, eyes, head, glints_ordered))
        return result.sample

    def apply_command(self, command: commands.Command) -> TrackerStatus | CalibrationReport | commands.Job:
        """Apply `command` at the time of the last tick. A GazedError leaves the state unchanged."""
        session = self._session
        time_s = self._presence.state.time_s
        match command:
            case commands.StartCalibration():
                session.start()
            case commands.ShowTarget():
                session.show_target(time_s, self._surfaces.resolve_point_mm(command), command.moving)
            case commands.HideTarget():
                session.hide_target()
            case commands.RedoTarget():
                session.redo_target(time_s, command.target)
            case commands.FinishCalibration(pin=pin):
                options = CalibrationOptions(self.settings.gaze.model, self._subject.eyes, self._appearance_model_id)
                run_fit = session.finish(self._subject.estimator.solver.geometry, options)
                return commands.Job(partial(_run_calibration_fit, run_fit, pin))
            case CalibrationFitted():
                session.complete_fit(command.attempt)
                self.activate_fit_result(command)
                return command.report
            case commands.CancelCalibration():
                session.cancel()
            case UseProfile():
                self._replace_subject(command.profile, command.pin)
                self._presence.start_arrival_timeout()
                for warning in self._subject.warnings:
                    logger.warning("%s", warning)
            case commands.Forget():
                session.cancel()
                self._replace_subject(None)
            case commands.Hint():
                point_mm = self._surfaces.resolve_point_mm(command)
                self._subject.add_hint(time_s, point_mm, command.spread_deg, command.probability)
                self._integrity.check_hint(point_mm)
            case commands.SelectEyes():
                self._subject.select_eyes(command.eyes)
            case commands.SetGravity():
                self._gravity = command.direction
                self._subject.estimator.solver.set_gravity(self._gravity)
            case commands.ResetIntegrity():
                self._integrity.accept_camera_view()
            case ResumeSubject():
                self._resume_subject(command)
            case ResumeHead():
                self._resume_head(command)
            case ResumeTracker():
                if tracker_state := decode_snapshot(command, self.snapshot_state()):
                    self.restore_state(tracker_state)
        return self.get_status()

    def activate_fit_result(self, fit_result: CalibrationFitted) -> None:
        """Activate the fitted profile, if any. A replay calls this directly, since it has no calibration session."""
        if fit_result.profile:
            self._replace_subject(fit_result.profile, fit_result.pin)

    def get_status(self) -> TrackerStatus:
        profile = self.profile
        progress = self._session.get_progress()
        calibration_status = CalibrationStatus(
            state=self._session.phase,
            calibrated=self._subject.is_calibrated,
            pinned=self._pinned,
            error_deg=profile.error_deg if profile else None,
            hints=self._subject.inlier_hint_count,
            targets=progress.target_count,
            target=progress.active_index,
            target_frames=progress.frame_count,
            target_steady=progress.gaze_steady,
            hint_problem=self._subject.hint_problem,
            eyes=self._subject.eyes,
            eyes_in_use=self._subject.eyes_in_use,
            warnings=self._subject.warnings,
        )
        return TrackerStatus(
            present=self._presence.state.present, calibration=calibration_status, gravity=self._gravity
        )

    def make_resume_subject_command(self) -> ResumeSubject:
        presence_state = self._presence.state
        return ResumeSubject(
            profile=self.profile,
            pinned=self._pinned,
            learned_state=self._subject.export_learned_state(),
            present=presence_state.present,
            track_id=presence_state.track_id,
            times_s=(presence_state.time_s, presence_state.last_seen_s) if presence_state.time_s > -math.inf else None,
        )

    def make_resume_commands(self) -> list[commands.Command]:
        """Return the portable commands `ResumeSubject` and `ResumeHead`, followed by `ResumeTracker`.

        This changes no state.
        """
        resume_head = ResumeHead(*self._get_image_stages().head_tracker.get_resume_point())
        return [self.make_resume_subject_command(), resume_head, encode_snapshot(self.snapshot_state())]

    def inherit_state(self, previous_tracker: "Tracker") -> None:
        """Copy the profile of `previous_tracker` and, if the rig is the same, its gravity vector and learned state."""
        is_same_rig = previous_tracker.rig == self.rig
        if is_same_rig:
            self.apply_command(commands.SetGravity(previous_tracker._gravity))
        if (
            is_same_rig
            and previous_tracker._presence.state.present
            and previous_tracker.settings.gaze.model == self.settings.gaze.model
        ):
            self._resume_subject(previous_tracker.make_resume_subject_command())
            self._presence.reset()  # this tracker numbers its tracks anew
        elif profile := previous_tracker.profile:
            self.apply_command(UseProfile(profile, previous_tracker._pinned))
        if is_same_rig:
            self._integrity.restore_state(previous_tracker._integrity.snapshot_state())

    def reset(self) -> None:
        """Restore the state of a newly constructed tracker. The models stay loaded."""
        self._reset_image_stages()
        self._presence.reset()
        self._session.reset()
        self._integrity.reset()
        self._gravity = self.rig.gravity
        self._replace_subject(None)

    def snapshot_state(self) -> TrackerState:
        image_stages = self._image_stages
        return TrackerState(
            presence=self._presence.snapshot_state(),
            subject=self._subject.snapshot_state(),
            integrity=self._integrity.snapshot_state(),
            pinned=self._pinned,
            gravity=self._gravity,
            image_stages=(image_stages.head_tracker.snapshot_state(), image_stages.eye_stage.extractor.snapshot_state())
            if image_stages
            else None,
        )

    def restore_state(self, state: TrackerState) -> None:
        """Restore a snapshot of a tracker with the same rig and settings."""
        self._presence.restore_state(state.presence)
        self._gravity = state.gravity
        self._replace_subject(state.subject.profile, state.pinned)
        self._subject.restore_state(state.subject)
        self._integrity.restore_state(state.integrity)
        if state.image_stages:
            head_tracker, eye_stage = self._get_image_stages()
            head_tracker.restore_state(state.image_stages[0])
            eye_stage.extractor.restore_state(state.image_stages[1])
        else:
            self._reset_image_stages()

    def _update_presence(self, time_s: float, track_id: int | None) -> None:
        self._handle_stall(time_s)
        follows_gap = self._presence.follows_gap(time_s)
        self._handle_presence_change(self._presence.update_presence(time_s, track_id))
        if track_id is not None and follows_gap:
            self._integrity.start_verification(time_s, self.profile, is_required=False)

    def _estimate_gaze(
        self,
        time_s: float,
        frame_index: int | None,
        eyes: Sequence[EyeFeatures],
        head: Head | None,
        glints_ordered: bool,
        inputs: FrameInputs | None,
    ) -> FrameResult:
        gaze = self._subject.estimator.estimate_gaze(time_s, eyes, head, glints_ordered, inputs) if eyes else None
        sample = self._make_sample(time_s, frame_index, head, gaze)
        qualified_sample = self._integrity.qualify_sample(sample, head, eyes, gaze, self._pinned)
        self._end_stage("gaze")
        if gaze is None:
            return FrameResult(qualified_sample, time_s, head=head)
        update_inputs = ModelUpdateInputs(sample, gaze, inputs)
        return FrameResult(qualified_sample, time_s, head=head, eyes=eyes, update_inputs=update_inputs)

    def _get_image_stages(self) -> ImageStages:
        """Load the stages on first use, because a feature table needs no face models or eye networks."""
        if self._image_stages is None:
            cv2.setNumThreads(1)  # OpenCV's thread pool busy-waits between the many small calls
            head_tracker = HeadTracker(self.rig, self.settings.head)
            self._image_stages = ImageStages(head_tracker, EyeStage(self.rig, self.settings.eyes, self.settings.gaze))
        return self._image_stages

    def _reset_image_stages(self) -> None:
        if stages := self._image_stages:
            stages.head_tracker.reset()
            stages.eye_stage.extractor.reset()

    def _end_stage(self, stage_name: StageName) -> None:
        if self.stage_timer:
            self.stage_timer.end_stage(stage_name)

    def _make_sample(
        self, time_s: float, frame_index: int | None, head: Head | None, result: GazeResult | None
    ) -> Sample:
        sample = Sample(time_s=time_s, frame=frame_index, calibrated=self._subject.is_calibrated)
        if head:
            sample.head = HeadSample(
                position_mm=head.position_mm, yaw_deg=head.yaw_deg, pitch_deg=head.pitch_deg, roll_deg=head.roll_deg
            )
        if result:
            sample.left, sample.right = result.eye_samples
            sample.filtered_direction = result.filtered_direction
            sample.hit = result.hit
            if gaze := result.gaze:
                sample.source = gaze.source
                sample.origin_mm = gaze.origin_mm
                sample.direction = gaze.direction
                sample.uncertainty_deg = gaze.uncertainty_deg
        return sample

    def _replace_subject(self, profile: Profile | None, pinned: bool = False) -> None:
        """Discard all state of the current subject, and create a new `Subject` with `profile`."""
        self._subject = self._create_subject(profile)
        self._pinned = pinned
        self._integrity.reset_subject()

    def _create_subject(self, profile: Profile | None) -> Subject:
        subject = Subject(self.rig, self._surfaces, self.settings.gaze, profile, self._appearance_model_id)
        subject.estimator.solver.set_gravity(self._gravity)
        return subject

    def _handle_presence_change(self, presence_change: PresenceChange | None) -> None:
        if presence_change is PresenceChange.ARRIVAL_TIMED_OUT:
            if self.profile and not self._pinned:
                self._replace_subject(None)
        elif presence_change:
            keeps_profile = self._pinned or presence_change is PresenceChange.RETURNED
            self._replace_subject(self.profile if keeps_profile else None, self._pinned)
            self._session.handle_subject_departure()

    def _handle_stall(self, time_s: float) -> None:
        """After an interval without ticks, continue the subject's track, provided that their eye model still fits."""
        if not (stall_duration_s := self._presence.skip_stall(time_s)):
            return
        if self._image_stages:
            track_count, face, last_seen_s = self._image_stages.head_tracker.get_resume_point()
            if time_s - last_seen_s > self.settings.head.dropout_s:
                self._resume_head(ResumeHead(track_count, face, last_seen_s + stall_duration_s))
        is_required = stall_duration_s > self.settings.calibration.forget_after_s
        self._integrity.start_verification(time_s, self.profile, is_required)

    def _handle_changed_eyes(self) -> None:
        """Discard the state that was learned from the previous eyes.

        A pinned profile remains active, and is still tested.
        """
        if self._pinned:
            self._subject = self._create_subject(self.profile)
            return
        had_profile = self.profile is not None
        self._replace_subject(None)
        if had_profile:
            self._integrity.report_discarded_profile()

    def _resume_subject(self, command: ResumeSubject) -> None:
        subject = self._create_subject(command.profile)
        subject.import_learned_state(command.learned_state)  # first, because it may raise
        self._subject = subject
        self._pinned = command.pinned
        self._integrity.reset_subject()
        time_s, last_seen_s = command.times_s or (-math.inf, -math.inf)
        self._presence.restore_state(PresenceState(command.present, command.track_id, time_s, last_seen_s))

    def _resume_head(self, command: ResumeHead) -> None:
        head_tracker, eye_stage = self._get_image_stages()
        head_tracker.resume_track(command.track_count, command.face, command.last_seen_s)
        eye_stage.extractor.reset()


def _run_calibration_fit(run_fit: Callable[[], CalibrationFitResult], should_pin: bool) -> CalibrationFitted:
    """Return the result of `run_fit` as a `CalibrationFitted`.

    This function is at module level so that the job can be pickled for another process.
    """
    return CalibrationFitted(*run_fit(), should_pin)
