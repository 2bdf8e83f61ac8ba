"""The control socket. It runs the request coroutines on the loop's thread, within a time budget between ticks."""

import functools
import math
import time
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import zmq

from gazed.daemon.transport.control_proxy import MAX_CONNECTIONS, ControlProxy
from gazed.daemon.transport.rpc import MethodTable, RpcCoroutine, handle_request
from gazed.daemon.transport.sockets import REJECTION_FAULT_DURATION_S, ServerSocket, SocketSettings, is_readable
from gazed.protocol.jsonrpc import MAX_REQUEST_BYTES, CallError, ErrorCode

MAX_CALLS_PER_S = 1000  # per connection
MAX_PENDING_CALLS = 64  # suspended on a fit, a preview or disk I/O; at this limit, no further request is read
MAX_PENDING_CALLS_PER_CONNECTION = MAX_PENDING_CALLS // 2  # so that one connection cannot starve the others
# Requests per connection; further ones stay queued at the sender. With 1, libzmq never reads a CURVE client.
RECEIVE_HIGH_WATER_MARK = 2
MAX_ENVELOPE_PARTS = 3  # the routing id, an optional request id (ZMQ_REQ_CORRELATE), and the empty delimiter


@dataclass(slots=True, eq=False)
class _RpcCall:
    envelope: list[bytes]
    coroutine: RpcCoroutine[bytes]

    @property
    def routing_id(self) -> bytes:
        return self.envelope[0]


class ControlServer:
    def __init__(self, settings: SocketSettings) -> None:
        self._proxy = ControlProxy(MAX_REQUEST_BYTES)
        # A ROUTER socket reads its clients with fair queueing.
        self.server_socket = ServerSocket(zmq.ROUTER, settings, self._proxy.start, rcvhwm=RECEIVE_HIGH_WATER_MARK)
        self._socket = self.server_socket.socket
        self._pending_calls: list[tuple[_RpcCall, Future[Any]]] = []
        self._call_counts: Counter[bytes] = Counter()  # by routing id, in the current rate-limit window
        self._rate_window_start_s = 0

    @property
    def fault(self) -> str | None:
        if time.monotonic() - self._proxy.last_rejection_s > REJECTION_FAULT_DURATION_S:
            return None
        return f"control connections are being rejected: the limit is {MAX_CONNECTIONS}"

    def process_requests(self, method_table: MethodTable, time_budget_s: float) -> None:
        """Resume pending calls and handle new requests for about `time_budget_s`.

        Performs at least one step even if `time_budget_s` is 0, and returns immediately if there is no work.
        """
        deadline_s = time.monotonic() + time_budget_s
        if self._pending_calls and not self._resume_pending_calls(deadline_s):
            return
        has_request = is_readable(self._socket)
        while has_request and len(self._pending_calls) < MAX_PENDING_CALLS:
            envelope, request_body = self._receive_request()
            coroutine = handle_request(
                request_body, method_table, functools.partial(self._check_admission, envelope[0])
            )
            self._advance_call(_RpcCall(envelope, coroutine), None, deadline_s)
            remaining_time_s = deadline_s - time.monotonic()
            # A client often sends its next request as soon as it has the response.
            has_request = remaining_time_s > 0 and bool(self._socket.poll(int(1000 * remaining_time_s)))

    def drain_pending_calls(self) -> None:
        """Block until every pending call has sent its response."""
        while self._pending_calls:
            wait([future for _, future in self._pending_calls])
            self._resume_pending_calls(math.inf)

    def disconnect_revoked_clients(self) -> None:
        if self.server_socket.consume_revocation():
            self._proxy.disconnect_all_clients()

    def close(self) -> None:
        self.server_socket.close()
        self._proxy.close()

    def _resume_pending_calls(self, deadline_s: float) -> bool:
        """Resume the calls whose future is done. Return False if `deadline_s` was reached, otherwise True."""
        for call, future in self._pending_calls[:]:
            if future.done():
                self._pending_calls.remove((call, future))
                self._advance_call(call, future, deadline_s)
                if time.monotonic() >= deadline_s:
                    return False
        return True

    def _receive_request(self) -> tuple[list[bytes], bytes]:
        """Return the envelope for the response, and the request body."""
        *leading_parts, request_body = self._socket.recv_multipart()
        envelope = leading_parts[:MAX_ENVELOPE_PARTS]
        part_count = envelope.index(b"") + 1 if b"" in envelope else 1
        return envelope[:part_count], request_body

    def _advance_call(self, call: _RpcCall, done_future: Future[Any] | None, deadline_s: float) -> None:
        """Run the coroutine until it returns, awaits an unfinished future, or yields after `deadline_s`."""
        try:
            future = resume_coroutine(call.coroutine, done_future)
            while future.done() and time.monotonic() < deadline_s:
                future = resume_coroutine(call.coroutine, future)
        except StopIteration as stop:
            self._socket.send_multipart([*call.envelope, stop.value])
        else:
            self._pending_calls.append((call, future))

    def _check_admission(self, routing_id: bytes) -> None:
        if (window_start_s := int(time.monotonic())) != self._rate_window_start_s:
            self._rate_window_start_s = window_start_s
            self._call_counts.clear()
        self._call_counts[routing_id] += 1
        if self._call_counts[routing_id] > MAX_CALLS_PER_S:
            message = f"this connection exceeds the limit of {MAX_CALLS_PER_S} calls per second"
            raise CallError(message, ErrorCode.TOO_MANY_REQUESTS)
        if sum(call.routing_id == routing_id for call, _ in self._pending_calls) >= MAX_PENDING_CALLS_PER_CONNECTION:
            message = f"this connection has reached the limit of {MAX_PENDING_CALLS_PER_CONNECTION} pending calls"
            raise CallError(message, ErrorCode.TOO_MANY_REQUESTS)


def resume_coroutine(coroutine: RpcCoroutine[object], done_future: Future[Any] | None) -> Future[Any]:
    """Send the result or the exception of `done_future` (None starts the coroutine), and return the next future.

    Raises StopIteration, with the return value, when the coroutine finishes.
    """
    if done_future is None:
        return next(coroutine)
    if error := done_future.exception():
        return coroutine.throw(error)
    return coroutine.send(done_future.result())
