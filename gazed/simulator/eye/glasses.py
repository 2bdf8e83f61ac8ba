"""Composite one half of a pair of glasses over an image: the frame, the lens tint and the reflections of the LEDs."""

import math
from typing import NamedTuple

import numpy as np

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile
from gazed.numeric.vector3 import add_scaled
from gazed.rig import Camera
from gazed.simulator.eye.eyeball import SimulatedEyePose
from gazed.simulator.eye.eyelids import compute_orbit_transform
from gazed.simulator.eye.view import (
    LocalPinholeCamera,
    RenderWindow,
    SceneLighting,
    add_gaussian_spot,
    linearize_camera,
    project_point,
    unproject_pixel,
)
from gazed.simulator.textures import compute_bump, compute_smoothstep, interpolate_linear

BRIDGE_CENTRE_X_MM = -32.0
HINGE_LENGTH_MM = 9


class Glasses(NamedTuple):
    """One lens and its frame, in orbit coordinates. The lens reflects and absorbs light, but does not refract it."""

    lens_z_mm: float
    centre_y_mm: float
    half_width_mm: float
    half_height_mm: float
    squareness: float  # 0 is an ellipse and 1 is a superellipse of degree 4
    frame_width_mm: float
    frame_albedo: float
    frame_specular: float
    transmittance: float
    haze: float
    front_radius_mm: float
    back_radius_mm: float
    tilt_rad: float  # pantoscopic tilt, positive if the lens faces downwards
    reflectance: float


def sample_glasses(rng: np.random.Generator) -> Glasses:
    """Sample glasses with clear lenses. For sunglasses, replace `transmittance` with a value near 0."""
    return Glasses(
        lens_z_mm=rng.uniform(21, 30),
        centre_y_mm=rng.uniform(-7, 0),
        half_width_mm=rng.uniform(21, 26),
        half_height_mm=rng.uniform(11, 21),
        squareness=rng.uniform(0, 1.1),
        frame_width_mm=0.5 + 4.5 * rng.random() ** 2,
        frame_albedo=rng.uniform(0.1, 0.95) ** 2,
        frame_specular=max(0.0, rng.uniform(-2, 3)),
        transmittance=rng.uniform(0.55, 0.95),
        haze=rng.uniform(0, 0.35) ** 2,
        front_radius_mm=rng.uniform(70, 200),
        back_radius_mm=rng.uniform(50, 110),
        tilt_rad=rng.uniform(0.0, 0.22),
        reflectance=rng.uniform(0.01, 0.06),
    )


def render_glasses(
    brightness_map: FloatArray,
    glasses: Glasses,
    eye_name: str,
    pose: SimulatedEyePose,
    lighting: SceneLighting,
    camera: Camera,
    window: RenderWindow,
    blur_sigma_px: float,
) -> FloatArray:
    """Draw `glasses` in place on `brightness_map`, the image of `window`.

    Return the visibility (0 to 1) of the face behind them.
    """
    local_camera = linearize_camera(camera, window, pose, eye_name)
    mm_per_px = local_camera.mm_per_px
    visibility_map = np.ones_like(brightness_map)
    irradiance = float(np.sum(lighting.led_intensities) + lighting.ambient + lighting.sun_intensity / 2)
    _draw_frame_and_tint(
        brightness_map, visibility_map, local_camera, glasses, irradiance, mm_per_px * (1 + 1.5 * blur_sigma_px)
    )

    glare_image = np.zeros_like(brightness_map)
    camera_direction = np.divide(local_camera.position_mm, math.hypot(*local_camera.position_mm))
    led_positions_mm = (lighting.leds_mm - pose.centre_mm) @ compute_orbit_transform(pose, eye_name).T
    for led_position_mm, intensity in zip(led_positions_mm, lighting.led_intensities, strict=True):
        half_vector = led_position_mm / np.linalg.norm(led_position_mm) + camera_direction
        half_vector /= np.linalg.norm(half_vector)
        for radius_mm in (glasses.front_radius_mm, glasses.back_radius_mm):
            x_mm, y_mm = radius_mm * half_vector[0], radius_mm * (half_vector[1] + glasses.tilt_rad)
            if _compute_lens_distance_mm(glasses, x_mm, y_mm) < 0:
                x, y = project_point(local_camera, (x_mm, y_mm, glasses.lens_z_mm))
                spot_energy = intensity * glasses.reflectance * math.pi * (radius_mm / mm_per_px) ** 2 / 4
                add_gaussian_spot(glare_image, x, y, 0.8 * spot_energy, math.hypot(blur_sigma_px, 0.5 / mm_per_px))
                # halo.
                add_gaussian_spot(glare_image, x, y, 0.1 * spot_energy, math.hypot(blur_sigma_px, 1.5 / mm_per_px))
    brightness_map += glare_image
    return visibility_map * np.clip(1 - glare_image, 0, 1)


@jit_compile
def _compute_lens_distance_mm(glasses: Glasses, x_mm: float, y_mm: float) -> float:
    """Return the signed radial distance from the edge of the lens, which is negative inside the lens."""
    x, y = abs(x_mm / glasses.half_width_mm), abs((y_mm - glasses.centre_y_mm) / glasses.half_height_mm)
    radius = interpolate_linear(math.sqrt(x**2 + y**2), math.sqrt(math.sqrt(x**4 + y**4)), glasses.squareness)
    return (radius - 1) * math.sqrt(x_mm**2 + (y_mm - glasses.centre_y_mm) ** 2) / (radius + 1e-9)


@jit_compile
def _draw_frame_and_tint(
    image: FloatArray,
    visibility_map: FloatArray,
    camera: LocalPinholeCamera,
    glasses: Glasses,
    irradiance: float,
    edge_blur_mm: float,
) -> None:
    origin = camera.position_mm
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            direction = unproject_pixel(camera, x, y)
            x_mm, y_mm, _ = add_scaled(origin, direction, (glasses.lens_z_mm - origin[2]) / direction[2])
            distance_mm = _compute_lens_distance_mm(glasses, x_mm, y_mm)
            lens_coverage = compute_smoothstep(-distance_mm, edge_blur_mm)
            frame_coverage = compute_smoothstep(glasses.frame_width_mm - distance_mm, edge_blur_mm) - lens_coverage
            if BRIDGE_CENTRE_X_MM < x_mm < glasses.half_width_mm + HINGE_LENGTH_MM:
                # One horizontal bar forms both the bridge and the hinge.
                bar_distance_mm = abs(y_mm - glasses.centre_y_mm - 0.4 * glasses.half_height_mm)
                bar_coverage = compute_smoothstep(0.6 * glasses.frame_width_mm - bar_distance_mm, edge_blur_mm)
                frame_coverage = max(frame_coverage, bar_coverage - lens_coverage)
            transmittance = 1 - frame_coverage - lens_coverage * (1 - glasses.transmittance)
            highlight = (
                glasses.frame_specular
                * compute_bump(distance_mm - glasses.frame_width_mm / 2, edge_blur_mm + 0.2)
                * compute_bump(x_mm - y_mm / 2, 7.0)
            )
            reflectance = frame_coverage * (glasses.frame_albedo + highlight) + lens_coverage * glasses.haze
            image[y, x] = transmittance * image[y, x] + irradiance * reflectance
            visibility_map[y, x] = transmittance
