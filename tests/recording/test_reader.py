"""The recording reader, on files that are truncated, damaged, still being written, or not recordings."""

import random
from pathlib import Path
from typing import NamedTuple

import pytest
from mcap.records import Chunk, Metadata
from mcap.stream_reader import StreamReader
from mcap.writer import Writer as McapWriter

from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.recording import writer as writer_module
from gazed.recording.format import JSON_MESSAGE_TYPES
from gazed.recording.reader import RecordingReader
from tests.support.recording_builder import (
    START_WALL_TIME_S,
    close_writer,
    enqueue_sample,
    open_writer,
    read_frame_indices,
)

SAMPLE_COUNT = 60
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


class ChunkExtent(NamedTuple):
    start_offset: int
    end_offset: int
    frame_indices: range


def list_chunks(path):
    """Return the byte range and frame indices of each chunk.

    The frame indices are valid only for samples from `enqueue_sample`.
    """
    chunks = []
    start_offset = 0
    with path.open("rb") as file:
        for record in StreamReader(file, emit_chunks=True).records:
            if isinstance(record, Chunk):
                first_frame_index, last_frame_index = (
                    round((time_ns / 1e9 - START_WALL_TIME_S) * 60)
                    for time_ns in (record.message_start_time, record.message_end_time)
                )
                chunks.append(ChunkExtent(start_offset, file.tell(), range(first_frame_index, last_frame_index + 1)))
            start_offset = file.tell()
    return chunks


def write_with_flipped_bit(path, recording_bytes, byte_offset, bit_index):
    damaged_bytes = bytearray(recording_bytes)
    damaged_bytes[byte_offset] ^= 1 << bit_index
    path.write_bytes(damaged_bytes)
    return path


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    """A closed recording of samples in small chunks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer_module, "CHUNK_BYTES", 4000)
        writer = open_writer(tmp_path_factory.mktemp("chunks"))
        for index in range(SAMPLE_COUNT):
            enqueue_sample(writer, index)
        return close_writer(writer)


def test_reader_returns_every_complete_chunk_of_truncated_file(recording_path, tmp_path):
    recording_bytes = recording_path.read_bytes()
    chunks = list_chunks(recording_path)
    assert len(chunks) > 4
    boundary_sizes = [chunk.end_offset + byte_offset for chunk in chunks for byte_offset in (-1, 0, 1)]
    path = tmp_path / "truncated.mcap"
    is_header_complete = False
    for size_bytes in sorted({*range(0, len(recording_bytes), 37), *boundary_sizes, len(recording_bytes) - 1}):
        for padding in (b"", bytes(300)):  # a file system may have allocated blocks that were never written
            path.write_bytes(recording_bytes[:size_bytes] + padding)
            try:
                recording = RecordingReader(path)
            except GazedError:
                assert size_bytes < chunks[0].end_offset
                assert padding or not is_header_complete
                continue
            is_header_complete |= not padding
            frame_indices = read_frame_indices(recording)
            expected_count = sum(len(chunk.frame_indices) for chunk in chunks if chunk.end_offset <= size_bytes)
            assert frame_indices == list(range(len(frame_indices)))
            if padding:
                assert len(frame_indices) >= expected_count
            else:
                assert (len(frame_indices), recording.damage_messages) == (expected_count, [])


def test_reader_reports_no_damage_for_file_that_grows_while_it_is_read(recording_path, tmp_path):
    recording_bytes = recording_path.read_bytes()
    chunks = list_chunks(recording_path)
    path = tmp_path / "growing.mcap"
    path.write_bytes(recording_bytes[: chunks[2].end_offset - 10])
    recording = RecordingReader(path)
    messages = recording.read_messages({"gaze": Sample})
    frame_indices = [next(messages)[1].frame]
    path.write_bytes(recording_bytes[: chunks[4].end_offset - 10])
    frame_indices += [sample.frame for _, sample in messages]
    assert (frame_indices, recording.damage_messages) == (list(range(chunks[3].frame_indices.stop)), [])


def test_reader_returns_all_samples_or_raises_for_bit_flip_in_closed_file(recording_path, tmp_path):
    recording_bytes = recording_path.read_bytes()
    rng = random.Random(0)
    rejected_count = 0
    for _ in range(300):
        path = write_with_flipped_bit(
            tmp_path / "damaged.mcap", recording_bytes, rng.randrange(len(recording_bytes) - 8), rng.randrange(8)
        )
        try:
            assert read_frame_indices(RecordingReader(path)) == list(range(SAMPLE_COUNT))
        except GazedError:
            rejected_count += 1
    assert rejected_count > 50


@pytest.mark.parametrize("chunk_index", [0, 2])
def test_reader_skips_only_damaged_chunk_of_unclosed_file_and_names_it(recording_path, tmp_path, chunk_index):
    chunks = list_chunks(recording_path)
    recording_bytes = recording_path.read_bytes()[: chunks[-1].end_offset]
    chunk = chunks[chunk_index]
    other_indices = [index for index in range(SAMPLE_COUNT) if index not in chunk.frame_indices]
    # Every bit of the opcode, then one bit of each other byte of the record's fields, then a sample of the payload.
    bit_flips = [(chunk.start_offset, bit_index) for bit_index in range(8)]
    bit_flips += [
        (byte_offset, byte_offset % 8) for byte_offset in range(chunk.start_offset + 1, chunk.start_offset + 64)
    ]
    bit_flips += [
        (byte_offset, byte_offset % 8)
        for byte_offset in range(chunk.start_offset + 64, chunks[chunk_index + 1].start_offset, 13)
    ]
    loss_count = 0
    for byte_offset, bit_index in bit_flips:
        recording = RecordingReader(
            write_with_flipped_bit(tmp_path / "damaged.mcap", recording_bytes, byte_offset, bit_index)
        )
        frame_indices = read_frame_indices(recording)
        if frame_indices != list(range(SAMPLE_COUNT)):  # some bits, such as those of the chunk's time range, are unused
            loss_count += 1
            assert frame_indices == other_indices
            [message] = recording.damage_messages
            assert f"damaged between bytes {chunk.start_offset} and {chunks[chunk_index + 1].start_offset}" in message
    assert loss_count > len(bit_flips) / 2


@pytest.mark.parametrize("file_name", ["recording-2.mcap", "recording-2-frames.mcap"])
def test_reader_infers_topics_whose_channel_records_are_in_damaged_chunk(tmp_path, caplog, file_name):
    source_path = FIXTURE_DIRECTORY / file_name
    message_types = dict.fromkeys([*JSON_MESSAGE_TYPES, "frame", "features"], bytes)
    all_messages = list(RecordingReader(source_path).read_messages(message_types))
    chunks = list_chunks(source_path)
    recording_bytes = source_path.read_bytes()[: chunks[-1].end_offset]
    path = write_with_flipped_bit(tmp_path / "damaged.mcap", recording_bytes, chunks[0].end_offset - 100, 0)
    messages = list(RecordingReader(path).read_messages(message_types))
    path.write_bytes(recording_bytes[: chunks[0].end_offset])
    lost_count = len(list(RecordingReader(path).read_messages(message_types)))
    assert messages == all_messages[lost_count:]
    assert {"gaze", "features"} <= {topic for topic, _ in messages}
    assert "damaged.mcap: damaged between bytes" in caplog.text


def test_reader_rejects_unchunked_copy_of_recording(recording_path, tmp_path):
    with recording_path.open("rb") as file:
        header = next(record for record in StreamReader(file).records if isinstance(record, Metadata))
    with (tmp_path / "unchunked.mcap").open("wb") as file:
        writer = McapWriter(file, use_chunking=False)
        writer.start()
        writer.add_metadata(header.name, header.metadata)
        writer.add_message(writer.register_channel("gaze", "json", 0), 0, b"{}", 0)
        writer.finish()
    with pytest.raises(GazedError, match="unsupported MCAP layout"):
        read_frame_indices(RecordingReader(tmp_path / "unchunked.mcap"))


def test_reader_rejects_other_files_with_specific_message(recording_path, tmp_path):
    path = tmp_path / "other.mcap"
    with path.open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        writer.finish()
    for file_content, expected_message in (
        (path.read_bytes(), "not a recording made by gazed"),
        (b"frame,time_s\n1,2\n", "not a recording made by gazed"),
        (b"", "empty"),
        (recording_path.read_bytes().replace(b"format\1\0\0\0002", b"format\1\0\0\0003"), "gazed that wrote it"),
    ):
        path.write_bytes(file_content)
        with pytest.raises(GazedError, match=expected_message):
            RecordingReader(path)
