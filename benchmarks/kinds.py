"""Sparse rows, bits and places: fit and search, against the fastest exact peer."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from benchmarks import datasets
from benchmarks.exact import LONGEST_PEER, Search, timer
from benchmarks.harness import Cases, Row, against_fastest, case
from nearlab import ExactIndex

K = 10
Fits = dict[str, Callable[[], Search]]


def race_fits(name: str, ours: Callable[[], Search], peers: Fits, queries: object, batch: int, must: float) -> Row:
    timers = {label: timer(fit, queries, batch, K, LONGEST_PEER) for label, fit in peers.items()}
    return against_fastest(name, {"nearlab": timer(ours, queries, batch, K, np.inf), **timers}, must)


def check(index: ExactIndex, queries: object, truth: np.ndarray) -> None:
    np.testing.assert_allclose(index.search(queries, K)[0], np.sort(truth)[:, :K], 1e-7, 1e-7)


@cache
def tf_idf(folder: Path, stop_words: str | None) -> tuple:
    texts = pd.read_csv(folder / datasets.FILES["definitions"])["definition"]
    X = TfidfVectorizer(stop_words=stop_words).fit_transform(texts)
    return X[:-10_000], X[-10_000:]


def top_products(X: csr_matrix) -> Search:
    """It gives only rows that share a column. TF-IDF rows have unit length, so it ranks by cosine and Euclidean too."""
    from sparse_dot_topn import sp_matmul_topn

    by_column = X.astype(np.float32).T.tocsr()
    return lambda queries, k: sp_matmul_topn(queries.astype(np.float32), by_column, k, sort=True, n_threads=cpu_count())


def sparse_jaccard(X: csr_matrix) -> Search:
    """scikit-learn has it only for dense rows, so this is its user's way round: a sparse product, in blocks."""
    by_column, sizes = (X != 0).astype(np.float32).T.tocsr(), X.getnnz(axis=1).astype(np.float32)

    def search(queries: csr_matrix, k: int) -> list:
        blocks = ((queries[start : start + 100] != 0).astype(np.float32) for start in range(0, queries.shape[0], 100))
        return [np.argpartition(jaccard(block), k)[:, :k] for block in blocks]

    def jaccard(block: csr_matrix) -> np.ndarray:
        shared = (block @ by_column).toarray()
        return 1 - shared / np.maximum(block.getnnz(axis=1)[:, None].astype(np.float32) + sizes - shared, 1)

    return search


def measure_sparse(folder: Path, stop_words: str | None, metric: str, name: str) -> Row:
    (X, queries), peers = tf_idf(folder, stop_words), {}
    if metric in ("cosine", "euclidean", "manhattan"):
        check(ExactIndex(metric).fit(X), queries[:50], pairwise_distances(queries[:50], X, metric))
        peers["scikit-learn"] = lambda: NearestNeighbors(metric=metric, n_jobs=-1).fit(X).kneighbors
    if metric in ("cosine", "euclidean", "inner_product") and find_spec("sparse_dot_topn"):
        peers["sparse_dot_topn"] = partial(top_products, X)
    if metric == "jaccard":
        peers["SciPy product"] = partial(sparse_jaccard, X)
    return race_fits(name, lambda: ExactIndex(metric).fit(X).search, peers, queries, 10_000, 1.2)


def binary_flat(packed: np.ndarray) -> Search:
    index = faiss.IndexBinaryFlat(8 * packed.shape[1])
    index.add(packed)
    return index.search


def usearch_exact(packed: np.ndarray, metric: str) -> Search:
    from usearch.index import MetricKind, search

    kind = MetricKind.Hamming if metric == "hamming" else MetricKind.Tanimoto
    return lambda queries, k: search(packed, queries, k, kind, exact=True)


def measure_bits(n_rows: int, n_bits: int, density: float, metric: str, name: str) -> Row:
    """All get packed bytes. Rows are noisy copies of a few thousand, as fingerprints of related things are."""
    rng = np.random.default_rng(0)
    families, noise = (rng.random((size, n_bits), np.float32) < density for size in (5000, n_rows + 10_000))
    bits = np.where(rng.random(noise.shape, np.float32) < 0.4, noise, families[rng.integers(5000, size=len(noise))])
    X, queries = np.split(np.packbits(bits, axis=1), [n_rows])
    fit = ExactIndex(metric, metric_params={"packed": True}).fit
    check(fit(X), queries[:5], pairwise_distances(bits[n_rows : n_rows + 5], bits[:n_rows], metric))
    peers: Fits = {"FAISS": partial(binary_flat, X)} if metric == "hamming" else {}
    peers |= {"usearch": partial(usearch_exact, X, metric)} if find_spec("usearch") else {}
    return race_fits(name, lambda: fit(X).search, peers, queries, 10_000, 2)


def measure_places(n_rows: int, metric: str, name: str) -> Row:
    """Around 2,000 towns of unequal size."""
    rng, size = np.random.default_rng(0), n_rows + 10_000
    towns = rng.uniform([-55, -175], [65, 175], (2000, 2))
    degrees = towns[rng.choice(2000, size, p=rng.dirichlet(np.full(2000, 0.5)))] + rng.normal(0, 0.2, (size, 2))
    X, queries = np.split(degrees if metric == "geo" else np.radians(degrees), [n_rows])
    in_radians, unit = (np.radians, 6371.0088) if metric == "geo" else (np.asarray, 1)
    truth = pairwise_distances(in_radians(queries[:5]), in_radians(X), "haversine") * unit
    check(ExactIndex(metric).fit(X), queries[:5], truth)

    def ball_tree() -> Search:
        model = NearestNeighbors(algorithm="ball_tree", metric="haversine", n_jobs=-1).fit(in_radians(X))
        return lambda queries, k: model.kneighbors(in_radians(queries), k)

    return race_fits(name, lambda: ExactIndex(metric).fit(X).search, {"ball tree": ball_tree}, queries, 10_000, 5)


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    if portable:
        return
    for _ in datasets.available(folder, "definitions"):
        for metric in ("cosine",) if quick else ("cosine", "inner_product", "euclidean", "manhattan", "jaccard"):
            yield case(f"TF-IDF, {metric}", measure_sparse, folder, None, metric)
        for metric in () if quick else ("cosine", "euclidean"):
            yield case(f"TF-IDF without stop words, {metric}", measure_sparse, folder, "english", metric)
    for n_bits, density, metric in [
        (64, 0.5, "hamming"),
        (256, 0.5, "hamming"),
        (1024, 0.05, "hamming"),
        (1024, 0.05, "jaccard"),
    ]:
        if not quick or n_bits == 256:
            yield case(f"100,000 × {n_bits:,} bits, {metric}", measure_bits, 100_000, n_bits, density, metric)
    for n_rows, metric in [(100_000, "haversine"), *[(1_000_000, "geo")] * (not quick)]:
        yield case(f"{n_rows:,} places, {metric}", measure_places, n_rows, metric)
