"""Tiled face search. Only tiles whose content has changed are searched, so an empty scene needs little CPU time."""

import cmath
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.camera.frame import Frame
from gazed.head.face import Face, FaceFinder
from gazed.numeric.arrays import FloatArray, Pixels
from gazed.rig import Rig

DEFAULT_MAX_DISTANCE_MM = 1000.0  # of a face, if the rig has no head box
MAX_TILE_SIDE_MM = 1000.0  # at the distance of the face; in a larger tile the face is too small to detect
HEAD_MARGIN_MM = 130.0  # from the midpoint of the eyes to the chin
MAX_PYRAMID_LEVEL = 2
TILE_STRIDE_FRACTION = 0.7  # with 30% overlap, a face too small for the previous level is entirely inside one tile
SEARCH_ROLLS_DEG = (0.0, 90.0, -90.0)  # one is searched per frame
# Token bucket rate, at which a constantly changing scene costs less than a tracked face. The burst is 1 s of tokens.
MAX_TILES_PER_S = 18.0
IDLE_SEARCH_INTERVAL_S = 1.0  # in a static scene, one tile is searched per interval
THUMBNAIL_SIDE_PX = 64
REFERENCES_PER_ROLL = 2  # idle LEDs flash, so a static scene alternates between an illuminated and a dark image
CHANGE_BLOCK_PX = 3
MIN_INTENSITY_CHANGE = 3.0  # grey levels
CHANGE_NOISE_FACTOR = 2.5


class SearchTile(NamedTuple):
    x: float  # centre
    y: float
    side_px: float


class SearchArea(NamedTuple):
    tiles: list[SearchTile]  # by descending size
    upright_deg: float  # rotation of a tile in which the expected face is upright
    is_rate_limited: bool


@dataclass(slots=True)
class FaceSearchState:
    """The state of the search in one `SearchArea`."""

    # For each roll, the thumbnails of the frames that were searched last, newest first.
    references: list[list[FloatArray]] = field(default_factory=lambda: [[] for _ in SEARCH_ROLLS_DEG])
    roll_index: int = 0
    idle_search_count: int = 0
    last_search_s: float = -math.inf
    token_count: float = 0.0  # at `last_search_s`; negative after a burst


def search_faces(
    detector: FaceFinder, frame: Frame, area: SearchArea, search_state: FaceSearchState
) -> Iterator[list[Face]]:
    """Yield the faces of each tile size, and update `search_state`.

    The largest tiles, which contain the nearest faces, come first. Each size is searched only when it is requested.
    """
    elapsed_s = abs(frame.time_s - search_state.last_search_s)
    max_token_count = MAX_TILES_PER_S + len(area.tiles) * len(SEARCH_ROLLS_DEG)
    token_count = min(search_state.token_count + MAX_TILES_PER_S * elapsed_s, max_token_count)
    if area.is_rate_limited and token_count < 0:
        return
    roll_deg, tiles = _select_changed_tiles(frame.pixels, area.tiles, search_state)
    if not tiles and elapsed_s > IDLE_SEARCH_INTERVAL_S:
        roll_deg, tiles = _select_idle_tile(area.tiles, search_state)
    if tiles:
        search_state.last_search_s = frame.time_s
        search_state.token_count = token_count - len(tiles)
    angle_deg = area.upright_deg + roll_deg
    for _, level_tiles in itertools.groupby(tiles, key=lambda tile: tile.side_px):
        yield [face for tile in level_tiles for face in detector.search(frame.pixels, *tile, angle_deg)]


def _select_changed_tiles(
    pixels: Pixels, tiles: list[SearchTile], search_state: FaceSearchState
) -> tuple[float, list[SearchTile]]:
    """Return the current roll and the `tiles` that differ from all reference thumbnails of that roll, and advance to
    the next roll.
    """
    stride = math.ceil(max(pixels.shape) / THUMBNAIL_SIDE_PX)
    thumbnail = pixels[::stride, ::stride].astype(np.float32)
    roll_deg = SEARCH_ROLLS_DEG[search_state.roll_index]
    reference_thumbnails = search_state.references[search_state.roll_index]
    for reference_thumbnail in reference_thumbnails:
        if tiles:
            mask = _compute_change_mask(thumbnail, reference_thumbnail)
            tiles = [tile for tile in tiles if _crop_mask(mask, tile, stride).any()] if mask.any() else []
    if tiles:
        reference_thumbnails[:] = [thumbnail, *reference_thumbnails][:REFERENCES_PER_ROLL]
    if tiles or search_state.roll_index:  # a static scene stays at the upright roll, so that a change searches it first
        search_state.roll_index = (search_state.roll_index + 1) % len(SEARCH_ROLLS_DEG)
    return roll_deg, tiles


def _select_idle_tile(tiles: list[SearchTile], search_state: FaceSearchState) -> tuple[float, list[SearchTile]]:
    """Return the next roll and tile in round-robin order."""
    cycle_count, tile_index = divmod(search_state.idle_search_count, len(tiles))
    search_state.idle_search_count += 1
    return SEARCH_ROLLS_DEG[cycle_count % len(SEARCH_ROLLS_DEG)], [tiles[tile_index]]


def _compute_change_mask(thumbnail: FloatArray, reference_thumbnail: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the pixels at which `thumbnail` differs from `reference_thumbnail`.

    The local mean difference must exceed `MIN_INTENSITY_CHANGE` plus `CHANGE_NOISE_FACTOR` times the noise level.
    """
    difference_image = thumbnail - reference_thumbnail
    block_means = cv2.blur(difference_image, (CHANGE_BLOCK_PX, CHANGE_BLOCK_PX), borderType=cv2.BORDER_CONSTANT)
    noise_level = cv2.norm(difference_image, block_means, cv2.NORM_L1) / difference_image.size
    return np.abs(block_means) > MIN_INTENSITY_CHANGE + CHANGE_NOISE_FACTOR * noise_level


def _crop_mask(mask: NDArray[np.bool_], tile: SearchTile, stride: int) -> NDArray[np.bool_]:
    left_column, top_row, right_column, bottom_row = (
        max(math.ceil((centre + sign * tile.side_px / 2) / stride), 0)
        for sign in (-1, 1)
        for centre in (tile.x, tile.y)
    )
    return mask[top_row:bottom_row, left_column:right_column]


def compute_search_area(rig: Rig) -> SearchArea:
    """Tile the projection of `rig.head_box`, so that its most distant face is detectable.

    The smallest tiles span at most `MAX_TILE_SIDE_MM` at that distance.
    """
    camera = rig.camera
    min_corner_px, max_corner_px = np.zeros(2), np.array(camera.size_px, float)
    max_distance_mm = DEFAULT_MAX_DISTANCE_MM
    if head_box := rig.head_box:
        corners_mm = (head_box.corners_mm - camera.position_mm) @ camera.axes.T
        max_distance_mm = max(float(corners_mm[:, 2].max()), HEAD_MARGIN_MM)
        if corners_mm[:, 2].min() > HEAD_MARGIN_MM:  # otherwise the box extends to or behind the camera
            margins_mm = -HEAD_MARGIN_MM, HEAD_MARGIN_MM
            normalized_points = np.vstack(
                [(corners_mm[:, :2] + margin_mm) / corners_mm[:, 2:] for margin_mm in margins_mm]
            )
            corners_px = normalized_points * camera.focal_px + camera.principal_px
            if camera.is_fisheye:  # it images an off-axis box nearer to the centre
                rays = normalized_points @ camera.axes[:2] + camera.axes[2]
                corners_px = np.vstack([corners_px, camera.project_points(camera.position_mm + rays)])
            min_corner_px, max_corner_px = (
                np.clip(corners_px.min(0), 0, max_corner_px - 1),
                np.clip(corners_px.max(0), 1, max_corner_px),
            )
    up_x, up_y = camera.axes[:2, 1].tolist()
    upright_angle_deg = math.degrees(math.atan2(up_x, -up_y))
    tiles = compute_tile_pyramid(
        min_corner_px, max_corner_px, MAX_TILE_SIDE_MM * camera.focal_px[0] / max_distance_mm, upright_angle_deg
    )
    return SearchArea(tiles, upright_angle_deg, is_rate_limited=True)


def compute_tile_pyramid(
    min_corner_px: FloatArray, max_corner_px: FloatArray, target_side_px: float, angle_deg: float = 0.0
) -> list[SearchTile]:
    """Cover the rectangle from `min_corner_px` to `max_corner_px` with levels of overlapping squares rotated by
    `angle_deg`.

    The first level is one square. The side is halved at each level until it is at most `target_side_px`.
    """
    centre = complex(*(min_corner_px + max_corner_px) / 2)
    width, height = (max_corner_px - min_corner_px).tolist()
    rotation = cmath.rect(1, math.radians(angle_deg))
    cos, sin = abs(rotation.real), abs(rotation.imag)
    extents_px = width * cos + height * sin, width * sin + height * cos
    tiles = []
    for pyramid_level in range(MAX_PYRAMID_LEVEL + 1):
        side_px = max(extents_px) / 2**pyramid_level
        offsets_x, offsets_y = (_compute_tile_offsets(extent_px - side_px, side_px) for extent_px in extents_px)
        positions_px = [centre + rotation * complex(x, y) for y in offsets_y for x in offsets_x]
        tiles += [SearchTile(position_px.real, position_px.imag, side_px) for position_px in positions_px]
        if side_px <= target_side_px:
            break
    return tiles


def _compute_tile_offsets(range_px: float, side_px: float) -> list[float]:
    """Return evenly spaced tile centres that span `range_px` symmetrically about 0."""
    if range_px < 1:
        return [0.0]
    tile_count = math.ceil(range_px / (TILE_STRIDE_FRACTION * side_px)) + 1
    return list(np.linspace(-range_px / 2, range_px / 2, tile_count))
