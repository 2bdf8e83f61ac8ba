"""The events and replies of the attention stage. Clients import this module, so it must not import NumPy.

The class docstrings and the field comments are the descriptions in the JSON Schemas.
"""

from typing import Annotated, ClassVar, Literal, get_args

import msgspec

from gazed.messages import SCHEMA, Hit
from gazed.numeric.angles import Vector

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=64)]  # of an area, a zone or a driver profile
EventPhase = Literal["start", "end"]
EyeMovementType = Literal["fixation", "saccade", "pursuit", "unknown"]
EyeClosureState = Literal["open", "closed", "unknown"]
RoadGazeState = Literal["road", "away", "unknown"]
TrackingLoss = Literal["face", "eyes", "gaze"]
AlertRule = Literal[
    "long_distraction",
    "accumulated_distraction",
    "microsleep",
    "sleep",
    "unresponsive",
    "addw",
    "perclos",
    "attend",
    "degraded",
    "phone_use",
    "drowsiness",
]
AlertSeverity = Literal["notice", "warning", "critical"]
DegradedCause = Literal["camera_frozen", "camera_blocked", "no_frames", "no_face", "eyes_hidden", "gaze_uncertain"]
SpeedState = Literal["valid", "missing", "stale"]
TurnSignal = Literal["off", "left", "right"]
PhonePosition = Literal["ear", "face", "lap"]
ForwardState = Literal["fixed", "unknown", "learning", "learned"]

SEVERITIES: tuple[AlertSeverity, ...] = get_args(AlertSeverity)  # in ascending order


class Event(msgspec.Struct, kw_only=True):
    topic: ClassVar[str]

    schema: int = SCHEMA
    run: str = ""
    sequence: int = 0
    time_s: float  # timestamp of the sample that confirmed the event


class IntervalEvent(Event, kw_only=True):
    start_s: float  # estimated onset; identical in all messages about the same interval
    duration_s: float  # elapsed time so far; the total duration in the final message


class Fixation(IntervalEvent, kw_only=True):
    """The start or end of a fixation: the gaze is stationary."""

    topic = "fixation"

    phase: EventPhase
    id: int  # sequential number of the fixation, from 0
    origin_mm: Vector
    direction: Vector  # mean gaze direction
    hit: Hit | None
    dispersion_deg: float  # root mean square distance of the samples from their mean
    pursuit: bool = False  # in the end message: the interval was reclassified as the onset of smooth pursuit


class Saccade(IntervalEvent, kw_only=True):
    """A completed saccade: a rapid gaze shift."""

    topic = "saccade"

    from_direction: Vector
    to_direction: Vector
    amplitude_deg: float
    peak_deg_per_s: float  # finite difference between samples; an underestimate at low frame rates


class Blink(IntervalEvent, kw_only=True):
    """The start or end of an eye closure of any duration."""

    topic = "blink"

    phase: EventPhase
    lost: bool = False  # in the end message: tracking was lost before the eyes reopened


class Glance(IntervalEvent, kw_only=True):
    """The start or end of a glance: the gaze remains within one zone."""

    topic = "glance"

    phase: EventPhase
    zone: str


class Presence(IntervalEvent, kw_only=True):
    """A subject arrives in the camera's view or leaves it."""

    topic = "presence"

    phase: Literal["arrive", "leave"]


class AreaEvent(IntervalEvent, kw_only=True):
    """Gaze enters an area of interest, selects it by dwelling, or leaves it."""

    topic = "area"

    phase: Literal["enter", "select", "leave"]
    area: str


class Alert(IntervalEvent, kw_only=True):
    """The start or end of a driver monitoring alert."""

    topic = "alert"

    phase: EventPhase
    rule: AlertRule
    zone: str | None  # gaze zone at the time of the message
    severity: AlertSeverity = "warning"  # in the end message: the highest severity reached
    cause: DegradedCause | None = None  # set for the rule `degraded`
    speed_kmh: float | None = None  # at the time of the message; null if missing or stale


class Yawn(IntervalEvent, kw_only=True):
    """The start or end of a yawn. It is published only while a driver profile is active."""

    topic = "yawn"

    phase: EventPhase
    covered: bool  # a hand was in front of the mouth


class AreaState(msgspec.Struct, kw_only=True):
    name: str
    start_s: float
    progress: float  # completed fraction of the dwell time, from 0 to 1
    selected: bool
    too_small: bool  # the area is too small for the current gaze uncertainty, so the dwell timer is paused


class DriverState(msgspec.Struct, kw_only=True):
    profile: str
    alerts: list[AlertRule]  # rules with an active alert
    speed_kmh: float | None  # null if missing or stale
    active: bool  # false while the speed is known and below `min_speed_kmh`, or the parked cab is empty
    look: RoadGazeState  # whether the gaze is on the road
    lost: TrackingLoss | None  # the measurement that is currently unavailable
    away_s: float  # duration of the current off-road glance
    accumulated_s: float  # off-road time within the sliding window
    addw_s: float  # duration of the current glance at ADDW area 3
    closed_s: float  # duration of the current eye closure
    attend_s: float  # remaining time in the AttenD buffer
    perclos: float | None  # null while `perclos_valid` is below `perclos_min_valid`
    perclos_valid: float  # fraction of the window with a known eye state
    perclos_window_s: float
    perclos_blink_s: float  # shorter closures are excluded from PERCLOS
    severity: AlertSeverity | None = None  # the highest of the active alerts; it rises while an alert continues
    degraded_cause: DegradedCause | None = None  # set while `degraded` is active
    speed_state: SpeedState = "missing"
    turn_signal: TurnSignal = "off"
    drowsiness: int | None = None  # from 0 (alert) to 3 (very drowsy); null until the eyes were observed long enough
    phone: PhonePosition | None = None  # the posture that currently indicates phone use
    forward_state: ForwardState = "fixed"  # the road region is wider while it is `unknown` or `learning`
    forward_deg: tuple[float, float] | None = None  # yaw and pitch of the forward gaze in the rig frame
    gaze_deg: tuple[float, float] | None = None  # gaze to the right of and above the forward direction
    road_deg: tuple[float, float, float, float] | None = None  # left, right, lower and upper limit of `gaze_deg`


class DriverStatus(msgspec.Struct):
    profile: str
    speed_kmh: float | None
    speed_state: SpeedState
    forward_state: ForwardState


class AttentionState(Event, kw_only=True):
    """The current state, for a subscriber that connects late or has missed a message."""

    topic = "attention"

    present: bool
    eyes: EyeClosureState
    movement: EyeMovementType
    zone: str | None  # zone of the current glance
    zone_start_s: float | None
    zone_probabilities: dict[str, float] | None  # null unless learned zones are active
    area: AreaState | None
    areas: int  # number of declared areas
    driver: DriverState | None  # null unless a driver profile is active


class AreaTotals(msgspec.Struct, kw_only=True):
    looks: int = 0  # number of times that the gaze entered the area
    total_s: float = 0.0
    visitors: int = 0  # number of visitors whose gaze entered the area at least once
    selections: int = 0


class Totals(msgspec.Struct, kw_only=True):
    duration_s: float  # time since startup or the last reset
    visitors: int
    areas: dict[str, AreaTotals]
    dropped_areas: int  # number of undeclared areas whose totals were evicted at the size limit


class ZonesStatus(msgspec.Struct, kw_only=True):
    source: Literal["surfaces", "learned"]
    zones: list[str]  # names of the active zones
    state: Literal["idle", "collecting", "fitting"]
    looking_at: str | None
    collected_s: dict[str, float]  # time with valid gaze for each zone in training


class ZonesReport(msgspec.Struct, kw_only=True):
    accepted: bool
    problem: str | None = None  # reason for the rejection
    recall: dict[str, float] = {}  # for each zone, the fraction of held-out samples classified correctly


TOPICS: dict[str, type[Event]] = {
    event_type.topic: event_type
    for event_type in (Fixation, Saccade, Blink, Glance, Presence, AreaEvent, Alert, Yawn, AttentionState)
}
