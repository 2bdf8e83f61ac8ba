"""Serve the web console for setting up and calibrating a rig."""

import argparse

from gazed.cli.serving import add_page_arguments, create_async_client, serve_page
from gazed.client.options import add_connection_arguments
from gazed.protocol.endpoints import resolve_endpoint
from gazed.web.console_routes import collect_console_files, create_console_relay
from gazed.web.server import run_until_signal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_page_arguments(parser, default_port=8460)
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    resolve_endpoint("control", options.control)  # fails early if the daemon is not running or access is denied
    relay = create_console_relay(create_async_client(options))
    instructions = "Open this URL in a browser. Anyone who has it can view the camera images."
    run_until_signal(serve_page(options, collect_console_files(), relay, instructions))
