"""Decode a video file to 8-bit greyscale frames with PyAV."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from gazed.camera.bit_depth import MAX_BIT_DEPTH, convert_to_8_bit, detect_bit_depth
from gazed.camera.frame import Frame
from gazed.errors import DamagedInputError, GazedError

TIMESTAMP_RESOLUTION_S = 0.001  # Matroska stores timestamps in whole milliseconds
DURATION_TOLERANCE_S = 0.1  # in addition to one frame period; the last packet's duration may be unknown
MAX_REORDERING_S = 1.0  # a larger backward step of the timestamps is a clock reset
MAX_REPEAT_COUNT = 2
MIN_STEP_FRACTION = 0.125  # of the nominal frame period

# The demuxer of a raw stream assumes 25 Hz unless the bitstream declares a rate. This default is recognizably invalid.
_RAW_STREAM_OPTIONS = {"framerate": "1/10"}
# PyAV 17, the last release for Python 3.10, raises on tags that are not UTF-8. PyAV 19 has no such parameter.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class _MonotonicClock:
    """Converts a file's timestamps, which may be missing, repeated or reset, to increasing times that start at 0."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._time_s = -period_s
        self._origin_s = 0.0
        self._latest_timestamp_s: float | None = None
        self._repeat_count = 0

    def convert_timestamp(self, timestamp_s: float | None) -> float:
        if timestamp_s is None:
            self._time_s += self._period_s
            return self._time_s
        latest_timestamp_s = self._latest_timestamp_s
        self._repeat_count = (
            self._repeat_count + 1 if latest_timestamp_s is not None and timestamp_s <= latest_timestamp_s else 0
        )
        if (
            latest_timestamp_s is None
            or timestamp_s < latest_timestamp_s - MAX_REORDERING_S
            or self._repeat_count > MAX_REPEAT_COUNT
        ):
            # The first timestamp, a clock reset between concatenated files, or a clock that has stopped.
            self._origin_s = timestamp_s - self._time_s - self._period_s
            latest_timestamp_s = timestamp_s
        self._latest_timestamp_s = max(latest_timestamp_s, timestamp_s)
        # A repeated timestamp advances by a step that is too small to delay the following frames.
        self._time_s = max(timestamp_s - self._origin_s, self._time_s + MIN_STEP_FRACTION * self._period_s)
        return self._time_s


class VideoReader:
    """The properties of a video's main stream. Each call of `read_frames` decodes it from the start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._demuxer_options = {"protocol_whitelist": "file"}  # a playlist must not open a network connection
        with self._open_stream() as (container, _):
            self._format_name = container.format.name
            lacks_timestamps = container.format.flags & av.format.Flags.no_timestamps.value
        self._is_raw_stream = bool(lacks_timestamps) or self._format_name.endswith("_pipe")
        if self._is_raw_stream:
            self._demuxer_options |= _RAW_STREAM_OPTIONS
        with self._open_stream() as (container, stream):
            self._time_base: Any = stream.time_base
            if self._is_raw_stream:
                self.rate_hz = float(stream.codec_context.framerate or 0)
                self._duration_s = 0.0
            else:
                self.rate_hz = float(stream.average_rate or stream.guessed_rate or 0)
                self._duration_s = (container.duration or 0) / av.time_base
            if self._format_name == "avi" and self.rate_hz:  # FFmpeg scales the duration of a truncated AVI down
                self._duration_s = stream.frames / self.rate_hz
            self.frame_count = round(self._duration_s * self.rate_hz) or None  # an estimate
            if stream.frames and self.frame_count:
                self.frame_count = min(stream.frames, self.frame_count)
        with closing(self._decode_frames(1)) as frames:
            first_frame = next(frames)
        self._stored_bit_depth = first_frame.format.components[0].bits
        self._bit_depth: int | None = None  # detected by the first pass
        self._stored_size_px = first_frame.width, first_frame.height
        self._reformatter = VideoReformatter()
        self.frame_shape: tuple[int, ...] = self._convert_to_grey(first_frame).shape

    def read_frames(self, rate_hz: float, use_timestamps: bool, thread_count: int) -> Iterator[Frame]:
        """Yield every decodable frame, timed from 0. Then raise DamagedInputError if the file is damaged.

        Without `use_timestamps`, and where the file has no timestamps, frames are 1 / `rate_hz` apart.
        """
        if self._bit_depth is None:
            self._bit_depth = self._detect_bit_depth(thread_count)
        clock = _MonotonicClock(1 / rate_hz)
        for index, frame in enumerate(self._decode_frames(thread_count)):
            # AVI stores no presentation times, and those that FFmpeg derives are in decoding order.
            timestamp = frame.dts if self._format_name == "avi" else frame.pts
            has_timestamp = use_timestamps and not self._is_raw_stream and timestamp is not None
            time_s = clock.convert_timestamp(float(timestamp * self._time_base) if has_timestamp else None)
            is_uniform = abs(time_s - index / rate_hz) <= TIMESTAMP_RESOLUTION_S
            pixels = convert_to_8_bit(self._convert_to_grey(frame), self._bit_depth)
            yield Frame(pixels, index / rate_hz if is_uniform else time_s, index)

    def _detect_bit_depth(self, thread_count: int) -> int:
        if self._stored_bit_depth < MAX_BIT_DEPTH:  # the pixel format declares it, and the conversion scales to 16 bits
            return MAX_BIT_DEPTH
        with closing(self._decode_frames(thread_count, check_integrity=False)) as frames:
            return detect_bit_depth(map(self._convert_to_grey, frames))

    def _convert_to_grey(self, frame: av.VideoFrame) -> NDArray[np.integer]:
        """Return the luma at full range, rotated as the container's display matrix specifies."""
        grey_frame = self._reformatter.reformat(
            frame,
            *self._stored_size_px,  # the resolution of a stream may change
            format="gray" if self._stored_bit_depth <= 8 else "gray16le",
            dst_color_range=ColorRange.JPEG,
        )
        image = np.rot90(grey_frame.to_ndarray(), round(frame.rotation / 90))
        return np.ascontiguousarray(image)

    def _decode_frames(self, thread_count: int, check_integrity: bool = True) -> Generator[av.VideoFrame, None, None]:
        frame_count = error_count = 0
        end_s = 0.0
        with self._open_stream() as (container, stream):
            stream.codec_context.thread_count = thread_count
            stream.codec_context.thread_type = "AUTO"
            try:
                for packet in container.demux():
                    # The container's duration is that of its longest stream, which may be the audio.
                    if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                        end_s = max(end_s, float((timestamp + (packet.duration or 0)) * packet.time_base))
                    if packet.stream is None or packet.stream.index != stream.index:
                        continue
                    try:
                        frames = stream.decode(packet)
                    except av.InvalidDataError:
                        error_count += frame_count > 0  # a stream may start before its first keyframe
                        continue
                    frame_count += len(frames)
                    yield from frames
            except av.FFmpegError:
                error_count += 1
        if not frame_count:
            raise GazedError(f"{self._path}: not a video, or truncated before its first frame")
        if not check_integrity:
            return
        if end_s < self._duration_s - DURATION_TOLERANCE_S - 1 / (self.rate_hz or 1):
            position_text = f"after {frame_count} frames, at {end_s:.2f} s of {self._duration_s:.2f} s"
            raise DamagedInputError(f"{self._path}: truncated: it ends {position_text}")
        if error_count:
            raise DamagedInputError(f"{self._path}: truncated or damaged: {error_count} packets cannot be decoded")

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            # The protocol prefix stops FFmpeg from parsing a name such as "tcp:clip.mkv" as a URL.
            container = av.open(f"file:{self._path}", container_options=self._demuxer_options, **_METADATA_OPTIONS)
        except (FileNotFoundError, PermissionError) as error:
            raise GazedError(f"{self._path}: {error.strerror}") from error
        except av.FFmpegError as error:
            raise GazedError(f"{self._path}: not a video, or truncated before its first frame") from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise GazedError(f"{self._path}: not a video: it has no decodable video stream")
            yield container, stream
