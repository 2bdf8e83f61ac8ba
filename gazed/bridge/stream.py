"""A subscription for long-running clients, which run other tasks between messages and outlive the daemon."""

import math
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from gazed.bridge.fault_log import FaultLog
from gazed.client import Client
from gazed.errors import GazedError

STREAM_TIMEOUT_S = 2.0
MAX_BATCH_SIZE = 1000


class DaemonStream:
    """A subscription to the daemon.

    `types_by_topic` must include a topic whose publishing interval is below STREAM_TIMEOUT_S.
    """

    def __init__(self, client: Client, types_by_topic: Mapping[str, type]) -> None:
        self._subscription = client.subscribe_topics(types_by_topic)
        self._start_s = time.monotonic()
        self._last_message_s = -math.inf
        self._fault_log = FaultLog("receiving messages from gazed")

    @property
    def is_live(self) -> bool:
        return time.monotonic() - self._last_message_s < STREAM_TIMEOUT_S

    @property
    def missed_count(self) -> int:
        return self._subscription.missed

    def receive_messages(self, timeout_s: float) -> list[Any]:
        """Wait at most `timeout_s` for a message, and return all those that have arrived."""
        messages: list[Any] = []
        try:
            while len(messages) < MAX_BATCH_SIZE and self._subscription.wait_for_message(0 if messages else timeout_s):
                messages.append(next(self._subscription))
        except msgspec.DecodeError as error:
            raise GazedError(f"cannot decode a message from gazed: {error}; use the daemon's version") from error
        if messages:
            self._last_message_s = time.monotonic()
            self._fault_log.set_fault(None)
        elif not self.is_live and time.monotonic() - self._start_s > STREAM_TIMEOUT_S:
            self._fault_log.set_fault(f"no message from gazed for {STREAM_TIMEOUT_S:g} s; check that it is running")
        return messages

    def close(self) -> None:
        self._subscription.close()
