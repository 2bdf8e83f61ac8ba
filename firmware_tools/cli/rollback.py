"""Return the service to the previous release."""

import argparse

from firmware_tools.install.installer import roll_back_release
from firmware_tools.install.system import require_root_and_systemd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The configuration and the profiles are unchanged. A second rollback undoes the first."


def run(options: argparse.Namespace) -> None:
    require_root_and_systemd()
    print(f"The service is running the release in {roll_back_release().directory}.")
