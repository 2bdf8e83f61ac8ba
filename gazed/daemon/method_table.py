"""The table of all control methods.

A handler runs on the loop's thread, so a slow handler must be an `RpcCoroutine` that yields a future. After adding a
method, run `make reference`.
"""

import time

from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.handlers.devices import IlluminationHandler, LookAt, SimulatorHandler
from gazed.daemon.handlers.driver_profile import DriverProfileHandler
from gazed.daemon.handlers.preview import PreviewHandler
from gazed.daemon.handlers.profiles import LoadProfile, ProfileHandler
from gazed.daemon.handlers.recording import RecordingHandler, StartRecording
from gazed.daemon.handlers.zones import ZoneHandler
from gazed.daemon.status import StatusReporter
from gazed.daemon.transport.rpc import MethodTable, NoParams, RpcMethod, index_methods
from gazed.fileio.named_store import Named
from gazed.illumination.settings import SetExposure, SetLeds
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol import commands


def build_method_table(
    *,
    pipeline: Pipeline,
    command_executor: CommandExecutor,
    status_reporter: StatusReporter,
    illumination: IlluminationHandler,
    profiles: ProfileHandler,
    zones: ZoneHandler,
    driver_profile: DriverProfileHandler,
    previews: PreviewHandler,
    recordings: RecordingHandler,
    simulator: SimulatorHandler | None,
) -> MethodTable:
    execute_command = command_executor.execute_command
    methods = [
        RpcMethod("status", NoParams, lambda _: status_reporter.get_status()),
        RpcMethod("clock", NoParams, lambda _: {"monotonic_s": time.monotonic(), "wall_s": time.time()}),
        RpcMethod("rig", NoParams, lambda _: pipeline.rig),
        RpcMethod("methods", NoParams, lambda _: _list_parameter_names(table)),
        RpcMethod("preview", NoParams, previews.get_next_preview),
        # Devices
        RpcMethod("leds.set", SetLeds, illumination.set_leds),
        RpcMethod("exposure.set", SetExposure, illumination.set_exposure),
        # Calibration
        RpcMethod("calibration.start", commands.StartCalibration, execute_command),
        RpcMethod("calibration.target", commands.ShowTarget, execute_command),
        RpcMethod("calibration.pause", commands.HideTarget, execute_command),
        RpcMethod("calibration.redo", commands.RedoTarget, execute_command),
        RpcMethod("calibration.cancel", commands.CancelCalibration, execute_command),
        RpcMethod("calibration.finish", commands.FinishCalibration, profiles.execute_persistent_command),
        RpcMethod("calibration.forget", commands.Forget, profiles.execute_persistent_command),
        RpcMethod("hint", commands.Hint, execute_command),
        RpcMethod("eyes.use", commands.SelectEyes, profiles.execute_persistent_command),
        RpcMethod("gravity.set", commands.SetGravity, execute_command),
        RpcMethod("integrity.reset", commands.ResetIntegrity, execute_command),
        RpcMethod("profile.list", NoParams, profiles.list_profiles),
        RpcMethod("profile.save", Named, profiles.save_profile),
        RpcMethod("profile.load", LoadProfile, profiles.load_profile),
        RpcMethod("profile.delete", Named, profiles.delete_profile),
        # Attention
        RpcMethod("areas.set", commands.SetAreas, execute_command),
        RpcMethod("areas.totals", commands.ReadTotals, execute_command),
        RpcMethod("driver.speed", commands.SetSpeed, execute_command),
        RpcMethod("driver.turn_signal", commands.SetTurnSignal, execute_command),
        RpcMethod("driver.use", commands.UseDriverProfile, driver_profile.use_profile),
        RpcMethod("driver.profiles", NoParams, lambda _: pipeline.attention.settings.driver.profiles_by_name),
        RpcMethod("zones.start", commands.StartZones, execute_command),
        RpcMethod("zones.look", commands.LookAtZone, execute_command),
        RpcMethod("zones.cancel", commands.CancelZones, execute_command),
        RpcMethod("zones.finish", commands.FinishZones, zones.execute_persistent_command),
        RpcMethod("zones.forget", commands.ForgetZones, zones.execute_persistent_command),
        RpcMethod("zones.list", NoParams, zones.list_models),
        RpcMethod("zones.save", Named, zones.save_model),
        RpcMethod("zones.load", Named, zones.load_model),
        RpcMethod("zones.delete", Named, zones.delete_model),
        # Recording
        RpcMethod("recording.start", StartRecording, recordings.start_recording),
        RpcMethod("recording.stop", NoParams, recordings.stop_recording),
        RpcMethod("recording.list", NoParams, recordings.list_recordings),
        RpcMethod("recording.delete", Named, recordings.delete_recording),
    ]
    if simulator:
        methods.append(RpcMethod("simulator.look_at", LookAt, simulator.set_gaze_target))
    table: MethodTable = index_methods(methods)
    return table


def _list_parameter_names(table: MethodTable) -> dict[str, tuple[str, ...]]:
    return {name: table[name].params_type.__struct_encode_fields__ for name in sorted(table)}
