"""Turning axes into units of work. K and the voting rules cost no further search, and effort no further build."""

import hashlib
import inspect
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError, check_choice, suggest
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION
from nearlab.evaluation.selection import SELECTIONS
from nearlab.models.base import resolve_k
from nearlab.models.preprocessing import NUMBER, Recipe
from nearlab.models.weighting import Rule
from nearlab.runs.problem import Problem
from nearlab.runs.settings import Axes, Settings
from nearlab.search.index import NeighborIndex, UnsupportedError
from nearlab.search.metrics import METRICS
from nearlab.search.registry import BACKENDS, REFERENCE, new_index

MOST_CONFIGURATIONS = 200_000
MOST_FOLD_ROWS = 20_000_000  # of folds.csv
CURVE = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
_FIRST_KS = 50
_WIDE = 50  # numeric columns from which cosine is tried too
_IMBALANCE = 10

Parameters = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Setup:
    """One index on each fold."""

    recipe: Recipe
    metric: str
    p: float | None  # only Minkowski has one
    backend: str
    parameters: Parameters = ()

    def index(self, search: Parameters = ()) -> NeighborIndex:
        return new_index(self.backend, metric=self.metric, p=self.p or 2, **dict(self.parameters + search))

    @property
    def is_exact(self) -> bool:
        return BACKENDS[self.backend].is_exact

    @property
    def space(self) -> tuple[Recipe, str, float | None]:
        """Setups with the same space have the same true neighbours."""
        return self.recipe, self.metric, self.p

    def __str__(self) -> str:
        chosen = [
            ("backend", self.backend),
            *self.parameters,
            ("metric", self.metric),
            ("scaling", self.recipe.scaling),
        ]
        chosen += [("reduce", self.recipe.reduce)] * (self.recipe.reduce != "none")
        return " ".join(f"{name}={value}" for name, value in chosen)


@dataclass(frozen=True)
class Search:
    """One search of a setup's index on each fold, as deep as the last of `ks`."""

    setup: Setup
    parameters: Parameters
    ks: tuple[int, ...]
    rules: tuple[Rule, ...]
    scores: tuple[str, ...]  # the deciding one first
    listed: bool = field(default=True, compare=False)  # false for one that only serves a comparison

    @cached_property
    def _digest(self) -> str:
        setup, rules = self.setup, [[r.weights, r.ties, r.class_weight, r.epsilon, r.sigma] for r in self.rules]
        space = [setup.recipe.scaling, setup.recipe.reduce, setup.recipe.dims, setup.metric, setup.p]
        described = [space, setup.backend, dict(setup.parameters + self.parameters), self.ks, rules, self.scores[:1]]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:20]

    def key(self, fold: int) -> str:
        """Names a stored result, so it is part of the run folder's format."""
        return f"{self._digest}-{fold}"


class Unit(NamedTuple):
    """One build on one fold, and the searches that use it."""

    fold: int
    searches: tuple[Search, ...]


def units_of(searches: list[Search], n_folds: int) -> Iterator[Unit]:
    builds: dict[Any, list[Search]] = {}
    for search in searches:  # an index that tunes itself is built differently from one that is told its effort
        builds.setdefault((search.setup, dict(search.parameters).get("effort") is None), []).append(search)
    return (Unit(fold, tuple(shared)) for shared in builds.values() for fold in range(n_folds))


@dataclass
class Plan:
    searches: list[Search]
    skipped: list[str]
    deepest: int  # the largest K that every fold allows
    extends: bool  # k=auto

    @property
    def n_configurations(self) -> int:
        return sum(len(search.ks) * max(len(search.rules), 1) for search in self.searches if search.listed)

    def extend(self, best_k: int, n_rows: int) -> list[Search]:
        """While the best K lies at the edge of the automatic grid, look further."""
        last, first = max(search.ks[-1] for search in self.searches), self.searches[0].ks
        end = min(
            self.deepest, max(2 * last, math.isqrt(n_rows) // 2), max(200, 8 * math.isqrt(n_rows)), 10**8 // n_rows
        )
        if not self.extends or best_k < 0.9 * last or end <= last:
            return []
        ks = tuple(sorted({round(k) for k in np.geomspace(last, end, 11)[1:]} - {last}))
        added = [replace(search, ks=ks) for search in self.searches if search.ks == first]
        self.searches += added
        return added


def _backend_parameters(name: str) -> dict[str, Any]:
    parameters = inspect.signature(BACKENDS[check_choice("backend", name, BACKENDS)]).parameters
    return {key: value.default for key, value in parameters.items() if key not in ("metric", "p", "n_jobs")}


def _combinations(axes: dict[str, tuple[Any, ...]]) -> list[Parameters]:
    if math.prod(map(len, axes.values())) > MOST_CONFIGURATIONS:
        raise InputError(f"Too many combinations of {', '.join(axes)}: the limit is {MOST_CONFIGURATIONS:,}.")
    return [tuple(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _backends(settings: Settings) -> list[tuple[str, Parameters, list[Parameters]]]:
    """Each backend build, with the search parameters that reuse it."""
    given = dict(settings.axes.backend_parameters)
    known = {name: _backend_parameters(name) for name in settings.axes.backend}
    for key in given:
        if not any(key in parameters for parameters in known.values()):
            owners = [name for name in BACKENDS if key in _backend_parameters(name)]
            everything = {other for name in BACKENDS for other in _backend_parameters(name)}
            hint = f"It belongs to backend={','.join(owners)}." if owners else suggest(key, everything)
            raise InputError(f"No chosen backend has the key backend.{key}. {hint}")
    if settings.command == "recall" and "effort" not in given:
        given.setdefault("target_recall", CURVE)
    given.setdefault("random_state", (settings.scheme.seed,))
    builds = []
    for name, defaults in known.items():
        axes = {key: given.get(key, (default,)) for key, default in defaults.items()}
        per_search = {key: axes.pop(key) for key in BACKENDS[name].search_parameters}
        # A fixed effort has no use for a target.
        fixed = (
            s if dict(s).get("effort") is None else (("effort", dict(s)["effort"]),) for s in _combinations(per_search)
        )
        searches = list(dict.fromkeys(fixed))
        builds += [(name, parameters, searches) for parameters in _combinations(axes)]
    return builds


def _rules(axes: Axes, problem: Problem) -> tuple[Rule, ...]:
    if (axes.sigma != (None,) and "gaussian" not in axes.weights) or (
        any(axes.epsilon) and "distance" not in axes.weights
    ):
        raise InputError("sigma applies only to weights=gaussian, and epsilon only to weights=distance.")
    balances = axes.class_weight
    if problem.task == "regression" and set(balances) - {"none"}:
        raise InputError(f"class_weight needs classes, but {problem.target!r} is a regression target.")
    if not balances:
        sizes = np.bincount(problem.dataset.targets[:, 0]) if problem.dataset.classes else np.ones(1)
        balances = ("none", "balanced") if sizes.max() > _IMBALANCE * sizes.min() else ("none",)
    swept = {
        "ties": axes.ties,
        "class_weight": balances,
        "weights": axes.weights,
        "epsilon": axes.epsilon,
        "sigma": axes.sigma,
    }
    rules = (Rule(**dict(combination)) for combination in _combinations(swept))
    plain = (
        replace(
            rule,
            epsilon=rule.epsilon * (rule.weights == "distance"),
            sigma=rule.sigma if rule.weights == "gaussian" else None,
        )
        for rule in rules
    )
    return tuple(dict.fromkeys(plain))


def _spaces(axes: Axes, problem: Problem, skipped: list[str]) -> list[tuple[Recipe, str, float | None]]:
    schema, metrics = problem.dataset.schema, axes.metric
    if not metrics and problem.metric:
        if problem.metric not in METRICS:
            raise InputError(f"The file's distance {problem.metric!r} is not one of nearlab's. Set metric.")
        metrics = (problem.metric,)
    n_numeric = schema.roles.count(NUMBER) if schema else problem.dataset.matrix.shape[1]
    metrics = metrics or (("euclidean", "cosine") if n_numeric >= _WIDE and problem.target else ("euclidean",))
    if axes.p != (2,) and "minkowski" not in metrics:
        raise InputError("p applies only to metric=minkowski.")
    if axes.dims != (None,) and set(axes.reduce) == {"none"}:
        raise InputError("reduce.dims needs reduce=pca or reduce=select.")
    spaces = []
    swept = {"metric": metrics, "p": axes.p, "scaling": axes.scaling, "reduce": axes.reduce, "reduce.dims": axes.dims}
    for metric, p, scaling, reduce, dims in (dict(combination).values() for combination in _combinations(swept)):
        metric = "chebyshev" if metric == "minkowski" and p == math.inf else metric  # JSON has no infinity
        recipe = Recipe(scaling, reduce, None if reduce == "none" else dims)
        if reduce == "select" and (problem.folds[0].leave_one_out or problem.target is None):
            skipped.append("reduce=select, which needs labels that the test rows have no part in")
        else:
            spaces.append((recipe, metric, p if metric == "minkowski" else None))
    return list(dict.fromkeys(spaces))


def _ks(axes: Axes, problem: Problem, deepest: int, skipped: list[str]) -> tuple[int, ...]:
    if not axes.k:
        return tuple(range(1, min(_FIRST_KS, deepest) + 1))
    ks = sorted({resolve_k(k, len(problem.dataset), "k") for k in axes.k})
    if large := [k for k in ks if k > deepest]:
        listed = ", ".join(map(str, large)) if len(large) < 6 else f"{large[0]} to {large[-1]}"
        skipped.append(f"k={listed}, more than the {deepest} rows that a fold can search")
    return tuple(k for k in ks if k <= deepest)


def make_plan(settings: Settings, problem: Problem) -> Plan:
    axes, skipped = settings.axes, list[str]()
    names = {"classification": CLASSIFICATION, "regression": REGRESSION, "search": ()}[problem.task]
    scores = tuple(dict.fromkeys([check_choice("score", settings.score or names[0], names), *names])) if names else ()
    check_choice("select", settings.select, SELECTIONS)
    deepest = min(fold.deepest(problem.dataset) for fold in problem.folds)
    ks, rules = _ks(axes, problem, deepest, skipped), _rules(axes, problem) if names else ()
    # Recall is a promise about one K, so without labels each K gets a search of its own.
    depths = [ks] * bool(ks) if names else [(k,) for k in ks]
    spaces, builds = _spaces(axes, problem, skipped), _backends(settings)

    size = len(spaces) * sum(len(searches) for _, _, searches in builds) * len(ks) * max(len(rules), 1)
    if size > MOST_CONFIGURATIONS or size * len(problem.folds) > MOST_FOLD_ROWS:
        raise InputError(
            f"The plan has {size:,} configurations on {len(problem.folds):,} folds; the limits are "
            f"{MOST_CONFIGURATIONS:,} and {MOST_FOLD_ROWS:,} for their product. "
            f"Give fewer values for k ({len(ks):,} now) or another axis."
        )
    searches: list[Search] = []
    for space in spaces:
        possible = []
        for name, parameters, variants in builds:
            setup = Setup(*space, name, parameters)
            try:
                for variant in variants:
                    setup.index(variant).check_parameters()
                possible += [Search(setup, variant, depth, rules, scores) for depth in depths for variant in variants]
            except UnsupportedError as error:
                skipped.append(f"backend={name} with metric={setup.metric}: {error}".rstrip("."))
        if possible and not any(search.setup.is_exact for search in possible):
            reference = Setup(*space, REFERENCE, tuple(_backend_parameters(REFERENCE).items()))
            searches += [Search(reference, (), depth, rules, scores, listed=not names) for depth in depths]
        searches += possible
    skipped = list(dict.fromkeys(skipped))
    if not searches:
        raise InputError(f"Nothing is left to run. Left out: {'; '.join(skipped)}.")
    return Plan(searches, skipped, deepest, extends=not axes.k)
