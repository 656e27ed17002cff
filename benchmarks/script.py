"""The cross-validation that a practised user writes by hand: one FAISS search a fold, and running vote sums."""

import sys

import faiss
import numpy as np
from sklearn.model_selection import StratifiedKFold


def accuracies(X: np.ndarray, y: np.ndarray, deepest: int = 50) -> np.ndarray:
    X, scores = X.astype(np.float32, copy=False), np.zeros((2, deepest))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        squares, ids = faiss.knn(X[test], X[train], deepest)
        labels, rows, truth = y[train][ids], np.arange(len(test)), y[test]
        for weighting, weights in enumerate([np.ones_like(squares), 1 / np.sqrt(np.maximum(squares, 1e-12))]):
            votes = np.zeros((len(test), int(y.max()) + 1), np.float32)
            for k in range(deepest):
                votes[rows, labels[:, k]] += weights[:, k]
                scores[weighting, k] += (votes.argmax(axis=1) == truth).mean() / 5
    return scores


if __name__ == "__main__":
    arrays = np.load(sys.argv[1])
    print(accuracies(arrays["X"], arrays["y"]).max())
