"""The MQTT bridge against a mosquitto broker on loopback."""

import getpass
import json
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from gazed.bridge.mqtt import disk_queue
from gazed.bridge.mqtt.bridge import MqttBridge
from gazed.bridge.mqtt.connection import BrokerSettings
from gazed.bridge.mqtt.disk_queue import DiskQueue
from gazed.errors import GazedError
from tests.support.daemon_process import GAZED_COMMAND, wait_until
from tests.support.fake_daemon import find_program, run_in_thread
from tests.support.server_fixture import allocate_loopback_endpoints
from tests.support.small_disk import fill_disk, mount_small_disk


class MosquittoBroker:
    """A mosquitto broker. `port` accepts anonymous clients.

    `tls_port` requires a password, and presents the self-signed `certificate_path`.
    """

    def __init__(self, directory):
        self.port, self.tls_port = (int(endpoint.rpartition(":")[2]) for endpoint in allocate_loopback_endpoints())
        self.certificate_path = directory / "broker.pem"
        self._program = find_program("mosquitto")
        self._config_path = directory / "mosquitto.conf"
        key_options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout broker.key -out broker.pem"
        name_options = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        for command in (
            [find_program("openssl"), *key_options.split(), *name_options.split()],
            [find_program("mosquitto_passwd"), "-b", "-c", "passwords", "truck", "secret"],
        ):
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
        self._config_path.write_text(
            f"per_listener_settings true\nuser {getpass.getuser()}\n"
            f"persistence true\npersistence_location {directory}/\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file {directory}/passwords\n"
            f"certfile {self.certificate_path}\nkeyfile {directory}/broker.key\n"
        )
        self.start()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._config_path])
        wait_until(self._is_listening)

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def broker(tmp_path):
    with closing(MosquittoBroker(tmp_path)) as broker:
        yield broker


@contextmanager
def subscribe_to_broker(broker):
    """Yield a function that returns the payloads received on a topic. The session persists across restarts."""
    messages = []
    subscriptions = []
    client = Client(CallbackAPIVersion.VERSION2, "backend", clean_session=False)
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda *_: subscriptions.append(True)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        wait_until(lambda: subscriptions)
        yield lambda kind: [message.payload for message in messages if message.topic == f"gazed/truck-7/{kind}"]
    finally:
        client.disconnect()
        client.loop_stop()


def run_bridge(daemon, directory, port, use_tls=False, **options):
    settings = BrokerSettings(
        host="127.0.0.1", port=port, use_tls=use_tls, device_id="truck-7", topic_prefix="gazed", **options
    )
    return run_in_thread(MqttBridge(daemon.open_client(), settings, directory / "queue", 100, directory))


def wait_for_live_health(get_payloads):
    return wait_until(lambda: [report for report in map(json.loads, get_payloads("health")) if report["up"]])[0]


@pytest.mark.parametrize("restart_bridge", [False, True])
def test_alerts_during_broker_outage_arrive_in_order(fake_daemon, broker, tmp_path, caplog, restart_bridge):
    rules = ["microsleep", "sleep", "unresponsive", "addw"] * 5

    def wait_for_delivery():
        wait_until(lambda: len(get_payloads("alert")) >= len(rules))
        wait_until(lambda: not list(tmp_path.glob("queue/0*.json")))

    with subscribe_to_broker(broker) as get_payloads:
        with run_bridge(fake_daemon, tmp_path, broker.port):
            wait_for_live_health(get_payloads)
            broker.close()
            for rule in rules:
                fake_daemon.publish_alert(rule)
            wait_until(lambda: len(list(tmp_path.glob("queue/*-alert.json"))) == len(rules))
            if not restart_bridge:
                broker.start()
                wait_for_delivery()
        if restart_bridge:
            broker.start()
            with run_bridge(fake_daemon, tmp_path, broker.port):
                wait_for_delivery()
            trip_summary = json.loads(wait_until(lambda: get_payloads("trip"))[0])  # it ended with the first bridge
            assert trip_summary["summary"]["alert_counts"] == dict.fromkeys(rules, 5)
        alerts = [json.loads(payload) for payload in get_payloads("alert")]
    assert [(alert["sequence"], alert["rule"]) for alert in alerts] == list(enumerate(rules))
    assert {alert["device_id"] for alert in alerts} == {"truck-7"}
    assert "was closed; queueing messages and retrying" in caplog.text


def test_command_connects_with_tls_and_password_and_leaves_last_will(fake_daemon, broker, tmp_path):
    (tmp_path / "password").write_text("secret\n")
    command = [
        *GAZED_COMMAND,
        *("bridge", "mqtt", f"mqtts://127.0.0.1:{broker.tls_port}", "--device-id", "truck-7"),
        *("--queue", tmp_path / "queue", "--publish", fake_daemon.publish_endpoint),
        *("--ca-file", broker.certificate_path, "--username", "truck", "--password-file", tmp_path / "password"),
    ]
    with subscribe_to_broker(broker) as get_payloads, subprocess.Popen(command) as process:
        try:
            report = wait_for_live_health(get_payloads)
        finally:
            process.kill()
        wait_until(lambda: get_payloads("connection") == [b"online", b"offline"])
    assert report["queue"] == {"length": 0, "rejected": 0, "problem": None}


@pytest.mark.parametrize(("is_trusted", "expected"), [(False, "certificate verify failed"), (True, "Not authorized")])
def test_connection_failure_names_cause(fake_daemon, broker, tmp_path, caplog, is_trusted, expected):
    ca_file = broker.certificate_path if is_trusted else None
    with run_bridge(fake_daemon, tmp_path, broker.tls_port, use_tls=True, ca_file=ca_file):
        wait_until(lambda: caplog.messages)
    assert len(caplog.messages) == 1
    assert expected in caplog.text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("http://127.0.0.1:1", "expected mqtts://"),
        ("mqtt://user:hunter2@127.0.0.1:1", "without credentials"),
        ("mqtt://127.0.0.1:1 --device-id a/#", "expected 1 to 64"),
        ("mqtt://127.0.0.1:1 --ca-file ca.pem", "require an mqtts:// broker"),
        ("mqtts://127.0.0.1:1 --ca-file missing.pem", "missing.pem: cannot load"),
    ],
)
def test_command_rejects_invalid_option(read_error, tmp_path, arguments, expected):
    message = read_error("bridge", "mqtt", "--device-id", "a", "--queue", tmp_path, *arguments.split())
    assert expected in message
    assert "hunter2" not in message


def drain_queue(queue):
    payloads = []
    while len(queue):
        payloads.append(queue.get_oldest_message().payload)
        queue.remove_oldest_message()
    return payloads


def test_full_queue_keeps_queued_messages_and_counts_rejected_ones(tmp_path):
    with closing(DiskQueue(tmp_path, capacity=2)) as queue:
        for payload in (b"1", b"2", b"3"):
            queue.append_message("alert", payload)
        assert queue.rejected_count == 1
        assert "full at 2 messages" in queue.fault
        assert drain_queue(queue) == [b"1", b"2"]


def test_queue_on_full_disk_keeps_order_and_writes_later(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_queue, "RETRY_INTERVAL_S", 0)
    with mount_small_disk(tmp_path / "disk", 1) as directory:
        with closing(DiskQueue(directory / "queue", capacity=10)) as queue:
            queue.append_message("alert", b"1")
            filler_path = fill_disk(directory)
            queue.append_message("alert", b"2")
            assert "No space left on device" in queue.fault
            assert drain_queue(queue) == [b"1", b"2"]
            fill_disk(directory)
            queue.append_message("alert", b"3")
            filler_path.unlink()
            queue.append_message("alert", b"4")
            assert queue.fault is None
        with closing(DiskQueue(directory / "queue", capacity=10)) as queue:
            assert drain_queue(queue) == [b"3", b"4"]


def test_queue_skips_damaged_file_and_rejects_second_user(tmp_path):
    (tmp_path / "000000000000-alert.json").write_bytes(b"{")
    (tmp_path / "000000000001-alert.json").write_bytes(b"1")
    with closing(DiskQueue(tmp_path, capacity=10)) as queue:
        assert drain_queue(queue) == [b"1"]
        with pytest.raises(GazedError, match="in use by another MQTT bridge"):
            DiskQueue(tmp_path, capacity=10)
