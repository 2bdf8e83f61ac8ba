"""Detects a camera that repeats one image, or cycles through its last few buffers.

A video codec also repeats frames exactly, but only of a static scene, and a live face is never static for seconds. So
repetition counts as a fault only if the image shows a face, or if the stream had sensor noise until it began.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np

from gazed.camera.frame import sample_thumbnail
from gazed.numeric.arrays import Pixels

FROZEN_AFTER_S = 3.5
PAUSE_S = 0.5  # after a run of distinct frames that is longer than any cycle, to save CPU time
MAX_CYCLE_LENGTH = 4  # frames; the usual number of a driver's buffers
FULL_CHECK_INTERVAL_S = 0.25
NOISE_CHECK_INTERVAL_S = 0.5
NOISE_SAMPLE_COUNT = 63
MIN_NOISY_SAMPLE_COUNT = 12  # whose lowest bit has changed since the last check; noise changes half of them
MIN_NOISY_CHECK_COUNT = 10  # consecutive; a key frame or a passer-by changes a compressed image more briefly


@dataclass(slots=True)
class FreezeDetector:
    is_frozen: bool = False
    thumbnail_checksums: list[int] = field(default_factory=list)  # of the last distinct frames
    frame_checksums: dict[int, int] = field(default_factory=dict)  # by thumbnail checksum, since those began to repeat
    lowest_bits: int = 0  # of the noise samples at the last check
    distinct_frame_count: int = 0  # consecutive, since the last pause
    remaining_pause_s: float = 0.0
    repetition_s: float = 0.0
    since_full_check_s: float = 0.0
    since_noise_check_s: float = 0.0
    noisy_check_count: int = 0

    def check_frame(self, pixels: Pixels, has_face: bool, elapsed_s: float) -> None:
        self.since_noise_check_s += elapsed_s
        self.remaining_pause_s -= elapsed_s
        if self.remaining_pause_s > 0:
            return
        thumbnail_bytes = sample_thumbnail(pixels).tobytes()
        checksum = zlib.crc32(thumbnail_bytes)
        if checksum not in self.thumbnail_checksums:
            self.thumbnail_checksums.append(checksum)
            del self.thumbnail_checksums[:-MAX_CYCLE_LENGTH]
            self.frame_checksums.clear()
            self.repetition_s = self.since_full_check_s = 0.0
            self._check_noise(thumbnail_bytes)
            self.distinct_frame_count += 1
            if self.distinct_frame_count > MAX_CYCLE_LENGTH:
                self.distinct_frame_count, self.remaining_pause_s = 0, PAUSE_S
        else:
            self.distinct_frame_count = 0
            self.repetition_s += elapsed_s
            self._check_all_pixels(pixels, checksum, elapsed_s)
        is_expected_to_change = has_face or self.is_frozen or self.noisy_check_count >= MIN_NOISY_CHECK_COUNT
        self.is_frozen = self.repetition_s >= FROZEN_AFTER_S and is_expected_to_change

    def _check_all_pixels(self, pixels: Pixels, thumbnail_checksum: int, elapsed_s: float) -> None:
        """Check all `pixels` for repetition: in noise-free video, the eyes can move between the thumbnail's samples."""
        self.since_full_check_s += elapsed_s
        if self.since_full_check_s < FULL_CHECK_INTERVAL_S:
            return
        self.since_full_check_s = 0.0
        checksum = zlib.crc32(np.ascontiguousarray(pixels[:, :]).data)
        if self.frame_checksums.setdefault(thumbnail_checksum, checksum) != checksum:
            self.frame_checksums[thumbnail_checksum] = checksum
            self.repetition_s = 0.0
            self.noisy_check_count = 0

    def _check_noise(self, thumbnail_bytes: bytes) -> None:
        if self.since_noise_check_s < NOISE_CHECK_INTERVAL_S:
            return
        self.since_noise_check_s = 0.0
        grey_levels = thumbnail_bytes[:: len(thumbnail_bytes) // NOISE_SAMPLE_COUNT][:NOISE_SAMPLE_COUNT]
        lowest_bits = sum((grey_level & 1) << index for index, grey_level in enumerate(grey_levels))
        is_noisy = (lowest_bits ^ self.lowest_bits).bit_count() >= MIN_NOISY_SAMPLE_COUNT
        self.lowest_bits = lowest_bits
        self.noisy_check_count = self.noisy_check_count + 1 if is_noisy else 0
