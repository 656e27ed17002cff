"""Preprocessing, voting and the estimators."""

from nearlab.models.base import INDEX_PARAMETERS, check_fitted, resolve_k, store_parameters, takes_sparse
from nearlab.models.dataset import Dataset, Origin, check_weights
from nearlab.models.estimators import KNNClassifier, KNNModel, KNNRegressor, load
from nearlab.models.explanation import Explanation, explain
from nearlab.models.inputs import note_input, read_dataset
from nearlab.models.preprocessing import MOST_LEVELS, SCALINGS, SUITED_METRICS, Recipe
from nearlab.models.retriever import Retriever, encoded_width, own_rows_among, preprocess, voting_rows
from nearlab.models.scene import Scene, make_scene
from nearlab.models.sparse_rows import in_columns
from nearlab.models.suitability import check_suits
from nearlab.models.trust import UntrustedBackendError
from nearlab.models.unseen import MOST_TESTED, half_widths, label_free_parts, without_repeats
from nearlab.models.vote_kernels import NeighborTable
from nearlab.models.voting import Votes
from nearlab.models.weighting import TIES, WEIGHTINGS, Rule, check_two_classes

__all__ = [
    "INDEX_PARAMETERS",
    "MOST_LEVELS",
    "MOST_TESTED",
    "SCALINGS",
    "SUITED_METRICS",
    "TIES",
    "WEIGHTINGS",
    "Dataset",
    "Explanation",
    "KNNClassifier",
    "KNNModel",
    "KNNRegressor",
    "NeighborTable",
    "Origin",
    "Recipe",
    "Retriever",
    "Rule",
    "Scene",
    "UntrustedBackendError",
    "Votes",
    "check_fitted",
    "check_suits",
    "check_two_classes",
    "check_weights",
    "encoded_width",
    "explain",
    "half_widths",
    "in_columns",
    "label_free_parts",
    "load",
    "make_scene",
    "note_input",
    "own_rows_among",
    "preprocess",
    "read_dataset",
    "resolve_k",
    "store_parameters",
    "takes_sparse",
    "voting_rows",
    "without_repeats",
]
