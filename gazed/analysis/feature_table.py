"""Reads a feature table: pupil and glint positions that another program extracted."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazed.errors import GazedError
from gazed.eyes.features import EyeFeatures, Glint, Pupil
from gazed.fileio.csv_table import CsvRow, read_table
from gazed.gaze.pccr.eye_model import SIDES
from gazed.numeric.arrays import FloatArray
from gazed.rig import Rig

INITIAL_SIGMA_PX = 0.1  # the solver estimates the actual noise
MISSING_GLINT = Glint(math.nan, math.nan, math.nan)
MAX_SKIPPED_FRAMES = 100_000  # consecutive frames without rows
MAX_RATE_HZ = 10_000
MAX_TIME_S = 1e10  # accepts Unix time in seconds, and rejects it in milliseconds
MAX_COORDINATE_PX = 1e6

ORDER_CHECK_EYE_COUNT = 60  # eyes with at least two glints, over which the glint pattern is averaged
NOMINAL_EYE_RANGE_MM = 600.0  # from the camera, for the expected glint pattern
# Thresholds on the cosine between the observed and the expected direction from one glint to another.
MISMATCH_COSINE = 0.5
MATCH_COSINE = 0.8

ComplexArray = NDArray[np.complex128]


class FeatureFrame(NamedTuple):
    time_s: float
    frame: int
    eyes: tuple[EyeFeatures, ...]  # left and right; empty if the table has no rows for this frame


def read_feature_table(path: Path, led_count: int) -> Iterator[FeatureFrame]:
    """Yield a frame for every index from the table's first to its last, including missing indices.

    Each eye has one glint per LED.
    """
    glint_columns = [(f"glint{index}_x", f"glint{index}_y") for index in range(led_count)]
    rows = read_table(path, ["frame", "time_s", "eye", "pupil_x", "pupil_y", *itertools.chain(*glint_columns)])
    previous_frame: FeatureFrame | None = None
    for frame_index, frame_rows in itertools.groupby(rows, lambda row: row.parse_count("frame")):
        eyes: dict[str, EyeFeatures] = {}
        for row in frame_rows:
            eye_name = row.get_text("eye").lower()
            if eye_name not in SIDES or eye_name in eyes:
                raise row.make_cell_error("eye", "expected at most one row for left and one for right in each frame")
            if row.get_text(f"glint{led_count}_x"):
                raise row.make_error(f"has glint{led_count}, but the rig has only {led_count} LEDs, indexed from 0")
            eyes[eye_name] = _parse_eye_features(row, glint_columns)
        time_s = row.parse_float("time_s")
        if abs(time_s) > MAX_TIME_S:
            raise row.make_cell_error("time_s", "the unit must be seconds")
        if previous_frame:
            period_s = _compute_period_s(row, previous_frame, frame_index, time_s)
            for frame_offset in range(1, frame_index - previous_frame.frame):
                yield FeatureFrame(
                    previous_frame.time_s + frame_offset * period_s, previous_frame.frame + frame_offset, ()
                )
        previous_frame = FeatureFrame(
            time_s, frame_index, tuple(eyes.get(eye_name, EyeFeatures()) for eye_name in SIDES)
        )
        yield previous_frame
    if previous_frame is None:
        raise GazedError(f"{path}: has no rows after its header")


def check_glint_order(frames: Iterable[FeatureFrame], rig: Rig, path: Path) -> Iterator[FeatureFrame]:
    """Yield `frames`, and raise GazedError if their glint columns match a permutation of the rig's LEDs."""
    glint_patterns: list[list[complex]] = []
    frame_iterator = iter(frames)
    for frame in frame_iterator:
        for eye in frame.eyes:
            if sum(glint is not MISSING_GLINT for glint in eye.glints) > 1:
                glint_patterns.append([complex(glint.x, glint.y) for glint in eye.glints])
        yield frame
        if len(glint_patterns) >= ORDER_CHECK_EYE_COUNT:
            break
    if glint_patterns and (led_order := _find_permuted_led_order(glint_patterns, rig)):
        mapping_text = ", ".join(f"glint{column} matches leds[{led}]" for column, led in enumerate(led_order))
        raise GazedError(
            f"{path}: the order of the glint columns differs from the order of the rig's LEDs ({mapping_text}); "
            "reorder the columns or the LEDs, or check camera.mirrored and camera.roll_deg"
        )
    yield from frame_iterator


def _find_permuted_led_order(glint_patterns: Sequence[Sequence[complex]], rig: Rig) -> list[int] | None:
    """Return the LED index of each glint column if `glint_patterns` mismatch `rig.leds` but match a permutation of it,
    else None.
    """
    observed_directions = _compute_pair_directions(np.array(glint_patterns)).sum(axis=0)
    # The pairs of columns that were visible together.
    first_columns, second_columns = np.nonzero(np.triu(observed_directions))
    observed_directions = observed_directions[first_columns, second_columns] / abs(
        observed_directions[first_columns, second_columns]
    )
    expected = _compute_pair_directions(_predict_glint_pattern(rig))
    if ((observed_directions * expected[first_columns, second_columns].conj()).real >= MISMATCH_COSINE).all():
        return None
    led_orders = np.array(list(itertools.permutations(range(len(rig.leds)))))
    min_cosines = (
        observed_directions * expected[led_orders[:, first_columns], led_orders[:, second_columns]].conj()
    ).real.min(axis=1)
    return led_orders[min_cosines.argmax()].tolist() if min_cosines.max() > MATCH_COSINE else None


def _predict_glint_pattern(rig: Rig) -> ComplexArray:
    """Return the glints' image positions as x + 1j * y, up to scale and translation, for an eye on the optical axis."""
    image_right, image_down, optical_axis = rig.camera.axes
    to_leds: FloatArray = rig.led_positions_mm - (rig.camera.position_mm + NOMINAL_EYE_RANGE_MM * optical_axis)
    normals = to_leds / np.linalg.norm(to_leds, axis=1, keepdims=True) - optical_axis  # bisect the LED and camera rays
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return np.asarray(normals @ (image_right + 1j * image_down))


def _compute_pair_directions(points: ComplexArray) -> ComplexArray:
    """Return the unit vector between each pair of `points` along the last axis, as a complex number.

    It is 0 if either point is NaN or the two coincide.
    """
    differences = np.nan_to_num(points[..., :, None] - points[..., None, :])
    return np.asarray(differences / np.maximum(abs(differences), 1e-12))


def _compute_period_s(row: CsvRow, previous_frame: FeatureFrame, frame_index: int, time_s: float) -> float:
    """Return the mean frame period since `previous_frame`.

    Raise GazedError if `frame_index` decreases or advances by more than `MAX_SKIPPED_FRAMES`, if `time_s` does not
    increase, or if the period rounds to 0 in units of 1 / `MAX_RATE_HZ`.
    """
    if frame_index < previous_frame.frame or time_s <= previous_frame.time_s:
        raise row.make_error("frame or time_s does not increase; sort the rows by frame")
    if frame_index - previous_frame.frame > MAX_SKIPPED_FRAMES:
        raise row.make_error(f"skips more than {MAX_SKIPPED_FRAMES} frames; frame must be a frame index")
    period_s = (time_s - previous_frame.time_s) / (frame_index - previous_frame.frame)
    if round(period_s * MAX_RATE_HZ) < 1:
        raise row.make_error(
            f"the frame rate exceeds {MAX_RATE_HZ} Hz; frame must be a frame index, and time_s must be in seconds"
        )
    return period_s


def _parse_eye_features(row: CsvRow, glint_columns: list[tuple[str, str]]) -> EyeFeatures:
    centre = _parse_point(row, "pupil_x", "pupil_y")
    if centre is None:
        return EyeFeatures()
    major_axis_px, minor_axis_px, angle_deg = (
        _parse_bounded_float(row, column) or 0.0 for column in ("pupil_major", "pupil_minor", "pupil_angle_deg")
    )
    points = [_parse_point(row, *columns) for columns in glint_columns]
    glints = tuple(Glint(*point_px, INITIAL_SIGMA_PX) if point_px else MISSING_GLINT for point_px in points)
    return EyeFeatures("open", None, Pupil(*centre, major_axis_px, minor_axis_px, angle_deg, INITIAL_SIGMA_PX), glints)


def _parse_point(row: CsvRow, x_column: str, y_column: str) -> tuple[float, float] | None:
    x, y = _parse_bounded_float(row, x_column), _parse_bounded_float(row, y_column)
    return None if x is None or y is None else (x, y)


def _parse_bounded_float(row: CsvRow, column: str) -> float | None:
    value = row.parse_optional_float(column)
    if value and abs(value) > MAX_COORDINATE_PX:
        raise row.make_cell_error(column, f"the limit is {MAX_COORDINATE_PX:.0f}; leave an undetected feature empty")
    return value
