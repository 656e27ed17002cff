"""Why a model predicts what it does for one row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models.attribution import cell_text, column_terms
from nearlab.models.predictor import Predictor
from nearlab.models.voting import VoteCounter, tabulate
from nearlab.search import SparseMatrix, is_sparse
from nearlab.tables import BOOLEAN, CATEGORY, DATE
from nearlab.typing import Array

_MOST_ATTRIBUTED, _SHOWN = 1000, 10  # neighbours
_NAMED, _TELLING = 3, 0.1  # columns of each effect; and a share of the distance


def _told_columns(columns: pd.DataFrame) -> list[str]:
    parts = []
    for effect, own in columns.groupby("effect", sort=False):
        cells = zip(own["column"], own["neighbor"], own["query"], strict=True)
        listed = ", ".join(f"{column} ({a})" if a == b else f"{column} ({a} against {b})" for column, a, b in cells)
        parts.append(f"{effect} in {listed}")
    return parts


def _told_words(columns: pd.DataFrame) -> list[str]:
    words, lacks, adds = columns["column"], columns["neighbor"] == "0", columns["query"] == "0"
    groups = {"shares": words[~lacks & ~adds], "lacks": words[lacks], "adds": words[adds]}
    return [f"{verb} {', '.join(own)}" for verb, own in groups.items() if len(own)]


@dataclass(frozen=True, repr=False)
class Explanation:
    prediction: Any
    neighbors: pd.DataFrame  # row, any id, distance, weight, label; more than K where rows share the last places
    tally: dict[Any, float]  # each class's summed weight, largest first; empty in regression
    imputed: dict[str, Any]  # for each missing cell or unseen category, what stood in for it
    k: int
    model: Predictor
    query: Array  # preprocessed; if it is sparse, a matrix of one row
    positions: Array  # of the neighbours among the indexed rows
    columns: pd.DataFrame  # row, column, effect ("near" or "far"), neighbor, query, share of the distance

    @property
    def prediction_text(self) -> str:
        return f"{self.prediction:.6g}" if isinstance(self.prediction, float) else str(self.prediction)

    @property
    def _lacks_known_words(self) -> bool:
        return self.model.dataset_.is_text and isinstance(self.query, SparseMatrix) and not len(self.query.values)

    def __repr__(self) -> str:
        table = self.neighbors.to_string(index=False, max_rows=60)
        return "\n".join([f"Prediction: {self.prediction_text}", table, *self.remarks(), *self.reasons()])

    def reasons(self) -> list[str]:
        """A line for each of the first neighbours."""
        if self._lacks_known_words:
            return []
        lines, names = [], self.neighbors.get("id", "Row " + self.neighbors["row"].astype(str))
        told = _told_words if self.model.dataset_.is_text else _told_columns
        for row, name in list(zip(self.neighbors["row"], names, strict=True))[:_SHOWN]:
            parts = told(self.columns[self.columns["row"] == row])
            lines += [f"{name}: {'; '.join(parts)}"] * bool(parts)
        return lines

    def remarks(self) -> list[str]:
        lines = []
        if self._lacks_known_words:
            lines.append("The text has no word that the training rows have.")
        if len(self.neighbors) > self.k:
            lines.append(f"{len(self.neighbors)} rows share the {self.k} places, since the last are equally far.")
        if self.tally:
            lines.append("Tally: " + ", ".join(f"{label} {weight:.4g}" for label, weight in self.tally.items()))
        if self.tally and (threshold := self.model.rule.threshold) is not None:
            lines.append(f"{self.model.classes_[1]} is predicted from a share of {threshold:.4g}.")
        return lines + [f"Imputed: {name} = {value}" for name, value in self.imputed.items()]


def _imputed(model: Predictor, matrix: Array) -> dict[str, Any]:
    if is_sparse(matrix):
        return {}
    row, schema, preprocessor = matrix[0], model.dataset_.schema, model.retriever_.preprocessor
    fills, imputed = dict(zip(preprocessor.measures.tolist(), preprocessor.fill.tolist(), strict=False)), {}
    for position, column in enumerate(schema.used if schema else ()):
        if column.role == CATEGORY and not row[position] >= 0:
            imputed[column.name] = "(missing)" if np.isnan(row[position]) else "(unseen category: matches none)"
        elif np.isnan(row[position]):
            fill: Any = fills[position]
            as_role = {DATE: lambda seconds: pd.Timestamp(seconds, unit="s"), BOOLEAN: lambda share: share >= 0.5}
            imputed[column.name] = as_role.get(column.role, float)(fill)
    return imputed


def _telling_columns(model: Predictor, query: Array, neighbors: Array, rows: Array) -> pd.DataFrame:
    """Far are the columns that add most to the distance. Of sparse rows, one that is near is never far."""
    dataset, lines = model.dataset_, []
    known = dataset.schema.used if dataset.schema and not dataset.is_text else None
    for row, terms in zip(rows.tolist(), column_terms(model, query, neighbors), strict=True):
        shares = terms.far / (terms.far.sum() or 1)
        is_far = terms.near == 0 if is_sparse(query) else shares > min(_TELLING, 2 / len(shares))
        far = [at for at in np.argsort(-shares, kind="stable") if is_far[at]][:_NAMED]
        near = [at for at in np.argsort(-terms.near, kind="stable") if terms.near[at] > 0 and at not in far][:_NAMED]
        for effect, at in [*(("near", at) for at in near), *(("far", at) for at in far)]:
            texts = (cell_text(known[at] if known else None, cells[at]) for cells in terms.cells)
            lines.append((row, dataset.name_of(terms.columns[at]), effect, *texts, shares[at]))
    return pd.DataFrame(lines, columns=["row", "column", "effect", "neighbor", "query", "share"])


def explain(model: Predictor, matrix: Array) -> Explanation:
    if len(matrix) != 1:
        raise InputError(f"explain takes one row, not {len(matrix)}. Pass X[i : i + 1].")
    retriever, rule, k = model.retriever_, model.rule, model.n_neighbors_
    dataset = model.dataset_ if model.kept_rows_ is None else model.dataset_.take(model.kept_rows_)
    query, everyone = retriever.transform(matrix), np.arange(len(dataset))

    # With each row as a class of its own, the usual tally gives each row's weight.
    counter = VoteCounter(everyone, everyone, dataset.row_weights, retriever.index.duplicates_)
    blocks = retriever.search(query, model.depth_, [rule.ties], None)
    (table,) = tabulate(blocks, (1, k), [(counter, rule.ties)], None, 1)
    plain = type(rule)(rule.weights, rule.ties, None, rule.epsilon, rule.sigma)
    votes = counter.tally(table, plain, np.array([k]), None, pick_winners=False, shares=True, threads=1)
    rows, weights = votes.labels, votes.shares[0]
    distances = table.distances[0, np.minimum(table.ends[: len(rows)], k) - 1]
    order = np.lexsort((rows, distances))
    rows, weights, distances = rows[order], weights[order], distances[order]

    labels, tally = list(dataset.targets[rows].T), {}
    if dataset.classes:
        if len(labels) == 1:
            weights = weights * rule.class_factors(dataset.classes[0], retriever.counters[0].sizes)[labels[0]]
        labels = [classes[codes] for classes, codes in zip(dataset.classes, labels, strict=True)]
        if len(labels) == 1:
            tally = pd.Series(weights).groupby(labels[0]).sum().sort_values(ascending=False, kind="stable").to_dict()
    neighbors = pd.DataFrame(
        {
            "row": rows if dataset.source_rows is None else dataset.source_rows[rows],
            **({} if dataset.ids is None else {"id": dataset.ids[rows]}),
            "distance": distances,
            "weight": weights,
            "label": labels[0] if len(labels) == 1 else list(zip(*(part.tolist() for part in labels), strict=True)),
        }
    )
    prediction = model.decode(model.vote(query)).tolist()[0]
    first = rows[:_MOST_ATTRIBUTED]
    columns = _telling_columns(model, matrix, dataset.matrix[first], neighbors["row"].to_numpy()[: len(first)])
    query = query if is_sparse(query) else query[0]
    return Explanation(prediction, neighbors, tally, _imputed(model, matrix), k, model, query, rows, columns)
