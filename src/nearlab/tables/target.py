"""The target column: whether it holds classes or quantities, and its labels as they were written."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearlab.errors import InputError, Remedy, SettingError, suggest, with_keys
from nearlab.tables.column import NUMBER, Column, Typed
from nearlab.tables.encoding import read_cells
from nearlab.tables.missing_codes import without_codes
from nearlab.tables.numbers import has_fractions
from nearlab.tables.settings import Spelling
from nearlab.tables.table import Cells, Table, Words
from nearlab.tables.text import MISSING_WORDS, Text, as_strings, contains, label_keys, without_final_stop, without_words
from nearlab.typing import Array

TASKS = ("auto", "classification", "regression")
_HANDFUL = 10
_LISTED_LABELS = 5
_AMOUNT = re.compile(
    r"(price|cost|salary|wage|income|revenue|amount|(?<![a-z])(rent|fare|fee))s?([\W_]+(usd|eur|gbp))?\W*$", re.I
)


class Target(NamedTuple):
    values: Array  # class codes, −1 where missing; or quantities, NaN where missing
    classes: Array | None
    notes: list[str]
    column: Column | None = None  # how quantities were written

    @property
    def present(self) -> Array:
        return ~np.isnan(self.values) if self.classes is None else self.values >= 0


def _look_like_amounts(distinct: Array, counts: Array) -> bool:
    """Prices repeat because they are rounded. Unlike codes, they are round or of any length, and many occur once."""
    are_round = counts[np.isin(distinct % 100, (95, 99)) | (distinct % 10 == 0)].sum() > counts.sum() / 2
    are_sparse = np.ptp(distinct) > 10 * len(distinct) and np.abs(distinct).max() > 10 * np.abs(distinct).min()
    has_a_tail = len(distinct) > 2 * _HANDFUL and (counts == 1).mean() >= 0.1
    are_thousands = len(distinct) > 2 * _HANDFUL and not (distinct % 500).any() and np.ptp(counts) > counts.mean()
    return bool(are_thousands or (has_a_tail and (are_round or are_sparse)))


def _are_classes(numbers: Typed) -> bool | None:
    """None if they could be either."""
    present = numbers.values[~np.isnan(numbers.values)]
    if not len(present) or has_fractions(present):
        return False
    distinct, counts = np.unique(present, return_counts=True)
    if len(distinct) > max(0.45 * len(present), 2 + (len(present) > 5)):
        return False
    is_an_amount = numbers.column.unit or numbers.column.grouped or _AMOUNT.search(numbers.column.name)
    if is_an_amount and len(distinct) > 2 and np.ptp(distinct) > 2 * _HANDFUL:  # and not bands, such as 1 to 4
        return False
    if len(distinct) <= _HANDFUL or (distinct[0] == 0 and distinct[-1] == len(distinct) - 1):
        return True
    return False if is_an_amount or _look_like_amounts(distinct, counts) else None


def _task_question(numbers: Typed) -> InputError:
    distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
    return InputError(
        f"The target {numbers.column.name!r} holds {len(distinct)} whole numbers "
        f"from {distinct[0]:g} to {distinct[-1]:g}, which could be classes or quantities.",
        Remedy("task", "classification"),
        Remedy("task", "regression"),
    )


def _missing_words(table: Table, words: list[str]) -> tuple[str, ...]:
    """NA can be a label, as for North America, unless the file also writes missing numbers that way."""
    suspects = {word for word in words if word.lower() in MISSING_WORDS}
    missing: set[str] = set()
    for cells in table if suspects else ():
        if cells.is_text and any(contains(cells.strings(), word) for word in suspects - missing):
            column = cells.strings().to_pandas().str.strip()
            is_suspect = column.isin(suspects)
            rest = column[~is_suspect].head(50).astype("str").str.replace(",", ".")
            missing |= set(column[is_suspect]) if pd.to_numeric(rest, errors="coerce").notna().mean() > 0.5 else set()
    return tuple(missing)


def _labels(cells: Cells, read: Typed | Words | None, table: Table, spelling: Spelling, match_case: bool) -> Target:
    if cells.dtype.kind in "biuf":
        column = cells.stored
        if spelling.missing_numbers and column.dtype.kind != "b":
            column = column.mask(column.isin(spelling.missing_numbers))
        codes, classes = pd.factorize(column, sort=True)
        labels = classes.to_numpy()
        whole = labels.dtype.kind == "f" and (labels == np.rint(labels)).all() and np.abs(labels).max(initial=0) < 2**53
        return Target(codes, labels.astype(np.int64) if whole else labels, [])
    words, positions = read if isinstance(read, Words) else cells.words()
    written = words.to_pylist()
    numeric = sum(word.lstrip("-").replace(".", "").isdigit() for word in written) >= max(2, len(written) - 2)
    missing = spelling.missing + (MISSING_WORDS if numeric else _missing_words(table, written))
    kept = without_words(words, missing)
    counts = np.bincount(positions[positions >= 0], minlength=len(words))
    spellings = pd.DataFrame({"word": kept.to_pandas(), "key": label_keys(kept, match_case).to_pandas()})
    has_stop = (without_final_stop(words).to_pandas() != words.to_pandas()).to_numpy()
    usual = spellings.iloc[np.lexsort((-counts, has_stop))].groupby("key")["word"].transform("first").sort_index()
    notes = []
    if len(changed := usual[usual.notna() & (usual != spellings["word"])]):
        word, label = spellings["word"][changed.index[0]], changed.iloc[0]
        remedies = [Remedy("match_case", "true", "to keep cases apart")] * (word.lower() == label.lower())
        notes.append(with_keys(f"Labels in two spellings are one class: {word!r} counts as {label!r}.", *remedies))
    if doubtful := [word for word in usual.dropna().unique() if word.lower() in MISSING_WORDS]:
        notes.append(
            with_keys(f"{doubtful[0]!r} counts as a class.", Remedy("missing", doubtful[0], "if it means no label"))
        )
    if usual.dropna().str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():  # written back, they look the same
        usual = usual.astype("Int64")
    codes, classes = pd.factorize(usual, sort=True)
    return Target(np.append(codes, -1)[positions], np.array(classes.tolist()), notes)


def read_target(cells: Cells, table: Table, task: str, spelling: Spelling, match_case: bool) -> Target:
    """`table` shows how the file writes a missing cell."""
    if task not in TASKS:
        raise SettingError(f"task {task!r} is unknown. {suggest(task, TASKS)}")
    are_classes = task == "classification" or (task == "auto" and cells.is_declared_categorical)
    try:
        read = None if are_classes else read_cells(cells, spelling)
    except InputError as error:
        raise error.offering(Remedy("task", "classification", "if it holds classes"), "categorical") from None
    numbers = read if isinstance(read, Typed) and read.column.role == NUMBER else None
    if task == "regression" and numbers is None:
        words = pd.to_numeric(cells.strings().to_pandas(), errors="coerce").isna().to_numpy()
        raise cells.error(int(np.argmax(words)), "is not a number, so the task cannot be regression.")
    if numbers is None or (task == "auto" and _are_classes(numbers)):
        return _labels(cells, read, table, spelling, match_case)
    [quantities], notes = without_codes([numbers], spelling)
    if task == "auto" and _are_classes(quantities) is not False:
        raise _task_question(numbers)
    return Target(quantities.values, None, notes, quantities.column)


def label_text(labels: Array) -> Text:
    return as_strings(pd.Series(labels.tolist(), dtype=object))


def relabelled(target: Target, classes: Array, match_case: bool) -> tuple[Array, Array]:
    """Another file's codes in terms of `classes`, which are returned with any new ones at the end."""
    assert target.classes is not None
    labels = classes.tolist()
    own, others = label_text(classes), label_text(target.classes)
    exact, loose = (
        {word: code for code, word in enumerate(words.to_pylist())} for words in (own, label_keys(own, match_case))
    )
    codes = []
    for word, key in zip(others.to_pylist(), label_keys(others, match_case).to_pylist(), strict=True):
        codes.append(exact.get(word, loose.get(key, len(labels))))
        labels += [word] * (codes[-1] == len(labels))
    return np.array([*codes, -1])[target.values], np.array(labels)


def _listed(labels: Array) -> str:
    more = len(labels) - _LISTED_LABELS
    return ", ".join(repr(str(label)) for label in labels[:_LISTED_LABELS]) + f" and {more:,} more" * (more > 0)


def unseen_label_notes(codes: Array, classes: Array, known: Array, source: str) -> list[str]:
    """For the results of `relabelled`. Where most labels are new, the files spell them differently."""
    if not (n_unseen := int((codes >= len(known)).sum())):
        return []
    unseen = _listed(classes[len(known) :])
    if 2 * n_unseen > len(codes):
        raise InputError(
            f"{n_unseen:,} of the {len(codes):,} rows of {source!r} have labels that training never saw: {unseen}. "
            f"The training labels are {_listed(known)}.",
            "write them the same way in both files",
        )
    return [f"Rows of {source} with a label that training never saw ({unseen}): {n_unseen:,}. They count as errors."]
