"""Warnings for a calibration whose data indicates an incorrect rig file."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gazed.calibration.collection import FAULT_GLINT_MISMATCH, FAULT_NO_GLINTS, CalibrationTarget
from gazed.calibration.fit import EyeParameterFit
from gazed.calibration.frames import FeatureNoise, compute_binocular_angles_deg, compute_eye_angles_deg
from gazed.gaze.pccr.eye_model import CORNEA_RADIUS, PUPIL_DISTANCE
from gazed.gaze.pccr.geometry import RigGeometry
from gazed.gaze.pccr.observation import FIRST_GLINT_ROW, EyeObservations
from gazed.gaze.pccr.records import BoolArray
from gazed.numeric.arrays import FloatArray

WARNING_PREFIX = "the rig file may be incorrect: "

# Each limit is exceeded by about one subject in a thousand.
CORNEA_RADIUS_RANGE_MM = (6.9, 8.7)
PUPIL_DISTANCE_RANGE_MM = (2.9, 5.8)
EYE_SPACING_RANGE_MM = (48.0, 77.0)
MAX_MEDIAN_OFFSET_DEG = 6.0
MAX_MONOCULAR_OFFSET_DEG = 9.0  # the horizontal offsets of two eyes largely cancel
MAX_GLINT_RESIDUAL_MM = 0.04

# Further from the line of sight, a glint is on the periphery of the cornea, where the model errs even on a correct rig.
MAX_CENTRAL_GLINT_ANGLE_DEG = 30.0

MIN_TARGET_SIGMA_DEG = 3.0  # targets must span at least this for the gain of gaze to be meaningful
INVERTED_GAIN_THRESHOLD = -0.5
MIN_OFFSET_FIXATION_COUNT = 3

_AXIS_LABELS = (("horizontally", "left of", "right of"), ("vertically", "below", "above"))


def check_glint_matches(targets: Sequence[CalibrationTarget], geometry: RigGeometry) -> list[str]:
    """Warn if most of the eyes detected in `targets` have the fault `FAULT_GLINT_MISMATCH`."""
    fault_counts = sum((Counter(counts) for target in targets for counts in target.fault_counts), Counter[str]())
    other_count = 2 * sum(len(target.frames) for target in targets) + fault_counts[FAULT_NO_GLINTS]
    if len(geometry.led_positions_mm) and fault_counts[FAULT_GLINT_MISMATCH] > other_count:
        return [WARNING_PREFIX + "most glints do not match the LEDs; check their position_mm and order, and roll_deg"]
    return []


def check_uncalibrated_gaze(fixations: EyeObservations, geometry: RigGeometry) -> list[str]:
    """Warn if the uncalibrated gaze of `fixations` is inverted or offset on either axis.

    The offset limit is `MAX_MEDIAN_OFFSET_DEG`, or `MAX_MONOCULAR_OFFSET_DEG` for one eye.
    """
    fixations = fixations[fixations["valid"].any(1)]
    if not len(fixations):
        return []
    gaze_angles_deg, target_angles_deg = compute_binocular_angles_deg(fixations)
    eye_errors_deg = np.subtract(*compute_eye_angles_deg(fixations))
    is_central = find_central_eyes(fixations, geometry)
    eye_offsets_deg = [
        np.median(eye_errors_deg[is_central[:, side], side], axis=0) for side in np.flatnonzero(is_central.any(0))
    ]
    max_offset_deg = MAX_MEDIAN_OFFSET_DEG if len(eye_offsets_deg) == 2 else MAX_MONOCULAR_OFFSET_DEG
    warnings = []
    for axis, (axis_name, negative_label, positive_label) in enumerate(_AXIS_LABELS):
        centred_target = target_angles_deg[:, axis] - target_angles_deg[:, axis].mean()
        centred_gaze = gaze_angles_deg[:, axis] - gaze_angles_deg[:, axis].mean()
        is_inverted = centred_target @ centred_gaze < INVERTED_GAIN_THRESHOLD * centred_target @ centred_target
        offsets_deg = np.array([offsets[axis] for offsets in eye_offsets_deg] or [0.0])
        # An error of the rig offsets both eyes, unlike strabismus.
        offset_deg = offsets_deg.mean() if np.abs(offsets_deg).min() > MAX_MEDIAN_OFFSET_DEG / 2 else 0.0
        if centred_target.std() > MIN_TARGET_SIGMA_DEG and is_inverted:
            warnings.append(f"gaze is inverted {axis_name}; check the camera's mirrored and roll_deg")
        elif abs(offset_deg) > max_offset_deg and len(fixations) >= MIN_OFFSET_FIXATION_COUNT:
            warnings.append(
                f"gaze is {abs(offset_deg):.0f} degrees {positive_label if offset_deg > 0 else negative_label} the "
                "targets; check the camera's position_mm and the surfaces"
            )
    return [WARNING_PREFIX + warning for warning in warnings]


def check_fitted_anatomy(parameter_fit: EyeParameterFit, noise: FeatureNoise) -> list[str]:
    """Warn about implausible dimensions and glint residuals in `parameter_fit`.

    The limits are `CORNEA_RADIUS_RANGE_MM`, `PUPIL_DISTANCE_RANGE_MM`, `EYE_SPACING_RANGE_MM`, and
    `MAX_GLINT_RESIDUAL_MM` added in quadrature to `noise.sigma_mm`.
    """
    mean_parameters = parameter_fit.parameters.reshape(2, -1).mean(0)
    dimensions = [
        ("corneal radius", mean_parameters[CORNEA_RADIUS], CORNEA_RADIUS_RANGE_MM),
        ("distance from the corneal centre to the pupil", mean_parameters[PUPIL_DISTANCE], PUPIL_DISTANCE_RANGE_MM),
        ("eye spacing", parameter_fit.eye_spacing_mm, EYE_SPACING_RANGE_MM),
    ]
    warnings = [
        f"the fitted {name} is {length_mm:.1f} mm, outside {min_length_mm:g} to {max_length_mm:g} mm; "
        "check focal_px, the LEDs' position_mm and the surfaces' sizes"
        for name, length_mm, (min_length_mm, max_length_mm) in dimensions
        if length_mm is not None and not min_length_mm <= length_mm <= max_length_mm
    ]
    residuals_mm = parameter_fit.compute_glint_residuals_mm()
    residual_mm = float(np.median(residuals_mm)) if len(residuals_mm) else 0.0
    if residual_mm > np.hypot(MAX_GLINT_RESIDUAL_MM, noise.sigma_mm):
        warnings.append(f"the median glint residual is {residual_mm:.2f} mm; check the LEDs' position_mm and roll_deg")
    return [WARNING_PREFIX + warning for warning in warnings]


def find_central_eyes(fixations: EyeObservations, geometry: RigGeometry) -> BoolArray:
    """Return a mask of the valid eyes in `fixations` whose visible glints are all central.

    At a central glint, the corneal normal is within `MAX_CENTRAL_GLINT_ANGLE_DEG` of the direction of the target.
    """

    def normalize(vectors: FloatArray) -> FloatArray:
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))

    origins_mm = fixations["origin_mm"][..., None, :]
    to_camera = normalize(geometry.camera_position_mm - origins_mm)
    normals = normalize(to_camera + normalize(geometry.led_positions_mm - origins_mm))
    cosines = (normals * normalize(fixations["target_mm"][..., None, :] - origins_mm)).sum(-1)
    visible_mask = fixations["feature_weights"][..., FIRST_GLINT_ROW : FIRST_GLINT_ROW + cosines.shape[-1]] > 0
    is_peripheral = visible_mask & (cosines < np.cos(np.radians(MAX_CENTRAL_GLINT_ANGLE_DEG)))
    return np.asarray(fixations["valid"] & ~is_peripheral.any(-1))
