"""`gazed export`: convert a recording to CSV, BIDS or MP4."""

import argparse
from pathlib import Path

from gazed.cli.progress import show_progress
from gazed.cli.tracking import check_output_is_not_input, check_path_is_not_input, open_recording
from gazed.errors import GazedError
from gazed.fileio.csv_table import write_table
from gazed.recording import export_bids as bids
from gazed.recording.export_csv import TABLE_READERS

OPTIONS_BY_FORMAT = {"csv": ("table",), "bids": ("subject", "task", "run_number", "surface"), "mp4": ()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, help="an .mcap file made by gazed")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the CSV or MP4 file, or the BIDS directory")
    parser.add_argument("--format", choices=list(OPTIONS_BY_FORMAT), help="(default: mp4 for an .mp4 output, else csv)")
    parser.add_argument_group("CSV").add_argument("--table", choices=list(TABLE_READERS), help="(default: samples)")
    argument_group = parser.add_argument_group("BIDS")
    argument_group.add_argument("--subject", help="letters and digits (default: 01)")
    argument_group.add_argument("--task", help="letters and digits (default: gaze)")
    argument_group.add_argument(
        "--run", dest="run_number", metavar="N", type=int, help="the index of this run of the task"
    )
    argument_group.add_argument("--surface", help="the screen for pixel coordinates (default: the only one, or angles)")


def run(options: argparse.Namespace) -> None:
    has_mp4_suffix = options.output.suffix.lower() == ".mp4"
    options.format = options.format or ("mp4" if has_mp4_suffix else "csv")
    if options.format == "mp4" and has_mp4_suffix:
        check_path_is_not_input(options.output, options)
    else:
        check_output_is_not_input(options)
    for format_name, names in OPTIONS_BY_FORMAT.items():
        if format_name != options.format and (
            used_names := [name for name in names if getattr(options, name) is not None]
        ):
            raise GazedError(f"--{used_names[0].removesuffix('_number')} requires --format {format_name}")
    recording = open_recording(options.recording)
    if options.format == "csv":
        columns, rows = TABLE_READERS[options.table or "samples"](recording)
        write_table(options.output, columns, show_progress(rows, "Exporting"))
        return
    if options.format == "mp4":
        from gazed.recording.export_video import VIDEO_MESSAGE_TYPES, export_video  # loads FFmpeg

        messages = recording.read_messages(VIDEO_MESSAGE_TYPES)
        export_video(recording, show_progress(messages, "Exporting"), options.output)
        return
    name = bids.make_run_name(options.subject or "01", options.task or "gaze", options.run_number)
    screen = bids.select_screen(recording.header.rig, options.surface)
    bids.export_bids(
        recording,
        show_progress(recording.read_messages(bids.BIDS_MESSAGE_TYPES), "Exporting"),
        options.output,
        name,
        screen,
    )
