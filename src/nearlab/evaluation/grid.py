"""The grid of configurations and its defaults, for the command line and the CV estimators alike."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.evaluation.selection import choose
from nearlab.models import SUITED_METRICS, Dataset, Recipe, Rule, check_suits, encoded_width, resolve_k
from nearlab.search import (
    METRICS,
    ExactIndex,
    NeighborIndex,
    UnsupportedError,
    differ_by_rounding,
    is_sparse,
    resolve_metric,
    usual_name,
)
from nearlab.tables import NUMBER
from nearlab.typing import Array

MOST_CONFIGURATIONS = 200_000
_FIRST_KS = 50
# What threshold=auto tries. Equal scores go to the first, so those near a half lead.
_THRESHOLDS = sorted(
    [0.005, 0.01, 0.02, 0.03, 0.075, 0.125, *(step / 20 for step in range(1, 20)), 0.97, 0.98, 0.99],
    key=lambda t: abs(t - 0.5),
)
_WIDE = 50  # numeric columns from which cosine is tried too
_TOO_WIDE_TO_RANK = 500  # numeric columns; the two learned scalings then rank them too, and search far fewer
_GAIN = 0.1  # standard errors: a curve that rises less from half the largest K is a plateau

Parameters = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class BackendAxes:
    """A backend, with the values to try for some of its parameters."""

    name: str
    kind: type[NeighborIndex]
    parameters: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


EXACT = BackendAxes("exact", ExactIndex)


@dataclass(frozen=True)
class Axes:
    """An empty axis is chosen by the data."""

    k: tuple[Any, ...] = ()
    weights: tuple[Any, ...] = ("uniform", "distance")
    ties: tuple[str, ...] = ("share",)
    class_weight: tuple[Any, ...] = ()
    epsilon: tuple[float, ...] = (0.0,)
    sigma: tuple[float | None, ...] = (None,)
    threshold: tuple[float | str | None, ...] = (None,)
    metric: tuple[str, ...] = ()
    p: tuple[float, ...] = (2,)
    scaling: tuple[str, ...] = ()
    reduce: tuple[str, ...] = ("none",)
    dims: tuple[int | None, ...] = (None,)
    backend: tuple[BackendAxes, ...] = (EXACT,)
    metric_params: dict[str, Any] | None = None

    @property
    def tunes_a_backend(self) -> bool:
        return any(each.kind.has_knob() and None in each.parameters.get("effort", (None,)) for each in self.backend)


class SearchSpace(NamedTuple):
    """What decides the true neighbours."""

    recipe: Recipe
    metric: str
    p: float | None  # only Minkowski has one

    def describe(self, beside: "SearchSpace") -> str:
        """The keys in which the two differ."""
        own, other = (
            {"metric": s.metric, "p": s.p, "scaling": s.recipe.scaling, "reduce": s.recipe.reduce}
            | {"reduce.dims": s.recipe.dims}
            for s in (self, beside)
        )
        return " ".join(f"{key}={value}" for key, value in own.items() if value not in (other[key], None))


def combinations(axes: Mapping[str, tuple[Any, ...]]) -> list[Parameters]:
    if math.prod(map(len, axes.values())) > MOST_CONFIGURATIONS:
        raise InputError(f"Too many combinations of {', '.join(axes)}: the limit is {MOST_CONFIGURATIONS:,}.")
    return [tuple(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def voting_rules(axes: Axes, class_weights: tuple[Any, ...]) -> tuple[Rule, ...]:
    """`epsilon` and `sigma` multiply only the weights that have them."""
    for name, values, owner in [("sigma", set(axes.sigma) - {None}, "gaussian"), ("epsilon", axes.epsilon, "distance")]:
        if (any(values) or (name == "sigma" and values)) and owner not in axes.weights:
            raise InputError(f"{name} applies only to weights={owner}.")
    rules = {}
    swept = {"ties": axes.ties, "class_weight": class_weights, "weights": axes.weights}
    thresholds = tuple(value for given in axes.threshold for value in (_THRESHOLDS if given == "auto" else [given]))
    swept |= {"epsilon": axes.epsilon, "sigma": axes.sigma, "threshold": thresholds}
    for combination in map(dict, combinations(swept)):
        weights = combination["weights"] = "uniform" if combination["weights"] is None else combination["weights"]
        combination |= {"epsilon": 0.0} if weights != "distance" else {}
        combination |= {"sigma": None} if weights != "gaussian" else {}
        rules[repr(combination)] = Rule(**combination)  # a mapping of class weights has no hash
    return tuple(rules.values())


def _varying_roles(dataset: Dataset) -> list[str]:
    """The roles of the columns that are not constant. A sample will do once it shows two such numbers."""
    if is_sparse(dataset.matrix):  # no scaling applies to them
        return []
    roles = np.array(dataset.schema.roles if dataset.schema else [NUMBER] * dataset.matrix.shape[1])
    for rows in (dataset.matrix[:: 1 + len(dataset) // 200], dataset.matrix):
        low, high = (extreme.reduce(rows, axis=0).astype(np.float64) for extreme in (np.fmin, np.fmax))
        varying = roles[~differ_by_rounding(low, high)].tolist()
        if varying.count(NUMBER) > 1:
            break
    return varying


def _plainest(space: SearchSpace, axes: Axes, varying: list[str], width: int) -> SearchSpace:
    """One name for all spaces that have the same neighbours with the same votes."""
    recipe, metric = space.recipe, resolve_metric(space.metric, space.p or 2, axes.metric_params)
    if recipe.reduce != "none":
        recipe = replace(recipe, dims=recipe.dims or max(1, width // 2))
        if recipe.dims == width and (recipe.reduce == "select" or (metric.is_norm and metric.rotation_invariant)):
            recipe = Recipe(recipe.scaling)
    if recipe.scaling in SUITED_METRICS:
        return SearchSpace(recipe, metric.name, metric.p)
    needs_units = any(axes.epsilon) or axes.sigma != (None,) or any(map(callable, axes.weights))
    if varying == [NUMBER] and metric.is_norm and not needs_units:
        return SearchSpace(replace(recipe, scaling="none"), "euclidean", 2.0)
    if (metric.scale_invariant and recipe.reduce != "pca") or NUMBER not in varying:
        recipe = replace(recipe, scaling="none")
    return SearchSpace(recipe, metric.name, metric.p)


def default_metrics(axes: Axes, dataset: Dataset) -> tuple[str, ...]:
    if axes.p != (2,) or axes.metric_params:
        return ("minkowski",)
    if is_sparse(dataset.matrix):  # rows of text have unit length, so Euclidean distance would add nothing
        return ("cosine", "euclidean") if dataset.targets.size and not dataset.is_text else ("cosine",)
    n_numeric = dataset.schema.roles.count(NUMBER) if dataset.schema else dataset.matrix.shape[1]
    return ("euclidean", "cosine") if n_numeric >= _WIDE and dataset.targets.size else ("euclidean",)


def _scalings_and_metrics(
    axes: Axes, metrics: tuple[str, ...], dataset: Dataset, varying: list[str]
) -> list[tuple[str, str]]:
    """A scaling by rank goes with the metric that suits it, unless the user names both."""
    is_auto = not axes.metric and axes.p == (2,) and not axes.metric_params
    plain = [scaling for scaling in axes.scaling or ("none", "standard") if not (is_auto and scaling in SUITED_METRICS)]
    ranked = [scaling for scaling in axes.scaling if scaling not in plain]
    if (
        not axes.scaling
        and dataset.targets.size
        and axes.reduce == ("none",)
        and len(varying) > 1
        and not axes.metric_params
    ):
        ranked = [scaling for scaling, suited in SUITED_METRICS.items() if is_auto or suited in metrics]
        ranked = [
            scaling for scaling in ranked if scaling != "quantile" or 0 < varying.count(NUMBER) < _TOO_WIDE_TO_RANK
        ]
    unscaled = [metric for metric in metrics if METRICS[metric].takes_raw_values or is_sparse(dataset.matrix)]
    pairs = [
        (scaling, metric)
        for metric in metrics
        for scaling in (["none"] if metric in unscaled and not axes.scaling else plain)
    ]
    return pairs + [(each, SUITED_METRICS[each]) for each in ranked]


def search_spaces(axes: Axes, dataset: Dataset, skipped: list[str], seed: int = 0) -> list[SearchSpace]:
    """Each distinct space once. A value that the user gave, and that is left out, is added to `skipped`."""
    metrics = tuple(map(usual_name, axes.metric)) or default_metrics(axes, dataset)
    for metric, p in itertools.product(metrics, axes.p) if not any(METRICS[name].takes_p for name in metrics) else ():
        resolve_metric(metric, p)  # refuses a p that would do nothing
    for dims in axes.dims if set(axes.reduce) == {"none"} else ():
        Recipe(dims=dims)
    varying, width = _varying_roles(dataset), encoded_width(dataset) if set(axes.reduce) != {"none"} else 0
    spaces: dict[SearchSpace, SearchSpace] = {}
    swept = {"scaling and metric": tuple(_scalings_and_metrics(axes, metrics, dataset, varying)), "p": axes.p}
    for combination in combinations(swept | {"reduce": axes.reduce, "reduce.dims": axes.dims}):
        (scaling, metric), p, reduce, dims = dict(combination).values()
        # JSON has no infinity; and on text, an estimator takes Minkowski's default for cosine.
        if METRICS[metric].takes_p and (p == math.inf or (p == 2 and dataset.is_text)):
            metric = resolve_metric(metric, p).name
        recipe = Recipe(scaling, reduce, None if reduce == "none" else dims, seed * (scaling in SUITED_METRICS))
        if recipe.is_supervised and not dataset.targets.size:
            raise InputError(f"scaling={scaling} is learned from a target, and this command has none.")
        space = SearchSpace(recipe, metric, p if METRICS[metric].takes_p else None)
        try:
            check_suits(dataset, recipe, METRICS[metric])
        except UnsupportedError as error:
            skipped.append(error.cause.rstrip("."))
            continue
        if (recipe.dims or 0) > width:
            skipped.append(f"reduce.dims={dims}, more than the {width} encoded columns")
        elif (first := spaces.setdefault(_plainest(space, axes, varying, width), space)) != space and (
            axes.scaling or first.recipe.scaling == scaling
        ):
            same = first.describe(space) or "the default"
            skipped.append(f"{space.describe(first) or 'a default'}, which here finds the same neighbours as {same}")
    return list(spaces.values())


def first_ks(axes: Axes, n_rows: int, deepest: int, skipped: list[str]) -> tuple[int, ...]:
    """`deepest` is the largest K that every fold allows."""
    if not axes.k:
        return tuple(range(1, min(_FIRST_KS, deepest) + 1))
    ks = sorted({resolve_k(k, n_rows, "k") for k in axes.k})
    if large := [k for k in ks if k > deepest]:
        listed = ", ".join(map(str, large)) if len(large) < 6 else f"{large[0]} to {large[-1]}"
        skipped.append(f"k={listed}, more than the {deepest} rows that a fold can search")
    return tuple(k for k in ks if k <= deepest)


def further_ks(merits: Array, errors: Array, ks: Array, n_rows: int, deepest: int) -> tuple[int, ...]:
    """More K for the automatic grid, while its best lies at the edge and the score is still rising."""
    last, best = int(ks.max()), choose(merits, errors, ks, ks, "best")
    end = min(deepest, max(2 * last, math.isqrt(n_rows) // 2), max(200, 8 * math.isqrt(n_rows)), 10**8 // n_rows)
    if ks[best] < 0.9 * last or end <= last:
        return ()
    gain = merits[best] - np.fmax.reduce(merits[ks <= last // 2], initial=-np.inf)
    if gain <= _GAIN * np.nan_to_num(errors[best]) + 1e-9 * abs(merits[best]):
        return ()
    return tuple(sorted({round(k) for k in np.geomspace(last, end, 11)[1:]} - {last}))
