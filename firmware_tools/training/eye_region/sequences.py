"""Simulated drives: glances, blinks, squints, occlusions and long closures, rendered for both eyes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from firmware_tools.training.eye_region.dataset import PatchBatch, capture_patches
from firmware_tools.training.eye_region.renderer import render_regions
from firmware_tools.training.eye_region.sensor import SENSOR_PX_PER_MM
from firmware_tools.training.eye_region.subject import EyePose
from firmware_tools.training.eye_region.tensor_math import ParameterSampler

Signal = NDArray[np.float64]

# Yaw and downward pitch from the road ahead in degrees, and the probability of a glance going there.
GLANCE_TARGETS = {
    "cluster": (0, 20, 0.35),
    "lap": (0, 45, 0.2),
    "console": (30, 25, 0.15),
    "mirror": (32, -10, 0.15),
    "door mirror": (-42, 8, 0.15),
}
SETTLING_S = 4.0  # no long closure starts earlier


@dataclass(frozen=True)
class DriveScript:
    """The signals of a simulated drive, with one value per frame. Angles are those of `EyePose` for the right eye."""

    time_s: Signal
    head_yaw_deg: Signal
    head_pitch_deg: Signal
    eye_yaw_deg: Signal
    eye_pitch_deg: Signal
    closure: Signal
    squint: Signal
    occlusion: Signal
    closures_s: list[tuple[float, float]]  # start and end of each blink and long closure, at half closure


def _make_pulse(time_s: Signal, start_s: float, end_s: float, rise_time_s: float, fall_time_s: float) -> Signal:
    """Return a smooth pulse from 0 to 1, which crosses 0.5 at `start_s` and `end_s`."""
    ramp = np.clip(np.minimum((time_s - start_s) / rise_time_s, (end_s - time_s) / fall_time_s) + 0.5, 0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def make_drive_script(seed: int, duration_s: float, rate_hz: float, is_drowsy: bool) -> DriveScript:
    """Generate a drive with the camera between the steering column and the rear-view mirror.

    Long closures occur only if `is_drowsy`.
    """
    rng, time_s = np.random.default_rng(seed), np.arange(0, duration_s, 1 / rate_hz)

    def draw_intervals(
        start_s: float, gap_range_s: tuple[float, float], duration_range_s: tuple[float, float]
    ) -> Iterator[Signal]:
        while (
            end_s := (start_s := start_s + rng.uniform(*gap_range_s)) + rng.uniform(*duration_range_s)
        ) < duration_s - 0.5:
            yield np.array([start_s, end_s])
            start_s = end_s

    def draw_drift(amplitude_deg: float) -> Signal:
        phases = time_s[:, None, None] * rng.uniform(0.3, 3, (2, 3)) + rng.uniform(0, 2 * np.pi, (2, 3))
        return amplitude_deg * np.sin(phases).sum(2)

    gaze_angles_deg, head_angles_deg = draw_drift(2.0), draw_drift(1.5)
    targets = np.array(list(GLANCE_TARGETS.values()))
    for start_s, end_s in draw_intervals(0, (1.5, 6), (0.5, 2.0)):
        target_angles_deg = targets[rng.choice(len(targets), p=targets[:, 2]), :2] + rng.normal(0, 3, 2)
        gaze_angles_deg += _make_pulse(time_s, start_s, end_s, 0.08, 0.08)[:, None] * target_angles_deg
        head_angles_deg += (
            _make_pulse(time_s, start_s, end_s, 0.35, 0.35)[:, None] * target_angles_deg * rng.uniform(0.15, 0.6)
        )
    eye_angles_deg = np.clip(gaze_angles_deg - head_angles_deg + rng.normal(0, 3, 2), -42, 42)

    closure, squint, occlusion = np.zeros((3, len(time_s)))
    closure_intervals_s = []
    for start_s, end_s in draw_intervals(SETTLING_S, (2, 8), (1.2, 5.0)) if is_drowsy else ():
        closure += rng.uniform(0.93, 1.0) * _make_pulse(time_s, start_s, end_s, rng.uniform(0.1, 0.4), 0.2)
        head_angles_deg[:, 1] += rng.uniform(-8, 22) * _make_pulse(time_s, start_s + 0.6, end_s, 1.2, 0.4)
        closure_intervals_s.append((start_s, end_s))
    for start_s, end_s in draw_intervals(0, (1, 6), (0.1, 0.25)):
        if not closure[(time_s > start_s - 0.6) & (time_s < end_s + 0.6)].any():
            closure += min(rng.uniform(0.45, 1.8), 1.0) * _make_pulse(time_s, start_s, end_s, 0.07, 0.14)
            closure_intervals_s.append((start_s, end_s))
    for start_s, end_s in draw_intervals(0, (5, 40), (1, 6)):
        squint += rng.uniform(0.3, 1.0) * _make_pulse(time_s, start_s, end_s, 0.4, 0.4)
    for start_s, end_s in draw_intervals(0, (8, 60), (0.2, 2.5)):
        occlusion += (time_s > start_s) & (time_s < end_s) & (closure < 0.01).all(where=abs(time_s - start_s) < 3)
    head_angles_deg += rng.uniform((-32, -25), (10, 25))
    return DriveScript(
        time_s=time_s,
        head_yaw_deg=head_angles_deg[:, 0],
        head_pitch_deg=head_angles_deg[:, 1],
        eye_yaw_deg=eye_angles_deg[:, 0],
        eye_pitch_deg=eye_angles_deg[:, 1],
        closure=closure.clip(0, 1),
        squint=squint.clip(0, 1),
        occlusion=occlusion,
        closures_s=sorted(closure_intervals_s),
    )


def render_drive(script: DriveScript, seed: int, eye_index: int, device: torch.device) -> Iterator[PatchBatch]:
    """Yield consecutive frames of the subject `seed`, for the left (`eye_index` 0) or right eye."""
    x_sign, chunk_size = 2.0 * eye_index - 1, 2048 if device.type == "cuda" else 16
    signals = (
        x_sign * script.head_yaw_deg, script.head_pitch_deg, x_sign * script.eye_yaw_deg, script.eye_pitch_deg,
        script.closure, script.squint, script.occlusion,
    )  # fmt: skip
    poses = torch.tensor(np.array(signals), dtype=torch.float32, device=device)[:, :, None, None]
    px_per_mm = SENSOR_PX_PER_MM[seed % len(SENSOR_PX_PER_MM)]
    for index, pose_chunk in enumerate(poses.split(chunk_size, 1)):
        sampler = ParameterSampler(seed, 1, device, frame_count=pose_chunk.shape[1])
        noise_sampler = ParameterSampler(hash((seed, eye_index, index)) % 2**31, pose_chunk.shape[1], device)
        regions = render_regions(sampler, EyePose(*pose_chunk), x_sign)
        yield capture_patches(sampler, noise_sampler, regions.radiance, regions.labels, px_per_mm)
