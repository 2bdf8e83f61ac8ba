"""Evaluate the one-versus-one support vector machine of a `ZoneModel`, without importing scikit-learn."""

import math
from typing import NamedTuple

import numpy as np

from gazed.messages import Sample
from gazed.numeric.angles import Vector, angles_deg_to_direction, compute_angle_deg, compute_direction
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.protocol.zone_model import ZoneFeatures, ZoneModel

GAZE_FEATURE_SCALE = math.degrees(1.0)  # distances between scaled unit vectors are approximately in degrees
HEAD_FEATURE_SCALE = GAZE_FEATURE_SCALE / 4  # a lower weight, as head rotation varies between glances at one zone
MIN_REJECTION_MARGIN_DEG = 10.0  # gaze this far outside the radius of the predicted zone is in no zone
MAX_LOG_ODDS = 30.0  # prevents overflow


class ZoneClassification(NamedTuple):
    zone: str | None
    probabilities: FloatArray | None = None  # per learned zone, conditional on the gaze being in one of them


NO_ZONE = ZoneClassification(None)


def compute_zone_features(sample: Sample, direction: Vector) -> ZoneFeatures:
    """Return the scaled gaze `direction` and head direction. Without a head pose, the gaze is used for both."""
    gaze_x, gaze_y, gaze_z = direction
    head = sample.head
    head_x, head_y, head_z = angles_deg_to_direction(head.yaw_deg, head.pitch_deg) if head else direction
    return (
        GAZE_FEATURE_SCALE * gaze_x,
        GAZE_FEATURE_SCALE * gaze_y,
        GAZE_FEATURE_SCALE * gaze_z,
        HEAD_FEATURE_SCALE * head_x,
        HEAD_FEATURE_SCALE * head_y,
        HEAD_FEATURE_SCALE * head_z,
    )


@jit_compile
def _evaluate_svm(
    features: ZoneFeatures, support_vectors: FloatArray, intercepts: FloatArray, gamma: float, probabilities: FloatArray
) -> int:
    """Write the probability of each zone to `probabilities`, and return the index of the most probable one.

    A row of `support_vectors` holds a zone index, the features, and one weight per opposing zone.
    """
    zone_count = len(intercepts)
    first_weight_column = 1 + len(features)
    pairwise_scores = intercepts.copy()  # the log odds of zone i against zone j are scores[i, j] - scores[j, i]
    for row in range(len(support_vectors)):
        zone = int(support_vectors[row, 0])
        squared_distance = 0.0
        for index in range(len(features)):
            squared_distance += (support_vectors[row, 1 + index] - features[index]) ** 2
        kernel = math.exp(-gamma * squared_distance)
        for other_zone in range(zone_count):
            pairwise_scores[zone, other_zone] += kernel * support_vectors[row, first_weight_column + other_zone]

    # Pairwise coupling, in the closed form of Price, Knerr, Personnaz and Dreyfus.
    best_zone = 0
    probability_sum = 0.0
    for zone in range(zone_count):
        inverse_odds_sum = 0.0
        for other_zone in range(zone_count):
            inverse_odds_sum += math.exp(
                min(pairwise_scores[other_zone, zone] - pairwise_scores[zone, other_zone], MAX_LOG_ODDS)
            )
        probabilities[zone] = 1.0 / inverse_odds_sum
        probability_sum += probabilities[zone]
        if probabilities[zone] > probabilities[best_zone]:
            best_zone = zone
    for zone in range(zone_count):
        probabilities[zone] /= probability_sum
    return best_zone


def warm_up_classifier() -> None:
    _evaluate_svm((0.0, 0.0, 0.0, 0.0, 0.0, 0.0), np.zeros((1, 8)), np.zeros((1, 1)), 1.0, np.zeros(1))


class ZoneClassifier:
    def __init__(self, model: ZoneModel) -> None:
        self.model = model
        self.names = [zone.name for zone in model.zones]
        self.centre_directions = {zone.name: compute_direction((0.0, 0.0, 0.0), zone.direction) for zone in model.zones}
        rows = [
            (zone_index, *vector, *weights)
            for zone_index, zone in enumerate(model.zones)
            for vector, weights in zip(zone.vectors, zone.weights, strict=True)
        ]
        self._support_vectors = np.array(rows, float)
        self._intercepts = np.array([zone.offsets for zone in model.zones], float)
        self._gamma = 0.5 / model.width_deg**2

    def predict_zone(self, features: ZoneFeatures) -> tuple[int, FloatArray]:
        """Return the index of the most probable zone, and the probabilities of all zones."""
        probabilities = np.empty(len(self.names))
        zone_index = _evaluate_svm(features, self._support_vectors, self._intercepts, self._gamma, probabilities)
        return zone_index, probabilities

    def classify_sample(self, sample: Sample, direction: Vector) -> ZoneClassification:
        """Predict the zone of `sample`, and reject it if `direction` is out of range.

        The maximum angle from the zone's centre is its `radius_deg` plus the larger of `MIN_REJECTION_MARGIN_DEG` and
        `sample.uncertainty_deg`.
        """
        zone_index, probabilities = self.predict_zone(compute_zone_features(sample, direction))
        zone = self.model.zones[zone_index]
        max_angle_deg = zone.radius_deg + max(MIN_REJECTION_MARGIN_DEG, sample.uncertainty_deg or 0.0)
        is_in_range = compute_angle_deg(direction, self.centre_directions[zone.name]) <= max_angle_deg
        return ZoneClassification(zone.name if is_in_range else None, probabilities)
