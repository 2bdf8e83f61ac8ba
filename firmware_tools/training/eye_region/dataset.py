"""Training batches. Rendering costs far more than a training step, so renders are reused with new cameras."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from firmware_tools.training.eye_region.renderer import LABEL_NAMES, RENDER_SIZE_PX, RenderedRegions, render_regions
from firmware_tools.training.eye_region.sensor import (
    SENSOR_PX_PER_MM,
    crop_patches,
    measure_head_angles,
    simulate_sensor,
)
from firmware_tools.training.eye_region.subject import sample_still_poses
from firmware_tools.training.eye_region.tensor_math import ParameterSampler

BATCH_SIZE_MULTIPLE = 2 * len(SENSOR_PX_PER_MM)
SEEDS_PER_RUN = 10**7  # training with seed N uses sampler seeds from (N + 1) times this; lower seeds are held out


class PatchBatch(NamedTuple):
    patches: Tensor
    head_angles: Tensor
    labels: Tensor


def render_stills(seed: int, subject_count: int, device: torch.device) -> RenderedRegions:
    """Render `subject_count` new subjects, with the sampler seeds `seed` and `seed + 1`."""
    poses = sample_still_poses(ParameterSampler(seed + 1, subject_count, device))
    return render_regions(ParameterSampler(seed, subject_count, device), poses)


def capture_patches(
    sampler: ParameterSampler, noise_sampler: ParameterSampler, radiance: Tensor, labels: Tensor, px_per_mm: float
) -> PatchBatch:
    images = simulate_sensor(sampler, noise_sampler, radiance, px_per_mm)
    patches, labels = crop_patches(sampler, noise_sampler, images, px_per_mm, labels)
    return PatchBatch(patches.to(torch.uint8), measure_head_angles(sampler, labels), labels)


class RenderPool:
    """Holds `size` renders in half precision on `device`."""

    def __init__(self, seed: int, size: int, chunk_size: int, device: torch.device) -> None:
        self._first_seed, self._chunk_size, self._device = (seed + 1) * SEEDS_PER_RUN, chunk_size, device
        self._radiance = torch.empty(size, *RENDER_SIZE_PX, dtype=torch.float16, device=device)
        self._labels = torch.empty(size, len(LABEL_NAMES), device=device)
        for index, start_index in enumerate(range(0, size, chunk_size)):
            regions = render_stills(self._first_seed + 2 * index, min(chunk_size, size - start_index), device)
            self._radiance[start_index : start_index + chunk_size] = regions.radiance
            self._labels[start_index : start_index + chunk_size] = regions.labels

    def iterate_batches(self, batch_size: int, first_step: int, is_paired: bool = False) -> Iterator[PatchBatch]:
        """Yield batches indefinitely. A batch depends only on its step, and mixes all sensor resolutions.

        With `is_paired`, entries 2N and 2N + 1 are two frames of one scene, which differ in noise and in crop jitter.
        """
        batch_count = max(4 * self._chunk_size * len(SENSOR_PX_PER_MM) // batch_size, 1)
        group_index, skipped_count = divmod(first_step, batch_count)
        frame_count = 2 if is_paired else 1
        scene_count = batch_count * batch_size // (frame_count * len(SENSOR_PX_PER_MM))
        while True:
            seed = self._first_seed + SEEDS_PER_RUN // 2 + 2 * group_index
            sampler = ParameterSampler(seed, scene_count, self._device, frame_count)
            noise_sampler = ParameterSampler(seed + 1, frame_count * scene_count, self._device)
            partial_batches = []
            for px_per_mm in SENSOR_PX_PER_MM:
                rows = (sampler.draw_uniform().flatten() * len(self._labels)).long().clamp_max(len(self._labels) - 1)
                radiance = self._radiance[rows].float()
                partial_batches.append(capture_patches(sampler, noise_sampler, radiance, self._labels[rows], px_per_mm))
            batch_fields = [
                torch.stack([value.unflatten(0, (-1, frame_count)) for value in field_tensors], 1)
                .flatten(0, 2)
                .split(batch_size)
                for field_tensors in zip(*partial_batches, strict=True)
            ]
            yield from list(map(PatchBatch, *batch_fields))[skipped_count:]
            group_index, skipped_count = group_index + 1, 0
