"""Frames from a video file or a directory of images."""

import functools
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.camera.bit_depth import MAX_BIT_DEPTH, convert_to_8_bit, detect_bit_depth
from gazed.camera.dark_frame_filter import drop_dark_frames
from gazed.camera.frame import Frame
from gazed.camera.prefetch import map_with_prefetch
from gazed.errors import DamagedInputError, GazedError
from gazed.numeric.arrays import GreyImage

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
DEFAULT_RATE_HZ = 60.0
MIN_RATE_HZ = 1.0
MAX_RATE_HZ = 1000.0

# Unix time as a file's stem: seconds with an optional fraction, or whole milliseconds, microseconds or nanoseconds.
_UNIX_TIME_STEM = re.compile(r"([1-9]\d{9})(?:\.(\d+)|(\d{3}|\d{6}|\d{9}))?", re.ASCII)

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # decoding errors are reported as GazedError


@dataclass(frozen=True)
class FrameSequence:
    """The frames of a file, with timestamps that start at 0. Each iteration decodes lazily from the first frame.

    The dark frames of a camera that illuminates alternate frames are skipped; the other frames keep their indices.
    """

    path: Path
    rate_hz: float
    frame_count: int | None  # from the file's metadata
    size_px: tuple[int, int]
    decode: Callable[[], Iterator[Frame]]

    def __iter__(self) -> Iterator[Frame]:
        return drop_dark_frames(self.decode())


def open_frames(
    path: Path, rate_hz: float | None = None, size_px: tuple[int, int] | None = None, thread_count: int = 1
) -> FrameSequence:
    """Open a video, an image or a directory of images. `rate_hz` overrides its timestamps; `size_px` is the rig's.

    With a `thread_count` over 1, other cores decode ahead. A damaged file yields its decodable frames, and then raises
    DamagedInputError.
    """
    if rate_hz is not None:
        check_frame_rate(rate_hz)
    if path.is_dir():
        return _open_images(path, list_images(path), rate_hz, size_px, thread_count)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return _open_images(path, [path], rate_hz, size_px, thread_count)
    return _open_video(path, rate_hz, size_px, thread_count)


def check_frame_rate(rate_hz: float) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise GazedError(f"the frame rate (--fps) must be from {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz, got {rate_hz:g}")


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural order: 2.png precedes 10.png, and 7.033.png precedes 7.1.png."""
    try:
        paths = [path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."]
    except OSError as error:
        raise GazedError(f"{directory}: {error.strerror}") from error
    if not paths:
        raise GazedError(f"{directory}: contains no images ({', '.join(IMAGE_SUFFIXES)})")
    decimal_keys = [_make_sort_key(path, r"(\d+(?:\.\d+)?)") for path in paths]
    integer_keys = [_make_sort_key(path, r"(\d+)") for path in paths]
    # Names such as 3.1 and 3.10 are equal as decimals, which shows that the digits after the point are a counter.
    sort_keys = decimal_keys if len(set(decimal_keys)) == len(set(integer_keys)) else integer_keys
    return [path for _, path in sorted(zip(sort_keys, paths, strict=True))]


def read_grey_image(path: Path) -> GreyImage:
    image = _decode_image(path)
    return convert_to_8_bit(image, detect_bit_depth([image]))


def _make_sort_key(path: Path, number_pattern: str) -> tuple[str | Decimal, ...]:
    stem_parts = re.split(number_pattern, path.stem.casefold())
    return tuple(Decimal(part) if index % 2 else part for index, part in enumerate(stem_parts))


def _decode_image(path: Path) -> NDArray[np.integer]:
    try:
        image = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise GazedError(f"{path}: {error.strerror}") from error
    except cv2.error:  # the file is empty, or exceeds OpenCV's pixel limit
        image = None
    if image is None:
        raise GazedError(f"{path}: not an image, or truncated")
    if image.dtype not in (np.uint8, np.uint16):
        raise GazedError(f"{path}: has {image.dtype} samples; expected unsigned integers of 8 or 16 bits")
    return image  # type: ignore[return-value]


def _parse_timestamps_s(paths: Sequence[Path]) -> list[float] | None:
    """Return the times since the first image if every name in `paths` is a Unix time, else None.

    The implied frame rate must be at least `MIN_RATE_HZ` and below `MAX_RATE_HZ`.
    """
    matches = [match for path in paths if (match := _UNIX_TIME_STEM.fullmatch(path.stem))]
    if len(matches) < max(len(paths), 2) or not any(match[2] or match[3] for match in matches):
        return None
    unix_times_s = [Decimal(f"{match[1]}.{match[2] or match[3] or 0}") for match in matches]
    intervals_s = [float(next_time_s - previous_time_s) for previous_time_s, next_time_s in pairwise(unix_times_s)]
    # A counter that starts at a large value has intervals of one least significant digit, so the bound is exclusive.
    if min(intervals_s) <= 0 or not 1 / MAX_RATE_HZ < statistics.median(intervals_s) <= 1 / MIN_RATE_HZ:
        return None
    return [float(time_s - unix_times_s[0]) for time_s in unix_times_s]


def _check_size(shape: tuple[int, ...], expected_size_px: tuple[int, int] | None, path: Path) -> tuple[int, int]:
    """Return the width and height of an image of `shape`.

    Raise GazedError if `expected_size_px` is given and differs from them.
    """
    height, width = shape
    if expected_size_px and (width, height) != tuple(expected_size_px):
        raise GazedError(
            f"{path}: is {width}x{height} pixels, but the rig's camera.size_px is "
            f"{expected_size_px[0]}x{expected_size_px[1]}; "
            "use the rig file of the camera that recorded it"
        )
    return width, height


def _open_images(
    source_path: Path, paths: list[Path], rate_hz: float | None, size_px: tuple[int, int] | None, thread_count: int
) -> FrameSequence:
    first_image = _decode_image(paths[0])
    actual_size_px = _check_size(first_image.shape, size_px, paths[0])
    timestamps_s = None if rate_hz else _parse_timestamps_s(paths)
    if timestamps_s:
        rate_hz = 1 / statistics.median(
            next_time_s - previous_time_s for previous_time_s, next_time_s in pairwise(timestamps_s)
        )
    nominal_rate_hz = rate_hz or DEFAULT_RATE_HZ

    def decode_images() -> Iterator[NDArray[np.integer]]:
        try:
            for path, image in zip(paths, map_with_prefetch(_decode_image, paths, thread_count), strict=True):
                _check_size(image.shape, size_px, path)
                if image.shape != first_image.shape:
                    raise GazedError(f"{path}: its size differs from that of {paths[0].name}")
                yield image
        except GazedError as error:
            raise DamagedInputError(str(error)) from error

    @functools.cache
    def detect_sequence_bit_depth() -> int:
        bit_depth = 8
        with suppress(DamagedInputError):  # `decode_frames` raises it after the preceding frames
            for image in decode_images():
                bit_depth = max(bit_depth, detect_bit_depth([image]))
                if bit_depth == MAX_BIT_DEPTH:
                    break
        return bit_depth

    def decode_frames() -> Iterator[Frame]:
        for index, image in enumerate(decode_images()):
            pixels = convert_to_8_bit(image, 8 if image.dtype == np.uint8 else detect_sequence_bit_depth())
            yield Frame(pixels, timestamps_s[index] if timestamps_s else index / nominal_rate_hz, index)

    return FrameSequence(source_path, nominal_rate_hz, len(paths), actual_size_px, decode_frames)


def _open_video(path: Path, rate_hz: float | None, size_px: tuple[int, int] | None, thread_count: int) -> FrameSequence:
    from gazed.camera.video_reader import VideoReader  # a daemon with a camera does not load FFmpeg

    reader = VideoReader(path)
    actual_size_px = _check_size(reader.frame_shape, size_px, path)
    nominal_rate_hz = rate_hz or reader.rate_hz
    if not MIN_RATE_HZ <= nominal_rate_hz <= MAX_RATE_HZ:
        raise GazedError(f"{path}: declares no valid frame rate; specify it with --fps")

    decode_frames = functools.partial(reader.read_frames, nominal_rate_hz, rate_hz is None, thread_count)
    return FrameSequence(path, nominal_rate_hz, reader.frame_count, actual_size_px, decode_frames)
