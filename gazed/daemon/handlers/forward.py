"""Persist the learned forward direction in `state_dir`, and restore it at startup if the camera is the same."""

import math
from concurrent.futures import Executor
from pathlib import Path

import msgspec

from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.state_store import ActiveItemLayout, ActiveItemStore
from gazed.fileio.atomic_write import write_json
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.commands import ForwardDirection, UseForward
from gazed.rig import Camera

CHECK_INTERVAL_S = 10.0
MIN_CHANGE_DEG = 2.0  # a smaller change is not written, to limit flash wear
MAX_FILE_BYTES = 1 << 16


class StoredForward(msgspec.Struct, frozen=True):
    source: str
    camera: Camera
    direction: ForwardDirection
    format: int = 1


def load_forward(path: Path) -> StoredForward | None:
    """Load the forward direction from `path`.

    Return None for an invalid file, which the store then deletes; the direction is relearned.
    """
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(MAX_FILE_BYTES), type=StoredForward)
    except msgspec.DecodeError:
        return None


STORE_LAYOUT: ActiveItemLayout[StoredForward] = ActiveItemLayout(
    fault_component="forward",
    active_file_name="driver-forward.json",
    load_active=load_forward,
    save_active=lambda stored, path: write_json(path, stored),
)


class ForwardHandler:
    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        command_executor: CommandExecutor,
        disk_executor: Executor,
        faults: FaultRegistry,
    ) -> None:
        self._source = config.source
        self._pipeline = pipeline
        self._command_executor = command_executor
        self._stored: StoredForward | None = None
        self._next_check_s = -math.inf
        self._store = ActiveItemStore(STORE_LAYOUT, config, disk_executor, faults, self._activate_restored_direction)
        if not config.is_replay:  # a recording contains its own direction
            self._store.restore_active()

    def sync_state(self, time_s: float) -> None:
        self._store.poll_operation(time_s)
        if time_s < self._next_check_s:
            return
        self._next_check_s = time_s + CHECK_INTERVAL_S
        direction = self._pipeline.attention.forward.export_direction()
        camera, stored = self._pipeline.rig.camera, self._stored
        if direction and (
            stored is None
            or stored.camera != camera
            or math.dist(stored.direction.gaze_deg, direction.gaze_deg) >= MIN_CHANGE_DEG
        ):
            self._stored = StoredForward(self._source, camera, direction)
            self._store.persist_active_item(self._stored)

    def _activate_restored_direction(self, stored: StoredForward) -> None:
        if (stored.source, stored.camera) == (self._source, self._pipeline.rig.camera):
            self._stored = stored
            self._command_executor.apply_command(UseForward(stored.direction))
