"""The recording format: an MCAP file with the stream's topics plus `frame`, `features` and `command`.

The messages of a tick are, in order: its commands, its frame and features if present, its sample, and its events.
The field names of the structs in this module are stored keys, independent of the pipeline's own types.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import zstandard

from gazed.attention.settings import AttentionSettings
from gazed.eyes.features import EyeFeatures, EyeRegion, Glint, Pupil
from gazed.head.pose import Head
from gazed.messages import Sample
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import GreyImage
from gazed.pipeline.tracker import TrackerSettings
from gazed.protocol.events import TOPICS
from gazed.rig import Rig

FORMAT_VERSION = 2
RECORDING_SUFFIX = ".mcap"
HEADER_RECORD_NAME = "gazed"

SAMPLE_TOPIC = "gaze"
FRAME_TOPIC = "frame"
FEATURES_TOPIC = "features"
COMMAND_TOPIC = "command"
BINARY_ENCODINGS = {FRAME_TOPIC: "mono8+zstd", FEATURES_TOPIC: "msgpack"}  # all other topics are JSON

# On a noisy image, MCAP's default level of 3 takes twice as long and saves only 10% of the size.
FRAME_COMPRESSION_LEVEL = 1

_FEATURES_ENCODER = msgspec.msgpack.Encoder(enc_hook=float)  # the hook converts NumPy scalars


class RecordingHeader(msgspec.Struct, frozen=True, kw_only=True):
    """The metadata record at the start of the file. Each field is one key of the record, with a JSON value."""

    format: int = FORMAT_VERSION
    version: str  # of the gazed that wrote the file
    start_s: float  # on the sample clock
    wall_s: float  # the same instant in Unix time
    rate_hz: float
    frames: bool  # whether frames were requested
    rig: Rig
    tracker: TrackerSettings
    attention: AttentionSettings
    hardware: dict[str, Any] = {}  # the camera and LED settings; informational only


class RecordedCommand(msgspec.Struct):
    """A command, with the frame index and the timestamp of the last tick before it took effect."""

    frame: int | None  # null before the first frame of the file
    time_s: float
    method: str
    params: dict[str, Any]


class RecordedRegion(msgspec.Struct):
    x: float
    y: float
    px_per_mm: float
    angle_deg: float


class RecordedHead(msgspec.Struct):
    position_mm: Vector
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    left: RecordedRegion
    right: RecordedRegion
    track_id: int = msgspec.field(name="visit")


class RecordedPupil(msgspec.Struct):
    x: float
    y: float
    major_px: float
    minor_px: float
    angle_deg: float
    sigma_px: float


class RecordedGlint(msgspec.Struct):
    x: float
    y: float
    sigma_px: float


class RecordedEye(msgspec.Struct):
    state: Literal["open", "closed", "unknown"]
    opening_mm: float | None
    pupil: RecordedPupil | None
    glints: list[RecordedGlint]


class RecordedFeatures(msgspec.Struct):
    """A message of the `features` topic. `head` and `eyes` are null if no face was detected."""

    head: RecordedHead | None
    eyes: tuple[RecordedEye, RecordedEye] | None

    def to_head(self) -> Head | None:
        if (head := self.head) is None:
            return None
        left_region, right_region = (
            EyeRegion(eye.x, eye.y, eye.px_per_mm, eye.angle_deg) for eye in (head.left, head.right)
        )
        return Head(
            head.position_mm, head.yaw_deg, head.pitch_deg, head.roll_deg, left_region, right_region, head.track_id
        )

    def to_eye_features(self) -> tuple[EyeFeatures, ...]:
        return tuple(map(_to_eye_features, self.eyes or ()))


JSON_MESSAGE_TYPES: dict[str, type[msgspec.Struct]] = {SAMPLE_TOPIC: Sample, COMMAND_TOPIC: RecordedCommand, **TOPICS}


def is_recording(path: Path) -> bool:
    return path.suffix.lower() == RECORDING_SUFFIX and not path.is_dir()


def encode_features(head: Head | None, eyes: Sequence[EyeFeatures]) -> bytes:
    """Encode a message of the `features` topic. `eyes` is ignored if `head` is None."""
    if head is None:
        return _FEATURES_ENCODER.encode(RecordedFeatures(None, None))
    left_region, right_region = (
        RecordedRegion(eye.x, eye.y, eye.px_per_mm, eye.angle_deg) for eye in (head.left, head.right)
    )
    recorded_head = RecordedHead(
        head.position_mm, head.yaw_deg, head.pitch_deg, head.roll_deg, left_region, right_region, head.visit
    )
    left_eye, right_eye = map(_to_recorded_eye, eyes)
    return _FEATURES_ENCODER.encode(RecordedFeatures(recorded_head, (left_eye, right_eye)))


def encode_frame(pixels: GreyImage) -> bytes:
    """Compress `pixels`, which must be contiguous. This makes no copy and releases the GIL."""
    return zstandard.compress(pixels.data, FRAME_COMPRESSION_LEVEL)


def decode_frame(encoded_frame: bytes, header: RecordingHeader) -> GreyImage:
    """Decode the pixels in `encoded_frame`.

    Raise ValueError if `encoded_frame` is corrupt or its size differs from `header.rig.camera.size_px`.
    """
    width, height = header.rig.camera.size_px
    if header.format == 1:  # a binary PGM with a one-line header
        return (
            np.frombuffer(encoded_frame, np.uint8, offset=encoded_frame.index(b"\n") + 1).reshape(height, width).copy()
        )
    pixels = np.empty((height, width), np.uint8)
    try:
        with zstandard.ZstdDecompressor().stream_reader(encoded_frame) as reader:
            if reader.readinto(pixels.data) == pixels.size and not reader.read(1):
                return pixels
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    raise ValueError(f"the decompressed frame is not {width}x{height} bytes")


def _to_recorded_eye(eye: EyeFeatures) -> RecordedEye:
    recorded_pupil = None
    if pupil := eye.pupil:
        recorded_pupil = RecordedPupil(
            pupil.x, pupil.y, pupil.major_px, pupil.minor_px, pupil.angle_deg, pupil.sigma_px
        )
    glints = [RecordedGlint(glint.x, glint.y, glint.sigma_px) for glint in eye.glints]
    return RecordedEye(eye.state, eye.opening_mm, recorded_pupil, glints)


def _to_eye_features(eye: RecordedEye) -> EyeFeatures:
    pupil = None
    if recorded_pupil := eye.pupil:
        pupil = Pupil(
            recorded_pupil.x,
            recorded_pupil.y,
            recorded_pupil.major_px,
            recorded_pupil.minor_px,
            recorded_pupil.angle_deg,
            recorded_pupil.sigma_px,
        )
    glints = tuple(Glint(glint.x, glint.y, glint.sigma_px) for glint in eye.glints)
    return EyeFeatures(eye.state, eye.opening_mm, pupil, glints)
