"""Runs `Daemon` in the test process, for tests that need no signals or sockets.

It starts ten times faster than a subprocess.
"""

import json
import time
from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path

from gazed.daemon.config import load_config
from gazed.daemon.frame_scheduler import Tick
from gazed.daemon.loop import Daemon
from gazed.daemon.systemd import SystemdNotifier
from gazed.daemon.transport.control_server import resume_coroutine
from gazed.daemon.transport.rpc import handle_request
from gazed.protocol.jsonrpc import encode_request
from tests.support.daemon_process import TIMEOUT_S


class DaemonHarness:
    """Runs the daemon's loop only during `run_until` (on the system clock) and `process_tick` (on the test's clock)."""

    def __init__(self, directory, config_path=None, overrides=None):
        self.state_directory = Path(directory, "state")
        self._config_path = config_path
        self._overrides = {
            "publish.endpoint": f"ipc://{directory}/gaze",
            "control.endpoint": f"ipc://{directory}/control",
            "state_dir": str(self.state_directory),
            **(overrides or {}),
        }
        with ExitStack() as stack:
            self.daemon = Daemon(self.read_config(), SystemdNotifier(), stack)
            self._exit_stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._exit_stack.close()

    @property
    def faults(self):
        return self.daemon.faults.messages

    def read_config(self):
        return load_config(self._config_path, self._overrides)

    def reload(self):
        self.daemon.finish_reload(self.daemon.start_reload(self.read_config))

    def start_request(self, method, /, **params):
        """Return the coroutine that produces the encoded response."""
        return handle_request(encode_request(method, params), self.daemon.methods, lambda: None)

    def send_request(self, method, /, **params):
        """Return the whole JSON-RPC response, which may be an error."""
        coroutine = self.start_request(method, **params)
        future = None
        try:
            while True:
                future = resume_coroutine(coroutine, future)
                assert wait([future], TIMEOUT_S).done, f"{method} is still pending after {TIMEOUT_S} s"
        except StopIteration as stop:
            return json.loads(stop.value)

    def call(self, method, /, **params):
        """Return the result of a request that must succeed."""
        response = self.send_request(method, **params)
        assert "result" in response, response
        return response["result"]

    def get_error_message(self, method, /, **params):
        """Send a request that must be rejected, and return its error message.

        Assert that it is not an internal error.
        """
        message = self.send_request(method, **params)["error"]["message"]
        assert "internal error" not in message
        return message

    def process_tick(self, time_s, frame=None, recorded=None):
        return self.daemon.process_tick(Tick(time_s, frame, recorded))

    def run_until(self, predicate):
        """Run the loop until `predicate` returns a true value, and return that value."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (value := predicate()):
            assert time.monotonic() < deadline_s, f"the condition is still false after {TIMEOUT_S} s"
            self.daemon.run_iteration()
        return value

    def run_frames(self, frame_count):
        """Run the loop until it has processed `frame_count` more frames."""
        target_count = self.call("status")["loop"]["frames"] + frame_count
        self.run_until(lambda: self.call("status")["loop"]["frames"] >= target_count)
