"""Estimates the origin of the gaze ray in frames without a glint solution."""

import math
from dataclasses import dataclass

from gazed.gaze.inputs import FrameObservations
from gazed.head.face import compute_pose_scale
from gazed.numeric.angles import Vector

RANGE_STEP_TIME_CONSTANT_S = 2.0


@dataclass(slots=True)
class RayOriginEstimator:
    """Estimates the ray origin as the head position plus its offset from the last glint solution, which corrects for
    the head tracker's assumption of a mean face size. Each landmark measurement also changes the head's estimated
    distance by 1 to 2%. That step is applied gradually.
    """

    camera_mm: Vector
    reference_origin_mm: Vector = (0.0, 0.0, 0.0)  # of the last glint solution
    reference_head_mm: Vector = (0.0, 0.0, 0.0)  # the head position in the same frame
    measurement_index: int | None = None  # of the face in the previous frame
    time_s: float = 0.0
    log_range_correction: float = 0.0

    def set_reference(self, observations: FrameObservations, origin_mm: Vector) -> None:
        """Store `origin_mm`, the ray origin from the glint solution of `observations`, as the reference for later
        frames.
        """
        self.reference_origin_mm = origin_mm
        self.reference_head_mm = observations.head.position_mm
        self.measurement_index = observations.face.measurement_index
        self.time_s = observations.time_s
        self.log_range_correction = 0.0

    def estimate_origin_mm(self, observations: FrameObservations) -> Vector:
        time_s, head, face, _ = observations
        self.log_range_correction *= math.exp(-abs(time_s - self.time_s) / RANGE_STEP_TIME_CONSTANT_S)
        is_remeasured = self.measurement_index not in (None, face.measurement_index)
        if is_remeasured and face.from_previous_measurement is not None:
            self.log_range_correction -= math.log(compute_pose_scale(face.from_previous_measurement))
        self.measurement_index = face.measurement_index
        self.time_s = time_s
        range_factor = math.exp(self.log_range_correction)
        x, y, z = (
            camera + range_factor * (position - camera) + reference_origin - reference_head
            for camera, position, reference_origin, reference_head in zip(
                self.camera_mm, head.position_mm, self.reference_origin_mm, self.reference_head_mm, strict=True
            )
        )
        return x, y, z
