"""The WebSocket bridge for browser kiosks. It allows only samples, events, areas of interest and calibration hints."""

from pathlib import Path

from gazed.client.async_client import AsyncClient
from gazed.protocol.events import TOPICS as EVENT_TOPICS
from gazed.web.server import STATIC_DIRECTORY, collect_static_files
from gazed.web.websocket_relay import WebSocketRelay, create_proxy_methods

KIOSK_EXAMPLE_DIRECTORY = STATIC_DIRECTORY / "kiosk"
KIOSK_TOPICS = ("gaze", *EVENT_TOPICS)
KIOSK_METHODS = ("areas.set", "areas.totals", "hint")


def collect_kiosk_example_files() -> dict[str, Path]:
    return collect_static_files(KIOSK_EXAMPLE_DIRECTORY / "index.html", KIOSK_EXAMPLE_DIRECTORY.iterdir())


def create_kiosk_relay(client: AsyncClient) -> WebSocketRelay:
    return WebSocketRelay(client, KIOSK_TOPICS, create_proxy_methods(client, KIOSK_METHODS))
