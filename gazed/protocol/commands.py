"""The commands that clients send to the pipeline. A command's tag is its RPC method, and its fields are the params.

Commands that carry a profile or tracker state need NumPy, so they are in `gazed.pipeline.commands`.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from gazed.fileio.config_loader import StrictStruct
from gazed.messages import BoundedVector, EyeChoice
from gazed.protocol.events import Name, TurnSignal, ZonesReport
from gazed.protocol.zone_model import ZoneModel

MAX_AREAS = 256
MIN_GRAVITY_COMPONENT = 1e-6

Fraction = Annotated[float, Meta(ge=-1, le=2)]
Angle = Annotated[float, Meta(ge=-180, le=180)]
AreaSize = Annotated[float, Meta(gt=0, le=3)]


class Command(StrictStruct, frozen=True, tag_field="method"):
    """Base class of all commands. The tag is encoded under `method`, which identifies the type in a recording."""


class AttentionCommand(Command, frozen=True):
    """Base class of the commands that the pipeline routes to the attention stage instead of the tracker."""


@dataclass(frozen=True, slots=True)
class Job:
    """A computation that exceeds a tick's time budget. Call `run` on any thread, then apply the returned command."""

    run: Callable[[], Command]


def get_method_name(command_type: type[Command]) -> str:
    return str(command_type.__struct_config__.tag)


class PointCommand(Command, frozen=True):
    """A command with a point: `point_mm`, or `fraction` of `surface`.

    `surface` is optional if the rig has only one surface.
    """

    point_mm: BoundedVector | None = None
    surface: Annotated[str, Meta(max_length=64)] | None = None
    fraction: tuple[Fraction, Fraction] | None = None

    def __post_init__(self) -> None:
        if (self.point_mm is None) == (self.fraction is None) or (self.point_mm and self.surface is not None):
            raise ValueError("specify either point_mm, or surface and fraction")


class StartCalibration(Command, frozen=True, tag="calibration.start"):
    """Start a new calibration session. The active profile remains in effect until a new one is accepted."""


class ShowTarget(PointCommand, frozen=True, tag="calibration.target"):
    """Set the target's current position.

    With `moving`, the position is interpolated linearly to that of the next call with `moving`.
    """

    moving: bool = False


class HideTarget(Command, frozen=True, tag="calibration.pause"):
    """Pause data collection until the next target is shown."""


class RedoTarget(Command, frozen=True, tag="calibration.redo"):
    """Discard the data of the stationary target with index `target` and collect it again.

    Also valid after `calibration.finish`.
    """

    target: Annotated[int, Meta(ge=0)]


class FinishCalibration(Command, frozen=True, tag="calibration.finish"):
    """Fit the eye model to the collected data. With `pin`, the profile stays active after the subject leaves."""

    pin: bool = False


class CancelCalibration(Command, frozen=True, tag="calibration.cancel"):
    """Discard the collected targets and any fit in progress."""


class Forget(Command, frozen=True, tag="calibration.forget"):
    """Discard the profile, even if it is pinned, and all other state of the subject."""


class Hint(PointCommand, frozen=True, tag="hint"):
    """Add an implicit calibration point: with `probability`, the subject has just fixated the point to within
    `spread_deg`.
    """

    spread_deg: Annotated[float, Meta(ge=0.1, le=30)] = 0.7
    probability: Annotated[float, Meta(gt=0, lt=1)] = 0.8


class SelectEyes(Command, frozen=True, tag="eyes.use"):
    """Choose the current subject's eyes that give gaze. With `auto`, an eye that does not fixate is excluded."""

    eyes: EyeChoice


class SetGravity(Command, frozen=True, tag="gravity.set"):
    """Set the direction of gravity in the rig frame. If `direction` is null, ocular counter-roll is not modelled."""

    direction: BoundedVector | None

    def __post_init__(self) -> None:
        if self.direction is not None and max(map(abs, self.direction)) < MIN_GRAVITY_COMPONENT:
            raise ValueError("direction: must not be the zero vector; use [0, -1, 0] for an upright rig")


class ResetIntegrity(Command, frozen=True, tag="integrity.reset"):
    """Accept the camera's present view, which clears `camera_moved`, and restart the tests of the rig."""


class Area(StrictStruct, frozen=True):
    """A rectangle in fractions of `surface`, from its top left.

    `surface` is optional if the rig has only one surface.
    """

    name: Name
    left: Fraction
    top: Fraction
    width: AreaSize
    height: AreaSize
    dwell_s: Annotated[float, Meta(ge=0.2, le=60)] | None = None  # the dwell time that selects it; null disables that
    surface: Name | None = None


class SetAreas(AttentionCommand, frozen=True, tag="areas.set"):
    """Replace all areas of interest. Where areas overlap, the later one in the list takes precedence."""

    areas: Annotated[tuple[Area, ...], Meta(max_length=MAX_AREAS)]

    def __post_init__(self) -> None:
        for name, occurrence_count in Counter(area.name for area in self.areas).most_common(1):
            if occurrence_count > 1:
                raise ValueError(f"areas: the name {name!r} is used twice; area names must be unique")


class ReadTotals(AttentionCommand, frozen=True, tag="areas.totals"):
    """Return the anonymous totals of each area. If `reset` is true, set the totals to zero afterwards."""

    reset: bool = False


class SetSpeed(AttentionCommand, frozen=True, tag="driver.speed"):
    """Set the current vehicle speed, which is negative in reverse. Send this command at least once per second."""

    speed_kmh: Annotated[float, Meta(ge=-500, le=500)]


class SetTurnSignal(AttentionCommand, frozen=True, tag="driver.turn_signal"):
    """Set the state of the turn signal. `side` stays active for 2 s, so send this command at least once per second."""

    side: TurnSignal


class ForwardDirection(StrictStruct, frozen=True):
    """The learned forward direction. Each field is a yaw and a pitch in the rig frame."""

    gaze_deg: tuple[Angle, Angle]
    head_deg: tuple[Angle, Angle]
    bearing_deg: tuple[Angle, Angle]  # from the head to the camera, which reveals a rotation of the camera


class UseForward(AttentionCommand, frozen=True, tag="driver.forward"):
    """Continue learning from a stored forward direction. Internal: clients cannot send it."""

    direction: ForwardDirection


class UseDriverProfile(AttentionCommand, frozen=True, tag="driver.use"):
    """Activate the driver profile `name`, also across restarts, until the configured profile changes."""

    name: Name


class StartZones(AttentionCommand, frozen=True, tag="zones.start"):
    """Start a new zone training session. The active zones remain in effect until new ones are accepted."""


class LookAtZone(AttentionCommand, frozen=True, tag="zones.look"):
    """Collect training samples for the zone `name` for `duration_s`, or until the next call."""

    name: Name
    duration_s: Annotated[float, Meta(ge=1, le=30)] = 3.0


class FinishZones(AttentionCommand, frozen=True, tag="zones.finish"):
    """Fit a classifier to the collected samples, and activate it if the zones are separable."""


class CancelZones(AttentionCommand, frozen=True, tag="zones.cancel"):
    """Discard the collected training samples and any fit in progress."""


class ForgetZones(AttentionCommand, frozen=True, tag="zones.forget"):
    """Deactivate the learned zones, and use the rig's surfaces as zones again."""


class UseZones(AttentionCommand, frozen=True, tag="zones.use"):
    """Activate a stored zone model. Internal: clients cannot send it."""

    model: ZoneModel


class ZonesFitted(AttentionCommand, frozen=True, tag="zones.fitted"):
    """The result of a zone fit; `model` is None if it was rejected. Internal: clients cannot send it."""

    attempt: int
    report: ZonesReport
    model: ZoneModel | None


CLIENT_COMMANDS: dict[str, type[Command]] = {
    get_method_name(command_type): command_type
    for command_type in (
        StartCalibration,
        ShowTarget,
        HideTarget,
        RedoTarget,
        FinishCalibration,
        CancelCalibration,
        Forget,
        Hint,
        SelectEyes,
        SetGravity,
        ResetIntegrity,
        SetAreas,
        ReadTotals,
        SetSpeed,
        SetTurnSignal,
        UseDriverProfile,
        StartZones,
        LookAtZone,
        FinishZones,
        CancelZones,
        ForgetZones,
    )
}
