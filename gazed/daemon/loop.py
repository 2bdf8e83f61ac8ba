"""The daemon's main loop: wait for a tick, run the pipeline, publish, record, and serve requests."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from gazed.camera.frame import Frame
from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.config import Config, check_reloadable
from gazed.daemon.devices import DeviceManager, check_devices
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.frame_scheduler import MAX_WAIT_S, FrameScheduler, Tick, TickSource
from gazed.daemon.handlers.devices import IlluminationHandler, SimulatorHandler
from gazed.daemon.handlers.driver_profile import DriverProfileHandler
from gazed.daemon.handlers.forward import ForwardHandler
from gazed.daemon.handlers.preview import PreviewHandler
from gazed.daemon.handlers.profiles import ProfileHandler
from gazed.daemon.handlers.recording import RecordingHandler
from gazed.daemon.handlers.zones import ZoneHandler
from gazed.daemon.method_table import build_method_table
from gazed.daemon.recorder import Recorder
from gazed.daemon.replay import ReplayTickSource
from gazed.daemon.state_lock import lock_state_directory
from gazed.daemon.status import LoopTimings, StatusReporter
from gazed.daemon.systemd import SystemdNotifier
from gazed.daemon.transport.control_server import ControlServer
from gazed.daemon.transport.publisher import Publisher
from gazed.errors import GazedError
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import Tracker
from gazed.recording.replay import replay_tick

CONTROL_BUDGET_FRACTION = 0.25  # of a frame period, for control requests

log = logging.getLogger(__name__)


class PreparedReload(NamedTuple):
    config: Config
    tracker: Tracker  # warmed up, and has the new rig


class Daemon:
    """Constructs the components and runs them in order. No component has a reference to this object.

    All components belong to the loop's thread. Fits run on one background thread, and file access on another.
    """

    def __init__(self, config: Config, notifier: SystemdNotifier, exit_stack: ExitStack) -> None:
        """`exit_stack` closes the components in reverse order of registration: the LEDs first, and the sockets last."""
        self.config = config
        self._notifier = notifier
        rig = config.load_rig()

        # Bind first, so that a second daemon on the same endpoints fails before it loads any model.
        self.publisher = exit_stack.enter_context(closing(Publisher(config.publish)))
        self.control_server = exit_stack.enter_context(closing(ControlServer(config.control)))
        if not config.is_replay:  # a replay has its own files, and may run beside the live daemon
            exit_stack.enter_context(lock_state_directory(Path(config.state_dir)))
        self._compute_executor = exit_stack.enter_context(ThreadPoolExecutor(1, "compute"))
        disk_executor = exit_stack.enter_context(ThreadPoolExecutor(1, "disk"))
        self._previews = exit_stack.enter_context(closing(PreviewHandler()))
        recorder_exit_stack = exit_stack.enter_context(ExitStack())  # a pending call may still start a recording
        exit_stack.callback(self.control_server.drain_pending_calls)

        self.pipeline = Pipeline(rig, config.tracker_settings, config.attention)
        self.pipeline.warm_up()
        # Opened after the warm-up, so that the frame buffers do not add to its peak memory.
        self.devices = exit_stack.enter_context(closing(DeviceManager(config, rig)))

        self.faults = FaultRegistry(notifier)
        self._recorder = Recorder(config, self.pipeline, self.devices, self.faults)
        recorder_exit_stack.callback(self._recorder.close)
        self._command_executor = CommandExecutor(self.pipeline, self._recorder, self._compute_executor)
        self._zones = ZoneHandler(config, self.pipeline, self._command_executor, disk_executor, self.faults)
        self._forward = ForwardHandler(config, self.pipeline, self._command_executor, disk_executor, self.faults)
        self._profiles = ProfileHandler(config, self.pipeline, self._command_executor, disk_executor, self.faults)
        self._driver_profile = DriverProfileHandler(config, self._command_executor, disk_executor, self.faults)
        self._recordings = RecordingHandler(config, self._recorder, disk_executor, self.faults)
        self._simulator = SimulatorHandler(self.devices) if config.source == "simulator" else None
        self._tick_source: TickSource
        if config.is_replay:
            self._tick_source = ReplayTickSource(self.devices, self.pipeline, self._command_executor, self.faults)
        else:
            self._tick_source = FrameScheduler(self.devices)
        self._timings = LoopTimings()
        self.status_reporter = StatusReporter(
            run_id=self.publisher.run_id,
            source_name=config.source,
            pipeline=self.pipeline,
            devices=self.devices,
            faults=self.faults,
            tick_counts=self._tick_source.counts,
            timings=self._timings,
            recorder=self._recorder,
            profiles=self._profiles,
            previews=self._previews,
        )
        self.methods = build_method_table(
            pipeline=self.pipeline,
            command_executor=self._command_executor,
            status_reporter=self.status_reporter,
            illumination=IlluminationHandler(self.devices, self._recorder),
            profiles=self._profiles,
            zones=self._zones,
            driver_profile=self._driver_profile,
            previews=self._previews,
            recordings=self._recordings,
            simulator=self._simulator,
        )

    def run_iteration(self) -> None:
        """Process a tick if one is due within `MAX_WAIT_S`. Then report the status and serve the control socket."""
        if tick := self._tick_source.wait_for_tick():
            self.process_tick(tick)

        self.faults.set_fault("source", self.devices.source.fault)
        self.faults.set_fault("leds", self.devices.illumination.fault)
        self.faults.set_fault("publish", self.publisher.fault)
        self.faults.set_fault("control", self.control_server.fault)
        if status := self.status_reporter.poll_status():
            self._recorder.write_message(self.publisher.publish("status", status))
        self._notifier.notify_watchdog()

        time_budget_s = min(CONTROL_BUDGET_FRACTION / self.devices.source.rate_hz, MAX_WAIT_S)
        self.control_server.process_requests(self.methods, time_budget_s)

    def process_tick(self, tick: Tick) -> FrameResult:
        start_s = time.monotonic()
        frame = self._recorder.prepare_tick(tick.frame)
        result = self._run_pipeline(tick, frame)
        messages = [self.publisher.publish("gaze", result.sample)]
        publish_time_s = time.monotonic()

        # Nothing below adds to the sample's latency.
        self.pipeline.update_models(result)
        self.devices.illumination.update_illumination(publish_time_s, frame, result.head, result.eyes)
        for event in self.pipeline.detect_events(result):
            messages.append(self.publisher.publish(event.topic, event))
        if self._simulator and frame and (ground_truth := self._simulator.get_ground_truth(tick.time_s)):
            messages.append(self.publisher.publish("truth", ground_truth))
        self._recorder.write_tick(result, messages)
        self._previews.capture_if_requested(frame, result)

        self._command_executor.cancel_idle_sessions(tick.time_s)
        self._profiles.sync_state(result.sample)
        self._zones.sync_state(tick.time_s)
        self._forward.sync_state(tick.time_s)
        self._driver_profile.sync_state(tick.time_s)
        self.faults.set_integrity_causes(result.sample.integrity)
        self.publisher.enforce_limits(tick.time_s)
        if frame:
            tick_duration_s = time.monotonic() - start_s
            self._timings.add_measurement(tick_duration_s, publish_time_s - frame.time_s, self.devices.source.rate_hz)
        return result

    def start_reload(self, read_config: Callable[[], Config]) -> Future[PreparedReload]:
        """Load and validate the configuration in the background. When the future is done, call `finish_reload`."""
        return self._compute_executor.submit(self._prepare_reload, read_config)

    def finish_reload(self, future: Future[PreparedReload]) -> None:
        """Reconfigure every component. An invalid configuration changes nothing, and is reported as a fault."""
        try:
            config, tracker = future.result()
            self.devices.reconfigure(config, tracker.rig)
        except (GazedError, OSError) as error:
            self.faults.set_fault("config", f"reload failed, so the previous configuration stays active: {error}")
            return
        finally:
            self.publisher.disconnect_revoked_clients()
            self.control_server.disconnect_revoked_clients()
        if (tracker.rig, tracker.settings) != (self.pipeline.rig, self.config.tracker_settings):
            self._command_executor.invalidate_calibration_fits()
        try:
            self.pipeline.reconfigure(tracker, config.attention)
        except GazedError as error:
            self.faults.set_fault("config", f"reloaded, but the areas were removed: {error}")
        else:
            self.faults.set_fault("config", None)
        self._recorder.reconfigure(config)
        self._recordings.reconfigure(config)
        self._profiles.reconfigure(config)
        self._driver_profile.reconfigure(config)
        self.config = config
        log.info("reloaded", extra={"GAZED_EVENT": "reloaded"})

    def _run_pipeline(self, tick: Tick, frame: Frame | None) -> FrameResult:
        if tick.recorded:
            # The pipeline runs on the recording's clock, so that it computes bit-identical values.
            result = replay_tick(self.pipeline, tick.recorded)
            result.sample.time_s = tick.time_s
            return result
        return self.pipeline.process_frame(frame) if frame else self.pipeline.process_idle_tick(tick.time_s)

    def _prepare_reload(self, read_config: Callable[[], Config]) -> PreparedReload:
        """Read and validate the configuration, on the compute thread.

        `allowed_keys` is reloaded even if the configuration is invalid.
        """
        try:
            self.publisher.server_socket.load_allowed_keys()
        finally:
            self.control_server.server_socket.load_allowed_keys()
        config = read_config()
        check_reloadable(self.config, config)
        rig = config.load_rig()
        check_devices(config, rig)
        return PreparedReload(config, self.pipeline.prepare_tracker(rig, config.tracker_settings))
