"""Runs commands in child processes and measures their resource usage.

A child's peak memory is initialized to its parent's peak memory. Therefore this module and its callers import no
numeric library, and a separate process generates the inputs.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gazed.errors import GazedError

REPOSITORY_ROOT = Path(__file__).parents[2]


class CommandUsage(NamedTuple):
    cpu_s: float  # includes the command's child processes
    wall_s: float
    peak_memory_mb: float  # of the largest process


def generate_input(directory: Path, input_kind: str, item_count: int) -> None:
    """Create `directory` with an input of `input_kind`, which is a key of `command_inputs.INPUT_WRITERS`."""
    command = [sys.executable, "-m", "benchmarks.speed.command_inputs", str(directory), input_kind, str(item_count)]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)


def measure_command(command: Sequence[str], working_directory: Path) -> CommandUsage:
    """Run `command` and return its resource usage.

    `command[0]` names a script in the interpreter's directory, such as `gazed`.
    """
    executable_path = Path(sys.executable).with_name(command[0])
    with tempfile.TemporaryFile("w+") as output_file:
        start_s = time.monotonic()
        process = subprocess.Popen(
            [executable_path, *command[1:]], cwd=working_directory, stdout=output_file, stderr=output_file
        )
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
        wall_time_s = time.monotonic() - start_s
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode:
            output_file.seek(0)
            raise GazedError(f"{shlex.join(command)} exited with status {process.returncode}:\n{output_file.read()}")
    return CommandUsage(resource_usage.ru_utime + resource_usage.ru_stime, wall_time_s, resource_usage.ru_maxrss / 1024)
