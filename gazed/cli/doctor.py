"""Check the camera, LEDs, models and speed of this rig."""

import argparse
from pathlib import Path

from gazed.analysis.diagnostics.checks import run_checks
from gazed.analysis.diagnostics.support_report import collect_support_report
from gazed.fileio.atomic_write import write_json

DEFAULT_CONFIG_PATH = Path("/etc/gazed/gazed.toml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Stop the service to release the camera. Then sit in front of the rig and look at the camera."
    parser.add_argument("--config", metavar="FILE", type=Path, default=DEFAULT_CONFIG_PATH, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=int, choices=range(1, 601), metavar="N", default=6, help="capture duration (default: 6)"
    )
    parser.add_argument(
        "--report",
        metavar="FILE",
        type=Path,
        help="also write the results, versions, settings, media graph, controls and log as JSON; no image or key",
    )


def run(options: argparse.Namespace) -> int:
    results = []
    for result in run_checks(options.config, options.seconds):
        print(f"{result.status:5}{result.component:12}{result.message}", flush=True)
        results.append(result)
    if options.report:
        write_json(options.report, collect_support_report(options.config, results))
        print(f"Wrote {options.report}. It contains no image or key; read its log before you share it.")
    return int(any(result.status == "FAIL" for result in results))
