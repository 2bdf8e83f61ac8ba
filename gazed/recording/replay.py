"""Reads the ticks of a recording and replays them through a pipeline."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gazed.camera.frame import Frame
from gazed.errors import DamagedInputError, GazedError
from gazed.fileio.config_loader import convert_to_struct
from gazed.messages import Sample
from gazed.numeric.arrays import GreyImage
from gazed.pipeline.commands import CalibrationFitted, ResumeHead, ResumeSubject, ResumeTracker, UseProfile
from gazed.pipeline.frame_result import UNKNOWN_EYES, FrameResult
from gazed.pipeline.pipeline import Pipeline
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol import commands
from gazed.protocol.commands import Command, get_method_name
from gazed.recording.format import (
    COMMAND_TOPIC,
    FEATURES_TOPIC,
    FRAME_TOPIC,
    SAMPLE_TOPIC,
    RecordedCommand,
    RecordedFeatures,
    RecordingHeader,
    decode_frame,
    is_recording,
)
from gazed.recording.reader import GAP_TOPIC, RecordingReader
from gazed.rig import Rig, load_rig

# The commands that set or refine the calibration. The steps of a calibration session are not replayed, because only
# its result affects the samples.
SUBJECT_COMMANDS = (
    ResumeSubject,
    ResumeTracker,
    UseProfile,
    CalibrationFitted,
    commands.Forget,
    commands.Hint,
    commands.SelectEyes,
)
REPLAYED_COMMANDS: dict[str, type[Command]] = {
    get_method_name(command_type): command_type
    for command_type in (
        *SUBJECT_COMMANDS,
        ResumeHead,
        commands.SetGravity,
        commands.ResetIntegrity,
        commands.SetAreas,
        commands.SetSpeed,
        commands.SetTurnSignal,
        commands.UseForward,
        commands.UseDriverProfile,
        commands.UseZones,
        commands.ZonesFitted,
        commands.ForgetZones,
    )
}
TICK_MESSAGE_TYPES = {
    COMMAND_TOPIC: RecordedCommand,
    FRAME_TOPIC: bytes,
    FEATURES_TOPIC: RecordedFeatures,
    SAMPLE_TOPIC: Sample,
    GAP_TOPIC: bytes,
}


class RecordedTick(NamedTuple):
    time_s: float
    frame: int  # the frame index; an idle tick repeats the previous one
    commands: tuple[Command, ...]  # applied before this tick
    pixels: GreyImage | None
    features: RecordedFeatures | None  # None in an idle tick
    sample: Sample | None  # as recorded; if `pixels` is None, it is the output of the replay

    def drop_snapshot(self) -> "RecordedTick":
        """Remove the full tracker snapshot, which is valid only for the recorded rig and settings."""
        return self.drop_commands((ResumeTracker,))

    def drop_sample(self) -> "RecordedTick":
        """Remove the recorded sample and the snapshot, so that gaze is recomputed with other settings."""
        return self.drop_snapshot()._replace(sample=None)

    def drop_calibration(self) -> "RecordedTick":
        """Remove `SUBJECT_COMMANDS` and the recorded sample, for a tracker that has its own profile or is being
        calibrated.
        """
        return self.drop_commands(SUBJECT_COMMANDS)._replace(sample=None)

    def drop_commands(self, command_types: tuple[type[Command], ...]) -> "RecordedTick":
        remaining_commands = tuple(command for command in self.commands if not isinstance(command, command_types))
        return self._replace(commands=remaining_commands)


def replay_tick(pipeline: Pipeline, tick: RecordedTick, skip_solver: bool = False) -> FrameResult:
    """Apply the tracker commands of `tick`, and process `tick`. The caller may modify the returned sample.

    With `skip_solver`, a tick that has features and a sample but no pixels bypasses the tracker, and `tick.sample` is
    returned. Later frames are unaffected, because resume commands precede them.
    """
    for command in tick.commands:
        if not isinstance(command, commands.AttentionCommand):
            _apply_tracker_command(pipeline.tracker, command)
    if tick.pixels is not None:
        result = pipeline.process_frame(Frame(tick.pixels, tick.time_s, tick.frame))
        return result._replace(sample=copy.copy(result.sample))
    head = tick.features.to_head() if tick.features else None
    eyes = tick.features.to_eye_features() if tick.features else ()
    if skip_solver and tick.features and tick.sample:
        return FrameResult(tick.sample, tick.time_s, head=head, eyes=eyes or UNKNOWN_EYES)
    if tick.features:
        result = pipeline.process_features(tick.time_s, tick.frame, eyes, head, glints_ordered=False)
    else:
        result = pipeline.process_idle_tick(tick.time_s)
    return result._replace(sample=tick.sample or copy.copy(result.sample))


def apply_attention_commands(pipeline: Pipeline, tick: RecordedTick) -> list[str]:
    """Apply the attention commands of `tick`, and return an error message for each one that is rejected."""
    error_messages = []
    for command in tick.commands:
        try:
            if isinstance(command, commands.ZonesFitted):  # its training session is not replayed
                if command.model:
                    pipeline.apply_command(commands.UseZones(command.model))
            elif isinstance(command, commands.AttentionCommand):
                pipeline.apply_command(command)
        except GazedError as error:
            error_messages.append(f"the recorded command {get_method_name(type(command))} was skipped: {error}")
    return error_messages


def read_ticks(recording: RecordingReader) -> Iterator[RecordedTick]:
    pending_commands: list[Command] = []
    pixels = features = None
    frame_index = 0
    for topic, message in recording.read_messages(TICK_MESSAGE_TYPES):
        if topic == SAMPLE_TOPIC:
            if message.frame is not None:
                frame_index = message.frame
            yield RecordedTick(message.time_s, frame_index, tuple(pending_commands), pixels, features, message)
            pending_commands = []
            pixels = features = None
        elif topic == FEATURES_TOPIC:
            features = message
        elif topic == FRAME_TOPIC:
            pixels = decode_recorded_frame(recording, message)
        elif topic == GAP_TOPIC:  # the rest of this tick is lost
            pixels = features = None
        elif command_type := REPLAYED_COMMANDS.get(message.method):
            context = f"{recording.path}: {message.method}"
            pending_commands.append(convert_to_struct(message.params, command_type, context))


def read_applicable_ticks(recording: RecordingReader, tracker: Tracker) -> Iterator[RecordedTick]:
    """Read the ticks, without the recorded data that is invalid for the rig and settings of `tracker`."""
    check_frame_size(recording, tracker.rig)
    return map(select_tick_filter(recording.header, tracker), read_ticks(recording))


def select_tick_filter(header: RecordingHeader, tracker: Tracker) -> Callable[[RecordedTick], RecordedTick]:
    """Return the function that removes from a tick what is invalid for the rig and settings of `tracker`."""
    recorded_settings, current_settings = header.tracker, tracker.settings
    if current_settings.gaze.model != recorded_settings.gaze.model:
        return RecordedTick.drop_calibration
    if (tracker.rig, current_settings.gaze, current_settings.calibration) != (
        header.rig,
        recorded_settings.gaze,
        recorded_settings.calibration,
    ):
        return RecordedTick.drop_sample
    if _get_portable_settings(current_settings) != _get_portable_settings(recorded_settings):
        return RecordedTick.drop_snapshot
    return lambda tick: tick


def check_frame_size(recording: RecordingReader, rig: Rig) -> None:
    width, height = recording.header.rig.camera.size_px
    if rig.camera.size_px != (width, height):
        raise GazedError(
            f"{recording.path}: was recorded at {width}x{height} pixels, which differs from the rig's "
            "camera.size_px; omit the rig to use the recorded one"
        )


def load_rig_from_file_or_recording(path: Path) -> Rig:
    return RecordingReader(path).header.rig if is_recording(path) else load_rig(path)


def get_recorded_settings(header: RecordingHeader) -> dict[str, dict[str, Any]]:
    """Return `header.tracker` as configuration tables, without the machine-specific keys.

    `eyes.weights` is also removed if `header.frames` is false.
    """
    settings_tables = _get_portable_settings(header.tracker)
    if not header.frames:
        del settings_tables["eyes"]["weights"]
    return settings_tables


def _get_portable_settings(settings: TrackerSettings) -> dict[str, dict[str, Any]]:
    """Return `settings` as configuration tables, without `head.models` and `eyes.providers`.

    Those keys are machine-specific.
    """
    settings_tables = msgspec.to_builtins(settings)
    del settings_tables["head"]["models"], settings_tables["eyes"]["providers"]
    return dict(settings_tables)


def decode_recorded_frame(recording: RecordingReader, encoded_frame: bytes) -> GreyImage:
    try:
        return decode_frame(encoded_frame, recording.header)
    except ValueError as error:
        raise DamagedInputError(
            f"{recording.path}: contains a frame that is damaged, or whose size differs from its rig's camera.size_px"
        ) from error


def _apply_tracker_command(tracker: Tracker, command: Command) -> None:
    try:
        if isinstance(command, CalibrationFitted):  # its calibration session is not replayed
            tracker.activate_fit_result(command)
        else:
            tracker.apply_command(command)
    except (ValueError, GazedError) as error:
        raise GazedError(f"cannot apply the recorded command {get_method_name(type(command))}: {error}") from error
