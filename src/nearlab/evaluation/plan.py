"""Turning axes into units of work. K and the voting rules cost no further search, and effort no further build."""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from nearlab.errors import InputError, suggest
from nearlab.evaluation.folds import Fold
from nearlab.evaluation.grid import (
    EXACT,
    MOST_CONFIGURATIONS,
    Axes,
    BackendAxes,
    Parameters,
    SearchSpace,
    combinations,
    first_ks,
    search_spaces,
    voting_rules,
)
from nearlab.evaluation.own_code import own_modules, source_of
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION, SCORES
from nearlab.evaluation.scoring import Scoring
from nearlab.models import Dataset, Rule, check_two_classes
from nearlab.search import BACKENDS, METRICS, NeighborIndex, UnsupportedError, new_index

MOST_FOLD_ROWS = 20_000_000  # configurations × folds
PER_SEARCH = ("effort", "target_recall")  # they reuse one build
_ONLY_IF_GIVEN = ("metric", "p", "metric_params", "leaf_size", "n_jobs")


def _digest(described: Any) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True, default=repr).encode()).hexdigest()[:20]


@cache
def _code_of(kind: Any) -> str:
    """So that results are not reused once the user has edited a backend."""
    modules = [sys.modules[kind.__module__], *own_modules(kind)]
    return f"{kind.__module__}.{kind.__qualname__} {_digest(list(map(source_of, modules)))}"


@dataclass(frozen=True, eq=False)
class Setup:
    """One index on each fold."""

    space: SearchSpace
    backend: str
    kind: type[NeighborIndex]
    parameters: Parameters = ()

    def index(self, search: Parameters = ()) -> NeighborIndex:
        return new_index(self.kind(**dict(self.parameters + search)), metric=self.space.metric, p=self.space.p or 2)

    @property
    def is_exact(self) -> bool:
        return self.kind.is_exact

    def __str__(self) -> str:
        recipe = self.space.recipe
        chosen = [("backend", self.backend), *self.parameters, ("metric", self.space.metric)]
        chosen += [("scaling", recipe.scaling), *[("reduce", recipe.reduce)] * (recipe.reduce != "none")]
        return " ".join(f"{name}={value}" for name, value in chosen)


@dataclass(frozen=True, eq=False)
class Search:
    """One search of a setup's index on each fold, as deep as the last of `ks`."""

    setup: Setup
    parameters: Parameters
    ks: tuple[int, ...]
    rules: tuple[Rule, ...]
    scores: tuple[str, ...]  # the deciding one first
    listed: bool = True  # false for one that only serves a comparison
    tuned_on: int = 0  # given queries that tune the indexes, and so are not measured
    is_optional: bool = False  # a point of a default recall curve, which ends once it is hopelessly slow

    def __len__(self) -> int:
        """Its configurations: every K of the first rule, then of the next."""
        return len(self.ks) * max(len(self.rules), 1)

    def rule_at(self, place: int) -> Rule:
        return self.rules[place // len(self.ks)]

    def _described(self, *details: Any) -> str:
        """Digests name stored results, so they are part of the run folder's format."""
        setup, (recipe, metric, p) = self.setup, self.setup.space
        space = [recipe.scaling, recipe.reduce, recipe.dims, metric, p, *[recipe.seed] * bool(recipe.seed)]
        extras = [self.tuned_on] * bool(self.tuned_on) + ["optional"] * self.is_optional
        kind: Any = setup.kind
        code = [] if kind in BACKENDS.values() else [_code_of(kind)]
        return _digest([space, setup.backend, dict(setup.parameters + self.parameters), *details, *extras, *code])

    @cached_property
    def key(self) -> str:
        balances = (w if isinstance(w, str) else repr(w) for w in (rule.class_weight for rule in self.rules))
        rules = [[r.weights, r.ties, w, r.epsilon, r.sigma] for r, w in zip(self.rules, balances, strict=True)]
        thresholds = [rule.threshold for rule in self.rules]
        thresholds *= set(thresholds) != {None}
        return self._described(self.ks, rules + thresholds, self.scores[:1])

    @cached_property
    def neighbors_key(self) -> str:
        """Shared by searches whose neighbours are the same as far as they go. Tuning depends on the depth."""
        return self._described(None if self.setup.is_exact else self.ks[-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Search) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Unit(NamedTuple):
    """One build on one fold, and the searches that use it."""

    fold: int
    searches: tuple[Search, ...]


def _silenced(rule: Rule) -> str:
    """A class of weight zero is left out of the index."""
    weights = rule.class_weight if isinstance(rule.class_weight, Mapping) else {}
    return str([label for label, weight in weights.items() if not weight])


def units_of(searches: Sequence[Search], n_folds: int) -> Iterator[Unit]:
    builds: dict[Any, list[Search]] = {}
    for search in searches:  # an index that tunes itself is built differently from one that is told its effort
        is_tuned = dict(search.parameters).get("effort") is None
        builds.setdefault((search.setup, is_tuned, *map(_silenced, search.rules[:1])), []).append(search)
    return (Unit(fold, tuple(shared)) for shared in builds.values() for fold in range(n_folds))


def reference_for(search: Search, searches: Sequence[Search]) -> Search | None:
    """The exact search that an approximate one is compared with."""
    same = (s for s in searches if s.setup.is_exact and s.setup.space == search.setup.space and s.ks == search.ks)
    return next(same, None)


@dataclass
class Plan:
    searches: list[Search]
    skipped: list[str]
    deepest: int  # the largest K that every fold allows
    extends: bool  # whether K is automatic
    scoring: Scoring | None  # None without labels

    @property
    def n_configurations(self) -> int:
        return sum(len(search) for search in self.searches if search.listed)

    def extend(self, ks: tuple[int, ...]) -> list[Search]:
        """Add the same searches for further K."""
        first = self.searches[0].ks
        added = [replace(search, ks=ks) for search in self.searches if search.ks == first]
        self.searches += added
        return added


class _Build(NamedTuple):
    backend: BackendAxes
    parameters: Parameters
    searches: list[Parameters]  # that reuse it


def _builds(backend: BackendAxes, seed: int | None) -> list[_Build]:
    defaults, given = backend.kind.defaults(), dict(backend.parameters)
    if not backend.kind.has_knob():
        defaults = {key: value for key, value in defaults.items() if key not in PER_SEARCH}
    for key in given.keys() - defaults.keys():
        raise InputError(f"backend={backend.name} has no key backend.{key}. {suggest(key, defaults)}")
    if "target_recall" in given and None not in given.get("effort", (None,)):
        raise InputError("A fixed backend.effort is not tuned, so backend.target_recall would do nothing.")
    given = given if seed is None else {"random_state": (seed,)} | given
    axes = {
        key: given.get(key, (value,)) for key, value in defaults.items() if key in given or key not in _ONLY_IF_GIVEN
    }
    if required := [key for key, values in axes.items() if values[0] is inspect.Parameter.empty]:
        raise InputError(f"backend={backend.name} needs a value for backend.{required[0]}.")
    per_search = map(dict, combinations({key: axes.pop(key) for key in PER_SEARCH if key in axes}))
    fixed_or_tuned = (each if each.get("effort") is None else {"effort": each["effort"]} for each in per_search)
    searches = list(dict.fromkeys(tuple(each.items()) for each in fixed_or_tuned))
    return [_Build(backend, parameters, searches) for parameters in combinations(axes)]


def _builds_by_space(
    axes: Axes, dataset: Dataset, seed: int | None, skipped: list[str]
) -> dict[SearchSpace, list[_Build]]:
    """A backend that has a metric of its own keeps it, where no metric is named."""
    builds: dict[SearchSpace, list[_Build]] = {}
    usual = search_spaces(axes, dataset, skipped, seed or 0)
    for backend in axes.backend:
        own = {key: backend.parameters[key] for key in ("metric", "p") if key in backend.parameters}
        spaces = usual
        if own and not axes.metric:
            spaces = search_spaces(
                replace(axes, metric=own.get("metric", ()), p=own.get("p", axes.p)), dataset, skipped, seed or 0
            )
            rest = {key: values for key, values in backend.parameters.items() if key not in own}
            backend = replace(backend, parameters=rest)
        for space in spaces:
            builds.setdefault(space, []).extend(_builds(backend, seed))
    return builds


def _depths(
    ks: tuple[int, ...], rules: Sequence[Rule], space: SearchSpace, skipped: list[str]
) -> list[tuple[tuple[int, ...], tuple[Rule, ...]]]:
    """The K and the rules of each search."""
    if not rules:  # recall is a promise about one K, so without labels each K gets a search of its own
        return [((k,), ()) for k in ks]
    by_rows: dict[str, list[Rule]] = {}
    for rule in rules:
        try:
            rule.check_metric(METRICS[space.metric])
            by_rows.setdefault(_silenced(rule), []).append(rule)
        except UnsupportedError as error:
            skipped.append(str(error).partition(". ")[0])
    return [(ks, tuple(shared)) for shared in by_rows.values() if ks]


def _check_size(size: int, n_folds: int, n_ks: int) -> None:
    if size > MOST_CONFIGURATIONS or size * n_folds > MOST_FOLD_ROWS:
        raise InputError(
            f"The plan has {size:,} configurations on {n_folds:,} folds; the limits are "
            f"{MOST_CONFIGURATIONS:,} and {MOST_FOLD_ROWS:,} for their product. "
            f"Give fewer values for k ({n_ks:,} now) or another axis."
        )


def _check(index: NeighborIndex, dataset: Dataset) -> None:
    index.check_parameters()
    index.check_rows(dataset.matrix)


def make_plan(
    axes: Axes,
    dataset: Dataset,
    folds: Sequence[Fold],
    scoring: Scoring | None,
    seed: int | None = None,
    in_full: bool = False,
    or_exact: bool = False,
) -> Plan:
    """`seed` is for backends that are given none. `in_full` adds the other scores, and exact search to compare with.

    With `or_exact`, exact search runs even where none of the backends can.
    """
    skipped, task = list[str](), CLASSIFICATION if dataset.classes else REGRESSION
    others = (
        name for name, score in SCORES.items() if in_full and score.task == task and score.is_reported_for(dataset)
    )
    scores = tuple(dict.fromkeys([scoring.score, *others])) if scoring else ()
    if axes.threshold != (None,):
        check_two_classes(dataset.classes)
    deepest = min(fold.deepest(dataset) for fold in folds)
    ks = first_ks(axes, len(dataset), deepest, skipped)
    rules = voting_rules(axes, scoring.class_weights) if scoring else ()
    builds = _builds_by_space(axes, dataset, seed, skipped)
    n_searches = sum(len(build.searches) for each in builds.values() for build in each)
    _check_size(n_searches * len(ks) * max(len(rules), 1), len(folds), len(ks))

    searches: list[Search] = []
    for space, own_builds in builds.items():
        possible, depths = [], _depths(ks, rules, space, skipped)
        for backend, parameters, variants in own_builds:
            setup = Setup(space, backend.name, backend.kind, parameters)
            for variant in variants:
                try:
                    _check(setup.index(variant), dataset)
                    possible += [Search(setup, variant, *depth, scores) for depth in depths]
                except UnsupportedError as error:
                    skipped.append(f"backend={backend.name} with metric={space.metric}: {error}".rstrip("."))
        if in_full and (possible or or_exact) and not any(search.setup.is_exact for search in possible):
            reference = Setup(space, EXACT.name, EXACT.kind, _builds(EXACT, seed)[0].parameters)
            try:
                _check(reference.index(), dataset)
                searches += [Search(reference, (), *depth, scores, listed=not scoring) for depth in depths]
            except UnsupportedError as error:
                skipped.append(f"backend={EXACT.name} with metric={space.metric}: {error}".rstrip("."))
        searches += possible
    skipped = list(dict.fromkeys(skipped))
    if not searches:
        raise InputError(f"Nothing is left to run. Left out: {'; '.join(skipped)}.")
    return Plan(list(dict.fromkeys(searches)), skipped, deepest, not axes.k and scoring is not None, scoring)
