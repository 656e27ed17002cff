"""The one sweep engine: compute a plan's units, extend its K, and rank its configurations.

A run, a CV estimator and the inner folds of the corrected score differ only in how a unit is computed and kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from nearlab.evaluation.folds import BLOCKS, Fold, even_repeats, resampling_blocks
from nearlab.evaluation.grid import further_ks
from nearlab.evaluation.plan import Plan, Search, Unit, units_of
from nearlab.evaluation.scores import SCORES, Score
from nearlab.evaluation.selection import choose, equally_good, fold_error, fold_mean, resampled_error
from nearlab.evaluation.trial import Scored, Trial, new_trial
from nearlab.models import MOST_TESTED, Dataset, Rule, without_repeats
from nearlab.typing import Array


class Work(Protocol):
    def compute(self, units: list[Unit]) -> None: ...

    def finished(self, searches: Sequence[Search]) -> list[Search]:
        """Those of the computed searches that have results."""

    def scored(self, search: Search, fold: int) -> Scored: ...


@dataclass(frozen=True)
class Ranking:
    """Configuration i is place `places[i]` of `searches[i]`."""

    searches: list[Search]
    places: Array
    ks: Array
    families: Array  # the configurations of one family differ only in K
    eligible: Array  # the winner is exact, where any exact search was asked for
    fold_scores: Array  # (folds, configurations)
    errors: Array
    influence: Array  # (configurations, blocks), or no columns where it was not kept

    @property
    def score(self) -> Score:
        return SCORES[self.searches[0].scores[0]]

    @property
    def merits(self) -> Array:
        """Larger is better, and NaN cannot win."""
        return np.where(self.eligible, self.score.direction * fold_mean(self.fold_scores), np.nan)

    def rule(self, row: int) -> Rule:
        return self.searches[row].rule_at(self.places[row])

    def winner(self, select: str) -> int:
        return choose(self.merits, self.errors, self.ks, self.families, select)

    def equally_good_ks(self) -> list[int]:
        return sorted(self.ks[equally_good(self.merits, self.errors, self.families, self.winner("best"))].tolist())


def standard_error(fold_scores: Array, influence: Array, folds: Sequence[Fold]) -> Array:
    """From the spread of the folds where they share out the rows evenly, and otherwise from resampling rows."""
    repeats = even_repeats(folds)
    return fold_error(fold_scores, repeats) if repeats else resampled_error(influence)


def rank(searches: Sequence[Search], work: Work, folds: Sequence[Fold]) -> Ranking:
    fold_scores, influence, families = [], [], []
    numbers: dict[Any, int] = {}
    for search in searches:
        by_fold, total = [], np.zeros(1)
        for scored in (work.scored(search, fold) for fold in range(len(folds))):
            by_fold.append(scored.scores[search.scores[0]])
            total = total + scored.influence
        fold_scores.append(np.array(by_fold))
        influence.append(total / len(folds) if total.size else np.empty((len(search), 0)))
        for rule in search.rules:
            families += [numbers.setdefault((search.setup, search.parameters, id(rule)), len(numbers))] * len(search.ks)
    each = [search for search in searches for _ in range(len(search))]
    listed = np.array([search.listed for search in each])
    exact = listed & np.array([search.setup.is_exact for search in each])
    all_scores, all_influence = np.hstack(fold_scores), np.concatenate(influence)
    return Ranking(
        each,
        np.concatenate([np.arange(len(search)) for search in searches]),
        np.concatenate([np.resize(search.ks, len(search)) for search in searches]),
        np.array(families),
        exact if exact.any() else listed,
        all_scores,
        standard_error(all_scores, all_influence, folds),
        all_influence,
    )


def sweep(plan: Plan, work: Work, folds: Sequence[Fold], n_rows: int) -> Ranking:
    """Compute the plan, and while its K is automatic and the score still rises, extend it."""
    searches = plan.searches
    while True:
        work.compute(list(units_of(searches, len(folds))))
        ranking = rank(work.finished(plan.searches), work, folds)
        ks = further_ks(ranking.merits, ranking.errors, ranking.ks, n_rows, plan.deepest) if plan.extends else ()
        if not ks:
            return ranking
        searches = plan.extend(ks)


class InMemory:
    """Work that is done here and keeps only the scores. `costs` weight the test rows by their class."""

    def __init__(self, dataset: Dataset, folds: Sequence[Fold], costs: Mapping[Any, float] | None = None) -> None:
        self.dataset, self.folds, self.costs = dataset, folds, costs
        self._blocks = None if even_repeats(folds) else resampling_blocks(len(dataset), None, 0)
        self._scored: dict[tuple[Search, int], Scored] = {}

    def compute(self, units: list[Unit]) -> None:
        for number, searches in units:
            fold, first = self.folds[number], searches[0]
            index = first.setup.index(first.parameters)
            trial = new_trial(*fold.apply(self.dataset), first.setup.space.recipe, index, first.rules[0])
            if self.costs is not None and self.dataset.classes:
                factors = Rule(class_weight=self.costs).class_factors(self.dataset.classes[0], np.empty(0))
                trial.test = replace(trial.test, weights=trial.test.row_weights * factors[trial.test.targets[:, 0]])
            for search in searches:
                for own in trial.indexes if search is not first else ():
                    own.set_params(**dict(search.parameters))
                self._scored[search, number] = self._score(trial, search, fold)

    def _score(self, trial: Trial, search: Search, fold: Fold) -> Scored:
        """A K that is too large for this fold scores NaN."""
        is_possible = np.array(search.ks) <= trial.retriever.index.n_rows_ - fold.leave_one_out
        ks, possible = search.ks[: is_possible.sum()], np.resize(is_possible, len(search))
        blocks = None if self._blocks is None else self._blocks[fold.test]
        scores, influence = np.full(len(search), np.nan), np.zeros((len(search), 0 if blocks is None else BLOCKS))
        if ks:
            scored = trial.score(trial.search(ks[-1], search.rules), ks, search.rules, search.scores[:1], blocks)
            scores[possible] = scored.scores[search.scores[0]]
            influence[possible] = 0 if blocks is None else scored.influence
        return Scored({search.scores[0]: scores}, influence=influence)

    def finished(self, searches: Sequence[Search]) -> list[Search]:
        return list(searches)

    def scored(self, search: Search, fold: int) -> Scored:
        return self._scored[search, fold]


def out_of_fold_errors(search: Search, rule: Rule, k: int, dataset: Dataset, folds: Sequence[Fold]) -> Array:
    """Each row's errors and its weight, from as many folds as give enough. In time order, the last tell the most."""
    errors, dataset = [np.empty((0, dataset.targets.shape[1] + 1))], without_repeats(dataset)
    for fold in folds[::-1]:
        if sum(map(len, errors)) < MOST_TESTED and (depth := min(k, fold.deepest(dataset))) > 0:
            trial = new_trial(
                *fold.apply(dataset), search.setup.space.recipe, search.setup.index(search.parameters), rule
            )
            outputs = trial.predictions(trial.search(depth, [rule])[rule.ties], rule, np.array([depth]), shares=False)
            weights = trial.test.row_weights
            errors.append(np.column_stack([*(own.truth - own.predicted[0] for own in outputs), weights])[weights > 0])
    return np.concatenate(errors)


def cross_validate(searches: Sequence[Search], dataset: Dataset, folds: Sequence[Fold]) -> Ranking:
    work = InMemory(dataset, folds)
    work.compute(list(units_of(searches, len(folds))))
    return rank(searches, work, folds)
