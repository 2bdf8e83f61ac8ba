"""Create or revoke a client's CURVE keys."""

import argparse
import json
from pathlib import Path

from firmware_tools.install.keys import CONTROLLER_ALLOWLIST, SUBSCRIBER_ALLOWLIST, authorize_client, revoke_client
from firmware_tools.install.system import CONFIG_DIRECTORY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the client's name")
    action_group = parser.add_mutually_exclusive_group()
    action_group.add_argument("--control", action="store_true", help="authorize the client for the control socket too")
    action_group.add_argument("--revoke", action="store_true", help="remove the client from the allowlists")
    parser.add_argument(
        "--folder",
        dest="key_directory",
        metavar="DIRECTORY",
        type=Path,
        default=CONFIG_DIRECTORY / "keys",
        help="the daemon's key directory (default: %(default)s)",
    )
    parser.add_argument(
        "-o", "--output", metavar="DIRECTORY", type=Path, help="the client's key directory (default: NAME-keys)"
    )


def run(options: argparse.Namespace) -> None:
    key_directory = options.key_directory.absolute()
    if options.revoke:
        revoke_client(key_directory, options.name)
        print("Revoked. Restart the daemon to close the client's existing connections.")
        return
    output_directory = options.output or Path(f"{options.name}-keys")
    authorize_client(key_directory, options.name, options.control, output_directory)
    print(f"# Move {output_directory} to the client and pass it as --keys, then reload the daemon.")
    print("# For the first client, add these settings and restart the daemon instead:")
    _print_socket_table("publish", 5555, key_directory, SUBSCRIBER_ALLOWLIST)
    if options.control:
        _print_socket_table("control", 5556, key_directory, CONTROLLER_ALLOWLIST)


def _print_socket_table(table_name: str, port: int, key_directory: Path, allowlist_name: str) -> None:
    print(f'\n[{table_name}]\nendpoint = "tcp://*:{port}"')
    for key, name in (("secret_key", "server.key_secret"), ("allowed_keys", allowlist_name)):
        print(f"{key} = {json.dumps(str(key_directory / name), ensure_ascii=False)}")
