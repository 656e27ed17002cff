"""Scores for every K at once, equal to scikit-learn's. Each is one class, listed in `SCORES`.

A score also has its influence: how it moves when a row counts once more, to first order. Summed
over blocks of rows, that is all which resampling needs, whatever the score.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearlab.errors import check_choice
from nearlab.evaluation.score_kernels import rank_against_others, sum_by_class, sum_by_row
from nearlab.models import Dataset, Votes
from nearlab.search import in_pieces
from nearlab.typing import Array

CLASSIFICATION, REGRESSION = "classification", "regression"
_EPSILON = float(np.finfo(np.float64).eps)


class ClassSums(NamedTuple):
    hits: Array  # (ks, classes) the weight that was rightly predicted as each class,
    claimed: Array  # and that was predicted as it at all
    actual: Array  # (classes,)


@dataclass(frozen=True)
class Predictions:
    """One output's predictions for several K, beside the truth. `n_classes` is 0 in regression."""

    votes: Votes
    truth: Array  # (rows,) class codes or values
    weights: Array  # (rows,)
    n_classes: int
    threads: int = 1

    @property
    def predicted(self) -> Array:
        """(ks, rows)"""
        return self.votes.predicted

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    def mean(self, values: Array) -> Array:
        """Over the last axis, which is the rows."""
        return np.einsum("...i,i", values, self.weights) / self.total

    @cached_property
    def squared_errors(self) -> Array:
        return (self.predicted - self.truth) ** 2

    @cached_property
    def _row_sums(self) -> Array:
        owners, sums = self.votes.owners, np.zeros((2, *self.predicted.shape))
        sum_by_row(self.votes.shares, owners, self.votes.labels == self.truth[owners], *sums)
        return sums

    @property
    def own_shares(self) -> Array:
        """(ks, rows) the probability of each row's own class."""
        return self._row_sums[0]

    @property
    def squared_shares(self) -> Array:
        """(ks, rows) summed over the classes."""
        return self._row_sums[1]

    @cached_property
    def class_sums(self) -> ClassSums:
        hits, claimed = np.zeros((2, len(self.predicted), self.n_classes))
        sum_by_class(self.predicted, np.ascontiguousarray(self.truth), self.weights, hits, claimed)
        return ClassSums(hits, claimed, np.bincount(self.truth, self.weights, self.n_classes))


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


class Score:
    """A subclass sets `name`, `label` and `task`, and implements `value`. `influence` only adds speed."""

    name: ClassVar[str]
    label: ClassVar[str]  # in sentences
    task: ClassVar[str]
    is_loss: ClassVar[bool] = False  # smaller is better
    needs_probabilities: ClassVar[bool] = False
    aliases: ClassVar[tuple[str, ...]] = ()  # scikit-learn's names
    is_always_reported: ClassVar[bool] = True

    def value(self, predictions: Predictions) -> Array:
        """(ks,)"""
        raise NotImplementedError

    def influence(self, predictions: Predictions) -> Array | None:
        """(ks, rows), summing to zero over the rows."""
        return None

    def is_reported_for(self, dataset: Dataset) -> bool:
        return self.is_always_reported

    @property
    def direction(self) -> int:
        """What to multiply by so that larger is better."""
        return -1 if self.is_loss else 1

    def __call__(self, predictions: Predictions) -> Array:
        """NaN if the rows have no weight."""
        return self.value(predictions) if predictions.total else np.full(len(predictions.predicted), np.nan)

    def block_influence(self, predictions: Predictions, blocks: Array, n_blocks: int) -> Array:
        """(ks, blocks). Without a formula, each block is left out in turn."""
        influence = np.zeros((len(predictions.predicted), n_blocks))
        if not predictions.total:
            return influence
        if (by_row := self.influence(predictions)) is not None:
            rows = np.ones(len(blocks)), blocks, np.arange(len(blocks) + 1)
            return np.asarray(by_row @ csr_array(rows, shape=(len(blocks), n_blocks)))
        whole = self(predictions)
        for block in np.unique(blocks):
            influence[:, block] = whole - self(replace(predictions, weights=predictions.weights * (blocks != block)))
        return np.nan_to_num(influence)


class MeanLoss(Score):
    """The mean of a loss that each row has by itself."""

    is_loss = True

    def losses(self, predictions: Predictions) -> Array:
        """(ks, rows)"""
        raise NotImplementedError

    def value(self, predictions: Predictions) -> Array:
        return predictions.mean(self.losses(predictions))

    def influence(self, predictions: Predictions) -> Array:
        losses = self.losses(predictions)
        return (losses - predictions.mean(losses)[:, None]) * (predictions.weights / predictions.total)


class Accuracy(Score):
    name, label, task = "accuracy", "accuracy", CLASSIFICATION

    def value(self, predictions: Predictions) -> Array:
        return predictions.class_sums.hits.sum(axis=1) / predictions.total

    def influence(self, predictions: Predictions) -> Array:
        right = predictions.predicted == predictions.truth
        return (right - self.value(predictions)[:, None]) * (predictions.weights / predictions.total)


class BalancedAccuracy(Score):
    name, label, task = "balanced_accuracy", "balanced accuracy", CLASSIFICATION

    def value(self, predictions: Predictions) -> Array:
        hits, _, actual = predictions.class_sums
        return _ratio(hits, actual).sum(axis=1) / np.count_nonzero(actual)

    def influence(self, predictions: Predictions) -> Array:
        (hits, _, actual), truth = predictions.class_sums, predictions.truth
        shortfall = (predictions.predicted == truth) - _ratio(hits, actual)[:, truth]
        return shortfall * _ratio(predictions.weights, actual[truth]) / np.count_nonzero(actual)


class MacroF1(Score):
    name, label, task = "f1_macro", "macro F1", CLASSIFICATION

    def value(self, predictions: Predictions) -> Array:
        hits, claimed, actual = predictions.class_sums
        return _ratio(2 * hits, claimed + actual).sum(axis=1) / np.count_nonzero(claimed + actual, axis=1)

    def influence(self, predictions: Predictions) -> Array:
        # F1 = 2·hits/size, and a row adds to the size of its own class and of the predicted one.
        (hits, claimed, actual), truth = predictions.class_sums, predictions.truth
        per_size = _ratio(np.ones(1), claimed + actual) / np.count_nonzero(claimed + actual, axis=1)[:, None]
        cost = _ratio(2 * hits, claimed + actual) * per_size
        gain = 2 * (predictions.predicted == truth) * per_size[:, truth] - cost[:, truth]
        return (gain - np.take_along_axis(cost, predictions.predicted, axis=1)) * predictions.weights


class RocAuc(Score):
    """The mean one-against-rest area over the classes that the rows have. Its influence is DeLong's."""

    name, label, task = "roc_auc", "ROC AUC", CLASSIFICATION
    needs_probabilities, aliases = True, ("roc_auc_ovr",)

    def value(self, predictions: Predictions) -> Array:
        return self._areas(predictions, with_influence=False)[0]

    def influence(self, predictions: Predictions) -> Array:
        return self._areas(predictions, with_influence=True)[1] * predictions.weights

    @staticmethod
    def _areas(predictions: Predictions, with_influence: bool) -> tuple[Array, Array]:
        votes, truth, n_classes = predictions.votes, predictions.truth, predictions.n_classes
        owners, members = votes.owners, np.bincount(truth, predictions.weights, n_classes)
        sides = np.column_stack([predictions.total - members, members])
        judged = (members > 0) & (np.count_nonzero(members) > 1)
        judged[0] &= n_classes > 2  # with two classes the second curve says it all
        areas = np.full(len(votes.shares), np.nan)
        influence = np.zeros(votes.predicted.shape if with_influence else (0, 0))
        if not judged.any():
            return areas, influence
        per_pair = _ratio(judged / judged.sum(), sides.prod(axis=1))
        cells, weights = 2 * votes.labels + (votes.labels == truth[owners]), predictions.weights[owners]
        signed = np.where(cells & 1, 1.0, -1.0) * per_pair[votes.labels]

        def work(start: int, stop: int) -> None:
            placements, wins = np.empty(len(cells)), np.empty(n_classes)
            for turn, shares in enumerate(votes.shares[start:stop], start):
                rank_against_others(shares, np.argsort(shares), cells, weights, sides.flatten(), placements, wins)
                areas[turn] = wins @ per_pair
                if with_influence:  # first as if every row scored zero for every class, then its entries
                    zeros = sides.ravel() - np.bincount(cells, weights * (shares > 0), sides.size)
                    as_member = (zeros[::2] / 2 - _ratio(wins, members)) * per_pair
                    as_other = (members - zeros[1::2] / 2 - _ratio(wins, sides[:, 0])) * per_pair
                    moved = np.bincount(owners, (placements - zeros[cells ^ 1] / 2) * signed, len(truth))
                    influence[turn] = as_other.sum() + (as_member - as_other)[truth] + moved

        in_pieces(work, len(areas), votes.shares.size * 2e-8, predictions.threads)
        return areas, influence


class LogLoss(MeanLoss):
    name, label, task = "log_loss", "log loss", CLASSIFICATION
    needs_probabilities, aliases = True, ("neg_log_loss",)

    def losses(self, predictions: Predictions) -> Array:
        return -np.log(np.clip(predictions.own_shares, _EPSILON, 1 - _EPSILON))


class Brier(MeanLoss):
    """The squared error of the probabilities: of one class if there are two, and otherwise summed over them."""

    name, label, task = "brier", "Brier score", CLASSIFICATION
    needs_probabilities, aliases = True, ("neg_brier_score",)

    def losses(self, predictions: Predictions) -> Array:
        errors = predictions.squared_shares - 2 * predictions.own_shares + 1
        return errors / 2 if predictions.n_classes == 2 else errors


class Matthews(Score):
    """The correlation between indicators of the true and of the predicted class."""

    name, label, task = "mcc", "MCC", CLASSIFICATION
    aliases = ("matthews_corrcoef",)

    @staticmethod
    def _parts(predictions: Predictions) -> tuple[Array, ...]:
        """As shares: the accuracy, the claimed and the actual classes; and the variances of the last two."""
        hits, claimed, actual = (sums / predictions.total for sums in predictions.class_sums)
        spreads = (np.where((each > 0).sum(axis=-1) > 1, 1 - (each**2).sum(axis=-1), 0) for each in (claimed, actual))
        return hits.sum(axis=1), claimed, actual, *spreads

    def value(self, predictions: Predictions) -> Array:
        right, claimed, actual, of_claimed, of_actual = self._parts(predictions)
        return _ratio(right - claimed @ actual, np.sqrt(of_claimed * of_actual))

    def influence(self, predictions: Predictions) -> Array:
        (_, claimed, actual, of_claimed, of_actual), (predicted, truth) = (
            self._parts(predictions),
            (predictions.predicted, predictions.truth),
        )
        covariance = _ratio(
            (predicted == truth) - claimed[:, truth] - actual[predicted], np.sqrt(of_claimed * of_actual)[:, None]
        )
        spreads = _ratio(np.take_along_axis(claimed, predicted, 1), of_claimed[:, None]) + _ratio(
            actual[truth], of_actual
        )
        change = covariance + self.value(predictions)[:, None] * spreads
        return (change - predictions.mean(change)[:, None]) * (predictions.weights / predictions.total)


class AveragePrecision(Score):
    """Of the second of two classes; or the mean over the classes that the rows have, each against the rest."""

    name, label, task = "average_precision", "average precision", CLASSIFICATION
    needs_probabilities = True

    def is_reported_for(self, dataset: Dataset) -> bool:
        return bool(dataset.classes) and all(len(labels) == 2 for labels in dataset.classes or ())

    def value(self, predictions: Predictions) -> Array:
        return self._areas(predictions)[0]

    def influence(self, predictions: Predictions) -> Array:
        return self._areas(predictions)[1] * predictions.weights

    @staticmethod
    def _areas(predictions: Predictions) -> tuple[Array, Array]:
        """A row moves the area by its own precision, if it is a member, and by that of every member at or under it."""
        truth, weights = predictions.truth, predictions.weights
        judged = [label for label in np.unique(truth[weights > 0]) if label or predictions.n_classes > 2]
        areas, influence = np.zeros(len(predictions.predicted)), np.zeros(predictions.predicted.shape)
        for label in judged:
            is_member = truth == label
            for turn, shares in enumerate(predictions.votes.shares_of(label)):
                places = np.unique(-shares, return_inverse=True)[1]
                members, claimed = np.bincount(places, weights * is_member), np.cumsum(np.bincount(places, weights))
                precision, members = _ratio(np.cumsum(members), claimed), members / members.sum()
                areas[turn] += (area := members @ precision)
                gain, loss = (np.cumsum(_ratio(each, claimed)[::-1])[::-1] for each in (members, members * precision))
                own = (precision - area) / weights[is_member].sum()
                influence[turn] += is_member * (own + gain)[places] - loss[places]
        return areas / (len(judged) or np.nan), influence / max(len(judged), 1)


class RSquared(Score):
    name, label, task = "r2", "R²", REGRESSION

    def value(self, predictions: Predictions) -> Array:
        error, variance = predictions.mean(predictions.squared_errors), predictions.mean(self._spread(predictions))
        return 1 - error / variance if variance > 0 else (error == 0).astype(np.float64)

    def influence(self, predictions: Predictions) -> Array:
        spread, unexplained = self._spread(predictions), 1 - self.value(predictions)[:, None]
        change = _ratio(unexplained * spread - predictions.squared_errors, predictions.mean(spread))
        return change * (predictions.weights / predictions.total)

    @staticmethod
    def _spread(predictions: Predictions) -> Array:
        return (predictions.truth - predictions.mean(predictions.truth)) ** 2


class MeanSquaredError(MeanLoss):
    name, label, task = "mse", "MSE", REGRESSION
    aliases, is_always_reported = ("neg_mean_squared_error",), False

    def losses(self, predictions: Predictions) -> Array:
        return predictions.squared_errors


class RootMeanSquaredError(Score):
    name, label, task = "rmse", "RMSE", REGRESSION
    is_loss, aliases = True, ("neg_root_mean_squared_error",)

    def value(self, predictions: Predictions) -> Array:
        return np.sqrt(predictions.mean(predictions.squared_errors))

    def influence(self, predictions: Predictions) -> Array:
        return _ratio(MeanSquaredError().influence(predictions), 2 * self.value(predictions)[:, None])


class MeanAbsoluteError(MeanLoss):
    name, label, task = "mae", "MAE", REGRESSION
    aliases = ("neg_mean_absolute_error",)

    def losses(self, predictions: Predictions) -> Array:
        return np.abs(predictions.predicted - predictions.truth)


SCORES: dict[str, Score] = {
    score.name: score
    for score in (
        Accuracy(),
        BalancedAccuracy(),
        MacroF1(),
        RocAuc(),
        LogLoss(),
        AveragePrecision(),
        Matthews(),
        Brier(),
        RSquared(),
        RootMeanSquaredError(),
        MeanAbsoluteError(),
        MeanSquaredError(),
    )
}


def find_score(name: str, task: str, key: str = "score") -> Score:
    """By our name or scikit-learn's."""
    known = {alias: score for score in SCORES.values() if score.task == task for alias in (score.name, *score.aliases)}
    return known[check_choice(key, name, known)]
