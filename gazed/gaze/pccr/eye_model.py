"""The parameters of an eye, and their distribution in the population.

Directions are nasal and up, not left and right, so that the two eyes of a subject have similar values.
"""

from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.gaze.pccr.options import EyeModel, get_model_options
from gazed.numeric.arrays import FloatArray

LEFT, RIGHT = 0, 1
SIDES = ("left", "right")

ROTATION_CENTRE_OFFSET_MM = 5.3  # from the centre of corneal curvature back to the centre of rotation
APPARENT_PUPIL_OFFSET_MM = 4.7  # from the point that the glints move with, forward to the refracted image of the pupil
REFRACTIVE_INDEX = 1.343  # one surface of this index refracts pupil rays like both corneal surfaces, to 1 micrometre
NOMINAL_PUPIL_DIAMETER_MM = 4.0
MEAN_EYEBALL_SPACING_MM = 63.0  # between the centres of rotation; the face model measures between eye corners instead
EYEBALL_SPACING_RELATIVE_SIGMA = 0.06

AxisOffsetDeg = Annotated[float, Meta(ge=-20, le=20)]
PupilOffsetMm = Annotated[float, Meta(ge=-1.5, le=1.5)]
ShapeCoefficient = Annotated[float, Meta(ge=-0.3, le=0.3)]


class EyeParameters(StrictStruct, frozen=True):
    """One eye's parameters.

    The first four fields are R, K, alpha and beta; if all other fields are 0, the model is spherical.
    """

    cornea_radius_mm: Annotated[float, Meta(ge=4, le=14)]  # radius of curvature at the apex
    pupil_distance_mm: Annotated[float, Meta(ge=1.5, le=9)]  # from the centre of corneal curvature
    alpha_deg: AxisOffsetDeg  # nasal offset of the visual axis from the optical axis
    beta_deg: AxisOffsetDeg  # upward offset
    asphericity: Annotated[float, Meta(ge=-0.9, le=0.9)] = 0.0  # Q; if negative, the cornea flattens towards its edge
    toricity: ShapeCoefficient = 0.0  # fraction by which the curvature of the vertical meridian exceeds the mean
    oblique_toricity: ShapeCoefficient = 0.0  # the same for the meridian from lower temporal to upper nasal
    pupil_nasal_mm: PupilOffsetMm = 0.0  # offset from the optical axis at NOMINAL_PUPIL_DIAMETER_MM
    pupil_up_mm: PupilOffsetMm = 0.0
    pupil_shift_nasal: ShapeCoefficient = 0.0  # mm of offset per mm of dilation
    pupil_shift_up: ShapeCoefficient = 0.0
    primary_pitch_deg: Annotated[float, Meta(ge=-60, le=60)] = 0.0  # of Listing's primary direction, relative to head


# Indices into the parameter vector of one eye, in the field order of EyeParameters.
PARAMETER_COUNT = len(EyeParameters.__struct_fields__)
CORNEA_RADIUS, PUPIL_DISTANCE, ALPHA, BETA, ASPHERICITY, TORICITY, OBLIQUE_TORICITY = range(7)
PUPIL_NASAL, PUPIL_UP, PUPIL_SHIFT_NASAL, PUPIL_SHIFT_UP, PRIMARY_PITCH = range(7, PARAMETER_COUNT)
SPHERE_PARAMETER_COUNT = 4

# Typical adult values: the mean, the standard deviation, and the correlation between the two eyes of a subject.
_POPULATION_STATISTICS = {
    "cornea_radius_mm": (7.8, 0.27, 0.97),
    "pupil_distance_mm": (4.2, 0.4, 0.95),  # the radius minus an anterior chamber depth of 3.6 mm
    "alpha_deg": (5.0, 1.5, 0.6),
    "beta_deg": (1.5, 1.2, 0.6),
    "asphericity": (-0.22, 0.14, 0.8),
    "toricity": (0.009, 0.011, 0.7),  # 0.75 dioptres between the meridians, of a total of 43
    "oblique_toricity": (0.0, 0.006, 0.5),
    "pupil_nasal_mm": (0.2, 0.15, 0.6),
    "pupil_up_mm": (0.12, 0.13, 0.6),
    "pupil_shift_nasal": (-0.025, 0.03, 0.6),
    "pupil_shift_up": (0.0, 0.03, 0.6),
    "primary_pitch_deg": (0.0, 10.0, 0.9),
}
# An assumed value, for which the angle between the pupillary and visual axes has a sigma of about 1.5 degrees.
_PUPIL_OFFSET_AXIS_CORRELATION = 0.45
_SPHERE_AXIS_OFFSET_SIGMA_DEG = 1.7
_SPHERE_MEAN_ALPHA_DEG = 3.0  # below the full model's, because the sphere's axis passes through the nasal pupil


def get_population_prior(eye_model: EyeModel) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of the left and then the right eye's parameters.

    Parameters that `eye_model` fixes have variance 0.
    """
    population_statistics = np.array([_POPULATION_STATISTICS[name] for name in EyeParameters.__struct_fields__])
    mean, sigma, correlation = population_statistics.T
    if not get_model_options(eye_model).fits_all_parameters:
        mean[SPHERE_PARAMETER_COUNT:] = sigma[SPHERE_PARAMETER_COUNT:] = 0
        mean[ALPHA] = _SPHERE_MEAN_ALPHA_DEG
        sigma[[ALPHA, BETA]] = _SPHERE_AXIS_OFFSET_SIGMA_DEG
    within_eye = _make_covariance_block(sigma**2)
    between_eyes = _make_covariance_block(correlation * sigma**2)
    return np.tile(mean, 2), np.block([[within_eye, between_eyes], [between_eyes, within_eye]])


def _make_covariance_block(variances: FloatArray) -> FloatArray:
    covariance_block = np.diag(variances)
    # K is R minus the anterior chamber depth, so its covariance with R is the variance of R.
    covariance_block[CORNEA_RADIUS, PUPIL_DISTANCE] = covariance_block[PUPIL_DISTANCE, CORNEA_RADIUS] = variances[
        CORNEA_RADIUS
    ]
    for angle_index, offset_index in ((ALPHA, PUPIL_NASAL), (BETA, PUPIL_UP)):
        covariance = _PUPIL_OFFSET_AXIS_CORRELATION * np.sqrt(variances[angle_index] * variances[offset_index])
        covariance_block[angle_index, offset_index] = covariance_block[offset_index, angle_index] = covariance
    return covariance_block


def get_uncalibrated_prior(eye_model: EyeModel) -> tuple[FloatArray, FloatArray]:
    """Return the population prior conditioned on the mean corneal radius, which fixes the solver's scale."""
    mean, covariance = get_population_prior(eye_model)
    radius_indices = [CORNEA_RADIUS, PARAMETER_COUNT + CORNEA_RADIUS]
    cross_covariance = covariance[radius_indices].sum(0)
    return mean, covariance - np.outer(cross_covariance, cross_covariance) / cross_covariance[radius_indices].sum()


def pack_parameters(*eyes: EyeParameters) -> FloatArray:
    """Concatenate the parameter vectors of `eyes`."""
    return np.array([msgspec.structs.astuple(eye) for eye in eyes], float).ravel()
