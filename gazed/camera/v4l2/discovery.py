"""Find the connected cameras, and list the modes that their drivers offer."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from linuxpy.io import fopen
from linuxpy.video import device as v4l2

from gazed.camera.v4l2.controls import DeviceControls, initialize_controls, read_line_time_s, reset_line_length
from gazed.camera.v4l2.media_controller import MediaPipeline, find_sensor_name
from gazed.camera.v4l2.negotiation import connect_pipeline, list_formats, list_frame_sizes, read_max_rate_hz
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS, SUPPORTED_FOURCCS
from gazed.errors import GazedError

CAMERA_LINK_DIRECTORY = Path("/dev/gazed")  # filled by udev/70-gazed.rules


class CameraMode(NamedTuple):
    size_px: tuple[int, int]
    max_rate_hz: float  # 0 if the driver does not report it
    fourcc: str

    @property
    def is_compressed(self) -> bool:
        return self.fourcc not in PIXEL_LAYOUTS


@dataclass(frozen=True)
class CameraInfo:
    device: Path
    name: str  # of the sensor and the video node
    has_lens_motor: bool
    modes: tuple[CameraMode, ...]  # the fastest format of each size, by increasing size


def list_camera_paths() -> list[Path]:
    """Return one persistent path for each camera.

    A single camera is `/dev/gazed/camera`, which has no serial number and so suits every device of a fleet.
    """
    links = sorted(path for path in CAMERA_LINK_DIRECTORY.glob("*") if path.exists())
    links_by_target = {link.resolve(): link for link in links}  # `csi-*` and `usb-*` sort after `camera`
    return links[:1] if len(links_by_target) == 1 else sorted(links_by_target.values())


def probe_camera(device: Path) -> CameraInfo:
    """List the usable modes of `device`.

    This changes the format and the links of a CSI sensor, so the sensor must not be streaming.
    """
    with fopen(device, rw=True) as node:
        pipeline = connect_pipeline(node)
        sensor_name = pipeline.sensor_name if pipeline else find_sensor_name(os.fstat(node.fileno()).st_rdev)
        node_name = v4l2.read_capabilities(node).card.decode(errors="replace")
        modes = list(_probe_sensor_modes(node, pipeline) if pipeline else _probe_node_modes(node))
    if not modes:
        raise GazedError("no supported pixel format; `v4l2-ctl --list-formats-ext` lists the camera's formats")
    modes.sort(key=lambda mode: (mode.max_rate_hz, -SUPPORTED_FOURCCS.index(mode.fourcc)))
    fastest_modes = {mode.size_px: mode for mode in modes}.values()
    return CameraInfo(
        device,
        name=f"{sensor_name} ({node_name})" if sensor_name else node_name,
        has_lens_motor=bool(pipeline and pipeline.lens_path),
        modes=tuple(sorted(fastest_modes, key=lambda mode: mode.size_px[0] * mode.size_px[1])),
    )


def _probe_node_modes(node: BinaryIO) -> Iterator[CameraMode]:
    for fourcc in list_formats(node):
        if fourcc in SUPPORTED_FOURCCS:
            # A driver with a continuous range of sizes enumerates none, so its current size is the only known one.
            current_format = v4l2.get_raw_format(node, v4l2.BufferType.VIDEO_CAPTURE).fmt.pix
            for size_px in list_frame_sizes(node, fourcc) or [(current_format.width, current_format.height)]:
                yield CameraMode(size_px, read_max_rate_hz(node, fourcc, size_px), fourcc)


def _probe_sensor_modes(node: BinaryIO, pipeline: MediaPipeline) -> Iterator[CameraMode]:
    """Probe the sensor's modes by selecting each in turn, since a sensor reports timing only for its current mode."""
    with fopen(pipeline.sensor_path, rw=True) as device:
        sensor_controls = DeviceControls(device)
        initialize_controls(sensor_controls, {})
        for bus_code in pipeline.list_bus_codes():
            fourccs = [fourcc for fourcc in list_formats(node, bus_code) if fourcc in SUPPORTED_FOURCCS]
            for size_px in pipeline.list_frame_sizes(bus_code) if fourccs else ():
                pipeline.set_format(bus_code, size_px)
                sensor_controls.query_ranges()
                reset_line_length(sensor_controls, {})
                line_time_s = read_line_time_s(sensor_controls, size_px[0])
                blanking_range = sensor_controls.ranges.get("vertical_blanking")
                max_rate_hz = (
                    1 / (line_time_s * (size_px[1] + blanking_range.minimum)) if line_time_s and blanking_range else 0.0
                )
                yield CameraMode(size_px, max_rate_hz, fourccs[0])
