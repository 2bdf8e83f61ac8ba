"""Calibration and profiles of a `gazed run` subprocess, with the simulator as its source."""

import itertools
import json
import os
import random
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import zmq

from gazed.examples import KIOSK_RIG
from gazed.numeric.angles import compute_angle_deg
from gazed.rig import load_rig
from tests.support.daemon_process import DaemonProcess, wait_until

SCREEN = load_rig(KIOSK_RIG).surfaces[0]
TARGET_FRACTIONS = [(0.5, 0.5), (0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.9)]
VALUES_BY_PARAMETER = {
    "fraction": [[0.5, 0.5], [0, 1], [9, 9], None],
    "surface": ["screen", "door"],
    "point_mm": [[0, 0, 600]],
    "name": ["Bo", "Cy", ""],
    "pin": [True],
    "moving": [True],
    "eyes": ["left", "auto", "neither"],
    "target": [0, 1, 99],
    "direction": [[0, -1, 0], [0, 0, 0], None],
    "power": ["auto", 2],
    "spread_deg": [5],
    "led": [9],
}


class CalibratedDaemon(NamedTuple):
    daemon: DaemonProcess
    uncalibrated_error_deg: float


def show_targets(daemon):
    daemon.call("calibration.start")
    for screen_fraction in TARGET_FRACTIONS:
        daemon.call("simulator.look_at", point_mm=SCREEN.point_mm(*screen_fraction).tolist())
        daemon.call("calibration.target", fraction=screen_fraction)
        wait_until(lambda: daemon.call("status")["calibration"]["target_steady"])


def measure_error_deg(daemon, screen_fraction, frame_count=20):
    """Return the median angle between the gaze and the ground truth, while the subject fixates `screen_fraction`."""
    target_mm = SCREEN.point_mm(*screen_fraction).tolist()
    daemon.call("simulator.look_at", point_mm=target_mm)
    samples = daemon.subscribe("gaze")
    sample = next(samples)
    errors_deg = []
    for ground_truth in itertools.islice(daemon.subscribe("truth"), 3 * frame_count):
        while sample["time_s"] < ground_truth["time_s"]:
            sample = next(samples)
        is_fixating = ground_truth["target_mm"] == target_mm and ground_truth["movement"] == "fixation"
        if sample["time_s"] == ground_truth["time_s"] and is_fixating and sample["source"] == "glints":
            errors_deg.append(compute_angle_deg(sample["direction"], ground_truth["direction"]))
        if len(errors_deg) == frame_count:
            return np.median(errors_deg)
    pytest.fail(f"only {len(errors_deg)} of {3 * frame_count} frames have a gaze from glints")


@pytest.fixture(scope="module")
def calibrated_daemon(tmp_path_factory):
    """A daemon whose subject has calibrated, with the result saved as the profile "Ada"."""
    with DaemonProcess(tmp_path_factory.mktemp("d"), ["--source", "simulator"], {}) as daemon:
        wait_until(lambda: daemon.call("status")["present"])
        uncalibrated_error_deg = measure_error_deg(daemon, (0.3, 0.6))
        show_targets(daemon)
        report = daemon.call("calibration.finish", pin=True)
        assert report["accepted"], report
        daemon.call("profile.save", name="Ada")
        yield CalibratedDaemon(daemon, uncalibrated_error_deg)
        assert daemon.stop() == 0


@pytest.fixture
def daemon(calibrated_daemon):
    calibrated_daemon.daemon.call("profile.load", name="Ada", pin=True)
    return calibrated_daemon.daemon


def test_calibrated_gaze_matches_ground_truth_at_different_led_power(daemon, calibrated_daemon):
    daemon.call("leds.set", power=0.6)
    assert daemon.call("status")["leds"]["power"] == 0.6
    assert measure_error_deg(daemon, (0.3, 0.6)) < min(calibrated_daemon.uncalibrated_error_deg, 0.8)
    assert measure_error_deg(daemon, (0.8, 0.3)) < 0.8
    daemon.call("leds.set", power=0)
    samples = daemon.subscribe("gaze")
    wait_until(lambda: all(sample["source"] != "glints" for sample in itertools.islice(samples, 30)))
    daemon.call("leds.set", power="auto")
    wait_until(lambda: next(samples)["source"] == "glints")


def test_samples_and_status_have_consecutive_sequences_and_increasing_times(daemon):
    status_stream = daemon.subscribe("status")
    samples = list(itertools.islice(daemon.subscribe("gaze"), 30))
    statuses = list(itertools.islice(status_stream, 2))
    for messages in (samples, statuses):
        assert {(message["schema"], message["run"]) for message in messages} == {(1, daemon.call("status")["run"])}
        assert set(np.diff([message["sequence"] for message in messages])) == {1}
        assert min(np.diff([message["time_s"] for message in messages])) > 0
    assert statuses[0]["profile"] == "Ada"


def test_client_disconnect_during_calibration_keeps_active_profile(daemon):
    socket = daemon.connect(zmq.DEALER, daemon.control_endpoint)
    for method, params in [("start", {}), ("target", {"fraction": [0, 0]}), ("finish", {})]:
        socket.send_json({"jsonrpc": "2.0", "method": f"calibration.{method}", "params": params})
    daemon.receive(socket)
    socket.close()
    wait_until(lambda: daemon.call("status")["calibration"]["state"] != "fitting")
    assert daemon.call("status")["profile"] == "Ada"
    assert daemon.call("calibration.start")["calibration"]["targets"] == 0


@pytest.mark.parametrize("seed", range(2))
def test_random_pipelined_calls_all_get_responses_and_keep_saved_profile(daemon, seed):
    rng = random.Random(seed)
    request_count = 300
    profile_path = daemon.state_directory / "profiles/Ada.json"
    saved_content = profile_path.read_bytes()
    parameters_by_method = daemon.call("methods")
    socket = daemon.connect(zmq.DEALER, daemon.control_endpoint)
    for request_id in range(request_count):  # pipelined, so that calls also arrive during fits and disk writes
        method = rng.choice(sorted(parameters_by_method))
        params = {
            name: rng.choice(VALUES_BY_PARAMETER[name])
            for name in parameters_by_method[method]
            if name in VALUES_BY_PARAMETER and rng.random() < 0.6
        }
        socket.send_json({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
    responses = [json.loads(daemon.receive(socket)) for _ in range(request_count)]
    assert sorted(response["id"] for response in responses) == list(range(request_count))
    assert {response["error"]["code"] for response in responses if "error" in response} == {-32000, -32602}
    assert profile_path.read_bytes() == saved_content
    daemon.call("gravity.set", direction=None)


@pytest.mark.parametrize("name", ["../../up", "/etc/x", "..", ".hidden", "=1+1", "<b>Zoë</b>", "a%2Fb", "😀" * 60])
def test_profile_with_special_name_is_saved_inside_directory_and_forgotten_on_delete(daemon, name):
    root_directory = daemon.state_directory.parent
    paths_before = set(root_directory.rglob("*"))
    daemon.call("profile.save", name=name)
    [new_path] = set(root_directory.rglob("*")) - paths_before
    assert new_path.parent == daemon.state_directory / "profiles"
    assert name in daemon.call("profile.list")["profiles"]
    daemon.call("profile.delete", name=name)
    assert not new_path.exists()
    assert not daemon.call("status")["calibration"]["calibrated"]
    assert not (daemon.state_directory / "simulated-in-use.json").exists()


def copy_state_for_camera(daemon, state_directory):
    """Copy the simulated state of `daemon` to `state_directory`, as that of a daemon with a real source."""
    shutil.copytree(daemon.state_directory, state_directory)
    (state_directory / "simulated-in-use.json").rename(state_directory / "in-use.json")
    return state_directory


def test_loading_corrupt_or_missing_profile_fails_and_keeps_active_profile(daemon):
    (daemon.state_directory / "profiles/Truncated.json").write_text('{"format": 1, "mod')
    assert "Truncated.json: " in daemon.send_request("profile.load", name="Truncated")["error"]["message"]
    assert "no profile named 'Eve'" in daemon.send_request("profile.load", name="Eve")["error"]["message"]
    assert daemon.call("status")["profile"] == "Ada"


@pytest.mark.parametrize(
    ("pin", "absence_s", "expected_name"), [(True, 10**6, "Ada"), (False, 0, "Ada"), (False, 10**6, None)]
)
def test_restart_restores_profile_if_pinned_or_subject_seen_recently(
    daemon, harness_factory, no_camera_config, short_tmp_path, pin, absence_s, expected_name
):
    daemon.call("profile.load", name="Ada", pin=pin)
    state_directory = copy_state_for_camera(daemon, short_tmp_path / "state")  # as SIGKILL would leave it
    last_seen_s = (state_directory / "in-use.json").stat().st_mtime - absence_s
    os.utime(state_directory / "in-use.json", (last_seen_s, last_seen_s))
    restarted_harness = harness_factory(no_camera_config, **{"calibration.forget_after_s": 600})
    status = restarted_harness.call("status")
    assert (status["profile"], status["calibration"]["calibrated"]) == (expected_name, bool(expected_name))
    assert "Ada" in restarted_harness.call("profile.list")["profiles"]


def test_active_profile_survives_reload_and_unwritable_state_directory(
    daemon, harness_factory, no_camera_config, short_tmp_path
):
    state_directory = copy_state_for_camera(daemon, short_tmp_path / "state")
    harness = harness_factory(no_camera_config)
    no_camera_config.write_text(no_camera_config.read_text() + "calibration.forget_after_s = 77")
    harness.reload()
    assert harness.daemon.pipeline.tracker.settings.calibration.forget_after_s == 77
    shutil.rmtree(state_directory)
    state_directory.write_text("a file in place of the directory, which makes writes fail even for root")
    assert str(state_directory) in harness.get_error_message("profile.save", name="Bo")
    harness.run_until(lambda: harness.call("status")["loop"]["idle_ticks"])
    status = harness.call("status")
    assert (status["profile"], status["calibration"]["pinned"]) == ("Ada", True)
