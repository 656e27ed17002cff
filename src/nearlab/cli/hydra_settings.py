"""Which of Hydra's own settings take effect here. The others are refused."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.utils import configure_log
from omegaconf import DictConfig

from nearlab.errors import InputError, suggest

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
SUPPORTED = (
    *FOLDER_KEYS,
    *("hydra.mode", "hydra.searchpath", "hydra.callbacks", "hydra.launcher", "hydra.sweeper.params"),
    *("hydra.job.name", "hydra.job.env_set", "hydra.job.env_copy", "hydra.job.config.override_dirname"),
    *("hydra.verbose", "hydra.job_logging", "hydra.hydra_logging"),
)
# The one value of each that says what nearlab does, and why no other can.
_FIXED = {
    "hydra.output_subdir": (None, "the run's folder has its config.yaml"),
    "hydra.job.chdir": (False, "paths are relative to the current folder"),
}
_FIXED_GROUPS = {"hydra/sweeper": "basic", "hydra/output": None, "hydra/help": None, "hydra/hydra_help": None}

# Where nearlab differs from Hydra: it names its own folders, and writes no logs unless asked.
DEFAULTS = {
    "defaults": [
        {"override /hydra/job_logging": "none"},
        {"override /hydra/hydra_logging": "none"},
        {"override /hydra/output": None},
        {"override /hydra/help": None},
        {"override /hydra/hydra_help": None},
    ],
    "hydra": {"run": {"dir": ""}, "sweep": {"dir": "", "subdir": ""}, "output_subdir": None, "job": {"chdir": False}},
}


def check_setting(key: str, value: Any, where: str = "") -> None:
    if key in _FIXED:
        fixed, reason = _FIXED[key]
        if value is not None and value != fixed:
            raise InputError(f"{key}{where} does not apply: {reason}. Leave it out.")
    elif not any(f"{key}.".startswith(f"{name}.") for name in SUPPORTED):
        raise InputError(f"{key}{where} has no effect in nearlab. {suggest(key, SUPPORTED)}")


def check_groups(config: DictConfig) -> None:
    for group, option in _FIXED_GROUPS.items():
        if config.hydra.runtime.choices.get(group) != option:
            raise InputError(f"{group} does not apply: nearlab has its own. Leave it out.")
    if not names_a_launcher(config) and (keys := set(config.hydra.get("launcher") or ()) - {"_target_"}):
        raise InputError(f"hydra.launcher.{min(keys)} does not apply without hydra/launcher.")


def names_a_launcher(config: DictConfig) -> bool:
    return config.hydra.runtime.choices.get("hydra/launcher") not in ("basic", None)


@contextmanager
def restoring_logging() -> Iterator[None]:
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    try:
        yield
    finally:
        for added in set(root.handlers) - set(handlers):
            added.close()
        root.setLevel(level)
        root.handlers[:] = handlers


def start_logging(config: DictConfig) -> None:
    """`hydra.verbose` alone logs to the terminal."""
    hydra = config.hydra
    chosen = [settings for settings in (hydra.hydra_logging, hydra.job_logging) if settings.get("root") is not None]
    default: Any = None
    for settings in chosen or [default] * bool(hydra.verbose):
        configure_log(settings, hydra.verbose)
