"""An explanation laid out in two dimensions, for drawing."""

from typing import NamedTuple

import numpy as np

from nearlab.models.attribution import column_names
from nearlab.models.explanation import Explanation
from nearlab.search import distances_to
from nearlab.typing import Array

_POINTS = 1500
_CONTEXT = 300
_GRID = 200


class Field(NamedTuple):
    x: Array
    y: Array
    predictions: Array  # (y, x)
    distances: Array  # (y, x) from the query


class Scene(NamedTuple):
    points: Array  # (rows, 2)
    targets: Array
    classes: Array | None
    neighbors: Array  # positions in `points`
    query: Array
    names: tuple[str, str]
    field: Field | None = None
    caveat: str = ""


def _field(explanation: Explanation, rows: Array, shown: Array) -> Field:
    model, query = explanation.model, explanation.query[None]
    low, high = np.minimum(shown.min(axis=0), query[0]), np.maximum(shown.max(axis=0), query[0])
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    x, y = np.linspace(low - margin, high + margin, _GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    predictions = model.vote(grid)[0].predicted[0]
    distances = distances_to(query[0], grid, model.index_.metric_, rows)
    return Field(x, y, predictions.reshape(_GRID, _GRID), distances.reshape(_GRID, _GRID))


def make_scene(explanation: Explanation, close: bool = False) -> Scene:
    """On many rows, the scene is the query's surroundings. With `close`, its field covers only the neighbours."""
    model, query, preprocessor = explanation.model, explanation.query, explanation.model.retriever_.preprocessor
    dataset = model.dataset_ if model.kept_rows_ is None else model.dataset_.take(model.kept_rows_)
    plain = dataset.matrix.shape[1] == len(query) == len(preprocessor.measures)
    plain = plain and preprocessor.pca_axes is None and preprocessor.blend is None
    around = model.index_.search(query[None], _CONTEXT)[1][0] if len(dataset) > _POINTS else np.arange(len(dataset))
    rows = np.union1d(around, explanation.positions[:_POINTS])
    points, neighbors = (
        model.retriever_.transform(dataset.matrix[rows]),
        np.searchsorted(rows, explanation.positions[:_POINTS]),
    )
    labelled = dataset.targets[rows, 0], dataset.classes[0] if dataset.classes else None, neighbors
    names = column_names(model)
    if len(query) == 2:
        reach = 1.3 * np.linalg.norm(points[neighbors] - query, axis=1).max()
        shown = np.array([query - reach, query + reach]) if close and reach else points
        field = _field(explanation, model.retriever_.transform(dataset.matrix), shown)
        shift, scale = (preprocessor.shift, preprocessor.scale) if plain else (np.zeros(2), np.ones(2))
        field = field._replace(x=field.x * scale[0] + shift[0], y=field.y * scale[1] + shift[1])
        axes = (names[0], names[1]) if plain else ("first encoded feature", "second encoded feature")
        return Scene(points * scale + shift, *labelled, query * scale + shift, axes, field)
    if len(query) == 1 and plain:
        x = np.append(points, query) * preprocessor.scale + preprocessor.shift
        spread = np.column_stack([x, np.append(labelled[0], model.vote(query[None])[0].predicted[0])])
        return Scene(spread[:-1], *labelled, spread[-1], (names[0], "class code" if dataset.classes else "target"))
    centred = np.vstack([points, query]).astype(np.float64)
    centred -= centred.mean(axis=0)
    left, spreads, _ = np.linalg.svd(np.column_stack([centred, np.zeros(len(centred))]), full_matrices=False)
    projected, kept = left[:, :2] * spreads[:2], (spreads[:2] ** 2).sum() / max((spreads**2).sum(), 1e-300)
    caveat = (
        f"A projection of {len(query)} dimensions that keeps {kept:.0%} of the variance, so distances are distorted"
    )
    axes = "first principal component", "second principal component"
    return Scene(projected[:-1], *labelled, projected[-1], axes, None, caveat)
