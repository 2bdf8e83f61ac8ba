"""Access to the GPIO lines that gate the LEDs and the hardware PWM channels that dim them.

Every output is driven low both when it is opened and when it is closed.
"""

import contextlib
import errno
import fcntl
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from gazed.errors import GazedError
from gazed.illumination.settings import LedSettings, PwmChannel

PWM_CLASS_DIRECTORY = Path("/sys/class/pwm")
UDEV_TIMEOUT_S = 2.0  # only root can write to a newly exported channel until udev has applied its rules
UDEV_POLL_INTERVAL_S = 0.02

PinSetter = Callable[[int, bool], object]
DutySetter = Callable[[float], None]


def open_pins(settings: LedSettings) -> contextlib.AbstractContextManager[PinSetter]:
    """Claim the pins of `settings.outputs`, and yield a function that sets one pin's level."""
    pins = [output.pin for output in settings.outputs if output.pin is not None]
    return open_gpio_pins(pins, (settings.chip or "") if settings.driver == "gpiod" else None)


@contextlib.contextmanager
def open_gpio_pins(pins: list[int], chip_label: str | None) -> Iterator[PinSetter]:
    """Claim `pins` with gpiod on the chip `chip_label`, or with gpiozero if it is None."""
    if not pins:
        yield lambda pin, is_high: None
        return
    backend = _open_gpiozero_pins(pins) if chip_label is None else _open_gpiod_pins(chip_label, pins)
    with backend as set_pin, contextlib.ExitStack() as exit_stack:
        for pin in pins:
            exit_stack.callback(set_pin, pin, False)
        yield set_pin


@contextlib.contextmanager
def open_pwm(pwm_channel: PwmChannel, period_s: float) -> Iterator[DutySetter]:
    """Lock and enable the channel, and yield a function that sets its duty cycle.

    On exit the channel stays enabled with a duty cycle of 0, because the level of a disabled channel is undefined.
    """
    period_ns = round(period_s * 1e9)
    with contextlib.ExitStack() as exit_stack:
        try:
            channel_directory = _export_channel(pwm_channel)
            lock_file = exit_stack.enter_context((channel_directory / "period").open())
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _initialize_channel(channel_directory, period_ns)
        except BlockingIOError as error:
            raise GazedError(
                f"{pwm_channel.chip} channel {pwm_channel.channel}: in use by another gazed process"
            ) from error
        except OSError as error:
            raise GazedError(
                f"{pwm_channel.chip} channel {pwm_channel.channel}: {error.strerror}; "
                "check leds.outputs and the udev rules"
            ) from error

        def set_duty(duty_cycle: float) -> None:
            (channel_directory / "duty_cycle").write_text(str(int(duty_cycle * period_ns)))

        exit_stack.callback(set_duty, 0.0)
        yield set_duty


def _export_channel(pwm_channel: PwmChannel) -> Path:
    """Return the channel's sysfs directory, once it is writable or `UDEV_TIMEOUT_S` has passed."""
    chip_directories = {
        name: directory
        for directory in PWM_CLASS_DIRECTORY.glob("*")
        for name in (directory.name, (directory / "device").resolve().name)
    }
    chip_directory = chip_directories.get(pwm_channel.chip, PWM_CLASS_DIRECTORY / pwm_channel.chip)
    if not chip_directory.is_dir():
        names = ", ".join(chip_directories)
        remediation = f"use one of: {names}" if names else "enable hardware PWM in the device tree"
        raise GazedError(f"PWM chip {pwm_channel.chip} not found; {remediation}")
    channel_directory = chip_directory / f"pwm{pwm_channel.channel}"
    if not channel_directory.exists():
        (chip_directory / "export").write_text(str(pwm_channel.channel))
    deadline_s = time.monotonic() + UDEV_TIMEOUT_S
    while time.monotonic() < deadline_s and not all(
        os.access(channel_directory / name, os.W_OK) for name in ("period", "duty_cycle", "enable")
    ):
        time.sleep(UDEV_POLL_INTERVAL_S)
    return channel_directory


def _initialize_channel(directory: Path, period_ns: int) -> None:
    """Enable the channel with a duty cycle of 0 and normal polarity."""
    if int((directory / "period").read_text()):  # a new channel rejects every duty cycle until it has a period
        (directory / "duty_cycle").write_text("0")
    (directory / "period").write_text(str(period_ns))
    if (directory / "polarity").read_text().strip() != "normal":  # if inverted, a duty cycle of 0 is full power
        (directory / "enable").write_text("0")
        (directory / "polarity").write_text("normal")
    (directory / "enable").write_text("1")


@contextlib.contextmanager
def _open_gpiozero_pins(pins: list[int]) -> Iterator[PinSetter]:
    import gpiozero

    with contextlib.ExitStack() as exit_stack:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", gpiozero.PinFactoryFallback)
                devices_by_pin = {pin: exit_stack.enter_context(gpiozero.OutputDevice(pin)) for pin in pins}
        except gpiozero.BadPinFactory as error:
            remediation = 'install python3-lgpio on a Raspberry Pi, or use driver = "gpiod" on other boards'
            raise GazedError(f"gpiozero has no usable pin factory; {remediation}") from error
        except Exception as error:  # each of gpiozero's backends raises its own exception types
            raise GazedError(f"gpiozero cannot claim pins {pins}: {error}") from error
        yield lambda pin, is_high: devices_by_pin[pin].on() if is_high else devices_by_pin[pin].off()


@contextlib.contextmanager
def _open_gpiod_pins(chip_label: str, pins: list[int]) -> Iterator[PinSetter]:
    import gpiod
    from gpiod.line import Direction, Value

    chip_paths = {}
    for path in sorted(Path("/dev").glob("gpiochip*")):
        with contextlib.suppress(OSError), gpiod.Chip(str(path)) as chip:
            chip_paths[chip.get_info().label] = path
    if chip_label not in chip_paths:
        labels = ", ".join(chip_paths)
        remediation = f"use one of: {labels}" if labels else "no chip can be opened, so add the user to the group gpio"
        raise GazedError(f"GPIO chip {chip_label} not found; {remediation}")
    line_settings = gpiod.LineSettings(direction=Direction.OUTPUT, output_value=Value.INACTIVE)
    try:
        lines = gpiod.request_lines(str(chip_paths[chip_label]), {tuple(pins): line_settings}, "gazed")
    except (OSError, ValueError) as error:
        is_busy = isinstance(error, OSError) and error.errno == errno.EBUSY
        raise GazedError(f"{chip_label} lines {pins}: {'in use by another program' if is_busy else error}") from error
    with lines:
        yield lambda pin, is_high: lines.set_value(pin, Value.ACTIVE if is_high else Value.INACTIVE)
