"""Any table file as DataFrames with the file's own column names and cells."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nearlab.errors import InputError, check_choice
from nearlab.names import plain_name
from nearlab.tables.delimited import DelimitedFile
from nearlab.tables.header import Header, find_header
from nearlab.tables.source import EXCEL_SUFFIXES, PARQUET_SUFFIXES, Layout, reading
from nearlab.typing import Array

_WORTH_TYPING = 2**20  # bytes


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    empty = np.arange(len(frame))
    for position in range(frame.shape[1]):  # after the first column, hardly a row is left to look at
        cells = frame.iloc[:, position] if len(empty) == len(frame) else frame.iloc[empty, position]
        empty = empty[(cells.isna() if cells.dtype.kind == "f" else (cells == "") | cells.str.isspace()).to_numpy()]
        if not len(empty):
            return frame
    return frame.drop(frame.index[empty])


def _named(frame: pd.DataFrame, names: list[str], counted: str) -> pd.DataFrame:
    frame = _without_empty_rows(frame).rename_axis(counted)
    frame.columns = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    return frame


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def list_matrix(column: pa.Array, name: str) -> Array:
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    if (odd := lengths != lengths[0]).any():
        row = int(np.argmax(odd))
        raise InputError(f"Column {name!r}, row {row}: {lengths[row]} values, but others have {lengths[0]}.")
    return np.asarray(column.flatten().to_numpy(zero_copy_only=False)).reshape(len(column), -1)


def _parquet_column(name: str, column: pa.Array) -> pd.Series | pd.DataFrame:
    """Vectors become columns of their own, and any other nested value becomes text."""
    name = re.sub(r"^__index_level_(\d+)__$", r"Unnamed: \1", name)
    regular = is_list(column.type) and len(pc.list_value_length(column).unique()) == 1 and not column.null_count
    if regular and (matrix := list_matrix(column, name)).dtype.kind in "iuf":
        return pd.DataFrame(matrix).add_prefix(f"{name}[").add_suffix("]")
    # As floats, which is how pandas takes whole numbers with gaps, long identifiers would change.
    cells = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if column.null_count else None).rename(name)
    return cells.map(str, na_action="ignore") if pa.types.is_nested(column.type) else cells


def _parquet_frames(path: Path) -> Iterator[pd.DataFrame]:
    start = 0
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(2**16):
            parts = [_parquet_column(*pair) for pair in zip(batch.schema.names, batch.columns, strict=True)]
            yield pd.concat(parts, axis=1).set_axis(pd.RangeIndex(start, start + len(batch)))
            start += len(batch)


def _cell_text(value: object) -> str:
    """A stored 1.001 must not look like a thousand and one."""
    text = "" if pd.isna(value) else str(value)
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text


def _sheet(path: Path, layout: Layout) -> tuple[Header, pd.DataFrame]:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [check_choice("data.sheet", layout.sheet, book.sheet_names)] if layout.sheet else book.sheet_names
        sheets = (pd.read_excel(book, name, header=None, dtype=object, na_filter=False) for name in names)
        cells = next((sheet for sheet in sheets if not sheet.empty), pd.DataFrame()).map(_cell_text).astype("str")
    header = find_header(cells.head(200 + (layout.header or 0)).to_numpy().tolist(), layout, path.name)
    return header, _named(cells.set_axis(cells.index + 1).iloc[header.first_row :], header.names, "sheet row")


class TableFile:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.header: list[str] | None = None  # the names, or those made up; None for Parquet
        self.named = True
        self._delimited: DelimitedFile | None = None
        self._sheet: pd.DataFrame | None = None
        with reading(path):
            if path.suffix.lower() in EXCEL_SUFFIXES:
                (self.header, _, self.named), self._sheet = _sheet(path, layout)
            elif path.suffix.lower() not in PARQUET_SUFFIXES:
                self._delimited = DelimitedFile(path, layout)
                self.header, self.named = self._delimited.names, self._delimited.named

    @property
    def has_semicolons(self) -> bool:
        return self._delimited is not None and self._delimited.separator == ";"

    def _all_frames(self) -> Iterator[pd.DataFrame]:
        if text := self._delimited:
            yield from (_named(frame, text.names, "line") for frame in text.frames())
        elif self._sheet is not None:
            yield self._sheet
        else:
            yield from _parquet_frames(self.path)

    def frames(self) -> Iterator[pd.DataFrame]:
        """The rows in pieces, without empty ones. The index says where each is in the file."""
        found = False
        with reading(self.path):
            for frame in self._all_frames():
                if len(frame):
                    found = True
                    yield frame
        if not found:
            raise InputError(f"{self.path.name!r} has no rows.")

    def read(self, as_text: Collection[str] | None = None) -> pd.DataFrame:
        """Given the columns that must stay as they are written, a large file's others may come as numbers."""
        frames = []
        if self._delimited and as_text is not None and self.path.stat().st_size > _WORTH_TYPING:
            with reading(self.path):
                typed = self._delimited.typed_frame([plain_name(name) for name in as_text])
            frames = [] if typed is None else [_named(typed, self._delimited.names, "line")]
        frames = [frame for frame in frames if len(frame)] or list(self.frames())
        frame = frames[0] if len(frames) == 1 else pd.concat(frames)
        # Separators at the end of every line make columns with neither name nor cells.
        blank = [name for name in frame if name.startswith("Unnamed: ") and (frame[name] == "").all(axis=None)]
        frame = frame.drop(columns=blank)
        while not self.named and (frame.iloc[:, -1] == "").all():
            frame = frame.iloc[:, :-1]
        return frame
