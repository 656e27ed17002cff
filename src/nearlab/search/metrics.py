"""The metrics. All that differs between them is in `METRICS`, and no other file tests a name."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError, check_choice, check_number
from nearlab.search import costs
from nearlab.search.embedding import (
    Embedder,
    by_angle,
    by_arc,
    by_covariance,
    by_differences,
    by_inverse_covariance,
    by_overlap,
    by_product,
    by_weights,
)
from nearlab.search.places import EARTH_RADIUS, from_degrees, from_radians
from nearlab.typing import Array


class Metric(NamedTuple):
    """Rows pass through `transform` and `embed`, and are then compared by the p-norm."""

    name: str
    p: float = 2.0
    aliases: tuple[str, ...] = ()
    transform: Callable[[Array], Array] | None = None  # of float64 (n, d) rows and queries, each row by itself
    embed: Embedder | None = None
    parameters: tuple[str, ...] = ()  # the keys that `metric_params` may have
    relative_cost: float = 1.0  # of measuring one column
    is_signed: bool = False  # distances may be negative
    takes_sparse: bool = False
    counts_columns: bool = False  # it has no norm, so only a scan can search by it
    is_geographic: bool = False
    # What lets a sweep skip settings that find the same neighbours. False is always safe.
    is_norm: bool = False  # of the rows' difference: a shift changes nothing, and on one column all norms agree
    rotation_invariant: bool = False
    scale_invariant: bool = False  # to each column's unit

    @property
    def takes_p(self) -> bool:
        return "p" in self.parameters

    @property
    def takes_raw_values(self) -> bool:
        """Scaling or mixing the columns would take its meaning away."""
        return self.counts_columns or self.is_geographic

    @property
    def learns_covariance(self) -> bool:
        return self.embed is by_covariance


METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "euclidean", aliases=("l2",), parameters=("w",), takes_sparse=True, is_norm=True, rotation_invariant=True
        ),
        Metric("manhattan", 1.0, aliases=("l1", "cityblock"), parameters=("w",), takes_sparse=True, is_norm=True),
        Metric("cosine", embed=by_angle, takes_sparse=True, rotation_invariant=True),
        Metric(
            "mahalanobis",
            embed=by_covariance,
            parameters=("VI", "V"),
            is_norm=True,
            rotation_invariant=True,
            scale_invariant=True,
        ),
        Metric("minkowski", math.nan, parameters=("p", "w"), relative_cost=costs.ANY_POWER, is_norm=True),
        Metric("chebyshev", math.inf, parameters=("w",), is_norm=True),
        Metric(
            "inner_product",
            aliases=("ip", "dot"),
            embed=by_product,
            takes_sparse=True,
            rotation_invariant=True,
            is_signed=True,
        ),
        Metric("hamming", embed=by_differences, parameters=("packed",), takes_sparse=True, counts_columns=True),
        Metric("jaccard", embed=by_overlap, parameters=("packed",), takes_sparse=True, counts_columns=True),
        Metric("haversine", transform=from_radians, embed=partial(by_arc, 1.0), is_geographic=True),
        Metric("geo", transform=from_degrees, embed=partial(by_arc, EARTH_RADIUS), is_geographic=True),
    )
}
_NAMED_NORMS = {metric.p: metric for metric in map(METRICS.__getitem__, ("manhattan", "euclidean", "chebyshev"))}


def find_metric(name: Any) -> Metric:
    """By its name or an alias. Minkowski's `p` is not yet set."""
    if isinstance(name, str) and name in METRICS:
        return METRICS[name]
    spellings = METRICS | {alias: metric for metric in METRICS.values() for alias in metric.aliases}
    return spellings[check_choice("metric", name, spellings)]


def usual_name(name: Any) -> str:
    return find_metric(name).name


def resolve_metric(name: Any, p: Any = 2, parameters: Any = None) -> Metric:
    """Check a metric with its arguments, and give Minkowski's special cases their own names."""
    metric = find_metric(name)
    if parameters is not None:
        return _with_parameters(metric, p, parameters)
    if metric.takes_p:
        power = check_number("p", p, 1)
        return _NAMED_NORMS.get(power) or metric._replace(p=power)
    if p is not None and p != 2 and p != metric.p:
        raise InputError(f"p={p!r} applies only to metric=minkowski, not to {name}.")
    return metric


def _with_parameters(metric: Metric, p: Any, parameters: Any) -> Metric:
    """scikit-learn's `metric_params`."""
    allowed = metric.parameters
    if not isinstance(parameters, Mapping) or set(parameters) - set(allowed) or set(parameters) >= {"V", "VI"}:
        keys = f"a dictionary with {' or '.join(allowed)}" if allowed else "None"
        given = list(parameters) if isinstance(parameters, Mapping) else parameters
        raise InputError(f"With metric={metric.name}, metric_params must be {keys}, not {given!r}.")
    if p not in (2, None, parameters.get("p", p)):
        raise InputError(f"p={p!r} contradicts metric_params['p']={parameters['p']!r}.")
    metric = resolve_metric(metric.name, parameters.get("p", p))
    if "packed" in parameters:
        if not isinstance(packed := parameters["packed"], bool | np.bool_):
            raise InputError(f"metric_params['packed'] must be True or False, not {packed!r}.")
        embed_bits: Any = metric.embed
        return metric._replace(embed=partial(embed_bits, packed=True), takes_sparse=False) if packed else metric
    arrays = {key: _finite(key, value) for key, value in parameters.items() if key != "p" and value is not None}
    if not arrays:
        return metric
    if "w" in arrays:
        embed = partial(by_weights, arrays["w"])
    else:
        inverse = arrays["VI"] if "VI" in arrays else np.linalg.pinv(arrays["V"], hermitian=True)
        embed = partial(by_inverse_covariance, inverse)
    return metric._replace(embed=embed, takes_sparse=False, rotation_invariant=False, scale_invariant=False)


def _finite(key: str, value: Any) -> Array:
    expected = "one weight for each column, none negative" if key == "w" else "a square matrix of finite numbers"
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    fits = array.ndim == 1 and (array >= 0).all() if key == "w" else array.ndim == 2 and len(array) == array.shape[1]
    if not (fits and np.isfinite(array).all()):
        raise InputError(f"metric_params[{key!r}] must be {expected}.")
    return array
