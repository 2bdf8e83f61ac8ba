"""Encodes a clip as an MP4 and its JSON description, in memory."""

import io
import time

import av
import cv2
import numpy as np

from gazed.bridge.clips.buffer import EventClip
from gazed.errors import GazedError
from gazed.fileio.atomic_write import encode_indented_json
from gazed.imaging.video_writer import VideoWriter, add_caption

CLIP_FORMAT_VERSION = 1
CLIP_CRF = 28


def make_clip_label(clip: EventClip) -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(clip.wall_s))}_{clip.alerts[0].rule}"


def encode_clip_metadata(clip: EventClip) -> bytes:
    return encode_indented_json(
        {
            "format": CLIP_FORMAT_VERSION,
            "wall_s": round(clip.wall_s, 3),
            "video_start_s": clip.frames[0].time_s if clip.frames else None,
            "video_end_s": clip.frames[-1].time_s if clip.frames else None,
            "frame_count": len(clip.frames),
            "alerts": clip.alerts,
        }
    )


def encode_clip_video(clip: EventClip, rate_hz: float) -> bytes | None:
    """Return `clip` as an MP4, or None if it has no frames.

    The caption shows the time from the first alert, and the active rules.
    """
    if not clip.frames:
        return None
    output = io.BytesIO()
    try:
        with av.open(output, "w", "mp4") as container:
            writer = VideoWriter(container, rate_hz, CLIP_CRF, thread_count=1)
            for time_s, jpeg in clip.frames:
                image = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE), np.uint8)
                phases_by_rule = {alert.rule: alert.phase for alert in clip.alerts if alert.time_s <= time_s}
                rules_text = ", ".join(rule for rule, phase in phases_by_rule.items() if phase == "start")
                writer.write_frame(add_caption(image, f"{time_s - clip.alerts[0].time_s:+.1f} s  {rules_text}"), time_s)
            writer.flush()
    except av.FFmpegError as error:
        raise GazedError(f"cannot encode the video: {error.strerror}") from error
    return output.getvalue()
