"""Runs the daemon in a child process, and measures its latency and memory from outside."""

import argparse
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common.options import add_duration_option, parse_positive_float
from gazed.client import Client

GAZED_COMMAND = [sys.executable, "-m", "gazed"]
SPAWN_CONTEXT = multiprocessing.get_context("spawn")
WORKER_STARTUP_S = 1.5
DAEMON_STARTUP_TIMEOUT_S = 120


class RunningDaemon(NamedTuple):
    pid: int
    publish_endpoint: str
    control_endpoint: str

    @property
    def endpoint_arguments(self) -> list[str]:
        return ["--publish", self.publish_endpoint, "--control", self.control_endpoint]


class MemoryUsage(NamedTuple):
    peak_resident_mb: float  # includes file-backed pages, such as library code
    private_mb: float  # anonymous resident memory, at the time of the measurement

    def __str__(self) -> str:
        return f"peak resident {self.peak_resident_mb:.0f} MB, private {self.private_mb:.0f} MB"


def read_memory_status_mb(pid: int) -> dict[str, float]:
    """Return the memory fields of /proc/`pid`/status, by name."""
    status = Path(f"/proc/{pid}/status").read_text()
    return {name: int(size_kb) / 1024 for name, size_kb in re.findall(r"(\w+):\s*(\d+) kB", status)}


def read_memory_usage(pid: int) -> MemoryUsage:
    """Return the memory usage of `pid`, and reset its peak so that each result covers the interval since the previous
    call.
    """
    memory_mb = read_memory_status_mb(pid)
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return MemoryUsage(memory_mb["VmHWM"], memory_mb["RssAnon"])


@contextmanager
def run_in_subprocess(target: Callable[..., None], *arguments: object) -> Iterator[None]:
    process = SPAWN_CONTEXT.Process(target=target, args=arguments)
    process.start()
    try:
        time.sleep(WORKER_STARTUP_S)
        yield
        assert process.is_alive(), f"{target.__name__} exited early with status {process.exitcode}"
    finally:
        process.kill()


@contextmanager
def run_daemon_process(arguments: Sequence[str], config_text: str = "") -> Iterator[RunningDaemon]:
    """Run `gazed run` with `arguments`, and with its state directory and endpoints in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        publish_endpoint = f"ipc://{directory}/gaze"
        control_endpoint = f"ipc://{directory}/control"
        config_path = Path(directory, "gazed.toml")
        config_path.write_text(config_text)
        path_arguments = [
            *("--config", str(config_path), "--state-dir", directory),
            *("--publish", publish_endpoint, "--control", control_endpoint),
        ]
        process = subprocess.Popen([*GAZED_COMMAND, "run", *arguments, *path_arguments])
        try:
            yield RunningDaemon(process.pid, publish_endpoint, control_endpoint)
        finally:
            process.terminate()
            process.wait()


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", metavar="VIDEO")
    parser.add_argument("rig", metavar="RIG")
    parser.add_argument("--fps", type=parse_positive_float, default=120, help="the playback rate (default: 120)")
    add_duration_option(parser, "--seconds", 10, "the duration of each measurement")


def run_video_daemon(options: argparse.Namespace, config_text: str = "") -> AbstractContextManager[RunningDaemon]:
    """Run a daemon that plays `options.video` in a loop."""
    arguments = ["--source", options.video, "--loop", "--fps", str(options.fps), "--rig", options.rig]
    return run_daemon_process(arguments, config_text)


def measure_stream_latency(label: str, client: Client, duration_s: float, rate_hz: float) -> None:
    latencies_ms = []
    with client.samples() as samples:
        end_s = next(samples).time_s + duration_s
        while (sample := next(samples)).time_s < end_s:
            if sample.frame is not None:
                latencies_ms.append(1000 * (time.monotonic() - sample.time_s))
    missed_fraction = max(1 - (len(latencies_ms) + 1) / (duration_s * rate_hz), 0)
    median_latency_ms, p99_ms = np.percentile(latencies_ms, [50, 99])
    print(
        f"{label}: frame-to-subscriber latency {median_latency_ms:.2f} ms, 99th percentile {p99_ms:.2f} ms, "
        f"missed frames {missed_fraction:.2%}"
    )


def measure_timer_latency(duration_s: float, rate_hz: float) -> None:
    """Measure the machine's wake-up latency, which is part of every stream latency."""
    latencies_ms = []
    for _ in range(round(duration_s * rate_hz)):
        deadline_s = time.monotonic() + 1 / rate_hz
        time.sleep(1 / rate_hz)
        latencies_ms.append(1000 * (time.monotonic() - deadline_s))
    median_latency_ms, p99_ms = np.percentile(latencies_ms, [50, 99])
    print(f"timer wake-up latency {median_latency_ms:.2f} ms, 99th percentile {p99_ms:.2f} ms")
