"""A finished run, as its folder describes it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearlab.evaluation import direction

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1_macro": "macro F1",
    "roc_auc": "ROC AUC",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}


def number(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if not isinstance(value, float):
        return str(value)
    size = abs(value)
    if 5e-5 <= size < 1 and value != round(value, 2):
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1000 <= size < 1e12 else f"{value:.4g}"


class Record:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary, self.best, self.run, self.failures = (
            json.loads((path / f"{name}.json").read_text(encoding="utf-8"))
            for name in ("summary", "best", "run", "failures")
        )
        self.table = pd.read_csv(path / "results.csv", keep_default_na=False, na_values=[""])
        self.data, self.score = self.summary["data"], self.summary.get("score")
        self.score_name = SCORE_NAMES.get(self.score, "")

    @cached_property
    def varied(self) -> list[str]:
        """The keys that differ between rows, K aside."""
        return [key for key in self.summary["keys"] if key != "k" and self.table[key].nunique() > 1]

    def like_best(self, keys: list[str]) -> pd.Series:
        same = pd.Series(True, self.table.index)
        for key in keys:
            column, value = self.table[key], self.best[key]
            if isinstance(value, float):  # a CSV reader may miss the last digit
                same &= np.isclose(column, value, rtol=1e-12, atol=0)
            else:
                same &= column.isna() if value is None else column == value
        return same

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The chosen row first, then the others from best to worst."""
        if not self.score:
            return self.table
        merit = (direction(self.score) * self.table["score"]).round(12)
        order = np.lexsort((-self.table["k"], -merit.fillna(-np.inf), ~self.like_best(self.summary["keys"])))
        return self.table.iloc[order]

    @cached_property
    def leaders(self) -> pd.DataFrame:
        """Each combination of the other keys at its best K."""
        return self.ranked.drop_duplicates(self.varied) if self.varied else self.ranked.head(1)

    def label(self, row: Any, keys: list[str]) -> str:
        named = {"scaling": "scaling {}", "backend": "{}", "metric": "{}", "weights": "{}"}
        given = [key for key in keys if not pd.isna(row[key])]
        return ", ".join(named.get(key, key.removeprefix("backend.") + " {}").format(number(row[key])) for key in given)
