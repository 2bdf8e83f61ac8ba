"""Remove the service."""

import argparse

from firmware_tools.install.installer import uninstall_service
from firmware_tools.install.system import CONFIG_DIRECTORY, STATE_DIRECTORY, require_root_and_systemd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--purge", action="store_true", help="also delete the configuration, keys and profiles")


def run(options: argparse.Namespace) -> None:
    require_root_and_systemd()
    uninstall_service(options.purge)
    print("Removed." if options.purge else f"Removed. {CONFIG_DIRECTORY} and {STATE_DIRECTORY} were not deleted.")
