"""Centres for partitions."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from nearlab.search.threads import serial_blas
from nearlab.typing import Array

SAMPLE_PER_CENTRE = 64


def k_means(vectors: Array, n_centres: int, rounds: int, assign: Callable[[Array, Array], Array]) -> Array:
    """The rows are in random order. Early rounds, which move centres far, need only some of them.

    `assign(centres, rows)` gives each row's nearest centre.
    """
    centres = vectors[:n_centres].copy()
    for turn in range(rounds):
        rows = vectors[: SAMPLE_PER_CENTRE * n_centres // (1 if 2 * turn >= rounds else 2)]
        nearest = assign(centres, rows)
        sizes, everyone = np.bincount(nearest, minlength=n_centres), np.arange(len(rows))
        sums = csr_array((np.ones(len(rows), np.float32), (nearest, everyone)), (n_centres, len(rows))) @ rows
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        if turn < rounds - 2:  # a centre that is left with hardly a row starts again, within one of the largest
            idle = np.flatnonzero(sizes * n_centres * 6 < len(rows))
            crowded = np.argsort(-sizes, kind="stable")[: len(idle)]
            some_member = np.zeros(n_centres, np.int64)
            some_member[nearest] = everyone
            centres[idle] = 0.9 * centres[crowded] + 0.1 * rows[some_member[crowded]]
    return centres


@serial_blas()
def squares_between(centres: Array) -> Array:
    products = centres @ centres.T
    lengths = np.diagonal(products)
    return np.maximum(lengths + lengths[:, None] - 2 * products, 0)


def like_with_like(centres: Array) -> Array:
    """In this order a query's visits come close together, while its state is still in the cache."""
    if len(centres) < 3:
        return centres
    squares = squareform(squares_between(centres), checks=False)
    return centres[leaves_list(linkage(np.sqrt(squares, dtype=np.float64), "ward"))]
