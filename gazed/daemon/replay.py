"""The tick source for a recording: every recorded tick, at its original interval."""

from collections.abc import Iterator

from gazed.camera.frame import Frame
from gazed.daemon.command_executor import CommandExecutor
from gazed.daemon.devices import DeviceManager
from gazed.daemon.faults import FaultRegistry
from gazed.daemon.frame_scheduler import MAX_WAIT_S, Tick, TickCounts
from gazed.pipeline.pipeline import Pipeline
from gazed.protocol.commands import ForgetZones
from gazed.recording.format import RecordingHeader
from gazed.recording.playback import RecordingSource
from gazed.recording.reader import RecordingReader
from gazed.recording.replay import (
    RecordedTick,
    apply_attention_commands,
    check_frame_size,
    read_ticks,
    select_tick_filter,
)


class ReplayTickSource:
    def __init__(
        self, devices: DeviceManager, pipeline: Pipeline, executor: CommandExecutor, faults: FaultRegistry
    ) -> None:
        self.counts = TickCounts()
        self._devices = devices
        self._pipeline = pipeline
        self._executor = executor
        self._faults = faults
        self._header: RecordingHeader | None = None  # of the recording that is playing

    def wait_for_tick(self) -> Tick | None:
        """Return the next recorded tick, or None if none is due within `MAX_WAIT_S`.

        This applies the tick's attention commands; `replay_tick` applies its tracker commands.
        """
        source = self._devices.source
        assert isinstance(source, RecordingSource)
        if not (due_tick := source.wait_for_tick(self._start_pass, MAX_WAIT_S)):
            return None
        time_s, recorded_tick = due_tick
        assert self._header
        # A reload replaces the tracker.
        recorded_tick = select_tick_filter(self._header, self._pipeline.tracker)(recorded_tick)
        if self._executor.has_client_changed_calibration:  # it takes precedence over the recorded calibration
            recorded_tick = recorded_tick.drop_calibration()
        for error_message in apply_attention_commands(self._pipeline, recorded_tick):
            self._faults.set_fault("replay", error_message)
        if recorded_tick.features is None:
            self.counts.idle_ticks += 1
        else:
            self.counts.frames += 1
        frame = None if recorded_tick.pixels is None else Frame(recorded_tick.pixels, time_s, recorded_tick.frame)
        return Tick(time_s, frame, recorded_tick)

    def _start_pass(self, recording: RecordingReader) -> Iterator[RecordedTick]:
        self._pipeline.apply_command(ForgetZones())  # zones restored at startup, or left from the previous pass
        self._header = recording.header
        check_frame_size(recording, self._pipeline.rig)
        return read_ticks(recording)
