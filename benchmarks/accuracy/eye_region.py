"""Measures the eye region network and the closure estimator on simulated subjects that were not trained on.

Prints the model card's table for stills, then blink and sleep detection in simulated drives. The input is rendered eye
regions with a simulated head tracker's errors, so face tracking is not part of it. Needs the `train` extra.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.common.options import add_count_option, add_duration_option
from benchmarks.common.tables import print_table_header, print_table_row
from firmware_tools.training.eye_region.dataset import PatchBatch, capture_patches, render_stills
from firmware_tools.training.eye_region.network import CLOSED_RAMP, HIDDEN_RAMP
from firmware_tools.training.eye_region.renderer import LABEL_NAMES
from firmware_tools.training.eye_region.sensor import SENSOR_PX_PER_MM
from firmware_tools.training.eye_region.sequences import DriveScript, make_drive_script, render_drive
from firmware_tools.training.eye_region.subject import EYE_SHAPES, EYEWEAR
from firmware_tools.training.eye_region.tensor_math import ParameterSampler
from firmware_tools.training.eye_region.trainer import select_device
from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.attention.stage import Attention
from gazed.examples import CABIN_RIG
from gazed.eyes.closure_estimator import ClosureEstimator
from gazed.eyes.region_network import RegionEstimate, RegionNetwork
from gazed.messages import EyeSample, Sample
from gazed.numeric.arrays import FloatArray
from gazed.protocol.events import Alert, Blink
from gazed.rig import load_rig

STILLS_PER_BATCH = 25
FIRST_DRIVE_SEED = 2000  # the closure estimator's thresholds were chosen on seeds from 1000
RADIUS_68_PER_SIGMA = 1.51
MATCH_TOLERANCE_S = 0.15
LONG_CLOSURE_S = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a region.onnx to use instead of the bundled one")
    add_count_option(parser, "--stills", 4000, "the number of stills, each of a new subject", minimum=200)
    add_count_option(parser, "--drives", 16, "the number of drives; half of the drivers are drowsy", minimum=0)
    add_duration_option(parser, "--duration", 20.0, "the duration of each drive")
    add_count_option(parser, "--rate", 20, "the frame rate in Hz", minimum=10)


def run(options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    network, device = RegionNetwork(options.weights), select_device()
    print_model_card(measure_stills(network, options.stills, device))
    outcome_counts: Counter[str] = Counter()
    for seed in range(FIRST_DRIVE_SEED, FIRST_DRIVE_SEED + options.drives):
        script = make_drive_script(seed, options.duration, options.rate, is_drowsy(seed))
        eyes = [estimate_batches(network, render_drive(script, seed, eye_index, device)) for eye_index in (0, 1)]
        outcome_counts.update(score_drive(script, zip(*eyes, strict=True)))
    print()
    print_table_header("Simulated drives", "Count")
    for name, outcome_count in outcome_counts.items():
        print_table_row(name, outcome_count)


def is_drowsy(seed: int) -> bool:
    """Return whether the driver of `seed` is drowsy.

    This alternates with each cycle of SENSOR_PX_PER_MM, whose entry also depends on `seed`.
    """
    return seed // len(SENSOR_PX_PER_MM) % 2 == 1


def estimate_batches(network: RegionNetwork, batches: Iterable[PatchBatch]) -> list[RegionEstimate]:
    inputs = ((batch.patches.cpu().numpy(), batch.head_angles.cpu().numpy()) for batch in batches)
    return [estimate for patches, head_angles in inputs for estimate in network.run_inference(patches, head_angles)]


def measure_stills(network: RegionNetwork, still_count: int, device: torch.device) -> dict[str, FloatArray]:
    """Return a column for each subject attribute, each label (prefixed `true_`) and each network output."""
    batch_columns = []
    for index in range(still_count // STILLS_PER_BATCH):
        regions = render_stills(3 * index, STILLS_PER_BATCH, device)
        sampler = ParameterSampler(3 * index + 2, STILLS_PER_BATCH, device)
        px_per_mm = SENSOR_PX_PER_MM[index % len(SENSOR_PX_PER_MM)]
        batch = capture_patches(sampler, sampler, regions.radiance, regions.labels, px_per_mm)
        columns = {
            name: attribute_values.flatten().cpu().numpy() for name, attribute_values in vars(regions.subject).items()
        }
        columns |= {f"true_{name}": batch.labels[:, column].cpu().numpy() for column, name in enumerate(LABEL_NAMES)}
        columns |= dict(zip(RegionEstimate._fields, np.array(estimate_batches(network, [batch])).T, strict=True))
        batch_columns.append(columns | {"px_per_mm": np.full(STILLS_PER_BATCH, px_per_mm)})
    return {name: np.concatenate([columns[name] for columns in batch_columns]) for name in batch_columns[0]}


def print_model_card(still_measurements: dict[str, FloatArray]) -> None:
    """Print the per-eye accuracy of `still_measurements` with an obscured fraction below `HIDDEN_RAMP[0]`."""
    skin_tone = np.digitize(still_measurements["melanin"], (1 / 3, 2 / 3))
    factors = {
        "Skin": (skin_tone, ("light", "medium", "dark")),
        "Eye shape": (still_measurements["eye_shape"], EYE_SHAPES),
        "Age": (np.digitize(still_measurements["age_years"], (18, 60)), ("6 to 17", "18 to 59", "60 to 85")),
        "Eyewear": (still_measurements["eyewear"], EYEWEAR),
        "Light": (still_measurements["infrared"], ("visible", "infrared")),
        "Resolution": (still_measurements["px_per_mm"] > 1, ("up to 1 px/mm", "above 1 px/mm")),
    }
    group_masks = {"All": skin_tone >= 0}
    for factor, (level_indices, names) in factors.items():
        group_masks |= {f"{factor}: {name}": level_indices == index for index, name in enumerate(names)}
    is_visible = still_measurements["true_obscured_fraction"] < HIDDEN_RAMP[0]
    is_open, is_closed = (
        still_measurements["true_closure"] < CLOSED_RAMP[0],
        still_measurements["true_closure"] > CLOSED_RAMP[1],
    )
    gaze_error_deg = np.hypot(
        *(still_measurements[name] - still_measurements[f"true_{name}"] for name in ("gaze_x_deg", "gaze_y_deg"))
    )
    metrics = {
        "Gaze error, degrees": (gaze_error_deg, is_open),
        "Within the 68% radius, %": (
            100 * (gaze_error_deg < RADIUS_68_PER_SIGMA * still_measurements["gaze_sigma_deg"]),
            is_open,
        ),
        "Opening error, mm": (
            abs(still_measurements["opening_mm"] - still_measurements["true_opening_mm"]),
            is_visible,
        ),
        "Open called closed, %": (100 * (still_measurements["closed_probability"] > 0.5), is_open),
        "Closed called open, %": (100 * (still_measurements["closed_probability"] <= 0.5), is_closed),
    }
    print_table_header("Simulated subjects", "Eyes", *metrics)
    for name, is_member in group_masks.items():
        selected_values = [
            metric_values[is_member & is_visible & is_applicable] for metric_values, is_applicable in metrics.values()
        ]
        cells = (f"{metric_values.mean():.1f}" if len(metric_values) else "" for metric_values in selected_values)
        print_table_row(name, np.count_nonzero(is_member & is_visible), *cells)


def score_drive(script: DriveScript, frames: Iterable[Sequence[RegionEstimate]]) -> dict[str, int]:
    """Run the closure estimator and the standard driver profile on both eyes' estimates, and count the outcomes."""
    estimator = ClosureEstimator()
    attention = Attention(load_rig(CABIN_RIG), AttentionSettings(driver=DriverSettings(profile="standard")))
    events = []
    for time_s, pitch_deg, estimates in zip(
        script.time_s.tolist(), script.head_pitch_deg.tolist(), frames, strict=True
    ):
        left_sample, right_sample = (
            EyeSample(state=eye_state) for eye_state in estimator.estimate_states(time_s, estimates, pitch_deg)
        )
        events += attention.step(Sample(time_s=time_s, left=left_sample, right=right_sample))
    events += attention.finish()
    blink_intervals_s = _get_intervals_s(event for event in events if isinstance(event, Blink))
    alert_intervals_s = _get_intervals_s(
        event for event in events if isinstance(event, Alert) and event.rule == "microsleep"
    )
    long_closures = [(start_s, end_s) for start_s, end_s in script.closures_s if end_s - start_s > LONG_CLOSURE_S]
    true_blinks = [interval for interval in script.closures_s if interval not in long_closures]
    return {
        "Blinks": len(true_blinks),
        "Blinks detected": _count_overlapping(true_blinks, blink_intervals_s),
        "False blinks": len(blink_intervals_s) - _count_overlapping(blink_intervals_s, script.closures_s),
        "Closures over 1 s": len(long_closures),
        "Closures with a microsleep alert": _count_overlapping(long_closures, alert_intervals_s),
        "False microsleep alerts": len(alert_intervals_s) - _count_overlapping(alert_intervals_s, long_closures),
    }


def _get_intervals_s(events: Iterable[Blink | Alert]) -> list[tuple[float, float]]:
    return [(event.start_s, event.start_s + event.duration_s) for event in events if event.phase == "end"]


def _count_overlapping(
    intervals_s: Sequence[tuple[float, float]], other_intervals_s: Sequence[tuple[float, float]]
) -> int:
    return sum(
        any(
            start_s < other_interval_s[1] + MATCH_TOLERANCE_S and other_interval_s[0] < end_s + MATCH_TOLERANCE_S
            for other_interval_s in other_intervals_s
        )
        for start_s, end_s in intervals_s
    )
