"""Measures a daemon process: startup time, `gazed ctl status`, memory, and stream latency under load."""

import argparse
import asyncio
import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import aiohttp
import numpy as np

from benchmarks.common.live_daemon import (
    DAEMON_STARTUP_TIMEOUT_S,
    GAZED_COMMAND,
    RunningDaemon,
    add_video_arguments,
    measure_stream_latency,
    measure_timer_latency,
    read_memory_usage,
    run_in_subprocess,
    run_video_daemon,
)
from gazed.client import Client


async def request_previews(url: str) -> None:
    """Generate the load of the console's page: receive every topic, and request previews continuously."""
    origin = "http://" + urlsplit(url).netloc
    async with aiohttp.ClientSession() as session, session.ws_connect(url + "stream", origin=origin) as websocket:
        while True:
            await websocket.send_json({"id": 1, "method": "preview", "params": {}})
            while not (message := await websocket.receive_str()).startswith("reply "):
                pass
            assert "result" in json.loads(message.partition(" ")[2])
            await asyncio.sleep(1 / 60)


def simulate_console_page(url: str) -> None:
    asyncio.run(request_previews(url))


@contextmanager
def run_console(daemon: RunningDaemon) -> Iterator[None]:
    command = [*GAZED_COMMAND, "console", "--port", "0", *daemon.endpoint_arguments]
    console_process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert console_process.stdout
    try:
        with run_in_subprocess(simulate_console_page, console_process.stdout.readline().strip()):
            yield
    finally:
        console_process.terminate()
        console_process.wait()


def calibrate_repeatedly(control_endpoint: str) -> None:
    client = Client(control=control_endpoint)
    while True:
        client.call("calibration.start")
        for screen_fraction in itertools.product((0.1, 0.5, 0.9), repeat=2):
            client.call("calibration.target", fraction=screen_fraction)
            time.sleep(0.15)
        client.call("calibration.finish")


def measure_ctl_duration(control_endpoint: str) -> None:
    command = [*GAZED_COMMAND, "ctl", "status", "--control", control_endpoint]
    durations_s = []
    for _ in range(5):
        start_s = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        durations_s.append(time.monotonic() - start_s)
    print(f"gazed ctl status: {np.median(durations_s):.3f} s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_video_arguments(parser)


def run(options: argparse.Namespace) -> None:
    measure_timer_latency(options.seconds / 2, options.fps)
    start_s = time.monotonic()
    with run_video_daemon(options, "[recording]\nallow_frames = true\n") as daemon:
        client = Client(daemon.publish_endpoint, daemon.control_endpoint)

        def measure_condition(label: str) -> None:
            measure_stream_latency(label, client, options.seconds, options.fps)
            print(f"  {read_memory_usage(daemon.pid)}")

        next(client.samples(silence_s=DAEMON_STARTUP_TIMEOUT_S))
        print(f"first sample: {time.monotonic() - start_s:.2f} s")
        measure_ctl_duration(daemon.control_endpoint)
        measure_condition("no load")
        for label, with_frames in (("recording", False), ("recording frames", True)):
            client.call("recording.start", frames=with_frames)
            measure_condition(label)
            status = client.call("recording.stop")
            bytes_per_tick = status["size_bytes"] / status["samples"]
            print(f"  {bytes_per_tick:.0f} bytes per tick, {status['skipped_frames']} frames skipped")
        with run_in_subprocess(calibrate_repeatedly, daemon.control_endpoint):
            measure_condition("calibrating")
        with run_console(daemon):
            measure_condition("console")
