"""The daemon's side of the LED driver: it sends leased commands to the driver process, and restarts it if it exits."""

import contextlib
import math
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

import msgspec

from gazed.illumination.driver import process as driver_process
from gazed.illumination.driver.interface import ExposureTiming
from gazed.illumination.driver.shutdown import get_saved_config_path
from gazed.illumination.driver.strobe import LedCommand

MIN_LEASE_S = 0.5
LEASE_PERIODS = 3
RENEWAL_INTERVAL_S = 0.05
RESTART_INTERVAL_S = 3.0  # for a process that exited before it became ready
EXIT_TIMEOUT_S = 2.0


class LedDriverClient:
    """Implements `LedDriver`."""

    def __init__(self, config: driver_process.LedDriverConfig) -> None:
        self.dimmable = config.leds.is_dimmable
        self.fault: str | None = None
        self.is_ready = False
        self._encoded_config = msgspec.json.encode(config)
        self._powers: tuple[float, ...] = ()
        self._last_send_s = -math.inf
        if path := get_saved_config_path():
            path.write_bytes(self._encoded_config)
        self._start_process()

    def set_powers(self, powers: Sequence[float], timing: ExposureTiming | None) -> None:
        now_s = time.monotonic()
        if now_s - self._last_send_s < RENEWAL_INTERVAL_S and powers == self._powers:
            return
        self._last_send_s = now_s
        self._powers = tuple(powers)
        lease_duration_s = max(MIN_LEASE_S, LEASE_PERIODS * timing.period_s if timing else 0.0)
        try:
            self._socket.send(msgspec.json.encode(LedCommand(self._powers, timing, now_s + lease_duration_s)))
        except BlockingIOError:
            if self.is_ready:  # the socket buffer is full, so the process has hung for seconds and a pin may be high
                self._process.kill()
        except ConnectionError:
            self._receive_status()
            self._restart_process(now_s)
        if not self.is_ready:
            self._receive_status()

    def close(self) -> None:
        self._socket.close()
        try:
            self._process.wait(EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._process.returncode < 0:
            # A process killed by a signal has not turned the LEDs off. A new one does so when it opens the outputs.
            self._start_process()
            self._socket.shutdown(socket.SHUT_WR)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT_S)
            self._socket.close()

    def _start_process(self) -> None:
        self._socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.send(self._encoded_config)
        self._socket.setblocking(False)
        with child_socket:
            command = [sys.executable, "-m", driver_process.__name__]
            # In a new session, the process keeps running and enforces the lease when Ctrl-Z suspends the daemon.
            self._process = subprocess.Popen(command, stdin=child_socket.fileno(), cwd="/", start_new_session=True)
        self._start_time_s = time.monotonic()

    def _receive_status(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionResetError):
            while message := self._socket.recv(driver_process.MAX_MESSAGE_BYTES):
                self.is_ready = message == driver_process.READY_MESSAGE
                self.fault = None if self.is_ready else message.decode()

    def _restart_process(self, now_s: float) -> None:
        was_ready, self.is_ready = self.is_ready, False
        self.fault = self.fault or "the LED driver process exited"
        if self._process.poll() is not None and (was_ready or now_s - self._start_time_s >= RESTART_INTERVAL_S):
            self._socket.close()
            self._start_process()
