"""Runs the daemon for a million frames, and fails if its resource usage grows or its accuracy degrades.

A visit of each simulated subject is rendered once and played repeatedly, with calibrations, hints and recordings. From
the midpoint of the run, one subject is present for a fifth of the run. Only the camera and the clock are faked: the
clock starts one year after boot, and advances by one period per frame. Commands and samples pass through the daemon's
sockets.
"""

import argparse
import gc
import json
import logging
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import zmq

from benchmarks.common.live_daemon import read_memory_status_mb
from gazed.camera.frame import Frame
from gazed.daemon.config import load_config
from gazed.daemon.devices import CaptureDevices
from gazed.daemon.main import run_daemon
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.illumination.controller import IlluminationController
from gazed.numeric.angles import compute_angle_deg
from gazed.numeric.arrays import GreyImage
from gazed.protocol.jsonrpc import decode_response, encode_request
from gazed.rig import load_rig
from gazed.simulator.person import random_person
from gazed.simulator.scene import Actor, Simulator, Truth
from gazed.simulator.stories import WALK_DURATION_S, visiting

RATE_HZ = 30
CLOCK_START_S = 365 * 86_400.0
BROWSING_DURATION_S = 6.0
ABSENCE_DURATION_S = 2.0
SETTLING_FRAME_COUNT = 9  # at the start of a fixation; these frames get no hint and no score
LONG_VISIT_FRACTION = 0.2
MIN_FRAMES_PER_SUBJECT = 4000  # one warm-up round, one round before the long visit, and one after it

WARM_UP_PHASE = "Warm-up"
SHORT_VISITS_PHASE = "Rounds of short visits"
LONG_VISIT_PHASE = "Intervals of the long visit"

MAX_RESOURCE_GROWTH = {"private_mb": 4.0, "allocated_blocks": 2000, "threads": 0, "descriptors": 0}
MAX_ERROR_INCREASE_DEG = 0.05
MAX_TRACKED_FRACTION_DECREASE = 0.01
MIN_TRACKED_FRACTION = 0.9
AREAS = [
    {"name": f"button {index}", "left": index / 3, "top": 0, "width": 1 / 3, "height": 1, "dwell_s": 0.4}
    for index in range(3)
]


class RenderedFrame(NamedTuple):
    pixels: GreyImage
    truth: Truth | None
    fixation_frame_index: int  # 0 outside a fixation and in its first frame


class RenderedVisit(NamedTuple):
    arrival: list[RenderedFrame]
    browsing: list[RenderedFrame]  # ends in its initial pose, so it can be looped
    departure: list[RenderedFrame]


class Checkpoint(NamedTuple):
    """The measurements of one round of short visits, or of one browsing interval of the long visit."""

    phase: str
    score_sums: dict[str, float]  # by "CONDITION frames", "CONDITION tracked" and "CONDITION error_deg"
    resources: dict[str, float]


def render_visit(rig, seed):
    departure_time_s = BROWSING_DURATION_S + 2 * WALK_DURATION_S
    simulator = Simulator(rig, seed, [Actor(random_person(seed), visiting(rig, seed, 0.0, departure_time_s))])
    frames: list[RenderedFrame] = []
    for index in range(round((departure_time_s + ABSENCE_DURATION_S) * RATE_HZ)):
        ground_truth = simulator.truth(index / RATE_HZ)
        previous_truth = frames[-1].truth if frames else None
        is_fixating = (
            ground_truth
            and previous_truth
            and ground_truth.movement == "fixation"
            and ground_truth.target_mm == previous_truth.target_mm
        )
        fixation_frame_index = frames[-1].fixation_frame_index + 1 if is_fixating else 0
        frames.append(RenderedFrame(simulator.render(index / RATE_HZ).pixels[:, :], ground_truth, fixation_frame_index))
    browsing_start = round(WALK_DURATION_S * RATE_HZ)
    browsing_end = round((WALK_DURATION_S + BROWSING_DURATION_S) * RATE_HZ)
    return RenderedVisit(frames[:browsing_start], frames[browsing_start:browsing_end], frames[browsing_end:])


def measure_resources():
    """Return this process's resource usage by metric name.

    `resident_mb` has no growth limit, because it includes file-backed pages, which the kernel can reclaim.
    """
    gc.collect()
    memory_mb = read_memory_status_mb(os.getpid())
    return {
        "resident_mb": memory_mb["VmRSS"],
        "private_mb": memory_mb["RssAnon"],
        "allocated_blocks": sys.getallocatedblocks(),
        "threads": len(list(Path("/proc/self/task").iterdir())),
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
    }


class EnduranceDriver:
    """The daemon's frame source, clock and client. Its script is a generator that yields a frame, or None to wait."""

    rate_hz = RATE_HZ
    fault = None

    def __init__(self, config, visits, target_frame_count, checkpoint_file):
        """Checkpoints are written to `checkpoint_file`, because a growing list would be measured as a leak."""
        self.ended = False
        self.now_s = CLOCK_START_S
        self.frame_count = 0
        self._config = config
        self._visits = visits
        self._checkpoint_file = checkpoint_file
        self._context = zmq.Context()
        self._control_socket = self._connect_socket(zmq.REQ, config.control.endpoint)
        self._stream_socket = None
        self._score_sums: defaultdict[str, float] = defaultdict(float)
        self._script = self._run_script(target_frame_count)

    def read_latest_frame(self, timeout_s):
        return next(self._script, None)

    def close(self):
        self._context.destroy(linger=0)

    def _connect_socket(self, socket_type, endpoint):
        socket = self._context.socket(socket_type)
        socket.rcvtimeo = 60_000
        socket.connect(endpoint)
        return socket

    def _run_script(self, target_frame_count):
        yield from self._call_method("areas.set", areas=AREAS)
        driver_profiles = yield from self._call_method("driver.profiles")
        yield from self._call_method("driver.use", name=next(iter(driver_profiles)))
        yield from self._run_round(WARM_UP_PHASE)  # each thread allocates its working memory once
        while self.frame_count < target_frame_count * (1 - LONG_VISIT_FRACTION) / 2:
            yield from self._run_round(SHORT_VISITS_PHASE)
        yield from self._run_long_visit(self._visits[0], self.frame_count + target_frame_count * LONG_VISIT_FRACTION)
        yield from self._run_round(SHORT_VISITS_PHASE)
        while self.frame_count < target_frame_count:
            yield from self._run_round(SHORT_VISITS_PHASE)
        self.ended = True

    def _run_round(self, phase):
        yield from self._resubscribe_stream()
        for visit in self._visits:
            for run_scenario in (self._play_uncalibrated_frames, self._browse_with_hints, self._calibrate_and_record):
                yield from self._play_frames(visit.arrival)
                yield from run_scenario(visit.browsing)
                yield from self._play_frames(visit.departure)
        if faults := (yield from self._call_method("status"))["problems"]:
            sys.exit(f"faults after {self.frame_count} frames: {faults}")
        self._write_checkpoint(phase)

    def _run_long_visit(self, visit, end_frame_count):
        yield from self._play_frames(visit.arrival)
        while self.frame_count < end_frame_count:
            yield from self._browse_with_hints(visit.browsing)
            self._write_checkpoint(LONG_VISIT_PHASE)
        yield from self._play_frames(visit.departure)

    def _write_checkpoint(self, phase):
        checkpoint = Checkpoint(phase, self._score_sums, measure_resources())
        print(json.dumps(checkpoint), file=self._checkpoint_file, flush=True)
        self._score_sums = defaultdict(float)

    def _play_uncalibrated_frames(self, frames):
        for frame in frames:
            yield from self._play_and_score_frame(frame, "uncalibrated")

    def _browse_with_hints(self, frames):
        for frame in frames:
            yield from self._play_and_score_frame(frame, "hinted")
            if frame.fixation_frame_index == SETTLING_FRAME_COUNT:
                yield from self._call_method("hint", point_mm=frame.truth.target_mm)

    def _calibrate_and_record(self, frames):
        recording_path = (yield from self._call_method("recording.start"))["path"]
        yield from self._call_method("calibration.start")
        for frame in frames:
            yield from self._play_frame(frame)
            if frame.fixation_frame_index == 1:
                yield from self._call_method("calibration.target", point_mm=frame.truth.target_mm)
            elif frame.fixation_frame_index == 0:
                yield from self._call_method("calibration.pause")
        if not (report := (yield from self._call_method("calibration.finish")))["accepted"]:
            sys.exit(f"calibration failed after {self.frame_count} frames: {report['problem']}")
        yield from self._call_method("profile.save", name="visitor")
        for frame in frames:
            yield from self._play_and_score_frame(frame, "calibrated")
        yield from self._call_method("recording.stop")
        Path(recording_path).unlink()

    def _play_and_score_frame(self, frame, condition_name):
        sample = yield from self._play_frame(frame)
        if frame.fixation_frame_index < SETTLING_FRAME_COUNT:
            return
        self._score_sums[f"{condition_name} frames"] += 1
        if sample["direction"]:
            self._score_sums[f"{condition_name} tracked"] += 1
            self._score_sums[f"{condition_name} error_deg"] += compute_angle_deg(
                sample["direction"], frame.truth.direction
            )

    def _play_frames(self, frames):
        for frame in frames:
            yield from self._play_frame(frame)

    def _play_frame(self, frame):
        """Return the frame's sample, as a subscriber receives it."""
        yield self._stamp_next_frame(frame)
        assert self._stream_socket, "the stream socket is not connected"
        while True:
            topic, _, payload = self._stream_socket.recv().partition(b" ")
            if topic == b"gaze" and (sample := json.loads(payload))["frame"] == self.frame_count:
                return sample

    def _stamp_next_frame(self, frame):
        self.frame_count += 1
        self.now_s = CLOCK_START_S + self.frame_count / RATE_HZ
        return Frame(frame.pixels, self.now_s, self.frame_count)

    def _resubscribe_stream(self):
        if self._stream_socket:
            self._stream_socket.close()
        self._stream_socket = self._connect_socket(zmq.SUB, self._config.publish.endpoint)
        self._stream_socket.subscribe("")
        while not self._stream_socket.poll(50):
            yield self._stamp_next_frame(self._visits[0].departure[-1])

    def _call_method(self, method, **params):
        self._control_socket.send(encode_request(method, params))
        yield
        while not self._control_socket.poll(1):
            yield
        return decode_response(self._control_socket.recv())


def summarize_condition(checkpoints, condition_name):
    """Return the mean gaze error in degrees, and the fraction of frames with a gaze."""
    frame_count, tracked_count, error_sum_deg = (
        sum(checkpoint.score_sums.get(f"{condition_name} {name}", 0) for checkpoint in checkpoints)
        for name in ("frames", "tracked", "error_deg")
    )
    return error_sum_deg / max(tracked_count, 1), tracked_count / frame_count


def find_regressions(phase, checkpoints):
    """Return the names of the metrics that regressed during `phase`.

    Print and compare the first and the last tenth of its `checkpoints`. The limits are `MAX_RESOURCE_GROWTH`,
    `MAX_ERROR_INCREASE_DEG`, `MAX_TRACKED_FRACTION_DECREASE` and `MIN_TRACKED_FRACTION`.
    """
    checkpoints = [checkpoint for checkpoint in checkpoints if checkpoint.phase == phase]
    window_size = max(len(checkpoints) // 10, 1)
    first_window = checkpoints[:window_size]
    last_window = checkpoints[-window_size:]
    regressions = []
    print(f"\n| {phase} ({len(checkpoints)}) | First tenth | Last tenth |\n|---|---|---|")
    for condition_name in [key.removesuffix(" frames") for key in checkpoints[0].score_sums if key.endswith(" frames")]:
        first_error_deg, first_fraction = summarize_condition(first_window, condition_name)
        last_error_deg, last_fraction = summarize_condition(last_window, condition_name)
        print(f"| {condition_name}: error, degrees | {first_error_deg:.3f} | {last_error_deg:.3f} |")
        print(f"| {condition_name}: frames with gaze | {first_fraction:.1%} | {last_fraction:.1%} |")
        min_fraction = max(first_fraction - MAX_TRACKED_FRACTION_DECREASE, MIN_TRACKED_FRACTION)
        if last_error_deg > first_error_deg + MAX_ERROR_INCREASE_DEG or last_fraction < min_fraction:
            regressions.append(f"{phase}: {condition_name}")
    for name, first_value in first_window[-1].resources.items():
        last_value = last_window[-1].resources[name]
        print(f"| {name}, at the end | {first_value:g} | {last_value:g} |")
        if name in MAX_RESOURCE_GROWTH and last_value > first_value + MAX_RESOURCE_GROWTH[name]:
            regressions.append(f"{phase}: {name}")
    return regressions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--people", type=int, default=3, help="the number of subjects; each needs 300 MB of frames")


def run(options: argparse.Namespace) -> None:
    if options.people < 1 or options.frames < MIN_FRAMES_PER_SUBJECT * options.people:
        raise GazedError(f"--people must be at least 1, and --frames at least {MIN_FRAMES_PER_SUBJECT} per subject")
    rig = load_rig(KIOSK_RIG)
    visits = [render_visit(rig, seed) for seed in range(options.people)]
    logging.disable(logging.WARNING)  # on the accelerated clock, the recording's write queue is always reported as late
    with tempfile.TemporaryDirectory() as directory, Path(directory, "checkpoints").open("w+") as checkpoint_file:
        endpoint_overrides = {f"{name}.endpoint": f"ipc://{directory}/{name}" for name in ("publish", "control")}
        config = load_config(None, {"rig": str(KIOSK_RIG), "state_dir": directory, **endpoint_overrides})
        driver = EnduranceDriver(config, visits, options.frames, checkpoint_file)
        devices = CaptureDevices(driver, IlluminationController(rig, config.leds, driver))
        start_cpu_s = time.process_time()
        with (
            mock.patch("time.monotonic", lambda: driver.now_s),
            mock.patch("gazed.daemon.devices.open_devices", lambda *_: devices),
        ):
            run_daemon(lambda: config)
        checkpoint_file.seek(0)
        checkpoints = [Checkpoint(*json.loads(line)) for line in checkpoint_file]
    frame_cpu_ms = 1000 * (time.process_time() - start_cpu_s) / driver.frame_count
    duration_h = driver.frame_count / RATE_HZ / 3600
    print(f"{driver.frame_count} frames, {duration_h:.1f} hours at {RATE_HZ} Hz, {frame_cpu_ms:.2f} ms each.")
    rendered_mb = sum(frame.pixels.nbytes for visit in visits for frames in visit for frame in frames) / 2**20
    print(f"Resident and private memory include {rendered_mb:.0f} MB of rendered frames.")
    regressions = find_regressions(SHORT_VISITS_PHASE, checkpoints) + find_regressions(LONG_VISIT_PHASE, checkpoints)
    if regressions:
        sys.exit(f"\nRegressions: {'; '.join(regressions)}")
    print("\nNo resource growth and no accuracy regression.")
