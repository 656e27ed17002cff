"""Folds, scores and choosing K."""

from nearlab.evaluation.chronology import Timeline, find_timeline, tells_time, time_columns, time_matters
from nearlab.evaluation.folds import BLOCKS, Fold, Scheme, resampling_blocks
from nearlab.evaluation.grid import (
    MOST_CONFIGURATIONS,
    Axes,
    BackendAxes,
    Parameters,
    SearchSpace,
    combinations,
    first_ks,
    further_ks,
    search_spaces,
    voting_rules,
)
from nearlab.evaluation.scores import CLASSIFICATION, NEED_PROBABILITIES, REGRESSION, Scorer, direction
from nearlab.evaluation.scoring import Scoring, choose_scoring
from nearlab.evaluation.selection import (
    SELECTIONS,
    bootstrap_corrected,
    choose,
    equally_good,
    fold_error,
    fold_mean,
    resampled_error,
)
from nearlab.evaluation.trial import Trial, cross_validate

__all__ = [
    "BLOCKS",
    "CLASSIFICATION",
    "MOST_CONFIGURATIONS",
    "NEED_PROBABILITIES",
    "REGRESSION",
    "SELECTIONS",
    "Axes",
    "BackendAxes",
    "Fold",
    "Parameters",
    "Scheme",
    "Scorer",
    "Scoring",
    "SearchSpace",
    "Timeline",
    "Trial",
    "bootstrap_corrected",
    "choose",
    "choose_scoring",
    "combinations",
    "cross_validate",
    "direction",
    "equally_good",
    "find_timeline",
    "first_ks",
    "fold_error",
    "fold_mean",
    "further_ks",
    "resampled_error",
    "resampling_blocks",
    "search_spaces",
    "tells_time",
    "time_columns",
    "time_matters",
    "voting_rules",
]
