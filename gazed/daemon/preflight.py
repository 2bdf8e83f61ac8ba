"""`gazed run --check`: the steps of the daemon's startup that can fail, without opening a device or compiling."""

import math
import socket
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import zmq

from gazed.daemon.config import Config
from gazed.daemon.devices import check_devices
from gazed.daemon.transport.sockets import ServerSocket, SocketSettings, parse_tcp_host
from gazed.errors import GazedError
from gazed.eyes.extractor import create_extractor
from gazed.head.tracker import HeadTracker
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.endpoints import is_listening
from gazed.rig import Rig

# Above the error of two tape measurements, and below the 11% between 16:9 and 16:10.
MAX_ASPECT_RATIO_ERROR = 0.08
GREETING_TIMEOUT_S = 1.0
ZMTP_SIGNATURE_PREFIX = b"\xff"


def check_startup(config: Config) -> list[str]:
    """Raise the GazedError that starting with `config` would raise.

    Return the endpoints that a running daemon has already bound. Such an endpoint is not an error, because a
    configuration is also checked before its daemon reloads it.
    """
    rig = config.load_rig()
    check_screen_shapes(rig, config.rig)
    check_devices(config, rig)
    with ExitStack() as exit_stack:
        served_endpoints = [
            str(settings.endpoint)
            for settings in (config.publish, config.control)
            if not _bind_unless_served(settings, exit_stack)
        ]
    Pipeline(rig, config.tracker_settings, config.attention)
    load_models(config, rig)
    return served_endpoints


def load_models(config: Config, rig: Rig) -> None:
    """Raise GazedError if a configured face model or eye network is missing or invalid."""
    HeadTracker(rig, config.head)
    create_extractor(config.eyes, rig)


def check_screen_shapes(rig: Rig, origin: str) -> None:
    """Raise GazedError if a surface's `size_px` implies pixels that are not square. `origin` names the rig."""
    for surface in rig.surfaces:
        if surface.size_px:
            width_mm, height_mm = (math.hypot(*edge_mm) for edge_mm in surface.edges_mm)
            width_px, height_px = surface.size_px
            if abs(math.log(width_mm / height_mm * height_px / width_px)) > MAX_ASPECT_RATIO_ERROR:
                raise GazedError(
                    f"{origin}: the surface {surface.name!r} is {width_mm:.0f} x {height_mm:.0f} mm, which contradicts "
                    f"its {width_px} x {height_px} pixels; at that width it would be "
                    f"{width_mm * height_px / width_px:.0f} mm high"
                )


def _bind_unless_served(settings: SocketSettings, exit_stack: ExitStack) -> bool:
    """Bind `settings.endpoint` unless it is already served, and return whether this call bound it.

    Otherwise test the keys and the group on a temporary endpoint.
    """
    is_served = _is_served_by_zeromq(str(settings.endpoint))
    if is_served:
        directory = exit_stack.enter_context(tempfile.TemporaryDirectory())
        settings = msgspec.structs.replace(settings, endpoint=f"ipc://{directory}/socket")
    exit_stack.enter_context(closing(ServerSocket(zmq.PUB, settings)))
    return not is_served


def _is_served_by_zeromq(endpoint: str) -> bool:
    with suppress(OSError):
        if endpoint.startswith("ipc://"):
            return is_listening(Path(endpoint.removeprefix("ipc://")))
        host, port = parse_tcp_host(endpoint), urlsplit(endpoint).port
        with socket.socket(socket.AF_INET6 if host.version == 6 else socket.AF_INET) as probe_socket:
            probe_socket.bind((str(host), 0))  # fails unless the address is local, so that no other host is contacted
            probe_socket.settimeout(GREETING_TIMEOUT_S)
            probe_socket.connect((str(host), port))
            return probe_socket.recv(1) == ZMTP_SIGNATURE_PREFIX
    return False
