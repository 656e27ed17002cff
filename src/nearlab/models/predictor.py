"""Fitting and predicting: the part of a model that explanations and the model file build on."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, is_classifier

from nearlab.errors import InputError, check_count
from nearlab.models.base import NeighborsBase
from nearlab.models.dataset import Dataset
from nearlab.models.growth import joined, with_named_classes
from nearlab.models.inputs import as_frame, read_dataset, with_targets
from nearlab.models.preprocessing import Recipe
from nearlab.models.retriever import Retriever, own_rows_among, voting_rows
from nearlab.models.unseen import best_threshold, predictions_from_others, without_repeats
from nearlab.models.voting import Votes
from nearlab.models.weighting import Rule, check_two_classes
from nearlab.search import ExactIndex, Growing, check_matrix, is_sparse
from nearlab.tables import widened
from nearlab.typing import Array

_ENOUGH_TO_LEARN_FROM = 1000  # rows; on fewer, `partial_fit` learns the scaling again


class Predictor(MultiOutputMixin, NeighborsBase):
    weights: str | Callable[[Array], Array] | None
    ties: str
    class_weight: str | Mapping[Any, float] | None = None
    epsilon: float
    sigma: float | None
    reduce: str
    reduce_dims: int | None
    features: Sequence[str] | None
    text: Sequence[str] | None = None
    depth: int | None
    random_state: int
    threshold: float | str | None = None
    # What predicting unseen rows has shown, and for which K and voting: errors, or a tuned threshold.
    _lesson: tuple[str, Array] | None
    _rows: Growing  # the matrix of `dataset_`

    @property
    def untuned_rule(self) -> Rule:
        weights = "uniform" if self.weights is None else self.weights
        threshold: Any = None if self.threshold == "auto" else self.threshold
        return Rule(weights, self.ties, self.class_weight, self.epsilon, self.sigma, threshold)

    @property
    def rule(self) -> Rule:
        rule = self.untuned_rule
        if self.threshold is not None:
            check_two_classes(self.dataset_.classes)
        return replace(rule, threshold=float(self.lesson()[0])) if self.threshold == "auto" else rule

    @property
    def _recipe(self) -> Recipe:
        return Recipe(self.scaling, self.reduce, self.reduce_dims, self.random_state)

    def _voting_key(self) -> str:
        return repr((self.n_neighbors_, self.untuned_rule))

    def lesson(self) -> Array:
        """Out-of-fold errors with their weights; or for two classes, the best threshold. Found when first needed."""
        if (known := self.known_lesson) is not None:
            return known
        dataset = self.dataset_ if self.dataset_.classes else without_repeats(self.dataset_)
        dataset = dataset if (kept := voting_rows(dataset, self.untuned_rule)) is None else dataset.take(kept)
        index = ExactIndex(
            self.index_.metric, self.index_.p, n_jobs=self.n_jobs, metric_params=self.index_.metric_params
        )
        rows, predicted = predictions_from_others(dataset, self._recipe, index, self.untuned_rule, self.n_neighbors_)
        truth, weights = dataset.targets[rows], dataset.row_weights[rows]
        if dataset.classes:
            found = np.array([best_threshold(predicted[:, 0], truth[:, 0] == 1, weights)])
        else:
            found = np.column_stack([truth - predicted, weights])
        self.keep_lesson(found)
        return found

    @property
    def known_lesson(self) -> Array | None:
        return self._lesson[1] if self._lesson and self._lesson[0] == self._voting_key() else None

    def keep_lesson(self, lesson: Array) -> None:
        """A sweep's own folds may know better, as they do with groups or time."""
        self._lesson = self._voting_key(), lesson

    @property
    def depth_(self) -> int:
        """How many neighbours a prediction searches for."""
        deeper = 0 if self.depth is None else min(check_count("depth", self.depth), self.index_.n_rows_)
        return max(self.n_neighbors_, deeper)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on X, (n_rows, n_columns) or a DataFrame, and y, (n_rows,) or (n_rows, n_outputs)."""
        return self.fit_dataset(self._read(X, y, sample_weight, self.features))

    def _read(self, X: Any, y: Any, sample_weight: Any, features: Sequence[str] | None) -> Dataset:
        return read_dataset(X, y, sample_weight, is_classifier(self), features, self.text, self.n_jobs)

    def fit_dataset(self, dataset: Dataset, will_grow: bool = False) -> Self:
        """Fit on rows that are already encoded. If more will come, they may be fewer than K."""
        (rule := self.untuned_rule).check_metric(self._new_index(dataset).check_parameters())
        if self.threshold is not None and not will_grow:
            check_two_classes(dataset.classes)
        self._fit_rows(dataset, self._recipe, voting_rows(dataset, rule), will_grow)
        if self.threshold == "auto" and not will_grow:
            self.lesson()
        return self._prepared()

    def with_columns(self, n_columns: int) -> Self:
        """For sparse queries that may have further columns, in which the training rows are zero."""
        if not is_sparse(matrix := self.dataset_.matrix) or n_columns <= matrix.shape[1]:
            return self
        wider = copy.copy(self)
        wider._fit_rows(replace(self.dataset_, matrix=widened(matrix, n_columns)), self._recipe, self.kept_rows_, True)
        wider._lesson = self._lesson
        return wider

    def _prepared(self) -> Self:
        if not self.index_.is_exact and self.depth_ <= self.index_.n_rows_:
            self.index_.prepare(self.depth_)
        return self

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        classify = is_classifier(self)
        if not hasattr(self, "retriever_"):
            first = self._read(X, y, sample_weight, self.features)
            columns = first.schema.columns if first.schema and not first.is_text else ()
            if constant := [column.name for column in columns if column.role == "constant"]:
                features = [*(self.features or ["*"]), *constant]  # later rows may have other categories
                first = self._read(X, y, sample_weight, features)
            return self.fit_dataset(with_named_classes(first, classes), will_grow=True)
        matrix, known, n_known = self.encode(X), self.dataset_, len(self.dataset_)
        frame, rows = as_frame(X, known), self._rows
        if known.schema and frame is not None and (wider := known.schema.widened(frame, matrix)):
            matrix, known = wider.encode_frame(frame), replace(known, schema=wider)
            rows = Growing(widened(known.matrix, matrix.shape[1])) if known.is_text else rows
        matrix = matrix if known.schema else check_matrix(matrix, "X", 1).values
        batch = with_targets(Dataset(matrix, None, np.empty((0, 0)), None), y, sample_weight, classify, is_later=True)
        rows = rows.extended(matrix)
        dataset = joined(known, with_named_classes(batch, classes), rows.values)
        enough = max(_ENOUGH_TO_LEARN_FROM, 0 if is_sparse(matrix) else 2 * self.index_.n_features_in_)
        # Any batch of text changes the weights of the words, and may bring back one that had none.
        if known is not self.dataset_ or known.is_text or self.index_.n_rows_ < enough:
            return self.fit_dataset(dataset, will_grow=True)
        kept, retriever = voting_rows(dataset, self.untuned_rule), self.retriever_
        # A copy, since a prediction in progress, or a copy of this model, has labels only for the old rows.
        index = copy.copy(retriever.index).add(
            retriever.transform(matrix if kept is None else matrix[kept[kept >= n_known] - n_known])
        )
        voting = dataset if kept is None else dataset.without_features().take(kept)
        self._adopt(dataset, kept, Retriever(voting, retriever.preprocessor, index))
        self._rows = rows
        return self._prepared()

    def _adopt(self, dataset: Dataset, kept: Array | None, retriever: Retriever) -> None:
        super()._adopt(dataset, kept, retriever)
        self._rows, self._lesson = Growing(dataset.matrix), None
        if dataset.classes:
            self.classes_ = dataset.classes[0] if len(dataset.classes) == 1 else list(dataset.classes)

    def vote(self, queries: Array, shares: bool = False, own_rows: Array | None = None) -> list[Votes]:
        """The votes on each output, for queries that are already preprocessed. `own_rows` do not vote."""
        retriever, rule, k = self.retriever_, self.rule, self.n_neighbors_
        depth = min(self.depth_, self.index_.n_rows_ - (own_rows is not None))
        if k > depth:
            raise InputError(f"n_neighbors={k} is more than the rows that can vote ({depth}).")
        rule.check_metric(self.index_.metric_)
        return retriever.vote(queries, rule, k, depth, shares, own_rows)

    def _vote_on(self, X: Any, shares: bool) -> list[Votes]:
        if X is None:
            self._check_ready()
            if self._recipe.is_supervised:
                raise InputError(
                    f"scaling={self.scaling} has seen each training row's target, "
                    "so predicting them would flatter it. Use cv='loo'."
                )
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
