"""Distances by direct float64 differences, sharing no code with the product."""

import numpy as np

METRICS = [
    ("euclidean", 2),
    ("manhattan", 2),
    ("cosine", 2),
    ("mahalanobis", 2),
    ("minkowski", 3),
    ("minkowski", 1.5),
    ("minkowski", 300),
    ("chebyshev", 2),
    ("inner_product", 2),
]


def norms(vectors, p):
    sizes = np.abs(vectors)
    peak = sizes.max(axis=-1)
    if p in (1, np.inf):
        return sizes.sum(axis=-1) if p == 1 else peak
    scale = np.where(peak > 0, peak, 1.0) if p > 100 else np.ldexp(1.0, np.frexp(peak)[1])
    return scale * ((sizes / scale[..., None]) ** p).sum(axis=-1) ** (1 / p)


def all_distances(X, queries, metric="euclidean", p=2):
    X, queries = np.asarray(X, np.float64), np.asarray(queries, np.float64)
    if metric == "inner_product":
        return -(queries.astype(np.longdouble) @ X.T.astype(np.longdouble)).astype(np.float64)
    if metric == "cosine":
        lengths, query_lengths = norms(X, 2), norms(queries, 2)
        with np.errstate(invalid="ignore"):
            gaps = (queries / query_lengths[:, None])[:, None] - X / lengths[:, None]
        return np.where((query_lengths[:, None] == 0) | (lengths == 0), 1.0, 0.5 * (gaps**2).sum(axis=-1))
    gaps = queries[:, None] - X
    if metric == "mahalanobis":
        varies = np.ptp(X, axis=0) > 0
        if not varies.any():
            return np.zeros(gaps.shape[:2])
        centred = (X - X[0])[:, varies]
        centred -= centred.mean(axis=0)
        spread = norms(centred.T, 2)
        _, singular, axes = np.linalg.svd(centred / spread, full_matrices=False)
        kept = singular > singular[0] * 3e-7
        return norms((gaps[..., varies] / spread) @ axes[kept].T / singular[kept], 2) * np.sqrt(len(X) - 1)
    return norms(gaps, {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric, p))


def suits(metric, kind):
    """Inner products of such values overflow, or leave only rounding between rows."""
    return metric != "inner_product" or kind not in ("huge", "offset", "timestamps", "outliers")


def tolerances(metric):
    if metric == "inner_product":
        return {"rtol": 1e-11, "atol": 1e-11}
    if metric == "mahalanobis":
        return {"rtol": 1e-6, "atol": 1e-9}
    return {"rtol": 1e-11, "atol": 1e-14 if metric == "cosine" else 0}


def assert_contract(answer, truth, k, metric="euclidean"):
    """What every backend promises. `truth` is (queries, rows)."""
    distances, ids = answer
    assert distances.dtype == np.float64 and ids.dtype == np.int64
    assert distances.shape == ids.shape == (len(truth), k)
    assert ids.min() >= 0 and all(len(set(row)) == k for row in ids.tolist())
    np.testing.assert_allclose(distances, np.take_along_axis(truth, ids, axis=1), **tolerances(metric))
    steps = np.diff(distances, axis=1)
    assert ((steps > 0) | ((steps == 0) & (np.diff(ids, axis=1) > 0))).all()


def assert_exact(answer, truth, k, metric="euclidean"):
    assert_contract(answer, truth, k, metric)
    np.testing.assert_allclose(answer[0], np.sort(truth, axis=1)[:, :k], **tolerances(metric))


def recall(distances, truth):
    kth = np.sort(truth, axis=1)[:, distances.shape[1] - 1]
    return (distances <= (kth + 1e-9 * np.abs(kth))[:, None]).mean()


def awkward_data(name, rng, n=700, d=7):
    """Rows and queries of a kind that has broken some library."""
    X = rng.normal(size=(n + 25, d))
    match name:
        case "ties":
            X = rng.integers(0, 3, X.shape)
        case "duplicates":
            X = X[rng.integers(0, min(12, n), len(X))]
        case "constant columns":
            X[:, ::2] = 4.2
        case "all equal":
            X[:] = 3.0
        case "offset":
            X += 1e9
        case "timestamps":
            X[:, 0] = 1.7e9 + rng.integers(0, 3e7, len(X))
        case "outliers":
            X[rng.integers(0, len(X), 6), rng.integers(0, d, 6)] *= 1e4
            X[-1] *= 1e25
        case "heavy tails":
            X = rng.standard_cauchy(X.shape)
        case "clusters":
            X = X * 1e-3 + rng.normal(size=(3, d))[rng.integers(0, 3, len(X))]
        case "tiny":
            X *= 1e-200
        case "huge":
            X *= 1e200
        case "zero vectors":
            X[::9] = 0
        case "sorted":
            X = np.cumsum(np.abs(X), axis=0)
        case "uint8":
            X = rng.integers(0, 256, X.shape).astype(np.uint8)
        case "int8":
            X = rng.integers(-128, 128, X.shape).astype(np.int8)
        case "bool":
            X = X > 0
        case "float32":
            X = X.astype(np.float32)
        case "big-endian":
            X = X.astype(">f4")
        case "strided":
            X = np.asfortranarray(np.repeat(X, 2, axis=1))[::-1, ::2]
    return X[:n], np.concatenate([X[n:], X[:5]])


AWKWARD = [
    *["normal", "ties", "duplicates", "constant columns", "all equal", "offset", "timestamps", "outliers"],
    *["heavy tails", "clusters", "tiny", "huge", "zero vectors", "sorted"],
    *["uint8", "int8", "bool", "float32", "big-endian", "strided"],
]


def embeddings(n, dims=48, seed=0):
    """Topics of unequal size and width, with most of the variance along a few axes."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
    topics, widths = 1.5 * shape.normal(size=(60, dims)), shape.uniform(0.5, 1.2, 60)
    chosen = rng.choice(60, n, p=shape.dirichlet(np.full(60, 2.0)))
    rows = (topics[chosen] + widths[chosen, None] * rng.normal(size=(n, dims))) * 0.93 ** np.arange(dims)
    return rows @ np.linalg.qr(shape.normal(size=(dims, dims)))[0]
