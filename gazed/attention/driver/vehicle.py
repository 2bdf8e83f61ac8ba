"""The vehicle signals, which clients set by command, and their timeouts."""

import math

from gazed.protocol.events import SpeedState, TurnSignal

TURN_SIGNAL_HOLD_S = 2.0  # longer than the dark phase of a flashing lamp
MAX_PARKED_SPEED_KMH = 3.0


class VehicleSignals:
    def __init__(self) -> None:
        self.speed_state: SpeedState = "missing"
        self.turn_signal: TurnSignal = "off"
        self._speed_kmh = math.nan
        self._speed_age_s = 0.0
        self._turn_signal_age_s = 0.0

    @property
    def speed_kmh(self) -> float | None:
        """The vehicle speed, or None if it is missing or stale."""
        return self._speed_kmh if self.speed_state == "valid" else None

    @property
    def is_parked(self) -> bool:
        """Whether the last speed was near 0.

        That speed may be stale, because the vehicle bus stops when the ignition is turned off.
        """
        return abs(self._speed_kmh) <= MAX_PARKED_SPEED_KMH

    def set_speed(self, speed_kmh: float) -> None:
        self.speed_state = "valid"
        self._speed_kmh = speed_kmh
        self._speed_age_s = 0.0

    def set_turn_signal(self, side: TurnSignal) -> None:
        if side != "off":
            self.turn_signal = side
            self._turn_signal_age_s = 0.0

    def advance_time(self, elapsed_s: float, speed_stale_s: float) -> None:
        self._speed_age_s += elapsed_s
        self._turn_signal_age_s += elapsed_s
        if self.speed_state == "valid" and self._speed_age_s > speed_stale_s:
            self.speed_state = "stale"
        if self._turn_signal_age_s > TURN_SIGNAL_HOLD_S:
            self.turn_signal = "off"
