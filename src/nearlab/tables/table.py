"""A table as its file or DataFrame holds it, before any cell has been given a meaning."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nearlab.errors import InputError, Remedy
from nearlab.tables.text import Text, as_strings, chunks_of, trimmed
from nearlab.typing import Array

Stored = Any  # pyarrow strings from a text file, or else a pandas Series

CONVERT = "convert the column first"  # the remedy for a cell, where the caller has the DataFrame


def _taken(stored: Stored, rows: slice | Array) -> Stored:
    if isinstance(stored, pd.Series):
        return stored.iloc[rows]
    return stored[rows] if isinstance(rows, slice) else stored.take(rows)


class Words(NamedTuple):
    """A column's distinct cells, so that each is read only once."""

    text: Text  # trimmed
    positions: Array  # of each row's cell in `text`; −1 where it is empty

    def spread(self, values: Array, empty: Any) -> Array:
        """From a value for each word to one for each row."""
        return np.append(values, empty)[self.positions]


class UnclearWord(Exception):
    """Raised where only the words are known, and not the rows that hold them."""

    def __init__(self, position: int, reason: str, *remedies: Remedy | str) -> None:
        self.position, self.reason, self.remedies = position, reason, remedies


class Cells(NamedTuple):
    """One column."""

    name: str
    stored: Stored
    rows: pd.Index  # where each is in the file; its name says what it counts

    @property
    def dtype(self) -> Any:
        return self.stored.dtype if isinstance(self.stored, pd.Series) else np.dtype(str)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OUS"

    @property
    def is_declared_categorical(self) -> bool:
        return isinstance(self.dtype, pd.CategoricalDtype)

    def head(self, n_rows: int) -> "Cells":
        return self._replace(stored=_taken(self.stored, slice(n_rows)))

    def as_series(self) -> pd.Series:
        return (self.stored if isinstance(self.stored, pd.Series) else self.stored.to_pandas()).reset_index(drop=True)

    def strings(self) -> Text:
        if not isinstance(self.stored, pd.Series):
            return self.stored
        try:
            return pa.array(self.stored, from_pandas=True).cast(pa.large_string())
        except (pa.ArrowException, OverflowError):  # several types in one column
            return as_strings(self.stored)

    def words(self) -> Words:
        raw = self.strings().dictionary_encode()
        raw = raw.combine_chunks() if isinstance(raw, pa.ChunkedArray) else raw
        tidy = trimmed(raw.dictionary.cast(pa.large_string())).dictionary_encode()
        positions = np.append(tidy.indices.fill_null(-1), -1)[np.asarray(raw.indices.fill_null(-1))]
        return Words(tidy.dictionary, positions)

    def split(self) -> tuple["Cells", Array | None]:
        """The cells that are text, and any numbers that a sheet stores among them, which have no spelling."""
        if self.dtype != object or pd.api.types.infer_dtype(self.stored) in ("string", "empty"):
            return self, None
        is_number = np.array([isinstance(cell, Real | Decimal) and not isinstance(cell, bool) for cell in self.stored])
        numbers = np.where(is_number, self.stored, np.nan).astype(np.float64)
        if np.isnan(numbers).all():
            return self, None
        return self._replace(stored=self.stored.mask(is_number)), numbers

    def cell(self, position: int) -> str:
        """Empty if it is missing."""
        if not isinstance(self.stored, pd.Series):
            return self.stored[position].as_py() or ""
        return "" if pd.isna(value := self.stored.iloc[position]) is True else str(value)

    def error(self, position: int, reason: str, *remedies: Remedy | str) -> InputError:
        place = f"{self.rows.name or 'row'} {self.rows[position]}"
        return InputError(f"Column {self.name!r}, {place}: {self.cell(position)!r} {reason}", *remedies)


@dataclass(frozen=True)
class Table:
    """Lighter than a DataFrame, each step of which is slow for thousands of columns."""

    names: Sequence[str]
    stored: Sequence[Stored]
    rows: pd.Index

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        return cls([str(name) for name in frame.columns], [column for _, column in frame.items()], frame.index)

    @classmethod
    def joined(cls, pieces: Sequence["Table"]) -> "Table":
        first, *others = pieces
        if not others:
            return first
        stored = [
            pd.concat(parts)
            if isinstance(parts[0], pd.Series)
            else pa.chunked_array([chunk for part in parts for chunk in chunks_of(part)])
            for parts in zip(*(piece.stored for piece in pieces), strict=True)
        ]
        return cls(first.names, stored, first.rows.append([piece.rows for piece in others]))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Cells]:
        return map(self.column, range(len(self.names)))

    def column(self, position: int) -> Cells:
        return Cells(self.names[position], self.stored[position], self.rows)

    def take(self, rows: slice | Array) -> "Table":
        return Table(self.names, [_taken(stored, rows) for stored in self.stored], self.rows[rows])

    def select(self, positions: Iterable[int]) -> "Table":
        positions = list(positions)
        return Table([self.names[at] for at in positions], [self.stored[at] for at in positions], self.rows)

    def renamed(self, names: Sequence[str]) -> "Table":
        return replace(self, names=names)

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame({at: cells.as_series() for at, cells in enumerate(self)}, copy=False)
        return frame.set_axis(list(self.names), axis=1)
