"""Publish the daemon's stream on Pupil's message bus, and execute the client commands that the operator allows."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Collection
from typing import Any

import msgspec

from gazed import __version__
from gazed.bridge.pupil.backbone import PupilBackbone
from gazed.bridge.pupil.calibration import PupilCalibrationController
from gazed.bridge.pupil.scene_camera import VirtualSceneCamera
from gazed.bridge.pupil.translator import PupilTranslator
from gazed.client.async_client import AsyncClient
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.protocol.events import Blink, Fixation
from gazed.protocol.jsonrpc import SilenceError
from gazed.rig import Rig

MESSAGE_TYPES_BY_TOPIC: dict[str, type[Sample | Fixation | Blink]] = {
    "gaze": Sample,
    "fixation": Fixation,
    "blink": Blink,
}
SUBJECTS_BY_REMOTE_COMMAND = {
    "C": "calibration.should_start",
    "c": "calibration.should_stop",
    "R": "recording.should_start",
    "r": "recording.should_stop",
}
COMMAND_SUBJECTS = {*SUBJECTS_BY_REMOTE_COMMAND.values(), "calibration.add_ref_data"}
MAX_QUEUED_COMMANDS = 256
MAX_REMOTE_COMMAND_BYTES = 4096
MAX_FORWARDED_BYTES = 1 << 20
REFRESH_INTERVAL_S = 5.0  # for the clock offset and for the rig, which a configuration reload can change
RECONNECT_INTERVAL_S = 0.5

Notification = dict[str, Any]

logger = logging.getLogger(__name__)


class PupilBridge:
    """The bridge between the daemon and Pupil clients.

    `allowed_features` is a subset of "calibration" and "recording".
    """

    def __init__(
        self, client: AsyncClient, backbone: PupilBackbone, surface_name: str | None, allowed_features: Collection[str]
    ) -> None:
        self.calibration = PupilCalibrationController(client, backbone, self._get_target_surface_name)
        self._client = client
        self._backbone = backbone
        self._surface_name = surface_name
        self._allowed_features = allowed_features
        self._translator: PupilTranslator | None = None  # created when the daemon first returns its rig
        self._command_queue: asyncio.Queue[Notification] = asyncio.Queue(MAX_QUEUED_COMMANDS)

    async def run(self) -> None:
        await asyncio.gather(
            self._refresh_rig_and_clock(),
            self._translate_stream(),
            self._execute_queued_commands(),
            self._backbone.serve_remote_requests(self._handle_remote_request),
            self._forward_client_messages(),
        )

    async def _refresh_rig_and_clock(self) -> None:
        is_daemon_reachable = True
        while True:
            try:
                rig = msgspec.convert(await self._client.call("rig"), Rig)
                scene_camera = VirtualSceneCamera(rig, self._surface_name)
                await self._backbone.clock.synchronize_with_daemon(self._client)
            except SilenceError as error:
                if is_daemon_reachable:
                    logger.warning("waiting for the daemon: %s", error)
                is_daemon_reachable = False
            else:
                is_daemon_reachable = True
                if self._translator:
                    self._translator.scene_camera = scene_camera
                else:
                    self._translator = PupilTranslator(scene_camera, self._backbone.subscribed_prefixes)
            await asyncio.sleep(REFRESH_INTERVAL_S if is_daemon_reachable else RECONNECT_INTERVAL_S)

    async def _translate_stream(self) -> None:
        async for encoded_message in self._client.iterate_messages(MESSAGE_TYPES_BY_TOPIC):
            topic, _, message_body = encoded_message.partition(b" ")
            self._backbone.update_subscriptions()
            if self._translator:
                message = msgspec.json.decode(message_body, type=MESSAGE_TYPES_BY_TOPIC[topic.decode()])
                for datum in self._translator.translate_message(message, self._backbone.clock.offset_s):
                    self._backbone.publish_datum(datum)

    async def _forward_client_messages(self) -> None:
        async for frames in self._backbone.iterate_client_messages():
            self._forward_message(frames)  # a publisher has no channel on which to receive a rejection

    def _handle_remote_request(self, frames: list[bytes]) -> str:
        """Return the response to a Pupil Remote request. Clients compare the success responses literally."""
        if len(frames) > 1:
            return self._forward_message(frames) or "Message forwarded."
        request = frames[0].decode(errors="replace") if len(frames[0]) <= MAX_REMOTE_COMMAND_BYTES else ""
        command, _, argument = request.strip().partition(" ")
        if command == "T":
            return self._set_pupil_time(argument)
        if subject := SUBJECTS_BY_REMOTE_COMMAND.get(command):
            notification_fields = {"session_name": argument.strip()} if command == "R" else {}
            self._backbone.publish_notification(subject, **notification_fields)
            return self._enqueue_command({"subject": subject, **notification_fields}) or "OK"
        query_results = {
            "SUB_PORT": self._backbone.sub_port,
            "PUB_PORT": self._backbone.pub_port,
            "v": __version__,
            "t": self._backbone.clock.get_time_s(),
        }
        return str(query_results.get(request, "Unknown command."))

    def _set_pupil_time(self, time_text: str) -> str:
        with contextlib.suppress(ValueError):
            if math.isfinite(time_s := float(time_text)):
                self._backbone.clock.set_time(time_s)
                return "Timesync successful."
        return f"Invalid time {time_text!r}: expected a finite number of seconds."

    def _forward_message(self, frames: list[bytes]) -> str | None:
        """Publish a client's message, and enqueue it if it is a command.

        Return the error response if it is rejected, else None.
        """
        size_bytes = sum(map(len, frames))
        if size_bytes > MAX_FORWARDED_BYTES:
            return f"Refused: message size {size_bytes} exceeds the limit of {MAX_FORWARDED_BYTES} bytes."
        self._backbone.publish_frames(frames)
        subject = frames[0].removeprefix(b"notify.").decode(errors="replace")
        if len(frames) < 2 or not frames[0].startswith(b"notify.") or subject not in COMMAND_SUBJECTS:
            return None
        try:
            payload = msgspec.msgpack.decode(frames[1], type=dict)
        except (ValueError, RecursionError):
            return "Refused: the notification payload must be a msgpack map."
        return self._enqueue_command(payload | {"subject": subject})

    def _enqueue_command(self, command: Notification) -> str | None:
        """Enqueue `command`, so that no response blocks on the daemon.

        Return the error response if it is rejected, else None.
        """
        feature_name, _, action = command["subject"].partition(".")
        if feature_name not in self._allowed_features:
            rejection_reason = f"this bridge was started without --allow {feature_name}"
            if action == "should_start":
                self._report_failure(feature_name, rejection_reason)
            return f"Refused: {rejection_reason}."
        if self._command_queue.full():
            return f"Refused: the command queue is full ({MAX_QUEUED_COMMANDS} commands)."
        self._command_queue.put_nowait(command)
        return None

    async def _execute_queued_commands(self) -> None:
        while True:
            command = await self._command_queue.get()
            try:
                await self._execute_command(command)
            except GazedError as error:
                self._report_failure(command["subject"].partition(".")[0], str(error))

    async def _execute_command(self, command: Notification) -> None:
        match command["subject"]:
            case "calibration.should_start":
                await self.calibration.start()
            case "calibration.add_ref_data":
                await self.calibration.add_reference_data(command)
            case "calibration.should_stop":
                await self.calibration.stop()
            case "recording.should_start":
                name = command.get("session_name") or ""
                if not isinstance(name, str):
                    raise GazedError(f"session_name: expected a string, got {type(name).__name__}")
                await self._client.call("recording.start", **({"name": name} if name else {}))
                self._backbone.publish_notification("recording.started", session_name=name)
            case "recording.should_stop":
                await self._client.call("recording.stop")
                self._backbone.publish_notification("recording.stopped")

    def _report_failure(self, feature: str, reason: str) -> None:
        if feature == "recording":
            self._backbone.publish_notification("recording.failed", reason=reason)
        else:
            self.calibration.report_failure(reason)

    def _get_target_surface_name(self) -> str:
        if not self._translator:
            raise GazedError("cannot display calibration targets: the rig has not been received from the daemon yet")
        scene_camera = self._translator.scene_camera
        if not scene_camera.rig.surfaces:
            raise GazedError("cannot display calibration targets: the rig has no surfaces")
        return scene_camera.image_surface.name
