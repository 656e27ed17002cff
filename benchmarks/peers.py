"""Other approximate indexes behind one call, and the recall of what they find."""

import math
import os
from collections.abc import Callable
from functools import lru_cache

import annoy
import faiss
import numpy as np

from nearlab import AnnoyIndex, ExactIndex

Search = Callable[[np.ndarray, int, int], np.ndarray]  # (queries, k, effort) to ids
THREADS = len(os.sched_getaffinity(0))


def faiss_hnsw(X: np.ndarray, links: int) -> Search:
    index = faiss.IndexHNSWFlat(X.shape[1], links)
    index.add(X)
    parameters = lru_cache(lambda effort: faiss.SearchParametersHNSW(efSearch=effort))
    return lambda queries, k, effort: index.search(queries, k, params=parameters(effort))[1]


def hnswlib(X: np.ndarray, links: int) -> Search:
    import hnswlib

    index = hnswlib.Index("l2", X.shape[1])
    index.init_index(len(X), M=links, ef_construction=200)
    index.add_items(X)

    def search(queries: np.ndarray, k: int, effort: int) -> np.ndarray:
        index.set_ef(effort)
        return index.knn_query(queries, k)[0].astype(np.int64)

    return search


def plain_annoy(X: np.ndarray) -> Search:
    forest = annoy.AnnoyIndex(X.shape[1], "euclidean")
    for item, row in enumerate(X):
        forest.add_item(item, row.tolist())
    forest.build(AnnoyIndex().n_trees)
    return lambda queries, k, effort: np.array([forest.get_nns_by_vector(q.tolist(), k, effort) for q in queries])


def symphony(X: np.ndarray, bits: int, degree: int) -> Search:
    import rabitqlib

    index = rabitqlib.SymqgIndex(X.shape[1], nbits=bits, max_degree=degree, seed=0)
    index.add(X, num_threads=THREADS)
    return lambda queries, k, effort: index.search(queries, k, effort, num_threads=min(THREADS, len(queries)))[0]


def scann(X: np.ndarray, reordered: int) -> Search:
    """The effort is the leaves to search. `reordered` times k rows are measured again."""
    import scann

    builder = scann.scann_ops_pybind.builder(X, 10, "squared_l2").tree(round(2 * len(X) ** 0.5), 20)
    index = builder.score_ah(2).reorder(10 * reordered).set_n_training_threads(THREADS).build()
    index.set_num_threads(THREADS)

    def search(queries: np.ndarray, k: int, effort: int) -> np.ndarray:
        if len(queries) == 1:
            return index.search(queries[0], k, k * reordered, effort)[0][None]
        batch = min(256, -(-len(queries) // THREADS))
        return index.search_batched_parallel(queries, k, k * reordered, effort, batch)[0]

    return search


def shortfall(recall: float, target: float) -> float:
    """All or nothing, so that a peer's least effort is bisected, and not estimated."""
    return 0.0 if recall >= target else math.inf


def recall_of(X: np.ndarray, queries: np.ndarray, k: int) -> Callable[[np.ndarray], float]:
    true_distances, true_ids = ExactIndex().fit(X, copy=False).search(queries, k)

    def recall(ids: np.ndarray) -> float:
        """Only a row that is not among the true ones need be measured, since it may tie with the k-th."""
        ids, offsets = ids.astype(np.int64), np.arange(len(ids))[:, None] << 33
        is_true = np.isin(ids + offsets, true_ids + offsets)
        query, place = np.nonzero(~is_true & (ids >= 0) & (ids < len(X)))
        distances = np.linalg.norm(X[ids[query, place]].astype(float) - queries[query], axis=1)
        return float(is_true.sum() + (distances <= true_distances[query, -1] * (1 + 1e-9)).sum()) / ids.size

    return recall
