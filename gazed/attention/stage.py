"""The attention stage converts samples and commands to events. It reads no clock and opens no file."""

import math
from typing import Literal

from gazed.attention.aoi.layout import AoiLayout, warm_up_hit_test
from gazed.attention.aoi.tracker import AoiTracker
from gazed.attention.driver.forward import ForwardEstimator
from gazed.attention.driver.monitor import DriverMonitor
from gazed.attention.driver.state_estimator import DriverStateEstimator
from gazed.attention.event_detector import GazeEventDetector, combine_eye_states
from gazed.attention.settings import AttentionSettings
from gazed.attention.zones.classifier import NO_ZONE, warm_up_classifier
from gazed.attention.zones.manager import ZoneManager
from gazed.errors import GazedError
from gazed.messages import Sample
from gazed.protocol import commands
from gazed.protocol.events import (
    AttentionState,
    DriverState,
    DriverStatus,
    Event,
    EyeClosureState,
    Fixation,
    Presence,
    Saccade,
    Totals,
    ZonesReport,
    ZonesStatus,
)
from gazed.rig import Rig

STATE_INTERVAL_S = 0.099  # 10 Hz, with a margin for rounded timestamps
MAX_SAMPLE_PERIOD_S = 0.25  # a sample after a longer gap advances the timers by only this much

AttentionReply = dict[str, int] | Totals | DriverState | ZonesStatus | ZonesReport | commands.Job | None


class Attention:
    """Detect events in a stream of samples. The same samples and commands always produce the same events."""

    def __init__(self, rig: Rig, settings: AttentionSettings) -> None:
        self.rig = rig
        self.settings = settings
        self.reset()

    def reset(self) -> None:
        """Restore the initial state without emitting events. This also discards the effect of all commands."""
        self.zones = ZoneManager(self.rig)
        self._event_detector = GazeEventDetector(self.rig, self.settings)
        self._aoi_tracker = AoiTracker(AoiLayout(self.rig, ()))
        self.forward = ForwardEstimator(self.rig, self.settings.driver)
        self._driver_estimator = self._create_driver_estimator()
        self._driver_monitor: DriverMonitor | None = None
        self._pending_events: list[Event] = []  # caused by commands, and returned with the next sample's events
        self._has_sample = False
        self._time_s = 0.0
        self._next_state_s = -math.inf
        self._eye_state: EyeClosureState = "unknown"
        self._zone_classification = NO_ZONE
        self._select_driver_profile(self.settings.driver.profile)

    @property
    def driver_side(self) -> Literal["left", "right"] | None:
        """The driver's side of the vehicle, or None if driver monitoring is disabled."""
        return self.settings.driver.side if self._driver_monitor else None

    def warm_up(self) -> None:
        """Compile or load the JIT functions, so that compilation does not delay a later sample."""
        warm_up_hit_test()
        warm_up_classifier()

    def step(self, sample: Sample) -> list[Event]:
        """Process the `sample` of one tick and return its events.

        `sample` is ignored unless `sample.time_s` has increased.
        """
        time_s = sample.time_s
        if self._has_sample and time_s <= self._time_s:
            return []
        elapsed_s = min(time_s - self._time_s, MAX_SAMPLE_PERIOD_S) if self._has_sample else 0.0
        self._has_sample = True
        self._time_s = time_s
        events = self._pending_events
        self._pending_events = []

        self._eye_state = eye_state = combine_eye_states(sample)
        direction = None if eye_state == "closed" else sample.filtered_direction or sample.direction
        has_gaze = direction is not None
        self._zone_classification = self.zones.process_sample(sample, direction, elapsed_s)
        zone = self._zone_classification.zone

        events += self._event_detector.process_sample(sample, has_gaze, zone, eye_state, elapsed_s)
        for event in events:
            if isinstance(event, Presence):
                self._handle_presence_event(event)
        events += self._aoi_tracker.process_sample(sample, has_gaze, elapsed_s)
        if driver_monitor := self._driver_monitor:
            turn_signal = driver_monitor.vehicle.turn_signal
            if driver_monitor.is_active and turn_signal == "off":
                self.forward.add_sample(sample, direction)
            observation = self._driver_estimator.estimate_state(
                sample, direction, zone, eye_state, elapsed_s, driver_monitor.profile, turn_signal
            )
            events += driver_monitor.process_observation(sample, observation, elapsed_s)

        # Eye movements are too frequent to trigger a state message each.
        has_state_change = events and not all(isinstance(event, Fixation | Saccade) for event in events)
        if has_state_change or time_s >= self._next_state_s:
            self._next_state_s = time_s + STATE_INTERVAL_S
            events.append(self.get_state())
        return events

    def finish(self) -> list[Event]:
        """End all open intervals, as at the end of a file, and return their end events."""
        events = self._pending_events
        self._pending_events = []
        events += self._aoi_tracker.leave_active_area(self._time_s)
        if self._driver_monitor:
            events += self._driver_monitor.end_open_intervals(self._time_s)
        return events + self._event_detector.end_open_intervals(self._time_s)

    def apply_command(self, command: commands.AttentionCommand) -> AttentionReply:
        """Apply `command` between samples and return its reply or a Job. On GazedError, the state is unchanged."""
        match command:
            case commands.SetAreas(areas=areas):
                self._pending_events += self._aoi_tracker.set_layout(AoiLayout(self.rig, areas), self._time_s)
                return {"areas": len(areas)}
            case commands.ReadTotals(reset=reset):
                return self._aoi_tracker.read_totals(self._time_s, reset)
            case commands.SetSpeed(speed_kmh=speed_kmh):
                self._get_driver_monitor().vehicle.set_speed(speed_kmh)
                return self.get_state().driver
            case commands.SetTurnSignal(side=side):
                self._get_driver_monitor().vehicle.set_turn_signal(side)
                return self.get_state().driver
            case commands.UseForward(direction=direction):
                self.forward.restore_direction(direction)
                return None
            case commands.UseDriverProfile(name=name):
                self._select_driver_profile(name)
                return self.get_state().driver
        previous_classifier = self.zones.classifier
        reply = self.zones.apply_command(command)
        if self.zones.classifier is not previous_classifier:
            self._zone_classification = NO_ZONE
            self._driver_estimator = self._create_driver_estimator()
        return reply

    def reconfigure(self, rig: Rig, settings: AttentionSettings) -> None:
        """Apply a new rig and settings, preserving areas, totals, learned zones, timers and alerts.

        If the areas are invalid for `rig`, they are removed, and GazedError is raised after everything else is applied.
        """
        previous_configured_profile = self.settings.driver.profile
        if rig.camera != self.rig.camera:
            self.forward = ForwardEstimator(rig, settings.driver)
        self.rig = rig
        self.settings = settings
        self._pending_events += self._event_detector.reconfigure(rig, settings, self._time_s)
        self.zones.reconfigure(rig)
        self._driver_estimator = self._create_driver_estimator()

        # A profile selected by command stays active, unless it was removed or the configured profile has changed.
        profile_name = self._driver_monitor.profile.name if self._driver_monitor else None
        if (
            settings.driver.profile != previous_configured_profile
            or profile_name not in settings.driver.profiles_by_name
        ):
            profile_name = settings.driver.profile
        self._select_driver_profile(profile_name)

        try:
            self.apply_command(commands.SetAreas(self._aoi_tracker.layout.areas))
        except GazedError:
            self.apply_command(commands.SetAreas(()))
            raise

    def get_setup_commands(self) -> list[commands.Command]:
        """Return the commands that copy the areas, learned zones and driver monitoring inputs to a new stage."""
        setup_commands: list[commands.Command] = []
        if areas := self._aoi_tracker.layout.areas:
            setup_commands.append(commands.SetAreas(areas))
        if zone_model := self.zones.model:
            setup_commands.append(commands.UseZones(zone_model))
        if driver_monitor := self._driver_monitor:
            setup_commands.append(commands.UseDriverProfile(driver_monitor.profile.name))
            if driver_monitor.vehicle.speed_kmh is not None:
                setup_commands.append(commands.SetSpeed(driver_monitor.vehicle.speed_kmh))
        if direction := self.forward.export_direction():
            setup_commands.append(commands.UseForward(direction))
        return setup_commands

    def get_state(self) -> AttentionState:
        detector = self._event_detector
        zone = detector.glance_debouncer.active_value
        return AttentionState(
            time_s=self._time_s,
            present=detector.presence_debouncer.active_value is not None,
            eyes=self._eye_state,
            movement=detector.movement_detector.movement_type,
            zone=zone,
            zone_start_s=None if zone is None else detector.glance_debouncer.start_s,
            zone_probabilities=self.zones.label_probabilities(self._zone_classification),
            area=self._aoi_tracker.get_state(),
            areas=len(self._aoi_tracker.layout.areas),
            driver=self._driver_monitor.get_state(self._driver_estimator) if self._driver_monitor else None,
        )

    def get_driver_status(self) -> DriverStatus | None:
        state = self.get_state().driver
        return DriverStatus(state.profile, state.speed_kmh, state.speed_state, state.forward_state) if state else None

    def _get_driver_monitor(self) -> DriverMonitor:
        if self._driver_monitor is None:
            raise GazedError("driver monitoring is disabled; set attention.driver.profile or call driver.use")
        return self._driver_monitor

    def _handle_presence_event(self, event: Presence) -> None:
        if event.phase == "arrive":
            self._aoi_tracker.statistics.record_arrival()
            self._driver_estimator.reset_opening_baseline()
        else:
            self._aoi_tracker.statistics.record_departure()

    def _create_driver_estimator(self) -> DriverStateEstimator:
        driver_settings = self.settings.driver
        zone_directions = self.zones.classifier.centre_directions if self.zones.classifier else {}
        road_direction = next((zone_directions[name] for name in driver_settings.road if name in zone_directions), None)
        return DriverStateEstimator(self.rig, driver_settings, road_direction, self.forward)

    def _select_driver_profile(self, name: str | None) -> None:
        """Select the driver profile `name`, preserving timers and alerts.

        A `name` of None disables driver monitoring.
        """
        profiles_by_name = self.settings.driver.profiles_by_name
        if name is None:
            if self._driver_monitor:
                self._pending_events += self._driver_monitor.end_open_intervals(self._time_s)
            self._driver_monitor = None
        elif name not in profiles_by_name:
            raise GazedError(f"unknown driver profile {name!r}; use one of: {', '.join(profiles_by_name)}")
        elif self._driver_monitor:
            self._driver_monitor.profile = profiles_by_name[name]
        else:
            self._driver_monitor = DriverMonitor(profiles_by_name[name])
