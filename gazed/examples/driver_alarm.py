"""Raise an alarm on any alert, or if driver monitoring is unavailable: python -m gazed.examples.driver_alarm"""

import argparse
import contextlib

from gazed.client import Subscription
from gazed.client.options import add_connection_arguments, open_client
from gazed.errors import GazedError
from gazed.protocol.events import AttentionState

STATE_TIMEOUT_S = 1.0  # the state is published at 10 Hz


def receive_alarm_reason(state_subscription: Subscription[AttentionState]) -> str | None:
    """Wait for the next state message, and return the reason for an alarm, or None if there is none."""
    try:
        driver = next(state_subscription).driver
    except GazedError as error:  # usually a timeout
        return f"gazed is not responding: {error}"
    if driver is None:
        return "gazed has no driver profile"
    return ", ".join(driver.alerts) or None


def set_alarm(alarm_reason: str | None) -> None:
    """Turn the alarm on, or off if `alarm_reason` is None. Replace this with the code that drives your buzzer."""
    print(f"\aALARM: {alarm_reason}" if alarm_reason else "no active alerts", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_connection_arguments(parser)
    client = open_client(parser.parse_args())
    state_subscription = client.subscribe("attention", AttentionState, newest_only=True, silence_s=STATE_TIMEOUT_S)
    previous_reason: str | None = ""  # differs from every result, so the initial state is printed
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            alarm_reason = receive_alarm_reason(state_subscription)
            if alarm_reason != previous_reason:
                set_alarm(alarm_reason)
                previous_reason = alarm_reason


if __name__ == "__main__":
    main()
