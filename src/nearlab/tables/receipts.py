"""Replacing a file that the user named only if nearlab wrote it, for the same purpose, and it is unchanged."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nearlab.errors import InputError
from nearlab.files import replacing


def _receipt_path(path: Path) -> Path:
    name = path.name if len(os.fsencode(path.name)) < 200 else hashlib.sha256(os.fsencode(path.name)).hexdigest()
    return path.with_name(f".{name}.nearlab-receipt")


def _receipt(content: Path, purpose: str) -> bytes:
    with content.open("rb") as file:
        return f"{purpose} sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode()


def check_replaceable(path: Path, purpose: str) -> Path:
    """The file that `path` leads to, if it is new, empty, or just as nearlab wrote it for this purpose."""
    real = Path(os.path.realpath(path))
    if not os.path.lexists(real):
        if not (nearest := next(folder for folder in real.parents if folder.exists())).is_dir():
            raise InputError(f"Cannot write {str(path)!r}: {nearest.name!r} is a file, not a folder.")
        return real
    if not real.is_file():
        raise InputError(f"{str(path)!r} is {'a folder' if real.is_dir() else 'not a regular file'}. Name a file.")
    receipt = _receipt_path(real)
    written = receipt.read_bytes() if receipt.is_file() else b""
    is_ours = written.startswith(f"{purpose} ".encode())
    if real.stat().st_size and not (is_ours and written == _receipt(real, purpose)):
        cause = "has changed since nearlab wrote it" if is_ours else f"exists, and is not known as nearlab's {purpose}"
        raise InputError(f"{str(path)!r} {cause}. Name another file, or delete that one first.")
    return real


@contextmanager
def replacing_own(path: Path, purpose: str) -> Iterator[BinaryIO]:
    """Like `replacing`, for a name that the user gave. A hidden receipt beside the file allows the next replacement."""
    real = check_replaceable(path, purpose)
    real.parent.mkdir(parents=True, exist_ok=True)
    with replacing(real) as file:
        yield file
        file.flush()
        receipt = _receipt(Path(file.name), purpose)
        check_replaceable(real, purpose)  # the work may have taken long enough for someone to save there
    with replacing(_receipt_path(real)) as file:
        file.write(receipt)
