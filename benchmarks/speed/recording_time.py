"""Measures the CPU time and peak memory of each command that reads a recording."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common.options import parse_positive_int
from benchmarks.common.tables import print_table_header, print_table_row
from benchmarks.speed.command_runner import generate_input, measure_command

OUTPUT_NAMES_BY_COMMAND = {
    "report": "report.html",
    "export": "samples.csv",
    "export --table events": "events.csv",
    "export --format bids": "bids",
    "track": "tracked.csv",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "--minutes", type=parse_positive_int, nargs="+", default=[10, 100], help="the recordings' durations, at 60 Hz"
    )


def run(options: argparse.Namespace) -> None:
    print_table_header("Command", "Minutes", "CPU, s", "Peak memory, MB")
    for duration_min in options.minutes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory, "input")
            generate_input(directory, "recording", duration_min)
            (recording_path,) = directory.glob("*.mcap")
            for command, output_name in OUTPUT_NAMES_BY_COMMAND.items():
                resource_usage = measure_command(
                    ["gazed", *command.split(), recording_path.name, "-o", output_name], directory
                )
                print_table_row(
                    f"`{command}`", duration_min, f"{resource_usage.cpu_s:.1f}", f"{resource_usage.peak_memory_mb:.0f}"
                )
