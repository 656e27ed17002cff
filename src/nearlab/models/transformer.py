"""Neighbours as a sparse graph, for estimators that take one precomputed."""

from collections.abc import Sequence
from typing import Any, Self

from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearlab.errors import check_choice
from nearlab.models.base import NeighborsBase, check_fitted, store_parameters
from nearlab.models.inputs import read_features
from nearlab.models.preprocessing import Recipe
from nearlab.search import NeighborIndex


class KNNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Transforms rows into a graph of their neighbours, as scikit-learn's `KNeighborsTransformer` does.

    In `mode="distance"` each row gets one neighbour more, since a fitted row finds itself.
    The other parameters are those of `KNNClassifier`.
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        mode: str = "distance",
        metric: str = "minkowski",
        p: float = 2,
        scaling: str = "none",
        backend: str | NeighborIndex = "exact",
        features: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        check_choice("mode", self.mode, ("connectivity", "distance"))
        self._fit_rows(read_features(X, self.features, self.text, self.n_jobs), Recipe(self.scaling))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> csr_matrix:
        """A sparse (n_queries, n_samples_fit) matrix."""
        check_fitted(self, "retriever_")
        return self.kneighbors_graph(X, self.n_neighbors_ + (self.mode == "distance"), self.mode)
