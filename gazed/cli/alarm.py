"""`gazed alarm`: sound a buzzer or a loudspeaker on an alert, and when the daemon is not publishing."""

import argparse

from gazed.bridge.alarm.controller import AlarmController
from gazed.bridge.alarm.outputs import AlsaSpeaker, GpioBuzzer
from gazed.cli.long_running import make_integer_parser, run_until_stopped
from gazed.client.options import add_connection_arguments, open_client, parse_seconds
from gazed.errors import GazedError
from gazed.protocol.events import SEVERITIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("--pin", type=make_integer_parser(0, 1023), help="the GPIO line of an active buzzer")
    output.add_argument("--sound", metavar="DEVICE", nargs="?", const="default", help="play through this ALSA device")
    parser.add_argument("--chip", metavar="LABEL", help="the GPIO chip of --pin; omit it on a Raspberry Pi")
    parser.add_argument(
        "--min-severity", choices=SEVERITIES, default="notice", help="ignore lower alerts (default: %(default)s)"
    )
    parser.add_argument(
        "--startup-timeout",
        metavar="SECONDS",
        type=parse_seconds,
        default=30.0,
        help="time for the daemon's first message before the fault pattern sounds (default: %(default)g)",
    )
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    has_buzzer = options.pin is not None
    if options.chip and not has_buzzer:
        raise GazedError("--chip requires --pin")
    output = GpioBuzzer(options.pin, options.chip) if has_buzzer else AlsaSpeaker(options.sound)
    controller = AlarmController(open_client(options), output, options.min_severity, options.startup_timeout)
    device = f"GPIO line {options.pin}" if has_buzzer else f"the sound device {options.sound!r}"
    run_until_stopped(controller, f"The alarm is on {device}; a short beep tests it now")
