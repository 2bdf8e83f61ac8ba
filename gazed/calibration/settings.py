"""The `[calibration]` table of the configuration."""

from typing import Annotated

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct


class CalibrationSettings(StrictStruct, frozen=True):
    # gazed does not identify subjects, so any subject who appears within this timeout inherits the calibration.
    forget_after_s: Annotated[float, Meta(ge=0.1, le=86_400)] = 1.5
