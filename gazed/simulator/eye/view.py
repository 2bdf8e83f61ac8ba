"""The lighting at an eye, and a pinhole approximation of the camera for the image window around that eye."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import dot, normalize_vector, subtract_vectors
from gazed.rig import Camera
from gazed.simulator.eye.eyeball import SimulatedEyePose
from gazed.simulator.eye.eyelids import compute_orbit_transform

PUPIL_OFFSET_MM = 10.0  # approximate distance from the centre of rotation to the pupil
DIFFERENCE_STEP_PX = 4  # for the central differences of the lens distortion
PIXEL_VARIANCE_PX2 = 1 / 12  # of a uniform distribution over the width of one pixel


@dataclass(frozen=True)
class SceneLighting:
    """The light sources. An intensity is the brightness of a white diffuse surface at the eye; 1 is full scale."""

    leds_mm: FloatArray
    led_intensities: FloatArray
    ambient: float = 0.0
    sun_intensity: float = 0.0
    sun_direction: Vector = (0.0, 0.6, -0.8)  # towards the sun
    glint_gain: float = 1.0  # scales glints relative to the skin, as large or narrow-beam light sources do


class RenderWindow(NamedTuple):
    """A rectangle of the camera image, in pixels."""

    left: int
    top: int
    width: int
    height: int


class LocalPinholeCamera(NamedTuple):
    """A camera in the orbit frame, whose pixel coordinates are relative to a `RenderWindow`."""

    position_mm: Vector
    pixel_to_ray: tuple[Vector, ...]  # rows of the matrix that maps (column, row, 1) to a direction
    ray_to_pixel: tuple[Vector, ...]  # rows of its inverse
    mm_per_px: float  # at the distance of the eye


def linearize_camera(camera: Camera, window: RenderWindow, pose: SimulatedEyePose, eye_name: str) -> LocalPinholeCamera:
    """Linearize the lens distortion of `camera` about the pupil position, where the highest accuracy is required."""
    pupil_centre_mm = pose.centre_mm - PUPIL_OFFSET_MM * pose.eye_rotation[:, 2]
    pupil_centre_px = camera.project_points(pupil_centre_mm[None])[0]
    offsets_px = DIFFERENCE_STEP_PX * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    centre, right_point, left_point, lower_point, upper_point = camera.undistort_points(pupil_centre_px + offsets_px)
    jacobian = np.column_stack([right_point - left_point, lower_point - upper_point]) / (2 * DIFFERENCE_STEP_PX)
    window_origin = centre + jacobian @ (window[:2] - pupil_centre_px)
    pixel_to_plane = np.vstack([np.column_stack([jacobian, window_origin]), (0, 0, 1)])
    rig_to_orbit = compute_orbit_transform(pose, eye_name)
    pixel_to_ray = rig_to_orbit @ camera.axes.T @ pixel_to_plane
    return LocalPinholeCamera(
        position_mm=tuple(rig_to_orbit @ (camera.position_mm - pose.centre_mm)),
        pixel_to_ray=tuple(map(tuple, pixel_to_ray)),
        ray_to_pixel=tuple(map(tuple, np.linalg.inv(pixel_to_ray))),
        mm_per_px=math.dist(pupil_centre_mm.tolist(), camera.position_mm) * math.sqrt(abs(np.linalg.det(jacobian))),
    )


@jit_compile
def unproject_pixel(camera: LocalPinholeCamera, column: float, row: float) -> Vector:
    """Return the unit direction of the ray through a pixel."""
    homogeneous_pixel = float(column), float(row), 1.0
    matrix = camera.pixel_to_ray
    return normalize_vector(
        (dot(matrix[0], homogeneous_pixel), dot(matrix[1], homogeneous_pixel), dot(matrix[2], homogeneous_pixel))
    )


@jit_compile
def project_point(camera: LocalPinholeCamera, point_mm: Vector) -> tuple[float, float]:
    """Return the column and row at which `point_mm` is imaged."""
    ray = subtract_vectors(point_mm, camera.position_mm)
    depth = dot(camera.ray_to_pixel[2], ray)
    return dot(camera.ray_to_pixel[0], ray) / depth, dot(camera.ray_to_pixel[1], ray) / depth


@jit_compile
def add_gaussian_spot(image: FloatArray, x: float, y: float, energy: float, sigma_px: float) -> None:
    """Add a point source whose pixel values sum to `energy`, blurred by `sigma_px` and by the pixel aperture."""
    variance = sigma_px**2 + PIXEL_VARIANCE_PX2
    radius_px = 5 * sigma_px + 2
    for row in range(max(int(y - radius_px), 0), min(int(y + radius_px) + 1, image.shape[0])):
        for column in range(max(int(x - radius_px), 0), min(int(x + radius_px) + 1, image.shape[1])):
            falloff = math.exp(-((column - x) ** 2 + (row - y) ** 2) / (2 * variance))
            image[row, column] += energy * falloff / (2 * math.pi * variance)
