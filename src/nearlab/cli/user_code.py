"""Importing the classes that a user's configs name."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from nearlab.errors import InputError


def extend_path(folders: Sequence[str]) -> None:
    """They come last, so that a stray `numpy.py` hides nothing."""
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()


def _is_from(name: str, folders: Sequence[str]) -> bool:
    """Whether the module's top package is the one in these folders."""
    top = name.partition(".")[0]
    found, loaded = PathFinder.find_spec(top, list(folders)), getattr(sys.modules.get(top), "__spec__", None)
    return found is not None and loaded is not None and found.origin == loaded.origin


@contextmanager
def importable(folders: Sequence[str]) -> Iterator[None]:
    """Afterwards their modules are forgotten, as a later command in this process may have others of the same name."""
    added, before = [folder for folder in folders if folder not in sys.path], set(sys.modules)
    extend_path(added)
    try:
        yield
    finally:
        for name in [name for name in set(sys.modules) - before if added and _is_from(name, added)]:
            del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _why_missing(module: str, folders: Sequence[str]) -> str:
    top = module.partition(".")[0]
    if not any(Path(folder, f"{top}.py").is_file() for folder in folders) or _is_from(top, folders):
        return ""
    return f" An installed package hides your {top}.py; rename the file." if top in sys.modules else ""


def import_class(path: object, role: str, folders: Sequence[str] = ()) -> type:
    """`role` says whose class it is, as in "backend 'mine'"."""
    module, _, name = str(path).rpartition(".")
    if not module:
        raise InputError(f"The _target_ of {role} must be module.Class, not {path!r}.")
    try:
        kind = getattr(importlib.import_module(module), name)
    except Exception as error:  # the user's module may raise anything
        reason = f"{type(error).__name__}: {error}".rstrip(".")
        raise InputError(f"Cannot import {path}, for {role}: {reason}.{_why_missing(module, folders)}") from None
    if not isinstance(kind, type):
        raise InputError(f"{path}, the _target_ of {role}, is not a class.")
    return kind
