"""Converts a sample to a table row."""

from gazed.messages import EyeSample, Sample

_EMPTY_VECTOR = (None,) * 3
_EMPTY_PAIR = (None,) * 2


def _make_vector_columns(name: str, unit_suffix: str = "") -> list[str]:
    return [f"{name}_{axis}{unit_suffix}" for axis in "xyz"]


_RAY_COLUMNS = [*_make_vector_columns("origin", "_mm"), *_make_vector_columns("direction")]
_HIT_COLUMNS = ["surface", "inside", *(f"hit_{axis}_{unit}" for unit in ("mm", "fraction", "px") for axis in "xy")]
_HEAD_COLUMNS = [*_make_vector_columns("head", "_mm"), "head_yaw_deg", "head_pitch_deg", "head_roll_deg"]
_EYE_COLUMNS = ["state", "opening_mm", *_RAY_COLUMNS, "pupil_diameter_mm", "pupil_x", "pupil_y", "glints"]

SAMPLE_COLUMNS = [
    *("frame", "time_s", "source"),
    *_RAY_COLUMNS,
    *_make_vector_columns("filtered_direction"),
    *("uncertainty_deg", "calibrated"),
    *_HIT_COLUMNS,
    *_HEAD_COLUMNS,
    *(f"{side}_{column}" for side in ("left", "right") for column in _EYE_COLUMNS),
    "integrity",
]


def make_sample_row(sample: Sample) -> list[object]:
    """Return the cells of `sample` in the order of `SAMPLE_COLUMNS`. Missing values are None."""
    row: list[object] = [sample.frame, sample.time_s, sample.source]
    for vector in (sample.origin_mm, sample.direction, sample.filtered_direction):
        row += vector or _EMPTY_VECTOR
    row += sample.uncertainty_deg, sample.calibrated
    if hit := sample.hit:
        row += hit.surface, hit.inside, *hit.position_mm, *hit.fraction, *(hit.position_px or _EMPTY_PAIR)
    else:
        row += [None] * len(_HIT_COLUMNS)
    if head := sample.head:
        row += *head.position_mm, head.yaw_deg, head.pitch_deg, head.roll_deg
    else:
        row += [None] * len(_HEAD_COLUMNS)
    return [*row, *_make_eye_cells(sample.left), *_make_eye_cells(sample.right), " ".join(sample.integrity) or None]


def _make_eye_cells(eye: EyeSample) -> list[object]:
    ray_cells = (*(eye.origin_mm or _EMPTY_VECTOR), *(eye.direction or _EMPTY_VECTOR))
    glint_count = len(eye.glints_px) - eye.glints_px.count(None)
    return [eye.state, eye.opening_mm, *ray_cells, eye.pupil_diameter_mm, *(eye.pupil_px or _EMPTY_PAIR), glint_count]
