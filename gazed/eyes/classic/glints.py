"""Brousseau's glint detection (5.2.4): bright connected components, matched to the pattern that the rig predicts."""

import cmath
import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.eyes.classic.preprocessing import PreprocessedEye
from gazed.eyes.features import MAX_GLINTS, EyeRegion, Glint, Pupil
from gazed.imaging.patches import SATURATION_LEVEL, crop_window
from gazed.numeric.arrays import GreyImage
from gazed.numeric.jit import jit_compile
from gazed.rig import MAX_LEDS, Rig

CORNEA_RADIUS_MM = 7.8
MAX_GLINT_DISTANCE_MM = 6.0  # from the pupil; reflections further away are on the tear film or the sclera
# Thresholds of the top-hat response, which is the image minus its opening.
MIN_TOP_HAT = 20.0  # grey levels
MIN_TOP_HAT_TO_NOISE = 8.0
MIN_TOP_HAT_FRACTION = 0.4  # of the highest response
MIN_AMPLITUDE_TO_BACKGROUND = 0.5  # a glint exceeds this ratio, and iris texture does not
MAX_ANGLE_ERROR_DEG = 7.5
MAX_SCALE_RATIO = 1.6  # corneal radii vary, and the head tracker's distance is approximate
MIN_SIGMA_PX = 0.08


def detect_glints(eye: PreprocessedEye, pupil: Pupil, glint_pattern_mm: Sequence[complex]) -> list[Glint]:
    """Return the glints by descending amplitude.

    `glint_pattern_mm` is from `predict_glint_pattern`, or empty with no rig.
    """
    candidates = find_glint_candidates(eye, pupil.x, pupil.y, MAX_GLINT_DISTANCE_MM * eye.region.px_per_mm)
    if not glint_pattern_mm or len(candidates) < 2:
        return candidates[:MAX_LEDS]
    if len(glint_pattern_mm) == 1:
        return candidates[:1]
    return _match_pattern(candidates, [offset_mm * eye.region.px_per_mm for offset_mm in glint_pattern_mm])


def predict_glint_pattern(rig: Rig, region: EyeRegion) -> list[complex]:
    """Return each LED's glint offset from the corneal centre, as x + iy in millimetres along the image axes."""
    camera = rig.camera
    (fx, fy), (cx, cy) = camera.focal_px, camera.principal_px
    eye_position_mm = np.array([(region.x - cx) / fx, (region.y - cy) / fy, 1.0]) * fx / region.px_per_mm
    to_leds_mm = (rig.led_positions_mm - camera.position_mm) @ camera.axes.T - eye_position_mm
    normals = to_leds_mm / np.linalg.norm(to_leds_mm, axis=1, keepdims=True) - eye_position_mm / np.linalg.norm(
        eye_position_mm
    )
    points_mm = eye_position_mm + CORNEA_RADIUS_MM * normals / np.linalg.norm(normals, axis=1, keepdims=True)
    return [
        complex(x / z * eye_position_mm[2] - eye_position_mm[0], y / z * eye_position_mm[2] - eye_position_mm[1])
        for x, y, z in points_mm.tolist()
    ]


def find_glint_candidates(eye: PreprocessedEye, x: float, y: float, radius_px: float) -> list[Glint]:
    """Return up to `MAX_GLINTS` bright components within `radius_px` of (`x`, `y`).

    They are sorted by descending amplitude.
    """
    sharpened_crop, left_px, top_px = crop_window(eye.sharpened, x, y, radius_px + 2)
    top_hat = cv2.subtract(sharpened_crop, crop_window(eye.opened, x, y, radius_px + 2)[0])
    threshold = max(MIN_TOP_HAT, MIN_TOP_HAT_TO_NOISE * eye.noise_sigma, MIN_TOP_HAT_FRACTION * float(top_hat.max()))
    label_count, _, bounding_boxes, _ = cv2.connectedComponentsWithStats((top_hat > threshold).view(np.uint8))
    glint_candidates = []
    for bounding_box in np.asarray(bounding_boxes[1:label_count], np.int64):
        short_side_px, long_side_px = sorted(bounding_box[2:4].tolist())
        if long_side_px > 2 * short_side_px + 1:  # a streak, such as a wet eyelid margin or skin between eyelashes
            continue
        glint_x, glint_y, amplitude = _compute_centroid(eye.raw, bounding_box, left_px, top_px)
        if amplitude > threshold / 2 and math.hypot(glint_x - x, glint_y - y) <= radius_px:
            sigma_px = math.hypot(MIN_SIGMA_PX, 2 * eye.noise_sigma / amplitude)
            glint_candidates.append((amplitude, Glint(glint_x, glint_y, sigma_px)))
    glint_candidates.sort(key=lambda candidate: -candidate[0])
    return [glint for _, glint in glint_candidates[:MAX_GLINTS]]


@jit_compile
def _compute_centroid(
    image: GreyImage, bounding_box: NDArray[np.int64], left_px: int, top_px: int
) -> tuple[float, float, float]:
    """Return a component's centroid and its amplitude above the background, or zeros if it is too dim for a glint.

    The background is the brightest side of the padded box, so a glint on the pupil's edge is not biased to the iris.
    """
    min_x, min_y = max(left_px + bounding_box[0] - 2, 0), max(top_px + bounding_box[1] - 2, 0)
    max_x = min(left_px + bounding_box[0] + bounding_box[2] + 1, image.shape[1] - 1)
    max_y = min(top_px + bounding_box[1] + bounding_box[3] + 1, image.shape[0] - 1)
    top_sum = bottom_sum = left_sum = right_sum = 0.0
    for column in range(min_x, max_x + 1):
        top_sum += image[min_y, column]
        bottom_sum += image[max_y, column]
    for row in range(min_y, max_y + 1):
        left_sum += image[row, min_x]
        right_sum += image[row, max_x]
    background_level = max(
        max(top_sum, bottom_sum) / (max_x + 1 - min_x), max(left_sum, right_sum) / (max_y + 1 - min_y)
    )
    mass = sum_x = sum_y = amplitude = 0.0
    for row in range(min_y + 1, max_y):
        for column in range(min_x + 1, max_x):
            weight = max(image[row, column] - background_level, 0.0)
            mass += weight
            sum_x += weight * column
            sum_y += weight * row
            amplitude = max(amplitude, weight)
    is_saturated = amplitude + background_level >= SATURATION_LEVEL
    if not mass or (amplitude < MIN_AMPLITUDE_TO_BACKGROUND * background_level and not is_saturated):
        return 0.0, 0.0, 0.0
    return sum_x / mass, sum_y / mass, amplitude


def _match_pattern(glint_candidates: list[Glint], glint_pattern_px: list[complex]) -> list[Glint]:
    """Return the largest subset of `glint_candidates` that matches `glint_pattern_px` up to a near-identity similarity
    transform.

    Ties are resolved by the transform that is nearest to the identity.
    """
    positions_px = [complex(glint.x, glint.y) for glint in glint_candidates]
    max_angle_error_rad = math.radians(MAX_ANGLE_ERROR_DEG)
    best_inliers: set[int] = set()
    best_score = (0, 0.0)
    for (first_index, second_index), (first_expected, second_expected) in itertools.product(
        itertools.combinations(range(len(glint_candidates)), 2), itertools.permutations(glint_pattern_px, 2)
    ):
        if first_expected == second_expected:
            continue
        # Scale and rotation.
        transform = (positions_px[second_index] - positions_px[first_index]) / (second_expected - first_expected)
        if abs(cmath.phase(transform)) > max_angle_error_rad:
            continue
        if not 1 / MAX_SCALE_RATIO < abs(transform) < MAX_SCALE_RATIO:
            continue
        inlier_indices = {first_index, second_index}
        for offset_px in (transform * (expected - first_expected) for expected in glint_pattern_px):
            predicted_position_px = positions_px[first_index] + offset_px
            error_px, nearest_index = min(
                (abs(predicted_position_px - position_px), index) for index, position_px in enumerate(positions_px)
            )
            if error_px <= 0.5 + max_angle_error_rad * abs(offset_px):
                inlier_indices.add(nearest_index)
        score = (len(inlier_indices), -abs(cmath.log(transform)))
        if score > best_score:
            best_inliers, best_score = inlier_indices, score
        if len(best_inliers) == len(glint_candidates):
            break
    return [glint_candidates[index] for index in sorted(best_inliers)]
