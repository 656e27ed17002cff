"""From composed configurations to commands."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override
from omegaconf import OmegaConf

from nearlab.cli import commands, translate
from nearlab.cli.backends import backend_axes, parameter_names
from nearlab.cli.callbacks import Callbacks
from nearlab.cli.composed import Composed
from nearlab.cli.folders import run_folders
from nearlab.cli.hydra_settings import FOLDER_KEYS, names_a_launcher
from nearlab.cli.jobs import Finished, SweepJob, UseJob
from nearlab.cli.launcher import Launcher
from nearlab.cli.overrides import escaped
from nearlab.cli.schema import ModelConfig, PlanConfig, UseConfig
from nearlab.cli.user_code import importable
from nearlab.errors import InputError
from nearlab.evaluation import BackendAxes


def _has_own_backend(config: PlanConfig) -> bool:
    return any(not str(file["_target_"]).startswith("nearlab.") for file in config.backends.values())


def _python_path(run: Composed) -> list[str]:
    return list(dict.fromkeys([*run.composer.config_dirs, *translate.texts(run.settings.python_path)]))


def _code_folders(runs: Sequence[Composed]) -> list[str]:
    """None unless a config names a class, so that no other command imports anything from the current folder."""
    folders = []
    for run in runs:
        config = run.settings
        names_a_class = _has_own_backend(config) if isinstance(config, PlanConfig) else getattr(config, "trust", None)
        if names_a_class or run.shared.hydra.callbacks:
            folders += [str(Path(folder).expanduser().absolute()) for folder in (*_python_path(run), ".")]
    return list(dict.fromkeys(folders))


def _config_yaml(run: Composed, config: PlanConfig, backends: Sequence[BackendAxes]) -> str:
    """It repeats the run without the files of its groups, and whatever is added to those."""
    tree = asdict(replace(config, out=None, python_path=_python_path(run) if _has_own_backend(config) else []))
    del tree["reductions"]
    for backend in backends:
        file = tree["backends"][backend.name]
        file |= {name: None for name in parameter_names(backend.kind) if name not in file}
    return OmegaConf.to_yaml(escaped(tree))


def _sweep_job(run: Composed, out: Path, code_folders: Sequence[str]) -> SweepJob:
    config = run.settings
    assert isinstance(config, PlanConfig)
    backends = backend_axes(config, code_folders)
    return SweepJob(
        translate.run_settings(run.composer.command, config, backends),
        out,
        _config_yaml(run, config, backends),
        run.varied,
        config.cluster,
        bool(config.dry_run),
        partial(Launcher, run, code_folders) if names_a_launcher(run.config) else None,
    )


def _sweep(runs: Sequence[Composed], code_folders: Sequence[str], arguments: list[str]) -> int:
    folders = run_folders(runs)
    jobs = [_sweep_job(run, out, code_folders) for run, out in zip(runs, folders.own, strict=True)]
    if len(jobs) > 1:
        commands.check_comparison(folders.parent)
    for job in jobs[1:]:
        commands.check(job)
    callbacks = Callbacks(runs, folders.parent if runs[0].is_multirun else folders.own[0], code_folders)
    finished: list[Finished] = []

    def task(job: SweepJob, start: Callable[[], None]) -> dict[str, Any]:
        finished.append(commands.sweep(job, arguments, lambda path: start()))
        return finished[-1].best

    with callbacks.command():
        for run, job, out in zip(runs, jobs, folders.own, strict=True):
            run.set_folder(out)
            with env_override(run.get("hydra.job.env_set")):
                callbacks.run_job(run, partial(task, job))
        if len(jobs) > 1:
            commands.compare(jobs, folders.parent, arguments)
    return int(any(each.failed for each in finished))


def _use(run: Composed, code_folders: Sequence[str]) -> None:
    command, config = run.composer.command, run.settings
    assert isinstance(config, UseConfig)
    if names_a_launcher(run.config):
        raise InputError(f"hydra/launcher does not apply to nearlab {command}, which runs in this process.")
    for key in (key for key in FOLDER_KEYS if run.get(key)):
        raise InputError(f"{key} does not apply to nearlab {command}, which writes one file. Set out.")
    job = UseJob(
        config.model if isinstance(config, ModelConfig) else getattr(config, "index", None),
        translate.data_settings(config.data),
        config.out,
        getattr(config, "row", 0),
        translate.texts(config.trust),
        translate.thread_setting(config),
        getattr(config, "k", 0),
        getattr(config, "coverage", None),
    )
    folder = Path(config.out or "").expanduser().parent
    run.set_folder(folder)
    callbacks = Callbacks([run], folder, code_folders)

    def task(start: Callable[[], None]) -> Path:
        start()
        return {"predict": commands.predict, "explain": commands.explain, "search": commands.search}[command](job)

    with callbacks.command():
        callbacks.run_job(run, task)


def dispatch(runs: Sequence[Composed], arguments: list[str]) -> int:
    """The command's exit status."""
    code_folders = _code_folders(runs)
    with importable(code_folders):
        if isinstance(runs[0].settings, PlanConfig):
            return _sweep(runs, code_folders, arguments)
        _use(runs[0], code_folders)
    return 0
