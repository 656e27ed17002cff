"""A run's work, as the sweep engine sees it: done by an executor, and kept in the run's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from nearlab.evaluation import Scored, Search, Unit, reference_for
from nearlab.runs.cost import estimate_seconds
from nearlab.runs.folder import RunFolder
from nearlab.runs.problem import Problem
from nearlab.runs.records import Failure
from nearlab.runs.work import Executor, perform, run_here, vote_again


class NothingFinished(RuntimeError):
    pass


@dataclass
class StoredWork:
    problem: Problem
    folder: RunFolder
    threads: int | None
    executor: Executor = run_here
    progress: Callable[[float, float], None] = lambda done, added: None  # in estimated seconds
    causes: dict[Search, str] = field(default_factory=dict)  # of the searches that failed

    def compute(self, units: list[Unit]) -> None:
        """Do what is missing, without searching where the stored neighbours will do."""
        unsearched = []
        for fold, searches in self.folder.missing(units):
            left = []
            for search in searches:
                if earlier := self.folder.neighbors_for(search, fold):
                    self.folder.save(Unit(fold, (search,)), [vote_again(self.problem, search, fold, earlier)])
                else:
                    left.append(search)
            unsearched += [Unit(fold, tuple(left))] * bool(left)
        self.search(unsearched)

    def search(self, units: list[Unit]) -> None:
        self.progress(0, sum(estimate_seconds(unit, self.problem) for unit in units))
        for unit, outcome in self.executor(partial(perform, threads=self.threads), self.problem, units):
            if isinstance(outcome, str):
                self.causes |= dict.fromkeys(unit.searches, outcome)
            else:
                self.folder.save(unit, outcome)
            self.progress(estimate_seconds(unit, self.problem), 0)

    def finished(self, searches: Sequence[Search]) -> list[Search]:
        finished = [search for search in searches if search not in self.causes]
        exact = [search for search in finished if search.setup.is_exact]
        finished = [search for search in finished if reference_for(search, exact)]
        if not any(search.listed for search in finished):
            self.folder.write_json("failures.json", self.failures)
            raise NothingFinished(f"Every setup failed. The first cause: {next(iter(self.causes.values()))}")
        return finished

    def scored(self, search: Search, fold: int) -> Scored:
        arrays = self.folder.load(search, fold, search.scores[0], "influence").arrays
        return Scored({search.scores[0]: arrays[search.scores[0]]}, influence=arrays["influence"])

    @property
    def failures(self) -> list[Failure]:
        return [Failure(*pair) for pair in {str(search.setup): cause for search, cause in self.causes.items()}.items()]
