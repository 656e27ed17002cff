"""Telling the files that nearlab wrote in a run's folder from those that the user edited or put there."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from nearlab.files import PARTIAL

_FIGURES = ("score_by_k", "effects", "confusion", "residuals", "recall_against_speed", "ranking", "curves", "columns")
# Every name that a run may replace or delete, besides run.json and its units.
RESULT_FILES = (
    *("results.csv", "folds.csv", "ranking.csv", "best.json", "summary.json", "failures.json"),
    *("config.yaml", "model.nearlab", "index.nearlab", "report.html"),
    *(f"figures/{name}.png" for name in _FIGURES),
)
_TEMPORARY = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(PARTIAL)}")


def is_leftover(path: Path) -> bool:
    """Whether it is what a killed process was writing."""
    return bool(_TEMPORARY.fullmatch(path.name)) and path.is_file()


def remove_leftovers(folder: Path) -> None:
    for place in (folder, folder / "units", folder / "neighbors", folder / "figures"):
        for leftover in filter(is_leftover, list(place.glob(f".*{PARTIAL}"))):
            leftover.unlink()


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those that are plain files, since nearlab writes no links or folders under these names."""
    found = {}
    for name in names:
        if (path := folder / name).is_file() and not path.is_symlink():
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def changed(folder: Path, names: Iterable[str], written: Mapping[str, str]) -> list[Path]:
    present = [name for name in names if os.path.lexists(folder / name)]
    now = digests(folder, present)
    return [folder / name for name in present if name not in now or now[name] != written.get(name)]


def move_aside(path: Path) -> Path:
    """results.csv becomes results.edited.csv, or results.edited-2.csv if that is taken."""
    marks = itertools.chain(["edited"], (f"edited-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.stem}.{mark}{path.suffix}") for mark in marks)
    return path.rename(next(name for name in names if not os.path.lexists(name)))
