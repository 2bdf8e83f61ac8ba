"""Computes the multi-view descriptor of an eye: the four features of Rabba's chapter 4, and four additional ones."""

import cmath
import functools
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from gazed.eyes.cnn_model import DEFAULT_WEIGHTS_DIRECTORY, FINE_FIELD_MM, EyeNetwork
from gazed.eyes.detection import EyeDetection, detect_eyes
from gazed.eyes.features import EyeRegion, Pupil
from gazed.gaze.appearance.descriptors import (
    GRADIENT_LENGTH,
    INTENSITY_LENGTH,
    OUTLINE_LENGTH,
    PATCH_SIZE_PX,
    PX_PER_MM,
    compute_block_intensities,
    compute_gradient_histograms,
    compute_iris_outline,
    compute_log_image,
)
from gazed.gaze.appearance.normalization import NormalizedEyeFrame
from gazed.head.face import Face
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, GreyImage, Pixels

MESH_LANDMARK_COUNT = 468
# For the left and the right eye: its inner and outer corner, the other eye's outer corner, the bridge and tip of the
# nose, the chin, and the near and far side of the face.
MESH_LANDMARK_INDICES = np.array([(362, 263, 33, 168, 1, 152, 454, 234), (133, 33, 263, 168, 1, 152, 234, 454)])
# The same points of the mean face, for the right eye. They are used with a head tracker that provides no mesh.
MEAN_LANDMARKS_MM = np.array(
    [(18, -1, -3), (45, 1, 3), (-45, 1, 3), (0, 5, -19), (0, -40, -41), (0, -116, -5), (70, -19, 57), (-70, -19, 57)],
    float,
)
LANDMARK_SEGMENTS = ((1, 0), (1, 2), (3, 4), (4, 5), (6, 4), (4, 7))  # each points right or down in the image

VIEW_LENGTHS = {
    "landmarks": 2 * len(LANDMARK_SEGMENTS) + 2,
    "vector": 4,
    "iris": OUTLINE_LENGTH,
    "15d": INTENSITY_LENGTH,
    "gradients": GRADIENT_LENGTH,
    "pupil_gradients": GRADIENT_LENGTH,
    "network": 18,
    "iris_gradients": GRADIENT_LENGTH,
}
VIEW_SLICES = {
    name: slice(end - length, end)
    for (name, length), end in zip(VIEW_LENGTHS.items(), itertools.accumulate(VIEW_LENGTHS.values()), strict=True)
}
DESCRIPTOR_LENGTH = sum(VIEW_LENGTHS.values())

CONTEXT_SIZE_PX = 68  # one patch of this size contains both the eye-centred and the pupil-centred patch
IRIS_PATCH_SIZE_MM = 20.0
_GLINT_KERNEL = np.ones((3, 3), np.uint8)


class DescriptorInputs(NamedTuple):
    side: int
    eye_frame: NormalizedEyeFrame
    pupil: Pupil | None
    detection: EyeDetection | None  # None if the extractor uses no network


def compute_descriptor(pixels: Pixels, face: Face | None, eye: DescriptorInputs) -> FloatArray:
    """Return the concatenated views, in the layout of `VIEW_SLICES`."""
    eye_frame = eye.eye_frame
    detection = eye.detection or _run_fine_network(pixels, eye)
    pupil = eye.pupil or detection.pupil
    pupil_position_mm = eye_frame.to_mm(pupil.x, pupil.y)
    head_angles_deg = eye_frame.head_angles_deg.real, eye_frame.head_angles_deg.imag

    descriptor = np.empty(DESCRIPTOR_LENGTH, np.float32)
    descriptor[VIEW_SLICES["vector"]] = pupil_vector = pupil_position_mm.real, pupil_position_mm.imag, *head_angles_deg
    descriptor[VIEW_SLICES["landmarks"]] = *_measure_landmark_segments(face, eye.side, eye_frame), *head_angles_deg
    descriptor[VIEW_SLICES["network"]] = *pupil_vector, *_compute_network_features(eye_frame, detection, pupil)

    context = _extract_patch(pixels, eye_frame, eye_frame.region, CONTEXT_SIZE_PX / PX_PER_MM, CONTEXT_SIZE_PX)
    log_context = compute_log_image(context)
    margin_px = (CONTEXT_SIZE_PX - PATCH_SIZE_PX) // 2
    pupil_x, pupil_y = (
        min(max(PX_PER_MM * offset_mm, -CONTEXT_SIZE_PX / 2), CONTEXT_SIZE_PX / 2 - 1) + (CONTEXT_SIZE_PX - 1) / 2
        for offset_mm in (pupil_position_mm.real, pupil_position_mm.imag)
    )
    eye_patch = np.ascontiguousarray(log_context[margin_px:-margin_px, margin_px:-margin_px])
    pupil_patch = cv2.getRectSubPix(log_context, (PATCH_SIZE_PX, PATCH_SIZE_PX), (pupil_x, pupil_y))
    iris_patch = compute_log_image(_extract_patch(pixels, eye_frame, pupil, IRIS_PATCH_SIZE_MM, PATCH_SIZE_PX))
    compute_iris_outline(eye_patch, pupil_x - margin_px, pupil_y - margin_px, descriptor[VIEW_SLICES["iris"]])
    descriptor[VIEW_SLICES["15d"]] = compute_block_intensities(context[margin_px:-margin_px, margin_px:-margin_px])
    compute_gradient_histograms(eye_patch, descriptor[VIEW_SLICES["gradients"]])
    compute_gradient_histograms(np.asarray(pupil_patch, np.float32), descriptor[VIEW_SLICES["pupil_gradients"]])
    compute_gradient_histograms(iris_patch, descriptor[VIEW_SLICES["iris_gradients"]])
    return descriptor


@functools.cache
def _get_fine_network() -> EyeNetwork:
    return EyeNetwork(DEFAULT_WEIGHTS_DIRECTORY / "fine.onnx")


def _run_fine_network(pixels: Pixels, eye: DescriptorInputs) -> EyeDetection:
    network = _get_fine_network()
    region = eye.eye_frame.region
    centre = eye.pupil or region
    patch = Patch(centre.x, centre.y, FINE_FIELD_MM * region.px_per_mm, network.size_px, region.angle_deg)
    return detect_eyes(network, pixels, [patch])[0]


def _extract_patch(
    pixels: Pixels, eye_frame: NormalizedEyeFrame, centre: EyeRegion | Pupil, size_mm: float, size_px: int
) -> GreyImage:
    """Return a normalized patch without glints, so that a model trained with glints is valid in their absence."""
    region = eye_frame.region
    patch = Patch(centre.x, centre.y, size_mm * region.px_per_mm, size_px, region.angle_deg).extract_image(pixels)
    oriented_patch = cv2.flip(patch, 1) if eye_frame.flipped else patch
    return np.asarray(cv2.morphologyEx(oriented_patch, cv2.MORPH_OPEN, _GLINT_KERNEL))


def _measure_landmark_segments(face: Face | None, eye_index: int, eye_frame: NormalizedEyeFrame) -> list[float]:
    """Return the length and angle of each of `LANDMARK_SEGMENTS` in the normalized frame, or zeros without a face."""
    if face is None:
        return [0.0] * (2 * len(LANDMARK_SEGMENTS))
    if len(face.landmarks_mm) == MESH_LANDMARK_COUNT:
        landmarks_mm = face.landmarks_mm[MESH_LANDMARK_INDICES[eye_index]]
    else:
        landmarks_mm = MEAN_LANDMARKS_MM * (2 * eye_index - 1, 1, 1)
    points_px = [complex(x, y) for x, y in (landmarks_mm @ face.pose[:2, :3].T).tolist()]
    inverse_transform = cmath.rect(1 / eye_frame.region.px_per_mm, -math.radians(eye_frame.region.angle_deg))
    return [
        value
        for start_index, end in LANDMARK_SEGMENTS
        for value in cmath.polar(eye_frame.mirror_point((points_px[end] - points_px[start_index]) * inverse_transform))
    ]


def _compute_network_features(
    eye_frame: NormalizedEyeFrame, detection: EyeDetection, pupil: Pupil
) -> tuple[float, ...]:
    """Return the normalized network outputs, and the tilt of a disc that projects to the pupil ellipse.

    The sign of that tilt is ambiguous, and is taken from the network's optical axis.
    """
    region = eye_frame.region
    output = detection.output
    pupil_offset_mm = eye_frame.mirror_point(
        complex(output.pupil_x - output.centre_x, output.pupil_y - output.centre_y)
    )
    pupil_offset_mm *= detection.patch.scale / region.px_per_mm
    optical_axis = eye_frame.mirror_point(complex(output.axis_x, output.axis_y))
    elongation = complex(output.stretch_cos, -output.stretch_sin if eye_frame.flipped else output.stretch_sin)
    minor_axis = eye_frame.mirror_point(cmath.rect(1, math.radians(pupil.angle_deg + 90 - region.angle_deg)))
    tilt = minor_axis * math.acos(min(pupil.minor_px / max(pupil.major_px, 1e-6), 1))
    tilt *= math.copysign(1, (tilt * optical_axis.conjugate()).real)
    vectors = (pupil_offset_mm, elongation, optical_axis, tilt, tilt * tilt)
    components = [component for vector in vectors for component in (vector.real, vector.imag)]
    log_sigmas = output.axis_log_sigma, math.log(pupil.sigma_px / region.px_per_mm + 0.01)
    return *components, output.opening_mm, pupil.major_px / region.px_per_mm, *log_sigmas
