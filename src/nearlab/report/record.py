"""A finished run's rows, as a reader wants them ordered and written."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearlab.evaluation import SCORES
from nearlab.runs import DataSummary, FinishedRun


def number(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if not isinstance(value, float):
        return str(value)
    size = abs(value)
    if 5e-5 <= size < 1 and value != round(value, 2):
        return f"{value:.4f}"
    return f"{value:,.0f}" if 1000 <= size < 1e12 else f"{value:.4g}"


def label(row: Any, keys: Sequence[str]) -> str:
    named = {"scaling": "scaling {}", "backend": "{}", "metric": "{}", "weights": "{} weights"}
    given = [key for key in keys if not pd.isna(row[key])]
    return ", ".join(named.get(key, key.removeprefix("backend.") + " {}").format(number(row[key])) for key in given)


class Record(FinishedRun):
    @property
    def data(self) -> DataSummary:
        return self.summary.data

    @property
    def score(self) -> str | None:
        return self.summary.score

    @property
    def score_name(self) -> str:
        return SCORES[self.score].label if self.score else ""

    @cached_property
    def varied(self) -> list[str]:
        """The keys that differ between rows, K aside."""
        return [key for key in self.summary.keys if key != "k" and self.table[key].nunique() > 1]

    def like_best(self, keys: list[str]) -> pd.Series:
        same = pd.Series(True, self.table.index)
        for key in keys:
            column, value = self.table[key], self.best[key]
            same &= column.isna() if value is None else column == value
        return same

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The chosen row first, then the others from best to worst."""
        if not self.score:
            return self.table
        merit = (SCORES[self.score].direction * self.table["score"]).round(12)
        order = np.lexsort((-self.table["k"], -merit.fillna(-np.inf), ~self.like_best(self.summary.keys)))
        return self.table.iloc[order]

    @cached_property
    def leaders(self) -> pd.DataFrame:
        """Each combination of the other keys at its best K."""
        return self.ranked.drop_duplicates(self.varied) if self.varied else self.ranked.head(1)
