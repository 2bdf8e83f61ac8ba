"""Measures the pipeline's CPU time per simulated frame, by resolution and scene."""

import argparse
import math
from typing import NamedTuple

import numpy as np

from benchmarks.common.options import add_count_option, add_duration_option
from benchmarks.common.simulation import resize_camera
from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.common.timing import pin_to_one_core
from gazed.analysis.profiler import profile_pipeline
from gazed.camera.frame import Frame
from gazed.cli.progress import show_progress
from gazed.examples import KIOSK_RIG
from gazed.pipeline.pipeline import Pipeline
from gazed.rig import Rig, load_rig
from gazed.simulator.scene import Simulator

RATE_HZ = 60
FRAME_SIZES_PX = ((640, 400), (1280, 800), (3840, 2160))


class SceneVariant(NamedTuple):
    name: str
    has_subject: bool = True
    has_glints: bool = True
    has_flicker: bool = False


SCENE_VARIANTS = (
    SceneVariant("Face"),
    SceneVariant("Face without glints", has_glints=False),
    SceneVariant("No face", has_subject=False),
    SceneVariant("No face, flickering ambient light", has_subject=False, has_flicker=True),
)


def render_frames(rig: Rig, scene_variant: SceneVariant, duration_s: float) -> list[Frame]:
    """Return the frames of `duration_s`, repeated forwards and backwards twice, because rendering more large frames
    would exhaust the memory.
    """
    simulator = Simulator(rig, actors=None if scene_variant.has_subject else [])
    simulator.glint_gain = float(scene_variant.has_glints)
    ambient_levels = np.random.default_rng(0).random(math.ceil(duration_s * RATE_HZ)).tolist()
    images = []
    for index, ambient_level in enumerate(ambient_levels):
        if scene_variant.has_flicker:
            simulator.ambient = ambient_level
        images.append(simulator.render(index / RATE_HZ).pixels)
    return [Frame(image, index / RATE_HZ, index) for index, image in enumerate(2 * (images + images[::-1]))]


def measure_frame_ms(rig: Rig, frames: list[Frame]) -> float:
    pipeline = Pipeline(rig)
    pipeline.warm_up()
    return profile_pipeline(pipeline, frames).cpu_ms_per_frame


def measure_variant_ms(
    scene_variant: SceneVariant, rigs: list[Rig], duration_s: float, repeat_count: int
) -> list[float]:
    """Return the minimum CPU time per frame for each of `rigs`.

    Their runs are interleaved to equalize the system load.
    """
    rig_frame_pairs = [
        (rig, render_frames(rig, scene_variant, duration_s)) for rig in show_progress(rigs, scene_variant.name)
    ]
    times_ms = [[measure_frame_ms(rig, frames) for rig, frames in rig_frame_pairs] for _ in range(repeat_count)]
    return np.min(times_ms, axis=0).tolist()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_duration_option(parser, "--seconds", 3, "the rendered duration, which is played four times")
    add_count_option(parser, "--repeats", 5, "report the minimum of N measurements")


def run(options: argparse.Namespace) -> None:
    pin_to_one_core()
    rigs = [resize_camera(load_rig(KIOSK_RIG), size_px) for size_px in FRAME_SIZES_PX]
    print_table_header("Scene", *(f"{width}x{height}, ms" for width, height in FRAME_SIZES_PX), "Largest / smallest")
    for scene_variant in SCENE_VARIANTS:
        times_ms = measure_variant_ms(scene_variant, rigs, options.seconds, options.repeats)
        print_table_row(
            scene_variant.name, *(f"{time_ms:.3f}" for time_ms in times_ms), f"{times_ms[-1] / times_ms[0]:.2f}"
        )
