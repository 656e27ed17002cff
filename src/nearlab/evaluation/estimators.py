"""Estimators that choose their own settings by cross-validation, with one search for all K."""

import itertools
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut, check_cv

from nearlab.errors import InputError, check_choice
from nearlab.evaluation.chronology import Timeline, find_timeline, time_columns, time_matters, without_time
from nearlab.evaluation.engine import InMemory, Ranking, sweep
from nearlab.evaluation.folds import Fold, Scheme, all_against_all
from nearlab.evaluation.grid import Axes, BackendAxes
from nearlab.evaluation.plan import make_plan
from nearlab.evaluation.scoring import choose_scoring
from nearlab.evaluation.selection import SELECTIONS, fold_mean
from nearlab.evaluation.winner import fit_winner, model_for
from nearlab.models import (
    Dataset,
    Explanation,
    check_fitted,
    note_input,
    read_dataset,
    resolve_k,
    store_parameters,
    takes_sparse,
)
from nearlab.search import SparseMatrix, UnsupportedError, new_index
from nearlab.typing import Array

_MOST_KS = 100_000
_PLAIN = {
    "backend": "exact",
    "metric": "euclidean",
    "scaling": "none",
    "class_weight": None,
    "weights": "uniform",
    "threshold": None,
}


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


class _KNNSearch(MultiOutputMixin, BaseEstimator):
    time_column_: str | None

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "auto",
        p: float = 2,
        scaling: Any = "auto",
        backend: Any = "exact",
        cv: Any = "auto",
        scoring: str | None = None,
        select: str = "best",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        features: Any = None,
        text: Any = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self)
        return tags

    def _axis(self, name: str) -> tuple[Any, ...]:
        """Empty for "auto"."""
        value: Any = getattr(self, name, "auto")
        if not _is_list(value):
            return () if isinstance(value, str) and value == "auto" else (value,)
        if not 0 < len(values := tuple(itertools.islice(value, _MOST_KS + 1))) <= _MOST_KS:
            raise InputError(f"{name} must list from 1 to {_MOST_KS:,} values.")
        return values

    def _backends(self) -> tuple[BackendAxes, ...]:
        """Each is named by its place in the list, or by its own name."""
        fixed = {name: getattr(self, name) for name in ("metric_params", "algorithm", "leaf_size", "n_jobs")}
        backends, refusal = [], None
        for place, backend in enumerate(self._axis("backend") or ("exact",)):
            try:
                index = new_index(backend, **fixed)
                parameters = {name: (value,) for name, value in index.changed_parameters().items()}
                backends.append(
                    BackendAxes(backend if isinstance(backend, str) else str(place), type(index), parameters)
                )
            except UnsupportedError as error:
                refusal = error
        if refusal and not backends:
            raise refusal
        return tuple(backends)

    def _axes(self) -> Axes:
        swept = {name: self._axis(name) for name in ("weights", "class_weight", "metric", "scaling")}
        fixed = {name: (getattr(self, name),) for name in ("p", "ties", "epsilon", "sigma")}
        fixed["threshold"] = (self._axis("threshold") or ("auto",)) if hasattr(self, "threshold") else (None,)
        given: dict[str, Any] = {name: values for name, values in (swept | fixed).items() if values}
        return Axes(self._axis("n_neighbors"), **given, backend=self._backends(), metric_params=self.metric_params)

    def _timeline(self, X: Any, dataset: Dataset, groups: Any) -> Timeline | None:
        if groups is not None or not isinstance(self.cv, str) or self.cv != "auto":
            return None
        index = getattr(X, "index", None)
        dated = []
        if isinstance(index, pd.DatetimeIndex):
            dated.append(("the index", np.asarray((index - pd.Timestamp(0, tz=index.tz)).total_seconds())))
        return find_timeline(itertools.chain(time_columns(dataset), dated))

    def _folds(self, dataset: Dataset, groups: Any) -> list[Fold]:
        named = check_choice("cv", self.cv, ["auto", "loo"]) if isinstance(self.cv, str) else None
        cv = LeaveOneOut() if named == "loo" else Scheme.folds if named or self.cv is None else self.cv
        if groups is not None:
            cv = GroupKFold(cv) if isinstance(cv, int | np.integer) else cv
            is_scikit_learns = type(cv).__module__.startswith("sklearn.")
            if not hasattr(cv, "split") or (is_scikit_learns and "Group" not in type(cv).__name__):
                raise InputError("This cv would ignore groups. Give a number of folds, or a splitter by groups.")
        if isinstance(cv, LeaveOneOut):
            return all_against_all(len(dataset))
        y = dataset.targets[:, 0] if dataset.targets.shape[1] == 1 else dataset.targets
        splitter = check_cv(cv, y, classifier=is_classifier(self))
        rows = np.arange(len(dataset))  # also turns masks into positions
        X = dataset.matrix.as_scipy() if isinstance(dataset.matrix, SparseMatrix) else dataset.matrix
        folds = [Fold(np.sort(rows[train]), rows[test]) for train, test in splitter.split(X, y, groups)]
        if not folds or not all(len(fold.test) for fold in folds):
            raise InputError("cv must give at least one fold, and every fold some test rows.")
        return folds

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every combination, then refit the winner on all rows."""
        check_choice("select", self.select, SELECTIONS)
        dataset = read_dataset(X, y, sample_weight, is_classifier(self), self.features, self.text, self.n_jobs)
        axes, features, self.time_column_ = self._axes(), self.features, None
        scoring = choose_scoring(dataset, self.scoring, axes.class_weight, "scoring", axes.threshold)
        # One mapping says what errors cost. A plain score would undo it, by choosing a K at which it does least.
        costs = getattr(self, "class_weight", None)
        costs = costs if isinstance(costs, Mapping) and self.scoring is None else None
        scoring = scoring if costs is None else scoring._replace(score="accuracy")

        if (timeline := self._timeline(X, dataset, groups)) and time_matters(dataset, timeline, self.n_jobs):
            self.time_column_, folds = timeline.column, Scheme("time").split(dataset, order=timeline.order)
        else:
            folds = self._folds(dataset, groups)
            may_choose = features is None and not dataset.is_text
            if timeline and may_choose and (timeless := without_time(dataset, timeline)).schema:
                dataset, features = timeless, [column.name for column in timeless.schema.used]
        deepest = min(fold.deepest(dataset) for fold in folds)
        if min((resolve_k(k, len(dataset)) for k in axes.k), default=1) > deepest:
            raise InputError(f"n_neighbors is more than a fold's training rows (n_samples={deepest}).")

        plan = make_plan(axes, dataset, folds, scoring, self.random_state or None)
        ranking = sweep(plan, InMemory(dataset, folds, costs), folds, len(dataset))
        self.best_index_, self.n_splits_ = ranking.winner(self.select), len(folds)
        self.scoring_ = self.scoring or scoring.score
        self._record(ranking)
        model = model_for(ranking, self.best_index_, is_classifier(self), features, self.text)
        self.best_estimator_ = fit_winner(model, ranking, self.best_index_, dataset, folds)
        note_input(self, dataset)
        if is_classifier(self):
            self.classes_ = self.best_estimator_.classes_
        return self

    def _settings(self, ranking: Ranking) -> list[dict[str, Any]]:
        """What each configuration has for the parameters that were lists, or that "auto" took off the plain value."""
        given = {str(place): backend for place, backend in enumerate(self._axis("backend"))}
        settings = []
        for row, search in enumerate(ranking.searches):
            (recipe, metric, _), rule, backend = search.setup.space, ranking.rule(row), search.setup.backend
            balance = None if rule.class_weight == "none" else rule.class_weight
            values = given.get(backend, backend), metric, recipe.scaling, balance, rule.weights, rule.threshold
            settings.append(dict(zip(_PLAIN, values, strict=True)))
        swept = [
            name
            for name, plain in _PLAIN.items()
            if _is_list(getattr(self, name, None)) or (not self._axis(name) and any(s[name] != plain for s in settings))
        ]
        pairs = zip(settings, ranking.ks.tolist(), strict=True)
        return [{name: setting[name] for name in swept} | {"n_neighbors": k} for setting, k in pairs]

    def _record(self, ranking: Ranking) -> None:
        settings, merits = self._settings(ranking), ranking.score.direction * fold_mean(ranking.fold_scores)
        scores = -ranking.fold_scores if self.scoring_.startswith("neg_") else ranking.fold_scores
        self.cv_results_: dict[str, Any] = {
            "params": settings,
            **{f"param_{name}": np.fromiter((setting[name] for setting in settings), object) for name in settings[0]},
            **{f"split{number}_test_score": values for number, values in enumerate(scores)},
            "mean_test_score": fold_mean(scores),
            "std_test_score": scores.std(axis=0),
            "se_test_score": ranking.errors,
            "rank_test_score": rankdata(np.nan_to_num(-merits, nan=np.inf), "min").astype(np.int32),
        }
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])

    @property
    def _winner(self) -> Any:
        check_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: Any) -> Array:
        return self._winner.predict(X)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        return self._winner.kneighbors(X, n_neighbors, return_distance)

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        return self._winner.kneighbors_graph(X, n_neighbors, mode)

    @property
    def column_weights_(self) -> dict[str, float]:
        return self._winner.column_weights_

    def explain(self, X: Any) -> Explanation:
        return self._winner.explain(X)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the refitted winner."""
        self._winner.save(path)


class KNNClassifierCV(ClassifierMixin, _KNNSearch):
    """`KNNClassifier` with its settings chosen by cross-validation.

    `n_neighbors`, `weights`, `class_weight`, `threshold`, `metric`, `scaling` and `backend` each take a value or a
    list. "auto" is the command line's default for that key; for `threshold`, it tunes one for the score.
    A K larger than a fold's training rows, and a metric that a backend lacks, are left out.

    Parameters
    ----------
    cv : as in scikit-learn. "auto" is five folds, in time order where a DataFrame's dates call for that.
        `LeaveOneOut()` or "loo" costs one search, and pools the predictions.
    scoring : "accuracy", "balanced_accuracy", "f1_macro", "mcc", "roc_auc", "average_precision", "log_loss" or
        "brier"; by default it follows the balance of the classes.
        For regression "r2" (default), "rmse" or "mae". Losses are minimised.
    select : "best", or "one_se" for the largest K within one standard error of the best.
    random_state : seeds the learned distances and the backends. The folds are those of `cv`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_ : as in `GridSearchCV`, except that equal
        scores go to the larger K, and not to the first in the grid.
    scoring_ : the score that decided.
    time_column_ : the column in whose order the folds were made, or None.
    """

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = ("uniform", "distance"),
        class_weight: Any = "auto",
        threshold: Any = None,
        metric: Any = "auto",
        p: float = 2,
        scaling: Any = "auto",
        backend: Any = "exact",
        cv: Any = "auto",
        scoring: str | None = None,
        select: str = "best",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        features: Any = None,
        text: Any = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    @property
    def threshold_(self) -> float | None:
        return self._winner.threshold_

    def predict_proba(self, X: Any) -> Any:
        return self._winner.predict_proba(X)


class KNNRegressorCV(RegressorMixin, _KNNSearch):
    """`KNNRegressor` with its settings chosen by cross-validation; see `KNNClassifierCV`."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        return self._winner.predict_interval(X, coverage)
