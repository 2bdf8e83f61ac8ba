"""The `zones.*` methods that access the disk, and persistence of the active zone model across restarts."""

from concurrent.futures import Executor

from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.config import Config
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.state_store import StateStore, StoreLayout
from gazed.daemon.transport.rpc import NoParams, RpcCoroutine
from gazed.errors import GazedError
from gazed.fileio.named_store import Named
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.commands import FinishZones, ForgetZones, ResetIntegrity, UseZones
from gazed.protocol.events import ZonesReport
from gazed.protocol.zone_model import ZoneModel, load_zone_model, save_zone_model

STORE_LAYOUT: StoreLayout[ZoneModel, ZoneModel] = StoreLayout(
    item_label="zone set",
    list_method="zones.list",
    fault_component="zones",
    directory_name="zones",
    active_file_name="zones-in-use.json",
    load_item=load_zone_model,
    save_item=save_zone_model,
    load_active=load_zone_model,
    save_active=save_zone_model,
)


class ZoneHandler:
    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        command_executor: CommandExecutor,
        disk_executor: Executor,
        faults: FaultRegistry,
    ) -> None:
        """Restores the zone model that was active before the restart."""
        self._pipeline = pipeline
        self._command_executor = command_executor
        self._faults = faults
        self._store = StateStore(STORE_LAYOUT, config, disk_executor, faults, self._activate_restored_model)
        self._store.restore_active()

    def list_models(self, _: NoParams) -> RpcCoroutine[dict[str, list[str]]]:
        return {"names": (yield from self._store.list_names())}

    def save_model(self, params: Named) -> RpcCoroutine[dict[str, str]]:
        zone_model = self._pipeline.attention.zones.model
        if zone_model is None:
            raise GazedError("there are no learned zones to save; call zones.finish first")
        yield from self._store.save_item(params.name, zone_model)
        return {"name": params.name}

    def load_model(self, params: Named) -> RpcCoroutine[object]:
        zone_model = yield from self._store.load_item(params.name)
        return (yield from self.execute_persistent_command(UseZones(zone_model)))

    def delete_model(self, params: Named) -> RpcCoroutine[dict[str, str]]:
        yield from self._store.delete_item(params.name)
        return {"name": params.name}

    def execute_persistent_command(self, command: FinishZones | ForgetZones | UseZones) -> RpcCoroutine[object]:
        """Execute `command`, and return its reply only after its effect has been persisted."""
        reply = yield from self._command_executor.execute_command(command)
        if isinstance(reply, ZonesReport) and reply.accepted and "camera_moved" in self._faults.messages:
            self._command_executor.apply_command(ResetIntegrity())  # these zones were learned in the new view
        if not isinstance(reply, ZonesReport) or reply.accepted:
            self._store.persist_active_item(self._pipeline.attention.zones.model)
            yield from self._store.wait_for_write()
        return reply

    def sync_state(self, time_s: float) -> None:
        self._store.poll_operation(time_s)

    def _activate_restored_model(self, model: ZoneModel) -> None:
        self._command_executor.apply_command(UseZones(model))
