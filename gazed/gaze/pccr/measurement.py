"""The solver's input: the head pose, and the features of each eye in normalized image coordinates."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from gazed.eyes.features import MAX_GLINTS, EyeFeatures, EyeRegion
from gazed.gaze.pccr.eye_model import LEFT, RIGHT
from gazed.gaze.pccr.records import RecordArray, StructuredArray, TypedRecord, allocate_records, make_record_dtype
from gazed.head.pose import Head
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.rig import Camera

MIN_SIGMA_PX = 0.005
MAX_COORDINATE_PX = 1e5

# The points of both eyes are undistorted in one array, whose columns are x, y and sigma. These are each eye's rows.
_REGION_POINT, _MAJOR_VERTEX_POINT, _PUPIL_POINT, _FIRST_GLINT_POINT = range(4)
_POINT_SIZE = 3


class FrameMeasurement(NamedTuple):
    elapsed_s: float  # since the previous frame; infinite for the first
    glints_ordered: bool  # whether glint i belongs to LED i
    has_head: bool  # if False, the position and the angles are 0
    head_position_mm: Vector
    head_yaw_rad: float
    head_pitch_rad: float
    head_roll_rad: float


class EyeMeasurement(TypedRecord):
    has_pupil: bool  # if False, the other fields are undefined
    region_centre: Annotated[FloatArray, 2]  # of the head tracker's eye region
    pupil_centre: Annotated[FloatArray, 2]
    pupil_sigma: float
    pupil_major_axis: float  # full length; 0 or NaN if the extractor did not measure it
    glint_count: int
    glints: Annotated[FloatArray, (MAX_GLINTS, 2)]
    glint_sigmas: Annotated[FloatArray, MAX_GLINTS]  # NaN for the placeholder of an undetected ordered glint


_EYE_MEASUREMENT_DTYPE = make_record_dtype(EyeMeasurement)


def make_frame_measurement(elapsed_s: float, glints_ordered: bool, head: Head | None) -> FrameMeasurement:
    if head is None:
        return FrameMeasurement(elapsed_s, glints_ordered, False, (0.0, 0.0, 0.0), 0.0, 0.0, 0.0)
    x, y, z = head.position_mm
    return FrameMeasurement(
        elapsed_s,
        glints_ordered,
        True,
        (float(x), float(y), float(z)),  # integers would select another compiled specialization
        math.radians(head.yaw_deg),
        math.radians(head.pitch_deg),
        math.radians(head.roll_deg),
    )


class FeatureNormalizer:
    """Converts eye features from pixels to normalized image coordinates."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._has_distortion = camera.has_distortion
        sigma_scale = 1 / math.sqrt(math.prod(camera.focal_px))
        if self._has_distortion:  # undistortion already normalizes x and y
            self._offset = np.zeros(_POINT_SIZE)
            self._scale = np.array([1.0, 1.0, sigma_scale])
        else:
            self._offset = np.array([*camera.principal_px, 0.0])
            self._scale = np.array([1 / camera.focal_px[0], 1 / camera.focal_px[1], sigma_scale])

    def normalize_features(self, eyes: Sequence[EyeFeatures], head: Head | None) -> StructuredArray:
        """Return the left and the right eye's `EyeMeasurement`."""
        left_values = _flatten_points(eyes[LEFT], head.left if head else None)
        right_values = _flatten_points(eyes[RIGHT], head.right if head else None)
        points = np.array(left_values + right_values, float).reshape(-1, _POINT_SIZE)
        if self._has_distortion and len(points):
            points[:, :2] = self._camera.undistort_points(points[:, :2])
        measurements = allocate_records(2, _EYE_MEASUREMENT_DTYPE)
        _normalize_and_unpack(points, self._offset, self._scale, len(left_values) // _POINT_SIZE, measurements)
        return measurements


def _flatten_points(eye: EyeFeatures, region: EyeRegion | None) -> list[float]:
    """Return x, y and sigma of each point of `eye` in pixels, or an empty list if it has no usable pupil."""
    pupil = eye.pupil
    if pupil is None or eye.state == "closed" or not abs(pupil.x) + abs(pupil.y) < MAX_COORDINATE_PX:
        return []
    semi_major_px = pupil.major_px / 2
    angle_rad = math.radians(pupil.angle_deg)
    flat_coordinates = [region.x, region.y, 0.0] if region else [0.0, 0.0, 0.0]
    flat_coordinates += (
        pupil.x + semi_major_px * math.cos(angle_rad),
        pupil.y + semi_major_px * math.sin(angle_rad),
        0.0,
    )
    flat_coordinates += pupil.x, pupil.y, max(pupil.sigma_px, MIN_SIGMA_PX)
    for glint in eye.glints[:MAX_GLINTS]:
        flat_coordinates += glint.x, glint.y, max(glint.sigma_px, MIN_SIGMA_PX)
    return flat_coordinates


@jit_compile
def _normalize_and_unpack(
    points: FloatArray,
    offset: FloatArray,
    scale: FloatArray,
    left_point_count: int,
    measurements: RecordArray[EyeMeasurement],
) -> None:
    for row in range(len(points)):
        for column in range(_POINT_SIZE):
            points[row, column] = (points[row, column] - offset[column]) * scale[column]
    _unpack_eye(points[:left_point_count], measurements[LEFT])
    _unpack_eye(points[left_point_count:], measurements[RIGHT])


@jit_compile
def _unpack_eye(points: FloatArray, measurement: EyeMeasurement) -> None:
    measurement.has_pupil = len(points) > 0 and not math.isnan(points[_PUPIL_POINT, 0])  # undistortion may diverge
    if not measurement.has_pupil:
        return
    measurement.pupil_sigma = points[_PUPIL_POINT, 2]
    measurement.pupil_major_axis = 2.0 * math.hypot(
        points[_MAJOR_VERTEX_POINT, 0] - points[_PUPIL_POINT, 0],
        points[_MAJOR_VERTEX_POINT, 1] - points[_PUPIL_POINT, 1],
    )
    for axis in range(2):
        measurement.region_centre[axis] = points[_REGION_POINT, axis]
        measurement.pupil_centre[axis] = points[_PUPIL_POINT, axis]
    measurement.glint_count = len(points) - _FIRST_GLINT_POINT
    for glint in range(measurement.glint_count):
        measurement.glints[glint, 0] = points[_FIRST_GLINT_POINT + glint, 0]
        measurement.glints[glint, 1] = points[_FIRST_GLINT_POINT + glint, 1]
        measurement.glint_sigmas[glint] = points[_FIRST_GLINT_POINT + glint, 2]
