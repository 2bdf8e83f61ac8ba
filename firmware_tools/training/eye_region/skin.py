"""The albedo of the skin, with its creases and the eyebrow, and the eyelashes in front of it."""

import torch
from torch import Tensor

from firmware_tools.training.eye_region.face_surface import FaceSurface
from firmware_tools.training.eye_region.subject import EyelidCurves, SubjectAttributes
from firmware_tools.training.eye_region.tensor_math import (
    ParameterSampler,
    TensorVector,
    compute_coverage,
    compute_gaussian,
)


def sample_base_albedos(sampler: ParameterSampler, subject: SubjectAttributes) -> tuple[Tensor, Tensor]:
    """Return the albedos of skin and hair. Melanin absorbs much less infrared than visible light."""
    skin_albedo = torch.lerp(0.55 * 0.16**subject.melanin, 0.62 - 0.22 * subject.melanin, subject.infrared)
    hair_albedo = skin_albedo * torch.lerp(
        sampler.draw_log_uniform(0.04, 0.5), sampler.draw_log_uniform(0.1, 0.8), subject.infrared
    )
    is_grey = sampler.draw_uniform() < 0.5 * subject.ageing.square()
    return skin_albedo, torch.where(is_grey, sampler.draw_uniform(0.2, 0.7), hair_albedo)


def compute_skin_texture(
    sampler: ParameterSampler,
    subject: SubjectAttributes,
    eyelids: EyelidCurves,
    point: TensorVector,
    eyelid_margins: tuple[Tensor, Tensor],
) -> Tensor:
    """Return the factor on the base albedo: blotches, pigmentation, creases, wrinkles and make-up."""
    draw_uniform, draw_noise = sampler.draw_uniform, sampler.draw_noise
    x, y, _ = point
    distance_above, distance_below = eyelid_margins[0] - y, y - eyelid_margins[1]
    normalized_x = eyelids.normalize_x(x)
    near_eye = compute_coverage(1.15 - normalized_x.abs(), 0.4)
    contrast = 1 - subject.infrared * draw_uniform(0.2, 0.8)
    blotch_noise = draw_noise(x / 6, y / 5)
    log_texture = draw_uniform(0.02, 0.16) * blotch_noise + sampler.draw_log_uniform(0.01, 0.14) * draw_noise(
        x / 1.2, y / 1.0
    )
    log_texture = log_texture - (draw_noise(x / 1.7, y / 1.7) - 1.3).clamp_min(0) * sampler.draw_flag(0.25)
    periocular_weight = compute_gaussian(x - draw_uniform(-2, 8), draw_uniform(10, 17)) * compute_gaussian(
        y - draw_uniform(-4, 5), draw_uniform(6, 12)
    )
    log_texture = (
        log_texture - (draw_uniform(-0.12, 0.45) + sampler.draw_flag(0.15) * draw_uniform(0, 0.7)) * periocular_weight
    )

    crease_depth = draw_uniform(0.15, 1.1) * (1 - subject.has_eye_shape("monolid") * draw_uniform(0.4, 1.0))
    crease_offset = y - eyelids.compute_crease(x) + 0.25 * blotch_noise
    crease_weight = compute_gaussian(crease_offset, draw_uniform(0.25, 0.8)) + draw_uniform(0, 0.4) * compute_gaussian(
        crease_offset, 2.0
    )
    lines = crease_depth * (1 - draw_uniform(0.4, 0.95) * eyelids.descent.clamp(0, 1)) * crease_weight
    lines = lines + draw_uniform(0, 0.35) * compute_gaussian(
        distance_below - draw_uniform(2, 5.5), draw_uniform(0.3, 1.1)
    )
    lines = lines + draw_uniform(0, 0.3) * compute_gaussian(
        distance_below - draw_uniform(5, 11) + 0.25 * x, draw_uniform(0.8, 2.5)
    )
    arc_y = y * (1 + x.square() * draw_uniform(-0.0008, 0.003))
    wrinkle_weight = draw_noise(x / 9, arc_y / draw_uniform(0.6, 1.4)).clamp_min(0) * compute_gaussian(y, 13.0)
    log_texture = (
        log_texture
        - lines * near_eye
        - wrinkle_weight * (draw_uniform(0, 0.1) + subject.ageing * draw_uniform(0.05, 0.5))
    )
    # Light scatters under the skin, so the margins, the outer corner and the tear trough have soft shadows.
    beyond_corners = (normalized_x.abs() - 1).clamp_min(0) * 13
    outer_weight = 1 - draw_uniform(0, 0.6) * normalized_x.clamp(-1, 1)
    upper_shadow = draw_uniform(0.1, 1.1) * compute_gaussian(
        torch.hypot(distance_above, beyond_corners * draw_uniform(0.3, 1)), draw_uniform(0.8, 2.2)
    )
    lower_shadow = draw_uniform(0, 0.45) * compute_gaussian(
        torch.hypot(distance_below - draw_uniform(0, 1.5), beyond_corners), draw_uniform(0.8, 2.5)
    )
    margin_shadow = (
        upper_shadow * (1 - draw_uniform(0, 0.7) * eyelids.descent.clamp(0, 1)) + lower_shadow
    ) * outer_weight
    log_texture = (
        log_texture
        - margin_shadow
        + draw_uniform(-0.1, 0.5) * compute_coverage(distance_below - draw_uniform(4, 10), 8.0)
    )
    eye_shadow = (
        sampler.draw_flag(0.12) * draw_uniform(-0.3, 1.0) * compute_gaussian(distance_above - 1, draw_uniform(1.5, 4))
    )
    return ((log_texture - eye_shadow * near_eye) * contrast).exp()


def compute_brow_opacity(sampler: ParameterSampler, surface: FaceSurface, point: TensorVector) -> Tensor:
    draw_uniform = sampler.draw_uniform
    x, y, _ = point
    x = torch.minimum(x, 2 * surface.midline_x_mm - x)
    brow_offset_mm = (
        y
        - surface.brow_y_mm
        - draw_uniform(0.002, 0.016) * (x - draw_uniform(-9, 3)).square()
        - draw_uniform(-0.08, 0.1) * x
    )
    extent_mask = compute_coverage(draw_uniform(16, 26) - x, 7.0) * compute_coverage(x + draw_uniform(18, 27), 8.0)
    half_width = draw_uniform(1.5, 5.5) * (1 + x * draw_uniform(0.005, 0.025)).clamp_min(0.2)
    hair_noise = sampler.draw_noise(
        (x + brow_offset_mm * draw_uniform(0, 2)) / 2.5, (brow_offset_mm + x * draw_uniform(0.1, 0.7)) / 0.6
    )
    density = compute_coverage(
        half_width - brow_offset_mm.abs() + draw_uniform(0.4, 1.8) * hair_noise, draw_uniform(1.5, 5.0)
    )
    return (density * extent_mask * draw_uniform(0.3, 1.3)).clamp_max(1)


def compute_lash_opacity(
    sampler: ParameterSampler,
    subject: SubjectAttributes,
    eyelids: EyelidCurves,
    point: TensorVector,
    eyelid_margins: tuple[Tensor, Tensor],
    to_camera: TensorVector,
) -> Tensor:
    """Return the eyelash opacity.

    The upper lashes are two layers of strands that rotate with the eyelid; a dark line marks the roots.
    """
    draw_uniform = sampler.draw_uniform
    x, y, _ = point
    normalized_x = eyelids.normalize_x(x)
    extent_mask = compute_coverage(draw_uniform(0.65, 1.0) - normalized_x, 0.35) * compute_coverage(
        normalized_x + draw_uniform(1.0, 1.15), 0.15
    )
    below_upper, below_lower = y - eyelid_margins[0], y - eyelid_margins[1]
    is_monolid = subject.has_eye_shape("monolid")
    density = sampler.draw_log_uniform(0.3, 1.6) * (1 - subject.infrared * draw_uniform(0, 0.8))
    lash_length_mm = draw_uniform(3.0, 9.0) * (1 - 0.3 * is_monolid) * (1 - 0.25 * normalized_x.clamp(-1, 1))
    elevation = (
        draw_uniform(-0.8, 0.15) + is_monolid * draw_uniform(0.2, 0.7) + eyelids.descent * draw_uniform(0.6, 1.1)
    )
    view_elevation = torch.atan2(to_camera[1], to_camera[2])
    transmission = torch.ones_like(x)
    for curl in (draw_uniform(0, 0.25), draw_uniform(-0.5, -0.1)):
        projection_factor = (elevation + curl - view_elevation).sin() / view_elevation.cos().clamp_min(0.5)
        projection_factor = torch.where(
            projection_factor < 0, projection_factor.clamp_max(-0.12), projection_factor.clamp_min(0.12)
        )
        length_fraction = below_upper / (projection_factor * lash_length_mm)
        root_x = x + length_fraction * lash_length_mm * (
            0.6 * to_camera[0] - normalized_x * draw_uniform(0.1, 0.5) + draw_uniform(0, 0.25)
        )
        strand_density = (
            0.65 + draw_uniform(0.2, 1) * sampler.draw_noise(root_x / draw_uniform(0.3, 0.7), length_fraction)
        ).clamp(0, 1.5)
        layer_coverage = compute_coverage(length_fraction, 0.15) * (1 - length_fraction).clamp(0, 1)
        transmission = transmission * (1 - (layer_coverage * strand_density * density * extent_mask).clamp_max(0.95))
    liner_width_mm = draw_uniform(0.3, 1.0) + sampler.draw_flag(0.12) * draw_uniform(0, 0.9)
    root_density = compute_gaussian(below_upper + 0.5 * liner_width_mm, liner_width_mm) * (
        0.15 + density * draw_uniform(0.5, 1.2)
    )
    lower_lash_density = (
        compute_gaussian(below_lower - draw_uniform(0.6, 1.5), draw_uniform(0.35, 0.9))
        * density
        * draw_uniform(0.05, 0.6)
    )
    lower_lash_density = lower_lash_density * (0.7 + draw_uniform(0.1, 0.8) * sampler.draw_noise(x / 0.5, y / 3)).clamp(
        0, 1.5
    )
    return 1 - transmission * (1 - ((root_density + lower_lash_density) * extent_mask).clamp_max(0.97))
