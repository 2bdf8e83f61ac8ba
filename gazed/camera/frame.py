"""The frame type and the two camera interfaces: `FrameSource` and `ExposureControl`."""

from dataclasses import dataclass
from typing import Protocol

from gazed.numeric.arrays import GreyImage, Pixels

THUMBNAIL_SIDE_SAMPLES = 24


@dataclass(frozen=True, slots=True)
class Frame:
    pixels: Pixels
    time_s: float  # exposure midpoint; on CLOCK_MONOTONIC for a live source
    index: int  # counts every frame that the source produced, so a gap indicates dropped frames


class FrameSource(Protocol):
    """A live frame source: a camera, a file played in real time, or the simulator."""

    @property
    def rate_hz(self) -> float: ...

    @property
    def fault(self) -> str | None:
        """The error message for the operator while no frames can be delivered, otherwise None."""

    @property
    def ended(self) -> bool:
        """Whether the source has reached the end of its stream."""

    def read_latest_frame(self, timeout_s: float) -> Frame | None:
        """Return the most recent unread frame and drop older ones. Return None if none arrives within `timeout_s`."""

    def close(self) -> None: ...


class ExposureControl(Protocol):
    """A camera's exposure time and gain. A new setting may take effect several frames later."""

    @property
    def exposure_range_s(self) -> tuple[float, float]:
        """The minimum and maximum exposure time. They are equal if the exposure is not adjustable."""

    @property
    def gain_range(self) -> tuple[float, float]:
        """The minimum and maximum gain, as linear factors."""

    @property
    def exposure_s(self) -> float: ...

    @property
    def gain(self) -> float: ...

    def set_exposure(self, exposure_s: float, gain: float) -> None:
        """Request `exposure_s` and `gain` without blocking. They must be within `exposure_range_s` and `gain_range`."""


def sample_thumbnail(pixels: Pixels) -> GreyImage:
    """Subsample all of `pixels` to about `THUMBNAIL_SIDE_SAMPLES` pixels per side, without filtering."""
    return pixels[compute_thumbnail_slices(pixels.shape)]


def compute_thumbnail_slices(shape: tuple[int, ...]) -> tuple[slice, slice]:
    row_step, column_step = (max(1, side_px // THUMBNAIL_SIDE_SAMPLES) for side_px in shape)
    return slice(row_step // 2, None, row_step), slice(column_step // 2, None, column_step)
