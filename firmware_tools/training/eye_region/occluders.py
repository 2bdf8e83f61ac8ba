"""Occluders and surroundings of the face: hair, a face mask, a hand or an object, and the background."""

import torch
from torch import Tensor

from firmware_tools.training.eye_region.tensor_math import ParameterSampler, TensorVector, compute_coverage

OccluderLayer = tuple[Tensor, Tensor]  # radiance and opacity


def render_background(sampler: ParameterSampler, x_mm: Tensor, y_mm: Tensor) -> Tensor:
    draw_uniform = sampler.draw_uniform
    pattern = sampler.draw_noise((x_mm + y_mm * draw_uniform(-1, 1)) / draw_uniform(3, 15), y_mm / draw_uniform(6, 40))
    edge_coverage = compute_coverage(pattern, sampler.draw_log_uniform(0.1, 3.0))
    return torch.lerp(sampler.draw_log_uniform(0.01, 0.4), sampler.draw_log_uniform(0.01, 2.0), edge_coverage)


def render_face_mask(sampler: ParameterSampler, point: TensorVector) -> OccluderLayer:
    """Return the face mask's layer. Its radiance is an albedo, since the mask lies on the face."""
    draw_uniform = sampler.draw_uniform
    x, y, _ = point
    edge_y = draw_uniform(13, 24) - draw_uniform(0.05, 0.3) * x.clamp(-10, 30)
    fold_factor = 1 + draw_uniform(0, 0.25) * sampler.draw_noise(x / 20, (y - edge_y) / 2.5)
    return sampler.draw_log_uniform(0.03, 0.9) * fold_factor, sampler.draw_flag(0.1) * compute_coverage(y - edge_y)


def render_hair(sampler: ParameterSampler, x_mm: Tensor, y_mm: Tensor, hair_albedo: Tensor) -> OccluderLayer:
    """Return a fringe and side hair, at head-frame coordinates on a plane in front of the forehead."""
    draw_uniform = sampler.draw_uniform
    transverse_offset_mm = x_mm + y_mm * sampler.draw_normal(0, 0.4) + y_mm.square() * sampler.draw_normal(0, 0.006)
    strand_noise = sampler.draw_noise(transverse_offset_mm / draw_uniform(0.5, 1.3), y_mm / 25)
    clump_noise = sampler.draw_noise(transverse_offset_mm / draw_uniform(2.5, 8), y_mm / 50)
    edge_noise = clump_noise * draw_uniform(1, 9) + strand_noise * draw_uniform(1, 6)
    fringe_coverage = compute_coverage(
        draw_uniform(-26, -1) + draw_uniform(-0.4, 0.4) * x_mm + edge_noise - y_mm, draw_uniform(2, 10)
    )
    side_coverage = compute_coverage(
        draw_uniform(-36, -13) + 0.5 * edge_noise - transverse_offset_mm, draw_uniform(1, 6)
    )
    opacity = torch.maximum(
        fringe_coverage * sampler.draw_flag(0.25), side_coverage * sampler.draw_flag(0.3)
    ) * draw_uniform(0.8, 1.0)
    return hair_albedo * (0.25 * (strand_noise + clump_noise)).exp() * draw_uniform(0.4, 1.0), opacity


def render_object(sampler: ParameterSampler, x_mm: Tensor, y_mm: Tensor, skin_albedo: Tensor) -> OccluderLayer:
    """Return fingers, or a plain or patterned object such as a phone or a visor, at image coordinates."""
    draw_uniform = sampler.draw_uniform
    angle_rad = draw_uniform(0, 2 * torch.pi)
    longitudinal_offset_mm, transverse_offset_mm = (
        x_mm * angle_rad.cos() + y_mm * angle_rad.sin(),
        y_mm * angle_rad.cos() - x_mm * angle_rad.sin(),
    )
    is_hand = sampler.draw_flag(0.55)
    finger_shading = (
        (transverse_offset_mm / draw_uniform(4.5, 6.5) + draw_uniform(0, 3) + 0.002 * longitudinal_offset_mm.square())
        .sin()
        .abs()
        .sqrt()
    )
    texture = sampler.draw_noise(
        longitudinal_offset_mm / draw_uniform(2, 14), transverse_offset_mm / draw_uniform(4, 25)
    )
    hand_radiance = (
        skin_albedo
        * draw_uniform(0.5, 1.6)
        * torch.lerp(finger_shading, torch.ones_like(finger_shading), draw_uniform(0.1, 0.9))
    )
    object_radiance = render_background(sampler, longitudinal_offset_mm, transverse_offset_mm)
    radiance = torch.lerp(object_radiance, hand_radiance * (1 + 0.12 * texture), is_hand)
    return radiance, compute_coverage(
        longitudinal_offset_mm + draw_uniform(-14, 40) + 8 * is_hand * finger_shading, draw_uniform(0.5, 4.0)
    )
