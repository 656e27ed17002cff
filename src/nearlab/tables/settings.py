"""Which data to read, and how."""

from dataclasses import dataclass, field, replace

from nearlab.tables.cells import Spelling
from nearlab.tables.source import Layout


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
