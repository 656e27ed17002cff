"""Linear maps of encoded rows, learned from a sample and its targets."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from nearlab.search import in_pieces, serial_blas
from nearlab.typing import Array

_MOST_TARGETS, _MOST_ENCODINGS = 16, 4  # columns for the target, and for each category
_TREES, _LEAF, _MOST_TRIED = 40, 5, 24  # the last is of the columns, at each split
_ROWS_PER_LEAF_ROW = 500  # a small sample needs small leaves
_PRIOR_ROWS, _ENCODING_FOLDS = 10, 5
_IMPORTANCE_POWER, _MOST_WEIGHTED = 0.7, 256
_KERNEL_ROWS, _BANDWIDTH, _RIDGE = 1500, 2.0, 0.05  # the second in median distances
_GRADIENT_POWER, _MOST_INPUTS, _MOST_DIRECTIONS = 0.45, 1024, 128
_EVENING_POWER, _LEAST_VARIANCE = (
    -0.15,
    0.05,
)  # of the principal variances; the second is added, as a share of their mean
_SEVERAL_KERNELS_UP_TO = 1000  # columns times targets


def _mixed_down(columns: Array, most: int, seed: int) -> Array:
    """Random mixtures keep something of every column."""
    if columns.shape[1] <= most:
        return columns
    return np.einsum("ij,jk", columns, np.random.default_rng(seed).normal(size=(columns.shape[1], most)), order="C")


def target_matrix(targets: Array, seed: int) -> Array:
    """Centred columns of like size: a quantity itself, or an indicator for each class. Many are mixed down to a few."""
    if targets.dtype.kind == "i":
        indicators = [own[:, None] == np.unique(own) for own in targets.T]
        columns = np.hstack([own[:, 1:] if own.shape[1] == 2 else own for own in indicators]).astype(np.float64)
    else:
        low, high = np.quantile(
            targets, [0.005, 0.995], axis=0, method="nearest"
        )  # an outlier must not be all to learn
        low, high = np.where(high > low, [low, high], [targets.min(axis=0), targets.max(axis=0)])  # unless it is all
        columns = (np.clip(targets, low, high) - low) / np.where(high > low, high - low, 1)
    columns = _mixed_down(columns, _MOST_TARGETS, seed)
    columns -= columns.mean(axis=0)
    return columns / (columns.std() or 1)


def _level_means(levels: Array, targets: Array) -> Array:
    """Each level's mean target, drawn towards zero where it has few rows."""
    return levels.T @ targets / (levels.sum(axis=0)[:, None] + _PRIOR_ROWS)


def _importances(inputs: Array, targets: Array, seed: int, threads: int) -> Array:
    """The squared error that each column's splits remove, in extremely randomised trees."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    tried, leaf = min(-(-inputs.shape[1] // 2), _MOST_TRIED), min(_LEAF, 1 + len(inputs) // _ROWS_PER_LEAF_ROW)
    inputs, seeds = np.asfortranarray(inputs, np.float32), np.random.default_rng(seed).integers(2**31, size=_TREES)

    def grow(start: int, stop: int) -> list[Array]:
        with config_context(skip_parameter_validation=True):
            trees = (
                ExtraTreeRegressor(min_samples_leaf=leaf, max_features=tried, random_state=own)
                for own in seeds[start:stop]
            )
            return [tree.fit(inputs, targets, check_input=False).tree_.compute_feature_importances() for tree in trees]

    pieces = in_pieces(grow, _TREES, _TREES * len(inputs) * tried * 5e-8 * (len(inputs) > 500), threads)
    return np.mean([each for piece in pieces for each in piece], axis=0).clip(0)  # rounding can leave less


def relevance_map(encoded: Array, categories: Sequence[slice], targets: Array, seed: int, threads: int) -> Array:
    """Each rank, and each category's mean target, weighted by its importance. `categories` are one-hot columns."""
    n_measures, folds = (
        categories[0].start if categories else encoded.shape[1],
        np.arange(len(encoded)) % _ENCODING_FOLDS,
    )
    inputs, own_targets = [encoded[:, :n_measures]], _mixed_down(targets, _MOST_ENCODINGS, seed)
    outputs: list[tuple[slice, Array]] = [(slice(at, at + 1), np.ones(1)) for at in range(n_measures)]
    with serial_blas():
        for columns in categories:
            levels, unseen = encoded[:, columns] > 0, np.empty_like(own_targets)
            for fold in range(
                _ENCODING_FOLDS
            ):  # with its own target in it, any column of many levels would look useful
                unseen[folds == fold] = levels[folds == fold] @ _level_means(
                    levels[folds != fold], own_targets[folds != fold]
                )
            means = _level_means(levels, own_targets)
            spreads = np.sqrt(12) * (encoded[:, columns] @ means).std(axis=0)  # that of ranks is then 1
            inputs.append(unseen)
            outputs += [(columns, own / (spread or 1)) for own, spread in zip(means.T, spreads, strict=True)]
    weights = _importances(np.hstack(inputs), targets, seed, threads) ** _IMPORTANCE_POWER
    weights = weights / weights.max() if weights.max() > 0 else np.ones(len(weights))
    kept = np.sort(np.argsort(-weights, kind="stable")[:_MOST_WEIGHTED])
    mapping = np.zeros((encoded.shape[1], len(kept)))
    for place, output in enumerate(kept):
        mapping[outputs[output][0], place] = weights[output] * outputs[output][1]
    return mapping


def _gradient_products(rows: Array, targets: Array) -> Array:
    """Σ ∇f ∇fᵀ over the rows, for the ridge regression f with the kernel exp(−‖x − x'‖ / bandwidth)."""
    squares = np.einsum("ij,ij->i", rows, rows)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * (rows @ rows.T), 0))
    usual = distances[:100][distances[:100] > 1e-2 * distances.max()]
    products = np.zeros((rows.shape[1],) * 2)
    if not usual.size:
        return products
    bandwidth = np.float32(_BANDWIDTH * np.median(usual))
    similarities = np.exp(distances / -bandwidth)
    slopes = similarities / np.where(distances > 2e-3 * bandwidth, distances, np.inf)  # a kernel has none at its peak
    similarities[np.diag_indices(len(rows))] = 1 + _RIDGE
    coefficients = cho_solve(
        cho_factor(similarities, check_finite=False), targets.astype(np.float32), check_finite=False
    )
    for own in coefficients.T:
        gradients = slopes @ (own[:, None] * rows) - (slopes @ own)[:, None] * rows
        products += gradients.T @ gradients
    return products


@serial_blas()
def gradient_map(encoded: Array, targets: Array) -> Array:
    """It stretches the directions in which the target changes: one round of Radhakrishnan et al.'s (2024) method."""
    n_rows = len(encoded) if encoded.shape[1] * targets.shape[1] <= _SEVERAL_KERNELS_UP_TO else _KERNEL_ROWS
    rows, targets = encoded[:n_rows] - encoded[:n_rows].mean(axis=0), targets[:n_rows]
    used = np.sort(np.argsort(-np.square(rows.T @ targets).sum(axis=1), kind="stable")[:_MOST_INPUTS])
    rows, n_kernels = rows[:, used], -(-len(rows) // _KERNEL_ROWS)
    variances, axes = np.linalg.eigh(rows.T @ rows)  # partly evened out, or correlated columns would hide the others
    axes *= (np.maximum(variances, 0) / (variances.mean() or 1) + _LEAST_VARIANCE) ** _EVENING_POWER
    parts = zip(
        np.array_split((rows @ axes).astype(np.float32), n_kernels), np.array_split(targets, n_kernels), strict=True
    )
    strengths, directions = np.linalg.eigh(
        sum(_gradient_products(own, part - part.mean(axis=0)) for own, part in parts)
    )
    strengths = np.maximum(strengths / strengths[-1], 0) if strengths[-1] > 0 else np.ones(len(used))
    mapping = np.zeros((encoded.shape[1], min(len(used), _MOST_DIRECTIONS)))
    mapping[used] = axes @ (directions * strengths**_GRADIENT_POWER)[:, ::-1][:, :_MOST_DIRECTIONS]
    return mapping
