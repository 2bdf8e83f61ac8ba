"""Array types that the stages exchange, and their portable byte encoding."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.floating[Any]]
GreyImage = NDArray[np.uint8]


class Pixels(Protocol):
    """A greyscale image that is read by slices, so a raw format converts only those pixels.

    A uint8 array implements this protocol.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows_and_columns: tuple[slice, slice], /) -> GreyImage: ...


def pack_floats(float_values: ArrayLike) -> bytes:
    """Encode `float_values` as little-endian float64, which is lossless and independent of the architecture."""
    return np.asarray(float_values, "<f8").tobytes()


def unpack_floats(packed_bytes: bytes, *shape: int) -> FloatArray:
    """Decode the output of `pack_floats`. Raise ValueError if its size does not match `shape`."""
    return np.frombuffer(packed_bytes, "<f8").reshape(shape).astype(float)
