"""Recognition of an eye that does not fixate the calibration targets: a deviating eye or a prosthesis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazed.calibration.correction_fit import ComplexArray
from gazed.calibration.report import FixationErrors

MAX_FIXATING_ERROR_RATIO = 0.5  # of the fixating eye's error to the other's; otherwise neither eye fixates
MIN_INTERMITTENT_DEVIATION_DEG = 4.0
MIN_INTERMITTENT_TARGET_COUNT = 2


class DisparityLimits(NamedTuple):
    """Limits on the uncalibrated disparity (left minus right error), rarely exceeded without strabismus."""

    median_deg: float
    median_deviation_deg: float  # from the median; a prosthesis exceeds it, because it moves less than an eye


GLINT_DISPARITY_LIMITS = DisparityLimits(9.0, 3.0)
APPEARANCE_DISPARITY_LIMITS = DisparityLimits(14.0, 7.0)


def find_deviating_side(errors_deg: ComplexArray, limits: DisparityLimits) -> int | None:
    """Return the index of the eye that does not fixate, or None.

    `errors_deg` has one row per target and one column per eye.
    """
    if not len(errors_deg):
        return None
    disparities_deg = errors_deg[:, 0] - errors_deg[:, 1]
    median_disparity_deg = compute_complex_median(disparities_deg)
    median_deviation_deg = np.median(np.abs(disparities_deg - median_disparity_deg))
    if abs(median_disparity_deg) <= limits.median_deg and median_deviation_deg <= limits.median_deviation_deg:
        return None
    median_errors_deg = np.median(np.abs(errors_deg), axis=0)
    if median_errors_deg.min() > MAX_FIXATING_ERROR_RATIO * median_errors_deg.max():
        return None
    return int(median_errors_deg.argmax())


def find_inconsistent_side(errors: FixationErrors, target_indices: Sequence[int]) -> int | None:
    """Return the index of the only eye with an intermittent deviation in `errors`, or None.

    Its error must exceed `MIN_INTERMITTENT_DEVIATION_DEG` on at least `MIN_INTERMITTENT_TARGET_COUNT` targets that the
    other eye fixated.
    """
    is_large = np.linalg.norm(errors.errors_deg, axis=-1) > MIN_INTERMITTENT_DEVIATION_DEG
    is_deviating = errors.valid & ~errors.inliers & errors.inliers[:, ::-1] & is_large
    target_counts = [
        len(set(np.compress(is_deviating[:, eye_index], target_indices).tolist())) for eye_index in range(2)
    ]
    is_inconsistent = max(target_counts) >= MIN_INTERMITTENT_TARGET_COUNT and not min(target_counts)
    return int(np.argmax(target_counts)) if is_inconsistent else None


def compute_complex_median(values: ComplexArray) -> complex:
    return complex(np.median(values.real), np.median(values.imag))
