"""Write the HTML session report of a recording."""

import argparse
import math
from datetime import datetime
from functools import partial
from pathlib import Path

from gazed.analysis.reports.page import write_page
from gazed.analysis.reports.recording_summary import summarize_recording
from gazed.analysis.reports.session import render_session_report
from gazed.cli.progress import show_progress
from gazed.cli.tracking import check_output_is_not_input, open_recording
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, help="an .mcap file recorded by gazed")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the HTML file to write")
    parser.add_argument("--trip-json", type=Path, metavar="FILE", help="also write the driver's trip summary as JSON")
    parser.add_argument("--start", type=float, default=0.0, metavar="SECONDS", help="exclude data before this time")
    parser.add_argument("--end", type=float, default=math.inf, metavar="SECONDS", help="exclude data after this time")
    parser.add_argument(
        "--surface", help="the surface to draw the maps on (default: the rig's only surface, otherwise yaw and pitch)"
    )


def run(options: argparse.Namespace) -> None:
    check_output_is_not_input(options)
    if options.trip_json and options.trip_json.suffix.lower() != ".json":
        raise GazedError(f"--trip-json must name a .json file, got {options.trip_json}")
    if not 0 <= options.start < options.end:
        raise GazedError(
            f"invalid time range --start {options.start:g} --end {options.end:g}; "
            "expected 0 <= start < end, in seconds from the start of the recording"
        )
    recording = open_recording(options.recording)
    surfaces_by_name = {surface.name: surface for surface in recording.header.rig.surfaces}
    if options.surface is not None and options.surface not in surfaces_by_name:
        raise GazedError(
            f"the rig has no surface {options.surface!r}; available: {', '.join(surfaces_by_name) or 'none'}"
        )
    summary = summarize_recording(recording, options.start, options.end, partial(show_progress, description="Reading"))
    if options.trip_json and summary.trip is None:
        raise GazedError(f"{options.recording}: has no driver monitoring data in this time range; omit --trip-json")
    recorded_at = datetime.fromtimestamp(recording.header.wall_s).astimezone()
    page = render_session_report(
        summary, options.recording.name, surfaces_by_name.get(options.surface), recorded_at=recorded_at
    )
    write_page(options.output, page)
    if options.trip_json:
        write_json(options.trip_json, summary.trip)
