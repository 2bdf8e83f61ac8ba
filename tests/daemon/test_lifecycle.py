"""Startup, reload and shutdown of a `gazed run` subprocess, with valid and invalid input."""

import itertools
import signal
import socket
import time

import cv2
import numpy as np
import pytest
import zmq

from gazed.daemon import devices
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from tests.support.daemon_process import TIMEOUT_S, wait_until


def write_faceless_images(directory, shape=(800, 1280)):
    """Write a black, a white and a noise image of `shape` to `directory`."""
    noise_image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for index, image in enumerate([np.zeros_like(noise_image), np.full_like(noise_image, 255), noise_image]):
        cv2.imwrite(str(directory / f"{index}.bmp"), image)
    return directory


def test_daemon_without_camera_publishes_idle_samples_holds_endpoints_and_restarts(start_daemon, no_camera_config):
    daemon = start_daemon("--config", no_camera_config)
    samples = list(itertools.islice(daemon.subscribe("gaze"), 20))
    assert {(sample["source"], sample["direction"], sample["frame"]) for sample in samples} == {("none", None, None)}
    assert np.median(np.diff([sample["time_s"] for sample in samples])) == pytest.approx(1 / 60)
    wait_until(lambda: "unplugged" in daemon.call("status")["problems"].get("source", ""))

    duplicate_daemon = start_daemon("--config", no_camera_config)
    assert duplicate_daemon.process.wait(TIMEOUT_S) == 1
    assert duplicate_daemon.log.count("\n") == 1 and "already in use" in duplicate_daemon.log
    new_connection = daemon.connect(zmq.REQ, daemon.control_endpoint)
    new_connection.send_json({"jsonrpc": "2.0", "id": 1, "method": "status"})
    assert b'"pid":%d' % daemon.process.pid in daemon.receive(new_connection)

    daemon.process.kill()
    daemon.process.wait()
    with pytest.raises(AssertionError, match=r"exit status -9 \(SIGKILL"):
        daemon.call("status")
    (daemon.state_directory / "in-use.json").write_bytes(b'{"profile": ')
    restarted_daemon = start_daemon("--config", no_camera_config)
    status = restarted_daemon.call("status")
    assert status["run"] != samples[0]["run"]
    assert "in-use.json: corrupt" in status["problems"]["state"]
    assert restarted_daemon.stop() == 0


def test_looped_faceless_images_give_no_gaze_and_increasing_frame_indices(start_daemon, short_tmp_path):
    daemon = start_daemon("--rig", KIOSK_RIG, "--source", write_faceless_images(short_tmp_path), "--loop")
    frame_samples = (sample for sample in daemon.subscribe("gaze") if sample["frame"] is not None)
    samples = list(itertools.islice(frame_samples, 30))
    assert {(sample["source"], sample["direction"]) for sample in samples} == {("none", None)}
    assert min(np.diff([sample["frame"] for sample in samples])) > 0


@pytest.mark.parametrize(
    ("defect", "expected_text"),
    [("wrong size", "64x48"), ("truncated image", "2.bmp: "), ("no models", "gazed models fetch"), (None, "stopped")],
)
def test_daemon_with_file_source_exits_and_logs_cause_last(start_daemon, short_tmp_path, defect, expected_text):
    write_faceless_images(short_tmp_path, (48, 64) if defect == "wrong size" else (800, 1280))
    if defect == "truncated image":
        (short_tmp_path / "2.bmp").write_bytes(b"BM")
    environment = {"GAZED_MODELS": str(short_tmp_path)} if defect == "no models" else {}
    daemon = start_daemon("--rig", KIOSK_RIG, "--source", short_tmp_path, **environment)
    assert daemon.process.wait(TIMEOUT_S) == (1 if defect else 0)
    assert expected_text in daemon.log.splitlines()[-1]
    assert daemon.log.count(expected_text) == 1


def test_sighup_applies_valid_configuration_and_reports_invalid_one(start_daemon, no_camera_config):
    valid_text = no_camera_config.read_text()
    daemon = start_daemon("--config", no_camera_config)
    run_id = daemon.call("status")["run"]

    def reload_with(extra_line):
        no_camera_config.write_text(valid_text + extra_line)
        daemon.process.send_signal(signal.SIGHUP)

    for extra_line, expected_text in [
        ("leds.powr = 0.3", "did you mean power?"),
        ('source = "simulator"', "changing source requires a restart"),
    ]:
        reload_with(extra_line)
        wait_until(lambda text=expected_text: text in daemon.call("status")["problems"].get("config", ""))
    reload_with("leds.power = 0.3")
    wait_until(lambda: "gazed: reloaded" in daemon.log)
    status = daemon.call("status")
    assert "config" not in status["problems"]
    assert (status["leds"]["power"], status["run"]) == (0.3, run_id)


def test_reload_reopens_old_devices_if_new_ones_fail(harness_factory, no_camera_config, monkeypatch):
    harness = harness_factory(no_camera_config)
    old_config = harness.daemon.config
    open_devices = devices.open_devices

    def open_old_devices_only(config, rig):
        if config != old_config:
            raise GazedError("the device is busy")
        return open_devices(config, rig)

    monkeypatch.setattr(devices, "open_devices", open_old_devices_only)
    no_camera_config.write_text(no_camera_config.read_text() + "leds.power = 0.3")
    harness.reload()
    assert "the device is busy" in harness.faults["config"]
    assert harness.daemon.config == old_config
    assert harness.call("status")["leds"]["power"] != 0.3
    harness.run_until(lambda: "unplugged" in harness.faults.get("source", ""))


def test_reload_removes_and_reports_areas_on_deleted_surface(harness_factory, no_camera_config, short_tmp_path):
    harness = harness_factory(no_camera_config)
    harness.call("areas.set", areas=[{"name": "a", "surface": "screen", "left": 0, "top": 0, "width": 1, "height": 1}])
    (short_tmp_path / "rig.toml").write_text(KIOSK_RIG.read_text().replace('"screen"', '"panel"'))
    no_camera_config.write_text(no_camera_config.read_text().replace(str(KIOSK_RIG), "rig.toml"))
    harness.reload()
    assert "the areas were removed" in harness.faults["config"]
    assert [surface["name"] for surface in harness.call("rig")["surfaces"]] == ["panel"]
    assert harness.daemon.pipeline.attention.get_state().areas == 0


def test_daemon_notifies_systemd_of_readiness_watchdog_reload_and_stop(start_daemon, no_camera_config, short_tmp_path):
    pytest.importorskip("systemd.daemon")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_path = str(short_tmp_path / "notify")
        notify_socket.bind(notify_path)
        notify_socket.settimeout(TIMEOUT_S)
        daemon = start_daemon("--config", no_camera_config, NOTIFY_SOCKET=notify_path, WATCHDOG_USEC="200000")

        def receive_until(prefix):
            """Return the notifications before the first one that starts with `prefix`."""
            notifications = iter(lambda: notify_socket.recv(4096), b"")
            return list(itertools.takewhile(lambda notification: not notification.startswith(prefix), notifications))

        assert b"WATCHDOG=1" not in receive_until(b"READY=1")
        start_s = time.monotonic()
        for _ in range(5):
            receive_until(b"WATCHDOG=1")
        assert time.monotonic() - start_s > 0.05
        daemon.process.send_signal(signal.SIGHUP)
        receive_until(b"RELOADING=1")
        receive_until(b"READY=1")
        daemon.process.terminate()
        receive_until(b"STOPPING=1")
        assert daemon.process.wait(TIMEOUT_S) == 0
