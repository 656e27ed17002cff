"""Which data to read, and how."""

import codecs
import re
from dataclasses import dataclass, field, replace

from nearlab.errors import SettingError, check_count

NO_OTHER_CODES = "NaN"  # among the words for a missing cell, it says that no other number stands for one
_CODE = re.compile(r"-?\d+(\.\d*)?")


@dataclass(frozen=True)
class Layout:
    """Where a file keeps its table. None lets the file decide."""

    separator: str | None = None
    encoding: str = "utf-8"
    header: int | None = None  # the line of the column names, from 1; 0 if there are none
    sheet: str | None = None
    known_names: tuple[str, ...] = ()  # columns that the table must have; the first is sought in the header
    names_are_data: bool = False  # the row that looks like a header is known not to be one
    lone_numbers: bool = False  # a line such as 5,25 or 500 g is known to be one cell
    text_names: tuple[str, ...] = ()  # columns of free text, whose cells can look like anything

    def __post_init__(self) -> None:
        if self.header is not None:
            check_count("header", self.header, 0, 100_000, SettingError)
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise SettingError(f"separator must be one character, or tab, not {self.separator!r}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise SettingError(f"encoding {self.encoding!r} is unknown.", "try utf-8, cp1252 or utf-16") from None

    @property
    def known_name(self) -> str:
        return self.known_names[0] if self.known_names else ""


@dataclass(frozen=True)
class Spelling:
    """How a table writes its cells. None lets the cells themselves decide."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()  # besides the usual words
    usual_decimal: str | None = None  # decides for a column that cannot, such as one holding only 1,234
    semicolons: bool = False  # they separate cells where the comma is a decimal mark
    in_sheet: bool = False  # no separator then hints at the decimal mark

    @property
    def missing_numbers(self) -> list[float]:
        """Codes such as -999, which mean "no value" among stored numbers too."""
        return [float(word) for word in self.missing if _CODE.fullmatch(word.strip())]

    @property
    def missing_words(self) -> tuple[str, ...]:
        return tuple(word for word in self.missing if not _CODE.fullmatch(word.strip()))

    @property
    def lists_all_codes(self) -> bool:
        return any(word.strip().lower() == NO_OTHER_CODES.lower() for word in self.missing)

    @property
    def table_decimal(self) -> str | None:
        """What a column of whole numbers would have used."""
        return self.decimal or self.usual_decimal or ("," if self.semicolons else None)


@dataclass(frozen=True)
class DataSettings:
    name: str | None = None
    path: str | None = None
    target: str | None = None
    task: str = "auto"
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    group: str | None = None
    weight: str | None = None
    id: str | None = None
    test: str | None = None
    queries: int = 2000
    match_case: bool = False
    layout: Layout = field(default_factory=Layout)
    spelling: Spelling = field(default_factory=Spelling)

    def expecting(self, *columns: str | None) -> Layout:
        return replace(self.layout, known_names=tuple(filter(None, columns)))

    @property
    def picks_columns(self) -> bool:
        return bool(self.features or self.drop or self.categorical or self.text)

    @property
    def target_is_a_number(self) -> bool:
        """As for a column of an array."""
        return bool(re.fullmatch(r"-?[0-9]+", self.target or ""))
