"""Converts radiance to the network's patches: optics, noise, image processing, compression and the tracker's crop."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from firmware_tools.training.eye_region.renderer import LABEL_NAMES, RENDER_PX_PER_MM, RENDER_SIZE_PX
from firmware_tools.training.eye_region.tensor_math import ParameterSampler, blur_images, make_axis, resample_gaussian
from gazed.eyes.region_network import PATCH_PX_PER_MM, PATCH_SIZE_PX

SENSOR_PX_PER_MM = (0.625, 0.75, 0.875, 1.0, 1.125, 1.25, 1.625, 2.0)
BLOCK_PX = 8


def simulate_sensor(
    sampler: ParameterSampler, noise_sampler: ParameterSampler, radiance: Tensor, px_per_mm: float
) -> Tensor:
    """Return grey levels from 0 to 255.

    `sampler` draws the camera parameters, and `noise_sampler` draws each frame's noise.
    """
    draw_uniform, draw_log, draw_flag = sampler.draw_uniform, sampler.draw_log_uniform, sampler.draw_flag
    spacing = RENDER_PX_PER_MM / px_per_mm
    height, width = (round(size_px / spacing) for size_px in RENDER_SIZE_PX)
    blur_sigma = (spacing * draw_uniform(0.3, 0.7)).hypot(draw_flag(0.35) * draw_uniform(0, 1.3) * RENDER_PX_PER_MM)
    motion_y, motion_x = (draw_flag(0.12) * draw_uniform(0, 1.5) * RENDER_PX_PER_MM for _ in range(2))
    image = resample_gaussian(
        radiance, (height, width), spacing, blur_sigma.hypot(motion_y), blur_sigma.hypot(motion_x)
    )

    reference_radiance = radiance[:, 20:80:3, 30:100:3].sqrt().mean((1, 2), True).square() + 1e-4
    exposure = torch.where(draw_uniform() < 0.12, draw_uniform(0.6, 1.3), draw_log(0.04, 0.6))
    image = (image / reference_radiance + draw_flag(0.3) * draw_uniform(0, 0.45).square()) * exposure
    sensor_noise = blur_images(noise_sampler.draw_normal(shape=(height, width)), draw_uniform(0.2, 0.9))
    sensor_noise = sensor_noise / sensor_noise.std((1, 2), keepdim=True)
    image = image + sensor_noise * draw_log(0.006, 0.13) * ((image + 0.3 * exposure) * exposure).sqrt()
    image = image.clamp_min(0)
    image = torch.lerp(image.clamp_max(1), (1.2 * image).tanh(), draw_flag(0.4)).pow(draw_uniform(0.4, 0.95))
    black_level = draw_flag(0.4) * draw_uniform(0, 0.4) * exposure
    image = 255 * ((image - black_level) / (1 - black_level)).clamp_min(0)
    relative_brightness = image.mean((1, 2), True) / 128

    smoothed_image = blur_images(image, draw_uniform(0.7, 1.8))
    high_pass_image, denoise_threshold = image - smoothed_image, draw_flag(0.45) * draw_log(2, 16) * relative_brightness
    high_pass_image = (
        high_pass_image * high_pass_image.square() / (high_pass_image.square() + denoise_threshold.square() + 1e-6)
    )
    image = (smoothed_image + high_pass_image * (1 + draw_flag(0.45) * draw_uniform(0, 1.6))).clamp(0, 255)
    quantization_step = torch.where(draw_uniform() < 0.6, draw_log(3, 32) * relative_brightness, 0.5).clamp_min(0.5)
    compressed_image = _quantize_blocks(image, quantization_step)
    return (
        torch.lerp(compressed_image, blur_images(compressed_image, draw_uniform(0.5, 0.8)), draw_flag(0.4))
        .clamp(0, 255)
        .round()
    )


def crop_patches(
    sampler: ParameterSampler, noise_sampler: ParameterSampler, images: Tensor, px_per_mm: float, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Crop with a head tracker's errors. Return the patches, and `labels` in the patches' coordinates.

    Some patches repeat a border, as at the edge of a frame or in a tightly cropped still.
    """
    centre_sigma_mm = sampler.draw_uniform(0.6, 3.0)
    centre_x, centre_y = (
        centre_sigma_mm * sampler.draw_normal() + noise_sampler.draw_normal(0, 0.25) for _ in range(2)
    )
    scale, angle_rad = sampler.draw_normal(0, 0.09).exp(), sampler.draw_normal(0, math.radians(4.5))
    x = make_axis(PATCH_SIZE_PX[1], 1 / PATCH_PX_PER_MM, images.device)[None, None, :]
    y = make_axis(PATCH_SIZE_PX[0], 1 / PATCH_PX_PER_MM, images.device)[None, :, None]
    coordinate_limit_mm = torch.where(sampler.draw_uniform() < 0.15, sampler.draw_uniform(15, 22), 100.0)
    x, y = (
        scale * x.clamp(-coordinate_limit_mm, coordinate_limit_mm),
        scale * y.clamp(-coordinate_limit_mm, coordinate_limit_mm),
    )
    cosine, sine = angle_rad.cos(), angle_rad.sin()
    grid_x = (centre_x + cosine * x - sine * y) * (2 * px_per_mm / images.shape[2])
    grid_y = (centre_y + sine * x + cosine * y) * (2 * px_per_mm / images.shape[1])
    grid = torch.stack([grid_x, grid_y], -1)
    patches = functional.grid_sample(images[:, None], grid, padding_mode="border", align_corners=False)[:, 0]

    labels_by_name = dict(zip(LABEL_NAMES, labels[:, :, None, None].unbind(1), strict=True))
    labels_by_name["pupil_x_mm"] = (labels_by_name["pupil_x_mm"] - centre_x) / scale
    labels_by_name["pupil_y_mm"] = (labels_by_name["pupil_y_mm"] - centre_y) / scale
    for name_template in ("gaze_{}_deg", "head_{}_deg", "pupil_{}_mm"):
        x_name, y_name = name_template.format("x"), name_template.format("y")
        x, y = labels_by_name[x_name], labels_by_name[y_name]
        labels_by_name[x_name], labels_by_name[y_name] = cosine * x + sine * y, cosine * y - sine * x
    return patches.round(), torch.cat(list(labels_by_name.values()), 1)[:, :, 0]


def measure_head_angles(sampler: ParameterSampler, labels: Tensor) -> Tensor:
    """Return the network's head pose input: two angles and a validity flag.

    The angles are "head_x_deg" and "head_y_deg" of `labels`, with simulated head tracker errors.
    """
    is_known = sampler.draw_flag(0.88)
    error_deg = sampler.draw_log_uniform(4, 14)
    angles = [
        labels[:, LABEL_NAMES.index(name), None, None] * sampler.draw_uniform(low_gain, 1.1)
        + error_deg * sampler.draw_normal()
        for name, low_gain in (("head_x_deg", 0.75), ("head_y_deg", 0.6))
    ]
    return (torch.cat([*angles, torch.ones_like(is_known)], 1) * is_known)[:, :, 0]


def _quantize_blocks(images: Tensor, quantization_step: Tensor) -> Tensor:
    """Quantize the DCT coefficients of each block, with a dead zone, as image and video codecs do."""
    height, width = images.shape[1:]
    index = torch.arange(BLOCK_PX, device=images.device)
    basis = (math.pi * index[:, None] * (index + 0.5) / BLOCK_PX).cos()
    basis = basis / basis.norm(dim=1, keepdim=True)
    row_count, column_count = -(-height // BLOCK_PX), -(-width // BLOCK_PX)
    padding = (0, column_count * BLOCK_PX - width, 0, row_count * BLOCK_PX - height)
    padded_images = functional.pad(images[:, None], padding, mode="replicate")[:, 0]
    rows, columns = torch.block_diag(*[basis] * row_count), torch.block_diag(*[basis] * column_count)
    weights = 0.7 + 0.1 * (index[:, None] + index)
    weights[0, 0] = 0.3
    coefficient_steps = quantization_step * weights.repeat(row_count, column_count)
    coefficients = rows @ padded_images @ columns.T / coefficient_steps
    quantized_coefficients = coefficients.sign() * (coefficients.abs() + 0.38).floor() * coefficient_steps
    return (rows.T @ quantized_coefficients @ columns)[:, :height, :width]
