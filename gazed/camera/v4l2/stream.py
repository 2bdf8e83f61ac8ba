"""One streaming session of a V4L2 device, from configuration to close. Frames stay in the mapped kernel buffers."""

import contextlib
import mmap
import os
import select
import weakref
from typing import NamedTuple

import numpy as np
from linuxpy.io import fopen
from linuxpy.video import device as v4l2
from linuxpy.video import raw

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.controls import (
    DeviceControls,
    apply_configured_controls,
    disable_auto_exposure,
    initialize_controls,
    is_auto_exposure_configured,
    reset_line_length,
    set_sensor_frame_rate,
)
from gazed.camera.v4l2.exposure import V4l2ExposureControl
from gazed.camera.v4l2.media_controller import find_sensor_name
from gazed.camera.v4l2.negotiation import (
    VIDEO_CAPTURE,
    connect_pipeline,
    negotiate_format,
    read_verified_format,
    set_node_frame_rate,
)
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, RawPixels, decode_jpeg
from gazed.camera.v4l2.timestamps import SensorFrameCounter
from gazed.numeric.arrays import Pixels

BUFFER_COUNT = 5
FORMAT_CONTROL_SUFFIXES = ("_flip", "_mode", "wide_dynamic_range")  # of controls that change the available formats


class CapturedBuffer(NamedTuple):
    buffer_index: int
    timestamp_s: float
    sequence: int
    used_bytes: int
    has_error_flag: bool


class V4l2Stream:
    """An open, streaming device. Raises OSError if the device fails, and GazedError if it cannot meet `settings`."""

    def __init__(self, settings: CameraSettings, size_px: tuple[int, int], strobe_mode: str | None) -> None:
        self._word_bits = settings.word_bits
        self._dequeued: list[raw.v4l2_buffer] = []
        with contextlib.ExitStack() as exit_stack:
            self._node = exit_stack.enter_context(fopen(settings.device, rw=True))
            self._poller = select.poll()  # select() cannot handle descriptors above 1023
            self._poller.register(self._node, select.POLLIN)
            self._configure_device(settings, size_px, strobe_mode, exit_stack)
            self.name = f"{v4l2.read_capabilities(self._node).card.decode(errors='replace')} ({settings.device})"
            self._map_buffers(exit_stack)
            v4l2.stream_on(self._node, VIDEO_CAPTURE)
            self._exit_stack = exit_stack.pop_all()

    def dequeue_buffers(self, timeout_s: float) -> list[CapturedBuffer]:
        """Requeue the buffers of the previous call, then dequeue all filled buffers, most recent first."""
        queued_count = len(self._mappings) - len(self._dequeued)
        self.enqueue_buffers()
        is_ready = bool(self._poller.poll(1000 * max(timeout_s, 0)))
        while is_ready and len(self._dequeued) < len(self._mappings):
            try:
                self._dequeued.append(v4l2.dequeue_buffer(self._node, VIDEO_CAPTURE, v4l2.Memory.MMAP))
            except BlockingIOError:
                break
        # If every queued buffer was filled, the driver has dropped newer frames and these may be arbitrarily old.
        if len(self._dequeued) >= queued_count > 1:
            self.enqueue_buffers()
        return [self._describe_buffer(buffer) for buffer in self._dequeued][::-1]

    def enqueue_buffers(self, retained: CapturedBuffer | None = None) -> None:
        """Requeue all dequeued buffers except `retained`, so that capture continues while that frame is processed."""
        buffers, self._dequeued = self._dequeued, []
        for buffer in buffers:
            if retained and buffer.index == retained.buffer_index:
                self._dequeued.append(buffer)
            else:
                v4l2.enqueue_buffer_raw(self._node, buffer)

    def get_pixels(self, buffer: CapturedBuffer) -> Pixels | None:
        """Return the image in `buffer`, or None if it has the error flag, is truncated or cannot be decoded."""
        if buffer.has_error_flag:
            return None
        if not self._raw_images:
            frame_buffer = np.frombuffer(self._mappings[buffer.buffer_index][: buffer.used_bytes], np.uint8)
            return decode_jpeg(frame_buffer, self.format.size_px)
        if buffer.used_bytes < self.format.size_px[1] * self.format.stride_bytes:
            return None
        image = self._raw_images[buffer.buffer_index]
        # A dark image does not reveal the bit alignment, so every frame is tested until one does.
        if self._word_bits is None and image.is_msb_aligned():
            self._word_bits = 16
        image.word_bits = self._word_bits or image.word_bits
        return image

    def close(self) -> None:
        """Close the device. That stops streaming, and unlike STREAMOFF it also works after a disconnect."""
        self._exit_stack.close()

    def _configure_device(
        self,
        settings: CameraSettings,
        size_px: tuple[int, int],
        strobe_mode: str | None,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        configured_values = settings.controls
        pipeline = connect_pipeline(self._node)
        # The sub-devices stay open while streaming, because a lens is powered only while it is open.
        paths = [path for path in (pipeline.sensor_path, pipeline.lens_path) if path] if pipeline else []
        device_controls = [DeviceControls(exit_stack.enter_context(fopen(path, rw=True))) for path in paths]
        device_controls.append(DeviceControls(self._node))
        sensor_controls = device_controls[0]

        initialize_controls(sensor_controls, configured_values)
        # Setting the format may reset controls, so these are written again with all the others.
        early_values = {
            name: value for name, value in configured_values.items() if name.endswith(FORMAT_CONTROL_SUFFIXES)
        }
        apply_configured_controls(device_controls, early_values)
        negotiate_format(self._node, sensor_controls, pipeline, settings, size_px)

        sensor_controls.query_ranges()
        reset_line_length(sensor_controls, configured_values)
        rate_hz = set_sensor_frame_rate(sensor_controls, size_px, settings.rate_hz)
        rate_hz = rate_hz or set_node_frame_rate(self._node, settings.rate_hz)
        self.rate_hz = settings.rate_hz if strobe_mode == "trigger" else rate_hz
        self._frame_counter = SensorFrameCounter(self.rate_hz) if sensor_controls.is_jetson else None

        sensor_controls.query_ranges()
        if not is_auto_exposure_configured(configured_values):
            disable_auto_exposure(sensor_controls)
        apply_configured_controls(device_controls, configured_values)
        self.format = read_verified_format(self._node, size_px)

        sensor_name = pipeline.sensor_name if pipeline else ""
        if not pipeline and "analogue_gain" in sensor_controls.ranges:  # a Raspberry Pi 4 with media-controller=0
            sensor_name = find_sensor_name(os.fstat(self._node.fileno()).st_rdev)
        period_s = 1 / self.rate_hz
        self.exposure_control = V4l2ExposureControl(
            sensor_controls, settings, size_px[0], period_s, strobe_mode, sensor_name
        )

    def _map_buffers(self, exit_stack: contextlib.ExitStack) -> None:
        buffer_count = v4l2.request_buffers(self._node, VIDEO_CAPTURE, v4l2.Memory.MMAP, BUFFER_COUNT).count
        self._dequeued = [
            v4l2.query_buffer(self._node, VIDEO_CAPTURE, v4l2.Memory.MMAP, index) for index in range(buffer_count)
        ]
        self._mappings = [
            exit_stack.enter_context(mmap.mmap(self._node.fileno(), buffer.length, offset=buffer.m.offset))
            for buffer in self._dequeued
        ]
        self._raw_images: list[RawPixels] = []  # stays empty for compressed formats
        if pixel_layout := PIXEL_LAYOUTS.get(self.format.fourcc):
            self._raw_images = [
                RawPixels(
                    np.frombuffer(memory_map, np.uint8), pixel_layout, self.format.size_px, self.format.stride_bytes
                )
                for memory_map in self._mappings
            ]
        exit_stack.callback(self._detach_referenced_images)
        self.enqueue_buffers()

    def _detach_referenced_images(self) -> None:
        """Copy the images that callers still reference. A mapping cannot be closed while an array views it."""
        referenced_images = weakref.WeakSet(self._raw_images)
        self._raw_images = []
        for image in referenced_images:
            image.detach_buffer()

    def _describe_buffer(self, buffer: raw.v4l2_buffer) -> CapturedBuffer:
        timestamp_s = buffer.timestamp.secs + buffer.timestamp.usecs / 1e6
        has_error_flag = bool(buffer.flags & v4l2.BufferFlag.ERROR.value)
        sequence_number = buffer.sequence
        if self._frame_counter and not has_error_flag:  # the timestamp of a failed capture may be zero
            sequence_number = self._frame_counter.count_frame(timestamp_s)
        return CapturedBuffer(buffer.index, timestamp_s, sequence_number, buffer.bytesused, has_error_flag)
