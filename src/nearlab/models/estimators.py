"""The classifier and the regressor."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier

from nearlab.errors import check_count
from nearlab.models import storage
from nearlab.models.base import NeighborsBase, store_parameters
from nearlab.models.dataset import Dataset
from nearlab.models.explain import Explanation, explain
from nearlab.models.inputs import read_dataset
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, own_rows_among, voting_rows
from nearlab.models.voting import Votes
from nearlab.models.weighting import Rule
from nearlab.search import NeighborIndex
from nearlab.typing import Array


class KNNModel(MultiOutputMixin, NeighborsBase):
    """What the classifier and the regressor share; `KNNClassifier` describes the parameters."""

    class_weight: str | Mapping[Any, float] | None = None

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        scaling: str = "none",
        backend: str | NeighborIndex = "exact",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        reduce: str = "none",
        reduce_dims: int | None = None,
        features: Sequence[str] | None = None,
        depth: int | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    @property
    def rule(self) -> Rule:
        return Rule(
            "uniform" if self.weights is None else self.weights, self.ties, self.class_weight, self.epsilon, self.sigma
        )

    @property
    def depth_(self) -> int:
        """How many neighbours a prediction searches for."""
        deeper = 0 if self.depth is None else min(check_count("depth", self.depth), self.index_.n_rows_)
        return max(self.n_neighbors_, deeper)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on X, (n_rows, n_columns) or a DataFrame, and y, (n_rows,) or (n_rows, n_outputs)."""
        return self.fit_dataset(read_dataset(X, y, sample_weight, is_classifier(self), self.features, self.n_jobs))

    def fit_dataset(self, dataset: Dataset) -> Self:
        """Fit on rows that are already encoded."""
        self._fit_rows(dataset, Recipe(self.scaling, self.reduce, self.reduce_dims), voting_rows(dataset, self.rule))
        if not self.index_.is_exact:
            self.index_.prepare(self.depth_)
        return self

    def _adopt(self, dataset: Dataset, kept: Array | None, retriever: Retriever) -> None:
        super()._adopt(dataset, kept, retriever)
        if dataset.classes:
            self.classes_ = dataset.classes[0] if len(dataset.classes) == 1 else list(dataset.classes)

    def vote(self, queries: Array, shares: bool = False, own_rows: Array | None = None) -> list[Votes]:
        """The votes on each output, for queries that are already preprocessed. `own_rows` do not vote."""
        retriever, rule, k = self.retriever_, self.rule, self.n_neighbors_
        depth = min(self.depth_, self.index_.n_rows_ - (own_rows is not None))
        check_count("n_neighbors", k, most=depth)
        blocks = retriever.search(queries, depth, [rule.ties], own_rows)
        tables = retriever.tabulate(blocks, (len(queries), k), [rule.ties], own_rows)[rule.ties]
        return [
            voters.vote(table, rule, np.array([k]), own_rows, shares, retriever.threads)
            for voters, table in zip(retriever.voters, tables, strict=True)
        ]

    def _vote_on(self, X: Any, shares: bool) -> list[Votes]:
        if X is None:
            self._check_ready()
            own_rows = own_rows_among(self.kept_rows_, len(self.dataset_))
            return self.vote(self.retriever_.transform(self.dataset_.matrix), shares, own_rows)
        matrix = self.encode(X)
        return self.vote(self.retriever_.transform(matrix), shares)

    def decode(self, votes: list[Votes]) -> Array:
        """Predictions in the user's own labels."""
        outputs = [output.predicted[0] for output in votes]
        if classes := self.dataset_.classes:
            outputs = [labels[codes] for labels, codes in zip(classes, outputs, strict=True)]
        flat = len(outputs) == 1 and not self.dataset_.column_target
        if not flat and len({output.dtype.kind for output in outputs}) > 1:
            outputs = [output.astype(object) for output in outputs]
        return outputs[0] if flat else np.column_stack(outputs)

    def predict(self, X: Any) -> Array:
        """(n_queries,), or (n_queries, n_outputs). With X=None, each training row's from the other rows."""
        return self.decode(self._vote_on(X, shares=False))

    def explain(self, X: Any) -> Explanation:
        """The neighbours, weights and tally behind the prediction for one row."""
        return explain(self, self.encode(X))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `nearlab.load` reads without pickle."""
        self._check_ready()
        storage.save(self, Path(path))


class KNNClassifier(ClassifierMixin, KNNModel):
    """Predicts the class that the K nearest training rows vote for.

    Parameters
    ----------
    n_neighbors : K, or "sqrt" for the odd number nearest √N.
    weights : "uniform", "distance" (1/(d + epsilon)), "gaussian" (exp(−d²/2σ²)), or a function of
        the (n_queries, K) distances.
    metric, p, metric_params : as in `NeighborIndex`. They apply to the encoded, scaled columns.
    algorithm, leaf_size : as in `ExactIndex`.
    scaling : "none", "standard", "minmax" or "robust", for numeric columns.
    backend : "exact", "faiss", "annoy" or a `NeighborIndex`, which may set the parameters above in their place.
    ties : "share" splits the last places among all rows at the K-th distance; "first" takes the lower rows.
    class_weight : None, "balanced" or a mapping from label to weight.
    epsilon : at 0, exact matches alone vote under distance weights.
    sigma : by default, each query's K-th distance.
    reduce, reduce_dims : "none", "pca" or "select", and the columns to keep (by default, half).
    features : a DataFrame's columns to use; "*" stands for all but row numbers, identifiers and free text.
    depth : search for this many neighbours and use the first K, as an approximate sweep did.
    n_jobs : threads; -1 is every core that outer limits allow.
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        scaling: str = "none",
        backend: str | NeighborIndex = "exact",
        ties: str = "share",
        class_weight: str | Mapping[Any, float] | None = None,
        epsilon: float = 0.0,
        sigma: float | None = None,
        reduce: str = "none",
        reduce_dims: int | None = None,
        features: Sequence[str] | None = None,
        depth: int | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def predict_proba(self, X: Any) -> Any:
        """(n_queries, n_classes) in the order of `classes_`, or a list of those for several outputs."""
        votes = self._vote_on(X, shares=True)
        outputs = [output.dense(len(labels)) for output, labels in zip(votes, self.dataset_.classes or (), strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNNRegressor(RegressorMixin, KNNModel):
    """Predicts the weighted mean of the K nearest training rows.

    The parameters are those of `KNNClassifier`, less `class_weight`.
    """


def load(path: str | PathLike[str]) -> KNNModel:
    """Read a model that `save` or a sweep wrote."""
    return storage.load(Path(path), [KNNClassifier, KNNRegressor])
