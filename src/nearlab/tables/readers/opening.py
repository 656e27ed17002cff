"""What all readers share: finding and unpacking a file, and what a reader gives back."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from nearlab.errors import InputError, Remedy, suggest
from nearlab.tables.table import Table


class Contents(NamedTuple):
    """A table that is ready to be read."""

    pieces: Callable[[], Iterator[Table]]  # each call starts from the first row
    header: list[str] | None = None  # the names, or those made up, in a format that leaves the header in doubt
    named: bool = True  # False if they were made up
    semicolons: bool = False
    decimal: str | None = None  # if the format prescribes it
    notes: tuple[str, ...] = ()
    at_once: Callable[[], Iterator[Table]] | None = None  # quicker than `pieces`, where memory need not be bounded


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path.name!r} holds {len(names)} files. Unpack the one that you mean.")
        return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".lz4": pa.input_stream,
    ".zip": _only_member,
}


def open_bytes(path: Path) -> Any:
    return UNPACKERS.get(path.suffix.lower(), pa.input_stream)(path)


def open_text(path: Path, encoding: str, newline: str | None = None) -> IO[str]:
    """Without a byte-order mark."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if is_utf8 else encoding, newline=newline)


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
            remedies = "save it as UTF-8", Remedy("encoding", None, "to its own, such as cp1252 or utf-16")
            raise InputError(f"{path.name!r} is not text in the expected encoding.", *remedies) from error
        raise InputError(f"{path.name!r} cannot be read: {' '.join(str(error).split())[:300]}") from error
