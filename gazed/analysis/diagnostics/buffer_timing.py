"""Time reads from the camera's mapped buffers, which are uncached on some boards. `gazed bench` cannot show that."""

import copy
import time
from collections.abc import Iterator

from gazed.analysis.diagnostics.check_result import CheckResult, make_check_result
from gazed.camera.frame import FrameSource
from gazed.camera.v4l2.pixel_formats import RawPixels

FRAME_COUNT = 5
FRAME_TIMEOUT_S = 1.0
REGION_SIDE_PX = 256  # about the area that the tracker reads in one frame
MAX_PERIOD_FRACTION = 0.25


def check_buffer_reads(source: FrameSource) -> Iterator[CheckResult]:
    """Compare the duration of the first read of each new frame with that of a read of its copy.

    A compressed format yields no result.
    """
    mapped_times_s = []
    copied_times_s = []
    for _ in range(FRAME_COUNT):
        frame = None if source.fault else source.read_latest_frame(FRAME_TIMEOUT_S)
        if frame and isinstance(frame.pixels, RawPixels):
            mapped_times_s.append(_time_region_read_s(frame.pixels))
            copied_pixels = copy.copy(frame.pixels)
            copied_pixels.detach_buffer()
            copied_times_s.append(_time_region_read_s(copied_pixels))
    if mapped_times_s:
        mapped_time_s, copied_time_s = min(mapped_times_s), min(copied_times_s)
        observation = (
            f"reading {REGION_SIDE_PX}x{REGION_SIDE_PX} pixels takes {mapped_time_s * 1000:.2f} ms "
            "from a capture buffer "
            f"and {copied_time_s * 1000:.2f} ms from a copy"
        )
        fix_hint = "select an 8-bit camera.format, or lower camera.rate_hz"
        yield make_check_result(
            "buffers", mapped_time_s * source.rate_hz <= MAX_PERIOD_FRACTION, observation, fix_hint, "warn"
        )


def _time_region_read_s(pixels: RawPixels) -> float:
    top, left = (max(side_px - REGION_SIDE_PX, 0) // 2 for side_px in pixels.shape)
    start_s = time.perf_counter()
    pixels[top : top + REGION_SIDE_PX, left : left + REGION_SIDE_PX]
    return time.perf_counter() - start_s
