"""Convert a camera's timestamps to CLOCK_MONOTONIC and measure its frame rate.

The buffer flags that name the timestamp's clock are unreliable, so the offset is estimated from arrival times.
"""

import math

MAX_PLAUSIBLE_LATENCY_S = 0.1  # a larger minimum latency indicates that the camera uses another clock
RESYNC_LATENCY_S = 1.0  # a larger latency indicates that the camera's clock has stepped
WINDOW_S = 1.0


class CameraClock:
    def __init__(self, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self.offset_s = 0.0  # added to the camera's timestamps
        self._previous_timestamp_s = -math.inf
        self._window_start_s: float | None = None
        self._window_start_index = 0
        self._min_latency_s = math.inf

    def convert_timestamp(self, timestamp_s: float, frame_index: int, arrival_time_s: float) -> float:
        """Return `timestamp_s` on CLOCK_MONOTONIC, and update `offset_s` and `rate_hz`.

        If the camera uses a different clock, `offset_s` is re-estimated from the minimum latency of each window, so
        drift does not accumulate.
        """
        is_increasing = timestamp_s > self._previous_timestamp_s
        self._previous_timestamp_s = timestamp_s
        latency_s = arrival_time_s - timestamp_s
        self._min_latency_s = min(self._min_latency_s, latency_s)
        if not is_increasing or not 0 <= latency_s - self.offset_s <= RESYNC_LATENCY_S:
            self.offset_s = self._min_latency_s = latency_s
        time_s = timestamp_s + self.offset_s
        if self._window_start_s is None or time_s - self._window_start_s >= WINDOW_S:
            if self._window_start_s is not None:
                self.rate_hz = (frame_index - self._window_start_index) / (time_s - self._window_start_s)
            self.offset_s = 0.0 if 0 <= self._min_latency_s <= MAX_PLAUSIBLE_LATENCY_S else self._min_latency_s
            self._window_start_s = timestamp_s + self.offset_s
            self._window_start_index = frame_index
            self._min_latency_s = math.inf
        return time_s


class SensorFrameCounter:
    """Numbers frames by their timestamps, for a driver whose sequence numbers omit the frames that it dropped."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._previous_timestamp_s: float | None = None
        self._sequence = 0

    def count_frame(self, timestamp_s: float) -> int:
        """Return the sequence number of the next delivered frame."""
        if self._previous_timestamp_s is not None:
            self._sequence += max(round((timestamp_s - self._previous_timestamp_s) * self._rate_hz), 1)
        self._previous_timestamp_s = timestamp_s
        return self._sequence
