"""LIBSVM's lines: a label, perhaps a query, and the values that are not zero, each after its index."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from nearlab.errors import InputError
from nearlab.tables.readers.opening import Contents, open_text
from nearlab.tables.settings import Layout
from nearlab.tables.table import Table
from nearlab.typing import Array

LABEL = "label"
_PREFIX = "index_"  # columns keep the file's own numbers, so that counting from 0 or 1 never shifts them
_PIECE_BYTES, _CELLS_AT_ONCE = 2**22, 2**23
_BYTES_A_CELL, _BYTES_A_COLUMN = 16, 3000  # as a column and in the matrix; and to describe it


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


def _own_indexes(path: Path, layout: Layout) -> Array:
    """From 1, or 0 if the file uses it, to the greatest."""
    first, last, n_rows = 1, 0, 0
    for block in _blocks(path, layout):
        used, n_rows = block.values.indices, n_rows + len(block.lines)
        first, last = int(used.min(initial=first)), int(used.max(initial=last))
    if (size := last * (n_rows * _BYTES_A_CELL + _BYTES_A_COLUMN)) > psutil.virtual_memory().total:
        raise InputError(
            f"{path.name!r} has {n_rows:,} rows of {last:,} columns, which need {size / 1e9:,.0f} GB with their zeros.",
            "reduce the columns first",
        )
    return np.arange(first, last + 1)


def open_libsvm(path: Path, layout: Layout) -> Contents:
    """New rows get the training rows' columns, whichever of them they mention."""
    known = [int(found[1]) for name in layout.known_names if (found := re.fullmatch(rf"{_PREFIX}(\d+)", name))]
    indexes = np.array(known) if known and len(layout.known_names) > 1 else _own_indexes(path, layout)

    def pieces() -> Iterator[Table]:
        step = max(_CELLS_AT_ONCE // max(len(indexes), 1), 1)
        for lines, values, labels, queries in _blocks(path, layout):
            values.resize(len(lines), max(values.shape[1], indexes.max(initial=0) + 1))
            for start in range(0, len(lines), step):
                rows = slice(start, start + step)
                columns = {LABEL: labels[rows]} | ({"qid": queries[rows]} if len(queries) else {})
                dense = values[rows][:, indexes].toarray(order="F").T
                columns |= {f"{_PREFIX}{index}": column for index, column in zip(indexes, dense, strict=True)}
                stored = [pd.Series(column, copy=False) for column in columns.values()]
                yield Table(list(columns), stored, pd.Index(lines[rows], name="line"))

    return Contents(pieces)
