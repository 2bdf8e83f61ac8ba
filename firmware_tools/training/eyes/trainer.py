"""The training loop. Worker processes render new examples while the networks train on a buffer of recent ones."""

import itertools
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from firmware_tools.training.eyes.labels import (
    LABEL_LENGTH,
    PATCH_SIZES_PX,
    LabelledEye,
    TrainingBatch,
    extract_examples,
)
from firmware_tools.training.eyes.losses import compute_loss
from firmware_tools.training.eyes.model import TorchEyeNetwork, load_network, save_network
from firmware_tools.training.eyes.scenes import disable_opencv_threads, generate_batch
from gazed.cli.progress import show_progress
from gazed.eyes.cnn_model import EyeNetwork
from gazed.numeric.arrays import FloatArray, GreyImage

FIRST_TRAINING_SEED = 1_000_000  # lower seeds are reserved for held-out subjects
CHECKPOINT_INTERVAL_S = 120.0
STEPS_PER_ITERATION = 8  # optimizer steps between updates of the example buffers and the learning rate
WARMUP_FRACTION = 0.03  # of the training time
PEAK_LEARNING_RATE = 4e-3
FINE_TUNING_LEARNING_RATE = 1e-4
MAX_GRADIENT_NORM = 5.0
USER_EYES_PER_BATCH = 64  # equal to the number of synthetic eyes in a batch


class ExampleRingBuffer:
    """The most recent examples for one network role, stored on the training device."""

    def __init__(self, role: str, device: torch.device) -> None:
        capacity = 4_000_000 if device.type == "cuda" else 100_000
        size_px = PATCH_SIZES_PX[role]
        self.device = device
        self.total_count = 0  # includes the examples that have been overwritten
        self._patches = torch.empty(capacity, size_px, size_px, dtype=torch.uint8, device=device)
        self._labels = torch.empty(capacity, LABEL_LENGTH, device=device)
        self._size = torch.zeros((), dtype=torch.long, device=device)  # a tensor, so that a CUDA graph reads updates

    def add_examples(self, patches: GreyImage, labels: FloatArray) -> None:
        capacity = len(self._patches)
        write_indices = torch.arange(self.total_count, self.total_count + len(patches), device=self.device) % capacity
        self._patches[write_indices] = torch.from_numpy(patches).to(self.device)
        self._labels[write_indices] = torch.from_numpy(labels).to(self.device)
        self.total_count += len(patches)
        self._size.fill_(min(self.total_count, capacity))

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return `batch_size` random patches and their labels, augmented with gamma, shading and noise so that repeated
        patches differ.
        """
        example_indices = torch.randint(1 << 40, (batch_size,), device=self.device) % self._size
        patches = self._patches[example_indices].float()[:, None] / 255
        gamma_amount, shading_amount, noise_amount = torch.rand(3, batch_size, 1, 1, 1, device=self.device)
        shading_grid = torch.randn(batch_size, 1, 5, 5, device=self.device)
        shading = functional.interpolate(shading_grid, patches.shape[-1], mode="bilinear")
        patches = 255 * patches ** (0.8 + 0.45 * gamma_amount) * torch.exp(0.2 * shading_amount**2 * shading)
        patches += 2 * noise_amount**3 * torch.randn_like(patches)
        return patches.clamp(0, 255).round()[:, 0], self._labels[example_indices]


class EyeNetworkTrainer:
    """One network and its optimizer. On a GPU, `run_step` replays a CUDA graph to avoid the kernel launch overhead."""

    def __init__(self, network: TorchEyeNetwork, example_buffer: ExampleRingBuffer) -> None:
        uses_gpu = example_buffer.device.type == "cuda"
        self.learning_rate = torch.zeros((), device=example_buffer.device)
        self.mean_loss = torch.zeros((), device=example_buffer.device)  # exponential moving average
        self._network = network.to(example_buffer.device, memory_format=torch.channels_last).train()
        self._buffer = example_buffer
        self._batch_size = 512 if uses_gpu else 64
        self._optimizer = torch.optim.AdamW(
            network.parameters(), self.learning_rate, (0.9, 0.98), weight_decay=0.02, capturable=uses_gpu, fused=True
        )
        self.run_step: Callable[[], None] = self._capture_cuda_graph() if uses_gpu else self._run_eager_step

    def _run_eager_step(self) -> None:
        self._optimizer.zero_grad()
        loss = compute_loss(self._network, *self._buffer.sample_batch(self._batch_size))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), MAX_GRADIENT_NORM)
        self._optimizer.step()
        self.mean_loss.lerp_(loss.detach(), 0.02)

    def _capture_cuda_graph(self) -> Callable[[], None]:
        stream = torch.cuda.Stream()  # one per network, so that several small networks run concurrently
        cuda_graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # capture requires a warm-up
                self._run_eager_step()
        with torch.cuda.graph(cuda_graph, stream=stream):
            self._run_eager_step()

        def replay_graph() -> None:
            with torch.cuda.stream(stream):
                cuda_graph.replay()

        return replay_graph


def train_networks(
    networks: Sequence[TorchEyeNetwork],
    paths: Sequence[Path],
    duration_minutes: float,
    seed: int = 0,
    peak_learning_rate: float = PEAK_LEARNING_RATE,
    user_eyes: Sequence[LabelledEye] = (),
) -> None:
    """Train `networks` concurrently and save them to `paths`. Any `user_eyes` provide half of the examples.

    Checkpoints are written to NAME.partial.onnx, so that an interrupted run does not overwrite an earlier result.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    buffers_by_role = {
        network_role: ExampleRingBuffer(network_role, device)
        for network_role in {network.architecture.role for network in networks}
    }
    checkpoint_paths = [path.with_suffix(".partial.onnx") for path in paths]
    rng = np.random.default_rng(seed)

    def add_batch(synthetic_batch: TrainingBatch) -> None:
        batches = [synthetic_batch]
        if user_eyes:
            user_eye_indices = rng.integers(len(user_eyes), size=USER_EYES_PER_BATCH)
            batches.append(extract_examples([user_eyes[index] for index in user_eye_indices], rng))
        for network_role, example_buffer in buffers_by_role.items():
            for batch in batches:
                example_buffer.add_examples(*batch[network_role])

    def save_checkpoints() -> None:
        for network, path in zip(networks, checkpoint_paths, strict=True):
            save_network(network, path)

    first_seed = FIRST_TRAINING_SEED * (1 + seed)
    add_batch(generate_batch(first_seed))  # also compiles the ray tracer into the cache that the workers use
    batch_source = _poll_render_workers(first_seed + 1)
    next(batch_source)  # starts the workers
    trainers = [EyeNetworkTrainer(network, buffers_by_role[network.architecture.role]) for network in networks]
    start_s = last_checkpoint_s = time.monotonic()
    step_count = 0
    for progress_percent in show_progress(range(1, 101), "Training"):
        while (progress_fraction := (time.monotonic() - start_s) / (60 * duration_minutes)) < progress_percent / 100:
            for batch in next(batch_source):
                add_batch(batch)
            # A linear warm-up, followed by cosine decay.
            schedule_factor = min(progress_fraction / WARMUP_FRACTION, (1 + math.cos(math.pi * progress_fraction)) / 2)
            for trainer in trainers:
                trainer.learning_rate.fill_(peak_learning_rate * schedule_factor)
            for _ in range(STEPS_PER_ITERATION):
                for trainer in trainers:
                    trainer.run_step()
            step_count += STEPS_PER_ITERATION
            if device.type == "cuda":
                torch.cuda.synchronize()
        if progress_percent % 10 == 0:
            losses_text = " ".join(f"{trainer.mean_loss.item():.3f}" for trainer in trainers)
            patch_count = max(example_buffer.total_count for example_buffer in buffers_by_role.values())
            print(f"{progress_percent}%: {step_count} steps, {patch_count} patches, loss {losses_text}")
        if time.monotonic() - last_checkpoint_s > CHECKPOINT_INTERVAL_S:
            save_checkpoints()
            last_checkpoint_s = time.monotonic()
    batch_source.close()
    save_checkpoints()
    for checkpoint_path, path in zip(checkpoint_paths, paths, strict=True):
        checkpoint_path.replace(path)


def fine_tune_networks(
    eyes: Sequence[LabelledEye], weights_directory: Path, output_directory: Path, duration_minutes: float
) -> None:
    """Fine-tune the networks in `weights_directory` on `eyes`. Synthetic examples prevent catastrophic forgetting."""
    file_names = [f"{network_role}.onnx" for network_role in PATCH_SIZES_PX]
    for name in file_names:
        EyeNetwork(weights_directory / name)  # raises a descriptive GazedError if the file is invalid
    output_directory.mkdir(parents=True, exist_ok=True)
    networks = [load_network(weights_directory / name) for name in file_names]
    paths = [output_directory / name for name in file_names]
    train_networks(networks, paths, duration_minutes, peak_learning_rate=FINE_TUNING_LEARNING_RATE, user_eyes=eyes)


def _poll_render_workers(first_seed: int) -> Generator[list[TrainingBatch], None, None]:
    """Start the worker processes. Each iteration yields the completed batches without blocking."""
    worker_count = max(len(os.sched_getaffinity(0)) - 1, 1)
    seed_iterator = itertools.count(first_seed)
    with multiprocessing.get_context("spawn").Pool(worker_count, disable_opencv_threads) as worker_pool:
        jobs = [worker_pool.apply_async(generate_batch, (next(seed_iterator),)) for _ in range(4 * worker_count)]
        while True:
            completed_jobs = [job for job in jobs if job.ready()]
            jobs = [job for job in jobs if job not in completed_jobs]
            jobs += [worker_pool.apply_async(generate_batch, (next(seed_iterator),)) for _ in completed_jobs]
            yield [job.get() for job in completed_jobs]
