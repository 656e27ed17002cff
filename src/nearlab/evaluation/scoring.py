"""The default score and class weights, which follow from the balance of the classes."""

from typing import Any, NamedTuple

import numpy as np

from nearlab.errors import InputError
from nearlab.evaluation.scores import CLASSIFICATION, REGRESSION, SCORES, find_score
from nearlab.models import Dataset

_IMBALANCE = 3  # past this ratio of two classes, accuracy rewards ignoring the smaller
_FEWEST_ROWS = 5  # a class of fewer is more likely a misspelling than what the user is after


class Scoring(NamedTuple):
    score: str
    class_weights: tuple[Any, ...]
    reason: str = ""  # for the score, if it was chosen


def _share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def choose_scoring(
    dataset: Dataset,
    score: str | None,
    class_weights: tuple[Any, ...],
    key: str = "score",
    thresholds: tuple[Any, ...] = (None,),
) -> Scoring:
    """Fill in a `score` of None, and `class_weights` that are empty."""
    if score is not None:
        score = find_score(score, CLASSIFICATION if dataset.classes else REGRESSION, key).name
    if ("auto" in thresholds or len(thresholds) > 1) and score and SCORES[score].needs_probabilities:
        raise InputError(f"No threshold changes {score}, so none can be tuned for it. Set {key} to mcc or f1_macro.")
    if not dataset.classes:
        if any(weights not in ("none", None) for weights in class_weights):
            raise InputError("class_weight needs classes, but the target is a quantity.")
        return Scoring(score or "r2", ("none",))
    if len(dataset.classes) > 1:
        return Scoring(score or "accuracy", class_weights or ("none",))
    codes, labels = dataset.targets[:, 0], dataset.classes[0].tolist()
    shares = np.bincount(codes, dataset.row_weights) / dataset.row_weights.sum()
    counted = np.flatnonzero((np.bincount(codes) >= _FEWEST_ROWS) & (shares > 0))
    counted = counted if len(counted) > 1 else np.flatnonzero(shares)
    rarest = counted[shares[counted].argmin()]
    is_rare = shares.max() > _IMBALANCE * shares[rarest] * (1 + 1e-9) and np.bincount(codes).max() > 2 * _FEWEST_ROWS
    rarity = f"{labels[rarest]!r} has only {_share(shares[rarest])} of the rows"
    if not is_rare:
        reason = f"no class is rare: the smallest, {labels[rarest]!r}, has {_share(shares[rarest])} of the rows"
        return Scoring(score or "accuracy", class_weights or ("none",), "" if score else reason)
    if thresholds != (None,):  # they do what class weights would, and are meant for true probabilities
        return Scoring(score or "balanced_accuracy", class_weights or ("none",), "" if score else rarity)
    # Ranking is measured with far less noise than a rare class's recall. But it cannot tell whether the class
    # is ever predicted, so it goes with the weights under which it is.
    if len(labels) == 2 and score in (None, "roc_auc") and class_weights in ((), ("balanced",)):
        return Scoring("roc_auc", ("balanced",), f"{rarity}, and accuracy would reward never predicting it")
    reason = "" if score else f"{rarity}, and accuracy would hardly notice missing it"
    return Scoring(score or "balanced_accuracy", class_weights or ("none", "balanced"), reason)
