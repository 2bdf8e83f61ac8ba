"""Decodes the speed, the reverse gear and the turn signals from J1939, from OBD-II or with a DBC file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import can
import cantools
from can.typechecking import CanFilter
from cantools.database import Database, Message, Signal

from gazed.errors import GazedError
from gazed.fileio.config_loader import quote_text

VehicleInput = Literal["speed_kmh", "reverse", "left", "right"]
VehicleValues = dict[VehicleInput, float]  # a switch is on if its value is not 0

MAX_DBC_BYTES = 20 * 10**6
STANDARD_ID_MASK = 0x7FF
EXTENDED_ID_MASK = 0x1FFF_FFFF
KMH_PER_UNIT = {"km/h": 1.0, "kmh": 1.0, "kph": 1.0, "mph": 1.609344, "m/s": 3.6}

J1939_PGN_MASK = 0x03FF_FF00  # excludes the priority and the source address
J1939_SPEED_PGN = 65265  # CCVS1
J1939_GEAR_PGN = 61445  # ETC2
J1939_LIGHTS_PGN = 64972  # OEL
J1939_MAX_VALID_BYTE = 0xFA  # a larger most significant byte is a status code, such as "not available"
J1939_NEUTRAL_GEAR = 125
J1939_PARK_GEAR = 0xFB

OBD2_SPEED_REQUEST = bytes.fromhex("02 01 0D CC CC CC CC CC")  # a single frame: service 01, PID 0D, padding
OBD2_SPEED_RESPONSE_PREFIX = bytes.fromhex("03 41 0D")
OBD2_REQUEST_IDS = {False: 0x7DF, True: 0x18DB_33F1}  # by whether the identifier is extended


class FrameDecoder(Protocol):
    filters: list[CanFilter]

    def decode_frame(self, frame: can.Message) -> VehicleValues:
        """Return the valid values in `frame`, which is a data frame that matches `filters`."""


class J1939Decoder:
    def __init__(self) -> None:
        self.filters = [
            CanFilter(can_id=pgn << 8, can_mask=J1939_PGN_MASK, extended=True)
            for pgn in (J1939_SPEED_PGN, J1939_GEAR_PGN, J1939_LIGHTS_PGN)
        ]

    def decode_frame(self, frame: can.Message) -> VehicleValues:
        pgn = (frame.arbitration_id & J1939_PGN_MASK) >> 8
        payload = frame.data.ljust(8, b"\xff")
        if pgn == J1939_SPEED_PGN and payload[2] <= J1939_MAX_VALID_BYTE:  # SPN 84
            return {"speed_kmh": int.from_bytes(payload[1:3], "little") / 256}
        if pgn == J1939_GEAR_PGN and payload[3] <= J1939_PARK_GEAR:  # SPN 523
            return {"reverse": payload[3] < J1939_NEUTRAL_GEAR}
        if pgn == J1939_LIGHTS_PGN and (switch_position := payload[1] & 0x0F) <= 2:  # SPN 2876
            return {"left": switch_position == 1, "right": switch_position == 2}
        return {}


class Obd2Decoder:
    """Decodes the responses to any tester's speed requests. OBD-II has no gear direction or turn signal."""

    def __init__(self) -> None:
        self.filters = [
            CanFilter(can_id=0x7E8, can_mask=0x7F8, extended=False),
            CanFilter(can_id=0x18DA_F100, can_mask=0x1FFF_FF00, extended=True),
        ]
        self._is_extended = True
        self._has_response = False

    def make_request(self) -> can.Message:
        """Return the next speed request.

        Requests alternate between the two identifier lengths until one receives a response.
        """
        if not self._has_response:
            self._is_extended = not self._is_extended
        self._has_response = False
        frame_id = OBD2_REQUEST_IDS[self._is_extended]
        return can.Message(arbitration_id=frame_id, is_extended_id=self._is_extended, data=OBD2_SPEED_REQUEST)

    def decode_frame(self, frame: can.Message) -> VehicleValues:
        if len(frame.data) < 4 or not frame.data.startswith(OBD2_SPEED_RESPONSE_PREFIX):
            return {}
        self._is_extended = frame.is_extended_id
        self._has_response = True
        return {"speed_kmh": frame.data[3]}


class SignalBinding(NamedTuple):
    vehicle_input: VehicleInput
    message: Message
    signal: Signal
    id_mask: int
    active_raw_values: frozenset[int] | None  # of a switch; None means all but 0


class DbcDecoder:
    """Decodes frames with a DBC file. Each selector is [MESSAGE.]SIGNAL.

    A switch's selector may end in =VALUE[,VALUE...], with raw numbers or labels.
    """

    def __init__(self, path: Path, selectors: Mapping[VehicleInput, str], speed_unit: str | None = None) -> None:
        database = load_dbc(path)
        self._bindings = [_bind_signal(database, path, name, selector) for name, selector in selectors.items()]
        self.filters = [
            CanFilter(can_id=message.frame_id, can_mask=id_mask, extended=message.is_extended_frame)
            for _, message, _, id_mask, _ in self._bindings
        ]
        speed_signal = next(binding.signal for binding in self._bindings if binding.vehicle_input == "speed_kmh")
        unit = (speed_unit or speed_signal.unit or "").strip().lower()
        if unit not in KMH_PER_UNIT:
            raise GazedError(f"{path}: {speed_signal.name} has the unknown unit {quote_text(unit)}; pass --speed-unit")
        self._kmh_per_unit = KMH_PER_UNIT[unit]

    def decode_frame(self, frame: can.Message) -> VehicleValues:
        vehicle_values: VehicleValues = {}
        for vehicle_input, message, signal, id_mask, active_raw_values in self._bindings:
            if frame.is_extended_id != message.is_extended_frame or (frame.arbitration_id ^ message.frame_id) & id_mask:
                continue
            try:
                raw_values = message.decode_simple(
                    bytes(frame.data), decode_choices=False, scaling=False, allow_truncated=True
                )
            except cantools.database.DecodeError:  # a multiplexer value that the file does not define
                continue
            if not isinstance(raw_value := raw_values.get(signal.name), int | float):
                continue
            if vehicle_input != "speed_kmh":
                vehicle_values[vehicle_input] = raw_value in active_raw_values if active_raw_values else raw_value != 0
            elif (speed := _scale_valid_value(signal, raw_value)) is not None:
                vehicle_values[vehicle_input] = speed * self._kmh_per_unit
        return vehicle_values


def load_dbc(path: Path) -> Database:
    with path.open("rb") as file:
        content = file.read(MAX_DBC_BYTES + 1)
    if len(content) > MAX_DBC_BYTES:
        raise GazedError(f"{path}: exceeds the limit of {MAX_DBC_BYTES} bytes for a DBC file")
    database = Database(strict=False)  # vehicle files often have overlapping signals in unrelated messages
    try:
        database.add_dbc_string(content.removeprefix(b"\xef\xbb\xbf").decode("cp1252", errors="replace"))
    except Exception as error:  # cantools passes on the exceptions of its parser and of Python's conversions
        raise GazedError(f"{path}: not a valid DBC file: {str(error)[:120]!r}") from error
    return database


def _bind_signal(database: Database, path: Path, vehicle_input: VehicleInput, selector: str) -> SignalBinding:
    name, has_values, values_text = selector.partition("=")
    candidates = {
        f"{message.name}.{signal.name}": (message, signal)
        for message in database.messages
        for signal in message.signals
    }
    matching_keys = [key for key, (_, signal) in candidates.items() if name in (key, signal.name)]
    if not matching_keys:
        raise GazedError(f"{path}: has no signal {quote_text(name)}; `python -m cantools dump FILE` lists the signals")
    if len(matching_keys) > 1:
        raise GazedError(f"{path}: several messages have the signal {name}; use one of {', '.join(matching_keys[:5])}")
    message, signal = candidates[matching_keys[0]]
    if has_values and vehicle_input == "speed_kmh":
        raise GazedError(f"--speed: expected a signal name without values, got {quote_text(selector)}")
    id_mask = EXTENDED_ID_MASK if message.is_extended_frame else STANDARD_ID_MASK
    if message.is_extended_frame and message.protocol == "j1939":
        id_mask = J1939_PGN_MASK
    raw_values = (
        frozenset(_parse_raw_value(signal, value_text) for value_text in values_text.split(",")) if has_values else None
    )
    return SignalBinding(vehicle_input, message, signal, id_mask, raw_values)


def _parse_raw_value(signal: Signal, text: str) -> int:
    values_by_label = {str(label): value for value, label in (signal.choices or {}).items()}
    try:
        value = values_by_label[text] if text in values_by_label else int(text, 0)
    except ValueError:
        value = None
    minimum = -(2 ** (signal.length - 1)) if signal.is_signed else 0
    if value is None or not minimum <= value < minimum + 2**signal.length:
        choices_text = ", ".join([f"{minimum} to {minimum + 2**signal.length - 1}", *map(repr, values_by_label)])
        raise GazedError(f"{signal.name} has no value {quote_text(text)}; valid values: {choices_text}")
    return value


def _scale_valid_value(signal: Signal, raw_value: float) -> float | None:
    """Return the physical value of `raw_value`, or None if it is outside the range of `signal` or is a labelled error
    code.
    """
    value = raw_value * signal.scale + signal.offset
    tolerance = abs(signal.scale) / 2  # the limits in a file are rounded
    minimum = -math.inf if signal.minimum is None else signal.minimum - tolerance
    maximum = math.inf if signal.maximum is None else signal.maximum + tolerance
    is_error_code = value != 0 and raw_value in (signal.choices or {})
    return value if minimum <= value <= maximum and not is_error_code else None
