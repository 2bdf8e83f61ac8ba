"""The synchronous client: stream subscriptions and JSON-RPC calls to the control socket."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import zmq

from gazed.client.subscription import MessageT, SocketOwner, Subscription
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.protocol.endpoints import connect_socket, resolve_endpoint
from gazed.protocol.events import TOPICS, AttentionState, Event
from gazed.protocol.jsonrpc import SilenceError, decode_response, encode_request

DEFAULT_CALL_TIMEOUT_S = 10.0
DEFAULT_STREAM_TIMEOUT_S = 3.0  # three periods of `status`, the slowest periodic topic


class Client(SocketOwner):
    """A connection to one daemon. Not thread-safe.

    By default it connects to the system service or, if that is not running, to the current user's daemon or demo.
    `publish` and `control` override the endpoints. `keys` is a directory that contains the CURVE certificates
    client.key_secret and server.key. `timeout_s` applies to each call.
    """

    def __init__(
        self,
        publish: str | None = None,
        control: str | None = None,
        keys: Path | str | None = None,
        timeout_s: float = DEFAULT_CALL_TIMEOUT_S,
    ) -> None:
        self.timeout_s = timeout_s
        self._publish_endpoint = publish
        self._control_endpoint = control
        self._key_directory = Path(keys) if keys else None

    def samples(
        self, newest_only: bool = False, silence_s: float | None = DEFAULT_STREAM_TIMEOUT_S
    ) -> Subscription[Sample]:
        """Subscribe to gaze samples: all of them in order or, with `newest_only`, the latest at each read.

        A read raises SilenceError after `silence_s` without a message. A `silence_s` of None disables this timeout.
        """
        return self.subscribe("gaze", Sample, newest_only, silence_s)

    def subscribe(
        self,
        topic: str,
        kind: type[MessageT],
        newest_only: bool = False,
        silence_s: float | None = DEFAULT_STREAM_TIMEOUT_S,
    ) -> Subscription[MessageT]:
        """Subscribe to `topic`, and decode each message as `kind`, which is a msgspec struct or `dict`."""
        return Subscription({topic: kind}, self._publish_endpoint, self._key_directory, newest_only, silence_s)

    def subscribe_topics(self, types_by_topic: Mapping[str, type]) -> Subscription[Any]:
        """Subscribe to several topics, each with its own message type, and without a timeout."""
        return Subscription(
            types_by_topic, self._publish_endpoint, self._key_directory, newest_only=False, timeout_s=None
        )

    def events(self, *topics: str, silence_s: float | None = DEFAULT_STREAM_TIMEOUT_S) -> Subscription[Event]:
        """Subscribe to the event `topics`, or to all of them by default.

        The periodic AttentionState is always included as a heartbeat, so a period without events is not a timeout.
        """
        if unknown_topics := set(topics) - TOPICS.keys():
            raise GazedError(f"unknown event topic {min(unknown_topics)!r}; valid topics: {', '.join(TOPICS)}")
        types_by_topic = {topic: TOPICS[topic] for topic in (*(topics or TOPICS), AttentionState.topic)}
        return Subscription(
            types_by_topic, self._publish_endpoint, self._key_directory, newest_only=False, timeout_s=silence_s
        )

    def call(self, method: str, /, **params: Any) -> Any:
        """Return the result of a control method. Raise CallError on an error response and SilenceError on timeout."""
        request = encode_request(method, params)
        try:
            response = self._send_request(request)
        except BaseException:
            # On the same socket, a late response would be returned to the next call, and a queued request sent later.
            self.close()
            raise
        return decode_response(response)

    def _send_request(self, request: bytes) -> bytes:
        if not self._socket:
            endpoint = resolve_endpoint("control", self._control_endpoint)
            self._socket = zmq.Context.instance().socket(zmq.REQ)
            connect_socket(self._socket, endpoint, self._key_directory)
        self._socket.sndtimeo = self._socket.rcvtimeo = round(1000 * self.timeout_s)
        try:
            self._socket.send(request)
            return self._socket.recv()
        except zmq.Again:
            raise make_call_timeout_error(self.timeout_s, self._key_directory) from None


def make_call_timeout_error(timeout_s: float, key_directory: Path | None) -> SilenceError:
    if key_directory:
        remediation = f"check that it is running and that it accepts the keys in {key_directory}"
    else:
        remediation = "it may still be starting, or it may require CURVE keys"
    return SilenceError(f"no response from gazed within {timeout_s:g} s; {remediation}")
