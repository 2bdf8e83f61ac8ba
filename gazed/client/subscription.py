"""Blocking iteration over the messages of stream topics."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import zmq

from gazed.errors import GazedError
from gazed.messages import SCHEMA
from gazed.protocol.endpoints import connect_socket, resolve_endpoint
from gazed.protocol.jsonrpc import SilenceError

POLL_INTERVAL_S = 0.1

MessageT = TypeVar("MessageT")
SocketOwnerT = TypeVar("SocketOwnerT", bound="SocketOwner")


class SocketOwner:
    """Base class that closes a lazily opened socket on `close`, on context exit and on garbage collection."""

    _socket: zmq.Socket | None = None

    def __enter__(self: SocketOwnerT) -> SocketOwnerT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    __del__ = close


class _MessageHeader(msgspec.Struct):
    schema: int
    run: str
    sequence: int


class Subscription(SocketOwner, Generic[MessageT]):
    """An iterator over decoded messages. It stays usable after a SilenceError, and reconnects automatically.

    `missed` counts the messages that were published after the first one read but were never read. `restarts` counts the
    daemon restarts that were observed.
    """

    def __init__(
        self,
        types_by_topic: Mapping[str, type[MessageT]],
        endpoint: str | None,
        key_directory: Path | None,
        newest_only: bool,
        timeout_s: float | None,
    ) -> None:
        self.missed = 0
        self.restarts = 0
        self._decoders = {
            topic.encode(): msgspec.json.Decoder(message_type) for topic, message_type in types_by_topic.items()
        }
        self._endpoint = endpoint
        self._key_directory = key_directory
        self._newest_only = newest_only
        self._timeout_s = timeout_s
        self._run_id: str | None = None
        self._last_sequence_by_topic: dict[bytes, int] = {}
        with contextlib.suppress(SilenceError):  # if the daemon is not running yet, each read retries
            self._open_socket()

    def __iter__(self) -> "Subscription[MessageT]":
        return self

    def __next__(self) -> MessageT:
        topic, _, message_body = self._receive_message().partition(b" ")
        header = msgspec.json.decode(message_body, type=_MessageHeader)
        if header.schema != SCHEMA:
            raise GazedError(
                f"the daemon publishes schema version {header.schema}, but this client supports version {SCHEMA}; "
                "upgrade the older of the two"
            )
        if header.run != self._run_id:
            self.restarts += self._run_id is not None
            self._run_id = header.run
            self._last_sequence_by_topic.clear()
        elif topic in self._last_sequence_by_topic:
            self.missed += header.sequence - self._last_sequence_by_topic[topic] - 1
        self._last_sequence_by_topic[topic] = header.sequence
        return self._decoders[topic].decode(message_body)

    def wait_for_message(self, timeout_s: float) -> bool:
        """Return whether a message can be read without blocking, after waiting at most `timeout_s` for one."""
        try:
            socket = self._socket or self._open_socket()
        except SilenceError:
            time.sleep(timeout_s)
            return False
        return bool(socket.poll(round(1000 * timeout_s)))

    def _receive_message(self) -> bytes:
        start_s = time.monotonic()
        while True:
            connection_error = None
            try:
                socket = self._socket or self._open_socket()
                if socket.poll(round(1000 * POLL_INTERVAL_S)):
                    return socket.recv()
            except SilenceError as error:
                connection_error = error
                time.sleep(POLL_INTERVAL_S)
            if self._timeout_s is not None and time.monotonic() - start_s >= self._timeout_s:
                topics_text = b" or ".join(self._decoders).decode()
                raise connection_error or SilenceError(f"no {topics_text} message from gazed for {self._timeout_s} s")

    def _open_socket(self) -> zmq.Socket:
        endpoint = resolve_endpoint("gaze", self._endpoint)
        socket: zmq.Socket = zmq.Context.instance().socket(zmq.SUB)
        self._socket = socket
        socket.conflate = self._newest_only
        for topic in self._decoders:
            socket.subscribe(topic + b" ")
        connect_socket(socket, endpoint, self._key_directory)
        return socket
