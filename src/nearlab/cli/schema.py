"""Each command's keys, with their types and defaults: the structured configs that Hydra composes into."""

from dataclasses import Field, dataclass, field, fields, is_dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from nearlab.errors import InputError, suggest


class Kind(Enum):
    """What a key makes of `a,b`."""

    AXIS = auto()  # values that one plan tries
    SETTING = auto()  # a run for each
    GROUP = auto()  # a run for each, composed from the option's file
    TEXT = auto()  # nothing: it is a path or a name, as typed
    TEXTS = auto()  # a list of such names


def _axis(default: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"kind": Kind.AXIS})


def _text(default: str | None = None) -> Any:
    return field(default=default, metadata={"kind": Kind.TEXT})


def _texts() -> Any:
    return field(default_factory=list, metadata={"kind": Kind.TEXTS})


@dataclass
class FileConfig:
    """How a file is read. None lets the file decide."""

    path: str | None = _text()
    separator: str | None = _text()
    header: int | bool | None = None  # the line of the column names; 0 if there are none
    sheet: str | None = _text()
    encoding: str | None = _text("utf-8")
    decimal: str | None = _text()
    dayfirst: bool | None = None
    missing: Any = _texts()


@dataclass
class DataConfig(FileConfig):
    name: str | None = None  # of a bundled set
    target: str | None = _text()
    features: Any = _texts()
    drop: Any = _texts()
    categorical: Any = _texts()
    text: Any = _texts()
    id: str | None = _text()
    test: str | None = _text()


@dataclass
class LabelledDataConfig(DataConfig):
    task: str = "auto"
    match_case: bool | None = False
    group: str | None = _text()
    weight: str | None = _text()


@dataclass
class VectorDataConfig(DataConfig):
    queries: int = 2000  # rows to hold out, if there is no `test`


@dataclass
class QueryFileConfig(FileConfig):
    id: str | None = _text()


@dataclass
class CvConfig:
    name: str = "auto"
    folds: int = 5
    repeats: int = 1
    test_size: float = 0.2


@dataclass
class ReduceConfig:
    name: Any = _axis("none")
    dims: Any = _axis(None)


@dataclass
class CommandConfig:
    data: FileConfig = field(default_factory=FileConfig)
    threads: int | None = None
    out: str | None = _text()
    python_path: Any = _texts()  # more folders that hold the user's modules


@dataclass
class PlanConfig(CommandConfig):
    k: Any = _axis("auto")
    metric: Any = _axis("auto")
    p: Any = _axis(2)
    scaling: Any = _axis("auto")
    reduce: ReduceConfig = field(default_factory=ReduceConfig)
    reductions: dict[str, ReduceConfig] = field(default_factory=dict)  # each chosen option's file
    # The chosen options under `name`, and parameters for all of them whose class has one.
    backend: dict[str, Any] = field(default_factory=lambda: {"name": "exact"})
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)  # each chosen option's file
    cluster: str | None = _text()
    dry_run: bool | None = False


@dataclass
class SweepConfig(PlanConfig):
    data: LabelledDataConfig = field(default_factory=LabelledDataConfig)
    weights: Any = _axis(["uniform", "distance"])
    ties: Any = _axis("share")
    class_weight: Any = _axis("auto")
    epsilon: Any = _axis(0.0)
    sigma: Any = _axis(None)
    threshold: Any = _axis(None)
    cv: CvConfig = field(default_factory=CvConfig)
    seed: int = 0
    score: str | None = "auto"
    select: str = "best"
    baselines: bool = True


@dataclass
class RecallConfig(PlanConfig):
    data: VectorDataConfig = field(default_factory=VectorDataConfig)
    k: Any = _axis(10)
    scaling: Any = _axis("none")
    backend: dict[str, Any] = field(default_factory=lambda: {"name": ["partition", "faiss", "annoy"]})
    seed: int = 0
    save_index: bool = True


@dataclass
class UseConfig(CommandConfig):
    trust: Any = _texts()  # backend classes that the saved file may import


@dataclass
class SearchConfig(UseConfig):
    data: QueryFileConfig = field(default_factory=QueryFileConfig)
    index: str | None = _text()
    k: int = 10


@dataclass
class ModelConfig(UseConfig):
    model: str | None = _text()


@dataclass
class PredictConfig(ModelConfig):
    coverage: float | None = None  # of a regression's intervals; 0.9 by default


@dataclass
class ExplainConfig(ModelConfig):
    row: int = 0


SCHEMAS: dict[str, type[CommandConfig]] = {
    "sweep": SweepConfig,
    "recall": RecallConfig,
    "search": SearchConfig,
    "predict": PredictConfig,
    "explain": ExplainConfig,
}
# Each group with its default option. Hydra lets an option override only the groups before its own.
GROUPS: dict[str, dict[str, str | None]] = {"sweep": {"cv": "auto", "data": "digits"}, "recall": {"data": None}}
# Groups whose options are an axis, and where each chosen option's file is composed.
AXIS_GROUPS = {"reduce": "reductions", "backend": "backends"}
_OTHER_NAMES = {"n_neighbors": "k"}


def short_key(key: str) -> str:
    """`cv.name` and `cv` are one key."""
    return key.removesuffix(".name") if key.removesuffix(".name") in ("data", "cv", *AXIS_GROUPS) else key


def _kinds(owner: Any, prefix: str = "") -> dict[str, Kind]:
    found: dict[str, Kind] = {}
    each: Field[Any]
    for each in fields(owner):
        if is_dataclass(each.type):
            found |= _kinds(each.type, f"{each.name}.")
        elif each.name not in AXIS_GROUPS.values():
            found[short_key(prefix + each.name)] = each.metadata.get("kind", Kind.SETTING)
    return found


@cache
def keys_of(command: str) -> dict[str, Kind]:
    """By dotted key. Backends' parameters are not among them: those are for their classes to know."""
    kinds = {"experiment": Kind.GROUP} | _kinds(SCHEMAS[command])
    kinds |= dict.fromkeys(GROUPS.get(command, ()), Kind.GROUP)
    return kinds | {group: Kind.AXIS for group in AXIS_GROUPS if group in kinds}


def is_backend_parameter(key: str) -> bool:
    return key.startswith(("backend.", "backends.")) and key != "backend.name"


def kind_of(key: str, command: str) -> Kind | None:
    keys = keys_of(command)
    return Kind.AXIS if "backend" in keys and is_backend_parameter(key) else keys.get(key)


def unknown_key(key: str, command: str, where: str = "") -> InputError:
    keys = keys_of(command)
    by_ending = [name for name in keys if name.endswith(f".{key}")]
    hint = f"Did you mean {by_ending[0]!r}?" if by_ending else suggest(_OTHER_NAMES.get(key, key), keys)
    return InputError(f"Unknown key {key!r}{'' if command == 'sweep' else f' for nearlab {command}'}{where}. {hint}")
