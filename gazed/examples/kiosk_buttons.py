"""Declare three buttons with dwell selection and print their events: python -m gazed.examples.kiosk_buttons"""

import argparse
import contextlib

from gazed.client import Client
from gazed.client.options import add_connection_arguments, open_client
from gazed.protocol.events import AreaEvent, AttentionState

BUTTONS = [
    {"name": "tickets", "left": 0.02, "top": 0.25, "width": 0.3, "height": 0.5, "dwell_s": 0.8},
    {"name": "map", "left": 0.35, "top": 0.25, "width": 0.3, "height": 0.5, "dwell_s": 0.8},
    {"name": "help", "left": 0.68, "top": 0.25, "width": 0.3, "height": 0.5, "dwell_s": 0.8},
]


def print_button_events(client: Client) -> None:
    for event in client.events("area", silence_s=None):
        if isinstance(event, AttentionState) and not event.areas:  # at startup, and after a daemon restart
            client.call("areas.set", areas=BUTTONS)
        elif isinstance(event, AreaEvent):
            print(event.phase, event.area, flush=True)  # highlight, activate or reset the button here


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_connection_arguments(parser)
    with open_client(parser.parse_args()) as client:
        with contextlib.suppress(KeyboardInterrupt):
            print_button_events(client)
        for name, area_totals in client.call("areas.totals")["areas"].items():
            print(
                f"{name}: {area_totals['selections']} selections, {area_totals['total_s']:.1f} s, "
                f"{area_totals['visitors']} visitors"
            )
        client.call("areas.set", areas=[])


if __name__ == "__main__":
    main()
