"""Public data sets from a folder, and synthetic shapes."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

FILES = {"fashion": "fashion.npz", "glosses": "glosses.npz", "letter": "letter.csv", "shuttle": "shuttle.csv"}
TARGETS = {"letter": "lettr", "shuttle": "Class"}


def available(folder: Path | None, *names: str) -> list[str]:
    return [name for name in names if folder and (folder / FILES[name]).exists()]


@lru_cache(maxsize=1)
def labelled(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    if name in TARGETS:
        table = pd.read_csv(folder / FILES[name])
        y = table.pop(TARGETS[name]).to_numpy(str)
        return np.ascontiguousarray(table, np.float32), y
    with np.load(folder / FILES[name]) as arrays:
        return arrays["X"].astype(np.float32), arrays["y"]


def split(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows and queries: the last 10,000 rows, or the last fifth of a smaller set."""
    X, _ = labelled(folder, name)
    n_queries = min(10_000, len(X) // 5)
    return X[:-n_queries], X[-n_queries:]


def synthetic(shape: str, n: int, dims: int, n_queries: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    rng, size = np.random.default_rng(0), (n + n_queries, dims)
    X = rng.standard_normal(size, np.float32)
    if shape == "uniform":
        X = rng.random(size, np.float32)
    elif shape == "heavy-tailed":
        X = rng.standard_t(2, size)
    elif shape == "duplicated":
        X = X[rng.integers(0, max(n // 100, 10), len(X))]
    elif shape == "clustered":
        X = X * 0.1 + rng.standard_normal((50, dims))[rng.integers(0, 50, len(X))]
    elif shape == "unscaled":
        X = X * np.geomspace(1, 1e4, dims)
    elif shape == "thin":
        X = X[:, :4] @ rng.standard_normal((4, dims)) + 0.01 * X
    elif shape == "sorted":
        X[:, 0] *= 10
        X[:n] = X[np.argsort(X[:n, 0])]
    X = X.astype(dtype, copy=False)
    return X[:n], X[n:]
