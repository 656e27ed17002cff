"""Scores for every K at once, equal to scikit-learn's.

Each score also has its influence: how it moves when a row counts once more, to first order. Summed
over blocks of rows, that is all which resampling needs, whatever the score.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nearlab.evaluation.score_kernels import rank_against_others, sum_by_class
from nearlab.models import Votes
from nearlab.search import in_pieces
from nearlab.typing import Array

CLASSIFICATION = ("accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "log_loss")
REGRESSION = ("r2", "rmse", "mae")
LOSSES = ("log_loss", "rmse", "mae", "mse")
_ROW_MEANS = ("log_loss", "mae", "mse")
NEED_PROBABILITIES = {"roc_auc", "log_loss"}
_EPSILON = float(np.finfo(np.float64).eps)


def direction(score: str) -> int:
    """What to multiply by so that larger is better."""
    return -1 if score in LOSSES else 1


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


class Scorer:
    """Scores one output's votes. `n_classes` is 0 in regression."""

    def __init__(self, votes: Votes, truth: Array, weights: Array, n_classes: int, threads: int = 1) -> None:
        self.votes, self.truth, self.weights, self.n_classes = votes, np.ascontiguousarray(truth), weights, n_classes
        self.total, self.threads = weights.sum(), threads

    def score(self, name: str) -> Array:
        """One value for each K; NaN if the rows have no weight."""
        if not self.total:
            return np.full(len(self.votes.predicted), np.nan)
        if name in _ROW_MEANS:
            return self._mean(self._row_losses(name))
        if name in REGRESSION:
            error = self._mean(self._squares)
            if name == "rmse":
                return np.sqrt(error)
            return 1 - error / self._variance if self._variance > 0 else (error == 0).astype(np.float64)
        if name == "roc_auc":
            return self._areas(False)[0]
        hits, claimed, actual = self._class_sums
        if name == "accuracy":
            return hits.sum(axis=1) / self.total
        if name == "balanced_accuracy":
            return _ratio(hits, actual).sum(axis=1) / np.count_nonzero(actual)
        return _ratio(2 * hits, claimed + actual).sum(axis=1) / np.count_nonzero(claimed + actual, axis=1)

    def influence(self, name: str) -> Array:
        """(ks, rows), summing to zero over the rows."""
        if not self.total:
            return np.zeros(self.votes.predicted.shape)
        if name == "roc_auc":
            return self._areas(True)[1] * self.weights
        score, each = self.score(name)[:, None], self.weights / self.total
        if name in _ROW_MEANS:
            return (self._row_losses(name) - score) * each
        if name == "rmse":
            return _ratio(self._squares - score**2, 2 * score) * each
        if name == "r2":
            spread = (self.truth - self._mean(self.truth)) ** 2
            return _ratio((1 - score) * spread - self._squares, self._variance) * each
        (hits, claimed, actual), right = self._class_sums, self.votes.predicted == self.truth
        if name == "accuracy":
            return (right - score) * each
        if name == "balanced_accuracy":
            shortfall = right - _ratio(hits, actual)[:, self.truth]
            return shortfall * _ratio(self.weights, actual[self.truth]) / np.count_nonzero(actual)
        # F1 = 2·hits/size, and a row adds to the size of its own class and of the predicted one.
        per_size = _ratio(np.ones(1), claimed + actual) / np.count_nonzero(claimed + actual, axis=1)[:, None]
        cost = _ratio(2 * hits, claimed + actual) * per_size
        gain = 2 * right * per_size[:, self.truth] - cost[:, self.truth]
        return (gain - np.take_along_axis(cost, self.votes.predicted, axis=1)) * self.weights

    def _mean(self, values: Array) -> Array:
        return np.einsum("...i,i", values, self.weights) / self.total

    @cached_property
    def _squares(self) -> Array:
        return (self.votes.predicted - self.truth) ** 2

    @cached_property
    def _variance(self) -> Array:
        return self._mean((self.truth - self._mean(self.truth)) ** 2)

    @cached_property
    def _class_sums(self) -> tuple[Array, Array, Array]:
        hits, claimed = np.zeros((2, len(self.votes.predicted), self.n_classes))
        sum_by_class(self.votes.predicted, self.truth, self.weights, hits, claimed)
        return hits, claimed, np.bincount(self.truth, self.weights, self.n_classes)

    def _row_losses(self, name: str) -> Array:
        if name == "mse":
            return self._squares
        if name == "mae":
            return np.abs(self.votes.predicted - self.truth)
        owners, likelihood = self.votes.owners, np.zeros(self.votes.predicted.shape)
        own = np.flatnonzero(self.votes.labels == self.truth[owners])
        likelihood[:, owners[own]] = self.votes.shares[:, own]
        return -np.log(np.clip(likelihood, _EPSILON, 1 - _EPSILON))

    def _areas(self, with_influence: bool) -> tuple[Array, Array]:
        """The mean one-against-rest area over the classes that the fold has, and its influence (DeLong's)."""
        votes, owners = self.votes, self.votes.owners
        members = np.bincount(self.truth, self.weights, self.n_classes)
        sides = np.column_stack([self.total - members, members])
        judged = (members > 0) & (np.count_nonzero(members) > 1)
        judged[0] &= self.n_classes > 2  # with two classes the second curve says it all
        areas = np.full(len(votes.shares), np.nan)
        influence = np.zeros(votes.predicted.shape if with_influence else (0, 0))
        if not judged.any():
            return areas, influence
        per_pair = _ratio(judged / judged.sum(), sides.prod(axis=1))
        cells, weights = 2 * votes.labels + (votes.labels == self.truth[owners]), self.weights[owners]
        signed = np.where(cells & 1, 1.0, -1.0) * per_pair[votes.labels]

        def work(start: int, stop: int) -> None:
            placements, wins = np.empty(len(cells)), np.empty(self.n_classes)
            for turn, shares in enumerate(votes.shares[start:stop], start):
                rank_against_others(shares, np.argsort(shares), cells, weights, sides.flatten(), placements, wins)
                areas[turn] = wins @ per_pair
                if with_influence:  # first as if every row scored zero for every class, then its entries
                    zeros = sides.ravel() - np.bincount(cells, weights * (shares > 0), sides.size)
                    as_member = (zeros[::2] / 2 - _ratio(wins, members)) * per_pair
                    as_other = (members - zeros[1::2] / 2 - _ratio(wins, sides[:, 0])) * per_pair
                    moved = np.bincount(owners, (placements - zeros[cells ^ 1] / 2) * signed, len(self.truth))
                    influence[turn] = as_other.sum() + (as_member - as_other)[self.truth] + moved

        in_pieces(work, len(areas), votes.shares.size * 2e-8, self.threads)
        return areas, influence


def sum_over_blocks(influence: Array, blocks: Array, n_blocks: int) -> Array:
    """(ks, rows) to (ks, blocks)."""
    member = csr_array((np.ones(len(blocks)), blocks, np.arange(len(blocks) + 1)), shape=(len(blocks), n_blocks))
    return np.asarray(influence @ member)
