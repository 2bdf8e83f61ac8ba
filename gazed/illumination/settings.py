"""The `[leds]` table of the configuration, and the parameters of `leds.set` and `exposure.set`."""

from typing import Annotated, Literal

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.illumination.eye_safety import EyeSafetySettings, compute_max_duty

LedPower = Annotated[float, Meta(ge=0, le=1)]
OutputIndex = Annotated[int, Meta(ge=0, le=1023)]


class PwmChannel(StrictStruct, frozen=True):
    """A hardware PWM channel."""

    chip: Annotated[str, Meta(min_length=1)]  # `pwmchip0`, a device name such as `1f00098000.pwm`, or a path
    channel: OutputIndex  # the channel's index on the chip


class LedOutput(StrictStruct, frozen=True):
    """The GPIO pin and PWM channel of one LED. The LED is on while all of its configured signals are high."""

    pin: OutputIndex | None = None  # the GPIO line of the gate
    pwm: PwmChannel | None = None  # either all outputs have a PWM channel, or none

    def __post_init__(self) -> None:
        if self.pin is None and self.pwm is None:
            raise ValueError("neither pin nor pwm is set; set one or both")


class LedSettings(StrictStruct, frozen=True):
    power: LedPower | Literal["auto"] = "auto"  # initial power, as a fraction of the eye-safety budget
    brightness: Annotated[float, Meta(ge=20, le=200)] = 100.0  # setpoint of the mean grey level around the eyes
    full_power_mm: Annotated[float, Meta(ge=50, le=5000)] = 800.0  # the power is reduced for nearer eyes
    idle_after_s: Annotated[float, Meta(ge=1, le=3600)] = 5.0  # time without a subject before the LEDs idle

    # Use gpiozero on a Raspberry Pi (requires python3-lgpio), gpiod on any other board.
    driver: Literal["none", "gpiozero", "gpiod"] = "none"
    chip: str | None = None  # for gpiod: the GPIO chip's label, which `gpiodetect` prints in brackets
    strobe: Literal["timed", "sensor", "trigger", "continuous"] = "continuous"  # what times the LED pulses
    margin_s: Annotated[float, Meta(ge=0, le=0.05)] = 0.0005  # extends a timed pulse at each end of the exposure
    outputs: tuple[LedOutput, ...] = ()  # in the order of the rig's LEDs
    trigger: PwmChannel | None = None  # the PWM channel of `strobe = "trigger"`
    # The shortest exposure should span several periods.
    pwm_hz: Annotated[float, Meta(ge=1000, le=1_000_000)] = 50_000.0
    safety: EyeSafetySettings | None = None  # required with a driver

    def __post_init__(self) -> None:
        if self.driver == "none":
            if self.outputs:
                raise ValueError('outputs require a driver; add driver = "gpiozero" (Raspberry Pi) or "gpiod"')
            return
        self._validate_outputs()
        self.compute_full_power_duty()

    @property
    def is_dimmable(self) -> bool:
        """Whether powers between 0 and 1 are possible, by PWM or by the width of a timed pulse."""
        return self.strobe == "timed" or all(output.pwm for output in self.outputs)

    def compute_full_power_duty(self) -> float:
        """Return the PWM duty cycle of power 1. Raise ValueError if the LEDs cannot meet the eye-safety budget."""
        if self.safety is None:
            raise ValueError("an LED driver requires an eye-safety budget; add a [leds.safety] table")
        has_pwm = all(output.pwm for output in self.outputs)
        return compute_max_duty(self.safety, len(self.outputs), 1 / self.pwm_hz if has_pwm else None)

    def _validate_outputs(self) -> None:
        pins = [output.pin for output in self.outputs if output.pin is not None]
        channels = [output.pwm for output in self.outputs if output.pwm]
        if not self.outputs:
            raise ValueError("outputs is empty; add a [[leds.outputs]] table for each LED of the rig")
        if len(set(pins)) < len(pins):
            raise ValueError(f"two outputs share a pin in {pins}; use a separate pin for each LED")
        if 0 < len(channels) < len(self.outputs):
            raise ValueError("only some outputs have a pwm channel; set pwm on all outputs or on none")
        if len(pins) < len(self.outputs) and (self.strobe == "timed" or len(set(channels)) < len(channels)):
            raise ValueError('strobe = "timed" or a shared pwm channel requires a pin on every output')
        if self.driver == "gpiod" and pins and self.chip is None:
            raise ValueError('driver = "gpiod" requires chip; use the label that `gpiodetect` shows in square brackets')
        if (self.strobe == "trigger") != (self.trigger is not None):
            raise ValueError('strobe = "trigger" and the trigger channel require each other; set both or neither')
        if self.trigger in channels:
            raise ValueError("trigger is also an output's pwm channel; use a separate channel")


class SetLeds(StrictStruct, frozen=True):
    power: LedPower | Literal["auto"]
    led: OutputIndex | None = None  # all LEDs by default


class SetExposure(StrictStruct, frozen=True):
    """Set the exposure time and the gain. If `exposure_s` or `gain` is omitted, its current setting is kept."""

    exposure_s: Annotated[float, Meta(gt=0)] | Literal["auto"] | None = None
    gain: Annotated[float, Meta(gt=0)] | Literal["auto"] | None = None
