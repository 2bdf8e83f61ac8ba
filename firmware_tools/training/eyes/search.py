"""Train candidate architectures concurrently, and measure their error and inference time on held-out subjects."""

import statistics
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from firmware_tools.training.eyes.labels import FIELD_INDICES, TrainingBatch
from firmware_tools.training.eyes.model import EyeNetworkArchitecture, TorchEyeNetwork
from firmware_tools.training.eyes.scenes import generate_batch
from firmware_tools.training.eyes.trainer import train_networks
from gazed.eyes.cnn_model import EyeNetwork
from gazed.fileio.csv_table import write_table

OUTLIER_THRESHOLD_PX = 7.5  # larger errors are excluded from the mean, as in the thesis
HELD_OUT_SUBJECT_COUNT = 400

CENTRE_OF_MASS_CANDIDATES = [
    EyeNetworkArchitecture("fine", (8, 8, 16, 32), (0, 1, 1, 0), 64),
    EyeNetworkArchitecture("fine", (8, 16, 24, 32), (0, 1, 1, 0), 96),
    EyeNetworkArchitecture("fine", (8, 16, 32, 48), (0, 1, 1, 1), 128),
    EyeNetworkArchitecture("fine", (16, 32, 48, 64), (0, 1, 1, 1), 128),
    EyeNetworkArchitecture("coarse", (8, 16, 32, 48), (0, 1, 1, 1), 128),
    EyeNetworkArchitecture("coarse", (8, 16, 40, 72), (0, 1, 2, 2), 128),
    EyeNetworkArchitecture("coarse", (16, 32, 48, 80), (0, 1, 2, 1), 160),
    EyeNetworkArchitecture("coarse", (16, 48, 72, 96), (1, 1, 2, 2), 160),
]
CANDIDATES = CENTRE_OF_MASS_CANDIDATES + [
    msgspec.structs.replace(CENTRE_OF_MASS_CANDIDATES[index], output="regression") for index in (0, 2, 4, 6)
]


class ArchitectureScore(NamedTuple):
    """The field names are the columns of `scores.csv`."""

    name: str
    role: str
    output: str
    cpu_ms: float  # median inference time per patch
    pupil_error_px: float  # in patch pixels
    state_right_percent: float


def search_architectures(output_directory: Path, duration_minutes: float, seed: int) -> list[ArchitectureScore]:
    """Write each trained network, `scores.csv` and `scores.png` to `output_directory`, and return the scores."""
    paths = [output_directory / f"{_format_name(architecture)}.onnx" for architecture in CANDIDATES]
    train_networks([TorchEyeNetwork(architecture) for architecture in CANDIDATES], paths, duration_minutes, seed)
    held_out_batch = generate_batch(0, HELD_OUT_SUBJECT_COUNT)
    scores = [
        _evaluate_network(architecture, EyeNetwork(path), held_out_batch)
        for architecture, path in zip(CANDIDATES, paths, strict=True)
    ]
    write_table(output_directory / "scores.csv", ArchitectureScore._fields, scores)
    plot_scores(scores, output_directory / "scores.png")
    return scores


def plot_scores(scores: list[ArchitectureScore], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.8), layout="constrained")
    for axes, network_role in zip(figure.subplots(1, 2), ("coarse", "fine"), strict=True):
        for output, label in (("mass", "centre of mass"), ("regression", "direct regression")):
            points = sorted(
                (score.cpu_ms, score.pupil_error_px)
                for score in scores
                if (score.role, score.output) == (network_role, output)
            )
            axes.plot(*zip(*points, strict=True), "o-", label=label)
        axes.set(
            title=f"{network_role.capitalize()} network",
            xlabel="CPU time per patch (ms)",
            ylabel="Mean pupil error (patch px)",
        )
        axes.legend()
    figure.savefig(path)


def _format_name(architecture: EyeNetworkArchitecture) -> str:
    return "-".join(map(str, (architecture.role, *architecture.widths, architecture.output)))


def _evaluate_network(
    architecture: EyeNetworkArchitecture, network: EyeNetwork, held_out_batch: TrainingBatch
) -> ArchitectureScore:
    predictions = []
    durations_s = []
    patches, labels = held_out_batch[architecture.role]
    for patch in patches:
        start_s = time.perf_counter()
        predictions += network.run_inference([patch])[0]
        durations_s.append(time.perf_counter() - start_s)
    outputs = np.array(predictions)
    state_columns = slice(FIELD_INDICES["open_probability"], FIELD_INDICES["unknown_probability"] + 1)
    errors_px = np.hypot(*(outputs[:, :2] - labels[:, :2]).T)[labels[:, FIELD_INDICES["pupil_visible_probability"]] > 0]
    return ArchitectureScore(
        _format_name(architecture),
        architecture.role,
        architecture.output,
        1000 * statistics.median(durations_s),
        float(errors_px[errors_px < OUTLIER_THRESHOLD_PX].mean()),
        100 * float(np.mean(outputs[:, state_columns].argmax(1) == labels[:, state_columns].argmax(1))),
    )
