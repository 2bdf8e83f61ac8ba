"""The solver's output for one eye in one frame, which is also the input of calibration."""

from typing import Annotated

from gazed.gaze.pccr.eye_model import PARAMETER_COUNT
from gazed.gaze.pccr.records import IndexArray, StructuredArray, TypedRecord, make_record_dtype
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.rig import MAX_LEDS

# Indices into a pose vector: the normalized image position of the centre of rotation, the angles of the optical axis
# in radians, and the logarithm of the distance in mm from the camera to the centre of rotation.
POSE_SIZE = 5
U, V, YAW, PITCH, LOG_DISTANCE = range(POSE_SIZE)

# Rows of a feature array: the pupil centre, then one glint for each LED.
PUPIL_ROW = 0
FIRST_GLINT_ROW = 1
FEATURE_COUNT = FIRST_GLINT_ROW + MAX_LEDS

UNMATCHED = -1  # the glint index of an LED that has no glint


class EyeObservation(TypedRecord):
    valid: bool  # whether the eye is solved; if False, all feature weights are 0
    uses_listing_law: bool
    pose: Annotated[FloatArray, POSE_SIZE]
    parameters: Annotated[FloatArray, PARAMETER_COUNT]
    pupil_diameter_mm: float
    orbit_axes: Annotated[FloatArray, (3, 3)]  # rows: nasal, up and forward axes of the head, including counter-roll
    features: Annotated[FloatArray, (FEATURE_COUNT, 2)]  # measured, in normalized image coordinates
    feature_weights: Annotated[FloatArray, FEATURE_COUNT]  # 1 / sigma, or 0 for a feature that is not used
    glint_indices: Annotated[IndexArray, MAX_LEDS]  # for each LED, the index of its detected glint, or UNMATCHED
    origin_mm: Annotated[FloatArray, 3]  # centre of corneal curvature
    direction: Annotated[FloatArray, 3]  # visual axis
    noise_variance: float  # of `direction`, in rad² per axis
    target_mm: Annotated[FloatArray, 3]  # the point against which the gaze error is measured; set by calibration


EYE_OBSERVATION_DTYPE = make_record_dtype(EyeObservation)

EyeObservations = StructuredArray  # of EYE_OBSERVATION_DTYPE; the last axis is the left and right eye


@jit_compile
def count_glints(observation: EyeObservation) -> int:
    glint_count = 0
    for row in range(FIRST_GLINT_ROW, FEATURE_COUNT):
        glint_count += observation.feature_weights[row] > 0.0
    return glint_count


@jit_compile
def invalidate_observation(observation: EyeObservation) -> None:
    observation.valid = False
    for row in range(FEATURE_COUNT):
        observation.feature_weights[row] = 0.0
    for led in range(MAX_LEDS):
        observation.glint_indices[led] = UNMATCHED
