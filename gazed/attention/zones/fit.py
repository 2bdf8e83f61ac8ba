"""Train Rabba's one-versus-one support vector machine. It runs as a subprocess, to keep scikit-learn out of the daemon.

Standard input is a JSON object of feature vectors by zone name. Standard output is a JSON array: [report, model].
"""

import itertools
import os
import sys

import msgspec
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from gazed.attention.zones.classifier import GAZE_FEATURE_SCALE, ZoneClassifier
from gazed.numeric.angles import compute_angle_deg
from gazed.numeric.arrays import FloatArray
from gazed.protocol.events import ZonesReport
from gazed.protocol.zone_model import MAX_SUPPORT_VECTORS, LearnedZone, ZoneFeatures, ZoneModel

KERNEL_WIDTH_DEG = 20.0  # approximately the distance between adjacent zones in a cabin
AUGMENTATION_SIGMA_DEG = 2.5  # later glances at a zone are more dispersed than the training fixation
SAMPLES_PER_ZONE = MAX_SUPPORT_VECTORS  # any training sample may become a support vector
MIN_RECALL = 0.7
RADIUS_PERCENTILE = 80  # excludes outliers from a zone's radius
STORED_DECIMALS = 4
NICE_INCREMENT = 5  # the daemon's frame loop has priority over the fit


def train_and_validate_model(features_by_zone: dict[str, FloatArray]) -> tuple[ZonesReport, ZoneModel | None]:
    """Measure each zone's recall on the held-out last third of its samples.

    If every recall reaches `MIN_RECALL`, refit on all samples.
    """
    split_indices = {name: 2 * len(features) // 3 for name, features in features_by_zone.items()}
    training_features = {name: features[: split_indices[name]] for name, features in features_by_zone.items()}
    classifier = ZoneClassifier(fit_zone_model(training_features))
    recall_by_zone = {}
    confusions = []
    for zone_index, (name, features) in enumerate(features_by_zone.items()):
        held_out = _augment_features(features[split_indices[name] :], np.random.default_rng(zone_index))
        predicted_indices = [classifier.predict_zone(tuple(row))[0] for row in held_out.tolist()]
        prediction_counts = np.bincount(predicted_indices, minlength=len(features_by_zone))
        recall_by_zone[name] = float(prediction_counts[zone_index] / len(predicted_indices))
        if recall_by_zone[name] < MIN_RECALL:
            prediction_counts[zone_index] = 0
            confusions.append(f"{name!r} is misclassified as {classifier.names[prediction_counts.argmax()]!r}")
    if confusions:
        message = f"{'; '.join(confusions)}: repeat zones.look for these zones, or merge them"
        return ZonesReport(accepted=False, problem=message, recall=recall_by_zone), None
    return ZonesReport(accepted=True, recall=recall_by_zone), fit_zone_model(features_by_zone)


def fit_zone_model(features_by_zone: dict[str, FloatArray]) -> ZoneModel:
    """Fit an RBF support vector machine for each pair of zones, with Platt scaling of its output to log odds."""
    rng = np.random.default_rng(0)
    zone_count = len(features_by_zone)
    training_sets = [_augment_features(features, rng) for features in features_by_zone.values()]
    platt_sets = [_augment_features(features, rng) for features in features_by_zone.values()]
    weights = np.zeros((zone_count, SAMPLES_PER_ZONE, zone_count))
    intercepts = np.zeros((zone_count, zone_count))
    labels = np.repeat([1, 0], SAMPLES_PER_ZONE)
    for first_index, second_index in itertools.combinations(range(zone_count), 2):
        svm = SVC(gamma=0.5 / KERNEL_WIDTH_DEG**2).fit(
            np.vstack([training_sets[first_index], training_sets[second_index]]), labels
        )
        margins = svm.decision_function(np.vstack([platt_sets[first_index], platt_sets[second_index]]))
        platt_model = LogisticRegression().fit(margins[:, None], labels)
        # The log odds are linear in the margin, so Platt scaling is folded into the weights and the intercept.
        platt_slope = platt_model.coef_.item()
        pair_weights = np.zeros(2 * SAMPLES_PER_ZONE)
        pair_weights[svm.support_] = platt_slope * svm.dual_coef_[0]
        weights[first_index, :, second_index] = pair_weights[:SAMPLES_PER_ZONE]
        weights[second_index, :, first_index] = -pair_weights[SAMPLES_PER_ZONE:]
        intercepts[first_index, second_index] = platt_slope * svm.intercept_.item() + platt_model.intercept_.item()
    zones = tuple(
        _build_learned_zone(name, features, training_sets[index], weights[index], intercepts[index])
        for index, (name, features) in enumerate(features_by_zone.items())
    )
    return ZoneModel(width_deg=KERNEL_WIDTH_DEG, zones=zones)


def _augment_features(features: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Resample `features` to `SAMPLES_PER_ZONE` rows, which balances the classes, and add Gaussian noise."""
    resampled_features = features[np.linspace(0, len(features) - 1, SAMPLES_PER_ZONE).round().astype(int)]
    return resampled_features + rng.normal(0, AUGMENTATION_SIGMA_DEG, resampled_features.shape)


def _build_learned_zone(
    name: str, features: FloatArray, training_set: FloatArray, weights: FloatArray, intercepts: FloatArray
) -> LearnedZone:
    directions = features[:, :3] / GAZE_FEATURE_SCALE
    centre_direction = np.median(directions, axis=0)
    centre_direction /= np.linalg.norm(centre_direction)
    angles_deg = [compute_angle_deg(direction, centre_direction.tolist()) for direction in directions.tolist()]
    is_support_vector = weights.any(axis=1)
    arrays_by_field = {
        "direction": centre_direction,
        "radius_deg": np.percentile(angles_deg, RADIUS_PERCENTILE),
        "vectors": training_set[is_support_vector],
        "weights": weights[is_support_vector],
        "offsets": intercepts,
    }
    zone_fields = {
        field_name: field_values.round(STORED_DECIMALS).tolist() for field_name, field_values in arrays_by_field.items()
    }
    return msgspec.convert({"name": name, **zone_fields}, LearnedZone)


def main() -> None:
    os.nice(NICE_INCREMENT)
    features_by_zone = msgspec.json.decode(sys.stdin.buffer.read(), type=dict[str, list[ZoneFeatures]])
    result = train_and_validate_model({name: np.array(features) for name, features in features_by_zone.items()})
    sys.stdout.buffer.write(msgspec.json.encode(result))


if __name__ == "__main__":
    main()
