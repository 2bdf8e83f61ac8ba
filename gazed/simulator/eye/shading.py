"""Shaders that compute the brightness of the skin or the eyeball along one ray, in the orbit frame."""

import math
from typing import NamedTuple

from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, dot, multiply_matrix_vector, normalize_vector, subtract_vectors
from gazed.simulator.eye.eyelids import EyelidShape, compute_arc_y_mm, compute_eyelid_distances_mm
from gazed.simulator.eye.optics import EyeballGeometry, compute_cornea_normal, intersect_ellipsoid, refract_to_iris
from gazed.simulator.eye.region import (
    AMBIENT_CHANNEL,
    HEIGHT_CHANNEL,
    NORMAL_X_CHANNEL,
    NORMAL_Y_CHANNEL,
    NORMAL_Z_CHANNEL,
    SKIN_TEXELS_PER_MM,
    TEXTURE_HALF_SIZE_MM,
    EyeRegionMaterials,
)
from gazed.simulator.textures import compute_bump, compute_smoothstep, interpolate_linear, sample_texture

MAX_SKIN_HEIGHT_MM = 30.0  # ray marching starts at this z
MAX_MARCHING_STEPS = 40
MARCHING_TOLERANCE_MM = 0.15
SPECULAR_EXPONENT = 32


class ShaderLighting(NamedTuple):
    """The lighting of one object, with all LEDs merged into one directional source. Units are as in `SceneLighting`."""

    led_intensity: float
    led_direction: Vector
    sun_intensity: float
    sun_direction: Vector
    ambient: float
    retinal_reflection: float  # brightness of the bright-pupil effect


@jit_compile
def sample_skin_height_mm(surface_map: FloatArray, x_mm: float, y_mm: float) -> float:
    return sample_texture(surface_map, HEIGHT_CHANNEL, x_mm + TEXTURE_HALF_SIZE_MM, y_mm + TEXTURE_HALF_SIZE_MM)


@jit_compile
def intersect_skin(surface_map: FloatArray, origin: Vector, direction: Vector) -> Vector:
    """March a ray to the skin's height field in `surface_map`, to within `MARCHING_TOLERANCE_MM`.

    The step length is limited so that the ray does not pass through the nose.
    """
    point = add_scaled(origin, direction, (MAX_SKIN_HEIGHT_MM - origin[2]) / direction[2])
    step_factor = 1 / (0.9 * math.sqrt(1 - direction[2] ** 2) - direction[2])
    for _ in range(MAX_MARCHING_STEPS):
        clearance_mm = point[2] - sample_skin_height_mm(surface_map, point[0], point[1])
        point = add_scaled(point, direction, clearance_mm * step_factor)
        if abs(clearance_mm) < MARCHING_TOLERANCE_MM:
            break
    return point


@jit_compile
def compute_irradiance(lighting: ShaderLighting, normal: Vector, ambient_visibility: float) -> float:
    """Return the diffuse irradiance. Wrap lighting approximates the subsurface scattering of infrared in skin."""
    wrapped_cosine = max(0.15 + 0.85 * dot(normal, lighting.led_direction), 0.0)
    led_irradiance = lighting.led_intensity * wrapped_cosine * (0.5 + 0.5 * ambient_visibility)
    sun_irradiance = lighting.sun_intensity * max(dot(normal, lighting.sun_direction), 0.0)
    return led_irradiance + (sun_irradiance + lighting.ambient) * ambient_visibility


@jit_compile
def shade_skin(
    eyelids: EyelidShape,
    materials: EyeRegionMaterials,
    surface_map: FloatArray,
    skin_texture: FloatArray,
    lighting: ShaderLighting,
    point: Vector,
    direction: Vector,
) -> float:
    """Return the brightness of the skin at `point`, viewed along `direction`."""
    x, y = point[0] + TEXTURE_HALF_SIZE_MM, point[1] + TEXTURE_HALF_SIZE_MM
    normal = (
        sample_texture(surface_map, NORMAL_X_CHANNEL, x, y),
        sample_texture(surface_map, NORMAL_Y_CHANNEL, x, y),
        sample_texture(surface_map, NORMAL_Z_CHANNEL, x, y),
    )
    albedo = materials.skin_albedo * sample_texture(skin_texture, 0, x * SKIN_TEXELS_PER_MM, y * SKIN_TEXELS_PER_MM)

    # The lash lines, and the shadow of the upper eyelashes.
    upper_distance_mm, lower_distance_mm = compute_eyelid_distances_mm(eyelids, point[0], point[1])
    normalized_x = (point[0] - eyelids.middle_x_mm) / eyelids.half_width_mm
    eyelid_mask = compute_smoothstep(1.05 - abs(normalized_x), 0.15)
    lash_density = eyelid_mask * (0.15 + 0.85 * compute_bump(normalized_x - 0.15, materials.lash_line_extent))
    line_width_mm = materials.lash_line_width_mm
    upper_line_mask = compute_bump(upper_distance_mm + 0.4 * line_width_mm, line_width_mm)
    lower_line_mask = compute_bump(lower_distance_mm + line_width_mm, line_width_mm)
    albedo *= 1 - materials.upper_lash_line_darkness * lash_density * upper_line_mask
    albedo *= 1 - materials.lower_lash_line_darkness * lash_density * lower_line_mask
    shadow_profile = compute_bump(normalized_x - 0.15, 0.8 * materials.lash_line_extent)
    shadow_start_mask = compute_smoothstep(upper_distance_mm + 0.4, 0.6)
    shadow_end_mask = compute_smoothstep(materials.lash_shadow_length_mm * shadow_profile - upper_distance_mm, 1.2)
    albedo *= 1 - materials.lash_shadow_darkness * eyelid_mask * shadow_start_mask * shadow_end_mask

    # The upper crease and the lower fold, which are wider than the opening.
    fold_x_mm = eyelids.middle_x_mm + 0.85 * (point[0] - eyelids.middle_x_mm)
    fold_mask = compute_smoothstep(1.15 - abs(normalized_x), 0.3)
    crease_distance_mm = point[1] - compute_arc_y_mm(eyelids, fold_x_mm, eyelids.crease_height_mm, -0.1)
    albedo *= 1 - materials.crease_darkness * fold_mask * compute_bump(crease_distance_mm, materials.crease_width_mm)
    below_crease_mask = compute_smoothstep(-crease_distance_mm, 2.0)
    above_margin_mask = compute_smoothstep(-upper_distance_mm, 1.0)
    albedo *= 1 - materials.upper_eyelid_darkness * fold_mask * below_crease_mask * above_margin_mask
    fold_height_mm = -eyelids.lower_depth_mm - 0.6 * materials.lower_fold_offset_mm
    fold_distance_mm = compute_arc_y_mm(eyelids, fold_x_mm, fold_height_mm, -0.2) - point[1]
    lower_fold_mask = compute_bump(fold_distance_mm - 0.4 * materials.lower_fold_offset_mm, 1.2)
    albedo *= 1 - materials.lower_fold_darkness * fold_mask * lower_fold_mask

    half_vector = normalize_vector(subtract_vectors(lighting.led_direction, direction))
    highlight = max(dot(normal, half_vector), 0.0) ** SPECULAR_EXPONENT
    irradiance = compute_irradiance(lighting, normal, sample_texture(surface_map, AMBIENT_CHANNEL, x, y))
    return albedo * (irradiance + materials.skin_specular * highlight * lighting.led_intensity)


@jit_compile
def shade_eye_opening(
    geometry: EyeballGeometry,
    orbit_to_meridian: FloatArray,
    eyelids: EyelidShape,
    materials: EyeRegionMaterials,
    iris_texture: FloatArray,
    lighting: ShaderLighting,
    origin: Vector,
    direction: Vector,
    mm_per_px: float,
) -> float:
    """Return the brightness along a ray between the eyelids, which hits the eyeball, an eyelid margin or a canthus."""
    frontal_sunlight = 0.5 * lighting.sun_intensity * max(lighting.sun_direction[2], 0.0)
    irradiance = lighting.led_intensity + 0.7 * lighting.ambient + frontal_sunlight
    sclera_semi_axes_mm = geometry.sclera_radius_mm, geometry.sclera_radius_mm, geometry.sclera_radius_mm
    sclera_distance_mm = intersect_ellipsoid(sclera_semi_axes_mm, 0.0, origin, direction)
    point = add_scaled(origin, direction, sclera_distance_mm)
    sclera_irradiance = 0.4 * irradiance + 0.6 * compute_irradiance(lighting, normalize_vector(point), 0.8)
    brightness = materials.canthus_albedo * 0.7 * irradiance
    if sclera_distance_mm > 0:
        sclera_coverage = compute_smoothstep(point[2] - (4.0 if point[0] > 0 else 6.0), 1.0)
        brightness = interpolate_linear(brightness, materials.sclera_albedo * sclera_irradiance, sclera_coverage)

    local_origin = multiply_matrix_vector(orbit_to_meridian, origin)
    local_direction = multiply_matrix_vector(orbit_to_meridian, direction)
    cornea_distance_mm = intersect_ellipsoid(
        geometry.cornea_semi_axes_mm, geometry.cornea_centre_z_mm, local_origin, local_direction
    )
    entry_point = add_scaled(local_origin, local_direction, cornea_distance_mm)
    limbus_distance_mm = geometry.limbus_radius_mm - math.hypot(entry_point[0], entry_point[1])  # positive inside
    limbus_blur_mm = max(materials.limbus_blur_mm, mm_per_px)
    if cornea_distance_mm > 0 and entry_point[2] > 0 and limbus_distance_mm > -limbus_blur_mm:
        iris_brightness = _shade_iris(
            geometry, materials, iris_texture, lighting, irradiance, entry_point, local_direction, mm_per_px
        )
        iris_brightness *= 1 - materials.limbal_ring_darkness * compute_bump(limbus_distance_mm - 0.3, 0.6)
        cornea_coverage = compute_smoothstep(limbus_distance_mm, limbus_blur_mm)
        brightness = interpolate_linear(brightness, iris_brightness, cornea_coverage)
        point = add_scaled(origin, direction, cornea_distance_mm)
    elif not sclera_distance_mm > 0:  # also true for NaN
        return brightness

    upper_distance_mm, lower_distance_mm = compute_eyelid_distances_mm(eyelids, point[0], point[1])
    shadow_mask = compute_bump(upper_distance_mm, 1.6) + 0.4 * compute_bump(lower_distance_mm, 0.6)
    brightness *= 1 - materials.eyelid_shadow_darkness * shadow_mask
    margin_factor = 1.0 if lower_distance_mm < upper_distance_mm else 1 - 0.7 * materials.upper_lash_line_darkness
    margin_brightness = materials.margin_albedo * 0.85 * irradiance * margin_factor
    eyeball_coverage = compute_smoothstep(min(upper_distance_mm, lower_distance_mm), mm_per_px)
    return interpolate_linear(margin_brightness, brightness, eyeball_coverage)


@jit_compile
def _shade_iris(
    geometry: EyeballGeometry,
    materials: EyeRegionMaterials,
    iris_texture: FloatArray,
    lighting: ShaderLighting,
    irradiance: float,
    entry_point: Vector,
    direction: Vector,
    mm_per_px: float,
) -> float:
    """Return the brightness of the iris or the pupil behind `entry_point` on the cornea, in the meridian frame."""
    iris_point = refract_to_iris(geometry, entry_point, direction)
    x, y = iris_point[0] - geometry.pupil_x_mm, iris_point[1] - geometry.pupil_y_mm
    pupil_distance_mm = math.hypot(x, y) - geometry.pupil_radius_mm
    normalized_radius = pupil_distance_mm / (geometry.limbus_radius_mm - geometry.pupil_radius_mm)
    normalized_angle = math.atan2(y, x) / (2 * math.pi) + 0.5
    texture_factor = sample_texture(
        iris_texture, 0, normalized_angle * iris_texture.shape[2], normalized_radius * iris_texture.shape[1]
    )
    sky_reflection = 0.03 * lighting.ambient * (1 + compute_cornea_normal(geometry, entry_point)[1])
    pupil_brightness = materials.pupil_albedo * irradiance + lighting.retinal_reflection
    iris_brightness = materials.iris_albedo * texture_factor * irradiance
    iris_coverage = compute_smoothstep(pupil_distance_mm, mm_per_px)
    return sky_reflection + interpolate_linear(pupil_brightness, iris_brightness, iris_coverage)
