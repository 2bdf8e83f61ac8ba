"""The CAN bridge's loop. It transmits only through the encoder and the requester passed to `CanBridge`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from gazed.bridge.can.bus import ReconnectingBus
from gazed.bridge.can.decoders import FrameDecoder, Obd2Decoder
from gazed.bridge.can.state_encoder import DriverStateEncoder
from gazed.bridge.can.vehicle_state import VehicleState, forward_vehicle_state
from gazed.bridge.fault_log import FaultLog
from gazed.bridge.stream import DaemonStream
from gazed.client import Client
from gazed.protocol.events import AttentionState

CYCLE_S = 0.1
OBD2_REQUEST_INTERVAL_S = 0.5
FIRST_SPEED_TIMEOUT_S = 3.0


class CanBridge:
    def __init__(
        self,
        client: Client,
        bus: ReconnectingBus,
        decoder: FrameDecoder,
        state_encoder: DriverStateEncoder | None = None,
        obd2_requester: Obd2Decoder | None = None,
    ) -> None:
        self._client = client
        self._bus = bus
        self._decoder = decoder
        self._state_encoder = state_encoder
        self._obd2_requester = obd2_requester
        self._stream = DaemonStream(client, {AttentionState.topic: AttentionState})
        self._vehicle_state = VehicleState()
        self._attention_state: AttentionState | None = None
        self._speed_fault_log = FaultLog("receiving the speed")
        self._speed_deadline_s = time.monotonic() + FIRST_SPEED_TIMEOUT_S
        self._next_request_s = 0.0

    def run(self, stop_event: threading.Event) -> None:
        forwarder_stop_event = threading.Event()
        with ThreadPoolExecutor(1, "forwarder") as executor:
            future = executor.submit(forward_vehicle_state, self._vehicle_state, self._client, forwarder_stop_event)
            try:
                while not stop_event.is_set() and not future.done():
                    self._receive_frames(time.monotonic() + CYCLE_S)
                    self._check_speed()
                    self._send_frames()
            finally:
                forwarder_stop_event.set()
            future.result()

    def close(self) -> None:
        self._bus.close()
        self._stream.close()
        self._client.close()

    def _receive_frames(self, deadline_s: float) -> None:
        while (remaining_time_s := deadline_s - time.monotonic()) > 0:
            if (frame := self._bus.receive_frame(remaining_time_s)) is not None:
                self._vehicle_state.update_values(self._decoder.decode_frame(frame), time.monotonic())

    def _check_speed(self) -> None:
        now_s = time.monotonic()
        if self._vehicle_state.get_speed_kmh(now_s) is not None:
            self._speed_fault_log.set_fault(None)
        elif now_s > self._speed_deadline_s:
            self._speed_fault_log.set_fault("no valid speed on the bus; check the ignition, bit rate and signal")

    def _send_frames(self) -> None:
        if attention_states := self._stream.receive_messages(0):
            self._attention_state = attention_states[-1]
        if self._state_encoder:
            attention_state = self._attention_state if self._stream.is_live else None
            self._bus.send_frame(self._state_encoder.encode_frame(attention_state))
        if self._obd2_requester and (now_s := time.monotonic()) >= self._next_request_s:
            self._next_request_s = now_s + OBD2_REQUEST_INTERVAL_S
            self._bus.send_frame(self._obd2_requester.make_request())
