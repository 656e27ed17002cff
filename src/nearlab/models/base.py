"""What the estimators share: reading scikit-learn's inputs, and looking up neighbours."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nearlab.errors import InputError, check_choice, check_count
from nearlab.models.cells import Spelling, with_usual_decimal
from nearlab.models.dataset import Dataset, check_weights
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, encoded_width, preprocess
from nearlab.models.schema import USED, infer_schema
from nearlab.names import as_pandas
from nearlab.search.arrays import check_matrix
from nearlab.search.index import NeighborIndex, without_own
from nearlab.search.kernels.jit import Array
from nearlab.search.registry import new_index
from nearlab.search.threads import thread_count

INDEX_PARAMETERS = ("metric", "p", "metric_params", "algorithm", "leaf_size", "n_jobs")
_APPLIED_BY_FIT = (*INDEX_PARAMETERS[:-1], "backend", "scaling", "reduce", "reduce_dims", "features")


def resolve_k(n_neighbors: Any, n_rows: int, name: str = "n_neighbors") -> int:
    if isinstance(n_neighbors, str):
        check_choice(name, n_neighbors, ["sqrt"])
        return 2 * int(math.sqrt(n_rows) / 2) + 1
    return check_count(name, n_neighbors)


def _as_array(X: Any) -> Array:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    return check_array(X, ensure_all_finite=False)


def read_features(X: Any, features: Sequence[str] | None, n_jobs: int | None) -> Dataset:
    """A private copy of X, without targets."""
    if not isinstance(X := as_pandas(X), pd.DataFrame) or X.empty:
        if features is not None:
            raise InputError("features names columns, so X must be a DataFrame.")
        matrix = check_matrix(_as_array(X), "X", thread_count(n_jobs), copy=True).values
        return Dataset(matrix, None, np.empty((len(matrix), 0)), None)
    names = None if features is None else [features] if isinstance(features, str) else [str(name) for name in features]
    with _in_pythons_terms():
        schema, matrix = infer_schema(X, with_usual_decimal(Spelling(), X), names, threads=thread_count(n_jobs))
    if left_out := [f"{c.name!r} ({c.role})" for c in schema.columns if c.role not in (*USED, "constant")]:
        message = f"Left out of the features: {', '.join(left_out)}. features=['*', name] brings one back."
        warnings.warn(message, stacklevel=4)
    return Dataset(matrix, schema, np.empty((len(matrix), 0)), None, input_names=tuple(X.columns))


@contextmanager
def _in_pythons_terms() -> Iterator[None]:
    """The command line's keys are no help to a caller who has the DataFrame."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("data.features", "features")
        raise InputError(re.sub(r"(Correct it, or s|S)et data\..*", "Convert the column first.", message)) from None


def _outputs(y: Any, classify: bool) -> list[Array]:
    """Pandas' columns keep their own types, which one array of them all would lose."""
    if classify and isinstance(y, pd.Series | pd.DataFrame):
        return [column.to_numpy() for _, column in pd.DataFrame(y).items()]
    values = check_array(y, ensure_2d=False, dtype=None if classify else np.float64, ensure_all_finite=False)
    return list(values.reshape(len(values), -1).T)


def read_dataset(X: Any, y: Any, sample_weight: Any, classify: bool, features: Any, n_jobs: Any) -> Dataset:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    dataset, outputs = read_features(X, features, n_jobs), _outputs(y, classify)
    for values in outputs:
        if len(values) != len(dataset):
            raise InputError(f"X has {len(dataset)} rows, but y has {len(values)}.")
        if (missing := ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)).any():
            raise InputError(f"y is missing, NaN or infinity in row {np.argmax(missing)}.")
    dataset = replace(dataset, weights=check_weights(sample_weight, len(dataset)))
    if not classify:
        return replace(dataset, targets=np.column_stack(outputs), column_target=np.asarray(y).ndim == 2)
    if len(outputs) == 1:
        column_or_1d(y, warn=True)
    codes, classes = [], []
    for values in outputs:
        code, labels = pd.factorize(values, sort=True)
        check_classification_targets(np.tile(labels, 3))  # distinct labels alone would look like a regression
        codes.append(code)
        classes.append(np.asarray(labels, values.dtype))
    return replace(dataset, targets=np.column_stack(codes).astype(np.int64), classes=tuple(classes))


def note_input(estimator: BaseEstimator, dataset: Dataset) -> None:
    """Set the attributes by which scikit-learn knows an estimator's input."""
    names = dataset.column_names
    estimator.n_features_in_ = len(names) if names else dataset.matrix.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if names and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, object)


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Keep a constructor's arguments unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})


def check_fitted(estimator: BaseEstimator, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


class NeighborsBase(BaseEstimator):
    n_neighbors: int | str
    metric: str
    p: float
    scaling: str
    backend: str | NeighborIndex
    n_jobs: int | None

    def _new_index(self) -> NeighborIndex:
        return new_index(self.backend, **{name: getattr(self, name) for name in INDEX_PARAMETERS})

    def _fit_rows(self, dataset: Dataset, recipe: Recipe, kept: Array | None = None) -> None:
        index = self._new_index()
        index.check_parameters()
        voting = dataset if kept is None else dataset.take(kept)
        k = resolve_k(self.n_neighbors, len(voting))
        if k > len(voting):
            raise InputError(f"n_neighbors={k} is more than the rows that can vote (n_samples={len(voting)}).")
        if recipe.dims and recipe.dims > (width := encoded_width(dataset)):
            raise InputError(f"reduce_dims={recipe.dims} is more than the {width} encoded columns.")
        preprocessor, rows = preprocess(voting, recipe, self.n_jobs)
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
        schema, X = self.dataset_.schema, as_pandas(X)
        if schema and isinstance(X, pd.DataFrame) and len(X):
            with _in_pythons_terms():
                return schema.encode(X)
        if schema and isinstance(X, pd.DataFrame):
            raise InputError("X has no rows.")
        if schema and (not schema.is_plain or len(schema.used) < self.n_features_in_):
            names, values = self.dataset_.column_names, np.asarray(X, object)
            if values.ndim != 2 or values.shape[1] != len(names):
                raise InputError(f"X has shape {values.shape}. Pass a DataFrame, or rows of {len(names)} cells.")
            return self.encode(pd.DataFrame(values, columns=names))
        values = _as_array(X)
        if values.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {values.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return values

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
