"""Weka's ARFF. SciPy's reader takes neither sparse rows nor strings, and cannot stream."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nearlab.errors import InputError
from nearlab.tables.readers.opening import Contents, open_text
from nearlab.tables.settings import Layout
from nearlab.tables.table import Cells, Stored, Table

_CELLS_AT_ONCE = 2**19
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)\s*({_QUOTED}|[^%]*).*", re.IGNORECASE)
_VALUE = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*(,|$)")
_SPARSE_VALUE = re.compile(rf"\s*(\d+)\s+({_QUOTED}|[^,]*?)\s*(?:,|$)")
_UNCOMMENTED = re.compile(rf"(?:{_QUOTED}|[^%])*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TYPES = ("numeric", "real", "integer", "string", "date")
_TRUTHS = ({"true", "false"}, {"yes", "no"})
# Java's letters for the parts of a date.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A", "EEE": "%a"}
_DATE_LETTERS = dict(
    zip("yMdHhmsSaZXz", ["%Y", "%m", "%d", "%H", "%I", "%M", "%S", "%f", "%p", "%z", "%z", "%Z"], strict=True)
)

Lines = Iterator[tuple[int, str]]


class _Attribute(NamedTuple):
    name: str
    type: str  # one of _TYPES, or "nominal"
    values: tuple[str, ...] = ()
    date_format: str = "ISO8601"

    @property
    def zero(self) -> str | None:
        """What a sparse row means by leaving it out."""
        return self.values[0] if self.values else None if self.type in ("string", "date") else "0"

    def stored(self, written: Cells) -> Stored:
        """Numbers and truth values stay text, to be read as those of any other file."""
        if self.type not in ("date", "nominal") or {value.lower() for value in self.values} in _TRUTHS:
            return written.stored
        text = written.stored.to_pandas()
        if self.type == "date":
            column = pd.to_datetime(text, format=self.date_format, errors="coerce", utc=True).dt.tz_localize(None)
        else:
            column = text.where(text.isin(self.values)).astype(pd.CategoricalDtype(self.values))
        if (odd := column.isna() & text.notna()).any():
            expected = "a date in the declared format" if self.type == "date" else "one of the declared values"
            raise written.error(int(np.argmax(odd)), f"is not {expected}.")
        return column


def _unquoted(word: str) -> str:
    if len(word) < 2 or word[0] not in "'\"" or word[-1] != word[0]:
        return word
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), word[1:-1])


def _split(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return list(map(str.strip, text.split("," if "," in text else "\t")))
    found = _VALUE.findall(text)
    return [_unquoted(value) for value, _ in found[: [comma for _, comma in found].index("") + 1]]


def _date_format(java: str) -> str:
    def translated(part: re.Match[str]) -> str:
        return part[1] or _DATE_PARTS.get(part[0]) or _DATE_LETTERS.get(part[2], part[0])

    return re.sub(r"'([^']+)'|([A-Za-z])\2*", translated, java)


def _lines(file: IO[str]) -> Lines:
    for number, line in enumerate(file, 1):
        if (
            "%" in line
            and (code := _UNCOMMENTED.match(line))
            and line[code.end() - 1 : code.end()].strip() in ("", "\n")
        ):
            line = code[0]
        if (line := line.strip()) and not line.startswith("%"):
            yield number, line


def _attributes(lines: Lines, source: str) -> list[_Attribute]:
    """Reads up to the first row."""
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if not line.lower().startswith("@attribute"):
            continue
        while "{" in line and "}" not in line and (more := next(lines, None)):  # a long list may be wrapped
            line += more[1]
        if not (found := _ATTRIBUTE.fullmatch(line)) or not (found[2][0] == "{" or found[2].lower() in _TYPES):
            raise InputError(f"Line {number} of {source!r} declares no number, string, date or list of values.")
        name, kind, detail = _unquoted(found[1]), found[2], _unquoted(found[3].strip())
        if kind[0] == "{":
            attributes.append(_Attribute(name, "nominal", tuple(dict.fromkeys(_split(kind[1:-1])))))
        else:
            attributes.append(_Attribute(name, kind.lower(), date_format=_date_format(detail) or "ISO8601"))
    raise InputError(f"{source!r} is not in ARFF format: it has no @attribute lines followed by @data.")


def _row(number: int, line: str, zeros: list[str | None], source: str) -> list[str | None]:
    row: list[str | None]
    if line.endswith("}") and re.search(r",\s*\{[^{},\s]*\}$", line):
        raise InputError(f"Line {number} of {source!r} ends in a weight.", "make the weights an attribute")
    if line.startswith("{"):
        row, pairs = list(zeros), _SPARSE_VALUE.findall(line[1:-1])
        is_whole = line.endswith("}") and not _SPARSE_VALUE.sub("", line[1:-1]).strip()
        if not is_whole or any(int(at) >= len(row) for at, _ in pairs):
            raise InputError(f"Line {number} of {source!r} is not a sparse row of attributes 0 to {len(row) - 1}.")
        for at, value in pairs:
            row[int(at)] = _unquoted(value)
    else:
        row = list(_split(line))
        if len(row) < len(zeros) or any(row[len(zeros) :]):
            raise InputError(
                f"Line {number} of {source!r} has {len(row)} values, but there are {len(zeros)} attributes."
            )
    return [None if value in ("?", "") else value for value in row[: len(zeros)]]


def open_arff(path: Path, layout: Layout) -> Contents:
    def pieces() -> Iterator[Table]:
        with open_text(path, layout.encoding) as file:
            attributes = _attributes(lines := _lines(file), path.name)
            zeros = [attribute.zero for attribute in attributes]
            while some := list(itertools.islice(lines, max(_CELLS_AT_ONCE // len(zeros), 100))):
                columns = zip(*(_row(number, line, zeros, path.name) for number, line in some), strict=True)
                rows = pd.Index([number for number, _ in some], name="line")
                stored = [
                    own.stored(Cells(own.name, pa.array(column, pa.string()), rows))
                    for own, column in zip(attributes, columns, strict=True)
                ]
                yield Table([attribute.name for attribute in attributes], stored, rows)

    return Contents(pieces, decimal=".")
