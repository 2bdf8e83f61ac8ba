"""Measures the time from the start of each client command to its first output line, against a simulator daemon."""

import argparse
import os
import shlex
import signal
import subprocess
import time

from benchmarks.common.live_daemon import DAEMON_STARTUP_TIMEOUT_S, GAZED_COMMAND, run_daemon_process
from benchmarks.common.options import add_count_option
from benchmarks.common.tables import print_table_header, print_table_row
from gazed.client import Client
from gazed.errors import GazedError

CLIENT_COMMAND_LINES = ("ctl status", "watch", "console --port 0", "bridge websocket --port 0", "bridge pupil --port 0")


def measure_first_line_s(command: list[str]) -> tuple[float, float]:
    """Return the wall time and the CPU time until `command` prints its first line."""
    start_s = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not (process.stdout and process.stdout.readline()):
            raise GazedError(f"{shlex.join(command)} exited without output")
        wall_time_s = time.monotonic() - start_s
        os.kill(process.pid, signal.SIGKILL)  # `process.kill` would reap an exited child, and its usage would be lost
        _, _, resource_usage = os.wait4(process.pid, 0)
    return wall_time_s, resource_usage.ru_utime + resource_usage.ru_stime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_count_option(parser, "--repeats", 5, "report the minimum of N measurements")


def run(options: argparse.Namespace) -> None:
    with run_daemon_process(["--source", "simulator"]) as daemon:
        next(Client(daemon.publish_endpoint).samples(silence_s=DAEMON_STARTUP_TIMEOUT_S))
        print_table_header(f"Command, minimum of {options.repeats}", "Wall time, s", "CPU time, s")
        for command_line in CLIENT_COMMAND_LINES:
            command = [*GAZED_COMMAND, *command_line.split(), *daemon.endpoint_arguments]
            wall_times_s, cpu_times_s = zip(
                *(measure_first_line_s(command) for _ in range(options.repeats)), strict=True
            )
            print_table_row(f"`gazed {command_line}`", f"{min(wall_times_s):.2f}", f"{min(cpu_times_s):.2f}")
