"""Text cells as numbers and truth values."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.errors import Remedy
from nearlab.tables.column import NumberStyle
from nearlab.tables.settings import Spelling
from nearlab.tables.table import CONVERT, Table, UnclearWord
from nearlab.tables.text import (
    NO_NUMBER,
    Text,
    bytes_of,
    chunks_of,
    contains,
    is_present,
    matches,
    offsets_of,
    positions_in,
    trimmed,
    without,
    without_final_stop,
    without_words,
)
from nearlab.tables.units import column_unit, end_in_units, split_units
from nearlab.typing import Array

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SHORT_TRUTH = {"1": 1.0, "0": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
_OTHER_MARK = {".": ",", ",": "."}
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_TO_FLOATS = pc.CastOptions(pa.float64())
_PROBE = 50  # cells that are tried first, since a failing cast reads all that it is given
_SHORT_CHUNK = 5000
_TELLING_COLUMNS = 50


def has_fractions(values: Array) -> bool:
    return any(np.count_nonzero(np.floor(part) < part) for part in (values[:100], values))


def _spelled_with(decimal: str) -> str:
    mark, group = re.escape(decimal), re.escape(_OTHER_MARK[decimal])
    return rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}|\d*)({mark}\d*)?(e[-+]?\d+)?$"


def _shown_decimal(bare: Text) -> str | None:
    """The mark of most of the cells that can be read in only one way."""
    point, comma, digits = (matches(bare, pattern) for pattern in (_spelled_with("."), _spelled_with(","), r"\d"))
    points, commas = (point & ~comma & digits).sum(), (comma & ~point & digits).sum()
    return None if not points + commas else "." if points >= commas else ","


def clear_decimal(text: Text, spelling: Spelling) -> str | None:
    """The decimal mark of a column that is known to hold numbers, if its cells show one."""
    for part in (text[:100], text) if contains(text, ".") or contains(text, ",") else ():
        marked = without_words(trimmed(part.filter(matches(part, "[.,]")).unique()), spelling.missing)
        if len(marked) and (mark := _shown_decimal(split_units(marked, suffixed=True)[0])):
            return mark
    return None


def _usual_decimal(samples: list[Text], spelling: Spelling) -> str | None:
    columns = [without_words(trimmed(sample.unique()), NO_NUMBER + spelling.missing) for sample in samples]
    bare = [split_units(words, end_in_units(words))[0].cast(pa.large_string()) for words in columns]
    return _shown_decimal(pa.concat_arrays(bare).unique()) if bare else None


def with_usual_decimal(spelling: Spelling, table: Table) -> Spelling:
    """Let the cells that are clear speak for the table."""
    if spelling.decimal:
        return spelling
    columns = islice((cells for cells in table if cells.is_text), 5 * _TELLING_COLUMNS)
    samples = [cells.head(2000).split()[0].strings() for cells in columns]
    has_commas = (contains(sample, ",") and matches(sample, r"\d,\d").any() for sample in samples)
    if not (spelling.semicolons or spelling.in_sheet or any(has_commas)):
        return spelling
    marked = (own for own in samples if (contains(own, ",") or contains(own, ".")) and matches(own, r"[.,]\d").any())
    samples = list(islice(marked, _TELLING_COLUMNS))
    mark = _usual_decimal([sample[:100] for sample in samples], spelling) or _usual_decimal(samples, spelling)
    return replace(spelling, usual_decimal=mark)


def _assumed_decimal(spelling: Spelling, known: NumberStyle | None) -> tuple[str, str]:
    """The mark for cells that show none, and the marks that would then leave a cell like 5.250 in doubt."""
    if shown := spelling.decimal or spelling.usual_decimal:
        return shown, ""
    if known is None or known.decimal is None:
        return (",", ".") if spelling.semicolons else (".", ".," if spelling.in_sheet else ",")
    if known.grouped is None:
        return known.decimal, ""
    if spelling.semicolons and known.decimal == ".":  # the file and the training rows disagree
        return ".", ".,"
    return known.decimal, "" if known.grouped else _OTHER_MARK[known.decimal]


def _cast(text: Text) -> Array:
    return pc.call_function("cast", [text], _TO_FLOATS).to_numpy(zero_copy_only=False)


def _with_points(chunk: Text) -> Text:
    """The marks swapped, in one pass over the bytes."""
    chunk = pa.concat_arrays([chunk]) if chunk.offset else chunk
    valid, offsets, _ = chunk.buffers()
    swapped = pa.py_buffer(bytes_of(chunk).translate(_SWAP_MARKS))
    return pa.Array.from_buffers(chunk.type, len(chunk), [valid, offsets, swapped])


def _without_gaps(chunk: Text) -> Text:
    """Only the cells that end in no digit are looked at, and a new mask over the same cells copies nothing."""
    if chunk.null_count or chunk.offset or not (data := bytes_of(chunk)):
        return _without_any_gaps(chunk)
    ends = np.asarray(offsets_of(chunk))
    last = np.frombuffer(data, np.uint8).take(ends[1:] - ends[0] - 1)
    suspects = np.flatnonzero((last - ord("0") > 9) | (ends[1:] == ends[:-1]))
    valid = np.ones(len(chunk), bool)
    valid[suspects] = is_present(_without_any_gaps(chunk.take(suspects)))
    mask = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(chunk.type, len(chunk), [mask, *chunk.buffers()[1:]])


def _without_any_gaps(chunk: Text) -> Text:
    return without_words(trimmed(chunk), NO_NUMBER)


def _cast_chunks(chunks: list[Text], decimal: str) -> list[Array] | None:
    """Tidying costs more than the cast, so a column gets no more of it than its cells have needed so far."""
    parts: list[Array] = []
    for tidy in (None, _without_gaps, _without_any_gaps):
        try:
            for chunk in chunks[len(parts) :]:
                chunk = tidy(chunk) if tidy else chunk
                parts.append(_cast(_with_points(chunk) if decimal == "," else chunk))
        except pa.ArrowInvalid:
            continue
        return parts
    return None


def plain_numbers(text: Text, spelling: Spelling, known: NumberStyle | None) -> tuple[Array, NumberStyle] | None:
    """What `parse_numbers` would give, at the speed of a cast, if the column holds only bare numbers and gaps."""
    decimal, doubtful = _assumed_decimal(spelling, known)
    if isinstance(text, pa.ChunkedArray) and len(text) < _SHORT_CHUNK * text.num_chunks:  # each chunk costs a call
        text = pa.concat_arrays(text.chunks)
    is_marked = contains(text, decimal)
    if is_marked and decimal in doubtful:
        return None
    text = without_words(trimmed(text), spelling.missing) if spelling.missing_words else text
    chunks = chunks_of(text) or [pa.array([], text.type)]
    if (parts := _cast_chunks([chunks[0][:_PROBE], *chunks], decimal)) is None:
        return None
    values = parts[1] if len(parts) == 2 else np.concatenate(parts[1:])
    return values, NumberStyle(decimal if is_marked else spelling.table_decimal)


def _values(bare: Text, decimal: str) -> Array:
    """NaN for what is no number with that mark."""
    plain = pc.replace_substring(pc.replace_substring(bare, _OTHER_MARK[decimal], ""), ",", ".")
    valid = matches(plain, _PLAIN) & (matches(bare, _spelled_with(decimal)) | matches(bare, "inf"))
    return _cast(without(plain, pa.array(~valid)))


def _fitting_decimal(unclear: Text, stored: Array) -> str | None:
    """The two readings of 3.000 are a thousandfold apart, so often only one is of the size of the stored numbers."""
    if not len(sizes := np.abs(stored[np.abs(stored) > 0])):
        return None
    readings = {mark: np.abs(_values(unclear, mark)) for mark in ".,"}
    fitting = [mark for mark, own in readings.items() if ((own >= sizes.min() / 5) & (own <= sizes.max() * 5)).all()]
    return fitting[0] if len(fitting) == 1 else None


def _decimal(bare: Text, spelling: Spelling, known: NumberStyle | None, stored: Array | None) -> str:
    if shown := spelling.decimal or _shown_decimal(bare):
        return shown
    assumed, doubtful = _assumed_decimal(spelling, known)
    doubtful = ".," if stored is not None and not spelling.usual_decimal else doubtful
    if not doubtful or not (unclear := matches(bare, rf"^[-+]?[1-9]\d{{0,2}}[{doubtful}]\d{{3}}$")).any():
        return assumed
    if stored is not None and (fitting := _fitting_decimal(bare.filter(unclear), stored)):
        return fitting
    remedies = (Remedy("decimal", mark, in_python=CONVERT) for mark in ("comma", "point"))
    raise UnclearWord(int(np.argmax(unclear)), "could have a decimal mark or a thousands separator.", *remedies)


def parse_numbers(
    words: Text, spelling: Spelling, known: NumberStyle | None = None, stored: Array | None = None
) -> tuple[Array, Array, NumberStyle]:
    """The numbers, NaN where there is none; which words are something else; and how the numbers are written.

    `known` is how the training rows of this column were written, and `stored` its cells that are not text.
    """
    words = without_words(words, NO_NUMBER + spelling.missing)
    suffixed = (known is not None and known.unit is not None) or (stored is None and end_in_units(words))
    bare, units = split_units(words, suffixed)
    decimal = _decimal(bare, spelling, known, stored)
    values = _values(bare, decimal) / np.where(matches(words, "%$"), 100, 1)
    if (unreadable := is_present(words) & np.isnan(values)).any():
        return values, unreadable, NumberStyle()
    mark = decimal if matches(bare, "[.,]").any() else spelling.table_decimal
    grouped = bool(matches(bare, re.escape(_OTHER_MARK[decimal])).any())
    return values, unreadable, NumberStyle(mark, grouped, column_unit(units, values, known))


def parse_truths(words: Text, spelling: Spelling, digits: bool = False) -> tuple[Array, Array]:
    """Like `parse_numbers`, for true and false or yes and no; with `digits`, also 1 and 0."""
    words = pc.utf8_lower(without_final_stop(without_words(words, NO_NUMBER + spelling.missing)))
    meanings = _TRUTH | (_SHORT_TRUTH if digits else {})
    found = positions_in(words, list(meanings))
    return np.array([*meanings.values(), np.nan])[found], is_present(words) & (found < 0)
