"""The `driver.use` method, and persistence of its choice across restarts."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Literal

from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.state_store import ActiveItemLayout, ActiveItemStore
from gazed.daemon.transport.rpc import RpcCoroutine
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_json
from gazed.fileio.config_loader import StrictStruct, load_json
from gazed.protocol.commands import UseDriverProfile
from gazed.protocol.events import Name


class DriverProfileChoice(StrictStruct, frozen=True):
    """The content of `driver-in-use.json`."""

    name: Name
    configured_name: Name | None  # the choice expires when `attention.driver.profile` is no longer this
    format: Literal[1] = 1


class DriverProfileHandler:
    def __init__(
        self, config: Config, command_executor: CommandExecutor, disk_executor: Executor, faults: FaultRegistry
    ) -> None:
        """Restores the profile that `driver.use` selected before the restart."""
        self._command_executor = command_executor
        self._configured_name = config.attention.driver.profile
        layout = ActiveItemLayout(
            fault_component="driver_profile",
            active_file_name="driver-in-use.json",
            load_active=self._load_choice,
            save_active=lambda profile_choice, path: write_json(path, profile_choice),
        )
        self._store = ActiveItemStore(layout, config, disk_executor, faults, self._activate_restored_choice)
        self._store.restore_active()

    def use_profile(self, command: UseDriverProfile) -> RpcCoroutine[object]:
        """Execute `command`, and return the reply only after the choice is written to disk."""
        reply = yield from self._command_executor.execute_command(command)
        self._store.persist_active_item(DriverProfileChoice(command.name, self._configured_name))
        yield from self._store.wait_for_write()
        return reply

    def sync_state(self, time_s: float) -> None:
        self._store.poll_operation(time_s)

    def reconfigure(self, config: Config) -> None:
        if config.attention.driver.profile != self._configured_name:
            self._configured_name = config.attention.driver.profile
            self._store.persist_active_item(None)

    def _load_choice(self, path: Path) -> DriverProfileChoice | None:
        profile_choice = load_json(path, DriverProfileChoice, "a choice of driver profile")
        return profile_choice if profile_choice.configured_name == self._configured_name else None

    def _activate_restored_choice(self, profile_choice: DriverProfileChoice) -> None:
        try:
            self._command_executor.apply_command(UseDriverProfile(profile_choice.name))
        except GazedError as error:
            raise GazedError(f"cannot restore the last driver.use: {error}") from error
