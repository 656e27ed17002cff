"""Where a sweep's winner stands: against other models, and over all thresholds."""

import numpy as np

from nearlab.evaluation import Ranking, Scheme, fold_mean, new_trial, score_rivals
from nearlab.models import encoded_width
from nearlab.runs.problem import Problem
from nearlab.runs.records import ClassCurves, Rival
from nearlab.runs.stored_work import StoredWork
from nearlab.runs.work import replayed
from nearlab.search import ExactIndex
from nearlab.typing import Array

_MOST_FOLDS, _MOST_TESTED = 5, 10_000
_MOST_CURVES, _POINTS, _BINS = 6, 200, 10
_CLEAR = 2  # standard errors


def rivals(ranking: Ranking, winner: int, corrected: float, problem: Problem) -> list[Rival]:
    """KNN's scores are lowered by the luck of having been chosen, since the rivals had no such choice."""
    dataset, folds, score = problem.dataset, problem.folds[:_MOST_FOLDS], ranking.score
    own, limits = ranking.fold_scores[:, winner], []
    own = own[:_MOST_FOLDS] + corrected - fold_mean(own)
    if folds[0].leave_one_out:
        folds = Scheme("kfold", min(_MOST_FOLDS, len(dataset)), seed=problem.scheme.seed).split(dataset)
        limits = [f"{len(folds)} folds in place of leave-one-out"]
    elif len(problem.folds) > _MOST_FOLDS:
        limits = [f"the first {_MOST_FOLDS} folds"]
    found = []
    for rival in score_rivals(dataset, folds, encoded_width(dataset), ranking.rule(winner), score):
        leads = score.direction * (rival.fold_scores - own[: len(rival.fold_scores)])
        if len(leads := leads[~np.isnan(leads)]):
            is_paired = len(leads) > 2 and len(own) > 1
            error = float(
                leads.std(ddof=1) / np.sqrt(len(leads)) if is_paired else np.nan_to_num(ranking.errors[winner])
            )
            is_better = bool(leads.mean() > _CLEAR * error + 1e-9)
            mean = float(fold_mean(rival.fold_scores))
            found.append(
                Rival(
                    rival.name,
                    mean,
                    float(leads.mean()),
                    error,
                    is_better,
                    limits * (len(rival.fold_scores) == len(folds)) + rival.limits,
                )
            )
    return found


def _thinned(*curves: Array) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(curves[0]) - 1, _POINTS).round().astype(int))
    return [curve[kept].round(5).tolist() for curve in curves]


def _class_curves(label: object, probabilities: Array, is_member: Array, weights: Array) -> ClassCurves:
    places = np.unique(-probabilities.round(12), return_inverse=True)[1]
    hits, false_alarms = (np.cumsum(np.bincount(places, weights * side)) for side in (is_member, ~is_member))
    curves = _thinned(false_alarms / false_alarms[-1], hits / hits[-1], hits / (hits + false_alarms))
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    totals, stated, observed = (np.bincount(bins, weights * each, _BINS) for each in (1, probabilities, is_member))
    shown = np.bincount(bins, minlength=_BINS) >= 5
    calibration = ((each[shown] / totals[shown]).tolist() for each in (stated, observed))
    return ClassCurves(label, float(hits[-1] / weights.sum()), *curves, *calibration)


def curves(ranking: Ranking, winner: int, work: StoredWork) -> list[ClassCurves]:
    """From out-of-fold probabilities, by exact search: for the rarer of two classes, or the rarest few of more."""
    problem, search = work.problem, ranking.searches[winner]
    assert problem.dataset.classes
    (recipe, metric, p), rule, k = search.setup.space, ranking.rule(winner), int(ranking.ks[winner])
    labels, sizes = problem.dataset.classes[0], np.bincount(problem.dataset.targets[:, 0])
    shown = np.argsort(sizes, kind="stable")[: 1 if len(labels) == 2 else _MOST_CURVES]
    shown = np.union1d(shown, [1]) if len(labels) == 2 and ranking.score.name == "average_precision" else shown
    parts, n_tested = [], 0
    for number, fold in enumerate(problem.folds[: problem.scheme.folds]):
        if n_tested < _MOST_TESTED:
            if search.setup.is_exact and (earlier := work.folder.neighbors_for(search, number)):
                trial, tables = replayed(problem, search, number, earlier, k)
            else:
                trial = new_trial(*fold.apply(problem.dataset), recipe, ExactIndex(metric, p or 2), rule)
                tables = trial.search(k, [rule])
            found = trial.predictions(tables[rule.ties], rule, np.array([k]), shares=True)[0]
            probabilities = np.column_stack([found.votes.shares_of(code)[0] for code in shown])
            parts.append([each[found.weights > 0] for each in (probabilities, found.truth, found.weights)])
            n_tested += len(fold.test)
    probabilities, truth, weights = map(np.concatenate, zip(*parts, strict=True))
    return [
        _class_curves(labels.tolist()[code], own, truth == code, weights)
        for code, own in zip(shown, probabilities.T, strict=True)
        if 0 < np.count_nonzero(truth == code) < len(truth)
    ]
