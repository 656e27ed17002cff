"""Linear maps of rows."""

from typing import NamedTuple

import numpy as np

from nearlab.search import costs
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels.distance import project_rows
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.threads import in_pieces
from nearlab.typing import Array


class Stretch(NamedTuple):
    """(x − centre) · factors in float64, which turns a weighted norm into a plain one."""

    centre: Array
    factors: Array

    def __call__(self, values: Array, threads: int) -> Array:
        return (values - self.centre) * self.factors


class Projection:
    """(x − centre) @ matrix in float64. Equal rows give equal bits, in any batch."""

    def __init__(self, centre: Array, matrix: Array) -> None:
        dims, self.n_outputs = matrix.shape
        self.centre = np.zeros(padded(dims))
        self.centre[:dims] = centre
        wide = np.zeros((dims, -(-self.n_outputs // WIDTH) * WIDTH))
        wide[:, : self.n_outputs] = matrix
        self.blocks = aligned((wide.shape[1] // WIDTH, dims, WIDTH), matrix.dtype)
        self.blocks[:] = wide.reshape(dims, -1, WIDTH).transpose(1, 0, 2)
        self.triangular = not np.triu(matrix, 1).any()

    def matrix(self) -> Array:
        return self.blocks.transpose(1, 0, 2).reshape(self.blocks.shape[1], -1)[:, : self.n_outputs]

    def __call__(self, values: Array, threads: int) -> Array:
        """The result has the matrix's type."""
        out, rows = np.empty((len(values), self.n_outputs), self.blocks.dtype), as_rows(values)

        def work(start: int, stop: int) -> None:
            scratch = np.zeros((2 if stop - start == 1 else 33, len(self.centre)))
            project_rows(rows, start, stop, self.centre, self.blocks, self.triangular, out, scratch)

        if len(values) == 1:
            work(0, 1)
        elif len(values):
            in_pieces(work, len(values), values.size * self.n_outputs * costs.PROJECT_TERM, threads)
        return out
