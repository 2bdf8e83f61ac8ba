"""Play a file in real time as a live frame source."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from gazed.camera.file_source import FrameSequence
from gazed.camera.frame import Frame
from gazed.errors import GazedError

STRIDE_SMOOTHING_FACTOR = 0.25
PREFETCH_DURATION_S = 0.25
MAX_PREFETCH_BYTES = 6 << 20
CLOSE_TIMEOUT_S = 1.0  # a decoder thread that is still detecting the bit depth exits by itself later


@dataclass(frozen=True, slots=True)
class _DecodedFrame:
    frame: Frame  # timed from the start of the first pass
    decoded_at_s: float
    rate_hz: float


class FilePlaybackSource:
    """A `FrameSource` with a thread that prefetches frames.

    Each frame's timestamp is its scheduled time on CLOCK_MONOTONIC.
    """

    def __init__(self, frames: FrameSequence, loop: bool) -> None:
        self.rate_hz = frames.rate_hz
        self.fault: str | None = None
        self.ended = False
        prefetch_count = min(PREFETCH_DURATION_S * frames.rate_hz, MAX_PREFETCH_BYTES / math.prod(frames.size_px))
        self._queue: queue.Queue[_DecodedFrame | Exception | None] = queue.Queue(max(int(prefetch_count), 2))
        self._next_frame: Frame | None = None
        self._start_s: float | None = None
        self._is_closing = False
        self._decoder = threading.Thread(target=self._run_decoder, args=(frames, loop), name="playback", daemon=True)
        self._decoder.start()

    def read_latest_frame(self, timeout_s: float) -> Frame | None:
        deadline_s = time.monotonic() + timeout_s
        self._next_frame = self._next_frame or self._dequeue_frame(timeout_s)
        if self._next_frame is None:
            return None
        time.sleep(max(min(self._next_frame.time_s, deadline_s) - time.monotonic(), 0))
        frame = None
        now_s = time.monotonic()
        while self._next_frame and self._next_frame.time_s <= now_s:
            frame = self._next_frame
            # Dequeuing wakes the decoder thread, so it is deferred until after the tick unless a newer frame is due.
            is_superseded = now_s - frame.time_s >= 1 / self.rate_hz
            self._next_frame = self._dequeue_frame(0) if is_superseded else None
        return frame

    def close(self) -> None:
        self._is_closing = True
        deadline_s = time.monotonic() + CLOSE_TIMEOUT_S
        while self._decoder.is_alive() and time.monotonic() < deadline_s:
            self._dequeue_frame(0.001)  # unblocks the decoder thread, so that it reads `_is_closing`

    def _dequeue_frame(self, timeout_s: float) -> Frame | None:
        try:
            decoded_frame = self._queue.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            return None
        if not isinstance(decoded_frame, _DecodedFrame):
            self.fault = str(decoded_frame) if decoded_frame else None
            self.ended = True
            return None
        frame = decoded_frame.frame
        self.rate_hz = decoded_frame.rate_hz
        # If decoding is slower than real time, the schedule shifts, so that the delay does not accumulate.
        self._start_s = max(self._start_s or time.monotonic(), decoded_frame.decoded_at_s - frame.time_s)
        return Frame(frame.pixels, self._start_s + frame.time_s, frame.index)

    def _run_decoder(self, frames: FrameSequence, loop: bool) -> None:
        decoding_error: Exception | None = GazedError(f"{frames.path}: cannot be decoded")
        try:
            for frame, rate_hz in _iterate_passes(frames, loop):
                if self._is_closing:
                    break
                self._queue.put(_DecodedFrame(frame, time.monotonic(), rate_hz))
            decoding_error = None
        except GazedError as error:
            decoding_error = error
        finally:
            self._queue.put(decoding_error)


def _iterate_passes(frames: FrameSequence, loop: bool) -> Iterator[tuple[Frame, float]]:
    """Yield each frame and the frame rate excluding dark frames.

    Timestamps and indices increase across the passes of `loop`.
    """
    frame_indices = itertools.count()
    pass_start_s = 0.0
    stride = 1.0
    for _ in itertools.count() if loop else range(1):
        previous_frame = None
        for frame in frames:
            if previous_frame:
                stride += STRIDE_SMOOTHING_FACTOR * (frame.index - previous_frame.index - stride)
            yield Frame(frame.pixels, pass_start_s + frame.time_s, next(frame_indices)), frames.rate_hz / stride
            previous_frame = frame
        if previous_frame is None:
            raise GazedError(f"{frames.path}: no longer contains any frame")
        pass_start_s += previous_frame.time_s + stride / frames.rate_hz
