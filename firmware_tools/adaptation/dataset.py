"""The dataset of eye crops. It has one directory per person, with NUMBER.png and NUMBER.json for each crop.

The field names of the structs are the keys of the JSON files.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import cv2
import msgspec
from msgspec import Meta

from gazed.camera.file_source import read_grey_image
from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures, EyeRegion, EyeState
from gazed.fileio.atomic_write import make_private_directory, write_atomically, write_json
from gazed.fileio.config_loader import StrictStruct, load_json
from gazed.numeric.arrays import GreyImage
from gazed.rig import MAX_LEDS

PERSON_NAME_PATTERN = re.compile(r"[^\W_][\w-]{0,63}")
PRIVATE_FILE_MODE = 0o600  # eye images are biometric data

CoordinatePx = Annotated[float, Meta(ge=-16_384, le=16_384)]
AxisLengthPx = Annotated[float, Meta(ge=1, le=16_384)]
PointPx = tuple[CoordinatePx, CoordinatePx]


class EllipseLabel(StrictStruct, frozen=True):
    x: CoordinatePx
    y: CoordinatePx
    major_px: AxisLengthPx
    minor_px: AxisLengthPx
    angle_deg: Annotated[float, Meta(ge=0, le=180)]


class EyeLabel(StrictStruct, frozen=True):
    """The state and the features of an eye, in the pixel coordinates of its crop."""

    state: EyeState
    pupil: EllipseLabel | None = None
    glints: Annotated[tuple[PointPx, ...], Meta(max_length=MAX_LEDS)] = ()
    lids: tuple[PointPx, PointPx] | None = None  # one point on the margin of each eyelid
    discarded: bool = False

    def __post_init__(self) -> None:
        if self.state != "open" and (self.pupil or self.glints or self.lids):
            raise ValueError(f"`pupil`, `glints` and `lids` require the state 'open', got {self.state!r}")

    @staticmethod
    def from_features(features: EyeFeatures) -> "EyeLabel":
        if features.state != "open":
            return EyeLabel(features.state)
        pupil = None
        if detected_pupil := features.pupil:
            pupil = EllipseLabel(
                detected_pupil.x,
                detected_pupil.y,
                max(detected_pupil.major_px, 1),
                max(detected_pupil.minor_px, 1),
                detected_pupil.angle_deg,
            )
        return EyeLabel("open", pupil, tuple((glint.x, glint.y) for glint in features.glints[:MAX_LEDS]))


class CropRecord(StrictStruct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    eye: Literal["left", "right"]
    centre_px: PointPx
    px_per_mm: Annotated[float, Meta(ge=0.01, le=1000)]
    angle_deg: float
    leds_lit: tuple[bool, ...] | None = None  # None if the LED states are unknown, as for a file source
    label: EyeLabel | None = None
    labelled_by: Literal["model", "person"] | None = None
    model: str | None = None  # name of the extractor that proposed the label

    @property
    def region(self) -> EyeRegion:
        return EyeRegion(*self.centre_px, self.px_per_mm, self.angle_deg)

    @property
    def opening_mm(self) -> float | None:
        return math.dist(*self.label.lids) / self.px_per_mm if self.label and self.label.lids else None

    @property
    def usable_label(self) -> EyeLabel | None:
        """`label` if a person reviewed it or if it is complete, else None.

        A feature that a model omitted may be a false negative.
        """
        label = self.label
        if label is None or label.discarded:
            return None
        if self.labelled_by == "person" or label.state == "closed":
            return label
        has_all_glints = len(label.glints) == sum(self.leds_lit) if self.leds_lit else bool(label.glints)
        return label if label.pupil and has_all_glints else None


@dataclass
class EyeCrop:
    path: Path  # of the JSON record
    record: CropRecord

    @property
    def person(self) -> str:
        return self.path.parent.name

    @property
    def image_path(self) -> Path:
        return self.path.with_suffix(".png")

    def read_image(self) -> GreyImage:
        return read_grey_image(self.image_path)

    def reload_record(self) -> CropRecord:
        """Read the record from its file again, because another process may have modified it."""
        self.record = read_record(self.path)
        return self.record

    def update_record(self, **updated_fields: object) -> None:
        updated_record = msgspec.structs.replace(self.reload_record(), **updated_fields)
        write_json(self.path, updated_record, PRIVATE_FILE_MODE)
        self.record = updated_record


class PersonDirectory:
    """Appends crops to a person's directory, which is created with the first crop."""

    def __init__(self, dataset_directory: Path, person: str) -> None:
        if not PERSON_NAME_PATTERN.fullmatch(person):
            raise GazedError(
                f"--person: invalid name {person!r}; "
                "use up to 64 letters, digits, - and _, starting with a letter or a digit"
            )
        # Match case-insensitively. With two directories, one person could be in both the training and test sets.
        existing_path = next(
            (path for path in dataset_directory.glob("*") if path.name.casefold() == person.casefold()), None
        )
        self.path = existing_path or dataset_directory / person
        self._last_number = max((int(path.stem) for path in self.path.glob("*") if path.stem.isdecimal()), default=0)
        self.added_count = 0

    def add_crop(self, image: GreyImage, crop_record: CropRecord) -> None:
        make_private_directory(self.path)
        path = self.path / f"{self._last_number + self.added_count + 1:05}.json"
        with write_atomically(path.with_suffix(".png"), PRIVATE_FILE_MODE) as temporary_path:
            temporary_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
        write_json(path, crop_record, PRIVATE_FILE_MODE)  # written last, so that every record has an image
        self.added_count += 1


def load_crops(dataset_directory: Path) -> list[EyeCrop]:
    """Return all crops, sorted by person and number. A record whose image has been deleted is skipped."""
    paths = sorted(
        path for path in dataset_directory.glob("*/[!.]*.json") if PERSON_NAME_PATTERN.fullmatch(path.parent.name)
    )
    crops = [EyeCrop(path, read_record(path)) for path in paths if path.with_suffix(".png").is_file()]
    if not crops:
        raise GazedError(f"{dataset_directory}: contains no eye crops; run `gazed-tools adapt collect` first")
    return crops


def read_record(path: Path) -> CropRecord:
    return load_json(path, CropRecord, "a crop record")
