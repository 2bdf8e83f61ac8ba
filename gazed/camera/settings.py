"""The `[camera]` table of the configuration. The frame size comes from the rig file."""

from typing import Annotated

import msgspec
from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct

ExposureTime = Annotated[float, Meta(ge=1e-5, le=0.1)]
ControlValue = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class CameraSettings(StrictStruct, frozen=True):
    device: Annotated[str, Meta(min_length=1, max_length=4096)] = "/dev/gazed/camera"  # the V4L2 video node
    format: Annotated[str, Meta(min_length=3, max_length=4)] | None = None  # a FourCC; negotiated by default
    rate_hz: Annotated[float, Meta(ge=1, le=500)] = 60.0  # requested; the loop follows the measured rate
    stride_bytes: Annotated[int, Meta(ge=16, le=65_536)] | None = None  # row length; automatic by default
    # For 16-bit words, full scale is 2 ** word_bits: 10 for low-aligned data, 16 for high-aligned; detected by default.
    word_bits: Annotated[int, Meta(ge=8, le=16)] | None = None
    # Limits of auto-exposure; equal values fix the exposure.
    exposure_range_s: tuple[ExposureTime, ExposureTime] = (0.0001, 0.004)
    max_gain: Annotated[float, Meta(ge=1, le=64)] = 8.0  # limit of automatic gain, as a factor
    gain_span: Annotated[float, Meta(gt=1, le=10_000)] = 16.0  # maximum / minimum gain of a control that starts near 0
    stamp_delay_s: Annotated[float, Meta(ge=-0.2, le=0.2)] = 0.0  # from the end of an exposure to its timestamp
    controls: dict[str, ControlValue] = msgspec.field(default_factory=dict)  # by the names that `v4l2-ctl -l` lists

    def __post_init__(self) -> None:
        min_exposure_s, max_exposure_s = self.exposure_range_s
        if min_exposure_s > max_exposure_s:
            raise ValueError(f"exposure_range_s: the minimum {min_exposure_s:g} exceeds the maximum {max_exposure_s:g}")
