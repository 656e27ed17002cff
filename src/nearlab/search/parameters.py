"""The parameters that all indexes share, and their checks."""

import json
import zlib
from collections.abc import Collection
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from nearlab.errors import InputError, check_count, check_number
from nearlab.search.backend import Backend
from nearlab.search.engine import Engine
from nearlab.search.metrics import METRICS, Metric, resolve_metric
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import is_sparse
from nearlab.search.subclassing import check_subclass, parameter_defaults, stored_parameters
from nearlab.search.threads import check_n_jobs

DEFAULT_RECALL = 0.95
OF_THE_METRIC = ("metric", "p", "metric_params")
_SEARCH_PARAMETERS = ("effort", "target_recall", "n_jobs")  # those that may change without a new `fit`


class UnsupportedError(InputError):
    """Valid settings that this backend cannot combine."""


class Configured(Backend, BaseEstimator):
    """A backend with its parameters, which `NeighborIndex` describes."""

    is_exact: ClassVar[bool] = False
    # For a subclass whose constructor leaves these out.
    metric: str = "minkowski"
    p: float = 2
    n_jobs: int | None = -1
    metric_params: dict[str, Any] | None = None
    target_recall: float = DEFAULT_RECALL
    effort: int | None = None
    random_state: int = 0
    # Once it is fitted.
    space_: Space
    metric_: Metric
    columns_: list[int | str]
    n_rows_: int
    n_features_in_: int

    def __init__(
        self,
        metric: str = "minkowski",
        p: float = 2,
        n_jobs: int | None = -1,
        *,
        metric_params: dict[str, Any] | None = None,
        target_recall: float = DEFAULT_RECALL,
        effort: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.metric, self.p, self.n_jobs, self.metric_params = metric, p, n_jobs, metric_params
        self.target_recall, self.effort, self.random_state = target_recall, effort, random_state

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every parameter with its default, those that a constructor passes on as `**shared` included."""
        kind: type = cls
        return dict(parameter_defaults(kind))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return stored_parameters(self)

    def __repr__(self) -> str:
        changed = [f"{name}={value!r}" for name, value in self.changed_parameters().items()]
        return f"{type(self).__name__}({', '.join(changed)})"

    def changed_parameters(self) -> dict[str, Any]:
        defaults = self.defaults()
        return {name: value for name, value in self.get_params().items() if repr(value) != repr(defaults[name])}

    def new_engine(self, space: Space) -> Engine:
        """The exact search that tunes the backend and completes its answers."""
        return Engine(space)

    def check_parameters(self) -> Metric:
        """Raise `InputError` for settings that no data could make valid."""
        if not self.is_exact:
            check_subclass(self)
        check_n_jobs(self.n_jobs)
        metric = resolve_metric(self.metric, self.p, self.metric_params)
        if metric.counts_columns and not self.is_exact:
            raise UnsupportedError(f"{type(self).__name__} cannot search by {metric.name}; exact search can.")
        if self.supported_norms is not None and metric.p not in self.supported_norms:
            others = ", ".join(
                name for name, other in METRICS.items() if other.p in self.supported_norms and not other.counts_columns
            )
            raise UnsupportedError(f"{type(self).__name__} cannot search by {metric.name}; it has {others}.")
        if self.has_knob():
            check_number("target_recall", self.target_recall, 0, 1, strict=True)
            check_count("random_state", self.random_state, 0, 2**32 - 1)
            if self.effort is not None:
                check_count("effort", self.effort, 1, 2**31 - 1)
        elif self.target_recall != DEFAULT_RECALL or self.effort is not None:
            idle = "target_recall" if self.effort is None else "effort"
            raise InputError(f"{type(self).__name__} has no effort_range to tune, so {idle} would do nothing.")
        return metric

    def check_rows(self, rows: Any) -> None:
        """Raise `UnsupportedError` for rows of a kind that it cannot search."""
        if is_sparse(rows) and not self.is_exact:
            raise UnsupportedError(f"{type(self).__name__} cannot search sparse rows; exact search can.")
        if is_sparse(rows) and not (metric := self.check_parameters()).takes_sparse:
            what = f"metric={metric.name}{' with metric_params' * METRICS[metric.name].takes_sparse}"
            others = ", ".join(name for name, other in METRICS.items() if other.takes_sparse)
            raise UnsupportedError(f"Sparse rows cannot be searched by {what}; they can by {others}.")


def check_one_aim(index: Configured) -> None:
    if index.effort is not None and index.target_recall != DEFAULT_RECALL:
        raise InputError(
            f"effort={index.effort} is not tuned, so target_recall={index.target_recall} would do nothing. "
            "Give one of them."
        )


def _as_text(value: Any) -> str:
    return json.dumps(value, default=lambda value: getattr(value, "tolist", value.__repr__)())


def fingerprint(index: Configured, only: Collection[str] | None = None) -> int:
    """Of the parameters that only `fit` applies. A later release may add one, so none counts at its default."""
    defaults, given = index.defaults(), index.get_params()
    fixed = (name for name in given if name not in _SEARCH_PARAMETERS and (only is None or name in only))
    changed = {name: given[name] for name in fixed if _as_text(given[name]) != _as_text(defaults[name])}
    return zlib.crc32(_as_text(changed).encode())


def search_parameters(index: Configured) -> dict[str, Any]:
    return {name: getattr(index, name) for name in _SEARCH_PARAMETERS}


def describe_rows(index: Configured, space: Space, n_rows: int) -> None:
    """Set the attributes that say what an index, or a backend, is fitted on."""
    index.metric_, index.n_features_in_, index.columns_ = space.coordinates[:3]
    index.space_, index.n_rows_ = space, n_rows


def new_backend(index: Configured, space: Space) -> Configured:
    """Each build has an object of its own, so that searches can go on using the last one meanwhile."""
    parameters = index.get_params()
    backend = type(index)(**parameters)
    backend.__dict__.update(parameters)
    describe_rows(backend, space, space.n_rows)
    return backend
