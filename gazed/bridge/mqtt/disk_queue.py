"""A bounded first-in, first-out queue that survives a restart and a power loss, with one file for each message."""

import fcntl
import logging
import os
import re
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgspec

from gazed.bridge.fault_log import FaultLog
from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file, write_atomically

FILE_NAME_PATTERN = re.compile(r"(?P<index>[0-9]{12})-(?P<kind>[a-z]+)\.json")
RETRY_INTERVAL_S = 2.0

log = logging.getLogger(__name__)


class QueuedPublication(NamedTuple):
    path: Path
    kind: str  # the last level of the MQTT topic
    payload: bytes  # JSON


class DiskQueue:
    """Every message is also in memory, so that one that cannot be written is still delivered in order.

    A full queue rejects new messages: a message that was queued is never discarded.
    """

    def __init__(self, directory: Path, capacity: int) -> None:
        self.rejected_count = 0
        self._directory = directory
        self._capacity = capacity
        self._messages: deque[QueuedPublication] = deque()
        self._unwritten_messages: deque[QueuedPublication] = deque()  # a suffix of `_messages`
        self._next_index = 0
        self._next_retry_s = 0.0
        self._write_fault_log = FaultLog("the MQTT queue is on the disk again")
        self._delete_fault_log = FaultLog("delivered messages are deleted again")
        self._overflow_fault_log = FaultLog("the MQTT queue accepts messages again")
        make_private_directory(directory)
        self._lock_descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock_descriptor)
            raise GazedError(f"{directory}: is in use by another MQTT bridge; pass a different --queue") from None
        self._load_messages()

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def fault(self) -> str | None:
        return self._overflow_fault_log.message or self._write_fault_log.message or self._delete_fault_log.message

    def append_message(self, kind: str, payload: bytes) -> None:
        if len(self) >= self._capacity:
            self.rejected_count += 1
            self._overflow_fault_log.set_fault(
                f"the MQTT queue is full at {self._capacity} messages (--queue-size); new messages are discarded"
            )
            return
        self._overflow_fault_log.set_fault(None)
        message = QueuedPublication(self._directory / f"{self._next_index:012d}-{kind}.json", kind, payload)
        self._next_index += 1
        self._messages.append(message)
        self._unwritten_messages.append(message)
        self.flush_if_due()

    def get_oldest_message(self) -> QueuedPublication:
        return self._messages[0]

    def remove_oldest_message(self) -> None:
        message = self._messages.popleft()
        if len(self._unwritten_messages) > len(self._messages):
            self._unwritten_messages.popleft()
            return
        try:
            remove_file(message.path)
        except GazedError:
            self._delete_fault_log.set_fault(f"{self._directory}: cannot delete messages; a restart will resend them")
        else:
            self._delete_fault_log.set_fault(None)

    def flush_if_due(self) -> None:
        """Write the messages that are only in memory, unless a write failed within `RETRY_INTERVAL_S`."""
        if self._unwritten_messages and time.monotonic() >= self._next_retry_s:
            self._flush_messages()

    def close(self) -> None:
        self._flush_messages()
        if self._unwritten_messages:
            log.error("%d messages are lost, because they could not be written", len(self._unwritten_messages))
        os.close(self._lock_descriptor)

    def _flush_messages(self) -> None:
        while self._unwritten_messages:
            message = self._unwritten_messages[0]
            try:
                with write_atomically(message.path, 0o600) as temporary_path:
                    temporary_path.write_bytes(message.payload)
            except GazedError as error:
                self._next_retry_s = time.monotonic() + RETRY_INTERVAL_S
                cause = getattr(error.__cause__, "strerror", error)  # without the file name, which varies
                self._write_fault_log.set_fault(f"{self._directory}: {cause}; new messages are queued in memory only")
                return
            self._unwritten_messages.popleft()
            if not self._unwritten_messages:
                self._write_fault_log.set_fault(None)

    def _load_messages(self) -> None:
        for path in sorted(self._directory.iterdir()):
            if match := FILE_NAME_PATTERN.fullmatch(path.name):
                self._next_index = int(match["index"]) + 1
                try:
                    payload = path.read_bytes()
                    msgspec.json.decode(payload)
                except (OSError, ValueError) as error:
                    log.warning("%s: skipped, because it is damaged: %s", path, error)
                else:
                    self._messages.append(QueuedPublication(path, match["kind"], payload))
