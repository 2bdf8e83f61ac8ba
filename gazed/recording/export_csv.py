"""Exports a recording as tables. Each table reader returns the column names and an iterable of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from gazed.attention.event_intervals import EventInterval, EventIntervalStore
from gazed.calibration.collection import CalibrationCollector
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.gaze.surfaces import SurfaceIntersector
from gazed.messages import Sample
from gazed.protocol import commands
from gazed.protocol.commands import get_method_name
from gazed.protocol.events import TOPICS, Fixation, Saccade
from gazed.recording.format import COMMAND_TOPIC, SAMPLE_TOPIC, RecordedCommand
from gazed.recording.reader import RecordingReader
from gazed.recording.sample_table import SAMPLE_COLUMNS, make_sample_row

ExportedTable = tuple[Sequence[str], Iterable[Sequence[object]]]

EVENT_COLUMNS = (
    *("start_s", "duration_s", "event", "name", "cut"),
    *("direction_x", "direction_y", "direction_z", "surface", "hit_x_fraction", "hit_y_fraction"),
    *("dispersion_deg", "amplitude_deg", "peak_deg_per_s"),
)
COMMAND_COLUMNS = ("frame", "time_s", "method", "params")
TARGET_COLUMNS = ("first_frame", "last_frame", "x_mm", "y_mm", "z_mm")

INTERNAL_METHOD_PREFIX = "resume."
TARGET_HIDING_METHODS = {
    get_method_name(command_type)
    for command_type in (commands.HideTarget, commands.FinishCalibration, commands.CancelCalibration, commands.Forget)
}


class SampleTimestamp(msgspec.Struct):
    """The subset of a sample that identifies its tick. It is much faster to decode than a whole sample."""

    time_s: float
    frame: int | None


class TargetRow(NamedTuple):
    first_frame: int
    last_frame: int
    x_mm: float
    y_mm: float
    z_mm: float


def read_sample_table(recording: RecordingReader) -> ExportedTable:
    return SAMPLE_COLUMNS, (make_sample_row(sample) for _, sample in recording.read_messages({SAMPLE_TOPIC: Sample}))


def read_event_table(recording: RecordingReader) -> ExportedTable:
    return EVENT_COLUMNS, map(make_event_row, _read_event_intervals(recording))


def read_command_table(recording: RecordingReader) -> ExportedTable:
    rows = (
        (command.frame, command.time_s, command.method, msgspec.json.encode(command.params).decode())
        for _, command in recording.read_messages({COMMAND_TOPIC: RecordedCommand})
        if not command.method.startswith(INTERNAL_METHOD_PREFIX)
    )
    return COMMAND_COLUMNS, rows


def read_target_table(recording: RecordingReader) -> ExportedTable:
    """Return the targets of the last calibration, in the format that `gazed calibrate` reads."""
    rows = _read_last_calibration_targets(recording)
    if not rows:
        raise GazedError(f"{recording.path}: contains no calibration.start followed by targets, so it has no targets")
    return TARGET_COLUMNS, rows


TABLE_READERS: dict[str, Callable[[RecordingReader], ExportedTable]] = {
    "samples": read_sample_table,
    "events": read_event_table,
    "commands": read_command_table,
    "targets": read_target_table,
}


def make_event_row(interval: EventInterval) -> Sequence[object]:
    """Return the cells of `interval` in the order of `EVENT_COLUMNS`. Missing values are None."""
    row: list[object] = [interval.start_s, interval.duration_s, interval.kind, interval.name, interval.truncated]
    event = interval.event
    if isinstance(event, Fixation):
        hit_cells = (event.hit.surface, *event.hit.fraction) if event.hit else (None,) * 3
        return [*row, *event.direction, *hit_cells, event.dispersion_deg, None, None]
    if isinstance(event, Saccade):
        return [*row, *event.to_direction, *(None,) * 4, event.amplitude_deg, event.peak_deg_per_s]
    return row + [None] * (len(EVENT_COLUMNS) - len(row))


def _read_event_intervals(recording: RecordingReader) -> Iterator[EventInterval]:
    first_time_s = None
    last_time_s = 0.0
    with EventIntervalStore() as interval_store:
        for topic, message in recording.read_messages({SAMPLE_TOPIC: SampleTimestamp, **TOPICS}):
            if topic != SAMPLE_TOPIC:
                interval_store.add_event(message)
                continue
            if first_time_s is None:
                first_time_s = message.time_s
            last_time_s = message.time_s
        yield from interval_store.iterate_intervals(first_time_s or 0.0, last_time_s)


def _read_last_calibration_targets(recording: RecordingReader) -> list[TargetRow]:
    """Replay the calibration commands into a collector, so that the targets have the same indices as in the recorded
    session.
    """
    intersector = SurfaceIntersector(recording.header.rig)
    collector = None
    rows: dict[tuple[int, int], TargetRow] = {}  # by target index and number of points on its path
    for topic, message in recording.read_messages({SAMPLE_TOPIC: SampleTimestamp, COMMAND_TOPIC: RecordedCommand}):
        if topic == COMMAND_TOPIC and message.method == get_method_name(commands.StartCalibration):
            collector = CalibrationCollector()
            rows.clear()
        elif collector is None:
            continue
        elif topic == SAMPLE_TOPIC:
            if collector.active_index is not None and message.frame is not None:
                path = collector.targets[collector.active_index].path
                key = collector.active_index, len(path)
                first_frame = rows[key].first_frame if key in rows else message.frame
                rows[key] = TargetRow(first_frame, message.frame, *path[-1][1:])
        elif message.method == get_method_name(commands.ShowTarget):
            command = convert_to_struct(message.params, commands.ShowTarget, str(recording.path))
            collector.show_target(message.time_s, intersector.resolve_point_mm(command), command.moving)
        elif message.method == get_method_name(commands.RedoTarget):
            target_index = convert_to_struct(message.params, commands.RedoTarget, str(recording.path)).target
            collector.redo_target(message.time_s, target_index)
            rows.pop((target_index, 1), None)
        elif message.method in TARGET_HIDING_METHODS:
            collector.active_index = None
    return sorted(rows.values())
