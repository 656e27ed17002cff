"""The target column: whether it holds classes or quantities, and its labels as they were written."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearlab.errors import InputError, check_choice
from nearlab.tables import NUMBER, Column, Spelling, cell_error, cells, read_measure
from nearlab.typing import Array

TASKS = ("auto", "classification", "regression")
_HANDFUL = 10
_LISTED_LABELS = 5


class Target(NamedTuple):
    values: Array  # class codes, −1 where missing; or quantities, NaN where missing
    classes: Array | None
    notes: list[str]
    column: Column | None = None  # how quantities were written

    @property
    def present(self) -> Array:
        return ~np.isnan(self.values) if self.classes is None else self.values >= 0


def read_numbers(column: pd.Series, spelling: Spelling) -> tuple[Column, Array] | None:
    measure = None if isinstance(column.dtype, pd.CategoricalDtype) else read_measure(column, spelling)
    return measure if measure and measure[0].role == NUMBER else None


def _look_like_amounts(distinct: Array, counts: Array) -> bool:
    """Prices repeat because they are rounded. Unlike codes, they are round or of any length, and many occur once."""
    are_round = counts[distinct % 10 == 0].sum() > counts.sum() / 2
    are_sparse = np.ptp(distinct) > 10 * len(distinct) and np.abs(distinct).max() > 10 * np.abs(distinct).min()
    return bool(len(distinct) > 2 * _HANDFUL and (counts == 1).mean() >= 0.1 and (are_round or are_sparse))


def _are_classes(column: pd.Series, numbers: Array) -> bool:
    present = numbers[~np.isnan(numbers)]
    distinct, counts = np.unique(present, return_counts=True)
    if (distinct != np.rint(distinct)).any() or len(distinct) > max(0.45 * len(present), 2 + (len(present) > 5)):
        return False
    if len(distinct) <= _HANDFUL or (distinct[0] == 0 and distinct[-1] == len(distinct) - 1):
        return True
    if _look_like_amounts(distinct, counts):
        return False
    raise InputError(
        f"The target {str(column.name)!r} holds {len(distinct)} whole numbers "
        f"from {distinct[0]:g} to {distinct[-1]:g}, "
        "which could be classes or quantities. Set data.task=classification or data.task=regression."
    )


def _missing_words(others: pd.DataFrame, words: list[str]) -> tuple[str, ...]:
    """NA can be a label, as for North America, unless the file also writes missing numbers that way."""
    suspects = {word for word in words if word.lower() in cells.MISSING_WORDS}
    missing: set[str] = set()
    for _, column in others.items() if suspects else ():
        if cells.is_text(column) and (found := suspects.intersection(column[column.isin(suspects)].unique())):
            rest = pd.to_numeric(
                column[~column.isin(suspects)].head(50).astype("str").str.replace(",", "."), errors="coerce"
            )
            missing |= found if rest.notna().mean() > 0.5 else set()
    return tuple(missing)


def _labels(column: pd.Series, others: pd.DataFrame, spelling: Spelling, match_case: bool) -> Target:
    if column.dtype.kind in "biuf":
        if spelling.missing_numbers and column.dtype.kind != "b":
            column = column.mask(column.isin(spelling.missing_numbers))
        codes, classes = pd.factorize(column, sort=True)
        labels = classes.to_numpy()
        whole = labels.dtype.kind == "f" and (labels == np.rint(labels)).all() and np.abs(labels).max(initial=0) < 2**53
        return Target(codes, labels.astype(np.int64) if whole else labels, [])
    words, positions = cells.distinct_cells(cells.as_text(column))
    written = words.to_pylist()
    numeric = sum(word.lstrip("-").replace(".", "").isdigit() for word in written) >= max(2, len(written) - 2)
    missing = spelling.missing + (cells.MISSING_WORDS if numeric else _missing_words(others, written))
    kept = cells.without_words(words, missing)
    counts = np.bincount(positions[positions >= 0], minlength=len(words))
    spellings = pd.DataFrame({"word": kept.to_pandas(), "key": cells.canonical(kept, match_case).to_pandas()})
    usual = spellings.iloc[np.argsort(-counts, kind="stable")].groupby("key")["word"].transform("first").sort_index()
    notes = []
    if len(changed := usual[usual.notna() & (usual != spellings["word"])]):
        example = f"{spellings['word'][changed.index[0]]!r} counts as {changed.iloc[0]!r}"
        notes.append(f"Labels in two spellings are one class: {example}. data.match_case=true keeps cases apart.")
    if doubtful := [word for word in usual.dropna().unique() if word.lower() in cells.MISSING_WORDS]:
        notes.append(f"{doubtful[0]!r} counts as a class. If it means no label, set data.missing to it.")
    if usual.dropna().str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():  # written back, they look the same
        usual = usual.astype("Int64")
    codes, classes = pd.factorize(usual, sort=True)
    return Target(np.append(codes, -1)[positions], np.array(classes.tolist()), notes)


def read_target(column: pd.Series, others: pd.DataFrame, task: str, spelling: Spelling, match_case: bool) -> Target:
    check_choice("data.task", task, TASKS)
    try:
        measure = None if task == "classification" else read_numbers(column, spelling)
    except InputError as error:
        fix = "data.task=classification if it holds classes"
        raise InputError(
            str(error).replace("data.categorical to the column's name if it holds categories", fix)
        ) from None
    described, numbers = measure or (None, None)
    if task == "regression" and numbers is None:
        words = pd.to_numeric(column, errors="coerce").isna().to_numpy()
        raise cell_error(column, int(np.argmax(words)), "is not a number, so data.task cannot be regression.")
    if numbers is not None and (task == "regression" or np.isnan(numbers).all() or not _are_classes(column, numbers)):
        return Target(numbers, None, [], described)
    return _labels(column, others, spelling, match_case)


def relabelled(target: Target, classes: Array, match_case: bool) -> tuple[Array, Array]:
    """Another file's codes in terms of `classes`, which are returned with any new ones at the end."""
    assert target.classes is not None
    labels = classes.tolist()
    own, others = (cells.as_text(pd.Series(part, dtype=object)) for part in (labels, target.classes.tolist()))
    exact, loose = (
        {word: code for code, word in enumerate(words.to_pylist())} for words in (own, cells.canonical(own, match_case))
    )
    codes = []
    for word, key in zip(others.to_pylist(), cells.canonical(others, match_case).to_pylist(), strict=True):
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
            f"The training labels are {_listed(known)}. Write them the same way in both files."
        )
    return [f"Rows of {source} with a label that training never saw ({unseen}): {n_unseen:,}. They count as errors."]
