"""Measures the stream latency of one of 100 subscribers, some stalled and some reconnecting, under request floods.

On a small machine, use an uncompressed video: decoding a lossless one at 120 Hz takes more than half a core.
"""

import argparse
import itertools
import os
import re
import time
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import NamedTuple

import zmq

from benchmarks.common.live_daemon import (
    DAEMON_STARTUP_TIMEOUT_S,
    SPAWN_CONTEXT,
    add_video_arguments,
    measure_stream_latency,
    measure_timer_latency,
    read_memory_usage,
    run_in_subprocess,
    run_video_daemon,
)
from gazed.client import Client
from gazed.protocol.jsonrpc import encode_request

# With the measured subscriber, these total 100.
READING_SUBSCRIBER_COUNT = 69
STALLED_SUBSCRIBER_COUNT = 20
RECONNECTING_SUBSCRIBER_COUNT = 10
RECONNECT_INTERVAL_S = 0.1
LOAD_NICENESS = 5  # the systemd unit gives the daemon this much priority over other processes
SEQUENCE_PATTERN = re.compile(rb'"sequence":(\d+)')
AREAS = [{"name": str(index), "left": 0, "top": 0, "width": 1, "height": 1} for index in range(256)]


class RequestFlood(NamedTuple):
    message_parts: list[bytes]
    connection_count: int = 1


FLOODS = {
    "status calls": RequestFlood([encode_request("status", {})]),
    "batches of 16 calls": RequestFlood([b"[%b]" % b",".join([encode_request("calibration.forget", {})] * 16)]),
    "calls with 256 areas": RequestFlood([encode_request("areas.set", {"areas": AREAS})]),
    "preview calls": RequestFlood([encode_request("preview", {})]),
    "64 kB requests, 100 connections": RequestFlood([encode_request("driver.profiles", {}).ljust(65_536)], 100),
    "32 MB requests, 4 connections": RequestFlood([b" " * 32_000_000], 4),
    "messages of 100,000 parts": RequestFlood([b"x"] * 100_000),
}


def connect_subscriber(endpoint: str, high_water_mark: int = 1000) -> zmq.Socket:
    socket: zmq.Socket = zmq.Context.instance().socket(zmq.SUB)
    socket.rcvhwm = high_water_mark
    socket.linger = 0
    socket.subscribe(b"gaze ")
    socket.connect(endpoint)
    return socket


def run_subscribers(endpoint: str, lost_sample_count: Synchronized) -> None:
    """Run stalled, reading and reconnecting subscribers.

    The reading ones drain their queues only every `RECONNECT_INTERVAL_S`, to minimize their CPU load.
    """
    os.nice(LOAD_NICENESS)
    _stalled_subscribers = [connect_subscriber(endpoint, high_water_mark=1) for _ in range(STALLED_SUBSCRIBER_COUNT)]
    last_sequences: dict[zmq.Socket, int | None] = {
        connect_subscriber(endpoint): None for _ in range(READING_SUBSCRIBER_COUNT)
    }
    while True:
        transient_subscribers = [connect_subscriber(endpoint) for _ in range(RECONNECTING_SUBSCRIBER_COUNT)]
        time.sleep(RECONNECT_INTERVAL_S)
        for socket in transient_subscribers:
            socket.close()
        for socket in last_sequences:
            while socket.get(zmq.EVENTS):
                sequence_match = SEQUENCE_PATTERN.search(socket.recv())
                assert sequence_match, "a sample has no sequence number"
                sequence_number = int(sequence_match[1])
                if (last_sequence := last_sequences[socket]) is not None:
                    lost_sample_count.value += sequence_number - last_sequence - 1
                last_sequences[socket] = sequence_number


def send_flood(endpoint: str, flood_name: str) -> None:
    """Send requests continuously, and never read a response."""
    os.nice(LOAD_NICENESS)
    flood = FLOODS[flood_name]
    sockets: list[zmq.Socket] = [zmq.Context.instance().socket(zmq.DEALER) for _ in range(flood.connection_count)]
    for socket in sockets:
        socket.sndhwm = socket.rcvhwm = 2
        socket.connect(endpoint)
    for socket in itertools.cycle(sockets):
        socket.send_multipart(flood.message_parts, copy=False)


def read_cpu_time_s(pid: int) -> float:
    user_and_system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, user_and_system_ticks)) / os.sysconf("SC_CLK_TCK")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    add_video_arguments(parser)


def run(options: argparse.Namespace) -> None:
    measure_timer_latency(options.seconds / 2, options.fps)
    with run_video_daemon(options) as daemon:
        client = Client(daemon.publish_endpoint, daemon.control_endpoint, timeout_s=60)
        lost_sample_count = SPAWN_CONTEXT.Value("q", 0, lock=False)

        def measure_condition(label: str) -> None:
            start_cpu_s = read_cpu_time_s(daemon.pid)
            measure_stream_latency(label, client, options.seconds, options.fps)
            cpu_fraction = (read_cpu_time_s(daemon.pid) - start_cpu_s) / options.seconds
            call_start_s = time.monotonic()
            client.call("status")
            call_duration_ms = 1000 * (time.monotonic() - call_start_s)
            print(f"  daemon: {cpu_fraction:.0%} of a core, {read_memory_usage(daemon.pid)}")
            print(
                f"  samples lost by other subscribers: {lost_sample_count.value}; "
                f"status call: {call_duration_ms:.0f} ms"
            )

        next(client.samples(silence_s=DAEMON_STARTUP_TIMEOUT_S))
        read_memory_usage(daemon.pid)  # resets the peak of the startup
        measure_condition("no load")
        with run_in_subprocess(run_subscribers, daemon.publish_endpoint, lost_sample_count):
            measure_condition("100 subscribers")
            for flood_name in FLOODS:
                with run_in_subprocess(send_flood, daemon.control_endpoint, flood_name):
                    measure_condition(f"100 subscribers and a flood of {flood_name}")
