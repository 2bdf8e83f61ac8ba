"""A ring buffer of compressed frames, from which a clip is extracted around each alert. It reads no clock."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from gazed.protocol.events import Alert

MAX_CLIP_DURATION_S = 60.0
MAX_BUFFER_BYTES = 32 * 10**6  # of the ring buffer, and of one clip
LATE_ALERT_TOLERANCE_S = 1.0  # an alert may be read after the frames that follow it


class JpegFrame(NamedTuple):
    time_s: float
    jpeg: bytes


@dataclass
class EventClip:
    wall_s: float  # Unix time of the first alert
    start_s: float  # on the daemon's clock, like `end_s`
    end_s: float
    alerts: list[Alert]
    frames: list[JpegFrame] = field(default_factory=list)
    size_bytes: int = 0

    def add_frame(self, frame: JpegFrame) -> None:
        if self.start_s <= frame.time_s <= self.end_s and self.size_bytes + len(frame.jpeg) <= MAX_BUFFER_BYTES:
            self.frames.append(frame)
            self.size_bytes += len(frame.jpeg)


class ClipBuffer:
    """An alert that starts during a clip extends that clip, up to `MAX_CLIP_DURATION_S`."""

    def __init__(self, before_s: float, after_s: float) -> None:
        self._before_s = before_s
        self._after_s = after_s
        self._frames: deque[JpegFrame] = deque()
        self._size_bytes = 0
        self._clips: deque[EventClip] = deque()  # unfinished, oldest first

    def add_frame(self, frame: JpegFrame) -> None:
        self._frames.append(frame)
        self._size_bytes += len(frame.jpeg)
        oldest_time_s = frame.time_s - self._before_s - LATE_ALERT_TOLERANCE_S
        while self._frames and (self._frames[0].time_s < oldest_time_s or self._size_bytes > MAX_BUFFER_BYTES):
            self._size_bytes -= len(self._frames.popleft().jpeg)
        for clip in self._clips:
            clip.add_frame(frame)

    def add_alert(self, alert: Alert, wall_s: float) -> None:
        clip = self._clips[-1] if self._clips else None
        end_s = alert.time_s + self._after_s
        if (
            clip
            and alert.time_s <= clip.end_s
            and (alert.phase == "end" or end_s - clip.start_s <= MAX_CLIP_DURATION_S)
        ):
            clip.alerts.append(alert)
            if alert.phase == "start":
                clip.end_s = end_s
        elif alert.phase == "start":
            clip = EventClip(wall_s, alert.time_s - self._before_s, end_s, [alert])
            for frame in self._frames:
                clip.add_frame(frame)
            self._clips.append(clip)

    def pop_finished_clips(self, time_s: float) -> list[EventClip]:
        """Remove and return the clips that ended before `time_s`."""
        finished_clips = []
        while self._clips and self._clips[0].end_s < time_s:
            finished_clips.append(self._clips.popleft())
        return finished_clips
