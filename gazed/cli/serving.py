"""Options and startup code that the commands which serve a web page share."""

import argparse
import asyncio
import contextlib
import ipaddress
import sys
from collections.abc import Mapping
from pathlib import Path

from gazed.client.async_client import AsyncClient
from gazed.web.auth import RequestAuthenticator, load_or_create_token
from gazed.web.server import LOOPBACK_ADDRESS, get_local_hostnames, serve_relay
from gazed.web.websocket_relay import WebSocketRelay

MAX_PORT = 65_535


def add_page_arguments(parser: argparse.ArgumentParser, default_port: int) -> None:
    parser.add_argument(
        "--port",
        type=parse_port,
        default=default_port,
        help="HTTP port; 0 selects any free port (default: %(default)s)",
    )
    parser.add_argument(
        "--listen",
        metavar="ADDRESS",
        type=parse_ip_address,
        default=LOOPBACK_ADDRESS,
        help="IP address to bind; connections are not encrypted (default: %(default)s)",
    )
    add_token_argument(parser)


def add_token_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        type=Path,
        help="stores the token, so that the page's URL persists across restarts; created if missing",
    )


def create_async_client(options: argparse.Namespace) -> AsyncClient:
    return AsyncClient(options.publish, options.control, options.keys, options.timeout)


def create_authenticator(options: argparse.Namespace) -> RequestAuthenticator:
    token = load_or_create_token(options.token_file) if options.token_file else None
    return RequestAuthenticator(token, getattr(options, "origin", ()), get_local_hostnames())


async def serve_page(
    options: argparse.Namespace,
    static_files: Mapping[str, Path],
    relay: WebSocketRelay,
    instructions: str,
    until: asyncio.Event | None = None,
) -> None:
    """Print the page's URL to stdout and `instructions` to stderr, then serve until cancelled or `until` is set."""
    async with serve_relay(static_files, relay, create_authenticator(options), options.listen, options.port) as url:
        print(url, flush=True)
        print(f"{instructions} Press Ctrl-C to stop.", file=sys.stderr)
        if not ipaddress.ip_address(options.listen).is_loopback:
            print("Connections are not encrypted; on a shared network, use an SSH tunnel.", file=sys.stderr)
        await (until or asyncio.Event()).wait()


def parse_port(argument_text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= (port := int(argument_text)) <= MAX_PORT:
            return port
    raise argparse.ArgumentTypeError(f"expected a port from 0 to {MAX_PORT}, got {argument_text!r}")


def parse_ip_address(argument_text: str) -> str:
    try:
        return str(ipaddress.ip_address(LOOPBACK_ADDRESS if argument_text == "localhost" else argument_text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected an IP address or localhost, got {argument_text!r}") from None
