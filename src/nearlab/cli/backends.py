"""From the chosen backends' configs to their classes and axes."""

import re
from collections.abc import Sequence
from typing import Any

from nearlab.cli.overrides import as_list
from nearlab.cli.schema import PlanConfig
from nearlab.cli.user_code import import_class
from nearlab.errors import InputError, suggest
from nearlab.evaluation import BackendAxes
from nearlab.search import BACKENDS, NeighborIndex

# What a run sets for all of its backends, and by which key.
_SET_BY_THE_RUN = {"metric": "metric", "p": "p", "metric_params": "metric", "n_jobs": "threads"}


def parameter_names(kind: type[NeighborIndex]) -> list[str]:
    """A class without a knob inherits `effort` and `target_recall`, but has no use for them."""
    unused = () if kind.has_knob() else ("effort", "target_recall")
    return [name for name in kind.defaults() if name not in (*_SET_BY_THE_RUN, *unused)]


def backend_class(name: str, target: object, folders: Sequence[str] = ()) -> type[NeighborIndex]:
    kind = import_class(target, f"backend {name!r}", folders)
    if not issubclass(kind, NeighborIndex):
        raise InputError(f"{target}, the _target_ of backend {name!r}, is not a subclass of nearlab.NeighborIndex.")
    if BACKENDS.get(name, kind) is not kind:
        raise InputError(f"The backend {name!r} is nearlab's own. Give the file for {target} another name.")
    return kind


def _refuse(key: str, problem: str, kinds: Sequence[type[NeighborIndex]]) -> InputError:
    if key in _SET_BY_THE_RUN:
        return InputError(f"{problem} It is the same for all backends: set {_SET_BY_THE_RUN[key]}.")
    if owners := [name for name, kind in BACKENDS.items() if key in parameter_names(kind)]:
        return InputError(f"{problem} It belongs to backend={','.join(owners)}.")
    return InputError(f"{problem} {suggest(key, [name for kind in kinds for name in parameter_names(kind)])}")


def _check_factory_strings(indexes: Sequence[Any]) -> None:
    """A first stage such as IVF256 is no index by itself: its string was split at the commas."""
    if len(indexes) > 1 and any(
        re.fullmatch(r"(IVF|IMI|PCA|OPQ|RR|Pad|L2norm)[^,]*|RFlat|Refine\(.*", str(i)) for i in indexes
    ):
        whole = ",".join(map(str, indexes))
        raise InputError(f"backend.index was split at its commas. Quote a factory string: \"backend.index='{whole}'\"")


def _values(key: str, value: Any) -> tuple[Any, ...]:
    values = as_list(value)
    if not values or any(isinstance(each, list | dict) for each in values):
        raise InputError(f"backend.{key} must be a value or a flat list of values, not {value!r}.")
    if key == "index":
        _check_factory_strings(values)
    return tuple(dict.fromkeys(None if (key, each) == ("effort", "auto") else each for each in values))


def backend_axes(config: PlanConfig, folders: Sequence[str] = ()) -> tuple[BackendAxes, ...]:
    """`backend.KEY` overrides the file of each backend that has the parameter. Null is the class's default."""
    kinds = {name: backend_class(name, file["_target_"], folders) for name, file in config.backends.items()}
    shared = {key: value for key, value in config.backend.items() if key != "name"}
    for key, value in shared.items():
        # A null for one of our own backends asks for nothing, whichever are chosen.
        candidates = [*kinds.values(), *(BACKENDS.values() if value is None else ())]
        if not any(key in parameter_names(kind) for kind in candidates):
            raise _refuse(key, f"No chosen backend has the key backend.{key}.", list(kinds.values()))
    chosen = []
    for name, kind in kinds.items():
        names = parameter_names(kind)
        given = {key: value for key, value in config.backends[name].items() if key != "_target_"}
        for key in (key for key in given if key not in names):
            raise _refuse(key, f"The backend {name!r} has no parameter {key}.", [kind])
        given |= {key: value for key, value in shared.items() if key in names}
        axes = {key: _values(key, value) for key, value in given.items() if value is not None}
        chosen.append(BackendAxes(name, kind, axes))
    return tuple(chosen)
