"""A run from its settings to its folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nearlab.evaluation import Plan, sweep, units_of, without_time
from nearlab.runs.conclusion import conclude_search, conclude_sweep, describe_problem
from nearlab.runs.cost import check_memory, estimate_seconds
from nearlab.runs.folder import RunFolder, new_run_path
from nearlab.runs.planning import plan_run
from nearlab.runs.problem import Problem, load_problem
from nearlab.runs.records import DataSummary
from nearlab.runs.results import Results, collect, with_pareto_fronts, without_cut_points
from nearlab.runs.settings import Settings
from nearlab.runs.stored_work import StoredWork
from nearlab.tables import write_table


class Outline(NamedTuple):
    """What a run is about to do."""

    data: DataSummary
    configurations: int
    builds: int
    done: int  # builds that the folder has already,
    searched: int  # and others whose neighbours it has
    seconds: float
    skipped: list[str]


def _without_idle_time(problem: Problem, settings: Settings) -> Problem:
    """Shuffled folds were kept because time makes no difference. Their score holds only without that column."""
    was_checked = settings.scheme.name == "auto" and problem.scheme.name == "kfold"
    if not (problem.timeline and was_checked) or settings.data.features:
        return problem
    held_out = problem.held_out and without_time(problem.held_out, problem.timeline)
    return replace(problem, dataset=without_time(problem.dataset, problem.timeline), held_out=held_out)


@dataclass
class Run:
    settings: Settings
    problem: Problem
    plan: Plan
    folder: RunFolder
    work: StoredWork

    @classmethod
    def prepare(cls, settings: Settings, out: Path | None) -> Self:
        """Everything that can refuse a run. It writes nothing."""
        problem = _without_idle_time(load_problem(settings), settings)
        plan = plan_run(settings, problem)
        check_memory(plan, problem)
        folder = RunFolder(out or new_run_path(problem.name))
        folder.check(settings.command, problem.hashes)
        return cls(settings, problem, plan, folder, StoredWork(problem, folder, settings.threads))

    def outline(self) -> Outline:
        units = list(units_of(self.plan.searches, len(self.problem.folds)))
        missing = self.folder.missing(units)
        unsearched = [u for u in missing if not all(self.folder.neighbors_for(each, u.fold) for each in u.searches)]
        counts = len(units), len(units) - len(missing), len(missing) - len(unsearched)
        seconds = sum(estimate_seconds(unit, self.problem) for unit in unsearched)
        return Outline(describe_problem(self.problem), self.plan.n_configurations, *counts, seconds, self.plan.skipped)

    def execute(self) -> None:
        """Do what is missing, and write everything but the report. The folder must be claimed."""
        problem, plan, work = self.problem, self.plan, self.work
        if problem.target is None:
            work.compute(list(units_of(plan.searches, 1)))
            tried, cut = without_cut_points(work.finished(plan.searches), work)
            results = with_pareto_fronts(collect(tried, work))
            self._write_tables(results)
            best, summary = conclude_search(results, plan, work, self.settings)
            summary = replace(summary, cut_short=cut)
        else:
            ranking = sweep(plan, work, problem.folds, len(problem.dataset))
            results = collect(work.finished(plan.searches), work)
            self._write_tables(results)
            best, summary = conclude_sweep(ranking, results, plan, work, self.settings)
        self.folder.write_json("best.json", best.to_dict())
        self.folder.write_json("failures.json", work.failures)
        self.folder.write_json("summary.json", summary)

    def _write_tables(self, results: Results) -> None:
        listed = np.array([search.listed for search in results.searches])
        self.folder.move_edited_aside()
        write_table(self.folder.path / "results.csv", [results.table[listed]])
        write_table(self.folder.path / "folds.csv", [results.folds[listed[results.folds.index]]])
        self.folder.record(["results.csv", "folds.csv"])
