"""Operations on whole columns of text."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.typing import Array

Text = Any  # a pyarrow array of strings

MISSING_WORDS = ("na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "?")
NO_NUMBER = (*MISSING_WORDS, "none", "-", "--", "–", "—", ".")  # as categories, these mean something


def as_strings(column: pd.Series) -> Text:
    """Any objects as `str` writes them."""
    strings = column.astype(object).map(str, na_action="ignore").astype(object)  # pandas retypes an empty column
    return pa.array(strings, pa.large_string(), from_pandas=True)


def chunks_of(text: Text) -> list[Text]:
    return text.chunks if isinstance(text, pa.ChunkedArray) else [text]


def offsets_of(chunk: Text) -> memoryview:
    """Where each cell starts in the chunk's buffer, and where the last one ends."""
    offsets = memoryview(chunk.buffers()[1]).cast("B").cast("q" if pa.types.is_large_string(chunk.type) else "i")
    return offsets[chunk.offset : chunk.offset + len(chunk) + 1]


def bytes_of(chunk: Text) -> bytes:
    """All its cells, end to end. Searching these is many times quicker than searching each cell."""
    if not len(chunk) or (data := chunk.buffers()[2]) is None:
        return b""
    offsets = offsets_of(chunk)
    return data[offsets[0] : offsets[-1]].to_pybytes()


def contains(text: Text, *characters: str) -> bool:
    """Any of them."""
    chunks = text.iterchunks() if isinstance(text, pa.ChunkedArray) else [text]
    return any(character.encode() in cells for cells in map(bytes_of, chunks) for character in characters)


def without(text: Text, dropped: Any) -> Text:
    return pc.if_else(dropped, None, text) if pc.any(dropped).as_py() else text


def trimmed(text: Text) -> Text:
    """Null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    return without(text, pc.equal(text, ""))


def without_words(text: Text, words: tuple[str, ...]) -> Text:
    if not words:
        return text
    lowered = pa.array([word.strip().lower() for word in words], text.type)
    return without(text, pc.is_in(pc.utf8_lower(text), lowered))


def is_present(text: Text) -> Array:
    return np.asarray(text.is_valid())


def matches(text: Text, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def positions_in(words: Text, choices: Any) -> Array:
    """−1 for a word that is not among the choices."""
    return np.asarray(pc.index_in(words, pa.array(choices, words.type), skip_nulls=True).fill_null(-1))


def without_final_stop(words: Text) -> Text:
    """Some files end each line with a full stop, or with another format's separator."""
    return pc.replace_substring_regex(words, r"([^.,;|\s])\s*(\.|[,;|]+)$", r"\1")


def canonical(words: Text, match_case: bool = False) -> Text:
    """What two spellings of one category share: 1.0 is 1, and case counts only in codes of one or two letters."""
    words = pa.array(words.to_pandas().str.normalize("NFKC"), words.type) if len(words) < 100_000 else words
    words = pc.replace_substring_regex(words, r"\s+", " ")
    words = pc.replace_substring_regex(words, r"^(-?\d+)[.,]0{1,2}$", r"\1")
    lowered = words if match_case else pc.utf8_lower(words)
    return pc.if_else(pc.or_(pc.greater(pc.utf8_length(words), 2), pc.equal(lowered, "no")), lowered, words)


def label_keys(words: Text, match_case: bool = False) -> Text:
    """The same for all spellings of one label."""
    return canonical(without_final_stop(words), match_case)
