"""The Prometheus bridge, read with Prometheus's own parser."""

import socket

import pytest

from gazed.bridge import health
from gazed.bridge.metrics import MetricsBridge
from gazed.errors import GazedError
from tests.support.client_process import run_client_process
from tests.support.daemon_process import wait_until
from tests.support.fake_daemon import run_in_thread
from tests.support.fleet_clients import scrape_metrics


def test_metrics_report_alerts_faults_and_daemon_outage(fake_daemon, tmp_path, short_stream_timeout):
    fake_daemon.status = fake_daemon.status | {"problems": {"leds": "LED 0 has no glint"}}
    fake_daemon.set_driver(alerts=["sleep"], speed_kmh=None)
    with run_in_thread(MetricsBridge(fake_daemon.open_client(), "127.0.0.1", 0, tmp_path)) as bridge:
        wait_until(lambda: "gazed_tracked_ratio" in scrape_metrics(bridge.url))
        for rule, phase in (("sleep", "start"), ("sleep", "end"), ("addw", "start")):
            fake_daemon.publish_alert(rule, phase)
        metrics = wait_until(
            lambda: (scraped_metrics := scrape_metrics(bridge.url))["gazed_alerts_total addw"] and scraped_metrics
        )
        expected = {
            "gazed_up": 1,
            "gazed_alerts_total sleep": 1,
            "gazed_alerts_total perclos": 0,
            "gazed_alert_active sleep": 1,
            "gazed_fault_active leds": 1,
            "gazed_latency_seconds": 0.008,
            "gazed_dropped_frames_total": 2,
            "gazed_tracked_ratio": 1,
            "gazed_speed_valid": 0,
        }
        assert {name: metrics[name] for name in expected} == expected
        assert 0 < metrics["gazed_disk_free_bytes"] <= metrics["gazed_disk_size_bytes"]

        fake_daemon.is_paused = True
        metrics = wait_until(
            lambda: not (scraped_metrics := scrape_metrics(bridge.url))["gazed_up"] and scraped_metrics
        )
        assert "gazed_latency_seconds" not in metrics
        assert metrics["gazed_alerts_total sleep"] == 1


def test_command_serves_metrics_and_stops_on_sigterm(fake_daemon):
    with run_client_process(fake_daemon, "bridge", "metrics") as read_url:
        url = read_url()
        metrics = wait_until(lambda: (scraped_metrics := scrape_metrics(url))["gazed_up"] and scraped_metrics)
    assert all(name.startswith("gazed_") for name in metrics)


def test_metrics_bridge_rejects_port_in_use(fake_daemon, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(GazedError, match="Address already in use"):
        MetricsBridge(fake_daemon.open_client(), "127.0.0.1", server.getsockname()[1], tmp_path)


def test_temperatures_skip_unreadable_zones(tmp_path, monkeypatch):
    for index, (zone_type, temperature_text) in enumerate([("cpu", "61500\n"), ("cpu", "40000\n"), ("gpu", "")]):
        (directory := tmp_path / f"thermal_zone{index}").mkdir()
        (directory / "type").write_text(f"{zone_type}\n")
        (directory / "temp").write_text(temperature_text)
    monkeypatch.setattr(health, "THERMAL_DIRECTORY", tmp_path)
    assert health.read_temperatures_c() == {"cpu": 61.5}
