"""The role of each column, and a table as one matrix of numbers and category codes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearlab.errors import InputError
from nearlab.names import find_columns
from nearlab.search import LARGEST_VALUE, in_pieces, thread_count
from nearlab.tables import cells, dates, roles
from nearlab.tables.cells import NumberStyle, Spelling, UnclearCell
from nearlab.tables.roles import BOOLEAN, CATEGORY, DATE, NUMBER
from nearlab.typing import Array

USED = (NUMBER, BOOLEAN, DATE, CATEGORY)
_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")  # as pandas names them
_STRAY_WORDS = 10


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # one of USED, or why the column is left out
    categories: tuple[str, ...] = ()
    dayfirst: bool | None = None
    decimal: str | None = None  # None if nothing in the fitted table showed a mark
    missing: tuple[str, ...] = ()  # as the user gave them
    grouped: bool | None = None  # whether its numbers had thousands separators; None in a model of format 1
    unit: str | None = None  # "kg", "$" or "%"; "" for bare numbers; None in a model of format 1

    @property
    def style(self) -> NumberStyle:
        return NumberStyle(self.decimal, self.grouped, self.unit)


def number_column(name: str, style: NumberStyle | None = None, missing: tuple[str, ...] = ()) -> Column:
    return Column(name, NUMBER, missing=missing, **(style or NumberStyle())._asdict())


def cell_error(column: pd.Series, position: int, reason: str) -> InputError:
    """`column.index` holds the rows' numbers, and its name says what they count."""
    place = f"{column.index.name or 'row'} {column.index[position]}"
    return InputError(f"Column {str(column.name)!r}, {place}: {str(column.iloc[position])!r} {reason}")


@contextmanager
def _naming_cells(column: pd.Series) -> Iterator[None]:
    try:
        yield
    except UnclearCell as unclear:
        raise cell_error(column, unclear.position, str(unclear)) from None


def _typed_values(column: pd.Series) -> tuple[str, Array] | None:
    if column.dtype.kind == "M":
        return DATE, dates.seconds_of(column)
    if column.dtype.kind == "m":
        return NUMBER, column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    # Numbers that are held as objects have no spelling either: a Decimal 5.250 is never five thousand.
    if column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) in _NUMBER_OBJECTS:
        return BOOLEAN if column.dtype.kind == "b" else NUMBER, column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "c":
        raise cell_error(column, 0, "is a complex number.")
    return None


def _parse(
    column: pd.Series, text: cells.Text, role: str, spelling: Spelling, known: Column | None
) -> tuple[Column, Array, Array]:
    """How the text is written in that role, its values, and its unreadable cells."""
    name = str(column.name)
    with _naming_cells(column):
        if role == DATE:
            values, unreadable, dayfirst = dates.parse_dates(text, spelling, known.dayfirst if known else None)
            return Column(name, DATE, dayfirst=dayfirst, missing=spelling.missing), values, unreadable
        if role == BOOLEAN:
            values, unreadable = cells.parse_truths(text, spelling, digits=known is not None)
            return Column(name, BOOLEAN, missing=spelling.missing), values, unreadable
        values, unreadable, style = cells.parse_numbers(text, spelling, known.style if known else None)
        return number_column(name, style, spelling.missing), values, unreadable


def _stray_error(column: pd.Series, unreadable: Array, role: str, may_be_category: bool) -> InputError:
    fix = "Correct it, or set data.missing to that text to count it as missing"
    fix += ", or data.categorical to the column's name if it holds categories." if may_be_category else "."
    return cell_error(column, int(np.argmax(unreadable)), f"is not a {role}, unlike the rest. {fix}")


def _checked(column: pd.Series, values: Array, spelling: Spelling) -> Array:
    for code in spelling.missing_numbers:
        values = np.where(values == code, np.nan, values)
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > LARGEST_VALUE:
        reason = "is not a finite number. Correct it, or set data.missing to that text to count it as missing."
        raise cell_error(column, int(np.argmax(np.abs(values) > LARGEST_VALUE)), reason)
    return values


def _category_words(text: cells.Text, spelling: Spelling) -> tuple[cells.Text, Array]:
    words, positions = cells.distinct_cells(text)
    return cells.canonical(cells.without_words(words, cells.MISSING_WORDS + spelling.missing)), positions


def _category_codes(words: cells.Text, positions: Array, categories: Sequence[str]) -> Array:
    """NaN where the cell is empty, and −1 where its category is unknown."""
    codes = np.asarray(pc.index_in(words, pa.array(categories, words.type)).fill_null(-1))
    return np.append(np.where(cells.is_present(words), codes, np.nan), np.nan)[positions]


def read_measure(column: pd.Series, spelling: Spelling) -> tuple[Column, Array] | None:
    """A column's description and values, if it holds numbers, dates or truth values."""
    if typed := _typed_values(column):
        role, values = typed[0], _checked(column, typed[1], spelling)
        style = NumberStyle("." if roles.has_fractions(values) else cells.table_decimal(spelling))
        number = number_column(str(column.name), style, spelling.missing)
        return number if role == NUMBER else Column(number.name, role, missing=spelling.missing), values
    text = cells.as_text(column)
    if cells.has_only_words(text, spelling):
        return None
    for role in (NUMBER, DATE, BOOLEAN):
        described, values, unreadable = _parse(column, text, role, spelling, None)
        if not unreadable.any():
            return described, _checked(column, values, spelling)
        n_read, strays = (~np.isnan(values)).sum(), len(text.filter(unreadable).unique())
        many_numbers = len(pd.unique(values)) > 2 * _STRAY_WORDS and strays <= 2
        few_strays = strays <= _STRAY_WORDS or n_read > 10 * unreadable.sum()
        censored = n_read and pc.all(pc.match_substring_regex(text.filter(unreadable), r"^[<>~≤≥]")).as_py()
        if role != BOOLEAN and ((n_read >= unreadable.sum() and few_strays) or many_numbers or censored):
            raise _stray_error(column, unreadable, role, may_be_category=True)
    return None


def _is_identifier(column: pd.Series, spelling: Spelling) -> bool:
    """By its name, whatever mix of digits and letters it holds. Fractions measure something, as a pipe's ID does."""
    head = column.head(1000)
    if not roles.is_named_as_identifier(str(column.name)) or head.nunique() <= 3:
        return False
    try:
        measure = read_measure(head, spelling)
    except InputError:
        return True
    return not (measure and measure[0].role == NUMBER and roles.has_fractions(measure[1]))


def _infer(column: pd.Series, spelling: Spelling, forced: bool, categorical: bool) -> tuple[Column, Array | None]:
    name = str(column.name)
    categorical = categorical or isinstance(column.dtype, pd.CategoricalDtype)
    if not (forced or categorical) and _is_identifier(column, spelling):
        return Column(name, roles.IDENTIFIER), None
    if not categorical and (measure := read_measure(column, spelling)):
        described, values = measure
        if np.isnan(values[0]) and np.isnan(values).all():
            return Column(name, "empty"), None
        if described.role == NUMBER and not forced:
            described = replace(described, role=roles.number_role(name, values))
        return described, values
    words, positions = _category_words(cells.as_text(column), spelling)
    distinct = words.drop_null().unique()
    n_present = int(np.append(cells.is_present(words), False)[positions].sum())
    if not (forced or categorical) and (role := roles.text_role(name, distinct, n_present)) != CATEGORY:
        return Column(name, role), None
    categories = tuple(distinct.sort().to_pylist())
    return Column(name, CATEGORY, categories, missing=spelling.missing), _category_codes(words, positions, categories)


def _clear_convention(column: pd.Series, known: Column, spelling: Spelling) -> str | bool | None:
    """The decimal mark of numbers, or whether the day comes first in dates, where the cells themselves show it."""
    if _typed_values(column):
        return None
    text = cells.as_text(column)
    return dates.clear_day_order(text) if known.role == DATE else cells.clear_decimal(text, spelling)


def _settled(remembered: Mapping[str, Any], shown: Mapping[str, Any], usual: Any = None) -> dict[str, Any]:
    """Each column's convention as far as a new file shows it, else None.

    A column that shows none follows the others where they agree with what it remembers,
    or where they prove the file to be written in another way than the training rows were.
    """
    changed = {value for name, value in shown.items() if remembered[name] not in (None, value)}
    conventions = changed or set(shown.values()) or {usual}
    of_file = next(iter(conventions)) if len(conventions) == 1 else None
    return {
        name: shown.get(name, of_file if changed or own in (None, of_file) else None)
        for name, own in remembered.items()
    }


def column_spellings(
    columns: Sequence[Column], pieces: Iterable[pd.DataFrame], spelling: Spelling, source: str = "X"
) -> dict[str, Spelling]:
    """How to read each of these fitted columns in a new table, the same in all of its pieces."""
    marks = {c.name: c.decimal for c in columns if c.role == NUMBER and spelling.decimal is None}
    orders = {c.name: c.dayfirst for c in columns if c.role == DATE and spelling.dayfirst is None}
    unsettled = [column for column in columns if column.name in marks or column.name in orders]
    shown: dict[str, Any] = {}
    for frame in pieces if unsettled else ():
        positions = find_columns([column.name for column in unsettled], frame.columns.tolist(), source)
        is_text = [dtype.kind in "OUS" for dtype in frame.dtypes]
        pairs = [(position, known) for position, known in zip(positions, unsettled, strict=True) if is_text[position]]
        for position, known in pairs:
            if (convention := _clear_convention(frame.iloc[:, position], known, spelling)) is not None:
                shown[known.name] = convention
        if not (unsettled := [known for _, known in pairs if known.name not in shown]):
            break
    marks = _settled(marks, {name: shown[name] for name in marks.keys() & shown}, spelling.usual_decimal)
    orders = _settled(orders, {name: shown[name] for name in orders.keys() & shown})
    return {
        column.name: Spelling(
            marks.get(column.name, spelling.decimal),
            orders.get(column.name, spelling.dayfirst),
            spelling.missing + column.missing,
            semicolons=spelling.semicolons,
        )
        for column in columns
    }


def encode_column(column: pd.Series, known: Column, spelling: Spelling) -> Array:
    """New cells of a fitted column, in its spelling from `column_spellings`."""
    if known.role == CATEGORY:
        return _category_codes(*_category_words(cells.as_text(column), spelling), known.categories)
    if (typed := _typed_values(column)) and ((typed[0] == DATE) == (known.role == DATE) or column.isna().all()):
        values = _checked(column, typed[1], spelling)
        with _naming_cells(column):
            cells.check_bare_numbers(values, known.style)
        return values
    _, values, unreadable = _parse(column, cells.as_text(column), known.role, spelling, known)
    if unreadable.any():
        raise _stray_error(column, unreadable, known.role, may_be_category=False)
    return _checked(column, values, spelling)


def _stack(columns: list[Array]) -> Array:
    out = np.empty((len(columns[0]), len(columns)))

    def fill(start: int, stop: int) -> None:
        for base in range(start, stop, 4096):  # strided writes stay in the cache
            rows = slice(base, min(base + 4096, stop))
            for position, values in enumerate(columns):
                out[rows, position] = values[rows]

    in_pieces(fill, len(out), out.size * 2e-9 * (len(out) > 50_000), thread_count())
    return out


class Schema:
    """The columns of the table that a model was fitted on, those left out included."""

    def __init__(self, columns: Iterable[Column]) -> None:
        self.columns = tuple(columns)
        self.used = tuple(column for column in self.columns if column.role in USED)
        self.roles = tuple(column.role for column in self.used)
        self.is_plain = all(c.role == NUMBER and not c.missing and "%" not in (c.unit or "") for c in self.used)
        self._plain_names = [column.name for column in self.used] if self.is_plain else None

    def encode(self, frame: pd.DataFrame, spellings: Mapping[str, Spelling] | None = None, source: str = "X") -> Array:
        """The used columns, matched by name, as (rows, columns) float64. NaN marks a missing cell."""
        if spellings is None and frame.columns.tolist() == self._plain_names:
            values = frame.to_numpy()
            if values.dtype.kind in "iuf" and not np.isinf(values).any():
                return values
        positions = find_columns([column.name for column in self.used], frame.columns.tolist(), source)
        spellings = spellings or column_spellings(self.used, [frame], cells.with_usual_decimal(Spelling(), frame))
        pairs = zip(positions, self.used, strict=True)
        return _stack([encode_column(frame.iloc[:, at], known, spellings[known.name]) for at, known in pairs])


def infer_schema(
    frame: pd.DataFrame,
    spelling: Spelling,
    features: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    threads: int | None = None,
) -> tuple[Schema, Array]:
    """Give each column a role, and encode the table.

    `features` names the columns to use, whatever they look like; "*" among them adds the usual ones.
    """
    names = [str(name) for name in frame.columns]
    forced = set(find_columns([name for name in features or () if name != "*"], names))
    as_category = set(find_columns(categorical, names))
    wanted = [p for p in range(len(names)) if features is None or "*" in features or p in forced]
    series = [frame.iloc[:, position] for position in wanted]

    def infer(start: int, stop: int) -> list[tuple[Column, Array | None]]:
        pairs = zip(wanted[start:stop], series[start:stop], strict=True)
        return [_infer(column, spelling, position in forced, position in as_category) for position, column in pairs]

    seconds = len(wanted) * len(frame) * 3e-8 if len(frame) > 5000 else 0.0
    inferred = [pair for piece in in_pieces(infer, len(wanted), seconds, threads or thread_count()) for pair in piece]
    if len(inferred) == 1 and inferred[0][0].role == roles.ROW_NUMBER:  # alone, it is what the user means
        inferred = [(replace(inferred[0][0], role=NUMBER), inferred[0][1])]
    schema = Schema(column for column, _ in inferred)
    if not schema.used:
        reasons = ", ".join(f"{column.name!r} ({column.role})" for column in schema.columns[:8]) or "there are none"
        raise InputError(f"No column can serve as a feature: {reasons}. Name the ones to use in data.features.")
    find_columns([column.name for column in schema.used], names)  # a repeated name could not be matched later
    return schema, _stack([values for column, values in inferred if column.role in USED and values is not None])
