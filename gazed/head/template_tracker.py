"""Tracks a face without inference, by aligning each frame with a template from the last measurement.

The method is inverse compositional Lucas-Kanade on points of a mean face surface. The depth of the points
distinguishes head rotation from translation, so all six degrees of freedom are tracked. Image points are complex.
"""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.head.face import EYE_CENTRE_SPACING_MM, Face
from gazed.imaging.interpolation import sample_bilinear
from gazed.imaging.patches import crop_window
from gazed.numeric.arrays import FloatArray, GreyImage, Pixels
from gazed.numeric.jit import jit_compile

# The sampling pitch of each template is metric, so the cost does not depend on the camera's resolution.
FINE_PITCH_MM = 1.8
COARSE_PITCH_MM = 5.0
CROP_HALF_SIDE_MM = 68.0  # around the centroid of the surface points
CONFIDENT_CORRELATION = 0.93  # an alignment with this normalized cross-correlation needs no detector
MIN_UPDATE_CORRELATION = CONFIDENT_CORRELATION / 2
MAX_ITERATIONS = 20
CONVERGENCE_TOLERANCE_MM = 0.05
MAX_RESIDUAL = 0.6  # in standard deviations of the intensity; bounds the influence of glare and occlusion
DAMPING_FACTOR = 0.002  # prevents divergence on a face with little texture
MIN_INTENSITY_VARIANCE = 0.01
# An alignment outside these bounds has diverged.
MIN_SCALE_RATIO, MAX_SCALE_RATIO = 0.6, 1.6
MAX_TILT_RAD = 0.6
CHEEK_RADIUS_MM = 65.0
MAX_NORMAL_DEPTH = -0.4  # a surface point is visible if the depth component of its normal is below this
PARAMETER_COUNT = 6

ComplexPoints = NDArray[np.complex128]


class FaceWarp(NamedTuple):
    """Maps the template point p at depth z, both in mm, to the pixel `translation + scale * (p + tilt * z)`."""

    translation: complex
    scale: complex  # the modulus is in pixels per millimetre, and the argument is the in-plane rotation
    tilt: complex  # out-of-plane rotation, in radians


def _build_face_surface_mm() -> FloatArray:
    """Return points from the brow to the upper lip, excluding the eyes, which move independently of the head."""
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-54, 55, 4.5), np.arange(-58, 36, 4.5)))
    nose_height = np.interp(y, (-50, -35, 10), (0, 24, 0)) * np.exp(-((x / 12) ** 2))
    is_face = np.hypot(x / 58, (y + 10) / 54) < 1
    is_eye = np.hypot((np.abs(x) - EYE_CENTRE_SPACING_MM / 2) / 14, y / 8) < 1
    return np.column_stack([x, y, x**2 / (2 * CHEEK_RADIUS_MM) - 12 - nose_height])[is_face & ~is_eye]


SURFACE_POINTS_MM = _build_face_surface_mm()
SURFACE_NORMALS = SURFACE_POINTS_MM * (1, 0, 0) / CHEEK_RADIUS_MM - (0, 0, 1)
SURFACE_CENTROID_MM = SURFACE_POINTS_MM.mean(0)


@dataclass(frozen=True, slots=True)
class FaceTemplate:
    """The intensities of the visible surface points at one resolution, and their precomputed least-squares solver."""

    points_mm: ComplexPoints
    depths_mm: FloatArray
    stride: int
    intensities: FloatArray  # standardized
    pseudoinverse: FloatArray  # of the Jacobian, with damping; maps residuals to a parameter update
    match_image: GreyImage  # the central two thirds of the crop, for template matching
    match_offset_px: complex  # from the top left of `match_image` to the warp's translation

    @classmethod
    def from_image(
        cls, pixels: Pixels, warp: FaceWarp, points_mm: ComplexPoints, depths_mm: FloatArray, sample_spacing_mm: float
    ) -> "FaceTemplate":
        stride = max(1, round(sample_spacing_mm * abs(warp.scale)))
        crop, origin = _crop_face(pixels, warp, CROP_HALF_SIDE_MM, stride)
        intensities, jacobian = _sample_template(
            crop, points_mm, depths_mm, (warp.translation - origin) / stride, warp.scale / stride
        )
        hessian = jacobian @ jacobian.T
        hessian += np.diag(DAMPING_FACTOR * hessian.diagonal() + 1e-9)
        top_px, left_px = crop.shape[0] // 6, crop.shape[1] // 6
        return cls(
            points_mm=points_mm,
            depths_mm=depths_mm,
            stride=stride,
            intensities=intensities,
            pseudoinverse=np.linalg.inv(hessian) @ jacobian,
            match_image=crop[top_px : crop.shape[0] - top_px, left_px : crop.shape[1] - left_px].copy(),
            match_offset_px=warp.translation - origin - complex(left_px, top_px) * stride,
        )

    def align_warp(self, pixels: Pixels, initial_warp: FaceWarp) -> tuple[FaceWarp, float]:
        """Return the optimized warp and its correlation, or `initial_warp` and 0 if the alignment diverges."""
        stride = self.stride
        crop, origin = _crop_face(pixels, initial_warp, CROP_HALF_SIDE_MM, stride)
        translation, scale, tilt, correlation = _run_lucas_kanade(
            crop,
            self.points_mm,
            self.depths_mm,
            self.intensities,
            self.pseudoinverse,
            (initial_warp.translation - origin) / stride,
            initial_warp.scale / stride,
            initial_warp.tilt,
        )
        is_scale_valid = MIN_SCALE_RATIO < abs(scale * stride / initial_warp.scale) < MAX_SCALE_RATIO
        if not (is_scale_valid and abs(tilt) < MAX_TILT_RAD and cmath.isfinite(translation)):
            return initial_warp, 0.0
        return FaceWarp(origin + translation * stride, scale * stride, tilt), correlation

    def match_translation(self, pixels: Pixels, previous_warp: FaceWarp, max_shift_mm: float) -> FaceWarp:
        """Return `previous_warp` translated to the best template match within `max_shift_mm`."""
        crop, origin = _crop_face(pixels, previous_warp, CROP_HALF_SIDE_MM + max_shift_mm, self.stride)
        if crop.shape[0] < self.match_image.shape[0] or crop.shape[1] < self.match_image.shape[1]:
            return previous_warp
        best_position = cv2.minMaxLoc(cv2.matchTemplate(crop, self.match_image, cv2.TM_CCOEFF_NORMED))[3]
        return previous_warp._replace(translation=origin + complex(*best_position) * self.stride + self.match_offset_px)


@dataclass(slots=True)
class LucasKanadeFaceTracker:
    """Tracks one measured face. Only `warp` changes from frame to frame."""

    measured_face: Face
    template_pose_mm: FloatArray  # 3x4 affine matrix from head coordinates to template coordinates
    fine_template: FaceTemplate
    coarse_template: FaceTemplate
    warp: FaceWarp

    @classmethod
    def from_face(cls, pixels: Pixels, face: Face) -> "LucasKanadeFaceTracker":
        px_per_mm = face.px_per_mm
        centroid_px = face.transform_to_image(SURFACE_CENTROID_MM)
        template_pose_mm = (face.pose - np.outer(centroid_px, (0, 0, 0, 1))) / px_per_mm
        warp = FaceWarp(complex(centroid_px[0], centroid_px[1]), complex(px_per_mm), 0j)
        x, y, z = ((face.transform_to_image(SURFACE_POINTS_MM) - centroid_px) / px_per_mm).T
        height, width = pixels.shape
        is_visible = SURFACE_NORMALS @ template_pose_mm[2, :3] < MAX_NORMAL_DEPTH
        is_visible &= np.abs(centroid_px[0] + px_per_mm * x - width / 2) < width / 2
        is_visible &= np.abs(centroid_px[1] + px_per_mm * y - height / 2) < height / 2
        points_mm, depths_mm = (x + 1j * y)[is_visible], z[is_visible]
        fine_template = FaceTemplate.from_image(pixels, warp, points_mm, depths_mm, FINE_PITCH_MM)
        coarse_template = FaceTemplate.from_image(pixels, warp, points_mm, depths_mm, COARSE_PITCH_MM)
        return cls(face, template_pose_mm, fine_template, coarse_template, warp)

    @property
    def rotation_deg(self) -> float:
        """The out-of-plane rotation of the head since the measurement."""
        return math.degrees(abs(self.warp.tilt))

    def track_face(self, pixels: Pixels, max_shift_mm: float) -> tuple[Face, bool]:
        """Return the estimated face, and whether its correlation is at least `CONFIDENT_CORRELATION`."""
        warp, correlation = self.fine_template.align_warp(pixels, self.warp)
        if correlation < CONFIDENT_CORRELATION:
            matched_warp = self.coarse_template.match_translation(pixels, self.warp, max_shift_mm)
            coarse_warp, _ = self.coarse_template.align_warp(pixels, matched_warp)
            refined_warp, refined_correlation = self.fine_template.align_warp(pixels, coarse_warp)
            if refined_correlation > correlation:
                warp, correlation = refined_warp, refined_correlation
        if correlation > MIN_UPDATE_CORRELATION:
            self.warp = warp
        measured_face = self.measured_face
        face = Face(
            _warp_pose(self.template_pose_mm, *self.warp),
            measured_face.eyes_mm,
            measured_face.landmarks_mm,
            measured_face.from_previous_measurement,
            measured_face.measurement_index,
        )
        return face, correlation >= CONFIDENT_CORRELATION


def _crop_face(pixels: Pixels, warp: FaceWarp, half_side_mm: float, stride: int) -> tuple[GreyImage, complex]:
    """Return the subsampled and smoothed crop around the warp's translation, and its top left in the image."""
    centre = warp.translation
    crop, left_px, top_px = crop_window(pixels, centre.real, centre.imag, half_side_mm * abs(warp.scale), stride)
    return np.asarray(cv2.GaussianBlur(crop, (5, 5), 0)), complex(left_px, top_px)


@jit_compile
def _sample_point(image: GreyImage, point: complex) -> float:
    return sample_bilinear(image, point.real, point.imag)


@jit_compile
def _standardize_in_place(intensities: FloatArray) -> float:
    """Scale `intensities` to zero mean and unit variance, for invariance to exposure. Return the scale factor."""
    value_sum = sum_of_squares = 0.0
    for value in intensities:
        value_sum += value
        sum_of_squares += value * value
    mean = value_sum / len(intensities)
    scale_factor = 1 / math.sqrt(max(sum_of_squares / len(intensities) - mean * mean, MIN_INTENSITY_VARIANCE))
    for index in range(len(intensities)):
        intensities[index] = (intensities[index] - mean) * scale_factor
    return scale_factor


@jit_compile
def _sample_template(
    image: GreyImage, points_mm: ComplexPoints, depths_mm: FloatArray, translation: complex, scale: complex
) -> tuple[FloatArray, FloatArray]:
    """Return the standardized intensities of the points, and their Jacobian with one row per warp parameter."""
    point_count = len(points_mm)
    intensities = np.empty(point_count)
    jacobian = np.empty((PARAMETER_COUNT, point_count))
    for index in range(point_count):
        point = translation + scale * points_mm[index]
        intensities[index] = _sample_point(image, point)
        difference_x = _sample_point(image, point + 1) - _sample_point(image, point - 1)
        difference_y = _sample_point(image, point + 1j) - _sample_point(image, point - 1j)
        gradient = complex(difference_x, difference_y) * scale.conjugate() / 2
        for pair_index, coefficient in enumerate((1 + 0j, points_mm[index].conjugate(), depths_mm[index] + 0j)):
            derivative = gradient * coefficient
            jacobian[2 * pair_index, index], jacobian[2 * pair_index + 1, index] = derivative.real, derivative.imag
    scale_factor = _standardize_in_place(intensities)
    for row in range(PARAMETER_COUNT):  # project out the offset and the gain, which standardization removes
        offset = gain = 0.0
        for index in range(point_count):
            offset += jacobian[row, index]
            gain += jacobian[row, index] * intensities[index]
        for index in range(point_count):
            jacobian[row, index] = scale_factor * (
                jacobian[row, index] - (offset + gain * intensities[index]) / point_count
            )
    return intensities, jacobian


@jit_compile
def _run_lucas_kanade(
    image: GreyImage,
    points_mm: ComplexPoints,
    depths_mm: FloatArray,
    template: FloatArray,
    pseudoinverse: FloatArray,
    translation: complex,
    scale: complex,
    tilt: complex,
) -> tuple[complex, complex, complex, float]:
    """Return the optimized translation, scale and tilt, and the normalized cross-correlation with `template`."""
    point_count = len(points_mm)
    correlation = 0.0
    samples = np.empty(point_count)  # the intensities, then their clipped residuals
    parameter_step = np.empty(PARAMETER_COUNT)
    for _ in range(MAX_ITERATIONS):
        for index in range(point_count):
            samples[index] = _sample_point(image, translation + scale * (points_mm[index] + tilt * depths_mm[index]))
        _standardize_in_place(samples)
        correlation = 0.0
        for index in range(point_count):
            correlation += samples[index] * template[index] / point_count
            samples[index] = min(max(samples[index] - template[index], -MAX_RESIDUAL), MAX_RESIDUAL)
        for row in range(PARAMETER_COUNT):
            product_sum = 0.0
            for index in range(point_count):
                product_sum += pseudoinverse[row, index] * samples[index]
            parameter_step[row] = product_sum
        translation_step = complex(parameter_step[0], parameter_step[1])
        scale_step = complex(parameter_step[2], parameter_step[3])
        tilt_step = complex(parameter_step[4], parameter_step[5])
        translation -= scale * translation_step
        scale *= 1 - scale_step
        tilt -= tilt_step
        # The displacement of a typical point, whose radius is 1/2 and whose depth is 1/8 of the crop's half side.
        step_mm = abs(translation_step) + CROP_HALF_SIDE_MM * (abs(scale_step) / 2 + abs(tilt_step) / 8)
        if step_mm < CONVERGENCE_TOLERANCE_MM:
            break
    return translation, scale, tilt, correlation


@jit_compile
def _warp_pose(template_pose_mm: FloatArray, translation: complex, scale: complex, tilt: complex) -> FloatArray:
    """Compose the template's pose with a warp, giving the pose in image coordinates."""
    pose = np.empty((3, 4))
    for column in range(4):
        point_mm = complex(template_pose_mm[0, column], template_pose_mm[1, column])
        depth_mm = template_pose_mm[2, column]
        warped_point = scale * (point_mm + tilt * depth_mm) + (translation if column == 3 else 0j)
        pose[0, column], pose[1, column] = warped_point.real, warped_point.imag
        pose[2, column] = abs(scale) * (depth_mm - (point_mm * tilt.conjugate()).real)
    return pose
