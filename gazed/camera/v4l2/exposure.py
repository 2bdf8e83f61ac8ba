"""Convert exposure time and gain between physical units and each driver's control values."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.controls import (
    EXPOSURE_CONTROL_NAMES,
    MICRO,
    ControlRange,
    DeviceControls,
    is_auto_exposure_configured,
    read_line_time_s,
)

USB_EXPOSURE_UNIT_S = 1e-4
GAIN_CONTROL_NAMES = ("analogue_gain", "gain")
MIN_LINEAR_GAIN_CODE = 8  # a gain control with this minimum or more is linear: a minimum of 16 means steps of 1/16


class GainModel(NamedTuple):
    """The conversions between a gain control's code and the linear gain, up to a constant factor."""

    decode_gain: Callable[[int], float]
    encode_gain: Callable[[float], float]


def _make_reciprocal_model(full_scale_code: int) -> GainModel:
    return GainModel(lambda code: 1 / (full_scale_code - code), lambda gain: full_scale_code - 1 / gain)


def _make_exponential_model(log_gain_per_code: float, origin_code: int = 0) -> GainModel:
    return GainModel(
        lambda code: math.exp((code - origin_code) * log_gain_per_code),
        lambda gain: origin_code + math.log(gain) / log_gain_per_code,
    )


# The models of the `analogue_gain` control, by the prefix of the sensor's entity name. They match libcamera's.
SENSOR_GAIN_MODELS = {
    "imx219": _make_reciprocal_model(256),
    "imx296": _make_exponential_model(math.log(10) / 200),  # steps of 0.1 dB
    "imx477": _make_reciprocal_model(1024),
    "imx708": _make_reciprocal_model(1024),
}


def select_gain_model(sensor_name: str, code_range: ControlRange, gain_span: float) -> GainModel:
    """Return the model of a known sensor. Otherwise infer one from `code_range` and `camera.gain_span`."""
    for prefix, gain_model in SENSOR_GAIN_MODELS.items():
        if sensor_name.startswith(prefix):
            return gain_model
    if code_range.minimum >= MIN_LINEAR_GAIN_CODE:
        return GainModel(float, float)
    step_count = max(code_range.maximum - code_range.minimum, 1)
    return _make_exponential_model(math.log(gain_span) / step_count, code_range.minimum)


class V4l2ExposureControl:
    """Writes exposure and gain. Controls that the device lacks, or that `settings.controls` fixes, are not written.

    A gain of 1 is the sensor's minimum. With an external trigger, some sensors (IMX296) expose for the width of the
    pulse and others (OV9281) for the time in the control, so the control is written and the pulse has the same width.
    """

    def __init__(
        self,
        controls: DeviceControls,
        settings: CameraSettings,
        width_px: int,
        period_s: float,
        strobe_mode: str | None,
        sensor_name: str = "",
    ) -> None:
        self._controls = controls
        self._strobe_mode = strobe_mode
        exposure_name = next((name for name in EXPOSURE_CONTROL_NAMES if name in controls.ranges), None)
        gain_name = next((name for name in GAIN_CONTROL_NAMES if name in controls.ranges), None)
        is_automatic = is_auto_exposure_configured(settings.controls)
        self._exposure_name = None if is_automatic or exposure_name in settings.controls else exposure_name
        self._gain_name = None if is_automatic or gain_name in settings.controls else gain_name
        if strobe_mode == "sensor" and "strobe_output_enable" in controls.ranges:
            controls.write_value("strobe_output_enable", 1)

        # The exposure time is also the width of the trigger pulse, whose limit was validated against the period.
        self._max_pulse_s = settings.exposure_range_s[1] if strobe_mode == "trigger" else math.inf
        if exposure_name:
            self._exposure_unit_s = self._read_exposure_unit_s(exposure_name, width_px, period_s)
            self.exposure_range_s = self._limit_exposure_range(exposure_name, settings.exposure_range_s, period_s)
        else:
            self.exposure_range_s = settings.exposure_range_s if strobe_mode == "trigger" else (period_s, period_s)

        max_gain = 1.0
        if self._gain_name:
            code_range = controls.ranges[self._gain_name]
            model_name = sensor_name if self._gain_name == "analogue_gain" else ""
            self._gain_model = select_gain_model(model_name, code_range, settings.gain_span)
            self._unit_gain = self._gain_model.decode_gain(code_range.minimum)
            max_gain = self._gain_model.decode_gain(code_range.maximum) / self._unit_gain
        self.gain_range = (1.0, min(max_gain, settings.max_gain))

    def write_exposure(self, exposure_s: float, gain: float) -> tuple[float, float]:
        """Write the controls, and return the exposure time and gain that were read back."""
        exposure_s = min(max(exposure_s, self.exposure_range_s[0]), self.exposure_range_s[1])
        gain = min(gain, self.gain_range[1])
        if self._exposure_name:
            control_value = self._controls.write_value(self._exposure_name, round(exposure_s / self._exposure_unit_s))
            actual_exposure_s = min(max(control_value, 1) * self._exposure_unit_s, self._max_pulse_s)
            # Short exposures are coarsely quantized, so the gain compensates for the rounding error.
            gain = min(max(gain * exposure_s / actual_exposure_s, 1.0), self.gain_range[1])
            exposure_s = actual_exposure_s
        if self._strobe_mode == "sensor" and "strobe_duration" in self._controls.ranges:
            self._controls.write_value("strobe_duration", round(exposure_s / MICRO))
        if self._gain_name:
            requested_code = round(self._gain_model.encode_gain(gain * self._unit_gain))
            control_value = self._controls.write_value(self._gain_name, requested_code)
            gain = self._gain_model.decode_gain(control_value) / self._unit_gain
        return exposure_s, gain

    def _read_exposure_unit_s(self, name: str, width_px: int, period_s: float) -> float:
        code_range = self._controls.ranges[name]
        if name != "exposure":
            return USB_EXPOSURE_UNIT_S
        if code_range.is_64_bit:
            return MICRO
        return read_line_time_s(self._controls, width_px) or period_s / max(code_range.maximum, 1)

    def _limit_exposure_range(
        self, name: str, configured_range_s: tuple[float, float], period_s: float
    ) -> tuple[float, float]:
        """Clamp `configured_range_s` to the range of the control `name`, or to the control's current value if the
        control is fixed.
        """
        min_exposure_s = max_exposure_s = self._controls.read_value(name) * self._exposure_unit_s
        if self._exposure_name:
            code_range = self._controls.ranges[name]
            min_exposure_s = max(code_range.minimum, 1) * self._exposure_unit_s
            max_exposure_s = min(code_range.maximum * self._exposure_unit_s, period_s)
        max_exposure_s = min(max_exposure_s, self._max_pulse_s)
        lower_bound_s, upper_bound_s = (
            max(min(max(bound_s, min_exposure_s), max_exposure_s), MICRO) for bound_s in configured_range_s
        )
        return lower_bound_s, upper_bound_s
