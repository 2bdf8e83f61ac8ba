"""`gazed calibrate`: calibrate a subject from a file and its targets."""

import argparse
from pathlib import Path
from typing import get_args

import msgspec

from gazed.analysis.offline import run_calibration
from gazed.calibration.profile import save_profile
from gazed.calibration.report import format_target_problems
from gazed.calibration.targets import read_targets
from gazed.cli import tracking
from gazed.errors import GazedError
from gazed.messages import CalibrationReport, EyeChoice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tracking.add_input_arguments(parser)
    parser.add_argument(
        "--targets", type=Path, required=True, help="a CSV file of each target's frame range and position"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the profile to write")
    parser.add_argument(
        "--eyes",
        choices=get_args(EyeChoice),
        default="auto",
        help="the eyes that give gaze (default: auto, which excludes an eye that does not fixate)",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> None:
    tracking.check_output_file(options)
    targets = read_targets(options.targets)
    pipeline = tracking.make_pipeline(options)
    report = run_calibration(pipeline, tracking.read_input(options, pipeline, "Collecting"), targets, options.eyes)
    if pipeline.profile:
        save_profile(pipeline.profile, options.output)
    print(msgspec.json.encode(report).decode() if options.json else _format_report(report))
    if not report.accepted:
        raise GazedError(f"calibration failed: {report.problem}")


def _format_report(report: CalibrationReport) -> str:
    lines = ["target     x_mm     y_mm     z_mm  error_deg"]
    for target_report in report.targets:
        position_text = "".join(f"{value:9.1f}" for value in target_report.point_mm)
        error = "-" if target_report.error_deg is None else f"{target_report.error_deg:.2f}"
        note = format_target_problems(target_report) or (
            "without glints" if target_report.source == "appearance" else ""
        )
        lines.append(f"{target_report.target:6}{position_text}{error:>11}  {note}".rstrip())
    if report.accepted:
        used_count = sum(target_report.used for target_report in report.targets)
        lines.append(f"Mean error {report.error_deg:.2f} degrees on {used_count} of {len(report.targets)} targets.")
        if report.held_out_error_deg is not None:
            lines.append(f"Mean error {report.held_out_error_deg:.2f} degrees when each target is left out of the fit.")
    return "\n".join(lines + [f"Warning: {warning}." for warning in report.warnings])
