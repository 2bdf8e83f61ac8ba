"""ZMTP frame truncation, and clients that disconnect at any time without losing data or crashing the daemon."""

import itertools
import threading
import time
from contextlib import closing

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from gazed.daemon.transport import control_proxy
from gazed.daemon.transport.control_proxy import (
    FLAG_COMMAND,
    FLAG_LONG,
    FLAG_MORE,
    GREETING_BYTES,
    MAX_ENVELOPE_PART_BYTES,
    MAX_MESSAGE_PARTS,
    ZmtpFrameLimiter,
)
from gazed.daemon.transport.sockets import SocketSettings
from gazed.protocol.jsonrpc import encode_request
from tests.support.daemon_process import wait_until
from tests.support.server_fixture import TransportServer, allocate_loopback_endpoints, make_ipc_endpoints

ECHO_REQUEST = encode_request("echo", {})
GREETING = b"\xff" * GREETING_BYTES
MAX_LAST_PART_BYTES = 300
PART_STRATEGY = st.builds(
    lambda byte, size: bytes([byte]) * size, st.integers(0, 255), st.integers(0, 3) | st.integers(0, 600)
)


def encode_zmtp_frame(frame_flags, frame_body, max_body_bytes=None):
    """Encode `frame_body`, truncated to `max_body_bytes`. The untruncated size selects the header format."""
    is_long = len(frame_body) > 255
    frame_body = frame_body[:max_body_bytes]
    return (
        bytes([frame_flags | (FLAG_LONG if is_long else 0)])
        + len(frame_body).to_bytes(8 if is_long else 1, "big")
        + frame_body
    )


def encode_zmtp_stream(messages, max_envelope_part_bytes=None, max_last_part_bytes=None):
    frames = [GREETING]
    for *envelope, last_part in messages:
        frames += [encode_zmtp_frame(FLAG_MORE, part, max_envelope_part_bytes) for part in envelope]
        frames.append(encode_zmtp_frame(0, last_part, max_last_part_bytes))
    return b"".join(frames)


@settings(derandomize=True, database=None, deadline=None)
@given(
    messages=st.lists(st.lists(PART_STRATEGY, min_size=1, max_size=MAX_MESSAGE_PARTS), max_size=4),
    chunk_sizes=st.lists(st.integers(1, 700), min_size=1),
)
def test_frame_limiter_truncates_parts_for_any_chunking(messages, chunk_sizes):
    limiter = ZmtpFrameLimiter(MAX_LAST_PART_BYTES)
    remaining_bytes = encode_zmtp_stream(messages)
    output = b""
    size_iterator = itertools.cycle(chunk_sizes)
    while remaining_bytes:
        size = next(size_iterator)
        output += limiter.truncate_frames(remaining_bytes[:size])
        remaining_bytes = remaining_bytes[size:]
    assert output == encode_zmtp_stream(messages, MAX_ENVELOPE_PART_BYTES, MAX_LAST_PART_BYTES)


def test_frame_limiter_keeps_counting_parts_across_heartbeats():
    part_and_heartbeat = encode_zmtp_frame(FLAG_MORE, b"") + encode_zmtp_frame(FLAG_COMMAND, b"\x04PING")
    with pytest.raises(ConnectionError, match="16 parts"):
        ZmtpFrameLimiter(MAX_LAST_PART_BYTES).truncate_frames(GREETING + part_and_heartbeat * MAX_MESSAGE_PARTS)


@pytest.fixture(params=["ipc", "tcp"])
def endpoints(request, short_tmp_path):
    return make_ipc_endpoints(short_tmp_path) if request.param == "ipc" else allocate_loopback_endpoints()


@pytest.fixture
def server(endpoints):
    with closing(TransportServer(*map(SocketSettings, endpoints))) as server:
        yield server


@pytest.fixture
def socket_factory(server, endpoints):
    publish_endpoint, control_endpoint = endpoints
    context = zmq.Context()
    context.rcvtimeo = 30_000
    context.linger = 0

    def connect_socket(socket_type, **options):
        socket = context.socket(socket_type)
        for name, value in options.items():
            setattr(socket, name, value)
        socket.connect(publish_endpoint if socket_type == zmq.SUB else control_endpoint)
        return socket

    yield connect_socket
    context.destroy()


@pytest.fixture
def short_stall_timeout(monkeypatch):
    monkeypatch.setattr(control_proxy, "STALL_TIMEOUT_S", 0.2)


@pytest.mark.parametrize(("request_count", "size_bytes"), [(1, 0), (1, 60_000), (300, 0), (20, 1000)])
def test_requests_sent_before_client_closes_are_all_executed(server, socket_factory, request_count, size_bytes):
    with socket_factory(zmq.DEALER, linger=-1) as socket:
        for _ in range(request_count):
            socket.send(ECHO_REQUEST.ljust(size_bytes))
    wait_until(lambda: len(server.echo_tick_indices) == request_count)


def test_client_can_reconnect_immediately_with_same_routing_id(socket_factory):
    for _ in range(50):
        with socket_factory(zmq.REQ, routing_id=b"kiosk") as socket:
            socket.send(ECHO_REQUEST)
            assert b"result" in socket.recv()


def test_connection_whose_routing_id_was_taken_over_is_closed_after_stall_timeout(short_stall_timeout, socket_factory):
    sockets = []
    for _ in range(2):
        sockets.append(socket_factory(zmq.DEALER, routing_id=b"duplicate", reconnect_ivl=-1))
        sockets[-1].send(ECHO_REQUEST)
        sockets[-1].recv()
    displaced_socket, active_socket = sockets
    with (
        displaced_socket,
        active_socket,
        displaced_socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as disconnect_monitor,
    ):
        for _ in range(20):
            displaced_socket.send(ECHO_REQUEST.ljust(10_000))
        assert disconnect_monitor.poll(30_000)
        displaced_socket.disable_monitor()
        active_socket.send(ECHO_REQUEST)  # it was idle for as long, but an idle connection is not stalled
        assert b"result" in active_socket.recv()


def test_large_response_in_transit_at_shutdown_is_delivered(server, socket_factory):
    with socket_factory(zmq.DEALER, rcvhwm=1, rcvbuf=65_536) as socket:
        # The first two responses fill the client's receive queue.
        for request in (ECHO_REQUEST, ECHO_REQUEST, encode_request("slow", {}), ECHO_REQUEST):
            socket.send(request)
        wait_until(lambda: len(server.echo_tick_indices) == 3)
        server.slow_future.set_result("x" * 3_000_000)
        resume_tick_count = server.tick_count + 2
        wait_until(lambda: server.tick_count >= resume_tick_count)
        time.sleep(0.1)
        shutdown_thread = threading.Thread(target=server.close)
        shutdown_thread.start()
        time.sleep(0.05)
        assert max(len(socket.recv()) for _ in range(4)) > 3_000_000
        shutdown_thread.join()


@pytest.mark.parametrize("socket_type", [zmq.DEALER, zmq.SUB], ids=["dealer", "subscriber"])
def test_server_survives_busy_client_with_heartbeats_closing(socket_factory, socket_type):
    """libzmq aborts the process if it finds a heartbeat in the receive buffer of a closed connection."""
    for _ in range(15):
        with socket_factory(socket_type, heartbeat_ivl=1, heartbeat_timeout=30_000) as socket:
            for index in range(200):
                if socket_type == zmq.DEALER:
                    socket.send(ECHO_REQUEST)
                else:
                    socket.subscribe("a")
                    socket.unsubscribe("a")
                time.sleep(0 if index % 20 else 0.001)
    with socket_factory(zmq.REQ) as socket:
        socket.send(ECHO_REQUEST)
        assert b"result" in socket.recv()
