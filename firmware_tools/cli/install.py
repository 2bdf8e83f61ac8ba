"""Install or upgrade the service."""

import argparse
from pathlib import Path

from firmware_tools.install.installer import install_service
from firmware_tools.install.release import find_installation_source
from firmware_tools.install.system import CONFIG_PATH, require_root_and_systemd
from gazed.errors import GazedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", help="a checkout, a wheel or a git+ URL (default: the source of this installation)"
    )
    parser.add_argument(
        "--wheels", metavar="DIRECTORY", type=Path, help="install the dependencies and models offline from these wheels"
    )
    parser.add_argument("--no-start", action="store_true", help="enable the service, but do not start or restart it")


def run(options: argparse.Namespace) -> None:
    require_root_and_systemd()
    if options.wheels and not options.wheels.is_dir():
        raise GazedError(f"{options.wheels}: not a directory")
    wheelhouse_path = options.wheels and options.wheels.absolute()
    source = options.source or find_installation_source()
    install_service(source, wheelhouse_path, not options.no_start, lambda message: print(message, flush=True))
    print(f"Done. The configuration is {CONFIG_PATH}. To write it for your camera: sudo gazed-tools setup")
    print("To subscribe and to control: sudo usermod -aG gazed,gazed-control $USER, then log in again.")
