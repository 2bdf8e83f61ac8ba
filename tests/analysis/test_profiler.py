import pytest

from gazed.analysis.profiler import find_sustainable_rate_hz


@pytest.mark.parametrize(
    ("durations_ms", "expected_hz"),
    [
        ([10] * 100, 75),  # 25% of the CPU time is reserved
        ([1] * 99 + [20], 99),  # a tick of two periods would drop a frame
        ([1] * 9999 + [500], 23),
        ([1] * 9999 + [20], 599),  # one frame in a thousand may be dropped
    ],
)
def test_sustainable_rate_is_limited_by_cpu_load_and_dropped_frames(durations_ms, expected_hz):
    durations_s = [duration_ms / 1000 for duration_ms in durations_ms]
    assert find_sustainable_rate_hz(durations_s) == pytest.approx(expected_hz, abs=1)
