"""Backends by name."""

from typing import Any

from sklearn.base import clone

from nearlab.errors import InputError, check_choice
from nearlab.search.backends.annoy.index import AnnoyIndex
from nearlab.search.backends.exact import ExactIndex
from nearlab.search.backends.faiss.index import FaissIndex
from nearlab.search.backends.partition.index import PartitionIndex
from nearlab.search.index import NeighborIndex
from nearlab.search.metrics import resolve_metric
from nearlab.search.parameters import UnsupportedError

BACKENDS: dict[str, type[NeighborIndex]] = {
    "exact": ExactIndex,
    "partition": PartitionIndex,
    "faiss": FaissIndex,
    "annoy": AnnoyIndex,
}
_UNSET = {"metric": "minkowski", "p": 2, "metric_params": None, "algorithm": "auto", "leaf_size": None, "n_jobs": -1}
_OF_THE_METRIC = {"metric", "p"}


def _is_set(name: str, value: Any) -> bool:
    return name not in _UNSET or not (value is _UNSET[name] or (isinstance(value, str | int) and value == _UNSET[name]))


def new_index(backend: str | NeighborIndex, **parameters: Any) -> NeighborIndex:
    """An unfitted index. An instance is copied, and takes those parameters that it does not set itself."""
    kind = type(backend) if isinstance(backend, NeighborIndex) else BACKENDS[check_choice("backend", backend, BACKENDS)]
    given = {name: value for name, value in parameters.items() if _is_set(name, value)}
    if not isinstance(backend, NeighborIndex) and (kind is ExactIndex or not given):
        return kind(**given)
    defaults = kind.defaults()
    if foreign := [name for name in given if name not in defaults]:
        raise UnsupportedError(f"{kind.__name__} has no parameter {foreign[0]}, so {foreign[0]} would do nothing.")
    if not isinstance(backend, NeighborIndex):
        return kind(**given)
    own = backend.changed_parameters()
    clashes = [name for name in given if name in own and repr(given[name]) != repr(own[name])]
    if _OF_THE_METRIC & set(own) and _OF_THE_METRIC & set(given):  # either may spell the metric its own way
        wanted = resolve_metric(given.pop("metric", "minkowski"), given.pop("p", 2))
        differs = wanted != resolve_metric(backend.metric, backend.p)
        clashes = [name for name in clashes if name not in _OF_THE_METRIC] + ["metric"] * differs
    if clashes:
        raise InputError(f"{clashes[0]} is set both here and in backend={backend!r}. Set it in one place.")
    try:
        return clone(backend).set_params(**given)
    except RuntimeError as error:  # scikit-learn's word for a constructor that changes a parameter
        raise InputError(f"{error}. Store each parameter as it is given.") from None


def backend_name(index: NeighborIndex) -> str | None:
    return next((name for name, kind in BACKENDS.items() if type(index) is kind), None)
