"""Startup code and argument types that the long-running, synchronous clients share."""

import argparse
import contextlib
import importlib.util
import logging
import signal
import threading
from collections.abc import Callable
from typing import Protocol

from gazed.errors import GazedError


class LongRunningClient(Protocol):
    def run(self, stop_event: threading.Event) -> None: ...

    def close(self) -> None: ...


def run_until_stopped(client: LongRunningClient, startup_message: str) -> None:
    """Run `client` until SIGTERM or SIGINT, then close it."""
    logging.basicConfig(format="gazed: %(message)s")
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with contextlib.closing(client):
        print(startup_message, flush=True)
        client.run(stop_event)


def require_extra(extra_name: str, *module_names: str) -> None:
    for name in module_names:
        if not importlib.util.find_spec(name):
            raise GazedError(
                f"the module {name} is not installed; run `pip install '.[{extra_name}]'` in gazed's checkout"
            )


def make_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        with contextlib.suppress(ValueError):
            if minimum <= (value := int(text)) <= maximum:
                return value
        raise argparse.ArgumentTypeError(f"expected an integer from {minimum} to {maximum}, got {text!r}")

    return parse_integer
