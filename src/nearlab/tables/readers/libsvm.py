"""LIBSVM's lines: a label, perhaps a query, and the values that are not zero, each after its index."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nearlab.errors import InputError
from nearlab.search import SparseMatrix
from nearlab.tables.readers.opening import Contents, open_text, reading
from nearlab.tables.settings import Layout
from nearlab.tables.table import Table
from nearlab.typing import Array

LABEL = "label"
INDEX_PREFIX = "index_"  # columns keep the file's own numbers, so that counting from 0 or 1 never shifts them
_PIECE_BYTES, _CELLS_AT_ONCE = 2**22, 2**23
_ALWAYS_DENSE, _NEVER_DENSE = 50, 5000  # columns
_FILLED = 1 / 6  # from this share of cells on, the zeros cost at most four times what the values do


class _Block(NamedTuple):
    lines: Array
    values: Any  # sparse, with a column for each index from 0
    labels: Array
    queries: Array  # empty if the file has none


def _parsed(lines: dict[int, str], source: str) -> _Block:
    from sklearn.datasets import load_svmlight_file

    try:
        content = io.BytesIO("\n".join(lines.values()).encode())
        block = _Block(np.array(list(lines)), *load_svmlight_file(content, zero_based=True, query_id=True))
    except (ValueError, OverflowError) as error:
        if len(lines) == 1 and isinstance(error, OverflowError):
            raise InputError(f"Line {min(lines)} of {source!r} has an index past the limit of {2**31 - 1:,}.") from None
        if len(lines) == 1:
            raise InputError(
                f"Line {min(lines)} of {source!r} is not a label and index:value pairs ({error})."
            ) from None
        pairs = list(lines.items())  # the library does not say where, so halve the lines until it shows
        for half in (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]):
            _parsed(dict(half), source)
        raise
    if len(block.queries) not in (0, len(lines)):
        raise InputError(f"Only some lines of {source!r} have a qid.")
    return block


def _blocks(path: Path, layout: Layout) -> Iterator[_Block]:
    with open_text(path, layout.encoding) as file:
        start = 1
        while some := file.readlines(_PIECE_BYTES):
            lines = {number: own for number, line in enumerate(some, start) if (own := line.partition("#")[0].strip())}
            start += len(some)
            # Rows that are to be predicted may have no label.
            lines = {at: f"nan {line}" if ":" in line.split(None, 1)[0] else line for at, line in lines.items()}
            if lines:
                yield _parsed(lines, path.name)


def _whole(path: Path, layout: Layout) -> _Block:
    if not (blocks := list(_blocks(path, layout))):
        raise InputError(f"{path.name!r} has no rows.")
    if len({bool(len(block.queries)) for block in blocks}) > 1:
        raise InputError(f"Only some lines of {path.name!r} have a qid.")
    width = max(block.values.shape[1] for block in blocks)
    for block in blocks:
        block.values.resize(len(block.lines), width)
    lines, values, labels, queries = zip(*blocks, strict=True)
    return _Block(np.concatenate(lines), sparse.vstack(values, "csr"), np.concatenate(labels), np.concatenate(queries))


def _table(block: _Block, indexes: Array, rows: slice = slice(None)) -> Table:
    """The labels, any queries, and a column for each of `indexes`."""
    lines, values, labels, queries = block
    columns = {LABEL: labels[rows]} | ({"qid": queries[rows]} if len(queries) else {})
    if len(indexes):
        values = values[rows]
        values.resize(values.shape[0], indexes.max() + 1)
        dense = values[:, indexes].toarray(order="F").T
        columns |= {f"{INDEX_PREFIX}{index}": column for index, column in zip(indexes, dense, strict=True)}
    stored = [pd.Series(column, copy=False) for column in columns.values()]
    return Table(list(columns), stored, pd.Index(lines[rows], name="line"))


def read_libsvm(path: Path, layout: Layout, stays_sparse: bool) -> tuple[Table, Array | None]:
    """The labels and sparse rows, in which index i is column i. A narrow or well filled file is one table."""
    with reading(path):
        block = _whole(path, layout)
    values, (n_rows, width) = block.values, block.values.shape
    is_dense = width <= _ALWAYS_DENSE or (width <= _NEVER_DENSE and values.nnz >= _FILLED * n_rows * width)
    if is_dense and not stays_sparse:  # as a table, it can be scaled
        return _table(block, np.arange(values.indices.min(initial=1), width)), None
    if not (is_finite := np.isfinite(values.data)).all():
        line = block.lines[np.searchsorted(values.indptr, is_finite.argmin(), "right") - 1]
        raise InputError(f"Line {line} of {path.name!r} has a value that is not finite, which sparse rows cannot hold.")
    return _table(block, np.empty(0, int)), SparseMatrix.of(values, repr(path.name))


def open_libsvm(path: Path, layout: Layout) -> Contents:
    """New rows for a table: they get its columns, whichever of them they mention."""
    known = [int(found[1]) for name in layout.known_names if (found := re.fullmatch(rf"{INDEX_PREFIX}(\d+)", name))]
    if not known:
        table, rows = read_libsvm(path, layout, stays_sparse=False)
        if rows is not None:
            raise InputError(f"{path.name!r} has {rows.shape[1]:,} sparse columns, unlike the training rows.")
        return Contents(lambda: iter([table]))

    def pieces() -> Iterator[Table]:
        step = max(_CELLS_AT_ONCE // len(known), 1)
        for block in _blocks(path, layout):
            for start in range(0, len(block.lines), step):
                yield _table(block, np.array(known), slice(start, start + step))

    return Contents(pieces)
