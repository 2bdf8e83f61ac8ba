"""Run the console or a bridge as a sandboxed service."""

import argparse
import os
from pathlib import Path

from firmware_tools.install.clients import CLIENT_UNITS, enable_client, get_unit_name, list_extras
from firmware_tools.install.release import get_current_release
from firmware_tools.install.system import require_root_and_systemd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: sudo gazed-tools enable websocket --origin http://localhost:8000"
    parser.add_argument("--wheels", metavar="DIRECTORY", type=Path, help="install the client's libraries offline")
    parser.add_argument("--no-start", action="store_true", help="enable the client, but do not start or restart it")
    parser.add_argument("name", choices=CLIENT_UNITS, help="the client")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="the client's own options; paths must be absolute and outside /home"
    )


def run(options: argparse.Namespace) -> None:
    require_root_and_systemd()
    os.umask(0o022)
    release = get_current_release()
    if extras := list_extras([options.name]):
        release.install_dependencies(extras, options.wheels and options.wheels.absolute())
    output = enable_client(options.name, options.arguments, not options.no_start)
    print(f"Enabled {get_unit_name(options.name)}. To remove it: sudo gazed-tools disable {options.name}")
    if output:
        print(output.replace(" Press Ctrl-C to stop.", ""))
