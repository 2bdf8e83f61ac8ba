"""Rabba's pupil detector (chapter 3): the centroid of a pruned graph of dark points, refined along four chords.

The vertices (3.1.1 to 3.1.4) are corners, reflections and dark pixels inside an ellipse around the eye. As in the
thesis, the algorithm operates on darkness: a higher value is a darker pixel.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.eyes.classic.glints import find_glint_candidates
from gazed.eyes.classic.measurements import compute_edge_contrast, compute_ellipse_axes, find_subpixel_peak
from gazed.eyes.classic.preprocessing import MAX_IRIS_RADIUS_MM, PreprocessedEye, make_ellipse_mask
from gazed.eyes.classic.pupil_validation import validate_pupil
from gazed.eyes.features import EyeRegion, Pupil
from gazed.imaging.interpolation import sample_bilinear
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

EYE_ELLIPSE_AXES_MM = (34.0, 22.0)  # contains any eye, but not also its brow
BORDER_MARGIN_MM = 3.5  # a dark region that the image border truncates is indistinguishable from a pupil
MAX_CORNERS = 60
DARK_VERTEX_COUNT = 40
DARK_AREA_MM2 = 12.0  # dark vertices are sampled from the darkest pixels of this total area, that of a medium pupil

NEIGHBOURHOOD_SIDE_MM = 2.0  # around a vertex; the diameter of a small pupil
RETAINED_VERTEX_FRACTION = 0.3  # section 3.1.5
MIN_RETAINED_VERTICES = 30
MIN_EDGE_WEIGHT_RATIO = 0.85  # to the darker endpoint's neighbourhood; an edge across iris or sclera is brighter
MAX_SUBGRAPHS = 3
SAMPLES_PER_EDGE = 12

REFINEMENT_ITERATIONS = 4
RAY_COUNT = 8
RAY_STEP_PX = 0.5
EDGE_SEARCH_STEPS = 4
HALF_WEIGHT_CONTRAST = 0.15  # a contrast to the ray's start that halves the weight of any edge beyond it
MAX_CHORD_DISAGREEMENT_FRACTION = 0.12  # of the minor axis; above it the contour is not an ellipse
MIN_IRIS_RADIUS_MM = 3.5  # allowing for eyelid occlusion and foreshortening


def detect_pupil_by_graph(eye: PreprocessedEye) -> Pupil | None:
    side_px = round(NEIGHBOURHOOD_SIDE_MM * eye.region.px_per_mm) | 1
    darkness_map = _compute_darkness(eye)
    mean_darkness = np.asarray(cv2.blur(darkness_map, (side_px, side_px)), np.uint8)
    vertices = _select_vertices(eye, mean_darkness)
    if not len(vertices):
        return None
    darkest_first = np.argsort(mean_darkness[vertices[:, 1], vertices[:, 0]], kind="stable")[::-1]
    vertices = vertices[darkest_first[: max(MIN_RETAINED_VERTICES, round(RETAINED_VERTEX_FRACTION * len(vertices)))]]
    edge_weights = _compute_edge_weights(darkness_map, vertices.astype(float))
    subgraphs = [
        vertices[mask] for mask in _find_subgraphs(edge_weights, mean_darkness[vertices[:, 1], vertices[:, 0]])
    ]
    centroids = [  # equation 3.7
        np.average(points, axis=0, weights=1.0 + darkness_map[points[:, 1], points[:, 0]]).tolist()
        for points in subgraphs
    ]
    # If there is no edge at a pupil's radius, the limbus gives the same centre.
    for min_radius_px in (eye.pupil_radius_range_px[0], MIN_IRIS_RADIUS_MM * eye.region.px_per_mm):
        for x, y in centroids:
            if pupil := _refine_along_chords(eye, x, y, min_radius_px):
                return pupil
    return None


def _compute_darkness(eye: PreprocessedEye) -> GreyImage:
    """Return each pixel's darkness relative to both its row and its column, which suppresses brows and shadows."""
    kernel_size_px = round(2 * MAX_IRIS_RADIUS_MM * eye.region.px_per_mm) | 1
    line = np.ones((1, kernel_size_px), np.uint8)
    background_image = cv2.min(*(cv2.morphologyEx(eye.opened, cv2.MORPH_CLOSE, kernel) for kernel in (line, line.T)))
    return np.asarray(
        cv2.bitwise_not(cv2.divide(eye.opened, cv2.max(background_image, np.ones_like(background_image)), scale=255))
    )


def _select_vertices(eye: PreprocessedEye, mean_darkness: GreyImage) -> NDArray[np.intp]:
    """Return rows of (x, y). `mean_darkness` is the darkness averaged over each pixel's neighbourhood."""
    region = eye.region
    detected_corners = cv2.goodFeaturesToTrack(eye.sharpened, MAX_CORNERS, 0.02, region.px_per_mm, mask=eye.search_mask)
    corners_px = np.empty((0, 2)) if detected_corners is None else np.asarray(detected_corners, float).reshape(-1, 2)
    x, y = locate_eye_ellipse(region, corners_px)
    mask = make_ellipse_mask(eye.raw.shape, replace(region, x=x, y=y), EYE_ELLIPSE_AXES_MM) & eye.search_mask
    cv2.rectangle(mask, (0, 0), mask.shape[::-1], 0, round(2 * BORDER_MARGIN_MM * region.px_per_mm) + 1)
    glints = find_glint_candidates(eye, x, y, EYE_ELLIPSE_AXES_MM[1] / 2 * region.px_per_mm)
    glint_positions_px = np.reshape([(glint.x, glint.y) for glint in glints], (-1, 2))
    points = np.rint(np.vstack([corners_px, glint_positions_px])).astype(np.intp)
    dark_pixels = _sample_dark_pixels(mean_darkness & mask, region.px_per_mm)
    return np.vstack([points[mask[points[:, 1], points[:, 0]] > 0], dark_pixels])


def locate_eye_ellipse(region: EyeRegion, corners_px: FloatArray) -> tuple[float, float]:
    """Return the centre at which the eye ellipse contains the most `corners_px`, by a greedy search."""
    if not len(corners_px):
        return region.x, region.y
    angle_rad = math.radians(region.angle_deg)
    x_axis = complex(math.cos(angle_rad), math.sin(angle_rad))
    semi_major_px, semi_minor_px = (axis_mm / 2 * region.px_per_mm for axis_mm in EYE_ELLIPSE_AXES_MM)
    # In the coordinates of `points`, the ellipse is a unit circle and the real axis is along the eye.
    derotated_corners = (corners_px[:, 0] + 1j * corners_px[:, 1]) / x_axis
    points = derotated_corners.real / semi_major_px + 1j * derotated_corners.imag / semi_minor_px
    inlier_mask = np.abs(points - points.mean()) <= 1
    while inlier_mask.any():
        centre = points[inlier_mask].mean()
        # The candidates are this centre, and its smallest horizontal shift that covers each outlier's column.
        outlier_offsets = points[~inlier_mask].real - centre.real
        shifts = np.append(0.0, outlier_offsets - np.clip(outlier_offsets, -0.8, 0.8))
        candidate_inliers = np.abs(points - (centre + shifts)[:, None]) <= 1
        best_inliers = candidate_inliers[np.argmax(candidate_inliers.sum(axis=1))]
        if best_inliers.sum() <= inlier_mask.sum():
            centre_px = complex(centre.real * semi_major_px, centre.imag * semi_minor_px) * x_axis
            return centre_px.real, centre_px.imag
        inlier_mask = best_inliers
    return region.x, region.y


def _sample_dark_pixels(darkness_map: GreyImage, px_per_mm: float) -> NDArray[np.intp]:
    """Sample the darkest pixels. A fixed stride replaces the thesis's random sample, so replay is deterministic."""
    cumulative_counts = np.cumsum(cv2.calcHist([darkness_map], [0], None, [256], [0, 256]).ravel()[::-1])
    threshold = 255 - int(np.searchsorted(cumulative_counts, DARK_AREA_MM2 * px_per_mm**2))
    rows, columns = np.divmod(np.flatnonzero(darkness_map >= max(threshold, 1)), darkness_map.shape[1])
    return np.column_stack([columns, rows])[:: max(1, len(rows) // DARK_VERTEX_COUNT)]


@jit_compile
def _compute_edge_weights(darkness_map: GreyImage, vertices: FloatArray) -> FloatArray:
    """Return the mean darkness along each edge of the complete graph."""
    weights = np.zeros((len(vertices), len(vertices)))
    for first_index in range(len(vertices)):
        x, y = vertices[first_index, 0], vertices[first_index, 1]
        for second_index in range(first_index):
            dx, dy = vertices[second_index, 0] - x, vertices[second_index, 1] - y
            darkness_sum = 0.0
            for index in range(SAMPLES_PER_EDGE):
                fraction = (index + 0.5) / SAMPLES_PER_EDGE
                darkness_sum += darkness_map[int(y + fraction * dy + 0.5), int(x + fraction * dx + 0.5)]
            weights[first_index, second_index] = weights[second_index, first_index] = darkness_sum / SAMPLES_PER_EDGE
    return weights


def _find_subgraphs(edge_weights: FloatArray, vertex_darkness: GreyImage) -> Iterator[NDArray[np.bool_]]:
    """Prune the bright edges, then yield the mask of the darkest unassigned vertex and its unassigned neighbours."""
    adjacency_matrix = edge_weights >= MIN_EDGE_WEIGHT_RATIO * np.maximum.outer(vertex_darkness, vertex_darkness)
    unassigned_mask = np.ones(len(adjacency_matrix), bool)
    for _ in range(MAX_SUBGRAPHS):
        if not unassigned_mask.any():
            return
        member_mask = np.arange(len(adjacency_matrix)) == np.argmax(unassigned_mask)
        member_mask |= adjacency_matrix[member_mask].any(axis=0) & unassigned_mask
        yield member_mask
        unassigned_mask &= ~member_mask


def _refine_along_chords(eye: PreprocessedEye, x: float, y: float, min_radius_px: float) -> Pupil | None:
    """Move (x, y) to the midpoints of four chords (3.1.6), and fit an ellipse to their lengths.

    The suffixes 0, 45, 90 and 135 are the angles of the chords, clockwise from the x axis.
    """
    image = np.asarray(cv2.blur(eye.opened, (3, 3)), np.uint8)
    max_radius_px = MAX_IRIS_RADIUS_MM * eye.region.px_per_mm + 2
    for _ in range(REFINEMENT_ITERATIONS):
        radii_px = _cast_rays(image, x, y, min_radius_px, max_radius_px)
        offset_0, offset_45, offset_90, offset_135 = ((radii_px[:4] - radii_px[4:]) / 2).tolist()
        axial_shift = offset_0, offset_90
        diagonal_shift = (offset_45 - offset_135) / math.sqrt(2), (offset_45 + offset_135) / math.sqrt(2)
        x += (axial_shift[0] + diagonal_shift[0]) / 2  # equation 3.10
        y += (axial_shift[1] + diagonal_shift[1]) / 2
    # On an ellipse, 1 / radius**2 is a quadratic form of the direction, whose inverse gives the second moments.
    form_0, form_45, form_90, form_135 = (4 / (radii_px[:4] + radii_px[4:]) ** 2).tolist()
    mean = (form_0 + form_45 + form_90 + form_135) / 4
    stretch = (form_0 - form_90) / 2
    shear = (form_45 - form_135) / 2
    determinant = 4 * (mean**2 - stretch**2 - shear**2)
    if determinant <= 0:
        return None
    major_axis_px, minor_axis_px, angle_deg = compute_ellipse_axes(
        (mean - stretch) / determinant, -shear / determinant, (mean + stretch) / determinant
    )
    shift_difference_px = math.dist(axial_shift, diagonal_shift)
    if not shift_difference_px < 1 + MAX_CHORD_DISAGREEMENT_FRACTION * minor_axis_px:
        return None
    return validate_pupil(eye, Pupil(x, y, major_axis_px, minor_axis_px, angle_deg, shift_difference_px / 2))


@jit_compile
def _cast_rays(image: GreyImage, x: float, y: float, min_radius_px: float, max_radius_px: float) -> FloatArray:
    """Return the distance to the strongest dark-to-bright edge on each ray, clockwise from the x axis."""
    step_count = int(max_radius_px / RAY_STEP_PX)
    first_step = min(int(min_radius_px / RAY_STEP_PX), step_count - 1)
    scores = np.zeros((RAY_COUNT, step_count))
    gradients = np.zeros((RAY_COUNT, step_count))
    total_scores = np.zeros(step_count)
    for ray_index in range(RAY_COUNT):
        angle_rad = 2 * math.pi * ray_index / RAY_COUNT
        dx, dy = RAY_STEP_PX * math.cos(angle_rad), RAY_STEP_PX * math.sin(angle_rad)
        start_intensity = sample_bilinear(image, x + first_step * dx / 2, y + first_step * dy / 2)
        for step_index in range(step_count):
            half_width = 2 + step_index / 8  # a larger contour has a wider edge
            inner_intensity = sample_bilinear(
                image, x + (step_index - half_width) * dx, y + (step_index - half_width) * dy
            )
            outer_intensity = sample_bilinear(
                image, x + (step_index + half_width) * dx, y + (step_index + half_width) * dy
            )
            # Reduce the weight of an edge whose inner side is already brighter than the start, such as the limbus.
            inner_contrast = max(compute_edge_contrast(start_intensity, inner_intensity), 0.0)
            scores[ray_index, step_index] = compute_edge_contrast(inner_intensity, outer_intensity) / (
                1 + (inner_contrast / HALF_WEIGHT_CONTRAST) ** 2
            )
            gradients[ray_index, step_index] = (outer_intensity - inner_intensity) / half_width
            total_scores[step_index] += scores[ray_index, step_index]
    # Reduce the weight of an edge far from the consensus radius, since one ray may hit an eyelash or an eyelid.
    consensus_step = find_subpixel_peak(total_scores, first_step)
    radii_px = np.empty(RAY_COUNT)
    for ray_index in range(RAY_COUNT):
        for step_index in range(step_count):
            scores[ray_index, step_index] /= 1 + (step_index / consensus_step - 1) ** 2 * 4
        # The contrast selects the edge but is biased inwards, so the position is taken from the gradient's peak.
        edge_step = int(find_subpixel_peak(scores[ray_index], first_step // 2 + 1))
        peak_step = find_subpixel_peak(gradients[ray_index, : edge_step + EDGE_SEARCH_STEPS], max(edge_step - 1, 1))
        radii_px[ray_index] = RAY_STEP_PX * peak_step
    return radii_px
