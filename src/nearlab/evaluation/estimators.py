"""Estimators that choose their own settings by cross-validation, with one search for all K."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut, check_cv

from nearlab.errors import InputError, check_choice
from nearlab.evaluation.chronology import find_timeline, time_columns, time_matters
from nearlab.evaluation.folds import Fold, Scheme, all_against_all, times_tested
from nearlab.evaluation.grid import Axes, first_ks, further_ks, search_spaces, voting_rules
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION, direction
from nearlab.evaluation.scoring import choose_scoring
from nearlab.evaluation.selection import SELECTIONS, choose, fold_error, fold_mean
from nearlab.evaluation.trial import cross_validate
from nearlab.models import (
    Dataset,
    Explanation,
    KNNClassifier,
    KNNModel,
    KNNRegressor,
    Recipe,
    Rule,
    check_fitted,
    note_input,
    read_dataset,
    store_parameters,
)
from nearlab.search import NeighborIndex, UnsupportedError, new_index
from nearlab.typing import Array

_MOST_KS = 100_000
_SCIKIT_LEARN_NAMES = {
    "roc_auc_ovr": "roc_auc",
    "neg_log_loss": "log_loss",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
    "neg_mean_squared_error": "mse",
}


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


class _Setup(NamedTuple):
    settings: dict[str, Any]  # of the estimator
    recipe: Recipe
    index: NeighborIndex


class _KNNSearch(MultiOutputMixin, BaseEstimator):
    _model: ClassVar[type[KNNModel]]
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
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def _axis(self, name: str) -> tuple[Any, ...]:
        """Empty for "auto"."""
        value: Any = getattr(self, name, "auto")
        if not _is_list(value):
            return () if isinstance(value, str) and value == "auto" else (value,)
        if not 0 < len(values := tuple(itertools.islice(value, _MOST_KS + 1))) <= _MOST_KS:
            raise InputError(f"{name} must list from 1 to {_MOST_KS:,} values.")
        return values

    def _axes(self) -> Axes:
        swept = {name: self._axis(name) for name in ("weights", "class_weight", "metric", "scaling")}
        fixed = {name: (getattr(self, name),) for name in ("p", "ties", "epsilon", "sigma")}
        given: dict[str, Any] = {name: values for name, values in (swept | fixed).items() if values}
        return Axes(self._axis("n_neighbors"), **given, metric_params=self.metric_params)

    def _folds(self, dataset: Dataset, groups: Any) -> list[Fold]:
        named = check_choice("cv", self.cv, ["auto", "loo"]) if isinstance(self.cv, str) else None
        cv = LeaveOneOut() if named == "loo" else Scheme.folds if named or self.cv is None else self.cv
        if groups is not None:
            cv = GroupKFold(cv) if isinstance(cv, int | np.integer) else cv
            is_scikit_learns = type(cv).__module__.startswith("sklearn.")
            if not hasattr(cv, "split") or (is_scikit_learns and "Group" not in type(cv).__name__):
                raise InputError("This cv would ignore groups. Give a number of folds, or a splitter by groups.")
        timeline = find_timeline(time_columns(dataset)) if named == "auto" and groups is None else None
        if timeline and time_matters(dataset, timeline, self.n_jobs):
            self.time_column_ = timeline.column
            return Scheme("time").split(dataset, order=timeline.order)
        if isinstance(cv, LeaveOneOut):
            return all_against_all(len(dataset))
        y = dataset.targets[:, 0] if dataset.targets.shape[1] == 1 else dataset.targets
        splitter = check_cv(cv, y, classifier=is_classifier(self))
        rows = np.arange(len(dataset))  # also turns masks into positions
        return [Fold(np.sort(rows[train]), rows[test]) for train, test in splitter.split(dataset.matrix, y, groups)]

    def _setups(self, axes: Axes, dataset: Dataset) -> list[_Setup]:
        setups, refusal = [], None
        fixed = {name: getattr(self, name) for name in ("metric_params", "algorithm", "leaf_size", "n_jobs")}
        for backend in self._axis("backend") or ("exact",):
            own = axes
            if (
                isinstance(backend, NeighborIndex)
                and not axes.metric
                and (backend.metric, backend.p) != ("minkowski", 2)
            ):
                own = replace(axes, metric=(backend.metric,), p=axes.p if self.p != 2 else (backend.p,))
            for recipe, metric, p in search_spaces(own, dataset, []):
                settings: dict[str, Any] = {"backend": backend, "metric": metric, "p": p or 2}
                try:
                    index = new_index(**settings, **fixed)
                    index.check_parameters()
                    setups.append(_Setup(settings | fixed | {"scaling": recipe.scaling}, recipe, index))
                except UnsupportedError as error:
                    refusal = error
        if refusal and not setups:
            raise refusal
        return setups

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every combination, then refit the winner on all rows."""
        names = CLASSIFICATION if is_classifier(self) else (*REGRESSION, "mse")
        known = [*names, *(alias for alias, name in _SCIKIT_LEARN_NAMES.items() if name in names)]
        asked = self.scoring and check_choice("scoring", self.scoring, known)
        check_choice("select", self.select, SELECTIONS)
        dataset = read_dataset(X, y, sample_weight, is_classifier(self), self.features, self.n_jobs)
        axes, self.time_column_ = self._axes(), None
        score, class_weights, _ = choose_scoring(dataset, _SCIKIT_LEARN_NAMES.get(asked, asked), axes.class_weight)
        class_weights = axes.class_weight or tuple(None if each == "none" else each for each in class_weights)
        # One mapping says what errors cost. A plain score would undo it, by choosing a K at which it does least.
        costs = class_weights[0] if not asked and isinstance(getattr(self, "class_weight", None), Mapping) else None
        score = score if costs is None else "accuracy"
        if not (folds := self._folds(dataset, groups)) or not all(len(fold.test) for fold in folds):
            raise InputError("cv must give at least one fold, and every fold some test rows.")
        deepest, rules = min(fold.deepest(dataset) for fold in folds), voting_rules(axes, class_weights)
        if not (ks := first_ks(axes, len(dataset), deepest, [], "n_neighbors")):
            raise InputError(f"n_neighbors is more than a fold's training rows (n_samples={deepest}).")

        settings: list[dict[str, Any]] = []
        scores, errors = np.empty((len(folds), 0)), np.empty(0)
        families: list[int] = []
        while ks:
            setups = self._setups(axes, dataset)
            for number in range(len(setups)):  # each index is dropped once it has been scored
                own, recipe, index = setups.pop(0)
                by_fold, resampled = cross_validate(dataset, folds, recipe, index, ks, rules, score, costs)
                scores = np.hstack([scores, by_fold := by_fold.reshape(len(folds), -1)])
                errors = np.append(errors, resampled if len(folds) == 1 else fold_error(by_fold, times_tested(folds)))
                depth = {"depth": None if index.is_exact else ks[-1]}
                settings += [own | self._voting(rule) | depth | {"n_neighbors": k} for rule in rules for k in ks]
                families += np.repeat(np.arange(len(rules)) + number * len(rules), len(ks)).tolist()
            exact, all_ks = np.array([[not each["depth"], each["n_neighbors"]] for each in settings]).T
            merits = direction(score) * fold_mean(scores)
            eligible = np.where(exact == exact.max(), merits, np.nan)
            ks = () if axes.k else further_ks(eligible, errors, all_ks, len(dataset), deepest)

        self.best_index_ = choose(eligible, errors, all_ks, np.array(families), self.select)
        self.scoring_, self.n_splits_ = asked or score, len(folds)
        self._record(settings, -scores if self.scoring_.startswith("neg_") else scores, errors, merits)
        self.best_estimator_ = self._model(**settings[self.best_index_], features=self.features).fit_dataset(dataset)
        note_input(self, dataset)
        if is_classifier(self):
            self.classes_ = self.best_estimator_.classes_
        return self

    def _voting(self, rule: Rule) -> dict[str, Any]:
        balance = {"class_weight": rule.class_weight} if is_classifier(self) else {}
        return balance | {"weights": rule.weights, "ties": rule.ties, "epsilon": rule.epsilon, "sigma": rule.sigma}

    def _record(self, settings: list[dict[str, Any]], scores: Array, errors: Array, merits: Array) -> None:
        def is_chosen(name: str, usual: Any) -> bool:
            chosen_here = not self._axis(name) and any(setting.get(name) != usual for setting in settings)
            return chosen_here or _is_list(getattr(self, name, None))

        usual = {
            "backend": "exact",
            "metric": "euclidean",
            "scaling": "none",
            "class_weight": None,
            "weights": "uniform",
        }
        swept = [*(name for name, value in usual.items() if is_chosen(name, value)), "n_neighbors"]
        self.cv_results_: dict[str, Any] = {
            "params": [{name: setting[name] for name in swept} for setting in settings],
            **{f"param_{name}": np.fromiter((setting[name] for setting in settings), object) for name in swept},
            **{f"split{number}_test_score": values for number, values in enumerate(scores)},
            "mean_test_score": fold_mean(scores),
            "std_test_score": scores.std(axis=0),
            "se_test_score": errors,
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

    def explain(self, X: Any) -> Explanation:
        return self._winner.explain(X)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the refitted winner."""
        self._winner.save(path)


class KNNClassifierCV(ClassifierMixin, _KNNSearch):
    """`KNNClassifier` with its settings chosen by cross-validation.

    `n_neighbors`, `weights`, `class_weight`, `metric`, `scaling` and `backend` each take a value or a list.
    "auto" is the command line's default for that key.
    A K larger than a fold's training rows, and a metric that a backend lacks, are left out.

    Parameters
    ----------
    cv : as in scikit-learn. "auto" is five folds, in time order where a DataFrame's dates call for that.
        `LeaveOneOut()` or "loo" costs one search, and pools the predictions.
    scoring : "accuracy", "balanced_accuracy", "f1_macro", "roc_auc" or "log_loss"; by default it follows the
        balance of the classes. For regression "r2" (default), "rmse" or "mae". Losses are minimised.
    select : "best", or "one_se" for the largest K within one standard error of the best.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_ : as in `GridSearchCV`, except that equal
        scores go to the larger K, and not to the first in the grid.
    scoring_ : the score that decided.
    time_column_ : the column in whose order the folds were made, or None.
    """

    _model = KNNClassifier

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = ("uniform", "distance"),
        class_weight: Any = "auto",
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
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def predict_proba(self, X: Any) -> Any:
        return self._winner.predict_proba(X)


class KNNRegressorCV(RegressorMixin, _KNNSearch):
    """`KNNRegressor` with its settings chosen by cross-validation; see `KNNClassifierCV`."""

    _model = KNNRegressor
