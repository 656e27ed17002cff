"""Writing tables, whole or not at all."""

import gzip
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearlab.data.source import PARQUET_SUFFIXES
from nearlab.errors import InputError
from nearlab.files import replacing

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
    return pa.array(
        cells.map(str, na_action="ignore").astype("str") if cells.dtype == object else cells, from_pandas=True
    )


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


def check_writable(path: Path) -> None:
    if not path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", *PARQUET_SUFFIXES)) or path.is_dir():
        raise InputError(f"Cannot write a table to {str(path)!r}. Name a .csv, .tsv, .csv.gz or .parquet file.")


def write_table(path: Path, frames: Iterable[pd.DataFrame]) -> int:
    """Write Parquet, TSV or CSV, by the file's name. Returns the number of rows."""
    suffixes, n_rows, parquet = [suffix.lower() for suffix in path.suffixes[-2:]], 0, None
    separator = "\t" if ".tsv" in suffixes else ","
    with replacing(path) as raw, ExitStack() as stack:
        file: Any = stack.enter_context(gzip.open(raw, "wb", 4)) if path.suffix.lower() == ".gz" else raw
        for number, frame in enumerate(frames):
            names, columns = [str(name) for name in frame.columns], [_column(cells) for _, cells in frame.items()]
            if path.suffix.lower() in PARQUET_SUFFIXES:
                from pyarrow.parquet import ParquetWriter

                table = pa.table(columns, names)
                parquet = parquet or stack.enter_context(ParquetWriter(file, table.schema))
                parquet.write_table(table.cast(parquet.schema))
            else:
                if not number:
                    file.write(_delimited([pa.array([name]) for name in names], separator))
                file.write(_delimited(columns, separator))
            n_rows += len(frame)
    return n_rows
