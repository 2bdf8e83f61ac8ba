"""Applies commands to the pipeline between ticks, records them, runs their fits, and cancels idle sessions."""

import time
from concurrent.futures import Executor

from gazed.daemon.recorder import Recorder
from gazed.daemon.transport.rpc import RpcCoroutine
from gazed.errors import GazedError
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol import commands
from gazed.protocol.commands import AttentionCommand, Command, Job
from gazed.recording.replay import SUBJECT_COMMANDS

# A closed connection does not mean that the client has gone, because each `gazed ctl` call opens a new one.
SESSION_IDLE_TIMEOUT_S = 600.0
# For each session type: the command that cancels it, and the commands that restart its idle timeout.
SESSION_COMMANDS: dict[Command, tuple[type[Command], ...]] = {
    commands.CancelCalibration(): (
        commands.StartCalibration,
        commands.ShowTarget,
        commands.HideTarget,
        commands.RedoTarget,
        commands.FinishCalibration,
    ),
    commands.CancelZones(): (commands.StartZones, commands.LookAtZone, commands.FinishZones),
}


class CommandExecutor:
    """Applies every command of a live daemon, so that a recording contains all commands."""

    def __init__(self, pipeline: Pipeline, recorder: Recorder, compute_executor: Executor) -> None:
        self.has_client_changed_calibration = False
        self._pipeline = pipeline
        self._recorder = recorder
        self._compute_executor = compute_executor
        self._tick_time_s = time.monotonic()
        self._session_deadlines_s: dict[Command, float] = {}  # by cancel command
        self._tracker_generation = 0

    def execute_command(self, command: Command) -> RpcCoroutine[object]:
        """Apply a client's command and return its reply. If it starts a fit, wait for the fit and apply its result."""
        reply = self.apply_command(command)
        self.has_client_changed_calibration |= isinstance(command, SUBJECT_COMMANDS)
        if not isinstance(reply, Job):
            return reply
        tracker_generation = self._tracker_generation
        fit_result = yield self._compute_executor.submit(reply.run)
        if tracker_generation != self._tracker_generation and not isinstance(fit_result, AttentionCommand):
            raise GazedError("a reload replaced the tracker during the fit; call calibration.start again")
        return (yield from self.execute_command(fit_result))

    def apply_command(self, command: Command) -> object:
        """Apply and record `command`, without running a Job that it returns. A rejected command is not recorded."""
        reply = self._pipeline.apply_command(command)
        self._recorder.write_command(command)
        self._update_session_deadlines(command)
        return reply

    def cancel_idle_sessions(self, time_s: float) -> None:
        """Cancel each session that has received no command for `SESSION_IDLE_TIMEOUT_S`.

        Call this method in every tick.
        """
        self._tick_time_s = time_s
        for cancel_command, deadline_s in tuple(self._session_deadlines_s.items()):
            if time_s > deadline_s:
                self.apply_command(cancel_command)

    def invalidate_calibration_fits(self) -> None:
        """Reject the results of running calibration fits. Call this method when the tracker is replaced."""
        self._tracker_generation += 1

    def _update_session_deadlines(self, command: Command) -> None:
        for cancel_command, session_command_types in SESSION_COMMANDS.items():
            if isinstance(command, session_command_types):
                self._session_deadlines_s[cancel_command] = self._tick_time_s + SESSION_IDLE_TIMEOUT_S
            elif command == cancel_command:
                self._session_deadlines_s.pop(cancel_command, None)
