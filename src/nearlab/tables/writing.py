"""Writing tables, whole or not at all."""

import gzip
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from nearlab.errors import InputError
from nearlab.files import replacing
from nearlab.tables.text import as_strings
from nearlab.tables.workbook import write_workbook

WORKBOOK = ".xlsx"
_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq", WORKBOOK)
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_NUMBER = r"^\s*[-+]([$€£]?[\d.,' ]*([eE][-+]?\d+)?%?|inf)\s*$"


def _inert(text: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers never do."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _column(cells: pd.Series) -> Any:
    return as_strings(cells) if cells.dtype == object else pa.array(cells, from_pandas=True)


def _delimited(columns: list[Any], separator: str) -> Any:
    texts = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in columns]
    safe = [_inert(c) if pa.types.is_string(c.type) or pa.types.is_large_string(c.type) else c for c in texts]
    table = pa.table(safe, [str(position) for position in range(len(safe))])

    def written(quoting: str) -> Any:
        sink = pa.BufferOutputStream()
        pa.csv.write_csv(
            table, sink, pa.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
        )
        return sink.getvalue()

    try:
        return written("none")
    except pa.ArrowInvalid:  # some cell holds a separator, a quote or a line break
        return written("needed")


def table_format(path: Path) -> str:
    """The ending of the name that decides how a table is written."""
    for ending in _ENDINGS:
        if path.name.lower().endswith(ending):
            return ending
    raise InputError(f"Cannot write a table to {str(path)!r}. Its name must end in one of {', '.join(_ENDINGS)}.")


def write_frames(file: BinaryIO, ending: str, frames: Iterable[pd.DataFrame]) -> int:
    """Write the pieces of a table in the format of `table_format`. Returns the number of rows."""
    if ending == WORKBOOK:
        return write_workbook(file, frames)
    separator, n_rows, parquet = "\t" if ending.startswith(".tsv") else ",", 0, None
    with ExitStack() as stack:
        # Without a name of its own, the archive would unpack under that of the unfinished file.
        sink: Any = stack.enter_context(gzip.GzipFile("", "wb", 4, file)) if ending.endswith(".gz") else file
        for number, frame in enumerate(frames):
            names, columns = [str(name) for name in frame.columns], [_column(cells) for _, cells in frame.items()]
            if ending in (".parquet", ".pq"):
                table = pa.table(columns, names)
                parquet = parquet or stack.enter_context(pq.ParquetWriter(sink, table.schema))
                parquet.write_table(table.cast(parquet.schema))
            else:
                if not number:
                    sink.write(_delimited([pa.array([name]) for name in names], separator))
                sink.write(_delimited(columns, separator))
            n_rows += len(frame)
    return n_rows


def write_table(path: Path, frames: Iterable[pd.DataFrame]) -> int:
    ending = table_format(path)
    with replacing(path) as file:
        return write_frames(file, ending, frames)
