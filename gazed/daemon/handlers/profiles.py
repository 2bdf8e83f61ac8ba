"""The `profile.*` methods, and persistence of the active calibration across restarts.

The modification time of the active profile's file is the time at which its subject was last detected, in seconds since
boot. The wall clock is unsuitable: it can step, and on a board without a battery it stops while the power is off.
"""

import os
import time
from concurrent.futures import Executor
from pathlib import Path
from typing import Literal

import msgspec

from gazed.calibration.profile import Profile, load_profile, save_profile
from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.state_store import StateStore, StoreLayout
from gazed.daemon.transport.rpc import NoParams, RpcCoroutine
from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import StrictStruct, read_text
from gazed.fileio.named_store import Named
from gazed.messages import Sample
from gazed.pipeline.commands import UseProfile
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.commands import FinishCalibration, Forget, SelectEyes

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")
LAST_SEEN_UPDATES_PER_TIMEOUT = 4  # per `calibration.forget_after_s`, while the subject is present


class LoadProfile(Named, frozen=True):
    pin: bool = False


class ActiveProfile(StrictStruct, frozen=True):
    """The content of `in-use.json`."""

    profile: Profile
    name: str | None
    pinned: bool
    boot_id: str = msgspec.field(default="", name="boot")
    format: Literal[1] = 1


class ProfileHandler:
    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        command_executor: CommandExecutor,
        disk_executor: Executor,
        faults: FaultRegistry,
    ) -> None:
        """Restores the profile that was active before the restart."""
        self._pipeline = pipeline
        self._command_executor = command_executor
        self._disk_executor = disk_executor
        self._forget_after_s = config.calibration.forget_after_s
        self._persisted: ActiveProfile | None = None
        self._next_last_seen_update_s = 0.0
        store_layout = StoreLayout(
            item_label="profile",
            list_method="profile.list",
            fault_component="state",
            directory_name="profiles",
            active_file_name="in-use.json",
            load_item=load_profile,
            save_item=save_profile,
            load_active=lambda path: load_active_profile(path, self._forget_after_s),
            save_active=save_active_profile,
        )
        self._store = StateStore(store_layout, config, disk_executor, faults, self._activate_restored_profile)
        self._store.restore_active()

    @property
    def active_name(self) -> str | None:
        return self._persisted.name if self._persisted else None

    def list_profiles(self, _: NoParams) -> RpcCoroutine[dict[str, object]]:
        names = yield from self._store.list_names()
        return {"profiles": names, "in_use": self.active_name}

    def save_profile(self, params: Named) -> RpcCoroutine[dict[str, str]]:
        profile = self._pipeline.profile
        if profile is None:
            raise GazedError("there is no active calibration to save; call calibration.finish first")
        yield from self._store.save_item(params.name, profile)
        if self._pipeline.profile is profile:  # it may have been replaced during the write
            self._persist_profile(params.name)
            yield from self._store.wait_for_write()
        return {"name": params.name}

    def load_profile(self, params: LoadProfile) -> RpcCoroutine[object]:
        profile = yield from self._store.load_item(params.name)
        reply = yield from self._command_executor.execute_command(UseProfile(profile, params.pin))
        self._persist_profile(params.name)
        yield from self._store.wait_for_write()
        return reply

    def delete_profile(self, params: Named) -> RpcCoroutine[dict[str, str]]:
        yield from self._store.delete_item(params.name)
        if self.active_name == params.name:
            yield from self.execute_persistent_command(Forget())
        return {"name": params.name}

    def execute_persistent_command(self, command: FinishCalibration | Forget | SelectEyes) -> RpcCoroutine[object]:
        """Execute `command`, and return its reply only after its effect has been persisted."""
        reply = yield from self._command_executor.execute_command(command)
        if self._is_persisted_profile_stale() or isinstance(command, Forget):  # Forget also deletes a corrupt file
            self._persist_profile(name=None)
        yield from self._store.wait_for_write()
        return reply

    def sync_state(self, sample: Sample) -> None:
        """Synchronize `in-use.json` with the pipeline, which discards the profile when its subject leaves."""
        self._store.poll_operation(sample.time_s)
        if self._is_persisted_profile_stale():
            self._persist_profile(name=None)
        elif self._persisted and not self._persisted.pinned and sample.head:
            self._update_last_seen(sample.time_s)

    def reconfigure(self, config: Config) -> None:
        self._forget_after_s = config.calibration.forget_after_s

    def _update_last_seen(self, time_s: float) -> None:
        if time_s >= self._next_last_seen_update_s:
            self._next_last_seen_update_s = time_s + self._forget_after_s / LAST_SEEN_UPDATES_PER_TIMEOUT
            self._disk_executor.submit(_write_last_seen_time, self._store.active_path)

    def _activate_restored_profile(self, active: ActiveProfile) -> None:
        self._command_executor.apply_command(UseProfile(active.profile, active.pinned))
        self._persisted = active

    def _is_persisted_profile_stale(self) -> bool:
        return self._pipeline.profile is not (self._persisted.profile if self._persisted else None)

    def _persist_profile(self, name: str | None) -> None:
        profile = self._pipeline.profile
        is_pinned = self._pipeline.get_status().calibration.pinned
        self._persisted = ActiveProfile(profile, name, is_pinned) if profile else None
        self._store.persist_active_item(self._persisted)


def load_active_profile(path: Path, forget_after_s: float) -> ActiveProfile | None:
    """Load the active profile from `path`.

    Return None if it is unpinned and its subject was not detected within `forget_after_s`, including downtime.
    """
    try:
        active_profile = msgspec.json.decode(read_text(path), type=ActiveProfile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GazedError(f"{path}: corrupt ({error}); delete it, load a profile, or calibrate again") from error
    absence_duration_s = _get_uptime_s() - path.stat().st_mtime
    was_seen_recently = active_profile.boot_id == BOOT_ID_PATH.read_text() and 0 <= absence_duration_s < forget_after_s
    return active_profile if active_profile.pinned or was_seen_recently else None


def save_active_profile(active_profile: ActiveProfile, path: Path) -> None:
    encoded_profile = msgspec.json.encode(msgspec.structs.replace(active_profile, boot_id=BOOT_ID_PATH.read_text()))
    with write_atomically(path, 0o600) as temporary_path:
        temporary_path.write_bytes(encoded_profile)
        _write_last_seen_time(temporary_path)


def _write_last_seen_time(path: Path) -> None:
    uptime_s = _get_uptime_s()
    os.utime(path, (uptime_s, uptime_s))


def _get_uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike CLOCK_MONOTONIC, it includes time spent in suspend
