"""Run `gazed run --source simulator` as a child process for the duration of the demo."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gazed.client import Client, SilenceError
from gazed.errors import GazedError
from gazed.protocol.endpoints import get_user_runtime_directory, resolve_endpoint

DAEMON_COMMAND = (sys.executable, "-m", "gazed", "run", "--source", "simulator")
PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
COMPILATION_NOTICE_DELAY_S = 5.0  # a longer startup indicates that Numba is compiling
STARTUP_CALL_TIMEOUT_S = 0.5
STARTUP_POLL_INTERVAL_S = 0.05
SHUTDOWN_TIMEOUT_S = 10.0


@contextlib.contextmanager
def run_simulated_daemon(show_status: Callable[[str], None], *run_arguments: str) -> Iterator[tuple[Client, list[str]]]:
    """Start the daemon with `run_arguments`, and stop it on exit.

    Yield a client and the endpoint arguments that other clients need. These are empty if the daemon uses the default
    endpoints, which it does unless another daemon is running.
    """
    with tempfile.TemporaryDirectory(prefix="gazed-") as state_directory:
        uses_private_endpoints = _is_daemon_running()
        socket_directory = state_directory if uses_private_endpoints else get_user_runtime_directory()
        publish_endpoint = f"ipc://{socket_directory}/gaze"
        control_endpoint = f"ipc://{socket_directory}/control"
        endpoint_arguments = ["--publish", publish_endpoint, "--control", control_endpoint]
        log_path = Path(state_directory, "log")
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                [*DAEMON_COMMAND, "--state-dir", state_directory, *endpoint_arguments, *run_arguments],
                cwd=state_directory,
                stderr=log_file,
                start_new_session=True,  # the terminal's signals then reach only the demo, which stops the daemon
                preexec_fn=_set_parent_death_signal,
            )
        try:
            with Client(publish_endpoint, control_endpoint) as client:
                _wait_until_ready(control_endpoint, process, show_status)
                yield client, endpoint_arguments if uses_private_endpoints else []
        except SilenceError as error:
            if process.poll() is None:
                raise
            last_log_line = log_path.read_text().strip().rpartition("\n")[2].removeprefix("gazed: ")
            raise GazedError(f"the daemon exited with status {process.returncode}: {last_log_line}") from error
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_S)
            process.kill()


def _is_daemon_running() -> bool:
    try:
        resolve_endpoint("control")
    except GazedError:
        return False
    return True


def _set_parent_death_signal() -> None:
    """Request that the kernel sends SIGTERM to this process when its parent, the demo, terminates."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _wait_until_ready(
    control_endpoint: str, process: subprocess.Popen[bytes], show_status: Callable[[str], None]
) -> None:
    notice_time_s = time.monotonic() + COMPILATION_NOTICE_DELAY_S
    is_notice_shown = False
    with Client(control=control_endpoint, timeout_s=STARTUP_CALL_TIMEOUT_S) as client:
        while process.poll() is None:
            with contextlib.suppress(SilenceError):
                if client.call("status")["pid"] == process.pid:
                    return
            if not is_notice_shown and time.monotonic() > notice_time_s:
                is_notice_shown = True
                show_status("Compiling the tracker and the simulator (first run only; this can take two minutes)")
            time.sleep(STARTUP_POLL_INTERVAL_S)
    raise SilenceError("the daemon exited before it responded to a status request")
