"""An explanation laid out in two dimensions, for drawing."""

from typing import NamedTuple

import numpy as np

from nearlab.models.attribution import as_compared
from nearlab.models.explanation import Explanation
from nearlab.models.sparse_rows import in_columns
from nearlab.search import SparseMatrix, distances_to, is_sparse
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
    low, high = low - margin, high + margin
    if (metric := model.index_.metric_).is_geographic:
        limits = np.array([90, 360]) if metric.name == "geo" else np.array([0.5, 2]) * np.pi
        low, high = low.clip(-limits, limits), high.clip(-limits, limits)
    x, y = np.linspace(low, high, _GRID).T
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    predictions = model.vote(grid)[0].predicted[0]
    distances = distances_to(query[0], grid, metric, rows)
    return Field(x, y, predictions.reshape(_GRID, _GRID), distances.reshape(_GRID, _GRID))


def _as_map(scene: Scene) -> Scene:
    """From latitude and longitude to north at the top."""
    assert scene.field is not None
    x, y, predictions, distances = scene.field
    field = Field(y, x, predictions.T, distances.T)
    return scene._replace(points=scene.points[:, ::-1], query=scene.query[::-1], names=scene.names[::-1], field=field)


def _principal_plane(explanation: Explanation, points: Array) -> tuple[Array, float]:
    """The points and then the query in two dimensions, and the share of the variance that those keep."""
    if isinstance(points, SparseMatrix):  # from their inner products, which cost nothing for the zeros
        assert isinstance(explanation.query, SparseMatrix)
        joined = as_compared(explanation.model, SparseMatrix.stacked([points, explanation.query]))
        rows = in_columns(joined, np.unique(joined.columns))
        products = (rows @ rows.T).toarray()
        products -= products.mean(axis=0) + products.mean(axis=1)[:, None] - products.mean()
        variances, axes = np.linalg.eigh(products)
        left, spreads = axes[:, ::-1], np.sqrt(variances[::-1].clip(0))
    else:
        centred = np.vstack([points, explanation.query]).astype(np.float64)
        centred = 1.0 * (centred != 0) if explanation.model.index_.metric_.name == "jaccard" else centred
        centred -= centred.mean(axis=0)
        left, spreads, _ = np.linalg.svd(np.column_stack([centred, np.zeros(len(centred))]), full_matrices=False)
    return left[:, :2] * spreads[:2], (spreads[:2] ** 2).sum() / max((spreads**2).sum(), 1e-300)


def make_scene(explanation: Explanation, close: bool = False) -> Scene:
    """On many rows, the scene is the query's surroundings. With `close`, its field covers only the neighbours."""
    model, query, preprocessor = explanation.model, explanation.query, explanation.model.retriever_.preprocessor
    dataset = model.dataset_ if model.kept_rows_ is None else model.dataset_.take(model.kept_rows_)
    metric, queries = model.index_.metric_, query if is_sparse(query) else query[None]
    dims, most = queries.shape[1], _CONTEXT if is_sparse(query) else _POINTS
    plain = dataset.matrix.shape[1] == dims == len(preprocessor.measures)
    plain = plain and preprocessor.pca_axes is None and preprocessor.blend is None
    around = model.index_.search(queries, _CONTEXT)[1][0] if len(dataset) > most else np.arange(len(dataset))
    rows = np.union1d(around, explanation.positions[:most])
    points, neighbors = (
        model.retriever_.transform(dataset.matrix[rows]),
        np.searchsorted(rows, explanation.positions[:most]),
    )
    labelled = dataset.targets[rows, 0], dataset.classes[0] if dataset.classes else None, neighbors
    if dims == 2 and not (is_sparse(query) or metric.counts_columns):  # between bits, there is nothing to predict
        reach = 1.3 * np.linalg.norm(points[neighbors] - query, axis=1).max()
        shown = np.array([query - reach, query + reach]) if close and reach else points
        field = _field(explanation, model.retriever_.transform(dataset.matrix), shown)
        shift, scale = (preprocessor.shift, preprocessor.scale) if plain else (np.zeros(2), np.ones(2))
        field = field._replace(x=field.x * scale[0] + shift[0], y=field.y * scale[1] + shift[1])
        first, second = (0, 1) if preprocessor.selected is None else preprocessor.selected.tolist()
        axes = "first encoded feature", "second encoded feature"
        axes = (dataset.name_of(first), dataset.name_of(second)) if plain else axes
        scene = Scene(points * scale + shift, *labelled, query * scale + shift, axes, field)
        return _as_map(scene) if metric.is_geographic else scene
    if dims == 1 and plain:
        x = np.append(points, query) * preprocessor.scale + preprocessor.shift
        spread = np.column_stack([x, np.append(labelled[0], model.vote(queries)[0].predicted[0])])
        axes = dataset.name_of(0), "class code" if dataset.classes else "target"
        return Scene(spread[:-1], *labelled, spread[-1], axes)
    projected, kept = _principal_plane(explanation, points)
    caveat = f"A projection of {dims:,} dimensions that keeps {kept:.0%} of the variance, so distances are distorted"
    axes = "first principal component", "second principal component"
    return Scene(projected[:-1], *labelled, projected[-1], axes, None, caveat)
