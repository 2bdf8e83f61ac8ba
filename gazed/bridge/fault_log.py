"""Logs a persistent fault once, although the operation that fails is retried."""

import logging

log = logging.getLogger(__name__)


class FaultLog:
    """The current fault of one component. Each change is logged."""

    def __init__(self, recovery_message: str) -> None:
        self.message: str | None = None
        self._recovery_message = recovery_message

    def set_fault(self, message: str | None) -> None:
        """Set the fault, or clear it if `message` is None."""
        if message != self.message:
            self.message = message
            log.warning("%s", message or self._recovery_message)
