"""`V4l2Stream` on models of the drivers of each board, after a clean boot and after another program has run."""

from contextlib import ExitStack, closing

import pytest

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.stream import V4l2Stream
from gazed.errors import GazedError
from tests.camera.driver_models import (
    SENSOR_SPECS,
    LegacyUnicamModel,
    Rp1CfeModel,
    TegraViModel,
    UnicamModel,
    UvcCameraModel,
    install_kernel_model,
)

PI_RECEIVERS = [Rp1CfeModel, UnicamModel]
FLIP_NAMES = ("horizontal_flip", "vertical_flip")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    return install_kernel_model(tmp_path, monkeypatch)


@pytest.fixture
def stream_factory():
    """A function that opens a stream on a node model, and verifies that a frame of `size_px` arrives."""
    with ExitStack() as exit_stack:

        def open_stream(node, size_px=None, strobe_mode=None, **settings):
            size_px = size_px or node.sensor.spec.size_px
            stream = V4l2Stream(CameraSettings(device=str(node.path), **settings), size_px, strobe_mode)
            exit_stack.enter_context(closing(stream))
            buffers = stream.dequeue_buffers(0)
            assert buffers, "the driver accepted STREAMON but delivers no frames"
            assert stream.get_pixels(buffers[0]).shape == size_px[::-1]
            return stream

        yield open_stream


@pytest.mark.parametrize("after_libcamera", [False, True], ids=["clean boot", "after libcamera"])
@pytest.mark.parametrize("sensor_name", SENSOR_SPECS)
@pytest.mark.parametrize("receiver_class", PI_RECEIVERS)
def test_pi_streams_upright_frames_at_requested_rate(
    kernel, stream_factory, receiver_class, sensor_name, after_libcamera
):
    node = receiver_class(kernel, SENSOR_SPECS[sensor_name])
    sensor = node.sensor
    if after_libcamera:
        node.apply_libcamera_state()
    stream = stream_factory(node, rate_hz=60)
    assert stream.rate_hz == pytest.approx(sensor.rate_hz) == pytest.approx(60, rel=0.001)
    assert [sensor.get_value(name) for name in FLIP_NAMES] == [int(sensor.spec.rotation_deg == 180)] * 2
    assert (sensor.get_value("digital_gain"), sensor.get_value("test_pattern")) == (256, 0)


def test_configured_controls_override_initial_values(kernel, stream_factory):
    node = Rp1CfeModel(kernel, SENSOR_SPECS["imx708"])
    stream = stream_factory(node, controls={"vertical_flip": 0, "digital_gain": 512, "horizontal_blanking": 1000})
    assert [node.sensor.get_value(name) for name in (*FLIP_NAMES, "digital_gain")] == [1, 0, 512]
    assert stream.format.fourcc == "pgAA"
    assert node.sensor.rate_hz == pytest.approx(60, rel=0.001)


def test_stream_reports_sensor_that_is_not_linked(kernel, stream_factory):
    node = Rp1CfeModel(kernel, SENSOR_SPECS["ov9281"])
    del kernel.links[0]
    with pytest.raises(GazedError, match="no sensor is linked"):
        stream_factory(node)


def test_stream_reports_size_that_pi_sensor_lacks(kernel, stream_factory):
    with pytest.raises(GazedError, match="no 1280x800 mode and selected 1536x864"):
        stream_factory(UnicamModel(kernel, SENSOR_SPECS["imx708"]), (1280, 800))


@pytest.mark.parametrize("receiver_class", PI_RECEIVERS)
def test_lens_is_focused_and_stays_open_until_stream_closes(kernel, stream_factory, receiver_class):
    node = receiver_class(kernel, SENSOR_SPECS["imx708"])
    stream = stream_factory(node, controls={"focus_absolute": 560})
    assert node.sensor.lens.get_value("focus_absolute") == 560 and node.sensor.lens.is_open()
    stream.close()
    assert not node.sensor.lens.is_open()


@pytest.mark.parametrize("sensor_name", SENSOR_SPECS)
@pytest.mark.parametrize("receiver_class", [Rp1CfeModel, LegacyUnicamModel])
def test_reported_gain_equals_sensor_gain(kernel, stream_factory, receiver_class, sensor_name):
    node = receiver_class(kernel, SENSOR_SPECS[sensor_name])
    exposure_control = stream_factory(node).exposure_control
    assert exposure_control.gain_range == (1, 8)
    for requested_gain in (1, 2, 4, 6, 8):
        _, reported_gain = exposure_control.write_exposure(0.002, requested_gain)
        assert reported_gain == pytest.approx(node.sensor.relative_gain) == pytest.approx(requested_gain, rel=0.02)


def test_triggered_ov9281_exposure_control_matches_pulse_width(kernel, stream_factory):
    node = Rp1CfeModel(kernel, SENSOR_SPECS["ov9281"])
    pulse_width_s, _ = stream_factory(node, strobe_mode="trigger").exposure_control.write_exposure(0.0005, 1.0)
    assert pulse_width_s == pytest.approx(node.sensor.get_value("exposure") * node.sensor.line_time_s)
    assert pulse_width_s == pytest.approx(0.0005, rel=0.01)


@pytest.mark.parametrize("after_argus", [False, True], ids=["clean boot", "after Argus"])
@pytest.mark.parametrize("size_px", [size_px for size_px, _ in TegraViModel.MODES])
def test_jetson_streams_each_mode_with_aligned_stride_and_requested_rate(kernel, stream_factory, size_px, after_argus):
    node = TegraViModel(kernel)
    if after_argus:
        for name, value in {"bypass_mode": 1, "sensor_mode": 2, "preferred_stride": 7000}.items():
            node.write_control(name, value)
    stream = stream_factory(node, size_px, rate_hz=15)
    assert stream.format.stride_bytes == node.stride_bytes
    assert node.stride_bytes % 64 == 0 and node.stride_bytes < 2 * size_px[0] + 64
    assert node.sensor_registers["frame_rate"] == 15_000_000


@pytest.mark.parametrize(("rate_hz", "expected_mode_index"), [(30, 1), (60, 1), (90, 2), (200, 2)])
def test_jetson_selects_mode_by_rate_among_equal_sizes(kernel, stream_factory, rate_hz, expected_mode_index):
    node = TegraViModel(kernel, (((3280, 2464), 21), ((1280, 720), 60), ((1280, 720), 120)))
    assert stream_factory(node, (1280, 720), rate_hz=rate_hz).rate_hz == pytest.approx(min(rate_hz, 120))
    assert node.mode_index == expected_mode_index


def test_jetson_applies_configured_mode_stride_and_exposure(kernel, stream_factory):
    node = TegraViModel(kernel)
    stream = stream_factory(node, (1280, 720), controls={"sensor_mode": 4, "preferred_stride": 2816, "exposure": 900})
    assert stream.format.stride_bytes == node.stride_bytes == 2816
    assert node.sensor_registers["exposure"] == 900


def test_jetson_sequence_counts_frames_that_driver_dropped(kernel, stream_factory):
    node = TegraViModel(kernel)
    stream = stream_factory(node, (1280, 720), rate_hz=50)
    sequence_numbers = []
    for node.timestamp_us in (20_100, 39_900, 100_000):
        node.filled_buffer_count = 1
        sequence_numbers += [buffer.sequence for buffer in stream.dequeue_buffers(0)]
    assert sequence_numbers == [1, 2, 5]


def test_jetson_error_lists_sensor_modes_for_unsupported_size(kernel, stream_factory):
    with pytest.raises(GazedError, match=r"1280x800 is not a sensor mode; use 3280x2464, .*, 1280x720"):
        stream_factory(TegraViModel(kernel), (1280, 800))


def test_usb_camera_accepts_configured_exposure_and_focus(kernel, stream_factory):
    node = UvcCameraModel(kernel)
    stream = stream_factory(node, (640, 480), controls={"exposure_time_absolute": 30, "focus_absolute": 40})
    assert stream.exposure_control.exposure_range_s == pytest.approx((0.003, 0.003))
    assert (node.get_value("focus_automatic_continuous"), node.get_value("focus_absolute")) == (0, 40)


def test_usb_camera_without_manual_exposure_opens_with_suggested_setting(kernel, stream_factory):
    node = UvcCameraModel(kernel, exposure_modes=(3,))
    with pytest.raises(GazedError, match=r"set camera\.controls\.auto_exposure = 3"):
        stream_factory(node, (640, 480))
    stream = stream_factory(node, (640, 480), controls={"auto_exposure": 3})
    assert stream.exposure_control.write_exposure(0.002, 2.0) == pytest.approx((0.0156, 1.0))
