import grp
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest
import zmq
import zmq.auth

from gazed.client import CallError, Client, SilenceError
from gazed.daemon.transport.sockets import ServerSocket, SocketSettings
from gazed.errors import GazedError
from gazed.protocol.endpoints import connect_socket
from gazed.protocol.jsonrpc import encode_request
from tests.support.server_fixture import TransportServer, allocate_loopback_endpoints, make_ipc_endpoints

ACCEPTED_TIMEOUT_S = 30
REJECTED_TIMEOUT_S = 0.2  # a rejected client gets no error, so the test waits for this timeout


def bind_socket(endpoint, **settings):
    return closing(ServerSocket(zmq.PUB, SocketSettings(endpoint, **settings)))


def test_ipc_socket_mode_ignores_umask_and_file_is_removed_on_close(short_tmp_path):
    group_name = grp.getgrgid(os.getgid()).gr_name
    previous_umask = os.umask(0)
    try:
        with (
            bind_socket(f"ipc://{short_tmp_path}/private"),
            bind_socket(f"ipc://{short_tmp_path}/shared", group=group_name),
        ):
            file_modes = {path.name: path.stat().st_mode & 0o777 for path in short_tmp_path.iterdir()}
    finally:
        os.umask(previous_umask)
    assert file_modes == {"private": 0o600, "shared": 0o660}
    assert not list(short_tmp_path.iterdir())


def test_binding_endpoint_in_use_fails_and_leaves_it_bound(short_tmp_path):
    for endpoint in (f"ipc://{short_tmp_path}/gaze", allocate_loopback_endpoints()[0]):
        with bind_socket(endpoint):
            for _ in range(2):
                with pytest.raises(GazedError, match="already in use"):
                    bind_socket(endpoint)


def test_binding_replaces_stale_socket_but_not_regular_file(short_tmp_path):
    with socket.socket(socket.AF_UNIX) as stale_socket:
        stale_socket.bind(str(short_tmp_path / "gaze"))
    with bind_socket(f"ipc://{short_tmp_path}/gaze"):
        pass
    (short_tmp_path / "notes").write_text("user data")
    with pytest.raises(GazedError, match="is not a socket"):
        bind_socket(f"ipc://{short_tmp_path}/notes")
    assert (short_tmp_path / "notes").read_text() == "user data"


@pytest.mark.parametrize(
    ("file_name", "settings", "expected_text"),
    [("a" * 120, {}, "limit of 107 bytes"), ("a", {"group": "no-such-group"}, "'no-such-group' does not exist")],
    ids=["long path", "unknown group"],
)
def test_bind_error_states_cause(short_tmp_path, file_name, settings, expected_text):
    with pytest.raises(GazedError, match=expected_text):
        bind_socket(f"ipc://{short_tmp_path}/{file_name}", **settings)


@pytest.mark.parametrize("endpoint", ["tcp://*:5555", "tcp://0.0.0.0:5555", "tcp://[::]:5555", "tcp://192.0.2.1:5555"])
def test_settings_reject_network_endpoint_without_keys(endpoint):
    with pytest.raises(ValueError, match="requires secret_key and allowed_keys"):
        SocketSettings(endpoint)


@pytest.mark.parametrize("endpoint", ["tcp://eth0:5555", "tcp://127.0.0.1", "ipc://@abstract", "udp://x", "/run/gaze"])
def test_settings_reject_unsupported_endpoint(endpoint):
    with pytest.raises(ValueError, match="tcp://"):
        SocketSettings(endpoint)


def test_loopback_endpoint_works_without_keys():
    endpoints = allocate_loopback_endpoints()
    with closing(TransportServer(*map(SocketSettings, endpoints))), Client(*endpoints) as client:
        assert client.call("echo", value="hello") == "hello"


def test_each_socket_accepts_only_keys_in_its_own_directory(tmp_path):
    server_public_path, server_secret_path = zmq.auth.create_certificates(tmp_path, "server")
    for client_name in ("viewer", "operator", "unauthorized"):
        (tmp_path / client_name).mkdir()
        zmq.auth.create_certificates(tmp_path / client_name, "client")
        shutil.copy(server_public_path, tmp_path / client_name)
    clients_by_socket = {"publish": ["viewer", "operator"], "control": ["operator"]}
    for socket_name, client_names in clients_by_socket.items():
        (tmp_path / socket_name).mkdir()
        for client_name in client_names:
            shutil.copy(tmp_path / client_name / "client.key", tmp_path / socket_name / f"{client_name}.key")
    endpoints = allocate_loopback_endpoints()
    settings = [
        SocketSettings(endpoint, secret_key=server_secret_path, allowed_keys=str(tmp_path / socket_name))
        for endpoint, socket_name in zip(endpoints, clients_by_socket, strict=True)
    ]

    def assert_access(client_name, can_subscribe, can_control):
        key_directory = tmp_path / client_name if client_name else None
        call_timeout_s = ACCEPTED_TIMEOUT_S if can_control else REJECTED_TIMEOUT_S
        with Client(*endpoints, keys=key_directory, timeout_s=call_timeout_s) as client:
            with nullcontext() if can_subscribe else pytest.raises(SilenceError):
                next(client.samples(silence_s=ACCEPTED_TIMEOUT_S if can_subscribe else REJECTED_TIMEOUT_S))
            with nullcontext() if can_control else pytest.raises(SilenceError):
                client.call("echo")

    with closing(TransportServer(*settings)) as server:
        assert_access("operator", can_subscribe=True, can_control=True)
        assert_access("viewer", can_subscribe=True, can_control=False)
        assert_access("unauthorized", can_subscribe=False, can_control=False)
        with Client(*endpoints, keys=tmp_path / "operator") as client, pytest.raises(CallError, match="65536 bytes"):
            client.call("echo", value="x" * 70_000)
        assert_access(None, can_subscribe=False, can_control=False)
        (tmp_path / "publish/viewer.key").unlink()
        server.publisher.server_socket.load_allowed_keys()
        assert_access("viewer", can_subscribe=False, can_control=False)


@pytest.mark.parametrize("parts", [[bytes(1_000_000)], [bytes(1000)] * 2000], ids=["large part", "many parts"])
def test_oversized_request_over_curve_closes_connection(tmp_path, parts):
    _, secret_path = zmq.auth.create_certificates(tmp_path, "server")
    zmq.auth.create_certificates(tmp_path, "client")
    endpoints = allocate_loopback_endpoints()
    settings = [SocketSettings(endpoint, secret_key=secret_path, allowed_keys=str(tmp_path)) for endpoint in endpoints]
    with closing(TransportServer(*settings)), zmq.Context() as context, context.socket(zmq.DEALER) as client:
        client.rcvtimeo = 1000 * ACCEPTED_TIMEOUT_S
        connect_socket(client, endpoints[1], tmp_path)
        client.send(encode_request("echo", {}).ljust(65_536))
        assert b"result" in client.recv()
        with client.get_monitor_socket(zmq.EVENT_DISCONNECTED) as disconnect_monitor:
            client.send_multipart(parts)
            was_disconnected = disconnect_monitor.poll(1000 * ACCEPTED_TIMEOUT_S)
            client.disable_monitor()
        assert was_disconnected and not client.poll(0)


def test_backend_socket_of_proxy_accepts_only_own_process(short_tmp_path):
    with closing(TransportServer(*map(SocketSettings, make_ipc_endpoints(short_tmp_path)))) as server:
        address = server.control_server.server_socket.socket.last_endpoint.decode().replace("ipc://@", "\0")
        script = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect({address!r}); print(s.recv(1))"
        assert subprocess.check_output([sys.executable, "-c", script]) == b"b''\n"
        with socket.socket(socket.AF_UNIX) as same_process_socket:
            same_process_socket.connect(address)
            assert same_process_socket.recv(1) == b"\xff"  # the first byte of the ZMTP greeting


def test_invalid_key_settings_raise_error_with_cause(tmp_path):
    public_path, secret_path = zmq.auth.create_certificates(tmp_path, "server")
    (tmp_path / "empty").mkdir()
    for certificate_path, key_directory, expected_text in [
        (public_path, tmp_path, "no valid secret key"),
        (secret_path, tmp_path / "empty", "no client .key file"),
    ]:
        with pytest.raises(GazedError, match=expected_text):
            bind_socket(allocate_loopback_endpoints()[0], secret_key=certificate_path, allowed_keys=str(key_directory))
