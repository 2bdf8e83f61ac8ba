import asyncio
import functools
import http.client
import socket
from urllib.parse import urlsplit

import aiohttp
import pytest

from tests.support.client_process import (
    exchange_websocket_messages,
    get_url_origin,
    run_client_process,
    run_simulator_daemon,
)
from tests.support.daemon_process import run_gazed, wait_until


@pytest.fixture(scope="module")
def daemon():
    with run_simulator_daemon() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def console_url(daemon):
    with run_client_process(daemon, "console") as read_url:
        yield read_url()


def send_get_request(url, path=None, **headers):
    url_parts = urlsplit(url)
    connection = http.client.HTTPConnection(url_parts.netloc)
    connection.request("GET", path or url_parts.path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def test_server_serves_only_listed_files_on_loopback_without_caching(console_url):
    assert console_url.startswith("http://127.0.0.1:")
    response = send_get_request(console_url)
    assert response.status == 200
    assert response.headers["Cache-Control"] == "no-store"
    assert send_get_request(console_url.rstrip("/")).status == 302
    assert send_get_request(f"{console_url}../../server.py").status == 404


def test_server_rejects_request_with_invalid_token_host_or_origin(daemon, console_url):
    assert send_get_request(console_url, "/").status == 403
    assert send_get_request(console_url, "/console-page.js").status == 403
    assert send_get_request(console_url, Host="other.example").status == 403
    assert send_get_request(console_url, Origin="null").status == 403
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        exchange_websocket_messages(console_url, [{"method": "preview"}], origin="http://localhost:1")
    assert not daemon.call("status")["watched"]


def test_relay_returns_error_for_each_invalid_request(console_url):
    requests = [
        "{",
        "[]",
        "[" * 5000,
        '{"method": "status", "params": 1}',
        {"method": "gravity.set"},
        {"method": "leds.set", "params": {"power": 2, "self": 1, "method": 1}},
    ]
    responses = exchange_websocket_messages(console_url, requests)
    assert ["error" in response for response in responses] == [True] * len(requests)


def test_relay_cancels_calibration_when_page_disconnects(daemon, console_url):
    [response] = exchange_websocket_messages(console_url, [{"id": 5, "method": "calibration.start"}])
    assert response["id"] == 5
    assert response["result"]["calibration"]["state"] == "collecting"
    wait_until(lambda: daemon.call("status")["calibration"]["state"] == "idle")


def test_relay_enforces_connection_limit_and_request_size_limit(daemon):
    async def check_limits(url):
        async with aiohttp.ClientSession() as session:
            connect = functools.partial(session.ws_connect, f"{url}stream?topics=", origin=get_url_origin(url))
            connections = [await connect() for _ in range(16)]
            with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
                await connect()
            await connections[0].send_str(" " * 70_000)
            assert (await connections[0].receive()).data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
            await connections[1].send_json({"method": "status"})
            assert '"result"' in await connections[1].receive_str()

    # A separate server, because connections of other tests that are still closing would count towards the limit.
    with run_client_process(daemon, "console") as read_url:
        asyncio.run(check_limits(read_url()))


def test_console_command_fails_if_port_is_in_use(daemon):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_gazed("console", "--control", daemon.control_endpoint, "--port", listener.getsockname()[1])
    assert result.returncode == 1
    assert "already in use" in result.stderr


def test_console_command_fails_if_daemon_is_not_running(short_tmp_path):
    result = run_gazed("console", "--control", f"ipc://{short_tmp_path}/control")
    assert result.returncode == 1
    assert "not running" in result.stderr
