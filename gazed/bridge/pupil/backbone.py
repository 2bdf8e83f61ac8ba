"""The services of Pupil Core's IPC backbone: its three loopback sockets, its clock and its notifications."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable

import msgspec
import zmq
import zmq.asyncio

from gazed.bridge.pupil.datums import Datum
from gazed.client.async_client import AsyncClient
from gazed.errors import GazedError
from gazed.web.server import LOOPBACK_ADDRESS

MAX_MESSAGE_BYTES = 32 << 20  # ZeroMQ disconnects a peer that sends a larger message
MAX_SUBSCRIPTION_BYTES = 4096
SEND_HIGH_WATER_MARK = 3000  # per subscriber; a slow subscriber loses messages instead of blocking the bridge
RECEIVE_HIGH_WATER_MARK = 2  # per connection; further messages are queued in the sender's memory
CLOSE_LINGER_MS = 100
XPUB_SUBSCRIBE_PREFIX = b"\x01"
XPUB_UNSUBSCRIBE_PREFIX = b"\x00"
CLOCK_SAMPLE_COUNT = 5

logger = logging.getLogger(__name__)


class PupilClock:
    """Pupil time: the daemon's monotonic time plus `offset_s`, which clients set with the `T` command."""

    def __init__(self) -> None:
        self.offset_s = 0.0
        self._daemon_offset_s = 0.0  # the daemon's monotonic time minus this machine's

    def get_time_s(self) -> float:
        return time.monotonic() + self._daemon_offset_s + self.offset_s

    def set_time(self, time_s: float) -> None:
        self.offset_s += time_s - self.get_time_s()

    async def synchronize_with_daemon(self, client: AsyncClient) -> None:
        """Estimate the daemon's clock offset, which is zero if its timestamps fall within every round trip.

        A request can wait for the daemon's next tick, but the response is sent immediately. Each response therefore
        gives a lower bound on the offset, and the largest bound is the best estimate.
        """
        lower_bounds_s = []
        is_same_clock = True
        for _ in range(CLOCK_SAMPLE_COUNT):
            request_time_s = time.monotonic()
            daemon_time_s = (await client.call("clock"))["monotonic_s"]
            response_time_s = time.monotonic()
            lower_bounds_s.append(daemon_time_s - response_time_s)
            is_same_clock &= request_time_s <= daemon_time_s <= response_time_s
        self._daemon_offset_s = 0.0 if is_same_clock else max(lower_bounds_s)


class PupilBackbone:
    """Binds Pupil Remote and the two sockets of the message bus. A port of 0 selects any free port.

    As in Pupil's API, clients subscribe at `sub_port` and publish to `pub_port`. `subscribed_prefixes` is updated in
    place by `update_subscriptions`.
    """

    def __init__(self, remote_port: int, sub_port: int, pub_port: int) -> None:
        self.clock = PupilClock()
        self.subscribed_prefixes: set[bytes] = set()
        self._context = zmq.asyncio.Context()
        receive_options = {"maxmsgsize": MAX_MESSAGE_BYTES, "rcvhwm": RECEIVE_HIGH_WATER_MARK}
        try:
            self._remote_socket, self.remote_port = self._bind_socket(zmq.REP, remote_port, **receive_options)
            self._async_output_socket, self.sub_port = self._bind_socket(
                zmq.XPUB, sub_port, maxmsgsize=MAX_SUBSCRIPTION_BYTES, sndhwm=SEND_HIGH_WATER_MARK
            )
            self._input_socket, self.pub_port = self._bind_socket(zmq.SUB, pub_port, **receive_options)
        except GazedError:
            self.close()
            raise
        self._input_socket.subscribe(b"")
        # An XPUB send never blocks, so this socket is used synchronously.
        self._output_socket: zmq.Socket = zmq.Socket.shadow(self._async_output_socket)

    def publish_frames(self, frames: list[bytes]) -> None:
        self._output_socket.send_multipart(frames)

    def publish_datum(self, datum: Datum) -> None:
        """Encode and publish `datum` only if its topic has a subscriber."""
        topic = datum["topic"].encode()
        if topic.startswith(tuple(self.subscribed_prefixes)):
            self.publish_frames([topic, msgspec.msgpack.encode(datum)])

    def publish_notification(self, subject: str, **notification_fields: str) -> None:
        """Publish `notify.<subject>`. A `reason` field reports a failure, and is also logged."""
        if "reason" in notification_fields:
            logger.warning("%s: %s", subject, notification_fields["reason"])
        self.update_subscriptions()
        self.publish_datum(
            {
                "topic": f"notify.{subject}",
                "subject": subject,
                "timestamp": self.clock.get_time_s(),
                **notification_fields,
            }
        )

    def update_subscriptions(self) -> None:
        """Apply the pending XPUB subscription messages to `subscribed_prefixes`."""
        while self._output_socket.poll(0):
            message = self._output_socket.recv()
            if message.startswith(XPUB_SUBSCRIBE_PREFIX):
                self.subscribed_prefixes.add(message[1:])
            elif message.startswith(XPUB_UNSUBSCRIBE_PREFIX):
                self.subscribed_prefixes.discard(message[1:])

    async def serve_remote_requests(self, handler: Callable[[list[bytes]], str]) -> None:
        while True:
            frames = await self._remote_socket.recv_multipart()
            await self._remote_socket.send_string(handler(frames))
            await asyncio.sleep(0)  # a continuous backlog would otherwise starve the stream task

    async def iterate_client_messages(self) -> AsyncIterator[list[bytes]]:
        """Yield the frames of each message that a client publishes to `pub_port`."""
        while True:
            yield await self._input_socket.recv_multipart()
            await asyncio.sleep(0)

    def close(self) -> None:
        self._context.destroy(linger=CLOSE_LINGER_MS)

    def _bind_socket(self, socket_type: int, port: int, **socket_options: int) -> tuple[zmq.asyncio.Socket, int]:
        socket = self._context.socket(socket_type)
        socket.zap_domain = b"gazed"  # disables ZMTP 1.0, which a web page could imitate with an HTTP request
        for name, value in socket_options.items():
            setattr(socket, name, value)
        try:
            socket.bind(f"tcp://{LOOPBACK_ADDRESS}:{port or '*'}")
        except zmq.ZMQError as error:
            socket.close()
            raise GazedError(f"cannot listen on port {port}: {os.strerror(error.errno or 0).lower()}") from error
        return socket, int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
