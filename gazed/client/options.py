"""The command-line options that all client commands share."""

import argparse
import contextlib
from pathlib import Path

from gazed.client.client import DEFAULT_CALL_TIMEOUT_S, Client

MAX_DURATION_S = 1e6  # ZeroMQ stores timeouts as 32-bit milliseconds


def add_connection_arguments(parser: argparse.ArgumentParser) -> None:
    argument_group = parser.add_argument_group(
        "connection (default: the system service, then the current user's daemon or demo)"
    )
    argument_group.add_argument("--publish", metavar="ENDPOINT", help="stream endpoint, such as ipc:///run/gazed/gaze")
    argument_group.add_argument(
        "--control", metavar="ENDPOINT", help="control endpoint, such as ipc:///run/gazed/control"
    )
    argument_group.add_argument(
        "--keys", metavar="DIRECTORY", type=Path, help="directory with the CURVE keys client.key_secret and server.key"
    )
    argument_group.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=parse_seconds,
        default=DEFAULT_CALL_TIMEOUT_S,
        help="timeout for each response or message (default: %(default)g)",
    )


def open_client(options: argparse.Namespace) -> Client:
    return Client(options.publish, options.control, options.keys, options.timeout)


def parse_seconds(argument_text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (duration_s := float(argument_text)) <= MAX_DURATION_S:
            return duration_s
    raise argparse.ArgumentTypeError(
        f"expected seconds greater than 0 and at most {MAX_DURATION_S:.0f}, got {argument_text!r}"
    )
