"""Imputing, scaling, one-hot encoding and reduction, all learned from training rows alone."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearlab.errors import InputError, check_choice, check_count
from nearlab.search import Projection, check_matrix, differ_by_rounding, in_pieces, thread_count
from nearlab.tables import BOOLEAN, CATEGORY, DATE, NUMBER
from nearlab.typing import Array

SCALINGS = ("none", "standard", "minmax", "robust")
REDUCTIONS = ("none", "pca", "select")
MOST_LEVELS = 500  # of one column; rarer categories are encoded like unseen ones
_EMPTY_LEVEL = -2.0  # an empty category cell is a level of its own
_BLOCK_CELLS = 2**16


@dataclass(frozen=True)
class Recipe:
    scaling: str = "none"
    reduce: str = "none"
    dims: int | None = None  # None keeps half of the encoded columns

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, SCALINGS)
        check_choice("reduce", self.reduce, REDUCTIONS)
        if self.dims is not None:
            check_count("reduce.dims", self.dims)
            if self.reduce == "none":
                raise InputError("A number of dimensions to keep needs reduce=pca or reduce=select.")


def _over_blocks(values: Array, work: Any, threads: int) -> list[Any]:
    """Call `work(rows)` on slices that fit the cache."""
    step = max(1, _BLOCK_CELLS // max(values.shape[1], 1))

    def piece(start: int, stop: int) -> list[Any]:
        return [work(slice(block * step, (block + 1) * step)) for block in range(start, stop)]

    pieces = in_pieces(piece, -(-len(values) // step), values.size * 1e-9, threads)
    return [result for results in pieces for result in results]


def _range(values: Array) -> tuple[Array, Array]:
    return values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)


def _statistics(values: Array, scaling: str, threads: int) -> tuple[Array, Array]:
    """Each column's shift and scale, as scikit-learn's scalers define them."""
    if scaling == "none" or not values.shape[1]:
        return np.zeros(values.shape[1]), np.ones(values.shape[1])
    low, high = _range(values)
    shift, scale = low, high - low
    if scaling == "robust":
        groups = (values[:, start : start + 16].T for start in range(0, values.shape[1], 16))
        quartiles = [np.percentile(np.array(group, np.float64, order="C"), [25, 50, 75], axis=1) for group in groups]
        low, shift, high = np.hstack(quartiles)
        scale = high - low
    elif scaling == "standard":
        span = np.where(scale > 1e-300, scale, 1.0)  # in units of the span, squares cannot overflow

        def moments(rows: slice) -> tuple[int, Array, Array]:
            unit = values[rows] - shift
            unit *= 1 / span
            mean = unit.mean(axis=0)
            unit -= mean
            return len(unit), mean, np.einsum("ij,ij->j", unit, unit)

        sizes, means, squares = map(np.array, zip(*_over_blocks(values, moments, threads), strict=True))
        mean = np.average(means, axis=0, weights=sizes)
        variance = (squares + sizes[:, None] * (means - mean) ** 2).sum(axis=0) / len(values)
        shift, scale = shift + mean * span, np.sqrt(variance) * span
    return shift, np.where(differ_by_rounding(low, high), 1.0, scale)


def _principal_axes(centred: Array, dims: int) -> Array:
    from sklearn.decomposition import PCA

    if len(centred) > centred.shape[1]:
        quick = PCA(dims, svd_solver="covariance_eigh").fit(centred)
        # Beside one huge value or unit, the covariance has no digits left for the lesser axes.
        if quick.explained_variance_[-1] > 1e-10 * quick.explained_variance_[0]:
            return quick.components_.T
    return PCA(dims, svd_solver="full", copy=False).fit(centred).components_.T


@dataclass
class Preprocessor:
    """Maps a `Schema`'s matrix to the coordinates that are searched: measures first, then one-hot levels."""

    measures: Array  # positions of the columns that are not categories
    fill: Array  # for each measure: its median, which stands in for a missing cell,
    shift: Array
    scale: Array
    levels: Array  # (n, 2): the column and the code of each one-hot output
    selected: Array | None = None
    pca_centre: Array | None = None
    pca_axes: Array | None = None

    @classmethod
    def fit(
        cls, matrix: Array, roles: Sequence[str] | None, recipe: Recipe, target: Array, n_jobs: int | None = -1
    ) -> tuple["Preprocessor", Array]:
        """The preprocessor and the transformed rows. `roles` is None for complete, numeric data."""
        threads, kinds = thread_count(n_jobs), np.array(roles or [NUMBER] * matrix.shape[1])
        measures = np.flatnonzero(kinds != CATEGORY)
        values = matrix if len(measures) == len(kinds) else matrix[:, measures]
        fill = np.empty(0)
        if roles:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be empty here
                fill = np.nan_to_num([np.nanmedian(column) for column in values.T]).astype(np.float64)
            values = _filled(values, fill)
        shift, scale = _statistics(values, recipe.scaling, threads)
        truths, dates = kinds[measures] == BOOLEAN, kinds[measures] == DATE
        shift[truths], scale[truths] = 0.0, 1.0
        shift[dates], scale[dates] = _statistics(values[:, dates], "standard", threads)

        levels = [np.empty((0, 2))]
        for column in np.flatnonzero(kinds == CATEGORY):
            codes, counts = np.unique(np.nan_to_num(matrix[:, column], nan=_EMPTY_LEVEL), return_counts=True)
            common = np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
            levels.append(np.column_stack([np.full(len(common), column), common]))
        fitted = cls(measures, fill, shift, scale, np.concatenate(levels).astype(np.int64))
        encoded = fitted._encode(matrix, threads)
        if recipe.reduce != "none":
            constant = np.flatnonzero(differ_by_rounding(*_range(values)))
            fitted._fit_reduction(encoded, constant, recipe, target)
        return fitted, fitted._reduce(encoded, threads)

    def _fit_reduction(self, encoded: Array, constant: Array, recipe: Recipe, target: Array) -> None:
        n_rows, width = encoded.shape
        dims = min(recipe.dims or max(1, width // 2), width)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # about constant columns
            self.pca_centre = encoded.mean(axis=0, dtype=np.float64)
            centred = encoded - self.pca_centre
            centred[:, constant] = 0.0
            centred /= max(centred.max(), -centred.min(), 1e-300)
            if recipe.reduce == "pca":
                self.pca_axes = _principal_axes(centred, min(dims, n_rows))
                return
            from sklearn.feature_selection import f_classif, f_regression

            test = f_classif if target.dtype.kind == "i" else f_regression
            strength = sum(np.nan_to_num(test(centred, output)[0], posinf=1e300) for output in target.T)
            self.pca_centre, self.selected = None, np.sort(np.argsort(strength, kind="stable")[-dims:])

    @cached_property
    def _rescales(self) -> bool:
        return bool(self.shift.any() or (self.scale != 1).any())

    @cached_property
    def _projection(self) -> Projection:
        assert self.pca_centre is not None and self.pca_axes is not None
        return Projection(self.pca_centre, self.pca_axes)

    def _encode(self, matrix: Array, threads: int) -> Array:
        n_measures = len(self.measures)
        if not (self._rescales or len(self.levels)):
            return _filled(matrix, self.fill)
        out = np.empty((len(matrix), n_measures + len(self.levels)))

        def encode(rows: slice) -> None:
            block, scaled = matrix[rows], out[rows, :n_measures]
            if len(self.levels):
                codes = np.nan_to_num(block[:, self.levels[:, 0]], nan=_EMPTY_LEVEL)
                out[rows, n_measures:], block = codes == self.levels[:, 1], block[:, self.measures]
            np.subtract(_filled(block, self.fill), self.shift, out=scaled)
            scaled /= self.scale

        _over_blocks(out, encode, threads)
        return out

    def _reduce(self, encoded: Array, threads: int) -> Array:
        if self.pca_axes is not None:
            return self._projection(check_matrix(encoded, "X", threads).values, threads)
        return encoded if self.selected is None else encoded[:, self.selected]

    def transform(self, matrix: Array, n_jobs: int | None = -1) -> Array:
        threads = 1 if len(matrix) == 1 else thread_count(n_jobs)  # asking takes longer than one row does
        return self._reduce(self._encode(matrix, threads), threads)


def _filled(values: Array, fill: Array) -> Array:
    if not len(fill) or values.dtype.kind != "f" or not (missing := np.isnan(values)).any():
        return values
    return np.where(missing, fill, values)
