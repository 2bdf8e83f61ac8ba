"""Run `gazed console` or a bridge as a subprocess, and exchange messages with it over a WebSocket."""

import asyncio
import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from tests.support.daemon_process import GAZED_COMMAND, TIMEOUT_S, DaemonProcess, wait_until

SLOW_SIMULATOR_ARGUMENTS = ("--config", Path(__file__).with_name("slow-simulator.toml"))


@contextmanager
def run_simulator_daemon():
    """Yield a daemon that is tracking the simulated subject. It is intended for module-scoped fixtures."""
    with (
        tempfile.TemporaryDirectory() as directory,
        DaemonProcess(Path(directory), SLOW_SIMULATOR_ARGUMENTS, {}) as daemon,
    ):
        wait_until(lambda: daemon.call("status")["present"])
        yield daemon


@contextmanager
def run_client_process(daemon, *arguments):
    """Yield a function that reads the next URL from the process's stdout. Assert that SIGTERM stops it cleanly."""
    endpoint_arguments = ["--publish", daemon.publish_endpoint, "--control", daemon.control_endpoint]
    command = [*GAZED_COMMAND, *map(str, [*arguments, "--port", 0, "--timeout", TIMEOUT_S, *endpoint_arguments])]
    with (
        tempfile.TemporaryFile("a+") as log_file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, text=True) as process,
    ):
        try:
            yield lambda: process.stdout.readline().strip()
        finally:
            process.terminate()
            process.wait(TIMEOUT_S)
            log_file.seek(0)
            stderr_text = log_file.read()
            print(stderr_text)
    assert process.returncode == 0
    assert "Traceback" not in stderr_text


def get_url_origin(url):
    url_parts = urlsplit(url)
    return f"{url_parts.scheme}://{url_parts.netloc}"


def exchange_websocket_messages(url, requests, origin=None, query="", topic="reply", count=None):
    """Send `requests`, then return the first `count` messages of `topic`, by default one response per request."""

    async def send_and_receive():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{url}stream{query}", origin=origin or get_url_origin(url)) as connection,
        ):
            for request in requests:
                await connection.send_str(request if isinstance(request, str) else json.dumps(request))
            messages = []
            async for message in connection:
                message_topic, _, message_body = message.data.partition(" ")
                if message_topic == topic:
                    messages.append(json.loads(message_body))
                if len(messages) == (count or len(requests)):
                    break
            return messages

    return asyncio.run(send_and_receive())
