"""Refusing the `data` keys that cannot take effect. A key at its default asks for nothing."""

from pathlib import Path

from nearlab.errors import InputError
from nearlab.runs.sources import Source, is_column_number
from nearlab.tables import ARRAY_SUFFIXES, DATE, EXCEL_SUFFIXES, PARQUET_SUFFIXES, DataSettings, Layout, Schema, cells
from nearlab.typing import Array

_TEXT, _WORKBOOK, _PARQUET, _ARRAY = "a text file", "a workbook", "a Parquet file", "a file of arrays"
_KINDS = {_WORKBOOK: EXCEL_SUFFIXES, _PARQUET: PARQUET_SUFFIXES, _ARRAY: ARRAY_SUFFIXES}


def _refusal(key: str, reason: str) -> InputError:
    return InputError(f"{key} does not apply: {reason}. Leave it out.")


def _kind(path: str) -> str:
    return next((kind for kind, suffixes in _KINDS.items() if Path(path).suffix.lower() in suffixes), _TEXT)


def check_file_keys(data: DataSettings) -> None:
    """The keys for reading must suit the kind of at least one file."""
    kinds = {Path(path).name: _kind(path) for path in (data.path, data.test) if path}
    layout, spelling = data.layout, data.spelling
    for key, is_given, suits in (
        ("data.separator", layout.separator is not None, {_TEXT}),
        ("data.encoding", layout.encoding != Layout.encoding, {_TEXT}),
        ("data.header", layout.header is not None, {_TEXT, _WORKBOOK}),
        ("data.sheet", layout.sheet is not None, {_WORKBOOK}),
        ("data.decimal", spelling.decimal is not None, {_TEXT, _WORKBOOK, _PARQUET}),
        ("data.dayfirst", spelling.dayfirst is not None, {_TEXT, _WORKBOOK, _PARQUET}),
    ):
        if is_given and not suits.intersection(kinds.values()) and (kinds or data.name):
            files = " and ".join(f"{name!r} is {kind}" for name, kind in kinds.items())
            raise _refusal(key, files or f"{data.name!r} is a bundled data set")


def check_content_keys(data: DataSettings, source: Source, schema: Schema | None) -> None:
    """The keys for spelling need cells that they could be about."""
    spelling = data.spelling
    if spelling.dayfirst is not None and DATE not in (schema.roles if schema else ()):
        raise _refusal("data.dayfirst", "no feature is a date")
    if (data.test and _kind(data.test) != _ARRAY) or any(cells.is_text(column) for _, column in source.frame.items()):
        return
    for key, is_given in (
        ("data.decimal", spelling.decimal is not None),
        ("data.dayfirst", spelling.dayfirst is not None),
        ("data.missing", len(spelling.missing) > len(spelling.missing_numbers)),
    ):
        if is_given:
            raise _refusal(key, f"{source.name!r} holds no text")


def check_label_keys(data: DataSettings, classes: Array | None) -> None:
    if data.match_case and (classes is None or classes.dtype.kind != "U"):
        raise _refusal("data.match_case", "this is a regression" if classes is None else "the labels are not text")


def check_recall_keys(data: DataSettings, source: Source) -> None:
    if source.arrays and data.target and not is_column_number(data.target):
        raise _refusal("data.target", f"only the vectors of {source.name!r} are read, and it is no column's number")
    has_own_queries = source.arrays is not None and source.arrays.find("test") is not None
    if data.queries != DataSettings.queries and (data.test or has_own_queries):
        raise _refusal("data.queries", f"the queries are those of {data.test or source.name!r}")
