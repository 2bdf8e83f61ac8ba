"""Writes one recording on a background thread. The caller only appends to a bounded queue."""

import itertools
import math
import os
import shutil
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from mcap.writer import Writer as McapWriter

from gazed.errors import GazedError
from gazed.fileio.atomic_write import sync_path
from gazed.numeric.arrays import GreyImage
from gazed.recording.format import (
    BINARY_ENCODINGS,
    HEADER_RECORD_NAME,
    JSON_MESSAGE_TYPES,
    RECORDING_SUFFIX,
    RecordingHeader,
    encode_frame,
)

SYNC_INTERVAL_S = 0.4  # a power cut may lose at most one second; the rest of it is allowed for the sync itself
POLL_INTERVAL_S = 0.05
CHUNK_BYTES = 512 << 10  # the MCAP library copies each chunk twice while holding the GIL
# Frames are accepted only while the queue is below both of these limits.
MAX_FRAME_DELAY_S = 0.5
MAX_FRAME_QUEUE_BYTES = 8 << 20
MAX_QUEUE_BYTES = 12 << 20  # plus one frame; samples alone need 15 s to fill the margin above the frame limit
NO_SCHEMA_ID = 0


class QueuedMessage(NamedTuple):
    topic: str
    time_s: float
    content: bytes | GreyImage
    size_bytes: int


class RecordingWriter:
    def __init__(self, directory: Path, file_stem: str, header: RecordingHeader, keep_free_bytes: int) -> None:
        """Start writing to `file_stem` in `directory`.

        If that file exists, append the suffix -2, -3 and so on to `file_stem`.
        """
        self.header = header
        self.path: Path | None = None
        self.opened: Future[None] = Future()  # resolved when the header is synced to disk
        self.closed: Future[None] = Future()  # resolved when the thread has finished
        self.error_message: str | None = None  # set if the writer stopped without a call to `close`
        self.size_bytes = 0
        self._directory = directory
        self._keep_free_bytes = keep_free_bytes
        self._queue: deque[QueuedMessage] = deque()
        # Each counter is incremented by only one thread, so no lock is needed.
        self._enqueued_bytes = 0
        self._written_bytes = 0
        self._is_closing = False
        self._wakeup_event = threading.Event()
        self._channel_ids: dict[str, int] = {}
        threading.Thread(target=self._run_thread, args=(file_stem,), name="recording").start()

    def enqueue_message(self, topic: str, time_s: float, payload: bytes | GreyImage) -> None:
        """Queue a message without blocking. An image must be contiguous, and must not be modified afterwards."""
        if self._is_closing:
            return
        queued_bytes = self._enqueued_bytes - self._written_bytes
        if queued_bytes > MAX_QUEUE_BYTES + math.prod(self.header.rig.camera.size_px):
            self.error_message = f"the disk is too slow: the write queue exceeds {MAX_QUEUE_BYTES >> 20} MiB"
            self.close()
            return
        size_bytes = len(payload) if isinstance(payload, bytes) else payload.nbytes
        self._enqueued_bytes += size_bytes
        self._queue.append(QueuedMessage(topic, time_s, payload, size_bytes))
        if not isinstance(payload, bytes):  # compress the frame now, in the idle time before the next tick
            self._wakeup_event.set()

    def get_queue_delay_s(self, time_s: float) -> float:
        """Return the age at `time_s` of the oldest queued message."""
        try:
            return time_s - self._queue[0].time_s
        except IndexError:
            return 0.0

    def can_accept_frame(self, time_s: float) -> bool:
        queued_bytes = self._enqueued_bytes - self._written_bytes
        return self.get_queue_delay_s(time_s) < MAX_FRAME_DELAY_S and queued_bytes < MAX_FRAME_QUEUE_BYTES

    def close(self) -> None:
        """Stop accepting messages and return immediately. The queued messages are still written."""
        self._is_closing = True
        self._wakeup_event.set()

    def _run_thread(self, file_stem: str) -> None:
        with suppress(OSError):  # with SCHED_BATCH, this thread does not preempt another when it wakes
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            self._write_file(file_stem)
        except (OSError, GazedError) as error:
            self.error_message = f"{self.path or self._directory}: {getattr(error, 'strerror', None) or error}"
            if self.path and not self.opened.done():
                with suppress(OSError):
                    self.path.unlink()
        except Exception as error:
            self.error_message = f"internal error: {error!r}"
            raise
        finally:
            self._is_closing = True
            self._queue.clear()
            if not self.opened.done():
                self.opened.set_exception(GazedError(f"cannot record: {self.error_message}"))
            self.closed.set_result(None)

    def _write_file(self, file_stem: str) -> None:
        header_fields = msgspec.structs.asdict(self.header)
        metadata = {key: msgspec.json.encode(value).decode() for key, value in header_fields.items()}
        self._check_free_space()
        with self._create_file(file_stem) as file, ThreadPoolExecutor(1, "recording-sync") as sync_executor:
            mcap_writer = McapWriter(file, chunk_size=CHUNK_BYTES)
            mcap_writer.start()
            mcap_writer.add_metadata(HEADER_RECORD_NAME, metadata)
            mcap_writer.flush()
            self._sync_file(file, file.tell())
            sync_path(self._directory)
            self.opened.set_result(None)
            self._write_messages(mcap_writer, file, sync_executor)

    def _create_file(self, file_stem: str) -> BinaryIO:
        suffix_numbers = itertools.count(2)
        path = self._directory / f"{file_stem}{RECORDING_SUFFIX}"
        while True:
            try:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            except FileExistsError:
                path = self._directory / f"{file_stem}-{next(suffix_numbers)}{RECORDING_SUFFIX}"
            else:
                self.path = path
                return os.fdopen(descriptor, "wb")

    def _write_messages(self, mcap_writer: McapWriter, file: BinaryIO, sync_executor: ThreadPoolExecutor) -> None:
        """Drain the queue until it is closed. Syncs run on `sync_executor`, so that frames do not queue behind them."""
        next_sync_s = time.monotonic() + SYNC_INTERVAL_S
        pending_sync = self.opened
        try:
            while not self._is_closing or self._queue:
                for _ in range(len(self._queue)):
                    self._write_message(mcap_writer, self._queue.popleft())
                if time.monotonic() >= next_sync_s and not self._is_closing:
                    next_sync_s = time.monotonic() + SYNC_INTERVAL_S
                    mcap_writer.flush()
                    pending_sync.result()
                    pending_sync = sync_executor.submit(self._sync_file, file, file.tell())
                    self._check_free_space()
                self._wakeup_event.wait(0 if self._is_closing else POLL_INTERVAL_S)
                self._wakeup_event.clear()
        except GazedError:  # only the reserved space is left, which suffices for the index and the footer
            self._finalize_file(mcap_writer, file, pending_sync)
            raise
        self._finalize_file(mcap_writer, file, pending_sync)

    def _write_message(self, mcap_writer: McapWriter, message: QueuedMessage) -> None:
        topic, time_s, payload, size_bytes = message
        if topic not in self._channel_ids:
            self._channel_ids[topic] = _register_channel(mcap_writer, topic)
        wall_time_ns = max(round(1e9 * (time_s - self.header.start_s + self.header.wall_s)), 0)
        encoded_payload = payload if isinstance(payload, bytes) else encode_frame(payload)
        mcap_writer.add_message(self._channel_ids[topic], wall_time_ns, encoded_payload, wall_time_ns)
        self._written_bytes += size_bytes

    def _finalize_file(self, mcap_writer: McapWriter, file: BinaryIO, pending_sync: Future[None]) -> None:
        pending_sync.result()  # Linux reports a write error to only one fsync call
        mcap_writer.finish()
        file.flush()
        self._sync_file(file, file.tell())

    def _sync_file(self, file: BinaryIO, flushed_bytes: int) -> None:
        os.fsync(file.fileno())
        self.size_bytes = flushed_bytes

    def _check_free_space(self) -> None:
        if shutil.disk_usage(self._directory).free < self._keep_free_bytes:
            raise GazedError(f"the disk is full: less than keep_free_mb ({self._keep_free_bytes // 10**6} MB) is free")


def _register_channel(mcap_writer: McapWriter, topic: str) -> int:
    schema_id = NO_SCHEMA_ID
    if message_type := JSON_MESSAGE_TYPES.get(topic):
        schema = msgspec.json.encode(msgspec.json.schema(message_type))
        schema_id = mcap_writer.register_schema(f"gazed.{topic}", "jsonschema", schema)
    return mcap_writer.register_channel(topic, BINARY_ENCODINGS.get(topic, "json"), schema_id)
