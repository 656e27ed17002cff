"""Public data sets from a folder, and synthetic shapes."""

import itertools
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_sample_images

FILES = {"fashion": "fashion.npz", "glosses": "glosses.npz", "letter": "letter.csv", "shuttle": "shuttle.csv"}
FILES |= {"tokens": "tokens.npz", "questions": "questions.npy", "shifted": "fashion.npz"}
FILES |= {"definitions": "definitions.csv"}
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
        return arrays["X"].astype(np.float32), arrays.get("y")


def split(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows and queries: the last 10,000 rows, or the last fifth of a smaller set."""
    if name == "shifted":
        return shifted(*split(folder, "fashion"))
    X = patches() if name == "patches" else labelled(folder, name)[0]
    n_queries = min(10_000, len(X) // 5)
    return X[:-n_queries], X[-n_queries:]


def patches() -> np.ndarray:
    """Overlapping squares of 8 × 8 colour pixels, from scikit-learn's two photographs."""
    rng, parts = np.random.default_rng(0), []
    for image in load_sample_images().images:
        windows = np.lib.stride_tricks.sliding_window_view(image, (8, 8, 3))[::2, ::2]
        parts.append(windows.reshape(-1, 192))
    return rng.permutation(np.concatenate(parts)).astype(np.float32)


def shifted(X: np.ndarray, queries: np.ndarray, n_rows: int = 1_000_000) -> tuple[np.ndarray, np.ndarray]:
    """Images of 28 × 28, each moved by up to two pixels."""
    images, moves = X.astype(np.uint8).reshape(-1, 28, 28), list(itertools.product(range(-2, 3), repeat=2))
    moves = sorted(moves, key=lambda move: np.hypot(*move))[: -(-n_rows // len(X))]
    rows = np.concatenate([np.roll(images, move, (1, 2)) for move in moves]).reshape(-1, 784)
    return rows[np.random.default_rng(0).permutation(len(rows))[:n_rows]].astype(np.float32), queries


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
