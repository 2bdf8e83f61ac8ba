"""Detect the dark frames of a camera whose built-in illuminator is on in alternate frames only.

Detection uses the image content, because the parity of the frame index is not reliable.
"""

from collections.abc import Iterable, Iterator

import cv2

from gazed.camera.frame import Frame, sample_thumbnail
from gazed.numeric.arrays import GreyImage, Pixels

DARKENING_RATIO = 0.65  # a pixel counts as darker below this fraction of its reference value
NOISE_MARGIN_LEVELS = 6
MIN_DARKER_FRACTION = 0.04  # of the image: the area of a distant face
MIN_DARKER_TO_BRIGHTER_RATIO = 4  # motion darkens about as many pixels as it brightens
MAX_DARK_DURATION_S = 0.15  # a longer dark interval is a scene change
MAX_CONSECUTIVE_DARK_FRAMES = 2  # for files, whose dark frames are buffered until the next lit frame


class DarkFrameDetector:
    """Classifies live frames by comparing each with the last lit frame."""

    def __init__(self) -> None:
        self._reference: GreyImage | None = None
        self._reference_time_s = 0.0

    def is_dark_frame(self, pixels: Pixels, time_s: float) -> bool:
        thumbnail = sample_thumbnail(pixels)
        is_recent = abs(time_s - self._reference_time_s) <= MAX_DARK_DURATION_S
        if self._reference is not None and is_recent and _is_darker(thumbnail, self._reference):
            return True
        self._reference = thumbnail
        self._reference_time_s = time_s
        return False


def drop_dark_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield `frames` without the runs of up to `MAX_CONSECUTIVE_DARK_FRAMES` dark frames between lit ones.

    A run that exceeds that count or `MAX_DARK_DURATION_S` is not dropped.
    """
    reference_image: GreyImage | None = None
    reference_time_s = 0.0
    pending_frames: list[Frame] = []
    is_alternating = False
    for frame in frames:
        thumbnail = sample_thumbnail(frame.pixels)
        is_recent = frame.time_s - reference_time_s <= MAX_DARK_DURATION_S
        if reference_image is None or not _is_darker(thumbnail, reference_image):
            is_alternating = bool(pending_frames)
        elif len(pending_frames) < MAX_CONSECUTIVE_DARK_FRAMES and is_recent:
            pending_frames.append(frame)
            continue
        else:
            is_alternating = False
            yield from pending_frames
        reference_image = thumbnail.copy()
        reference_time_s = frame.time_s
        pending_frames = []
        yield frame
    if not is_alternating:
        yield from pending_frames


def _is_darker(image: GreyImage, reference_image: GreyImage) -> bool:
    darker_count = _count_darker_pixels(image, reference_image)
    return (
        darker_count > MIN_DARKER_FRACTION * image.size
        and darker_count > MIN_DARKER_TO_BRIGHTER_RATIO * _count_darker_pixels(reference_image, image)
    )


def _count_darker_pixels(image: GreyImage, reference_image: GreyImage) -> int:
    return cv2.countNonZero(cv2.addWeighted(reference_image, DARKENING_RATIO, image, -1, -NOISE_MARGIN_LEVELS))
