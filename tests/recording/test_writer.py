"""The recording writer, on disks that are slow, full or lose power."""

import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.reader import make_reader

from gazed.errors import GazedError
from gazed.recording.format import decode_frame
from gazed.recording.reader import RecordingReader
from gazed.recording.writer import MAX_FRAME_QUEUE_BYTES, MAX_QUEUE_BYTES
from tests.support.daemon_process import wait_until
from tests.support.recording_builder import START_TIME_S, close_writer, enqueue_sample, open_writer, read_frame_indices

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (800, 1280), np.uint8)


@pytest.fixture
def sync_release(monkeypatch):
    """A `threading.Event` on which every `os.fsync` call blocks until it is set."""
    release_event = threading.Event()
    real_fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (release_event.wait(), real_fsync(descriptor)))
    yield release_event
    release_event.set()


def test_writer_output_is_standard_mcap_with_lossless_frames(tmp_path):
    writer = open_writer(tmp_path)
    writer.enqueue_message("frame", START_TIME_S, NOISE_IMAGE)
    enqueue_sample(writer, 60)
    with close_writer(writer).open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == 2
        (_, _, frame), (schema, channel, sample) = reader.iter_messages()
    assert (schema.encoding, channel.topic, sample.log_time) == ("jsonschema", "gaze", 1_800_000_001 * 10**9)
    assert np.array_equal(decode_frame(frame.data, writer.header), NOISE_IMAGE)


def test_writer_rejects_frames_and_then_stops_when_disk_stalls(tmp_path, sync_release):
    writer = open_writer(tmp_path)
    frame_count = 0
    while writer.can_accept_frame(START_TIME_S):
        writer.enqueue_message("frame", START_TIME_S, NOISE_IMAGE)
        frame_count += 1
    assert frame_count * NOISE_IMAGE.nbytes < MAX_FRAME_QUEUE_BYTES + NOISE_IMAGE.nbytes
    assert writer.error_message is None
    for _ in range(1000):
        writer.enqueue_message("status", START_TIME_S, bytes(100_000))
    assert "the disk is too slow" in writer.error_message
    sync_release.set()
    writer.closed.result()
    sizes_bytes = [
        len(encoded_message)
        for _, encoded_message in RecordingReader(writer.path).read_messages({"frame": bytes, "status": bytes})
    ]
    assert frame_count < len(sizes_bytes)
    assert sum(sizes_bytes) < MAX_QUEUE_BYTES + 2 * NOISE_IMAGE.nbytes


def test_writer_syncs_queued_message_without_further_input(tmp_path, monkeypatch):
    synced_sizes = []
    real_fsync = os.fsync

    def record_fsync(descriptor):
        real_fsync(descriptor)
        synced_sizes.append(os.fstat(descriptor).st_size)

    def read_synced_samples():
        synced_copy = tmp_path / "synced.mcap"
        synced_copy.write_bytes(writer.path.read_bytes()[: synced_sizes[-1]])
        return read_frame_indices(RecordingReader(synced_copy))

    monkeypatch.setattr(os, "fsync", record_fsync)
    writer = open_writer(tmp_path)
    writer.opened.result()
    enqueue_sample(writer, 7)
    assert wait_until(read_synced_samples) == [7]
    close_writer(writer)


def test_writer_closes_file_when_free_space_falls_below_reserve(tmp_path, monkeypatch):
    disk_usage = SimpleNamespace(free=200 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    writer = open_writer(tmp_path, keep_free_bytes=100 * 10**6)
    writer.opened.result()
    enqueue_sample(writer, 0)
    disk_usage.free = 99 * 10**6
    writer.closed.result()
    recording = RecordingReader(writer.path)
    assert "disk is full" in writer.error_message
    assert recording.is_closed
    assert read_frame_indices(recording) == [0]
    with pytest.raises(GazedError, match="disk is full"):
        open_writer(tmp_path, keep_free_bytes=100 * 10**6).opened.result()
    assert list(tmp_path.iterdir()) == [writer.path]
