import numpy as np
import pytest

from gazed.camera.v4l2.timestamps import CameraClock

RATE_HZ = 59.7
LATENCY_S = 0.006
WARM_UP_FRAMES = 120


def simulate_clock(get_timestamp_s, duration_s):
    """Simulate `duration_s`, and return the errors of the converted timestamps, and the clock."""
    clock = CameraClock(60.0)
    times_s = 1000 + np.arange(int(duration_s * RATE_HZ)) / RATE_HZ
    arrival_times_s = times_s + LATENCY_S + np.random.default_rng(0).exponential(0.002, len(times_s))
    converted_times_s = [
        clock.convert_timestamp(get_timestamp_s(time_s), index, arrival_time_s)
        for index, (time_s, arrival_time_s) in enumerate(zip(times_s, arrival_times_s, strict=True))
    ]
    return (converted_times_s - times_s)[WARM_UP_FRAMES:], clock


def test_clock_leaves_monotonic_timestamps_unchanged_and_measures_rate():
    errors_s, clock = simulate_clock(lambda time_s: time_s, 5)
    assert not errors_s.any()
    assert clock.rate_hz == pytest.approx(RATE_HZ)


@pytest.mark.parametrize("offset_s", [-29.0, 0.05, 29.0, 1.4e9])
def test_clock_error_equals_latency_for_timestamps_with_offset_and_drift(offset_s):
    errors_s, clock = simulate_clock(lambda time_s: 1000 + (time_s - 1000) * 1.0002 + offset_s, 600)
    assert np.abs(errors_s - LATENCY_S).max() < 0.001
    assert clock.rate_hz == pytest.approx(RATE_HZ, rel=0.002)


@pytest.mark.parametrize("get_timestamp_s", [lambda _: 0.0, lambda time_s: time_s - 50 * (time_s > 1003)])
def test_clock_uses_arrival_time_for_missing_or_stepped_timestamps(get_timestamp_s):
    errors_s, _ = simulate_clock(get_timestamp_s, 6)
    assert np.abs(errors_s).max() < 0.03
