"""Brousseau's pupil detector (5.2): the mean of edgel voting and flood fill, if the two agree.

In edgel voting (5.2.2), each gradient votes for the centres of the dark circles on which it could lie.

In flood fill ("flat fill", 5.2.3), a dark region grows from a seed, one grey level at a time. The thesis stops at the
first decrease in compactness, but noise inside the pupil causes such decreases. Here the region grows to the maximum
pupil size, and the best level is selected afterwards.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.eyes.classic.measurements import (
    INTENSITY_OFFSET,
    compute_edge_contrast,
    compute_ellipse_axes,
    find_subpixel_peak,
)
from gazed.eyes.classic.preprocessing import PreprocessedEye
from gazed.eyes.classic.pupil_validation import validate_pupil
from gazed.eyes.features import Pupil
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

MAX_DISAGREEMENT_PX = 2.0  # between the two methods, in centre and in radius
MIN_COMPACTNESS = 0.7

MAX_CIRCLES = 3
MIN_GRADIENT_ALIGNMENT = math.cos(math.radians(30))  # between an edgel's gradient and the radial direction
MIN_DETERMINANT_RATIO = 0.05  # to the squared trace; below it the lines are too nearly parallel to intersect
MID_GREY_LEVEL = 128
# In log intensity, the edge between a black pupil and a dark iris is stronger than that between iris and sclera.
_LOG_LOOKUP_TABLE = np.log(np.arange(256, dtype=np.float32) + INTENSITY_OFFSET)

LEVEL_COUNT = 256
UNVISITED, QUEUED = LEVEL_COUNT, LEVEL_COUNT + 1  # markers in the map of fill levels
EDGE_HALF_WIDTH_PX = 0.75  # the edge contrast is evaluated over this change of radius in each direction


class _VotedCircle(NamedTuple):
    x: float
    y: float
    radius_px: float


class _FilledRegion(NamedTuple):
    x: float
    y: float
    major_px: float
    minor_px: float
    angle_deg: float
    compactness: float  # Polsby-Popper score: 1 for a circle

    @property
    def radius_px(self) -> float:
        return math.sqrt(self.major_px * self.minor_px) / 2


def detect_pupil_by_rules(eye: PreprocessedEye) -> Pupil | None:
    for circle in _detect_circles(eye):
        region = _fill_dark_region(eye, circle.x, circle.y)
        if region is None or region.compactness < MIN_COMPACTNESS:
            continue
        distance_px = math.hypot(circle.x - region.x, circle.y - region.y)
        if max(distance_px, abs(circle.radius_px - region.radius_px)) > MAX_DISAGREEMENT_PX:
            continue
        x, y = (circle.x + region.x) / 2, (circle.y + region.y) / 2
        candidate_pupil = Pupil(x, y, region.major_px, region.minor_px, region.angle_deg, distance_px / 2)
        if pupil := validate_pupil(eye, candidate_pupil):
            return pupil
    return None


def _detect_circles(eye: PreprocessedEye) -> Iterator[_VotedCircle]:
    """Yield the circles with the most votes, in descending order."""
    log_image = cv2.LUT(eye.opened, _LOG_LOOKUP_TABLE)
    gradient_x = np.asarray(cv2.Sobel(log_image, cv2.CV_32F, 1, 0, scale=1 / 8), np.float32)
    gradient_y = np.asarray(cv2.Sobel(log_image, cv2.CV_32F, 0, 1, scale=1 / 8), np.float32)
    min_radius_px, max_radius_px = eye.pupil_radius_range_px
    min_magnitude = eye.noise_sigma / 2 / MID_GREY_LEVEL
    votes = np.zeros_like(gradient_x)
    _accumulate_votes(gradient_x, gradient_y, eye.search_mask, min_radius_px, max_radius_px, min_magnitude, votes)
    # The gradient lines of an ellipse or a noisy edge pass near its centre, not through it.
    smoothed_votes = cv2.GaussianBlur(votes, (0, 0), max_radius_px / 12)
    for _ in range(MAX_CIRCLES):
        _, max_votes, _, (column, row) = cv2.minMaxLoc(smoothed_votes)
        if max_votes <= 0:
            return
        x, y = float(column), float(row)
        for _ in range(2):
            radius_px = _estimate_radius(gradient_x, gradient_y, x, y, min_radius_px, max_radius_px)
            x, y = _refine_centre(gradient_x, gradient_y, x, y, radius_px)
        yield _VotedCircle(x, y, radius_px)
        cv2.circle(smoothed_votes, (column, row), round(max_radius_px / 2), 0, cv2.FILLED)


@jit_compile
def _accumulate_votes(
    gradient_x: FloatArray,
    gradient_y: FloatArray,
    mask: GreyImage,
    min_radius_px: float,
    max_radius_px: float,
    min_magnitude: float,
    votes: FloatArray,
) -> None:
    """Add each edgel's gradient magnitude to `votes` along its line, towards the darker side."""
    height, width = votes.shape
    for row in range(height):
        for column in range(width):
            magnitude_squared = gradient_x[row, column] ** 2 + gradient_y[row, column] ** 2
            if magnitude_squared < min_magnitude**2 or not mask[row, column]:
                continue
            magnitude = math.sqrt(magnitude_squared)
            step_x, step_y = gradient_x[row, column] / magnitude, gradient_y[row, column] / magnitude
            for distance_px in range(int(min_radius_px), int(max_radius_px) + 1):
                x, y = column + 0.5 - distance_px * step_x, row + 0.5 - distance_px * step_y
                if not (0 <= x < width and 0 <= y < height):
                    break
                votes[int(y), int(x)] += magnitude


@jit_compile
def _estimate_radius(
    gradient_x: FloatArray, gradient_y: FloatArray, x: float, y: float, min_radius_px: float, max_radius_px: float
) -> float:
    """Return the radius with the highest mean radial gradient.

    The mean distance of the voting edgels would be biased by iris edges.
    """
    height, width = gradient_x.shape
    profile = np.zeros(int(max_radius_px) + 3)
    for row in range(max(0, int(y - max_radius_px)), min(height, int(y + max_radius_px) + 2)):
        for column in range(max(0, int(x - max_radius_px)), min(width, int(x + max_radius_px) + 2)):
            dx, dy = column - x, row - y
            distance_px = math.sqrt(dx**2 + dy**2)
            if 1 <= distance_px < max_radius_px + 1:
                radial_gradient = (gradient_x[row, column] * dx + gradient_y[row, column] * dy) / distance_px
                bin_index = int(distance_px)
                profile[bin_index] += (bin_index + 1 - distance_px) * radial_gradient / distance_px
                profile[bin_index + 1] += (distance_px - bin_index) * radial_gradient / distance_px
    return find_subpixel_peak(profile, int(min_radius_px))


@jit_compile
def _refine_centre(
    gradient_x: FloatArray, gradient_y: FloatArray, x: float, y: float, radius_px: float
) -> tuple[float, float]:
    """Return the least-squares intersection of the gradient lines of the edgels on the circle."""
    height, width = gradient_x.shape
    half_band_px = 2 + radius_px / 4
    outer_radius_px = radius_px + half_band_px
    xx = xy = yy = rhs_x = rhs_y = 0.0
    for row in range(max(0, int(y - outer_radius_px)), min(height, int(y + outer_radius_px) + 2)):
        for column in range(max(0, int(x - outer_radius_px)), min(width, int(x + outer_radius_px) + 2)):
            dx, dy = column - x, row - y
            gx, gy = gradient_x[row, column], gradient_y[row, column]
            distance_px = math.sqrt(dx * dx + dy * dy)
            magnitude = math.sqrt(gx * gx + gy * gy)
            is_in_band = abs(distance_px - radius_px) < half_band_px
            if is_in_band and gx * dx + gy * dy > MIN_GRADIENT_ALIGNMENT * distance_px * magnitude:
                residual = (gx * dy - gy * dx) / magnitude
                xx += gy * gy / magnitude
                xy -= gx * gy / magnitude
                yy += gx * gx / magnitude
                rhs_x -= gy * residual
                rhs_y += gx * residual
    determinant = xx * yy - xy * xy
    if determinant <= MIN_DETERMINANT_RATIO * (xx + yy) ** 2:
        return x, y
    return x + (yy * rhs_x - xy * rhs_y) / determinant, y + (xx * rhs_y - xy * rhs_x) / determinant


def _fill_dark_region(eye: PreprocessedEye, x: float, y: float) -> _FilledRegion | None:
    """Flood-fill from the seed (x, y), and return the ellipse of the region at its most stable, compact level."""
    height, width = eye.opened.shape
    if not (0 <= round(x) < width and 0 <= round(y) < height):
        return None
    min_radius_px, max_radius_px = eye.pupil_radius_range_px
    fill_levels = np.full((height + 2, width + 2), UNVISITED, np.int16)  # padded by one pixel
    radii_px, compactness = np.zeros(LEVEL_COUNT), np.zeros(LEVEL_COUNT)
    last_level = _grow_region(eye.opened, round(x), round(y), max_radius_px, fill_levels, radii_px, compactness)
    inner_level, edge_level, outer_level = _select_edge_levels(radii_px, compactness, last_level, min_radius_px)
    if edge_level < 0:
        return None
    # Edge pixels are weighted by their darkness, which gives subpixel precision.
    coverage = np.minimum(np.maximum(outer_level + 1 - fill_levels[1:-1, 1:-1], 0), outer_level + 1 - inner_level)
    moments = cv2.moments(coverage.astype(np.float32))
    mass = moments["m00"]
    axes = compute_ellipse_axes(moments["mu20"] / mass, moments["mu11"] / mass, moments["mu02"] / mass)
    return _FilledRegion(moments["m10"] / mass, moments["m01"] / mass, *axes, compactness[edge_level])


@jit_compile
def _grow_region(
    image: GreyImage,
    seed_x: int,
    seed_y: int,
    max_radius_px: float,
    fill_levels: NDArray[np.int16],
    radii_px: FloatArray,
    compactness: FloatArray,
) -> int:
    """Record the level at which each pixel is filled, and the radius and compactness at each level.

    Return the last complete level.
    """
    height, width = image.shape
    frontier = np.empty(height * width, np.int64)
    frontier[0] = seed_y * width + seed_x
    frontier_size = 1
    area = 0
    perimeter = 0.0
    for grey_level in range(int(image[seed_y, seed_x]), LEVEL_COUNT):
        index = 0
        while index < frontier_size:
            y, x = divmod(frontier[index], width)
            if image[y, x] > grey_level:
                index += 1
                continue
            frontier_size -= 1
            frontier[index] = frontier[frontier_size]
            fill_levels[y + 1, x + 1] = grey_level
            area += 1
            if area > math.pi * max_radius_px**2 * 1.2:
                return grey_level - 1
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    if not (dx or dy):
                        continue
                    is_diagonal = dx != 0 and dy != 0
                    # Crofton's formula estimates a perimeter from the grid lines that cross it.
                    crossing_length = math.pi / 8 * (math.sqrt(0.5) if is_diagonal else 1.0)
                    neighbour_level = fill_levels[y + 1 + dy, x + 1 + dx]
                    perimeter += -crossing_length if neighbour_level < LEVEL_COUNT else crossing_length
                    is_inside = 0 <= x + dx < width and 0 <= y + dy < height
                    if neighbour_level == UNVISITED and is_inside and not is_diagonal:
                        fill_levels[y + 1 + dy, x + 1 + dx] = QUEUED
                        frontier[frontier_size] = (y + dy) * width + x + dx
                        frontier_size += 1
        radii_px[grey_level] = math.sqrt(area / math.pi)
        compactness[grey_level] = 4 * math.pi * area / perimeter**2
    return LEVEL_COUNT - 1


@jit_compile
def _select_edge_levels(
    radii_px: FloatArray, compactness: FloatArray, last_level: int, min_radius_px: float
) -> tuple[int, int, int]:
    """Return the levels just inside, at and just outside the edge where a compact region grows most slowly.

    All three are -1 if there is no such edge.
    """
    best_levels = (-1, -1, -1)
    best_score = 0.0
    for grey_level in range(last_level + 1):
        if radii_px[grey_level] < min_radius_px:
            continue
        inner_level = outer_level = grey_level
        while inner_level > 0 and radii_px[inner_level - 1] > radii_px[grey_level] - EDGE_HALF_WIDTH_PX:
            inner_level -= 1
        while outer_level < last_level and radii_px[outer_level + 1] < radii_px[grey_level] + EDGE_HALF_WIDTH_PX:
            outer_level += 1
        score = compute_edge_contrast(inner_level, outer_level + 1.0) * min(compactness[grey_level], 1.0) ** 2
        if score > best_score:
            best_levels = (inner_level, grey_level, outer_level)
            best_score = score
    return best_levels
