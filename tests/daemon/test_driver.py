"""The driver monitoring inputs and the learned forward direction in the daemon."""

from pytest import approx

from gazed.protocol.commands import ForwardDirection, UseForward
from tests.support.daemon_process import wait_until

DRIVER_OVERRIDES = {"source": "simulator", "attention.driver": {"profile": "standard"}}


def test_status_shows_missing_and_stale_speed_and_turn_signal_is_accepted(harness_factory):
    harness = harness_factory(**DRIVER_OVERRIDES)
    assert harness.call("status")["driver"]["speed_state"] == "missing"
    harness.call("driver.speed", speed_kmh=50)
    assert harness.call("driver.turn_signal", side="left")["turn_signal"] == "left"
    assert "error" in harness.send_request("driver.turn_signal", side="up")
    for index in range(12):
        harness.process_tick(index / 4, None)
    assert harness.call("status")["driver"]["speed_state"] == "stale"


def test_forward_direction_is_restored_only_for_same_camera_and_valid_file(harness_factory):
    with harness_factory(**DRIVER_OVERRIDES) as harness:
        harness.daemon.pipeline.apply_command(UseForward(ForwardDirection((20, -10), (15, -5), (0, 0))))
        harness.process_tick(0.0, None)
        path = harness.state_directory / "simulated-driver-forward.json"
        wait_until(path.exists)
    with harness_factory(**DRIVER_OVERRIDES) as harness:
        state = harness.call("driver.speed", speed_kmh=50)
        assert (state["forward_state"], state["forward_deg"]) == ("learned", approx([20, -10]))
    with harness_factory(**DRIVER_OVERRIDES, scene="cabin") as harness:
        assert harness.call("status")["driver"]["forward_state"] == "unknown"
    path.write_text("{")
    status = harness_factory(**DRIVER_OVERRIDES).call("status")
    assert (status["driver"]["forward_state"], status["problems"]) == ("unknown", {})
