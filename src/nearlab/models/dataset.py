"""Encoded rows with their targets: what estimators, folds and sweeps all work on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.search import has_longitude_first
from nearlab.tables import INDEX_PREFIX, Origin, Schema
from nearlab.typing import Array


@dataclass(frozen=True)
class Dataset:
    matrix: Array  # (rows, columns), as `schema` encodes them; or a `SparseMatrix`
    schema: Schema | None  # None for a complete, numeric array
    targets: Array  # (rows, outputs): int64 class codes, or float64 values
    classes: tuple[Array, ...] | None  # of each output; None in regression
    weights: Array | None = None
    source_rows: Array | None = None  # each row's place in the user's data, if some were left out
    input_names: tuple[Any, ...] | None = None  # all columns of the user's DataFrame
    column_target: bool = False  # a single target was given as (rows, 1)
    origin: Origin | None = None  # if the rows came from a file
    ids: Array | None = None  # from its column of ids

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Array) -> "Dataset":
        return replace(
            self,
            matrix=self.matrix[rows],
            targets=self.targets[rows],
            weights=None if self.weights is None else self.weights[rows],
            ids=None if self.ids is None else self.ids[rows],
            source_rows=rows if self.source_rows is None else self.source_rows[rows],
        )

    def without_features(self) -> "Dataset":
        return replace(self, matrix=np.empty((len(self), 0)))

    @property
    def is_text(self) -> bool:
        return bool(self.schema and self.schema.is_text)

    @property
    def has_longitude_first(self) -> bool:
        """By the columns' names, or else by the order in which the user listed them."""
        used = self.schema.used if self.schema else ()
        return len(used) == 2 and has_longitude_first([column.name for column in used], used[1].leads)

    def name_of(self, column: int) -> str:
        """Of one of the matrix's columns."""
        if self.schema:
            return self.schema.vocabulary[column] if self.is_text else self.schema.used[column].name
        return f"{INDEX_PREFIX if self.origin and self.origin.kind == 'libsvm' else 'x'}{column}"

    @property
    def column_names(self) -> tuple[Any, ...]:
        return self.input_names or tuple(column.name for column in (self.schema.columns if self.schema else ()))

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights


def check_weights(given: Any, n_rows: int, name: str = "sample_weight", may_be_zero: bool = False) -> Array | None:
    if given is None:
        return None
    weights = np.array(np.asarray(given), np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise InputError(f"{name} has shape {weights.shape}, but there are {n_rows} rows.")
    if not (valid := (weights >= 0) & (weights < np.inf)).all():
        row = int(np.argmin(valid))
        raise InputError(f"{name} is {weights[row]} in row {row}. Weights must be finite and not negative.")
    if not weights.any() and may_be_zero:
        return weights
    if not weights.any():
        raise InputError(f"{name} is zero in every row. At least one weight must be non-zero.")
    # Only ratios matter, and extreme scales would overflow beside the distance weights.
    return weights if 1e-12 < weights.max() < 1e12 else weights / weights.max()
