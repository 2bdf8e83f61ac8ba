import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from firmware_tools.cli.main import main as run_gazed_tools
from gazed.cli.main import main as run_gazed
from gazed.head.model_download import fetch_models
from tests.support.browser import open_page
from tests.support.daemon_process import DaemonProcess

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT, and children inherit that

_RIG_SETUP = "from gazed.examples import KIOSK_RIG; from gazed.rig import load_rig; rig = load_rig(KIOSK_RIG)"
WARM_UP_SCRIPTS = (
    f"{_RIG_SETUP}; from gazed.pipeline.pipeline import Pipeline; Pipeline(rig).warm_up()",
    f"{_RIG_SETUP}; from gazed.simulator.scene import Simulator; Simulator(rig, glasses=True).render(0.0)",
)


def pytest_addoption(parser):
    parser.addoption("--installs", action="store_true", help="also install gazed into new virtual environments")


def pytest_sessionstart(session):
    """Download the face models and populate the JIT cache once, before the parallel workers start."""
    if hasattr(session.config, "workerinput"):
        return
    fetch_models()
    if session.config.getoption("numprocesses", None):
        for process in [subprocess.Popen([sys.executable, "-c", script]) for script in WARM_UP_SCRIPTS]:
            process.wait()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment():
    """Isolate the tests from the sockets and the state directory of a daemon that the user is running."""
    import cv2  # imported late, because it loads NumPy, which reads OPENBLAS_NUM_THREADS

    cv2.setNumThreads(1)  # its thread pool busy-waits between calls, on the core that a daemon under test needs
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
        monkeypatch.setenv("XDG_STATE_HOME", directory)
        for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "RUNTIME_DIRECTORY", "STATE_DIRECTORY"):
            monkeypatch.delenv(name, raising=False)
        yield


@pytest.fixture
def short_tmp_path():
    """A temporary directory like `tmp_path`, whose path is within the length limit of a Unix socket address."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def run_in_process(monkeypatch, capfd):
    """A function that runs `gazed` or `gazed-tools` in the test process, to avoid a subprocess's imports."""

    def run_command(program_name, *arguments):
        monkeypatch.setattr(sys, "argv", [program_name, *map(str, arguments)])
        exit_status = {"gazed": run_gazed, "gazed-tools": run_gazed_tools}[program_name]()
        return subprocess.CompletedProcess(sys.argv, exit_status, *capfd.readouterr())

    return run_command


@pytest.fixture
def start_daemon(short_tmp_path):
    """A function that starts `gazed run`. The daemons of one test share their endpoints and their state directory."""
    with ExitStack() as stack:
        yield lambda *arguments, **environment: stack.enter_context(
            DaemonProcess(short_tmp_path, arguments, environment)
        )


@pytest.fixture
def browser_page():
    with open_page() as page:
        yield page
