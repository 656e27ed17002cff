"""A run's folder: who may write it, and the finished units that let it resume."""

import json
import math
import platform
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, is_dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from llvmlite.binding import get_host_cpu_name

from nearlab.errors import InputError
from nearlab.evaluation import Search, Unit
from nearlab.files import write_text
from nearlab.runs import result_files, unit_files
from nearlab.runs.result_files import RESULT_FILES
from nearlab.runs.work import Result, needs_ties
from nearlab.search import FoundPoints, thread_count
from nearlab.typing import Array
from nearlab.version import __version__

FORMAT = 1
COMPARISON = "comparison"  # the command of a folder whose own folders are runs
_LOCK = ".nearlab.lock"
_LIBRARIES = ("numpy", "numba", "pandas", "scikit-learn", "faiss-cpu", "annoy", "hydra-core")


def new_run_path(name: str) -> Path:
    stem = "".join(c if c.isalnum() else "-" for c in name.split(".")[0])[:30]
    return Path("outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{stem}_{secrets.token_hex(2)}")


def plain(value: Any) -> Any:
    """The same value in JSON's own types, with null for NaN."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_json(value: Any) -> str:
    return json.dumps(plain(value), indent=1, default=str) + "\n"


def _is_scratch(path: Path) -> bool:
    """Left by a run that stopped before it wrote anything. An empty .lock is the lock of nearlab 0.1.0."""
    return path.name == _LOCK or result_files.is_leftover(path) or (path.name == ".lock" and not path.lstat().st_size)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.moved_aside: list[tuple[Path, Path]] = []  # each of the user's files that was in the way, and where it is
        self._run: dict[str, Any] = {}  # run.json, while the folder is claimed
        self._unrecorded: set[str] = set()

    def read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_text(encoding="utf-8"))

    def write_json(self, name: str, value: Any) -> None:
        self.write_text(name, _as_json(value))

    def write_text(self, name: str, text: str) -> None:
        self.move_edited_aside([name])
        write_text(self.path / name, text)
        self.record([name])

    def move_edited_aside(self, names: Sequence[str] = RESULT_FILES) -> None:
        """Make way for new results, keeping any file that is not as nearlab wrote it."""
        for path in result_files.changed(self.path, names, self._run["files"]):
            self.moved_aside.append((path, result_files.move_aside(path)))

    def record(self, names: Sequence[str]) -> None:
        """For result files that were just written, so that they count as nearlab's even after `kill -9`."""
        self._unrecorded.difference_update(names)
        others = {name: digest for name, digest in self._run["files"].items() if name not in names}
        self._run["files"] = others | result_files.digests(self.path, names)
        write_text(self.path / "run.json", _as_json(self._run))

    def _written_before(self) -> dict[str, str]:
        """A run of nearlab 0.1.0 has no digests, so nothing shows that its files are unchanged."""
        stored = self.read_json("run.json").get("files") if (self.path / "run.json").exists() else None
        return stored if isinstance(stored, dict) else {}

    def check(self, command: str, hashes: dict[str, str]) -> None:
        """Refuse a folder that is not a run, or is a run on something else."""
        where = repr(str(self.path))
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out={where} is a file. Name a new folder.")
        entries = list(self.path.iterdir()) if self.path.exists() else []
        if all(_is_scratch(entry) or (command == COMPARISON and entry.is_dir()) for entry in entries):
            return
        try:
            run = self.read_json("run.json")
            newer, stored = (
                run["format"] > FORMAT,
                (run["nearlab"], run["command"], run["data_hash"], run["folds_hash"]),
            )
        except (OSError, ValueError, KeyError, TypeError):
            wanted = "cannot hold the several runs of this command" if command == COMPARISON else "is not a nearlab run"
            raise InputError(f"out={where} holds other files and {wanted}. Name a new folder.") from None
        if newer:
            raise InputError(f"The run in {where} has format {run['format']}, from a newer nearlab. Upgrade it.")
        if (stored[1] == COMPARISON) != (command == COMPARISON):
            held, made = ("one run", "several runs")[:: 1 if command == COMPARISON else -1]
            raise InputError(f"out={where} holds {held}, and this command makes {made}. Name another folder.")
        changes = ("another command", "other data", "other folds (cv or seed)")
        fix = "Set another out." if "files" in run else "Set another out, or cv=kfold if that was its default."
        for old, new, change in zip(stored[1:], (command, hashes["data"], hashes["folds"]), changes, strict=True):
            if old != new:
                raise InputError(f"The run in {where} was made with {change}, so it cannot resume. {fix}")

    @contextmanager
    def claimed(self, command: str, hashes: dict[str, str]) -> Iterator[None]:
        """Hold the folder against other processes. The lock dies with this one.

        Result files that the user changed move aside first, and those there at the end are recorded as nearlab's.
        """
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
            result_files.remove_leftovers(self.path)
            run = {"format": FORMAT, "nearlab": __version__, "command": command}
            run |= {"data_hash": hashes["data"], "folds_hash": hashes["folds"]}
            machine = {"cpu": f"{platform.machine()} {get_host_cpu_name()}", "threads": thread_count()}
            versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
            self._run = run | machine | {"versions": versions, "files": self._written_before()}
            self._unrecorded = set(RESULT_FILES)
            self.move_edited_aside()
            self.record([])
            try:
                yield
            except BaseException:
                with suppress(OSError):  # on a full disk, the first error is the one to show
                    self.record(sorted(self._unrecorded))
                raise
            self.record(sorted(self._unrecorded))
        finally:
            lock.release()

    def _unit_path(self, search: Search, fold: int) -> Path:
        return self.path / "units" / f"{search.key}-{fold}.npz"

    def _neighbors_path(self, search: Search, fold: int) -> Path:
        return self.path / "neighbors" / f"{search.neighbors_key}-{fold}.npz"

    @cached_property
    def _rows_and_folds(self) -> str:
        """A unit's name tells its settings and fold, but not whose rows it is about."""
        run = self.read_json("run.json")
        return f"{run['command']} {run['data_hash']} {run['folds_hash']}"

    def _identity(self, path: Path) -> str:
        return f"{self._rows_and_folds} {path.stem}"

    def _write(self, path: Path, result: Result, arrays: dict[str, Array]) -> None:
        path.parent.mkdir(exist_ok=True)
        unit_files.write_unit(path, self._identity(path), json.dumps(plain(result.measures), default=str), arrays)

    def save(self, unit: Unit, results: Sequence[Result]) -> None:
        for search, result in zip(unit.searches, results, strict=False):
            self._write(self._unit_path(search, unit.fold), result, result.arrays)
            if result.found and not self.neighbors_for(search, unit.fold):
                arrays = result.found._asdict() | {"latencies": result.arrays["latencies"]}
                self._write(self._neighbors_path(search, unit.fold), result, arrays)

    def neighbors_for(self, search: Search, fold: int) -> Result | None:
        """An earlier search whose neighbours are enough for this one's K and ties."""
        path = self._neighbors_path(search, fold)
        if not (search.rules and path.is_file() and unit_files.is_sealed(path.read_bytes(), self._identity(path))):
            return None
        measures, arrays, _ = unit_files.read_unit(path, "latencies", *FoundPoints._fields)
        if (measures.depth or 0) < search.ks[-1] or measures.keeps_ties < needs_ties(search):
            return None
        return Result(measures, arrays, FoundPoints(*(arrays.pop(name) for name in FoundPoints._fields)))

    def has(self, search: Search, fold: int) -> bool:
        path = self._unit_path(search, fold)
        return path.exists() and unit_files.is_whole(path, self._identity(path), search)

    def missing(self, units: Iterable[Unit]) -> list[Unit]:
        parts = (Unit(fold, tuple(s for s in searches if not self.has(s, fold))) for fold, searches in units)
        return [unit for unit in parts if unit.searches]

    def load(self, search: Search, fold: int, *names: str) -> Result:
        return unit_files.read_unit(self._unit_path(search, fold), *names)
