"""Where data comes from, and how its file is written."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nearlab.errors import InputError, check_count, suggest

ARRAY_SUFFIXES = (".npy", ".npz", ".fvecs", ".bvecs", ".ivecs", ".h5", ".hdf5")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class Layout:
    """None lets the file decide."""

    separator: str | None = None
    encoding: str = "utf-8"
    header: int | None = None  # the line of the column names, from 1; 0 if there are none
    sheet: str | None = None
    known_name: str | None = None  # a column that the header must have
    names_are_data: bool = False  # the row that looks like a header is known not to be one
    lone_numbers: bool = False  # a line such as 5,25 or 500 g is known to be one cell

    def __post_init__(self) -> None:
        if self.header is not None:
            check_count("data.header", self.header, 0, 100_000)
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise InputError(f"data.separator must be one character, or tab, not {self.separator!r}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"Unknown data.encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None


def existing_file(text: str) -> Path:
    path = Path(text) if Path(text).exists() else Path(text).expanduser()
    if path.is_dir():
        raise InputError(f"{text!r} is a folder, not a file.")
    if not path.exists():
        names = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggest(path.name, names)
        raise InputError(f"There is no file {text!r}. {hint if hint.startswith('Did') else ''}".strip())
    if not path.is_file():
        raise InputError(f"{text!r} is not a regular file. Save the data to a file first.")
    return path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each library has its own errors for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            fix = "Save it as UTF-8, or set data.encoding, such as cp1252 or utf-16."
            raise InputError(f"{path.name!r} is not text in the expected encoding. {fix}") from error
        raise InputError(f"{path.name!r} cannot be read: {' '.join(str(error).split())[:300]}") from error
