"""The CAN bridge on python-can's virtual bus."""

import uuid
from contextlib import closing, contextmanager

import can
import cantools
import pytest
from can.interfaces.virtual import VirtualBus

from gazed.bridge.can import bus as bus_module
from gazed.bridge.can.bridge import CanBridge
from gazed.bridge.can.bus import ReconnectingBus
from gazed.bridge.can.decoders import DbcDecoder, J1939Decoder, Obd2Decoder
from gazed.bridge.can.state_encoder import DBC_PATH, DriverStateEncoder
from gazed.bridge.can.vehicle_state import VehicleState
from gazed.daemon.transport.rpc import RpcMethod
from gazed.protocol.commands import SetSpeed, SetTurnSignal
from tests.support.daemon_process import TIMEOUT_S, wait_until
from tests.support.fake_daemon import FakeDaemon, run_in_thread
from tests.support.fleet_clients import J1939_SPEED_80_KMH, parse_frame

VEHICLE_DBC = """VERSION ""
BO_ 256 Motion: 8 Ecu
 SG_ Speed : 7|16@0+ (0.01,0) [0|200] "mph" Ecu
 SG_ Gear : 16|3@1+ (1,0) [0|7] "" Ecu
 SG_ Checksum : 56|8@1+ (1,0) [0|255] "" Ecu
BO_ 512 Lamps: 2 Ecu
 SG_ Left : 0|1@1+ (1,0) [0|1] "" Ecu
 SG_ Right : 1|1@1+ (1,0) [0|1] "" Ecu
 SG_ Checksum : 8|8@1+ (1,0) [0|255] "" Ecu
VAL_ 256 Gear 0 "P" 1 "R" 2 "N" 3 "D" ;
"""


def decode_frames(decoder, frames):
    vehicle_state = VehicleState()
    for frame_text in frames.split():
        vehicle_state.update_values(decoder.decode_frame(parse_frame(frame_text)), 0)
    return vehicle_state.get_speed_kmh(0), vehicle_state.get_turn_signal(0)


@pytest.fixture
def dbc_path(tmp_path):
    path = tmp_path / "vehicle.dbc"
    path.write_text(VEHICLE_DBC)
    return path


@contextmanager
def run_bridge(directory, decoder, **options):
    """Yield the fake daemon, the vehicle's end of the bus, and the commands that the daemon has received."""
    commands = []
    methods = [
        RpcMethod("driver.speed", SetSpeed, commands.append),
        RpcMethod("driver.turn_signal", SetTurnSignal, commands.append),
    ]
    channel = uuid.uuid4().hex
    with closing(FakeDaemon(directory, methods)) as daemon, VirtualBus(channel) as vehicle_bus:
        bus = ReconnectingBus("virtual", channel, decoder.filters)
        with run_in_thread(CanBridge(daemon.open_client(), bus, decoder, **options)):
            yield daemon, vehicle_bus, commands


def repeat_frame_until(bus, frame_text, condition):
    wait_until(lambda: bus.send(parse_frame(frame_text)) or condition())


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (J1939_SPEED_80_KMH, (80, None)),
        (f"{J1939_SPEED_80_KMH} 18FEF117#FFFFFFFFFFFFFFFF 18FEF100#FF00FE 18FEF100#FF00", (80, None)),
        ("0CFEF10B#FF8005FFFFFFFFFF 18F00503#7CFFFF7CFFFFFFFF", (-5.5, None)),
        ("0CFEF10B#FF8005FFFFFFFFFF 18F00503#7CFFFF7CFFFFFFFF 18F00503#FBFFFFFBFFFFFFFF", (5.5, None)),
        ("0CFDCC21#FFC1FFFFFFFFFFFF", (None, "left")),
        ("0CFDCC21#FFC2FFFFFFFFFFFF 0CFDCC21#FFFFFFFFFFFFFFFF", (None, "right")),
    ],
)
def test_j1939_decoder_reads_signals_and_ignores_status_codes(frames, expected):
    assert decode_frames(J1939Decoder(), frames) == expected


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("100#1388030000000000 200#0100", (pytest.approx(80.4672), "left")),
        ("100#01F4010000000000 200#0200", (pytest.approx(-8.04672), "right")),
        ("100#FFFF030000000000 200#0300", (None, "off")),
        ("100#13 00000100#1388030000000000", (None, None)),
    ],
)
def test_dbc_decoder_converts_units_and_ignores_invalid_frames(dbc_path, frames, expected):
    selectors = {"speed_kmh": "Motion.Speed", "reverse": "Gear=R", "left": "Left", "right": "Right=1"}
    assert decode_frames(DbcDecoder(dbc_path, selectors), frames) == expected


def test_vehicle_state_expires_stale_values():
    vehicle_state = VehicleState()
    vehicle_state.update_values({"speed_kmh": 5, "reverse": True, "left": True}, 0)
    assert vehicle_state.get_speed_kmh(1) == -5
    vehicle_state.update_values({"speed_kmh": float("nan")}, 2)
    assert vehicle_state.get_speed_kmh(2) is None
    vehicle_state.update_values({"speed_kmh": 50}, 3)
    assert (vehicle_state.get_speed_kmh(3), vehicle_state.get_turn_signal(3)) == (50, None)


def test_bridge_forwards_signals_and_transmits_nothing_by_default(short_tmp_path):
    with run_bridge(short_tmp_path, J1939Decoder()) as (_, vehicle_bus, commands):
        repeat_frame_until(vehicle_bus, J1939_SPEED_80_KMH, lambda: SetSpeed(80) in commands)
        repeat_frame_until(vehicle_bus, "0CFDCC21#FFC1FFFFFFFFFFFF", lambda: SetTurnSignal("left") in commands)
        assert vehicle_bus.recv(0.2) is None


def test_bridge_transmits_alert_and_daemon_outage(short_tmp_path, short_stream_timeout):
    database = cantools.database.load_file(DBC_PATH)

    def receive_state(**expected):
        frame = vehicle_bus.recv(TIMEOUT_S)
        signal_values = database.decode_message(frame.arbitration_id, frame.data)
        return signal_values if expected.items() <= signal_values.items() else None

    with run_bridge(short_tmp_path, J1939Decoder(), state_encoder=DriverStateEncoder()) as (daemon, vehicle_bus, _):
        daemon.set_driver(alerts=["sleep"], severity="critical", drowsiness=2)
        signal_values = wait_until(lambda: receive_state(Severity="critical"))
        assert [name for name in signal_values if name.startswith("Alert_") and signal_values[name]] == ["Alert_sleep"]
        assert (signal_values["Status"], signal_values["Drowsiness"]) == ("active", "drowsy")
        assert receive_state()["Counter"] == (signal_values["Counter"] + 1) % 16
        daemon.is_paused = True
        assert wait_until(lambda: receive_state(Status="unavailable"))["Alert_sleep"] == 0


def test_obd2_requests_switch_to_extended_identifiers_without_response(short_tmp_path):
    decoder = Obd2Decoder()
    with run_bridge(short_tmp_path, decoder, obd2_requester=decoder) as (_, vehicle_bus, commands):
        requests = [vehicle_bus.recv(TIMEOUT_S) for _ in range(2)]
        repeat_frame_until(vehicle_bus, "18DAF110#03410D48AAAAAAAA", lambda: SetSpeed(72) in commands)
    assert [request.arbitration_id for request in requests] == [0x7DF, 0x18DB33F1]
    assert requests[0].data.startswith(b"\x02\x01\x0d")


def test_bridge_reports_bus_failure_once_and_recovers(short_tmp_path, monkeypatch, caplog):
    failure_count = 0

    def fail_to_receive(*_):
        nonlocal failure_count
        failure_count += 1
        raise can.CanOperationError("Network is down")

    monkeypatch.setattr(bus_module, "REOPEN_INTERVAL_S", 0.01)
    with run_bridge(short_tmp_path, J1939Decoder()) as (_, vehicle_bus, commands):
        with monkeypatch.context() as patch:
            patch.setattr(VirtualBus, "recv", fail_to_receive)
            wait_until(lambda: failure_count >= 3)
        repeat_frame_until(vehicle_bus, J1939_SPEED_80_KMH, lambda: commands)
    assert caplog.text.count("the bus is down: Network is down") == 1
    assert "the bus is up" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "--dbc requires --speed"),
        ("--speed Sped", "has no signal"),
        ("--speed Checksum", "use one of Motion.Checksum, Lamps.Checksum"),
        ("--speed Gear", "pass --speed-unit"),
        ("--speed Speed --reverse Gear=X", "valid values: 0 to 7, 'P', 'R'"),
        ("--speed Speed --transmit-id 0", "--transmit-id requires --transmit"),
    ],
)
def test_command_rejects_invalid_signal(read_error, dbc_path, arguments, expected):
    assert expected in read_error("bridge", "can", "--interface", "virtual", "--dbc", dbc_path, *arguments.split())


@pytest.mark.parametrize("content", [VEHICLE_DBC.replace("@0+", "@").encode(), bytes(range(256))])
def test_command_rejects_malformed_dbc(read_error, dbc_path, content):
    dbc_path.write_bytes(content)
    message = read_error("bridge", "can", "--interface", "virtual", "--dbc", dbc_path, "--speed", "Speed")
    assert "vehicle.dbc: not a valid DBC file" in message
