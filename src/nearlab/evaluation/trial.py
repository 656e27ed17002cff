"""One index on one fold: a single search, scored for every K and voting rule."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nearlab.evaluation.folds import BLOCKS
from nearlab.evaluation.scores import SCORES, Predictions, Score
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
        values: dict[str, list[Array]] = {name: [] for name in names}
        predicted, influence = [], []
        for rule in rules:
            step = max(1, _SHARES_AT_ONCE // int(tables[rule.ties][0].spans[:, 2].sum()))
            for start in range(0, len(ks), step):
                outputs = self.predictions(tables[rule.ties], rule, np.array(ks[start : start + step]), shares)
                outputs = _as_scored(outputs, scores[0])
                for score in scores:
                    values[score.name].append(np.mean([score(output) for output in outputs], axis=0))
                if blocks is not None:
                    kind = np.min_scalar_type(outputs[0].n_classes) if outputs[0].n_classes else np.float64
                    predicted.append(outputs[0].predicted.astype(kind))
                    influence.append(np.mean([scores[0].block_influence(each, blocks, BLOCKS) for each in outputs], 0))
        scored = Scored({name: np.concatenate(parts) for name, parts in values.items()})
        if blocks is not None:
            scored.predictions, scored.influence = np.concatenate(predicted), np.concatenate(influence)
        return scored


def _as_scored(outputs: list[Predictions], score: Score) -> list[Predictions]:
    """As in scikit-learn, a row with several outputs is accurate only if all of them are right."""
    if len(outputs) == 1 or score is not SCORES["accuracy"]:
        return outputs
    first = outputs[0]
    right = np.logical_and.reduce([output.predicted == output.truth for output in outputs])
    return [Predictions(Votes(right.astype(np.int32), *first.votes[1:]), np.ones_like(first.truth), first.weights, 2)]
