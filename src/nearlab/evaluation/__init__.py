"""Folds, scores and choosing K."""

from nearlab.evaluation.chronology import (
    LEFT_OUT,
    Timeline,
    find_timeline,
    tells_time,
    time_columns,
    time_matters,
    without_time,
)
from nearlab.evaluation.correction import as_votes, baseline, corrected_score, score_on
from nearlab.evaluation.engine import Ranking, standard_error, sweep
from nearlab.evaluation.folds import BLOCKS, Fold, Scheme, resampling_blocks
from nearlab.evaluation.grid import Axes, BackendAxes
from nearlab.evaluation.own_code import own_modules
from nearlab.evaluation.plan import Plan, Search, Unit, make_plan, reference_for, units_of
from nearlab.evaluation.scores import SCORES, Score
from nearlab.evaluation.scoring import choose_scoring
from nearlab.evaluation.selection import SELECTIONS, fold_mean
from nearlab.evaluation.trial import Scored, Trial
from nearlab.evaluation.winner import model_for

__all__ = [
    "BLOCKS",
    "LEFT_OUT",
    "SCORES",
    "SELECTIONS",
    "Axes",
    "BackendAxes",
    "Fold",
    "Plan",
    "Ranking",
    "Scheme",
    "Score",
    "Scored",
    "Search",
    "Timeline",
    "Trial",
    "Unit",
    "as_votes",
    "baseline",
    "choose_scoring",
    "corrected_score",
    "find_timeline",
    "fold_mean",
    "make_plan",
    "model_for",
    "own_modules",
    "reference_for",
    "resampling_blocks",
    "score_on",
    "standard_error",
    "sweep",
    "tells_time",
    "time_columns",
    "time_matters",
    "units_of",
    "without_time",
]
