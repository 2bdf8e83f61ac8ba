"""Encodes the driver state as the message of the shipped DBC file."""

import itertools
from pathlib import Path
from typing import get_args

import can

from gazed.bridge.can.decoders import STANDARD_ID_MASK, load_dbc
from gazed.protocol.events import AlertRule, AttentionState

DBC_PATH = Path(__file__).with_name("gazed.dbc")


class DriverStateEncoder:
    """Encodes the driver state.

    `frame_id` replaces the DBC file's identifier, and is an extended identifier if it exceeds 11 bits.
    """

    def __init__(self, frame_id: int | None = None) -> None:
        self._message = load_dbc(DBC_PATH).get_message_by_name("DriverState")
        self.frame_id = self._message.frame_id if frame_id is None else frame_id
        self._counter = itertools.cycle(range(16))

    def encode_frame(self, state: AttentionState | None) -> can.Message:
        """Encode `state` as a CAN frame. `state` is None while the daemon is not publishing."""
        driver = state.driver if state else None
        signal_values: dict[str, int | str] = {
            "Counter": next(self._counter),
            "Status": _get_status_label(state),
            "Severity": (driver and driver.severity) or "none",
            "Present": bool(state and state.present),
            "SpeedValid": bool(driver and driver.speed_kmh is not None),
            "Look": driver.look if driver else "unknown",
            "Drowsiness": driver.drowsiness if driver and driver.drowsiness is not None else "unknown",
            **{f"Alert_{rule}": bool(driver and rule in driver.alerts) for rule in get_args(AlertRule)},
        }
        payload = self._message.encode(signal_values)
        return can.Message(arbitration_id=self.frame_id, is_extended_id=self.frame_id > STANDARD_ID_MASK, data=payload)


def _get_status_label(state: AttentionState | None) -> str:
    if state is None:
        return "unavailable"
    if state.driver is None:
        return "disabled"
    return "active" if state.driver.active else "standby"
