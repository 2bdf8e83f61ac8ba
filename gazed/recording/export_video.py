"""Exports a recording's frames as an MP4, with the recorded alerts as a caption. It runs no tracker."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gazed.errors import GazedError
from gazed.imaging.video_writer import add_caption, open_video_file
from gazed.messages import Sample
from gazed.protocol.events import AttentionState
from gazed.recording.format import FRAME_TOPIC, SAMPLE_TOPIC
from gazed.recording.reader import GAP_TOPIC, RecordingReader
from gazed.recording.replay import decode_recorded_frame

VIDEO_MESSAGE_TYPES = {FRAME_TOPIC: bytes, SAMPLE_TOPIC: Sample, AttentionState.topic: AttentionState, GAP_TOPIC: bytes}


def export_video(recording: RecordingReader, messages: Iterable[tuple[str, Any]], path: Path) -> None:
    """Write the frames in `messages`, which are the recording's messages of VIDEO_MESSAGE_TYPES, to `path`."""
    no_frames_error = GazedError(f"{recording.path}: contains no frames; record with frames=true")
    if not recording.header.frames:
        raise no_frames_error
    frame_data = None
    frame_count = 0
    alerts_text = ""
    with open_video_file(path, recording.header.rate_hz) as writer:
        for topic, message in messages:
            if topic == FRAME_TOPIC:
                frame_data = message
            elif topic == GAP_TOPIC:
                frame_data = None
            elif topic == AttentionState.topic:
                alerts_text = ", ".join(message.driver.alerts) if message.driver else ""
            elif frame_data is not None:  # the sample has the timestamp of the frame before it
                caption = f"{message.time_s - recording.header.start_s:.2f} s  {alerts_text}"
                writer.write_frame(add_caption(decode_recorded_frame(recording, frame_data), caption), message.time_s)
                frame_data = None
                frame_count += 1
        if not frame_count:
            raise no_frames_error
