"""Turning axes into units of work. K and the voting rules cost no further search, and effort no further build."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from nearlab.errors import InputError, check_choice
from nearlab.evaluation import (
    CLASSIFICATION,
    MOST_CONFIGURATIONS,
    REGRESSION,
    SELECTIONS,
    Axes,
    Parameters,
    Scoring,
    SearchSpace,
    choose_scoring,
    combinations,
    first_ks,
    search_spaces,
    voting_rules,
)
from nearlab.models import Recipe, Rule
from nearlab.runs.problem import Problem
from nearlab.runs.settings import Settings
from nearlab.search import BACKENDS, METRICS, REFERENCE, NeighborIndex, UnsupportedError, new_index

MOST_FOLD_ROWS = 20_000_000  # of folds.csv
CURVE = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
_PER_SEARCH = ("effort", "target_recall")  # they reuse one build
_NOT_BACKEND_KEYS = ("metric", "p", "metric_params", "leaf_size", "n_jobs")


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
    def space(self) -> SearchSpace:
        return SearchSpace(self.recipe, self.metric, self.p)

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
    tuned_on: int = 0  # given queries that tune the indexes, and so are not measured

    @cached_property
    def _digest(self) -> str:
        setup, rules = self.setup, [[r.weights, r.ties, r.class_weight, r.epsilon, r.sigma] for r in self.rules]
        space = [setup.recipe.scaling, setup.recipe.reduce, setup.recipe.dims, setup.metric, setup.p]
        described: list[Any] = [
            space,
            setup.backend,
            dict(setup.parameters + self.parameters),
            self.ks,
            rules,
            self.scores[:1],
        ]
        described += [self.tuned_on] if self.tuned_on else []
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
    scoring: Scoring | None  # None without labels

    @property
    def n_configurations(self) -> int:
        return sum(len(search.ks) * max(len(search.rules), 1) for search in self.searches if search.listed)

    def extend(self, ks: tuple[int, ...]) -> list[Search]:
        """Add the same searches for further K."""
        first = self.searches[0].ks
        added = [replace(search, ks=ks) for search in self.searches if search.ks == first]
        self.searches += added
        return added


def _backend_parameters(name: str) -> dict[str, Any]:
    defaults = BACKENDS[check_choice("backend", name, BACKENDS)].defaults()
    return {key: value for key, value in defaults.items() if key not in _NOT_BACKEND_KEYS}


def _backends(settings: Settings) -> list[tuple[str, Parameters, list[Parameters]]]:
    """Each backend build, with the search parameters that reuse it."""
    builds = []
    for backend in settings.axes.backend:
        name, defaults, given = backend.name, _backend_parameters(backend.name), dict(backend.parameters)
        if "target_recall" in given and None not in given.get("effort", (None,)):
            raise InputError("A fixed backend.effort is not tuned, so backend.target_recall would do nothing.")
        if settings.command == "recall" and "effort" not in given:
            given.setdefault("target_recall", CURVE)
        given.setdefault("random_state", (settings.scheme.seed,))
        axes = {key: given.get(key, (default,)) for key, default in defaults.items()}
        per_search = {key: axes.pop(key) for key in _PER_SEARCH if key in axes}
        # A fixed effort has no use for a target.
        fixed = (
            s if dict(s).get("effort") is None else (("effort", dict(s)["effort"]),) for s in combinations(per_search)
        )
        searches = list(dict.fromkeys(fixed))
        builds += [(name, parameters, searches) for parameters in combinations(axes)]
    return builds


def _spaces(axes: Axes, problem: Problem, skipped: list[str]) -> list[SearchSpace]:
    if not axes.metric and axes.p == (2,) and problem.metric:
        if problem.metric not in METRICS:
            raise InputError(f"The file's distance {problem.metric!r} is not one of nearlab's. Set metric.")
        axes = replace(axes, metric=(problem.metric,))
    spaces = search_spaces(axes, problem.dataset, skipped)
    if "select" in axes.reduce and (problem.folds[0].leave_one_out or problem.target is None):
        skipped.append("reduce=select, which needs labels that the test rows have no part in")
        return [space for space in spaces if space.recipe.reduce != "select"]
    return spaces


def make_plan(settings: Settings, problem: Problem) -> Plan:
    axes, skipped = settings.axes, list[str]()
    names = {"classification": CLASSIFICATION, "regression": REGRESSION, "search": ()}[problem.task]
    scoring = choose_scoring(problem.dataset, settings.score, axes.class_weight) if names else None
    scores = tuple(dict.fromkeys([check_choice("score", scoring.score, names), *names])) if scoring else ()
    check_choice("select", settings.select, SELECTIONS)
    deepest = min(fold.deepest(problem.dataset) for fold in problem.folds)
    ks = first_ks(axes, len(problem.dataset), deepest, skipped)
    rules = voting_rules(axes, scoring.class_weights) if scoring else ()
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
            for variant in variants:
                try:
                    setup.index(variant).check_parameters()
                    possible += [Search(setup, variant, depth, rules, scores) for depth in depths]
                except UnsupportedError as error:
                    skipped.append(f"backend={name} with metric={setup.metric}: {error}".rstrip("."))
        if possible and not any(search.setup.is_exact for search in possible):
            reference = Setup(*space, REFERENCE, tuple(_backend_parameters(REFERENCE).items()))
            searches += [Search(reference, (), depth, rules, scores, listed=not names) for depth in depths]
        searches += possible
    skipped = list(dict.fromkeys(skipped))
    if not searches:
        raise InputError(f"Nothing is left to run. Left out: {'; '.join(skipped)}.")
    if problem.tuning_queries is not None:
        searches = [replace(search, tuned_on=len(problem.tuning_queries)) for search in searches]
    return Plan(searches, skipped, deepest, not axes.k and scoring is not None, scoring)
