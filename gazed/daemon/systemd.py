"""systemd integration: sd_notify messages and journal logging. Outside a unit, the daemon only logs to stderr."""

import logging
import os
import sys
import time
from collections.abc import Callable

from gazed.errors import GazedError

KEEPALIVES_PER_WATCHDOG_TIMEOUT = 4


class SystemdNotifier:
    """Sends sd_notify messages if NOTIFY_SOCKET is set, and otherwise does nothing."""

    def __init__(self) -> None:
        self._sd_notify = _import_sd_notify() if "NOTIFY_SOCKET" in os.environ else None
        watchdog_timeout_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self._keepalive_interval_s = watchdog_timeout_s / KEEPALIVES_PER_WATCHDOG_TIMEOUT
        self._next_keepalive_s = 0.0

    def notify_ready(self) -> None:
        self._send_notification("READY=1")

    def notify_reloading(self) -> None:
        self._send_notification(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def notify_stopping(self) -> None:
        self._send_notification("STOPPING=1")

    def notify_watchdog(self) -> None:
        """Send `WATCHDOG=1` if `_keepalive_interval_s` is set and has elapsed since the last keepalive."""
        if self._keepalive_interval_s and (now_s := time.monotonic()) >= self._next_keepalive_s:
            self._next_keepalive_s = now_s + self._keepalive_interval_s
            self._send_notification("WATCHDOG=1")

    def send_status(self, text: str) -> None:
        """Set the text that `systemctl status` shows, as a single line of valid UTF-8."""
        self._send_notification("STATUS=" + " ".join(text.encode(errors="replace").decode().split()))

    def _send_notification(self, message: str) -> None:
        if self._sd_notify:
            self._sd_notify(message)


def configure_logging() -> None:
    """Log to stderr or, in a unit, to the journal, where each `extra` entry of a record becomes a field."""
    handler: logging.Handler
    stderr_stat = os.fstat(sys.stderr.fileno())
    is_stderr_journal = os.environ.get("JOURNAL_STREAM") == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"
    if "NOTIFY_SOCKET" in os.environ and is_stderr_journal:
        from systemd.journal import JournalHandler

        handler = JournalHandler(SYSLOG_IDENTIFIER="gazed")
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("gazed: %(message)s"))
    logger = logging.getLogger("gazed")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def _import_sd_notify() -> Callable[[str], object]:
    try:
        from systemd.daemon import notify
    except ImportError as error:
        raise GazedError(
            "NOTIFY_SOCKET is set, but systemd-python is not installed, so systemd cannot be notified; "
            "install python3-systemd, or gazed's `systemd` extra"
        ) from error
    return notify
