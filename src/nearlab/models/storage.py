"""The model file: a zip of JSON and NumPy arrays, described in docs/formats.md."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nearlab.errors import InputError, check_choice
from nearlab.files import replacing
from nearlab.models.dataset import Dataset
from nearlab.models.manifest import FORMAT, Labels, Manifest, SavedBackend
from nearlab.models.predictor import Predictor
from nearlab.models.preprocessing import Preprocessor
from nearlab.models.retriever import Retriever, voting_rows
from nearlab.models.trust import Trusted, trusted_class
from nearlab.search import (
    BACKENDS,
    NeighborIndex,
    OtherRowsError,
    backend_name,
    class_path,
    read_index_file,
    rows_as_arrays,
    rows_from_arrays,
)
from nearlab.tables import Schema
from nearlab.typing import Array
from nearlab.version import __version__

Model = TypeVar("Model", bound=Predictor)

_MANIFEST = "model.json"
_DATASET_ARRAYS = ("targets", "weights", "source_rows", "ids")


def _describe_parameters(model: Predictor) -> dict[str, Any]:
    parameters = model.get_params(deep=False)
    if isinstance(index := model.backend, NeighborIndex):
        name = backend_name(index)
        parameters["backend"] = SavedBackend(index.get_params(), name, None if name else class_path(type(index)))
    if isinstance(model.class_weight, Mapping):
        parameters["class_weight"] = list(model.class_weight.items())  # JSON keys would turn labels into text
    for name in ("features", "text"):
        if parameters[name] is not None and not isinstance(parameters[name], str):
            parameters[name] = list(parameters[name])
    return parameters


def save(model: Predictor, path: Path) -> None:
    dataset, preprocessor = model.dataset_, model.retriever_.preprocessor
    index_state, index_bytes = model.index_.export()
    arrays: dict[str, Any] = rows_as_arrays("matrix", dataset.matrix)
    arrays |= {name: getattr(dataset, name) for name in _DATASET_ARRAYS}
    arrays |= {f"preprocessor/{field.name}": getattr(preprocessor, field.name) for field in fields(preprocessor)}
    arrays |= {"index": index_bytes, "lesson": model.known_lesson}
    manifest = Manifest(
        format=FORMAT,
        nearlab=__version__,
        estimator="KNNClassifier" if dataset.classes else "KNNRegressor",
        parameters=_describe_parameters(model),
        columns=list(dataset.schema.columns) if dataset.schema else None,
        input=[name if isinstance(name, int) else str(name) for name in dataset.input_names or ()],
        origin=dataset.origin,
        classes=[Labels.of(labels) for labels in dataset.classes] if dataset.classes else None,
        column_target=dataset.column_target,
        index=index_state,
        arrays=[name for name, array in arrays.items() if array is not None],
    )
    text = manifest.to_json()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, text)
        for name in manifest.arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, arrays[name], allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is what makes the zip check its CRC
            raise ValueError(f"{name} is longer than its header says")
    return array


def _new_index(kind: type[NeighborIndex], parameters: dict[str, Any]) -> NeighborIndex:
    if unknown := [name for name in parameters if name not in kind.defaults()]:
        raise InputError(f"The file sets {unknown[0]!r}, which is no longer a parameter of {kind.__name__}.")
    return kind(**parameters)


def load_index(path: Path, trust: list[Trusted], check_rows: bool) -> NeighborIndex:
    opened, ours = read_index_file(path, check_rows), {class_path(kind): kind for kind in BACKENDS.values()}
    saved = opened.description
    kind = ours.get(saved.class_path) or trusted_class(saved.class_path, trust)
    return _new_index(kind, saved.parameters).adopt_file(opened)


def _parameters(manifest: Manifest, trust: list[Trusted]) -> dict[str, Any]:
    parameters = dict(manifest.parameters)
    if isinstance(saved := parameters["backend"], SavedBackend):
        if saved.class_path is None:
            kind = BACKENDS[check_choice("backend", saved.name, BACKENDS)]
        else:
            kind = trusted_class(str(saved.class_path), trust)
        parameters["backend"] = _new_index(kind, saved.parameters)
    return parameters


def _dataset(manifest: Manifest, arrays: dict[str, Array]) -> Dataset:
    classes = tuple(labels.array() for labels in manifest.classes or ())
    dataset = Dataset(
        matrix=rows_from_arrays("matrix", arrays),
        schema=Schema(manifest.columns) if manifest.columns else None,
        targets=arrays["targets"],
        classes=classes or None,
        weights=arrays.get("weights"),
        source_rows=arrays.get("source_rows"),
        input_names=tuple(manifest.input) or None,
        column_target=manifest.column_target,
        origin=manifest.origin,
        ids=arrays.get("ids"),
    )
    if dataset.targets.shape[0] != len(dataset) or dataset.row_weights.shape != (len(dataset),):
        raise ValueError("its arrays differ in length")
    for codes, labels in zip(dataset.targets.T, classes, strict=False):
        if not 0 <= codes.min() <= codes.max() < len(labels):
            raise ValueError("a class is missing")
    return dataset


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # damage can surface as nearly any error of zipfile, json or NumPy
        raise InputError(f"{str(path)!r} is damaged, or is no nearlab model or index ({error}).") from error


def load(path: Path, kinds: Sequence[type[Model]], trust: list[Trusted]) -> Model:
    """What a user's backend raises is no damage to the file, and passes as it is."""
    with _as_damage(path), zipfile.ZipFile(path) as archive:
        manifest = Manifest.from_json(archive.read(_MANIFEST), str(path))
        arrays = {name: _read_array(archive, name) for name in manifest.arrays}
    parameters = _parameters(manifest, trust)
    with _as_damage(path):
        model = {kind.__name__: kind for kind in kinds}[manifest.estimator](**parameters)
        dataset = _dataset(manifest, arrays)
        kept = voting_rows(dataset, model.untuned_rule)
        voting = dataset if kept is None else dataset.take(kept)
        parts = {name.split("/")[1]: array for name, array in arrays.items() if name.startswith("preprocessor/")}
        preprocessor = Preprocessor(**parts)
        rows = preprocessor.transform(voting.matrix, model.n_jobs)
    try:
        index = model._new_index(dataset).restore(rows, manifest.index, arrays.get("index"))
    except OtherRowsError:  # format 1 has no checksum, and PCA's last bits differ between CPUs
        index = model._new_index(dataset).fit(rows, copy=False)
    model._adopt(dataset, kept, Retriever(voting, preprocessor, index))
    if "lesson" in arrays:
        model.keep_lesson(arrays["lesson"])
    return model
