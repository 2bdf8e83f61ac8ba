"""Batched random parameters, vectors and image filters.

A parameter has shape (batch, 1, 1) and a map has shape (batch, height, width), so that the two broadcast.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

TensorVector = tuple[Tensor, Tensor, Tensor]
NOISE_TEXTURE_SIZE = 24


class ParameterSampler:
    """Draws one value for each subject and repeats it for `frame_count` consecutive batch entries.

    Two samplers with equal `seed` and `subject_count` draw the same subjects, whatever their `frame_count`.
    """

    def __init__(self, seed: int, subject_count: int, device: torch.device, frame_count: int = 1) -> None:
        self.device, self.batch_size = device, subject_count * frame_count
        self._subject_count, self._frame_count = subject_count, frame_count
        self._generator = torch.Generator(device).manual_seed(seed)

    def draw_uniform(self, lower_bound: float = 0.0, upper_bound: float = 1.0) -> Tensor:
        samples = torch.empty(self._subject_count, 1, 1, device=self.device)
        return self._repeat(samples.uniform_(lower_bound, upper_bound, generator=self._generator))

    def draw_log_uniform(self, lower_bound: float, upper_bound: float) -> Tensor:
        return self.draw_uniform(math.log(lower_bound), math.log(upper_bound)).exp()

    def draw_normal(self, mean: float = 0.0, sigma: float = 1.0, shape: tuple[int, int] = (1, 1)) -> Tensor:
        samples = torch.empty(self._subject_count, *shape, device=self.device)
        return self._repeat(samples.normal_(mean, sigma, generator=self._generator))

    def draw_flag(self, probability: float) -> Tensor:
        """Return 1.0 with the given `probability`, else 0.0."""
        return (self.draw_uniform() < probability).float()

    def draw_noise(self, x: Tensor, y: Tensor) -> Tensor:
        """Evaluate a new value-noise texture, of mean 0 and sigma about 0.7, at coordinates in texels."""
        texture = self.draw_normal(shape=(NOISE_TEXTURE_SIZE, NOISE_TEXTURE_SIZE))
        grid = torch.stack(torch.broadcast_tensors(x, y), -1) * (2 / NOISE_TEXTURE_SIZE) + 0.63
        grid = grid.expand(self.batch_size, -1, -1, -1)
        return functional.grid_sample(texture[:, None], grid, padding_mode="reflection", align_corners=False)[:, 0]

    def _repeat(self, values: Tensor) -> Tensor:
        return values if self._frame_count == 1 else values.repeat_interleave(self._frame_count, 0)


def compute_dot(a: TensorVector, b: TensorVector) -> Tensor:
    return torch.addcmul(torch.addcmul(a[0] * b[0], a[1], b[1]), a[2], b[2])


def add_scaled(point: TensorVector, direction: TensorVector, distance: Tensor) -> TensorVector:
    x, y, z = (
        torch.addcmul(coordinate, direction_component, distance)
        for coordinate, direction_component in zip(point, direction, strict=True)
    )
    return x, y, z


def normalize_vector(vector: TensorVector) -> TensorVector:
    scale = (compute_dot(vector, vector) + 1e-9).rsqrt()
    return vector[0] * scale, vector[1] * scale, vector[2] * scale


def make_direction(yaw_deg: Tensor, pitch_deg: Tensor) -> TensorVector:
    """Return the unit vector +z rotated by `pitch_deg` towards +y, then by `yaw_deg` towards +x."""
    yaw, pitch = yaw_deg.deg2rad(), pitch_deg.deg2rad()
    return yaw.sin() * pitch.cos(), pitch.sin(), yaw.cos() * pitch.cos()


def compute_coverage(signed_distance: Tensor, width: Tensor | float = 0.5) -> Tensor:
    """Return an antialiased step: 1 where `signed_distance` is positive, with a transition of about `width`."""
    return torch.sigmoid(signed_distance * (4 / width))


def compute_gaussian(offset: Tensor, sigma: Tensor | float) -> Tensor:
    return (offset.square() * (-0.5 / sigma**2)).exp()


def compute_smooth_max(a: Tensor, b: Tensor, radius: Tensor | float) -> Tensor:
    return (a + b + ((a - b).square() + radius**2).sqrt()) / 2


def make_axis(point_count: int, spacing: float, device: torch.device) -> Tensor:
    """Return `point_count` coordinates, `spacing` apart and centred on 0."""
    return (torch.arange(point_count, device=device) - (point_count - 1) / 2) * spacing


def resample_gaussian(
    images: Tensor, output_size: tuple[int, int], spacing: float, sigma_y: Tensor, sigma_x: Tensor
) -> Tensor:
    """Blur and resample about the centre.

    `spacing` and the sigmas are in input pixels; `output_size` is (height, width).
    """

    def make_weights(axis: int, sigma: Tensor) -> Tensor:
        output_axis = make_axis(output_size[axis], spacing, images.device)
        offsets = output_axis[:, None] - make_axis(images.shape[axis + 1], 1.0, images.device)
        return (offsets.square() * (-0.5 / sigma.square())).softmax(-1)

    return make_weights(0, sigma_y) @ images @ make_weights(1, sigma_x).transpose(1, 2)


def blur_images(images: Tensor, sigma_px: Tensor) -> Tensor:
    return resample_gaussian(images, (images.shape[1], images.shape[2]), 1.0, sigma_px, sigma_px)


def resize_maps(maps: Tensor, output_size: tuple[int, int]) -> Tensor:
    return functional.interpolate(maps[:, None], output_size, mode="bilinear")[:, 0]
