"""Estimators that choose their own settings by cross-validation, with one search for all K."""

import itertools
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.model_selection import LeaveOneOut, check_cv

from nearlab.errors import InputError, check_choice
from nearlab.evaluation.folds import Fold, all_against_all
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION, direction
from nearlab.evaluation.selection import SELECTIONS, choose, fold_error, fold_mean
from nearlab.evaluation.trial import cross_validate
from nearlab.models.base import check_fitted, note_input, read_dataset, resolve_k, store_parameters
from nearlab.models.dataset import Dataset
from nearlab.models.estimators import KNNClassifier, KNNModel, KNNRegressor
from nearlab.models.explain import Explanation
from nearlab.models.preprocessing import Recipe
from nearlab.models.weighting import Rule
from nearlab.search.index import UnsupportedError
from nearlab.search.kernels.jit import Array
from nearlab.search.registry import new_index

DEFAULT_KS = tuple(range(1, 51))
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


class _KNNSearch(MultiOutputMixin, BaseEstimator):
    _model: ClassVar[type[KNNModel]]

    def __init__(
        self,
        n_neighbors: Any = DEFAULT_KS,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "euclidean",
        p: float = 2,
        scaling: Any = "none",
        backend: Any = "exact",
        cv: Any = 5,
        scoring: str | None = None,
        select: str = "best",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        features: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def _axis(self, name: str) -> list[Any]:
        value: Any = getattr(self, name, None)
        values = list(itertools.islice(value, _MOST_KS + 1)) if _is_list(value) else [value]
        if not 0 < len(values) <= _MOST_KS:
            raise InputError(f"{name} must list from 1 to {_MOST_KS:,} values.")
        return values

    def _folds(self, dataset: Dataset, groups: Any) -> list[Fold]:
        if isinstance(self.cv, LeaveOneOut) or (isinstance(self.cv, str) and check_choice("cv", self.cv, ["loo"])):
            return all_against_all(len(dataset))
        y = dataset.targets[:, 0] if dataset.targets.shape[1] == 1 else dataset.targets
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        rows = np.arange(len(dataset))  # also turns masks into positions
        return [Fold(np.sort(rows[train]), rows[test]) for train, test in splitter.split(dataset.matrix, y, groups)]

    def _evaluate(self, dataset: Dataset, folds: list[Fold], ks: list[int], score: str) -> tuple[Any, ...]:
        """Settings, (folds, configurations) scores, their standard errors, and which setups are exact."""
        votings = list(itertools.product(self._axis("class_weight"), self._axis("weights")))
        rules = [Rule(weights, self.ties, balance, self.epsilon, self.sigma) for balance, weights in votings]
        setups: list[tuple[dict[str, Any], Recipe, Any]] = []
        refusal = None
        for backend, metric, scaling in itertools.product(*map(self._axis, ("backend", "metric", "scaling"))):
            index = new_index(backend, metric=metric, p=self.p, n_jobs=self.n_jobs)
            try:
                index.check_parameters()
                setup = {"backend": backend, "metric": index.metric, "scaling": scaling}  # an instance has its own
                if all(setup != other for other, _, _ in setups):
                    setups.append((setup, Recipe(scaling), index))
            except UnsupportedError as error:
                refusal = error
        if refusal and not setups:
            raise refusal
        settings, scores, errors, exactness = [], [], [], [index.is_exact for _, _, index in setups]
        while setups:  # each index is dropped once it has been scored
            setup, recipe, index = setups.pop(0)
            by_fold, resampled = cross_validate(dataset, folds, recipe, index, ks, rules, score)
            scores.append(by_fold.reshape(len(folds), -1))
            errors.append(resampled.ravel() if folds[0].leave_one_out else fold_error(scores[-1]))
            for (balance, weights), k in itertools.product(votings, ks):
                voting = {"class_weight": balance} if is_classifier(self) else {}
                settings.append({**setup, **voting, "weights": weights, "n_neighbors": k})
        return settings, np.hstack(scores), np.concatenate(errors), exactness

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every combination, then refit the winner on all rows."""
        names = CLASSIFICATION if is_classifier(self) else (*REGRESSION, "mse")
        known = [*names, *(alias for alias, name in _SCIKIT_LEARN_NAMES.items() if name in names)]
        scoring = check_choice("scoring", self.scoring or names[0], known)
        score = _SCIKIT_LEARN_NAMES.get(scoring, scoring)
        check_choice("select", self.select, SELECTIONS)
        dataset = read_dataset(X, y, sample_weight, is_classifier(self), self.features, self.n_jobs)
        if not (folds := self._folds(dataset, groups)) or not all(len(fold.test) for fold in folds):
            raise InputError("cv must give at least one fold, and every fold some test rows.")
        deepest = min(fold.deepest(dataset) for fold in folds)
        ks = sorted({resolve_k(k, len(dataset)) for k in self._axis("n_neighbors")})
        if ks[0] > deepest:
            raise InputError(f"n_neighbors={ks[0]} is more than a fold's training rows (n_samples={deepest}).")
        ks = [k for k in ks if k <= deepest]

        settings, scores, errors, exactness = self._evaluate(dataset, folds, ks, score)
        exact = np.repeat(exactness, len(settings) // len(exactness))
        merits, positions = direction(score) * fold_mean(scores), np.arange(len(settings))
        eligible = np.where(exact | ~exact.any(), merits, np.nan)
        self.best_index_ = choose(eligible, errors, np.resize(ks, len(settings)), positions // len(ks), self.select)
        self._record(settings, -scores if scoring.startswith("neg_") else scores, errors, merits)

        fixed = {name: getattr(self, name) for name in ("p", "ties", "epsilon", "sigma", "features", "n_jobs")}
        depth = None if exact[self.best_index_] else ks[-1]
        self.best_estimator_ = self._model(**settings[self.best_index_], **fixed, depth=depth).fit_dataset(dataset)
        note_input(self, dataset)
        if is_classifier(self):
            self.classes_ = self.best_estimator_.classes_
        self.n_splits_ = len(folds)
        return self

    def _record(self, settings: list[dict[str, Any]], scores: Array, errors: Array, merits: Array) -> None:
        swept = [name for name in settings[0] if name == "n_neighbors" or _is_list(getattr(self, name))]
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
    A K larger than a fold's training rows, and a metric that a backend lacks, are left out.

    Parameters
    ----------
    cv : as in scikit-learn. `LeaveOneOut()` or "loo" costs one search, and pools the predictions.
    scoring : "accuracy" (default), "balanced_accuracy", "f1_macro", "roc_auc" or "log_loss";
        for regression "r2" (default), "rmse" or "mae". Losses are minimised.
    select : "best", or "one_se" for the largest K within one standard error of the best.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_ : as in `GridSearchCV`.
    """

    _model = KNNClassifier

    def __init__(
        self,
        n_neighbors: Any = DEFAULT_KS,
        *,
        weights: Any = ("uniform", "distance"),
        class_weight: Any = None,
        metric: Any = "euclidean",
        p: float = 2,
        scaling: Any = "none",
        backend: Any = "exact",
        cv: Any = 5,
        scoring: str | None = None,
        select: str = "best",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        features: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def predict_proba(self, X: Any) -> Any:
        return self._winner.predict_proba(X)


class KNNRegressorCV(RegressorMixin, _KNNSearch):
    """`KNNRegressor` with its settings chosen by cross-validation; see `KNNClassifierCV`."""

    _model = KNNRegressor
