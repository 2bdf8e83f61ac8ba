"""Tracks an eyeball centre that was located from glints, so that the pupil position alone gives the gaze direction.

An error of 0.1 mm is 0.5 degrees of gaze, and each landmark measurement moves the eyes by several tenths of a
millimetre. The centre therefore moves only with the template tracker, and is transformed into each new head frame.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np

from gazed.eyes.features import Pupil
from gazed.gaze.appearance.normalization import AngleEstimate, NormalizedEyeFrame
from gazed.head.face import Face
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.vector3 import dot

LEVER_ARM_MM = 9.9  # from the centre of rotation to the entrance pupil
CENTRE_OFFSET_MM = np.array([0.0, 0.0, 8.0])  # of the centre of rotation, from the midpoint of the eye corners
MAX_GAZE_SINE = 0.95

# The errors in addition to those of the reference frame's glints, as standard deviations per angle.
LEVER_ARM_ERROR_FRACTION = 0.22  # of the eye's rotation since the reference frame
HEAD_ROTATION_ERROR_FACTOR = 1.3  # times the head's rotation since the reference frame
DRIFT_SIGMA_DEG = 1.0  # after one second
TRACKING_LOSS_SIGMA_DEG = 6.0  # when the template tracker has lost the face
TRACKING_NOISE_DEG = 0.2
MEASUREMENT_NOISE_DEG = 3.0  # a smaller head pose step at a landmark measurement is not counted as rotation


@dataclass(slots=True)
class EyeballTracker:
    centre_mm: FloatArray  # in the head frame
    reference_time_s: float
    reference_sines: complex  # the gaze direction's components perpendicular to the line of sight
    measurement_index: int  # of the face whose head frame `centre_mm` is in
    head_angles_deg: complex  # at the last estimate
    is_remeasured: bool = False  # whether the landmarks were measured since the last estimate
    head_rotation_deg: complex = 0j  # since the reference frame
    position_variance: float = 0.0  # its effect on each gaze angle, in square degrees

    def update_face(self, face: Face) -> None:
        """Transform the eyeball centre into the head frame of `face`. Call this method for every frame."""
        if face.measurement_index == self.measurement_index:
            return
        self.measurement_index = face.measurement_index
        self.is_remeasured = True
        if face.from_previous_measurement is None:
            self.position_variance += TRACKING_LOSS_SIGMA_DEG**2
        else:
            self.centre_mm = face.from_previous_measurement @ (*self.centre_mm, 1.0)

    def estimate_gaze(
        self, time_s: float, face: Face, eye_frame: NormalizedEyeFrame, pupil: Pupil
    ) -> AngleEstimate | None:
        """Return the gaze angles, or None if the sine of the gaze angle is not below `MAX_GAZE_SINE`.

        The sine is the offset of `pupil` from the eyeball centre, divided by `LEVER_ARM_MM`.
        """
        centre_x, centre_y, _ = face.transform_to_image(self.centre_mm).tolist()
        sines = (eye_frame.to_mm(pupil.x, pupil.y) - eye_frame.to_mm(centre_x, centre_y)) / LEVER_ARM_MM
        if not abs(sines) < MAX_GAZE_SINE:
            return None
        self._accumulate_head_rotation(eye_frame.head_angles_deg)
        lever_arm_error_deg = LEVER_ARM_ERROR_FRACTION * math.degrees(abs(sines - self.reference_sines))
        drift_variance = DRIFT_SIGMA_DEG**2 * abs(time_s - self.reference_time_s)
        bias_variance = self.position_variance + lever_arm_error_deg**2 + drift_variance
        pupil_sigma_deg = math.degrees(pupil.sigma_px / eye_frame.region.px_per_mm / LEVER_ARM_MM)
        noise_variance = TRACKING_NOISE_DEG**2 + pupil_sigma_deg**2
        foreshortening_factor = 1 / (1 - abs(sines) ** 2)
        angles_deg = cmath.rect(math.degrees(math.asin(abs(sines))), cmath.phase(sines))
        return AngleEstimate(angles_deg, noise_variance * foreshortening_factor, bias_variance * foreshortening_factor)

    def _accumulate_head_rotation(self, head_angles_deg: complex) -> None:
        step_deg = head_angles_deg - self.head_angles_deg
        if not (self.is_remeasured and abs(step_deg) < MEASUREMENT_NOISE_DEG):
            self.head_rotation_deg += step_deg
        self.head_angles_deg = head_angles_deg
        self.is_remeasured = False
        # The variance never decreases, because rotating the head back does not undo the tracking error.
        rotation_error_deg = HEAD_ROTATION_ERROR_FACTOR * abs(self.head_rotation_deg)
        self.position_variance = max(self.position_variance, rotation_error_deg**2)


def locate_eyeball(
    time_s: float, eye_index: int, face: Face, eye_frame: NormalizedEyeFrame, pupil: Pupil, direction: Vector
) -> EyeballTracker:
    """Locate the eyeball centre from a frame in which the gaze `direction` is known."""
    sines = complex(dot(eye_frame.axes[0], direction), dot(eye_frame.axes[1], direction))
    centre_px = eye_frame.to_px(eye_frame.to_mm(pupil.x, pupil.y) - LEVER_ARM_MM * sines)
    depth_px = face.transform_to_image(face.eyes_mm[eye_index] + CENTRE_OFFSET_MM)[2]
    centre_mm = face.transform_to_head(np.array([centre_px.real, centre_px.imag, depth_px]))
    return EyeballTracker(centre_mm, time_s, sines, face.measurement_index, eye_frame.head_angles_deg)
