"""The static files of the console's pages, and the topics and methods that each page may use."""

from pathlib import Path

from gazed.analysis.validation.live import LiveValidator
from gazed.client.async_client import AsyncClient
from gazed.web.server import STATIC_DIRECTORY, collect_static_files
from gazed.web.websocket_relay import RelayMethod, WebSocketRelay, create_proxy_methods

CONSOLE_DIRECTORY = STATIC_DIRECTORY / "console"
CONSOLE_TOPICS = ("gaze", "status", "attention")
TARGET_DISPLAY_METHODS = ("status", "rig", "simulator.look_at")
CALIBRATION_METHODS = (
    *TARGET_DISPLAY_METHODS,
    *(f"calibration.{action}" for action in ("start", "target", "pause", "redo", "finish", "cancel")),
)
CONSOLE_METHODS = (
    *CALIBRATION_METHODS,
    "calibration.forget",
    "preview",
    "leds.set",
    "exposure.set",
    *(f"profile.{action}" for action in ("list", "save", "load", "delete")),
)


def collect_console_files(index_name: str = "index.html") -> dict[str, Path]:
    return collect_static_files(CONSOLE_DIRECTORY / index_name, CONSOLE_DIRECTORY.iterdir())


def create_console_relay(client: AsyncClient) -> WebSocketRelay:
    relay_methods = create_proxy_methods(client, CONSOLE_METHODS) | LiveValidator(client).methods
    return WebSocketRelay(client, CONSOLE_TOPICS, relay_methods)


def create_validation_relay(
    client: AsyncClient, validator: LiveValidator, close_handler: RelayMethod
) -> WebSocketRelay:
    """Return the relay for validate.html, which has no access to calibration or camera previews."""
    relay_methods = create_proxy_methods(client, TARGET_DISPLAY_METHODS) | validator.methods
    return WebSocketRelay(client, CONSOLE_TOPICS, relay_methods | {"validation.close": close_handler})
