"""Runs `gazed run` as a subprocess, and accesses it with only pyzmq and json, as a third-party client would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time

import zmq

TIMEOUT_S = 240  # the first start compiles the Numba functions, possibly on a loaded machine
POLL_INTERVAL_S = 0.02
GAZED_COMMAND = [sys.executable, "-m", "gazed"]


def run_gazed(*arguments):
    return subprocess.run([*GAZED_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT_S)


def wait_until(predicate):
    """Poll `predicate` until it returns a true value, and return that value."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := predicate()):
        assert time.monotonic() < deadline_s, f"the condition is still false after {TIMEOUT_S} s"
        time.sleep(POLL_INTERVAL_S)
    return value


def describe_exit_status(return_code):
    if return_code >= 0:
        return f"exit status {return_code}"
    return f"exit status {return_code} ({signal.Signals(-return_code).name}: {signal.strsignal(-return_code)})"


class DaemonProcess:
    """`gazed run`, with its sockets and its state directory under `directory`."""

    def __init__(self, directory, arguments, environment):
        self.publish_endpoint = f"ipc://{directory}/gaze"
        self.control_endpoint = f"ipc://{directory}/control"
        self.state_directory = directory / "state"
        location_arguments = [
            *("--publish", self.publish_endpoint),
            *("--control", self.control_endpoint),
            *("--state-dir", self.state_directory),
        ]
        self._log_file = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115 (closed in __exit__)
        command = [*GAZED_COMMAND, "run", *map(str, [*location_arguments, *arguments])]
        # With the fault handler, a segmentation fault or an abort writes the stack of each thread to the log.
        environment = os.environ | {"PYTHONFAULTHANDLER": "1"} | environment
        self.process = subprocess.Popen(command, stderr=self._log_file, env=environment)
        self.context = zmq.Context()
        self._control_socket = self.connect(zmq.REQ, self.control_endpoint)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is not None:
            print(self.describe_exit())  # pytest shows it if the test has failed, whichever assertion failed
        self.process.kill()
        self.process.wait()
        self.context.destroy(linger=0)
        with self._log_file:
            assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        self._log_file.seek(0)
        return self._log_file.read()

    def describe_exit(self):
        return f"the daemon terminated with {describe_exit_status(self.process.returncode)}; its log:\n{self.log}"

    def assert_running(self):
        assert self.process.poll() is None, self.describe_exit()

    def connect(self, socket_type, endpoint):
        socket = self.context.socket(socket_type)
        socket.linger = 0
        socket.connect(endpoint)
        return socket

    def send_request(self, method, **params):
        """Return the whole JSON-RPC response, which may be an error."""
        self.assert_running()  # the REQ socket cannot send again after a request that got no response
        self._control_socket.send_json({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return json.loads(self.receive(self._control_socket))

    def call(self, method, **params):
        """Return the result of a request that must succeed."""
        response = self.send_request(method, **params)
        assert "result" in response, response
        return response["result"]

    def subscribe(self, topic):
        """Subscribe immediately, and return an infinite iterator over the decoded messages of `topic`."""
        socket = self.connect(zmq.SUB, self.publish_endpoint)
        socket.subscribe(f"{topic} ")
        return iter(lambda: json.loads(self.receive(socket).partition(b" ")[2]), None)

    def wait_for_input(self, socket):
        """Block until `socket` is readable. Fails with the exit status if the daemon terminates first."""
        wait_until(lambda: socket.poll(200) or self.process.poll() is not None)
        assert socket.poll(200), self.describe_exit()

    def receive(self, socket):
        """Return the next message of `socket`, which must have exactly one part."""
        self.wait_for_input(socket)
        [frame] = socket.recv_multipart()
        return frame

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_S)
