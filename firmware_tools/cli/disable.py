"""Stop and disable a client's service."""

import argparse

from firmware_tools.install.clients import CLIENT_UNITS, disable_client, get_unit_name, list_enabled_clients
from firmware_tools.install.system import require_root_and_systemd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=CLIENT_UNITS, help="the client")


def run(options: argparse.Namespace) -> None:
    require_root_and_systemd()
    if options.name in list_enabled_clients():
        disable_client(options.name)
    print(f"{get_unit_name(options.name)} is disabled.")
