"""The state machine of a calibration: idle, collecting frames, and fitting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from gazed.calibration.calibrator import CalibrationOptions, calibrate_subject
from gazed.calibration.collection import CalibrationCollector, CalibrationTarget
from gazed.calibration.profile import Profile
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures
from gazed.gaze.appearance_correction import AppearanceFrame
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.observation import EyeObservations
from gazed.messages import CalibrationReport, EyeSample
from gazed.numeric.angles import Vector

CalibrationPhase = Literal["idle", "collecting", "fitting"]


class CalibrationFitResult(NamedTuple):
    attempt: int
    report: CalibrationReport
    profile: Profile | None  # None if the calibration was rejected


class CalibrationProgress(NamedTuple):
    target_count: int
    active_index: int | None
    frame_count: int  # of the active target
    gaze_steady: bool


@dataclass
class CalibrationSessionState:
    phase: CalibrationPhase = "idle"
    collector: CalibrationCollector | None = None  # retained after a fit, so that a target can be repeated
    attempt: int = 0  # the number of fits started; identifies the current one

    def copy(self) -> "CalibrationSessionState":
        return replace(self, collector=self.collector.copy() if self.collector else None)


class CalibrationSession:
    """The state machine of one calibration. A method that raises GazedError leaves the session unchanged."""

    def __init__(self) -> None:
        self._state = CalibrationSessionState()

    @property
    def phase(self) -> CalibrationPhase:
        return self._state.phase

    @property
    def is_target_shown(self) -> bool:
        return self._state.phase == "collecting" and self._require_collector().active_target is not None

    def start(self) -> None:
        self._state.phase = "collecting"
        self._state.collector = CalibrationCollector()

    def cancel(self) -> None:
        self._state.phase = "idle"
        self._state.collector = None

    def show_target(self, time_s: float, point_mm: Vector, moving: bool) -> None:
        """Make `point_mm` the active target. A running fit becomes stale."""
        self._require_collector().show_target(time_s, point_mm, moving)
        self._state.phase = "collecting"

    def redo_target(self, time_s: float, index: int) -> None:
        """Collect the target `index` again. A running fit becomes stale."""
        self._require_collector().redo_target(time_s, index)
        self._state.phase = "collecting"

    def hide_target(self) -> None:
        self._require_collector().active_index = None

    def add_frame(
        self,
        time_s: float,
        eyes: Sequence[EyeFeatures],
        samples: Sequence[EyeSample],
        observations: EyeObservations | None,
        appearance: AppearanceFrame | None = None,
    ) -> None:
        """Store a frame if a target is being collected. Without a face, `eyes` and `samples` are empty."""
        if self._state.phase == "collecting":
            self._require_collector().add_frame(time_s, eyes, samples, observations, appearance)

    def handle_subject_departure(self) -> None:
        if self._state.phase == "collecting":
            self._require_collector().discard_frames()
        else:
            self.cancel()

    def finish(self, rig_geometry: RigGeometry, options: CalibrationOptions) -> Callable[[], CalibrationFitResult]:
        """End collection, and return the fit as a picklable function that may run on any thread."""
        collector = self._require_collector()
        if self._state.phase == "fitting":
            raise GazedError("the calibration fit is already running")
        if not collector.targets:
            raise GazedError("the calibration has no targets; call calibration.target first")
        collector.active_index = None
        self._state.phase = "fitting"
        self._state.attempt += 1
        return partial(self._run_fit, rig_geometry, collector.copy().targets, options, self._state.attempt)

    def complete_fit(self, attempt_number: int) -> None:
        """Return to the idle phase. Raise GazedError if the fit `attempt_number` is stale."""
        if not self._is_current_fit(attempt_number):
            raise GazedError("the calibration was cancelled or modified, or the subject left, during the fit")
        self._state.phase = "idle"

    def get_progress(self) -> CalibrationProgress:
        collector = self._state.collector or CalibrationCollector()
        target = collector.active_target
        frame_count = target.frame_count if target else 0
        return CalibrationProgress(
            len(collector.targets), collector.active_index, frame_count, collector.is_gaze_steady()
        )

    def reset(self) -> None:
        """Cancel the calibration. The attempt counter is retained, so that a running fit stays stale."""
        self.cancel()

    def snapshot_state(self) -> CalibrationSessionState:
        return self._state.copy()

    def restore_state(self, state: CalibrationSessionState) -> None:
        self._state = state.copy()

    def _require_collector(self) -> CalibrationCollector:
        if self._state.collector is None:
            raise GazedError("no calibration is in progress; call calibration.start first")
        return self._state.collector

    def _run_fit(
        self,
        rig_geometry: RigGeometry,
        targets: list[CalibrationTarget],
        options: CalibrationOptions,
        attempt_number: int,
    ) -> CalibrationFitResult:
        if not self._is_current_fit(attempt_number):  # stale fits in the worker's queue must not delay the current one
            return CalibrationFitResult(attempt_number, CalibrationReport(accepted=False), None)
        return CalibrationFitResult(attempt_number, *calibrate_subject(rig_geometry, targets, options))

    def _is_current_fit(self, attempt_number: int) -> bool:
        return self._state.phase == "fitting" and attempt_number == self._state.attempt
