"""The message of each integrity cause, and its effect on a sample."""

import math
from collections.abc import Sequence

import msgspec

from gazed.messages import IntegrityCause, Sample

CAUSE_MESSAGES: dict[IntegrityCause, str] = {
    "camera_frozen": "the camera is frozen: its image does not change, so gaze is withheld; check the camera and cable",
    "camera_blocked": "the camera is blocked or has no light: its image is uniform; check the lens and the LEDs",
    "image_saturated": "the image is saturated; shade the camera, or reduce the exposure and the LED power",
    "image_blurred": "the eyes are blurred; clean and focus the lens",
    "camera_rotated": (
        "the face is upside down or sideways, so gaze is withheld; check the rig's camera.roll_deg and camera.mirrored"
    ),
    "camera_mirrored": "gaze is the mirror image of the hints, so it is withheld; check the rig's camera.mirrored",
    "camera_moved": (
        "the background has shifted, so the camera has moved and learned zones are stale; move it back, correct the "
        "rig's camera.aim_mm, or learn the zones again; integrity.reset accepts the new view"
    ),
    "rig_mismatch": (
        "the glints contradict the rig; check its leds, camera.focal_px, camera.roll_deg and camera.mirrored"
    ),
    "calibration_mismatch": (
        "the calibration does not fit these eyes, as with another person or with glasses put on or taken off; "
        "calibrate again, and if neither applies, check the rig's camera.mirrored"
    ),
}
WITHHOLDING_CAUSES: frozenset[IntegrityCause] = frozenset({"camera_frozen", "camera_rotated", "camera_mirrored"})

# These are added to `uncertainty_deg` in quadrature. They are assumed values: the input does not reveal the error.
ADDED_UNCERTAINTIES_DEG: dict[IntegrityCause, float] = {
    "image_saturated": 3.0,
    "image_blurred": 3.0,
    "rig_mismatch": 10.0,
}


def withhold_measurements(sample: Sample, causes: Sequence[IntegrityCause]) -> Sample:
    """Return the sample of an empty scene, with the time and the calibration state of `sample`."""
    return Sample(time_s=sample.time_s, frame=sample.frame, calibrated=sample.calibrated, integrity=list(causes))


def widen_uncertainty(sample: Sample, causes: Sequence[IntegrityCause], *added_uncertainties_deg: float) -> Sample:
    """Return `sample` with `causes`, adding their `ADDED_UNCERTAINTIES_DEG` and `added_uncertainties_deg` in
    quadrature.
    """
    uncertainty_deg = sample.uncertainty_deg
    if uncertainty_deg is not None:
        cause_uncertainties_deg = (ADDED_UNCERTAINTIES_DEG.get(cause, 0.0) for cause in causes)
        uncertainty_deg = math.hypot(uncertainty_deg, *added_uncertainties_deg, *cause_uncertainties_deg)
    return msgspec.structs.replace(sample, integrity=list(causes), uncertainty_deg=uncertainty_deg)
