"""What a run is asked to do."""

from dataclasses import dataclass, field

from nearlab.evaluation import Axes, Scheme
from nearlab.tables import DataSettings


@dataclass(frozen=True)
class Settings:
    command: str  # "sweep" or "recall"
    data: DataSettings
    axes: Axes = field(default_factory=Axes)
    scheme: Scheme = field(default_factory=Scheme)
    score: str | None = None
    select: str = "best"
    threads: int | None = None
    save_index: bool = True  # only without labels
    baselines: bool = True  # only with them
    has_default_backends: bool = False  # then it is no error that none of them suits the rows
