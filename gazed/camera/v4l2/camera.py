"""A V4L2 camera that reconnects automatically when the device is missing, stalls or is unplugged.

Frames are dequeued on the caller's thread. A worker thread opens and closes the device and writes its controls,
because those calls can block for a long time.
"""

import errno
import threading
import time
from collections.abc import Callable

from gazed.camera.dark_frame_filter import DarkFrameDetector
from gazed.camera.frame import Frame
from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.stream import CapturedBuffer, V4l2Stream
from gazed.camera.v4l2.timestamps import CameraClock
from gazed.errors import GazedError
from gazed.numeric.arrays import Pixels

RETRY_INTERVAL_S = 0.5
MIN_STALL_TIMEOUT_S = 1.0
STALL_TIMEOUT_PERIODS = 5
FIRST_FRAME_TIMEOUT_S = 5.0
CLOSE_TIMEOUT_S = 2.0
INITIAL_EXPOSURE_S = 0.002
DARK_FRACTION_SMOOTHING = 0.02  # weight of one frame in the moving average `dark_frame_fraction`
MIN_FRAME_INTERVAL_S = 1e-6  # keeps frame times strictly increasing

ERRNO_MESSAGES = {
    errno.ENOENT: "not found; connect the camera, or set camera.device to a path under /dev/gazed",
    errno.ENODEV: "device disconnected",
    errno.EACCES: "permission denied; add the user to the group video and log in again",
    errno.EBUSY: "in use by another program; stop that program, which may be the gazed service",
}

StreamFactory = Callable[[CameraSettings, tuple[int, int], str | None], V4l2Stream]


class V4l2Camera:
    """Implements `FrameSource` and `ExposureControl`.

    `strobe_mode` is `leds.strobe`, or None if gazed drives no LEDs. In that case the camera may have a built-in
    illuminator, so dark frames are dropped.
    """

    ended = False

    def __init__(
        self,
        settings: CameraSettings,
        size_px: tuple[int, int],
        strobe_mode: str | None = None,
        open_stream: StreamFactory = V4l2Stream,
    ) -> None:
        self._settings = settings
        self._open_stream = lambda: open_stream(settings, size_px, strobe_mode)
        self._dark_frame_detector = DarkFrameDetector() if strobe_mode is None else None
        self.stream: V4l2Stream | None = None
        self.clock = CameraClock(settings.rate_hz)
        self.fault: str | None = f"{settings.device}: opening"
        self.corrupt_frame_count = 0
        self.dark_frame_fraction = 0.0

        self.exposure_range_s = settings.exposure_range_s
        self.gain_range = (1.0, settings.max_gain)
        min_exposure_s, max_exposure_s = settings.exposure_range_s
        self.exposure_s = min(max(INITIAL_EXPOSURE_S, min_exposure_s), max_exposure_s)
        self.gain = 1.0
        self._requested_exposure = (self.exposure_s, self.gain)  # one tuple, so the worker reads a consistent pair

        self._sensor_frame_count = 0
        self._dark_frame_count = 0
        self._previous_sequence: int | None = None
        self._frame_time_s = 0.0
        self._remaining_timeout_s = 0.0
        self._stream_failed = False
        self._is_closing = False
        self._wakeup_event = threading.Event()
        self._worker = threading.Thread(target=self._run_worker, name="camera", daemon=True)
        self._worker.start()

    @property
    def rate_hz(self) -> float:
        """The measured frame rate, excluding dark frames."""
        return self.clock.rate_hz * (1 - self.dark_frame_fraction)

    def read_latest_frame(self, timeout_s: float) -> Frame | None:
        """See `FrameSource`. The returned pixels refer to a kernel buffer and are valid until the next call."""
        start_s = time.monotonic()
        deadline_s = start_s + timeout_s
        if stream := self.stream:
            try:
                frame = self._wait_for_frame(stream, deadline_s)
                # Only time spent waiting counts as a stall, not the time between calls.
                self._remaining_timeout_s -= time.monotonic() - start_s
                if frame or self._remaining_timeout_s > 0:
                    return frame
                timeout_s = FIRST_FRAME_TIMEOUT_S if self._previous_sequence is None else self._stall_timeout_s
                self._fail_stream(f"no usable frames for {timeout_s:.2g} s; check the cable and any trigger signal")
            except OSError as error:
                self._fail_stream(format_device_error(error))
        time.sleep(max(deadline_s - time.monotonic(), 0))
        return None

    def set_exposure(self, exposure_s: float, gain: float) -> None:
        self.exposure_s, self.gain = self._requested_exposure = exposure_s, gain
        self._wakeup_event.set()

    def close(self) -> None:
        self.stream = None
        self._is_closing = True
        self._wakeup_event.set()
        self._worker.join(CLOSE_TIMEOUT_S)

    @property
    def _stall_timeout_s(self) -> float:
        return max(MIN_STALL_TIMEOUT_S, STALL_TIMEOUT_PERIODS / self.clock.rate_hz)

    def _wait_for_frame(self, stream: V4l2Stream, deadline_s: float) -> Frame | None:
        while (frame := self._dequeue_frame(stream, deadline_s - time.monotonic())) is None:
            if time.monotonic() >= deadline_s:
                break
        return frame

    def _dequeue_frame(self, stream: V4l2Stream, timeout_s: float) -> Frame | None:
        """Return the most recent ready frame that is neither corrupt nor dark."""
        buffers = stream.dequeue_buffers(timeout_s)
        arrival_time_s = time.monotonic()
        for buffer in buffers:
            pixels = stream.get_pixels(buffer)
            if pixels is None:
                self.corrupt_frame_count += 1
                continue
            self._remaining_timeout_s = self._stall_timeout_s
            detector = self._dark_frame_detector
            is_dark = detector is not None and detector.is_dark_frame(pixels, buffer.timestamp_s)
            self.dark_frame_fraction += DARK_FRACTION_SMOOTHING * (is_dark - self.dark_frame_fraction)
            self._dark_frame_count += is_dark
            if not is_dark:
                stream.enqueue_buffers(retained=buffer)
                self.fault = None
                return self._make_frame(pixels, buffer, arrival_time_s)
        return None

    def _make_frame(self, pixels: Pixels, buffer: CapturedBuffer, arrival_time_s: float) -> Frame:
        previous_sequence = self._previous_sequence
        self._sensor_frame_count += 1 if previous_sequence is None else max(1, buffer.sequence - previous_sequence)
        self._previous_sequence = buffer.sequence
        timestamp_s = self.clock.convert_timestamp(buffer.timestamp_s, self._sensor_frame_count, arrival_time_s)
        midpoint_s = timestamp_s - self._settings.stamp_delay_s - self.exposure_s / 2
        self._frame_time_s = max(midpoint_s, self._frame_time_s + MIN_FRAME_INTERVAL_S)
        return Frame(pixels, self._frame_time_s, max(self._sensor_frame_count - self._dark_frame_count, 0))

    def _fail_stream(self, message: str) -> None:
        """Set `fault` and signal the worker to reopen the stream.

        Only the reading thread calls this, after its last access to the stream.
        """
        self.stream = None
        self.fault = f"{self._settings.device}: {message}"
        self._stream_failed = True
        self._wakeup_event.set()

    def _run_worker(self) -> None:
        while not self._is_closing:
            try:
                stream = self._open_stream()
                try:
                    self._serve_exposure_requests(stream)
                finally:
                    stream.close()
            except (OSError, GazedError) as error:
                self.fault = f"{self._settings.device}: {format_device_error(error)}"
            self._wakeup_event.clear()
            if not self._is_closing:
                self._wakeup_event.wait(RETRY_INTERVAL_S)

    def _serve_exposure_requests(self, stream: V4l2Stream) -> None:
        """Publish `stream` to the reading thread, then apply exposure requests until it fails or the camera closes."""
        control = stream.exposure_control
        self.exposure_range_s = control.exposure_range_s
        self.gain_range = control.gain_range
        applied_exposure = self._requested_exposure
        self.exposure_s, self.gain = control.write_exposure(*applied_exposure)
        self.clock = CameraClock(stream.rate_hz)
        self._previous_sequence = None
        self._stream_failed = False
        self._remaining_timeout_s = FIRST_FRAME_TIMEOUT_S
        self.stream = stream
        while not (self._stream_failed or self._is_closing):
            self._wakeup_event.wait()
            self._wakeup_event.clear()
            if (requested_exposure := self._requested_exposure) != applied_exposure:
                try:
                    self.exposure_s, self.gain = control.write_exposure(*requested_exposure)
                    applied_exposure = requested_exposure
                except OSError:  # the reading thread detects a disconnect; otherwise the next request retries
                    self.exposure_s, self.gain = applied_exposure


def format_device_error(error: OSError | GazedError) -> str:
    if isinstance(error, GazedError):
        return str(error)
    return ERRNO_MESSAGES.get(error.errno or 0) or error.strerror or str(error)
