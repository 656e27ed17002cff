"""From a user's rows to the values that are stored and measured. It is fixed by `fit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.names import as_pandas, find_columns
from nearlab.search.arrays import LARGEST_VALUE, Matrix, check_matrix
from nearlab.search.bits import Packing
from nearlab.search.metrics import Metric
from nearlab.search.packing import Arrays, as_json, from_json, prefixed, under
from nearlab.search.places import has_longitude_first
from nearlab.search.projection import Projection, Stretch
from nearlab.search.sparse_matrix import SparseMatrix
from nearlab.typing import Array


def transformed(matrix: Matrix, metric: Metric, names: Sequence[Any], name: str, threads: int) -> Matrix:
    if metric.transform is None:
        return matrix
    values = matrix.values[:, ::-1] if metric.is_geographic and has_longitude_first(names) else matrix.values
    return check_matrix(metric.transform(values.astype(np.float64)), f"{name} under {metric.name}", threads)


class Coordinates(NamedTuple):
    metric: Metric
    n_columns: int
    names: list[int | str]  # if the rows came as a table
    projection: Projection | Stretch | Packing | None
    gain: float  # the most by which measuring can enlarge a row's values
    is_sparse: bool

    @property
    def are_plain(self) -> bool:
        """Any finite row is measured as it is given."""
        return not (self.metric.transform or self.projection or self.gain or self.is_sparse)

    def __call__(self, given: Any, name: str, threads: int) -> Array:
        """Validated rows or queries. The result may share their memory."""
        is_table = self.names and hasattr(given := as_pandas(given), "iloc") and given.ndim == 2
        if is_table and (names := list(given.columns)) != self.names:
            given = given.iloc[:, find_columns(map(str, self.names), names, name if name == "X" else f"the {name}")]
        matrix = check_matrix(given, name, threads)
        if (width := matrix.values.shape[1]) != self.n_columns:
            raise InputError(f"There are {width} columns in {name}, but the index was fitted on {self.n_columns}.")
        if self.is_sparse:
            return SparseMatrix.of(matrix.values, name)
        if isinstance(matrix.values, SparseMatrix):  # beside dense rows of the same width, they cost little
            matrix = matrix._replace(values=matrix.values.as_scipy().toarray())
        values, low, high = transformed(matrix, self.metric, self.names, name, threads)
        if max(-low, high) * self.gain > LARGEST_VALUE:
            raise InputError(f"A row of {name} lies too far from the fitted rows for its distance to fit a float64.")
        return values if self.projection is None else self.projection(values, threads)

    def stored(self) -> Arrays:
        arrays = {
            "n_columns": self.n_columns,
            "names": as_json(self.names),
            "gain": self.gain,
            "is_sparse": self.is_sparse,
        }
        if isinstance(self.projection, Stretch | Packing):
            arrays |= self.projection._asdict()
        elif self.projection:
            matrix = self.projection.matrix()
            arrays |= {"centre": self.projection.centre[: len(matrix)], "matrix": matrix}
        return prefixed("coordinates", arrays)

    @classmethod
    def opened(cls, metric: Metric, arrays: Arrays) -> "Coordinates":
        own = under("coordinates", arrays)
        projection: Projection | Stretch | Packing | None = None
        if "given" in own:
            projection = Packing(own["given"])
        elif "centre" in own:
            centre = own["centre"]
            projection = Projection(centre, own["matrix"]) if "matrix" in own else Stretch(centre, own["factors"])
        return cls(metric, own["n_columns"], from_json(own["names"]), projection, own["gain"], own["is_sparse"])
