"""Refusing the settings that cannot take effect. One that is at its default asks for nothing."""

from pathlib import Path

from nearlab.errors import SettingError
from nearlab.tables.column import DATE
from nearlab.tables.files import ARRAYS, kind_of
from nearlab.tables.schema import Schema
from nearlab.tables.settings import DataSettings, Layout
from nearlab.tables.sources import Source
from nearlab.typing import Array


def _refusal(setting: str, reason: str) -> SettingError:
    return SettingError(f"{setting} does not apply: {reason}.", "leave it out")


def check_file_keys(data: DataSettings) -> None:
    """The settings for reading must suit the kind of at least one file."""
    kinds = {Path(path).name: kind_of(path) for path in (data.path, data.test) if path}
    layout, spelling = data.layout, data.spelling
    for setting, is_given in (
        ("separator", layout.separator is not None),
        ("encoding", layout.encoding != Layout.encoding),
        ("header", layout.header is not None),
        ("sheet", layout.sheet is not None),
        ("decimal", spelling.decimal is not None),
        ("dayfirst", spelling.dayfirst is not None),
    ):
        if is_given and not any(setting in kind.settings for kind in kinds.values()) and (kinds or data.name):
            files = " and ".join(f"{name!r} is {kind.description}" for name, kind in kinds.items())
            raise _refusal(setting, files or f"{data.name!r} is a bundled data set")


def check_content_keys(data: DataSettings, source: Source, schema: Schema | None) -> None:
    """The settings for spelling need cells that they could be about."""
    spelling = data.spelling
    if spelling.dayfirst is not None and DATE not in (schema.roles if schema else ()):
        raise _refusal("dayfirst", "no feature is a date")
    if (data.test and kind_of(data.test) is not ARRAYS) or any(cells.is_text for cells in source.table):
        return
    keeps_codes = spelling.lists_all_codes and source.matrix is None
    for setting, is_given in (
        ("decimal", spelling.decimal is not None),
        ("dayfirst", spelling.dayfirst is not None),
        ("missing", len(spelling.missing_words) > keeps_codes),
    ):
        if is_given:
            raise _refusal(setting, f"{source.name!r} holds no text")


def check_label_keys(data: DataSettings, classes: Array | None) -> None:
    if data.match_case and (classes is None or classes.dtype.kind != "U"):
        raise _refusal("match_case", "this is a regression" if classes is None else "the labels are not text")


def check_recall_keys(data: DataSettings, source: Source) -> None:
    if source.arrays and data.target and not data.target_is_a_number:
        raise _refusal("target", f"only the vectors of {source.name!r} are read, and it is no column's number")
    has_own_queries = source.arrays is not None and source.arrays.find("test") is not None
    if data.queries != DataSettings.queries and (data.test or has_own_queries):
        raise _refusal("queries", f"the queries are those of {data.test or source.name!r}")
