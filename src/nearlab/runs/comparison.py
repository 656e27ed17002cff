"""Several runs in one table, and how each setting fares across them.

Scores of different data sets cannot be averaged. A setting's rank within a run can, and its gap to the best.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearlab.evaluation import SCORES
from nearlab.runs.finished import FinishedRun
from nearlab.runs.folder import COMPARISON, RunFolder
from nearlab.runs.results import UNREMARKABLE
from nearlab.tables import write_table

_NO_HASHES = {"data": "", "folds": ""}
_EFFORTS = ("backend.effort", "backend.target_recall")  # without labels, a setting counts at its best effort
_RUN = "run"


class Part(NamedTuple):
    varied: Mapping[str, Any]  # the keys that tell it from the other runs
    run: FinishedRun


class Comparison(NamedTuple):
    path: Path
    parts: Sequence[Part]
    keys: list[str]  # that tell the settings apart
    ranking: pd.DataFrame  # one row for each setting, best first
    gaps: pd.DataFrame  # those rows, with a column for each run

    @property
    def names(self) -> list[str]:
        return [_name_within(self.path, part.run) for part in self.parts]


def _name_within(root: Path, run: FinishedRun) -> str:
    return run.path.relative_to(root).as_posix()


def check_comparison_folder(path: Path) -> None:
    RunFolder(path).check(COMPARISON, _NO_HASHES)


def claim_comparison_folder(folder: RunFolder) -> AbstractContextManager[None]:
    return folder.claimed(COMPARISON, _NO_HASHES)


def _gaps(run: FinishedRun) -> pd.Series:
    """A score's gap is a difference. A loss or a speed has a unit, so its gap is a share of the best."""
    table, score = run.table, run.summary.score
    if score is None:
        speed = table["qps"].where((table["recall"] >= run.summary.recall_floor) & (table["index"] != "exact"))
        return 1 - speed / speed.groupby(table["k"]).transform("max")
    if SCORES[score].is_loss:
        return (table["score"] / table["score"].min() - 1).mask(table["score"] == 0, 0.0)
    return table["score"].max() - table["score"]


def _ranks(gaps: pd.Series, runs: pd.Series, settings: pd.Series) -> pd.Series:
    """Among the settings that are in the most runs. Any other is ranked against those, and displaces none."""
    gaps, ranks = gaps.round(12), pd.Series(np.nan, gaps.index)
    spread = runs.where(gaps.notna()).groupby(settings).transform("nunique")
    for _, own in gaps.dropna().groupby(runs):
        is_common = (spread[own.index] == spread.max()).to_numpy()
        better, no_worse = (np.searchsorted(np.sort(own[is_common]), own, side) for side in ("left", "right"))
        ranks[own.index] = (better + no_worse + 2 - is_common) / 2
    return ranks


def _all_rows(parts: Sequence[Part], root: Path) -> tuple[pd.DataFrame, list[str]]:
    """Every run's rows, and the keys of a configuration."""
    keys = list(dict.fromkeys(key for part in parts for key in part.run.summary.keys))
    tables = []
    for varied, run in parts:
        defaults = {key: UNREMARKABLE[key] for key in set(keys).intersection(UNREMARKABLE) if key not in run.table}
        described = {key: value for key, value in varied.items() if key not in run.table}
        described[_RUN] = _name_within(root, run)
        named = {"score_name": run.summary.score} if run.summary.score else {}
        tables.append(run.table.assign(**described | defaults | named, gap=_gaps(run)))
    rows = pd.concat(tables, ignore_index=True)
    rows["rank"] = _ranks(rows["gap"], rows[_RUN], rows.groupby(keys, dropna=False).ngroup())
    across = rows.groupby(keys, dropna=False, sort=False)
    rows["mean_rank"], rows["mean_gap"] = (across[name].transform("mean") for name in ("rank", "gap"))
    rows["runs"] = across["gap"].transform("count")
    front = [*(key for part in parts for key in part.varied if key != "score"), _RUN, *keys]
    figures = ["score_name", "score", "score_se", "rank", "gap", "mean_rank", "mean_gap", "runs"]
    return rows[list(dict.fromkeys(name for name in [*front, *figures, *rows] if name in rows))], keys


def _is_shared(rows: pd.DataFrame, key: str) -> bool:
    """Whether the key takes several values within a run, one of them in every run. Others were chosen by the data."""
    runs_with = rows.groupby(key, dropna=False)[_RUN].nunique()
    return bool(runs_with.max() == rows[_RUN].nunique() and rows.groupby(_RUN)[key].nunique().max() > 1)


def compare_runs(folder: RunFolder, parts: Sequence[Part]) -> Comparison:
    """Write results.csv and ranking.csv to a claimed folder. A setting counts at its best K in each run."""
    rows, keys = _all_rows(parts, folder.path)
    within = ("k",) if parts[0].run.summary.score else _EFFORTS
    keys = [key for key in keys if key not in within and _is_shared(rows, key)] or ["k"]
    best = rows.dropna(subset="gap").groupby([*keys, _RUN], dropna=False, sort=False)["gap"].min().reset_index()
    best["wins"], best["setting"] = best["gap"] < 1e-12, best.groupby(keys, dropna=False, sort=False).ngroup()
    best["rank"] = _ranks(best["gap"], best[_RUN], best["setting"])
    ranking = best.groupby("setting").agg(
        mean_rank=("rank", "mean"),
        mean_gap=("gap", "mean"),
        worst_gap=("gap", "max"),
        wins=("wins", "sum"),
        runs=("gap", "count"),
    )
    ranking = best.drop_duplicates("setting").set_index("setting")[keys].join(ranking)
    ranking = ranking.iloc[np.lexsort((ranking["mean_gap"], ranking["mean_rank"], -ranking["runs"]))]
    gaps = best.pivot(index="setting", columns=_RUN, values="gap")
    write_table(folder.path / "results.csv", [rows])
    write_table(folder.path / "ranking.csv", [ranking])
    return Comparison(folder.path, parts, keys, ranking, gaps.reindex(ranking.index, columns=rows[_RUN].unique()))
