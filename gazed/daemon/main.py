"""The life cycle of the daemon's process: startup, signals, reloads, shutdown, and their systemd notifications."""

import gc
import logging
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType

from gazed.daemon.config import Config
from gazed.daemon.loop import Daemon
from gazed.daemon.systemd import SystemdNotifier, configure_logging

SLOW_START_NOTICE_DELAY_S = 4.0
GIL_SWITCH_INTERVAL_S = 0.0002  # how long another thread can hold the GIL while the loop waits; the default is 5 ms

log = logging.getLogger(__name__)


class SignalFlags:
    """The signal handler only sets flags, so that it never interrupts a tick or the shutdown of the LEDs."""

    def __init__(self) -> None:
        self.is_stop_requested = False
        self.is_reload_requested = False
        self.exit_on_stop = True  # during startup, when the LEDs are off and compilation can take a minute
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        if signal_number == signal.SIGHUP:
            self.is_reload_requested = True
            return
        self.is_stop_requested = True
        if self.exit_on_stop:
            self.exit_on_stop = False
            raise SystemExit


def run_daemon(read_config: Callable[[], Config]) -> None:
    """Run until SIGTERM, SIGINT or the end of a file source. SIGHUP reloads the result of `read_config`."""
    signal_flags = SignalFlags()
    notifier = SystemdNotifier()
    configure_logging()
    with ExitStack() as exit_stack:
        daemon = _start_daemon(read_config(), notifier, exit_stack)
        signal_flags.exit_on_stop = False
        exit_stack.callback(notifier.notify_stopping)
        pending_reload = None
        while not signal_flags.is_stop_requested and not daemon.devices.source.ended:
            daemon.run_iteration()
            if signal_flags.is_reload_requested and not pending_reload:
                signal_flags.is_reload_requested = False
                pending_reload = daemon.start_reload(read_config)
                notifier.notify_reloading()
            if pending_reload and pending_reload.done():
                daemon.finish_reload(pending_reload)
                pending_reload = None
                notifier.notify_ready()
        source = daemon.devices.source
        if source.ended and source.fault:
            daemon.faults.set_fault("source", source.fault)  # logs it, unless the last iteration already has
            raise SystemExit(1)
    log.info("stopped", extra={"GAZED_EVENT": "stopped"})


def _start_daemon(config: Config, notifier: SystemdNotifier, exit_stack: ExitStack) -> Daemon:
    status_message = "starting; on the first run, JIT compilation can take a minute"
    notice_timer = threading.Timer(SLOW_START_NOTICE_DELAY_S, log.info, [status_message])
    notice_timer.start()
    try:
        daemon = Daemon(config, notifier, exit_stack)
    finally:
        notice_timer.cancel()
    gc.freeze()  # otherwise a full collection during a tick would traverse the objects of every imported library
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
    daemon.faults.send_summary()
    notifier.notify_ready()
    journal_fields = {"GAZED_EVENT": "ready", "GAZED_RUN": daemon.publisher.run_id, "GAZED_SOURCE": config.source}
    log.info("publishing on %s, control on %s", config.publish.endpoint, config.control.endpoint, extra=journal_fields)
    return daemon
