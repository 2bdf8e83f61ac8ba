"""Report accuracy, precision and data loss, from a file or from the running daemon."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from gazed.analysis.integrity_warnings import IntegrityWarnings
from gazed.analysis.offline import process_input
from gazed.analysis.reports.page import write_page
from gazed.analysis.reports.validation import format_key_metrics, generate_warnings, render_validation_report
from gazed.analysis.validation.live import LiveValidator
from gazed.analysis.validation.metrics import ValidationMetrics, compute_validation_metrics
from gazed.analysis.validation.trial import ValidationTrial, split_into_trials
from gazed.calibration.targets import read_targets
from gazed.cli import tracking
from gazed.cli.serving import add_page_arguments, create_async_client, serve_page
from gazed.client.options import add_connection_arguments
from gazed.errors import GazedError
from gazed.rig import Rig
from gazed.web.console_routes import collect_console_files, create_validation_relay
from gazed.web.server import run_until_signal

DEFAULT_PORT = 8463
FILE_ONLY_OPTIONS = (
    "targets",
    "rig",
    "profile",
    "fps",
    "head_tracker",
    "extractor",
    "weights",
    "model",
    "filter",
    "average_s",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without an input, validate the running daemon: print the URL of a page that presents the targets."
    tracking.add_input_arguments(parser, optional=True)
    tracking.add_gaze_arguments(parser)
    parser.add_argument("--targets", type=Path, help="a CSV file with each target's frame range and position")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the HTML report to write")
    parser.add_argument("--json", action="store_true", help="print all metrics as JSON")
    add_page_arguments(parser, default_port=DEFAULT_PORT)
    add_connection_arguments(parser)


def run(options: argparse.Namespace) -> None:
    tracking.check_output_file(options)
    metrics = _validate_file(options) if options.input else _validate_daemon(options)
    if options.json:
        print(msgspec.json.encode(metrics).decode())
    else:
        for value, label in format_key_metrics(metrics):
            print(f"{label.capitalize():17}{value}")
    for warning in generate_warnings(metrics):
        print(warning, file=sys.stderr)


def _validate_file(options: argparse.Namespace) -> ValidationMetrics:
    if not options.targets:
        raise GazedError("--targets is required: a CSV file with first_frame, last_frame, x_mm, y_mm and z_mm")
    targets = read_targets(options.targets)
    stationary_targets = [target for target in targets if not target.moving]
    if not stationary_targets:
        raise GazedError(f"{options.targets}: contains only a moving target; validation requires stationary targets")
    if moving_count := len(targets) - len(stationary_targets):
        print(f"Skipped {moving_count} rows of a moving target.", file=sys.stderr)
    pipeline = tracking.make_pipeline(options)
    samples = (process_input(pipeline, frame)[0].sample for frame in tracking.read_input(options, pipeline, "Tracking"))
    trials = split_into_trials(pipeline.rig, map(IntegrityWarnings().check_sample, samples), stationary_targets)
    input_name = options.input.resolve().name + (f" with {options.profile.name}" if options.profile else "")
    return _write_report(options.output, pipeline.rig, trials, input_name)


def _validate_daemon(options: argparse.Namespace) -> ValidationMetrics:
    """Serve the validation page until it is closed, and return the last run's metrics. Each run rewrites the report."""
    for name in FILE_ONLY_OPTIONS:
        if getattr(options, name) is not None:
            raise GazedError(
                f"--{name.replace('_', '-')} requires an input file; a running daemon uses its own settings"
            )
    client = create_async_client(options)
    run_metrics: list[ValidationMetrics] = []
    close_requested = asyncio.Event()

    def write_run_report(rig: Rig, trials: Sequence[ValidationTrial]) -> None:
        run_metrics.append(_write_report(options.output, rig, trials, f"Live, {datetime.now():%Y-%m-%d %H:%M}"))

    async def handle_close_request(**_: object) -> bool:
        if run_metrics:
            close_requested.set()
        return close_requested.is_set()

    async def serve_validation_page() -> None:
        await client.call("status")  # fails early if no daemon is running
        static_files = collect_console_files("validate.html")
        relay = create_validation_relay(client, LiveValidator(client, write_run_report), handle_close_request)
        await serve_page(options, static_files, relay, "Open this URL on the rig's screen.", until=close_requested)

    run_until_signal(serve_validation_page())
    if not run_metrics:
        raise GazedError("validation was interrupted before the last target; no report was written")
    return run_metrics[-1]


def _write_report(path: Path, rig: Rig, trials: Sequence[ValidationTrial], input_name: str) -> ValidationMetrics:
    metrics = compute_validation_metrics(trials)
    write_page(path, render_validation_report(rig, trials, metrics, input_name))
    return metrics
