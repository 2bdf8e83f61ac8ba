"""The LED driver process, which owns the GPIO lines and PWM channels.

As a separate process, it times strobe pulses independently of the tracker's GIL, and it turns the LEDs off when the
daemon hangs, is suspended or is killed. Its standard input is a socket that delivers one `LedDriverConfig` and then
`LedCommand` messages. It replies once, with `READY_MESSAGE` or an error message.
"""

import contextlib
import math
import os
import select
import signal
import socket
import sys
import tempfile
import time

import msgspec

from gazed.errors import GazedError
from gazed.illumination.driver.gpio_pwm import open_pins, open_pwm
from gazed.illumination.driver.strobe import LedCommand, compute_duties, compute_pin_levels
from gazed.illumination.settings import LedSettings, PwmChannel

READY_MESSAGE = b"ready"
MAX_MESSAGE_BYTES = 1 << 16
REALTIME_PRIORITY = 10  # the unit's LimitRTPRIO


class LedDriverConfig(msgspec.Struct):
    """The driver's configuration, which is also saved for `shutdown`.

    After an upgrade another release reads that file, so the field names must not change.
    """

    leds: LedSettings
    period_s: float  # of the trigger signal
    exposure_s: float  # the trigger's pulse width until a command supplies one

    def get_pwm_periods_s(self) -> dict[PwmChannel, float]:
        """Return the period of every PWM channel in use, including the trigger."""
        periods_s = {output.pwm: 1 / self.leds.pwm_hz for output in self.leds.outputs if output.pwm}
        if self.leds.trigger:
            periods_s[self.leds.trigger] = self.period_s
        return periods_s


def run_driver_loop(config: LedDriverConfig, connection: socket.socket) -> None:
    """Execute the commands from `connection` until the daemon closes it, then turn the LEDs off."""
    settings = config.leds
    full_power_duty = settings.compute_full_power_duty()
    zero_powers = (0.0,) * len(settings.outputs)
    decoder = msgspec.json.Decoder(LedCommand)
    with contextlib.ExitStack() as exit_stack:
        set_pin = exit_stack.enter_context(open_pins(settings))
        duty_setters = {
            pwm_channel: exit_stack.enter_context(open_pwm(pwm_channel, period_s))
            for pwm_channel, period_s in config.get_pwm_periods_s().items()
        }
        connection.send(READY_MESSAGE)
        command = LedCommand(zero_powers, None, -math.inf)
        exposure_s = config.exposure_s
        previous_levels = [False] * len(settings.outputs)
        previous_duties = dict.fromkeys(duty_setters, 0.0)
        while True:
            now_s = time.monotonic()
            pin_levels, next_transition_s = compute_pin_levels(settings, command, now_s)
            for output, pin_level, previous_level in zip(settings.outputs, pin_levels, previous_levels, strict=True):
                if output.pin is not None and pin_level != previous_level:
                    set_pin(output.pin, pin_level)
            previous_levels = pin_levels

            led_powers = command.powers if now_s < command.lease_expiry_s else zero_powers
            duty_cycles = compute_duties(settings, led_powers, full_power_duty)
            if settings.trigger:
                duty_cycles[settings.trigger] = exposure_s / config.period_s
            for pwm_channel, duty_cycle in duty_cycles.items():
                if duty_cycle != previous_duties[pwm_channel]:
                    duty_setters[pwm_channel](duty_cycle)
            previous_duties = duty_cycles

            timeout_s = None if next_transition_s == math.inf else max(next_transition_s - time.monotonic(), 0)
            if select.select([connection], [], [], timeout_s)[0]:
                if not (message := connection.recv(MAX_MESSAGE_BYTES)):
                    return
                command = decoder.decode(message)
                exposure_s = command.timing.exposure_s if command.timing else exposure_s


def main() -> int:
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit(0))
    connection = socket.socket(fileno=sys.stdin.fileno())
    # lgpio creates a named pipe in the working directory.
    with contextlib.suppress(ConnectionError), tempfile.TemporaryDirectory(prefix="gazed-leds-") as working_directory:
        os.chdir(working_directory)
        config = msgspec.json.decode(connection.recv(MAX_MESSAGE_BYTES), type=LedDriverConfig)
        if config.leds.strobe == "timed":
            with contextlib.suppress(PermissionError):  # permitted under the systemd unit, but not for every user
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(REALTIME_PRIORITY))
        try:
            run_driver_loop(config, connection)
        except (GazedError, OSError) as error:
            connection.send(str(error).encode())
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
