"""`ExactIndex` against the fastest exact peer."""

import itertools
import logging
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import faiss
import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from benchmarks import datasets
from benchmarks.harness import Cases, Row, Timer, against_fastest, case, race, timed
from nearlab import ExactIndex

Search = Callable[[np.ndarray, int], object]
Fit = Callable[[np.ndarray, float], Search]
POWERS = {"manhattan": 1.0, "chebyshev": np.inf, "minkowski": 3.0}
LONGEST_PEER = 1.5  # seconds; a slower peer is timed on part of the queries, FAISS only past four times that


def faiss_flat(X: np.ndarray, p: float) -> Search:
    kinds = {1: faiss.METRIC_L1, 2: faiss.METRIC_L2, np.inf: faiss.METRIC_Linf}
    index = faiss.IndexFlat(X.shape[1], kinds.get(p, faiss.METRIC_Lp))
    index.metric_arg = p
    index.add(X)
    return index.search


def scikit_learn(X: np.ndarray, p: float, algorithm: str) -> Search:
    jobs = -1 if algorithm == "kd_tree" else None  # brute force has its own threads
    return NearestNeighbors(algorithm=algorithm, p=p, n_jobs=jobs).fit(X).kneighbors


def intelex(X: np.ndarray, p: float, algorithm: str) -> Search:
    from sklearnex.neighbors import NearestNeighbors

    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    metric = {"metric": "chebyshev"} if p == np.inf else {"p": p}
    return NearestNeighbors(algorithm=algorithm, **metric).fit(X).kneighbors


def ckdtree(X: np.ndarray, p: float) -> Search:
    tree = cKDTree(X, balanced_tree=False, compact_nodes=False)
    return lambda queries, k: tree.query(queries, k, p=p, workers=-1 if len(queries) >= 100 else 1)


def pykdtree(X: np.ndarray, p: float) -> Search:
    from pykdtree.kdtree import KDTree

    return KDTree(X).query


def peers(dims: int, p: float) -> dict[str, Fit]:
    found: dict[str, Fit] = {"FAISS": faiss_flat, "scikit-learn": partial(scikit_learn, algorithm="brute")}
    if find_spec("sklearnex"):
        found["intelex"] = partial(intelex, algorithm="brute")
    if dims <= 64:
        found |= {"cKDTree": ckdtree, "scikit-learn tree": partial(scikit_learn, algorithm="kd_tree")}
        if p == 2 and find_spec("pykdtree"):
            found["pykdtree"] = pykdtree
        if p == 2 and find_spec("sklearnex"):
            found["intelex tree"] = partial(intelex, algorithm="kd_tree")
    return found


def peer_fit(fit: Fit, X: np.ndarray, metric: str) -> Search:
    """Cosine and Mahalanobis the way that a peer's user gets them: transform, then Euclidean."""
    if metric == "cosine":

        def transform(rows: np.ndarray) -> np.ndarray:
            return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]

    elif metric == "mahalanobis":
        variances, axes = np.linalg.eigh(np.cov(X, rowvar=False))
        transform = (axes / np.sqrt(variances)).astype(X.dtype).__rmatmul__
    else:
        return fit(X, POWERS.get(metric, 2))
    search = fit(transform(X), 2)
    return lambda queries, k: search(transform(queries), k)


def timer(fit: Callable[[], Search], queries: np.ndarray, batch: int, k: int, limit: float) -> Timer:
    if batch < 100:
        search, starts = cache(fit), itertools.cycle(range(0, len(queries) - batch + 1, batch))

        def search_only() -> float:
            fitted, start = search(), next(starts)
            return timed(lambda: fitted(queries[start : start + batch], k))

        return search_only
    share = [batch if limit == np.inf else 0]

    def fit_and_search() -> float:
        made: list[Search] = []
        fitting = timed(lambda: made.append(fit()))
        if not share[0]:
            probe = min(batch, 200)
            each = timed(lambda: made[0](queries[:probe], k)) / probe
            share[0] = int(np.clip(limit / each, probe, batch))
            if share[0] == probe:
                return fitting + each * batch
        return fitting + timed(lambda: made[0](queries[: share[0]], k)) * batch / share[0]

    return fit_and_search


def ours(X: np.ndarray, metric: str, algorithm: str = "auto") -> Search:
    return ExactIndex(metric, POWERS["minkowski"] if metric == "minkowski" else 2, algorithm).fit(X).search


def check(X: np.ndarray, queries: np.ndarray, metric: str, k: int) -> None:
    """Every distance is recomputed; sampled queries are compared with all rows."""
    distances, ids = ours(X, metric)(queries, k)
    name, options = {"manhattan": "cityblock"}.get(metric, metric), {"p": 3} if metric == "minkowski" else {}
    if metric == "mahalanobis":
        whiten = np.linalg.cholesky(np.linalg.inv(np.cov(X, rowvar=False)))
        X, queries, name = X @ whiten, queries @ whiten, "euclidean"
    for query, found, rows in zip(queries, distances, ids, strict=True):
        np.testing.assert_allclose(found, cdist(query[None], X[rows], name, **options)[0], 1e-8, 1e-12)
    sample = np.linspace(0, len(queries) - 1, 8).astype(int)
    truth = np.hstack([cdist(queries[sample], X[at : at + 50_000], name, **options) for at in range(0, len(X), 50_000)])
    np.testing.assert_allclose(distances[sample], np.sort(truth, axis=1)[:, :k], 1e-8, 1e-12)


def measure(load: Callable[[], tuple], metric: str, k: int, batch: int, must: float, name: str) -> Row:
    X, queries = load()
    check(X, queries[:batch], metric, k)
    timers = {"nearlab": timer(partial(ours, X, metric), queries, batch, k, np.inf)}
    for peer, fit in peers(X.shape[1], POWERS.get(metric, 2)).items():
        timers[peer] = timer(
            partial(peer_fit, fit, X, metric), queries, batch, k, LONGEST_PEER * (4 if peer == "FAISS" else 1)
        )
    return against_fastest(name, timers, must)


def measure_choice(load: Callable[[], tuple], metric: str, k: int, batch: int, name: str) -> Row:
    X, queries = load()
    timers = {
        algorithm: timer(partial(ours, X, metric, algorithm), queries, batch, k, np.inf)
        for algorithm in ("auto", "brute", "kd_tree")[: 2 + (X.shape[1] <= 64)]
    }
    seconds = race(timers)
    best = min(list(seconds)[1:], key=seconds.__getitem__)
    return Row(name, seconds["auto"], best, seconds[best], 0.83)


# shape, rows, dimensions, type, metric, k, batch
SHAPES = [
    ("normal", 1_000, 2, "float64", "euclidean", 1, 100),
    ("normal", 1_000, 16, "float32", "euclidean", 10, 100),
    ("normal", 1_000, 16, "float32", "euclidean", 10, 1),
    ("normal", 1_000, 128, "float32", "cosine", 10, 1_000),
    ("normal", 1_000, 1_536, "float32", "euclidean", 10, 100),
    ("normal", 1_000, 64, "float32", "euclidean", 1_000, 1_000),
    ("uniform", 10_000, 2, "float32", "euclidean", 1, 10_000),
    ("normal", 10_000, 4, "float64", "manhattan", 10, 10_000),
    ("normal", 10_000, 8, "float32", "euclidean", 10, 1_000),
    ("normal", 10_000, 32, "float64", "mahalanobis", 10, 1_000),
    ("normal", 10_000, 64, "float32", "chebyshev", 10, 1_000),
    ("normal", 10_000, 64, "float32", "minkowski", 10, 1_000),
    ("normal", 10_000, 256, "float32", "euclidean", 10, 10),
    ("heavy-tailed", 20_000, 32, "float32", "euclidean", 10, 1_000),
    ("duplicated", 20_000, 32, "float32", "euclidean", 10, 1_000),
    ("sorted", 20_000, 32, "float32", "euclidean", 10, 1_000),
    ("normal", 20_000, 1_536, "float32", "cosine", 100, 1_000),
    ("normal", 20_000, 256, "float32", "mahalanobis", 100, 1_000),
    ("normal", 100_000, 3, "float64", "euclidean", 10, 1),
    ("normal", 100_000, 3, "float64", "euclidean", 10, 100),
    ("normal", 100_000, 3, "float32", "euclidean", 1_000, 1_000),
    ("normal", 100_000, 3, "float64", "minkowski", 10, 10_000),
    ("normal", 100_000, 3, "float64", "cosine", 10, 10_000),
    ("normal", 100_000, 6, "float64", "chebyshev", 10, 10_000),
    ("normal", 100_000, 8, "float32", "euclidean", 1, 10_000),
    ("normal", 100_000, 12, "float32", "euclidean", 10, 10_000),
    ("thin", 100_000, 32, "float32", "euclidean", 10, 10_000),
    ("unscaled", 100_000, 20, "float64", "euclidean", 10, 10_000),
    ("heavy-tailed", 100_000, 4, "float64", "euclidean", 10, 10_000),
    ("duplicated", 100_000, 4, "float64", "euclidean", 10, 10_000),
    ("sorted", 100_000, 4, "float64", "euclidean", 10, 10_000),
    ("heavy-tailed", 100_000, 128, "float32", "euclidean", 10, 1_000),
    ("heavy-tailed", 100_000, 128, "float32", "manhattan", 10, 1_000),
    ("clustered", 100_000, 128, "float32", "euclidean", 10, 1_000),
    ("normal", 100_000, 128, "float64", "euclidean", 1_000, 1_000),
    ("normal", 100_000, 128, "float32", "euclidean", 1, 100),
    ("normal", 100_000, 1_536, "float32", "euclidean", 10, 1_000),
    ("uniform", 1_000_000, 2, "float32", "euclidean", 1, 1_000),
    ("uniform", 1_000_000, 3, "float32", "euclidean", 10, 10_000),
    ("normal", 1_000_000, 8, "float32", "euclidean", 10, 10_000),
    ("normal", 1_000_000, 128, "float32", "euclidean", 10, 1_000),
    ("normal", 1_000_000, 128, "float32", "euclidean", 10, 1),
]


def target(n_rows: int, dims: int, batch: int) -> float:
    if n_rows > 1_000 and (dims == 1_536 or batch == 100):
        return 1.5
    return 0.8 if batch == 1 else 1 if (n_rows, dims) == (1_000_000, 3) else 0.9


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    def real(name: str, metric: str, k: int, batch: int, must: float) -> Cases:
        label = f"{name}, {metric}, k={k}, batch {batch:,}"
        yield case(label, measure, partial(datasets.split, folder, name), metric, k, batch, 0.9 if portable else must)

    for name in datasets.available(folder, "fashion", "glosses"):
        if quick:
            yield from real(name, "euclidean", 10, 1_000, 3)
            continue
        for metric, k in itertools.product(("euclidean", "cosine"), (10, 100)):
            yield from real(name, metric, k, 10_000, 3 if k > 10 else 11 if name == "fashion" else 6)
        yield from real(name, "manhattan", 10, 10_000, 6)
        yield from real(name, "euclidean", 10, 1, 3)
    for name in datasets.available(folder, "letter", "shuttle"):
        for k in (10, 50) if name == "letter" else (10,):
            yield from real(name, "euclidean", k, *((4_000, 1.5) if name == "letter" else (10_000, 1)))
        yield case(f"auto: {name}", measure_choice, partial(datasets.split, folder, name), "euclidean", 10, 4_000)
    for shape, n, dims, dtype, metric, k, batch in SHAPES:
        if quick and (n > 20_000 or dims > 128):
            continue
        label = f"{shape} {n:,}×{dims:,} {dtype}, {metric}, k={k:,}, batch {batch:,}"
        load = partial(datasets.synthetic, shape, n, dims, max(batch, 200), dtype)
        yield case(label, measure, load, metric, k, batch, 0.9 if portable else target(n, dims, batch))
        if batch >= 1_000 and dims <= 32 and not (quick or portable):
            yield case(f"auto: {label}", measure_choice, load, metric, k, batch)
