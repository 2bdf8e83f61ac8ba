"""Lossless MessagePack encoding of a stage's state, including NumPy arrays, complex numbers and deques."""

import math
from collections import deque
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

State = TypeVar("State")


def encode_state(state: object) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=_encode_value)


def decode_state(encoded_state: bytes, state_type: type[State]) -> State:
    """Decode the output of `encode_state`. Raise msgspec.DecodeError if it does not match `state_type`."""
    return msgspec.msgpack.decode(encoded_state, type=state_type, dec_hook=_decode_value)


def _encode_value(value: object) -> object:
    if isinstance(value, np.ndarray):
        # The memory order determines which compiled specialization a restored array selects.
        memory_order: Literal["C", "F"] = "F" if np.isfortran(value) else "C"
        return (
            dtype_to_descr(value.dtype),
            value.dtype.isalignedstruct,
            value.shape,
            memory_order,
            value.tobytes(memory_order),
        )
    if isinstance(value, complex):
        return value.real, value.imag
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, deque):
        return list(value), value.maxlen
    raise NotImplementedError(f"cannot encode a value of type {type(value).__name__}")


def _decode_value(value_type: type, value: Any) -> object:
    origin = get_origin(value_type) or value_type
    if origin is complex:
        return complex(*value)
    if origin is deque:
        encoded_items, max_length = value
        (item_type,) = get_args(value_type)
        return deque(
            (msgspec.convert(encoded_item, item_type, dec_hook=_decode_value) for encoded_item in encoded_items),
            max_length,
        )
    if origin is np.ndarray:
        description, is_aligned, shape, memory_order, array_bytes = value
        dtype = descr_to_dtype(_restore_tuples(description))
        if is_aligned:
            dtype = np.dtype([(name, dtype[name]) for name in dtype.names or ()], align=True)
        return np.frombuffer(array_bytes, dtype, math.prod(shape)).reshape(shape, order=memory_order).copy(memory_order)
    raise NotImplementedError(f"cannot decode a value of type {value_type}")


def _restore_tuples(description: Any) -> Any:
    """Convert the fields of a structured dtype's description to tuples; MessagePack decodes them as lists."""
    if isinstance(description, str):
        return description
    return [(name, _restore_tuples(dtype), *map(tuple, shape)) for name, dtype, *shape in description]
