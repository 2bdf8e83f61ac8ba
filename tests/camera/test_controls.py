"""Unit conversion for each family of drivers. The control ranges are those of the kernel drivers."""

import pytest

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.controls import (
    ControlRange,
    apply_configured_controls,
    disable_auto_exposure,
    initialize_controls,
    set_sensor_frame_rate,
)
from gazed.camera.v4l2.exposure import V4l2ExposureControl
from gazed.errors import GazedError

OV9281_RANGES = {
    "exposure": ControlRange(1, 2000),
    "analogue_gain": ControlRange(16, 255),
    "pixel_rate": ControlRange(200_000_000, 200_000_000, is_64_bit=True),
    "horizontal_blanking": ControlRange(250, 250),
    "vertical_blanking": ControlRange(110, 51540),
    "strobe_output_enable": ControlRange(0, 1),
    "strobe_duration": ControlRange(0, 16000),
}
USB_RANGES = {
    "exposure_time_absolute": ControlRange(1, 5000),
    "auto_exposure": ControlRange(0, 3),
    "gain": ControlRange(0, 100),
}
JETSON_RANGES = {
    "exposure": ControlRange(13, 683_709, is_64_bit=True),
    "gain": ControlRange(16, 170, is_64_bit=True),
    "frame_rate": ControlRange(2_000_000, 60_000_000, is_64_bit=True),
}
SIZE_PX = (1280, 800)


class FakeControls:
    def __init__(self, control_ranges):
        self.ranges = control_ranges
        self.values = {name: control_range.minimum for name, control_range in control_ranges.items()}
        self.written_names = set()

    def read_value(self, name):
        return self.values[name]

    def write_value(self, name, value):
        self.written_names.add(name)
        self.values[name] = min(max(value, self.ranges[name].minimum), self.ranges[name].maximum)
        return self.values[name]


def make_exposure_control(controls, /, strobe_mode=None, **settings):
    return V4l2ExposureControl(controls, CameraSettings(**settings), SIZE_PX[0], 1 / 60, strobe_mode)


@pytest.mark.parametrize(
    ("ranges", "expected_values"),
    [
        (OV9281_RANGES, {"exposure": 261, "analogue_gain": 64, "strobe_output_enable": 0}),
        (USB_RANGES, {"exposure_time_absolute": 20, "gain": 50, "auto_exposure": 1}),
        (JETSON_RANGES, {"exposure": 2000, "gain": 64}),
    ],
)
def test_write_exposure_converts_to_driver_units(ranges, expected_values):
    controls = FakeControls(ranges)
    disable_auto_exposure(controls)
    assert make_exposure_control(controls).write_exposure(0.002, 4.0) == pytest.approx((0.002, 4.0), rel=0.01)
    assert expected_values.items() <= controls.values.items()


def test_set_sensor_frame_rate_returns_actual_rate():
    assert set_sensor_frame_rate(FakeControls(OV9281_RANGES), SIZE_PX, 60) == pytest.approx(60, rel=0.001)
    assert set_sensor_frame_rate(FakeControls(OV9281_RANGES), SIZE_PX, 200) == pytest.approx(143.6, abs=0.1)
    assert set_sensor_frame_rate(FakeControls(JETSON_RANGES), SIZE_PX, 120) == pytest.approx(60)
    assert set_sensor_frame_rate(FakeControls(USB_RANGES), SIZE_PX, 60) is None


def test_sensor_strobe_duration_equals_exposure():
    controls = FakeControls(OV9281_RANGES)
    make_exposure_control(controls, "sensor").write_exposure(0.00153, 1.0)
    assert (controls.values["strobe_output_enable"], controls.values["strobe_duration"]) == (1, 1530)


@pytest.mark.parametrize("ranges", [OV9281_RANGES, USB_RANGES, {}])
def test_trigger_pulse_never_exceeds_configured_maximum(ranges):
    exposure_control = make_exposure_control(FakeControls(ranges), "trigger", exposure_range_s=(0.0001, 0.00366))
    assert 0.0036 < exposure_control.write_exposure(0.01, 1.0)[0] <= 0.00366


def test_trigger_pulse_is_limited_when_camera_chooses_exposure():
    controls = FakeControls(USB_RANGES)
    controls.values["exposure_time_absolute"] = 300
    exposure_control = make_exposure_control(controls, "trigger", controls={"auto_exposure": 3})
    assert exposure_control.write_exposure(0.002, 1.0)[0] == CameraSettings().exposure_range_s[1]


def test_configured_exposure_is_not_written():
    controls = FakeControls(USB_RANGES)
    make_exposure_control(controls, controls={"exposure_time_absolute": 1}).write_exposure(0.002, 4.0)
    assert (controls.values["exposure_time_absolute"], controls.values["gain"]) == (1, 50)


def test_exposure_and_gain_are_fixed_for_camera_without_controls():
    exposure_control = make_exposure_control(FakeControls({}))
    assert (exposure_control.exposure_range_s, exposure_control.gain_range) == ((1 / 60, 1 / 60), (1, 1))
    assert exposure_control.write_exposure(0.002, 4.0) == (1 / 60, 1)


def test_only_exposure_gain_and_configured_controls_are_written():
    other_ranges = dict.fromkeys(["ir_emitter_mode", "face_authentication", "sharpness"], ControlRange(0, 9))
    controls = FakeControls(USB_RANGES | other_ranges)
    initialize_controls(controls, {"sharpness": 2})
    disable_auto_exposure(controls)
    apply_configured_controls([controls], {"sharpness": 2})
    set_sensor_frame_rate(controls, SIZE_PX, 60)
    make_exposure_control(controls).write_exposure(0.002, 4.0)
    assert controls.written_names == {*USB_RANGES, "sharpness"}


def test_configured_control_out_of_range_raises_error():
    with pytest.raises(GazedError, match=r"controls.gain = 999 reads back as 100; its range is 0 to 100"):
        apply_configured_controls([FakeControls(USB_RANGES)], {"gain": 999})
