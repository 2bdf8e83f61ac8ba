"""Measures the CPU time, wall time (in parentheses) and peak memory of each command, on simulated input of three sizes.

The large input is ten times the typical size, or the largest size that the command accepts. Child processes are
included.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.speed.command_runner import generate_input, measure_command
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG

SIZE_NAMES = ("small", "usual", "large")
ITEM_COUNTS_BY_INPUT_KIND = {
    "video": (54, 540, 5400),
    "frames": (54, 540, 5400),
    "features": (54, 5400, 54_000),
    "eye_images": (10, 200, 2000),
    "face_images": (10, 100, 1000),
    "crops": (10, 200, 2000),
    "boards": (16, 32, 100),  # the number of lens images, and also of mirror images
    "surfaces": (1, 3, 30),
    "simulator_config": (1, 6, 60),  # seconds
}


class CommandCase(NamedTuple):
    name: str
    input_kind: str | None  # a case without an input runs for the first size only
    command_template: str


COMMAND_CASES = [
    CommandCase("--help", None, "gazed --help"),
    CommandCase("track --help", None, "gazed track --help"),
    CommandCase("models fetch", None, "gazed models fetch"),
    CommandCase("demo", None, "gazed demo --scene cabin --seconds 0.01"),
    CommandCase("analyze video", "video", "gazed analyze video.avi --rig {rig} -o analysis"),
    CommandCase("track video", "video", "gazed track video.avi --rig {rig} -o gaze.csv"),
    CommandCase("track frames", "frames", "gazed track frames --rig {rig} -o gaze.csv"),
    CommandCase("track features", "features", "gazed track features.csv --rig {rig} -o gaze.csv"),
    CommandCase("calibrate video", "video", "gazed calibrate video.avi --rig {rig} --targets targets.csv -o me.json"),
    CommandCase(
        "calibrate features", "features", "gazed calibrate features.csv --rig {rig} --targets targets.csv -o me.json"
    ),
    CommandCase("validate video", "video", "gazed validate video.avi --rig {rig} --targets targets.csv -o page.html"),
    CommandCase(
        "validate features", "features", "gazed validate features.csv --rig {rig} --targets targets.csv -o page.html"
    ),
    CommandCase("inspect eyes", "eye_images", "gazed inspect eyes images -o eyes.csv"),
    CommandCase("inspect eyes --draw", "eye_images", "gazed inspect eyes images -o eyes.csv --draw overlays"),
    CommandCase("inspect faces", "face_images", "gazed inspect faces images -o faces.csv"),
    CommandCase("doctor", "simulator_config", "gazed doctor --config gazed.toml --seconds {count}"),
    CommandCase("keys", None, "gazed-tools keys desk --folder keys"),
    CommandCase("plan", "surfaces", "gazed-tools plan rig.toml"),
    CommandCase("measure boards", None, "gazed-tools measure boards boards"),
    CommandCase(
        "measure rig",
        "boards",
        "gazed-tools measure rig --rig {rig} --lens lens --mirror mirror --glass-mm 3 -o measured.toml",
    ),
    CommandCase(
        "adapt collect",
        "video",
        "gazed-tools adapt collect crops --person subject --rig {rig} --source video.avi --shots 9999",
    ),
    CommandCase("adapt propose", "crops", "gazed-tools adapt propose crops"),
]
TRAINING_CASES = [
    CommandCase("adapt train", "crops", "gazed-tools adapt train crops --minutes 0.02"),
    CommandCase("adapt export", "crops", "gazed-tools adapt export crops -o weights --even-if-worse"),
    CommandCase("train", None, "gazed-tools train -o weights --minutes 0.02"),
    CommandCase("search", None, "gazed-tools search -o search --minutes 0.02"),
    CommandCase("train-appearance", None, "gazed-tools train-appearance -o model.npz --people 20"),
    CommandCase("train-faces", None, "gazed-tools train-faces -o patterns.npz"),
]


def measure_case(benchmark_case: CommandCase, size_name: str, input_root: Path) -> str:
    """Return the table cell of `benchmark_case`.

    Its input is generated under `input_root` unless that input already exists.
    """
    with tempfile.TemporaryDirectory() as empty_directory:
        working_directory = Path(empty_directory)
        item_count = None
        if benchmark_case.input_kind:
            working_directory = input_root / size_name / benchmark_case.input_kind
            item_count = ITEM_COUNTS_BY_INPUT_KIND[benchmark_case.input_kind][SIZE_NAMES.index(size_name)]
            if not working_directory.exists():
                generate_input(working_directory, benchmark_case.input_kind, item_count)
        command = [
            argument.format(rig=KIOSK_RIG, count=item_count) for argument in benchmark_case.command_template.split()
        ]
        resource_usage = measure_command(command, working_directory)
    prefix = f"{item_count}: " if item_count else ""
    return f"{prefix}{resource_usage.cpu_s:.2f} s ({resource_usage.wall_s:.1f}), {resource_usage.peak_memory_mb:.0f} MB"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", default=[""], help="run the cases whose name contains TEXT"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZE_NAMES, default=SIZE_NAMES)
    parser.add_argument("--training", action="store_true", help="also run the trainers; needs PyTorch, takes minutes")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="cache the generated inputs in this directory")


def run(options: argparse.Namespace) -> None:
    available_cases = COMMAND_CASES + TRAINING_CASES if options.training else COMMAND_CASES
    selected_cases = [
        benchmark_case
        for benchmark_case in available_cases
        if any(name_filter in benchmark_case.name for name_filter in options.only)
    ]
    if not selected_cases:
        raise GazedError(
            f"--only matches none of the cases: {', '.join(benchmark_case.name for benchmark_case in available_cases)}"
        )
    print_table_header("Command", *map(str.capitalize, options.sizes))
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_root = (options.keep or Path(temporary_directory)).absolute()
        for benchmark_case in selected_cases:
            cells = [
                measure_case(benchmark_case, size_name, input_root)
                if benchmark_case.input_kind or size_name == options.sizes[0]
                else ""
                for size_name in options.sizes
            ]
            print_table_row(f"`{benchmark_case.name}`", *cells)
