"""The PyTorch definition of the eye networks, and their conversion to and from ONNX."""

import copy
import io
import warnings
from pathlib import Path
from typing import Literal

import msgspec
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from firmware_tools.training.eyes.labels import FIELD_INDICES, PATCH_SIZES_PX
from gazed.eyes.cnn_model import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, WEIGHTS_FORMAT, embed_checksum
from gazed.fileio.atomic_write import write_atomically

PUPIL_MAP_STRIDE = 4
PUPIL_FIELD_COUNT = FIELD_INDICES["stretch_sin"] + 1  # each cell of the pupil map predicts these leading fields
ONNX_OUTPUT_NAMES = ["readings", "glint_maps", "embeddings"]


class EyeNetworkArchitecture(msgspec.Struct, frozen=True):
    """The hyperparameters of a network. They are stored under these field names in the ONNX metadata."""

    role: str  # "coarse" or "fine"; only the fine network detects glints
    widths: tuple[int, ...]  # channel count of each encoder stage; each stage halves the resolution
    depths: tuple[int, ...]  # number of additional 3x3 convolutions in each stage
    hidden: int  # size of the embedding
    output: Literal["mass", "regression"] = "mass"  # pupil from a heatmap's centre of mass, or from the dense layers


DEFAULT_ARCHITECTURES = {
    "coarse": EyeNetworkArchitecture("coarse", (8, 16, 32, 48), (0, 1, 1, 1), 128),
    "fine": EyeNetworkArchitecture("fine", (8, 16, 32, 48), (0, 1, 1, 1), 128),
}


def _make_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


def _upsample_features(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)


class TorchEyeNetwork(nn.Module):
    """An encoder with a dense head, and a decoder with skip connections that outputs pupil and glint heatmaps.

    The names of the submodules and buffers are the initializer names in released ONNX files, and must not change.
    """

    cells: Tensor  # pixel coordinates of the cells of the pupil map, zero-padded to PUPIL_FIELD_COUNT rows
    gain: Tensor  # with `offset`, scales the dense outputs to the typical range of each field
    offset: Tensor

    def __init__(self, architecture: EyeNetworkArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.size_px = PATCH_SIZES_PX[architecture.role]
        stage_widths = architecture.widths
        self.stages = nn.ModuleList(
            nn.Sequential(
                _make_conv_block(in_channels, width, kernel_size=4 if in_channels == 1 else 3, stride=2),
                *(_make_conv_block(width, width) for _ in range(stage_depth)),
            )
            for in_channels, width, stage_depth in zip(
                (1, *stage_widths), stage_widths, architecture.depths, strict=False
            )
        )
        self.dense = nn.Linear(stage_widths[-1] * (self.size_px // 16) ** 2, architecture.hidden)
        self.summary = nn.Linear(architecture.hidden, len(FIELD_INDICES))
        self.from_deepest = _make_conv_block(stage_widths[3], stage_widths[2], kernel_size=1)
        self.from_deep = _make_conv_block(stage_widths[2], stage_widths[1], kernel_size=1)
        self.merge = _make_conv_block(stage_widths[1], 16)
        self.pupil_map = nn.Conv2d(16, 1 + PUPIL_FIELD_COUNT, 1)
        if architecture.role == "fine":
            self.glint_context = _make_conv_block(16, stage_widths[0], kernel_size=1)
            self.glint_detail = _make_conv_block(stage_widths[0], 8)
            self.glint_map = nn.Conv2d(8, 4, 1)
            nn.init.constant_(self.glint_map.bias, -6.0)  # few pixels are glints, so start with a low prior
        centres_px = (torch.arange(self.size_px // PUPIL_MAP_STRIDE) + 0.5) * PUPIL_MAP_STRIDE - 0.5
        cell_centres_px = torch.stack(torch.meshgrid(centres_px, centres_px, indexing="xy")).flatten(1)
        self.register_buffer(
            "cells", functional.pad(cell_centres_px, (0, 0, 0, PUPIL_FIELD_COUNT - 2)), persistent=False
        )
        position_scaling = self.size_px / 8, self.size_px / 2
        pupil_scaling = (0, 0) if architecture.output == "mass" else position_scaling
        output_scalings: dict[str, tuple[float, float]] = {
            "pupil_x": pupil_scaling,
            "pupil_y": pupil_scaling,
            "opening_mm": (3, 6),
            "centre_x": position_scaling,
            "centre_y": position_scaling,
            "log_radius": (0.5, 1.3),
        }
        gain, offset = zip(*(output_scalings.get(name, (1.0, 0.0)) for name in FIELD_INDICES), strict=True)
        self.register_buffer("gain", torch.tensor(gain), persistent=False)
        self.register_buffer("offset", torch.tensor(offset), persistent=False)

    def compute_logits(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the outputs (with logits for probabilities), the pupil and glint heatmaps, and the embeddings."""
        # The logarithm preserves the contrast of a dark pupil, and compresses the range of glare.
        features = [functional.instance_norm(torch.log(patches.float().unsqueeze(1) + 12), eps=2e-4)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        _, stride_2_features, stride_4_features, stride_8_features, stride_16_features = features
        embeddings = functional.relu(self.dense(stride_16_features.flatten(1)))
        decoded_features = stride_8_features + _upsample_features(self.from_deepest(stride_16_features))
        decoded_features = self.merge(stride_4_features + _upsample_features(self.from_deep(decoded_features)))
        glint_logits = embeddings[:, :0]  # empty for the coarse network
        if self.architecture.role == "fine":
            glint_features = self.glint_detail(
                stride_2_features + _upsample_features(self.glint_context(decoded_features))
            )
        with torch.autocast(patches.device.type, enabled=False):  # sub-pixel positions need single precision
            outputs = self.summary(embeddings.float()) * self.gain + self.offset
            pupil_logits, cell_outputs = (
                self.pupil_map(decoded_features.float()).flatten(2).split([1, PUPIL_FIELD_COUNT], 1)
            )
            if self.architecture.output == "mass":
                pupil_outputs = ((self.cells + cell_outputs) * pupil_logits.softmax(2)).sum(2)
                outputs = outputs + functional.pad(pupil_outputs, (0, len(FIELD_INDICES) - PUPIL_FIELD_COUNT))
            if self.architecture.role == "fine":
                glint_logits = functional.pixel_shuffle(self.glint_map(glint_features.float()), 2).squeeze(1)
        return outputs, pupil_logits.squeeze(1), glint_logits, embeddings

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs, _, glint_logits, embeddings = self.compute_logits(patches)
        regression_outputs, visibility_logit, state_logits = outputs.split(
            [FIELD_INDICES["pupil_visible_probability"], 1, 3], 1
        )
        return (
            torch.cat([regression_outputs, visibility_logit.sigmoid(), state_logits.softmax(1)], 1),
            glint_logits,
            embeddings,
        )

    def fold_batch_norm(self) -> "TorchEyeNetwork":
        """Return a copy on the CPU with batch normalization folded into the convolutions, as in the ONNX files."""
        network = copy.deepcopy(self).to("cpu", memory_format=torch.contiguous_format).eval()
        for block in list(network.modules()):
            if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
                block[0] = fuse_conv_bn_eval(block[0], block[1])
                block[1] = nn.Identity()
        return network


def save_network(network: TorchEyeNetwork, path: Path) -> None:
    """Export `network` to ONNX, with its format version, architecture and checksum in the metadata."""
    buffer = io.BytesIO()
    example_input = torch.zeros(2, network.size_px, network.size_px, dtype=torch.uint8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.fold_batch_norm(),
            (example_input,),
            buffer,
            input_names=["patches"],
            output_names=ONNX_OUTPUT_NAMES,
            dynamic_axes={name: {0: "eyes"} for name in ("patches", *ONNX_OUTPUT_NAMES)},
            opset_version=17,
            dynamo=False,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    architecture_json = msgspec.json.encode(network.architecture).decode()
    onnx.helper.set_model_props(
        onnx_model,
        {"gazed_format": WEIGHTS_FORMAT, "architecture": architecture_json, CHECKSUM_KEY: CHECKSUM_PLACEHOLDER},
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(embed_checksum(onnx_model.SerializeToString()))


def load_network(path: Path) -> TorchEyeNetwork:
    """Load a file that `save_network` wrote, for fine-tuning. Batch normalization remains folded."""
    onnx_model = onnx.load(path)
    architecture_json = next(
        metadata_property.value
        for metadata_property in onnx_model.metadata_props
        if metadata_property.key == "architecture"
    )
    network = TorchEyeNetwork(msgspec.json.decode(architecture_json, type=EyeNetworkArchitecture)).fold_batch_norm()
    initializers = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in onnx_model.graph.initializer
    }
    for node in onnx_model.graph.node:  # the exporter stores equal tensors once, and aliases them with Identity nodes
        if node.op_type == "Identity" and node.input[0] in initializers:
            initializers[node.output[0]] = initializers[node.input[0]]
    network.load_state_dict({name: initializers[name] for name in network.state_dict()})
    return network
