"""`gazed clips`: save a short video around each alert."""

import argparse
import logging
import os
from pathlib import Path
from typing import get_args

from gazed.bridge.clips.recorder import ClipRecorder
from gazed.bridge.clips.store import ClipStore
from gazed.cli.long_running import make_integer_parser, run_until_stopped
from gazed.client.options import add_connection_arguments, open_client
from gazed.protocol.events import AlertRule

NICENESS_INCREMENT = 10  # the video encoder must not compete with the daemon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="the output directory; created if missing")
    for option_name, default_duration_s in (("--before", 8), ("--after", 4)):
        parser.add_argument(
            option_name,
            metavar="SECONDS",
            type=make_integer_parser(1, 20),
            default=default_duration_s,
            help=f"video {option_name.removeprefix('--')} the start of an alert (default: %(default)s)",
        )
    parser.add_argument(
        "--quota-mb",
        metavar="MB",
        type=make_integer_parser(1, 10**6),
        default=500,
        help="total size, above which the oldest clips are deleted (default: %(default)s)",
    )
    parser.add_argument(
        "--rules",
        metavar="RULE",
        nargs="+",
        choices=get_args(AlertRule),
        default=get_args(AlertRule),
        help="the alerts that start a clip (default: all)",
    )
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    store = ClipStore(options.output, options.quota_mb * 10**6)
    recorder = ClipRecorder(open_client(options), store, options.rules, options.before, options.after)
    os.nice(NICENESS_INCREMENT)
    logging.getLogger("gazed.bridge.clips").setLevel(logging.INFO)
    run_until_stopped(recorder, f"Saving at most {options.quota_mb} MB of clips while the daemon allows frames")
