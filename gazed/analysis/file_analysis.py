"""Run the whole pipeline over a file, and write its samples, events, summary, report and annotated video."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from gazed import __version__
from gazed.analysis.annotated_video import open_annotated_video
from gazed.analysis.approximate_camera import ApproximateCameraPipeline
from gazed.analysis.integrity_warnings import IntegrityWarnings
from gazed.analysis.offline import PipelineInput, process_input
from gazed.analysis.reports.page import write_page
from gazed.analysis.reports.session import render_session_report
from gazed.analysis.reports.session_summary import SessionAccumulator, SessionSummary
from gazed.attention.driver.trip import TripSummary
from gazed.attention.event_intervals import EventInterval, EventIntervalStore
from gazed.errors import DamagedInputError, GazedError
from gazed.fileio.atomic_write import write_json
from gazed.fileio.csv_table import open_table_writer, write_table
from gazed.messages import Source
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.events import Event
from gazed.recording.export_csv import EVENT_COLUMNS, make_event_row
from gazed.recording.replay import RecordedTick
from gazed.recording.sample_table import SAMPLE_COLUMNS, make_sample_row

SAMPLES_NAME = "samples.csv"
EVENTS_NAME = "events.csv"
SUMMARY_NAME = "summary.json"
REPORT_NAME = "report.html"
VIDEO_NAME = "annotated.mp4"
OUTPUT_NAMES = (SAMPLES_NAME, EVENTS_NAME, SUMMARY_NAME, REPORT_NAME, VIDEO_NAME)
COUNTED_EVENTS = ("presence", "fixation", "pursuit", "saccade", "blink", "glance", "area", "select", "alert", "yawn")


class AlertSummary(msgspec.Struct):
    name: str  # the rule
    start_s: float
    duration_s: float


class AnalysisSummary(msgspec.Struct, kw_only=True):
    """The content of summary.json."""

    format: int = 1
    version: str = __version__
    input: str  # the file name
    input_error: str | None  # the damage in the input; the results cover its decodable frames
    approximate_geometry: bool
    fov_deg: float | None  # assumed; null with a rig file
    driver_profile: str | None
    notices: list[str]
    sample_count: int
    start_s: float
    duration_s: float
    present_s: float  # time with a subject
    tracked_s: float  # time with gaze from the eyes
    source_counts: dict[Source, int]
    event_counts: dict[str, int]
    alerts: list[AlertSummary]
    trip: TripSummary | None = None  # null without a driver profile


def analyze_input(
    pipeline: Pipeline,
    pipeline_inputs: Iterable[PipelineInput],
    input_path: Path,
    rate_hz: float,
    output_directory: Path,
    write_video: bool = False,
) -> AnalysisSummary:
    """Process `pipeline_inputs` as fast as possible, and write the files of `OUTPUT_NAMES` to `output_directory`.

    A corrupt video is processed as far as it can be decoded, and the summary's `input_error` describes the error.
    """
    input_name = input_path.absolute().name.encode(errors="replace").decode()  # a file name may not be valid UTF-8
    accumulator = SessionAccumulator(pipeline.rig, pipeline.attention.settings, rate_hz)
    integrity_warnings = IntegrityWarnings()
    input_error = None
    time_range_s = None
    with ExitStack() as stack:
        intervals = stack.enter_context(EventIntervalStore())
        write_sample_row = stack.enter_context(open_table_writer(output_directory / SAMPLES_NAME, SAMPLE_COLUMNS))
        video_writer = None
        if write_video:
            video_writer = stack.enter_context(
                open_annotated_video(output_directory / VIDEO_NAME, pipeline.rig.camera, rate_hz)
            )

        def add_events(events: Sequence[Event]) -> None:
            for event in events:
                intervals.add_event(event)
                accumulator.add_event(event)

        try:
            for pipeline_input in pipeline_inputs:
                result, events = process_input(pipeline, pipeline_input)
                sample = integrity_warnings.check_sample(result.sample)
                time_range_s = (time_range_s[0] if time_range_s else sample.time_s, sample.time_s)
                write_sample_row(make_sample_row(sample))
                accumulator.add_sample(sample)
                for command in pipeline_input.commands if isinstance(pipeline_input, RecordedTick) else ():
                    accumulator.add_command(command)
                add_events(events)
                if video_writer:
                    video_writer.write_result(result, events)
        except DamagedInputError as error:
            input_error = str(error).encode(errors="replace").decode()
        if time_range_s is None:
            raise GazedError(f"{input_path}: contains no frames")
        # The stage is not finished, so intervals that are still open are marked as cut at the end of the input.
        write_table(
            output_directory / EVENTS_NAME,
            EVENT_COLUMNS,
            map(make_event_row, intervals.iterate_intervals(*time_range_s)),
        )
        alert_intervals = [
            interval for interval in intervals.iterate_intervals(*time_range_s) if interval.kind == "alert"
        ]
    session = accumulator.build_summary()
    summary = _build_summary(pipeline, session, alert_intervals, input_name, input_error, time_range_s)
    summary.notices.extend(integrity_warnings.messages.values())
    write_page(output_directory / REPORT_NAME, render_session_report(session, input_name, notices=summary.notices))
    write_json(output_directory / SUMMARY_NAME, summary)
    return summary


def _build_summary(
    pipeline: Pipeline,
    session: SessionSummary,
    alert_intervals: Sequence[EventInterval],
    input_name: str,
    input_error: str | None,
    time_range_s: tuple[float, float],
) -> AnalysisSummary:
    driver = pipeline.attention.get_state().driver
    fov_deg = pipeline.fov_deg if isinstance(pipeline, ApproximateCameraPipeline) else None
    notices = []
    if fov_deg is not None:
        notices.append(
            f"The geometry is approximate: there is no rig file, so the camera is a pinhole with a horizontal field of "
            f"view of {fov_deg:g} degrees (--fov-deg), and glints are not used. uncertainty_deg includes this error."
        )
    if driver and driver.forward_state in ("unknown", "learning"):
        notices.append(
            "The forward direction was still being learned at the end of the input, so the road region was wider. "
            "If it is known, set attention.driver.forward_deg in a --config file."
        )
    if not session.present_s:
        notices.append("No subject was detected.")
    if input_error:
        notices.append(f"The results cover only the decodable frames. {input_error}")
    return AnalysisSummary(
        input=input_name,
        input_error=input_error,
        approximate_geometry=fov_deg is not None,
        fov_deg=fov_deg,
        driver_profile=driver.profile if driver else None,
        notices=notices,
        sample_count=session.sample_count,
        start_s=round(time_range_s[0], 6),
        duration_s=round(time_range_s[1] - time_range_s[0], 6),
        present_s=round(session.present_s, 6),
        tracked_s=round(session.tracked_s, 6),
        source_counts=dict(session.source_counts),
        event_counts={event_kind: session.count_intervals(event_kind) for event_kind in COUNTED_EVENTS},
        alerts=[
            AlertSummary(alert.name, round(alert.start_s, 6), round(alert.duration_s, 6)) for alert in alert_intervals
        ],
        trip=session.trip,
    )
