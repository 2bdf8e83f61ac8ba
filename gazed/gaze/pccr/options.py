"""The eye models, and the behaviour of the solver and of calibration that each one selects."""

import math
from dataclasses import dataclass, replace
from typing import Literal

EyeModel = Literal["full", "sphere", "thesis", "thesis-no-roll"]


@dataclass(frozen=True, slots=True)
class FixedFitNoise:
    """Noise levels that a calibration fit uses instead of estimating them from its residuals."""

    gaze_error_sigma_rad: float
    feature_floor_mm: float


@dataclass(frozen=True, slots=True)
class EyeModelOptions:
    """The solver and calibration options of an eye model. The defaults are those of the model "full"."""

    fits_all_parameters: bool = True  # False: only R, K, alpha and beta, so the cornea is a sphere
    estimates_pupil_diameter: bool = True  # False: the pupil is a point
    uses_listing_law: bool = True  # False: the torsion of the eye equals the roll of the head
    uses_head_roll: bool = True
    models_counter_roll: bool = True
    uses_eye_spacing: bool = True  # False: the distance of each eye comes from its glints in the current frame
    uses_fallback_sources: bool = True  # the sources "pupil", "appearance" and "head"
    refines_from_vergence: bool = True
    clusters_fixations: bool = True  # False: discard the frames beyond 2 sigma from the mean gaze on a target
    rejects_outlier_targets: bool = True
    checks_fitted_anatomy: bool = True
    selects_fixating_eye: bool = True  # False: eyes that deviate from each other are still averaged
    corrects_residuals: bool = True  # False: the profile contains only the eye parameters
    prior_sigma_scale: float = 1.0
    fixed_fit_noise: FixedFitNoise | None = None


_FULL = EyeModelOptions()
_SPHERE = replace(_FULL, fits_all_parameters=False, estimates_pupil_diameter=False, uses_listing_law=False)
# Brousseau's complete method, as a baseline. It solves each eye and each frame independently.
_THESIS = replace(
    _SPHERE,
    models_counter_roll=False,
    uses_eye_spacing=False,
    uses_fallback_sources=False,
    refines_from_vergence=False,
    clusters_fixations=False,
    rejects_outlier_targets=False,
    selects_fixating_eye=False,
    corrects_residuals=False,
    checks_fitted_anatomy=False,  # the fitted sizes are only weakly constrained
    prior_sigma_scale=1.5,
    # The thesis fits only the gaze error. The high floor removes the influence of features that a sphere cannot fit.
    fixed_fit_noise=FixedFitNoise(gaze_error_sigma_rad=math.radians(0.5), feature_floor_mm=0.01),
)
_OPTIONS_BY_MODEL: dict[EyeModel, EyeModelOptions] = {
    "full": _FULL,
    "sphere": _SPHERE,
    "thesis": _THESIS,
    "thesis-no-roll": replace(_THESIS, uses_head_roll=False),
}


def get_model_options(eye_model: EyeModel) -> EyeModelOptions:
    return _OPTIONS_BY_MODEL[eye_model]
