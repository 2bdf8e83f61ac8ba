"""Proposes eye pairs: two adjacent clusters of dense tiles whose surroundings have a high face score."""

from collections.abc import Iterator

import cv2
import numpy as np

from gazed.head.moments.patterns import (
    MAX_EYE_SPACING_PX,
    MIN_EYE_SPACING_PX,
    FacePatterns,
    compute_feature_map,
    sample_descriptors,
)
from gazed.head.moments.tiles import (
    compute_darkness,
    compute_log_image,
    compute_moments,
    sample_points,
    select_dense_tiles,
)
from gazed.head.template_tracker import ComplexPoints
from gazed.numeric.arrays import FloatArray, GreyImage

SEARCH_IMAGE_SIZE_PX = 256
PYRAMID_LEVEL_COUNT = 4
# The filter is small because, in infrared, only the pupil and the eyelashes are dark.
DARKNESS_SIGMA_PX = 0.6
SURROUND_PX = 3
BLOB_HALF_WINDOW_PX = (3, 2)  # width and height
CHEEK_OFFSET_FRACTION = 0.5  # of the eye spacing, below each eye
# These limits bound the processing time of a cluttered image.
MAX_BLOBS_PER_LEVEL = 250
MAX_PAIRS_PER_LEVEL = 400
MAX_VERTICAL_ELONGATION = 0.5  # a more elongated blob is part of a vertical line, not an eye
MIN_FACE_SCORE = 0.3


def propose_eye_pairs(image: GreyImage, patterns: FacePatterns) -> ComplexPoints:
    """Return rows of two positions, ordered left to right in `image`, by descending face score."""
    level_results: list[tuple[ComplexPoints, FloatArray]] = [(np.empty((0, 2), complex), np.empty(0))]
    level_results += [
        (eye_pairs, patterns.compute_face_scores(rows)) for eye_pairs, rows in describe_candidate_pairs(image)
    ]
    eye_pairs, scores = map(np.concatenate, zip(*level_results, strict=True))
    return eye_pairs[np.argsort(-scores)[: np.count_nonzero(scores > MIN_FACE_SCORE)]]


def describe_candidate_pairs(image: GreyImage) -> Iterator[tuple[ComplexPoints, FloatArray]]:
    """Yield the blob pairs within 45 degrees of horizontal and their descriptors, for each non-empty pyramid level."""
    log_image = compute_log_image(image)
    for scale in (2**pyramid_level for pyramid_level in range(PYRAMID_LEVEL_COUNT)):
        size_px = (SEARCH_IMAGE_SIZE_PX // scale,) * 2
        downscaled_image = np.asarray(cv2.resize(log_image, size_px, interpolation=cv2.INTER_AREA), np.float32)
        blob_centres = _find_blobs(
            select_dense_tiles(compute_darkness(downscaled_image, DARKNESS_SIGMA_PX, SURROUND_PX))
        )
        offsets = blob_centres - blob_centres[:, None]
        spacings_px = np.abs(offsets)
        has_valid_spacing = (spacings_px > MIN_EYE_SPACING_PX) & (spacings_px < MAX_EYE_SPACING_PX)
        eye_pairs = blob_centres[np.argwhere(has_valid_spacing & (offsets.real > abs(offsets.imag)))]
        if len(eye_pairs):
            feature_map = compute_feature_map(downscaled_image)
            eye_pairs = eye_pairs[np.argsort(-_compute_cheek_contrast(feature_map, eye_pairs))[:MAX_PAIRS_PER_LEVEL]]
            yield scale * eye_pairs + (scale - 1) * (0.5 + 0.5j), sample_descriptors(feature_map, eye_pairs)


def _compute_cheek_contrast(feature_map: FloatArray, eye_pairs: ComplexPoints) -> FloatArray:
    """Return, for each pair, the minimum over both eyes of the eye's darkness plus gradient strength minus that of the
    cheek below it.
    """
    cheek_points = eye_pairs + 1j * CHEEK_OFFSET_FRACTION * np.diff(eye_pairs)
    return (sample_points(feature_map, eye_pairs) - sample_points(feature_map, cheek_points))[:, :, :2].sum(2).min(1)


def _find_blobs(mass_map: FloatArray) -> ComplexPoints:
    """Return the centroids around the `MAX_BLOBS_PER_LEVEL` largest local maxima of `mass_map`."""
    rows, columns = np.nonzero((mass_map > 0) & (mass_map == cv2.dilate(mass_map, np.ones((3, 3), np.uint8))))
    if not len(rows):
        return np.empty(0, complex)
    strongest_indices = np.argsort(-mass_map[rows, columns])[:MAX_BLOBS_PER_LEVEL]
    moments = compute_moments(mass_map, (columns + 1j * rows)[strongest_indices], *BLOB_HALF_WINDOW_PX)
    return moments.centroid[moments.elongation.real > -MAX_VERTICAL_ELONGATION]
