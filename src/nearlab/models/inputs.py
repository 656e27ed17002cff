"""Reading the X, y and weights that Python callers give."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nearlab.errors import InputError
from nearlab.models.dataset import Dataset, check_weights
from nearlab.names import as_pandas
from nearlab.search import SparseMatrix, check_matrix, is_sparse, thread_count
from nearlab.tables import BESIDE_TEXT, FREE_TEXT, USED, read_frame
from nearlab.typing import Array


def _as_array(X: Any) -> Array:
    if is_sparse(X):
        if X.ndim != 2 or 0 in X.shape:
            raise InputError(f"X has shape {X.shape}, but needs rows and columns. For one row, pass X[i : i + 1].")
        return SparseMatrix.of(X, "X")
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    return check_array(X, ensure_all_finite=False)


def _as_documents(X: Any, name: str | None = None) -> pd.DataFrame | None:
    """A list, array or Series of strings, as one column. A model's own, `name`, may have only missing cells."""
    is_flat = isinstance(X, list | tuple) or (isinstance(X, np.ndarray | pd.Series) and X.ndim == 1)
    first = list(itertools.islice(X, 1000)) if is_flat else []
    if not (any(isinstance(cell, str) for cell in first) or (name and first and np.ndim(first[0]) == 0)):
        return None
    return (X if isinstance(X, pd.Series) else pd.Series(X)).to_frame(name or getattr(X, "name", None) or "text")


def _listed(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else [str(name) for name in names]


def read_features(X: Any, features: Sequence[str] | None, text: Sequence[str] | None, n_jobs: int | None) -> Dataset:
    """A private copy of X, without targets."""
    if features is not None and text is not None:
        raise InputError("With text, the words are the only features. Leave out features.")
    if (documents := _as_documents(X)) is not None and features is None:
        if text is None and pd.to_numeric(documents.iloc[:1000, 0].dropna(), errors="coerce").notna().all():
            raise InputError("X is a flat list of numbers in strings. Pass a 2D array, with one row for each sample.")
        X, text = documents, text or list(map(str, documents.columns))
    if not isinstance(X := as_pandas(X), pd.DataFrame) or X.empty:
        if features is not None or text is not None:
            raise InputError(f"{'features' if text is None else 'text'} names columns, so X must be a DataFrame.")
        matrix = check_matrix(_as_array(X), "X", thread_count(n_jobs), copy=True).values
        return Dataset(matrix, None, np.empty((len(matrix), 0)), None)
    schema, matrix = read_frame(X, _listed(features), thread_count(n_jobs), _listed(text))
    if left_out := [f"{c.name!r} ({c.role})" for c in schema.columns if c.role not in (*USED, "constant", BESIDE_TEXT)]:
        message = f"Left out of the features: {', '.join(left_out)}. features=['*', name] brings one back."
        if texts := [column.name for column in schema.columns if column.role == FREE_TEXT]:
            message += f" text={texts} uses the words in place of the other columns."
        warnings.warn(message, stacklevel=4)
    return Dataset(matrix, schema, np.empty((len(matrix), 0)), None, input_names=tuple(X.columns))


def _outputs(y: Any, classify: bool) -> list[Array]:
    """Pandas' columns keep their own types, which one array of them all would lose."""
    if classify and isinstance(y, pd.Series | pd.DataFrame):
        return [column.to_numpy() for _, column in pd.DataFrame(y).items()]
    values = check_array(y, ensure_2d=False, dtype=None if classify else np.float64, ensure_all_finite=False)
    return list(values.reshape(len(values), -1).T)


def read_dataset(X: Any, y: Any, sample_weight: Any, classify: bool, features: Any, text: Any, n_jobs: Any) -> Dataset:
    return with_targets(read_features(X, features, text, n_jobs), y, sample_weight, classify)


def with_targets(dataset: Dataset, y: Any, sample_weight: Any, classify: bool, is_later: bool = False) -> Dataset:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    outputs = _outputs(y, classify)
    for values in outputs:
        if len(values) != len(dataset):
            raise InputError(f"X has {len(dataset)} rows, but y has {len(values)}.")
        if (missing := ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)).any():
            raise InputError(f"y is missing, NaN or infinity in row {np.argmax(missing)}.")
    dataset = replace(dataset, weights=check_weights(sample_weight, len(dataset), may_be_zero=is_later))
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


def as_frame(X: Any, dataset: Dataset) -> pd.DataFrame | None:
    """New rows that are a table, or the strings of a model's only column of text."""
    if dataset.schema and dataset.is_text and len(used := dataset.schema.used) == 1 and not hasattr(X, "columns"):
        if isinstance(X, str):
            raise InputError("X is one string. Pass a list of them.")
        return _as_documents(X, used[0].name)
    return X if isinstance(X := as_pandas(X), pd.DataFrame) else None


def encode_rows(X: Any, dataset: Dataset, n_columns: int, estimator: str) -> Array:
    """New rows in the columns of `dataset`, which the named estimator was fitted on."""
    schema, X = dataset.schema, as_pandas(X)
    if schema and is_sparse(X) and not schema.is_plain:
        raise InputError(f"X is sparse, but {estimator} was fitted on a DataFrame with more than plain numbers.")
    if (frame := as_frame(X, dataset)) is not None:
        X = frame
    if schema and isinstance(X, pd.DataFrame) and len(X):
        return schema.encode_frame(X)
    if schema and isinstance(X, pd.DataFrame):
        raise InputError("X has no rows.")
    if schema and (not schema.is_plain or len(schema.used) < n_columns):
        names, values = dataset.column_names, np.asarray(X.toarray() if is_sparse(X) else X, object)
        if values.ndim != 2 or values.shape[1] != len(names):
            raise InputError(f"X has shape {values.shape}. Pass a DataFrame, or rows of {len(names)} cells.")
        return encode_rows(pd.DataFrame(values, columns=names), dataset, n_columns, estimator)
    if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
        message = f"X has feature names, but {estimator} was fitted without them, so its columns are taken in order."
        warnings.warn(message, stacklevel=4)
    values = _as_array(X)
    if values.shape[1] != n_columns:
        raise InputError(
            f"X has {values.shape[1]} features, but {estimator} is expecting {n_columns} features as input."
        )
    if is_sparse(dataset.matrix):
        return SparseMatrix.of(values, "X")
    return values.as_scipy().toarray() if isinstance(values, SparseMatrix) else values
