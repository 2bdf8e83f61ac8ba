"""Input and output types of the eye feature extractors, in image coordinates.

Recordings store these dataclasses, so their field names are part of the file format.
"""

from dataclasses import dataclass
from typing import Literal

MAX_GLINTS = 12  # per eye, including spurious reflections

EyeState = Literal["open", "closed", "unknown"]


@dataclass(frozen=True, slots=True)
class EyeRegion:
    """Approximate position, scale and orientation of an eye in the image."""

    x: float  # midpoint of the eye corners
    y: float
    px_per_mm: float  # at the distance of the eye
    angle_deg: float = 0.0  # rotation of the face's horizontal axis, clockwise in the image


@dataclass(frozen=True, slots=True)
class Pupil:
    x: float
    y: float
    major_px: float  # full axis lengths
    minor_px: float
    angle_deg: float  # of the major axis, clockwise from the image's x axis, 0 to 180
    sigma_px: float  # standard deviation of each of x and y


@dataclass(frozen=True, slots=True)
class Glint:
    x: float
    y: float
    sigma_px: float


@dataclass(frozen=True, slots=True)
class EyeFeatures:
    state: EyeState = "unknown"
    opening_mm: float | None = None  # distance between the eyelids
    pupil: Pupil | None = None
    glints: tuple[Glint, ...] = ()  # corneal reflections by descending confidence, not yet matched to LEDs
