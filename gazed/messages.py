"""The published sample and the calibration replies. Every client imports this module, so it avoids NumPy."""

from typing import Annotated, Literal

import msgspec

from gazed.numeric.angles import Vector

SCHEMA = 1

Millimetres = Annotated[float, msgspec.Meta(ge=-100_000, le=100_000)]
BoundedVector = tuple[Millimetres, Millimetres, Millimetres]

Source = Literal["glints", "pupil", "appearance", "head", "none"]
HandPosition = Literal["none", "ear", "mouth", "face"]
EyesInUse = Literal["both", "left", "right"]
EyeChoice = Literal["auto", "both", "left", "right"]
IntegrityCause = Literal[
    "camera_frozen",
    "camera_blocked",
    "image_saturated",
    "image_blurred",
    "camera_rotated",
    "camera_mirrored",
    "camera_moved",
    "rig_mismatch",
    "calibration_mismatch",
]


class Hit(msgspec.Struct, kw_only=True):
    """The intersection of the filtered gaze ray with a surface's plane. 2D positions start at the top left corner."""

    surface: str
    inside: bool
    point_mm: Vector  # in the rig frame
    position_mm: tuple[float, float]
    fraction: tuple[float, float]
    position_px: tuple[float, float] | None


class HeadSample(msgspec.Struct, kw_only=True):
    position_mm: Vector
    yaw_deg: float
    pitch_deg: float
    roll_deg: float


class EyeSample(msgspec.Struct, kw_only=True):
    state: Literal["open", "closed", "unknown"] = "unknown"
    opening_mm: float | None = None
    origin_mm: Vector | None = None
    direction: Vector | None = None
    pupil_diameter_mm: float | None = None
    pupil_px: tuple[float, float] | None = None
    pupil_ellipse: tuple[float, float, float] | None = None  # major_px, minor_px, angle_deg
    glints_px: list[tuple[float, float] | None] = []  # one entry per LED


class Sample(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    run: str = ""  # changes when the daemon restarts
    sequence: int = 0  # increments with each message of this topic
    time_s: float
    frame: int | None = None
    source: Source = "none"
    calibrated: bool = False
    origin_mm: Vector | None = None
    direction: Vector | None = None  # unsmoothed
    filtered_direction: Vector | None = None
    uncertainty_deg: float | None = None
    hit: Hit | None = None
    head: HeadSample | None = None
    left: EyeSample = msgspec.field(default_factory=EyeSample)
    right: EyeSample = msgspec.field(default_factory=EyeSample)
    integrity: list[IntegrityCause] = []  # the active contradictions between the input, the rig and the profile
    mouth_opening_mm: float | None = None  # between the inner lips; measured at 5 Hz while a driver is monitored
    hand: HandPosition | None = None  # where a raised hand is; null unless hands are being detected


class TargetReport(msgspec.Struct, kw_only=True):
    target: int  # index from 0, in order of presentation
    point_mm: Vector  # initial position
    moving: bool = False
    used: bool = False
    error_deg: float | None = None  # of the combined ray of both eyes
    left_error_deg: float | None = None
    right_error_deg: float | None = None
    left_problem: str | None = None  # reason why this eye was excluded
    right_problem: str | None = None
    source: Source = "none"  # the source that the errors refer to


class CalibrationReport(msgspec.Struct, kw_only=True):
    accepted: bool
    problem: str | None = None  # reason for the rejection
    error_deg: float | None = None  # the mean over the targets used
    targets: list[TargetReport] = []
    warnings: list[str] = []
    held_out_error_deg: float | None = None  # the mean when each target is left out of the fit; null for one target


class CalibrationStatus(msgspec.Struct, kw_only=True):
    state: Literal["idle", "collecting", "fitting"]
    calibrated: bool
    pinned: bool
    error_deg: float | None  # expected error of the active calibration
    hints: int  # number of hints that online refinement classifies as inliers
    targets: int  # number of targets presented
    target: int | None  # index of the current target
    target_frames: int  # number of usable frames on the current target
    target_steady: bool  # true if the fixation on the current target is long enough to proceed
    hint_problem: str | None = None  # reason why the last hint is not used
    eyes: EyeChoice = "auto"  # as set by `eyes.use` or by the profile
    eyes_in_use: EyesInUse = "both"  # the eyes that may contribute to gaze now
    warnings: list[str] = []  # about parts of the profile that are not applied


class TrackerStatus(msgspec.Struct, kw_only=True):
    present: bool
    calibration: CalibrationStatus
    gravity: Vector | None
