"""The pipeline, which converts frames and commands to samples and events.

It reads no clock and opens no socket or device.
"""

from collections.abc import Sequence

from gazed.attention.settings import AttentionSettings
from gazed.attention.stage import Attention
from gazed.calibration.profile import Profile
from gazed.camera.frame import Frame
from gazed.eyes.features import EyeFeatures
from gazed.head.pose import Head
from gazed.messages import TrackerStatus
from gazed.pipeline.frame_result import FrameResult
from gazed.pipeline.tracker import Tracker, TrackerSettings
from gazed.protocol.commands import AttentionCommand, Command, SetGravity
from gazed.protocol.events import Event
from gazed.rig import Rig


class Pipeline:
    """The tracker followed by the attention stage.

    A tick is one `process_*` call, then `update_models` and `detect_events` with its result. The sample is complete
    after the first call, so it can be published before the other two. Commands are applied between ticks.
    """

    def __init__(
        self,
        rig: Rig,
        tracker_settings: TrackerSettings | None = None,
        attention_settings: AttentionSettings | None = None,
    ) -> None:
        self.tracker = Tracker(rig, tracker_settings)
        self.attention = Attention(rig, attention_settings or AttentionSettings())

    @property
    def rig(self) -> Rig:
        return self.tracker.rig

    @property
    def profile(self) -> Profile | None:
        """The active calibration profile."""
        return self.tracker.profile

    def warm_up(self, pixels: bool = True) -> None:
        """Load the models and compile the kernels, without changing any state. `pixels=False` skips image stages."""
        self.attention.warm_up()
        self.tracker.warm_up(pixels)

    def process_frame(self, frame: Frame) -> FrameResult:
        return self.tracker.process_frame(frame, self.attention.driver_side)

    def process_features(
        self,
        time_s: float,
        frame_index: int | None,
        eyes: Sequence[EyeFeatures],
        head: Head | None = None,
        glints_ordered: bool = True,
    ) -> FrameResult:
        """Process a frame whose features are already extracted. See `Tracker.process_features` for the parameters."""
        return self.tracker.process_features(time_s, frame_index, eyes, head, glints_ordered)

    def process_idle_tick(self, time_s: float) -> FrameResult:
        return self.tracker.process_idle_tick(time_s)

    def update_models(self, result: FrameResult) -> None:
        """Run the deferred work of a tick, which affects only later samples."""
        self.tracker.update_models(result)

    def detect_events(self, result: FrameResult) -> list[Event]:
        return self.attention.step(result.sample)

    def finish(self) -> list[Event]:
        """Return the events that close all open intervals, at the end of the input."""
        return self.attention.finish()

    def apply_command(self, command: Command) -> object:
        """Apply `command`, and return its reply or a `Job` whose result must be applied next.

        A GazedError leaves the state unchanged.
        """
        if isinstance(command, AttentionCommand):
            return self.attention.apply_command(command)
        return self.tracker.apply_command(command)

    def get_status(self) -> TrackerStatus:
        return self.tracker.get_status()

    def reset(self) -> None:
        """Restore the state of a newly constructed pipeline. The models stay loaded."""
        self.tracker.reset()
        self.attention.reset()

    def prepare_tracker(self, rig: Rig, settings: TrackerSettings) -> Tracker:
        """Return the tracker for `reconfigure`: the current tracker if `rig` and `settings` are unchanged, otherwise a
        new, warmed-up tracker. This does not modify the pipeline, so it may run on another thread while ticks continue.
        """
        if (rig, settings) == (self.tracker.rig, self.tracker.settings):
            return self.tracker
        tracker = Tracker(rig, settings)
        tracker.warm_up()
        return tracker

    def reconfigure(self, tracker: Tracker, attention_settings: AttentionSettings) -> None:
        """Switch to `tracker` and `attention_settings`, keeping the profile and, if the rig is the same, the hints.

        If the areas are invalid for the new rig, they are removed and GazedError is raised after the switch.
        """
        if tracker is not self.tracker:
            tracker.inherit_state(self.tracker)
        self.tracker = tracker
        self.attention.reconfigure(tracker.rig, attention_settings)

    def get_setup_commands(self) -> list[Command]:
        """Return the commands that a recording starts with. They contain no pixels."""
        return [
            SetGravity(self.get_status().gravity),
            self.tracker.make_resume_subject_command(),
            *self.attention.get_setup_commands(),
        ]

    def get_resume_commands(self) -> list[Command]:
        """Return the commands after which a replay computes the same samples from the next frames as this pipeline.

        They contain image patches of the face, so they belong only in a recording with frames.
        """
        return self.tracker.make_resume_commands()
