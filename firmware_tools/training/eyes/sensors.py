"""Randomized image formation, from machine-vision sensors to underexposed, blurred and compressed webcams."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray, GreyImage


def sample_log_uniform(rng: np.random.Generator, lower_bound: float, upper_bound: float) -> float:
    return math.exp(rng.uniform(math.log(lower_bound), math.log(upper_bound)))


@dataclass(frozen=True)
class SensorParameters:
    blur_px: float  # sigma of the lens blur, which the renderer applies
    mean_level: float  # auto-exposure setpoint, as a fraction of full scale
    noise_sigma: float  # in grey levels, at `mean_level`
    gamma: float = 1.0
    black_level: float = 0.0
    motion_blur_px: float = 0.0
    noise_correlation_px: float = 0.0  # denoising and upscaling make the noise spatially correlated
    sharpening_gain: float = 0.0
    jpeg_quality: int | None = None

    @staticmethod
    def sample_sharp(rng: np.random.Generator) -> "SensorParameters":
        """Sample a camera whose focus and exposure are set for eye tracking."""
        gamma = rng.choice([1.0, rng.uniform(0.45, 1.1)])
        return SensorParameters(rng.uniform(0.4, 1.1), rng.uniform(0.15, 0.75), sample_log_uniform(rng, 0.7, 5), gamma)

    @staticmethod
    def sample_degraded(rng: np.random.Generator, px_per_mm: float) -> "SensorParameters":
        """Sample a camera with a random combination of degradations. Defocus and motion scale with `px_per_mm`."""
        is_defocused = rng.random() < 0.5
        mean_level = math.exp(rng.triangular(math.log(0.05), math.log(0.42), math.log(1.1)))
        return SensorParameters(
            blur_px=max(0.5, px_per_mm * rng.uniform(0.3, 1.3)) if is_defocused else rng.uniform(0.4, 1.1),
            mean_level=mean_level,
            noise_sigma=sample_log_uniform(rng, 0.5, 9) * min(1, 2.5 * math.sqrt(mean_level)),
            gamma=rng.uniform(0.45, 1.3) if rng.random() < 0.6 else 1.0,
            black_level=rng.uniform(-0.05 * mean_level, 0.25) if rng.random() < 0.5 else 0.0,
            motion_blur_px=px_per_mm * rng.uniform(0.5, 3.5) if rng.random() < 0.1 else 0.0,
            noise_correlation_px=rng.uniform(0.4, 1.2) if rng.random() < 0.4 else 0.0,
            sharpening_gain=rng.uniform(0.2, 1.2) if rng.random() < 0.15 else 0.0,
            jpeg_quality=int(rng.integers(25, 95)) if rng.random() < 0.4 else None,
        )

    def capture_image(self, brightness: FloatArray, rng: np.random.Generator) -> GreyImage:
        """Apply motion blur, auto-exposure, gamma, noise, sharpening and JPEG compression to `brightness`."""
        if self.motion_blur_px:
            kernel = _build_motion_kernel(self.motion_blur_px, rng.uniform(0, math.pi))
            brightness = np.asarray(cv2.filter2D(brightness, -1, kernel))
        exposure_gain = self.mean_level ** (1 / self.gamma) / (np.minimum(brightness, 2).mean() + 1e-6)
        signal = np.minimum(np.maximum(brightness, 0) * exposure_gain, 4) ** self.gamma
        noise = rng.standard_normal(signal.shape, dtype=np.float32)
        if self.noise_correlation_px:
            noise = cv2.GaussianBlur(noise, (0, 0), self.noise_correlation_px) * (1 + self.noise_correlation_px)
        shot_noise_factor = np.sqrt(0.4 + 0.6 * np.minimum(signal, 1) / self.mean_level)
        grey_levels = 255 * (self.black_level + (1 - self.black_level) * signal)
        grey_levels = np.minimum(grey_levels + self.noise_sigma * noise * shot_noise_factor, 255)
        if self.sharpening_gain:
            grey_levels += self.sharpening_gain * (grey_levels - cv2.GaussianBlur(grey_levels, (0, 0), 1.2))
        image = np.clip(grey_levels + 0.5, 0, 255).astype(np.uint8)
        if self.jpeg_quality:
            _, jpeg_buffer = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality))
            return np.asarray(cv2.imdecode(jpeg_buffer, cv2.IMREAD_GRAYSCALE), np.uint8)
        return image


def _build_motion_kernel(length_px: float, angle_rad: float) -> FloatArray:
    """Return a line kernel. It is centred, so that the centroid of each feature stays at its labelled position."""
    radius_px = int(length_px / 2) + 1
    y, x = np.mgrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1]
    axial_offset_px = x * math.cos(angle_rad) + y * math.sin(angle_rad)
    lateral_offset_px = y * math.cos(angle_rad) - x * math.sin(angle_rad)
    kernel = np.clip(length_px / 2 + 0.5 - abs(axial_offset_px), 0, 1) * np.clip(1 - abs(lateral_offset_px), 0, 1)
    return kernel / kernel.sum()
