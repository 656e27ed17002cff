"""Users' backends in a model file. The file only names a class; the caller supplies it, or allows its import."""

import pkgutil
from collections.abc import Iterable

from nearlab.errors import InputError
from nearlab.search import NeighborIndex, class_path

Trusted = str | type[NeighborIndex]


class UntrustedBackendError(InputError):
    """The model uses a backend, `class_path`, that the caller has not allowed."""

    def __init__(self, message: str, class_path: str = "") -> None:
        super().__init__(message)
        self.class_path = class_path


def _is_importable(path: str) -> bool:
    return not (path.startswith(("__main__.", "__mp_main__.")) or "<locals>" in path)


def _short_name(trusted: Trusted) -> str:
    return trusted.rpartition(".")[2] if isinstance(trusted, str) else trusted.__name__


def _is_backend(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, NeighborIndex)


def check_trust(trust: Trusted | Iterable[Trusted] | None) -> list[Trusted]:
    if trust is None:
        return []
    entries: list[Trusted] = list(trust) if isinstance(trust, Iterable) and not isinstance(trust, str) else [trust]
    for entry in entries:
        if not (isinstance(entry, str) or _is_backend(entry)):
            raise InputError(f"trust takes subclasses of NeighborIndex, or their import paths, not {entry!r}.")
    return entries


def _imported(path: str) -> type[NeighborIndex]:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The trusted backend {path!r} cannot be imported ({error}).") from error
    if not _is_backend(found):
        raise InputError(f"The trusted name {path!r} is not a subclass of NeighborIndex.")
    return found


def trusted_class(saved: str, trust: list[Trusted]) -> type[NeighborIndex]:
    """The class that was saved under the path `saved`. Only paths in `trust` are ever imported."""
    namesakes = [entry for entry in trust if _short_name(entry) == _short_name(saved)]
    exact = [entry for entry in namesakes if saved == (entry if isinstance(entry, str) else class_path(entry))]
    for entry in exact or namesakes:
        kind = _imported(entry) if isinstance(entry, str) else entry
        # A class of a script or a function has no lasting path, so its name alone must do.
        if exact or class_path(kind) == saved or not (_is_importable(saved) and _is_importable(class_path(kind))):
            return kind
    way_out = f"trust=[{saved!r}]" if _is_importable(saved) else "the class itself as trust"
    message = f"This file needs the backend {saved!r}, and loading it runs that code. To allow it, pass {way_out}."
    raise UntrustedBackendError(message, saved)
