"""From stored units to one row for each configuration."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearlab.evaluation import Search, fold_mean, reference_for, standard_error
from nearlab.runs.stored_work import StoredWork
from nearlab.search import query_recall
from nearlab.typing import Array

ALWAYS_SHOWN = ("backend", "metric", "scaling", "weights", "k")
UNREMARKABLE = {  # a key that has this value in every row gets no column
    "reduce": "none",
    "ties": "share",
    "class_weight": "none",
    "epsilon": 0.0,
    "backend.algorithm": "auto",
    "backend.index": "auto",
    "backend.random_state": 0,
}
_PERCENTILES = (50, 95, 99)


@dataclass
class Results:
    """Row i of `table` is configuration `places[i]` of `searches[i]`."""

    table: pd.DataFrame
    folds: pd.DataFrame
    keys: list[str]  # the columns that say which configuration a row is
    searches: list[Search]
    places: Array


class _Columns(NamedTuple):
    overall: dict[str, Any]
    per_fold: dict[str, Array]


def _settings(search: Search) -> dict[str, Any]:
    setup, rules, each = search.setup, search.rules, len(search.ks)
    recipe, metric, p = setup.space
    columns = {"backend": setup.backend, "metric": metric, "scaling": recipe.scaling}
    voting = ("weights", "ties", "class_weight", "epsilon", "sigma", "threshold") if rules else ()
    by_rule = {name: np.repeat([getattr(rule, name) for rule in rules], each) for name in voting}
    others = {"p": p, "reduce": recipe.reduce, "reduce.dims": recipe.dims}
    parameters = {
        f"backend.{name}": value if np.isscalar(value) or value is None else str(value)
        for name, value in setup.parameters + search.parameters
    }
    return columns | by_rule | {"k": np.tile(search.ks, max(len(rules), 1))} | others | parameters


def _percentiles(latencies: Array) -> dict[str, float]:
    values = np.percentile(latencies * 1e3, _PERCENTILES)
    return {f"latency_p{percent}_ms": value for percent, value in zip(_PERCENTILES, values, strict=True)}


def _against_exact(search: Search, own: dict[str, Array], exact: dict[str, Array]) -> dict[str, Any]:
    if search.setup.is_exact:
        return {"recall": 1.0} | ({"agreement": 1.0, "score_delta": 0.0} if search.rules else {})
    recalls = [query_recall(own["distances"], exact["distances"], k).mean() for k in search.ks]
    columns = {"recall": np.tile(recalls, max(len(search.rules), 1))}
    if search.rules:
        ours, theirs = own["predictions"], exact["predictions"]
        same = np.isclose(ours, theirs, rtol=1e-9, atol=0) if ours.dtype.kind == "f" else ours == theirs
        columns |= {"agreement": same.mean(axis=1), "score_delta": own[search.scores[0]] - exact[search.scores[0]]}
    return columns


def _summarise(search: Search, reference: Search, work: StoredWork) -> _Columns:
    size, folds = len(search), work.problem.folds
    names = ["latencies", *search.scores, *["influence"] * bool(search.rules)]
    names += [] if search.setup.is_exact else ["distances", *["predictions"] * bool(search.rules)]
    by_fold, labels, latencies = [], [], []
    influence: Any = 0.0
    exact_influence: Any = 0.0
    for fold in range(len(folds)):
        measures, own, _ = work.folder.load(search, fold, *names)
        exact = own if search.setup.is_exact else work.folder.load(reference, fold, *names).arrays
        columns: dict[str, Any] = {"score": own[search.scores[0]]} if search.rules else {}
        columns |= {name: own.get(name, np.nan) for name in sorted(search.scores)} | _against_exact(search, own, exact)
        columns |= {"build_s": measures.build_s, "qps": measures.qps, **_percentiles(own["latencies"])}
        columns |= {"depth": measures.depth or search.ks[-1], "effort": measures.settings.get("effort") or np.nan}
        by_fold.append(columns | {"index_mb": measures.index_mb, "refilled": measures.refilled})
        labels.append({"index": measures.settings.get("index", ""), "fold": fold, "host": measures.host})
        latencies.append(own["latencies"])
        influence += own.get("influence", 0.0) / len(folds)
        exact_influence += exact.get("influence", 0.0) / len(folds)

    stacked = {name: np.array([np.broadcast_to(columns[name], size) for columns in by_fold]) for name in by_fold[0]}
    overall: dict[str, Any] = {name: fold_mean(values) for name, values in stacked.items()}
    overall |= _percentiles(np.concatenate(latencies))
    overall |= {"effort": np.ceil(overall["effort"]), "depth": stacked["depth"].max(axis=0)}
    overall |= {"refilled": stacked["refilled"].sum(axis=0), "index": pd.Series([e["index"] for e in labels]).mode()[0]}
    if search.rules:
        overall = {"score": overall["score"], "score_se": standard_error(stacked["score"], influence, folds), **overall}
        overall["score_delta_se"] = standard_error(stacked["score_delta"], influence - exact_influence, folds)
    per_fold = {name: values.ravel() for name, values in stacked.items()}
    per_fold |= {name: np.repeat([entry[name] for entry in labels], size) for name in labels[0]}
    return _Columns(overall, per_fold)


def collect(searches: list[Search], work: StoredWork) -> Results:
    """`searches` are finished, and each has its exact reference among them."""
    settings, overall, per_fold, exact = [], [], [], [s for s in searches if s.setup.is_exact]
    for search in searches:
        columns = _summarise(search, reference_for(search, exact) or search, work)
        settings.append(pd.DataFrame(_settings(search)))
        overall.append(pd.DataFrame(columns.overall, settings[-1].index))
        per_fold.append(pd.DataFrame(columns.per_fold))
    keys, sizes = pd.concat(settings, ignore_index=True).infer_objects(), [len(part) for part in settings]
    remarkable = [key for key in keys if (keys[key].dropna() != UNREMARKABLE.get(key)).any()]
    keys = keys[list(dict.fromkeys([*(key for key in ALWAYS_SHOWN if key in keys), *remarkable]))]
    starts = np.cumsum([0, *sizes])
    rows = [np.tile(np.arange(start, stop), len(work.problem.folds)) for start, stop in itertools.pairwise(starts)]
    folds = pd.concat(per_fold, ignore_index=True).set_axis(np.concatenate(rows))
    return Results(
        pd.concat([keys, pd.concat(overall, ignore_index=True)], axis=1),
        pd.concat([keys.loc[folds.index], folds.pop("fold"), folds], axis=1),
        list(keys.columns),
        [search for search, size in zip(searches, sizes, strict=True) for _ in range(size)],
        np.concatenate([np.arange(size) for size in sizes]),
    )


def without_cut_points(searches: list[Search], work: StoredWork) -> tuple[list[Search], list[str]]:
    """The searches that were tried, and the curves that ended early."""
    tried, cut = [], dict[str, list[str]]()
    for search in searches:
        if work.folder.load(search, 0).measures.is_cut:
            curve = f"{search.setup} k={search.ks[-1]}"
            cut.setdefault(curve, []).append(str(dict(search.parameters)["target_recall"]))
        else:
            tried.append(search)
    return tried, [f"{curve} backend.target_recall={','.join(targets)}" for curve, targets in cut.items()]


def pareto_front(table: pd.DataFrame, speed: str = "qps") -> Array:
    """Rows that no other beats in both recall and speed."""
    order = np.lexsort((-table["recall"].to_numpy(), -table[speed].to_numpy()))
    recalls, front = table["recall"].to_numpy()[order], np.zeros(len(table), bool)
    front[order] = recalls > np.maximum.accumulate(np.concatenate([[-1.0], recalls[:-1]]))
    return front


def with_pareto_fronts(results: Results) -> Results:
    """One front for each space and K. Where exact search stood in for a backend, that is no point of its curve."""
    table = results.table.assign(pareto=False)
    for _, rows in table.groupby([key for key in results.keys if not key.startswith("backend")], dropna=False):
        real = rows[rows["index"] != "exact"]
        table.loc[real.index, "pareto"] = pareto_front(real)
    return replace(results, table=table)
