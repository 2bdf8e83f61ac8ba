"""H.264 encoding of frames with their own timestamps, into an MP4 container."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.stream import VideoStream

from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.numeric.arrays import GreyImage

TIME_BASE = Fraction(1, 90_000)
CAPTION_HEIGHT_PX = 24


class VideoWriter:
    """Encodes H.264 video. The first frame sets the width and height, which must be even.

    A higher `crf` gives a smaller file.
    """

    def __init__(self, container: OutputContainer, rate_hz: float, crf: int = 22, thread_count: int = 0) -> None:
        self._container = container
        self._rate_hz = Fraction(rate_hz).limit_denominator(1001)
        self._options = {"preset": "veryfast", "crf": str(crf)}
        self._thread_count = thread_count  # 0 selects it automatically
        self._stream: VideoStream | None = None
        self._first_time_s = 0.0
        self._last_timestamp = -1

    def write_frame(self, image: GreyImage, time_s: float) -> None:
        """Encode a grey or BGR image."""
        if self._stream is None:
            self._first_time_s = time_s
            self._stream = self._container.add_stream(
                "libx264",
                self._rate_hz,
                self._options,
                width=image.shape[1],
                height=image.shape[0],
                pix_fmt="yuv420p",
                time_base=TIME_BASE,
                thread_count=self._thread_count,
            )
        self._last_timestamp = max(round((time_s - self._first_time_s) / TIME_BASE), self._last_timestamp + 1)
        frame = av.VideoFrame.from_ndarray(image, "gray" if image.ndim == 2 else "bgr24")
        frame.pts = self._last_timestamp
        frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())


@contextmanager
def open_video_file(path: Path, rate_hz: float) -> Iterator[VideoWriter]:
    """Yield a writer. `path` is replaced atomically when the block succeeds."""
    with write_atomically(path) as temporary_path:
        try:
            with av.open(f"file:{temporary_path}", "w", "mp4", {"movflags": "faststart"}) as container:
                writer = VideoWriter(container, rate_hz)
                yield writer
                writer.flush()
        except av.FFmpegError as error:
            raise GazedError(f"{path}: cannot write the video: {error.strerror}") from error


def add_caption(image: GreyImage, caption: str) -> GreyImage:
    """Return `image` below a caption bar that shows `caption`, padded to an even width and height."""
    height, width = image.shape
    canvas = np.pad(image, ((CAPTION_HEIGHT_PX, height % 2), (0, width % 2)))
    cv2.putText(canvas, caption, (4, CAPTION_HEIGHT_PX - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,), 1, cv2.LINE_AA)
    return canvas
