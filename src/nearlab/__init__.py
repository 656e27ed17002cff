"""Nearest-neighbour search and KNN experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearlab.version import __version__

if TYPE_CHECKING:
    from nearlab.errors import InputError
    from nearlab.evaluation.estimators import KNNClassifierCV, KNNRegressorCV
    from nearlab.models.estimators import KNNClassifier, KNNRegressor, load
    from nearlab.models.transformer import KNNTransformer
    from nearlab.report.explanation import plot_explanation
    from nearlab.search.backends.annoy.index import AnnoyIndex
    from nearlab.search.backends.exact import ExactIndex
    from nearlab.search.backends.faiss.index import FaissIndex
    from nearlab.search.backends.partition.index import PartitionIndex
    from nearlab.search.index import NeighborIndex
    from nearlab.search.tuning import EffortRange

__all__ = [
    "AnnoyIndex",
    "EffortRange",
    "ExactIndex",
    "FaissIndex",
    "InputError",
    "KNNClassifier",
    "KNNClassifierCV",
    "KNNRegressor",
    "KNNRegressorCV",
    "KNNTransformer",
    "NeighborIndex",
    "PartitionIndex",
    "__version__",
    "load",
    "plot_explanation",
]

# Names load on first use, so that `nearlab --help` does not wait for Numba and scikit-learn.
_HOMES = {
    "AnnoyIndex": "search.backends.annoy.index",
    "EffortRange": "search.tuning",
    "ExactIndex": "search.backends.exact",
    "FaissIndex": "search.backends.faiss.index",
    "InputError": "errors",
    "KNNClassifier": "models.estimators",
    "KNNClassifierCV": "evaluation.estimators",
    "KNNRegressor": "models.estimators",
    "KNNRegressorCV": "evaluation.estimators",
    "KNNTransformer": "models.transformer",
    "NeighborIndex": "search.index",
    "PartitionIndex": "search.backends.partition.index",
    "load": "models.estimators",
    "plot_explanation": "report.explanation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearlab' has no attribute {name!r}")
    return getattr(import_module(f"nearlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
