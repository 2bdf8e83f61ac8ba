"""Calibration of the focal length, principal point and distortion from images of the sheet."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import msgspec
import numpy as np

from firmware_tools.rig_calibration.boards import BoardDetection
from gazed.errors import GazedError
from gazed.rig import Camera

MIN_IMAGE_COUNT = 8
MAX_RMS_ERROR_PX = 1.0
MAX_FOCAL_RELATIVE_SIGMA = 0.01
OUTLIER_TO_MEDIAN_RATIO = 3.0  # an image with a larger reprojection error shows a moving or bent sheet
# On a long lens the tangential terms are correlated with the principal point, and higher radial terms fit noise.
CALIBRATION_FLAGS = cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K3


@dataclass(frozen=True)
class LensFit:
    camera: Camera
    sigmas: dict[str, list[float]]  # by key of the rig file's camera table
    rms_error_px: float
    image_count: int


def fit_lens(detections: Sequence[BoardDetection], camera: Camera, reject_outliers: bool = True) -> LensFit:
    """Return `camera` with fitted intrinsics. Raise GazedError if `detections` do not determine them."""
    if len(detections) < MIN_IMAGE_COUNT:
        raise GazedError(
            f"the sheet is usable in {len(detections)} images, but {MIN_IMAGE_COUNT} are required; capture more"
        )
    points_mm = [detection.points_mm.astype(np.float32) for detection in detections]
    points_px = [detection.points_px.astype(np.float32) for detection in detections]
    try:
        rms_error_px, matrix, distortion_coefficients, _, _, intrinsic_sigmas, _, image_errors_px = (
            cv2.calibrateCameraExtended(
                points_mm, points_px, camera.size_px, np.eye(3), np.zeros(5), flags=CALIBRATION_FLAGS
            )
        )
    except cv2.error as error:
        raise GazedError("the images do not determine the intrinsics; tilt the sheet differently in each") from error
    is_inlier = image_errors_px.ravel() <= OUTLIER_TO_MEDIAN_RATIO * np.median(image_errors_px)
    if reject_outliers and not is_inlier.all():
        return fit_lens(list(itertools.compress(detections, is_inlier)), camera, reject_outliers=False)
    if rms_error_px > MAX_RMS_ERROR_PX:
        raise GazedError(
            f"the sheet's reprojection error of {rms_error_px:.1f} px exceeds the limit of {MAX_RMS_ERROR_PX:g} px; "
            "mount the sheet flat, and hold it still"
        )

    focal_lengths_px = matrix.diagonal()[:2]
    principal_point_px = matrix[:2, 2]
    flat_sigmas = intrinsic_sigmas.ravel().tolist()
    sigmas = {"focal_px": flat_sigmas[:2], "principal_px": flat_sigmas[2:4], "distortion": flat_sigmas[4:9]}
    is_principal_point_inside = (principal_point_px > 0).all() and (principal_point_px < camera.size_px).all()
    if not (is_principal_point_inside and sigmas["focal_px"][0] < MAX_FOCAL_RELATIVE_SIGMA * focal_lengths_px[0]):
        raise GazedError(
            "the images do not determine the focal length; tilt the sheet by about 30 degrees in all directions"
        )
    fitted_camera = msgspec.structs.replace(
        camera,
        focal_px=tuple(focal_lengths_px.round(2).tolist()),
        principal_px=tuple(principal_point_px.round(2).tolist()),
        distortion=tuple(distortion_coefficients.ravel()[:5].round(6).tolist()),
        distortion_model=None,
    )
    return LensFit(fitted_camera, sigmas, rms_error_px, len(detections))
