"""Renders the linear radiance of eye regions, with their ground truth. The projection is orthographic."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from firmware_tools.training.eye_region import occluders, skin
from firmware_tools.training.eye_region.eyeball import EyeballLayer, render_eyeball
from firmware_tools.training.eye_region.face_surface import FaceSurface, SceneLights, sample_lights
from firmware_tools.training.eye_region.spectacles import SpectacleModel
from firmware_tools.training.eye_region.subject import EyelidCurves, EyePose, SubjectAttributes, sample_attributes
from firmware_tools.training.eye_region.tensor_math import (
    ParameterSampler,
    TensorVector,
    add_scaled,
    compute_coverage,
    compute_dot,
    compute_gaussian,
    make_axis,
    make_direction,
    resize_maps,
)

RENDER_SIZE_PX = (100, 128)  # height and width
RENDER_PX_PER_MM = 2.0
BACKGROUND_DISTANCE_MM = -30.0  # a ray that travels further than this behind the eye has missed the face
LABEL_NAMES = (
    "gaze_x_deg", "gaze_y_deg", "head_x_deg", "head_y_deg", "pupil_x_mm", "pupil_y_mm", "opening_mm", "closure",
    "obscured_fraction", "pupil_diameter_mm",
)  # fmt: skip


@dataclass(frozen=True)
class RenderedRegions:
    radiance: Tensor  # (batch, height, width), centred between the eye's corners
    labels: Tensor  # (batch, LABEL_NAMES), in the camera frame
    subject: SubjectAttributes


def render_regions(sampler: ParameterSampler, pose: EyePose, x_sign: float = 1.0) -> RenderedRegions:
    """Render one eye of each subject that `sampler` draws. `x_sign` is -1 for the mirrored left eye."""
    draw_uniform = sampler.draw_uniform
    subject = sample_attributes(sampler)
    eyelids = EyelidCurves(sampler, subject, pose)
    surface = FaceSurface(sampler, subject, eyelids)
    spectacles = SpectacleModel(sampler, subject, surface.midline_x_mm)
    lights = sample_lights(sampler, subject, pose, x_sign)
    skin_albedo, hair_albedo = skin.sample_base_albedos(sampler, subject)

    image_x_axis, image_y_axis, to_camera = camera_axes = pose.compute_camera_axes()
    centre = spectacles.compute_apparent_point((*eyelids.centre_mm, draw_uniform(5.0, 10.5)), to_camera)
    image_y = make_axis(RENDER_SIZE_PX[0], 1 / RENDER_PX_PER_MM, sampler.device)[None, :, None]
    image_x = make_axis(RENDER_SIZE_PX[1], 1 / RENDER_PX_PER_MM, sampler.device)[None, None, :]
    origin = add_scaled(add_scaled(centre, image_x_axis, image_x), image_y_axis, image_y)
    refracted_origin = spectacles.refract_rays(origin, to_camera)
    ray_distance, key_light, indirect_light, specular_term = _trace_surface(
        sampler, surface, refracted_origin, to_camera, lights
    )
    surface_point = add_scaled(refracted_origin, to_camera, ray_distance)
    diffuse_light = indirect_light + key_light * spectacles.compute_shadow(surface_point, lights.key_direction)
    diffuse_light = diffuse_light * _render_cast_shadows(sampler, surface_point)

    eyelid_margins = eyelids.compute_margins(surface_point[0])
    albedo = skin_albedo * skin.compute_skin_texture(sampler, subject, eyelids, surface_point, eyelid_margins)
    albedo = torch.lerp(albedo, hair_albedo, skin.compute_brow_opacity(sampler, surface, surface_point))
    albedo = torch.lerp(albedo, *occluders.render_face_mask(sampler, surface_point))
    radiance = albedo * diffuse_light + specular_term * sampler.draw_log_uniform(0.01, 0.22)
    eyeball = render_eyeball(sampler, subject, pose, refracted_origin, to_camera, lights)
    fissure_coverage = compute_coverage(
        torch.minimum(surface_point[1] - eyelid_margins[0], eyelid_margins[1] - surface_point[1]), 0.4
    )
    fissure_coverage = fissure_coverage * ((eyelid_margins[1] - eyelid_margins[0]) / 0.5).clamp(0, 1)
    radiance = torch.lerp(
        radiance, _shade_fissure(sampler, eyelids, eyeball, diffuse_light, skin_albedo), fissure_coverage
    )
    lash_opacity = skin.compute_lash_opacity(sampler, subject, eyelids, surface_point, eyelid_margins, to_camera)
    radiance = torch.lerp(
        radiance, torch.minimum(hair_albedo, skin_albedo * draw_uniform(0.03, 0.35)) * diffuse_light, lash_opacity
    )
    off_face = compute_coverage(BACKGROUND_DISTANCE_MM - ray_distance, 6.0)
    radiance = torch.lerp(radiance, occluders.render_background(sampler, image_x, image_y), off_face)

    radiance, obscured_map = spectacles.composite(
        radiance, origin, to_camera, skin_albedo * diffuse_light.mean((1, 2), True)
    )
    hair_x, hair_y, _ = add_scaled(origin, to_camera, (draw_uniform(14, 24) - origin[2]) / to_camera[2])
    object_radiance, object_opacity = occluders.render_object(sampler, image_x, image_y, skin_albedo)
    hair_layer = occluders.render_hair(sampler, hair_x, hair_y, hair_albedo)
    for layer_radiance, opacity in (hair_layer, (object_radiance, object_opacity * pose.occlusion)):
        radiance, obscured_map = (
            torch.lerp(radiance, layer_radiance, opacity),
            obscured_map + (1 - obscured_map) * opacity,
        )
    # The nose or the brow is in front.
    obscured_map = torch.maximum(obscured_map, compute_coverage(ray_distance - 17, 3.0))

    def project_point(head_point: TensorVector) -> tuple[Tensor, Tensor]:
        offset = add_scaled(spectacles.compute_apparent_point(head_point, to_camera), centre, -torch.ones_like(zero))
        return compute_dot(offset, image_x_axis), compute_dot(offset, image_y_axis)

    zero = torch.zeros_like(skin_albedo)
    front_x, front_y = project_point((zero, sum(eyelids.compute_margins(zero)) / 2, zero + 12))
    weights = compute_gaussian(image_x - front_x, 5.0) * compute_gaussian(image_y - front_y, 2.2)
    labels = (
        *_convert_to_angles(pose.compute_visual_axis(), camera_axes),
        *_convert_to_angles(make_direction(zero, zero), camera_axes),
        *project_point(eyeball.pupil_centre),
        eyelids.opening_mm,
        pose.closure,
        (obscured_map * weights).sum((1, 2), True) / weights.sum((1, 2), True),
        eyeball.pupil_diameter_mm,
    )
    return RenderedRegions(radiance.clamp(0, 50), torch.cat(labels, 1)[:, :, 0], subject)


def _trace_surface(
    sampler: ParameterSampler, surface: FaceSurface, origin: TensorVector, to_camera: TensorVector, lights: SceneLights
) -> list[Tensor]:
    """Return the ray distance and the three shading terms.

    They vary smoothly, so they are computed at half resolution and upsampled to `RENDER_SIZE_PX`.
    """
    x, y, z = (functional.avg_pool2d(coordinate[:, None], 2)[:, 0] for coordinate in origin)
    ray_distance = surface.intersect_rays((x, y, z), to_camera)
    shading_terms = surface.compute_shading(sampler, add_scaled((x, y, z), to_camera, ray_distance), to_camera, lights)
    return [resize_maps(surface_map, RENDER_SIZE_PX) for surface_map in (ray_distance, *shading_terms)]


def _render_cast_shadows(sampler: ParameterSampler, point: TensorVector) -> Tensor:
    """Return the illumination factor for sunlit areas, and for the shadow of a visor, a cap or a pillar."""
    scale_mm = sampler.draw_uniform(12, 50)
    pattern = sampler.draw_noise((point[0] + point[1] * sampler.draw_normal()) / scale_mm, point[1] / scale_mm)
    edge_coverage = compute_coverage(pattern, sampler.draw_log_uniform(0.05, 1.5))
    shadow_factor = 1 - edge_coverage * sampler.draw_flag(0.2) * sampler.draw_uniform(0.2, 0.8)
    return shadow_factor * (pattern * sampler.draw_uniform(0, 0.3)).exp()


def _shade_fissure(
    sampler: ParameterSampler, eyelids: EyelidCurves, eyeball: EyeballLayer, diffuse_light: Tensor, skin_albedo: Tensor
) -> Tensor:
    """Return the radiance between the eyelids: the eyeball in their shadow, their margins and the caruncle."""
    draw_uniform = sampler.draw_uniform
    x, y, _ = eyeball.point
    upper_margin, lower_margin = eyelids.compute_margins(x)
    normalized_x = eyelids.normalize_x(x)
    shadow_factor = 1 - draw_uniform(0.2, 0.85) * compute_coverage(
        upper_margin + draw_uniform(0.5, 2.5) - y, draw_uniform(1.5, 4.0)
    )
    shadow_factor = shadow_factor * (1 - draw_uniform(0.2, 0.85) * normalized_x.square().clamp_max(1))
    shadow_factor = shadow_factor * (1 - draw_uniform(0, 0.6) * (-eyelids.opening_mm / 4).exp())
    eye_light = torch.lerp(diffuse_light, diffuse_light[:, 40:60, 44:84].mean((1, 2), True), draw_uniform(0, 0.6))
    radiance = (
        eyeball.albedo * eye_light + eyeball.emission * compute_coverage(y - upper_margin - 0.3, 1.0)
    ) * shadow_factor
    tissue_radiance = skin_albedo * diffuse_light
    on_eyeball = eyeball.coverage * compute_coverage(draw_uniform(0.6, 0.9) - normalized_x, 0.15)
    radiance = torch.lerp(tissue_radiance * draw_uniform(0.15, 0.85), radiance, on_eyeball)
    radiance = torch.lerp(
        radiance,
        tissue_radiance * draw_uniform(0.5, 1.3),
        compute_coverage(y - lower_margin + draw_uniform(-0.3, 0.5), 0.4),
    )
    return torch.lerp(
        radiance, tissue_radiance * draw_uniform(0.15, 0.7), compute_coverage(upper_margin - y - 0.2, 0.4)
    )


def _convert_to_angles(direction: TensorVector, camera_axes: tuple[TensorVector, ...]) -> tuple[Tensor, Tensor]:
    """Return the angle of `direction` from the line to the camera in degrees, as a vector in the image plane."""
    x, y, z = (compute_dot(direction, axis) for axis in camera_axes)
    sine = torch.hypot(x, y) + 1e-9
    scale = torch.atan2(sine, z).rad2deg() / sine
    return x * scale, y * scale
