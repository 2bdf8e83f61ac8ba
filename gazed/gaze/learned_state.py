"""Decoding of the packed arrays that a recording stores in `resume.person.learned`."""

from collections.abc import Mapping

from gazed.errors import GazedError
from gazed.numeric.arrays import FloatArray, unpack_floats


def unpack_learned_array(learned_state: Mapping[str, bytes], key: str, *shape: int) -> FloatArray:
    """Return `learned_state[key]` as an array of `shape`, in which -1 stands for any length."""
    if key not in learned_state:
        raise GazedError(f"resume.person.learned: the key {key!r} is missing")
    try:
        return unpack_floats(learned_state[key], *shape)
    except ValueError as error:
        raise GazedError(
            f"resume.person.learned.{key}: {len(learned_state[key])} bytes are not a float64 array of shape {shape}"
        ) from error
