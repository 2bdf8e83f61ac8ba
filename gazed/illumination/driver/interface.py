"""The LED driver interface, which `LedDriverClient` and the simulator implement."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class ExposureTiming(NamedTuple):
    """The timing of the latest exposure, from which a timed strobe extrapolates the next ones."""

    midpoint_s: float
    exposure_s: float
    period_s: float


class LedDriver(Protocol):
    @property
    def dimmable(self) -> bool:
        """Whether intermediate powers are possible. If not, any power above 0 is full power."""

    @property
    def fault(self) -> str | None:
        """The error message for the operator while the LEDs cannot be driven, otherwise None."""

    def set_powers(self, powers: Sequence[float], timing: ExposureTiming | None) -> None:
        """Set each LED's power, from 0 to 1.

        Call this on every tick: physical LEDs turn off when their lease is not renewed.
        """

    def close(self) -> None:
        """Turn the LEDs off and release them."""
