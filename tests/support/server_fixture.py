"""The daemon's two sockets, served by a background thread with test methods and without a pipeline."""

import socket
import threading
import time
from concurrent.futures import Future

from gazed.daemon.transport.control_server import ControlServer
from gazed.daemon.transport.publisher import Publisher
from gazed.daemon.transport.rpc import NoParams, RpcMethod, index_methods
from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct
from gazed.messages import Sample

CONTROL_BUDGET_S = 0.004
TICK_SLEEP_S = 0.002


def allocate_loopback_endpoints():
    """Return two tcp endpoints on currently unused ports."""
    with (
        socket.create_server(("127.0.0.1", 0)) as first_listener,
        socket.create_server(("127.0.0.1", 0)) as second_listener,
    ):
        return [f"tcp://127.0.0.1:{listener.getsockname()[1]}" for listener in (first_listener, second_listener)]


def make_ipc_endpoints(directory):
    return [f"ipc://{directory}/{name}" for name in ("gaze", "control")]


class EchoParams(StrictStruct, frozen=True):
    value: object = None


class TransportServer:
    """Publishes an empty sample in each tick, and serves the methods `echo`, `slow`, `reject` and `crash`."""

    def __init__(self, publish_settings, control_settings):
        self.publisher = Publisher(publish_settings)
        self.control_server = ControlServer(control_settings)
        self.run_id = self.publisher.run_id
        self.slow_future = Future()  # `slow` returns its result
        self.tick_count = 0
        self.echo_tick_indices = []  # the tick in which each `echo` call ran
        self._is_stopping = False
        self._methods = index_methods(
            [
                RpcMethod("echo", EchoParams, self._handle_echo),
                RpcMethod("slow", NoParams, self._handle_slow),
                RpcMethod("reject", NoParams, self._handle_reject),
                RpcMethod("crash", NoParams, lambda _: 1 / 0),
            ]
        )
        self._thread = threading.Thread(target=self._run_loop)
        self._thread.start()

    def close(self):
        if not self._is_stopping:
            self._is_stopping = True
            self._thread.join()
            self.publisher.close()
            self.control_server.close()

    def _run_loop(self):
        while not self._is_stopping:
            self.tick_count += 1
            self.publisher.publish("gaze", Sample(time_s=time.monotonic()))
            self.control_server.process_requests(self._methods, CONTROL_BUDGET_S)
            time.sleep(TICK_SLEEP_S)

    def _handle_echo(self, params):
        self.echo_tick_indices.append(self.tick_count)
        return params.value

    def _handle_slow(self, _):
        return (yield self.slow_future)

    def _handle_reject(self, _):
        raise GazedError("rejected by the handler")
