"""Measures the time from a frame to its encoded messages, for each pipeline stage."""

import itertools
import math
import time
from array import array
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from gazed.analysis.offline import PipelineInput, process_input
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.stage_timer import StageTimer

MAX_BATCH_BYTES = 256 << 20  # of prefetched frames; this fits in the memory of the smallest supported board
MAX_DROPPED_FRACTION = 0.001  # of the frames, at a sustainable rate
MAX_CPU_LOAD = 0.75  # of one core; the remainder is reserved for the control socket


class TimingReport(msgspec.Struct):
    """The field names are the keys of `gazed bench --json`."""

    frames: int
    frames_with_gaze: int
    cpu_ms_per_frame: float  # summed over all threads
    wall_ms_median: float
    wall_ms_p99: float
    stages_ms: dict[str, float]  # mean wall time per frame
    holds_hz: int  # the highest sustainable frame rate


def profile_pipeline(pipeline: Pipeline, pipeline_inputs: Iterable[PipelineInput]) -> TimingReport:
    """Time a warmed-up `pipeline` on at least one input. Inputs are read in batches, outside the timed sections."""
    encode_json = msgspec.json.Encoder().encode
    stage_timer = pipeline.tracker.stage_timer = StageTimer(time.perf_counter)
    batch_size = max(MAX_BATCH_BYTES // math.prod(pipeline.rig.camera.size_px), 1)
    input_iterator = iter(pipeline_inputs)
    durations_s = array("d")
    cpu_time_s = 0.0
    gaze_frame_count = 0
    while batch := list(itertools.islice(input_iterator, batch_size)):
        cpu_start_s = time.process_time()
        for pipeline_input in batch:
            start_s = stage_timer.start_stage()
            result, events = process_input(pipeline, pipeline_input, skip_solver=False)
            stage_timer.end_stage("events")
            for message in (result.sample, *events):
                encode_json(message)
            durations_s.append(stage_timer.end_stage("encoding") - start_s)
            gaze_frame_count += result.sample.direction is not None
        cpu_time_s += time.process_time() - cpu_start_s
        batch.clear()  # before the next batch is allocated
    pipeline.tracker.stage_timer = None

    frame_count = len(durations_s)
    median_duration_ms, p99_ms = np.round(1000 * np.percentile(durations_s, [50, 99]), 4).tolist()
    return TimingReport(
        frames=frame_count,
        frames_with_gaze=gaze_frame_count,
        cpu_ms_per_frame=round(1000 * cpu_time_s / frame_count, 4),
        wall_ms_median=median_duration_ms,
        wall_ms_p99=p99_ms,
        stages_ms={
            stage_name: round(1000 * total_duration_s / frame_count, 4)
            for stage_name, total_duration_s in stage_timer.totals_s.items()
        },
        holds_hz=find_sustainable_rate_hz(durations_s[1:] or durations_s),  # the first frame includes the face search
    )


def find_sustainable_rate_hz(durations_s: Sequence[float]) -> int:
    """Return the highest frame rate at which ticks of `durations_s` drop at most `MAX_DROPPED_FRACTION` of the frames.

    The loop is assumed to process the latest frame in each tick.
    """
    low_rate_hz = 0
    high_rate_hz = int(MAX_CPU_LOAD * len(durations_s) / sum(durations_s))
    while low_rate_hz < high_rate_hz:
        rate_hz = (low_rate_hz + high_rate_hz + 1) // 2
        if _count_dropped_frames(durations_s, rate_hz) <= MAX_DROPPED_FRACTION * len(durations_s):
            low_rate_hz = rate_hz
        else:
            high_rate_hz = rate_hz - 1
    return low_rate_hz


def _count_dropped_frames(durations_s: Sequence[float], rate_hz: float) -> int:
    dropped_count = 0
    delay_periods = 0.0
    for duration_s in durations_s:
        skipped_periods, delay_periods = divmod(max(delay_periods + duration_s * rate_hz - 1, 0.0), 1)
        dropped_count += int(skipped_periods)
    return dropped_count
