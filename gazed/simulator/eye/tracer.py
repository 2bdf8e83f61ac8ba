"""Ray-trace one eye and the skin around it into a window of the camera image."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled, get_row, normalize_vector, subtract_vectors
from gazed.rig import Camera
from gazed.simulator.eye.eyeball import Eyeball, SimulatedEyePose
from gazed.simulator.eye.eyelids import (
    EyelidShape,
    compute_arc_y_mm,
    compute_eyelid_distances_mm,
    compute_orbit_transform,
    deform_eyelids,
)
from gazed.simulator.eye.optics import (
    EyeballGeometry,
    GroundTruthFeatures,
    compute_eyeball_geometry,
    project_eye_features,
)
from gazed.simulator.eye.region import UPPER_EYELID, EyeRegionMaterials, EyeRegionModel
from gazed.simulator.eye.shading import (
    ShaderLighting,
    intersect_skin,
    sample_skin_height_mm,
    shade_eye_opening,
    shade_skin,
)
from gazed.simulator.eye.view import (
    LocalPinholeCamera,
    RenderWindow,
    SceneLighting,
    add_gaussian_spot,
    linearize_camera,
    project_point,
    unproject_pixel,
)
from gazed.simulator.textures import compute_smoothstep

CORNEA_REFLECTANCE = 0.025
SCLERA_GLINT_BLUR_MM = 0.25  # the sclera is rougher than the cornea
SUN_DISTANCE_MM = 1e6
BRIGHT_PUPIL_ANGLE_DEG = 1.6  # angle between an LED and the camera at which the retinal reflection falls to 1/e
EYE_CORNER_Z_MM = 8.0  # in the orbit frame


@dataclass(frozen=True)
class SimulatedEye:
    side: str  # "left" or "right"
    eyeball: Eyeball
    region: EyeRegionModel


@dataclass(frozen=True)
class RenderedEye:
    brightness: FloatArray  # after lens blur, but before sensor noise and clipping
    eyeball_mask: FloatArray  # 1 where the eyeball is visible between the eyelids
    features: GroundTruthFeatures  # the last glint is the sun's
    glint_visibility: FloatArray  # 1 if the source is on and its glint is on the cornea and not occluded, else 0
    pupil_visible_fraction: float  # fraction of the pupil contour that the eyelids do not occlude
    opening_mm: float
    centre_px: tuple[float, float]  # midpoint between the eye corners, in the camera image
    px_per_mm: float


def render_eye(
    eye: SimulatedEye,
    pose: SimulatedEyePose,
    lighting: SceneLighting,
    camera: Camera,
    window: RenderWindow,
    blur_sigma_px: float,
) -> RenderedEye:
    """Render `window` with a lens blur whose sigma is `blur_sigma_px`.

    The head must face the camera within 85 degrees.
    """
    region = eye.region
    rig_to_orbit = compute_orbit_transform(pose, eye.side)
    local_camera = linearize_camera(camera, window, pose, eye.side)
    mm_per_px = local_camera.mm_per_px
    eyelids = deform_eyelids(region.eyelids, pose)
    geometry, rig_to_meridian = compute_eyeball_geometry(eye.eyeball, pose)
    source_positions_mm = np.vstack(
        [lighting.leds_mm, pose.centre_mm + SUN_DISTANCE_MM * np.array(lighting.sun_direction)]
    )
    source_intensities = np.append(lighting.led_intensities, lighting.sun_intensity)
    shader_lighting = _merge_light_sources(
        lighting, (source_positions_mm - pose.centre_mm) @ rig_to_orbit.T, local_camera
    )

    brightness_map, eyeball_mask = np.empty((2, window.height, window.width), np.float32)
    _trace_surfaces(
        brightness_map,
        eyeball_mask,
        local_camera,
        geometry,
        rig_to_meridian @ rig_to_orbit.T,
        eyelids,
        region.materials,
        region.surface_map,
        region.skin_texture,
        region.iris_texture,
        shader_lighting,
    )
    irradiance = shader_lighting.led_intensity + shader_lighting.ambient + shader_lighting.sun_intensity / 2
    lash_brightness = region.materials.eyelash_albedo * irradiance
    eyelid_rotation_rad = (region.eyelids.upper_height_mm - eyelids.upper_height_mm) / 9.0
    _draw_eyelashes(
        brightness_map,
        local_camera,
        eyelids,
        eyelid_rotation_rad,
        region.surface_map,
        region.eyelashes,
        lash_brightness,
    )
    cv2.GaussianBlur(brightness_map, (0, 0), blur_sigma_px, dst=brightness_map)

    features = project_eye_features(eye.eyeball, pose, camera, source_positions_mm)
    glint_positions_mm = (features.glints_mm - pose.centre_mm) @ rig_to_orbit.T
    cornea_mask = ~np.isnan(features.glints_px[:, 0])
    visibility = _compute_visibility(local_camera, eyelids, region.surface_map, glint_positions_mm)
    # A convex mirror reflects as much light towards the camera as a white diffuse surface of this area.
    area_px2 = lighting.glint_gain * CORNEA_REFLECTANCE * math.pi * (eye.eyeball.radius_mm / mm_per_px) ** 2 / 4
    for glint_position_mm, intensity, is_on_cornea in zip(
        glint_positions_mm, source_intensities * visibility, cornea_mask, strict=True
    ):
        sigma_px = blur_sigma_px if is_on_cornea else math.hypot(blur_sigma_px, SCLERA_GLINT_BLUR_MM / mm_per_px)
        spot_energy = intensity * area_px2 * (1 if is_on_cornea else 0.5)
        add_gaussian_spot(brightness_map, *project_point(local_camera, tuple(glint_position_mm)), spot_energy, sigma_px)

    visible_fraction = 0.0
    if features.pupil:
        contour_points_mm = (features.pupil_contour_mm - pose.centre_mm) @ rig_to_orbit.T
        visible_fraction = float(
            _compute_visibility(local_camera, eyelids, region.surface_map, contour_points_mm).mean()
        )
    x, y = project_point(local_camera, (eyelids.middle_x_mm, eyelids.middle_y_mm, EYE_CORNER_Z_MM))
    return RenderedEye(
        brightness=brightness_map,
        eyeball_mask=eyeball_mask,
        features=features,
        glint_visibility=(cornea_mask & (visibility > 0.5) & (source_intensities > 0)).astype(float),
        pupil_visible_fraction=visible_fraction,
        opening_mm=eyelids.upper_height_mm + eyelids.lower_depth_mm,
        centre_px=(x + window.left, y + window.top),
        px_per_mm=1 / mm_per_px,
    )


def _merge_light_sources(
    lighting: SceneLighting, source_positions_mm: FloatArray, camera: LocalPinholeCamera
) -> ShaderLighting:
    """Merge the LEDs into one source. `source_positions_mm` holds the LEDs and then the sun, in the orbit frame."""
    directions = source_positions_mm / np.linalg.norm(source_positions_mm, axis=1, keepdims=True)
    led_directions, sun_direction = directions[:-1], directions[-1]
    camera_direction = np.divide(camera.position_mm, math.hypot(*camera.position_mm))
    weighted_direction = lighting.led_intensities @ led_directions + 1e-9 * camera_direction  # never the zero vector
    off_axis_deg = np.degrees(np.linalg.norm(led_directions - camera_direction, axis=1))
    return ShaderLighting(
        led_intensity=float(np.sum(lighting.led_intensities)),
        led_direction=tuple(weighted_direction / np.linalg.norm(weighted_direction)),
        sun_intensity=float(lighting.sun_intensity),
        sun_direction=tuple(sun_direction),
        ambient=float(lighting.ambient),
        retinal_reflection=float(lighting.led_intensities @ np.exp(-((off_axis_deg / BRIGHT_PUPIL_ANGLE_DEG) ** 2))),
    )


@jit_compile
def _trace_surfaces(
    brightness_map: FloatArray,
    eyeball_mask: FloatArray,
    camera: LocalPinholeCamera,
    geometry: EyeballGeometry,
    orbit_to_meridian: FloatArray,
    eyelids: EyelidShape,
    materials: EyeRegionMaterials,
    surface_map: FloatArray,
    skin_texture: FloatArray,
    iris_texture: FloatArray,
    lighting: ShaderLighting,
) -> None:
    """Fill `brightness_map` and `eyeball_mask` by tracing one ray per pixel."""
    origin = camera.position_mm
    mm_per_px = camera.mm_per_px
    for y in range(brightness_map.shape[0]):
        for x in range(brightness_map.shape[1]):
            direction = unproject_pixel(camera, x, y)
            point = intersect_skin(surface_map, origin, direction)
            upper_distance_mm, lower_distance_mm = compute_eyelid_distances_mm(eyelids, point[0], point[1])
            opening_coverage = max(
                compute_smoothstep(upper_distance_mm, mm_per_px) + compute_smoothstep(lower_distance_mm, mm_per_px) - 1,
                0.0,
            )
            pixel_brightness = 0.0
            if opening_coverage < 1:
                pixel_brightness += (1 - opening_coverage) * shade_skin(
                    eyelids, materials, surface_map, skin_texture, lighting, point, direction
                )
            if opening_coverage > 0:
                pixel_brightness += opening_coverage * shade_eye_opening(
                    geometry,
                    orbit_to_meridian,
                    eyelids,
                    materials,
                    iris_texture,
                    lighting,
                    origin,
                    direction,
                    mm_per_px,
                )
            brightness_map[y, x] = pixel_brightness
            eyeball_mask[y, x] = opening_coverage


@jit_compile
def _compute_visibility(
    camera: LocalPinholeCamera, eyelids: EyelidShape, surface_map: FloatArray, points_mm: FloatArray
) -> FloatArray:
    """Return the visibility (0 to 1) of points on the eyeball. An eyelid's margin or front surface can occlude them."""
    visibility = np.empty(len(points_mm))
    for index in range(len(points_mm)):
        point = get_row(points_mm, index)
        direction = normalize_vector(subtract_vectors(point, camera.position_mm))
        skin_point = intersect_skin(surface_map, camera.position_mm, direction)
        front_distances_mm = compute_eyelid_distances_mm(eyelids, skin_point[0], skin_point[1])
        margin_distances_mm = compute_eyelid_distances_mm(eyelids, point[0], point[1])
        visibility[index] = compute_smoothstep(min(front_distances_mm + margin_distances_mm), 0.1)
    return visibility


@jit_compile
def _draw_eyelashes(
    image: FloatArray,
    camera: LocalPinholeCamera,
    eyelids: EyelidShape,
    eyelid_rotation_rad: float,
    surface_map: FloatArray,
    eyelashes: FloatArray,
    brightness: float,
) -> None:
    """Draw each eyelash as a tapered arc. `eyelid_rotation_rad` is the downward rotation of the upper eyelid."""
    for root_position, eyelid_sign, length_mm, lateral_slope, root_elevation_rad, curl_angle_rad, width_mm in eyelashes:
        is_upper = eyelid_sign == UPPER_EYELID
        height_mm = eyelids.upper_height_mm if is_upper else -eyelids.lower_depth_mm
        skew = eyelids.upper_skew if is_upper else eyelids.lower_skew
        x = eyelids.middle_x_mm + root_position * eyelids.half_width_mm
        y = compute_arc_y_mm(eyelids, x, height_mm, skew) + 0.4 * eyelid_sign
        point = x, y, sample_skin_height_mm(surface_map, x, y)
        step_count = int(1.5 * length_mm / camera.mm_per_px) + 2
        for step_index in range(step_count):
            length_fraction = step_index / step_count
            elevation_rad = eyelid_sign * (root_elevation_rad + curl_angle_rad * length_fraction)
            if is_upper:
                elevation_rad -= eyelid_rotation_rad
            tangent = normalize_vector((lateral_slope, math.sin(elevation_rad), math.cos(elevation_rad)))
            point = add_scaled(point, tangent, length_mm / step_count)
            area_px2 = width_mm * (1.2 - length_fraction) * length_mm / step_count / camera.mm_per_px**2
            column, row = project_point(camera, point)
            _blend_point(image, column, row, 0.7 * area_px2, brightness)


@jit_compile
def _blend_point(image: FloatArray, x: float, y: float, opacity: float, brightness: float) -> None:
    """Blend `brightness` into the four pixels around (`x`, `y`), with bilinear weights."""
    if 0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1:
        for row in range(int(y), int(y) + 2):
            for column in range(int(x), int(x) + 2):
                alpha = min(opacity * (1 - abs(column - x)) * (1 - abs(row - y)), 1.0)
                image[row, column] += alpha * (brightness - image[row, column])
