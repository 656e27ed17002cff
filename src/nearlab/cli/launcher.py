"""Handing units to a Hydra launcher, such as joblib's or submitit's."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from nearlab.cli.composed import Composed, hydra_view
from nearlab.cli.overrides import escaped
from nearlab.cli.user_code import extend_path
from nearlab.runs import Outcome, Problem, RunFolder, Unit


class _BatchConfigs:
    """Stands in for the config loader. A job's config is the run's, so it needs none of the user's files."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master_config)
        with open_dict(config):
            config.batch = int(sweep_overrides[0].partition("=")[2])
        OmegaConf.set_readonly(config.hydra, False)
        return config


@dataclass
class _OnPath:
    """Unpickling it makes the user's modules importable, for whatever follows it in the pickle."""

    folders: Sequence[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return extend_path, (self.folders,)


@dataclass
class _Task:
    path: _OnPath  # first, as the units name their backends' classes
    perform: Callable[[Problem, Unit], Outcome]
    problem: Problem
    batches: list[list[Unit]]
    folder: RunFolder

    def __call__(self, config: DictConfig) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for unit in self.batches[config.batch]:
            outcome = self.perform(self.problem, unit)
            if not isinstance(outcome, str):
                self.folder.save(unit, outcome)
            outcomes.append(outcome if isinstance(outcome, str) else ())
        return outcomes


class Launcher:
    """An executor with one job for each setup. Launchers report only at the end, so jobs save their own units."""

    def __init__(self, run: Composed, code_folders: Sequence[str], folder: RunFolder) -> None:
        self.folder, self.code_folders, self._launched = RunFolder(folder.path.resolve()), code_folders, 0
        self.config = copy.deepcopy(run.config)
        with read_write(self.config.hydra):
            self.config.hydra.sweep.dir = escaped(str(self.folder.path / "launcher"))
            self.config.hydra.sweep.subdir = "${hydra.job.num}"
        with run.composer.worded_errors(), hydra_view(self.config):
            self._plugin(lambda config: None)  # to refuse bad settings before any work

    def _plugin(self, task: Callable[[DictConfig], Any]) -> Any:
        # The user's callbacks hear of runs, not of these parts of one.
        context = HydraContext(cast(Any, _BatchConfigs()), cast(Any, Callback()))
        return Plugins.instance().instantiate_launcher(context, task, self.config)

    def _remove_empty_folders(self) -> None:
        """Hydra makes one for each job, whether or not it logs."""
        parent = self.folder.path / "launcher"
        for folder in (*sorted(parent.rglob("*"), reverse=True), parent):
            with suppress(OSError):
                folder.rmdir()

    def __call__(
        self, perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
    ) -> Iterator[tuple[Unit, Outcome]]:
        by_setup: dict[Any, list[Unit]] = {}
        for unit in units:
            by_setup.setdefault(unit.searches[0].setup, []).append(unit)
        if not (batches := list(by_setup.values())):
            return
        task = _Task(_OnPath(self.code_folders), perform, problem, batches, self.folder)
        with hydra_view(self.config):
            returns = self._plugin(task).launch(
                [[f"+batch={number}"] for number in range(len(batches))], self._launched
            )
        self._launched += len(batches)
        self._remove_empty_folders()
        for batch, job in zip(batches, returns, strict=True):
            yield from zip(batch, job.return_value, strict=True)
