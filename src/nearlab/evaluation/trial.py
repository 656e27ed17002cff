"""One index on one fold: a single search, scored for every K and voting rule."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.base import clone

from nearlab.evaluation.folds import BLOCKS
from nearlab.evaluation.scores import SCORES, Predictions, Score
from nearlab.models import (
    Dataset,
    NeighborTable,
    Recipe,
    Retriever,
    Rule,
    Votes,
    label_free_parts,
    own_rows_among,
    preprocess,
    voting_rows,
)
from nearlab.search import Neighborhoods, NeighborIndex
from nearlab.typing import Array

_SHARES_AT_ONCE = 2**23


@dataclass
class Scored:
    """Arrays over configurations: every K of the first rule, then of the next."""

    scores: dict[str, Array]
    predictions: Array = field(default_factory=lambda: np.empty((0, 0)))  # (configurations, test rows)
    influence: Array = field(default_factory=lambda: np.empty((0, 0)))  # (configurations, blocks)


class Trial:
    def __init__(
        self,
        train: Dataset,
        test: Dataset,
        recipe: Recipe,
        index: NeighborIndex,
        rule: Rule,
        tuning_queries: Array | None = None,
        tested: Array | None = None,
    ) -> None:
        """Fits `index`. `test is train` means leave-one-out. `rule` matters only for rows that it gives no weight.

        In leave-one-out, `tested` may be some of the rows: the recipe is then learned from the others alone.
        """
        kept = voting_rows(train, rule)
        self.test, self.own_rows = test, own_rows_among(kept, len(test)) if test is train else None
        train = train if kept is None else train.take(kept)
        if tested is None or self.own_rows is None:
            preprocessor, rows = preprocess(train, recipe, index)
        else:
            self.test, self.own_rows = test.take(tested), self.own_rows[tested]
            preprocessor = preprocess(train.take(np.setdiff1d(np.arange(len(train)), self.own_rows)), recipe, index)[0]
            rows = preprocessor.transform(train.matrix, index.n_jobs)
        start = time.perf_counter()
        if tuning_queries is not None and index.has_knob() and index.effort is None:
            index.fit(rows, queries=preprocessor.transform(tuning_queries), copy=False)
        else:
            index.fit(rows, copy=False)
        self.fit_seconds, self.search_seconds = time.perf_counter() - start, 0.0
        self.retriever = Retriever(train, preprocessor, index)
        self.queries = rows if train is self.test else self.retriever.transform(self.test.matrix)

    @property
    def indexes(self) -> list[NeighborIndex]:
        return [self.retriever.index]

    def _timed(self, blocks: Iterable[Neighborhoods]) -> Iterator[Neighborhoods]:
        self.search_seconds, start = 0.0, time.perf_counter()
        for block in blocks:
            self.search_seconds += time.perf_counter() - start
            yield block
            start = time.perf_counter()

    def neighborhoods(self, depth: int, rules: Sequence[Rule]) -> Iterator[Neighborhoods]:
        return self._timed(self.retriever.search(self.queries, depth, [rule.ties for rule in rules], self.own_rows))

    def tabulate(
        self, blocks: Iterable[Neighborhoods], depth: int, rules: Sequence[Rule]
    ) -> dict[str, list[NeighborTable]]:
        ties = sorted({rule.ties for rule in rules})
        return self.retriever.tabulate(blocks, (len(self.queries), depth), ties, self.own_rows)

    def search(self, depth: int, rules: Sequence[Rule]) -> dict[str, list[NeighborTable]]:
        return self.tabulate(self.neighborhoods(depth, rules), depth, rules)

    def distances(self, depth: int) -> Array:
        """For rows without targets: only the search."""
        start = time.perf_counter()
        distances, _ = self.retriever.index.search(self.queries, depth)
        self.search_seconds = time.perf_counter() - start
        return distances

    def predictions(self, tables: list[NeighborTable], rule: Rule, ks: Array, shares: bool) -> list[Predictions]:
        """For each output."""
        outputs, threads = [], self.retriever.threads
        for counter, table, truth in zip(self.retriever.counters, tables, self.test.targets.T, strict=True):
            votes = counter.vote(table, rule, ks, self.own_rows, shares, threads)
            n_classes = 0 if counter.classes is None else len(counter.classes)
            outputs.append(Predictions(votes, truth, self.test.row_weights, n_classes, threads))
        return outputs

    def score(
        self,
        tables: dict[str, list[NeighborTable]],
        ks: Sequence[int],
        rules: Sequence[Rule],
        names: Sequence[str],
        blocks: Array | None = None,
    ) -> Scored:
        """With the test rows' `blocks`, also keep the predictions and the first score's influence."""
        scores = [SCORES[name] for name in names]
        shares = any(score.needs_probabilities for score in scores)
        found: list[Scored] = []
        for rule, alike in itertools.groupby(rules, lambda rule: replace(rule, threshold=None)):
            # Thresholds decide on the same votes. Rules come one after the other, so each is scored for all K first.
            group = list(alike)
            step = max(1, _SHARES_AT_ONCE // int(tables[rule.ties][0].spans[:, 2].sum()))
            parts: list[list[Scored]] = [[] for _ in group]
            for start in range(0, len(ks), step):
                some = np.array(ks[start : start + step])
                outputs = self.predictions(tables[rule.ties], rule, some, shares or group != [rule])
                for own, each in zip(parts, group, strict=True):
                    decided = [replace(output, votes=output.votes.decided_at(each.threshold)) for output in outputs]
                    own.append(_scored(decided, scores, blocks, None if own is parts[0] else parts[0][-1]))
            found += itertools.chain(*parts)
        return Scored(
            {name: np.concatenate([part.scores[name] for part in found]) for name in names},
            np.concatenate([part.predictions for part in found]),
            np.concatenate([part.influence for part in found]),
        )


class CrossFittedTrial(Trial):
    """Leave-one-out under a recipe that learns from targets. Each part of the rows has one learned without it."""

    def __init__(self, dataset: Dataset, recipe: Recipe, index: NeighborIndex, rule: Rule) -> None:
        self._parts = label_free_parts(dataset, recipe)
        self._trials = [
            Trial(dataset, dataset, recipe, clone(index) if number else index, rule, tested=part)
            for number, part in enumerate(self._parts)
        ]
        self._order = np.argsort(np.concatenate(self._parts))
        first, kept = self._trials[0], voting_rows(dataset, rule)
        self.test, self.own_rows, self.retriever = dataset, own_rows_among(kept, len(dataset)), first.retriever
        self.queries = first.retriever.transform(dataset.matrix)
        self.fit_seconds, self.search_seconds = first.fit_seconds, 0.0

    @property
    def indexes(self) -> list[NeighborIndex]:
        return [trial.retriever.index for trial in self._trials]

    def _joined(self, tables: Sequence[NeighborTable]) -> NeighborTable:
        firsts = np.cumsum([0, *(len(table.labels) for table in tables[:-1])])
        spans = [table.spans + np.array([first, first, 0]) for table, first in zip(tables, firsts, strict=True)]
        distances, _, *entries = map(np.concatenate, zip(*tables, strict=True))
        return NeighborTable(distances[self._order], np.concatenate(spans)[self._order], *entries)

    def search(self, depth: int, rules: Sequence[Rule]) -> dict[str, list[NeighborTable]]:
        found = [trial.search(depth, rules) for trial in self._trials]
        self.search_seconds = sum(trial.search_seconds for trial in self._trials)
        return {ties: list(map(self._joined, zip(*(own[ties] for own in found), strict=True))) for ties in found[0]}


def new_trial(
    train: Dataset, test: Dataset, recipe: Recipe, index: NeighborIndex, rule: Rule, tuning_queries: Array | None = None
) -> Trial:
    if test is train and recipe.is_supervised:
        return CrossFittedTrial(train, recipe, index, rule)
    return Trial(train, test, recipe, index, rule, tuning_queries)


def _scored(outputs: list[Predictions], scores: list[Score], blocks: Array | None, alike: Scored | None) -> Scored:
    """`alike` is of the same probabilities at another threshold."""
    outputs = _as_scored(outputs, scores[0])
    scored = Scored(
        {
            score.name: alike.scores[score.name]
            if alike and score.needs_probabilities
            else np.mean([score(output) for output in outputs], axis=0)
            for score in scores
        }
    )
    if blocks is not None:
        kind = np.min_scalar_type(outputs[0].n_classes) if outputs[0].n_classes else np.float64
        scored.predictions = outputs[0].predicted.astype(kind)
        scored.influence = np.mean([scores[0].block_influence(each, blocks, BLOCKS) for each in outputs], 0)
    return scored


def _as_scored(outputs: list[Predictions], score: Score) -> list[Predictions]:
    """As in scikit-learn, a row with several outputs is accurate only if all of them are right."""
    if len(outputs) == 1 or score is not SCORES["accuracy"]:
        return outputs
    first = outputs[0]
    right = np.logical_and.reduce([output.predicted == output.truth for output in outputs])
    return [Predictions(Votes(right.astype(np.int32), *first.votes[1:]), np.ones_like(first.truth), first.weights, 2)]
