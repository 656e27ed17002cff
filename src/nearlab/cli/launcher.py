"""Handing units to a Hydra launcher, such as joblib's or submitit's."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict, read_write

from nearlab.cli.config import escaped, quoted
from nearlab.runs import Outcome, Problem, RunFolder, Unit


def names_a_launcher(config: DictConfig) -> bool:
    return bool(config.hydra.runtime.choices["hydra/launcher"] != "basic")


class Launcher:
    """An executor with one job for each setup. Launchers report only at the end, so jobs save their own units."""

    def __init__(self, config: DictConfig, folder: RunFolder) -> None:
        self.config, self.folder, self._launched = config, RunFolder(folder.path.resolve()), 0
        directory = escaped(str(self.folder.path / "launcher"))
        with read_write(config.hydra), open_dict(config.hydra):
            config.hydra.sweep.dir = directory
            # Each job composes its configuration again, from these.
            config.hydra.overrides.hydra += ["hydra.output_subdir=null", f"hydra.sweep.dir={quoted(directory)}"]

    def __call__(
        self, perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
    ) -> Iterator[tuple[Unit, Outcome]]:
        by_setup: dict[Any, list[Unit]] = {}
        for unit in units:
            by_setup.setdefault(unit.searches[0].setup, []).append(unit)
        batches, folder = list(by_setup.values()), self.folder
        if not batches:
            return

        def task(config: DictConfig) -> list[Outcome]:
            outcomes: list[Outcome] = []
            for unit in batches[config.batch]:
                outcome = perform(problem, unit)
                if not isinstance(outcome, str):
                    folder.save(unit, outcome)
                outcomes.append(outcome if isinstance(outcome, str) else ())
            return outcomes

        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(self.config))
        launcher = Plugins.instance().instantiate_launcher(context, task, self.config)
        logging.disable(logging.INFO)
        try:
            returns = launcher.launch([[f"+batch={number}"] for number in range(len(batches))], self._launched)
        finally:
            logging.disable(logging.NOTSET)
        self._launched += len(batches)
        for batch, job in zip(batches, returns, strict=True):
            yield from zip(batch, job.return_value, strict=True)
