"""What a run says about itself: the records in summary.json."""

import types
from dataclasses import dataclass, field, is_dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from nearlab.tables import TEXT

Record = TypeVar("Record")


@dataclass(frozen=True)
class ColumnRole:
    name: str
    role: str


@dataclass(frozen=True)
class Validation:
    name: str
    folds: int
    repeats: int
    time_column: str | None  # that orders folds in time


@dataclass(frozen=True)
class DataSummary:
    name: str
    task: str
    target: str | None
    rows: int
    features: int
    classes: int | None
    held_out: int | None
    columns: list[ColumnRole]
    cv: Validation
    notes: list[str]
    values_per_row: float | None = None  # if the rows are sparse

    @property
    def is_text(self) -> bool:
        return any(column.role == TEXT for column in self.columns)


@dataclass(frozen=True)
class Verdict:
    """The best way to search, for batches or for single queries."""

    backend: str
    exact: bool
    speedup: float
    qps: float
    latency_p50_ms: float
    recall: float
    index: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)  # by key, such as backend.n_trees
    effort: float | None = None
    score_delta: float | None = None
    score_delta_se: float | None = None
    pays_off_after: int | None = None  # queries


@dataclass(frozen=True)
class Verdicts:
    batch: Verdict
    single: Verdict


@dataclass(frozen=True)
class ClassFigures:
    label: Any
    count: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class BalancedRival:
    """The best configuration with balanced class weights, where the winner has none and misses classes."""

    k: int
    weights: str
    scaling: str
    accuracy: float
    recalls: list[float]  # of the missed classes


@dataclass(frozen=True)
class Confusion:
    labels: list[Any]
    counts: list[list[float]]


@dataclass(frozen=True)
class Residuals:
    actual: list[float]
    predicted: list[float]


@dataclass(frozen=True)
class Twins:
    rows: int  # that repeat another
    twinned: int  # test rows with a twin in training
    score_name: str
    score_without: float | None


@dataclass(frozen=True)
class Rival:
    name: str
    score: float
    lead: float  # over KNN's corrected score on the same folds; positive is better
    lead_se: float
    is_clearly_better: bool
    limits: list[str]  # to which its cost was held


@dataclass(frozen=True)
class ClassCurves:
    """One class against the rest, over the thresholds; and its calibration."""

    label: Any
    share: float
    false_alarm_rate: list[float]
    recall: list[float]
    precision: list[float]
    stated: list[float]
    observed: list[float]


@dataclass(frozen=True)
class SavedIndex:
    k: int
    file: str | None = None
    trust: str | None = None  # its class, if that is the user's
    refusal: str = ""  # why there is no file


@dataclass(frozen=True)
class Summary:
    data: DataSummary
    keys: list[str]  # the columns of results.csv that say which configuration a row is
    skipped: list[str]
    python: str  # builds the winner
    verdicts: Verdicts | None
    recall_floor: float | None = None  # only without labels; and only with them, the rest
    score: str | None = None
    score_reason: str = ""
    select: str | None = None
    correction: str | None = None
    baseline: float | None = None
    equally_good_k: list[int] = field(default_factory=list)
    duplicates: Twins | None = None
    telltale_columns: list[str] = field(default_factory=list)
    classes: list[ClassFigures] = field(default_factory=list)
    missed: list[ClassFigures] = field(default_factory=list)
    balanced: BalancedRival | None = None
    confusion: Confusion | None = None
    residuals: Residuals | None = None
    cut_short: list[str] = field(default_factory=list)  # points of recall curves that were not tried
    index: SavedIndex | None = None
    rivals: list[Rival] = field(default_factory=list)
    curves: list[ClassCurves] = field(default_factory=list)
    column_weights: dict[str, float] = field(default_factory=dict)  # the largest shares of the distance


@dataclass(frozen=True)
class Failure:
    setup: str
    cause: str


@dataclass(frozen=True)
class Provenance:
    """The part of run.json that says where a run was made."""

    nearlab: str
    cpu: str
    threads: int
    versions: dict[str, str]
    data_hash: str


def from_json(kind: type[Record], value: Any) -> Record:
    """A record, or a list of them, from what `dataclasses.asdict` made of it."""
    if value is not None and get_origin(kind) is types.UnionType:
        return from_json(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [from_json(get_args(kind)[0], item) for item in value]  # type: ignore[return-value]
    if is_dataclass(kind):
        hints = get_type_hints(kind).items()
        return kind(**{name: from_json(hint, value[name]) for name, hint in hints if name in value})
    return value
