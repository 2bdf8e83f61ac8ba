"""Measures the eyelid opening, and classifies an eye without a detected pupil as closed or unknown."""

import math

import cv2
import numpy as np

from gazed.eyes.classic.measurements import INTENSITY_OFFSET, find_subpixel_peak
from gazed.eyes.classic.preprocessing import PreprocessedEye
from gazed.eyes.features import EyeState, Pupil
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

# The eyelids are detected in an upright patch of fixed scale.
PX_PER_MM = 2
PATCH_SIZE_PX = 64
CENTRE_PX = PATCH_SIZE_PX // 2
EYELID_HALF_WIDTH_PX = 9 * PX_PER_MM
MAX_EYELID_DISTANCE_PX = 8 * PX_PER_MM  # from the pupil
# Where the lash line of a closed eye may be. The upper eyelid descends below the eye corners.
LASH_LINE_ROWS = slice(CENTRE_PX - 6 * PX_PER_MM, CENTRE_PX + 10 * PX_PER_MM)
LASH_LINE_COLUMNS = slice(CENTRE_PX - EYELID_HALF_WIDTH_PX, CENTRE_PX + EYELID_HALF_WIDTH_PX)
MAX_LASH_LINE_THICKNESS_PX = 6 * PX_PER_MM + 1
MIN_IRIS_HEIGHT_PX = 3 * PX_PER_MM + 1
MAX_IRIS_WIDTH_PX = 14 * PX_PER_MM + 1
# An eyelid is the parabola y = slope * x + curvature * x**2, in patch pixels.
EYELID_SLOPES = (-0.4, -0.2, 0.0, 0.2, 0.4)
UPPER_CURVATURES = (0.005, 0.011, 0.017, 0.024)  # from a narrow eye to a wide open one
LOWER_CURVATURES = (0.0, -0.005, -0.011, -0.017)
CLOSED_CURVATURES = (-0.021, -0.014, -0.007, 0.0, 0.004)  # closed eyelids curve downwards, unless viewed from below
MIN_EYELID_GRADIENT = 0.004  # of the log intensity, per pixel
MIN_PEAK_FRACTION = 0.8  # of the highest peak
GLARE_LEVEL = 240
MAX_GLARE_AREA_MM2 = 6.0
MIN_LASH_LINE_CONTRAST = 0.04  # relative to the mean intensity
MAX_IRIS_RESPONSE_RATIO = 0.5  # to the lash line's response; low, since a false closed state is worse than unknown


def measure_eyelids(eye: PreprocessedEye, pupil: Pupil | None) -> tuple[EyeState, float | None]:
    """Return the eye state and the opening in millimetres, which is None if it cannot be measured."""
    if pupil:
        return "open", _measure_opening_mm(eye, pupil)
    return ("closed", 0.0) if _is_closed(eye) else ("unknown", None)


def _extract_upright_patch(eye: PreprocessedEye, x: float, y: float) -> FloatArray:
    patch = Patch(x, y, PATCH_SIZE_PX / PX_PER_MM * eye.region.px_per_mm, PATCH_SIZE_PX, eye.region.angle_deg)
    return np.asarray(cv2.GaussianBlur(patch.extract_image(eye.opened).astype(np.float32), (3, 3), 0))


def _measure_opening_mm(eye: PreprocessedEye, pupil: Pupil) -> float | None:
    """Return the vertical distance, through the pupil, between the nearest strong parabolic edges above and below."""
    log_image = cv2.log(_extract_upright_patch(eye, pupil.x, pupil.y) + INTENSITY_OFFSET)
    # An eyelid may be brighter or darker than the eye. The square root favours a long edge over a short, strong one.
    edge_response = np.sqrt(np.abs(cv2.Sobel(log_image, cv2.CV_32F, 0, 1, scale=1 / 8)))
    pupil_radius_px = PX_PER_MM * pupil.major_px / 2 / eye.region.px_per_mm
    # Masks the pupil's own edge.
    cv2.circle(edge_response, (CENTRE_PX, CENTRE_PX), round(pupil_radius_px) + 2, 0, cv2.FILLED)
    lower_scores = _score_parabolas(edge_response, np.array(LOWER_CURVATURES))
    edge_response[CENTRE_PX + 2 :] = 0
    upper_scores = _score_parabolas(edge_response, np.array(UPPER_CURVATURES))
    upper_distance_px = _find_eyelid_distance_px(upper_scores[CENTRE_PX - 1 :: -1])
    lower_distance_px = _find_eyelid_distance_px(lower_scores[CENTRE_PX:])
    return (
        None
        if upper_distance_px is None or lower_distance_px is None
        else (upper_distance_px + lower_distance_px + 1) / PX_PER_MM
    )


def _find_eyelid_distance_px(row_scores: FloatArray) -> float | None:
    """Return the position of the first peak of `row_scores` that reaches `MIN_PEAK_FRACTION` of the maximum.

    The more distant crease or brow may score slightly higher.
    """
    scores = row_scores[:MAX_EYELID_DISTANCE_PX].tolist()
    threshold = max(MIN_PEAK_FRACTION * max(scores[1:]), math.sqrt(MIN_EYELID_GRADIENT))
    for row in range(1, len(scores) - 1):
        if scores[row] >= max(threshold, scores[row + 1]):
            return row - 1 + find_subpixel_peak(np.array(scores[row - 1 : row + 2]), 1)
    return None


@jit_compile
def _score_parabolas(response: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Return, for each row, the highest mean `response` along a parabola that crosses the centre column there."""
    row_scores = np.zeros(PATCH_SIZE_PX)
    for curvature in curvatures:
        for slope in EYELID_SLOPES:
            for row in range(PATCH_SIZE_PX):
                response_sum = 0.0
                for dx in range(-EYELID_HALF_WIDTH_PX, EYELID_HALF_WIDTH_PX + 1, 2):
                    y = math.floor(row + 0.5 + slope * dx + curvature * dx * dx)
                    if 0 <= y < PATCH_SIZE_PX:
                        response_sum += response[y, CENTRE_PX + dx]
                row_scores[row] = max(row_scores[row], response_sum / (EYELID_HALF_WIDTH_PX + 1))
    return row_scores


def _is_closed(eye: PreprocessedEye) -> bool:
    """Return True only if there is a dark eyelash line across the eye, no glare, and no blob thicker than that line,
    such as an iris.
    """
    image = _extract_upright_patch(eye, eye.region.x, eye.region.y)
    search_window = image[LASH_LINE_ROWS, LASH_LINE_COLUMNS]
    if np.count_nonzero(search_window >= GLARE_LEVEL) > MAX_GLARE_AREA_MM2 * PX_PER_MM**2:
        return False
    row_scores = _score_parabolas(_compute_black_hat(image, 1, MAX_LASH_LINE_THICKNESS_PX), np.array(CLOSED_CURVATURES))
    row = LASH_LINE_ROWS.start + int(row_scores[LASH_LINE_ROWS].argmax())
    lash_line_response = row_scores[row]
    if lash_line_response < max(MIN_LASH_LINE_CONTRAST * cv2.mean(search_window)[0], 2 * eye.noise_sigma):
        return False
    without_lines = image + _compute_black_hat(image, 1, MIN_IRIS_HEIGHT_PX)
    blob_response = cv2.blur(_compute_black_hat(without_lines, MAX_IRIS_WIDTH_PX, 1), (MIN_IRIS_HEIGHT_PX, 3))
    # An iris would be just below the lash line or, if that line is really a brow or a spectacle frame, at the centre.
    top_row = max(row - 3 * PX_PER_MM, CENTRE_PX - 4 * PX_PER_MM)
    bottom_row = max(row + 6 * PX_PER_MM, CENTRE_PX + 4 * PX_PER_MM)
    iris_response = blob_response[top_row:bottom_row, CENTRE_PX - 6 * PX_PER_MM : CENTRE_PX + 6 * PX_PER_MM].max()
    return bool(iris_response < MAX_IRIS_RESPONSE_RATIO * lash_line_response)


def _compute_black_hat(image: FloatArray | GreyImage, width_px: int, height_px: int) -> FloatArray:
    """Return the response to dark structures that are smaller than a `width_px` by `height_px` kernel."""
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_BLACKHAT, np.ones((height_px, width_px), np.uint8)))
