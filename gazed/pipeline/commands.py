"""Internal commands that carry a profile or tracker state. Their tags and field names are stored in recordings."""

from msgspec import field

from gazed.calibration.profile import Profile
from gazed.messages import CalibrationReport
from gazed.protocol.commands import Command


class UseProfile(Command, frozen=True, tag="profile.use"):
    """Activate a stored profile for the current subject, or for one who arrives within a few seconds."""

    profile: Profile
    pin: bool = False


class CalibrationFitted(Command, frozen=True, tag="calibration.fitted"):
    """The result of a calibration fit. `profile` is None if the calibration was rejected."""

    attempt: int
    report: CalibrationReport
    profile: Profile | None
    pin: bool


class ResumeSubject(Command, frozen=True, tag="resume.person"):
    """Reset the subject, and restore their profile and `learned_state`. Every release can decode this command."""

    profile: Profile | None
    pinned: bool
    learned_state: dict[str, bytes] = field(name="learned")  # packed arrays
    present: bool
    track_id: int | None = field(name="visit")
    times_s: tuple[float, float] | None  # of the last tick, and of the last tick in which the subject was detected


class ResumeHead(Command, frozen=True, tag="resume.head"):
    """Reset the head tracker and the eye extractor. The next frame's face is measured at its last position."""

    track_count: int = field(name="visits")
    face: tuple[bytes, bytes, bytes] | None  # the packed pose, eye positions and landmarks
    last_seen_s: float = field(name="seen_s")


class ResumeTracker(Command, frozen=True, tag="resume.tracker"):
    """Restore the complete tracker state, which makes a replay bit-exact. `state` contains image patches of the face.

    This command follows `ResumeSubject` and `ResumeHead`, which remain in effect if `layout` differs from the reader's
    `get_snapshot_layout()`.
    """

    layout: str
    state: bytes  # an encoded TrackerState
