"""The model file: a zip of JSON and NumPy arrays, described in docs/formats.md."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nearlab import __version__
from nearlab.errors import InputError
from nearlab.files import replacing
from nearlab.models.dataset import Dataset, Origin
from nearlab.models.predictor import Predictor
from nearlab.models.preprocessing import Preprocessor
from nearlab.models.retriever import Retriever, voting_rows
from nearlab.search import DEFAULT_RECALL, NeighborIndex, OtherRowsError, backend_name, has_effort, new_index
from nearlab.tables import Column, Schema
from nearlab.typing import Array

Model = TypeVar("Model", bound=Predictor)

FORMAT = 2
_MANIFEST = "model.json"
_DATASET_ARRAYS = ("matrix", "targets", "weights", "source_rows")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"{value!r} cannot be saved: a model file holds no code. Use pickle for this model.")


def _describe_parameters(model: Predictor) -> dict[str, Any]:
    parameters = model.get_params(deep=False)
    if isinstance(model.backend, NeighborIndex) and (name := backend_name(model.backend)):
        parameters["backend"] = {"name": name, "parameters": model.backend.get_params()}
    if isinstance(model.class_weight, Mapping):
        parameters["class_weight"] = list(model.class_weight.items())  # JSON keys would turn labels into text
    if model.features is not None and not isinstance(model.features, str):
        parameters["features"] = list(model.features)
    return parameters


def save(model: Predictor, path: Path) -> None:
    dataset, preprocessor = model.dataset_, model.retriever_.preprocessor
    index_state, index_bytes = model.index_.export()
    arrays = {name: getattr(dataset, name) for name in _DATASET_ARRAYS}
    arrays |= {f"preprocessor/{field.name}": getattr(preprocessor, field.name) for field in fields(preprocessor)}
    arrays["index"] = index_bytes
    classes = dataset.classes and [
        {"dtype": labels.dtype.str, "labels": (labels.astype(str) if labels.dtype.kind in "SM" else labels).tolist()}
        for labels in dataset.classes
    ]
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "nearlab": __version__,
        "estimator": "KNNClassifier" if dataset.classes else "KNNRegressor",
        "parameters": _describe_parameters(model),
        "columns": dataset.schema and [asdict(column) for column in dataset.schema.columns],
        "input": [name if isinstance(name, int) else str(name) for name in dataset.input_names or ()],
        "origin": dataset.origin and asdict(dataset.origin),
        "classes": classes,
        "column_target": dataset.column_target,
        "index": index_state,
        "arrays": [name for name, array in arrays.items() if array is not None],
    }
    text = json.dumps(manifest, default=_plain, indent=1)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, text)
        for name in manifest["arrays"]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, arrays[name], allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is what makes the zip check its CRC
            raise ValueError(f"{name} is longer than its header says")
    return array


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


def _restore(manifest: dict[str, Any], arrays: dict[str, Array], kinds: Sequence[type[Model]]) -> Model:
    parameters = manifest["parameters"]
    if manifest["format"] == 1:
        _without_ignored(parameters)
    if isinstance(backend := parameters["backend"], dict):
        parameters["backend"] = new_index(backend["name"], **backend["parameters"])
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    model = {kind.__name__: kind for kind in kinds}[manifest["estimator"]](**parameters)

    columns = [
        Column(**column | {name: tuple(column[name]) for name in ("categories", "missing")})
        for column in manifest["columns"] or ()
    ]
    classes = tuple(np.array(entry["labels"], entry["dtype"]) for entry in manifest["classes"] or ())
    schema = Schema(columns) if columns else None
    dataset = Dataset(
        arrays["matrix"], schema, arrays["targets"], classes or None, arrays.get("weights"), arrays.get("source_rows")
    )
    dataset = replace(dataset, input_names=tuple(manifest["input"]) or None, column_target=manifest["column_target"])
    if origin := manifest.get("origin"):  # format 1 has none
        dataset = replace(dataset, origin=Origin(**origin | {"columns": tuple(origin["columns"])}))
    if dataset.targets.shape[0] != len(dataset) or dataset.row_weights.shape != (len(dataset),):
        raise ValueError("its arrays differ in length")
    for codes, labels in zip(dataset.targets.T, classes, strict=False):
        if not 0 <= codes.min() <= codes.max() < len(labels):
            raise ValueError("a class is missing")

    kept = voting_rows(dataset, model.rule)
    voting = dataset if kept is None else dataset.take(kept)
    parts = {name.split("/")[1]: array for name, array in arrays.items() if name.startswith("preprocessor/")}
    preprocessor = Preprocessor(**parts)
    rows = preprocessor.transform(voting.matrix, model.n_jobs)
    try:
        index = model._new_index().restore(rows, manifest["index"], arrays.get("index"))
    except OtherRowsError:  # format 1 has no checksum, and PCA's last bits differ between CPUs
        index = model._new_index().fit(rows, copy=False)
    model._adopt(dataset, kept, Retriever(voting, preprocessor, index))
    return model


def load(path: Path, kinds: Sequence[type[Model]]) -> Model:
    if not path.is_file():
        raise InputError(f"There is no model file at {str(path)!r}.")
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"{str(path)!r} has format {manifest['format']}, from a newer nearlab. "
                    f"This one reads up to format {FORMAT}; upgrade it."
                )
            arrays = {name: _read_array(archive, name) for name in manifest["arrays"]}
        return _restore(manifest, arrays, kinds)
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # damage can surface as nearly any error of zipfile, json or NumPy
        raise InputError(f"{str(path)!r} is damaged, or is not a nearlab model ({error}).") from error
