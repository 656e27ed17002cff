"""The metrics, and the linear maps that some of them need."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError, check_choice, check_number
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels.distance import project_rows
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

METRICS = ("euclidean", "manhattan", "cosine", "mahalanobis", "minkowski", "chebyshev")
ALIASES = {"l1": "manhattan", "cityblock": "manhattan", "l2": "euclidean"}  # scikit-learn's spellings
_SPELLINGS = {name: name for name in METRICS} | ALIASES
_POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf}
_NAMED_NORMS = {power: name for name, power in _POWERS.items()}
_BLOCK_BYTES = 2**22


class Metric(NamedTuple):
    name: str
    p: float  # of the norm between embedded points
    column_weights: Array | None = None  # of each |difference|ᵖ
    inverse_covariance: Array | None = None  # Mahalanobis', if it is not that of the fitted rows


def usual_name(metric: Any) -> str:
    return _SPELLINGS[check_choice("metric", metric, _SPELLINGS)]


def resolve_metric(metric: Any, p: Any = 2, parameters: Any = None) -> Metric:
    """Check a metric, and give Minkowski's special cases their own names."""
    name = usual_name(metric)
    if parameters is not None:
        return _with_parameters(name, p, parameters)
    if name == "minkowski":
        power = check_number("p", p, 1)
        return Metric(_NAMED_NORMS.get(power, name), power)
    if p is not None and p != 2 and p != _POWERS.get(name):
        raise InputError(f"p={p!r} applies only to metric=minkowski, not to {metric}.")
    return Metric(name, _POWERS.get(name, 2.0))


def _with_parameters(name: str, p: Any, parameters: Any) -> Metric:
    """scikit-learn's `metric_params`."""
    allowed = {"mahalanobis": ("VI", "V"), "minkowski": ("p", "w"), "cosine": ()}.get(name, ("w",))
    if not isinstance(parameters, Mapping) or set(parameters) - set(allowed) or set(parameters) >= {"V", "VI"}:
        keys = f"a dictionary with {' or '.join(allowed)}" if allowed else "None"
        given = list(parameters) if isinstance(parameters, Mapping) else parameters
        raise InputError(f"With metric={name}, metric_params must be {keys}, not {given!r}.")
    if p not in (2, None, parameters.get("p", p)):
        raise InputError(f"p={p!r} contradicts metric_params['p']={parameters['p']!r}.")
    metric = resolve_metric(name, parameters.get("p", p))
    arrays = {key: _finite(key, value) for key, value in parameters.items() if key != "p" and value is not None}
    if "V" in arrays:
        return metric._replace(inverse_covariance=np.linalg.pinv(arrays["V"], hermitian=True))
    return metric._replace(column_weights=arrays.get("w"), inverse_covariance=arrays.get("VI"))


def _finite(key: str, value: Any) -> Array:
    expected = "one weight for each column, none negative" if key == "w" else "a square matrix of finite numbers"
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    fits = array.ndim == 1 and (array >= 0).all() if key == "w" else array.ndim == 2 and len(array) == array.shape[1]
    if not (fits and np.isfinite(array).all()):
        raise InputError(f"metric_params[{key!r}] must be {expected}.")
    return array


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
        else:
            in_pieces(work, len(values), values.size * self.n_outputs * 3e-11, threads)
        return out


def row_blocks(values: Array) -> list[slice]:
    """Slices of `values` whose float64 copies stay small."""
    step = max(512, _BLOCK_BYTES // (8 * max(values.shape[1], 1)))
    return [slice(start, start + step) for start in range(0, len(values), step)]
