"""Models of camera drivers at the ioctl level, which reject the same requests as the kernel drivers.

Each device is a regular file, so that it can be opened, polled and mapped. The behaviour follows the sources of
rp1-cfe, bcm2835-unicam, the Raspberry Pi sensor drivers, NVIDIA's tegracam framework and uvcvideo.
"""

import errno
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from linuxpy.video import raw

from gazed.camera.v4l2 import media_controller as media
from gazed.camera.v4l2.media_controller import MEDIA_LNK_FL_ENABLED as ENABLED
from gazed.camera.v4l2.media_controller import MEDIA_LNK_FL_IMMUTABLE as IMMUTABLE
from gazed.camera.v4l2.pixel_formats import PIXEL_LAYOUTS

SUB_DEVICE_TYPE = 0x20000
SENSOR_DATA_CODE = 0x7002
BAYER_CODES = (0x300F, 0x300A, 0x300E, 0x3007)  # indexed by horizontal_flip + 2 * vertical_flip
FOURCC_BY_CODE = {0x2001: "GREY", 0x200A: "Y10P"} | dict(
    zip(BAYER_CODES, ("pRAA", "pgAA", "pGAA", "pBAA"), strict=True)
)
MEDIA_REQUEST_NAMES = {
    media.MEDIA_IOC_ENUM_ENTITIES: "ENUM_ENTITIES",
    media.MEDIA_IOC_ENUM_LINKS: "ENUM_LINKS",
    media.MEDIA_IOC_SETUP_LINK: "SETUP_LINK",
}


class BusFormat(NamedTuple):
    width: int
    height: int
    code: int


DEFAULT_IMAGE_FORMAT = BusFormat(640, 480, BAYER_CODES[0])
DEFAULT_METADATA_FORMAT = BusFormat(16384, 1, SENSOR_DATA_CODE)


def require_condition(condition, error_number=errno.EINVAL):
    if not condition:
        raise OSError(error_number, os.strerror(error_number))


def encode_fourcc(fourcc):
    return int.from_bytes(fourcc.ljust(4).encode(), "little")


@dataclass
class ControlModel:
    minimum: int
    maximum: int
    default: int
    is_64_bit: bool = False
    is_read_only: bool = False

    def __post_init__(self):
        self.value = self.default


class KernelModel:
    """Dispatches each ioctl to the `handle_<request>` method of the device. Also implements the media device."""

    def __init__(self, directory):
        self.directory = directory
        self.entities = []
        self.links = []
        (directory / "char").mkdir()
        (directory / "media0").touch()

    def ioctl(self, file, request, argument):
        path = Path(file.name).resolve()
        device = next((entity for entity in self.entities if entity.path == path), self)
        name = MEDIA_REQUEST_NAMES.get(request) or raw.IOC(request).name
        require_condition(hasattr(device, f"handle_{name.lower()}"), errno.ENOTTY)
        getattr(device, f"handle_{name.lower()}")(argument)

    def add_link(self, source, source_pad, sink, sink_pad, flags=0):
        link = media.MediaLink(media.MediaPad(source.id, source_pad), media.MediaPad(sink.id, sink_pad), flags)
        self.links.append(link)
        return link

    def list_enabled_links(self):
        """Return the source, source pad, sink and sink pad of each enabled link."""
        return [
            (
                self.entities[link.source.entity - 1],
                link.source.index,
                self.entities[link.sink.entity - 1],
                link.sink.index,
            )
            for link in self.links
            if link.flags & ENABLED
        ]

    def handle_enum_entities(self, query):
        previous_id = query.id & ~media.MEDIA_ENT_ID_FLAG_NEXT
        require_condition(previous_id < len(self.entities))
        entity = self.entities[previous_id]
        query.id = entity.id
        query.name = entity.name.encode()
        query.type = entity.entity_type
        query.major, query.minor = entity.device_number
        query.link_count = sum(link.source.entity == entity.id for link in self.links) + entity.ancillary_link_count

    def handle_enum_links(self, query):
        for index, link in enumerate(link for link in self.links if link.source.entity == query.entity):
            query.links[index] = link

    def handle_setup_link(self, request):
        (link,) = (
            link
            for link in self.links
            if (bytes(link.source), bytes(link.sink)) == (bytes(request.source), bytes(request.sink))
        )
        require_condition(not link.flags & IMMUTABLE)
        link.flags = request.flags


class EntityModel:
    entity_type = SUB_DEVICE_TYPE
    ancillary_link_count = 0  # counted in the entity, but not enumerated

    def __init__(self, kernel, name, controls=None, device_number=None):
        kernel.entities.append(self)
        self.kernel = kernel
        self.id = len(kernel.entities)
        self.name = name
        self.controls = controls or {}
        self.device_number = device_number or (81, self.id)
        self.path = kernel.directory / "char/{}:{}".format(*self.device_number)
        self.path.touch()

    def is_open(self):
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                if descriptor.readlink() == self.path:
                    return True
        return False

    def get_value(self, name):
        return self.controls[name].value

    def write_control(self, name, value):
        control = self.controls[name]
        require_condition(not control.is_read_only, errno.EACCES)
        control.value = min(max(value, control.minimum), control.maximum)

    def handle_query_ext_ctrl(self, query):
        previous_id = query.id & 0xFFFF  # a control's id is its position, counted from 1
        require_condition(previous_id < len(self.controls))
        name, control = list(self.controls.items())[previous_id]
        query.id = previous_id + 1
        query.name = name.replace("_", " ").title().encode()
        query.type = raw.CtrlType.INTEGER64 if control.is_64_bit else raw.CtrlType.INTEGER
        query.minimum = control.minimum
        query.maximum = control.maximum
        query.default_value = control.default

    def handle_g_ext_ctrls(self, request):
        ext_control = request.controls[0]
        ext_control.value64 = list(self.controls.values())[ext_control.id - 1].value

    def handle_s_ext_ctrls(self, request):
        ext_control = request.controls[0]
        name = list(self.controls)[ext_control.id - 1]
        self.write_control(name, ext_control.value64 if self.controls[name].is_64_bit else ext_control.value)


class LensModel(EntityModel):
    entity_type = media.MEDIA_ENT_F_LENS


class SubDeviceModel(EntityModel):
    def __init__(self, kernel, name, pad_formats, controls=None):
        super().__init__(kernel, name, controls)
        self.pad_formats = pad_formats

    def get_pad_format(self, pad):
        return self.pad_formats[pad]

    def set_pad_format(self, pad, requested_format):
        self.pad_formats[pad] = requested_format

    def handle_subdev_g_fmt(self, request):
        request.format.width, request.format.height, request.format.code = self.get_pad_format(request.pad)

    def handle_subdev_s_fmt(self, request):
        self.set_pad_format(request.pad, BusFormat(request.format.width, request.format.height, request.format.code))
        self.handle_subdev_g_fmt(request)


class SensorSpec(NamedTuple):
    entity_name: str
    size_px: tuple[int, int]  # of the one mode that is modelled
    monochrome_codes: tuple[int, ...]  # empty for a Bayer sensor
    embedded_line_bytes: int  # 0 if the sensor has no second pad
    gain_code_range: tuple[int, int]
    compute_gain: Callable[[int], float]  # from the code
    rotation_deg: int
    default_flip: int = 0
    has_lens: bool = False
    hdr_size_px: tuple[int, int] | None = None  # the only mode with wide_dynamic_range


SENSOR_SPECS = {
    "ov9281": SensorSpec("ov9281 10-0060", (1280, 800), (0x200A, 0x2001), 0, (16, 255), lambda code: code / 16, 0, 1),
    "imx219": SensorSpec("imx219 10-0010", (1640, 1232), (), 16384, (0, 232), lambda code: 256 / (256 - code), 180),
    "imx296": SensorSpec("imx296 10-001a", (1456, 1088), (0x200A,), 0, (0, 480), lambda code: 10 ** (code / 200), 0),
    "imx477": SensorSpec("imx477 10-001a", (2028, 1080), (), 16384, (0, 978), lambda code: 1024 / (1024 - code), 180),
    "imx708": SensorSpec(
        "imx708_noir",
        (1536, 864),
        (),
        28800,
        (112, 960),
        lambda code: 1024 / (1024 - code),
        180,
        has_lens=True,
        hdr_size_px=(2304, 1296),
    ),
}


class SensorModel(SubDeviceModel):
    """A Raspberry Pi sensor driver. The line timing is the same for all sensors."""

    entity_type = media.MEDIA_ENT_F_CAM_SENSOR
    PIXEL_RATE_HZ = 200_000_000

    def __init__(self, kernel, sensor_spec):
        controls = {
            "exposure": ControlModel(1, 2000, 642),
            "analogue_gain": ControlModel(*sensor_spec.gain_code_range, sensor_spec.gain_code_range[0]),
            "digital_gain": ControlModel(256, 65535, 256),
            "horizontal_flip": ControlModel(0, 1, sensor_spec.default_flip),
            "vertical_flip": ControlModel(0, 1, sensor_spec.default_flip),
            "horizontal_blanking": ControlModel(250, 30000, 250),
            "vertical_blanking": ControlModel(40, 51540, 1022),
            "test_pattern": ControlModel(0, 4, 0),
            "pixel_rate": ControlModel(*[self.PIXEL_RATE_HZ] * 3, is_64_bit=True, is_read_only=True),
            "camera_sensor_rotation": ControlModel(*[sensor_spec.rotation_deg] * 3, is_read_only=True),
        }
        if sensor_spec.hdr_size_px:
            controls["wide_dynamic_range"] = ControlModel(0, 1, 0)
        pad_formats = [DEFAULT_IMAGE_FORMAT, BusFormat(sensor_spec.embedded_line_bytes, 1, SENSOR_DATA_CODE)]
        super().__init__(kernel, sensor_spec.entity_name, pad_formats, controls)
        self.spec = sensor_spec
        self.ancillary_link_count = int(sensor_spec.has_lens)
        self.lens = (
            LensModel(kernel, "dw9807", {"focus_absolute": ControlModel(0, 1023, 480)})
            if sensor_spec.has_lens
            else None
        )

    @property
    def line_time_s(self):
        return (self.spec.size_px[0] + self.get_value("horizontal_blanking")) / self.PIXEL_RATE_HZ

    @property
    def rate_hz(self):
        return 1 / (self.line_time_s * (self.spec.size_px[1] + self.get_value("vertical_blanking")))

    @property
    def relative_gain(self):
        return self.spec.compute_gain(self.get_value("analogue_gain")) / self.spec.compute_gain(
            self.spec.gain_code_range[0]
        )

    def list_codes(self):
        bayer_code = BAYER_CODES[self.get_value("horizontal_flip") + 2 * self.get_value("vertical_flip")]
        return self.spec.monochrome_codes or (bayer_code,)

    def get_pad_format(self, pad):
        if pad == 1:
            return self.pad_formats[1]
        code = self.pad_formats[0].code if self.pad_formats[0].code in self.list_codes() else self.list_codes()[0]
        is_hdr = self.spec.hdr_size_px and self.get_value("wide_dynamic_range")
        return BusFormat(*(self.spec.hdr_size_px if is_hdr else self.spec.size_px), code)

    def set_pad_format(self, pad, requested_format):
        if pad == 0:
            self.pad_formats[0] = requested_format

    def handle_subdev_enum_frame_size(self, query):
        require_condition(query.index == 0 and query.code in self.list_codes())
        query.max_width, query.max_height, _ = self.get_pad_format(0)

    def handle_subdev_enum_mbus_code(self, query):
        require_condition(query.index < len(self.list_codes()))
        query.code = self.list_codes()[query.index]


class MetadataNodeModel(EntityModel):
    entity_type = media.MEDIA_ENT_F_IO_V4L
    buffer_bytes = DEFAULT_METADATA_FORMAT.width

    def handle_g_fmt(self, request):
        require_condition(request.type == raw.BufType.META_CAPTURE)
        request.fmt.meta.buffersize = self.buffer_bytes

    def handle_s_fmt(self, request):
        require_condition(request.type == raw.BufType.META_CAPTURE)
        self.buffer_bytes = request.fmt.meta.buffersize


class CaptureNodeModel(EntityModel):
    """A video node whose `start_streaming` raises OSError or returns whether frames will arrive."""

    entity_type = media.MEDIA_ENT_F_IO_V4L
    capabilities = raw.Capability.VIDEO_CAPTURE

    def __init__(self, kernel, name, controls=None):
        super().__init__(kernel, name, controls, device_number=(0, 0))  # the st_rdev of a regular file
        self.fourcc = "GREY"
        self.size_px = (640, 480)
        self.stride_bytes = 640
        self.filled_buffer_count = 0
        self.timestamp_us = 0

    @property
    def buffer_bytes(self):
        return self.stride_bytes * self.size_px[1]

    def set_format(self, fourcc, size_px, stride_bytes):
        self.fourcc = fourcc
        self.size_px = size_px
        self.stride_bytes = max(stride_bytes, PIXEL_LAYOUTS[fourcc].compute_row_bytes(size_px[0]))

    def handle_querycap(self, query):
        query.card = self.name.encode()
        query.device_caps = self.capabilities

    def handle_enum_fmt(self, query):
        fourccs = self.list_fourccs(query.mbus_code)
        require_condition(query.index < len(fourccs))
        query.pixelformat = encode_fourcc(fourccs[query.index])

    def handle_s_fmt(self, request):
        pixel_format = request.fmt.pix
        self.set_format(
            pixel_format.pixelformat.to_bytes(4, "little").decode().strip(),
            (pixel_format.width, pixel_format.height),
            pixel_format.bytesperline,
        )

    def handle_g_fmt(self, request):
        request.fmt.pix.pixelformat = encode_fourcc(self.fourcc)
        request.fmt.pix.width, request.fmt.pix.height = self.size_px
        request.fmt.pix.bytesperline = self.stride_bytes

    def handle_reqbufs(self, request):
        os.truncate(self.path, self.buffer_bytes + request.count * mmap.PAGESIZE)

    def handle_querybuf(self, buffer):
        buffer.length = self.buffer_bytes
        buffer.m.offset = buffer.index * mmap.PAGESIZE

    def handle_qbuf(self, buffer):
        require_condition(buffer.type == raw.BufType.VIDEO_CAPTURE)

    def handle_streamon(self, _):
        self.filled_buffer_count = int(self.start_streaming())

    def handle_dqbuf(self, buffer):
        require_condition(self.filled_buffer_count, errno.EAGAIN)
        self.filled_buffer_count -= 1
        buffer.bytesused = self.buffer_bytes
        buffer.timestamp.secs, buffer.timestamp.usecs = divmod(self.timestamp_us, 1_000_000)


class PiReceiverModel(CaptureNodeModel):
    capabilities = raw.Capability.VIDEO_CAPTURE | raw.Capability.IO_MC

    def list_fourccs(self, bus_code):
        return [fourcc for code, fourcc in FOURCC_BY_CODE.items() if bus_code in (0, code)]

    def validate_image_link(self, source_format):
        require_condition((source_format[:2], FOURCC_BY_CODE[source_format.code]) == (self.size_px, self.fourcc))

    def apply_libcamera_state(self):
        """Change the controls as a libcamera application with a long exposure, HDR and a test pattern does."""
        control_values = {"horizontal_flip": 0, "vertical_flip": 0, "horizontal_blanking": 20000, "digital_gain": 1024}
        for name, value in (control_values | {"wide_dynamic_range": 1, "test_pattern": 1}).items():
            if name in self.sensor.controls:
                self.sensor.write_control(name, value)


class UnicamModel(PiReceiverModel):
    """A Raspberry Pi 4 in media controller mode. Both links from the sensor are immutable."""

    def __init__(self, kernel, sensor_spec):
        self.sensor = SensorModel(kernel, sensor_spec)
        super().__init__(kernel, "unicam-image")
        self.embedded_node = MetadataNodeModel(kernel, "unicam-embedded")
        kernel.add_link(self.sensor, 0, self, 0, ENABLED | IMMUTABLE)
        if sensor_spec.embedded_line_bytes:
            kernel.add_link(self.sensor, 1, self.embedded_node, 0, ENABLED | IMMUTABLE)

    def start_streaming(self):
        if self.embedded_node.is_open():
            return False
        self.validate_image_link(self.sensor.get_pad_format(0))
        if self.sensor.spec.embedded_line_bytes:
            require_condition(self.sensor.get_pad_format(1).width == self.embedded_node.buffer_bytes)
        return True


class LegacyUnicamModel(CaptureNodeModel):
    """A Raspberry Pi 4 with media-controller=0. The node has the sensor's controls and configures its format."""

    def __init__(self, kernel, sensor_spec):
        self.sensor = SensorModel(kernel, sensor_spec)
        super().__init__(kernel, "unicam", self.sensor.controls)
        kernel.add_link(self.sensor, 0, self, 0, ENABLED | IMMUTABLE)

    def list_fourccs(self, _):
        return [FOURCC_BY_CODE[code] for code in self.sensor.list_codes()]

    def start_streaming(self):
        return True


class Csi2Model(SubDeviceModel):
    """The receiver of rp1-cfe. Sink pad N propagates its format to source pad N + 4, which cannot be resized."""

    def set_pad_format(self, pad, requested_format):
        if pad < 4:
            self.pad_formats[pad] = self.pad_formats[pad + 4] = requested_format


class Rp1CfeModel(PiReceiverModel):
    """A Raspberry Pi 5. It starts the sensor only if no other video node has an enabled link."""

    def __init__(self, kernel, sensor_spec):
        channel_formats = [DEFAULT_IMAGE_FORMAT, DEFAULT_METADATA_FORMAT, DEFAULT_IMAGE_FORMAT, DEFAULT_IMAGE_FORMAT]
        self.csi2 = Csi2Model(kernel, "csi2", channel_formats * 2)
        front_end = SubDeviceModel(kernel, "pisp-fe", [DEFAULT_IMAGE_FORMAT] * 5)
        self.sensor = SensorModel(kernel, sensor_spec)
        super().__init__(kernel, "rp1-cfe-csi2_ch0")
        embedded_data_node, config, image, statistics_node = (
            MetadataNodeModel(kernel, f"rp1-cfe-{name}") for name in ("embedded", "fe_config", "fe_image0", "fe_stats")
        )
        kernel.add_link(self.sensor, 0, self.csi2, 0, ENABLED | IMMUTABLE)
        if sensor_spec.embedded_line_bytes:
            kernel.add_link(self.sensor, 1, self.csi2, 1, ENABLED | IMMUTABLE)
        self.raw_link = kernel.add_link(self.csi2, 4, self, 0)
        self.libcamera_links = [
            kernel.add_link(self.csi2, 4, front_end, 0),
            kernel.add_link(self.csi2, 5, embedded_data_node, 0),
            kernel.add_link(config, 0, front_end, 1),
            kernel.add_link(front_end, 2, image, 0),
            kernel.add_link(front_end, 4, statistics_node, 0),
        ]

    def apply_libcamera_state(self):
        super().apply_libcamera_state()
        for link in self.libcamera_links:
            link.flags = ENABLED

    def start_streaming(self):
        require_condition(self.raw_link.flags & ENABLED)
        self.validate_image_link(self.csi2.get_pad_format(4))
        linked_entities = set()
        for source, source_pad, sink, sink_pad in self.kernel.list_enabled_links():
            linked_entities |= {source, sink}
            if source is self.sensor:
                require_condition(source.get_pad_format(source_pad) == sink.get_pad_format(sink_pad), errno.EPIPE)
        return {entity for entity in linked_entities if entity.entity_type == media.MEDIA_ENT_F_IO_V4L} == {self}


class TegraViModel(CaptureNodeModel):
    """A Jetson with an IMX219. The sensor is unpowered before streaming, so controls are only stored until then."""

    MODES = (((3280, 2464), 21), ((3280, 1848), 28), ((1920, 1080), 30), ((1640, 1232), 30), ((1280, 720), 60))

    def __init__(self, kernel, modes=MODES):
        controls = {
            "sensor_mode": ControlModel(0, len(modes), 0, is_64_bit=True),
            "gain": ControlModel(16, 170, 16, is_64_bit=True),
            "exposure": ControlModel(13, 683_709, 2495, is_64_bit=True),
            "frame_rate": ControlModel(2_000_000, 21_000_000, 21_000_000, is_64_bit=True),
            "bypass_mode": ControlModel(0, 1, 0),
            "override_enable": ControlModel(0, 1, 0),
            "preferred_stride": ControlModel(0, 65535, 0),
        }
        super().__init__(kernel, "vi-output, imx219 9-0010", controls)
        self.modes = modes
        self.mode_index = 0
        self.sensor_registers = {}
        super().set_format("RG10", modes[0][0], 0)

    def list_fourccs(self, _):
        return ["RG10"]

    def set_format(self, fourcc, size_px, stride_bytes):
        is_selected_size = self.modes[self.get_value("sensor_mode")][0] == size_px
        self.mode_index = self.get_value("sensor_mode") if is_selected_size else 0
        size_px, max_rate_hz = self.modes[self.mode_index]
        self.controls["frame_rate"].maximum = max_rate_hz * 1_000_000
        super().set_format(fourcc, size_px, self.get_value("preferred_stride") or stride_bytes)

    def write_control(self, name, value):
        is_changed = value != self.get_value(name)
        super().write_control(name, value)
        if name == "preferred_stride":
            super().set_format(self.fourcc, self.size_px, value)
        elif is_changed and name in self.sensor_registers:
            self.sensor_registers[name] = self.get_value(name)

    def handle_enum_framesizes(self, query):
        require_condition(query.index < len(self.modes))
        query.type = raw.Frmsizetypes.DISCRETE
        query.discrete.width, query.discrete.height = self.modes[query.index][0]

    def handle_enum_frameintervals(self, query):
        require_condition(query.index == 0 and (query.width, query.height) in dict(self.modes))
        query.type = raw.Frmivaltypes.DISCRETE
        query.discrete.numerator, query.discrete.denominator = 1, dict(self.modes)[query.width, query.height]

    def start_streaming(self):
        max_rate_hz = self.modes[self.mode_index][1]
        self.sensor_registers = {
            "gain": 16,
            "exposure": 1_000_000 // max_rate_hz,
            "frame_rate": max_rate_hz * 1_000_000,
        }
        if self.get_value("override_enable"):
            self.sensor_registers = {name: self.get_value(name) for name in self.sensor_registers}
        return not self.get_value("bypass_mode")


class UvcCameraModel(CaptureNodeModel):
    """A USB camera, which rejects a manual value while the corresponding automatic control is enabled."""

    def __init__(self, kernel, exposure_modes=(1, 3)):
        controls = {
            "auto_exposure": ControlModel(0, 3, 3),
            "exposure_time_absolute": ControlModel(1, 5000, 156),
            "focus_automatic_continuous": ControlModel(0, 1, 1),
            "focus_absolute": ControlModel(0, 250, 0),
        }
        super().__init__(kernel, "USB Camera", controls)
        self.exposure_modes = exposure_modes

    def list_fourccs(self, _):
        return ["YUYV"]

    def write_control(self, name, value):
        require_condition(name != "auto_exposure" or value in self.exposure_modes)
        require_condition(name != "exposure_time_absolute" or self.get_value("auto_exposure") == 1, errno.EACCES)
        require_condition(name != "focus_absolute" or not self.get_value("focus_automatic_continuous"), errno.EACCES)
        super().write_control(name, value)

    def start_streaming(self):
        return True


def install_kernel_model(directory, monkeypatch):
    """Return a `KernelModel` that receives every ioctl of this process, with its devices in `directory`."""
    kernel = KernelModel(directory)
    monkeypatch.setattr("linuxpy.ioctl.fcntl", kernel)
    monkeypatch.setattr(media, "DEVICE_DIRECTORY", directory)
    return kernel
