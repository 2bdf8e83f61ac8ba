"""Collect training samples while the subject looks at each zone, and run the fit in a subprocess."""

import os
import subprocess
import sys

import msgspec

from gazed.attention.zones.classifier import compute_zone_features
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.numeric.angles import Vector
from gazed.protocol.commands import ZonesFitted
from gazed.protocol.events import ZonesReport
from gazed.protocol.zone_model import MAX_ZONES, ZoneFeatures, ZoneModel

REACTION_TIME_S = 0.6  # from the instruction until the gaze arrives in the zone
SAMPLING_INTERVAL_S = 0.04
MIN_COLLECTED_S = 0.3  # per zone
MIN_SAMPLE_COUNT = 3  # per zone: two for training and one for validation
FIT_MODULE = "gazed.attention.zones.fit"  # run by name, since importing it would load scikit-learn
FIT_TIMEOUT_S = 300


class ZoneTrainingSession:
    def __init__(self) -> None:
        self.current_zone: str | None = None
        self.collected_s: dict[str, float] = {}  # time with valid gaze, by zone
        self._features_by_zone: dict[str, list[ZoneFeatures]] = {}
        self._zone_duration_s = 0.0
        self._zone_elapsed_s = 0.0
        self._next_sample_s = 0.0  # relative to the start of the current zone

    def start_zone(self, zone: str, duration_s: float) -> None:
        """Collect samples for `zone` during the next `duration_s`, replacing its earlier samples."""
        if zone not in self._features_by_zone and len(self._features_by_zone) == MAX_ZONES:
            raise GazedError(f"cannot add zone {zone!r}: at most {MAX_ZONES} zones can be trained")
        self.current_zone = zone
        self.collected_s[zone] = 0.0
        self._features_by_zone[zone] = []
        self._zone_duration_s = duration_s
        self._zone_elapsed_s = 0.0
        self._next_sample_s = REACTION_TIME_S

    def add_sample(self, sample: Sample, direction: Vector | None, elapsed_s: float) -> None:
        self._zone_elapsed_s += elapsed_s
        if self._zone_elapsed_s > self._zone_duration_s:
            self.current_zone = None
        if self.current_zone is None or direction is None or self._zone_elapsed_s < REACTION_TIME_S:
            return
        self.collected_s[self.current_zone] += elapsed_s
        if self._zone_elapsed_s >= self._next_sample_s:
            self._next_sample_s = self._zone_elapsed_s + SAMPLING_INTERVAL_S
            self._features_by_zone[self.current_zone].append(compute_zone_features(sample, direction))

    def finish_collection(self) -> dict[str, list[ZoneFeatures]]:
        """Stop collecting and return the features by zone.

        Raise GazedError if there are fewer than two zones, or if a zone has less than `MIN_COLLECTED_S` of data or
        fewer than `MIN_SAMPLE_COUNT` samples.
        """
        if (zone_count := len(self._features_by_zone)) < 2:
            raise GazedError(f"at least two zones are required, got {zone_count}; call zones.look for each zone")
        for zone, features in self._features_by_zone.items():
            if self.collected_s[zone] < MIN_COLLECTED_S or len(features) < MIN_SAMPLE_COUNT:
                raise GazedError(
                    f"insufficient gaze data for zone {zone!r}: {len(features)} samples in "
                    f"{self.collected_s[zone]:.2f} s, minimum {MIN_SAMPLE_COUNT} in {MIN_COLLECTED_S:g} s; "
                    "repeat zones.look with a longer duration_s"
                )
        self.current_zone = None
        return dict(self._features_by_zone)


def run_fit(attempt_number: int, features_by_zone: dict[str, list[ZoneFeatures]]) -> ZonesFitted:
    """Run the fit in a subprocess and block until it exits. A failure is returned as a rejected report."""
    try:
        process = subprocess.run(
            [sys.executable, "-m", FIT_MODULE],
            input=msgspec.json.encode(features_by_zone),
            capture_output=True,
            timeout=FIT_TIMEOUT_S,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        failure_reason = str(error)
    else:
        if process.returncode == 0:
            report, zone_model = msgspec.json.decode(process.stdout, type=tuple[ZonesReport, ZoneModel | None])
            return ZonesFitted(attempt_number, report, zone_model)
        last_error_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        failure_reason = last_error_line or f"exit status {process.returncode}"
    return ZonesFitted(attempt_number, ZonesReport(accepted=False, problem=f"the fit failed: {failure_reason}"), None)
