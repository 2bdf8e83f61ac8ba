"""`gazed bridge can`: read vehicle signals from a CAN bus, and optionally transmit the driver state."""

import argparse
import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from gazed.cli.long_running import require_extra, run_until_stopped
from gazed.client.options import add_connection_arguments, open_client
from gazed.errors import GazedError

if TYPE_CHECKING:
    from gazed.bridge.can.decoders import FrameDecoder, VehicleInput

OPTIONS_BY_INPUT: dict["VehicleInput", str] = {
    "speed_kmh": "speed",
    "reverse": "reverse",
    "left": "left",
    "right": "right",
}


def add_can_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(serve_protocol=_serve_can)
    parser.add_argument("--channel", default="can0", help="the network interface (default: %(default)s)")
    parser.add_argument("--interface", default="socketcan", help="python-can's backend (default: %(default)s)")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--j1939", action="store_true", help="read the speed, gear and turn signals of SAE J1939")
    source.add_argument("--obd2", action="store_true", help="read OBD-II speed responses; see --request-speed")
    source.add_argument("--dbc", metavar="FILE", type=Path, help="read the signals that the options below select")
    argument_group = parser.add_argument_group("DBC signals, as [MESSAGE.]SIGNAL; a switch may add =VALUE[,VALUE...]")
    argument_group.add_argument("--speed", metavar="SIGNAL", help="the vehicle speed")
    argument_group.add_argument("--speed-unit", choices=("km/h", "mph", "m/s"), help="(default: the unit in the file)")
    argument_group.add_argument("--reverse", metavar="SIGNAL", help="the reverse gear, such as Gear=R")
    argument_group.add_argument("--left", metavar="SIGNAL", help="the left turn signal")
    argument_group.add_argument("--right", metavar="SIGNAL", help="the right turn signal")
    argument_group = parser.add_argument_group("transmission (default: no frame is sent)")
    argument_group.add_argument("--transmit", action="store_true", help="send the driver state of gazed.dbc at 10 Hz")
    argument_group.add_argument(
        "--transmit-id", metavar="ID", type=parse_frame_id, help="its identifier, such as 0x6A0"
    )
    argument_group.add_argument("--request-speed", action="store_true", help="send OBD-II speed requests at 2 Hz")
    add_connection_arguments(parser)


def parse_frame_id(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= (frame_id := int(text, 0)) < 2**29:
            return frame_id
    raise argparse.ArgumentTypeError(f"expected a CAN identifier from 0 to 0x1FFFFFFF, got {text!r}")


def _check_options(options: argparse.Namespace) -> None:
    required_options = {
        **dict.fromkeys((*OPTIONS_BY_INPUT.values(), "speed_unit"), "dbc"),
        "dbc": "speed",
        "transmit_id": "transmit",
        "request_speed": "obd2",
    }
    for name, required_name in required_options.items():
        value = getattr(options, name)
        if value is not None and value is not False and not getattr(options, required_name):
            raise GazedError(f"--{name.replace('_', '-')} requires --{required_name}")


def _create_decoder(options: argparse.Namespace) -> "FrameDecoder":
    from gazed.bridge.can.decoders import DbcDecoder, J1939Decoder, Obd2Decoder

    if not options.dbc:
        return J1939Decoder() if options.j1939 else Obd2Decoder()
    selectors = {
        name: selector for name, option_name in OPTIONS_BY_INPUT.items() if (selector := getattr(options, option_name))
    }
    return DbcDecoder(options.dbc, selectors, options.speed_unit)


def _serve_can(options: argparse.Namespace) -> None:
    _check_options(options)
    require_extra("can", "can", "cantools")
    from gazed.bridge.can.bridge import CanBridge
    from gazed.bridge.can.bus import ReconnectingBus
    from gazed.bridge.can.decoders import Obd2Decoder
    from gazed.bridge.can.state_encoder import DriverStateEncoder

    logging.getLogger("can").setLevel(logging.CRITICAL)  # it logs each failed retry, which the bridge reports once
    decoder = _create_decoder(options)
    encoder = DriverStateEncoder(options.transmit_id) if options.transmit else None
    requester = decoder if options.request_speed and isinstance(decoder, Obd2Decoder) else None
    bus = ReconnectingBus(options.interface, options.channel, decoder.filters)
    transmission_descriptions = [f"the driver state as 0x{encoder.frame_id:X}"] if encoder else []
    transmission_descriptions += ["OBD-II speed requests"] if requester else []
    message = f"Listening on {options.channel}; transmitting {' and '.join(transmission_descriptions) or 'nothing'}"
    run_until_stopped(CanBridge(open_client(options), bus, decoder, encoder, requester), message)
