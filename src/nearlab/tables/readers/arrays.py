"""Files of arrays: NumPy's, HDF5, and the .fvecs family. Nothing is ever unpickled."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearlab.errors import InputError, suggest
from nearlab.search import SparseMatrix, is_sparse
from nearlab.tables.readers.opening import reading
from nearlab.typing import Array

_VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_METRICS = {"angular": "cosine", "normalized": "cosine"}  # the benchmarks' names that differ from ours
_SPARSE_PARTS = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}


class Arrays(NamedTuple):
    source: str
    named: dict[str, Array]
    metric: str | None = None  # if the file states one, as those of ann-benchmarks do

    def find(self, *names: str) -> Array | None:
        lowered = {name.lower(): array for name, array in self.named.items()}
        return next((self.named.get(n, lowered[n.lower()]) for n in names if n.lower() in lowered), None)

    def require(self, name: str) -> Array:
        if (array := self.find(name)) is None:
            raise InputError(f"There is no array {name!r} in {self.source!r}. {suggest(name, self.named)}")
        return array

    @property
    def rows(self) -> Array:
        """`X`, or `train`, or the only matrix."""
        matrices = [array for array in self.named.values() if array.ndim > 1]
        rows = self.find("X", "train")
        rows = rows if rows is not None else matrices[0] if len(matrices) == 1 else self.require("X")
        if is_sparse(rows) and len(rows):
            return rows
        if is_sparse(rows):
            raise InputError(f"{self.source!r} has no rows.")
        if rows.ndim < 2 or not rows.size or rows.dtype.kind not in "biuf":
            raise InputError(f"{self.source!r} must hold a matrix of numbers, not {rows.dtype} of shape {rows.shape}.")
        return rows.reshape(len(rows), -1)


def _vecs(path: Path) -> Array:
    """Each vector follows its own length, as an int32."""
    raw, dtype = np.memmap(path, np.uint8, "r"), np.dtype(_VECS[path.suffix.lower()])
    dims = int(raw[:4].view("<i4")[0])
    size = 4 + dims * dtype.itemsize
    if dims < 1 or len(raw) % size or (raw.reshape(-1, size)[:, :4] != raw[:4]).any():
        raise InputError(f"{path.name!r} is cut short, or its vectors differ in length.")
    return raw.reshape(-1, size)[:, 4:].view(dtype)


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _sets(named: dict[str, Array], n_items: int, source: str) -> dict[str, Array]:
    """ann-benchmarks' sets: the items of all rows end to end, and each row's size."""
    parts = {name: (named[name], named[f"size_{name}"]) for name in ("train", "test") if f"size_{name}" in named}
    width = max([n_items, *(int(items.max(initial=0)) + 1 for items, _ in parts.values())])
    rows: dict[str, Array] = {}
    for name, (items, sizes) in parts.items():
        if items.ndim != 1 or sizes.min(initial=0) < 0 or sizes.sum() != len(items):
            raise InputError(f"In {source!r}, the sizes in 'size_{name}' do not add up to the items of {name!r}.")
        starts = np.append(0, np.cumsum(sizes))
        members = sparse.csr_array((np.ones(len(items), bool), items, starts), (len(sizes), width))
        counted = SparseMatrix.of(members, repr(source))
        rows[name] = SparseMatrix(counted.starts, counted.columns, np.ones(len(counted.values)), width)
    return rows


def _hdf5(path: Path) -> Arrays:
    import h5py

    with h5py.File(path, "r") as file:
        sets = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset) and item.ndim}
        named = {
            name: (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[:] for name, item in sets.items()
        }
        named |= _sets(named, int(file.attrs.get("dimension", 0)), path.name) if "size_train" in named else {}
        stated = _text(file.attrs.get("distance"))
        return Arrays(path.name, named, _METRICS.get(stated, stated))


def _numpy(path: Path) -> dict[str, Array]:
    named: dict[str, Array] = {}
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"X": loaded}
        with loaded:
            for name in loaded.files:
                with suppress(ValueError):  # an array of objects matters only if it is asked for
                    named[name] = loaded[name]
            if needed := [name for name in loaded.files if name not in named and name.lower() in ("x", "y")]:
                loaded[needed[0]]
            return named
    except ValueError as error:
        if "pickle" not in str(error) and "Python objects" not in str(error):
            raise
        fix = "Save numbers or fixed-width text, such as y.astype(str)."
        raise InputError(
            f"{path.name!r} holds Python objects or is no NumPy file; nearlab never unpickles. {fix}"
        ) from None


def read_arrays(path: Path) -> Arrays:
    with reading(path):
        if path.suffix.lower() in _VECS:
            return Arrays(path.name, {"X": _vecs(path)})
        if path.suffix.lower() in (".h5", ".hdf5"):
            return _hdf5(path)
        named = _numpy(path)
        if {"format", "shape", "data"} <= named.keys():  # from scipy.sparse.save_npz
            named = {name: array for name, array in named.items() if name not in _SPARSE_PARTS}
            named["X"] = SparseMatrix.of(sparse.load_npz(path), repr(path.name))
        return Arrays(path.name, {n: np.char.decode(a) if a.dtype.kind == "S" else a for n, a in named.items()})
