"""An index's contents as named arrays, from which files, exports and pickles are all made."""

import pickle
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from nearlab.errors import InputError
from nearlab.search.approximate import Approximation, approximate
from nearlab.search.arrays import row_blocks
from nearlab.search.backend import Backend
from nearlab.search.contents import Contents
from nearlab.search.coordinates import Coordinates
from nearlab.search.duplicates import row_hashes
from nearlab.search.engine import Engine
from nearlab.search.growing import Growing
from nearlab.search.ids import Ids
from nearlab.search.packing import Arrays, as_json, from_json, pack, unpack, usable
from nearlab.search.parameters import OF_THE_METRIC, Configured, fingerprint, new_backend
from nearlab.search.probes import Probes
from nearlab.search.row_checks import RowChecks
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import is_sparse, rows_as_arrays, rows_from_arrays
from nearlab.search.subclassing import backend_state, names_protected
from nearlab.search.threads import thread_count
from nearlab.typing import Array


class OtherRowsError(InputError):
    """`restore` was given rows other than those exported."""


class Stored(NamedTuple):
    points: Array  # no rows, if they are sparse, and so among the arrays
    arrays: Arrays


@dataclass(frozen=True)
class _Figures:
    n_ids: int
    next_number: int | None
    n_built: int
    n_fitted: int
    n_refused: int
    n_settled: int
    made_with: str | None = None  # what the structure is valid for, if there is an approximation
    n_tuned: int = 0
    efforts: tuple[tuple[int, float, int], ...] = ()  # k, target, effort


def _made_with(index: Configured) -> str:
    library = index.serialized_by and version(index.serialized_by)
    return f"{type(index).__name__} {fingerprint(index):08x} {library} {index.structure_format}"


def store(index: Configured, contents: Contents, with_structure: bool = True) -> Stored:
    space, ids, approximation = contents.space, contents.ids, contents.approximation
    space.check()
    n_settled = len(contents.settled.space) if contents.settled else 0
    figures = _Figures(ids.size, ids.next_number, contents.n_built, contents.n_fitted, contents.n_refused, n_settled)
    arrays: dict[str, Array | None] = {**rows_as_arrays("waiting", contents.waiting.values), "sample": contents.sample}
    arrays["alive"] = contents.alive.values if contents.alive else None
    if ids.listed:
        arrays |= {"text_ids": as_json(ids.values.tolist())} if ids.are_text else {"ids": ids.values}
    if approximation:
        efforts = tuple(
            (int(k), float(target), int(effort)) for (k, target), effort in list(approximation.efforts.items())
        )
        figures = replace(figures, made_with=_made_with(index), n_tuned=approximation.n_tuned, efforts=efforts)
        structure = approximation.backend.serialize() if with_structure else None
        arrays["structure"] = None if structure is None else np.frombuffer(structure, np.uint8)
        arrays["groups"] = approximation.probes.groups.astype(np.int32) if approximation.probes else None
    present = {name: array for name, array in arrays.items() if array is not None}
    present |= {"figures": as_json(asdict(figures))} | space.stored()
    if space.is_sparse:
        return Stored(np.empty((0, 1)), present | rows_as_arrays("points", space.points))
    return Stored(space.points, present)


def _approximation(
    index: Configured, engine: Engine, figures: _Figures, arrays: Arrays, built: Configured | None
) -> Approximation | None:
    """The structure is only a cache: with other parameters, or another version of its library, it is built again."""
    threads, sample, is_unbuilt = thread_count(index.n_jobs), arrays.get("sample"), figures.made_with is None
    if is_unbuilt and not (index.effort and figures.n_built >= figures.n_fitted):
        return None
    if figures.made_with != _made_with(index) or not (built is not None or "structure" in arrays):
        if figures.made_with == _made_with(index) and "groups" in arrays and figures.n_tuned == len(engine.space):
            approximation = Approximation(new_backend(index, engine.space), engine, Probes.of(arrays["groups"], sample))
            approximation.build(threads)
            return approximation
        return approximate(index, engine, sample, threads)
    backend = new_backend(index, engine.space)
    with names_protected(backend):
        if built is not None:
            backend.__dict__.update(backend_state(built))
        else:
            data: Any = arrays["structure"]
            backend.deserialize(data if backend.deserializes_in_place else data.tobytes())
    approximation = Approximation(backend, engine, Probes.of(arrays["groups"], sample) if "groups" in arrays else None)
    approximation.efforts = {(k, target): effort for k, target, effort in figures.efforts}
    approximation.n_tuned = figures.n_tuned
    return approximation


def reopen(
    index: Configured, stored: Stored, checks: RowChecks | None = None, built: Configured | None = None
) -> Contents:
    """`built` is the backend, if it has come in a pickle."""
    arrays = {name: array if name == "structure" else usable(array) for name, array in stored.arrays.items()}
    figures, waiting, alive = (
        _Figures(**from_json(arrays["figures"])),
        rows_from_arrays("waiting", arrays),
        arrays.get("alive"),
    )
    points = stored.points if len(stored.points) else rows_from_arrays("points", arrays)
    space = Space.opened(Coordinates.opened(index.check_parameters(), arrays), points, arrays)
    space.checks, engine = None if space.is_sparse else checks, index.new_engine(space)
    listed = np.array(from_json(arrays["text_ids"]), object) if "text_ids" in arrays else arrays.get("ids")
    return Contents(
        engine,
        _approximation(index, engine, figures, arrays, built),
        Growing(space.points),
        Growing(waiting),
        Ids.of(figures.n_ids, listed, figures.next_number),
        None if alive is None else Growing(alive),
        0 if alive is None else len(alive) - int(np.count_nonzero(alive)),
        figures.n_built,
        figures.n_fitted,
        arrays.get("sample"),
        figures.n_refused,
        engine.like(space.like(waiting[: figures.n_settled], 1)) if figures.n_settled else None,
    )


@dataclass(frozen=True)
class Label:
    """What exported bytes are valid for. Format 1 of a model has none of it."""

    rows: int | None = None  # their checksum
    dtype: str | None = None
    metric: int | None = None
    checksum: int | None = None

    @classmethod
    def read(cls, state: dict[str, Any]) -> "Label":
        return cls(**{name: value for name, value in state.items() if name in cls.__dataclass_fields__})


def _checksum(blocks: Any) -> int:
    digest = xxh3_64()
    for block in blocks:
        digest.update((row_hashes(block, 1) if is_sparse(block) else np.ascontiguousarray(block, np.float64)).data)
    return digest.intdigest()


def export(index: Configured, contents: Contents) -> tuple[dict[str, Any], Array]:
    if contents.alive:
        raise InputError("An index that still holds removed rows cannot be exported. Use save, or rebuild it first.")
    points, arrays = store(index, contents)
    arrays = {name: array for name, array in arrays.items() if name.partition("/")[0] not in ("points", "waiting")}
    waiting = contents.waiting.values
    data = np.frombuffer(pack(**arrays, waiting=np.empty(0, waiting.dtype), n_waiting=len(waiting)), np.uint8)
    rows, metric = _checksum(contents.blocks(np.arange(contents.ids.size))), fingerprint(index, OF_THE_METRIC)
    return asdict(Label(rows, points.dtype.str, metric, xxh3_64_intdigest(data.data))), data


def restore(index: Configured, X: Any, label: Label, data: Array | None) -> Contents | None:
    """None if the bytes are damaged, or are for another metric."""
    other_rows = OtherRowsError("X is not the rows that were exported. Give those, in their order, or call fit.")
    if label.rows is None:
        raise other_rows
    is_intact = data is not None and label.checksum == xxh3_64_intdigest(np.ascontiguousarray(data).data)
    if not is_intact or label.metric != fingerprint(index, OF_THE_METRIC):
        return None
    arrays = unpack(data)
    rows = Coordinates.opened(index.check_parameters(), arrays)(X, "X", thread_count(index.n_jobs))
    if label.rows != _checksum(rows[block] for block in row_blocks(rows)):
        raise other_rows
    points, waiting = rows[: (n_points := len(rows) - int(arrays["n_waiting"]))], rows[n_points:]
    if is_sparse(rows):
        return reopen(
            index,
            Stored(
                points,
                {name: arrays[name] for name in arrays.keys() - {"waiting"}} | rows_as_arrays("waiting", waiting),
            ),
        )
    if "duplicates/starts" in arrays:
        points = points[arrays["duplicates/members"][arrays["duplicates/starts"][:-1]]]
    arrays["waiting"] = waiting.astype(arrays["waiting"].dtype)
    return reopen(index, Stored(points.astype(label.dtype, copy=False), arrays))


class Blueprint(NamedTuple):
    """Stands for an index in a pickle."""

    parameters: dict[str, Any]
    stored: Stored | None  # None if it is not fitted
    built: Configured | None = None  # its backend, if that has no bytes of its own and can be pickled


class _Scale:
    """A file that only counts."""

    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes


def pickled_size(backend: Configured) -> int | None:
    """Of the attributes that it set. None if they cannot be pickled."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return "backend" if value is backend else None  # an attribute may refer back to it

    scale = _Scale()
    try:
        Pickler(scale, protocol=5).dump(backend_state(backend))
    except Exception:  # libraries refuse with errors of many kinds
        return None
    return scale.size


def pickles_as_it_is(backend: Configured) -> bool:
    """Otherwise it travels as its own bytes, if it has any, or else is built again."""
    return type(backend).serialize is Backend.serialize and pickled_size(backend) is not None
