"""Joining a batch of rows to a model's dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearlab.errors import InputError
from nearlab.models.dataset import Dataset
from nearlab.typing import Array


def _with_classes(dataset: Dataset, more: Sequence[Array]) -> Dataset:
    """With further labels for each output, and its codes changed to keep the labels sorted."""
    if len(more) != dataset.targets.shape[1]:
        raise InputError(f"There are labels for {len(more)} outputs, but the model has {dataset.targets.shape[1]}.")
    codes, classes = [], []
    for old_codes, known, new in zip(dataset.targets.T, dataset.classes or (), more, strict=True):
        if isinstance(known[0], str) != isinstance(new[0], str):
            raise InputError(f"The model's labels are like {known.tolist()[0]!r}, and {new.tolist()[0]!r} is not.")
        places, labels = pd.factorize(both := np.concatenate([known, new]), sort=True)
        codes.append(places[old_codes])
        classes.append(np.asarray(labels, both.dtype))
    return replace(dataset, targets=np.column_stack(codes).astype(np.int64), classes=tuple(classes))


def with_named_classes(dataset: Dataset, classes: Any) -> Dataset:
    """`classes` is None, a collection of labels, or one such for each of several outputs."""
    if classes is None or not len(classes):
        return dataset
    return _with_classes(
        dataset, [np.array(list(own)) for own in (classes if dataset.targets.shape[1] > 1 else [classes])]
    )


def joined(dataset: Dataset, batch: Dataset, matrix: Array) -> Dataset:
    """`matrix` has the rows of both."""
    if batch.targets.shape[1] != dataset.targets.shape[1]:
        raise InputError(f"y has {batch.targets.shape[1]} outputs, but the model has {dataset.targets.shape[1]}.")
    if dataset.classes and batch.classes:
        dataset = _with_classes(dataset, batch.classes)
        batch = _with_classes(batch, dataset.classes or ())
    is_weighted, rows = dataset.weights is not None or batch.weights is not None, dataset.source_rows
    return replace(
        dataset,
        matrix=matrix,
        targets=np.concatenate([dataset.targets, batch.targets]),
        weights=np.concatenate([dataset.row_weights, batch.row_weights]) if is_weighted else None,
        ids=None if dataset.ids is None else np.concatenate([dataset.ids.astype(str), np.full(len(batch), "")]),
        source_rows=None if rows is None else np.concatenate([rows, rows.max() + 1 + np.arange(len(batch))]),
    )
