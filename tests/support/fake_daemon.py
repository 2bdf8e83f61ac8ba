"""A daemon without a pipeline, on the real sockets, for tests of the long-running clients."""

import os
import queue
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec
import pytest

from gazed.client import Client
from gazed.daemon.transport.control_server import ControlServer
from gazed.daemon.transport.publisher import Publisher
from gazed.daemon.transport.rpc import index_methods
from gazed.daemon.transport.sockets import SocketSettings
from gazed.messages import Sample
from gazed.protocol.events import Alert, AttentionState, DriverState
from tests.support.server_fixture import CONTROL_BUDGET_S, make_ipc_endpoints

TICK_INTERVAL_S = 0.02
LOOP_STATUS = {"rate_hz": 50.0, "frames": 7, "dropped_frames": 2, "idle_ticks": 0, "tick_ms": 3.0, "latency_ms": 8.0}
ATTENTIVE_DRIVER = DriverState(
    profile="standard",
    alerts=[],
    speed_kmh=80.0,
    active=True,
    look="road",
    lost=None,
    away_s=0.0,
    accumulated_s=0.0,
    addw_s=0.0,
    closed_s=0.0,
    attend_s=2.0,
    perclos=None,
    perclos_valid=0.0,
    perclos_window_s=60.0,
    perclos_blink_s=0.25,
)


class FakeDaemon:
    """Publishes a sample, the attention state and the status in each tick, and serves `methods`."""

    def __init__(self, directory, methods=()):
        self.publish_endpoint, self.control_endpoint = make_ipc_endpoints(directory)
        self.driver = ATTENTIVE_DRIVER
        self.status = {"version": "1.2.3", "uptime_s": 5.0, "problems": {}, "loop": LOOP_STATUS}
        self.is_paused = False
        self._publisher = Publisher(SocketSettings(self.publish_endpoint))
        self._control_server = ControlServer(SocketSettings(self.control_endpoint))
        self._methods = index_methods(list(methods))
        self._events = queue.SimpleQueue()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run_loop)
        self._thread.start()

    def open_client(self):
        return Client(self.publish_endpoint, self.control_endpoint)

    def set_driver(self, **fields):
        self.driver = msgspec.structs.replace(ATTENTIVE_DRIVER, **fields)

    def publish_alert(self, rule, phase="start", **fields):
        now_s = time.monotonic()
        self._events.put(Alert(time_s=now_s, start_s=now_s, duration_s=0, phase=phase, rule=rule, zone=None, **fields))

    def close(self):
        self._is_stopping = True
        self._thread.join()
        self._publisher.close()
        self._control_server.close()

    def _run_loop(self):
        while not self._is_stopping:
            time.sleep(TICK_INTERVAL_S)
            if self.is_paused:
                continue
            self._publisher.publish("gaze", Sample(time_s=time.monotonic(), source="glints"))
            while not self._events.empty():
                event = self._events.get()
                self._publisher.publish(event.topic, event)
            self._publisher.publish("attention", make_attention_state(time.monotonic(), self.driver))
            self._publisher.publish("status", self.status | {"time_s": time.monotonic()})
            self._control_server.process_requests(self._methods, CONTROL_BUDGET_S)


def make_attention_state(time_s, driver, is_present=True):
    return AttentionState(
        time_s=time_s,
        present=is_present,
        eyes="open",
        movement="fixation",
        zone=None,
        zone_start_s=None,
        zone_probabilities=None,
        area=None,
        areas=0,
        driver=driver,
    )


@contextmanager
def run_in_thread(client):
    """Run a long-running client during the block, and raise any exception that terminated it."""
    stop_event = threading.Event()
    with closing(client), ThreadPoolExecutor(1) as executor:
        future = executor.submit(client.run, stop_event)
        try:
            yield client
        finally:
            stop_event.set()
            future.result()


def find_program(name):
    """Return the path of the program `name`. If it is not installed, the test is skipped locally and fails in CI."""
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"requires {name}")
    return path
