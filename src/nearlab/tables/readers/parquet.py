"""Parquet files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nearlab.errors import InputError
from nearlab.names import find_columns
from nearlab.tables.readers.opening import Contents
from nearlab.tables.settings import Layout
from nearlab.tables.table import Table
from nearlab.typing import Array


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _list_matrix(column: pa.Array, name: str) -> Array:
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    if (odd := lengths != lengths[0]).any():
        row = int(np.argmax(odd))
        raise InputError(f"Column {name!r}, row {row}: {lengths[row]} values, but others have {lengths[0]}.")
    return np.asarray(column.flatten().to_numpy(zero_copy_only=False)).reshape(len(column), -1)


def _column(name: str, column: pa.Array) -> pd.Series | pd.DataFrame:
    """Vectors become columns of their own, and any other nested value becomes text."""
    name = re.sub(r"^__index_level_(\d+)__$", r"Unnamed: \1", name)
    regular = _is_list(column.type) and len(pc.list_value_length(column).unique()) == 1 and not column.null_count
    if regular and (matrix := _list_matrix(column, name)).dtype.kind in "iuf":
        return pd.DataFrame(matrix).add_prefix(f"{name}[").add_suffix("]")
    # As floats, which is how pandas takes whole numbers with gaps, long identifiers would change.
    cells = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if column.null_count else None).rename(name)
    return cells.map(str, na_action="ignore") if pa.types.is_nested(column.type) else cells


def open_parquet(path: Path, _: Layout) -> Contents:
    def pieces() -> Iterator[Table]:
        start = 0
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(2**16):
                parts = [_column(*pair) for pair in zip(batch.schema.names, batch.columns, strict=True)]
                yield Table.of(pd.concat(parts, axis=1).set_axis(pd.RangeIndex(start, start + len(batch))))
                start += len(batch)

    return Contents(pieces)


def read_vectors(path: Path) -> Array | None:
    """Those of a file that has one list column."""
    names = [field.name for field in pq.read_schema(path) if _is_list(field.type)]
    if len(names) != 1 or not (table := pq.read_table(path, columns=names)).num_rows:
        return None
    return _list_matrix(table.column(0).combine_chunks(), names[0])


def read_column(path: Path, name: str) -> pd.Series:
    names = pq.read_schema(path).names
    name = names[find_columns([name], names, repr(path.name))[0]]
    return pq.read_table(path, columns=[name]).column(0).to_pandas(integer_object_nulls=True)
