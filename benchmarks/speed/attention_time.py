"""Measures the CPU time of the attention stage per sample, including event encoding, and of its setup commands."""

import argparse
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.common.options import add_count_option, add_duration_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.attention.settings import AttentionSettings, DriverSettings
from gazed.attention.stage import Attention
from gazed.attention.zones.classifier import compute_zone_features
from gazed.attention.zones.fit import fit_zone_model
from gazed.examples import CABIN_RIG, KIOSK_RIG
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import EyeSample, HeadSample, Sample
from gazed.numeric.angles import compute_direction
from gazed.protocol import commands
from gazed.rig import Rig, load_rig
from gazed.simulator.cabin import make_driving_story
from gazed.simulator.stories import make_browsing_story
from gazed.simulator.story import Script

RATES_HZ = (20, 60, 240)
TARGET_NOISE_MM = 1.0
FULL_EYELID_OPENING_MM = 9
AREA_GRID_SIZE = 16  # rows and columns; the result is the maximum of 256 areas
AREA_DWELL_S = 0.8


class AttentionCase(NamedTuple):
    name: str
    rig: Rig
    samples: list[Sample]
    driver_profile: str | None = None
    setup_commands: Sequence[commands.AttentionCommand] = ()


def generate_samples(rig: Rig, script: Script, rate_hz: int, duration_s: float) -> list[Sample]:
    """Convert the poses of `script` directly to samples, without rendering or tracking."""
    intersector = SurfaceIntersector(rig)
    rng = np.random.default_rng(0)
    samples = []
    for index in range(math.ceil(duration_s * rate_hz)):
        pose = script(index / rate_hz)
        assert pose, f"the subject is absent at frame {index}"
        eye = EyeSample(
            state="open" if pose.openness > 0.5 else "closed", opening_mm=FULL_EYELID_OPENING_MM * pose.openness
        )
        head = HeadSample(position_mm=pose.position_mm, yaw_deg=pose.yaw_deg, pitch_deg=pose.pitch_deg, roll_deg=0.0)
        sample = Sample(time_s=index / rate_hz, head=head, left=eye, right=eye)
        if eye.state == "open":
            direction = compute_direction(pose.position_mm, tuple(rng.normal(pose.target_mm, TARGET_NOISE_MM).tolist()))
            sample.source = "glints"
            sample.uncertainty_deg = 0.5
            sample.origin_mm = pose.position_mm
            sample.direction = sample.filtered_direction = direction
            sample.hit = intersector.intersect_ray(pose.position_mm, direction)
        samples.append(sample)
    return samples


def make_area_grid_command(surface_name: str) -> commands.SetAreas:
    area_size_fraction = 1 / AREA_GRID_SIZE
    return commands.SetAreas(
        tuple(
            commands.Area(
                f"{column} {row}",
                column * area_size_fraction,
                row * area_size_fraction,
                area_size_fraction,
                area_size_fraction,
                AREA_DWELL_S,
                surface_name,
            )
            for column, row in itertools.product(range(AREA_GRID_SIZE), repeat=2)
        )
    )


def fit_zones_command(samples: list[Sample]) -> commands.UseZones:
    """Fit one zone to each surface that the gaze of `samples` hits."""
    features_by_zone = defaultdict(list)
    for sample in samples:
        if sample.direction and sample.hit and sample.hit.inside:
            features_by_zone[sample.hit.surface].append(compute_zone_features(sample, sample.direction))
    return commands.UseZones(fit_zone_model({name: np.array(rows) for name, rows in features_by_zone.items()}))


def make_cases(rate_hz: int, duration_s: float) -> list[AttentionCase]:
    kiosk_rig = load_rig(KIOSK_RIG)
    cabin_rig = load_rig(CABIN_RIG)
    kiosk_samples = generate_samples(kiosk_rig, make_browsing_story(kiosk_rig, 0), rate_hz, duration_s)
    driver_samples = generate_samples(cabin_rig, make_driving_story(cabin_rig, 0)[0], rate_hz, duration_s)
    driver_commands = [fit_zones_command(driver_samples), make_area_grid_command("road")]
    return [
        AttentionCase("Events only", kiosk_rig, kiosk_samples),
        AttentionCase("Kiosk, 256 areas", kiosk_rig, kiosk_samples, setup_commands=[make_area_grid_command("screen")]),
        AttentionCase("Driver", cabin_rig, driver_samples, "standard"),
        AttentionCase("Driver, learned zones, 256 areas", cabin_rig, driver_samples, "standard", driver_commands),
    ]


def measure_case_ms(benchmark_case: AttentionCase) -> tuple[float, float]:
    """Return the CPU time per sample, and the CPU time of all setup commands."""
    encode_json = msgspec.json.Encoder().encode
    attention = Attention(
        benchmark_case.rig, AttentionSettings(driver=DriverSettings(profile=benchmark_case.driver_profile))
    )
    attention.warm_up()
    start_s = time.process_time()
    for command in benchmark_case.setup_commands:
        attention.apply_command(command)
    setup_end_s = time.process_time()
    for sample in benchmark_case.samples:
        for event in attention.step(sample):
            encode_json(event)
    return 1000 * (time.process_time() - setup_end_s) / len(benchmark_case.samples), 1000 * (setup_end_s - start_s)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_duration_option(parser, "--seconds", 30, "the simulated duration; the zone fit needs about 5")
    add_count_option(parser, "--repeats", 7, "report the minimum of N measurements")


def run(options: argparse.Namespace) -> None:
    print_table_header("Case", "Rate", "Per sample, ms", "Setup commands, ms")
    for rate_hz in RATES_HZ:
        for benchmark_case in make_cases(rate_hz, options.seconds):
            sample_time_ms, setup_time_ms = np.min(
                [measure_case_ms(benchmark_case) for _ in range(options.repeats)], axis=0
            )
            print_table_row(benchmark_case.name, f"{rate_hz} Hz", f"{sample_time_ms:.4f}", f"{setup_time_ms:.2f}")
