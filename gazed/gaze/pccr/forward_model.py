"""The forward model: the image features of an eye, and their Jacobian with respect to its pose and parameters."""

import cmath
import math
from typing import Annotated, NamedTuple

from gazed.gaze.pccr.cornea import (
    CornealEllipsoid,
    find_reflection_point,
    find_refraction_point,
    make_corneal_ellipsoid,
)
from gazed.gaze.pccr.eye_model import (
    NOMINAL_PUPIL_DIAMETER_MM,
    PARAMETER_COUNT,
    PUPIL_DISTANCE,
    PUPIL_NASAL,
    PUPIL_SHIFT_NASAL,
    PUPIL_SHIFT_UP,
    PUPIL_UP,
)
from gazed.gaze.pccr.geometry import RigGeometry, array_to_vector
from gazed.gaze.pccr.observation import FEATURE_COUNT, FIRST_GLINT_ROW, POSE_SIZE, PUPIL_ROW, EyeObservation
from gazed.gaze.pccr.orientation import EyeCoordinateFrame, compute_eye_frame
from gazed.gaze.pccr.records import TypedRecord
from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.rotation import compute_level_axes
from gazed.numeric.vector3 import dot, get_row, normalize_vector, subtract_vectors

VARIABLE_COUNT = POSE_SIZE + PARAMETER_COUNT
FINITE_DIFFERENCE_STEP = 1e-6

# Points on the unit circle at which the pupil contour is sampled. Five points determine two harmonics.
_CONTOUR_PHASORS = tuple(cmath.exp(2j * math.pi * index / 5) for index in range(5))


class EyeProjection(TypedRecord):
    features: Annotated[FloatArray, (FEATURE_COUNT, 2)]  # rows beyond the rig's LEDs are not written
    pupil_major_axis: float  # full length, in normalized image coordinates
    gaze_error_rad: Annotated[FloatArray, 2]  # of the visual axis, to the right of and above `target_mm`


class EyeLinearization(TypedRecord):
    """An eye's projection and its Jacobians.

    The first axis of each Jacobian is the variable: the pose, then the parameters.
    """

    projection: EyeProjection
    feature_jacobian: Annotated[FloatArray, (VARIABLE_COUNT, FEATURE_COUNT, 2)]
    gaze_error_jacobian: Annotated[FloatArray, (VARIABLE_COUNT, 2)]
    perturbed_projection: EyeProjection  # scratch


class _CameraInEyeFrame(NamedTuple):
    position_mm: Vector
    image_right: Vector
    image_down: Vector
    forward: Vector


@jit_compile
def project_eye(rig_geometry: RigGeometry, observation: EyeObservation, projection: EyeProjection) -> None:
    """Fill `projection` from the pose, parameters, pupil diameter, orbit axes and target of `observation`."""
    eye_frame = compute_eye_frame(rig_geometry, observation)
    camera = _CameraInEyeFrame(
        transform_to_eye_frame(eye_frame, rig_geometry.camera_position_mm),
        _rotate_to_eye_frame(eye_frame, rig_geometry.image_right),
        _rotate_to_eye_frame(eye_frame, rig_geometry.image_down),
        _rotate_to_eye_frame(eye_frame, rig_geometry.camera_forward),
    )
    cornea = make_corneal_ellipsoid(observation.parameters)

    for led in range(len(rig_geometry.led_positions_mm)):
        led_position_mm = transform_to_eye_frame(eye_frame, get_row(rig_geometry.led_positions_mm, led))
        glint = _project_point(camera, find_reflection_point(cornea, led_position_mm, camera.position_mm))
        projection.features[FIRST_GLINT_ROW + led, 0] = glint.real
        projection.features[FIRST_GLINT_ROW + led, 1] = glint.imag

    pupil_centre, projection.pupil_major_axis = _project_pupil(camera, cornea, observation)
    projection.features[PUPIL_ROW, 0] = pupil_centre.real
    projection.features[PUPIL_ROW, 1] = pupil_centre.imag

    to_target = subtract_vectors(array_to_vector(observation.target_mm), eye_frame.origin_mm)
    right_axis, up_axis = compute_level_axes(normalize_vector(to_target))
    projection.gaze_error_rad[0] = dot(eye_frame.visual_axis, right_axis)
    projection.gaze_error_rad[1] = dot(eye_frame.visual_axis, up_axis)


@jit_compile
def differentiate_projection(
    rig_geometry: RigGeometry, observation: EyeObservation, variable_count: int, linearization: EyeLinearization
) -> None:
    """Fill the Jacobians of the first `variable_count` variables by forward differences.

    `linearization.projection` must be that of `observation`, whose variables are perturbed in place and restored.
    """
    projection = linearization.projection
    perturbed_projection = linearization.perturbed_projection
    for variable_index in range(variable_count):
        _project_perturbed_eye(rig_geometry, observation, variable_index, perturbed_projection)
        for axis in range(2):
            for row in range(FIRST_GLINT_ROW + len(rig_geometry.led_positions_mm)):
                difference = perturbed_projection.features[row, axis] - projection.features[row, axis]
                linearization.feature_jacobian[variable_index, row, axis] = difference / FINITE_DIFFERENCE_STEP
            difference = perturbed_projection.gaze_error_rad[axis] - projection.gaze_error_rad[axis]
            linearization.gaze_error_jacobian[variable_index, axis] = difference / FINITE_DIFFERENCE_STEP


@jit_compile
def _project_perturbed_eye(
    rig_geometry: RigGeometry, observation: EyeObservation, variable_index: int, projection: EyeProjection
) -> None:
    variable_values = observation.pose[:] if variable_index < POSE_SIZE else observation.parameters[:]
    index = variable_index if variable_index < POSE_SIZE else variable_index - POSE_SIZE
    original_value = variable_values[index]
    variable_values[index] = original_value + FINITE_DIFFERENCE_STEP
    project_eye(rig_geometry, observation, projection)
    variable_values[index] = original_value


@jit_compile
def transform_to_eye_frame(eye_frame: EyeCoordinateFrame, point_mm: Vector) -> Vector:
    return _rotate_to_eye_frame(eye_frame, subtract_vectors(point_mm, eye_frame.origin_mm))


@jit_compile
def _rotate_to_eye_frame(eye_frame: EyeCoordinateFrame, vector: Vector) -> Vector:
    return dot(eye_frame.nasal, vector), dot(eye_frame.up, vector), dot(eye_frame.optical_axis, vector)


@jit_compile
def _project_point(camera: _CameraInEyeFrame, point_mm: Vector) -> complex:
    """Return the normalized image position of `point_mm` as u + 1j * v."""
    ray = subtract_vectors(point_mm, camera.position_mm)
    depth_mm = dot(camera.forward, ray)
    return complex(dot(camera.image_right, ray) / depth_mm, dot(camera.image_down, ray) / depth_mm)


@jit_compile
def _project_pupil(
    camera: _CameraInEyeFrame, cornea: CornealEllipsoid, observation: EyeObservation
) -> tuple[complex, float]:
    """Return the centre and the major axis of the ellipse that fits the refracted image of the pupil contour."""
    parameters = observation.parameters
    dilation_mm = observation.pupil_diameter_mm - NOMINAL_PUPIL_DIAMETER_MM
    centre_mm = complex(
        parameters[PUPIL_NASAL] + dilation_mm * parameters[PUPIL_SHIFT_NASAL],
        parameters[PUPIL_UP] + dilation_mm * parameters[PUPIL_SHIFT_UP],
    )
    # The Fourier coefficients of the imaged contour, of orders 0, 1, -1, 2 and -2.
    mean = first_harmonic = first_negative = second_harmonic = second_negative = 0j
    for phasor in _CONTOUR_PHASORS:
        contour_point_mm = centre_mm + 0.5 * observation.pupil_diameter_mm * phasor
        source_position_mm = (contour_point_mm.real, contour_point_mm.imag, parameters[PUPIL_DISTANCE])
        image_point = _project_point(camera, find_refraction_point(cornea, source_position_mm, camera.position_mm))
        term = complex(image_point.real / len(_CONTOUR_PHASORS), image_point.imag / len(_CONTOUR_PHASORS))
        conjugate_phasor = phasor.conjugate()
        mean += term
        first_harmonic += term * conjugate_phasor
        first_negative += term * phasor
        second_harmonic += term * conjugate_phasor * conjugate_phasor
        second_negative += term * phasor * phasor
    # The first harmonics define an ellipse. The second harmonics, from non-uniform magnification, shift its centre.
    first_power = first_harmonic.real**2 + first_harmonic.imag**2  # faster than abs(), which guards against overflow
    first_negative_power = first_negative.real**2 + first_negative.imag**2
    inverse_determinant = 1.0 / (first_power - first_negative_power)
    centre_shift = (
        first_harmonic.conjugate() * second_harmonic - first_negative * second_negative.conjugate()
    ) * inverse_determinant
    centre = mean + first_harmonic * centre_shift.conjugate() + first_negative * centre_shift
    return centre, 2.0 * (math.sqrt(first_power) + math.sqrt(first_negative_power))
