"""Choosing among configurations, and what the choice does to the winner's score. Larger is better here."""

import warnings

import numpy as np

from nearlab.errors import InputError
from nearlab.typing import Array

SELECTIONS = ("best", "one_se")
_EQUAL = 1e-12
_RESAMPLES = 1000


def fold_mean(scores: Array) -> Array:
    """Over the first axis. A fold in which a score is undefined does not count."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(scores, axis=0)


def fold_error(scores: Array, repeats: int = 1) -> Array:
    """The standard error of the mean over folds. Repeats reuse the same rows, so they do not shrink it."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanstd(scores, axis=0, ddof=1) / np.sqrt(len(scores) / repeats)


def resampled_error(influence: Array) -> Array:
    """The bootstrap's standard error in closed form, from each block's influence."""
    return np.sqrt(np.square(influence).sum(axis=-1))


def choose(merits: Array, errors: Array, ks: Array, families: Array, select: str) -> int:
    """The winner's position. Equal merits go to the larger K, then to the first.

    Configurations of one family differ only in K; `one_se` stays within the best one's.
    """
    if np.isnan(merits).all():
        raise InputError("The score is undefined in every fold. ROC AUC needs two classes in a fold.")
    top = np.nanmax(merits)
    best = int(np.argmax(np.where(merits >= top - _EQUAL * abs(top), ks, -1)))
    if select == "best":
        return best
    return int(np.argmax(np.where(equally_good(merits, errors, families, best), ks, -1)))


def equally_good(merits: Array, errors: Array, families: Array, best: int) -> Array:
    """Which configurations of the best one's family are within its standard error."""
    margin = np.nan_to_num(errors[best]) + _EQUAL * abs(merits[best])
    return (families == families[best]) & (merits >= merits[best] - margin)


def bootstrap_corrected(
    merits: Array, errors: Array, influence: Array, ks: Array, families: Array, select: str
) -> float:
    """Bootstrap bias correction (Tsamardinos et al., 2018): choose on a resample, and score on the rest."""
    influence = influence[:, np.abs(influence).sum(axis=0) > 0]
    n_blocks = influence.shape[1]
    if n_blocks < 2:
        return float(merits[choose(merits, errors, ks, families, select)])
    drawn = np.random.default_rng(0).multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), _RESAMPLES)
    outcomes = []
    for counts in drawn[(drawn == 0).any(axis=1)]:
        winner = choose(merits + influence @ (counts - 1.0), errors, ks, families, select)
        outcomes.append(merits[winner] + influence[winner, counts == 0].mean() * n_blocks)
    return float(np.mean(outcomes))
