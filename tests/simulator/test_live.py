"""Frame timing, illumination control and ground truth of the real-time simulator."""

import time

import pytest

from gazed.simulator.live import LiveSimulator
from tests.support.scenes import SEATED_POSTURE, make_simulator, make_small_rig


def make_live_simulator(rate_hz=60.0):
    return LiveSimulator(make_simulator(make_small_rig(), SEATED_POSTURE), rate_hz)


def test_read_latest_frame_waits_for_timestamp_and_drops_overdue_frames():
    source = make_live_simulator()
    first_frame = source.read_latest_frame(5)
    for _ in range(5):
        frame = source.read_latest_frame(5)
        assert first_frame.time_s < frame.time_s <= time.monotonic()
        assert frame.time_s - first_frame.time_s == pytest.approx(frame.index / 60)
    time.sleep(0.1)
    assert source.read_latest_frame(5).index >= frame.index + 6


def test_read_latest_frame_returns_none_if_timeout_expires_before_timestamp():
    source = make_live_simulator(rate_hz=0.01)
    assert source.read_latest_frame(5)
    assert source.read_latest_frame(0.01) is None


def test_brightness_follows_power_and_exposure_and_close_turns_leds_off():
    source = make_live_simulator()
    full_power_mean = source.read_latest_frame(5).pixels.mean()
    source.set_powers([0.2, 0.2], None)
    low_power_mean = source.read_latest_frame(5).pixels.mean()
    source.set_exposure(2 * source.exposure_s, 1.0)
    assert low_power_mean < 0.7 * full_power_mean
    assert source.read_latest_frame(5).pixels.mean() == pytest.approx(2 * low_power_mean, rel=0.05)
    source.close()
    assert source.simulator.led_powers == [0, 0]


def test_get_truth_returns_target_with_which_each_frame_was_rendered():
    source = make_live_simulator()
    frame_before = source.read_latest_frame(5)
    source.look_at((100, 50, 0))
    frame_after = source.read_latest_frame(5)
    assert source.get_ground_truth(frame_before.time_s).target_mm == SEATED_POSTURE.target_mm
    assert (
        source.get_ground_truth(frame_after.time_s).time_s,
        source.get_ground_truth(frame_after.time_s).target_mm,
    ) == (
        frame_after.time_s,
        (100, 50, 0),
    )
