"""Measures every control method of a daemon with the simulator as its source, with typical and tenfold input sizes.

"Blocking" is the longest CPU time that the loop's thread spent on the call between two ticks. "Next tick" is the CPU
time of the first tick after the response, which includes any work that the call deferred. Each figure is a median.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, NamedTuple

import msgspec
import zmq

from gazed.daemon.config import load_config
from gazed.daemon.handlers.preview import PreviewHandler
from gazed.daemon.loop import Daemon
from gazed.daemon.systemd import SystemdNotifier
from gazed.protocol.jsonrpc import encode_request

REPEAT_COUNT = 7
OVERHEAD_MEASUREMENT_S = 5.0
GRID_FRACTIONS = [(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)]


class CallTiming(NamedTuple):
    blocking_s: float
    next_tick_s: float
    round_trip_s: float


def instrument_method(instance: object, method_name: str) -> list[float]:
    """Wrap a method of `instance`, and return the list to which each call appends its thread CPU time."""
    method = getattr(instance, method_name)
    cpu_times_s = []

    def call_and_measure(*arguments: object) -> Any:
        start_s = time.thread_time()
        result = method(*arguments)
        cpu_times_s.append(time.thread_time() - start_s)
        return result

    setattr(instance, method_name, call_and_measure)
    return cpu_times_s


class ControlBenchmark:
    """Runs the daemon's loop on the calling thread, so that it can read that thread's CPU clock."""

    def __init__(self, daemon: Daemon, stack: ExitStack) -> None:
        self.daemon = daemon
        self.timings: dict[tuple[str, str], list[CallTiming]] = defaultdict(list)  # by method and input label
        self.control_times_s = instrument_method(daemon.control_server, "process_requests")
        self._tick_times_s = instrument_method(daemon, "process_tick")
        self._socket: zmq.Socket = stack.enter_context(zmq.Context.instance().socket(zmq.REQ))
        self._socket.connect(daemon.config.control.endpoint)

    def measure_call(self, method: str, input_label: str | None = "", /, **params: Any) -> Any:
        """Call `method`, record its timing under `input_label` unless that is None, and return the response."""
        return self.measure_request(method, input_label, encode_request(method, params))

    def repeat_call(self, method: str, input_label: str = "", /, **params: Any) -> None:
        for _ in range(REPEAT_COUNT):
            self.measure_call(method, input_label, **params)

    def measure_request(self, label: str, input_label: str | None, request: bytes) -> Any:
        """Send `request` and measure its timing.

        The request must fail if and only if `label` starts with "rejected".
        """
        first_index = len(self.control_times_s)
        start_s = time.monotonic()
        self._socket.send(request)
        while not self._socket.poll(1):
            self.daemon.run_iteration()
        response_body = self._socket.recv()
        round_trip_s = time.monotonic() - start_s
        blocking_time_s = max(self.control_times_s[first_index:])
        self._tick_times_s.clear()
        while not self._tick_times_s:
            self.daemon.run_iteration()
        if input_label is not None:
            self.timings[label, input_label].append(CallTiming(blocking_time_s, self._tick_times_s[0], round_trip_s))
        response = msgspec.json.decode(response_body)
        assert ("error" in response) == label.startswith("rejected"), response
        return response

    def fixate_target(self, fraction: tuple[float, float], duration_s: float) -> None:
        self.measure_call("simulator.look_at", point_mm=self.daemon.pipeline.rig.surfaces[0].point_mm(*fraction))
        self.run_loop(duration_s)

    def run_loop(self, duration_s: float) -> None:
        end_s = time.monotonic() + duration_s
        while time.monotonic() < end_s:
            self.daemon.run_iteration()


def measure_tick_overhead(benchmark: ControlBenchmark) -> None:
    """Measure the CPU time of the loop's steps other than tracking.

    The steps are timed in the running loop, so the CPU caches are in the state that processing a frame leaves.
    """
    daemon = benchmark.daemon
    times_by_step = {
        "subscriber limits": instrument_method(daemon.publisher, "enforce_limits"),
        "attention": instrument_method(daemon.pipeline, "detect_events"),
        "preview": instrument_method(PreviewHandler, "capture_if_requested"),
        "control socket": benchmark.control_times_s,
        "status": instrument_method(daemon.status_reporter, "get_status"),
    }
    print("| Mean CPU time per call, ms | " + " | ".join(times_by_step) + " |")
    print("|---" * (len(times_by_step) + 1) + "|")
    load_generators = {
        "No requests": lambda: benchmark.run_loop(0.1),
        "Continuous previews": lambda: benchmark.measure_call("preview", None),
    }
    for label, apply_load in load_generators.items():
        for times_s in times_by_step.values():
            times_s.clear()
        end_s = time.monotonic() + OVERHEAD_MEASUREMENT_S
        while time.monotonic() < end_s:
            apply_load()
        cells = [f"{1000 * statistics.mean(times_s):.3f}" for times_s in times_by_step.values()]
        print(f"| {label} | {' | '.join(cells)} |")
    print()


def measure_basic_methods(benchmark: ControlBenchmark) -> None:
    for method in ("status", "clock", "rig", "methods", "preview", "driver.profiles", "integrity.reset"):
        benchmark.repeat_call(method)
    benchmark.repeat_call("leds.set", power="auto")
    benchmark.repeat_call("exposure.set", gain="auto")
    benchmark.repeat_call("gravity.set", direction=None)
    benchmark.repeat_call("driver.use", name="standard")
    benchmark.repeat_call("driver.speed", speed_kmh=50)
    requests_by_label = {
        ("batch", "16 calls"): b"[%b]" % b",".join([encode_request("calibration.forget", {})] * 16),
        ("rejected: unknown key", "4,000 values"): encode_request("hint", {"x": [[]] * 4000}),
    }
    for input_label, payload_text in (("", "x"), ("60 kB", "x" * 60_000)):
        requests_by_label["rejected: unknown method", input_label] = encode_request(f"calibration.{payload_text}", {})
        requests_by_label["rejected: unknown key", input_label] = encode_request("hint", {payload_text: 1})
    for (label, input_label), request in requests_by_label.items():
        for _ in range(REPEAT_COUNT):
            benchmark.measure_request(label, input_label, request)


def measure_kiosk_methods(benchmark: ControlBenchmark) -> None:
    for area_count in (25, 250):
        for page in range(REPEAT_COUNT):
            names = [f"{page} {index}" for index in range(area_count)]
            areas = [{"name": name, "left": 0, "top": 0, "width": 1, "height": 1} for name in names]
            benchmark.measure_call("areas.set", f"{area_count} areas", areas=areas)
        benchmark.repeat_call("areas.totals", f"{REPEAT_COUNT} pages of {area_count}")
    for index, screen_fraction in zip(range(44), itertools.cycle(GRID_FRACTIONS)):
        benchmark.fixate_target(screen_fraction, 0.4)
        input_label = "up to 4 stored" if index < 4 else "40 stored" if index >= 37 else None
        benchmark.measure_call("hint", input_label, fraction=screen_fraction)


def measure_calibration_methods(benchmark: ControlBenchmark) -> None:
    for targets_per_point, target_duration_s in ((1, 1.0), (10, 0.1)):
        target_count = len(GRID_FRACTIONS) * targets_per_point
        input_label = f"{target_count} targets"
        benchmark.repeat_call("calibration.start")
        for screen_fraction in GRID_FRACTIONS:
            benchmark.fixate_target(screen_fraction, 0.3)
            for _ in range(targets_per_point):
                benchmark.measure_call("calibration.target", input_label, fraction=screen_fraction)
                benchmark.run_loop(target_duration_s)
            benchmark.measure_call("status", f"collecting {input_label}")
            benchmark.measure_call("calibration.pause", input_label)
        for _ in range(3):
            benchmark.measure_call("calibration.redo", input_label, target=target_count - 1)
            benchmark.run_loop(target_duration_s)
            assert benchmark.measure_call("calibration.finish", input_label, pin=True)["result"]["accepted"]
        benchmark.measure_call("calibration.cancel", input_label)
    measure_store_methods(benchmark, "profile", (10, 100))
    benchmark.repeat_call("calibration.forget")


def measure_zone_methods(benchmark: ControlBenchmark) -> None:
    two_zones = GRID_FRACTIONS[::8]
    twenty_zones = list(itertools.product((-0.8, -0.15, 0.5, 1.15, 1.8), (-0.9, 0, 0.9, 1.8)))
    for screen_fractions in (two_zones, twenty_zones):
        input_label = f"{len(screen_fractions)} zones"
        benchmark.repeat_call("zones.start")
        for screen_fraction in screen_fractions:
            benchmark.fixate_target(screen_fraction, 0)
            benchmark.measure_call("zones.look", input_label, name=str(screen_fraction), duration_s=1.2)
            benchmark.run_loop(1.2)
        report = benchmark.measure_call("zones.finish", input_label)["result"]
        print(f"{input_label}: {report['problem'] or 'accepted'}")
        benchmark.repeat_call("zones.save", input_label, name="seat")
        benchmark.repeat_call("zones.load", input_label, name="seat")
    measure_store_methods(benchmark, "zones", (10,))
    benchmark.repeat_call("zones.cancel")
    benchmark.repeat_call("zones.forget")


def measure_store_methods(benchmark: ControlBenchmark, method_group: str, item_counts: tuple[int, ...]) -> None:
    for item_count in item_counts:
        input_label = f"{item_count} stored"
        for index in range(item_count):
            benchmark.measure_call(f"{method_group}.save", input_label, name=str(index))
        benchmark.repeat_call(f"{method_group}.list", input_label)
        for index in range(REPEAT_COUNT):
            benchmark.measure_call(f"{method_group}.delete", input_label, name=str(index))
            benchmark.measure_call(f"{method_group}.load", input_label, name=str(item_count - 1))


def measure_recording_methods(benchmark: ControlBenchmark) -> None:
    for file_count in (3, 30):
        for _ in range(file_count):
            benchmark.measure_call("recording.start")
            benchmark.measure_call("recording.stop")
        benchmark.repeat_call("recording.list", f"{file_count} more files")


SUITES = {
    "tick_overhead": measure_tick_overhead,
    "basic": measure_basic_methods,
    "kiosk": measure_kiosk_methods,
    "calibration": measure_calibration_methods,
    "zones": measure_zone_methods,
    "recording": measure_recording_methods,
}


def print_results(benchmark: ControlBenchmark) -> None:
    median_timings = {
        key: CallTiming(*map(statistics.median, zip(*timings, strict=True)))
        for key, timings in benchmark.timings.items()
    }
    print("| Method | Input | Blocking, ms | Next tick, ms | Round trip, ms |\n|---|---|---|---|---|")
    for (method, input_label), median_timing in sorted(
        median_timings.items(), key=lambda timing_entry: -timing_entry[1].blocking_s
    ):
        blocking_time_ms, next_tick_ms, round_trip_ms = (1000 * duration_s for duration_s in median_timing)
        print(f"| {method} | {input_label} | {blocking_time_ms:.2f} | {next_tick_ms:.2f} | {round_trip_ms:.0f} |")
    if unmeasured_methods := benchmark.daemon.methods.keys() - {method for method, _ in median_timings}:
        print(f"not measured: {', '.join(sorted(unmeasured_methods))}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rate-hz", type=float, default=120)


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        config_overrides = {
            "source": "simulator",
            "camera.rate_hz": options.rate_hz,
            "state_dir": directory,
            "publish.endpoint": f"ipc://{directory}/gaze",
            "control.endpoint": f"ipc://{directory}/control",
        }
        benchmark = ControlBenchmark(Daemon(load_config(None, config_overrides), SystemdNotifier(), stack), stack)
        benchmark.run_loop(1)
        for suite_name in options.only:
            SUITES[suite_name](benchmark)
    print_results(benchmark)
