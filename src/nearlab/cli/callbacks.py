"""Telling Hydra callbacks of a command's start and end, and of each run's."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.utils import instantiate
from omegaconf import OmegaConf

from nearlab.cli.composed import Composed, hydra_view
from nearlab.cli.hydra_settings import restoring_logging, start_logging
from nearlab.cli.overrides import escaped
from nearlab.cli.user_code import import_class
from nearlab.errors import InputError


def _make(name: str, settings: Any, folders: Sequence[str]) -> Any:
    role = f"callback {name!r}"
    if not OmegaConf.is_dict(settings) or "_target_" not in settings:
        raise InputError(f"The {role} needs _target_: module.Class.")
    import_class(settings["_target_"], role, folders)
    try:
        return instantiate(settings)
    except Exception as error:  # the user's class may raise anything
        cause = error.__cause__ or error
        raise InputError(f"Cannot make the {role}: {type(cause).__name__}: {cause}".splitlines()[0]) from None


class Callbacks:
    """Those of one command. None is told of anything until a run has passed its checks."""

    def __init__(self, runs: Sequence[Composed], folder: Path, code_folders: Sequence[str]) -> None:
        self._scope = "multirun" if runs[0].is_multirun else "run"
        self._whole = replace(runs[0])  # the first run's keys, with the command's folder
        self._whole.set_folder(folder)
        if any(run.shared.hydra.callbacks != runs[0].shared.hydra.callbacks for run in runs):
            raise InputError("The runs of one command must have the same hydra.callbacks. Run them apart.")
        with self._whole.resolving() as config:
            named = config.hydra.callbacks.items()
            self._callbacks = [_make(name, settings, code_folders) for name, settings in named if settings is not None]
        self._started = False
        self._last_return: JobReturn | None = None

    def _tell(self, event: str, run: Composed, **details: Any) -> None:
        """As in Hydra, a callback that fails does not stop the run, and ends are told in reverse order."""
        for callback in reversed(self._callbacks) if event.endswith("_end") else self._callbacks:
            try:
                with hydra_view(run.config):
                    getattr(callback, event)(config=run.config, **details)
            except Exception as error:
                reason = " ".join(f"{type(error).__name__}: {error}".split())
                print(f"nearlab: the callback {type(callback).__name__}.{event} raised {reason}", file=sys.stderr)

    @contextmanager
    def command(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._started:
                details = {"job_return": self._last_return} if self._scope == "run" else {}
                name = self._whole.config.hydra.job.config_name
                self._tell(f"on_{self._scope}_end", self._whole, config_name=name, **details)

    def run_job(self, run: Composed, task: Callable[[Callable[[], None]], Any]) -> None:
        """`task` calls its argument once its checks have passed. What it returns is the job's return value."""
        result: JobReturn | None = None

        def start() -> None:
            nonlocal result
            with run.resolving() as config:
                start_logging(config)
            if not self._started:
                self._started = True
                self._tell(f"on_{self._scope}_start", self._whole, config_name=config.hydra.job.config_name)
            result = self._last_return = self._new_return(run)
            self._tell("on_job_start", run, task_function=task)

        status, value = JobStatus.FAILED, None
        with restoring_logging():
            try:
                value, status = task(start), JobStatus.COMPLETED
            except BaseException as error:
                value = error
                raise
            finally:
                if result is not None:
                    result.status, result.return_value = status, value
                    self._tell("on_job_end", run, job_return=result)

    def _new_return(self, run: Composed) -> JobReturn:
        if not self._callbacks:
            return JobReturn()
        config = run.config
        return JobReturn(
            overrides=list(config.hydra.overrides.task),
            cfg=OmegaConf.create(escaped(run.tree())),
            hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
            working_dir=str(Path.cwd()),
            task_name=config.hydra.job.name,
        )
