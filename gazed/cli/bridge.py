"""Bridge the stream to another protocol."""

import argparse
import contextlib
import logging
import re
import sys

from gazed.cli.can_bridge import add_can_arguments
from gazed.cli.fleet_bridges import add_metrics_arguments, add_mqtt_arguments
from gazed.cli.serving import (
    add_page_arguments,
    add_token_argument,
    create_async_client,
    create_authenticator,
    parse_port,
    serve_page,
)
from gazed.client.options import add_connection_arguments
from gazed.web.server import LOOPBACK_ADDRESS, run_until_signal, serve_relay

ORIGIN_PATTERN = re.compile(r"(?P<scheme>https?)://(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:[0-9]{1,5})?/?")
DEFAULT_PORT_SUFFIXES = {"http": ":80", "https": ":443"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="PROTOCOL")
    _add_pupil_arguments(subparsers.add_parser("pupil", help="the Pupil Core network API, on loopback only"))
    _add_websocket_arguments(subparsers.add_parser("websocket", help="samples, events and areas for a browser kiosk"))
    add_can_arguments(subparsers.add_parser("can", help="vehicle signals from a CAN bus, and the driver state to it"))
    add_mqtt_arguments(subparsers.add_parser("mqtt", help="alerts, trips and health to an MQTT broker"))
    add_metrics_arguments(subparsers.add_parser("metrics", help="Prometheus metrics"))


def run(options: argparse.Namespace) -> None:
    logging.basicConfig(format="gazed: %(message)s")
    if coroutine := options.serve_protocol(options):  # a synchronous bridge has already finished
        run_until_signal(coroutine)


def parse_origin(argument_text: str) -> str:
    """Normalize an origin to the form of a browser's Origin header: lower case, with no default port and no path."""
    if not (match := ORIGIN_PATTERN.fullmatch(argument_text.strip().lower())):
        raise argparse.ArgumentTypeError(
            f"expected SCHEME://HOST[:PORT], such as http://localhost:8000, got {argument_text!r}"
        )
    return match[0].removesuffix("/").removesuffix(DEFAULT_PORT_SUFFIXES[match["scheme"]])


def _add_pupil_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(serve_protocol=_serve_pupil)
    parser.add_argument("--port", type=parse_port, default=50020, help="Pupil Remote port (default: %(default)s)")
    for option_name, role in (("--sub-port", "subscribers"), ("--pub-port", "publishers")):
        parser.add_argument(
            option_name, metavar="PORT", type=parse_port, default=0, help=f"port for {role} (default: any free port)"
        )
    parser.add_argument("--surface", metavar="NAME", help="surface that norm_pos refers to (default: the rig's first)")
    parser.add_argument(
        "--allow",
        nargs="+",
        action="extend",
        default=[],
        choices=("calibration", "recording"),
        help="features that any local process may start and stop (default: none)",
    )
    parser.add_argument(
        "--page-port",
        metavar="PORT",
        type=parse_port,
        default=8462,
        help="HTTP port of the calibration target page (default: %(default)s)",
    )
    add_token_argument(parser)
    add_connection_arguments(parser)


def _add_websocket_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(serve_protocol=_serve_websocket)
    parser.add_argument(
        "--origin",
        type=parse_origin,
        action="append",
        default=[],
        help="origin that may connect, such as http://localhost:8000; repeatable",
    )
    add_page_arguments(parser, default_port=8461)
    add_connection_arguments(parser)


# Each protocol is imported only when it is selected, so that it does not load the dependencies of the others.


async def _serve_websocket(options: argparse.Namespace) -> None:
    from gazed.bridge.websocket import collect_kiosk_example_files, create_kiosk_relay

    relay = create_kiosk_relay(create_async_client(options))
    instructions = "This URL serves an example page. Pass the same URL to `new Gazed()` in your own page."
    await serve_page(options, collect_kiosk_example_files(), relay, instructions)


async def _serve_pupil(options: argparse.Namespace) -> None:
    from gazed.bridge.pupil.backbone import PupilBackbone
    from gazed.bridge.pupil.bridge import PupilBridge
    from gazed.web.console_routes import collect_console_files

    async with contextlib.AsyncExitStack() as stack:
        backbone = PupilBackbone(options.port, options.sub_port, options.pub_port)
        stack.callback(backbone.close)
        bridge = PupilBridge(create_async_client(options), backbone, options.surface, options.allow)
        print(f"tcp://{LOOPBACK_ADDRESS}:{backbone.remote_port}", flush=True)
        print("Pupil clients of any local user can connect to this endpoint. Press Ctrl-C to stop.", file=sys.stderr)
        if "calibration" in options.allow:
            static_files = collect_console_files("targets.html")
            authenticator = create_authenticator(options)
            server = serve_relay(
                static_files, bridge.calibration.relay, authenticator, LOOPBACK_ADDRESS, options.page_port
            )
            print(await stack.enter_async_context(server), flush=True)
            print("Open this URL on the rig's screen, unless the client displays its own targets.", file=sys.stderr)
        await bridge.run()
