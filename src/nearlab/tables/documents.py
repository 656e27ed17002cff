"""Columns of text as counts of words. A row's cells together are one document."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from nearlab.errors import InputError
from nearlab.search import SparseMatrix
from nearlab.tables.column import Column
from nearlab.tables.table import Cells
from nearlab.tables.text import MISSING_WORDS, trimmed, without_words


def _vectorizer(vocabulary: Sequence[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    # To Python, the vowel signs of Hindi, Tamil, Arabic and others are no letters, and would split every word.
    signs = "".join(sign for sign in map(chr, range(0x300, 0x1B80)) if unicodedata.category(sign).startswith("M"))
    return CountVectorizer(vocabulary=vocabulary, token_pattern=rf"\w[\w{signs}]+")


def documents(columns: Sequence[Cells], missing: tuple[str, ...]) -> list[str]:
    """A missing cell has no words. Accents are composed, since a separate one would split its word."""
    texts = (without_words(trimmed(cells.strings()), MISSING_WORDS + missing) for cells in columns)
    rows = zip(*(text.fill_null("").to_pylist() for text in texts), strict=True)
    return [unicodedata.normalize("NFC", " ".join(cells)) for cells in rows]


def with_vocabulary(columns: Sequence[Column], vocabulary: Iterable[str]) -> list[Column]:
    """The first of a table's text columns keeps the words of them all."""
    return [replace(columns[0], categories=tuple(vocabulary)), *columns[1:]]


def learn_words(texts: Sequence[str], name: str) -> tuple[list[str], SparseMatrix]:
    """The words in alphabetical order, and how often each document has each."""
    vectorizer = _vectorizer()
    if not any(map(vectorizer.build_analyzer(), texts)):
        raise InputError(f"Column {name!r} holds no words of two letters or more, so it cannot be read as text.")
    counts = vectorizer.fit_transform(texts)
    return vectorizer.get_feature_names_out().tolist(), SparseMatrix.of(counts, name)


class WordCounter:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._vectorizer = _vectorizer(vocabulary).fit([])

    def __call__(self, texts: Sequence[str]) -> SparseMatrix:
        """Words outside the vocabulary are passed over."""
        return SparseMatrix.of(self._vectorizer.transform(texts), "The text")

    def unseen(self, texts: Sequence[str]) -> list[str]:
        words_of = self._vectorizer.build_analyzer()
        return sorted({word for text in texts for word in words_of(text)}.difference(self._vectorizer.vocabulary_))
