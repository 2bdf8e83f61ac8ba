import json
import random
from contextlib import closing
from types import SimpleNamespace

import pytest
import zmq

from gazed.daemon.transport import control_server
from gazed.daemon.transport.control_server import MAX_PENDING_CALLS_PER_CONNECTION, ControlServer
from gazed.daemon.transport.rpc import NoParams, RpcMethod, index_methods
from gazed.daemon.transport.sockets import SocketSettings
from gazed.errors import GazedError
from tests.support.daemon_process import wait_until
from tests.support.server_fixture import EchoParams, TransportServer, make_ipc_endpoints


def make_request(method="echo", request_id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()


def make_nested_list(nesting_depth):
    return [make_nested_list(nesting_depth - 1)] if nesting_depth else 0


def send_request(socket, *message_parts):
    socket.send_multipart(message_parts)
    return socket.recv_json()


@pytest.fixture
def server(short_tmp_path):
    with closing(TransportServer(*map(SocketSettings, make_ipc_endpoints(short_tmp_path)))) as server:
        yield server


@pytest.fixture
def socket_factory(server, short_tmp_path):
    context = zmq.Context()
    context.rcvtimeo = 30_000
    context.linger = 0

    def connect_socket(socket_type=zmq.REQ, **options):
        socket = context.socket(socket_type)
        for name, value in options.items():
            setattr(socket, name, value)
        socket.connect(f"ipc://{short_tmp_path}/control")
        return socket

    yield connect_socket
    context.destroy()


FAILING_REQUESTS = {  # the body, the error code, and a substring of the error message
    "empty body": (b"", -32700, "invalid JSON"),
    "invalid UTF-8": (b'"\xff"', -32700, "invalid JSON"),
    "NaN": (make_request(value=float("nan")), -32700, "invalid JSON"),
    "lone surrogate": (make_request(value="\ud800"), -32700, "invalid JSON"),
    "number": (b"7", -32600, "example:"),
    "missing version": (b'{"method": "echo"}', -32600, "example:"),
    "array as id": (make_request(request_id=[]), -32600, "id must"),
    "empty batch": (b"[]", -32600, "1 to 16"),
    "oversized batch": (b"[%b]" % b",".join([make_request()] * 17), -32600, "1 to 16"),
    "unclosed brackets": (b"[" * 50_000, -32600, "16 levels"),
    "excessive nesting": (make_request(value=make_nested_list(15)), -32600, "16 levels"),
    "too many values": (make_request(value=[0] * 5000), -32600, "4096 values"),
    "oversized body": (b" " * 20_000_000, -32600, "65536 bytes"),
    "misspelt method": (make_request("ecko"), -32601, "did you mean echo?"),
    "misspelt key": (make_request(valu=1), -32602, "did you mean value?"),
    "positional params": (b'{"jsonrpc": "2.0", "method": "echo", "params": [1]}', -32602, "named parameters"),
    "rejection": (make_request("reject"), -32000, "rejected by the handler"),
    "unhandled exception": (make_request("crash"), -32603, "ZeroDivisionError"),
}


def test_index_methods_rejects_duplicate_name():
    method = RpcMethod("status", NoParams, lambda _: None)
    with pytest.raises(ValueError, match="duplicate control method 'status'"):
        index_methods([method, method])


@pytest.mark.parametrize("case", FAILING_REQUESTS)
def test_failing_request_gets_error_response_and_next_request_succeeds(socket_factory, case):
    request_body, expected_code, expected_text = FAILING_REQUESTS[case]
    socket = socket_factory()
    error = send_request(socket, request_body)["error"]
    assert error["code"] == expected_code and expected_text in error["message"], error
    value = make_nested_list(14)
    response = send_request(socket, make_request(request_id="x", value=value))
    assert response == {"jsonrpc": "2.0", "id": "x", "result": value}


def test_every_fuzzed_request_gets_a_response(socket_factory):
    rng = random.Random(0)
    socket = socket_factory()
    for _ in range(500):
        request_body = bytearray(make_request(value=[1.5, {"a": None}]))
        for _ in range(rng.randint(1, 4)):
            byte_offset = rng.randrange(len(request_body))
            replacement_bytes = rng.choice([rng.randbytes(1), b"", b"e999", b"9" * 5000, b"\\u0000"])
            request_body[byte_offset : byte_offset + rng.randint(0, 2)] = replacement_bytes
        assert send_request(socket, request_body).keys() & {"result", "error"}


def test_batches_notifications_and_all_envelope_types_get_responses(socket_factory):
    batch_request = b"[%b, 3, %b]" % (make_request(value=1), make_request(request_id=2, value=2))
    responses = send_request(socket_factory(), batch_request)
    assert [(response["id"], response.get("result")) for response in responses] == [(1, 1), (None, None), (2, 2)]
    notification = b'{"jsonrpc": "2.0", "method": "echo"}'
    assert send_request(socket_factory(), notification) == {"jsonrpc": "2.0", "id": None, "result": None}
    assert send_request(socket_factory(zmq.DEALER), make_request(value=3))["result"] == 3
    assert send_request(socket_factory(req_correlate=1), make_request(value=4))["result"] == 4
    assert "error" in send_request(socket_factory(), b"several", b"", b"frames")


@pytest.mark.parametrize("should_fail", [False, True])
def test_pending_call_does_not_block_other_clients(server, socket_factory, should_fail):
    waiting_socket = socket_factory()
    waiting_socket.send(make_request("slow"))
    assert send_request(socket_factory(), make_request(value=1))["result"] == 1
    assert not waiting_socket.poll(0)
    if should_fail:
        server.slow_future.set_exception(GazedError("failed"))
        assert waiting_socket.recv_json()["error"]["message"] == "failed"
    else:
        server.slow_future.set_result("done")
        assert waiting_socket.recv_json()["result"] == "done"


def test_pending_call_limit_applies_per_connection_until_calls_complete(server, socket_factory):
    socket = socket_factory(zmq.DEALER)
    for request_id in range(MAX_PENDING_CALLS_PER_CONNECTION):
        socket.send(make_request("slow", request_id))
    error_response = send_request(socket, make_request(request_id="excess"))
    assert (error_response["id"], error_response["error"]["code"]) == ("excess", -32001)
    assert "result" in send_request(socket_factory(), make_request())
    server.slow_future.set_result("done")
    assert all(socket.recv_json()["result"] == "done" for _ in range(MAX_PENDING_CALLS_PER_CONNECTION))
    assert "result" in send_request(socket, make_request())


def test_flood_with_unread_responses_does_not_starve_ticks_or_other_clients(server, socket_factory, monkeypatch):
    monkeypatch.setattr(control_server, "MAX_CALLS_PER_S", 10**9)
    request_count = 8000
    flooding_socket = socket_factory(zmq.DEALER, sndhwm=0, rcvhwm=1)
    for _ in range(request_count):
        flooding_socket.send(make_request(value="x" * 200))
    assert send_request(socket_factory(), make_request(value=1))["result"] == 1
    wait_until(lambda: len(server.echo_tick_indices) == request_count + 1)
    assert len(set(server.echo_tick_indices)) > 10


def test_batch_yields_between_calls_and_completes_before_later_requests(short_tmp_path):
    handled_values = []
    method_table = index_methods([RpcMethod("echo", EchoParams, lambda params: handled_values.append(params.value))])
    endpoint = f"ipc://{short_tmp_path}/control"
    with (
        closing(ControlServer(SocketSettings(endpoint))) as server,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as socket,
    ):
        socket.connect(endpoint)
        socket.send(b"[%b, %b]" % (make_request(value=0), make_request(value=1)))
        socket.send(make_request(value=2))
        for count in (1, 2, 3):
            wait_until(lambda count=count: server.process_requests(method_table, 0) or len(handled_values) >= count)
            assert handled_values == list(range(count))


def test_pipelined_requests_of_any_size_get_responses_in_order(socket_factory):
    rng = random.Random(0)
    socket = socket_factory(zmq.DEALER)
    sizes_bytes = [rng.choice([0, 16_384, 32_768, 65_536, 400_000]) + rng.randint(-40, 40) for _ in range(200)]
    for index, size_bytes in enumerate(sizes_bytes):
        socket.send(make_request(value=index).ljust(size_bytes))
    expected_results = [index if size_bytes <= 65_536 else None for index, size_bytes in enumerate(sizes_bytes)]
    assert [socket.recv_json().get("result") for _ in sizes_bytes] == expected_results


def test_rate_limit_applies_per_connection_and_resets_each_second(socket_factory, monkeypatch):
    clock = SimpleNamespace(now_s=100.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(control_server, "time", clock)
    monkeypatch.setattr(control_server, "MAX_CALLS_PER_S", 5)
    socket = socket_factory()
    assert all("result" in send_request(socket, make_request()) for _ in range(5))
    assert send_request(socket, make_request())["error"]["code"] == -32001
    assert "result" in send_request(socket_factory(), make_request())
    clock.now_s += 1
    assert "result" in send_request(socket, make_request())
