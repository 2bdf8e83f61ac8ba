"""Locates the nose, mouth and jawline from a pair of eyes, and estimates yaw and pitch by fitting a mean face.

Positions are complex. In eye-normalized coordinates the eyes are at -1 and 1 and y points down, which removes roll and
scale.
"""

import cmath
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gazed.head.face import EYE_CENTRE_SPACING_MM
from gazed.head.moments.tiles import (
    WindowMoments,
    compute_edge_response,
    compute_log_image,
    compute_moments,
    compute_valley_response,
    select_dense_tiles,
)
from gazed.head.template_tracker import ComplexPoints
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, Pixels
from gazed.numeric.rotation import compute_head_rotation

# The mean adult face, in head coordinates.
NOSE_MM = (0, -44, -22)  # midpoint of the nostrils
MOUTH_MM = (0, -69, -18)  # centre of the line between the lips
# The jawline is the silhouette of a series of spheres. Columns: centre y, centre z, radius, normal angle in degrees.
_HALF_JAW = [(-30, 55, 68, 0), (-48, 52, 64, 5), (-60, 43, 60, 15), (-72, 30, 53, 35)]
JAW_SPHERES = np.array(
    [*_HALF_JAW, (-98, 8, 19, 90), *((y, z, radius, 180 - angle) for y, z, radius, angle in _HALF_JAW[::-1])]
)
JAW_NORMALS = np.exp(1j * np.radians(JAW_SPHERES[:, 3]))

# The upright face crop.
CROP_SIZE_PX = 128
CROP_PX_PER_MM = 0.6
CROP_CENTRE_OFFSET_MM = 45.0  # below the eyes
SURROUND_PX = 11
# Width and height.
NOSE_HALF_WINDOW_PX = (16, 4)
MOUTH_HALF_WINDOW_PX = (26, 5)
JAW_HALF_WINDOW_PX = (7, 7)

# Standard deviation of each landmark from the mean face: horizontal and vertical, or along the jawline's normal.
NOSE_SIGMA_MM = (2.0, 4.0)
MOUTH_SIGMA_MM = (3.0, 7.0)
JAW_SIGMA_MM = 7.0
HALF_WEIGHT_MASS = 5.0  # a landmark with this mass has a weight of 0.5


def compute_unit_length_mm(yaw_deg: ArrayLike) -> FloatArray:
    """Return the length of one unit of eye-normalized coordinates: half the foreshortened eye spacing."""
    return EYE_CENTRE_SPACING_MM / 2 * np.cos(np.radians(yaw_deg))


class MeanFaceProjections:
    """The mean face's landmarks in eye-normalized coordinates, with one row per combination of yaw and pitch."""

    def __init__(self, yaws_deg: ArrayLike, pitches_deg: ArrayLike) -> None:
        self.angles_deg = np.array(list(itertools.product(np.ravel(yaws_deg), np.ravel(pitches_deg))), float)
        self.unit_length_mm = compute_unit_length_mm(self.angles_deg[:, 0])
        self._rotations = np.array([compute_head_rotation(yaw, pitch, 0) for yaw, pitch in self.angles_deg.tolist()])
        self.nose, self.mouth = self._project_points(np.array([NOSE_MM, MOUTH_MM])).T
        sphere_centres = self._project_points(np.column_stack([np.zeros(len(JAW_SPHERES)), JAW_SPHERES[:, :2]]))
        self.jaw = sphere_centres + JAW_SPHERES[:, 2] * JAW_NORMALS / self.unit_length_mm[:, None]

    def _project_points(self, points_mm: FloatArray) -> ComplexPoints:
        rotated_points_mm = self._rotations @ points_mm.T
        return -(rotated_points_mm[:, 0] + 1j * rotated_points_mm[:, 1]) / self.unit_length_mm[:, None]


_MEAN_FACE = MeanFaceProjections(np.arange(-66, 67, 2), np.arange(-50, 51, 2))


class HeadAnglePrior(NamedTuple):
    """Independent Gaussian priors of yaw and pitch, relative to the camera ray."""

    mean_deg: FloatArray
    sigma_deg: FloatArray

    def fuse_with_prior(self, other_prior: "HeadAnglePrior") -> "HeadAnglePrior":
        """Combine two priors by inverse-variance weighting."""
        weight, other_weight = np.power(self.sigma_deg, -2.0), np.power(other_prior.sigma_deg, -2.0)
        total_weight = weight + other_weight
        mean_angles_deg = (weight * self.mean_deg + other_weight * other_prior.mean_deg) / total_weight
        return HeadAnglePrior(mean_angles_deg, total_weight**-0.5)

    def compute_costs(self, angles_deg: FloatArray) -> FloatArray:
        """Return the negative log density, up to a constant, of each row of yaw and pitch."""
        return (((angles_deg - self.mean_deg) / self.sigma_deg) ** 2).sum(1) / 2


class LandmarkFit(NamedTuple):
    yaw_deg: float
    pitch_deg: float
    landmarks_px: ComplexPoints  # the nose, the mouth and the jawline, in image coordinates


def fit_landmarks(pixels: Pixels, eye_positions_px: ComplexPoints, prior: HeadAnglePrior) -> LandmarkFit:
    """Locate each landmark near the position that `prior` predicts, and return the posterior mean of the angles."""
    eye_midpoint_px = complex(eye_positions_px.mean())
    x_axis_px = complex(eye_positions_px[1] - eye_positions_px[0]) / 2
    costs = prior.compute_costs(_MEAN_FACE.angles_deg)
    prior_index = int(costs.argmin())

    px_per_mm = abs(x_axis_px) / float(_MEAN_FACE.unit_length_mm[prior_index])
    centre = eye_midpoint_px + 1j * CROP_CENTRE_OFFSET_MM * px_per_mm * x_axis_px / abs(x_axis_px)
    side_px = CROP_SIZE_PX / CROP_PX_PER_MM * px_per_mm
    patch = Patch(centre.real, centre.imag, side_px, CROP_SIZE_PX, math.degrees(cmath.phase(x_axis_px)))
    # The origin and the unit length of eye-normalized coordinates, in the crop.
    origin_px = (CROP_SIZE_PX - 1) * (0.5 + 0.5j) - 1j * CROP_CENTRE_OFFSET_MM * CROP_PX_PER_MM
    unit_length_px = abs(x_axis_px) / patch.scale

    log_image = compute_log_image(patch.extract_image(pixels))
    valley_map = select_dense_tiles(compute_valley_response(log_image, SURROUND_PX))
    edge_map = select_dense_tiles(compute_edge_response(log_image, SURROUND_PX))
    nose_moments = _run_mean_shift(
        valley_map, origin_px + unit_length_px * _MEAN_FACE.nose[[prior_index]], NOSE_HALF_WINDOW_PX, 2
    )
    mouth_moments = _run_mean_shift(
        valley_map, origin_px + unit_length_px * _MEAN_FACE.mouth[[prior_index]], MOUTH_HALF_WINDOW_PX, 2
    )
    jaw_moments = _run_mean_shift(
        edge_map, origin_px + unit_length_px * _MEAN_FACE.jaw[prior_index], JAW_HALF_WINDOW_PX, 1
    )

    landmarks = (
        np.concatenate([nose_moments.centroid, mouth_moments.centroid, jaw_moments.centroid]) - origin_px
    ) / unit_length_px
    costs += _compute_point_costs(nose_moments, landmarks[0] - _MEAN_FACE.nose, NOSE_SIGMA_MM)
    costs += _compute_point_costs(mouth_moments, landmarks[1] - _MEAN_FACE.mouth, MOUTH_SIGMA_MM)
    costs += _compute_jaw_costs(jaw_moments, landmarks[2:] - _MEAN_FACE.jaw)
    posterior = np.exp(costs.min() - costs)
    yaw_deg, pitch_deg = (posterior @ _MEAN_FACE.angles_deg / posterior.sum()).tolist()
    return LandmarkFit(yaw_deg, pitch_deg, eye_midpoint_px + x_axis_px * landmarks)


def _run_mean_shift(
    mass_map: FloatArray, initial_centres_px: ComplexPoints, half_window_px: tuple[int, int], iteration_count: int
) -> WindowMoments:
    """Move each window onto the mode of its landmark, since an off-centre window truncates the landmark."""
    moments = compute_moments(mass_map, initial_centres_px, *half_window_px)
    for _ in range(iteration_count):
        moments = compute_moments(mass_map, moments.centroid - 1j * moments.skew_offset_px, *half_window_px)
    return moments


def _compute_point_costs(moments: WindowMoments, residuals: ComplexPoints, sigma_mm: tuple[float, float]) -> FloatArray:
    """Return one landmark's cost for each head orientation, from its `residuals` in eye-normalized coordinates."""
    residuals_mm = residuals * _MEAN_FACE.unit_length_mm
    cost_x = _compute_robust_cost(residuals_mm.real / sigma_mm[0])
    cost_y = _compute_robust_cost(residuals_mm.imag / sigma_mm[1])
    return _compute_mass_weight(moments) * (cost_x + cost_y)


def _compute_jaw_costs(moments: WindowMoments, residuals: ComplexPoints) -> FloatArray:
    """Return the jawline's cost for each head orientation, from the normal components of its `residuals`."""
    normal_residuals_mm = (residuals * JAW_NORMALS.conj()).real * _MEAN_FACE.unit_length_mm[:, None]
    # Hair and collars produce thick or transverse edges, for which this fraction is low.
    tangential_fraction = 1 - moments.compute_directional_variance(JAW_NORMALS) / moments.variance
    weights = _compute_mass_weight(moments) * tangential_fraction**2
    return _compute_robust_cost(normal_residuals_mm / JAW_SIGMA_MM) @ weights


def _compute_mass_weight(moments: WindowMoments) -> FloatArray:
    return moments.mass / (moments.mass + HALF_WEIGHT_MASS)


def _compute_robust_cost(z_scores: FloatArray) -> FloatArray:
    """Return the Student's t loss with four degrees of freedom, since a beard, a shadow or a hand causes outliers."""
    return 2.5 * np.log1p(z_scores**2 / 4)
