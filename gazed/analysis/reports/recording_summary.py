"""Feed the messages of a recording into a `SessionAccumulator`."""

import math
from collections.abc import Callable, Iterable

from gazed.analysis.reports.session_summary import PartialSample, SessionAccumulator, SessionSummary
from gazed.errors import GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.protocol.commands import SetAreas
from gazed.protocol.events import TOPICS, Event
from gazed.recording.format import COMMAND_TOPIC, SAMPLE_TOPIC, RecordedCommand
from gazed.recording.reader import RecordingReader

MESSAGE_TYPES = {SAMPLE_TOPIC: PartialSample, COMMAND_TOPIC: RecordedCommand, **TOPICS}

TopicMessages = Iterable[tuple[str, PartialSample | RecordedCommand | Event]]


def summarize_recording(
    recording: RecordingReader,
    start_s: float = 0.0,
    end_s: float = math.inf,
    show_progress: Callable[[TopicMessages], TopicMessages] = iter,
) -> SessionSummary:
    """Summarize the samples from `start_s` to `end_s`, which are relative to the recording's first sample."""
    first_message = next(recording.read_messages({SAMPLE_TOPIC: PartialSample}), None)
    if first_message is None:
        raise GazedError(f"{recording.path}: contains no samples")
    time_origin_s = first_message[1].time_s
    header = recording.header
    accumulator = SessionAccumulator(header.rig, header.attention, header.rate_hz, time_origin_s)
    sample_count = 0
    for _, message in show_progress(recording.read_messages(MESSAGE_TYPES)):
        if isinstance(message, PartialSample):
            if message.time_s - time_origin_s > end_s:
                break
            if message.time_s - time_origin_s >= start_s:
                accumulator.add_sample(message)
                sample_count += 1
        elif isinstance(message, Event):
            accumulator.add_event(message)
        elif message.method == "areas.set":
            accumulator.add_command(convert_to_struct(message.params, SetAreas, str(recording.path)))
        else:
            accumulator.add_command_marker(message.method)
    if sample_count < 2:
        raise GazedError(
            f"{recording.path}: contains fewer than 2 samples between --start {start_s:g} and --end {end_s:g}"
        )
    return accumulator.build_summary()
