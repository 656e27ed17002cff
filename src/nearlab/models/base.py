"""What the estimators share: their index, and looking up neighbours."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import joblib
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nearlab.errors import InputError, check_choice, check_count
from nearlab.models.dataset import Dataset
from nearlab.models.inputs import encode_rows, note_input
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, encoded_width, preprocess
from nearlab.models.suitability import check_suits
from nearlab.search import METRICS, NeighborIndex, new_index, without_own
from nearlab.typing import Array

INDEX_PARAMETERS = ("metric", "p", "metric_params", "algorithm", "leaf_size", "n_jobs")
_OF_THE_ROWS = ("scaling", "reduce", "reduce_dims", "features", "text", "random_state")
_APPLIED_BY_FIT = (*INDEX_PARAMETERS[:-1], "backend", *_OF_THE_ROWS)


def resolve_k(n_neighbors: Any, n_rows: int, name: str = "n_neighbors") -> int:
    if isinstance(n_neighbors, str):
        check_choice(name, n_neighbors, ["sqrt"])
        return 2 * int(math.sqrt(n_rows) / 2) + 1
    return check_count(name, n_neighbors)


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Keep a constructor's arguments unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})


def check_fitted(estimator: BaseEstimator, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def takes_sparse(estimator: BaseEstimator) -> bool:
    """Whether any of the settings that its parameters give or list can search sparse rows."""

    def allows(name: str, test: Callable[[Any], bool]) -> bool:
        value = getattr(estimator, name, "none")
        return any(map(test, value if isinstance(value, list | tuple) else [value]))

    metrics = {spelling for own in METRICS.values() if own.takes_sparse for spelling in (own.name, *own.aliases)}
    return (
        allows("backend", lambda backend: getattr(backend, "is_exact", backend == "exact"))
        and allows("metric", lambda metric: metric in (*metrics, "minkowski", "auto"))
        and allows("p", lambda p: p in (1, 2))
        and allows("algorithm", lambda algorithm: algorithm in ("auto", "brute"))
        and all(allows(name, lambda value: value in ("none", "auto")) for name in ("scaling", "reduce"))
    )


class NeighborsBase(BaseEstimator):
    n_neighbors: int | str
    metric: str
    p: float
    scaling: str
    backend: str | NeighborIndex
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self)
        return tags

    def _new_index(self, dataset: Dataset) -> NeighborIndex:
        """On text the default is cosine. It ranks as Euclidean distance does, but puts no empty row near all others."""
        index = new_index(self.backend, **{name: getattr(self, name) for name in INDEX_PARAMETERS})
        is_default = (index.metric, index.p, index.metric_params) == ("minkowski", 2, None)
        return index.set_params(metric="cosine") if dataset.is_text and is_default else index

    def _fit_rows(self, dataset: Dataset, recipe: Recipe, kept: Array | None = None, will_grow: bool = False) -> None:
        index = self._new_index(dataset)
        check_suits(dataset, recipe, index.check_parameters())
        index.check_rows(dataset.matrix)
        voting = dataset if kept is None else dataset.take(kept)
        k = resolve_k(self.n_neighbors, len(voting))
        if k > len(voting) and not will_grow:
            raise InputError(f"n_neighbors={k} is more than the rows that can vote (n_samples={len(voting)}).")
        if recipe.dims and recipe.dims > (width := encoded_width(dataset)):
            raise InputError(f"reduce_dims={recipe.dims} is more than the {width} encoded columns.")
        preprocessor, rows = preprocess(voting, recipe, index)
        self._adopt(dataset, kept, Retriever(voting, preprocessor, index.fit(rows, copy=False)))

    def _adopt(self, dataset: Dataset, kept: Array | None, retriever: Retriever) -> None:
        self.dataset_, self.kept_rows_, self.retriever_ = dataset, kept, retriever
        self.index_, self.n_samples_fit_ = retriever.index, len(dataset)
        self.changed_since_fit_: list[str] = []
        note_input(self, dataset)

    def set_params(self, **parameters: Any) -> Self:
        """K and the voting may change on a fitted model. Other changes need a new `fit` before it is used."""
        if not hasattr(self, "retriever_"):
            return super().set_params(**parameters)
        before = self._fitted_parameters()
        super().set_params(**parameters)
        self.changed_since_fit_ += [name for name, value in self._fitted_parameters().items() if value != before[name]]
        if "n_jobs" in parameters:
            self.index_.set_params(n_jobs=self.n_jobs)
        return self

    def _fitted_parameters(self) -> dict[str, str | None]:
        described = {name: joblib.hash(getattr(self, name, None)) for name in _APPLIED_BY_FIT}
        weights = getattr(self, "class_weight", None)  # a class of weight zero was left out of the index
        silent = [label for label, weight in weights.items() if not weight] if isinstance(weights, Mapping) else []
        return described | {"class_weight": str(silent)}

    def _check_ready(self) -> None:
        check_fitted(self, "retriever_")
        if self.changed_since_fit_:
            raise InputError(f"{self.changed_since_fit_[0]} has changed since the model was fitted. Fit it again.")

    @property
    def n_neighbors_(self) -> int:
        return resolve_k(self.n_neighbors, self.index_.n_rows_)

    def encode(self, X: Any) -> Array:
        """X as the fitted schema's matrix, before imputing and scaling."""
        self._check_ready()
        return encode_rows(X, self.dataset_, self.n_features_in_, type(self).__name__)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and rows of the nearest training rows, (n_queries, k), in (distance, row) order.

        Without X, those of each training row, which is not its own neighbour.
        """
        self._check_ready()
        k = self.n_neighbors_ if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        check_count("n_neighbors", k, most=self.index_.n_rows_ - (X is None))
        queries = self.retriever_.transform(self.dataset_.matrix if X is None else self.encode(X))
        distances, rows = self.index_.search(queries, k + (X is None))
        rows = rows if self.kept_rows_ is None else self.kept_rows_[rows]
        if X is None:
            distances, rows = without_own(distances, rows, np.arange(len(rows)))
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> csr_matrix:
        """The neighbours as a sparse (n_queries, n_samples_fit) matrix of ones, or of distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return csr_matrix((values, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))
