"""`gazed track`: write one CSV row of gaze for each frame of a file."""

import argparse
from pathlib import Path

from gazed.analysis.integrity_warnings import IntegrityWarnings
from gazed.analysis.offline import process_input
from gazed.cli import tracking
from gazed.fileio.csv_table import write_table
from gazed.recording.sample_table import SAMPLE_COLUMNS, make_sample_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tracking.add_input_arguments(parser)
    tracking.add_gaze_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the output CSV file, with one row per frame")


def run(options: argparse.Namespace) -> None:
    tracking.check_output_is_not_input(options)
    pipeline = tracking.make_pipeline(options)
    results = (
        process_input(pipeline, pipeline_input) for pipeline_input in tracking.read_input(options, pipeline, "Tracking")
    )
    samples = map(IntegrityWarnings().check_sample, (result.sample for result, _ in results))
    write_table(options.output, SAMPLE_COLUMNS, map(make_sample_row, samples))
