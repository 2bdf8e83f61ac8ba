"""The scheduler with late, jittery and missing frames, on a simulated clock."""

import random
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from gazed.camera.frame import Frame
from gazed.daemon import frame_scheduler

RATE_HZ = 60.0


class FakeCamera:
    """A fake frame source and clock. The clock advances while a read blocks."""

    rate_hz = RATE_HZ

    def __init__(self, frame_indices, get_latency_s=lambda: 0.0):
        self.now_s = 0.0
        self._arrivals = deque(
            (index / RATE_HZ + get_latency_s(), Frame(np.zeros((1, 1)), index / RATE_HZ, index))
            for index in frame_indices
        )

    def monotonic(self):
        return self.now_s

    def read_latest_frame(self, timeout_s):
        next_arrival_s = self._arrivals[0][0] if self._arrivals else np.inf
        self.now_s = max(self.now_s, min(self.now_s + timeout_s + 1e-6, next_arrival_s))
        frame = None
        while self._arrivals and self._arrivals[0][0] <= self.now_s:
            _, frame = self._arrivals.popleft()
        return frame


def run_scheduler(camera, duration_s, get_tick_duration_s=lambda: 0.001):
    """Run the scheduler for `duration_s`, and return the tick counts and the tick times.

    Assert that the times strictly increase.
    """
    times_s = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frame_scheduler, "time", camera)
        scheduler = frame_scheduler.FrameScheduler(SimpleNamespace(source=camera))
        while camera.now_s < duration_s:
            if tick := scheduler.wait_for_tick():
                assert tick.frame is None or tick.frame.time_s == tick.time_s
                times_s.append(tick.time_s)
                camera.now_s += get_tick_duration_s()
    assert min(np.diff(times_s)) > 0.4 / RATE_HZ
    return scheduler.counts, times_s


def test_scheduler_emits_idle_ticks_at_source_rate_without_frames():
    loop_counts, times_s = run_scheduler(FakeCamera([]), 10)
    assert np.allclose(np.diff(times_s), 1 / RATE_HZ)
    assert loop_counts.idle_ticks == len(times_s) == pytest.approx(600, abs=2)


@pytest.mark.parametrize("latency_s", [0.0, 0.03, 0.2])
def test_scheduler_emits_one_tick_per_period_with_latency_jitter_and_outage(latency_s):
    rng = random.Random(1)
    camera = FakeCamera([*range(60, 200), *range(300, 700)], lambda: latency_s + rng.uniform(0, 0.008))
    loop_counts, times_s = run_scheduler(camera, 10 + latency_s)
    assert np.allclose(np.diff(times_s), 1 / RATE_HZ)
    assert loop_counts.frames + loop_counts.dropped_frames == pytest.approx(540, abs=1)
    # The frames of the outage, plus those that idle ticks covered before the latency was known.
    assert 100 <= loop_counts.dropped_frames <= 101 + latency_s * RATE_HZ


def test_scheduler_drops_and_counts_frames_when_ticks_are_slow():
    camera = FakeCamera(range(1, 700))
    loop_counts, times_s = run_scheduler(camera, 10, lambda: 0.05)
    assert camera.now_s - times_s[-1] < 0.07
    assert (loop_counts.frames, loop_counts.dropped_frames) == pytest.approx((200, 400), abs=5)


@pytest.mark.parametrize("seed", range(5))
def test_tick_times_increase_with_random_drops_latency_and_stalls(seed):
    rng = random.Random(seed)
    camera = FakeCamera(sorted(rng.sample(range(600), 400)), lambda: rng.expovariate(RATE_HZ))
    loop_counts, _ = run_scheduler(camera, 10, lambda: rng.choice([0.001] * 50 + [0.3]))
    assert loop_counts.frames > 100
