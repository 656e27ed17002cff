"""Where a command's runs go: `out`, or Hydra's keys for the same."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nearlab.cli.composed import Composed
from nearlab.errors import InputError
from nearlab.runs import new_run_path

_RUN, _SWEEP, _SUBDIR = "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"


class Folders(NamedTuple):
    parent: Path
    own: list[Path]  # of each run


def _named_folder(run: Composed) -> tuple[str | None, Path | None]:
    """The key that names the folder, and the folder. The command line overrides files, whichever key each uses."""
    keys = ("out", _SWEEP, _RUN) if run.is_multirun else ("out", _RUN, _SWEEP)
    given = {key: value for key in keys if (value := run.get(key))}
    given = {key: value for key, value in given.items() if key in run.typed_keys} or given
    if "out" in given and len(given) > 1:
        raise InputError(f"out and {list(given)[1]} both name the folder. Give one of them.")
    return next(((key, Path(value).expanduser()) for key, value in given.items()), (None, None))


def _subfolder(run: Composed, uses_subdir: bool) -> Path:
    if uses_subdir and (given := run.get(_SUBDIR)):
        if Path(given).is_absolute() or ".." in Path(given).parts:
            raise InputError(f"{_SUBDIR} must lie within the command's folder, and {given!r} does not.")
        return Path(given)
    return Path(re.sub(r"[^\w.-]", "-", "_".join(f"{key}-{value}" for key, value in run.varied.items())))


def _new_folder(runs: Sequence[Composed]) -> Path:
    path, name = runs[0].get("data.path"), runs[0].get("data.name")
    return new_run_path("comparison" if len(runs) > 1 else Path(path).name if path else name or "run")


def run_folders(runs: Sequence[Composed]) -> Folders:
    named = [_named_folder(run) for run in runs]
    key, parent = named[0]
    if len({folder for _, folder in named}) > 1:
        key = next(key for key, _ in named if key)
        raise InputError(f"The runs of one command share a folder, but {key} differs. Tell them apart by {_SUBDIR}.")
    parent = parent or _new_folder(runs)
    own = [parent / _subfolder(run, run.is_multirun or key == _SWEEP or _SUBDIR in run.typed_keys) for run in runs]
    taken = set(own)
    if len(taken) < len(own) or any(taken.intersection(folder.parents) for folder in own):
        raise InputError(
            f"Two runs would share a folder. Set {_SUBDIR} to tell them apart, as ${{hydra.job.num}} does."
        )
    return Folders(parent, own)
