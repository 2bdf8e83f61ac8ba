"""Calibration on behalf of a Pupil client.

The bridge's page displays the targets if it is open; otherwise the client displays them. Pupil clients wait for the
outcome without a timeout, so every start must be followed by the notification `calibration.successful` or
`calibration.failed`, and then by `calibration.stopped`.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Annotated

import msgspec

from gazed.bridge.pupil.backbone import PupilBackbone
from gazed.client.async_client import AsyncClient
from gazed.errors import GazedError
from gazed.web.console_routes import CALIBRATION_METHODS, CONSOLE_TOPICS
from gazed.web.websocket_relay import RelayMethod, WebSocketRelay, create_proxy_methods, send_message

FIRST_TARGET_TIMEOUT_S = 5.0  # applies only when the client displays the targets
NEXT_TARGET_TIMEOUT_S = 30.0
MAX_REFERENCE_AGE_S = 0.5
GAZER_CLASS_NAME = "Gazer3D"


class ReferenceLocation(msgspec.Struct):
    norm_pos: tuple[float, float]
    timestamp: float


class ReferenceDataNotification(msgspec.Struct):
    ref_data: Annotated[list[ReferenceLocation], msgspec.Meta(min_length=1)]


class PupilCalibrationController:
    """Runs calibrations for Pupil clients.

    `relay` serves the page that displays the targets, and `get_surface_name` returns the name of their surface.
    """

    def __init__(self, client: AsyncClient, backbone: PupilBackbone, get_surface_name: Callable[[], str]) -> None:
        self._client = client
        self._backbone = backbone
        self._get_surface_name = get_surface_name
        intercepted_methods: dict[str, RelayMethod] = {
            "calibration.target": self._set_target,
            "calibration.finish": self._finish_calibration,
            "calibration.cancel": self._cancel_calibration,
        }
        relay_methods = create_proxy_methods(client, CALIBRATION_METHODS) | intercepted_methods
        self.relay = WebSocketRelay(client, CONSOLE_TOPICS, relay_methods)
        self._outcome: asyncio.Future[str | None] | None = None  # resolves to the failure reason, or None on success
        self._monitor_task: asyncio.Task[None] | None = None
        self._has_progressed = False  # since the last timeout check
        self._page_displays_targets = False
        self._target_norm_pos: tuple[float, float] | None = None

    @property
    def is_running(self) -> bool:
        return self._monitor_task is not None and not self._monitor_task.done()

    async def start(self) -> None:
        if self.is_running:
            return
        self._outcome = asyncio.get_running_loop().create_future()
        self._target_norm_pos = None
        self._page_displays_targets = bool(self.relay.connections)
        self._has_progressed = False
        self._monitor_task = asyncio.create_task(self._monitor_calibration(self._outcome))
        await self._client.call("calibration.start")
        self._backbone.publish_notification("calibration.started")
        if self._page_displays_targets and self.relay.connections:
            await send_message(self.relay.connections[-1], "calibrate", {"surface": self._get_surface_name()})

    async def add_reference_data(self, notification: Mapping[str, object]) -> None:
        """Make the latest reference location the current target.

        Pupil matches references to pupil data afterwards, but the daemon collects samples in real time. A reference
        must therefore arrive while its target is displayed.
        """
        if not self.is_running or self._page_displays_targets:
            return
        try:
            references = msgspec.convert(notification, ReferenceDataNotification).ref_data
        except msgspec.ValidationError as error:
            raise GazedError(f"add_ref_data: {error}") from error
        now_s = self._backbone.clock.get_time_s()
        if not all(now_s - reference.timestamp < MAX_REFERENCE_AGE_S for reference in references):
            raise GazedError(
                f"add_ref_data: each timestamp must be within {MAX_REFERENCE_AGE_S} s of the current Pupil time"
            )
        self._has_progressed = True
        if references[-1].norm_pos != self._target_norm_pos:
            self._target_norm_pos = references[-1].norm_pos
            x, y = self._target_norm_pos
            await self._set_target(surface=self._get_surface_name(), fraction=(x, 1 - y))

    async def stop(self) -> None:
        if not self.is_running:
            return
        if self._page_displays_targets:
            raise GazedError("the client stopped the calibration before the last target")
        await self._finish_calibration()

    def report_failure(self, reason: str) -> None:
        """End the running calibration as failed or, if none is running, only notify the clients."""
        if self.is_running:
            self._set_outcome(reason)
        else:
            self._publish_outcome(reason)

    async def _monitor_calibration(self, outcome_future: asyncio.Future[str | None]) -> None:
        """Enforce `FIRST_TARGET_TIMEOUT_S` and `NEXT_TARGET_TIMEOUT_S` until `outcome_future` resolves.

        Then clean up and publish its result.
        """
        timeout_s = NEXT_TARGET_TIMEOUT_S if self._page_displays_targets else FIRST_TARGET_TIMEOUT_S
        timeout_reason = (
            f"no target was displayed within {timeout_s:g} s; "
            "open the page that `gazed bridge pupil` printed, or send calibration.add_ref_data"
        )
        while not outcome_future.done():
            await asyncio.wait([outcome_future], timeout=timeout_s)
            if not self._has_progressed:
                self._set_outcome(timeout_reason)
            self._has_progressed = False
            timeout_s = NEXT_TARGET_TIMEOUT_S
            timeout_reason = f"no new target was displayed within {timeout_s:g} s"
        if failure_reason := outcome_future.result():
            for connection in list(self.relay.connections):
                await send_message(connection, "stop", {"reason": failure_reason})
            with contextlib.suppress(GazedError):
                await self._client.call("calibration.cancel")
        self._publish_outcome(failure_reason)

    async def _set_target(self, **params: object) -> object:
        self._has_progressed = True
        return await self._client.call("calibration.target", **params)

    async def _finish_calibration(self, **_: object) -> object:
        """Fit the calibration. It is not pinned, so the next participant does not inherit it."""
        self._has_progressed = True
        report = await self._client.call("calibration.finish")
        self._set_outcome(report["problem"])
        return report

    async def _cancel_calibration(self, **_: object) -> None:
        self._set_outcome("the calibration was cancelled on the target page")

    def _set_outcome(self, failure_reason: str | None) -> None:
        """Resolve the outcome future with `failure_reason` (None for success), unless it is already resolved."""
        if self._outcome and not self._outcome.done():
            self._outcome.set_result(failure_reason)

    def _publish_outcome(self, failure_reason: str | None) -> None:
        publish_notification = self._backbone.publish_notification
        if failure_reason:
            publish_notification("calibration.failed", gazer_class_name=GAZER_CLASS_NAME, reason=failure_reason)
        else:
            publish_notification("calibration.successful", gazer_class_name=GAZER_CLASS_NAME)
        publish_notification("calibration.stopped")
