"""A tile descriptor around a pair of eyes, and linear models of face score and pose trained on simulated subjects."""

import cmath
import math
import zipfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gazed.errors import GazedError
from gazed.head.moments.tiles import (
    compute_darkness,
    compute_gradients,
    compute_log_image,
    compute_magnitude,
    normalize_local_contrast,
    sample_points,
)
from gazed.head.template_tracker import ComplexPoints
from gazed.imaging.patches import Patch
from gazed.numeric.arrays import FloatArray, Pixels

DEFAULT_PATTERNS_PATH = Path(__file__).with_name("patterns.npz")
# The range of eye spacings for which a descriptor is valid.
MIN_EYE_SPACING_PX, MAX_EYE_SPACING_PX = 13.0, 28.0
NORMALIZED_EYE_SPACING_PX = 20.0
NORMALIZED_IMAGE_SIZE_PX = 80
DARKNESS_SIGMA_PX = 1.0
SURROUND_PX = 7

# Tile centres from the forehead to the chin, in coordinates where the eyes are at -1 and 1.
TILE_CENTRES = (np.arange(-7, 8) + 1j * np.arange(-4, 14)[:, None]).astype(np.complex64).ravel() / 4


class FacePatterns(NamedTuple):
    """Linear models with one row per descriptor element and a final bias row."""

    face_weights: FloatArray  # one column per head orientation
    angle_weights: FloatArray  # columns: yaw and pitch, in degrees

    @classmethod
    def load(cls, path: Path = DEFAULT_PATTERNS_PATH) -> "FacePatterns":
        try:
            with np.load(path) as archive:
                return cls(archive["faces"], archive["angles_deg"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise GazedError(f"{path}: the face patterns are missing or corrupt; reinstall gazed") from error

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, format=1, faces=self.face_weights, angles_deg=self.angle_weights)

    def compute_face_scores(self, descriptors: FloatArray) -> FloatArray:
        """Return a score per descriptor: about 0 for background and 1 for a simulated face."""
        return (descriptors @ self.face_weights[:-1] + self.face_weights[-1]).max(1)

    def predict_angles_deg(self, descriptors: FloatArray) -> FloatArray:
        """Return a coarse yaw and pitch per descriptor."""
        return descriptors @ self.angle_weights[:-1] + self.angle_weights[-1]


def compute_feature_map(log_image: FloatArray) -> FloatArray:
    """Return four channels per pixel: the darkness, and the three local second moments of the gradient."""
    gradient_x, gradient_y = compute_gradients(log_image)
    gradient_magnitude = compute_magnitude(gradient_x, gradient_y) + 1e-6
    edge_strength = np.tanh(normalize_local_contrast(gradient_magnitude, 3 * SURROUND_PX))
    cos, sin = gradient_x / gradient_magnitude, gradient_y / gradient_magnitude
    structure_channels = cv2.merge(
        [edge_strength, edge_strength * (cos * cos - sin * sin), 2 * edge_strength * cos * sin]
    )
    darkness_map = np.tanh(compute_darkness(log_image, DARKNESS_SIGMA_PX, SURROUND_PX))
    return np.asarray(cv2.merge([darkness_map, cv2.GaussianBlur(structure_channels, (5, 5), 0)]))


def sample_descriptors(feature_map: FloatArray, eye_pairs: ComplexPoints) -> FloatArray:
    """Return one roll-invariant descriptor for each row of two eye positions."""
    to_midpoint_and_axis = np.array([(0.5, -0.5), (0.5, 0.5)], np.float32)
    midpoints, x_axes = (eye_pairs @ to_midpoint_and_axis).astype(np.complex64).T[:, :, None]
    tiles = sample_points(feature_map, midpoints + x_axes * TILE_CENTRES)
    tiles.view(np.complex64)[:, :, 1] *= x_axes.conj() / x_axes  # the last two channels rotate at twice the roll
    return tiles.reshape(len(eye_pairs), -1)


def describe_face(pixels: Pixels, eye_positions_px: ComplexPoints) -> FloatArray:
    """Return the descriptor of one face, from an upright crop with an eye spacing of `NORMALIZED_EYE_SPACING_PX`."""
    x_axis = complex(eye_positions_px[1] - eye_positions_px[0]) / 2
    centre = eye_positions_px.mean() + 1j * x_axis
    side_px = 2 * abs(x_axis) * NORMALIZED_IMAGE_SIZE_PX / NORMALIZED_EYE_SPACING_PX
    patch = Patch(centre.real, centre.imag, side_px, NORMALIZED_IMAGE_SIZE_PX, math.degrees(cmath.phase(x_axis)))
    patch_centre = (NORMALIZED_IMAGE_SIZE_PX - 1) * (0.5 + 0.5j)
    eye_pair = patch_centre + NORMALIZED_EYE_SPACING_PX / 2 * np.array([(-1 - 1j, 1 - 1j)])
    return sample_descriptors(compute_feature_map(compute_log_image(patch.extract_image(pixels))), eye_pair)
