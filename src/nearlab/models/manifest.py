"""model.json, as records."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from nearlab.errors import InputError
from nearlab.models.dataset import Origin
from nearlab.search import DEFAULT_RECALL, has_effort
from nearlab.tables import Column
from nearlab.typing import Array

FORMAT = 2


@dataclass(frozen=True)
class Labels:
    """The classes of one output."""

    dtype: str
    labels: list[Any]

    @classmethod
    def of(cls, labels: Array) -> Self:
        return cls(labels.dtype.str, (labels.astype(str) if labels.dtype.kind in "SM" else labels).tolist())

    def array(self) -> Array:
        return np.array(self.labels, self.dtype)


@dataclass(frozen=True)
class SavedBackend:
    """An index that was given as `backend`: one of ours by `name`, or a user's by `class_path`."""

    parameters: dict[str, Any]
    name: str | None = None
    class_path: str | None = None


@dataclass(frozen=True)
class Manifest:
    format: int
    nearlab: str
    estimator: str
    parameters: dict[str, Any]  # the estimator's `get_params`, with a `SavedBackend` in place of an index
    columns: list[Column] | None
    input: list[int | str]
    origin: Origin | None
    classes: list[Labels] | None
    column_target: bool
    index: dict[str, Any]  # what the index's `export` gave
    arrays: list[str]

    def to_json(self) -> str:
        return json.dumps(self, default=_plain, indent=1)

    @classmethod
    def from_json(cls, text: bytes, source: str) -> Self:
        saved = json.loads(text)
        if saved["format"] > FORMAT:
            raise InputError(
                f"{source!r} has format {saved['format']}, from a newer nearlab. "
                f"This one reads up to format {FORMAT}; upgrade it."
            )
        parameters, origin = saved["parameters"], saved.get("origin")  # format 1 has no origin
        if saved["format"] == 1:
            _without_ignored(parameters)
        if isinstance(parameters["backend"], dict):
            parameters["backend"] = SavedBackend(**parameters["backend"])
        if isinstance(parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        records = {
            "columns": saved["columns"] and [Column(**_with_tuples(column)) for column in saved["columns"]],
            "origin": origin and Origin(**_with_tuples(origin)),
            "classes": saved["classes"] and [Labels(**labels) for labels in saved["classes"]],
        }
        return cls(**saved | records)


def _plain(value: Any) -> Any:
    if isinstance(value, Manifest | SavedBackend | Labels):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Column | Origin):
        return asdict(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"{value!r} cannot be saved: a model file holds no code. Use pickle for this model.")


def _with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}


def _without_ignored(parameters: dict[str, Any]) -> None:
    """Format 1 could hold values that had no effect, and that are now refused."""
    backend = parameters["backend"]
    own = backend["parameters"] if isinstance(backend, dict) else {}
    if own:  # the index's own parameters were the only ones that counted
        parameters |= {"metric": "minkowski", "p": 2, "n_jobs": -1}
    for holder in (parameters, own):
        holder |= {"p": 2} if holder and holder["metric"] != "minkowski" else {}
    if own.get("effort") is not None:
        own["target_recall"] = DEFAULT_RECALL
        own |= {} if has_effort(own.get("index", "auto")) else {"effort": None}
    parameters |= {"sigma": None} if parameters["weights"] != "gaussian" else {}
    parameters |= {"epsilon": 0.0} if parameters["weights"] != "distance" else {}
    parameters |= {"reduce_dims": None} if parameters["reduce"] == "none" else {}
