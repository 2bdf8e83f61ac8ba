"""Subpixel refinement of a pupil and its glints.

If the fit fails or is inconsistent with the detection, the detection is kept.
"""

import math

import numpy as np

from gazed.eyes.features import Glint, Pupil
from gazed.eyes.subpixel.glints import CANDIDATE_SIGMA, initialize_glints
from gazed.eyes.subpixel.image_model import (
    AMPLITUDE,
    BLUR_SIGMA,
    CONIC_COS,
    CONIC_MEAN,
    CONIC_SIN,
    POSITION_SIGMA,
    PUPIL_INTENSITY,
    PUPIL_PARAMETER_COUNT,
    X,
    Y,
)
from gazed.eyes.subpixel.joint_fit import (
    DEFAULT_NOISE_SIGMA,
    MAX_ANISOTROPY_RATIO,
    NOISE_SIGMA,
    create_fit_state,
    fit_pupil_and_glints,
)
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import FloatArray, GreyImage, Pixels
from gazed.numeric.jit import jit_compile

CROP_HALF_SIDE_MM = 9.0  # from the pupil centre; includes the far side of the cornea
MAX_SHIFT_IN_SIGMAS = 4.0
MIN_PRIOR_SIGMA_FRACTION = 0.03  # of the pupil diameter; an overconfident prior would bias the fit of a sharp contour
TEXTURE_BIAS_FRACTION = 0.002  # of the pupil diameter; the bias that iris texture and eyelid shadow cause in a good fit
# A glint's amplitude must exceed MIN_AMPLITUDE + MIN_AMPLITUDE_TO_NOISE * noise sigma.
MIN_AMPLITUDE = 6.0
MIN_AMPLITUDE_TO_NOISE = 5.0

PupilValues = tuple[float, float, float, float, float, float]  # the fields of `Pupil`, for compiled code


def refine_features(
    pixels: Pixels, pupil: Pupil, glints_px: FloatArray, px_per_mm: float, fit_state: FloatArray | None = None
) -> tuple[Pupil, tuple[Glint, ...]]:
    """Return the refined pupil and the glints that the image confirms.

    `glints_px` has rows of x, y, sigma and a low-confidence flag, and is overwritten. `fit_state`, from
    `create_fit_state`, is updated in place; passing it again warm-starts the next fit, which then needs fewer
    iterations.
    """
    crop, left_px, top_px = crop_window(pixels, pupil.x, pupil.y, CROP_HALF_SIDE_MM * px_per_mm)
    prior_sigma_px = max(pupil.sigma_px, MIN_PRIOR_SIGMA_FRACTION * pupil.major_px)
    initial_values = pupil.x, pupil.y, pupil.major_px, pupil.minor_px, pupil.angle_deg, prior_sigma_px
    fit_state = create_fit_state() if fit_state is None else fit_state
    # A copy is always contiguous and writable, so only one specialization is compiled.
    fitted_values = _refine_in_crop(crop.copy(), float(left_px), float(top_px), initial_values, glints_px, fit_state)
    return Pupil(*fitted_values), tuple(Glint(x, y, sigma_px) for x, y, sigma_px, _ in glints_px.tolist() if sigma_px)


@jit_compile
def _refine_in_crop(
    image: GreyImage,
    left_px: float,
    top_px: float,
    initial_values: PupilValues,
    glints_px: FloatArray,
    fit_state: FloatArray,
) -> PupilValues:
    """Return the pupil, and update `glints_px` in place. A rejected glint's sigma is set to 0."""
    pupil_prior = _build_prior(initial_values, left_px, top_px)
    glints = initialize_glints(image, left_px, top_px, glints_px)
    sigma_px = fit_pupil_and_glints(image, fit_state, glints, pupil_prior)
    _validate_glints(glints, left_px, top_px, fit_state[NOISE_SIGMA], glints_px)
    return _validate_pupil(fit_state[:PUPIL_PARAMETER_COUNT], sigma_px, initial_values)


@jit_compile
def _validate_glints(
    glints: FloatArray, left_px: float, top_px: float, noise_sigma: float, glints_px: FloatArray
) -> None:
    """Reject the glints in `glints_px` with an amplitude of at most `min_amplitude`.

    Replace each other glint by its fit in `glints` if the fit is within `MAX_SHIFT_IN_SIGMAS` and has a smaller sigma.
    """
    min_amplitude = MIN_AMPLITUDE + MIN_AMPLITUDE_TO_NOISE * min(noise_sigma, DEFAULT_NOISE_SIGMA)
    for index in range(len(glints)):
        candidate_glint_px = glints_px[index]
        x, y = glints[index, X] + left_px, glints[index, Y] + top_px
        is_near = (
            math.hypot(x - candidate_glint_px[X], y - candidate_glint_px[Y])
            < MAX_SHIFT_IN_SIGMAS * candidate_glint_px[CANDIDATE_SIGMA]
        )
        if not glints[index, AMPLITUDE] > min_amplitude:
            candidate_glint_px[CANDIDATE_SIGMA] = 0.0
        elif is_near and glints[index, POSITION_SIGMA] < candidate_glint_px[CANDIDATE_SIGMA]:
            candidate_glint_px[X], candidate_glint_px[Y] = x, y
            candidate_glint_px[CANDIDATE_SIGMA] = glints[index, POSITION_SIGMA]


@jit_compile
def _validate_pupil(fitted_parameters: FloatArray, sigma_px: float, initial_values: PupilValues) -> PupilValues:
    """Return the fitted ellipse if it is valid, else `initial_values`.

    The centre in `fitted_parameters` is relative to `initial_values`.
    """
    initial_x, initial_y, initial_major_px, _, _, initial_sigma_px = initial_values
    anisotropy = math.hypot(fitted_parameters[CONIC_COS], fitted_parameters[CONIC_SIN])
    is_near = (
        math.hypot(fitted_parameters[X], fitted_parameters[Y])
        < MAX_SHIFT_IN_SIGMAS * initial_sigma_px + initial_major_px / 20
    )
    if not (is_near and anisotropy < MAX_ANISOTROPY_RATIO * fitted_parameters[CONIC_MEAN] and sigma_px > 0):
        return initial_values
    angle_deg = math.degrees(math.atan2(-fitted_parameters[CONIC_SIN], -fitted_parameters[CONIC_COS])) / 2 % 180
    major_axis_px, minor_axis_px = (
        2 / math.sqrt(fitted_parameters[CONIC_MEAN] - anisotropy),
        2 / math.sqrt(fitted_parameters[CONIC_MEAN] + anisotropy),
    )
    sigma_px = math.hypot(sigma_px, TEXTURE_BIAS_FRACTION * minor_axis_px)
    return (
        fitted_parameters[X] + initial_x,
        fitted_parameters[Y] + initial_y,
        major_axis_px,
        minor_axis_px,
        angle_deg,
        sigma_px,
    )


@jit_compile
def _build_prior(initial_values: PupilValues, left_px: float, top_px: float) -> FloatArray:
    """Return the prior of the pupil parameters in crop coordinates: a row of means and a row of sigmas."""
    x, y, major_axis_px, minor_axis_px, angle_deg, sigma_px = initial_values
    conic_mean = 2 / minor_axis_px**2 + 2 / major_axis_px**2
    anisotropy = 2 / minor_axis_px**2 - 2 / major_axis_px**2
    double_angle_rad = 2 * math.radians(angle_deg)
    blur_sigma_px = 0.8 + 0.01 * major_axis_px
    pupil_prior = np.empty((2, PUPIL_PARAMETER_COUNT))
    means, sigmas = pupil_prior[0], pupil_prior[1]
    means[X], sigmas[X] = x - left_px, sigma_px
    means[Y], sigmas[Y] = y - top_px, sigma_px
    means[CONIC_MEAN] = conic_mean
    sigmas[CONIC_MEAN] = 2 * conic_mean * min(0.04 + sigma_px * math.sqrt(conic_mean), 0.2)
    means[CONIC_COS], sigmas[CONIC_COS] = -anisotropy * math.cos(double_angle_rad), 0.12 * conic_mean
    means[CONIC_SIN], sigmas[CONIC_SIN] = -anisotropy * math.sin(double_angle_rad), 0.12 * conic_mean
    means[BLUR_SIGMA], sigmas[BLUR_SIGMA] = blur_sigma_px, blur_sigma_px
    means[PUPIL_INTENSITY], sigmas[PUPIL_INTENSITY] = 0.0, 100.0
    return pupil_prior
