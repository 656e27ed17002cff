"""What a command is asked to do, once Hydra has composed it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nearlab.runs import Executor, RunFolder, Settings
from nearlab.tables import DataSettings


@dataclass(frozen=True)
class SweepJob:
    """One run of `nearlab` or `nearlab recall`."""

    settings: Settings
    out: Path | None  # the run's own folder; by default, a new one
    config_yaml: str
    varied: Mapping[str, Any] = field(default_factory=dict)  # what tells it from the command's other runs
    cluster: str | None = None
    dry_run: bool = False
    launcher: Callable[[RunFolder], Executor] | None = None


@dataclass(frozen=True)
class UseJob:
    """`nearlab predict`, `nearlab explain` or `nearlab search`."""

    saved: str | None  # the model, or the index
    data: DataSettings
    out: str | None = None
    row: int = 0
    trust: tuple[str, ...] = ()  # import paths of the backend classes that the model may name
    threads: int | None = None
    k: int = 10
    coverage: float | None = None


class Finished(NamedTuple):
    path: Path
    best: dict[str, Any]  # as in best.json; empty after a dry run
    failed: bool  # whether some setup did
