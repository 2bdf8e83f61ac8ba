"""The calibration profile: the fitted eye parameters and gaze corrections of one subject, stored as a JSON file."""

import math
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from gazed.fileio.atomic_write import write_json
from gazed.fileio.config_loader import StrictStruct, load_json
from gazed.gaze.appearance_correction import AppearanceCalibration
from gazed.gaze.estimator import MIN_ERROR_FLOOR_RAD
from gazed.gaze.pccr.eye_model import LEFT, PARAMETER_COUNT, RIGHT, SIDES, EyeParameters
from gazed.gaze.pccr.options import EyeModel
from gazed.gaze.residual_correction import ResidualCorrection
from gazed.messages import EyeChoice

COVARIANCE_TOLERANCE = 1e-8  # for the checks of symmetry and positive semi-definiteness
MEAN_ERROR_PER_SIGMA = math.sqrt(math.pi / 2)  # the mean of the Rayleigh distribution
UNCALIBRATED_ERROR_FLOOR_RAD = math.radians(0.3)  # the error of the eye model itself, per axis

CovarianceRow = Annotated[tuple[Annotated[float, Meta(ge=-1000, le=1000)], ...], Meta(max_length=2 * PARAMETER_COUNT)]


class Profile(StrictStruct, frozen=True, kw_only=True):
    format: Literal[1, 2] = 2
    model: EyeModel
    left: EyeParameters
    right: EyeParameters
    eye_distance_mm: Annotated[float, Meta(ge=20, le=150)] | None  # between the centres of rotation; None if monocular
    error_deg: Annotated[float, Meta(ge=0, le=90)]  # expected mean error; in format 1, the residual of the fit
    covariance: tuple[CovarianceRow, ...]  # of the left eye's parameters followed by the right eye's
    # Added in format 2.
    error_floor_deg: Annotated[float, Meta(ge=0, le=90)] | None = None  # sigma that `covariance` does not explain
    has_eye_fit: bool = True  # False: there were no glints, and the eye parameters are the population's
    glint_correction: ResidualCorrection | None = None
    appearance: AppearanceCalibration | None = None
    eyes: EyeChoice = "auto"  # the user's choice
    rejected_eye: Literal["left", "right"] | None = None  # by the calibration; it is not used if `eyes` is "auto"

    def __post_init__(self) -> None:
        parameter_count = 2 * PARAMETER_COUNT
        if [len(row) for row in self.covariance] != [parameter_count] * parameter_count:
            raise ValueError(
                f"covariance: must be {parameter_count} rows of {parameter_count} numbers; calibrate again"
            )
        matrix = np.array(self.covariance)
        if abs(matrix - matrix.T).max() > COVARIANCE_TOLERANCE or np.linalg.eigvalsh(matrix)[0] < -COVARIANCE_TOLERANCE:
            raise ValueError("covariance: must be symmetric and positive semi-definite; calibrate again")


def get_excluded_side(eyes: EyeChoice, rejected_eye: str | None = None) -> int | None:
    """Return the side that never contributes to gaze, if any."""
    if eyes == "auto" and rejected_eye:
        return SIDES.index(rejected_eye)
    return {"left": RIGHT, "right": LEFT}.get(eyes)


def get_error_floor_rad(profile: Profile | None) -> float:
    """Return the sigma per axis of the gaze error that remains even if the eye parameters are exact."""
    if profile is None:
        return UNCALIBRATED_ERROR_FLOOR_RAD
    error_floor_deg = (
        profile.error_deg / MEAN_ERROR_PER_SIGMA if profile.error_floor_deg is None else profile.error_floor_deg
    )
    return max(math.radians(error_floor_deg), MIN_ERROR_FLOOR_RAD)


def load_profile(path: Path) -> Profile:
    return load_json(path, Profile, "a profile")


def save_profile(profile: Profile, path: Path) -> None:
    write_json(path, profile)
