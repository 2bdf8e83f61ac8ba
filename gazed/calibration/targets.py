"""Reader for a targets CSV file, which lists the frames in which each target was displayed."""

import itertools
from pathlib import Path
from typing import NamedTuple

from gazed.calibration.fixation_selection import MIN_FIXATION_FRAMES
from gazed.errors import GazedError
from gazed.fileio.csv_table import read_table
from gazed.numeric.angles import Vector

MAX_ROW_COUNT = 20_000
MAX_COORDINATE_MM = 100_000


class TargetInterval(NamedTuple):
    first_frame: int
    last_frame: int  # inclusive
    point_mm: Vector
    line_number: int
    moving: bool = False


def read_targets(path: Path) -> list[TargetInterval]:
    """Return the target intervals in `path`, sorted by frame.

    Adjacent intervals that are too short for a fixation have `moving` set.
    """
    targets: list[TargetInterval] = []
    for row in read_table(path, ["first_frame", "last_frame", "x_mm", "y_mm", "z_mm"]):
        point_mm = (row.parse_float("x_mm"), row.parse_float("y_mm"), row.parse_float("z_mm"))
        first_frame, last_frame = row.parse_count("first_frame"), row.parse_count("last_frame")
        if last_frame < first_frame:
            raise row.make_error(f"last_frame {last_frame} is less than first_frame {first_frame}")
        if max(map(abs, point_mm)) > MAX_COORDINATE_MM:
            raise row.make_error(f"a coordinate of the target {point_mm} exceeds the limit of {MAX_COORDINATE_MM} mm")
        if len(targets) == MAX_ROW_COUNT:
            raise row.make_error(f"the file exceeds the limit of {MAX_ROW_COUNT} rows")
        targets.append(TargetInterval(first_frame, last_frame, point_mm, row.line_number))
    if not targets:
        raise GazedError(f"{path}: has a header but no target rows")
    targets.sort()
    for index, (previous_target, current_target) in enumerate(itertools.pairwise(targets.copy())):
        if current_target.first_frame <= previous_target.last_frame:
            raise GazedError(
                f"{path}: lines {previous_target.line_number} and {current_target.line_number} "
                f"overlap at frame {current_target.first_frame}"
            )
        if (
            _is_too_short(previous_target)
            and _is_too_short(current_target)
            and current_target.first_frame == previous_target.last_frame + 1
        ):
            targets[index : index + 2] = previous_target._replace(moving=True), current_target._replace(moving=True)
    return targets


def _is_too_short(target: TargetInterval) -> bool:
    return target.last_frame - target.first_frame + 1 < MIN_FIXATION_FRAMES
