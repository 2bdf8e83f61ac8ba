"""The eye region network, its loss, and its export to ONNX."""

import copy
import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from firmware_tools.training.eye_region.renderer import LABEL_NAMES
from gazed.eyes.cnn_model import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, embed_checksum
from gazed.eyes.region_network import INPUT_NAMES, OUTPUT_NAME, PATCH_SIZE_PX, REGION_WEIGHTS_FORMAT, RegionEstimate
from gazed.fileio.atomic_write import write_atomically

# Each regression has a Laplace likelihood: its labels, the unit of its raw outputs, and its weight in the loss.
REGRESSIONS = {
    "gaze": (("gaze_x_deg", "gaze_y_deg"), 15.0, 1.0),
    "pupil": (("pupil_x_mm", "pupil_y_mm"), 3.0, 0.4),
    "opening": (("opening_mm",), 4.0, 0.7),
    "diameter": (("pupil_diameter_mm",), 3.0, 0.1),
    "head": (("head_x_deg", "head_y_deg"), 20.0, 0.15),
}
PROBABILITY_WEIGHTS = {"closure": 2.0, "closed": 2.0, "hidden": 1.0}
# The sigma of the Gaussian that has the same 68% radius as a Laplace distribution of scale 1, by dimension.
SIGMA_PER_LAPLACE_SCALE = {1: 1.14, 2: 1.555}
CLOSED_RAMP = (0.6, 0.85)  # of the closure, over which the label `closed` rises from 0 to 1
HIDDEN_RAMP = (0.55, 0.85)  # of the obscured fraction, over which the label `hidden` rises from 0 to 1
MIN_CONTRAST_LEVELS = 1.5


def _make_convolution(input_channels: int, output_channels: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(input_channels, output_channels, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels))


class DownsamplingStage(nn.Module):
    """A convolution of stride 2, then a residual block."""

    def __init__(self, input_channels: int, output_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.downsample = _make_convolution(input_channels, output_channels, 2)
        self.residual = nn.Sequential(
            _make_convolution(output_channels, hidden_channels),
            nn.ReLU(),
            _make_convolution(hidden_channels, output_channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.downsample(features).relu()
        return (features + self.residual(features)).relu()


class RegionModel(nn.Module):
    """Maps patches and head angles to the fields of `RegionEstimate`."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.stages = nn.Sequential(
            DownsamplingStage(16, 32, 32), DownsamplingStage(32, 64, 64), DownsamplingStage(64, 96, 80), nn.Flatten()
        )
        self.embedding = nn.Sequential(nn.Linear(96 * 3 * 4, 192, bias=False), nn.BatchNorm1d(192))
        self.head_embedding = nn.Linear(3, 192)
        self.hidden = nn.Sequential(nn.Linear(192, 192), nn.ReLU())
        output_count = sum(len(names) + 1 for names, _, _ in REGRESSIONS.values()) + len(PROBABILITY_WEIGHTS)
        self.output = nn.Linear(192, output_count)

    def predict(self, patches: Tensor, head_angles: Tensor) -> dict[str, Tensor]:
        """Return each regression's mean and log scale, in label units, and each probability's logit."""
        grey_levels = patches[:, None].float()
        channels = [_standardize(grey_levels, MIN_CONTRAST_LEVELS), _standardize((grey_levels + 6).log(), 0.02)]
        head = torch.cat([head_angles[:, :2] / 20, head_angles[:, 2:]], 1)
        with torch.autocast("cuda", torch.bfloat16, enabled=patches.is_cuda, cache_enabled=False):
            features = self.embedding(self.stages(self.stem(torch.cat(channels, 1))))
        features = (features.float() + self.head_embedding(head)).relu()
        raw_outputs = self.output(features + self.hidden(features))
        outputs, start_column = {}, 0
        for name, (label_names, unit_scale, _) in REGRESSIONS.items():
            end_column = start_column + len(label_names)
            outputs[name], outputs[f"{name}_log_scale"] = (
                raw_outputs[:, start_column:end_column] * unit_scale,
                raw_outputs[:, end_column : end_column + 1],
            )
            start_column = end_column + 1
        return outputs | dict(zip(PROBABILITY_WEIGHTS, raw_outputs[:, start_column:].split(1, 1), strict=True))

    def forward(self, patches: Tensor, head_angles: Tensor) -> Tensor:
        outputs, columns = self.predict(patches, head_angles), []
        for name in ("gaze", "pupil", "opening"):
            label_names, unit_scale, _ = REGRESSIONS[name]
            sigma = outputs[f"{name}_log_scale"].exp() * unit_scale * SIGMA_PER_LAPLACE_SCALE[len(label_names)]
            columns += [outputs[name], sigma]
        probabilities = torch.cat([outputs[name] for name in PROBABILITY_WEIGHTS], 1).sigmoid()
        return torch.cat([*columns, probabilities, outputs["diameter"]], 1)


def _standardize(images: Tensor, min_sigma: float) -> Tensor:
    centred_images = images - images.mean((2, 3), keepdim=True)
    return centred_images / ((centred_images * centred_images).mean((2, 3), keepdim=True) + min_sigma**2).sqrt()


def _apply_ramp(values: Tensor, ramp: tuple[float, float]) -> Tensor:
    return ((values - ramp[0]) / (ramp[1] - ramp[0])).clamp(0, 1)


def compute_losses(outputs: dict[str, Tensor], labels: Tensor, consistency_weight: Tensor) -> Tensor:
    """Return the weighted loss of each regression and probability. A closed eye has no gaze or pupil loss.

    `consistency_weight` must be 0 unless the batch is paired.
    """
    label = dict(zip(LABEL_NAMES, labels.split(1, 1), strict=True))
    closed_target, losses = _apply_ramp(label["closure"], CLOSED_RAMP), []
    for name, (label_names, unit_scale, weight) in REGRESSIONS.items():
        error = (outputs[name] - torch.cat([label[label_name] for label_name in label_names], 1)) / unit_scale
        log_scale = outputs[f"{name}_log_scale"]
        distance = (error.square().sum(1, keepdim=True) + 1e-3).sqrt()
        loss = distance * (-log_scale).exp() + len(label_names) * log_scale
        losses.append(weight * (loss * (1 - closed_target) if name in ("gaze", "pupil", "diameter") else loss).mean())
    # Two frames of one scene must give the same gaze: this lowers the frame-to-frame noise without a temporal filter.
    gaze_difference = (outputs["gaze"][::2] - outputs["gaze"][1::2]) / REGRESSIONS["gaze"][1]
    step_weight = (1 - closed_target[::2]) * (-outputs["gaze_log_scale"][::2].detach()).exp()
    losses.append(
        consistency_weight * (step_weight * (gaze_difference.square().sum(1, keepdim=True) + 1e-4).sqrt()).mean()
    )
    targets = label["closure"], closed_target, _apply_ramp(label["obscured_fraction"], HIDDEN_RAMP)
    for (name, weight), target in zip(PROBABILITY_WEIGHTS.items(), targets, strict=True):
        losses.append(weight * functional.binary_cross_entropy_with_logits(outputs[name], target))
    return torch.stack(losses)


def export_model(model: RegionModel, path: Path) -> None:
    model = copy.deepcopy(model).cpu().to(memory_format=torch.contiguous_format).eval()
    example_inputs = torch.zeros(2, *PATCH_SIZE_PX, dtype=torch.uint8), torch.zeros(2, 3)
    assert model(*example_inputs).shape[1] == len(RegionEstimate._fields)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but needs no further package
        torch.onnx.export(
            model,
            example_inputs,
            buffer,
            input_names=list(INPUT_NAMES),
            output_names=[OUTPUT_NAME],
            dynamic_axes={name: {0: "batch"} for name in (*INPUT_NAMES, OUTPUT_NAME)},
            opset_version=17,
            dynamo=False,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(onnx_model, {"gazed_format": REGION_WEIGHTS_FORMAT, CHECKSUM_KEY: CHECKSUM_PLACEHOLDER})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(embed_checksum(onnx_model.SerializeToString()))
