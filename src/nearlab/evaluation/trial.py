"""One index on one fold: a single search, scored for every K and voting rule."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearlab.evaluation.folds import BLOCKS, Fold, resampling_blocks
from nearlab.evaluation.scores import NEED_PROBABILITIES, Scorer, sum_over_blocks
from nearlab.evaluation.selection import resampled_error
from nearlab.models import (
    Dataset,
    NeighborTable,
    Recipe,
    Retriever,
    Rule,
    Votes,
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
    ) -> None:
        """Fits `index`. `test is train` means leave-one-out. `rule` matters only for rows that it gives no weight."""
        kept = voting_rows(train, rule)
        self.test, self.own_rows = test, own_rows_among(kept, len(test)) if test is train else None
        train = train if kept is None else train.take(kept)
        preprocessor, rows = preprocess(train, recipe, index.n_jobs)
        start = time.perf_counter()
        if tuning_queries is not None and index.has_knob() and index.effort is None:
            index.fit(rows, queries=preprocessor.transform(tuning_queries), copy=False)
        else:
            index.fit(rows, copy=False)
        self.fit_seconds, self.search_seconds = time.perf_counter() - start, 0.0
        self.retriever = Retriever(train, preprocessor, index)
        self.queries = rows if train is self.test else self.retriever.transform(self.test.matrix)

    def _timed(self, blocks: Iterable[Neighborhoods]) -> Iterator[Neighborhoods]:
        self.search_seconds, start = 0.0, time.perf_counter()
        for block in blocks:
            self.search_seconds += time.perf_counter() - start
            yield block
            start = time.perf_counter()

    def search(self, depth: int, rules: Sequence[Rule]) -> dict[str, list[NeighborTable]]:
        ties = sorted({rule.ties for rule in rules})
        blocks = self._timed(self.retriever.search(self.queries, depth, ties, self.own_rows))
        return self.retriever.tabulate(blocks, (len(self.queries), depth), ties, self.own_rows)

    def distances(self, depth: int) -> Array:
        """For rows without targets: only the search."""
        start = time.perf_counter()
        distances, _ = self.retriever.index.search(self.queries, depth)
        self.search_seconds = time.perf_counter() - start
        return distances

    def _scorers(self, tables: list[NeighborTable], rule: Rule, ks: Array, names: Sequence[str]) -> list[Scorer]:
        shares, scorers = bool(NEED_PROBABILITIES.intersection(names)), []
        for counter, table, truth in zip(self.retriever.counters, tables, self.test.targets.T, strict=True):
            votes = counter.vote(table, rule, ks, self.own_rows, shares, self.retriever.threads)
            n_classes = 0 if counter.classes is None else len(counter.classes)
            scorers.append(Scorer(votes, truth, self.test.row_weights, n_classes, self.retriever.threads))
        if len(scorers) > 1 and list(names) == ["accuracy"]:  # as in scikit-learn, all outputs must be right
            right = np.logical_and.reduce([scorer.votes.predicted == scorer.truth for scorer in scorers])
            joint = Votes(right.astype(np.int32), *scorers[0].votes[1:])
            return [Scorer(joint, np.ones(len(self.test), np.int64), self.test.row_weights, 2)]
        return scorers

    def score(
        self,
        tables: dict[str, list[NeighborTable]],
        ks: Sequence[int],
        rules: Sequence[Rule],
        names: Sequence[str],
        blocks: Array | None = None,
    ) -> Scored:
        """With the test rows' `blocks`, also keep the predictions and the first score's influence."""
        scores: dict[str, list[Array]] = {name: [] for name in names}
        predictions, influence = [], []
        for rule in rules:
            step = max(1, _SHARES_AT_ONCE // int(tables[rule.ties][0].spans[:, 2].sum()))
            for start in range(0, len(ks), step):
                scorers = self._scorers(tables[rule.ties], rule, np.array(ks[start : start + step]), names)
                for name in names:
                    scores[name].append(np.mean([scorer.score(name) for scorer in scorers], axis=0))
                if blocks is not None:
                    kind = np.min_scalar_type(scorers[0].n_classes) if scorers[0].n_classes else np.float64
                    predictions.append(scorers[0].votes.predicted.astype(kind))
                    influence.append(sum(sum_over_blocks(s.influence(names[0]), blocks, BLOCKS) for s in scorers))
        scored = Scored({name: np.concatenate(parts) for name, parts in scores.items()})
        if blocks is not None:
            scored.predictions, scored.influence = np.concatenate(predictions), np.concatenate(influence) / len(scorers)
        return scored


def cross_validate(
    dataset: Dataset,
    folds: Sequence[Fold],
    recipe: Recipe,
    index: NeighborIndex,
    ks: Sequence[int],
    rules: Sequence[Rule],
    score: str,
    costs: Mapping[Any, float] | None = None,
) -> tuple[Array, Array]:
    """Scores as (folds, rules, ks), NaN where K is too large; and on a single fold, their standard errors.

    `costs` weight the test rows by their class.
    """
    scores, errors = np.full((len(folds), len(rules), len(ks)), np.nan), np.full((len(rules), len(ks)), np.nan)
    by_voters: dict[bytes, list[int]] = {}  # a class weight of zero changes who the neighbours are
    for position, rule in enumerate(rules):
        kept = voting_rows(dataset, rule)
        by_voters.setdefault(b"" if kept is None else kept.tobytes(), []).append(position)
    for number, fold in enumerate(folds):
        for positions in by_voters.values():
            chosen = [rules[position] for position in positions]
            trial = Trial(*fold.apply(dataset), recipe, index, chosen[0])
            if costs is not None and dataset.classes:
                factors = Rule(class_weight=costs).class_factors(dataset.classes[0], np.empty(0))
                trial.test = replace(trial.test, weights=trial.test.row_weights * factors[trial.test.targets[:, 0]])
            if not (possible := [k for k in ks if k <= index.n_rows_ - fold.leave_one_out]):
                continue
            blocks = resampling_blocks(len(dataset), None, 0)[fold.test] if len(folds) == 1 else None
            scored = trial.score(trial.search(possible[-1], chosen), possible, chosen, [score], blocks)
            scores[number, positions, : len(possible)] = scored.scores[score].reshape(len(chosen), -1)
            if blocks is not None:
                errors[positions, : len(possible)] = resampled_error(scored.influence).reshape(len(chosen), -1)
    return scores, errors
