"""Reads the header and the messages of a recording, including one that is truncated or still being written."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import zstandard
from mcap.exceptions import InvalidMagic
from mcap.records import Channel, Message, Metadata
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC

from gazed.camera.file_source import MAX_RATE_HZ, MIN_RATE_HZ
from gazed.errors import GazedError
from gazed.fileio.config_loader import MAX_FILE_BYTES, convert_to_struct
from gazed.recording.chunks import PARSE_ERRORS, DamagedRange, UnsupportedLayoutError, read_chunks
from gazed.recording.format import (
    FEATURES_TOPIC,
    FORMAT_VERSION,
    FRAME_TOPIC,
    HEADER_RECORD_NAME,
    JSON_MESSAGE_TYPES,
    RecordingHeader,
)

GAP_TOPIC = "gap"  # not stored: if requested, `read_messages` yields it with empty bytes where it skips damage
MAX_CHUNK_OVERHEAD_BYTES = 8 << 20  # in addition to one frame
PGM_MAGIC = b"P5"  # of a frame in format 1

logger = logging.getLogger(__name__)


class RecordingReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage_messages: list[str] = []  # one for each damaged range that has been skipped
        try:
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - len(MCAP0_MAGIC), 0))
                self.is_closed = file.read() == MCAP0_MAGIC  # false if it is truncated or still being written
                file.seek(0)
                self.header = self._read_header(file)
                self._data_offset = file.tell()
        except OSError as error:
            raise GazedError(f"{path}: {error.strerror or 'must be a regular file, not a pipe'}") from error

    def read_messages(self, message_types: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Yield each message whose topic is in `message_types`, decoded as that type; the type `bytes` leaves it
        encoded. Corruption in a closed file raises GazedError. An unclosed file may be the only copy after a crash, so
        its corrupt chunks are skipped with a warning, and reading ends at its last complete chunk.
        """
        decoders = {topic: _create_decoder(topic, message_type) for topic, message_type in message_types.items()}
        try:
            for topic, encoded_message in self._read_encoded_messages():
                if decoder := decoders.get(topic):
                    yield topic, decoder(encoded_message)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise GazedError(f"{self.path}: contains an invalid message: {error}") from error

    def _read_encoded_messages(self) -> Iterator[tuple[str, bytes]]:
        width, height = self.header.rig.camera.size_px
        topics_by_channel: dict[int, str] = {}
        with self.path.open("rb") as file:
            file.seek(self._data_offset)
            for chunk in read_chunks(file, MAX_CHUNK_OVERHEAD_BYTES + width * height):
                if isinstance(chunk, DamagedRange):
                    self._handle_damage(chunk)
                    yield GAP_TOPIC, b""
                    continue
                for record in chunk:
                    if isinstance(record, Message):
                        if record.channel_id not in topics_by_channel:  # its channel record was in a damaged chunk
                            topics_by_channel[record.channel_id] = _infer_topic(record.data)
                        yield topics_by_channel[record.channel_id], record.data
                    elif isinstance(record, Channel):
                        topics_by_channel[record.id] = record.topic

    def _handle_damage(self, damaged_range: DamagedRange) -> None:
        if self.is_closed and isinstance(damaged_range.error, UnsupportedLayoutError):
            raise GazedError(
                f"{self.path}: unsupported MCAP layout ({damaged_range.error}); use the file that gazed wrote"
            )
        location = f"{self.path}: damaged between bytes {damaged_range.start_offset} and {damaged_range.end_offset}"
        if self.is_closed:
            raise GazedError(f"{location}; check that it was copied completely") from damaged_range.error
        message = f"{location}; the messages in that range are skipped"
        if not damaged_range.is_truncation and message not in self.damage_messages:
            self.damage_messages.append(message)
            logger.warning("%s", message)

    def _read_header(self, file: BinaryIO) -> RecordingHeader:
        try:
            records = StreamReader(file, emit_chunks=True, record_size_limit=MAX_FILE_BYTES).records
            next(records, None)  # MCAP's own header
            metadata = next(records, None)
            if not isinstance(metadata, Metadata) or metadata.name != HEADER_RECORD_NAME:
                raise GazedError(f"{self.path}: an MCAP file, but not a recording made by gazed")
            header_fields = {key: msgspec.json.decode(value) for key, value in metadata.metadata.items()}
        except InvalidMagic as error:
            raise GazedError(f"{self.path}: not a recording made by gazed") from error
        except (*PARSE_ERRORS, msgspec.DecodeError, RecursionError) as error:
            raise GazedError(f"{self.path}: empty, or truncated or damaged in its header") from error
        if (format_version := header_fields.get("format")) not in range(1, FORMAT_VERSION + 1):
            raise GazedError(
                f"{self.path}: has format {format_version!s:.20}, but only 1 to {FORMAT_VERSION} are supported; "
                "use the version of gazed that wrote it"
            )
        header = convert_to_struct(header_fields, RecordingHeader, str(self.path))
        if not MIN_RATE_HZ / 2 <= header.rate_hz <= 2 * MAX_RATE_HZ:
            raise GazedError(f"{self.path}: the header's rate_hz of {header.rate_hz:g} is not a valid frame rate")
        return header


def _create_decoder(topic: str, message_type: Any) -> Callable[[bytes], Any]:
    if message_type is bytes:
        return bytes
    codec = msgspec.msgpack if topic == FEATURES_TOPIC else msgspec.json
    return codec.Decoder(message_type).decode


def _infer_topic(encoded_message: bytes) -> str:
    """Infer the topic of a message from its `encoded_message`.

    Return an empty string if it matches no topic that a reader decodes.
    """
    if encoded_message.startswith((zstandard.FRAME_HEADER, PGM_MAGIC)):
        return FRAME_TOPIC
    if not encoded_message.startswith(b"{"):
        return FEATURES_TOPIC
    message_keys = msgspec.json.decode(encoded_message, type=dict[str, msgspec.Raw]).keys()
    matching_topics = (
        topic
        for topic, struct_type in JSON_MESSAGE_TYPES.items()
        if message_keys == set(struct_type.__struct_encode_fields__)
    )
    return next(matching_topics, "")
