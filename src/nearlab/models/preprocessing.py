"""Imputing, scaling, one-hot encoding and reduction, all learned from training rows alone."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearlab.errors import InputError, check_choice, check_count
from nearlab.models.learning import gradient_map, relevance_map, target_matrix
from nearlab.models.ranks import Ranks, learn_ranks, replace_by_ranks
from nearlab.models.sampling import sample_rows
from nearlab.models.sparse_rows import inverse_frequencies, tf_idf
from nearlab.search import Projection, SparseMatrix, check_matrix, differ_by_rounding, in_pieces, thread_count
from nearlab.tables import BOOLEAN, CATEGORY, DATE, NUMBER
from nearlab.typing import Array

SUITED_METRICS = {"quantile": "manhattan", "relevance": "manhattan", "learned": "euclidean"}  # of the scalings by rank
SCALINGS = ("none", "standard", "minmax", "robust", *SUITED_METRICS)
REDUCTIONS = ("none", "pca", "select")
MOST_LEVELS = 500  # of one column; rarer categories are encoded like unseen ones
_EMPTY_LEVEL = -2.0  # an empty category cell is a level of its own
_BLOCK_CELLS = 2**16
_RANKED_ROWS, _TAUGHT_ROWS, _SAMPLE_CELLS, _FEWEST_SAMPLED = 20_000, 4500, 2**21, 500
_LEVEL_BESIDE_RANKS = 0.25  # two categories are then as far apart as the two values of an even boolean
_MOST_DEVIATIONS = 4


@dataclass(frozen=True)
class Recipe:
    scaling: str = "none"
    reduce: str = "none"
    dims: int | None = None  # None keeps half of the encoded columns
    seed: int = 0  # of the sample that a scaling by rank learns from

    @property
    def is_supervised(self) -> bool:
        return self.scaling in ("relevance", "learned")

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, SCALINGS)
        check_choice("reduce", self.reduce, REDUCTIONS)
        check_count("random_state", self.seed, 0, 2**32 - 1)
        if self.dims is not None:
            check_count("reduce.dims", self.dims)
            if self.reduce == "none":
                raise InputError("A number of dimensions to keep needs reduce=pca or reduce=select.")


def _over_blocks(values: Array, work: Any, threads: int, cost: float = 1) -> list[Any]:
    """Call `work(rows)` on slices that fit the cache."""
    step = max(1, _BLOCK_CELLS // max(values.shape[1], 1))

    def piece(start: int, stop: int) -> list[Any]:
        return [work(slice(block * step, (block + 1) * step)) for block in range(start, stop)]

    pieces = in_pieces(piece, -(-len(values) // step), values.size * cost * 1e-9, threads)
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
    knots: Array | None = None  # the three arrays of `Ranks`, if the measures are ranked
    below: Array | None = None
    knot_starts: Array | None = None
    blend: Array | None = None  # the factors of a rank, of a scaled measure beside it, and of a level
    mapping: Array | None = None  # (encoded columns, outputs), as it was learned
    idf: Array | None = None  # of each word, if the rows are text

    @classmethod
    def of_sparse(cls, matrix: SparseMatrix, is_text: bool) -> "Preprocessor":
        """Counts of words become TF-IDF. Other sparse rows stay as they are."""
        nothing, idf = np.empty(0), inverse_frequencies(matrix) if is_text else None
        return cls(np.empty(0, np.int64), nothing, nothing, nothing, np.empty((0, 2), np.int64), idf=idf)

    @classmethod
    def fit(
        cls,
        matrix: Array,
        roles: Sequence[str] | None,
        recipe: Recipe,
        target: Array,
        n_jobs: int | None = -1,
        fills_with_a_value: bool = False,
    ) -> tuple["Preprocessor", Array]:
        """The preprocessor and the transformed rows. `roles` is None for complete, numeric data.

        With `fills_with_a_value`, a median is never the mean of two values: that is no bit, nor near the date line.
        """
        threads, kinds = thread_count(n_jobs), np.array(roles or [NUMBER] * matrix.shape[1])
        measures = np.flatnonzero(kinds != CATEGORY)
        values = matrix if len(measures) == len(kinds) else matrix[:, measures]
        fill = np.empty(0)
        if roles:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be empty here
                median = partial(np.nanquantile, q=0.5, method="lower") if fills_with_a_value else np.nanmedian
                fill = np.nan_to_num([median(column) for column in values.T]).astype(np.float64)
            values = _filled(values, fill)
        is_ranked = recipe.scaling in SUITED_METRICS
        shift, scale = _statistics(values, "none" if is_ranked else recipe.scaling, threads)
        truths, dates = kinds[measures] == BOOLEAN, kinds[measures] == DATE
        shift[truths], scale[truths] = 0.0, 1.0
        shift[dates], scale[dates] = _statistics(values[:, dates], "standard", threads)

        levels = [np.empty((0, 2))]
        for column in np.flatnonzero(kinds == CATEGORY):
            codes, counts = np.unique(np.nan_to_num(matrix[:, column], nan=_EMPTY_LEVEL), return_counts=True)
            common = np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
            levels.append(np.column_stack([np.full(len(common), column), common]))
        fitted = cls(measures, fill, shift, scale, np.concatenate(levels).astype(np.int64))
        if is_ranked:
            fitted._learn(matrix, recipe, target, threads)
        encoded = fitted._encode(matrix, threads)
        if recipe.reduce != "none":
            constant = np.flatnonzero(differ_by_rounding(*_range(encoded if is_ranked else values)))
            fitted._fit_reduction(encoded, constant, recipe, target)
        return fitted, fitted._reduce(encoded, threads)

    @property
    def _categories(self) -> list[slice]:
        """The one-hot columns of each."""
        ends = len(self.measures) + np.append(0, np.cumsum(np.unique(self.levels[:, 0], return_counts=True)[1]))
        return list(itertools.starmap(slice, itertools.pairwise(ends.tolist())))

    def _learn(self, matrix: Array, recipe: Recipe, target: Array, threads: int) -> None:
        """From a bounded sample."""
        if recipe.is_supervised and not target.size:
            raise InputError(f"scaling={recipe.scaling} is learned from a target, and these rows have none.")
        size = min(max(_SAMPLE_CELLS // matrix.shape[1], _FEWEST_SAMPLED), _RANKED_ROWS)
        values = _filled(matrix[sample_rows(matrix, None, size, recipe.seed, threads)][:, self.measures], self.fill)
        self.knots, self.below, self.knot_starts = learn_ranks(values)
        self.blend = np.array([1, 0, _LEVEL_BESIDE_RANKS])
        if not recipe.is_supervised:
            return
        if recipe.scaling == "learned":  # ranks tame outliers, and the values keep how much larger one is than another
            self.blend, (self.shift, self.scale) = np.array([3**0.5, 0.5, 1]), _statistics(values, "standard", 1)
        size = min(max(2 * _SAMPLE_CELLS // (len(self.measures) + len(self.levels)), _FEWEST_SAMPLED), _TAUGHT_ROWS)
        rows = sample_rows(matrix, target, size, recipe.seed, threads)
        encoded, targets = self.encoded_columns(matrix[rows]), target_matrix(target[rows], recipe.seed)
        if recipe.scaling == "learned":
            self.mapping = gradient_map(encoded, targets)
        else:
            self.mapping = relevance_map(encoded, self._categories, targets, recipe.seed, threads)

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

    @cached_property
    def _learned(self) -> Projection | None:
        return None if self.mapping is None else Projection(np.zeros(len(self.mapping)), self.mapping)

    @cached_property
    def _byte_table(self) -> Array:
        """(measures, 256) what each value of a pixel becomes."""
        return self.encoded_columns(np.tile(np.arange(256.0)[:, None], len(self.measures))).T.copy()

    def encoded_columns(self, block: Array, out: Array | None = None) -> Array:
        """Scaled measures and one-hot levels."""
        n_measures = len(self.measures)
        if self.blend is not None and block.dtype == np.uint8 and not len(self.levels):
            return self._byte_table.take(block + 256 * np.arange(n_measures), out=out, mode="clip")
        out = np.empty((len(block), n_measures + len(self.levels))) if out is None else out
        scaled, levels = out[:, :n_measures], out[:, n_measures:]
        if len(self.levels):
            codes = np.nan_to_num(block[:, self.levels[:, 0]], nan=_EMPTY_LEVEL)
            levels[:], block = codes == self.levels[:, 1], block[:, self.measures]
        block = _filled(block, self.fill)
        if self.blend is None or self.blend[1]:
            np.subtract(block, self.shift, out=scaled)
            scaled /= self.scale
        if self.blend is not None:
            ranks = np.array(check_matrix(block, "X", 1).values if n_measures else block, np.float64, order="C")
            arrays = (np.require(each, requirements="W") for each in (self.knots, self.below, self.knot_starts))
            replace_by_ranks(ranks, Ranks(*arrays))
            of_rank, of_value, of_level = self.blend
            scaled[:] = (
                of_rank * ranks + of_value * scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) if of_value else ranks
            )
            levels *= of_level
        return out

    def _encode(self, matrix: Array, threads: int) -> Array:
        if isinstance(matrix, SparseMatrix):
            return matrix if self.idf is None else tf_idf(matrix, self.idf)
        if not (self._rescales or len(self.levels) or self.blend is not None):
            return _filled(matrix, self.fill)
        learned, width = self._learned, len(self.measures) + len(self.levels)
        out = np.empty((len(matrix), learned.n_outputs if learned else width))

        def encode(rows: slice) -> None:
            if learned:
                out[rows] = learned(self.encoded_columns(matrix[rows]), 1)
            else:
                self.encoded_columns(matrix[rows], out[rows])

        _over_blocks(np.broadcast_to(0.0, (len(matrix), width)), encode, threads, 1 if self.blend is None else 10)
        return out

    def gaps(self, steps: Array, p: float) -> Array:
        """(pairs, the matrix's columns) the p-norm of that column's part in a step between `encoded_columns`."""
        linear = self.mapping
        if self.pca_axes is not None:
            linear = self.pca_axes if linear is None else linear @ self.pca_axes
        elif self.selected is not None and linear is not None:
            linear = linear[:, self.selected]
        elif self.selected is not None:
            steps *= np.isin(np.arange(steps.shape[1]), self.selected)
        n_measures, categories = len(self.measures), np.unique(self.levels[:, 0])
        gaps = np.empty((len(steps), n_measures + len(categories)))
        gaps[:, self.measures] = np.abs(steps[:, :n_measures]) * (
            1 if linear is None else np.linalg.norm(linear[:n_measures], p, 1)
        )
        for column, levels in zip(categories, self._categories, strict=True):
            gaps[:, column] = np.linalg.norm(
                steps[:, levels] if linear is None else steps[:, levels] @ linear[levels], p, 1
            )
        return gaps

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
