"""Hold the active zones, and handle the commands that train or replace them."""

from functools import partial

from gazed.attention.zones.classifier import NO_ZONE, ZoneClassification, ZoneClassifier
from gazed.attention.zones.surfaces import SurfaceZoneLocator
from gazed.attention.zones.training_session import ZoneTrainingSession, run_fit
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.numeric.angles import Vector
from gazed.protocol import commands
from gazed.protocol.events import ZonesReport, ZonesStatus
from gazed.protocol.zone_model import ZoneModel
from gazed.rig import Rig


class ZoneManager:
    """Assign gaze to the learned zones if there is a classifier, and otherwise to the rig's surfaces."""

    def __init__(self, rig: Rig) -> None:
        self.classifier: ZoneClassifier | None = None
        self._surface_locator = SurfaceZoneLocator(rig)
        self._training_session: ZoneTrainingSession | None = None
        self._attempt = 0  # identifies the latest fit, so that the result of a superseded one is rejected
        self._is_fitting = False

    @property
    def model(self) -> ZoneModel | None:
        return self.classifier.model if self.classifier else None

    def reconfigure(self, rig: Rig) -> None:
        self._surface_locator = SurfaceZoneLocator(rig)

    def process_sample(self, sample: Sample, direction: Vector | None, elapsed_s: float) -> ZoneClassification:
        """Pass `sample` to the training session, if there is one, and return the zone classification of `sample`."""
        if self._training_session:
            self._training_session.add_sample(sample, direction, elapsed_s)
        if direction is None:
            return NO_ZONE
        if self.classifier:
            return self.classifier.classify_sample(sample, direction)
        return ZoneClassification(self._surface_locator.find_zone(sample))

    def label_probabilities(self, classification: ZoneClassification) -> dict[str, float] | None:
        """Return the rounded probabilities of `classification` by zone name, or None if it has none."""
        if self.classifier is None or classification.probabilities is None:
            return None
        return dict(zip(self.classifier.names, classification.probabilities.round(3).tolist(), strict=True))

    def apply_command(self, command: commands.AttentionCommand) -> ZonesStatus | ZonesReport | commands.Job:
        match command:
            case commands.StartZones():
                self._training_session = ZoneTrainingSession()
                self._is_fitting = False
            case commands.LookAtZone(name=name, duration_s=duration_s):
                self._require_training_session().start_zone(name, duration_s)
            case commands.FinishZones():
                features_by_zone = self._require_training_session().finish_collection()
                self._attempt += 1
                self._is_fitting = True
                return commands.Job(partial(run_fit, self._attempt, features_by_zone))
            case commands.ZonesFitted(attempt=attempt, report=report, model=model):
                if not self._is_fitting or attempt != self._attempt:
                    raise GazedError("zone training was cancelled or restarted during the fit")
                self._is_fitting = False
                if model:
                    self.classifier = ZoneClassifier(model)
                    self._training_session = None
                return report
            case commands.CancelZones():
                self._training_session = None
                self._is_fitting = False
            case commands.ForgetZones():
                self.classifier = None
            case commands.UseZones(model=model):
                self.classifier = ZoneClassifier(model)
        return self.get_status()

    def get_status(self) -> ZonesStatus:
        session = self._training_session
        collected_durations_s = session.collected_s if session else {}
        return ZonesStatus(
            source="learned" if self.classifier else "surfaces",
            zones=(self.classifier or self._surface_locator).names,
            state="fitting" if self._is_fitting else "collecting" if session else "idle",
            looking_at=session.current_zone if session else None,
            collected_s={zone: round(duration_s, 3) for zone, duration_s in collected_durations_s.items()},
        )

    def _require_training_session(self) -> ZoneTrainingSession:
        if self._is_fitting:
            raise GazedError("a zone fit is in progress; wait for the response to zones.finish, or call zones.cancel")
        if self._training_session is None:
            raise GazedError("no zone training session is active; call zones.start first")
        return self._training_session
