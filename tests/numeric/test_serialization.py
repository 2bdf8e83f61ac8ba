import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
from numpy.typing import NDArray

from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.serialization import decode_state, encode_state


class Entry(NamedTuple):
    time_s: float
    position: complex
    values: FloatArray


@dataclass
class ExampleState:
    image: GreyImage | None
    records: NDArray[np.void]
    entries: deque[Entry]
    deadline_s: float


@pytest.mark.parametrize("align", [False, True])
def test_decode_state_restores_every_supported_type_exactly(align):
    dtype = np.dtype([("valid", "?"), ("matrix", "f8", (2, 3)), ("inner", [("count", "i4")])], align=align)
    records = np.zeros(2, dtype)
    records["matrix"] = np.random.default_rng(0).random((2, 2, 3))
    fortran_array = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    image = np.eye(5, dtype=np.uint8)[1:, ::2]
    original_state = ExampleState(image, records, deque([Entry(np.float32(0.5), 1 - 2j, fortran_array)], 3), -math.inf)

    restored_state = decode_state(encode_state(original_state), ExampleState)

    assert np.array_equal(restored_state.image, image) and restored_state.image.flags.writeable
    assert restored_state.records.dtype == dtype and restored_state.records.dtype.isalignedstruct == align
    assert np.array_equal(restored_state.records, records)
    (restored_entry,) = restored_state.entries
    assert (
        restored_entry.time_s,
        restored_entry.position,
        restored_state.entries.maxlen,
        restored_state.deadline_s,
    ) == (0.5, 1 - 2j, 3, -math.inf)
    assert (
        np.array_equal(restored_entry.values, fortran_array)
        and restored_entry.values.dtype == np.float32
        and np.isfortran(restored_entry.values)
    )


@pytest.mark.parametrize("array", [["<f8", False, [9], "C", b"short"], ["|O", False, [1], "C", bytes(8)], 7])
def test_decode_state_rejects_malformed_array(array):
    with pytest.raises(msgspec.DecodeError):
        decode_state(msgspec.msgpack.encode([0.0, [0, 0], array]), Entry)
