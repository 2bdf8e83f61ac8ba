"""Serves the health report as Prometheus metrics."""

import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gazed.bridge.health import HEALTH_TOPICS, SAMPLE_WINDOW_S, DaemonStatus, HealthMonitor, HealthReport
from gazed.bridge.stream import DaemonStream
from gazed.client import Client
from gazed.errors import GazedError

POLL_INTERVAL_S = 0.1


class MetricsBridge(Collector):
    """`run` reads the stream, and the HTTP server's threads call `collect`."""

    def __init__(self, client: Client, address: str, port: int, disk_path: Path) -> None:
        self._monitor = HealthMonitor(disk_path)
        self._stream = DaemonStream(client, HEALTH_TOPICS)
        self._monitor_lock = threading.Lock()
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, address, registry)
        except OSError as error:
            raise GazedError(f"cannot listen on {address} port {port}: {error.strerror}") from error
        host = f"[{address}]" if ":" in address else address
        self.url = f"http://{host}:{self._server.server_port}/metrics"

    def run(self, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            time.sleep(POLL_INTERVAL_S)  # one wakeup for several samples
            messages = self._stream.receive_messages(0)
            with self._monitor_lock:
                for message in messages:
                    self._monitor.add_message(message)

    def collect(self) -> list[Metric]:
        with self._monitor_lock:
            report = self._monitor.build_report(self._stream.is_live)
        return list(_make_metrics(report))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._stream.close()


def _make_metrics(report: HealthReport) -> Iterator[Metric]:
    window_text = f"in the last {SAMPLE_WINDOW_S:g} s"
    driver = report.driver
    for name, description, value in (
        ("up", "1 if the daemon is publishing", report.up),
        ("sample_rate_hertz", f"Samples per second {window_text}", report.sample_rate_hz),
        ("tracked_ratio", f"Fraction of the samples {window_text} with gaze from the eyes", report.tracked_fraction),
        ("speed_valid", "1 if the vehicle speed is current", driver.speed_kmh is not None if driver else None),
        ("disk_free_bytes", "Available disk space", report.disk_free_bytes),
        ("disk_size_bytes", "Size of the file system", report.disk_size_bytes),
    ):
        if value is not None:
            yield GaugeMetricFamily(f"gazed_{name}", description, value)
    yield _make_family(CounterMetricFamily, "samples", "Samples received", "source", report.sample_counts)
    yield _make_family(CounterMetricFamily, "alerts", "Alerts started", "rule", report.alert_counts)
    yield _make_family(GaugeMetricFamily, "temperature_celsius", "Board temperature", "zone", report.temperatures_c)
    if driver:
        active_by_rule = {rule: rule in driver.alerts for rule in report.alert_counts}
        yield _make_family(GaugeMetricFamily, "alert_active", "1 during an alert", "rule", active_by_rule)
    if report.daemon:
        yield from _make_daemon_metrics(report.daemon)


def _make_daemon_metrics(status: DaemonStatus) -> Iterator[Metric]:
    loop = status.loop
    yield _make_family(GaugeMetricFamily, "build_info", "The daemon's version", "version", {status.version: 1})
    yield GaugeMetricFamily("gazed_uptime_seconds", "Time since the daemon started", status.uptime_s)
    yield GaugeMetricFamily("gazed_source_rate_hertz", "Nominal frame rate of the source", loop.rate_hz)
    yield GaugeMetricFamily("gazed_tick_seconds", "Mean duration of a tick", loop.tick_ms / 1000)
    yield GaugeMetricFamily("gazed_latency_seconds", "Mean time from exposure to publication", loop.latency_ms / 1000)
    yield CounterMetricFamily("gazed_frames", "Frames processed", loop.frames)
    yield CounterMetricFamily("gazed_dropped_frames", "Frames dropped", loop.dropped_frames)
    yield CounterMetricFamily("gazed_idle_ticks", "Ticks without a frame", loop.idle_ticks)
    yield GaugeMetricFamily("gazed_faults", "Number of components with a fault", len(status.problems))
    fault_flags = dict.fromkeys(status.problems, 1)
    yield _make_family(GaugeMetricFamily, "fault_active", "1 for each component with a fault", "component", fault_flags)


def _make_family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    description: str,
    label_name: str,
    values_by_label: Mapping[str, float],
) -> Metric:
    family = family_type(f"gazed_{name}", description, labels=[label_name])
    for label, value in values_by_label.items():
        family.add_metric([label], value)
    return family
