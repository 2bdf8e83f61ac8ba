"""Trains the eye region network from a seed, on a GPU if there is one, with checkpoints."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from firmware_tools.training.eye_region.dataset import PatchBatch, RenderPool
from firmware_tools.training.eye_region.network import RegionModel, compute_losses, export_model
from gazed.errors import GazedError
from gazed.eyes.region_network import WEIGHTS_FILE_NAME

CHECKPOINT_FILE_NAME = "region-checkpoint.pt"
CHECKPOINT_COUNT = 20
PEAK_LEARNING_RATE, WEIGHT_DECAY, MOMENTUM = 3e-3, 0.04, 0.95
WARMUP_FRACTION, DECAY_FRACTION = 0.02, 0.7
# Paired batches hold half as many scenes, so the consistency loss applies only from this fraction of the steps.
PAIRED_START_FRACTION, CONSISTENCY_WEIGHT = 0.75, 0.4
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


@dataclass(frozen=True)
class RegionTrainingConfig:
    seed: int
    step_count: int
    batch_size: int
    render_count: int


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class RegionOptimizer:
    """Muon (orthogonalized momentum) for the hidden weight matrices, and AdamW for all other parameters."""

    def __init__(self, model: RegionModel, device: torch.device) -> None:
        self._model, self.learning_rate = model, torch.zeros((), device=device)
        self.consistency_weight = torch.zeros((), device=device)
        hidden_layers = nn.ModuleList([model.stages, model.embedding, model.hidden])
        self._matrices = [parameter for parameter in hidden_layers.parameters() if parameter.ndim > 1]
        self.momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        adam_parameters = [
            parameter for parameter in model.parameters() if all(parameter is not m for m in self._matrices)
        ]
        is_cuda = device.type == "cuda"
        self.adam = torch.optim.AdamW(
            adam_parameters, self.learning_rate, weight_decay=0.0, capturable=is_cuda, fused=is_cuda
        )

    def run_step(self, batch: PatchBatch) -> Tensor:
        self._model.zero_grad()
        outputs = self._model.predict(batch.patches, batch.head_angles)
        losses = compute_losses(outputs, batch.labels, self.consistency_weight)
        losses.sum().backward()
        nn.utils.clip_grad_norm_(self._model.parameters(), 5.0)
        self.adam.step()
        with torch.no_grad():
            for matrix, momentum in zip(self._matrices, self.momenta, strict=True):
                momentum.mul_(MOMENTUM).add_(matrix.grad)
                update = _orthogonalize(matrix.grad.add(momentum, alpha=MOMENTUM).flatten(1))
                update = 0.2 * max(update.shape) ** 0.5 * update.reshape(matrix.shape)
                matrix.sub_(self.learning_rate * (update + WEIGHT_DECAY * matrix))
        return losses.detach()


def _orthogonalize(matrix: Tensor) -> Tensor:
    linear_coefficient, cubic_coefficient, quintic_coefficient = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-9)
    matrix = matrix.bfloat16() if matrix.is_cuda else matrix
    for _ in range(5):
        gram_matrix = matrix @ matrix.T
        matrix = torch.addmm(
            matrix,
            torch.addmm(gram_matrix, gram_matrix, gram_matrix, beta=cubic_coefficient, alpha=quintic_coefficient),
            matrix,
            beta=linear_coefficient,
        )
    return matrix.float()


def _capture_cuda_graph(optimizer: RegionOptimizer, example_batch: PatchBatch) -> Callable[[PatchBatch], Tensor]:
    """Return `optimizer.run_step` as one graph launch. The warm-up steps run at a learning rate of 0."""
    static_batch, stream, graph = (
        PatchBatch(*map(torch.clone, example_batch)),
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            optimizer.run_step(static_batch)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        losses = optimizer.run_step(static_batch)

    def replay_step(batch: PatchBatch) -> Tensor:
        for target, source in zip(static_batch, batch, strict=True):
            target.copy_(source)
        graph.replay()
        return losses

    return replay_step


def _restore_checkpoint(
    path: Path, config: RegionTrainingConfig, model: RegionModel, optimizer: RegionOptimizer
) -> int:
    """Load the checkpoint at `path`, if there is one, and return the number of completed steps."""
    if not path.exists():
        return 0
    checkpoint = torch.load(path, optimizer.learning_rate.device)
    if checkpoint["config"] != asdict(config):
        raise GazedError(f"{path}: was written with {checkpoint['config']}; use those options or another directory")
    model.load_state_dict(checkpoint["model"])
    optimizer.adam.load_state_dict(checkpoint["adam"])
    optimizer.adam.param_groups[0]["lr"] = optimizer.learning_rate
    optimizer.momenta = checkpoint["momenta"]
    return int(checkpoint["step"])


def train_region_network(config: RegionTrainingConfig, output_directory: Path) -> RegionModel:
    """Write the ONNX model to `output_directory`. A run that was interrupted resumes from its checkpoint there."""
    device, start_s = select_device(), time.monotonic()
    is_cuda = device.type == "cuda"
    torch.manual_seed(config.seed)
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    model = RegionModel().to(device, memory_format=torch.channels_last)
    optimizer = RegionOptimizer(model, device)
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / CHECKPOINT_FILE_NAME
    first_step = _restore_checkpoint(checkpoint_path, config, model, optimizer)
    render_pool = RenderPool(config.seed, config.render_count, 2048 if is_cuda else 8, device)
    run_step: Callable[[PatchBatch], Tensor] = optimizer.run_step
    if is_cuda:
        run_step = _capture_cuda_graph(optimizer, next(render_pool.iterate_batches(config.batch_size, first_step)))
    print(f"Rendered {config.render_count} eye regions in {time.monotonic() - start_s:.0f} s", flush=True)

    batches = render_pool.iterate_batches(config.batch_size, first_step)
    first_paired_step = max(round(PAIRED_START_FRACTION * config.step_count), first_step)
    for step in range(first_step + 1, config.step_count + 1):
        if step == first_paired_step + 1:
            batches = render_pool.iterate_batches(config.batch_size, first_paired_step, is_paired=True)
            optimizer.consistency_weight.fill_(CONSISTENCY_WEIGHT)
        progress_fraction = (step - 0.5) / config.step_count
        rate_fraction = min(progress_fraction / WARMUP_FRACTION, 1.0, (1 - progress_fraction) / DECAY_FRACTION)
        optimizer.learning_rate.fill_(PEAK_LEARNING_RATE * rate_fraction)
        losses = run_step(next(batches))
        if step % max(config.step_count // CHECKPOINT_COUNT, 1) == 0:
            checkpoint = {
                "model": model.state_dict(),
                "adam": optimizer.adam.state_dict(),
                "momenta": optimizer.momenta,
            }
            temporary_path = checkpoint_path.with_suffix(".tmp")
            torch.save(checkpoint | {"step": step, "config": asdict(config)}, temporary_path)
            temporary_path.replace(checkpoint_path)
            loss_text = " ".join(f"{loss:.3f}" for loss in losses.tolist())
            print(f"Step {step}, {time.monotonic() - start_s:.0f} s, losses {loss_text}", flush=True)
    export_model(model, output_directory / WEIGHTS_FILE_NAME)
    return model.eval()
