"""Fit a Fisher discriminant per head pose against false eye pairs, and a ridge regression for the yaw and pitch."""

from collections.abc import Sequence

import numpy as np

from firmware_tools.training.faces.synthetic_faces import FaceSample
from gazed.head.moments.pairs import describe_candidate_pairs
from gazed.head.moments.patterns import FacePatterns, describe_face
from gazed.numeric.arrays import FloatArray

MAX_POSITIVE_ERROR, MIN_NEGATIVE_ERROR = 0.15, 0.4  # distance from the true eye positions, in eye spacings
NEGATIVES_PER_SCALE = 5  # per image
VIEW_ANGLES_DEG = np.array([(yaw, pitch) for yaw in (-45, -30, -15, 0, 15, 30, 45) for pitch in (-22, 0, 22)])
VIEW_SIGMA_DEG = 10.0
# Strong regularization, because weights that overfit the simulator's fine detail do not transfer to real data.
FACE_RIDGE, ANGLE_RIDGE = 0.1, 0.03


def fit_patterns(samples: Sequence[FaceSample]) -> FacePatterns:
    """Fit with hard negative mining: a preliminary fit on every fifth sample selects the negative examples."""
    return _fit_classifier_and_regressor(samples, _fit_classifier_and_regressor(samples[::5], None))


def _fit_classifier_and_regressor(samples: Sequence[FaceSample], initial_patterns: FacePatterns | None) -> FacePatterns:
    rng = np.random.default_rng(0)
    positive_blocks, negative_blocks, angle_rows = [], [], []

    def select_negatives(descriptors: FloatArray) -> FloatArray:
        sort_keys = (
            -initial_patterns.compute_face_scores(descriptors) if initial_patterns else rng.random(len(descriptors))
        )
        return descriptors[np.argsort(sort_keys)[:NEGATIVES_PER_SCALE]]

    for index, (image, eye_positions_px, angles_deg) in enumerate(samples):
        sample_positives = [describe_face(image, eye_positions_px)]
        for eye_pairs, descriptors in describe_candidate_pairs(image):
            relative_errors = np.abs(eye_pairs - eye_positions_px).max(1) / abs(
                eye_positions_px[1] - eye_positions_px[0]
            )
            sample_positives.append(descriptors[relative_errors < MAX_POSITIVE_ERROR][:1])
            negative_blocks.append(select_negatives(descriptors[relative_errors > MIN_NEGATIVE_ERROR]))
        if index % 4:  # a face that is rotated by a multiple of 90 degrees is a negative example
            negative_blocks += [
                select_negatives(rows) for _, rows in describe_candidate_pairs(np.rot90(image, index % 4).copy())
            ]
        positive_blocks += sample_positives
        angle_rows += [angles_deg] * sum(map(len, sample_positives))
    positive_descriptors = np.vstack(positive_blocks)
    negative_descriptors = np.vstack(negative_blocks)
    angles_deg = np.array(angle_rows, np.float32)

    view_weights = np.exp(-((angles_deg[:, None] - VIEW_ANGLES_DEG) ** 2).sum(2) / (2 * VIEW_SIGMA_DEG**2))
    mean_differences = (
        positive_descriptors.T @ (view_weights / view_weights.sum(0)) - negative_descriptors.mean(0)[:, None]
    )
    weights = np.linalg.solve(_compute_regularized_covariance(negative_descriptors, FACE_RIDGE), mean_differences)
    weights /= (weights * mean_differences).sum(0)
    angle_weights = np.linalg.solve(
        _compute_regularized_covariance(positive_descriptors, ANGLE_RIDGE),
        (positive_descriptors - positive_descriptors.mean(0)).T @ angles_deg / len(positive_descriptors),
    )
    return FacePatterns(
        np.vstack([weights, -negative_descriptors.mean(0) @ weights]).astype(np.float32),
        np.vstack([angle_weights, angles_deg.mean(0) - positive_descriptors.mean(0) @ angle_weights]).astype(
            np.float32
        ),
    )


def _compute_regularized_covariance(rows: FloatArray, ridge_penalty: float) -> FloatArray:
    centred_rows = rows - rows.mean(0)
    return centred_rows.T @ centred_rows / len(rows) + ridge_penalty * np.eye(rows.shape[1])
