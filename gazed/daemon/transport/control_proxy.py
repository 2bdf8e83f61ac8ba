"""A proxy thread between the control clients and libzmq, which bounds the memory that clients can consume.

It enforces only the limits that libzmq's options cannot: libzmq limits neither the connection count, nor the parts of
a message, nor the bytes that it queues, and ZMQ_MAXMSGSIZE closes the connection without an error response.
"""

import contextlib
import math
import os
import secrets
import socket
import threading
import time
from select import EPOLLIN, EPOLLONESHOT, EPOLLOUT, epoll

import zmq

MAX_CONNECTIONS = 128
MAX_MESSAGE_PARTS = 16
MAX_ENVELOPE_PART_BYTES = 255  # the maximum size of a routing id
MAX_UNSENT_RESPONSE_BYTES = 4 << 20  # total over all connections
# Per connection, since its last response. CURVE encrypts the MORE flag, so this limit replaces MAX_MESSAGE_PARTS there.
MAX_PENDING_REQUEST_BYTES = 1 << 20
# libzmq permanently stops reading a connection whose routing id another connection has taken over. The timeout equals
# the longest start of the daemon, during which no connection is read either.
STALL_TIMEOUT_S = 600.0
STALL_CHECKS_PER_TIMEOUT = 10

CURVE_OVERHEAD_BYTES = 33
READ_CHUNK_BYTES = 1 << 18
PARSE_CHUNK_BYTES = 1 << 14  # smaller, because parsing ZMTP holds the GIL
MAX_CPU_FRACTION = 0.2  # of one core; under load, the thread sleeps after each burst
CPU_BURST_S = 0.001
ACCEPT_RETRY_DELAY_S = 0.1
LINGER_S = 0.5  # at shutdown, for clients to read their last responses
LINGER_POLL_INTERVAL_S = 0.001

# ZMTP 3 framing: a greeting, then for each frame a flags byte, a length of one or eight bytes, and the body.
GREETING_BYTES = 64
FLAG_MORE = 1
FLAG_LONG = 2
FLAG_COMMAND = 4
SHORT_HEADER_BYTES = 2
LONG_HEADER_BYTES = 9

# With an empty event mask, level-triggered epoll would still report a closed socket in every call.
_IDLE_EVENT_MASK = EPOLLONESHOT


class ZmtpFrameLimiter:
    """Truncates the frames of a ZMTP 3 byte stream, and counts the parts of each message."""

    def __init__(self, max_last_part_bytes: int) -> None:
        self._max_last_part_bytes = max_last_part_bytes
        # The remainder of the current frame: first the bytes to forward, then the bytes to discard.
        self.bytes_to_forward = GREETING_BYTES
        self.bytes_to_discard = 0
        self._partial_header = b""
        self._part_count = 0

    def truncate_frames(self, chunk: bytes) -> bytes:
        """Return the bytes to forward for `chunk`.

        Raise ConnectionError if a message has more than `MAX_MESSAGE_PARTS` parts.
        """
        buffered_bytes = self._partial_header + chunk
        offset = 0
        output = []
        while True:
            forwarded_bytes = min(self.bytes_to_forward, len(buffered_bytes) - offset)
            discarded_bytes = min(self.bytes_to_discard, len(buffered_bytes) - offset - forwarded_bytes)
            output.append(buffered_bytes[offset : offset + forwarded_bytes])
            self.bytes_to_forward -= forwarded_bytes
            self.bytes_to_discard -= discarded_bytes
            offset += forwarded_bytes + discarded_bytes
            if offset == len(buffered_bytes):
                break
            header_end = offset + (LONG_HEADER_BYTES if buffered_bytes[offset] & FLAG_LONG else SHORT_HEADER_BYTES)
            if header_end > len(buffered_bytes):
                break
            output.append(self._rewrite_header(buffered_bytes[offset:header_end]))
            offset = header_end
        self._partial_header = buffered_bytes[offset:]
        return b"".join(output)

    def _rewrite_header(self, header: bytes) -> bytes:
        frame_flags = header[0]
        body_bytes = int.from_bytes(header[1:], "big")
        if frame_flags & FLAG_MORE:
            self._part_count += 1
            if self._part_count >= MAX_MESSAGE_PARTS:
                raise ConnectionError(f"message exceeds the limit of {MAX_MESSAGE_PARTS} parts")
        elif not frame_flags & FLAG_COMMAND:
            self._part_count = 0
        max_body_bytes = MAX_ENVELOPE_PART_BYTES if frame_flags & FLAG_MORE else self._max_last_part_bytes
        self.bytes_to_forward = min(body_bytes, max_body_bytes)
        self.bytes_to_discard = body_bytes - self.bytes_to_forward
        return header[:1] + self.bytes_to_forward.to_bytes(len(header) - 1, "big")


class _ProxyConnection:
    """A client socket and its backend socket to libzmq. Data that one side sent before it closed is still forwarded.

    The backend socket is only half-closed until libzmq closes it, because libzmq aborts the process if it finds a
    heartbeat in the receive buffer of a closed connection.
    """

    def __init__(self, client: socket.socket, backend_socket: socket.socket, frame_limiter: ZmtpFrameLimiter) -> None:
        self.client = client
        self.backend = backend_socket
        self.response_buffer = bytearray()
        self.registered_masks = (EPOLLIN, EPOLLIN)
        self._frame_limiter = frame_limiter
        self._request_buffer = bytearray()
        self._is_client_open = True
        self._is_backend_open = True
        self._pending_request_bytes = 0
        self._has_large_request = False  # at most one may be pending; libzmq would queue three per connection
        self._last_activity_s = time.monotonic()

    def is_finished(self) -> bool:
        return not self._is_backend_open and not self.response_buffer

    def is_stalled(self) -> bool:
        return not self._can_read_requests() and time.monotonic() - self._last_activity_s > STALL_TIMEOUT_S

    def forward_data(self, ready_descriptor: int) -> None:
        self._last_activity_s = time.monotonic()
        with contextlib.suppress(BlockingIOError):
            if ready_descriptor == self.backend.fileno():
                self._read_responses()
            elif self._can_read_requests():
                self._read_requests()
        _flush_buffer(self.backend, self._request_buffer)
        _flush_buffer(self.client, self.response_buffer)

    def get_event_masks(self) -> tuple[int, int]:
        """Return the epoll event masks of the client socket and of the backend socket."""
        client_mask = (EPOLLIN if self._can_read_requests() else 0) | (EPOLLOUT if self.response_buffer else 0)
        backend_mask = (EPOLLIN if self._is_backend_open else 0) | (EPOLLOUT if self._request_buffer else 0)
        return client_mask or _IDLE_EVENT_MASK, backend_mask or _IDLE_EVENT_MASK

    def disconnect_client(self) -> None:
        with contextlib.suppress(OSError):  # already disconnected
            self.client.shutdown(socket.SHUT_RDWR)
        self.response_buffer.clear()
        self._half_close_backend()

    def _can_read_requests(self) -> bool:
        """Return whether the client socket may be read.

        For backpressure, it is not read until libzmq has accepted its previous data.
        """
        is_awaiting_large_response = self._has_large_request and not self._frame_limiter.bytes_to_forward
        return self._is_client_open and not self._request_buffer and not is_awaiting_large_response

    def _read_requests(self) -> None:
        frame_limiter = self._frame_limiter
        if self._has_large_request:
            max_bytes = frame_limiter.bytes_to_forward
        else:
            max_bytes = max(frame_limiter.bytes_to_discard, PARSE_CHUNK_BYTES)
        if not (chunk := _receive_chunk(self.client, min(max_bytes, READ_CHUNK_BYTES))):
            self._half_close_backend()
            return
        try:
            truncated_chunk = frame_limiter.truncate_frames(chunk)
        except ConnectionError:
            self.disconnect_client()
            return
        self._has_large_request |= frame_limiter.bytes_to_forward > PARSE_CHUNK_BYTES
        self._request_buffer += truncated_chunk
        self._pending_request_bytes += len(truncated_chunk)
        if self._pending_request_bytes > MAX_PENDING_REQUEST_BYTES:
            self.disconnect_client()

    def _half_close_backend(self) -> None:
        self._is_client_open = False
        self.backend.shutdown(socket.SHUT_WR)

    def _read_responses(self) -> None:
        chunk = _receive_chunk(self.backend, READ_CHUNK_BYTES)
        self.response_buffer += chunk
        self._is_backend_open = bool(chunk)
        self._pending_request_bytes = 0
        self._has_large_request = False


class ControlProxy:
    """Forwards client connections to a ROUTER socket that is bound to a private abstract address.

    A request above `max_request_bytes` is truncated to just above that size, so it still gets an error response.
    """

    def __init__(self, max_request_bytes: int) -> None:
        self.last_rejection_s = -math.inf
        self._max_part_bytes = max_request_bytes + CURVE_OVERHEAD_BYTES
        self._backend_name = f"gazed-{secrets.token_hex(16)}"
        self._connections_by_descriptor: dict[int, _ProxyConnection] = {}  # two entries per connection
        self._burst_start_s = 0.0
        self._burst_start_cpu_s = 0.0

    def start(self, router_socket: zmq.Socket, listener: socket.socket) -> None:
        """Bind `router_socket`, take ownership of `listener`, and start the proxy thread."""
        router_socket.ipc_filter_pid = os.getpid()  # any process can connect to an abstract address
        router_socket.backlog = MAX_CONNECTIONS
        router_socket.router_handover = True  # otherwise a client that reconnects with its routing id is ignored
        router_socket.bind(f"ipc://@{self._backend_name}")
        self._listener = socket.socket(fileno=listener.detach())
        self._listener.setblocking(False)
        self._stop_descriptor = os.eventfd(0)
        self._epoll = epoll()
        self._epoll.register(self._listener, EPOLLIN)
        self._epoll.register(self._stop_descriptor, EPOLLIN)
        self._thread = threading.Thread(target=self._run_event_loop, name="control-proxy", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the proxy. Call this method after the ROUTER socket has closed, so that the last responses are still
        forwarded.
        """
        self._epoll.unregister(self._listener)
        deadline_s = time.monotonic() + LINGER_S
        while self._connections_by_descriptor and time.monotonic() < deadline_s:
            time.sleep(LINGER_POLL_INTERVAL_S)
        os.eventfd_write(self._stop_descriptor, 1)
        self._thread.join()
        for connection in self._get_connections():
            self._close_connection(connection)
        self._listener.close()
        self._epoll.close()
        os.close(self._stop_descriptor)

    def disconnect_all_clients(self) -> None:
        """Callable from any thread. The proxy thread then reads the end of each stream, and closes its connection."""
        for connection in self._connections_by_descriptor.copy().values():
            with contextlib.suppress(OSError):  # already closed
                connection.client.shutdown(socket.SHUT_RDWR)

    def _get_connections(self) -> set[_ProxyConnection]:
        return set(self._connections_by_descriptor.values())

    def _run_event_loop(self) -> None:
        stall_check_interval_s = STALL_TIMEOUT_S / STALL_CHECKS_PER_TIMEOUT
        next_stall_check_s = 0.0
        while self._stop_descriptor not in (ready_descriptors := dict(self._epoll.poll(stall_check_interval_s))):
            for descriptor in ready_descriptors:
                if connection := self._connections_by_descriptor.get(descriptor):
                    self._serve_connection(connection, descriptor)
                elif descriptor == self._listener.fileno():
                    self._accept_connection()
                # Responses are not throttled, because they would accumulate in libzmq's queue.
                if not connection or descriptor != connection.backend.fileno():
                    self._throttle_cpu()
            if time.monotonic() >= next_stall_check_s:
                next_stall_check_s = time.monotonic() + stall_check_interval_s
                for stalled_connection in filter(_ProxyConnection.is_stalled, self._get_connections()):
                    self._close_connection(stalled_connection)

    def _throttle_cpu(self) -> None:
        if time.thread_time() - self._burst_start_cpu_s > CPU_BURST_S:
            time.sleep(max(self._burst_start_s + CPU_BURST_S / MAX_CPU_FRACTION - time.monotonic(), 0))
            self._burst_start_s = time.monotonic()
            self._burst_start_cpu_s = time.thread_time()

    def _accept_connection(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                client = stack.enter_context(self._listener.accept()[0])
                if len(self._connections_by_descriptor) >= 2 * MAX_CONNECTIONS:
                    self.last_rejection_s = time.monotonic()
                    return
                backend_socket = stack.enter_context(socket.socket(socket.AF_UNIX))
                backend_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PARSE_CHUNK_BYTES)
                backend_socket.connect(f"\0{self._backend_name}")
                stack.pop_all()
        except OSError:  # such as EMFILE; the listener stays readable, so retrying immediately would busy-loop
            time.sleep(ACCEPT_RETRY_DELAY_S)
            return
        connection = _ProxyConnection(client, backend_socket, ZmtpFrameLimiter(self._max_part_bytes))
        for os_socket in (client, backend_socket):
            os_socket.setblocking(False)
            self._connections_by_descriptor[os_socket.fileno()] = connection
            self._epoll.register(os_socket, EPOLLIN)

    def _serve_connection(self, connection: _ProxyConnection, ready_descriptor: int) -> None:
        connection.forward_data(ready_descriptor)
        self._update_registration(connection)
        if connection.response_buffer:
            self._enforce_response_limit()

    def _enforce_response_limit(self) -> None:
        connections = self._get_connections()
        if sum(len(connection.response_buffer) for connection in connections) > MAX_UNSENT_RESPONSE_BYTES:
            slowest_connection = max(connections, key=lambda connection: len(connection.response_buffer))
            slowest_connection.disconnect_client()
            self._update_registration(slowest_connection)

    def _update_registration(self, connection: _ProxyConnection) -> None:
        if connection.is_finished():
            self._close_connection(connection)
        elif (event_masks := connection.get_event_masks()) != connection.registered_masks:
            connection.registered_masks = event_masks
            client_mask, backend_mask = event_masks
            self._epoll.modify(connection.client, client_mask)
            self._epoll.modify(connection.backend, backend_mask)

    def _close_connection(self, connection: _ProxyConnection) -> None:
        for os_socket in (connection.client, connection.backend):
            del self._connections_by_descriptor[os_socket.fileno()]
            self._epoll.unregister(os_socket)
            os_socket.close()


def _receive_chunk(os_socket: socket.socket, max_bytes: int) -> bytes:
    """Return b"" if the peer has closed or reset the connection. Raises BlockingIOError if no data is available."""
    try:
        return os_socket.recv(max_bytes)
    except BlockingIOError:
        raise
    except OSError:
        return b""


def _flush_buffer(os_socket: socket.socket, buffer: bytearray) -> None:
    """Send as much of `buffer` as possible without blocking, and remove those bytes from it."""
    try:
        if buffer:
            del buffer[: os_socket.send(buffer)]
    except BlockingIOError:
        pass
    except OSError:  # the peer has closed the connection
        buffer.clear()
