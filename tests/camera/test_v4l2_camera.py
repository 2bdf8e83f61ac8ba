"""`V4l2Camera` with fake streams. tests/guest tests it with the drivers of a real kernel."""

import errno
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from gazed.camera.dark_frame_filter import DarkFrameDetector
from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.camera import V4l2Camera
from gazed.camera.v4l2.stream import CapturedBuffer
from tests.support.daemon_process import wait_until

SIZE_PX = (640, 400)
FACE_PIXEL = (200, 350)


def make_face_image(brightness, left_px=300):
    """Return a rectangle of `brightness` (the face) on a bright background, so that the image's mean is nearly
    independent of `brightness`.
    """
    image = np.full(SIZE_PX[::-1], 200, np.uint8)
    image[120:300, left_px : left_px + 130] = brightness
    return image


def wait_for_frame(camera, timeout_s=0.05):
    return wait_until(lambda: camera.read_latest_frame(timeout_s))


class FakeStream:
    """Delivers `images` cyclically and without delay. An element that is None represents a corrupt frame."""

    rate_hz = 60.0
    exposure_control = SimpleNamespace(
        exposure_range_s=(0.001, 0.004), gain_range=(1, 8), write_exposure=lambda *requested: requested
    )

    def __init__(self, images):
        self.images = images
        self.sequence = -1

    def dequeue_buffers(self, timeout_s):
        self.sequence += 1
        self.timestamp_s = time.monotonic()
        return [CapturedBuffer(0, self.timestamp_s, self.sequence, 0, False)]

    def get_pixels(self, buffer):
        return self.images[buffer.sequence % len(self.images)]

    def enqueue_buffers(self, retained):
        pass

    def close(self):
        pass


class StallingStream(FakeStream):
    def dequeue_buffers(self, timeout_s):
        if self.sequence < 0:
            return super().dequeue_buffers(timeout_s)
        time.sleep(max(timeout_s, 0))
        return []


class DisconnectingStream(FakeStream):
    def dequeue_buffers(self, timeout_s):
        if self.sequence < 0:
            return super().dequeue_buffers(timeout_s)
        raise OSError(errno.ENODEV, "No such device")


@pytest.mark.parametrize(
    ("file_name", "expected_message"), [("missing", "not found; connect"), ("regular", "not a V4L2 video device")]
)
def test_camera_reports_invalid_device_without_blocking(tmp_path, file_name, expected_message):
    (tmp_path / "regular").touch()
    with closing(V4l2Camera(CameraSettings(device=str(tmp_path / file_name)), SIZE_PX)) as camera:
        wait_until(lambda: camera.read_latest_frame(0.01) is None and expected_message in camera.fault)


def test_camera_drops_dark_frames_regardless_of_parity():
    stream = FakeStream([make_face_image(brightness) for brightness in (120, 30, 120, 30, 30, 120, 120, 30)])
    with closing(V4l2Camera(CameraSettings(), SIZE_PX, None, lambda *_: stream)) as camera:
        frames = [wait_for_frame(camera) for _ in range(200)]
    # A scheduling delay longer than MAX_DARK_DURATION_S lets one dark frame pass.
    assert sum(frame.pixels[FACE_PIXEL] != 120 for frame in frames) <= 2
    assert frames[-1].index - frames[0].index == 199
    assert (np.diff([frame.time_s for frame in frames]) > 0).all()
    assert camera.dark_frame_fraction == pytest.approx(0.5, abs=0.05)


def test_camera_drops_and_counts_corrupt_frames():
    stream = FakeStream([make_face_image(9), None])
    with closing(V4l2Camera(CameraSettings(), SIZE_PX, "timed", lambda *_: stream)) as camera:
        assert [wait_for_frame(camera).index for _ in range(3)] == [1, 3, 5]
        assert camera.corrupt_frame_count == 2


def test_frame_time_is_exposure_midpoint():
    stream = FakeStream([make_face_image(9)])
    settings = CameraSettings(exposure_range_s=(0.004, 0.004), stamp_delay_s=0.007)
    with closing(V4l2Camera(settings, SIZE_PX, "timed", lambda *_: stream)) as camera:
        frame = wait_for_frame(camera)
    assert frame.time_s == pytest.approx(stream.timestamp_s - 0.007 - 0.002, abs=1e-6)


@pytest.mark.parametrize(
    ("stream_class", "expected_message"),
    [(StallingStream, "no usable frames for 1 s"), (DisconnectingStream, "disconnected")],
)
def test_camera_reports_stall_or_disconnect_and_reopens(stream_class, expected_message):
    streams = [stream_class([make_face_image(9)]), FakeStream([make_face_image(200)])]
    opened_devices = []

    def open_stream(settings, *_):
        opened_devices.append(settings.device)
        return streams.pop(0)

    with closing(V4l2Camera(CameraSettings(), SIZE_PX, "timed", open_stream)) as camera:
        first_frame = wait_for_frame(camera)
        wait_until(lambda: camera.read_latest_frame(0.05) is None and camera.fault)
        assert expected_message in camera.fault
        second_frame = wait_for_frame(camera)
        assert second_frame.pixels[FACE_PIXEL] == 200 and camera.fault is None
        assert second_frame.time_s > first_frame.time_s and second_frame.index > first_frame.index
        assert opened_devices == ["/dev/gazed/camera"] * 2


def test_dark_frame_detector_ignores_motion_and_sustained_darkness():
    detector = DarkFrameDetector()
    for index, left_px in enumerate(range(0, 500, 100)):
        assert not detector.is_dark_frame(make_face_image(60, left_px), index / 60)
    is_dark = [detector.is_dark_frame(make_face_image(60) // 4, 0.1 + index / 60) for index in range(30)]
    assert is_dark[0] and not any(is_dark[10:])
