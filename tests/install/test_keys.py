import threading
from contextlib import closing

import msgspec
import pytest
import zmq

from firmware_tools.install.keys import authorize_client, revoke_client
from gazed.client import Client, SilenceError
from gazed.daemon.transport.sockets import ServerSocket, SocketSettings
from gazed.errors import GazedError
from tests.install.tools import run_gazed_tools


def test_printed_control_settings_accept_controller_and_reject_subscriber(short_tmp_path):
    key_options = ("--folder", short_tmp_path / "keys")
    assert run_gazed_tools("keys", "screen", *key_options, "-o", short_tmp_path / "screen").returncode == 0
    output = run_gazed_tools("keys", "desk", "--control", *key_options, "-o", short_tmp_path / "desk").stdout
    endpoint = f"ipc://{short_tmp_path}/control"
    settings = SocketSettings(**msgspec.toml.decode(output)["control"] | {"endpoint": endpoint})
    with closing(ServerSocket(zmq.REP, settings)) as server_socket:
        with (
            Client(control=endpoint, keys=short_tmp_path / "screen", timeout_s=0.3) as client,
            pytest.raises(SilenceError),
        ):
            client.call("status")
        assert not server_socket.socket.poll(0)
        responder_thread = threading.Thread(
            target=lambda: server_socket.socket.recv() and server_socket.socket.send(b'{"result": 7}')
        )
        responder_thread.start()
        with Client(control=endpoint, keys=short_tmp_path / "desk", timeout_s=120) as client:
            assert client.call("status") == 7
        responder_thread.join()
    assert (short_tmp_path / "screen/server.key").read_text() == (short_tmp_path / "desk/server.key").read_text()
    assert {path.stat().st_mode & 0o777 for path in short_tmp_path.rglob("*.key_secret")} == {0o600}


@pytest.mark.parametrize(
    ("client_name", "output_name", "expected_message"),
    [("desk", "new", "already has a key"), ("new", "desk", "already exists"), ("../x", "x", "invalid client name")],
)
def test_authorize_client_rejects_existing_key_or_invalid_name(tmp_path, client_name, output_name, expected_message):
    authorize_client(tmp_path / "keys", "desk", True, tmp_path / "desk")
    with pytest.raises(GazedError, match=expected_message):
        authorize_client(tmp_path / "keys", client_name, False, tmp_path / output_name)


def test_revoke_client_removes_key_from_both_allowlists(tmp_path):
    authorize_client(tmp_path / "keys", "desk", True, tmp_path / "desk")
    revoke_client(tmp_path / "keys", "desk")
    assert not list(tmp_path.glob("keys/*/*.key"))
    with pytest.raises(GazedError, match="has no key"):
        revoke_client(tmp_path / "keys", "desk")
