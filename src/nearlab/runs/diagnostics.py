"""What a careful reader would check before trusting the winner's score."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearlab.evaluation import SCORES, Ranking, Score, as_votes, baseline, fold_mean, score_on
from nearlab.runs.problem import Problem
from nearlab.runs.records import BalancedRival, ClassFigures, Confusion, Residuals, Summary, Twins
from nearlab.runs.results import Results
from nearlab.runs.stored_work import StoredWork
from nearlab.search import is_sparse
from nearlab.typing import Array

_SAMPLE = 3000
_SHOWN_CLASSES = 30
_OFTEN_MISSED = 0.2  # of recall, under the accuracy
_GIVES_AWAY = 0.12  # of the disagreement that chance would give


def mean_baseline(problem: Problem, score: Score) -> float:
    dataset = problem.dataset.without_features()
    return float(fold_mean(np.array([baseline(*fold.apply(dataset), score) for fold in problem.folds])))


def out_of_fold(ranking: Ranking, row: int, work: StoredWork) -> list[Array]:
    stored = (work.folder.load(ranking.searches[row], fold, "predictions") for fold in range(len(work.problem.folds)))
    return [result.arrays["predictions"][ranking.places[row]].copy() for result in stored]


def _tested_targets(problem: Problem) -> Array:
    return np.concatenate([problem.dataset.targets[fold.test, 0] for fold in problem.folds])


def _confusion(predictions: list[Array], problem: Problem, n_classes: int) -> Any:
    truth = _tested_targets(problem)
    cells = np.ones(len(truth)) / problem.scheme.repeats, (truth, np.concatenate(predictions))
    return csr_array(cells, shape=(n_classes, n_classes))


def with_classes(
    summary: Summary, ranking: Ranking, winner: int, results: Results, predictions: list[Array], work: StoredWork
) -> Summary:
    assert work.problem.dataset.classes
    labels = work.problem.dataset.classes[0]
    confusion = _confusion(predictions, work.problem, len(labels))
    counts, hits = confusion.sum(axis=1), confusion.diagonal()
    with np.errstate(invalid="ignore"):
        recall, precision = hits / counts, hits / confusion.sum(axis=0)
    classes = list(map(ClassFigures, labels.tolist(), np.rint(counts).astype(int).tolist(), recall, precision))
    missed = [code for code in np.argsort(recall) if recall[code] < hits.sum() / counts.sum() - _OFTEN_MISSED][:5]

    table, rival = results.table, None
    balanced = ranking.eligible & (table.get("class_weight", "none") == "balanced")
    if missed and np.any(balanced) and not balanced[winner]:
        row = int(table["balanced_accuracy"].where(balanced).idxmax())
        found = _confusion(out_of_fold(ranking, row, work), work.problem, len(labels)).diagonal() / np.maximum(
            counts, 1
        )
        k, weights, scaling, accuracy = table.loc[row, ["k", "weights", "scaling", "accuracy"]]
        rival = BalancedRival(k, weights, scaling, accuracy, found[missed].tolist())
    shown = np.sort(np.argsort(hits - counts, kind="stable")[:_SHOWN_CLASSES])  # those with the most errors
    errors = Confusion(labels[shown].tolist(), confusion[shown][:, shown].toarray().tolist())
    return replace(summary, classes=classes, missed=[classes[c] for c in missed], balanced=rival, confusion=errors)


def residual_sample(predictions: list[Array], problem: Problem) -> Residuals:
    truth = _tested_targets(problem)
    chosen = np.random.default_rng(0).permutation(len(truth))[:_SAMPLE]
    return Residuals(truth[chosen].tolist(), np.concatenate(predictions)[chosen].tolist())


def twins(predictions: list[Array], problem: Problem, score: Score) -> Twins:
    """How many rows repeat another, and the score on test rows that have no twin among the training rows."""
    numbers, score = problem.twins, SCORES["balanced_accuracy"] if score.needs_probabilities else score
    repeats, dataset = len(numbers) - (int(numbers.max()) + 1), problem.dataset.without_features()
    scores, n_twinned = [], 0
    for fold, predicted in zip(problem.folds, predictions, strict=True) if repeats else ():
        fresh = np.bincount(numbers[fold.train], minlength=len(numbers))[numbers[fold.test]] <= fold.leave_one_out
        n_twinned += int((~fresh).sum())
        if dataset.row_weights[fold.test[fresh]].any():
            scores.append(score_on(dataset.take(fold.test[fresh]), as_votes(predicted[fresh]), score))
    without = float(fold_mean(np.array(scores))) if scores else None
    return Twins(repeats, n_twinned // problem.scheme.repeats, score.name, without)


def telltale_columns(problem: Problem) -> list[str]:
    """Columns in whose order neighbouring rows nearly always have the same target."""
    sample = problem.dataset.take(np.random.default_rng(0).permutation(len(problem.dataset))[:_SAMPLE])
    if len(sample) < 30 or is_sparse(sample.matrix):
        return []
    y = sample.targets[:, 0]
    ordered = y[np.argsort(np.ascontiguousarray(sample.matrix.T), axis=1, kind="stable")]
    if sample.classes:
        shares = np.bincount(y) / len(y)
        changes = (ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) - (np.count_nonzero(shares) - 1)
        chance = (1 - (shares**2).sum()) * len(y) - (np.count_nonzero(shares) - 1)
        relative = changes / chance if chance >= 10 else np.ones(len(changes))
    else:
        relative = (np.diff(ordered, axis=1) ** 2).mean(axis=1) / (2 * y.var()) * 4
    names = map(sample.name_of, range(len(relative)))
    known = problem.timeline and problem.timeline.column  # the time of a row is never a leak
    return [name for name, share in zip(names, relative, strict=True) if share <= _GIVES_AWAY and name != known]
