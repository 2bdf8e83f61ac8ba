"""Tests each documented limit against a daemon subprocess with memory and CPU time limits.

No test depends on timing.
"""

import itertools
import json
import os
import re
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
import zmq

from gazed.daemon.transport.control_proxy import MAX_CONNECTIONS, MAX_UNSENT_RESPONSE_BYTES
from gazed.daemon.transport.control_server import MAX_PENDING_CALLS_PER_CONNECTION
from gazed.daemon.transport.publisher import MAX_SUBSCRIBERS, MAX_SUBSCRIPTION_CHANGES, MAX_TOPIC_BYTES, MAX_TOPICS
from gazed.protocol.jsonrpc import encode_request
from tests.support.client_process import SLOW_SIMULATOR_ARGUMENTS
from tests.support.daemon_process import DaemonProcess, wait_until

DATA_HEADROOM_KB = 100_000  # RLIMIT_DATA also counts untouched pages, such as the stack of a new thread
MAX_RESIDENT_GROWTH_KB = 45_000  # over all tests of this module
CPU_BUDGET_S = 30  # per test; a test that waits for a lost response therefore ends the daemon with SIGXCPU
FULL_AREA = {"left": 0, "top": 0, "width": 1, "height": 1}


def read_process_status(daemon, field_name):
    return int(re.search(rf"{field_name}:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1])


def read_cpu_time_s(daemon):
    user_and_system_ticks = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, user_and_system_ticks)) // os.sysconf("SC_CLK_TCK")


def count_descriptors(daemon):
    daemon.assert_running()
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def get_faults(daemon):
    return daemon.call("status")["problems"]


@pytest.fixture(scope="module")
def capped_daemon(tmp_path_factory):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit))  # systemd's default, which the daemon inherits
    with DaemonProcess(tmp_path_factory.mktemp("d"), SLOW_SIMULATOR_ARGUMENTS, {}) as daemon:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 4096), hard_limit))
        wait_until(lambda: daemon.call("status")["present"])
        daemon.call("preview")
        data_limit_bytes = 1024 * (read_process_status(daemon, "VmData") + DATA_HEADROOM_KB)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (data_limit_bytes, data_limit_bytes))
        initial_resident_kb = read_process_status(daemon, "VmRSS")
        Path(f"/proc/{daemon.process.pid}/clear_refs").write_text("5")  # resets VmHWM, which compilation raises
        yield daemon
        wait_until(lambda: not get_faults(daemon))
        assert read_process_status(daemon, "VmHWM") < initial_resident_kb + MAX_RESIDENT_GROWTH_KB
        assert daemon.stop() == 0


@pytest.fixture
def expected_faults():
    """The faults that may still be active when a test ends.

    They take 2 s to clear, and the next test runs during that time.
    """
    return set()


@pytest.fixture
def daemon(capped_daemon, expected_faults):
    """Yield `capped_daemon`.

    After the test, it must have closed every connection and have no fault outside `expected_faults`.
    """
    capped_daemon.assert_running()
    cpu_limit_s = read_cpu_time_s(capped_daemon) + CPU_BUDGET_S
    resource.prlimit(capped_daemon.process.pid, resource.RLIMIT_CPU, (cpu_limit_s, resource.RLIM_INFINITY))
    initial_descriptor_count = count_descriptors(capped_daemon)
    yield capped_daemon
    wait_until(lambda: count_descriptors(capped_daemon) <= initial_descriptor_count)
    wait_until(lambda: get_faults(capped_daemon).keys() <= expected_faults)


@pytest.fixture
def socket_factory(daemon):
    context = zmq.Context()
    sockets = []  # prevents garbage collection from closing them

    def connect_socket(socket_type, **options):
        client = context.socket(socket_type)
        sockets.append(client)
        for name, value in options.items():
            setattr(client, name, value)
        client.connect(daemon.publish_endpoint if socket_type == zmq.SUB else daemon.control_endpoint)
        return client

    yield connect_socket
    context.destroy(linger=0)


def send_request(daemon, client, *message_parts):
    client.send_multipart(message_parts, copy=False)
    return json.loads(daemon.receive(client))


def receive_sequence_number(daemon, subscriber):
    return json.loads(daemon.receive(subscriber).removeprefix(b"gaze "))["sequence"]


def monitor_disconnects(client):
    return client.get_monitor_socket(zmq.EVENT_DISCONNECTED)


def make_areas_request(area_count, name_format="{}"):
    areas = [{"name": name_format.format(index), **FULL_AREA} for index in range(area_count)]
    return encode_request("areas.set", {"areas": areas})


def make_padded_request(size_bytes=0):
    return encode_request("clock", {}).ljust(size_bytes)


def make_batch(request_count, method="clock"):
    return b"[%b]" % b",".join([encode_request(method, {})] * request_count)


def make_request_with_member(name, value):
    return b'{"jsonrpc": "2.0", "method": "clock", "%b": %b}' % (name, value)


REQUEST_LIMITS = {  # a request factory, the limit, a size far above it, and a substring of the error message
    "bytes": (make_padded_request, 65_536, 200_000_000, "65536 bytes"),
    "nesting": (
        lambda depth: make_request_with_member(b"extra", b"[" * (depth - 1) + b"]" * (depth - 1)),
        *(16, 30_000, "16 levels"),
    ),
    "values": (
        lambda count: make_request_with_member(b"extra", b"[%b0]" % (b"0," * (count - 4))),
        *(4096, 30_000, "4096 values"),
    ),
    "batch": (make_batch, 16, 1000, "1 to 16"),
    "id": (lambda length: make_request_with_member(b"id", b'"%b"' % (b"x" * length)), 256, 60_000, "256"),
    "areas": (make_areas_request, 256, 600, "256"),
    "name": (lambda length: make_areas_request(1, "x" * length), 64, 60_000, "64"),
}


@pytest.mark.parametrize("case", REQUEST_LIMITS)
def test_request_at_limit_succeeds_and_above_limit_gets_error_with_limit(daemon, socket_factory, case):
    make_request, limit, excessive_size, expected_text = REQUEST_LIMITS[case]
    client = socket_factory(zmq.REQ)
    for request_size in (limit + 1, excessive_size):
        assert expected_text in send_request(daemon, client, make_request(request_size))["error"]["message"]
    assert '"error"' not in json.dumps(send_request(daemon, client, make_request(limit)))


@pytest.mark.parametrize(
    ("group", "method", "make_params", "limit"),
    [
        ("calibration", "calibration.target", lambda _: {"fraction": [0, 0]}, 100),
        ("zones", "zones.look", lambda index: {"name": str(index)}, 24),
    ],
)
def test_target_or_zone_above_limit_is_rejected(daemon, socket_factory, group, method, make_params, limit):
    daemon.call(f"{group}.start")
    client = socket_factory(zmq.DEALER)
    for index in range(limit + 1):
        client.send(encode_request(method, make_params(index)))
    *accepted_responses, rejected_response = [json.loads(daemon.receive(client)) for _ in range(limit + 1)]
    assert all("result" in response for response in accepted_responses)
    assert re.search(rf"\b{limit}\b", rejected_response["error"]["message"])
    daemon.call(f"{group}.cancel")


def test_concurrent_oversized_requests_are_all_rejected(daemon, socket_factory):
    clients = [socket_factory(zmq.DEALER) for _ in range(6)]
    oversized_part = make_padded_request(32_000_000)
    for client in clients * 2:
        client.send_multipart([oversized_part, b"", oversized_part], copy=False)
    for client in clients * 2:
        daemon.wait_for_input(client)
        assert b"65536 bytes" in client.recv_multipart()[-1]


def test_message_with_too_many_parts_closes_connection(daemon, socket_factory):
    assert "result" in send_request(daemon, socket_factory(zmq.DEALER), *[b"x"] * 15, make_padded_request())
    for message_parts in ([b"x"] * 17, [bytes(60_000)] * 2000):
        client = socket_factory(zmq.DEALER)
        disconnect_monitor = monitor_disconnects(client)
        client.send_multipart(message_parts, copy=False)
        daemon.wait_for_input(disconnect_monitor)
        client.disable_monitor()


def test_client_with_unread_responses_above_limit_is_disconnected(daemon, socket_factory):
    initial_descriptor_count = count_descriptors(daemon)
    client = socket_factory(zmq.DEALER, rcvhwm=1, sndhwm=0, reconnect_ivl=-1)
    send_request(daemon, client, make_padded_request())
    assert count_descriptors(daemon) > initial_descriptor_count
    daemon.call("areas.set", areas=[{"name": f"{index:64}", **FULL_AREA} for index in range(256)])
    for _ in range(1000):
        client.send(encode_request("areas.totals", {}))
    wait_until(lambda: daemon.call("clock") and count_descriptors(daemon) == initial_descriptor_count)


def test_batch_entries_are_rejected_once_responses_exceed_size_limit(daemon, socket_factory):
    responses = send_request(daemon, socket_factory(zmq.REQ), make_batch(16, "preview"))
    assert responses[0]["result"]["scene"]["jpeg"]
    assert "exceeds the limit of 262144 bytes" in responses[-1]["error"]["message"]


def test_calls_above_pending_limit_of_connection_are_rejected(daemon, socket_factory):
    """Pending calls share their previews, so all responses are sent at once.

    Their total size must stay below MAX_UNSENT_RESPONSE_BYTES. Otherwise the daemon closes the connection whenever this
    process is scheduled late, and the responses are lost.
    """
    client = socket_factory(zmq.DEALER)
    batch_count = MAX_PENDING_CALLS_PER_CONNECTION + 8
    previews_per_batch = 3
    preview_bytes = len(json.dumps(daemon.call("preview")))
    assert batch_count * previews_per_batch * preview_bytes < 0.9 * MAX_UNSENT_RESPONSE_BYTES

    def send_burst_and_find_rejection():
        for _ in range(batch_count):
            client.send(make_batch(previews_per_batch, "preview"))
        responses = b"".join(daemon.receive(client) for _ in range(batch_count))
        assert b"jpeg" in responses
        return b"limit of 32 pending calls" in responses

    wait_until(send_burst_and_find_rejection)


def test_disconnected_subscribers_do_not_count_towards_limit(daemon, socket_factory):
    subscriber = socket_factory(zmq.SUB, conflate=True, subscribe=b"gaze ")
    disconnect_monitor = monitor_disconnects(subscriber)
    group_size = 50
    for _ in range(3 * MAX_SUBSCRIBERS // group_size):
        transient_subscribers = [socket_factory(zmq.SUB, subscribe=b"gaze ", linger=0) for _ in range(group_size)]
        for transient_subscriber in transient_subscribers:
            daemon.receive(transient_subscriber)
            transient_subscriber.close()
    assert not get_faults(daemon) and not disconnect_monitor.poll(0)
    subscriber.disable_monitor()


def test_control_connection_above_limit_is_served_after_another_closes(daemon, socket_factory, expected_faults):
    expected_faults.add("control")
    clients = [socket_factory(zmq.REQ) for _ in range(MAX_CONNECTIONS - 1)]  # the fixture has one more
    for client in clients:
        client.send(make_padded_request(65_536))
    assert all(b"result" in daemon.receive(client) for client in clients)
    assert "control" not in get_faults(daemon)
    excess_client = socket_factory(zmq.REQ)
    excess_client.send(make_padded_request())
    assert "128" in wait_until(lambda: get_faults(daemon).get("control"))
    assert not excess_client.poll(0)
    clients[0].close()
    assert b"result" in daemon.receive(excess_client)


def test_subscribers_get_every_sample_despite_stalled_peers_and_request_flood(daemon, socket_factory):
    for _ in range(20):
        socket_factory(zmq.SUB, rcvhwm=1, subscribe=b"")  # never read
    sequences_by_subscriber = {socket_factory(zmq.SUB, subscribe=b"gaze "): [] for _ in range(70)}
    flooding_client = socket_factory(zmq.DEALER, rcvhwm=1, sndhwm=0)
    for _ in range(40):
        transient_subscribers = [socket_factory(zmq.SUB, subscribe=b"", linger=0) for _ in range(10)]
        for _ in range(200):
            flooding_client.send(encode_request("status", {}))
        for subscriber, sequence_numbers in sequences_by_subscriber.items():
            sequence_numbers.append(receive_sequence_number(daemon, subscriber))
        for transient_subscriber in transient_subscribers:
            transient_subscriber.close()
    for sequence_numbers in sequences_by_subscriber.values():
        assert all(
            next_number == previous_number + 1 for previous_number, next_number in itertools.pairwise(sequence_numbers)
        )
    assert daemon.call("status")["present"]


def test_connections_above_descriptor_limit_are_rejected_without_losing_samples(
    daemon, socket_factory, expected_faults
):
    expected_faults.update(("publish", "control"))
    subscriber = socket_factory(zmq.SUB, subscribe=b"gaze ")
    daemon.receive(subscriber)
    max_descriptor_count = count_descriptors(daemon) + MAX_SUBSCRIBERS + 3 * MAX_CONNECTIONS
    with ExitStack() as stack:
        for endpoint in [daemon.publish_endpoint] * 1200 + [daemon.control_endpoint] * 300:
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(endpoint.removeprefix("ipc://"))
        wait_until(lambda: get_faults(daemon).keys() == {"publish", "control"})
        wait_until(lambda: count_descriptors(daemon) <= max_descriptor_count)
    sequence_numbers = [receive_sequence_number(daemon, subscriber) for _ in range(40)]
    assert sequence_numbers == list(range(sequence_numbers[0], sequence_numbers[0] + 40))


@pytest.mark.parametrize(
    ("topic_count", "excess_topic"),
    [(MAX_TOPICS, b"other"), (1, b"x" * (MAX_TOPIC_BYTES + 1))],
    ids=["topic count", "topic length"],
)
def test_subscriber_above_topic_limit_is_disconnected(
    daemon, socket_factory, expected_faults, topic_count, excess_topic
):
    expected_faults.add("publish")
    subscriber = socket_factory(zmq.SUB)
    disconnect_monitor = monitor_disconnects(subscriber)
    for index in range(3 * MAX_TOPICS):  # cancelled subscriptions do not count
        subscriber.subscribe(f"x{index}")
        subscriber.unsubscribe(f"x{index}")
    for topic in [*map(str, range(topic_count - 1)), "gaze "]:
        subscriber.subscribe(topic)
    for _ in range(5):
        daemon.receive(subscriber)
    assert not disconnect_monitor.poll(0)
    subscriber.subscribe(excess_topic)
    daemon.wait_for_input(disconnect_monitor)
    subscriber.disable_monitor()


def test_subscriber_above_change_rate_limit_is_disconnected_and_can_reconnect(daemon, socket_factory, expected_faults):
    expected_faults.add("publish")
    subscriber = socket_factory(zmq.SUB, sndhwm=0)
    disconnect_monitor = monitor_disconnects(subscriber)

    def toggle_subscription_and_poll_disconnect():
        daemon.assert_running()
        for _ in range(5 * MAX_SUBSCRIPTION_CHANGES):
            subscriber.subscribe("x")
            subscriber.unsubscribe("x")
        return disconnect_monitor.poll(200)

    wait_until(toggle_subscription_and_poll_disconnect)
    subscriber.disable_monitor()
    subscriber.subscribe("gaze ")
    daemon.receive(subscriber)


def test_clients_that_disconnect_with_pending_calls_leak_no_threads(daemon, socket_factory):
    calls = [
        ("leds.set", {"power": 1}),
        ("zones.start", {}),
        ("zones.look", {"name": "a"}),
        ("calibration.start", {}),
        ("calibration.target", {"fraction": [0, 0]}),
        ("preview", {}),
        ("calibration.finish", {}),
        ("clock", {}),
    ]
    thread_counts = []
    for _ in range(8):
        client = socket_factory(zmq.DEALER, linger=0)
        for method, params in calls:
            client.send(encode_request(method, params))
        wait_until(lambda client=client: b"wall_s" in daemon.receive(client))
        client.close()
        wait_until(lambda: daemon.call("status")["calibration"]["state"] == "idle")
        thread_counts.append(read_process_status(daemon, "Threads"))
    wait_until(lambda: not daemon.call("status")["watched"])
    assert thread_counts[-1] == thread_counts[1]
    assert daemon.call("status")["leds"]["mode"] == "manual"  # a setting persists, as it must for `gazed ctl`
    assert daemon.call("leds.set", power="auto")["mode"] == "auto"
    assert daemon.call("zones.cancel")["state"] == "idle"
