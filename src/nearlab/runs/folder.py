"""A run's folder: who may write it, and the finished units that let it resume."""

import json
import math
import platform
import secrets
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from llvmlite.binding import get_host_cpu_name

from nearlab import __version__
from nearlab.errors import InputError
from nearlab.files import PARTIAL, replacing, write_text
from nearlab.runs.plan import Search, Unit
from nearlab.runs.work import Result
from nearlab.search.threads import thread_count

FORMAT = 1
_LOCK = ".lock"
_LIBRARIES = ("numpy", "numba", "pandas", "scikit-learn", "faiss-cpu", "annoy", "hydra-core")


def new_run_path(name: str) -> Path:
    stem = "".join(c if c.isalnum() else "-" for c in name.split(".")[0])[:30]
    return Path("outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{stem}_{secrets.token_hex(2)}")


def plain(value: Any) -> Any:
    """The same value in JSON's own types, with null for NaN."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_text(encoding="utf-8"))

    def write_json(self, name: str, value: Any) -> None:
        write_text(self.path / name, json.dumps(plain(value), indent=1) + "\n")

    def check(self, command: str, hashes: dict[str, str]) -> None:
        """Refuse a folder that is not a run, or is a run on something else."""
        where = repr(str(self.path))
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out={where} is a file. Name a new folder.")
        if not self.path.exists() or all(p.name == _LOCK or p.name.endswith(PARTIAL) for p in self.path.iterdir()):
            return
        try:
            run = self.read_json("run.json")
            newer, stored = (
                run["format"] > FORMAT,
                (run["nearlab"], run["command"], run["data_hash"], run["folds_hash"]),
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"out={where} holds other files and is not a nearlab run. Name a new folder.") from None
        if newer:
            raise InputError(f"The run in {where} has format {run['format']}, from a newer nearlab. Upgrade it.")
        changes = ("another command", "other data", "other folds (cv or seed)")
        for old, new, change in zip(stored[1:], (command, hashes["data"], hashes["folds"]), changes, strict=True):
            if old != new:
                raise InputError(f"The run in {where} was made with {change}, so it cannot resume. Set another out.")

    @contextmanager
    def claimed(self, command: str, hashes: dict[str, str]) -> Iterator[None]:
        """Hold the folder against other processes. The lock dies with this one."""
        self.check(command, hashes)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK, timeout=0)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another nearlab process is writing to {str(self.path)!r}.") from None
        except (PermissionError, NotADirectoryError) as error:
            raise InputError(f"Cannot write to out={str(self.path)!r}: {error.strerror}.") from None
        try:
            self.check(command, hashes)  # another process may have been quicker
            for leftover in [*self.path.glob(f".*{PARTIAL}"), *self.path.glob(f"*/.*{PARTIAL}")]:
                leftover.unlink()
            run = {"format": FORMAT, "nearlab": __version__, "command": command}
            run |= {"data_hash": hashes["data"], "folds_hash": hashes["folds"]}
            machine = {"cpu": f"{platform.machine()} {get_host_cpu_name()}", "threads": thread_count()}
            versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
            self.write_json("run.json", run | machine | {"versions": versions})
            (self.path / "units").mkdir(exist_ok=True)
            yield
        finally:
            lock.release()

    def _unit_path(self, search: Search, fold: int) -> Path:
        return self.path / "units" / f"{search.key(fold)}.npz"

    def save(self, unit: Unit, results: Sequence[Result]) -> None:
        for search, result in zip(unit.searches, results, strict=False):
            with replacing(self._unit_path(search, unit.fold)) as file:
                np.savez(file, allow_pickle=False, facts=json.dumps(plain(result.facts)), **result.arrays)

    def has(self, search: Search, fold: int) -> bool:
        try:
            with zipfile.ZipFile(self._unit_path(search, fold)) as archive:
                return archive.testzip() is None
        except (OSError, zipfile.BadZipFile):
            return False

    def missing(self, units: Iterator[Unit]) -> list[Unit]:
        parts = (Unit(fold, tuple(s for s in searches if not self.has(s, fold))) for fold, searches in units)
        return [unit for unit in parts if unit.searches]

    def load(self, search: Search, fold: int, *names: str) -> Result:
        with np.load(self._unit_path(search, fold)) as stored:
            return Result(json.loads(stored["facts"].item()), {name: stored[name] for name in names})
