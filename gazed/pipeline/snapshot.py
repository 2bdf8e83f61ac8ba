"""The complete state of a tracker, and its encoding as the command `resume.tracker`."""

import dataclasses
import functools
import hashlib
import logging
from dataclasses import dataclass
from typing import get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from gazed import __version__
from gazed.eyes.extractor_state import ExtractorState
from gazed.eyes.features import MAX_GLINTS
from gazed.eyes.inference_cache import InferenceCache
from gazed.eyes.subpixel.joint_fit import create_fit_state
from gazed.head.face import Face
from gazed.head.template_tracker import PARAMETER_COUNT, FaceTemplate, LucasKanadeFaceTracker
from gazed.head.tracker import HeadTrackerState
from gazed.numeric.angles import Vector
from gazed.numeric.serialization import decode_state, encode_state
from gazed.pipeline.commands import ResumeTracker
from gazed.pipeline.integrity.monitor import IntegrityState
from gazed.pipeline.presence import PresenceState
from gazed.pipeline.subject import SubjectState

LAYOUT_DIGEST_LENGTH = 16

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TrackerState:
    """All state that affects later samples. A calibration session is excluded: only its result affects them."""

    presence: PresenceState
    subject: SubjectState
    integrity: IntegrityState
    pinned: bool
    gravity: Vector | None
    image_stages: tuple[HeadTrackerState, ExtractorState] | None  # None if they are not loaded


def encode_snapshot(state: TrackerState) -> ResumeTracker:
    return ResumeTracker(get_snapshot_layout(), encode_state(state))


def decode_snapshot(command: ResumeTracker, reference_state: TrackerState) -> TrackerState | None:
    """Return the state in `command`, whose arrays must match those of `reference_state`.

    Otherwise warn and return None.
    """
    if command.layout == get_snapshot_layout():
        try:
            state = decode_state(command.state, TrackerState)
            _check_arrays(state, reference_state)
            return state
        except (msgspec.DecodeError, ValueError, TypeError) as error:
            failure_reason = f"it is invalid ({error})"
    else:
        failure_reason = f"its layout is {command.layout!r:.80}, not {get_snapshot_layout()!r}"
    logger.warning(
        "skipping a recorded tracker snapshot because %s; samples may differ from the recorded ones", failure_reason
    )
    return None


def _check_arrays(value: object, reference_value: object) -> None:
    """Raise ValueError if an array in `value` has an unexpected dtype or shape. Compiled code checks no bounds."""
    if isinstance(value, np.ndarray) and isinstance(reference_value, np.ndarray):
        if (value.dtype, value.shape) != (reference_value.dtype, reference_value.shape):
            raise ValueError(
                f"expected an array of shape {reference_value.shape}, got {value.dtype} of shape {value.shape}"
            )
    elif dataclasses.is_dataclass(value):
        reference_arrays = _make_reference_arrays(value)
        for field in dataclasses.fields(value):
            field_reference = (
                reference_arrays.get(field.name) if reference_arrays else getattr(reference_value, field.name, None)
            )
            _check_arrays(getattr(value, field.name), field_reference)
    elif isinstance(value, tuple | list):
        # The items of a list vary.
        has_reference = isinstance(reference_value, tuple) and len(reference_value) == len(value)
        for index, item in enumerate(value):
            _check_arrays(item, reference_value[index] if has_reference else None)  # type: ignore[index]


def _make_reference_arrays(value: object) -> dict[str, NDArray[np.generic]]:
    """Return example arrays by field name, for the classes that exist only while a subject is tracked."""
    match value:
        case Face():
            return {"pose": np.empty((3, 4)), "eyes_mm": np.empty((2, 3))}
        case LucasKanadeFaceTracker():
            return {"template_pose_mm": np.empty((3, 4))}
        case FaceTemplate(stride=stride, depths_mm=depths_mm):
            if stride < 1:
                raise ValueError(f"expected a positive template stride, got {stride}")
            vector = np.zeros(depths_mm.size)
            return {
                "points_mm": vector.astype(complex),
                "depths_mm": vector,
                "intensities": vector,
                "pseudoinverse": np.empty((PARAMETER_COUNT, vector.size)),
            }
        case InferenceCache(prior_glints_px=glints_px):
            return {
                "prior_glints_px": np.empty((min(glints_px.size // 4, MAX_GLINTS), 4)),
                "fit_state": create_fit_state(),
            }
    return {}


@functools.cache
def get_snapshot_layout() -> str:
    """Return the identifier of the snapshot layout: the release, and a digest of all field names and types.

    The state is internal and its meaning may change without a change of type, so no other release decodes it.
    """
    digest = hashlib.sha256(_describe_type(TrackerState).encode()).hexdigest()
    return f"{__version__}/{digest[:LAYOUT_DIGEST_LENGTH]}"


def _describe_type(annotation: object) -> str:
    if isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields")):
        field_descriptions = (
            f"{name}:{_describe_type(type_hint)}" for name, type_hint in get_type_hints(annotation).items()
        )
        return f"{{{','.join(field_descriptions)}}}"
    if getattr(get_origin(annotation), "__module__", None) == "numpy":  # its annotations vary between NumPy versions
        return "array"
    if arguments := get_args(annotation):
        return f"[{','.join(map(_describe_type, arguments))}]"
    return str(getattr(annotation, "__name__", annotation))
