"""Reads the chunks of an MCAP file sequentially. This needs no index or footer, and can resume after corrupt data."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import zstandard
from mcap.data_stream import RecordBuilder
from mcap.exceptions import EndOfFile, McapError
from mcap.records import Chunk, DataEnd, McapRecord, Message
from mcap.stream_reader import StreamReader, breakup_chunk

# What the MCAP library and the decompressor raise on malformed input.
PARSE_ERRORS = (McapError, struct.error, zstandard.ZstdError, ValueError, OverflowError, MemoryError)
SEARCH_BLOCK_BYTES = 1 << 20


class UnsupportedLayoutError(ValueError):
    """The file is valid MCAP, but unchunked, LZ4-compressed, or has a chunk above `max_record_bytes`."""


class DamagedRange(NamedTuple):
    start_offset: int
    end_offset: int
    error: Exception
    is_truncation: bool  # the file ends inside a record, as it does while it is being written


def read_chunks(file: BinaryIO, max_record_bytes: int) -> Iterator[list[McapRecord] | DamagedRange]:
    """Yield the records of each valid chunk from the current position of `file`, and each range that is unreadable."""
    offset = file.tell()
    # A chunk that is appended later must not make the incomplete record before it appear damaged.
    file_size = os.fstat(file.fileno()).st_size
    while True:
        try:
            reader = StreamReader(file, skip_magic=True, emit_chunks=True, record_size_limit=max_record_bytes)
            for record in reader.records:
                _check_record(record, os.pread(file.fileno(), file.tell() - offset, offset), max_record_bytes)
                if isinstance(record, DataEnd):
                    return
                if isinstance(record, Chunk):
                    yield breakup_chunk(record, validate_crc=True)
                offset = file.tell()
            return
        except PARSE_ERRORS as error:
            is_incomplete = isinstance(error, EndOfFile | struct.error) or file.tell() > file_size
            next_offset = _find_next_chunk(file, offset, file_size)
            is_truncation = is_incomplete and next_offset is None
            yield DamagedRange(offset, next_offset or file_size, error, is_truncation)
            if next_offset is None:
                return
            offset = file.seek(next_offset)


def _check_record(record: McapRecord, consumed_data: bytes, max_record_bytes: int) -> None:
    """Raise one of `PARSE_ERRORS` unless `record` is complete and safe to decompress.

    The `mcap` library silently skips unknown opcodes and tolerates inconsistent lengths, so corruption of those fields
    is detectable only as a difference between `consumed_data` and the serialized `record`.
    """
    if _serialize_record(record) != consumed_data:
        raise ValueError("a record has an invalid opcode or length")
    if isinstance(record, Message):
        raise UnsupportedLayoutError("a message is outside a chunk")
    if isinstance(record, Chunk):
        if record.compression == "lz4":
            raise UnsupportedLayoutError("a chunk is compressed with LZ4")
        content_bytes = zstandard.frame_content_size(record.data) if record.compression == "zstd" else 0
        if max(content_bytes, record.uncompressed_size) > max_record_bytes:
            raise UnsupportedLayoutError(f"a chunk is larger than {max_record_bytes} bytes")


def _find_next_chunk(file: BinaryIO, damaged_offset: int, file_size: int) -> int | None:
    """Return the offset of the first chunk after `damaged_offset`, by searching for its compression field."""
    builder = RecordBuilder()
    builder.write_prefixed_string("zstd")
    marker_bytes = bytes(builder.end())
    empty_chunk = Chunk("zstd", b"", message_end_time=0, message_start_time=0, uncompressed_crc=0, uncompressed_size=0)
    marker_offset = _serialize_record(empty_chunk).index(marker_bytes)
    for block_offset in range(damaged_offset + 1, file_size, SEARCH_BLOCK_BYTES):
        file.seek(block_offset + marker_offset)
        index = file.read(SEARCH_BLOCK_BYTES + len(marker_bytes)).find(marker_bytes)
        if index >= 0:
            return block_offset + index if block_offset + index < file_size else None
    return None


def _serialize_record(record: McapRecord) -> bytes | bytearray:
    builder = RecordBuilder()
    record.write(builder)
    return builder.end()
