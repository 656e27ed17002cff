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
from nearlab.evaluation.rivals import score_rivals
from nearlab.evaluation.scores import SCORES, Score
from nearlab.evaluation.scoring import choose_scoring
from nearlab.evaluation.selection import SELECTIONS, fold_mean
from nearlab.evaluation.trial import CrossFittedTrial, Scored, Trial, new_trial
from nearlab.evaluation.winner import fit_winner, model_for

__all__ = [
    "BLOCKS",
    "LEFT_OUT",
    "SCORES",
    "SELECTIONS",
    "Axes",
    "BackendAxes",
    "CrossFittedTrial",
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
    "fit_winner",
    "fold_mean",
    "make_plan",
    "model_for",
    "new_trial",
    "own_modules",
    "reference_for",
    "resampling_blocks",
    "score_on",
    "score_rivals",
    "standard_error",
    "sweep",
    "tells_time",
    "time_columns",
    "time_matters",
    "units_of",
    "without_time",
]
