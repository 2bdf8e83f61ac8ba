import socket
from contextlib import closing

import pytest
import zmq

from gazed.daemon.transport.sockets import ServerSocket, SocketSettings
from gazed.examples import KIOSK_RIG


@pytest.fixture
def run_check(short_tmp_path, run_in_process):
    def run_with_config(config_text, *arguments, rig_text=None):
        (short_tmp_path / "rig.toml").write_text(rig_text or KIOSK_RIG.read_text())
        (short_tmp_path / "gazed.toml").write_text(f'rig = "rig.toml"\n{config_text}')
        return run_in_process("gazed", "run", "--config", short_tmp_path / "gazed.toml", *arguments)

    return run_with_config


@pytest.mark.parametrize(
    ("config_text", "expected_message"),
    [
        ('[head]\nmodels = "missing"', "cannot read the face model"),
        ('[eyes]\nweights = "missing"', "missing"),
        ('[publish]\ngroup = "no-such-group"', "does not exist"),
        ('[control]\nsecret_key = "missing.key_secret"\nallowed_keys = "."', "missing.key_secret"),
        ('[publish]\nendpoint = "ipc:///dev/null/gaze"', "cannot bind"),
    ],
)
def test_check_reports_error_that_startup_raises(run_check, config_text, expected_message):
    result = run_check(config_text, "--check")
    assert result.returncode == 1 and expected_message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(("size_px", "expected_status"), [("1920, 1080", 0), ("1920, 1200", 1), ("1080, 1920", 1)])
def test_check_rejects_resolution_that_contradicts_screen_shape(run_check, size_px, expected_status):
    result = run_check("", "--check", rig_text=KIOSK_RIG.read_text().replace("1920, 1080", size_px))
    assert result.returncode == expected_status
    assert ("476 x 268 mm, which contradicts" in result.stderr) == bool(expected_status)


def test_check_rejects_port_of_another_program_and_accepts_port_of_daemon(run_check):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = "tcp://{}:{}".format(*listener.getsockname())
        assert "already in use" in run_check("", "--check", "--publish", endpoint).stderr
    with closing(ServerSocket(zmq.PUB, SocketSettings(endpoint))):
        result = run_check("", "--check", "--publish", endpoint)
    assert result.returncode == 0 and f"A daemon is running at {endpoint}" in result.stdout
