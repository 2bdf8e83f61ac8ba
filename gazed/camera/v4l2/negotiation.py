"""Negotiate the format and frame rate of a video node. Drivers adjust requests silently, so each one is read back."""

import math
import os
from dataclasses import dataclass
from typing import BinaryIO

from linuxpy.video import device as v4l2
from linuxpy.video import raw

from gazed.camera.settings import CameraSettings
from gazed.camera.v4l2.controls import MICRO, DeviceControls
from gazed.camera.v4l2.media_controller import MediaPipeline, connect_sensor
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, SUPPORTED_FOURCCS
from gazed.errors import GazedError

VIDEO_CAPTURE = v4l2.BufferType.VIDEO_CAPTURE
MIN_RATE_FRACTION = 0.99  # accepts 59.94 Hz for a request of 60 Hz
JETSON_STRIDE_ALIGNMENT_BYTES = 64  # the hardware requires it, but the driver does not enforce it


@dataclass(frozen=True)
class CaptureFormat:
    fourcc: str
    size_px: tuple[int, int]
    stride_bytes: int


def connect_pipeline(node: BinaryIO) -> MediaPipeline | None:
    """Verify that `node` is a capture device, and route its sensor. Return None if `node` uses no media controller."""
    try:
        capabilities = v4l2.read_capabilities(node).device_caps
    except OSError as error:
        raise GazedError("not a V4L2 video device; `v4l2-ctl --list-devices` lists the cameras") from error
    if capabilities & v4l2.Capability.VIDEO_CAPTURE_MPLANE:
        fourccs_text = ", ".join(list_formats(node, buffer_type=v4l2.BufferType.VIDEO_CAPTURE_MPLANE))
        raise GazedError(f"multi-planar devices are not supported; available formats: {fourccs_text}")
    if not capabilities & v4l2.Capability.VIDEO_CAPTURE:
        raise GazedError("not a video capture node; `v4l2-ctl --list-devices` lists the camera's other nodes")
    return connect_sensor(os.fstat(node.fileno()).st_rdev) if capabilities & v4l2.Capability.IO_MC else None


def negotiate_format(
    node: BinaryIO,
    sensor_controls: DeviceControls,
    pipeline: MediaPipeline | None,
    settings: CameraSettings,
    size_px: tuple[int, int],
) -> None:
    """Set the first of `SUPPORTED_FOURCCS` that supports `size_px`, preferably at `settings.rate_hz`."""
    sensor_bus_codes = pipeline.list_bus_codes() if pipeline else [0]
    bus_codes = {fourcc: bus_code for bus_code in sensor_bus_codes for fourcc in list_formats(node, bus_code)}
    configured_fourcc = (settings.format or "").strip()
    candidate_fourccs = [
        fourcc for fourcc in SUPPORTED_FOURCCS if fourcc in bus_codes and configured_fourcc in ("", fourcc)
    ]
    if not candidate_fourccs:
        failure_reason = (
            f"format {configured_fourcc} is not supported" if configured_fourcc else "no supported pixel format"
        )
        raise GazedError(f"{failure_reason}; available formats: {', '.join(bus_codes) or 'none'}")
    is_jetson = sensor_controls.is_jetson
    for fourcc in sorted(
        candidate_fourccs, key=lambda fourcc: _is_rate_too_low(node, fourcc, size_px, settings.rate_hz)
    ):
        if pipeline:
            pipeline.set_format(bus_codes[fourcc], size_px)
        stride_bytes = settings.stride_bytes or 0
        if is_jetson and "preferred_stride" in sensor_controls.ranges and fourcc in PIXEL_LAYOUTS:
            stride_bytes = _set_jetson_stride(
                sensor_controls, settings, PIXEL_LAYOUTS[fourcc].compute_row_bytes(size_px[0])
            )
        request = CaptureFormat(fourcc, size_px, stride_bytes)
        if is_jetson and "sensor_mode" in sensor_controls.ranges and "sensor_mode" not in settings.controls:
            _select_jetson_sensor_mode(node, sensor_controls, request, settings.rate_hz)
        actual = _set_format(node, request)
        if (actual.fourcc, actual.size_px) == (fourcc, size_px):
            return
    raise GazedError(
        f"the rig's size_px of {format_size(size_px)} is not supported; "
        f"the nearest size is {format_size(actual.size_px)}"
    )


def read_verified_format(node: BinaryIO, size_px: tuple[int, int]) -> CaptureFormat:
    """Return the current format, which controls may have changed. Raise GazedError if gazed cannot read it."""
    actual = _read_format(node)
    if actual.size_px != size_px or actual.fourcc not in SUPPORTED_FOURCCS:
        raise GazedError(f"camera.controls changed the format to {actual.fourcc} {format_size(actual.size_px)}")
    pixel_layout = PIXEL_LAYOUTS.get(actual.fourcc)
    if pixel_layout and actual.stride_bytes < pixel_layout.compute_row_bytes(size_px[0]):
        raise GazedError(
            f"the stride of {actual.stride_bytes} bytes is too small for {actual.fourcc}; set camera.format"
        )
    return actual


def set_node_frame_rate(node: BinaryIO, rate_hz: float) -> float:
    """Set the frame interval and return the rate that the driver reports, or `rate_hz` if the driver has no frame
    interval.
    """
    try:
        v4l2.set_fps(node, VIDEO_CAPTURE, rate_hz)
        return float(v4l2.get_fps(node, VIDEO_CAPTURE)) or rate_hz
    except (OSError, ZeroDivisionError):
        return rate_hz


def list_formats(node: BinaryIO, bus_code: int = 0, buffer_type: int = VIDEO_CAPTURE) -> list[str]:
    query = raw.v4l2_fmtdesc(type=buffer_type, mbus_code=bus_code)
    return [_decode_fourcc(entry.pixelformat) for entry in v4l2.iter_read(node, raw.IOC.ENUM_FMT, query)]


def list_frame_sizes(node: BinaryIO, fourcc: str) -> list[tuple[int, int]]:
    """Return the discrete frame sizes in the driver's order."""
    query = raw.v4l2_frmsizeenum(pixel_format=_encode_fourcc(fourcc))
    return [
        (entry.discrete.width, entry.discrete.height)
        for entry in v4l2.iter_read(node, raw.IOC.ENUM_FRAMESIZES, query)
        if entry.type == raw.Frmsizetypes.DISCRETE
    ]


def read_max_rate_hz(node: BinaryIO, fourcc: str, size_px: tuple[int, int]) -> float:
    """Return the maximum frame rate of `fourcc` at `size_px`, or 0 if the driver lists no frame intervals."""
    intervals = v4l2.iter_read_frame_intervals(node, _encode_fourcc(fourcc), *size_px)
    return float(max(max(interval.min_fps, interval.max_fps) for interval in intervals))


def _is_rate_too_low(node: BinaryIO, fourcc: str, size_px: tuple[int, int], rate_hz: float) -> bool:
    """Return whether the maximum rate of `fourcc` is below `MIN_RATE_FRACTION * rate_hz`.

    USB 2 cameras often reach `rate_hz` only in MJPEG.
    """
    return 0 < read_max_rate_hz(node, fourcc, size_px) < MIN_RATE_FRACTION * rate_hz


def _set_jetson_stride(sensor_controls: DeviceControls, settings: CameraSettings, row_bytes: int) -> int:
    """Write and return `preferred_stride`, which overrides the stride of a format request and persists after the
    writing process exits.
    """
    aligned_bytes = math.ceil(row_bytes / JETSON_STRIDE_ALIGNMENT_BYTES) * JETSON_STRIDE_ALIGNMENT_BYTES
    stride_bytes = settings.controls.get("preferred_stride") or settings.stride_bytes or aligned_bytes
    return sensor_controls.write_value("preferred_stride", stride_bytes)


def _select_jetson_sensor_mode(
    node: BinaryIO, sensor_controls: DeviceControls, request: CaptureFormat, rate_hz: float
) -> None:
    """Select the first mode of the requested size that reaches `rate_hz`, or else the fastest one of that size.

    A Jetson takes the mode from the `sensor_mode` control and not from the size. The enumeration of the frame sizes
    has the same indices.
    """
    sizes_px = list_frame_sizes(node, request.fourcc)
    if not sizes_px:
        return
    if request.size_px not in sizes_px:
        available_sizes = ", ".join(map(format_size, dict.fromkeys(sizes_px)))
        raise GazedError(
            f"the rig's size_px of {format_size(request.size_px)} is not a sensor mode; use {available_sizes}"
        )
    attainable_rates_hz = {}
    for mode_index, size_px in enumerate(sizes_px):
        if size_px == request.size_px:
            sensor_controls.write_value("sensor_mode", mode_index)
            _set_format(node, request)  # updates the range of `frame_rate`
            sensor_controls.query_ranges()
            max_rate_hz = (
                sensor_controls.ranges["frame_rate"].maximum * MICRO
                if "frame_rate" in sensor_controls.ranges
                else rate_hz
            )
            attainable_rates_hz[mode_index] = min(max_rate_hz, MIN_RATE_FRACTION * rate_hz)
    sensor_controls.write_value("sensor_mode", max(attainable_rates_hz, key=attainable_rates_hz.__getitem__))


def _set_format(node: BinaryIO, requested_format: CaptureFormat) -> CaptureFormat:
    """Request the format `requested_format` on `node`, and return the format that the driver selected."""
    request = raw.v4l2_format(type=VIDEO_CAPTURE)
    request.fmt.pix.width, request.fmt.pix.height = requested_format.size_px
    request.fmt.pix.pixelformat = _encode_fourcc(requested_format.fourcc)
    request.fmt.pix.bytesperline = requested_format.stride_bytes
    request.fmt.pix.field = raw.Field.NONE
    v4l2.set_raw_format(node, request)
    return _read_format(node)


def _read_format(node: BinaryIO) -> CaptureFormat:
    actual = v4l2.get_raw_format(node, VIDEO_CAPTURE).fmt.pix
    return CaptureFormat(_decode_fourcc(actual.pixelformat), (actual.width, actual.height), actual.bytesperline)


def format_size(size_px: tuple[int, int]) -> str:
    return f"{size_px[0]}x{size_px[1]}"


def _encode_fourcc(fourcc: str) -> int:
    return int.from_bytes(fourcc.ljust(4).encode(), "little")


def _decode_fourcc(fourcc_code: int) -> str:
    return str(v4l2.human_pixel_format(fourcc_code)).strip()
