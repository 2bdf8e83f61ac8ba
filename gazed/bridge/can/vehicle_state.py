"""The latest vehicle signals, and the thread that forwards them to the daemon."""

import math
import threading
import time

from gazed.bridge.can.decoders import VehicleInput, VehicleValues
from gazed.bridge.fault_log import FaultLog
from gazed.client import Client
from gazed.errors import GazedError
from gazed.protocol.events import TurnSignal

MAX_SPEED_KMH = 500.0  # the limit of `driver.speed`
MAX_SPEED_AGE_S = 1.2
MAX_SWITCH_AGE_S = 2.5  # J1939 sends the turn signal switch once per second
FORWARD_INTERVAL_S = 0.1
REPEAT_INTERVAL_S = 0.5  # of an unchanged value


class VehicleState:
    """The latest vehicle signals. One thread may update them while another reads them."""

    def __init__(self) -> None:
        self._readings: dict[VehicleInput, tuple[float, float]] = {}  # the value and its time

    def update_values(self, values: VehicleValues, time_s: float) -> None:
        if not abs(values.get("speed_kmh", 0)) <= MAX_SPEED_KMH:
            values = {name: value for name, value in values.items() if name != "speed_kmh"}
        self._readings |= {name: (value, time_s) for name, value in values.items()}

    def get_speed_kmh(self, time_s: float) -> float | None:
        """Return the speed, negative in reverse, or None if it is older than `MAX_SPEED_AGE_S` at `time_s`.

        A gear older than `MAX_SWITCH_AGE_S` counts as forward.
        """
        if (speed_kmh := self._get_value("speed_kmh", time_s, MAX_SPEED_AGE_S)) is None:
            return None
        return -abs(speed_kmh) if self._get_value("reverse", time_s, MAX_SWITCH_AGE_S) else speed_kmh

    def get_turn_signal(self, time_s: float) -> TurnSignal | None:
        """Return the turn signal, or None if both sides are missing or stale.

        Hazard lights (both sides on) are `off`.
        """
        left_signal = self._get_value("left", time_s, MAX_SWITCH_AGE_S)
        right_signal = self._get_value("right", time_s, MAX_SWITCH_AGE_S)
        if left_signal is None and right_signal is None:
            return None
        if bool(left_signal) == bool(right_signal):
            return "off"
        return "left" if left_signal else "right"

    def _get_value(self, name: VehicleInput, time_s: float, max_age_s: float) -> float | None:
        value, update_time_s = self._readings.get(name, (None, -math.inf))
        return value if time_s - update_time_s <= max_age_s else None


def forward_vehicle_state(vehicle_state: VehicleState, client: Client, stop_event: threading.Event) -> None:
    """Send the values of `vehicle_state` to the daemon until `stop_event` is set.

    A call may block, so use a separate thread.
    """
    fault_log = FaultLog("gazed accepts the vehicle signals")
    last_calls: dict[str, tuple[object, float]] = {}  # the value and the time, by method
    while not stop_event.wait(FORWARD_INTERVAL_S):
        now_s = time.monotonic()
        try:
            for method, parameter_name, value in (
                ("driver.speed", "speed_kmh", vehicle_state.get_speed_kmh(now_s)),
                ("driver.turn_signal", "side", vehicle_state.get_turn_signal(now_s)),
            ):
                last_value, last_call_s = last_calls.get(method, (None, -math.inf))
                if value is not None and (value != last_value or now_s - last_call_s >= REPEAT_INTERVAL_S):
                    client.call(method, **{parameter_name: value})
                    last_calls[method] = value, now_s
                    fault_log.set_fault(None)
        except GazedError as error:
            fault_log.set_fault(f"cannot send the vehicle signals: {error}")
