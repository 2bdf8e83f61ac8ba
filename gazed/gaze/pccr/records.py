"""Typed records for compiled code.

Numba accesses the fields of a structured array's element as attributes, by reference and without allocation. A
`TypedRecord` subclass declares those fields once: mypy checks the compiled functions against its annotations, and
`make_record_dtype` derives the dtype from them. The class itself is never instantiated.
"""

from typing import Annotated, Protocol, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from gazed.numeric.arrays import FloatArray

IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
StructuredArray = NDArray[np.void]


class TypedRecord:
    """A field is a bool, an int, a float, another record, or `Annotated[FloatArray or IndexArray, shape]`."""


RecordType = TypeVar("RecordType", bound=TypedRecord, covariant=True)


class RecordArray(Protocol[RecordType]):
    """A one-dimensional structured array, as a parameter of compiled code."""

    def __getitem__(self, index: int, /) -> RecordType: ...

    def __len__(self) -> int: ...


def make_record_dtype(record_type: type[TypedRecord]) -> np.dtype[np.void]:
    annotations = get_type_hints(record_type, include_extras=True)
    return np.dtype([(name, _make_field_dtype(annotation)) for name, annotation in annotations.items()], align=True)


def allocate_records(record_count: int, dtype: np.dtype[np.void]) -> StructuredArray:
    """Return `record_count` zeroed records. This is several times as fast as `np.zeros`, which inspects every field."""
    return np.frombuffer(bytearray(record_count * dtype.itemsize), dtype)


def copy_records(records: StructuredArray) -> StructuredArray:
    """Return a one-dimensional copy. This is several times as fast as `ndarray.copy`, which copies field by field."""
    return np.frombuffer(bytearray(records.tobytes()), records.dtype)


def _make_field_dtype(annotation: type) -> np.dtype[np.generic]:
    if get_origin(annotation) is Annotated:
        array_type, shape = get_args(annotation)
        return np.dtype(({FloatArray: np.float64, IndexArray: np.int64}[array_type], shape))
    return make_record_dtype(annotation) if issubclass(annotation, TypedRecord) else np.dtype(annotation)
