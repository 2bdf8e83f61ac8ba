"""The MQTT bridge's loop: queue the alerts and trip reports, deliver the queue, and report the health."""

import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from gazed.bridge.health import HEALTH_TOPICS, HealthMonitor
from gazed.bridge.mqtt.connection import BrokerConnection, BrokerSettings
from gazed.bridge.mqtt.disk_queue import DiskQueue
from gazed.bridge.mqtt.trips import TripReport, TripTracker
from gazed.bridge.stream import DaemonStream
from gazed.client import Client
from gazed.protocol.events import Alert, Event, Yawn

POLL_INTERVAL_S = 0.1
HEALTH_INTERVAL_S = 10.0
TRIP_CHECKPOINT_NAME = "trip.json"


class MqttBridge:
    def __init__(
        self, client: Client, settings: BrokerSettings, queue_directory: Path, queue_capacity: int, disk_path: Path
    ) -> None:
        self._device_id = settings.device_id
        self._health = HealthMonitor(disk_path)
        self._next_health_s = 0.0
        self._reported_state: tuple[int, bool] | None = None
        with ExitStack() as stack:
            self.connection = stack.enter_context(closing(BrokerConnection(settings)))
            self._queue = stack.enter_context(closing(DiskQueue(queue_directory, queue_capacity)))
            self._trips = TripTracker(queue_directory / TRIP_CHECKPOINT_NAME, self._enqueue_trip_report)
            stack.callback(self._trips.close)
            self._stream = stack.enter_context(closing(DaemonStream(client, {**HEALTH_TOPICS, Yawn.topic: Yawn})))
            self._exit_stack = stack.pop_all()

    def run(self, stop_event: threading.Event) -> None:
        self.connection.start()
        while not stop_event.is_set():
            self._receive_messages()
            self._trips.check_timers(time.monotonic())
            self._queue.flush_if_due()
            self._publish_health_if_due()
            self._deliver_oldest_message()
        self._receive_messages()

    def close(self) -> None:
        self._exit_stack.close()

    def _receive_messages(self) -> None:
        for message in self._stream.receive_messages(0):
            self._health.add_message(message)
            if isinstance(message, Event):
                self._trips.add_event(message, time.monotonic())
            if isinstance(message, Alert):
                self._queue.append_message("alert", self._encode_payload(message))

    def _enqueue_trip_report(self, report: TripReport) -> None:
        self._queue.append_message("trip", self._encode_payload(report))

    def _deliver_oldest_message(self) -> None:
        """Deliver the oldest queued message, blocking for at most POLL_INTERVAL_S.

        One message is in flight at a time, so a reconnection cannot reorder messages.
        """
        connection = self.connection
        if len(self._queue) and connection.is_connected and not connection.has_pending_message:
            message = self._queue.get_oldest_message()
            connection.publish_event(message.kind, message.payload)
        if connection.wait_for_acknowledgement(POLL_INTERVAL_S):
            self._queue.remove_oldest_message()

    def _publish_health_if_due(self) -> None:
        connection_state = self.connection.connection_count, self._stream.is_live
        now_s = time.monotonic()
        if self.connection.is_connected and (now_s >= self._next_health_s or connection_state != self._reported_state):
            self._next_health_s = now_s + HEALTH_INTERVAL_S
            self._reported_state = connection_state
            queue = self._queue
            payload = self._encode_payload(
                self._health.build_report(self._stream.is_live),
                queue={"length": len(queue), "rejected": queue.rejected_count, "problem": queue.fault},
                missed_messages=self._stream.missed_count,
            )
            self.connection.publish_state("health", payload)

    def _encode_payload(self, message: msgspec.Struct, **extra_fields: object) -> bytes:
        header = {"device_id": self._device_id, "wall_s": round(time.time(), 3)}
        return msgspec.json.encode(header | msgspec.to_builtins(message) | extra_fields)
