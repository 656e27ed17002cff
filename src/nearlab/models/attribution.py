"""Which of the user's columns a distance comes from."""

from typing import Any

import numpy as np
import pandas as pd

from nearlab.models.predictor import Predictor
from nearlab.tables import BOOLEAN, CATEGORY, DATE, Column
from nearlab.typing import Array

_PAIRS = 500


def column_names(model: Predictor) -> list[str]:
    schema, width = model.dataset_.schema, model.dataset_.matrix.shape[1]
    return [column.name for column in schema.used] if schema else [f"x{position}" for position in range(width)]


def column_terms(model: Predictor, rows: Array, others: Array) -> tuple[Array, Array]:
    """(pairs, columns) what each column adds to the distance's power, and (columns,) what it adds between random rows.

    That is exact for a norm on scaled or weighted columns. Where columns are mixed, it is what each would add alone.
    """
    matrix, metric, preprocessor = model.dataset_.matrix, model.index_.metric_, model.retriever_.preprocessor
    power, (first, second) = min(metric.p, 4), np.random.default_rng(0).integers(len(matrix), size=(2, _PAIRS))
    terms, usual = preprocessor.gaps(rows, others, power), preprocessor.gaps(matrix[first], matrix[second], power)
    unit = usual.mean(axis=0) if metric.scale_invariant else usual.max()
    unit = np.where(unit > 0, unit, 1)
    return (terms / unit) ** power, ((usual / unit) ** power).mean(axis=0)


def column_weights(model: Predictor) -> dict[str, float]:
    """Each column's share of the distance between random rows, largest first."""
    usual = column_terms(model, *[model.dataset_.matrix[:1]] * 2)[1]
    shares = pd.Series(usual / (usual.sum() or 1), column_names(model))
    return shares.sort_values(ascending=False, kind="stable").to_dict()


def cell_text(column: Column | None, value: Any) -> str:
    """An encoded cell as the user would write it."""
    if np.isnan(value):
        return "missing"
    if column and column.role == CATEGORY:
        return (column.spelled or column.categories)[int(value)] if value >= 0 else "unseen"
    if column and column.role == DATE:
        return str(pd.Timestamp(value, unit="s").round("s")).removesuffix(" 00:00:00")
    if column and column.role == BOOLEAN:
        return "true" if value else "false"
    number = f"{value:.15g}" if value.itemsize == 8 else str(value).removesuffix(".0")
    return f"{number} {column.unit}" if column and column.unit else number
