"""Named arrays as bytes, without pickle, laid out so that they can be used where they lie."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nearlab.search.arrays import aligned
from nearlab.typing import Array

Arrays = dict[str, Array]
_LINE = 64  # every array starts on a cache line


def _padding(size: int) -> int:
    return -size % _LINE


def pieces(arrays: Mapping[str, Any]) -> Iterator[Any]:
    """Buffers: the length of a JSON list of [name, dtype, shape], that list, and each array's bytes."""
    values = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    listing = json.dumps([[name, array.dtype.str, array.shape] for name, array in values.items()]).encode()
    yield len(listing).to_bytes(8, "little") + listing + bytes(_padding(8 + len(listing)))
    for array in values.values():
        yield array.reshape(-1).view(np.uint8).data
        yield bytes(_padding(array.nbytes))


def pack(**arrays: Any) -> bytes:
    return b"".join(pieces(arrays))


def usable(given: Array) -> Array:
    """Kernels would be compiled again for an array that is read-only, and be slower on one that is not aligned."""
    if given.flags.writeable and not given.__array_interface__["data"][0] % _LINE:
        return given
    copy = aligned(given.shape, given.dtype)
    copy[...] = given
    return copy


def unpack(data: Any) -> Arrays:
    memory = usable(np.frombuffer(data, np.uint8))
    end = 8 + int.from_bytes(memory[:8].data, "little")
    arrays = {}
    for name, dtype, shape in json.loads(memory[8:end].tobytes()):
        start = end + _padding(end)
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        arrays[name] = memory[start:end].view(dtype).reshape(shape)
    return arrays


def as_json(value: Any) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_json(array: Array) -> Any:
    return json.loads(array.tobytes())


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """What `prefixed` was given, with its plain numbers as Python's own."""
    start = f"{prefix}/"
    own = {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
    return {name: array if array.ndim else array.item() for name, array in own.items()}
