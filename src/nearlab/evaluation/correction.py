"""The score to expect after choosing a winner, and the score of guessing."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.evaluation.engine import Ranking, cross_validate
from nearlab.evaluation.folds import Fold, Scheme
from nearlab.evaluation.scores import Predictions, Score
from nearlab.evaluation.selection import bootstrap_corrected, fold_mean
from nearlab.models import Dataset, Votes
from nearlab.typing import Array

NESTED_UP_TO = 2000  # rows
_NONE = np.empty(0, np.int32)


class Corrected(NamedTuple):
    score: float
    method: str


def score_on(test: Dataset, votes: Votes, score: Score) -> float:
    n_classes = len(test.classes[0]) if test.classes else 0
    return float(score(Predictions(votes, test.targets[:, 0], test.row_weights, n_classes))[0])


def as_votes(predicted: Array) -> Votes:
    """Predictions without probabilities."""
    return Votes(predicted[None].astype(np.float64 if predicted.dtype.kind == "f" else np.int32), _NONE, _NONE, _NONE)


def baseline(train: Dataset, test: Dataset, score: Score) -> float:
    """The score of always predicting the training rows' commonest class, class shares, or mean."""
    known = train.targets[:, 0]
    if test.classes is None:
        return score_on(test, as_votes(np.full(len(test), np.average(known, weights=train.weights))), score)
    # All rows of a class get the same guess, so one row with their weight stands for them.
    n_classes = len(test.classes[0])
    shares, labels = np.bincount(known, train.weights, n_classes) / train.row_weights.sum(), np.arange(n_classes)
    votes = as_votes(np.full(n_classes, shares.argmax()))
    if score.needs_probabilities:
        everywhere = np.tile(shares, (1, n_classes)), np.tile(labels.astype(np.int32), n_classes)
        votes = Votes(votes.predicted, *everywhere, np.arange(n_classes + 1) * n_classes)
    weights = np.bincount(test.targets[:, 0], test.row_weights, n_classes)
    return float(score(Predictions(votes, labels, weights, n_classes))[0])


def _nested(
    ranking: Ranking, dataset: Dataset, outer: list[Fold], groups: Array | None, seed: int, select: str
) -> float:
    """Choose again within each training set, and score that choice on the rows that it never saw."""
    searches = list(dict.fromkeys(ranking.searches[row] for row in np.flatnonzero(ranking.eligible)))
    outcomes = []
    for fold in outer:
        train, own_groups = dataset.take(fold.train), None if groups is None else groups[fold.train]
        n_units = len(train) if own_groups is None else len(np.unique(own_groups))
        inner = cross_validate(searches, train, Scheme("kfold", min(4, n_units), seed=seed).split(train, own_groups))
        row = inner.winner(select)
        only = replace(inner.searches[row], ks=(int(inner.ks[row]),), rules=(inner.rule(row),))
        outcomes.append(cross_validate([only], dataset, [fold]).fold_scores[0, 0])
    return float(fold_mean(np.array(outcomes)))


def corrected_score(
    ranking: Ranking, dataset: Dataset, scheme: Scheme, folds: list[Fold], groups: Array | None, select: str
) -> Corrected:
    """Two rows that are each other's neighbour are right or wrong together, so part of the luck of one
    resample carries over to the rest and the bootstrap corrects too little. That is negligible on
    many rows; on few, nested folds are cheap.
    """
    sign, eligible = ranking.score.direction, ranking.eligible
    merits = ranking.merits[eligible]
    if len(merits) == 1:
        return Corrected(sign * float(merits[0]), "none needed")
    if scheme.name in ("kfold", "group", "loo") and len(dataset) <= NESTED_UP_TO:
        with suppress(InputError):  # the inner folds may be too small for these settings
            if scheme.name == "loo":
                folds = Scheme("kfold", min(5, len(dataset)), seed=scheme.seed).split(dataset)
            outer = folds[: max(scheme.folds, 5)]
            return Corrected(_nested(ranking, dataset, outer, groups, scheme.seed, select), "nested folds")
    parts = ranking.errors[eligible], sign * ranking.influence[eligible], ranking.ks[eligible]
    return Corrected(sign * bootstrap_corrected(merits, *parts, ranking.families[eligible], select), "bootstrap")
