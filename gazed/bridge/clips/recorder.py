"""The loop of `gazed clips`. It polls the daemon's previews, so the video encoder is outside the daemon's process."""

import base64
import logging
import math
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from gazed.bridge.clips.buffer import ClipBuffer, EventClip, JpegFrame
from gazed.bridge.clips.encoder import encode_clip_metadata, encode_clip_video, make_clip_label
from gazed.bridge.clips.store import ClipStore
from gazed.bridge.fault_log import FaultLog
from gazed.bridge.stream import DaemonStream
from gazed.client import Client
from gazed.errors import GazedError
from gazed.protocol.events import Alert

FRAME_RATE_HZ = 10.0
MAX_PENDING_CLIP_COUNT = 3
FRAMES_DISABLED_MESSAGE = "no clips are saved; set allow_frames = true under [recording] in the daemon's configuration"

log = logging.getLogger(__name__)


class FramePermission(msgspec.Struct):
    """The fields of the `status` topic that are decoded."""

    time_s: float
    frames_allowed: bool = False


class ClipRecorder:
    def __init__(
        self, client: Client, store: ClipStore, rules: Collection[str], before_s: float, after_s: float
    ) -> None:
        self._client = client
        self._store = store
        self._rules = rules
        self._clip_range_s = before_s, after_s
        self._buffer: ClipBuffer | None = None  # exists only while the daemon is up and allows frames
        self._stream = DaemonStream(client, {"status": FramePermission, Alert.topic: Alert})
        self._save_executor = ThreadPoolExecutor(1, "clips")
        self._save_futures: list[Future[None]] = []
        self._permission_fault_log = FaultLog("the daemon allows frames")
        self._preview_fault_log = FaultLog("receiving frames")

    def run(self, stop_event: threading.Event) -> None:
        next_frame_s = time.monotonic()
        while not stop_event.is_set():
            time.sleep(max(next_frame_s - time.monotonic(), 0))
            next_frame_s = max(next_frame_s + 1 / FRAME_RATE_HZ, time.monotonic())
            for message in self._stream.receive_messages(0):
                self._handle_message(message)
            if not self._stream.is_live:
                self._submit_finished_clips(math.inf)
                self._buffer = None
            if self._buffer:
                self._fetch_frame(self._buffer)
        self._submit_finished_clips(math.inf)

    def close(self) -> None:
        self._save_executor.shutdown()
        self._stream.close()
        self._client.close()

    def _handle_message(self, message: FramePermission | Alert) -> None:
        if isinstance(message, Alert):
            if self._buffer and message.rule in self._rules:
                self._buffer.add_alert(message, time.time())
        elif message.frames_allowed:
            self._permission_fault_log.set_fault(None)
            self._buffer = self._buffer or ClipBuffer(*self._clip_range_s)
            self._submit_finished_clips(message.time_s)
        else:
            self._permission_fault_log.set_fault(FRAMES_DISABLED_MESSAGE)
            self._buffer = None

    def _fetch_frame(self, buffer: ClipBuffer) -> None:
        try:
            preview = self._client.call("preview")
        except GazedError as error:
            self._preview_fault_log.set_fault(f"cannot get a frame: {error}")
            return
        self._preview_fault_log.set_fault(None)
        buffer.add_frame(JpegFrame(preview["time_s"], base64.b64decode(preview["scene"]["jpeg"])))

    def _submit_finished_clips(self, time_s: float) -> None:
        for future in [future for future in self._save_futures if future.done()]:
            self._save_futures.remove(future)
            future.result()
        for clip in self._buffer.pop_finished_clips(time_s) if self._buffer else ():
            if len(self._save_futures) < MAX_PENDING_CLIP_COUNT:
                self._save_futures.append(self._save_executor.submit(self._save_clip, clip))
            else:
                log.warning("the clip %s is discarded: the disk or the CPU is too slow", make_clip_label(clip))

    def _save_clip(self, clip: EventClip) -> None:
        label = make_clip_label(clip)
        try:
            path = self._store.save_clip(label, encode_clip_metadata(clip), encode_clip_video(clip, FRAME_RATE_HZ))
        except (GazedError, OSError) as error:
            log.warning("the clip %s is discarded: %s", label, error)
        else:
            log.info("saved %s", path)
