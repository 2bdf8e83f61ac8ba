"""Augmentations that add spurious reflections, glare, occluders and non-uniform lighting to a rendered eye.

Each function modifies `image` in place. Those that can occlude the eye return its visibility, from 0 to 1 per pixel.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from firmware_tools.training.eyes.sensors import sample_log_uniform
from gazed.eyes.features import EyeRegion, Pupil
from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.simulator.eye.view import add_gaussian_spot
from gazed.simulator.textures import generate_noise_field

FRACTIONAL_BITS = 4  # of the fixed-point coordinates that OpenCV's drawing functions take
FACE_BOUNDARY_RADIUS_MM = 60


def add_spurious_reflections(
    image: FloatArray,
    eyeball_mask: FloatArray,
    region: EyeRegion,
    pupil: Pupil | None,
    blur_px: float,
    rng: np.random.Generator,
) -> None:
    """Add false glints on the tear film, the sclera and the skin, and a corneal reflection of the surroundings."""
    px_per_mm = region.px_per_mm
    if rng.random() < 0.5:
        only_eyelid_margins = rng.random() < 0.6
        rows, columns = np.nonzero((eyeball_mask > 0.1) & (eyeball_mask < (0.9 if only_eyelid_margins else np.inf)))
        for index in rng.integers(len(rows), size=rng.integers(1, 7)) if len(rows) else ():
            x, y = columns[index] + rng.normal(0, 0.4), rows[index] + rng.normal(0, 0.4)
            min_distance_mm = 5.0 if eyeball_mask[rows[index], columns[index]] < 0.9 else 7.0
            if not pupil or math.hypot(x - pupil.x, y - pupil.y) > min_distance_mm * px_per_mm:
                spot_energy = sample_log_uniform(rng, 0.03, 0.7) * px_per_mm**2
                add_gaussian_spot(image, x, y, spot_energy, math.hypot(blur_px, rng.uniform(0, 0.25) * px_per_mm))
    if pupil and rng.random() < 0.12:
        corners_px = (pupil.x, pupil.y) + px_per_mm * (rng.normal(0, 1.8, 2) + rng.normal(0, 1.1, (4, 2)))
        mask = np.zeros(image.shape, np.uint8)
        cv2.fillConvexPoly(mask, cv2.convexHull(_to_fixed_point(corners_px)), (255,), cv2.LINE_AA, FRACTIONAL_BITS)
        image += sample_log_uniform(rng, 0.02, 0.35) * eyeball_mask * _blur_mask(mask, blur_px + 0.2 * px_per_mm)
    if rng.random() < 0.15:
        centre = pupil or region
        for _ in range(rng.integers(1, 12)):
            x, y = rng.random(2) * image.shape[::-1]
            if math.hypot(x - centre.x, y - centre.y) > 8 * px_per_mm:
                add_gaussian_spot(image, x, y, sample_log_uniform(rng, 0.02, 0.4) * px_per_mm**2, blur_px)


def add_glare(image: FloatArray, region: EyeRegion, blur_px: float, rng: np.random.Generator) -> FloatArray:
    """Add the reflections of lamps, windows and the sky in a pair of glasses."""
    glare_image = np.zeros_like(image)
    for _ in range(rng.poisson(0.9)):
        x, y = (region.x, region.y) + region.px_per_mm * rng.normal(0, 9, 2)
        sigma_px = math.hypot(blur_px, region.px_per_mm * sample_log_uniform(rng, 0.3, 4))
        add_gaussian_spot(glare_image, x, y, sample_log_uniform(rng, 0.15, 12) * 2 * math.pi * sigma_px**2, sigma_px)
    if rng.random() < 0.25:
        cell_counts = int(rng.integers(2, 7)), int(rng.integers(2, 7))
        noise_field = generate_noise_field(rng, cell_counts, image.shape[::-1]) - rng.uniform(0, 1)
        glare_image += sample_log_uniform(rng, 0.04, 0.6) * np.clip(noise_field * sample_log_uniform(rng, 1, 10), 0, 1)
    image += glare_image
    return np.clip(1 - glare_image / 1.2, 0, 1)


def add_occluders(image: FloatArray, region: EyeRegion, blur_px: float, rng: np.random.Generator) -> FloatArray:
    """Add hair, the boundary of the face or fingers, or replace the whole image with a random texture."""
    compositor = _OccluderCompositor(image, region, blur_px, rng)
    if rng.random() < 0.1:
        compositor.draw_hair()
    if rng.random() < 0.12:
        compositor.draw_face_boundary()
    if rng.random() < 0.035:
        compositor.draw_fingers()
    if rng.random() < 0.025:
        compositor.draw_random_texture()
    return compositor.visibility


class _OccluderCompositor:
    """Alpha-blends occluders into an image, and accumulates the visibility of the original content."""

    def __init__(self, image: FloatArray, region: EyeRegion, blur_px: float, rng: np.random.Generator) -> None:
        self.visibility = np.ones_like(image)
        self._image = image
        self._size = image.shape[::-1]
        self._skin_level = float(np.median(image))
        self._eye_px = np.array([region.x, region.y])
        self._px_per_mm = region.px_per_mm
        self._blur_px = blur_px
        self._rng = rng

    def draw_hair(self) -> None:
        rng = self._rng
        mask = np.zeros(self._image.shape, np.uint8)
        mean_slope = rng.normal(0, 0.5)
        for _ in range(int(sample_log_uniform(rng, 1, 50))):
            y_mm = np.linspace(-45, rng.uniform(-18, 20), 8)
            x_mm = rng.normal(0, 16) + rng.normal(mean_slope, 0.2) * y_mm + rng.normal(0, 0.008) * y_mm**2
            strand_points = _to_fixed_point(self._eye_px + self._px_per_mm * np.column_stack([x_mm, y_mm]))
            cv2.polylines(mask, [strand_points], False, (255,), 1, cv2.LINE_AA, FRACTIONAL_BITS)
        self._blend_layer(mask, self._skin_level * rng.uniform(0.05, 1.1), 0.0, rng.uniform(0.3, 0.9))

    def draw_face_boundary(self) -> None:
        rng = self._rng
        mask = np.zeros(self._image.shape, np.uint8)
        direction = rng.normal(0, (1, 0.4))
        distance_px = self._px_per_mm * (FACE_BOUNDARY_RADIUS_MM + rng.uniform(14, 32))
        centre = _to_fixed_point(self._eye_px + distance_px * direction / np.linalg.norm(direction)).tolist()
        radius = int(FACE_BOUNDARY_RADIUS_MM * self._px_per_mm * 2**FRACTIONAL_BITS)
        cv2.circle(mask, centre, radius, (255,), cv2.FILLED, cv2.LINE_AA, FRACTIONAL_BITS)
        texture = 1 + 0.3 * rng.random() * generate_noise_field(rng, (12, 4), self._size)
        self._blend_layer(mask, self._skin_level * sample_log_uniform(rng, 0.03, 1.6) * texture, rng.uniform(0, 2))

    def draw_fingers(self) -> None:
        rng = self._rng
        px_per_mm = self._px_per_mm
        angle_rad = rng.uniform(0, math.pi)
        width_mm = rng.uniform(14, 22)
        direction = np.array([math.cos(angle_rad), math.sin(angle_rad)])
        normal = np.array([-math.sin(angle_rad), math.cos(angle_rad)])
        origin_px = self._eye_px + px_per_mm * rng.normal(0, 9, 2)
        finger_level = self._skin_level * rng.uniform(0.7, 1.7)
        for finger_index in rng.permutation([-1, 0, 1, 2])[: rng.integers(1, 5)]:
            mask = np.zeros(self._image.shape, np.uint8)
            anchor_px = origin_px + finger_index * px_per_mm * width_mm * normal
            start_point, end_point = _to_fixed_point(
                anchor_px + px_per_mm * np.outer((-90, rng.uniform(-5, 60)), direction)
            )
            cv2.line(
                mask,
                start_point.tolist(),
                end_point.tolist(),
                (255,),
                int(width_mm * px_per_mm),
                cv2.LINE_AA,
                FRACTIONAL_BITS,
            )
            shading = _blur_mask(mask, px_per_mm * 2) * (1 + 0.05 * generate_noise_field(rng, (10, 10), self._size))
            self._blend_layer(mask, finger_level * shading, rng.uniform(0, 1))

    def draw_random_texture(self) -> None:
        rng = self._rng
        texture = np.full_like(self._image, self._skin_level)
        for _ in range(rng.integers(0, 4)):
            cell_counts = int(sample_log_uniform(rng, 2, 60)), int(sample_log_uniform(rng, 2, 60))
            amplitude = rng.random()
            noise_field = generate_noise_field(rng, cell_counts, self._size) * sample_log_uniform(rng, 0.2, 5)
            texture *= np.exp(amplitude * np.clip(noise_field, -1, 1))
        self._blend_layer(np.full(self._image.shape, 255, np.uint8), texture, 0.0)

    def _blend_layer(
        self, mask: GreyImage, brightness: FloatArray | float, defocus_sigma_mm: float, opacity: float = 1.0
    ) -> None:
        alpha = opacity * _blur_mask(mask, self._blur_px + self._px_per_mm * defocus_sigma_mm)
        self._image += alpha * (brightness - self._image)
        self.visibility *= 1 - alpha


def apply_nonuniform_lighting(image: FloatArray, region: EyeRegion, rng: np.random.Generator) -> None:
    """Multiply `image` by smooth gradients, and occasionally by a shadow edge or a vignette."""
    size_px = image.shape[::-1]
    image *= np.exp(0.4 * rng.random() ** 2 * generate_noise_field(rng, (3, 3), size_px))
    image *= np.exp(0.18 * rng.random() ** 2 * generate_noise_field(rng, (7, 8), size_px))
    if rng.random() < 0.08:
        shadow_mask = np.clip(generate_noise_field(rng, (3, 3), size_px) * sample_log_uniform(rng, 2, 20), 0, 1)
        image *= 1 - rng.uniform(0.3, 0.8) * shadow_mask
    if rng.random() < 0.08:
        y, x = np.ogrid[: size_px[1], : size_px[0]]
        centre_x, centre_y = (region.x, region.y) + region.px_per_mm * rng.normal(0, 6, 2)
        squared_radius = ((x - centre_x) ** 2 + (y - centre_y) ** 2) / (region.px_per_mm * rng.uniform(14, 30)) ** 2
        image *= 0.03 + np.exp(-(squared_radius ** rng.uniform(1, 2.5)))


def _to_fixed_point(points_px: FloatArray) -> NDArray[np.int32]:
    return (points_px * 2**FRACTIONAL_BITS).astype(np.int32)


def _blur_mask(mask: GreyImage, sigma_px: float) -> FloatArray:
    """Scale `mask` to the range 0 to 1, and apply a Gaussian blur."""
    return np.asarray(cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), sigma_px), np.float32)
