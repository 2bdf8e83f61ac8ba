"""The persistent state of one item type, such as profiles: the named items, and the active item."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.transport.rpc import RpcCoroutine
from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file
from gazed.fileio.named_store import NamedFileStore

RETRY_INTERVAL_S = 2.0

Item = TypeVar("Item")
ActiveItem = TypeVar("ActiveItem")


@dataclass(frozen=True, kw_only=True)
class ActiveItemLayout(Generic[ActiveItem]):
    """The file name under `state_dir`, and the functions that read and write the file."""

    fault_component: str
    active_file_name: str
    load_active: Callable[[Path], ActiveItem | None]  # returns None if the item has expired
    save_active: Callable[[ActiveItem, Path], None]


@dataclass(frozen=True, kw_only=True)
class StoreLayout(ActiveItemLayout[ActiveItem], Generic[Item, ActiveItem]):
    item_label: str  # in error messages
    list_method: str  # in error messages
    directory_name: str
    load_item: Callable[[Path], Item]
    save_item: Callable[[Item, Path], None]


class ActiveItemStore(Generic[ActiveItem]):
    """Runs all file access after startup on `disk_executor`, which must have one thread so that it is ordered.

    A failed read or write of the active item does not affect the pipeline. It is reported as a fault, and retried every
    RETRY_INTERVAL_S.
    """

    def __init__(
        self,
        layout: ActiveItemLayout[ActiveItem],
        config: Config,
        disk_executor: Executor,
        faults: FaultRegistry,
        activate_item: Callable[[ActiveItem], None],
    ) -> None:
        """The callback `activate_item` is called with the persisted active item after that item has been read."""
        self._layout = layout
        self._disk_executor = disk_executor
        self._faults = faults
        self._activate_item = activate_item
        # A replay or a simulation must not overwrite the real rig's active item.
        prefix = "replayed-" if config.is_replay else "simulated-" if config.source == "simulator" else ""
        self.active_path = Path(config.state_dir, prefix + layout.active_file_name)
        # The latest read or write, for retries.
        self._operation: Callable[[], ActiveItem | None] = self._read_active_item
        self._pending_operation: Future[ActiveItem | None] | None = None
        self._tick_time_s = time.monotonic()
        self._next_retry_s = math.inf

    def restore_active(self) -> None:
        """Read and activate the persisted item. This method blocks on disk I/O, so call it only at startup."""
        self._complete_operation(self._read_active_item)

    def persist_active_item(self, item: ActiveItem | None) -> None:
        """Start writing `item`, or deleting the file if `item` is None. This supersedes any earlier read or write."""
        self._operation = partial(self._write_active_item, item)
        self._submit_operation()

    def wait_for_write(self) -> RpcCoroutine[None]:
        """Wait until the latest `persist_active_item` write has completed, or its failure has been reported as a
        fault.
        """
        if future := self._pending_operation:
            with suppress(GazedError, OSError):
                yield future
            if self._pending_operation is future:
                self._complete_operation(future.result)

    def poll_operation(self, time_s: float) -> None:
        """Collect the result of a finished read or write, or start a retry that is due.

        Call this method in every tick.
        """
        self._tick_time_s = time_s
        if self._pending_operation and self._pending_operation.done():
            self._complete_operation(self._pending_operation.result)
        elif time_s >= self._next_retry_s:
            self._submit_operation()

    def _submit_operation(self) -> None:
        self._next_retry_s = math.inf
        self._pending_operation = self._disk_executor.submit(self._operation)

    def _complete_operation(self, get_result: Callable[[], ActiveItem | None]) -> None:
        self._pending_operation = None
        try:
            if (restored_item := get_result()) is not None:
                self._activate_item(restored_item)
        except (GazedError, OSError) as error:
            self._next_retry_s = self._tick_time_s + RETRY_INTERVAL_S
            self._faults.set_fault(self._layout.fault_component, str(error))
        else:
            self._faults.set_fault(self._layout.fault_component, None)

    def _read_active_item(self) -> ActiveItem | None:
        """Return the persisted item, or None if there is none. An expired item is deleted, and None is returned."""
        if os.path.lexists(self.active_path) and (item := self._layout.load_active(self.active_path)) is not None:
            return item
        remove_file(self.active_path)
        return None

    def _write_active_item(self, item: ActiveItem | None) -> None:
        try:
            if item is None:
                remove_file(self.active_path)
            else:
                make_private_directory(self.active_path.parent)
                self._layout.save_active(item, self.active_path)
        except GazedError as error:
            with suppress(GazedError):
                remove_file(self.active_path)  # otherwise a restart would restore the previous subject's item
            raise GazedError(f"cannot persist the active state, so it will be lost on restart: {error}") from error


class StateStore(ActiveItemStore[ActiveItem], Generic[Item, ActiveItem]):
    """Adds a directory of named items, which all sources share."""

    def __init__(
        self,
        layout: StoreLayout[Item, ActiveItem],
        config: Config,
        disk_executor: Executor,
        faults: FaultRegistry,
        activate_item: Callable[[ActiveItem], None],
    ) -> None:
        super().__init__(layout, config, disk_executor, faults, activate_item)
        self._named_files = NamedFileStore(
            Path(config.state_dir, layout.directory_name),
            layout.item_label,
            layout.list_method,
            layout.load_item,
            layout.save_item,
        )

    def list_names(self) -> RpcCoroutine[list[str]]:
        return (yield self._disk_executor.submit(self._named_files.list_names))

    def load_item(self, name: str) -> RpcCoroutine[Item]:
        return (yield self._disk_executor.submit(self._named_files.load_item, name))

    def save_item(self, name: str, item: Item) -> RpcCoroutine[None]:
        yield self._disk_executor.submit(self._named_files.save_item, name, item)

    def delete_item(self, name: str) -> RpcCoroutine[None]:
        yield self._disk_executor.submit(self._named_files.delete_item, name)
