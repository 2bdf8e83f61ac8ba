"""Runs a benchmark through its entry point."""

import subprocess
import sys

from benchmarks.speed.command_runner import REPOSITORY_ROOT


def run_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
