"""From stored units to one row for each configuration."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearlab.evaluation import choose, direction, fold_error, fold_mean, resampled_error
from nearlab.models import Rule
from nearlab.runs.folder import RunFolder
from nearlab.runs.plan import Search
from nearlab.runs.problem import Problem
from nearlab.search import query_recall
from nearlab.typing import Array

ALWAYS_SHOWN = ("backend", "metric", "scaling", "weights", "k")
_UNREMARKABLE = {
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
    influence: Array

    def rule(self, row: int) -> Rule:
        search = self.searches[row]
        return search.rules[self.places[row] // len(search.ks)]

    @property
    def families(self) -> Array:
        """Rows of one family differ only in K."""
        return (
            self.table.groupby([key for key in self.keys if key != "k"], dropna=False, sort=False).ngroup().to_numpy()
        )

    @property
    def eligible(self) -> Array:
        """The winner is an exact row, where any was asked for."""
        listed = np.array([search.listed for search in self.searches])
        exact = listed & np.array([search.setup.is_exact for search in self.searches])
        return exact if exact.any() else listed

    def contest(self) -> tuple[Array, Array, Array, Array]:
        """Merits (NaN where a row cannot win), standard errors, K and families, as `choose` takes them."""
        merits = direction(self.searches[0].scores[0]) * self.table["score"].to_numpy()
        return (
            np.where(self.eligible, merits, np.nan),
            self.table["score_se"].to_numpy(),
            self.table["k"].to_numpy(),
            self.families,
        )

    def winner(self, select: str) -> int:
        return choose(*self.contest(), select)


def _settings(search: Search) -> dict[str, Any]:
    setup, rules, each = search.setup, search.rules, len(search.ks)
    columns = {"backend": setup.backend, "metric": setup.metric, "scaling": setup.recipe.scaling}
    voting = ("weights", "ties", "class_weight", "epsilon", "sigma") if rules else ()
    by_rule = {name: np.repeat([getattr(rule, name) for rule in rules], each) for name in voting}
    others = {"p": setup.p, "reduce": setup.recipe.reduce, "reduce.dims": setup.recipe.dims}
    parameters = {f"backend.{name}": value for name, value in setup.parameters + search.parameters}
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


def _summarise(search: Search, reference: Search, folder: RunFolder, problem: Problem) -> tuple[Any, ...]:
    """One search's columns over all folds, those of each fold, and its influence."""
    size, scheme = len(search.ks) * max(len(search.rules), 1), problem.scheme
    names = ["latencies", *search.scores, *["influence"] * bool(search.rules)]
    names += [] if search.setup.is_exact else ["distances", *["predictions"] * bool(search.rules)]
    by_fold, labels, latencies = [], [], []
    influence: Any = 0.0
    exact_influence: Any = 0.0
    for fold in range(len(problem.folds)):
        facts, own = folder.load(search, fold, *names)
        exact = own if search.setup.is_exact else folder.load(reference, fold, *names).arrays
        columns: dict[str, Any] = {"score": own[search.scores[0]]} if search.rules else {}
        columns |= {name: own[name] for name in sorted(search.scores)} | _against_exact(search, own, exact)
        columns |= {"build_s": facts["build_s"], "qps": facts["qps"], **_percentiles(own["latencies"])}
        columns |= {"depth": search.ks[-1], "effort": facts["settings"].get("effort") or np.nan}
        by_fold.append(columns | {"index_mb": facts["index_mb"], "refilled": facts["refilled"]})
        labels.append({"index": facts["settings"].get("index", ""), "fold": fold, "host": facts["host"]})
        latencies.append(own["latencies"])
        influence += own.get("influence", 0.0) / len(problem.folds)
        exact_influence += exact.get("influence", 0.0) / len(problem.folds)

    stacked = {name: np.array([np.broadcast_to(columns[name], size) for columns in by_fold]) for name in by_fold[0]}
    overall: dict[str, Any] = {name: fold_mean(values) for name, values in stacked.items()}
    overall |= _percentiles(np.concatenate(latencies)) | {"effort": np.ceil(overall["effort"]), "depth": search.ks[-1]}
    overall |= {"refilled": stacked["refilled"].sum(axis=0), "index": pd.Series([e["index"] for e in labels]).mode()[0]}
    if search.rules and scheme.name in ("loo", "holdout"):
        errors = resampled_error(influence), resampled_error(influence - exact_influence)
    elif search.rules:
        errors = fold_error(stacked["score"], scheme.repeats), fold_error(stacked["score_delta"], scheme.repeats)
    if search.rules:
        overall = {"score": overall["score"], "score_se": errors[0], **overall, "score_delta_se": errors[1]}
    per_fold = {name: values.ravel() for name, values in stacked.items()}
    per_fold |= {name: np.repeat([entry[name] for entry in labels], size) for name in labels[0]}
    return overall, per_fold, np.broadcast_to(influence, (size, np.shape(influence)[-1] if search.rules else 0))


def reference_for(search: Search, searches: list[Search]) -> Search | None:
    same = (s for s in searches if s.setup.is_exact and s.setup.space == search.setup.space and s.ks == search.ks)
    return next(same, None)


def collect(searches: list[Search], folder: RunFolder, problem: Problem) -> Results:
    """`searches` are finished, and each has its exact reference among them."""
    settings, overall, per_fold, influence, exact = [], [], [], [], [s for s in searches if s.setup.is_exact]
    for search in searches:
        parts = _summarise(search, reference_for(search, exact) or search, folder, problem)
        settings.append(pd.DataFrame(_settings(search)))
        overall.append(pd.DataFrame(parts[0], settings[-1].index))
        per_fold.append(pd.DataFrame(parts[1]))
        influence.append(parts[2])
    keys, sizes = pd.concat(settings, ignore_index=True).infer_objects(), [len(part) for part in settings]
    remarkable = [key for key in keys if (keys[key].dropna() != _UNREMARKABLE.get(key)).any()]
    keys = keys[list(dict.fromkeys([*(key for key in ALWAYS_SHOWN if key in keys), *remarkable]))]
    starts = np.cumsum([0, *sizes])
    rows = [np.tile(np.arange(start, stop), len(problem.folds)) for start, stop in itertools.pairwise(starts)]
    folds = pd.concat(per_fold, ignore_index=True).set_axis(np.concatenate(rows))
    return Results(
        pd.concat([keys, pd.concat(overall, ignore_index=True)], axis=1),
        pd.concat([keys.loc[folds.index], folds.pop("fold"), folds], axis=1),
        list(keys.columns),
        [search for search, size in zip(searches, sizes, strict=True) for _ in range(size)],
        np.concatenate([np.arange(size) for size in sizes]),
        np.concatenate(influence),
    )


def pareto_front(table: pd.DataFrame, speed: str = "qps") -> Array:
    """Rows that no other beats in both recall and speed."""
    order = np.lexsort((-table["recall"].to_numpy(), -table[speed].to_numpy()))
    recalls, front = table["recall"].to_numpy()[order], np.zeros(len(table), bool)
    front[order] = recalls > np.maximum.accumulate(np.concatenate([[-1.0], recalls[:-1]]))
    return front
