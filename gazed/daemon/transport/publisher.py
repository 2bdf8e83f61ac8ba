"""Publishes the stream, and enforces the limits on its subscribers.

A message is a single ZeroMQ frame: the topic, a space, then JSON.
"""

import contextlib
import math
import os
import resource
import secrets
import socket
import struct
import time
from collections import Counter
from typing import Any, NamedTuple

import msgspec
import zmq

from gazed.daemon.transport.sockets import (
    REJECTION_FAULT_DURATION_S,
    ServerSocket,
    SocketSettings,
    attach_listener,
    is_readable,
)
from gazed.messages import SCHEMA, Sample
from gazed.protocol.events import Event

# Enforced by libzmq.
SEND_HIGH_WATER_MARK = 100  # messages per subscriber, excluding kernel and client buffers; further ones are dropped
MAX_INCOMING_MESSAGE_BYTES = 1024  # a handshake or a subscription

# Enforced by SubscriberLimiter, because libzmq has no such options.
MAX_SUBSCRIBERS = 200
MAX_TOPICS = 32  # per subscriber
MAX_TOPIC_BYTES = 64
MAX_SUBSCRIPTION_CHANGES = 500  # per subscriber and check; guarantees that a check terminates
LIMIT_CHECK_INTERVAL_S = 0.04  # a check costs half as much as the attention stage, so it does not run in every tick
TARGET_FILE_DESCRIPTOR_LIMIT = 65_536

_SUBSCRIBE_PREFIX = b"\x01"
_MONITOR_ENDPOINT = "inproc://subscribers"
_MONITOR_EVENT_FORMAT = "=hi"  # event type and file descriptor


class PublishedMessage(NamedTuple):
    topic: str
    payload: bytes  # the JSON, exactly as it was sent


class Publisher:
    def __init__(self, settings: SocketSettings) -> None:
        self.run_id = secrets.token_hex(6)
        self._limiter = SubscriberLimiter()
        # ZMQ_RCVHWM keeps its default: with a low value, libzmq can abort when a subscriber with heartbeats closes.
        self.server_socket = ServerSocket(
            zmq.XPUB,
            settings,
            self._limiter.attach_sockets,
            sndhwm=SEND_HIGH_WATER_MARK,
            maxmsgsize=MAX_INCOMING_MESSAGE_BYTES,
        )
        self._next_sequence_by_topic: Counter[str] = Counter()
        self._next_check_s = -math.inf
        self._encoder = msgspec.json.Encoder()

    @property
    def fault(self) -> str | None:
        if time.monotonic() - self._limiter.last_rejection_s > REJECTION_FAULT_DURATION_S:
            return None
        return (
            f"subscribers are being disconnected: the limits are {MAX_SUBSCRIBERS} subscribers, each with {MAX_TOPICS} "
            f"topics of {MAX_TOPIC_BYTES} bytes and {MAX_SUBSCRIPTION_CHANGES} subscription changes between two checks"
        )

    def publish(self, topic: str, message: Sample | Event | dict[str, Any]) -> PublishedMessage:
        """Set the `schema`, `run` and `sequence_number` fields of `message`, and send it without blocking."""
        sequence_number = self._next_sequence_by_topic[topic]
        self._next_sequence_by_topic[topic] += 1
        if isinstance(message, dict):
            message = {"schema": SCHEMA, "run": self.run_id, "sequence": sequence_number, **message}
        else:
            message.run = self.run_id
            message.sequence = sequence_number
        payload = self._encoder.encode(message)
        self.server_socket.socket.send(topic.encode() + b" " + payload)
        return PublishedMessage(topic, payload)

    def enforce_limits(self, time_s: float) -> None:
        """Disconnect the subscribers that exceed a limit.

        Call this method in every tick, on the thread that publishes.
        """
        if time_s >= self._next_check_s:
            self._next_check_s = time_s + LIMIT_CHECK_INTERVAL_S
            self._limiter.check_subscribers()

    def disconnect_revoked_clients(self) -> None:
        if self.server_socket.consume_revocation():
            self._limiter.disconnect_all_subscribers()

    def close(self) -> None:
        self._limiter.close()
        self.server_socket.close()


class SubscriberLimiter:
    """Tracks the connections and subscriptions of an XPUB socket, and shuts down connections that exceed a limit."""

    def __init__(self) -> None:
        self.last_rejection_s = -math.inf
        self._topics_by_descriptor: dict[int, set[bytes]] = {}

    def attach_sockets(self, xpub_socket: zmq.Socket, listener: socket.socket) -> None:
        _raise_file_descriptor_limit()
        self._xpub_socket = xpub_socket
        self._local_address = _get_local_address(listener)
        xpub_socket.xpub_verboser = True
        xpub_socket.monitor(_MONITOR_ENDPOINT, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._monitor_socket = xpub_socket.context.socket(zmq.PAIR)
        self._monitor_socket.rcvhwm = 0  # unlimited: a full queue would block the I/O thread that sends the samples
        self._monitor_socket.connect(_MONITOR_ENDPOINT)
        attach_listener(xpub_socket, listener)

    def check_subscribers(self) -> None:
        while is_readable(self._monitor_socket):
            event_type, descriptor = struct.unpack(_MONITOR_EVENT_FORMAT, self._monitor_socket.recv_multipart()[0])
            if event_type == zmq.EVENT_DISCONNECTED:
                self._topics_by_descriptor.pop(descriptor, None)
            elif len(self._topics_by_descriptor) < MAX_SUBSCRIBERS:
                self._topics_by_descriptor[descriptor] = set()
            else:
                self._disconnect_subscriber(descriptor)
        change_counts: Counter[int] = Counter()
        while is_readable(self._xpub_socket):
            self._apply_subscription_change(self._xpub_socket.recv(copy=False), change_counts)

    def disconnect_all_subscribers(self) -> None:
        self.check_subscribers()
        for descriptor in self._topics_by_descriptor:
            self._shut_down_connection(descriptor)

    def close(self) -> None:
        self._xpub_socket.disable_monitor()
        self._monitor_socket.close()

    def _apply_subscription_change(self, message: zmq.Frame, change_counts: Counter[int]) -> None:
        try:
            descriptor = int(message.get(zmq.SRCFD))
        except zmq.ZMQError:  # libzmq generated this unsubscription for a closed connection
            return
        if (topics := self._topics_by_descriptor.get(descriptor)) is None:
            return
        topic = message.bytes[1:]
        if message.bytes.startswith(_SUBSCRIBE_PREFIX):
            topics.add(topic)
        else:
            topics.discard(topic)
        change_counts[descriptor] += 1
        if (
            len(topics) > MAX_TOPICS
            or len(topic) > MAX_TOPIC_BYTES
            or change_counts[descriptor] > MAX_SUBSCRIPTION_CHANGES
        ):
            del self._topics_by_descriptor[descriptor]
            self._disconnect_subscriber(descriptor)

    def _disconnect_subscriber(self, descriptor: int) -> None:
        self.last_rejection_s = time.monotonic()
        self._shut_down_connection(descriptor)

    def _shut_down_connection(self, descriptor: int) -> None:
        """Shut down a connection that libzmq owns.

        The I/O thread may have closed `descriptor`, and the number may have been reused. So this works on a duplicate,
        and only if its local address is that of the stream.
        """
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            duplicate_descriptor = os.dup(descriptor)
            stack.callback(os.close, duplicate_descriptor)
            connection = socket.socket(fileno=duplicate_descriptor)
            stack.callback(connection.detach)
            if _get_local_address(connection) == self._local_address:
                connection.shutdown(socket.SHUT_RDWR)


def _get_local_address(os_socket: socket.socket) -> str | int:
    """Return the local path or port of `os_socket`, which is the same for an accepted connection and its listening
    socket.
    """
    address: str | tuple[str, int] = os_socket.getsockname()
    return address[1] if isinstance(address, tuple) else address


def _raise_file_descriptor_limit() -> None:
    """Raise the soft `RLIMIT_NOFILE`. libzmq accepts connections before they can be counted, and aborts if file
    descriptors are exhausted.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, TARGET_FILE_DESCRIPTOR_LIMIT))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
