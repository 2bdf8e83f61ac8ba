"""`V4l2Camera` with the kernel's test drivers: vivid in place of a USB camera, and vimc in place of a CSI sensor."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from guest import VIVID_DEVICE, VIVID_MULTIPLANAR_DEVICE, run_shell, set_vivid_connected, wait_until

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.camera import V4l2Camera
from gazed.camera.v4l2.discovery import probe_camera

SIZE_PX = (640, 360)
GREY_RAMP_CONTROLS = {"test_pattern": 20, "osd_text_mode": 2}


def open_camera(device=VIVID_DEVICE, size_px=SIZE_PX, **settings):
    settings = {"rate_hz": 5, "controls": GREY_RAMP_CONTROLS if device == VIVID_DEVICE else {}} | settings
    return closing(V4l2Camera(CameraSettings(device=device, **settings), size_px))


def wait_for_frame(camera):
    def read_frame():
        frame = camera.read_latest_frame(1.0)
        assert frame or camera.stream or "opening" in camera.fault or "no usable" in camera.fault, camera.fault
        return frame

    return wait_until(read_frame, 0)


def wait_for_fault(camera, expected_message):
    wait_until(lambda: not camera.read_latest_frame(0.2) and expected_message in (camera.fault or ""), 0)


@pytest.mark.parametrize("fourcc", ["GREY", "Y10", "Y12", "Y16", "YUYV", "UYVY", "BA81", "RG10", "BG12"])
def test_camera_decodes_grey_ramp_in_each_format(fourcc):
    with open_camera(format=fourcc, stride_bytes=1408) as camera:
        image = wait_for_frame(camera).pixels[:, :].astype(float)
        assert (camera.stream.format.fourcc, camera.stream.format.stride_bytes) == (fourcc, 1408)
    assert image.shape == SIZE_PX[::-1]
    assert np.ptp(image, axis=0).max() <= 2  # a wrong stride would shear the ramp
    assert np.abs(image[180] - np.linspace(0, 255, 640)).max() < 24  # limited-range video spans 16 to 235


def test_camera_returns_recent_frame_after_reader_pauses():
    with open_camera() as camera:
        first_frame = wait_for_frame(camera)
        time.sleep(5)
        request_time_s = time.monotonic()
        second_frame = wait_for_frame(camera)
        assert request_time_s - 2 < second_frame.time_s < time.monotonic()
        assert second_frame.index > first_frame.index + 5


def test_camera_drops_frame_with_error_flag():
    with open_camera() as camera:
        wait_for_frame(camera)

        def inject_error_flag():
            run_shell(f"v4l2-ctl -d {VIVID_DEVICE} -c inject_v4l2_buf_flag_error=1")
            for _ in range(4):
                wait_for_frame(camera)
            return camera.corrupt_frame_count

        wait_until(inject_error_flag, 0)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"size_px": (640, 400)}, "the nearest size is 640x360"),
        ({"format": "Y10P"}, "format Y10P is not supported; available formats"),
        ({"controls": {"brightness": 999}}, "controls.brightness = 999 reads back as 255"),
        ({"controls": {"brigthness": 1}}, "unknown control brigthness; use brightness"),
        ({"device": VIVID_MULTIPLANAR_DEVICE}, "multi-planar devices are not supported; available formats: YUYV"),
    ],
)
def test_camera_reports_settings_that_driver_does_not_support(arguments, expected_message):
    with open_camera(**arguments) as camera:
        wait_for_fault(camera, expected_message)


def test_probe_lists_sizes_and_rates_of_driver():
    modes = {mode.size_px: mode for mode in probe_camera(Path(VIVID_DEVICE)).modes}
    assert (modes[SIZE_PX].fourcc, modes[SIZE_PX].max_rate_hz) == ("GREY", 40)
    assert modes[1280, 720].max_rate_hz < 40


def test_second_camera_reports_device_in_use():
    with open_camera() as first_camera:
        wait_for_frame(first_camera)
        with open_camera() as second_camera:
            wait_for_fault(second_camera, "in use by another program")


def test_camera_routes_sensor_and_writes_controls_to_its_sub_device():
    media_ctl = "media-ctl -d platform:vimc"
    node, sensor_path = (run_shell(f"{media_ctl} -e '{name}'").stdout.strip() for name in ("Raw Capture 0", "Sensor A"))
    with open_camera(node, (1280, 800), rate_hz=60, format="BA81") as camera:
        assert wait_for_frame(camera).pixels[:, :].std() > 10
        camera.set_exposure(0.001, 2.0)
        expected_lines = ["analogue_gain: 32", "exposure: 131", "vertical_blanking: 1379"]
        read_command = f"v4l2-ctl -d {sensor_path} -C analogue_gain,exposure,vertical_blanking"
        wait_until(lambda: sorted(run_shell(read_command).stdout.splitlines()) == expected_lines)
    topology = run_shell(f"{media_ctl} -p").stdout
    assert '-> "Raw Capture 0":0 [ENABLED]' in topology
    assert '-> "Debayer A":0 []' in topology


def test_camera_reconnects_while_last_frame_is_still_referenced():
    with open_camera() as camera:
        first_frame = wait_for_frame(camera)
        set_vivid_connected(False)
        wait_for_fault(camera, "not found")
        set_vivid_connected(True)
        second_frame = wait_until(lambda: camera.read_latest_frame(1.0), 0)
        assert (
            second_frame.index > first_frame.index and second_frame.time_s > first_frame.time_s and camera.fault is None
        )
        assert first_frame.pixels[:, :].max() > 200
