"""The 3D surface around the eye as a height field, its intersection with the camera's rays, and its illumination."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from firmware_tools.training.eye_region.subject import EyelidCurves, EyePose, SubjectAttributes
from firmware_tools.training.eye_region.tensor_math import (
    ParameterSampler,
    TensorVector,
    add_scaled,
    blur_images,
    compute_coverage,
    compute_dot,
    compute_gaussian,
    compute_smooth_max,
    make_axis,
    make_direction,
    normalize_vector,
)

GRID_SIZE, GRID_SPACING_MM = 80, 1.2
RAY_START_MM, RAY_STEP_MM, RAY_STEP_COUNT = 42.0, 3.5, 23
SHADOW_DISTANCES_MM = (2.5, 5.0, 9.0, 14.0, 21.0, 30.0)


@dataclass(frozen=True)
class SceneLights:
    """Two directional lights, in the head frame, and ambient light. The intensities sum to about 1."""

    key_direction: TensorVector
    fill_direction: TensorVector
    key_intensity: Tensor
    fill_intensity: Tensor
    ambient_intensity: Tensor


def sample_lights(sampler: ParameterSampler, subject: SubjectAttributes, pose: EyePose, x_sign: float) -> SceneLights:
    """Sample the scene's lights. `x_sign` is -1 for a left eye, whose scene is mirrored.

    Infrared key lights are mostly near the camera.
    """
    near_camera = torch.maximum(subject.infrared * sampler.draw_flag(0.8), sampler.draw_flag(0.12))
    light_directions = []
    for camera_weight in (near_camera, sampler.draw_flag(0.4)):
        yaw = x_sign * sampler.draw_normal(0, 42).clamp(-85, 85)
        pitch = sampler.draw_normal(-22, 28).clamp(-75, 50)
        yaw = torch.lerp(yaw, x_sign * sampler.draw_normal(0, 8) - pose.head_yaw_deg, camera_weight)
        pitch = torch.lerp(pitch, sampler.draw_normal(0, 8) - pose.head_pitch_deg, camera_weight)
        light_directions.append(make_direction(yaw, pitch))
    ambient_intensity = sampler.draw_uniform(0.12, 0.8) * (1 - 0.4 * near_camera)
    key = (1 - ambient_intensity) * sampler.draw_uniform(0.55, 1.0)
    return SceneLights(light_directions[0], light_directions[1], key, 1 - ambient_intensity - key, ambient_intensity)


class FaceSurface:
    """The height field of brow, orbit, eyelids, cheek, nose and temple.

    The eyelid surface is continuous: the renderer adds the fissure.
    """

    def __init__(self, sampler: ParameterSampler, subject: SubjectAttributes, eyelids: EyelidCurves) -> None:
        draw_uniform = sampler.draw_uniform
        axis = make_axis(GRID_SIZE, GRID_SPACING_MM, sampler.device)
        x, y = axis[None, None, :], axis[None, :, None]
        flatness = torch.maximum(subject.has_eye_shape("monolid") * draw_uniform(0.5, 1.0), draw_uniform(0, 0.6))
        flatness = torch.maximum(flatness, (1 - subject.age_years / 20).clamp_min(0))
        self.midline_x_mm = draw_uniform(28.5, 34.0) - 0.4 * (16 - subject.age_years).clamp_min(0)
        self.brow_y_mm = -draw_uniform(12.0, 20.0) - 4 * flatness

        lateral_distance = (draw_uniform(-2, 6) - x).clamp_min(0)
        outer_height = (
            draw_uniform(11.5, 14.0)
            - draw_uniform(4, 8) * (lateral_distance / 22).square()
            - 22 * (lateral_distance / draw_uniform(33, 42)).pow(6)
        )
        brow_height_mm = draw_uniform(4.0, 10.0) * (1 - 0.7 * flatness)
        outer_height = (
            outer_height
            + brow_height_mm * compute_coverage(-y - 6, 14.0)
            + draw_uniform(0, 2.5) * compute_gaussian(y + 18, 6.0)
        )
        outer_height = outer_height + draw_uniform(0, 4.5) * compute_gaussian(
            y - draw_uniform(20, 28), 9.0
        ) * compute_gaussian(x + 3, 18.0)
        orbit_radius = ((x - draw_uniform(0, 3)) / draw_uniform(19, 23)).square() + (
            (y + draw_uniform(-1, 2)) / draw_uniform(11.5, 15.5)
        ).square()
        orbit_height = draw_uniform(3.5, 6.0) + 1.5 * flatness + 0.15 * x
        height = torch.lerp(outer_height, orbit_height.expand_as(outer_height), 1 / (1 + orbit_radius.pow(3)))
        nose_height_mm = draw_uniform(7, 15) * (1 - 0.65 * flatness) + (y + 2).clamp_min(0) * draw_uniform(0.35, 0.6)
        nose_sigma = draw_uniform(5.0, 7.5) + 0.1 * y.clamp_min(0)
        height = height + nose_height_mm * compute_gaussian(x - self.midline_x_mm, nose_sigma) * compute_coverage(
            y + 14, 16.0
        )

        dome_height = 1 - (x / draw_uniform(14.8, 16.8)).square() - (y / draw_uniform(14.5, 17.0)).square()
        dome_height = (
            draw_uniform(13.2, 14.2) * (dome_height.clamp_min(0.02).sqrt() + dome_height.clamp_max(0))
            - draw_uniform(0.02, 0.09) * y
        )
        height = compute_smooth_max(height, dome_height, draw_uniform(1.0, 3.0) + 2.5 * flatness * draw_uniform())
        near_eye = compute_gaussian(x, 12.0)
        above_crease = eyelids.compute_crease(x) - y
        fold_height_mm = (
            draw_uniform(0, 1.2)
            + subject.has_eye_shape("hooded") * draw_uniform(0.5, 2.0)
            + flatness * draw_uniform(0, 1.0)
        )
        height = height + fold_height_mm * near_eye * compute_coverage(above_crease, 1.8) * compute_gaussian(
            above_crease, 6.0
        )
        bag_y = y - draw_uniform(8.0, 12.0) + draw_uniform(0.01, 0.03) * x.square()
        height = height + (draw_uniform(0, 0.9) + subject.ageing * draw_uniform(0, 1.5)) * near_eye * compute_gaussian(
            bag_y, 2.3
        )
        height = height + draw_uniform(0, 0.5) * sampler.draw_noise(x / 7, y / 7) * (1 - dome_height.clamp(0, 8) / 8)
        self._height_mm = height.clamp_min(-70)

        slope_y, slope_x = torch.gradient(self._height_mm, spacing=GRID_SPACING_MM, dim=(1, 2))
        concavity = blur_images(self._height_mm, draw_uniform(3, 7)) - self._height_mm
        ambient_visibility = (-concavity.clamp_min(-0.5) * draw_uniform(0.06, 0.42)).exp()
        self._shading_maps = torch.stack([slope_x, slope_y, ambient_visibility], 1)

    def intersect_rays(self, origin: TensorVector, to_camera: TensorVector) -> Tensor:
        """Return the distance along `to_camera` from `origin` to the visible surface, by ray marching."""
        ray_distance = torch.full_like(origin[0], RAY_START_MM)
        clearance = self._compute_clearance(add_scaled(origin, to_camera, ray_distance)).clamp_min(1e-3)
        previous_clearance = clearance
        for _ in range(RAY_STEP_COUNT):
            is_outside = clearance > 0
            previous_clearance = torch.where(is_outside, clearance, previous_clearance)
            ray_distance = ray_distance - is_outside * RAY_STEP_MM
            clearance = self._compute_clearance(add_scaled(origin, to_camera, ray_distance))
        return ray_distance + RAY_STEP_MM * (clearance / (clearance - previous_clearance - 1e-6)) * (clearance <= 0)

    def compute_shading(
        self, sampler: ParameterSampler, point: TensorVector, to_camera: TensorVector, lights: SceneLights
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the key light's diffuse term, all other diffuse light, and the specular term."""
        slope_x, slope_y, ambient_visibility = _sample_grid(self._shading_maps, point).unbind(1)
        normal = normalize_vector((-slope_x, -slope_y, torch.ones_like(slope_x)))
        penumbra_ratio = sampler.draw_log_uniform(0.1, 0.9)
        shadow_factor = torch.ones_like(slope_x)
        for distance_mm in SHADOW_DISTANCES_MM:
            probe_point = add_scaled(point, lights.key_direction, torch.full_like(penumbra_ratio, distance_mm))
            clearance = self._compute_clearance(probe_point) + 0.6
            shadow_factor = torch.minimum(shadow_factor, compute_coverage(clearance, penumbra_ratio * distance_mm))
        scattering = sampler.draw_uniform(0.05, 0.5) + sampler.draw_flag(0.2) * sampler.draw_uniform(0, 1.5)

        def compute_diffuse(direction: TensorVector) -> Tensor:
            return ((compute_dot(normal, direction) + scattering) / (1 + scattering)).clamp_min(0)

        key = lights.key_intensity * shadow_factor
        ambient_light = lights.ambient_intensity * (1 - sampler.draw_uniform(-0.1, 0.55) * normal[1])
        indirect_light = ambient_visibility * (
            ambient_light + lights.fill_intensity * compute_diffuse(lights.fill_direction)
        )
        half_vector = normalize_vector(add_scaled(to_camera, lights.key_direction, torch.ones_like(penumbra_ratio)))
        specular_term = key * compute_dot(normal, half_vector).clamp_min(0).pow(sampler.draw_log_uniform(8, 60))
        return key * compute_diffuse(lights.key_direction), indirect_light, specular_term

    def _compute_clearance(self, point: TensorVector) -> Tensor:
        return point[2] - _sample_grid(self._height_mm[:, None], point)[:, 0]


def _sample_grid(maps: Tensor, point: TensorVector) -> Tensor:
    grid = torch.stack(point[:2], -1) * (2 / (GRID_SIZE * GRID_SPACING_MM))
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
