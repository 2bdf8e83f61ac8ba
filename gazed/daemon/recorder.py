"""Records the daemon's ticks, messages and commands. It only enqueues data, so the loop never waits for the disk."""

import math
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from gazed import __version__
from gazed.camera.frame import Frame
from gazed.camera.v4l2.pixel_formats import RawPixels
from gazed.daemon.config import Config
from gazed.daemon.devices import DeviceManager
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.transport.publisher import PublishedMessage
from gazed.fileio.config_loader import StrictStruct
from gazed.fileio.named_store import decode_item_name
from gazed.numeric.arrays import GreyImage
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.commands import Command
from gazed.recording.format import (
    COMMAND_TOPIC,
    FEATURES_TOPIC,
    FRAME_TOPIC,
    RecordedCommand,
    RecordingHeader,
    encode_features,
)
from gazed.recording.writer import RecordingWriter

FAULT_COMPONENT = "recording"
# If the writer falls behind, frames are skipped with exponential backoff, because each resume costs a tracker snapshot.
MIN_BACKOFF_S = 1.0
MAX_BACKOFF_S = 60.0
MAX_QUEUE_DELAY_S = 1.0  # a longer delay is reported as a fault
# MCAP keeps its index in memory until the file is closed. At either limit, the index takes about 11 MB.
MAX_FILE_DURATION_S = 2 * 3600.0
MAX_FILE_BYTES = 16 * 10**9


class RecordingStatus(msgspec.Struct, kw_only=True):
    name: str | None  # null until the file exists
    path: str | None
    with_frames: bool
    duration_s: float
    samples: int
    frames: int
    skipped_frames: int  # frames omitted because the writer could not keep up
    size_bytes: int


class RecordingSegment:
    """One file of a recording. Its header is valid for all of its ticks."""

    def __init__(self, directory: Path, file_stem: str, header: RecordingHeader, keep_free_bytes: int) -> None:
        self.directory = directory
        self.file_stem = file_stem
        self.writer = RecordingWriter(directory, file_stem, header, keep_free_bytes)
        # Whether the file has every frame since its last resume commands, so that a replay matches the live tracker.
        self.is_writing_frames = False
        self._tick_time_s = header.start_s
        self._frame_index: int | None = None
        self._sample_count = 0
        self._frame_count = 0
        self._skipped_frame_count = 0
        self._backoff_s = MIN_BACKOFF_S
        self._backoff_end_s = -math.inf

    @property
    def has_frames(self) -> bool:
        return self.writer.header.frames

    @property
    def duration_s(self) -> float:
        return self._tick_time_s - self.writer.header.start_s

    @property
    def fault(self) -> str | None:
        if self._skipped_frame_count and not self.is_writing_frames:
            return "the disk or the CPU is too slow to record every frame; frames are being skipped"
        if self.writer.get_queue_delay_s(self._tick_time_s) > MAX_QUEUE_DELAY_S:
            return f"the recording's write queue is more than {MAX_QUEUE_DELAY_S:g} s behind"
        return None

    def is_full(self) -> bool:
        return self.duration_s > MAX_FILE_DURATION_S or self.writer.size_bytes > MAX_FILE_BYTES

    def admit_frame(self, time_s: float) -> bool:
        """Decide whether the frame at `time_s` will be written, and update the backoff."""
        is_admitted = time_s >= self._backoff_end_s and self.writer.can_accept_frame(time_s)
        if not is_admitted:
            self._skipped_frame_count += 1
            if self.is_writing_frames:
                self._start_backoff(time_s)
        self.is_writing_frames = is_admitted
        return is_admitted

    def write_tick(self, result: FrameResult, messages: Iterable[PublishedMessage]) -> None:
        self._tick_time_s = result.time_s
        self._sample_count += 1
        if (frame_index := result.sample.frame) is not None:
            self._frame_index = frame_index
            if result.frame and self.is_writing_frames:
                self.writer.enqueue_message(FRAME_TOPIC, result.time_s, _read_whole_image(result.frame))
                self._frame_count += 1
            self.writer.enqueue_message(FEATURES_TOPIC, result.time_s, encode_features(result.head, result.eyes))
        for message in messages:
            self.write_message(message)

    def write_message(self, message: PublishedMessage) -> None:
        self.writer.enqueue_message(message.topic, self._tick_time_s, message.payload)

    def write_command(self, command: Command) -> None:
        params = msgspec.to_builtins(command)
        self.write_call(params.pop("method"), params)

    def write_call(self, method: str, params: dict[str, object]) -> None:
        recorded_command = RecordedCommand(self._frame_index, self._tick_time_s, method, params)
        self.writer.enqueue_message(COMMAND_TOPIC, self._tick_time_s, msgspec.json.encode(recorded_command))

    def get_status(self) -> RecordingStatus:
        path = self.writer.path
        return RecordingStatus(
            name=decode_item_name(path) if path else None,
            path=str(path) if path else None,
            with_frames=self.has_frames,
            duration_s=round(self.duration_s, 3),
            samples=self._sample_count,
            frames=self._frame_count,
            skipped_frames=self._skipped_frame_count,
            size_bytes=self.writer.size_bytes,
        )

    def _start_backoff(self, time_s: float) -> None:
        if time_s - self._backoff_end_s > MAX_BACKOFF_S:  # no frame was skipped for that long
            self._backoff_s = MIN_BACKOFF_S
        self._backoff_end_s = time_s + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s, MAX_BACKOFF_S)


class Recorder:
    """Owns the open segment, if any, and rotates it. It reads the pipeline's state, and never modifies it."""

    def __init__(self, config: Config, pipeline: Pipeline, devices: DeviceManager, faults: FaultRegistry) -> None:
        self.segment: RecordingSegment | None = None
        self._config = config
        self._pipeline = pipeline
        self._devices = devices
        self._faults = faults
        self._tick_time_s = time.monotonic()

    @property
    def allows_frames(self) -> bool:
        return self._config.recording.allow_frames

    def open_segment(self, directory: Path, file_stem: str, with_frames: bool) -> RecordingSegment:
        config = self._config
        header = RecordingHeader(
            version=__version__,
            start_s=self._tick_time_s,
            wall_s=time.time() - (time.monotonic() - self._tick_time_s),
            rate_hz=self._devices.source.rate_hz,
            frames=with_frames,
            rig=self._pipeline.rig,
            tracker=config.tracker_settings,
            attention=config.attention,
            hardware={"camera": config.camera, "leds": config.leds},
        )
        setup_commands = self._pipeline.get_setup_commands()
        self.segment = RecordingSegment(directory, file_stem, header, config.recording.keep_free_mb * 10**6)
        for command in setup_commands:
            self.segment.write_command(command)
        return self.segment

    def close_segment(self) -> RecordingSegment | None:
        """Close and return the open segment. Its writer finishes in the background."""
        segment = self.segment
        self.segment = None
        if segment:
            segment.writer.close()
        return segment

    def prepare_tick(self, frame: Frame | None) -> Frame | None:
        """Return the frame that the pipeline must process instead of `frame`.

        Call this method before each tick is processed.
        """
        if not (segment := self.segment):
            return frame
        if error_message := segment.writer.error_message:
            self.close_segment()
            self._faults.set_fault(FAULT_COMPONENT, f"the recording has stopped: {error_message}")
            return frame
        if segment.is_full():
            segment = self._rotate_segment(segment)
        if frame and segment.has_frames:
            was_writing_frames = segment.is_writing_frames
            if segment.admit_frame(frame.time_s):
                if not was_writing_frames:
                    for command in self._pipeline.get_resume_commands():
                        segment.write_command(command)
                frame = _demosaic_frame(frame)
        self._faults.set_fault(FAULT_COMPONENT, segment.fault)
        return frame

    def write_tick(self, result: FrameResult, messages: Iterable[PublishedMessage]) -> None:
        """Record `result` and `messages`, whose first element is the sample.

        Call this method in every tick, even if no recording is active.
        """
        self._tick_time_s = result.sample.time_s
        if self.segment:
            self.segment.write_tick(result, messages)

    def write_message(self, message: PublishedMessage) -> None:
        if self.segment:
            self.segment.write_message(message)

    def write_command(self, command: Command) -> None:
        if self.segment:
            self.segment.write_command(command)

    def write_call(self, method: str, params: StrictStruct) -> None:
        """Record a control call that is not a pipeline command."""
        if self.segment:
            self.segment.write_call(method, msgspec.to_builtins(params))

    def get_status(self) -> RecordingStatus | None:
        return self.segment.get_status() if self.segment else None

    def reconfigure(self, config: Config) -> None:
        """Rotate the segment if `config` or the rig has changed. Call this method after `Pipeline.reconfigure`."""
        has_config_changed = config != self._config
        self._config = config
        segment = self.segment
        if not segment or segment.writer.error_message:
            return
        if has_config_changed or self._pipeline.rig != segment.writer.header.rig:
            self._rotate_segment(segment)

    def close(self) -> None:
        """Close the open segment, and block until it has been written to the disk."""
        if segment := self.close_segment():
            segment.writer.closed.result()

    def _rotate_segment(self, segment: RecordingSegment) -> RecordingSegment:
        self.close_segment()
        with_frames = segment.has_frames and self.allows_frames
        return self.open_segment(segment.directory, segment.file_stem, with_frames)


def _demosaic_frame(frame: Frame) -> Frame:
    """Demosaic all of `frame` if it is a Bayer frame.

    Strided reads give slightly different grey values, which a replay could not reproduce.
    """
    if isinstance(frame.pixels, RawPixels) and frame.pixels.is_bayer:
        return Frame(_read_whole_image(frame), frame.time_s, frame.index)
    return frame


def _read_whole_image(frame: Frame) -> GreyImage:
    """Return the pixels of `frame`.

    A camera buffer is copied, because the driver reuses it; an array is not, because no source modifies arrays.
    """
    return np.ascontiguousarray(frame.pixels[:, :])
