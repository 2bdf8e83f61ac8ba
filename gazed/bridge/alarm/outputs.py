"""The devices that play a beep."""

import contextlib
import math
import shutil
import struct
import subprocess
import time
from typing import Protocol

from gazed.errors import GazedError
from gazed.illumination.driver.gpio_pwm import open_gpio_pins

SAMPLE_RATE_HZ = 16_000
AMPLITUDE = 0.8 * 32_767
RAMP_S = 0.005  # prevents a click at each end
PLAYER_TIMEOUT_S = 3.0


class AlarmOutput(Protocol):
    def play_beep(self, duration_s: float, frequency_hz: float) -> None:
        """Block until the beep has ended. Raises GazedError if the device fails."""

    def close(self) -> None: ...


class GpioBuzzer:
    """An active buzzer, which has its own frequency and sounds while the pin is high."""

    def __init__(self, pin: int, chip_label: str | None) -> None:
        self._pin = pin
        self._exit_stack = contextlib.ExitStack()
        try:
            self._set_pin = self._exit_stack.enter_context(open_gpio_pins([pin], chip_label))
        except GazedError as error:
            if chip_label:
                raise
            cause = error.__cause__ or error  # the message of `error` refers to the LEDs' configuration
            fix_hint = "install python3-lgpio on a Raspberry Pi, or pass --chip on another board"
            raise GazedError(f"cannot claim pin {pin} with gpiozero: {cause} ({fix_hint})") from error

    def play_beep(self, duration_s: float, frequency_hz: float) -> None:
        self._set_pin(self._pin, True)
        time.sleep(duration_s)
        self._set_pin(self._pin, False)

    def close(self) -> None:
        self._exit_stack.close()


class AlsaSpeaker:
    """Opens the device for each beep, so that it recovers when a USB sound card is reconnected."""

    def __init__(self, device: str) -> None:
        if not (aplay_path := shutil.which("aplay")):
            raise GazedError("--sound requires aplay; install alsa-utils")
        self._device = device
        self._command = [aplay_path, "-q", f"--device={device}", "-t", "raw", "-f", "S16_LE", "-r", str(SAMPLE_RATE_HZ)]

    def play_beep(self, duration_s: float, frequency_hz: float) -> None:
        samples = synthesize_tone(duration_s, frequency_hz)
        try:
            result = subprocess.run(self._command, input=samples, capture_output=True, timeout=PLAYER_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise GazedError(f"sound device {self._device!r}: blocked for {PLAYER_TIMEOUT_S:g} s") from None
        if result.returncode:
            error_message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise GazedError(f"sound device {self._device!r}: {error_message}; `aplay -L` lists the devices")

    def close(self) -> None:
        """Do nothing, because no device is open between beeps."""


def synthesize_tone(duration_s: float, frequency_hz: float) -> bytes:
    """Return a sine wave as mono S16_LE samples."""
    times_s = [index / SAMPLE_RATE_HZ for index in range(round(duration_s * SAMPLE_RATE_HZ))]
    samples = [
        round(
            AMPLITUDE
            * min(1, time_s / RAMP_S, (duration_s - time_s) / RAMP_S)
            * math.sin(math.tau * frequency_hz * time_s)
        )
        for time_s in times_s
    ]
    return struct.pack(f"<{len(samples)}h", *samples)
