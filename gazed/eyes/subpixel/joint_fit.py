"""Alternating optimization of the pupil contour and the glints, each of which is the background of the other."""

import math

import numpy as np

from gazed.eyes.subpixel.glints import fit_glint
from gazed.eyes.subpixel.image_model import (
    CONIC_COS,
    CONIC_MEAN,
    CONIC_SIN,
    NO_GLINT,
    PUPIL_INTENSITY,
    PUPIL_PARAMETER_COUNT,
    SECTOR_COUNT,
    X,
    Y,
    render_glints,
)
from gazed.eyes.subpixel.pupil_contour import (
    PRIOR_MEAN,
    PRIOR_SIGMA,
    collect_contour_band,
    initialize_intensities,
    update_contour,
)
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

# A fit state holds the pupil parameters, with the centre relative to the prior's, then the iris intensity of each
# sector, then the noise sigma.
NOISE_SIGMA = PUPIL_PARAMETER_COUNT + SECTOR_COUNT

CONTOUR_IRREGULARITY_FRACTION = 0.02  # of the radius; the deviation of a real pupil from an ellipse
MAX_ANISOTROPY_RATIO = 0.9  # of the conic's anisotropic part to CONIC_MEAN; at 1 the conic is not an ellipse
DEFAULT_NOISE_SIGMA = 3.0  # grey levels; used until the fit has estimated the noise
MAX_BAND_DISPLACEMENT_PX = 1.5  # the band is collected again after the contour has moved this far
MAX_ITERATIONS = 4
CONVERGENCE_TOLERANCE_PX = 0.06  # the error that remains after a step is much smaller than the step
# Relative error of a glint's modelled intensity, before and after its fit.
INITIAL_GLINT_ERROR_FRACTION = 0.5
FITTED_GLINT_ERROR_FRACTION = 0.2


def create_fit_state() -> FloatArray:
    """Return the state for a cold start, in which the fit is initialized from its prior."""
    return np.zeros(NOISE_SIGMA + 1)


@jit_compile
def fit_pupil_and_glints(image: GreyImage, fit_state: FloatArray, glints: FloatArray, pupil_prior: FloatArray) -> float:
    """Optimize `fit_state` and `glints` in place. Return the sigma of the pupil centre, or NaN if the fit failed."""
    pupil = fit_state[:PUPIL_PARAMETER_COUNT]
    iris_intensities = fit_state[PUPIL_PARAMETER_COUNT:NOISE_SIGMA]
    noise_sigma = fit_state[NOISE_SIGMA]
    is_cold_start = noise_sigma == 0
    for index in range(PUPIL_PARAMETER_COUNT if is_cold_start else Y + 1):
        pupil[index] += pupil_prior[PRIOR_MEAN, index]
    band_pixels, pixel_count = collect_contour_band(image, pupil)
    if is_cold_start:
        render_glints(band_pixels, pixel_count, glints, NO_GLINT)
        initialize_intensities(band_pixels, pixel_count, pupil, iris_intensities)
    pupil_prior[PRIOR_MEAN, PUPIL_INTENSITY] = pupil[PUPIL_INTENSITY]
    sigma_px = step_px = 0.0
    if is_cold_start:
        glint_noise_ratio = INITIAL_GLINT_ERROR_FRACTION / DEFAULT_NOISE_SIGMA
        tolerance_px = 3 * pupil_prior[PRIOR_SIGMA, X]
        sigma_px, noise_sigma, step_px = update_contour(
            band_pixels, pixel_count, pupil, iris_intensities, pupil_prior, glint_noise_ratio, tolerance_px
        )

    displacement_px = step_px
    for pass_index in range(2):
        is_ellipse = math.hypot(pupil[CONIC_COS], pupil[CONIC_SIN]) < MAX_ANISOTROPY_RATIO * pupil[CONIC_MEAN]
        if displacement_px > MAX_BAND_DISPLACEMENT_PX and is_ellipse:
            band_pixels, pixel_count = collect_contour_band(image, pupil)
            displacement_px = 0.0
        for glint_index in range(len(glints)):
            fit_glint(image, pupil, iris_intensities, glints, glint_index, noise_sigma)
        if pass_index and not is_cold_start:
            break
        render_glints(band_pixels, pixel_count, glints, NO_GLINT)
        for _ in range(MAX_ITERATIONS):
            tolerance_px = max(step_px, CONTOUR_IRREGULARITY_FRACTION / math.sqrt(pupil[CONIC_MEAN]))
            glint_noise_ratio = FITTED_GLINT_ERROR_FRACTION / noise_sigma
            sigma_px, noise_sigma, step_px = update_contour(
                band_pixels, pixel_count, pupil, iris_intensities, pupil_prior, glint_noise_ratio, tolerance_px
            )
            displacement_px += step_px
            if not step_px > CONVERGENCE_TOLERANCE_PX:
                break
    pupil[X] -= pupil_prior[PRIOR_MEAN, X]
    pupil[Y] -= pupil_prior[PRIOR_MEAN, Y]
    fit_state[NOISE_SIGMA] = noise_sigma
    return sigma_px
