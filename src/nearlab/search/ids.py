"""The ids by which users know their rows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.search.growing import Growing
from nearlab.typing import Array

_LARGEST = 2**63 - 2  # the number after it must fit too
_FEWEST_IN_A_MASK = 4


def check_ids(given: Any, name: str) -> Array:
    """One id or a collection, as int64 or as objects that are strings."""
    if isinstance(given, Mapping):
        raise InputError(f"{name} takes a collection of ids, not a mapping. Pass the keys that you mean.")
    if hasattr(given, "__array__"):
        given = np.atleast_1d(given)
        if given.ndim > 1:
            raise InputError(f"{name} must be a flat collection of ids, not of shape {given.shape}.")
        if given.dtype.kind == "i" and given.max(initial=0) <= _LARGEST:
            return given.astype(np.int64)
        given = given.tolist()
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return np.array(items if kinds == {str} else list(map(str, items)), object)
    if kinds & {bool, np.bool_}:
        raise InputError(f"{name} takes ids, not a mask of booleans. Pass ids[mask], or np.flatnonzero(mask).")
    if not all(issubclass(kind, Integral) for kind in kinds):
        odd = [item for item in items if not isinstance(item, Integral | str)]
        raise InputError(f"{name} must be all integers or all strings, but holds {repr(odd[0]) if odd else 'both'}.")
    if not -_LARGEST <= min(items, default=0) <= max(items, default=0) <= _LARGEST:
        raise InputError(f"{name} holds an integer that does not fit 64 signed bits. Pass them as strings.")
    return np.array(items, np.int64)


def _check_new(given: Any, n_rows: int) -> Array:
    if isinstance(given, set | frozenset):
        raise InputError("ids must be in the order of the rows, and a set has no order.")
    ids = check_ids(given, "ids")
    if len(ids) != n_rows:
        raise InputError(f"X has {n_rows:,} rows, but there are {len(ids):,} ids.")
    if n_rows > 1 and len(set(ids) if ids.dtype == object else np.unique(ids)) < n_rows:
        repeated, times = Counter(ids.tolist()).most_common(1)[0]
        raise InputError(f"ids must be distinct, but {repeated!r} is there {times} times.")
    return ids


class _Lookup:
    """The last row that had each id. Only the thread that changes an index uses it."""

    def __init__(self) -> None:
        self._rows: dict[int | str, int] = {}
        self._n_seen = 0

    def rows(self, ids: Array, wanted: Array) -> Array:
        self._rows.update(zip(ids[self._n_seen :].tolist(), range(self._n_seen, len(ids)), strict=True))
        self._n_seen = len(ids)
        return np.array([self._rows.get(each, -1) for each in wanted.tolist()], np.int64)


class Ids(NamedTuple):
    """One for each row, in the order of arrival, removed rows included."""

    size: int
    listed: Growing | None  # None while each row's id is its position
    next_number: int | None  # None where the user gives the ids
    lookup: _Lookup

    @classmethod
    def of(cls, size: int, listed: Array | None, next_number: int | None) -> "Ids":
        return cls(size, None if listed is None else Growing(listed), next_number, _Lookup())

    @classmethod
    def for_rows(cls, n_rows: int, given: Any) -> "Ids":
        return cls.of(n_rows, None, n_rows) if given is None else cls.of(n_rows, _check_new(given, n_rows), None)

    @property
    def values(self) -> Array:
        return np.arange(self.size) if self.listed is None else self.listed.values

    @property
    def are_text(self) -> bool:
        return self.listed is not None and self.listed.values.dtype == object

    def check_kind(self, ids: Array, name: str) -> Array:
        if len(ids) and (ids.dtype == object) != self.are_text:
            kind = "strings" if self.are_text else "integers"
            raise InputError(f"This index's ids are {kind}, but {name} holds {ids[:1].tolist()[0]!r}.")
        return ids

    def of_rows(self, rows: Array) -> Array:
        return rows if self.listed is None else self.listed.values[rows]

    def rows(self, wanted: Array) -> Array:
        """The last row that had each id, or −1."""
        if self.listed is None:
            return np.where((wanted >= 0) & (wanted < self.size), wanted, -1)
        return self.lookup.rows(self.listed.values, wanted)

    def are_among(self, allowed: Array) -> Array:
        """A mask of the rows."""
        if not self.are_text and len(allowed) > _FEWEST_IN_A_MASK and 0 <= allowed.min() <= allowed.max() <= 1:
            raise InputError("allow takes ids, not a mask of zeros and ones. Pass np.flatnonzero(mask).")
        if self.are_text:
            return np.fromiter(map(set(allowed).__contains__, self.values), bool, self.size)
        if self.listed is not None:
            return np.isin(self.listed.values, allowed)
        mask = np.zeros(self.size, bool)
        mask[allowed[(allowed >= 0) & (allowed < self.size)]] = True
        return mask

    def extended(self, n_rows: int, given: Any) -> tuple["Ids", Array]:
        """With those of new rows, which are also returned."""
        number = self.next_number
        if given is not None:
            new = self.check_kind(_check_new(given, n_rows), "ids")
        elif number is None:
            raise InputError("This index was fitted with ids, so new rows need ids too.")
        elif number + n_rows > _LARGEST:
            raise InputError("The row numbers have run out, since a very large id was added. Pass ids.")
        else:
            new = np.arange(number, number + n_rows)
        number = None if number is None else max(number, int(new.max(initial=-1)) + 1)
        is_positional = self.listed is None and given is None
        listed = None if is_positional else (self.listed or Growing(self.values)).extended(new)
        return Ids(self.size + n_rows, listed, number, self.lookup), new

    def forked(self) -> "Ids":
        """For a copy of an index, whose further rows will be others."""
        return self._replace(lookup=_Lookup())

    def only(self, rows: Array) -> "Ids":
        return self if len(rows) == self.size else Ids.of(len(rows), self.of_rows(rows), self.next_number)


def could_be_ids_or_queries(given: Any) -> bool:
    """Unlike the labels that a pipeline hands to each of its steps, which repeat or are fractions."""
    values = np.asarray(given)
    return values.ndim != 1 or (values.dtype.kind != "f" and len(set(values.tolist())) == len(values))
