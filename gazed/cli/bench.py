"""`gazed bench`: measure the CPU time of each pipeline stage."""

import argparse
import itertools
from collections.abc import Iterable

import msgspec

from gazed.analysis.feature_table import FeatureFrame
from gazed.analysis.offline import PipelineInput
from gazed.analysis.profiler import TimingReport, profile_pipeline
from gazed.camera.file_source import check_frame_rate
from gazed.cli import tracking
from gazed.cli.progress import show_progress
from gazed.errors import GazedError
from gazed.examples import KIOSK_RIG
from gazed.rig import Rig

SIMULATION_DURATION_S = 10
SIMULATION_RATE_HZ = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tracking.add_input_arguments(parser, optional=True)
    tracking.add_gaze_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.epilog = "Without an input, it simulates a subject on the given rig, or on the example kiosk rig."


def run(options: argparse.Namespace) -> None:
    if not options.input:
        options.rig = options.rig or KIOSK_RIG
    pipeline = tracking.make_pipeline(options)
    if options.input:
        pipeline_inputs = iter(tracking.read_input(options, pipeline, "Timing", prefetch=False))
    else:
        pipeline_inputs = iter(
            _simulate_frames(pipeline.rig, SIMULATION_RATE_HZ if options.fps is None else options.fps)
        )
    if (first_input := next(pipeline_inputs, None)) is None:
        raise GazedError(f"{options.input}: contains no frames")
    pipeline.warm_up(pixels=not isinstance(first_input, FeatureFrame))
    timing_report = profile_pipeline(pipeline, itertools.chain([first_input], pipeline_inputs))
    print(msgspec.json.encode(timing_report).decode() if options.json else _format_report(timing_report))


def _simulate_frames(rig: Rig, rate_hz: float) -> Iterable[PipelineInput]:
    from gazed.simulator.scene import Simulator  # imported lazily, because it is slow to import

    check_frame_rate(rate_hz)
    simulator = Simulator(rig)
    frame_indices = show_progress(range(SIMULATION_DURATION_S * SIMULATION_RATE_HZ), "Simulating")
    return (simulator.render(index / rate_hz, index) for index in frame_indices)


def _format_report(timing_report: TimingReport) -> str:
    lines = [f"{timing_report.frames} frames, {timing_report.frames_with_gaze} of them with gaze", ""]
    lines += [f"{stage_name:10}{mean_time_ms:7.3f} ms" for stage_name, mean_time_ms in timing_report.stages_ms.items()]
    lines += [
        f"{'total':10}{timing_report.cpu_ms_per_frame:7.3f} ms of CPU time per frame",
        "",
        f"Tick duration: median {timing_report.wall_ms_median:.2f} ms, "
        f"99th percentile {timing_report.wall_ms_p99:.2f} ms.",
        f"Sustainable rate on one core: {timing_report.holds_hz} Hz.",
    ]
    return "\n".join(lines)
