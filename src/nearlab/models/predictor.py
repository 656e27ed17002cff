"""Fitting and predicting: the part of a model that explanations and the model file build on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, is_classifier

from nearlab.errors import check_count
from nearlab.models.base import NeighborsBase
from nearlab.models.dataset import Dataset
from nearlab.models.growth import joined, with_classes
from nearlab.models.inputs import read_dataset, with_targets
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, own_rows_among, voting_rows
from nearlab.models.voting import Votes
from nearlab.models.weighting import Rule
from nearlab.search import Growing, check_matrix
from nearlab.typing import Array


class Predictor(MultiOutputMixin, NeighborsBase):
    weights: str | Callable[[Array], Array] | None
    ties: str
    class_weight: str | Mapping[Any, float] | None = None
    epsilon: float
    sigma: float | None
    reduce: str
    reduce_dims: int | None
    features: Sequence[str] | None
    depth: int | None
    _rows: Growing  # the matrix of `dataset_`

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

    def fit_dataset(self, dataset: Dataset, will_grow: bool = False) -> Self:
        """Fit on rows that are already encoded. If more will come, they may be fewer than K."""
        self.rule.check_metric(self._new_index().check_parameters())
        recipe = Recipe(self.scaling, self.reduce, self.reduce_dims)
        self._fit_rows(dataset, recipe, voting_rows(dataset, self.rule), will_grow)
        return self._prepared()

    def _prepared(self) -> Self:
        if not self.index_.is_exact and self.depth_ <= self.index_.n_rows_:
            self.index_.prepare(self.depth_)
        return self

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        """The columns' roles, categories, scaling and reduction stay as the first rows set them."""
        is_first, classify = not hasattr(self, "retriever_"), is_classifier(self)
        if is_first:
            batch = read_dataset(X, y, sample_weight, classify, self.features, self.n_jobs)
        else:
            matrix = self.encode(X)
            matrix = matrix if self.dataset_.schema else check_matrix(matrix, "X", 1).values
            batch = with_targets(Dataset(matrix, None, np.empty((0, 0)), None), y, sample_weight, classify)
        if classes is not None:
            batch = with_classes(
                batch, [np.asarray(each) for each in (classes if batch.targets.shape[1] > 1 else [classes])]
            )
        if is_first:
            return self.fit_dataset(batch, will_grow=True)
        rows = self._rows.extended(batch.matrix)
        dataset, retriever = joined(self.dataset_, batch, rows.values), self.retriever_
        kept, first = voting_rows(dataset, self.rule), len(self.dataset_)
        retriever.index.add(
            retriever.transform(batch.matrix if kept is None else batch.matrix[kept[kept >= first] - first])
        )
        voting = dataset if kept is None else replace(dataset, matrix=rows.values[:, :0]).take(kept)
        self._adopt(dataset, kept, Retriever(voting, retriever.preprocessor, retriever.index))
        self._rows = rows
        return self._prepared()

    def _adopt(self, dataset: Dataset, kept: Array | None, retriever: Retriever) -> None:
        super()._adopt(dataset, kept, retriever)
        self._rows = Growing(dataset.matrix)
        if dataset.classes:
            self.classes_ = dataset.classes[0] if len(dataset.classes) == 1 else list(dataset.classes)

    def vote(self, queries: Array, shares: bool = False, own_rows: Array | None = None) -> list[Votes]:
        """The votes on each output, for queries that are already preprocessed. `own_rows` do not vote."""
        retriever, rule, k = self.retriever_, self.rule, self.n_neighbors_
        depth = min(self.depth_, self.index_.n_rows_ - (own_rows is not None))
        check_count("n_neighbors", k, most=depth)
        rule.check_metric(self.index_.metric_)
        blocks = retriever.search(queries, depth, [rule.ties], own_rows)
        tables = retriever.tabulate(blocks, (len(queries), k), [rule.ties], own_rows)[rule.ties]
        return [
            counter.vote(table, rule, np.array([k]), own_rows, shares, retriever.threads_for(len(queries)))
            for counter, table in zip(retriever.counters, tables, strict=True)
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
