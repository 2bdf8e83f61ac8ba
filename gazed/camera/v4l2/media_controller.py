"""Route a CSI sensor to its video node through the media controller API, as a Raspberry Pi 5 requires.

Device and pad numbers vary between boots and kernels, and libcamera changes the links, so the graph is enumerated
each time the camera is opened.
"""

import ctypes
import errno
import os
from collections.abc import Iterator
from ctypes import c_uint16, c_uint32
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from linuxpy.ioctl import IOWR, ioctl
from linuxpy.video import raw
from linuxpy.video.device import iter_read

from gazed.errors import GazedError

DEVICE_DIRECTORY = Path("/dev")

# The constants and structures of linux/media.h, which linuxpy does not define.
MEDIA_ENT_ID_FLAG_NEXT = 1 << 31
MEDIA_ENT_F_IO_V4L = 0x10001
MEDIA_ENT_F_CAM_SENSOR = 0x20001
MEDIA_ENT_F_LENS = 0x20003
MEDIA_LNK_FL_ENABLED = 1
MEDIA_LNK_FL_IMMUTABLE = 2


class MediaEntity(ctypes.Structure):
    _fields_ = (
        ("id", c_uint32),
        ("name", ctypes.c_char * 32),
        ("type", c_uint32),
        ("unused", c_uint32 * 3),
        ("pad_count", c_uint16),
        ("link_count", c_uint16),
        ("reserved", c_uint32 * 4),
        ("major", c_uint32),
        ("minor", c_uint32),
        ("padding", c_uint32 * 44),
    )


class MediaPad(ctypes.Structure):
    _fields_ = (("entity", c_uint32), ("index", c_uint16), ("flags", c_uint32), ("reserved", c_uint32 * 2))


class MediaLink(ctypes.Structure):
    _fields_ = (("source", MediaPad), ("sink", MediaPad), ("flags", c_uint32), ("reserved", c_uint32 * 2))


class MediaLinkQuery(ctypes.Structure):
    _fields_ = (
        ("entity", c_uint32),
        ("pads", ctypes.c_void_p),
        ("links", ctypes.POINTER(MediaLink)),
        ("reserved", c_uint32 * 4),
    )


MEDIA_IOC_ENUM_ENTITIES = IOWR("|", 1, MediaEntity)
MEDIA_IOC_ENUM_LINKS = IOWR("|", 2, MediaLinkQuery)
MEDIA_IOC_SETUP_LINK = IOWR("|", 3, MediaLink)


class PadAddress(NamedTuple):
    device_path: Path
    pad_index: int


class AuxiliaryLink(NamedTuple):
    """An immutable link from the sensor that carries no image, such as the one for embedded data."""

    source: PadAddress
    sink: PadAddress
    is_sink_video_node: bool


@dataclass(frozen=True)
class MediaPipeline:
    sensor_name: str
    pads: list[PadAddress]  # the sub-device pads on the image's route, starting at the sensor
    auxiliary_links: list[AuxiliaryLink]
    lens_path: Path | None

    @property
    def sensor_path(self) -> Path:
        return self.pads[0].device_path

    def list_bus_codes(self) -> list[int]:
        """Return the media bus formats that the sensor supports."""
        query = raw.v4l2_subdev_mbus_code_enum(pad=self.pads[0].pad_index, which=raw.SubdevFormatWhence.ACTIVE)
        with self.sensor_path.open("r+b", buffering=0) as sensor_file:
            return [
                code_descriptor.code for code_descriptor in iter_read(sensor_file, raw.IOC.SUBDEV_ENUM_MBUS_CODE, query)
            ]

    def list_frame_sizes(self, bus_code: int) -> list[tuple[int, int]]:
        """Return the size of each sensor mode. For a range of sizes, that is its maximum."""
        query = raw.v4l2_subdev_frame_size_enum(
            pad=self.pads[0].pad_index, code=bus_code, which=raw.SubdevFormatWhence.ACTIVE
        )
        with self.sensor_path.open("r+b", buffering=0) as sensor_file:
            entries = iter_read(sensor_file, raw.IOC.SUBDEV_ENUM_FRAME_SIZE, query)
            return [(entry.max_width, entry.max_height) for entry in entries]

    def set_format(self, bus_code: int, size_px: tuple[int, int]) -> None:
        """Set matching formats at both ends of every enabled link, since the kernel validates all of them."""
        requested_format = raw.v4l2_mbus_framefmt(
            width=size_px[0], height=size_px[1], code=bus_code, field=raw.Field.NONE
        )
        for pad in self.pads:
            actual = _set_pad_format(pad, requested_format)
            if (actual.width, actual.height) != size_px:
                raise GazedError(
                    f"the sensor has no {size_px[0]}x{size_px[1]} mode and selected {actual.width}x{actual.height}; "
                    "set the rig's size_px to one of its modes"
                )
        for link in self.auxiliary_links:
            source_format = _read_pad_format(link.source)
            if link.is_sink_video_node:
                _set_metadata_buffer_size(link.sink.device_path, source_format.width * source_format.height)
            else:
                _set_pad_format(link.sink, source_format)


def connect_sensor(device_number: int) -> MediaPipeline:
    """Enable the shortest route from a sensor to the video node with `device_number`, and disable all other links."""
    graph = _find_media_graph(device_number)
    if graph is None:
        raise GazedError("cannot open the media controller of this video node; check the permissions of /dev/media*")
    sensor_ids = graph.find_entity_ids(MEDIA_ENT_F_CAM_SENSOR)
    route = find_route(graph.links, sensor_ids, graph.find_node_id(device_number) or 0)
    with graph.media_path.open("r+b", buffering=0) as media_file:
        for link, link_flags in plan_link_changes(graph.links, route):
            ioctl(media_file, MEDIA_IOC_SETUP_LINK, MediaLink(link.source, link.sink, link_flags))

    sensor_id = route[0].source.entity
    auxiliary_links = [
        AuxiliaryLink(
            graph.get_pad_address(link.source),
            graph.get_pad_address(link.sink),
            graph.entities[link.sink.entity].type == MEDIA_ENT_F_IO_V4L,
        )
        for link in graph.links
        if link.source.entity == sensor_id
        and link.source.index != route[0].source.index
        and link.flags & MEDIA_LNK_FL_IMMUTABLE
    ]
    # The link from a sensor to its lens is not enumerated, so a lens is used only if the pairing is unambiguous.
    lens_ids = graph.find_entity_ids(MEDIA_ENT_F_LENS)
    lens_path = graph.get_device_path(lens_ids.pop()) if len(lens_ids) == len(sensor_ids) == 1 else None
    pads = [graph.get_pad_address(pad) for link in route for pad in (link.source, link.sink)][:-1]
    return MediaPipeline(graph.get_entity_name(sensor_id), pads, auxiliary_links, lens_path)


def find_sensor_name(device_number: int) -> str:
    """Return the name of the sensor in the media graph of `device_number`, or an empty string unless there is exactly
    one.
    """
    graph = _find_media_graph(device_number)
    sensor_ids = graph.find_entity_ids(MEDIA_ENT_F_CAM_SENSOR) if graph else set()
    return graph.get_entity_name(sensor_ids.pop()) if graph and len(sensor_ids) == 1 else ""


def describe_media_graphs() -> dict[str, list[str]]:
    """Return a line for each entity and each link of every accessible media device."""
    descriptions = {}
    for graph in _read_media_graphs():
        lines = [f"{graph.get_entity_name(key)}: {graph.get_device_path(key).resolve()}" for key in graph.entities]
        for link in graph.links:
            source, sink = (f"{graph.get_entity_name(pad.entity)}:{pad.index}" for pad in (link.source, link.sink))
            link_state = "enabled" if link.flags & MEDIA_LNK_FL_ENABLED else "disabled"
            lines.append(
                f"{source} -> {sink} {link_state}{', immutable' if link.flags & MEDIA_LNK_FL_IMMUTABLE else ''}"
            )
        descriptions[str(graph.media_path)] = lines
    return descriptions


def find_route(links: list[MediaLink], sensor_ids: set[int], node_id: int) -> list[MediaLink]:
    """Return the links from the nearest sensor to entity `node_id`, by breadth-first search from the node.

    Lower pad indices are preferred, because the image is on the first pad and later pads carry metadata.
    """
    routes: dict[int, list[MediaLink]] = {node_id: []}
    queue = [node_id]
    for entity_id in queue:
        if entity_id in sensor_ids:
            return routes[entity_id]
        for link in sorted(links, key=lambda link: (link.sink.index, link.source.index)):
            if link.sink.entity == entity_id and link.source.entity not in routes:
                routes[link.source.entity] = [link, *routes[entity_id]]
                queue.append(link.source.entity)
    raise GazedError("no sensor is linked to this video node; check the ribbon cable and the overlay in config.txt")


def plan_link_changes(links: list[MediaLink], route: list[MediaLink]) -> list[tuple[MediaLink, int]]:
    """Return each link that must change, with its new flags. The links to disable come first.

    A Raspberry Pi 5 starts the sensor only when every video node with an enabled link is streaming. That includes the
    nodes of the image processor, which libcamera leaves linked although they are not connected to the route.
    """
    mutable_links = [link for link in links if not link.flags & MEDIA_LNK_FL_IMMUTABLE]
    to_disable = [link for link in mutable_links if link not in route and link.flags & MEDIA_LNK_FL_ENABLED]
    to_enable = [link for link in mutable_links if link in route and not link.flags & MEDIA_LNK_FL_ENABLED]
    return [(link, link.flags ^ MEDIA_LNK_FL_ENABLED) for link in to_disable + to_enable]


@dataclass(frozen=True)
class _MediaGraph:
    media_path: Path
    entities: dict[int, MediaEntity]
    links: list[MediaLink]

    def find_entity_ids(self, entity_type: int) -> set[int]:
        return {entity.id for entity in self.entities.values() if entity.type == entity_type}

    def find_node_id(self, device_number: int) -> int | None:
        matching_ids = (
            key for key, node in self.entities.items() if os.makedev(node.major, node.minor) == device_number
        )
        return next(matching_ids, None)

    def get_entity_name(self, entity_id: int) -> str:
        return str(self.entities[entity_id].name.decode(errors="replace"))

    def get_device_path(self, entity_id: int) -> Path:
        entity = self.entities[entity_id]
        return DEVICE_DIRECTORY / f"char/{entity.major}:{entity.minor}"

    def get_pad_address(self, pad: MediaPad) -> PadAddress:
        return PadAddress(self.get_device_path(pad.entity), pad.index)


def _find_media_graph(device_number: int) -> _MediaGraph | None:
    """Return the graph of the accessible media device that contains the video node with `device_number`."""
    return next((graph for graph in _read_media_graphs() if graph.find_node_id(device_number)), None)


def _read_media_graphs() -> Iterator[_MediaGraph]:
    for path in sorted(DEVICE_DIRECTORY.glob("media[0-9]*")):
        if not os.access(path, os.R_OK | os.W_OK):
            continue
        with path.open("r+b", buffering=0) as media_file:
            entities = {entity.id: entity for entity in _enumerate_entities(media_file)}
            links = [link for entity in entities.values() for link in _enumerate_links(media_file, entity)]
        yield _MediaGraph(path, entities, links)


def _enumerate_entities(media_file: BinaryIO) -> Iterator[MediaEntity]:
    entity = MediaEntity()
    while True:
        entity = MediaEntity(id=entity.id | MEDIA_ENT_ID_FLAG_NEXT)
        try:
            ioctl(media_file, MEDIA_IOC_ENUM_ENTITIES, entity)
        except OSError as error:
            if error.errno == errno.EINVAL:
                return
            raise
        yield entity


def _enumerate_links(media_file: BinaryIO, entity: MediaEntity) -> list[MediaLink]:
    """Return the data links whose source is `entity`."""
    links = (MediaLink * entity.link_count)()
    ioctl(media_file, MEDIA_IOC_ENUM_LINKS, MediaLinkQuery(entity=entity.id, links=links))
    return [link for link in links if link.source.entity]  # ancillary links to lenses are counted but not returned


def _read_pad_format(pad: PadAddress) -> raw.v4l2_mbus_framefmt:
    request = raw.v4l2_subdev_format(pad=pad.pad_index, which=raw.SubdevFormatWhence.ACTIVE)
    with pad.device_path.open("r+b", buffering=0) as device:
        return ioctl(device, raw.IOC.SUBDEV_G_FMT, request).format


def _set_pad_format(pad: PadAddress, requested_format: raw.v4l2_mbus_framefmt) -> raw.v4l2_mbus_framefmt:
    """Request the format `requested_format` on `pad`, and return the format that the driver selected."""
    request = raw.v4l2_subdev_format(pad=pad.pad_index, which=raw.SubdevFormatWhence.ACTIVE, format=requested_format)
    with pad.device_path.open("r+b", buffering=0) as device:
        return ioctl(device, raw.IOC.SUBDEV_S_FMT, request).format


def _set_metadata_buffer_size(node_path: Path, size_bytes: int) -> None:
    """Set the buffer size of `node_path` to `size_bytes`, and close the node.

    A Raspberry Pi 4 delays streaming until an open metadata node also streams.
    """
    with node_path.open("r+b", buffering=0) as node:
        request = ioctl(node, raw.IOC.G_FMT, raw.v4l2_format(type=raw.BufType.META_CAPTURE))
        request.fmt.meta.buffersize = size_bytes
        ioctl(node, raw.IOC.S_FMT, request)
