"""What a run is asked to do."""

from dataclasses import dataclass, field, replace

from nearlab.data.source import Layout
from nearlab.evaluation.folds import Scheme
from nearlab.evaluation.grid import Axes
from nearlab.models.cells import Spelling


@dataclass(frozen=True)
class DataSettings:
    name: str | None = None
    path: str | None = None
    target: str | None = None
    task: str = "auto"
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    weight: str | None = None
    test: str | None = None
    queries: int = 2000
    match_case: bool = False
    layout: Layout = field(default_factory=Layout)
    spelling: Spelling = field(default_factory=Spelling)

    def expecting(self, column: str | None) -> Layout:
        return replace(self.layout, known_name=column)


@dataclass(frozen=True)
class Settings:
    command: str  # "sweep" or "recall"
    data: DataSettings
    axes: Axes = field(default_factory=Axes)
    scheme: Scheme = field(default_factory=Scheme)
    score: str | None = None
    select: str = "best"
    threads: int | None = None
