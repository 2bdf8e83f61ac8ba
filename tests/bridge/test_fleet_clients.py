"""The vehicle clients together, on the real daemon with a simulated driver."""

import json
from contextlib import ExitStack

import cantools
from can.interfaces.virtual import VirtualBus

from gazed.bridge.can.bridge import CanBridge
from gazed.bridge.can.bus import ReconnectingBus
from gazed.bridge.can.decoders import J1939Decoder
from gazed.bridge.can.state_encoder import DBC_PATH, DriverStateEncoder
from gazed.bridge.clips.recorder import ClipRecorder
from gazed.bridge.clips.store import ClipStore
from gazed.bridge.metrics import MetricsBridge
from gazed.client import Client
from tests.support.daemon_harness import DaemonHarness
from tests.support.fake_daemon import run_in_thread
from tests.support.fleet_clients import J1939_SPEED_80_KMH, parse_frame, scrape_metrics
from tests.support.server_fixture import make_ipc_endpoints

DAEMON_CONFIG = """
source = "simulator"
camera.rate_hz = 20
recording.allow_frames = true
attention.driver.profile = "standard"
attention.driver.forward_deg = [60, 0]  # the simulated subject looks at a screen, so never at the road
"""


def test_distraction_reaches_can_bus_metrics_and_clip(short_tmp_path):
    (short_tmp_path / "gazed.toml").write_text(DAEMON_CONFIG)
    endpoints = make_ipc_endpoints(short_tmp_path)
    database = cantools.database.load_file(DBC_PATH)
    decoder = J1939Decoder()
    can_states = []

    def exchange_frames():
        vehicle_bus.send(parse_frame(J1939_SPEED_80_KMH))
        while (frame := vehicle_bus.recv(0)) is not None:
            can_states.append(database.decode_message(frame.arbitration_id, frame.data))
        return list(short_tmp_path.glob("clips/clip-*.json"))

    with DaemonHarness(short_tmp_path, short_tmp_path / "gazed.toml") as harness, ExitStack() as stack:
        vehicle_bus = stack.enter_context(VirtualBus(short_tmp_path.name))
        bus = ReconnectingBus("virtual", short_tmp_path.name, decoder.filters)
        store = ClipStore(short_tmp_path / "clips", 10**7)
        metrics_bridge = MetricsBridge(Client(*endpoints), "127.0.0.1", 0, short_tmp_path)
        for client in (
            metrics_bridge,
            CanBridge(Client(*endpoints, timeout_s=0.5), bus, decoder, DriverStateEncoder()),
            ClipRecorder(Client(*endpoints, timeout_s=0.5), store, ["long_distraction"], before_s=2, after_s=1),
        ):
            stack.enter_context(run_in_thread(client))
        [json_path] = harness.run_until(exchange_frames)
        assert harness.call("status")["driver"]["speed_kmh"] == 80
        metrics = scrape_metrics(metrics_bridge.url)
    assert any(state["Alert_long_distraction"] and state["Severity"] != "none" for state in can_states)
    assert metrics["gazed_alerts_total long_distraction"] == 1
    assert metrics["gazed_source_rate_hertz"] == 20
    assert json.loads(json_path.read_text())["alerts"][0]["speed_kmh"] == 80
    assert json_path.with_suffix(".mp4").stat().st_size > 0
