"""Detects camera rotation from a persistent shift of the static background.

The background is a grid of high-pass filtered tiles, far too coarse to show a face. A tile becomes a reference after
MIN_STABLE_CHECK_COUNT unchanged checks, which excludes windows and moving people.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.head.pose import Head
from gazed.imaging.patches import bin_pixels
from gazed.numeric.arrays import FloatArray, Pixels

CHECK_INTERVAL_S = 1.0
GRID_SIDE = 6  # tiles along each axis of the image
TILE_SIDE_PX = 12
IMAGE_SIDE_PX = GRID_SIDE * TILE_SIDE_PX
SAMPLES_PER_PIXEL = 3  # along each axis; averaging all pixels of a frame would take too long
HIGH_PASS_SIGMA_PX = 2.0
MIN_TEXTURE_LEVELS = 1.0  # standard deviation within a tile
MIN_CORRELATION = 0.7

MIN_STABLE_CHECK_COUNT = 5
MAX_STABLE_CHECK_COUNT = 30  # so a tile that has changed for good is replaced after this many checks
MIN_VOTE_COUNT = 4
MIN_COLUMN_SPAN = GRID_SIDE // 2  # between the outermost votes; one object is usually narrower
MIN_SHIFT_PX = 2
MAX_SHIFT_PX = 18
CONFIRMATION_CHECK_COUNT = 3

# The subject's head and shoulders, from the midpoint of the eyes.
SUBJECT_HALF_WIDTH_MM = 280.0
SUBJECT_HEIGHT_ABOVE_MM = 180.0

TileMask = NDArray[np.bool_]


@dataclass(slots=True)
class CameraMotionDetector:
    reference_tiles: FloatArray  # (GRID_SIDE, GRID_SIDE, TILE_SIDE_PX, TILE_SIDE_PX), each of norm 1 or 0
    stable_counts: NDArray[np.int64]  # (GRID_SIDE, GRID_SIDE)
    rotation_deg: float = 0.0  # of the confirmed movement, or 0
    candidate_shift_px: tuple[int, int] = (0, 0)
    candidate_count: int = 0
    since_check_s: float = 0.0

    @staticmethod
    def create_empty() -> "CameraMotionDetector":
        tiles = np.zeros((GRID_SIDE, GRID_SIDE, TILE_SIDE_PX, TILE_SIDE_PX), np.float32)
        return CameraMotionDetector(tiles, np.zeros((GRID_SIDE, GRID_SIDE), np.int64))

    def check_frame(self, pixels: Pixels, head: Head | None, focal_px: tuple[float, float], elapsed_s: float) -> None:
        self.since_check_s += elapsed_s
        if self.since_check_s < CHECK_INTERVAL_S:
            return
        self.since_check_s = 0.0
        is_background = _find_background_tiles(pixels.shape, head)
        if not is_background.any():
            return
        image = _filter_image(pixels)
        tiles, is_textured = _normalize_tiles(image)
        is_unchanged = np.einsum("rcyx,rcyx->rc", tiles, self.reference_tiles) > MIN_CORRELATION
        is_voter = is_background & (self.stable_counts >= MIN_STABLE_CHECK_COUNT)
        voter_count, unchanged_count = int(is_voter.sum()), int((is_voter & is_unchanged).sum())

        shift_px = None
        if voter_count >= MIN_VOTE_COUNT and 2 * unchanged_count > voter_count:
            self.rotation_deg = 0.0
        elif voter_count >= MIN_VOTE_COUNT:
            shift_px = self._find_common_shift(image, is_voter, unchanged_count)
        if shift_px:
            self._confirm_shift(shift_px, pixels.shape, focal_px)
        else:
            self.candidate_count = 0
            if not self.rotation_deg:  # otherwise the references are kept, to recognize the original view
                self._update_references(tiles, is_background & is_textured, is_unchanged)

    def _find_common_shift(self, image: FloatArray, is_voter: TileMask, unchanged_count: int) -> tuple[int, int] | None:
        """Return the (x, y) shift at which the `is_voter` tiles correlate best with `image`.

        Return None if it is below `MIN_SHIFT_PX`, or if the matching tiles are fewer than a quorum of at least
        `MIN_VOTE_COUNT` or span less than `MIN_COLUMN_SPAN`.
        """
        padded_image = np.pad(image, MAX_SHIFT_PX)
        rows, columns = np.nonzero(is_voter)
        side_px = TILE_SIDE_PX + 2 * MAX_SHIFT_PX
        correlations = np.array(
            [
                cv2.matchTemplate(
                    padded_image[top_px : top_px + side_px, left_px : left_px + side_px], tile, cv2.TM_CCOEFF_NORMED
                )
                for top_px, left_px, tile in zip(
                    rows * TILE_SIDE_PX, columns * TILE_SIDE_PX, self.reference_tiles[is_voter], strict=True
                )
            ]
        )
        y, x = divmod(int(correlations.sum(0).argmax()), 2 * MAX_SHIFT_PX + 1)
        matched_columns = columns[correlations[:, y, x] > MIN_CORRELATION]
        shift_px = x - MAX_SHIFT_PX, y - MAX_SHIFT_PX
        is_common = (
            len(matched_columns) >= max(MIN_VOTE_COUNT, 2 * unchanged_count, len(columns) / 3)
            and np.ptp(matched_columns) >= MIN_COLUMN_SPAN
        )
        return shift_px if is_common and math.hypot(*shift_px) >= MIN_SHIFT_PX else None

    def _confirm_shift(self, shift_px: tuple[int, int], shape: tuple[int, ...], focal_px: tuple[float, float]) -> None:
        """Set `rotation_deg` once `shift_px` persists for CONFIRMATION_CHECK_COUNT checks.

        Vibration changes the shift between checks, so it is never confirmed.
        """
        is_repeated = math.dist(shift_px, self.candidate_shift_px) < MIN_SHIFT_PX
        self.candidate_count = self.candidate_count + 1 if is_repeated else 1
        self.candidate_shift_px = shift_px
        if self.candidate_count >= CONFIRMATION_CHECK_COUNT:
            tangents = np.multiply(shift_px, shape[::-1]) / IMAGE_SIDE_PX / focal_px
            self.rotation_deg = math.degrees(math.atan(math.hypot(*tangents)))

    def _update_references(self, tiles: FloatArray, is_observed: TileMask, is_unchanged: TileMask) -> None:
        updated_counts = self.stable_counts + np.where(is_unchanged, 1, -1) * is_observed
        is_replaced = is_observed & (updated_counts <= 0)
        self.reference_tiles[is_replaced] = tiles[is_replaced]
        self.stable_counts = updated_counts.clip(0, MAX_STABLE_CHECK_COUNT)


def _filter_image(pixels: Pixels) -> FloatArray:
    sampled_side_px = SAMPLES_PER_PIXEL * IMAGE_SIDE_PX
    row_step, column_step = (max(side_px // sampled_side_px, 1) for side_px in pixels.shape)
    sampled_image = cv2.resize(pixels[::row_step, ::column_step], (sampled_side_px, sampled_side_px))
    image = bin_pixels(np.asarray(sampled_image), SAMPLES_PER_PIXEL).astype(np.float32)
    # The low-pass filter keeps the correlation high at a shift that is not a whole number of pixels.
    return np.asarray(cv2.GaussianBlur(image, (3, 3), 0) - cv2.GaussianBlur(image, (0, 0), HIGH_PASS_SIGMA_PX))


def _normalize_tiles(image: FloatArray) -> tuple[FloatArray, TileMask]:
    """Return the tiles of `image` with a norm of 1, or of 0 if untextured, and a mask of the textured tiles."""
    tiles = image.reshape(GRID_SIDE, TILE_SIDE_PX, GRID_SIDE, TILE_SIDE_PX).swapaxes(1, 2)
    norms = np.sqrt(np.einsum("rcyx,rcyx->rc", tiles, tiles))
    is_textured = norms > MIN_TEXTURE_LEVELS * TILE_SIDE_PX
    return tiles / np.where(is_textured, norms, np.float32(np.inf))[..., None, None], is_textured


def _find_background_tiles(shape: tuple[int, ...], head: Head | None) -> TileMask:
    if head is None:
        return np.ones((GRID_SIDE, GRID_SIDE), bool)
    centre_fractions = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE
    left_region, right_region = head.left, head.right
    offsets_px = (
        centre_fractions * shape[1]
        - (left_region.x + right_region.x) / 2
        + 1j * (centre_fractions * shape[0] - (left_region.y + right_region.y) / 2)[:, None]
    )
    offsets_mm = offsets_px * np.exp(-1j * math.radians(left_region.angle_deg)) / left_region.px_per_mm
    return np.asarray((abs(offsets_mm.real) > SUBJECT_HALF_WIDTH_MM) | (offsets_mm.imag < -SUBJECT_HEIGHT_ABOVE_MM))
