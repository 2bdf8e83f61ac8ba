"""The training loss of the eye networks. All tensor shapes are static, so that a step can run as one CUDA graph."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from firmware_tools.training.eyes.labels import FIELD_INDICES
from firmware_tools.training.eyes.model import PUPIL_MAP_STRIDE, TorchEyeNetwork

GLINT_SIGMA_PX = 0.7
RAYLEIGH_MEAN = math.sqrt(math.pi / 2)  # mean radius of a two-dimensional standard normal distribution


def compute_loss(network: TorchEyeNetwork, patches: Tensor, labels: Tensor) -> Tensor:
    """Return the weighted sum of the losses of all outputs. A label that is NaN contributes nothing."""
    with torch.autocast(patches.device.type, torch.bfloat16, enabled=patches.is_cuda, cache_enabled=False):
        outputs, pupil_logits, glint_logits, _ = network.compute_logits(patches)
    label_mask = ~labels.isnan()
    targets = labels.nan_to_num()
    field_count = len(FIELD_INDICES)

    def get_slice(first_field: str, slice_length: int) -> slice:
        return slice(FIELD_INDICES[first_field], FIELD_INDICES[first_field] + slice_length)

    def compute_error(first_field: str, slice_length: int = 1) -> Tensor:
        columns = get_slice(first_field, slice_length)
        return ((outputs[:, columns] - targets[:, columns]).square().sum(1) + 1e-6).sqrt()

    def compute_masked_mean(field_name: str, losses: Tensor) -> Tensor:
        return (losses * label_mask[:, FIELD_INDICES[field_name]]).mean()

    def compute_uncertainty_loss(error: Tensor, log_sigma_field: str) -> Tensor:
        """Return a Laplace negative log-likelihood, which is less sensitive to outliers than a Gaussian one."""
        log_sigma = outputs[:, FIELD_INDICES[log_sigma_field]].clamp(-5, 4)
        return error.detach() / RAYLEIGH_MEAN * torch.exp(-log_sigma) + log_sigma

    pupil_error_px = compute_error("pupil_x", 2)
    axis_error = compute_error("axis_x", 2)
    # The square root stops the large errors on degraded images from dominating the sub-pixel errors on sharp ones.
    pupil_loss = 2 * (pupil_error_px + 0.05).sqrt() + 0.3 * compute_uncertainty_loss(pupil_error_px, "log_sigma")
    loss = compute_masked_mean("pupil_x", pupil_loss)
    loss += compute_masked_mean("log_radius", 3 * compute_error("log_radius") + 6 * compute_error("stretch_cos", 2))
    loss += compute_masked_mean("opening_mm", 0.3 * compute_error("opening_mm"))
    loss += compute_masked_mean("centre_x", 0.1 * compute_error("centre_x", 2) + 1.5 * compute_error("log_px_per_mm"))
    loss += compute_masked_mean("axis_x", 2 * axis_error + 0.1 * compute_uncertainty_loss(axis_error, "axis_log_sigma"))
    state_columns = get_slice("open_probability", 3)
    loss += 2.5 * functional.cross_entropy(outputs[:, state_columns], targets[:, state_columns])
    visibility_column = FIELD_INDICES["pupil_visible_probability"]
    loss += functional.binary_cross_entropy_with_logits(outputs[:, visibility_column], targets[:, visibility_column])
    if network.architecture.output == "mass":
        # Keep the heatmap unimodal, because the centre of mass of two peaks would lie between them.
        target_heatmap = (1 - (network.cells[:2] - targets[:, :2, None]).abs() / PUPIL_MAP_STRIDE).clamp(min=0).prod(1)
        loss += 0.3 * compute_masked_mean("pupil_x", -(target_heatmap * pupil_logits.log_softmax(1)).sum(1))
    if network.architecture.role == "fine":
        glint_positions_px = targets[:, field_count:].unflatten(1, (-1, 2))
        loss += _compute_glint_loss(glint_logits, glint_positions_px, label_mask[:, field_count::2])
    return loss


def _compute_glint_loss(logits: Tensor, glint_positions_px: Tensor, glint_mask: Tensor) -> Tensor:
    """Return the loss of the heatmap against Gaussian peaks, plus the error of the 3x3 soft-argmax at each glint."""
    size_px = logits.shape[-1]
    coordinates_px = torch.arange(size_px, device=logits.device)
    x_profiles, y_profiles = torch.exp(
        -(((coordinates_px - glint_positions_px[..., None]) / GLINT_SIGMA_PX) ** 2) / 2
    ).unbind(2)
    target_heatmap = torch.einsum("ngy,ngx->nyx", y_profiles * glint_mask[..., None], x_profiles).clamp(max=1)
    heatmap_loss = functional.binary_cross_entropy_with_logits(logits, target_heatmap, reduction="sum") / len(logits)

    indices = torch.arange(9, device=logits.device)
    offsets_px = torch.stack([indices % 3, indices // 3]) - 1
    neighbour_positions_px = glint_positions_px.round().clamp(1, size_px - 2).long()[..., None] + offsets_px
    flat_indices = (neighbour_positions_px[:, :, 1] * size_px + neighbour_positions_px[:, :, 0]).flatten(1)
    neighbour_logits = logits.flatten(1).gather(1, flat_indices).unflatten(1, (-1, 9))
    centroids_px = (neighbour_logits.softmax(2)[:, :, None] * neighbour_positions_px).sum(3)
    errors_px = ((centroids_px - glint_positions_px).square().sum(2) + 1e-6).sqrt()
    return 0.2 * heatmap_loss + 0.5 * (errors_px * glint_mask).sum(1).mean()
