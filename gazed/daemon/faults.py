"""The daemon's current faults, which the status publishes as `problems`."""

import logging
from collections.abc import Sequence

from gazed.daemon.systemd import SystemdNotifier
from gazed.messages import IntegrityCause
from gazed.pipeline.integrity.causes import CAUSE_MESSAGES

log = logging.getLogger(__name__)


class FaultRegistry:
    """Stores at most one fault message per component, and reports each change to the log and to systemd."""

    def __init__(self, notifier: SystemdNotifier) -> None:
        self.messages: dict[str, str] = {}  # by component
        self.change_count = 0
        self._notifier = notifier
        self._integrity_causes: Sequence[IntegrityCause] = []

    def set_fault(self, component: str, message: str | None) -> None:
        """Set the fault of `component`, or clear it if `message` is None."""
        if self.messages.get(component) == message:
            return
        if message:
            self.messages[component] = message
            log.warning("%s", message, extra={"GAZED_EVENT": "problem", "GAZED_PART": component})
        else:
            del self.messages[component]
            log.info("%s: fault cleared", component, extra={"GAZED_EVENT": "recovered", "GAZED_PART": component})
        self.change_count += 1
        self.send_summary()

    def set_integrity_causes(self, causes: Sequence[IntegrityCause]) -> None:
        """Keep one fault for each of `causes`, with the cause as its component."""
        if causes != self._integrity_causes:
            self._integrity_causes = causes
            for cause, message in CAUSE_MESSAGES.items():
                self.set_fault(cause, message if cause in causes else None)

    def send_summary(self) -> None:
        self._notifier.send_status("; ".join(self.messages.values()) or "running")
