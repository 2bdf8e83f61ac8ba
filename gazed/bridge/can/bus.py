"""A CAN bus that is reopened after a failure."""

import contextlib
import time
from typing import Any

import can
from can.typechecking import CanFilter

from gazed.bridge.fault_log import FaultLog
from gazed.errors import GazedError

REOPEN_INTERVAL_S = 1.0
SEND_TIMEOUT_S = 0.01


class ReconnectingBus:
    def __init__(self, interface: str, channel: str, filters: list[CanFilter]) -> None:
        self._interface = interface
        self._channel = channel
        self._filters = filters
        self._bus: can.BusABC | None = None
        self._next_open_s = 0.0
        self._receive_fault_log = FaultLog(f"{channel}: the bus is up")
        self._send_fault_log = FaultLog(f"{channel}: transmitting again")

    def receive_frame(self, timeout_s: float) -> can.Message | None:
        """Return the next data frame that matches the filters, or None after at most `timeout_s`."""
        try:
            if not self._bus and time.monotonic() >= self._next_open_s:
                self._bus = self._open_bus()
            if not self._bus:
                time.sleep(timeout_s)
                return None
            frame = self._bus.recv(timeout_s)
        except (can.CanError, OSError) as error:
            self._receive_fault_log.set_fault(f"{self._channel}: the bus is down: {error}; retrying")
            self._next_open_s = time.monotonic() + REOPEN_INTERVAL_S
            self.close()
            return None
        if frame is None or frame.is_error_frame or frame.is_remote_frame:
            return None
        self._receive_fault_log.set_fault(None)  # not on opening, which also succeeds on an interface that is down
        return frame

    def send_frame(self, frame: can.Message) -> None:
        """Send `frame` or drop it. Every frame is periodic, so a later one supersedes it."""
        if not self._bus:
            return
        try:
            self._bus.send(frame, SEND_TIMEOUT_S)
        except (can.CanError, OSError) as error:
            self._send_fault_log.set_fault(f"{self._channel}: cannot transmit: {error}")
        else:
            self._send_fault_log.set_fault(None)

    def close(self) -> None:
        if self._bus:
            with contextlib.suppress(can.CanError, OSError):
                self._bus.shutdown()
            self._bus = None

    def _open_bus(self) -> can.BusABC:
        # With `fd`, SocketCAN receives both classic and FD frames.
        options: dict[str, Any] = {"fd": True} if self._interface == "socketcan" else {}
        try:
            return can.Bus(self._channel, self._interface, ignore_config=True, can_filters=self._filters, **options)
        except (can.CanInterfaceNotImplementedError, ValueError, TypeError) as error:
            raise GazedError(f"cannot use the interface {self._interface!r}: {error}") from error
