"""Spectacles: a frame that may slip down the nose and cross the eye, refracting lenses, glare and shadows."""

import torch
from torch import Tensor

from firmware_tools.training.eye_region.subject import EYEWEAR, SubjectAttributes
from firmware_tools.training.eye_region.tensor_math import (
    ParameterSampler,
    TensorVector,
    add_scaled,
    compute_coverage,
    compute_dot,
    compute_gaussian,
)


class SpectacleModel:
    """The frame lies in a tilted plane in front of the eye. Lens coordinates are x and y from the lens's centre."""

    def __init__(self, sampler: ParameterSampler, subject: SubjectAttributes, midline_x_mm: Tensor) -> None:
        draw_uniform = sampler.draw_uniform
        self._sampler = sampler
        self.present = (subject.eyewear > 0).float()
        slip_mm = sampler.draw_flag(0.4) * draw_uniform(0, 14)
        self._half_width, self._half_height = draw_uniform(22, 28), draw_uniform(13, 23)
        self._centre_x = midline_x_mm - draw_uniform(7, 10.5) - self._half_width
        self._centre_y = draw_uniform(0, 5) + 0.3 * (self._half_height - 13) + slip_mm
        self._midline_x = midline_x_mm - self._centre_x
        self._depth_mm = draw_uniform(21, 29) + 0.5 * slip_mm
        self._normal = (-draw_uniform(0, 0.2), draw_uniform(0, 0.2), torch.ones_like(slip_mm))
        self._exponent, self._taper = sampler.draw_log_uniform(2.0, 5.0), draw_uniform(0, 0.2)
        self._is_metal = sampler.draw_flag(0.55)
        self._rim_mm = torch.lerp(draw_uniform(0.9, 2.6), draw_uniform(0.3, 0.9), self._is_metal)
        self._top_bias = sampler.draw_flag(0.3) * draw_uniform(0.3, 1.0)
        self._minification = 1 + self.present * sampler.draw_normal(0.05, 0.055).clamp(-0.1, 0.2)
        tint_transmission = torch.lerp(
            sampler.draw_log_uniform(0.01, 0.3), sampler.draw_log_uniform(0.03, 0.9), subject.infrared
        )
        self.transmission = torch.where(
            subject.eyewear == EYEWEAR.index("sunglasses"), tint_transmission, draw_uniform(0.72, 1.0)
        )

    def intersect_plane(self, point: TensorVector, direction: TensorVector) -> tuple[Tensor, Tensor]:
        """Return the lens coordinates at which a ray crosses the frame's plane."""
        distance = (self._depth_mm - compute_dot(point, self._normal)) / compute_dot(direction, self._normal).clamp(0.2)
        x, y, _ = add_scaled(point, direction, distance)
        return x - self._centre_x, y - self._centre_y

    def compute_rim_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the approximate signed distance from the rim in millimetres, positive inside a lens."""
        x = torch.minimum(x, 2 * self._midline_x - x)
        normalized_x = (x * (1 + self._taper * (y / self._half_height).clamp(-1, 1)) / self._half_width).abs()
        radius = normalized_x.pow(self._exponent) + (y / self._half_height).abs().pow(self._exponent)
        radius = radius.pow(1 / self._exponent).clamp_min(1e-3)
        return (1 - radius) * torch.hypot(x, y).clamp_min(1.0) / radius

    def refract_rays(self, origin: TensorVector, to_camera: TensorVector) -> TensorVector:
        """Shift the rays that pass through a lens by its prismatic displacement (Prentice's rule)."""
        x, y = self.intersect_plane(origin, to_camera)
        gain = (self._minification - 1) * (self.compute_rim_distance(x, y) > 0)
        return origin[0] + gain * (x + self._centre_x), origin[1] + gain * (y + 0.5 * self._centre_y), origin[2]

    def compute_apparent_point(self, point: TensorVector, to_camera: TensorVector) -> TensorVector:
        """Invert `refract_rays`: return a point on the camera ray that shows `point`."""
        refracted_point = self.refract_rays(point, to_camera)
        x, y, z = (
            coordinate - (refracted_coordinate - coordinate) / self._minification
            for coordinate, refracted_coordinate in zip(point, refracted_point, strict=True)
        )
        return x, y, z

    def compute_shadow(self, point: TensorVector, to_light: TensorVector) -> Tensor:
        rim_distance = self.compute_rim_distance(*self.intersect_plane(point, to_light))
        sigma = self._rim_mm + self._sampler.draw_log_uniform(0.3, 3.0)
        shadow_strength = self.present * self._sampler.draw_uniform(0.3, 1.0) * self._rim_mm / sigma
        return 1 - shadow_strength * compute_gaussian(rim_distance, sigma)

    def composite(
        self, radiance: Tensor, origin: TensorVector, to_camera: TensorVector, skin_albedo: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return `radiance` as seen through the spectacles, and the fraction of each pixel that they obscure."""
        sampler, draw_uniform = self._sampler, self._sampler.draw_uniform
        x, y = self.intersect_plane(origin, to_camera)
        rim_distance = self.compute_rim_distance(x, y)
        lens_coverage = self.present * compute_coverage(rim_distance)
        transmission = 1 + lens_coverage * (self.transmission - 1)
        glare = lens_coverage * self._render_glare(x, y, to_camera) * skin_albedo
        edge_rings = (
            sampler.draw_flag(0.4)
            * draw_uniform(-0.5, 0.6)
            * compute_gaussian(rim_distance - draw_uniform(1, 3), draw_uniform(0.4, 1.2))
        )
        radiance = radiance * transmission * (1 + lens_coverage * edge_rings * (x / self._half_width).square()) + glare

        rim_half_width_mm = self._rim_mm * (1 - self._top_bias * (y / self._half_height).clamp(-0.5, 1))
        rim_coverage = compute_coverage(rim_half_width_mm - rim_distance.abs(), 0.4)
        bridge_y = y + self._half_height * draw_uniform(0.2, 0.7) - 0.02 * (x - self._midline_x).square().clamp_max(150)
        bridge_coverage = compute_coverage(self._rim_mm + 0.2 - bridge_y.abs()) * (rim_distance < 0) * (x > 0)
        pad_x = x - self._half_width + draw_uniform(-1, 4) + 0.25 * y + 5 * to_camera[0]
        pad_coverage = compute_coverage(1 - (pad_x / 2).square() - ((y - draw_uniform(-2, 5)) / 5.5).square(), 0.8)
        frame = torch.maximum(torch.maximum(rim_coverage, bridge_coverage), self._render_temple(origin, to_camera))
        frame = self.present * torch.maximum(frame, pad_coverage * self._is_metal * draw_uniform(0, 0.8))
        frame = frame * (1 - sampler.draw_flag(0.2) * draw_uniform(0.2, 0.7))
        is_bright = sampler.draw_uniform() < 0.15 + 0.25 * self._is_metal
        albedo = skin_albedo * torch.where(is_bright, draw_uniform(0.5, 1.8), sampler.draw_log_uniform(0.02, 0.5))
        specular_noise = sampler.draw_noise(x / draw_uniform(3, 12), rim_distance / draw_uniform(0.8, 3) + y / 9)
        highlight = (
            (specular_noise - draw_uniform(0, 1.2)).clamp_min(0) * sampler.draw_log_uniform(0.1, 6.0) * skin_albedo
        )
        radiance = torch.lerp(radiance, albedo * (1 + 0.3 * specular_noise).abs() + highlight, frame)
        obscured_fraction = torch.maximum(compute_coverage(glare / (skin_albedo * transmission) - 2.5, 2.0), frame)
        return radiance, torch.maximum(obscured_fraction, (transmission < 0.06).float())

    def _render_glare(self, x: Tensor, y: Tensor, to_camera: TensorVector) -> Tensor:
        """Return reflections of the surroundings and of up to three lamps, relative to the skin's radiance."""
        sampler, draw_uniform = self._sampler, self._sampler.draw_uniform
        x, y = x + self._centre_x - 30 * to_camera[0], y + self._centre_y - 30 * to_camera[1]
        pattern = sampler.draw_noise((x + y * draw_uniform(-1, 1)) / draw_uniform(4, 20), y / draw_uniform(4, 20))
        glare_coverage = compute_coverage(pattern - draw_uniform(-0.3, 0.9), sampler.draw_log_uniform(0.1, 2.0))
        glare = (
            glare_coverage * sampler.draw_flag(0.45) * sampler.draw_log_uniform(0.02, 0.8)
            + draw_uniform(0, 0.3).square()
        )
        ripple_noise = sampler.draw_noise(x / 2.5, y / 2.5) * draw_uniform(0, 0.7)
        centre_x, centre_y = sampler.draw_normal(0, 11), sampler.draw_normal(0, 8)
        is_present, size_mm = sampler.draw_flag(0.55), sampler.draw_log_uniform(0.5, 3.5)
        for _ in range(3):
            offset_x, offset_y = x - centre_x, y - centre_y
            radius = (
                torch.hypot(offset_x / draw_uniform(0.8, 2.4), offset_y + offset_x * draw_uniform(-0.3, 0.3)) / size_mm
                + ripple_noise
            )
            spot_intensity = compute_coverage(1 - radius, draw_uniform(0.3, 1.0)) + draw_uniform(0, 0.04) / (
                1 + radius.square() / 3
            )
            glare = glare + is_present * sampler.draw_log_uniform(0.5, 10.0) * spot_intensity
            centre_x, centre_y = centre_x + sampler.draw_normal(0, 7), centre_y + sampler.draw_normal(0, 3)
            is_present, size_mm = is_present * sampler.draw_flag(0.6), size_mm * draw_uniform(0.5, 1.2)
        return glare

    def _render_temple(self, origin: TensorVector, to_camera: TensorVector) -> Tensor:
        """Return the coverage of the temple arm, which extends backwards from the hinge in a plane of constant x."""
        draw_uniform = self._sampler.draw_uniform
        hinge_x = self._centre_x - self._half_width - draw_uniform(1, 4)
        _, y, z = add_scaled(origin, to_camera, (hinge_x - origin[0]) / to_camera[0].clamp_max(-0.02))
        temple_distance = self._depth_mm - 3 - z
        arm_y = self._centre_y - self._half_height * draw_uniform(0.2, 0.7) - temple_distance * draw_uniform(-0.05, 0.2)
        return (
            compute_coverage(self._rim_mm * draw_uniform(1, 2) - (y - arm_y).abs())
            * (temple_distance > 0)
            * (to_camera[0] < -0.02)
        )
