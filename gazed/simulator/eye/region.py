"""The procedural appearance of an eye region: materials, height field, skin and iris textures, and eyelashes.

Coordinates are in the orbit frame of `eyelids`. The order of the random draws defines the subject of each seed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.simulator.eye.eyelids import EyelidShape, sample_eyelids
from gazed.simulator.textures import compute_sigmoid, generate_noise_field

TEXTURE_HALF_SIZE_MM = 48  # the surface map and the skin texture are squares that are centred on the eye
SKIN_TEXELS_PER_MM = 3
HEIGHT_CHANNEL, NORMAL_X_CHANNEL, NORMAL_Y_CHANNEL, NORMAL_Z_CHANNEL, AMBIENT_CHANNEL = range(5)  # of the surface map
UPPER_EYELID, LOWER_EYELID = 1, -1


class EyeRegionMaterials(NamedTuple):
    """Albedos and shading parameters. A darkness is the fraction by which a feature reduces the brightness."""

    skin_albedo: float
    skin_specular: float
    sclera_albedo: float
    iris_albedo: float
    pupil_albedo: float
    canthus_albedo: float
    margin_albedo: float
    eyelash_albedo: float
    limbal_ring_darkness: float
    limbus_blur_mm: float
    upper_lash_line_darkness: float
    lower_lash_line_darkness: float
    lash_line_width_mm: float
    lash_line_extent: float  # relative to the length of the eyelid
    lash_shadow_darkness: float  # of lowered eyelashes and their shadow on the lower eyelid
    lash_shadow_length_mm: float
    upper_eyelid_darkness: float
    eyelid_shadow_darkness: float  # on the eyeball
    crease_darkness: float
    crease_width_mm: float
    lower_fold_darkness: float
    lower_fold_offset_mm: float


@dataclass(frozen=True)
class EyeRegionModel:
    eyelids: EyelidShape  # neutral shape
    materials: EyeRegionMaterials
    surface_map: FloatArray  # height, normal and ambient visibility, at one texel per millimetre
    skin_texture: FloatArray  # one channel that multiplies the skin albedo
    iris_texture: FloatArray  # one channel that multiplies the iris albedo, indexed by radius and angle
    # One row per eyelash: position along the eyelid (-1 to 1), UPPER_EYELID or LOWER_EYELID, length in mm,
    # lateral slope, elevation in radians, curl in radians, and width in mm.
    eyelashes: FloatArray


def sample_eye_region(rng: np.random.Generator, skin_albedo: float | None = None) -> EyeRegionModel:
    """Sample the eye region model that both eyes of a subject share. If `skin_albedo` is None, it is also sampled."""
    eyelids = sample_eyelids(rng)
    if skin_albedo is None:
        skin_albedo = rng.uniform(0.35, 0.75)
    has_mascara = rng.random() < 0.2
    return EyeRegionModel(
        eyelids,
        _sample_materials(rng, skin_albedo, has_mascara),
        _generate_surface_map(rng),
        _generate_skin_texture(rng),
        _generate_iris_texture(rng),
        _sample_eyelashes(rng, has_mascara),
    )


def _sample_materials(rng: np.random.Generator, skin_albedo: float, has_mascara: bool) -> EyeRegionMaterials:
    sclera_albedo = rng.uniform(0.3, 0.75)
    iris_albedo = sclera_albedo * rng.triangular(0.1, 0.5, 1.0)
    return EyeRegionMaterials(
        skin_albedo=float(skin_albedo),
        skin_specular=rng.uniform(0, 0.7) ** 2,
        sclera_albedo=sclera_albedo,
        iris_albedo=iris_albedo,
        pupil_albedo=iris_albedo * rng.uniform(0.1, 0.55) ** 2,
        canthus_albedo=skin_albedo * rng.uniform(0.4, 1.0),
        margin_albedo=skin_albedo * rng.uniform(0.65, 1.2),
        eyelash_albedo=skin_albedo * rng.uniform(0.02, 0.1 if has_mascara else 0.45),
        limbal_ring_darkness=rng.uniform(0, 0.6) ** 2,
        limbus_blur_mm=rng.uniform(0.2, 1.1),
        upper_lash_line_darkness=rng.uniform(0.6, 0.95) if has_mascara else rng.uniform(0.1, 0.75),
        lower_lash_line_darkness=rng.uniform(0.0, 0.9) if has_mascara else rng.uniform(0.0, 0.25),
        lash_line_width_mm=rng.uniform(0.5, 2.2 if has_mascara else 1.3),
        lash_line_extent=rng.triangular(0.35, 0.7, 1.6),
        lash_shadow_darkness=rng.uniform(0.05, 0.9),
        lash_shadow_length_mm=rng.uniform(0.5, 5.5),
        upper_eyelid_darkness=rng.uniform(-0.15, 0.6 if has_mascara else 0.25),
        eyelid_shadow_darkness=rng.uniform(0.05, 0.65),
        crease_darkness=max(0.0, rng.uniform(-0.2, 0.6)),
        crease_width_mm=rng.uniform(0.35, 1.5),
        lower_fold_darkness=max(0.0, rng.uniform(-0.1, 0.25)),
        lower_fold_offset_mm=rng.uniform(2.5, 8.0),
    )


def _generate_surface_map(rng: np.random.Generator) -> FloatArray:
    texel_count = 2 * TEXTURE_HALF_SIZE_MM + 1
    x = np.arange(-TEXTURE_HALF_SIZE_MM, TEXTURE_HALF_SIZE_MM + 1, dtype=np.float32)
    y = x[:, None]
    face_height_mm = rng.uniform(6.0, 12.5) - 0.1 * x - rng.uniform(0.006, 0.014) * np.maximum(x, 0) ** 2 - 0.002 * y**2
    # Add the brow ridge, the cheek, the nose and noise, in this order.
    face_height_mm += rng.uniform(2, 9) * compute_sigmoid(
        (y - rng.uniform(9, 15) + rng.uniform(0.002, 0.014) * x**2) / rng.uniform(3, 7)
    )
    face_height_mm += rng.uniform(0, 6) * compute_sigmoid((-y - rng.uniform(11, 18) + 0.008 * x**2) / rng.uniform(4, 9))
    nose_height_mm = rng.uniform(4, 12) * np.exp(-(((x + 31) / rng.uniform(8, 12)) ** 2))
    face_height_mm += nose_height_mm * (1 + 1.3 * compute_sigmoid((-y - 15) / 14))
    face_height_mm += rng.uniform(0.1, 0.7) * generate_noise_field(rng, (12, 12), (texel_count, texel_count))
    eyelid_height_mm = rng.uniform(13.7, 14.6) - (0.036 * x**2 + 0.04 * y**2) * (1 + (x**2 + y**2) / 900)
    blend_width_mm = rng.uniform(0.7, 2.0)
    # Smooth maximum.
    height_mm = (
        blend_width_mm * np.logaddexp(face_height_mm / blend_width_mm, eyelid_height_mm / blend_width_mm)
    ).astype(np.float32)
    gradient_y, gradient_x = np.gradient(height_mm)
    normal_length = np.sqrt(1 + gradient_x**2 + gradient_y**2)
    normals = -gradient_x / normal_length, -gradient_y / normal_length, 1 / normal_length
    concavity_mm = cv2.blur(height_mm, (15, 15)) - height_mm
    ambient_visibility = np.clip(1 - rng.uniform(0.03, 0.25) * concavity_mm, 0.35, 1.1)
    return np.stack([height_mm, *normals, ambient_visibility]).astype(np.float32)


def _generate_skin_texture(rng: np.random.Generator) -> FloatArray:
    texel_count = 2 * TEXTURE_HALF_SIZE_MM * SKIN_TEXELS_PER_MM + 1
    size_texels = texel_count, texel_count
    x = np.linspace(-TEXTURE_HALF_SIZE_MM, TEXTURE_HALF_SIZE_MM, texel_count, dtype=np.float32)
    y = x[:, None]
    texture = 1 + rng.uniform(0, 0.07) * generate_noise_field(rng, (14, 14), size_texels)
    texture += rng.uniform(0, 0.22) ** 2 * generate_noise_field(rng, (int(rng.integers(20, 110)), 130), size_texels)

    orbit_weight_x = np.exp(-(((x + rng.uniform(0, 12)) / rng.uniform(8, 20)) ** 2))
    orbit_weight_y = np.exp(-((y / 12) ** 2))
    texture *= 1 - rng.triangular(-0.1, 0.1, 0.6) * orbit_weight_x * orbit_weight_y

    eyebrow_mask = _generate_eyebrow_mask(rng, size_texels)
    texture *= 1 - rng.uniform(0.2, 0.95) * eyebrow_mask

    wrinkle_cell_counts = int(rng.integers(6, 16)), int(rng.integers(25, 70))
    wrinkle_map = np.clip(generate_noise_field(rng, wrinkle_cell_counts, size_texels), 0, 2)
    texture *= 1 - 0.35 * rng.random() ** 2.5 * wrinkle_map * orbit_weight_y

    for _ in range(rng.poisson(1.0)):
        mole_centre = rng.integers(0, texel_count, 2).tolist()
        cv2.circle(texture, mole_centre, int(rng.integers(1, 5)), (rng.uniform(0.3, 0.9),), cv2.FILLED)
    return texture[None].astype(np.float32)


def _generate_eyebrow_mask(rng: np.random.Generator, size_texels: tuple[int, int]) -> FloatArray:
    """Draw the eyebrow hairs as line segments, and return their blurred coverage from 0 to 1."""
    eyebrow_y_mm = rng.uniform(10, 23)
    curvature = rng.uniform(0.002, 0.014)
    thickness_mm = rng.uniform(1.5, 5)
    hair_count = rng.integers(40, 600)
    root_x_mm = rng.uniform(-rng.uniform(14, 24), rng.uniform(16, 28), hair_count)
    root_y_mm = eyebrow_y_mm - curvature * (root_x_mm - 5) ** 2
    root_y_mm += thickness_mm * rng.normal(0, 0.5, hair_count) * (1 - root_x_mm / 50)
    angles_rad = 0.3 - root_x_mm / 30 + rng.normal(0, 0.3, hair_count)
    root_positions_mm = np.column_stack([root_x_mm, root_y_mm])
    tip_positions_mm = root_positions_mm + rng.uniform(2, 6, (hair_count, 1)) * np.column_stack(
        [np.cos(angles_rad), np.sin(angles_rad)]
    )
    segments = (
        (np.stack([root_positions_mm, tip_positions_mm], 1) + TEXTURE_HALF_SIZE_MM) * SKIN_TEXELS_PER_MM
    ).astype(np.int32)
    hair_mask = np.zeros(size_texels, np.uint8)
    cv2.polylines(hair_mask, list(segments), False, (255,))
    coverage_map = cv2.GaussianBlur(hair_mask, (0, 0), rng.uniform(0.5, 2.5)).astype(np.float32) / 255
    return np.minimum(1.3 * coverage_map, 1)


def _generate_iris_texture(rng: np.random.Generator) -> FloatArray:
    size_texels = (128, 24)
    normalized_radius = np.linspace(0, 1, size_texels[1], dtype=np.float32)[:, None]
    fibre_texture = rng.uniform(0, 0.12) * generate_noise_field(rng, (64, 3), size_texels)
    crypt_texture = rng.uniform(0, 0.12) * generate_noise_field(rng, (20, 8), size_texels)
    collarette_texture = rng.uniform(-0.25, 0.35) * np.exp(-(((normalized_radius - rng.uniform(0.1, 0.45)) / 0.2) ** 2))
    return (1 + fibre_texture + crypt_texture + collarette_texture + rng.uniform(-0.4, 0.15) * normalized_radius)[
        None
    ].astype(np.float32)


def _sample_eyelashes(rng: np.random.Generator, has_mascara: bool) -> FloatArray:
    length_mm = rng.uniform(3.5, 10.0 if has_mascara else 8.0)
    upper_elevation_rad = rng.uniform(-0.7, 0.4)
    curl_angle_rad = rng.uniform(0.2, 1.6)
    width_mm = rng.uniform(0.12, 0.25) if has_mascara else rng.uniform(0.04, 0.12)
    divergence = rng.uniform(0.3, 0.9)
    lash_tables = []
    for eyelid_sign, lash_count, scale, elevation_rad in (
        (UPPER_EYELID, rng.integers(30, 150), 1.0, upper_elevation_rad),
        (LOWER_EYELID, rng.integers(8, 45), rng.uniform(0.35, 0.7), 0.5),
    ):
        root_positions = rng.uniform(-0.8, 0.98, lash_count)
        columns = [
            root_positions,
            np.full(lash_count, eyelid_sign),
            scale * length_mm * rng.uniform(0.55, 1.1, lash_count) * np.cos((root_positions - 0.2) * math.pi / 3.2),
            divergence * (root_positions + 0.25) + rng.normal(0, 0.17, lash_count),
            elevation_rad + rng.normal(0, 0.15, lash_count),
            np.full(lash_count, curl_angle_rad),
            np.full(lash_count, scale * width_mm),
        ]
        lash_tables.append(np.column_stack(columns))
    return np.vstack(lash_tables)
