"""What a run is asked to do. An empty axis means "choose by the data"."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nearlab.data.source import Layout
from nearlab.evaluation.folds import Scheme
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
class Axes:
    k: tuple[Any, ...] = ()
    weights: tuple[str, ...] = ("uniform", "distance")
    ties: tuple[str, ...] = ("share",)
    class_weight: tuple[str, ...] = ()
    epsilon: tuple[float, ...] = (0.0,)
    sigma: tuple[float | None, ...] = (None,)
    metric: tuple[str, ...] = ()
    p: tuple[float, ...] = (2,)
    scaling: tuple[str, ...] = ("none", "standard")
    reduce: tuple[str, ...] = ("none",)
    dims: tuple[int | None, ...] = (None,)
    backend: tuple[str, ...] = ("exact",)
    backend_parameters: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    command: str  # "sweep" or "recall"
    data: DataSettings
    axes: Axes = field(default_factory=Axes)
    scheme: Scheme = field(default_factory=Scheme)
    score: str | None = None
    select: str = "best"
    threads: int | None = None
