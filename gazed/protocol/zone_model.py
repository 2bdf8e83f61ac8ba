"""The parameters of the zone classifier, a one-versus-one support vector machine, and their JSON file.

The field names are the keys of stored files.
"""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import StrictStruct, load_json
from gazed.protocol.events import Name

MAX_ZONES = 24
MAX_SUPPORT_VECTORS = 100  # per zone

BoundedFloat = Annotated[float, Meta(ge=-1e6, le=1e6)]
ZoneFeatures = tuple[BoundedFloat, BoundedFloat, BoundedFloat, BoundedFloat, BoundedFloat, BoundedFloat]


class LearnedZone(StrictStruct, frozen=True):
    name: Name
    direction: tuple[BoundedFloat, BoundedFloat, BoundedFloat]  # the median direction of the training samples
    radius_deg: Annotated[float, Meta(ge=0, le=180)]  # of the training samples around `direction`
    vectors: Annotated[tuple[ZoneFeatures, ...], Meta(min_length=1, max_length=MAX_SUPPORT_VECTORS)]  # support vectors
    weights: tuple[tuple[BoundedFloat, ...], ...]  # per support vector and opposing zone, in this zone's log odds
    offsets: tuple[BoundedFloat, ...]  # per opposing zone, this zone's term of the intercept of those log odds


class ZoneModel(StrictStruct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    width_deg: Annotated[float, Meta(ge=1, le=180)]  # the standard deviation of the Gaussian kernel
    zones: Annotated[tuple[LearnedZone, ...], Meta(min_length=2, max_length=MAX_ZONES)]

    def __post_init__(self) -> None:
        names = [zone.name for zone in self.zones]
        if duplicate_names := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"zones: duplicate name {duplicate_names[0]!r}")
        for zone in self.zones:
            row_lengths = {len(row) for row in (*zone.weights, zone.offsets)}
            if row_lengths != {len(self.zones)} or len(zone.weights) != len(zone.vectors):
                raise ValueError(
                    f"zones: inconsistent sizes of weights and offsets in {zone.name!r}, which has {len(zone.vectors)} "
                    f"vectors in a model of {len(self.zones)} zones; train the zones again"
                )
            if not any(zone.direction):
                raise ValueError(f"zones: the direction of {zone.name!r} is a zero vector; train the zones again")


def load_zone_model(path: Path) -> ZoneModel:
    return load_json(path, ZoneModel, "a zone model")


def save_zone_model(zone_model: ZoneModel, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(zone_model) + b"\n")
