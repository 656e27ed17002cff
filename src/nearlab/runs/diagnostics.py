"""What a careful reader would check before trusting the winner's score."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearlab.errors import InputError
from nearlab.evaluation import (
    NEED_PROBABILITIES,
    Fold,
    Scorer,
    bootstrap_corrected,
    choose,
    cross_validate,
    direction,
    equally_good,
    fold_error,
    fold_mean,
)
from nearlab.models import Dataset, Votes
from nearlab.runs.folder import RunFolder
from nearlab.runs.problem import Problem
from nearlab.runs.results import Results
from nearlab.typing import Array

NESTED_UP_TO = 2000  # rows
_SAMPLE = 3000
_SHOWN_CLASSES = 30
_GIVES_AWAY = 0.12  # of the disagreement that chance would give


def score_of(votes: Votes, test: Dataset, name: str) -> float:
    n_classes = len(test.classes[0]) if test.classes else 0
    return float(Scorer(votes, test.targets[:, 0], test.row_weights, n_classes).score(name)[0])


def _targets_only(problem: Problem) -> Dataset:
    return replace(problem.dataset, matrix=problem.dataset.matrix[:, :0])


def _as_votes(predicted: Array) -> Votes:
    nothing = np.empty(0, np.int32)
    return Votes(
        predicted[None].astype(np.float64 if predicted.dtype.kind == "f" else np.int32), nothing, nothing, nothing
    )


def baseline_of(train: Dataset, test: Dataset, name: str) -> float:
    """The score of always predicting the training rows' commonest class, class shares, or mean."""
    known, truth = train.targets[:, 0], test.targets[:, 0]
    if name == "roc_auc":
        return 0.5
    if test.classes is None:
        return score_of(_as_votes(np.full(len(test), np.average(known, weights=train.weights))), test, name)
    shares = np.bincount(known, train.weights, len(test.classes[0])) / train.row_weights.sum()
    # The log loss reads only the share of each row's own class.
    predicted = np.full((1, len(test)), shares.argmax(), np.int32)
    return score_of(Votes(predicted, shares[truth][None], truth.astype(np.int32), np.arange(len(test) + 1)), test, name)


def baseline(problem: Problem, name: str) -> float:
    dataset = _targets_only(problem)
    return float(fold_mean(np.array([baseline_of(*fold.apply(dataset), name) for fold in problem.folds])))


def _nested(results: Results, problem: Problem, select: str) -> float:
    """Choose again within each training set, and score that choice on the rows that it never saw."""
    dataset, scheme, (_, _, ks, families) = problem.dataset, problem.scheme, results.contest()
    rows = np.flatnonzero(results.eligible)
    searches, name = list(dict.fromkeys(results.searches[row] for row in rows)), results.searches[0].scores[0]
    outer = (
        replace(scheme, name="kfold", folds=min(5, len(dataset))).split(dataset)
        if scheme.name == "loo"
        else problem.folds
    )

    def scores(part: Dataset, folds: list[Fold], chosen: list[Any]) -> Array:
        each = (
            cross_validate(part, folds, s.setup.recipe, s.setup.index(s.parameters), s.ks, s.rules, name)
            for s in chosen
        )
        return np.hstack([by_fold.reshape(len(folds), -1) for by_fold, _ in each])

    outcomes = []
    for fold in outer[: max(scheme.folds, 5)]:
        train, groups = dataset.take(fold.train), None if problem.groups is None else problem.groups[fold.train]
        n_units = len(train) if groups is None else len(np.unique(groups))
        inner = replace(scheme, name="kfold", folds=min(4, n_units), repeats=1).split(train, groups)
        merits = direction(name) * scores(train, inner, searches)
        row = rows[choose(fold_mean(merits), fold_error(merits), ks[rows], families[rows], select)]
        only = replace(results.searches[row], ks=(int(ks[row]),), rules=(results.rule(row),))
        outcomes.append(scores(dataset, [fold], [only])[0, 0])
    return float(fold_mean(np.array(outcomes)))


def corrected_score(results: Results, problem: Problem, select: str) -> tuple[float, str]:
    """The score to expect from choosing this way, and the method.

    Two rows that are each other's neighbour are right or wrong together, so part of the luck of one
    resample carries over to the rest and the bootstrap corrects too little. That is negligible on
    many rows; on few, nested folds are cheap.
    """
    merits, errors, ks, families = results.contest()
    sign, eligible = direction(results.searches[0].scores[0]), results.eligible
    if eligible.sum() == 1:
        return sign * float(merits[eligible][0]), "none needed"
    if problem.scheme.name in ("kfold", "group", "loo") and len(problem.dataset) <= NESTED_UP_TO:
        with suppress(InputError):  # the inner folds may be too small for these settings
            return _nested(results, problem, select), "nested folds"
    parts = merits[eligible], errors[eligible], sign * results.influence[eligible], ks[eligible], families[eligible]
    return sign * bootstrap_corrected(*parts, select), "bootstrap"


def equally_good_ks(results: Results) -> list[int]:
    merits, errors, ks, families = results.contest()
    return sorted(ks[equally_good(merits, errors, families, results.winner("best"))].tolist())


def out_of_fold(results: Results, row: int, folder: RunFolder, problem: Problem) -> list[Array]:
    stored = (folder.load(results.searches[row], fold, "predictions") for fold in range(len(problem.folds)))
    return [result.arrays["predictions"][results.places[row]].copy() for result in stored]


def _confusion(predictions: list[Array], problem: Problem, n_classes: int) -> Any:
    truth = np.concatenate([problem.dataset.targets[fold.test, 0] for fold in problem.folds])
    cells = np.ones(len(truth)) / problem.scheme.repeats, (truth, np.concatenate(predictions))
    return csr_array(cells, shape=(n_classes, n_classes))


def class_report(
    results: Results, winner: int, predictions: list[Array], folder: RunFolder, problem: Problem
) -> dict[str, Any]:
    assert problem.dataset.classes
    labels = problem.dataset.classes[0]
    confusion = _confusion(predictions, problem, len(labels))
    counts, hits = confusion.sum(axis=1), confusion.diagonal()
    with np.errstate(invalid="ignore"):
        recall, precision = hits / counts, hits / confusion.sum(axis=0)
    accuracy = hits.sum() / counts.sum()
    missed = [code for code in np.argsort(recall) if recall[code] < accuracy - 0.2][:5]
    report: dict[str, Any] = {
        "missed": [{"label": labels[c], "recall": recall[c], "count": round(counts[c])} for c in missed]
    }

    table = results.table
    balanced = results.eligible & (table.get("class_weight", "none") == "balanced")
    if missed and np.any(balanced) and not balanced[winner]:
        row = int(table["balanced_accuracy"].where(balanced).idxmax())
        found = _confusion(out_of_fold(results, row, folder, problem), problem, len(labels)).diagonal()
        report["balanced"] = table.loc[row].to_dict() | {"recalls": [found[code] / counts[code] for code in missed]}
    shown = np.sort(np.argsort(hits - counts, kind="stable")[:_SHOWN_CLASSES])  # those with the most errors
    columns = {"label": labels, "count": np.rint(counts).astype(int), "recall": recall, "precision": precision}
    report["classes"] = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return report | {"confusion": {"labels": labels[shown], "counts": confusion[shown][:, shown].toarray()}}


def residual_sample(predictions: list[Array], problem: Problem) -> dict[str, Array]:
    truth = np.concatenate([problem.dataset.targets[fold.test, 0] for fold in problem.folds])
    chosen = np.random.default_rng(0).permutation(len(truth))[:_SAMPLE]
    return {"actual": truth[chosen], "predicted": np.concatenate(predictions)[chosen]}


def duplicate_report(predictions: list[Array], problem: Problem, name: str) -> dict[str, Any]:
    """How many rows repeat another, and the score on test rows that have no twin among the training rows."""
    twins, name = problem.twins, "accuracy" if name in NEED_PROBABILITIES else name
    repeats, dataset, scores, n_twinned = len(twins) - (int(twins.max()) + 1), _targets_only(problem), [], 0
    for fold, predicted in zip(problem.folds, predictions, strict=True) if repeats else ():
        fresh = np.bincount(twins[fold.train], minlength=len(twins))[twins[fold.test]] <= fold.leave_one_out
        n_twinned += int((~fresh).sum())
        if dataset.row_weights[fold.test[fresh]].any():
            scores.append(score_of(_as_votes(predicted[fresh]), dataset.take(fold.test[fresh]), name))
    without = float(fold_mean(np.array(scores))) if scores else None
    return {
        "rows": repeats,
        "twinned": n_twinned // problem.scheme.repeats,
        "score_name": name,
        "score_without": without,
    }


def telltale_columns(problem: Problem) -> list[str]:
    """Columns in whose order neighbouring rows nearly always have the same target."""
    sample = problem.dataset.take(np.random.default_rng(0).permutation(len(problem.dataset))[:_SAMPLE])
    if len(sample) < 30:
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
    names = (
        [column.name for column in sample.schema.used] if sample.schema else [f"x{at}" for at in range(len(relative))]
    )
    return [name for name, share in zip(names, relative, strict=True) if share <= _GIVES_AWAY]
