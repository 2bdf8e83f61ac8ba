"""Run the simulator in real time behind the daemon's hardware interfaces."""

import math
import time
from collections.abc import Sequence

import msgspec

from gazed.camera.frame import Frame
from gazed.illumination.driver.interface import ExposureTiming
from gazed.simulator.scene import Simulator, Truth


class LiveSimulator:
    """A frame source, an LED driver and an exposure control. Script time starts at the first `read_latest_frame` call.

    That method renders each frame before its timestamp, so that no render thread contends with the daemon's loop.
    """

    fault = None
    ended = False
    dimmable = True
    exposure_range_s = (0.0001, 0.008)
    gain_range = (1.0, 8.0)

    def __init__(self, simulator: Simulator, rate_hz: float = 60.0) -> None:
        self.simulator = simulator
        self.rate_hz = rate_hz
        self._start_s: float | None = None
        self._pending_frame: Frame | None = None
        self._frame_index = -1  # of the frame that was rendered last
        simulator.warm_up()

    @property
    def exposure_s(self) -> float:
        return self.simulator.exposure_s

    @property
    def gain(self) -> float:
        return self.simulator.gain

    def set_exposure(self, exposure_s: float, gain: float) -> None:
        self.simulator.exposure_s = exposure_s
        self.simulator.gain = gain

    def set_powers(self, powers: Sequence[float], timing: ExposureTiming | None) -> None:
        self.simulator.led_powers = list(powers)

    def read_latest_frame(self, timeout_s: float) -> Frame | None:
        """Wait for the next frame's timestamp, skipping overdue frames. Return None if `timeout_s` expires first."""
        now_s = time.monotonic()
        self._start_s = self._start_s or now_s
        due_index = math.floor((now_s - self._start_s) * self.rate_hz)
        if self._pending_frame is None or self._frame_index < due_index:
            self._frame_index = max(self._frame_index + 1, due_index)
            rendered_frame = self.simulator.render(self._frame_index / self.rate_hz)
            self._pending_frame = Frame(rendered_frame.pixels, self._start_s + rendered_frame.time_s, self._frame_index)
        frame = self._pending_frame
        time.sleep(max(min(frame.time_s, now_s + timeout_s) - time.monotonic(), 0))
        if time.monotonic() < frame.time_s:
            return None
        self._pending_frame = None
        return frame

    def look_at(self, point_mm: Sequence[float] | None) -> None:
        """Override the gaze target, starting with the next rendered frame. This method is thread-safe."""
        self.simulator.look_at(point_mm, (self._frame_index + 0.5) / self.rate_hz)

    def get_ground_truth(self, time_s: float) -> Truth | None:
        """Return the ground truth at `time_s`, which is on the monotonic clock like a frame's timestamp."""
        ground_truth = self.simulator.truth(time_s - (self._start_s or time_s))
        return msgspec.structs.replace(ground_truth, time_s=time_s) if ground_truth else None

    def close(self) -> None:
        self.set_powers([0.0] * len(self.simulator.led_powers), None)
