"""The `[attention]` table of the configuration, including the driver monitoring profiles."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.protocol.events import AlertRule, Name
from gazed.protocol.zone_model import MAX_ZONES

MAX_CUSTOM_PROFILES = 32

ZoneNames = Annotated[tuple[Name, ...], Meta(max_length=MAX_ZONES)]
AlertRules = Annotated[tuple[AlertRule, ...], Meta(max_length=len(get_args(AlertRule)))]
Seconds = Annotated[float, Meta(ge=0.1, le=600)]
SpeedKmh = Annotated[float, Meta(ge=0, le=300)]
PositiveFraction = Annotated[float, Meta(gt=0, le=1)]

CORE_RULES: tuple[AlertRule, ...] = (
    "long_distraction",
    "accumulated_distraction",
    "microsleep",
    "sleep",
    "unresponsive",
    "degraded",
)
EURO_NCAP_RULES: tuple[AlertRule, ...] = (*CORE_RULES, "phone_use", "drowsiness")


class DriverProfile(StrictStruct, frozen=True):
    """The enabled driver monitoring rules and their thresholds."""

    name: Name  # identifies the profile in `profile` and `driver.use`
    alerts: AlertRules = (*CORE_RULES, "addw", "perclos")  # the enabled rules
    min_speed_kmh: SpeedKmh = 20.0  # below this speed, only `degraded` can fire
    speed_stale_s: Seconds = 2.0  # an older speed is treated as unknown
    dropout_s: Annotated[float, Meta(ge=0, le=5)] = 0.5  # during a tracking loss, the last gaze is held for this long
    tolerance_s: Annotated[float, Meta(ge=0.05, le=2)] = 0.3  # a shorter interruption does not reset a timer
    clear_s: Seconds = 1.0  # an alert ends once its condition has been false for this long

    long_distraction_s: Seconds = 3.0  # duration of one off-road glance that fires `long_distraction`
    accumulated_s: Seconds = 10.0  # off-road time within the window that fires `accumulated_distraction`
    accumulated_window_s: Seconds = 30.0  # length of that sliding window
    accumulated_reset_s: Seconds = 30.0  # continuous on-road time that clears that window

    microsleep_s: Seconds = 1.0  # eye closure that fires `microsleep`
    sleep_s: Seconds = 3.0  # eye closure that fires `sleep`
    unresponsive_closed_s: Seconds = 6.0  # eye closure that fires `unresponsive`
    unresponsive_after_alert_s: Seconds = 3.0  # time without road gaze after a distraction alert that fires it

    addw_fast_kmh: SpeedKmh = 50.0  # from this speed, `addw_fast_s` applies instead of `addw_slow_s`
    addw_fast_s: Seconds = 3.5  # gaze time in ADDW area 3 that fires `addw` at high or unknown speed
    addw_slow_s: Seconds = 6.0  # gaze time in ADDW area 3 that fires `addw` at low speed

    perclos: PositiveFraction = 0.15  # fraction of the valid time with closed eyes that fires `perclos`
    perclos_window_s: Seconds = 60.0  # length of the sliding window of PERCLOS
    perclos_blink_s: Seconds = 0.5  # shorter closures are blinks and are excluded from PERCLOS
    perclos_min_valid: PositiveFraction = 0.5  # minimum fraction of the window with a known eye state

    attend_buffer_s: Seconds = 2.0  # capacity of the AttenD time buffer
    attend_free_s: Seconds = 1.0  # delay before a glance at a mirror or the cluster decrements the buffer
    attend_latency_s: Seconds = 0.1  # delay before a glance at the road increments the buffer

    phone_hand_s: Seconds = 2.0  # time with a hand at the ear or before the face that fires `phone_use`
    phone_lap_s: Seconds = 5.0  # total of three or more lap glances within `accumulated_window_s` that fires it

    drowsiness_level: Annotated[int, Meta(ge=1, le=3)] = 2  # the level that fires `drowsiness`
    drowsiness_kmh: SpeedKmh = 50.0  # below this speed, `drowsiness` does not start

    degraded_s: Seconds = 8.0  # net time without tracking that fires `degraded`

    def __post_init__(self) -> None:
        if self.accumulated_s > self.accumulated_window_s:
            raise ValueError(
                f"accumulated_s: {self.accumulated_s:g} exceeds accumulated_window_s ({self.accumulated_window_s:g}), "
                "so the rule could never fire"
            )


BUILT_IN_PROFILES = (
    DriverProfile("standard", (*EURO_NCAP_RULES, "addw", "perclos")),
    DriverProfile("euro-ncap-2026", EURO_NCAP_RULES),
    DriverProfile("euro-ncap-2023", EURO_NCAP_RULES, accumulated_reset_s=2.0),
    DriverProfile("addw", ("addw", "degraded")),
    DriverProfile("attend", ("attend", "degraded")),
)


class DriverSettings(StrictStruct, frozen=True):
    profile: Name | None = None  # the active profile; if omitted, driver monitoring is disabled
    side: Literal["left", "right"] = "left"  # the side of the vehicle on which the driver sits
    # The forward direction as yaw and pitch in the rig frame. Default: a trained road zone, or learned from driving.
    forward_deg: tuple[Annotated[float, Meta(ge=-90, le=90)], Annotated[float, Meta(ge=-60, le=60)]] | None = None
    road: ZoneNames = ("road", "windscreen")  # zones that count as on-road
    driving: ZoneNames = ("left_mirror", "right_mirror", "rear_mirror", "cluster")  # driving-related off-road zones
    profiles: Annotated[tuple[DriverProfile, ...], Meta(max_length=MAX_CUSTOM_PROFILES)] = ()  # custom profiles

    def __post_init__(self) -> None:
        if self.profile is not None and self.profile not in self.profiles_by_name:
            raise ValueError(
                f"profile: unknown driver profile {self.profile!r}; use one of: {', '.join(self.profiles_by_name)}"
            )
        names = [profile.name for profile in BUILT_IN_PROFILES + self.profiles]
        if duplicate_names := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"profiles: duplicate name {duplicate_names[0]!r}; names must differ from each other "
                "and from those of the built-in profiles"
            )

    @property
    def profiles_by_name(self) -> dict[str, DriverProfile]:
        return {profile.name: profile for profile in BUILT_IN_PROFILES + self.profiles}


class AttentionSettings(StrictStruct, frozen=True):
    saccade_deg_per_s: Annotated[float, Meta(ge=10, le=300)] = 30.0  # velocity threshold; smooth pursuit is slower
    pursuit_deg: Annotated[float, Meta(ge=0.2, le=20)] = 1.0  # drift within 0.5 s that is classified as smooth pursuit
    min_fixation_s: Annotated[float, Meta(ge=0.02, le=1)] = 0.06  # minimum duration of a fixation
    min_glance_s: Annotated[float, Meta(ge=0.02, le=1)] = 0.12  # minimum duration of a glance
    leave_after_s: Annotated[float, Meta(ge=0.2, le=600)] = 1.5  # time without a face after which presence ends
    driver: DriverSettings = msgspec.field(default_factory=DriverSettings)
