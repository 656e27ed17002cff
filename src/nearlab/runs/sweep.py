"""A run from plan to folder."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nearlab.evaluation import direction, further_ks
from nearlab.models import KNNClassifier, KNNModel, KNNRegressor
from nearlab.runs import diagnostics
from nearlab.runs.cost import estimate_seconds
from nearlab.runs.folder import RunFolder
from nearlab.runs.plan import Plan, Search, units_of
from nearlab.runs.problem import Problem
from nearlab.runs.results import Results, collect, pareto_front, reference_for
from nearlab.runs.settings import Settings
from nearlab.runs.verdicts import verdicts
from nearlab.runs.work import Executor, perform, run_here
from nearlab.search import BACKENDS
from nearlab.tables import CATEGORY, write_table

HIGHER_RECALLS = (0.99, 0.999)
RECOMMENDED_RECALL = 0.95


class NothingFinished(RuntimeError):
    pass


def describe_problem(problem: Problem) -> dict[str, Any]:
    dataset, scheme = problem.dataset, problem.scheme
    columns = dataset.schema.columns if dataset.schema else ()
    return {
        "name": problem.name,
        "task": problem.task,
        "target": problem.target,
        "rows": len(dataset),
        "features": dataset.matrix.shape[1],
        "classes": len(dataset.classes[0]) if dataset.classes else None,
        "held_out": len(problem.held_out) if problem.held_out else None,
        "columns": [{"name": column.name, "role": column.role} for column in columns],
        "cv": {"name": scheme.name, "folds": len(problem.folds) // scheme.repeats, "repeats": scheme.repeats},
        "notes": problem.notes,
    }


def winning_model(search: Search, row: pd.Series, results: Results, features: Any) -> KNNModel:
    setup, rule = search.setup, results.rule(int(str(row.name)))
    index = setup.index(search.parameters)
    plain = index.get_params() == BACKENDS[setup.backend](metric=setup.metric, p=setup.p or 2).get_params()
    model = (KNNClassifier if "accuracy" in row else KNNRegressor)(
        int(row["k"]),
        weights=rule.weights,
        metric=setup.metric,
        p=setup.p or 2,
        scaling=setup.recipe.scaling,
        backend=setup.backend if plain else index,
        ties=rule.ties,
        epsilon=rule.epsilon,
        sigma=rule.sigma,
        reduce=setup.recipe.reduce,
        reduce_dims=setup.recipe.dims,
        features=features,
        depth=None if setup.is_exact else search.ks[-1],
    )
    return model.set_params(class_weight="balanced") if rule.class_weight == "balanced" else model


def as_python(value: Any) -> str:
    """The call that builds an estimator or an index, on one line, with only what differs from the defaults."""
    if not hasattr(value, "get_params"):
        return repr(value)
    defaults = type(value)().get_params(deep=False) | {"n_neighbors": None}
    changed = {name: given for name, given in value.get_params(deep=False).items() if given != defaults[name]}
    names = sorted(changed, key=lambda name: name != "n_neighbors")
    return f"{type(value).__name__}({', '.join(f'{name}={as_python(changed[name])}' for name in names)})"


@dataclass
class Run:
    settings: Settings
    problem: Problem
    plan: Plan
    folder: RunFolder
    executor: Executor = run_here
    progress: Callable[[float, float], None] = lambda done, added: None  # in estimated seconds
    failures: dict[Search, str] = field(default_factory=dict)

    def _compute(self, searches: list[Search], n_folds: int | None = None) -> None:
        units = self.folder.missing(units_of(searches, n_folds or len(self.problem.folds)))
        self.progress(0, sum(estimate_seconds(unit, self.problem) for unit in units))
        for unit, outcome in self.executor(partial(perform, threads=self.settings.threads), self.problem, units):
            if isinstance(outcome, str):
                self.failures |= dict.fromkeys(unit.searches, outcome)
            else:
                self.folder.save(unit, outcome)
            self.progress(estimate_seconds(unit, self.problem), 0)

    def _results(self, searches: list[Search]) -> Results:
        finished = [search for search in searches if search not in self.failures]
        exact = [search for search in finished if search.setup.is_exact]
        finished = [search for search in finished if reference_for(search, exact)]
        if not any(search.listed for search in finished):
            self.folder.write_json("failures.json", self._failure_list())
            raise NothingFinished(f"Every setup failed. The first cause: {next(iter(self.failures.values()))}")
        return collect(finished, self.folder, self.problem)

    def _failure_list(self) -> list[dict[str, str]]:
        causes = {str(search.setup): cause for search, cause in self.failures.items()}
        return [{"setup": setup, "cause": cause} for setup, cause in causes.items()]

    def execute(self) -> None:
        """Do what is missing, and write everything but the report."""
        self._compute(self.plan.searches)
        results = self._results(self.plan.searches)
        while self.plan.extends:
            if not (ks := further_ks(*results.contest()[:3], len(self.problem.dataset), self.plan.deepest)):
                break
            self._compute(self.plan.extend(ks))
            results = self._results(self.plan.searches)
        if self.problem.target is None:
            spaces = results.table.groupby([key for key in results.keys if not key.startswith("backend")], dropna=False)
            results.table["pareto"] = False
            for _, rows in spaces:
                real = rows[rows["index"] != "exact"]
                results.table.loc[real.index, "pareto"] = pareto_front(real)
        listed = np.array([search.listed for search in results.searches])
        self.folder.move_edited_aside()
        write_table(self.folder.path / "results.csv", [results.table[listed]])
        write_table(self.folder.path / "folds.csv", [results.folds[listed[results.folds.index]]])
        best, findings = self._conclude_search(results) if self.problem.target is None else self._conclude(results)
        self.folder.write_json("best.json", best)
        self.folder.write_json("failures.json", self._failure_list())
        summary = {"data": describe_problem(self.problem), "keys": results.keys, "skipped": self.plan.skipped}
        self.folder.write_json("summary.json", summary | findings)

    def _conclude_search(self, results: Results) -> tuple[dict[str, Any], dict[str, Any]]:
        """Judged in the first space and at the first K."""
        first, table = results.searches[0], results.table
        same = table[[s.setup.space == first.setup.space and s.ks == first.ks for s in results.searches]]
        is_exact = np.array([results.searches[row].setup.is_exact for row in same.index])
        asked = list({t for each in self.settings.axes.backend for t in each.parameters.get("target_recall", ()) if t})
        floor = asked[0] if len(asked) == 1 else RECOMMENDED_RECALL
        exact, acceptable = table.loc[same["qps"][is_exact].idxmax()], same[~is_exact & (same["recall"] >= floor)]
        found = verdicts(exact, acceptable)
        best = exact if found["batch"]["exact"] else acceptable[acceptable["qps"] == found["batch"]["qps"]].iloc[0]
        chosen = results.searches[int(str(best.name))]
        python_line = as_python(chosen.setup.index(chosen.parameters))
        if chosen.tuned_on and dict(chosen.parameters).get("target_recall"):
            python_line += ".fit(X, queries=sample)"
        return best.to_dict(), {"verdicts": found, "recall_floor": floor, "python": python_line}

    def _conclude(self, results: Results) -> tuple[dict[str, Any], dict[str, Any]]:
        problem, winner = self.problem, results.winner(self.settings.select)
        row, search = results.table.loc[winner], results.searches[winner]
        name, schema = search.scores[0], problem.dataset.schema
        chose_columns = any(
            [self.settings.data.features, self.settings.data.drop, self.settings.data.group, self.settings.data.weight]
        )
        model = winning_model(search, row, results, [c.name for c in schema.used] if schema and chose_columns else None)
        python_line = as_python(model)
        if (
            coded := [c.name for c in schema.used if c.role == CATEGORY]
            if schema and self.settings.data.categorical
            else []
        ):
            python_line += f"  # fit on X.astype({dict.fromkeys(coded, 'category')})"
        model.fit_dataset(problem.dataset).save(self.folder.path / "model.nearlab")
        best = row.to_dict()
        if held_out := problem.held_out:
            (votes,) = model.vote(model.retriever_.transform(held_out.matrix), shares=True)
            best["score_test"] = diagnostics.score_of(votes, held_out, name)
            best["baseline_test"] = diagnostics.baseline_of(problem.dataset, held_out, name)
        del model
        best["score_corrected"], method = diagnostics.corrected_score(results, problem, self.settings.select)
        predictions = diagnostics.out_of_fold(results, winner, self.folder, problem)
        findings = {
            "score": name,
            "score_reason": self.plan.scoring and self.plan.scoring.reason,
            "select": self.settings.select,
            "python": python_line,
            "correction": method,
            "baseline": diagnostics.baseline(problem, name),
            "equally_good_k": diagnostics.equally_good_ks(results),
            "duplicates": diagnostics.duplicate_report(predictions, problem, name),
            "telltale_columns": diagnostics.telltale_columns(problem),
            "verdicts": self._compare_backends(results, winner),
        }
        if problem.dataset.classes:
            return best, findings | diagnostics.class_report(results, winner, predictions, self.folder, problem)
        return best, findings | {"residuals": diagnostics.residual_sample(predictions, problem)}

    def _compare_backends(self, results: Results, winner: int) -> dict[str, Any] | None:
        """With the winner's own K and voting, each backend as a saved model would use it."""
        chosen, place = results.searches[winner], results.places[winner]
        peers = [
            s for s in dict.fromkeys(results.searches) if s.setup.space == chosen.setup.space and s.ks == chosen.ks
        ]
        reference, rivals = reference_for(chosen, peers), [s for s in peers if not s.setup.is_exact]
        if not rivals or reference is None:
            return None

        def rows_of(searches: list[Search]) -> tuple[pd.Series, pd.DataFrame, list[Search]]:
            compared = self._results([replace(reference, listed=True), *searches])
            rows = compared.table[compared.places == place]
            loss = -direction(chosen.scores[0]) * rows["score_delta"].iloc[1:]
            good = rows.iloc[1:][loss <= np.nan_to_num(rows["score_se"].iloc[0]) + 1e-12]
            return rows.iloc[0], good, [compared.searches[row] for row in good.index]

        exact, acceptable, passed = rows_of(rivals)
        for target in HIGHER_RECALLS:
            tuned = (s for s in rivals if dict(s.parameters).get("target_recall", 1) < target)
            lossy = {s.setup: s for s in tuned if all(other.setup != s.setup for other in passed)}
            retried = [replace(s, parameters=(("effort", None), ("target_recall", target))) for s in lossy.values()]
            if retried := [search for search in retried if search not in rivals]:
                self._compute(retried)
                rivals += retried
                exact, acceptable, passed = rows_of(rivals)

        # An exact model searches only as deep as its own K.
        as_saved = replace(reference, ks=(int(exact["k"]),), rules=(results.rule(winner),))
        self._compute([as_saved], n_folds=1)
        if as_saved not in self.failures:
            facts, arrays = self.folder.load(as_saved, 0, "latencies")
            exact = exact.copy()
            exact["qps"], exact["latency_p50_ms"] = facts["qps"], np.median(arrays["latencies"]) * 1e3
        return verdicts(exact, acceptable)
