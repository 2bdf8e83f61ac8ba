"""The connection to the broker. paho's thread reconnects it and retransmits the unacknowledged message."""

import contextlib
import ssl
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from gazed.bridge.fault_log import FaultLog
from gazed.errors import GazedError

KEEPALIVE_S = 30
MAX_RECONNECT_DELAY_S = 30
SHUTDOWN_TIMEOUT_S = 2.0
CONNECTION_TOPIC = "connection"


@dataclass(frozen=True, kw_only=True)
class BrokerSettings:
    host: str
    port: int
    use_tls: bool
    device_id: str
    topic_prefix: str
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None


class BrokerConnection:
    def __init__(self, settings: BrokerSettings) -> None:
        self.base_topic = f"{settings.topic_prefix}/{settings.device_id}"
        self.connection_count = 0
        self._settings = settings
        self._address = f"{settings.host}:{settings.port}"
        self._fault_log = FaultLog(f"connected to the broker {self._address}")
        self._is_closing = False
        self._is_refused = False
        self._acknowledged_ids: set[int] = set()
        self._acknowledgement_event = threading.Event()
        self._pending_id: int | None = None
        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id=f"gazed-{settings.device_id}")
        if settings.use_tls:
            client.tls_set_context(_create_tls_context(settings))
        if settings.username:
            client.username_pw_set(settings.username, _read_password(settings.password_file))
        client.will_set(f"{self.base_topic}/{CONNECTION_TOPIC}", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, MAX_RECONNECT_DELAY_S)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: self._handle_connect(reason)
        client.on_connect_fail = lambda *_: self._handle_connect_failure()
        client.on_disconnect = lambda *_: self._handle_disconnect()
        client.on_publish = lambda _client, _data, message_id, *_: self._handle_acknowledgement(message_id)

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    @property
    def has_pending_message(self) -> bool:
        return self._pending_id is not None

    def start(self) -> None:
        self._client.connect_async(self._settings.host, self._settings.port, KEEPALIVE_S)
        self._client.loop_start()

    def publish_state(self, kind: str, payload: bytes) -> None:
        """Publish a retained message that is not retransmitted, because the next one supersedes it."""
        self._client.publish(f"{self.base_topic}/{kind}", payload, retain=True)

    def publish_event(self, kind: str, payload: bytes) -> None:
        """Publish `payload` with QoS 1. To preserve the order, call only when `has_pending_message` is false."""
        self._acknowledged_ids.clear()
        self._pending_id = self._client.publish(f"{self.base_topic}/{kind}", payload, qos=1).mid

    def wait_for_acknowledgement(self, timeout_s: float) -> bool:
        """Return whether the broker has acknowledged the pending message, which then is no longer pending."""
        self._acknowledgement_event.clear()
        if self._pending_id not in self._acknowledged_ids:
            self._acknowledgement_event.wait(timeout_s)
        if self._pending_id not in self._acknowledged_ids:
            return False
        self._pending_id = None
        return True

    def close(self) -> None:
        self._is_closing = True
        if self.is_connected:  # the broker discards the last will on a clean disconnection
            message_info = self._client.publish(f"{self.base_topic}/{CONNECTION_TOPIC}", "offline", qos=1, retain=True)
            with contextlib.suppress(RuntimeError):  # the connection was just lost
                message_info.wait_for_publish(SHUTDOWN_TIMEOUT_S)
        self._client.disconnect()
        self._client.loop_stop()

    def _handle_connect(self, reason: ReasonCode) -> None:
        self._is_refused = reason.is_failure
        if reason.is_failure:
            self._report_fault(f"the broker {self._address} refused the connection: {reason}")
            return
        self._fault_log.set_fault(None)
        self.publish_state(CONNECTION_TOPIC, b"online")
        self.connection_count += 1

    def _handle_connect_failure(self) -> None:
        error = sys.exc_info()[1]  # paho calls this in its exception handler, but does not pass the exception
        self._report_fault(f"cannot connect to the broker {self._address}: {getattr(error, 'strerror', None) or error}")

    def _handle_disconnect(self) -> None:
        if not self._is_closing and not self._is_refused:
            self._report_fault(f"the connection to the broker {self._address} was closed")

    def _handle_acknowledgement(self, message_id: int) -> None:
        self._acknowledged_ids.add(message_id)
        self._acknowledgement_event.set()

    def _report_fault(self, message: str) -> None:
        self._fault_log.set_fault(f"{message}; queueing messages and retrying")


def _create_tls_context(settings: BrokerSettings) -> ssl.SSLContext:
    def reject_encrypted_key() -> str:
        raise GazedError(f"{settings.key_file or settings.cert_file}: the private key must not be encrypted")

    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise GazedError(f"{settings.ca_file}: cannot load PEM certificates: {error.strerror}") from error
    if settings.cert_file:
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file, reject_encrypted_key)
        except OSError as error:
            raise GazedError(f"{settings.cert_file}: cannot load it with its key: {error.strerror}") from error
    return context


def _read_password(path: Path | None) -> str | None:
    if path is None:
        return None
    with path.open("rb") as file:
        line = file.readline(65_535)  # the limit of MQTT
    try:
        return line.decode().rstrip("\r\n")
    except UnicodeDecodeError:
        raise GazedError(f"{path}: the password is not UTF-8 text") from None
