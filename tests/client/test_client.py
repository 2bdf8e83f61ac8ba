"""Tests of the Python client and of `gazed ctl` and `gazed watch`, against the daemon's transport layer."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from gazed.cli.ctl import parse_parameter
from gazed.client import CallError, Client, SilenceError
from gazed.daemon.transport.sockets import SocketSettings
from gazed.protocol import endpoints
from tests.support.daemon_process import run_gazed, wait_until
from tests.support.server_fixture import TransportServer

TIMEOUT_S = 30


@pytest.fixture
def server_factory(short_tmp_path, monkeypatch):
    """A function that starts a server at the user's default endpoints or, with the argument "service", at the system
    service's endpoints.
    """
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(short_tmp_path))
    monkeypatch.setattr(endpoints, "SERVICE_RUNTIME_DIRECTORY", short_tmp_path / "service")
    with ExitStack() as stack:

        def start_server(directory_name="gazed"):
            settings = (
                SocketSettings(f"ipc://{short_tmp_path}/{directory_name}/{name}") for name in ("gaze", "control")
            )
            return stack.enter_context(closing(TransportServer(*settings)))

        yield start_server


@pytest.fixture
def server(server_factory):
    return server_factory()


@pytest.fixture
def endpoint_arguments(short_tmp_path):
    return ["--publish", f"ipc://{short_tmp_path}/gazed/gaze", "--control", f"ipc://{short_tmp_path}/gazed/control"]


def test_client_prefers_system_service_to_user_daemon(server_factory):
    user_server = server_factory()
    assert next(Client().samples(silence_s=TIMEOUT_S)).run == user_server.run_id
    service_server = server_factory("service")
    assert next(Client().samples(silence_s=TIMEOUT_S)).run == service_server.run_id


def test_subscription_times_out_without_daemon_and_resumes_after_restart(server_factory):
    samples = Client().samples(silence_s=1.0)
    with pytest.raises(SilenceError, match="not running"):
        next(samples)
    first_server = server_factory()
    next(samples)
    first_server.close()
    with pytest.raises(SilenceError, match="no gaze message"):
        list(samples)
    second_server = server_factory()
    assert next(samples).run == second_server.run_id
    assert samples.restarts == 1
    assert samples.missed == 0


def test_slow_reader_skips_and_counts_samples_only_with_newest_only(server):
    newest_samples = Client().samples(newest_only=True, silence_s=TIMEOUT_S)
    all_samples = Client().samples(silence_s=TIMEOUT_S)
    first_newest_sequence = next(newest_samples).sequence
    first_sequence = next(all_samples).sequence
    wait_until(lambda: server.tick_count > first_newest_sequence + 100)
    time.sleep(0.2)
    assert next(newest_samples).sequence - first_newest_sequence - 1 == newest_samples.missed > 50
    assert [next(all_samples).sequence - first_sequence for _ in range(50)] == list(range(1, 51))


def test_call_after_timeout_does_not_receive_late_response(server):
    with Client(timeout_s=0.1) as client:
        with pytest.raises(SilenceError, match=r"within 0\.1 s"):
            client.call("slow")
        server.slow_future.set_result("late")
        client.timeout_s = TIMEOUT_S
        assert client.call("echo", value=np.arange(2)) == [0, 1]


def test_call_raises_call_error_with_code_for_rejected_request(server):
    with Client(timeout_s=TIMEOUT_S) as client, pytest.raises(CallError, match="rejected by the handler") as error_info:
        client.call("reject")
    assert error_info.value.code == -32000


def test_client_commands_do_not_import_large_dependencies():
    script = "import sys, gazed.cli.main, gazed.cli.ctl, gazed.cli.watch; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "cv2", "rich", "asyncio"} & set(imported_modules)


@pytest.mark.parametrize(
    ("text", "expected"), [("0.5", 0.5), ("[0, 1]", [0, 1]), ("0,5", "0,5"), ("auto", "auto"), ('"7"', "7")]
)
def test_ctl_parses_value_as_json_or_falls_back_to_string(server, endpoint_arguments, text, expected):
    assert json.loads(run_gazed("ctl", "echo", f"value={text}", *endpoint_arguments).stdout) == expected


@pytest.mark.parametrize("text", ["0.2,0.8", "[0.2,0.8]"])
def test_ctl_parses_vector_with_or_without_brackets(text):
    assert parse_parameter(f"fraction={text}") == ("fraction", [0.2, 0.8])


def test_cli_without_arguments_lists_commands():
    commands = [line.split()[0] for line in run_gazed().stdout.splitlines() if line.strip()]
    assert {"ctl", "watch"} <= set(commands)


def test_watch_prints_samples_as_json_to_pipe(server, endpoint_arguments):
    lines = run_gazed("watch", "--count", 3, *endpoint_arguments).stdout.splitlines()
    assert [json.loads(line)["source"] for line in lines] == ["none"] * 3


def test_watch_of_event_topic_times_out_without_attention_state(server, endpoint_arguments):
    # Like an unresponsive daemon, the test server publishes no attention state.
    result = run_gazed("watch", "blink", "--timeout", 0.3, *endpoint_arguments)
    assert result.returncode == 1
    assert "no blink or attention message" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["watch"], "not running"),
        (["watch", "blinks"], "unknown topic 'blinks'"),
        (["ctl", "status"], "not running"),
        (["ctl", "a", "b"], "KEY="),
        (["ctl", "profile.load", "name=Zo\udceb"], "not UTF-8"),
    ],
)
def test_failed_command_prints_single_line_error(endpoint_arguments, arguments, expected_message):
    result = run_gazed(*arguments, *endpoint_arguments)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert expected_message in result.stderr
