"""Carrying a built index elsewhere: as exported bytes, or in a pickle."""

import pickle
import zlib
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.search.approximate import Approximation, approximate
from nearlab.search.arrays import pack, unpack
from nearlab.search.backend import Backend
from nearlab.search.engine import Engine
from nearlab.search.parameters import Configured, fingerprint
from nearlab.search.probes import Probes
from nearlab.search.space import Space
from nearlab.search.subclassing import is_fitted_state, names_protected
from nearlab.typing import Array


class OtherRowsError(InputError):
    """`restore` was given rows other than those exported."""


@dataclass(frozen=True)
class Label:
    """What exported bytes are valid for. Format 1 of a model has none of it."""

    rows: int | None = None  # their checksum
    dtype: str | None = None
    made_with: str | None = None
    crc32: int | None = None
    efforts: list[tuple[int, float, int]] = field(default_factory=list)  # k, target, effort

    @classmethod
    def read(cls, state: dict[str, Any]) -> "Label":
        return cls(**{name: value for name, value in state.items() if name in cls.__dataclass_fields__})

    def check_rows(self, space: Space) -> None:
        if self.rows != space.checksum:
            raise OtherRowsError("X is not the rows that were exported. Give those, in their order, or call fit.")


def _made_with(index: Configured) -> str:
    return f"{type(index).__name__} {fingerprint(index):08x} {index.serialized_by and version(index.serialized_by)}"


def export(index: Configured, space: Space, approximation: Approximation | None) -> tuple[dict[str, Any], Array | None]:
    if approximation is None:
        return asdict(Label(space.checksum, space.dtype.str)), None
    probes, structure = approximation.probes, index.serialize()
    arrays = {} if probes is None else {"groups": probes.groups}
    if probes is not None and not probes.groups.shape[1]:
        arrays["sample"] = probes.queries
    if structure is not None:
        arrays["structure"] = np.frombuffer(structure, np.uint8)
    data = np.frombuffer(pack(**arrays), np.uint8)
    efforts = [(k, target, effort) for (k, target), effort in list(approximation.efforts.items())]
    return asdict(Label(space.checksum, space.dtype.str, _made_with(index), zlib.crc32(data.data), efforts)), data


def reopen(index: Configured, engine: Engine, label: Label, data: Array | None, threads: int) -> Approximation | None:
    """The bytes are only a cache: with other parameters, or another version of the library, it builds again."""
    intact = data is not None and label.crc32 == zlib.crc32(np.ascontiguousarray(data).data)
    arrays = unpack(data) if intact else {}
    if ("groups" not in arrays and "structure" not in arrays) or label.made_with != _made_with(index):
        return approximate(index, engine, arrays.get("sample"), threads)
    probes = None
    if (groups := arrays.get("groups")) is not None:
        probes = Probes(arrays["sample"] if "sample" in arrays else engine.space.points[groups[:, 0]], groups)
    approximation = Approximation(index, engine, probes)
    if "structure" in arrays:
        approximation.efforts = {(k, target): effort for k, target, effort in label.efforts}
        with names_protected(index):
            index.deserialize(arrays["structure"].tobytes())
    else:  # nothing says that a new build is like the old one, so it is tuned anew
        approximation.build(index, threads)
    return approximation


class Blueprint(NamedTuple):
    """Stands in a pickle for the attributes that a backend set."""

    parameters: dict[str, Any]
    exported: tuple[dict[str, Any], Array | None] | None  # None if it is not fitted


class _Scale:
    """A file that only counts."""

    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes


def pickled_size(index: Configured) -> int | None:
    """Of the attributes that the backend set. None if they cannot be pickled."""
    parameters = index.get_params()
    attributes = [value for name, value in vars(index).items() if not (name in parameters or is_fitted_state(name))]

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return "index" if value is index else None  # an attribute may refer back to it

    scale = _Scale()
    try:
        Pickler(scale, protocol=5).dump(attributes)
    except Exception:  # libraries refuse with errors of many kinds
        return None
    return scale.size


def pickles_as_it_is(index: Configured) -> bool:
    """Otherwise it travels as its own bytes, if it has any, or else is built again."""
    return index.is_exact or (type(index).serialize is Backend.serialize and pickled_size(index) is not None)
