"""Evaluate an eye feature extractor against the labels of stored crops."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from firmware_tools.adaptation.dataset import EyeCrop, EyeLabel
from firmware_tools.adaptation.labelling import extract_crop_features
from gazed.eyes.extractor import EyeFeatureExtractor
from gazed.eyes.features import EyeFeatures

MATCH_TOLERANCE_MM = 0.4  # maximum distance of a detection from its label; about twice the precision of a mouse click


@dataclass
class ExtractorMetrics:
    """The error counts of an extractor.

    A detection whose distance from its label exceeds `MATCH_TOLERANCE_MM` counts as a false negative.
    """

    eye_count: int = 0
    failed_eye_count: int = 0  # eyes with at least one of the errors below
    state_error_count: int = 0
    missed_pupil_count: int = 0
    false_pupil_count: int = 0
    missed_glint_count: int = 0
    false_glint_count: int = 0
    pupil_errors_px: list[float] = field(default_factory=list)  # of the detections within the tolerance
    glint_errors_px: list[float] = field(default_factory=list)

    def add_result(self, label: EyeLabel, features: EyeFeatures, tolerance_px: float) -> None:
        previous_error_count = self._count_errors()
        self.state_error_count += features.state != label.state
        pupil = features.pupil
        if label.pupil:
            error_px = math.hypot(pupil.x - label.pupil.x, pupil.y - label.pupil.y) if pupil else math.inf
            if error_px <= tolerance_px:
                self.pupil_errors_px.append(error_px)
            else:
                self.missed_pupil_count += 1
        elif pupil:
            self.false_pupil_count += 1
        unmatched_points_px = [(glint.x, glint.y) for glint in features.glints]
        for expected_point_px in label.glints:
            candidate_matches = (
                (math.dist(expected_point_px, actual_point_px), actual_point_px)
                for actual_point_px in unmatched_points_px
            )
            error_px, nearest_point_px = min(candidate_matches, default=(math.inf, expected_point_px))
            if error_px <= tolerance_px:
                self.glint_errors_px.append(error_px)
                unmatched_points_px.remove(nearest_point_px)
            else:
                self.missed_glint_count += 1
        self.false_glint_count += len(unmatched_points_px)
        self.eye_count += 1
        self.failed_eye_count += self._count_errors() > previous_error_count

    def format_rows(self) -> Iterator[tuple[str, str]]:
        """Yield the title and the formatted value of each metric."""
        yield "Eyes with any error", str(self.failed_eye_count)
        yield "Misclassified states", str(self.state_error_count)
        yield "Pupils missed or misplaced", str(self.missed_pupil_count)
        yield "False pupils", str(self.false_pupil_count)
        yield "Glints missed or misplaced", str(self.missed_glint_count)
        yield "False glints", str(self.false_glint_count)
        for feature_name, errors_px in (("pupil", self.pupil_errors_px), ("glint", self.glint_errors_px)):
            yield f"Mean {feature_name} error, px", f"{statistics.mean(errors_px):.2f}" if errors_px else "-"

    def _count_errors(self) -> int:
        missed_count = self.missed_pupil_count + self.missed_glint_count
        return self.state_error_count + missed_count + self.false_pupil_count + self.false_glint_count


def evaluate_extractor(extractor: EyeFeatureExtractor, crops: Iterable[EyeCrop]) -> ExtractorMetrics:
    metrics = ExtractorMetrics()
    for crop, features in extract_crop_features(extractor, crops):
        if label := crop.record.usable_label:
            metrics.add_result(label, features, MATCH_TOLERANCE_MM * crop.record.px_per_mm)
    return metrics
