"""Procedural meshes of a head and a torso.

They are modelled in millimetres from the midpoint between the eyeballs' centres, with x right, y up and z forward.
The order of the random draws defines the subject of each seed.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazed.numeric.arrays import FloatArray
from gazed.simulator.eye.region import HEIGHT_CHANNEL, SKIN_TEXELS_PER_MM, TEXTURE_HALF_SIZE_MM, EyeRegionModel
from gazed.simulator.textures import compute_sigmoid, generate_noise_field

MEAN_EYE_SPACING_MM = 63
RAY_TRACED_SEMI_AXES_MM = (14.3, 8.4)  # of the ellipse around each eye that is ray-traced
NECK_PIVOT_MM = np.array([0.0, -70.0, 72.0])  # centre of head rotation, in the head frame

# Horizontal cross-sections: y, half width, and the z of the front, of the widest point and of the back.
HEAD_SECTIONS_MM = np.array(
    [
        (-125, 1, -14, -15, -16),
        (-121, 19, 7, -14, -50),
        (-114, 31, 17, -17, -75),
        (-104, 43, 21, -26, -95),
        (-87, 55, 19, -40, -110),
        (-72, 62, 23, -47, -120),
        (-60, 66, 25, -51, -128),
        (-48, 69, 24, -54, -138),
        (-30, 72, 21, -56, -152),
        (-10, 74, 19, -58, -163),
        (8, 74, 20, -62, -169),
        (20, 75, 23, -64, -172),
        (38, 76, 20, -67, -172),
        (57, 74, 15, -70, -166),
        (80, 66, 3, -73, -152),
        (98, 51, -18, -75, -132),
        (110, 28, -45, -76, -108),
        (115, 1, -75, -76, -77),
    ]
)
TORSO_SECTIONS_MM = np.array(
    [
        (-520, 215, 20, -85, -190),
        (-300, 225, 20, -85, -190),
        (-235, 210, -8, -88, -175),
        (-205, 170, -22, -88, -160),
        (-180, 90, -28, -84, -145),
        (-165, 60, -26, -78, -133),
        (-130, 53, -19, -72, -125),
        (-50, 54, -15, -72, -125),
    ]
)


class TriangleMesh(NamedTuple):
    """A mesh in the head frame, whose z axis points backwards."""

    vertices_mm: FloatArray
    normals: FloatArray
    albedos: FloatArray
    eye_weights: FloatArray  # blend weight of the ray-traced eye: positive for the right eye, negative for the left
    triangles: NDArray[np.int32]


class _FacialFeature(NamedTuple):
    displacement_mm: FloatArray  # along z
    albedo_factor: FloatArray


def generate_head_mesh(rng: np.random.Generator, eye_region: EyeRegionModel, eye_spacing_mm: float) -> TriangleMesh:
    # The grid is densest on the face.
    heights_mm = np.r_[-125:-86:3.0, -84:-28:1.75, -28:30:2.4, 31:109:4.5, 110, 113, 115]
    azimuths_rad = np.r_[0:0.79:0.032, 0.8:1.78:0.075, 1.8 : np.pi : 6j]
    x, y, z, front_mask = _loft_sections(HEAD_SECTIONS_MM, heights_mm, np.r_[-azimuths_rad[:0:-1], azimuths_rad])
    jaw_mask = compute_sigmoid((-y - 60) / 25)
    x *= eye_spacing_mm / MEAN_EYE_SPACING_MM * (rng.uniform(0.96, 1.03) + rng.uniform(-0.06, 0.06) * jaw_mask)
    albedo_factor = 1 + 0.025 * generate_noise_field(rng, (18, 18), x.shape[::-1])
    for facial_feature in (_generate_nose(rng, x, y), _generate_mouth(rng, x, y), _generate_cheeks(rng, x, y)):
        z += front_mask * facial_feature.displacement_mm
        albedo_factor *= 1 + front_mask * (facial_feature.albedo_factor - 1)

    # Blend in the height field and the skin texture of `eye_region`, so that the ray-traced patch has no visible edge.
    orbit_x = np.abs(x) - eye_spacing_mm / 2
    map_x, map_y = orbit_x + TEXTURE_HALF_SIZE_MM, y + TEXTURE_HALF_SIZE_MM
    region_z = _sample_image(eye_region.surface_map[HEIGHT_CHANNEL], map_x, map_y)
    z += front_mask * _compute_ellipse_mask(orbit_x, y, 19, 15, 0.55) * (region_z - z)
    skin_texture = cv2.blur(eye_region.skin_texture[0], (5, 5))
    skin_factor = _sample_image(skin_texture, map_x * SKIN_TEXELS_PER_MM, map_y * SKIN_TEXELS_PER_MM)
    albedo_factor *= 1 + front_mask * _compute_ellipse_mask(orbit_x - 3, y - 8, 27, 24, 0.2) * (skin_factor - 1)
    eyebrow_y = rng.uniform(16, 19) - 0.008 * (orbit_x - 4) ** 2
    albedo_factor *= 1 - front_mask * rng.uniform(0.2, 0.4) * _compute_gaussian(orbit_x - 2, y - eyebrow_y, 22, 4)
    eye_weights = front_mask * np.sign(x) * _compute_ellipse_mask(orbit_x + 0.8, y, *RAY_TRACED_SEMI_AXES_MM, 0.2)

    hair_mask, hair_albedo = _generate_hair(rng, y, z)
    x *= 1 + 0.07 * hair_mask
    skin_albedo = eye_region.materials.skin_albedo
    albedo = (1 - hair_mask) * skin_albedo * albedo_factor + hair_mask * hair_albedo
    ear_meshes = [_build_ear_mesh(sign, 73 * eye_spacing_mm / MEAN_EYE_SPACING_MM, skin_albedo) for sign in (-1, 1)]
    return _concatenate_meshes([_triangulate_grid(x, y, z, albedo, eye_weights), *ear_meshes])


def generate_torso_mesh(rng: np.random.Generator, skin_albedo: float) -> TriangleMesh:
    heights_mm = np.r_[-520:-240:35.0, -240:-49:7.0]
    x, y, z, _ = _loft_sections(TORSO_SECTIONS_MM, heights_mm, np.linspace(-np.pi, np.pi, 41))
    shirt_mask = compute_sigmoid((-y - 172 - 0.3 * (z + 70)) / 3)
    chin_shadow_factor = 0.55 + 0.3 * compute_sigmoid((-y - 140) / 20)
    shirt_albedo = rng.uniform(0.1, 0.45) * (1 + 0.1 * generate_noise_field(rng, (14, 5), x.shape[::-1]))
    albedo = shirt_mask * shirt_albedo + (1 - shirt_mask) * skin_albedo * chin_shadow_factor
    return _triangulate_grid(x, y, z, albedo, np.zeros_like(x))


def _generate_nose(rng: np.random.Generator, x: FloatArray, y: FloatArray) -> _FacialFeature:
    height_scale = rng.uniform(0.9, 1.1)
    x = x / rng.uniform(0.9, 1.12)
    abs_x = np.abs(x)
    profile_height_mm = np.interp(
        y, (-48, -45, -41, -36, -31, -22, -10, 0, 8, 16), (0, 7, 19, 25, 25.5, 21, 15, 9, 3.5, 0)
    )
    half_width_mm = np.interp(y, (-46, -34, -18, 0, 14), (9, 13, 12, 9.5, 11))
    ridge_height_mm = height_scale * profile_height_mm * np.exp(-((abs_x / half_width_mm) ** 2.3))
    alae_height_mm = 13 * np.exp(-((((abs_x - 11) / 8) ** 2 + ((y + 38) / 7.5) ** 2) ** 1.5))
    nostril_mask = np.exp(-((((abs_x - 9) / 4.8) ** 2 + ((y + 43.2) / 2.3) ** 2) ** 1.5))
    crease_mask = np.exp(-(((np.hypot((abs_x - 10) / 10.5, (y + 38) / 9) - 1) / 0.2) ** 2))
    crease_mask *= compute_sigmoid((abs_x - 13) / 3)
    shadow_mask = _compute_gaussian(x, y + 47, 15, 3)
    return _FacialFeature(
        (ridge_height_mm**3 + alae_height_mm**3) ** (1 / 3),
        (1 - 0.85 * nostril_mask) * (1 - 0.25 * crease_mask) * (1 - 0.2 * shadow_mask),
    )


def _generate_mouth(rng: np.random.Generator, x: FloatArray, y: FloatArray) -> _FacialFeature:
    normalized_x = x / rng.uniform(23, 27)
    thickness_scale = rng.uniform(0.85, 1.15)
    offset_y = y + rng.uniform(66, 70) - rng.uniform(-2, 1) * normalized_x**2  # from the line between the lips
    taper = np.sqrt(np.clip(1 - normalized_x**2, 0, 1))
    upper_thickness_mm = thickness_scale * taper**1.5 * (7.5 - 1.6 * np.exp(-((x / 3.5) ** 2)))
    lower_thickness_mm = thickness_scale * taper**1.2 * 10
    width_mask = compute_sigmoid((1.03 - np.abs(normalized_x)) / 0.08)
    lip_mask = (
        compute_sigmoid((upper_thickness_mm - offset_y) / 0.9)
        * compute_sigmoid((lower_thickness_mm + offset_y) / 1.2)
        * width_mask
    )
    upper_lip_mm = 5.5 * _compute_gaussian(normalized_x, offset_y - 5.5, 0.85, 5)
    lower_lip_mm = 6.5 * _compute_gaussian(normalized_x, offset_y + 7, 0.75, 5)
    philtrum_depth_mm = 1.2 * _compute_gaussian(x, offset_y - 13, 3, 6)
    corner_depth_mm = 2 * _compute_gaussian(np.abs(normalized_x) - 1.05, offset_y, 0.2, 6)
    line_mask = width_mask * np.exp(-((offset_y / 1.4) ** 2))
    lip_darkness = rng.uniform(0.12, 0.3) * lip_mask * (1 + 0.5 * compute_sigmoid(offset_y))
    shadow_mask = _compute_gaussian(normalized_x, offset_y + 15, 0.65, 3.5)
    return _FacialFeature(
        upper_lip_mm + lower_lip_mm - (philtrum_depth_mm + corner_depth_mm),
        (1 - lip_darkness) * (1 - 0.7 * line_mask) * (1 - 0.25 * shadow_mask),
    )


def _generate_cheeks(rng: np.random.Generator, x: FloatArray, y: FloatArray) -> _FacialFeature:
    """Generate the cheeks, the chin and the nasolabial folds."""
    abs_x = np.abs(x)
    cheek_height_mm = rng.uniform(2, 5) * _compute_gaussian(abs_x - 44, y + 30, 20, 20)
    chin_height_mm = rng.uniform(1, 4) * _compute_gaussian(x, y + 105, 18, 11)
    fold_mask = _compute_gaussian(abs_x - 22 + 0.55 * (y + 42), y + 54, 3.5, 15)
    return _FacialFeature(cheek_height_mm + chin_height_mm - 1.2 * fold_mask, 1 - rng.uniform(0.05, 0.18) * fold_mask)


def _generate_hair(rng: np.random.Generator, y: FloatArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mask and the albedo of the hair."""
    forehead_y = rng.uniform(60, 74)
    hairline_y = np.interp(
        -z, (-10, 8, 25, 42, 50, 62, 66, 92, 110), (forehead_y, forehead_y - 5, 40, 18, -12, -12, 14, 10, -60)
    )
    grid_size = y.shape[::-1]
    hair_mask = compute_sigmoid((y - hairline_y + 2 * generate_noise_field(rng, (30, 6), grid_size)) / 3)
    return hair_mask, rng.uniform(0.06, 0.22) * (1 + 0.2 * generate_noise_field(rng, (70, 12), grid_size))


def _build_ear_mesh(side_sign: int, head_half_width_mm: float, skin_albedo: float) -> TriangleMesh:
    """Model an ear as a flattened, sheared sphere whose rear edge protrudes from the head."""
    longitude_rad, latitude_rad = np.meshgrid(np.linspace(-np.pi, np.pi, 21), np.linspace(-1.55, 1.55, 17))
    unit_x = np.cos(latitude_rad) * np.sin(longitude_rad)
    unit_y = np.sin(latitude_rad)
    unit_z = np.cos(latitude_rad) * np.cos(longitude_rad)
    concha_mask = _compute_gaussian(unit_z - 0.3, unit_y + 0.15, 0.45, 0.3)
    groove_mask = np.exp(-(((np.hypot(unit_z, unit_y) - 0.68) / 0.12) ** 2))
    x = 4 * unit_x + side_sign * (head_half_width_mm + 6 - 8 * unit_z + 3 * unit_y)
    z = -76 + 15 * unit_z * (1 + 0.2 * unit_y) - 5 * unit_y
    albedo = skin_albedo * (0.95 - 0.5 * (concha_mask + 0.5 * groove_mask))
    return _triangulate_grid(x, 30 * unit_y - 17, z, albedo, np.zeros_like(x))


def _loft_sections(
    sections_mm: FloatArray, heights_mm: FloatArray, azimuths_rad: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Interpolate a surface through `sections_mm`. Return the x, y, z and front mask of a height-by-azimuth grid."""
    half_width, front_z, middle_z, back_z = (
        _interpolate_knots(sections_mm[:, 0], column, heights_mm) for column in sections_mm.T[1:]
    )
    cosine = np.cos(azimuths_rad)
    depth = np.where(cosine > 0, front_z - middle_z, middle_z - back_z)
    z = middle_z + depth * np.sign(cosine) * np.abs(cosine) ** 0.9
    zeros = np.zeros_like(z)
    return half_width * np.sin(azimuths_rad), heights_mm[:, None] + zeros, z, np.clip(4 * cosine, 0, 1) + zeros


def _interpolate_knots(knots: FloatArray, knot_values: FloatArray, query_positions: FloatArray) -> FloatArray:
    """Return, as a column, the moving average of a linear interpolation. The window shrinks at both ends."""
    radius = np.minimum(np.minimum(query_positions - knots[0], knots[-1] - query_positions), 10)
    return np.interp(query_positions[:, None] + radius[:, None] * np.linspace(-1, 1, 9), knots, knot_values).mean(
        1, keepdims=True
    )


def _triangulate_grid(
    x: FloatArray, y: FloatArray, z: FloatArray, albedo: FloatArray, eye_weights: FloatArray
) -> TriangleMesh:
    vertices = np.stack([x, y, -z], -1)
    normals = np.cross(np.gradient(vertices, axis=0), np.gradient(vertices, axis=1))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    vertex_indices = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    lower_left, lower_right = vertex_indices[:-1, :-1], vertex_indices[:-1, 1:]
    upper_left, upper_right = vertex_indices[1:, :-1], vertex_indices[1:, 1:]
    triangles = np.stack([lower_left, lower_right, upper_left, lower_right, upper_right, upper_left], -1).reshape(-1, 3)
    return TriangleMesh(vertices.reshape(-1, 3), normals.reshape(-1, 3), albedo.ravel(), eye_weights.ravel(), triangles)


def _concatenate_meshes(meshes: list[TriangleMesh]) -> TriangleMesh:
    vertex_offsets = np.cumsum([0] + [len(mesh.vertices_mm) for mesh in meshes[:-1]], dtype=np.int32)
    reindexed_meshes = [
        mesh._replace(triangles=mesh.triangles + vertex_offset)
        for mesh, vertex_offset in zip(meshes, vertex_offsets, strict=True)
    ]
    return TriangleMesh(*(np.concatenate(field_arrays) for field_arrays in zip(*reindexed_meshes, strict=True)))


def _sample_image(image: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    coordinates = x.astype(np.float32), y.astype(np.float32)
    return np.asarray(cv2.remap(image, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), float)


def _compute_gaussian(x: FloatArray, y: FloatArray, half_width: float, half_height: float) -> FloatArray:
    return np.exp(-((x / half_width) ** 2) - (y / half_height) ** 2)


def _compute_ellipse_mask(
    x: FloatArray, y: FloatArray, half_width: float, half_height: float, feather_fraction: float
) -> FloatArray:
    """Return 1 inside the ellipse, with a cosine falloff to 0 at `1 + feather_fraction` times its size."""
    phase = np.clip((np.hypot(x / half_width, y / half_height) - 1) / feather_fraction, 0, 1)
    return 0.5 + 0.5 * np.cos(np.pi * phase)
