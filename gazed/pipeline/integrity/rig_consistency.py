"""Tests the head roll, the glints, the eye spacing and the hints against the rig."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gazed.eyes.features import EyeFeatures
from gazed.gaze.pccr.solver import GlintSolution
from gazed.head.pose import Head
from gazed.messages import EyeSample
from gazed.numeric.angles import Vector, compute_angle_deg, compute_direction
from gazed.pipeline.integrity.evidence import EvidenceAccumulator
from gazed.rig import Camera, Rig

MIN_INVERTED_ROLL_DEG = 135.0
MIN_SIDEWAYS_ROLL_DEG = 65.0
ROTATED_AFTER_S = 0.5
SIDEWAYS_WEIGHT = 0.2  # a subject may lean that far for a moment

MISMATCH_AFTER_S = 3.0
MATCH_WEIGHT = 5.0  # a wrong rig rarely matches by chance, but spurious reflections often fail to match a correct one
EYE_SPACING_RANGE_MM = (40.0, 90.0)  # includes small children, and the scale error of an uncalibrated cornea

MIRRORED_HINT_COUNT = 3
MIN_DECISIVE_ERROR_DEG = 8.0
MIN_DECISIVE_ERROR_RATIO = 3.0


@dataclass(slots=True)
class RigConsistencyCheck:
    rotated: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(ROTATED_AFTER_S))
    mismatched: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(MISMATCH_AFTER_S))
    mirrored: EvidenceAccumulator = field(default_factory=lambda: EvidenceAccumulator(MIRRORED_HINT_COUNT))

    def check_solution(
        self, rig: Rig, head: Head | None, eyes: Sequence[EyeFeatures], solution: GlintSolution, elapsed_s: float
    ) -> bool:
        """Return whether the face is upside down, in which case its gaze is wrong from the first frame on."""
        has_matched_pair = any(map(has_matched_glint_pair, solution.samples))
        spacing_mm = math.hypot(*solution.left_to_right_mm)
        if has_matched_pair and EYE_SPACING_RANGE_MM[0] < spacing_mm < EYE_SPACING_RANGE_MM[1]:
            self.mismatched.add_evidence(-MATCH_WEIGHT * elapsed_s)
        elif len(rig.leds) >= 2 and all(map(has_detected_glint_pair, eyes)):
            self.mismatched.add_evidence(elapsed_s)

        x, y, _ = solution.left_to_right_mm
        roll_deg = abs(head.roll_deg if head else math.degrees(math.atan2(y, x)))
        if roll_deg > MIN_INVERTED_ROLL_DEG:
            self.rotated.add_evidence(elapsed_s)
            return True
        # A handheld rig turns as a whole, and then its glints still match. Without LEDs, only `gravity` rules it out.
        is_sideways = roll_deg > MIN_SIDEWAYS_ROLL_DEG and not has_matched_pair
        if is_sideways and (rig.gravity is not None or self.mismatched.total > 0):
            self.rotated.add_evidence(SIDEWAYS_WEIGHT * elapsed_s)
        else:
            self.rotated.add_evidence(-elapsed_s)
        return False

    def check_hint(self, camera: Camera, origin_mm: Vector, direction: Vector, point_mm: Vector) -> None:
        """Compare `direction` and its mirror image with the known target `point_mm`.

        Symmetric LEDs cannot distinguish the two.
        """
        reflection_matrix = np.eye(3) - 2 * np.outer(camera.axes[0], camera.axes[0])
        mirrored_origin_mm = camera.position_mm + reflection_matrix @ np.subtract(origin_mm, camera.position_mm)
        error_deg = compute_angle_deg(direction, compute_direction(origin_mm, point_mm))
        mirrored_direction = (reflection_matrix @ direction).tolist()
        mirrored_error_deg = compute_angle_deg(
            mirrored_direction, compute_direction(mirrored_origin_mm.tolist(), point_mm)
        )
        smaller_error_deg, larger_error_deg = sorted((error_deg, mirrored_error_deg))
        if larger_error_deg > max(MIN_DECISIVE_ERROR_DEG, MIN_DECISIVE_ERROR_RATIO * smaller_error_deg):
            self.mirrored.add_evidence(1 if mirrored_error_deg < error_deg else -MIRRORED_HINT_COUNT)


def has_matched_glint_pair(eye: EyeSample) -> bool:
    return len(eye.glints_px) - eye.glints_px.count(None) >= 2


def has_detected_glint_pair(eye: EyeFeatures) -> bool:
    return eye.pupil is not None and sum(not math.isnan(glint.x) for glint in eye.glints) >= 2
