"""Reading a backend's class, and naming the mistakes that are easy to make in writing one."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from nearlab.errors import InputError
from nearlab.search.backend import Backend

_FITTED = frozenset({"space_", "metric_", "columns_", "n_rows_", "n_features_in_", "n_refilled_"})
_UNUSUAL = {
    "metric": "l1",
    "p": 1,
    "n_jobs": 3,
    "metric_params": {},
    "target_recall": 0.5,
    "effort": 3,
    "random_state": 3,
}
_checked: WeakSet[type] = WeakSet()


@lru_cache
def parameter_defaults(kind: type) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for owner in (owner for owner in kind.__mro__ if "__init__" in vars(owner)):
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
        found |= {each.name: each.default for each in named if each.name not in found}
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            break
    return found


def stored_parameters(backend: Backend) -> dict[str, Any]:
    kind: type = type(backend)
    names = sorted(parameter_defaults(kind))
    if lost := [name for name in names if not hasattr(backend, name)]:
        raise InputError(f"{kind.__name__}.__init__ must store its parameter: add self.{lost[0]} = {lost[0]}.")
    return {name: getattr(backend, name) for name in names}


def is_fitted_state(name: str) -> bool:
    """Whether `NeighborIndex`, and not the backend, keeps this attribute."""
    return name in _FITTED or name.startswith("_NeighborIndex__")


def backend_state(backend: Backend) -> dict[str, Any]:
    """The attributes that it has set, besides its parameters."""
    kind: type = type(backend)
    parameters = parameter_defaults(kind)
    return {name: value for name, value in vars(backend).items() if not (name in parameters or is_fitted_state(name))}


def class_path(kind: type) -> str:
    """Ours go by their public names, which stay when modules move."""
    return f"{'nearlab' if kind.__module__.startswith('nearlab.') else kind.__module__}.{kind.__qualname__}"


@lru_cache
def _inherited_names(kind: type) -> frozenset[str]:
    return frozenset(name for base in kind.__mro__ if base.__module__.startswith("nearlab.") for name in vars(base))


def _name_is_taken(kind: type, name: str) -> InputError:
    return InputError(f"{kind.__name__} sets self.{name}, a name that the index already uses. Choose another.")


def _takes(method: Any, n_arguments: int) -> bool:
    try:
        inspect.signature(method).bind(*range(n_arguments))
    except TypeError:
        return False
    return True


def _check_methods(backend: Backend) -> None:
    kind, name = type(backend), type(backend).__name__
    if kind.build is Backend.build and kind.build_from is Backend.build_from:
        raise InputError(f"{name} must have a method build(self, vectors).")
    proposes = kind.propose is not Backend.propose and _takes(backend.propose, 2 + kind.has_knob())
    if not (proposes or kind.verifies_itself()):
        if kind.has_knob():
            raise InputError(f"{name} has an effort_range, so it must have propose(self, vectors, k, effort).")
        raise InputError(f"{name} must have propose(self, vectors, k). To be passed an effort, add effort_range(k).")
    if (kind.serialize is Backend.serialize) != (kind.deserialize is Backend.deserialize):
        raise InputError(f"{name} must have both serialize() and deserialize(data), or neither.")


def _check_shared_arrive(backend: Backend, parameters: dict[str, Any]) -> None:
    """A constructor that dropped one would search by the default metric, whichever was asked for."""
    kind: Any = type(backend)
    for name, value in _UNUSUAL.items():
        if name not in parameters:
            continue
        try:
            arrived = getattr(kind(**parameters | {name: value}), name) == value
        except ValueError:  # it has seen the value, and refuses it
            arrived = True
        except TypeError as error:
            raise InputError(f"{kind.__name__} cannot be made again from its own parameters: {error}.") from None
        if not arrived:
            raise InputError(f"{kind.__name__}.__init__ loses {name}. Pass it on, as in super().__init__(**shared).")


def check_subclass(backend: Backend) -> None:
    kind: type = type(backend)
    for name in _inherited_names(kind).intersection(vars(backend)):
        if inspect.isroutine(getattr(kind, name)):
            raise _name_is_taken(kind, name)
    if kind not in _checked:
        _check_methods(backend)
        _check_shared_arrive(backend, stored_parameters(backend))
        _checked.add(kind)


@contextmanager
def names_protected(backend: Backend) -> Iterator[None]:
    """While it builds, a backend may set any attribute but a parameter, or one of the index's own."""
    kind: type = type(backend)
    state, before = vars(backend), dict(vars(backend))
    taken = _inherited_names(kind).union(parameter_defaults(kind), _FITTED)
    try:
        yield
    finally:
        if changed := sorted(name for name in taken if state.get(name) is not before.get(name)):
            state.clear()
            state.update(before)
            raise _name_is_taken(kind, changed[0])
