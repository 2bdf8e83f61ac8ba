import argparse
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pytest

from gazed.bridge.websocket import KIOSK_EXAMPLE_DIRECTORY
from gazed.cli.bridge import parse_origin
from gazed.web.server import BROWSER_CLIENT_PATH
from tests.support.client_process import exchange_websocket_messages, run_client_process, run_simulator_daemon
from tests.support.daemon_process import run_gazed

WATER_BUTTON_MM = [150, 0, 0]
TEA_BUTTON_MM = [-150, 0, 0]


@pytest.fixture(scope="module")
def daemon():
    with run_simulator_daemon() as daemon:
        yield daemon


@pytest.fixture
def site_origin(tmp_path):
    """The origin of an HTTP server that serves `tmp_path`."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def test_bridge_allows_only_kiosk_topics_methods_and_listed_origins(daemon, tmp_path):
    token_path = tmp_path / "token"
    arguments = ("--origin", "HTTPS://Kiosk.example:443/", "--token-file", token_path)
    with run_client_process(daemon, "bridge", "websocket", *arguments) as read_url:
        url = read_url()
        assert url.endswith(f"/{token_path.read_text().strip()}/")
        samples = exchange_websocket_messages(url, [], "https://kiosk.example", "?topics=gaze", "gaze", count=2)
        assert samples[1]["sequence"] == samples[0]["sequence"] + 1

        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            exchange_websocket_messages(url, [], origin="http://kiosk.example")
        with pytest.raises(aiohttp.WSServerHandshakeError, match="400"):
            exchange_websocket_messages(url, [], query="?topics=status")
        forbidden_methods = set(daemon.call("methods")) - {"areas.set", "areas.totals", "hint"}
        assert "preview" in forbidden_methods
        responses = exchange_websocket_messages(url, [{"method": method} for method in forbidden_methods])
        assert all("is not allowed" in response["error"]["message"] for response in responses)


@pytest.mark.parametrize("origin", ["*", "null", "localhost:8000", "file://", "http://a.example/page"])
def test_parse_origin_rejects_invalid_origin_with_example(origin):
    with pytest.raises(argparse.ArgumentTypeError, match="http://localhost:8000"):
        parse_origin(origin)


def test_bridge_command_exits_with_usage_error_for_invalid_origin():
    result = run_gazed("bridge", "websocket", "--origin", "*")
    assert result.returncode == 2
    assert "http://localhost:8000" in result.stderr


def test_example_page_selects_by_dwell_from_same_origin_and_cross_origin(daemon, browser_page, site_origin, tmp_path):
    with run_client_process(daemon, "bridge", "websocket", "--origin", site_origin) as read_url:
        url = read_url()
        daemon.call("simulator.look_at", point_mm=WATER_BUTTON_MM)
        browser_page.goto(url)
        browser_page.get_by_text("Selected: water").wait_for()

        shutil.copytree(KIOSK_EXAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
        shutil.copy(BROWSER_CLIENT_PATH, tmp_path)
        script_path = tmp_path / "kiosk.js"
        script_path.write_text(script_path.read_text().replace("location.href", repr(url)))
        browser_page.goto(site_origin)
        browser_page.get_by_text("Look at a drink").wait_for()
        daemon.call("simulator.look_at", point_mm=TEA_BUTTON_MM)
        browser_page.get_by_text("Selected: tea").wait_for()
    assert daemon.call("areas.totals")["areas"]["tea"]["selections"] >= 1
