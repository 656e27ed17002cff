"""The user's own modules behind a backend: those that workers lack, and whose edits outdate stored results."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType


def source_of(module: ModuleType) -> str:
    with suppress(OSError, TypeError):  # as in a notebook
        return inspect.getsource(module)
    return ""


def _is_own(module: ModuleType) -> bool:
    file, installed = getattr(module, "__file__", None), map(sysconfig.get_path, ("purelib", "platlib", "stdlib"))
    is_ours = module.__name__.partition(".")[0] == "nearlab"
    return bool(file) and not is_ours and not any(map(Path(str(file)).is_relative_to, installed))


def _imported_names(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(source_of(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def own_modules(kind: type) -> list[ModuleType]:
    """The class's module, unless it is installed, and the others like it that it has imported, however indirectly."""
    names, modules = [kind.__module__], []
    for name in names:
        if (module := sys.modules.get(name)) and module not in modules and _is_own(module):
            modules.append(module)
            names += _imported_names(module)
    return modules
