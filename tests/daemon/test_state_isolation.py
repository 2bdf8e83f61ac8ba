"""State isolation between daemons, and state persistence across a restart or a reload."""

import contextlib
import shutil
import time

import numpy as np
import pytest
import zmq.auth

from benchmarks.reliability import crash_recovery
from gazed.camera.frame import Frame
from gazed.errors import GazedError
from gazed.protocol.endpoints import connect_socket
from gazed.protocol.jsonrpc import encode_request
from tests.support.daemon_harness import DaemonHarness
from tests.support.server_fixture import make_ipc_endpoints


@pytest.fixture
def config_path(short_tmp_path):
    return crash_recovery.write_test_configuration(short_tmp_path)


def get_driver_profile_name(harness):
    driver = harness.daemon.pipeline.attention.get_state().driver
    return driver and driver.profile


def test_second_daemon_on_state_directory_is_refused_until_first_stops(config_path, harness_factory, short_tmp_path):
    overrides = {"state_dir": str(short_tmp_path / "state")}
    with harness_factory(config_path), pytest.raises(GazedError, match=r"in use by another gazed.*state_dir"):
        DaemonHarness(short_tmp_path / "second", config_path, overrides)
    DaemonHarness(short_tmp_path / "second", config_path, overrides).close()


def test_simulated_run_leaves_active_items_of_real_source_unchanged(config_path, harness_factory, short_tmp_path):
    with harness_factory(config_path) as harness:
        harness.call("profile.load", name="1", pin=True)
    simulator_config_path = short_tmp_path / "simulator.toml"
    simulator_config_path.write_text('rig = "rig.toml"\nsource = "simulator"\n')
    with harness_factory(simulator_config_path) as harness:
        assert harness.call("status")["profile"] is None
        harness.call("profile.load", name="2", pin=True)
        harness.call("zones.load", name="2")
        harness.call("driver.use", name="addw")
    harness = harness_factory(config_path)
    status = harness.call("status")
    assert (status["profile"], status["zones"]["source"], get_driver_profile_name(harness)) == ("1", "surfaces", None)


def test_driver_use_survives_restart_until_configured_profile_changes(config_path, harness_factory):
    with harness_factory(config_path) as harness:
        harness.call("driver.use", name="addw")
    with harness_factory(config_path) as harness:
        assert get_driver_profile_name(harness) == "addw"
    config_path.write_text(config_path.read_text() + 'attention.driver.profile = "standard"\n')
    assert get_driver_profile_name(harness_factory(config_path)) == "standard"


def test_status_names_integrity_cause_while_it_lasts(config_path, harness_factory):
    harness = harness_factory(config_path)
    width, height = harness.daemon.pipeline.rig.camera.size_px
    black_image = np.zeros((height, width), np.uint8)
    start_s = time.monotonic()
    for index in range(25):
        harness.process_tick(start_s + index / 10, Frame(black_image, start_s + index / 10, index))
    assert "check the lens" in harness.call("status")["problems"]["camera_blocked"]
    for index in (25, 26):
        gradient = black_image + np.linspace(0, 99, width).astype(np.uint8)
        harness.process_tick(start_s + index / 10, Frame(gradient, start_s + index / 10, index))
    assert not harness.faults


def test_reload_disconnects_revoked_key_from_both_sockets(config_path, harness_factory, short_tmp_path):
    server_public_path, _ = zmq.auth.create_certificates(short_tmp_path, "server")
    (short_tmp_path / "allowed").mkdir()
    for name in ("revoked", "kept"):
        (short_tmp_path / name).mkdir()
        public_path, _ = zmq.auth.create_certificates(short_tmp_path / name, "client")
        shutil.copy(public_path, short_tmp_path / f"allowed/{name}.key")
        shutil.copy(server_public_path, short_tmp_path / name)
    tables = (
        f'{name} = {{secret_key = "server.key_secret", allowed_keys = "allowed"}}\n' for name in ("publish", "control")
    )
    config_path.write_text(config_path.read_text() + "".join(tables))
    harness = harness_factory(config_path)
    endpoints = make_ipc_endpoints(short_tmp_path)

    with zmq.Context() as context, contextlib.ExitStack() as stack:
        sockets = {}
        for name in ("revoked", "kept"):
            for socket_type, endpoint in zip((zmq.SUB, zmq.DEALER), endpoints, strict=True):
                sockets[name, socket_type] = stack.enter_context(context.socket(socket_type))
                connect_socket(sockets[name, socket_type], endpoint, short_tmp_path / name)
            sockets[name, zmq.SUB].subscribe(b"gaze ")

        def find_served_sockets():
            """Return the keys of the sockets that receive a new message within 60 frames."""
            for (_, socket_type), client_socket in sockets.items():
                while client_socket.poll(0):
                    client_socket.recv_multipart()
                if socket_type == zmq.DEALER:
                    with contextlib.suppress(zmq.Again):
                        client_socket.send_multipart([b"", encode_request("clock", {})], zmq.NOBLOCK)
            harness.run_frames(60)
            return {key for key, client_socket in sockets.items() if client_socket.poll(0)}

        harness.run_until(lambda: find_served_sockets() == set(sockets))
        (short_tmp_path / "allowed/revoked.key").unlink()
        harness.reload()
        harness.run_until(lambda: find_served_sockets() == {("kept", zmq.SUB), ("kept", zmq.DEALER)})
