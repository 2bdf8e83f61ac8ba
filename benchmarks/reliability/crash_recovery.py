"""Sends SIGKILL to a daemon process at random times during saves and recordings, and fails if acknowledged data is
lost. Each daemon is forked from one warmed-up process, so it starts immediately. All daemons share one state directory.
The call that was in flight at the SIGKILL must have taken effect atomically or not at all.
"""

import argparse
import json
import logging
import multiprocessing
import random
import tempfile
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import zmq

from gazed.calibration.profile import Profile, load_profile, save_profile
from gazed.daemon.config import load_config
from gazed.daemon.main import run_daemon
from gazed.gaze.pccr.eye_model import PARAMETER_COUNT, EyeParameters, get_uncalibrated_prior
from gazed.gaze.settings import GazeSettings
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.jsonrpc import decode_response, encode_request
from gazed.protocol.zone_model import LearnedZone, ZoneModel, load_zone_model, save_zone_model
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import read_ticks

VERSIONS = range(1, 5)  # identify a profile (as its error_deg) or a zone model (as its width_deg and first zone name)
GROUPS = ("profile", "zones")  # the method prefixes
NAMES = ("Ada", "Bo", "Cy")
ACTIVE = "<active>"  # the key of the active item, in place of a name
MAX_LIFETIME_S = 0.9  # long enough for a recording to be synced twice
RIG_TOML = """
[camera]
size_px = [320, 200]
focal_px = [600.0, 600.0]
principal_px = [159.5, 99.5]
position_mm = [0.0, -160.0, 15.0]
aim_mm = [0.0, 30.0, 600.0]
"""


def make_profile(version):
    model_name = GazeSettings().model
    mean, covariance = get_uncalibrated_prior(model_name)
    left_parameters, right_parameters = (
        EyeParameters(*parameter_values) for parameter_values in mean.reshape(2, PARAMETER_COUNT).tolist()
    )
    return Profile(
        model=model_name,
        left=left_parameters,
        right=right_parameters,
        eye_distance_mm=None,
        error_deg=version,
        covariance=covariance.tolist(),
    )


def make_zone_model(version):
    support_vectors = ((0.5,) * 6,) * 100
    weights = ((0.1, 0.2),) * 100
    zones = [LearnedZone(name, (0, 0, -1), 5, support_vectors, weights, (0, 0)) for name in (str(version), "other")]
    return ZoneModel(width_deg=version, zones=tuple(zones))


def write_test_configuration(directory):
    """Write a configuration that loops one small empty image, and one profile and zone model per version."""
    for name in ("frames", "state/profiles", "state/zones"):
        (directory / name).mkdir(parents=True)
    cv2.imwrite(str(directory / "frames/0.pgm"), np.tile(np.linspace(20, 60, 320).astype(np.uint8), (200, 1)))
    (directory / "rig.toml").write_text(RIG_TOML)
    for version in VERSIONS:
        save_profile(make_profile(version), directory / f"state/profiles/{version}.json")
        save_zone_model(make_zone_model(version), directory / f"state/zones/{version}.json")
    config_path = directory / "gazed.toml"
    config_path.write_text(
        'rig = "rig.toml"\nsource = "frames"\nloop = true\nfps = 120\nstate_dir = "state"\n'
        "recording = {allow_frames = true, keep_free_mb = 0}\n"
    )
    return config_path


class DaemonKilledError(Exception):
    """The daemon terminated during a call. The argument is the method name."""


class AcknowledgedRecording(NamedTuple):
    status: dict  # the latest RecordingStatus that the daemon returned
    is_stopped: bool


class CrashTestClient:
    """Makes random changes, and keeps a model of the expected state: the version (or None) by group and name."""

    def __init__(self, config, rng):
        self.statistics: Counter[str] = Counter()
        self._config = config
        self._rng = rng
        self._state_directory = Path(config.state_dir)
        self._expected_versions = {(group_name, str(version)): version for group_name in GROUPS for version in VERSIONS}
        self._in_flight_changes = {}
        self._recordings_by_path = {}

    def run_daemon_until_killed(self, lifetime_s):
        """Start a daemon, verify the state that the previous daemon persisted, then make changes until it is killed
        after `lifetime_s`.
        """
        self._daemon = multiprocessing.get_context("fork").Process(target=run_daemon, args=(lambda: self._config,))
        self._daemon.start()
        kill_timer = threading.Timer(lifetime_s, self._daemon.kill)
        with zmq.Context() as context, context.socket(zmq.REQ) as self._socket:
            self._socket.linger = 0
            self._socket.reconnect_ivl = 10
            self._socket.connect(self._config.control.endpoint)
            try:
                self._verify_state()
                kill_timer.start()
                self._run_workload()
            finally:
                self._daemon.kill()
                self._daemon.join()
        assert kill_timer.finished.wait(0.1), f"the daemon exited with status {self._daemon.exitcode} before the kill"
        kill_timer.join()

    def _call_method(self, method, expected_changes=None, **params):
        """Call `method` and return its result. On success, apply `expected_changes` to the expected state."""
        self._in_flight_changes = expected_changes or {}
        self._socket.send(encode_request(method, params))
        while not self._socket.poll(10):
            if not self._daemon.is_alive():
                raise DaemonKilledError(method)
        result = decode_response(self._socket.recv())
        self._expected_versions |= self._in_flight_changes
        self._in_flight_changes = {}
        self.statistics["completed calls"] += 1
        return result

    def _run_workload(self):
        is_recording = False
        stop_probability = self._rng.choice((0.002, 0.3))  # long recordings, or many short ones
        try:
            while True:
                if not is_recording:
                    self._store_recording_status(self._call_method("recording.start", frames=self._rng.random() < 0.5))
                    is_recording = True
                elif self._rng.random() < stop_probability:
                    self._store_recording_status(self._call_method("recording.stop"), is_stopped=True)
                    is_recording = False
                elif self._rng.random() < 0.1:
                    self._store_recording_status(self._call_method("status")["recording"])
                else:
                    self._make_random_change(self._rng.choice(GROUPS), self._rng.choice(NAMES))
        except DaemonKilledError as error:
            self.statistics[f"kills during {error}"] += 1

    def _store_recording_status(self, status, is_stopped=False):
        self._recordings_by_path[status["path"]] = AcknowledgedRecording(status, is_stopped)

    def _make_random_change(self, group, name):
        active_key = (group, ACTIVE)
        random_value = self._rng.random()
        if random_value < 0.3 or not self._expected_versions.get(active_key):
            version = self._rng.choice(VERSIONS)
            extra_params = {"pin": True} if group == "profile" else {}
            self._call_method(f"{group}.load", {active_key: version}, name=str(version), **extra_params)
        elif random_value < 0.4:
            self._call_method("calibration.forget" if group == "profile" else "zones.forget", {active_key: None})
        elif random_value < 0.5 and self._expected_versions.get((group, name)):
            expected_changes = {(group, name): None}
            if group == "profile" and self._call_method("status")["profile"] == name:
                expected_changes[active_key] = None
            self._call_method(f"{group}.delete", expected_changes, name=name)
        else:
            self._call_method(f"{group}.save", {(group, name): self._expected_versions[active_key]}, name=name)

    def _verify_state(self):
        interrupted_changes = self._in_flight_changes
        actual_versions = self._read_actual_versions()
        for key in actual_versions.keys() | self._expected_versions.keys():
            expected = self._expected_versions.get(key)
            actual = actual_versions.get(key)
            assert actual in (expected, interrupted_changes.get(key, expected)), f"{key}: {actual}, expected {expected}"
        self._expected_versions = actual_versions
        self._verify_recordings(
            {recording_info["path"] for recording_info in self._call_method("recording.list")["recordings"]}
        )
        temporary_file_counts = Counter(path.parent for path in self._state_directory.rglob(".*"))
        assert max(temporary_file_counts.values(), default=0) <= 1, f"temporary files remain: {temporary_file_counts}"
        self.statistics["starts with a leftover temporary file"] += bool(temporary_file_counts)

    def _read_actual_versions(self):
        status = self._call_method("status")
        assert not status["problems"], status["problems"]
        zone_names = status["zones"]["zones"]
        actual_versions = {
            ("profile", ACTIVE): status["calibration"]["error_deg"],
            ("zones", ACTIVE): int(zone_names[0]) if zone_names else None,
        }
        for name in self._call_method("profile.list")["profiles"]:
            actual_versions["profile", name] = load_profile(self._state_directory / f"profiles/{name}.json").error_deg
        for name in self._call_method("zones.list")["names"]:
            actual_versions["zones", name] = load_zone_model(self._state_directory / f"zones/{name}.json").width_deg
        return actual_versions

    def _verify_recordings(self, listed_paths):
        """Verify and then delete each recording in `listed_paths`."""
        missing_paths = self._recordings_by_path.keys() - listed_paths
        assert not missing_paths, f"missing recordings: {missing_paths}"
        for path in listed_paths:
            recording = RecordingReader(Path(path))
            sequence_numbers = []
            frame_count = 0
            for tick in read_ticks(recording):
                assert tick.sample, "a recorded tick has no sample"
                sequence_numbers.append(tick.sample.sequence)
                frame_count += tick.pixels is not None
            assert (np.diff(sequence_numbers) == 1).all(), f"{path}: the sequence numbers have a gap"
            status, is_stopped = self._recordings_by_path.pop(path, AcknowledgedRecording({"size_bytes": 0}, False))
            assert recording.path.stat().st_size >= status["size_bytes"], f"{path}: is smaller than its synced size"
            if is_stopped:
                actual = recording.is_closed, len(sequence_numbers), frame_count
                assert actual == (True, status["samples"], status["frames"]), f"{path}: {actual}, expected {status}"
                self.statistics["stopped recordings"] += 1
            else:
                self.statistics["interrupted recordings"] += 1
                self.statistics["samples in interrupted recordings"] += len(sequence_numbers)
            recording.path.unlink()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as directory:
        endpoint_overrides = {f"{name}.endpoint": f"ipc://{directory}/{name}" for name in ("publish", "control")}
        config = load_config(write_test_configuration(Path(directory)), endpoint_overrides)
        Pipeline(config.load_rig(), config.tracker_settings, config.attention).warm_up()
        client = CrashTestClient(config, rng)
        for _ in range(options.kills):
            client.run_daemon_until_killed(rng.uniform(0, MAX_LIFETIME_S))
        statistics = dict(sorted(client.statistics.items()))
        client.run_daemon_until_killed(0)  # verifies the state after the last kill
    print(f"No acknowledged data was lost in {options.kills} kills.", json.dumps(statistics, indent=2))
