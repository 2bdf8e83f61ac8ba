"""Measures the CPU time and peak memory of the file readers on typical, tenfold and worst-case inputs."""

import argparse
import contextlib
import tempfile
import time
import timeit
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.options import add_count_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.analysis.feature_table import read_feature_table
from gazed.calibration.targets import read_targets
from gazed.daemon.config import load_config
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.rig import load_rig

SURFACE_TEMPLATE = (
    "[[surfaces]]\nname = 's{}'\ntop_left_mm = [0, 9, 0]\ntop_right_mm = [9, 9, 0]\nbottom_left_mm = [0, 0, 0]\n"
)
DRIVER_PROFILE_TEMPLATE = "[[attention.driver.profiles]]\nname = 'p{}'\nsleep_s = 2.5\n"


class ReaderCase(NamedTuple):
    name: str
    read_file: Callable[[Path], object]
    content: str
    is_valid: bool = True


def make_rig_toml(surface_count: int) -> str:
    return KIOSK_RIG.read_text() + "".join(map(SURFACE_TEMPLATE.format, range(surface_count - 1)))


def make_config_toml(profile_count: int) -> str:
    return "rig = 'rig.toml'\n" + "".join(map(DRIVER_PROFILE_TEMPLATE.format, range(profile_count)))


def make_targets_csv(row_count: int) -> str:
    header = "first_frame,last_frame,x_mm,y_mm,z_mm\n"
    return header + "".join(f"{index},{index},-20.5,11.5,0\n" for index in range(row_count))


def make_features_csv(frame_count: int) -> str:
    header = "frame,time_s,eye,pupil_x,pupil_y,glint0_x,glint0_y,glint1_x,glint1_y\n"
    coordinates_csv = ",782.367,383.096" * 3
    return header + "".join(
        f"{index},{index / 60:.4f},{eye_name}{coordinates_csv}\n"
        for index in range(frame_count)
        for eye_name in ("left", "right")
    )


def consume_feature_table(path: Path) -> None:
    deque(read_feature_table(path, led_count=2), maxlen=0)


def generate_cases() -> Iterator[ReaderCase]:
    for item_count in (6, 60):
        yield ReaderCase(f"Rig, {item_count} surfaces", load_rig, make_rig_toml(item_count))
    for item_count in (1, 10):
        yield ReaderCase(f"Configuration, {item_count} driver profiles", load_config, make_config_toml(item_count))
    for item_count in (2000, 20_000):
        yield ReaderCase(f"Targets, {item_count} rows", read_targets, make_targets_csv(item_count))
    for item_count in (3600, 36_000):
        yield ReaderCase(f"Features, {item_count} frames", consume_feature_table, make_features_csv(item_count))
    yield ReaderCase("Worst-case TOML: 1 MB of numbers", load_rig, "a = [" + "1," * 500_000 + "]", is_valid=False)
    long_lines = ("a,b;c\td|" * 8000 + "\n") * 51
    yield ReaderCase("Worst-case table: 51 lines of 64 kB, no header", read_targets, long_lines, is_valid=False)


def measure_reader(benchmark_case: ReaderCase, path: Path, repeat_count: int) -> tuple[float, float]:
    """Return the minimum CPU time in ms and the peak allocated memory in MB."""

    def read_ignoring_errors() -> None:
        with contextlib.suppress(GazedError):
            benchmark_case.read_file(path)

    path.write_text(benchmark_case.content)
    if benchmark_case.is_valid:
        # Raises if the file is rejected, so that an early error is never timed as a full read.
        benchmark_case.read_file(path)
    cpu_time_s = min(timeit.repeat(read_ignoring_errors, timer=time.process_time, number=1, repeat=repeat_count))
    tracemalloc.start()
    read_ignoring_errors()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return 1000 * cpu_time_s, peak_bytes / 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--repeats", 3, "report the minimum of N measurements")


def run(options: argparse.Namespace) -> None:
    print_table_header("File", "CPU, ms", "Peak memory, MB")
    with tempfile.NamedTemporaryFile() as file:
        for benchmark_case in generate_cases():
            cpu_time_ms, peak_mb = measure_reader(benchmark_case, Path(file.name), options.repeats)
            print_table_row(benchmark_case.name, f"{cpu_time_ms:.1f}", f"{peak_mb:.1f}")
